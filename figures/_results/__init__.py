"""The tables of results folders: reading, summarizing, joining and typesetting them.

The runner and the figures share these, so nothing here imports matplotlib.
"""

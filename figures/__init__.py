"""Figures: tables in, a matplotlib figure out. Nothing here computes a result."""

import lazy_loader

# The names are listed in __init__.pyi. Each is imported on first use, since matplotlib is slow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Figures: tables in, a matplotlib figure out. Nothing here computes a result."""

from figures._folder import redraw

__all__ = ["redraw"]

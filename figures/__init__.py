"""Figures: tables in, a matplotlib figure out. Nothing here computes a result."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from figures._folder import redraw

__all__ = ["redraw"]


def __getattr__(name: str) -> Any:
    """matplotlib is slow to import, and --help or a mistake has no need of it."""
    if name not in __all__:
        raise AttributeError(f"module 'figures' has no attribute {name!r}")
    from figures._folder import redraw

    return redraw

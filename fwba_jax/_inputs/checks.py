"""Argument checks. They live in `theory`, the lowest layer, which needs them too."""

from theory._checks import Mistake, check_count, check_finite, check_positive, check_share

__all__ = ["Mistake", "check_count", "check_finite", "check_positive", "check_share"]

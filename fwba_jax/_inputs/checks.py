"""Argument checks. They live in `theory`, the lowest layer, which needs them too."""

from functools import cache
from pathlib import Path

import psutil

from theory._checks import Mistake, check_count, check_finite, check_positive, check_share

__all__ = ["Mistake", "check_count", "check_finite", "check_positive", "check_share"]


# The type that marks a note about the input as important.


class Caution(str):
    """An important note on the input, printed before an audit's verdict since it may affect it."""


# Refuse work that would not fit in memory, before starting it.


# Training holds this many copies of its data at most: padded, scaled, and in float64.
COPIES = 10
ROW_BYTES = 300  # the size of one row in a table of runs


@cache
def capacity() -> int:
    """The memory available in bytes: the machine's, or its container's limit if that is less."""
    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text().strip() if container.exists() else "max"
    total = psutil.virtual_memory().total
    return total if limit == "max" else min(total, int(limit))


def check_fits(needed: float, what: str, remedy: str) -> None:
    if needed > capacity():
        raise Mistake(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and this machine has "
            f"{capacity() / 1e9:,.1f} GB. {remedy}"
        )

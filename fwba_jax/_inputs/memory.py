"""Refuse work that would not fit in memory, before starting it."""

from functools import cache
from pathlib import Path

import psutil

from fwba_jax._inputs.checks import Mistake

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

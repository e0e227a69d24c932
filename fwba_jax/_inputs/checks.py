"""Checks of arguments: numbers, names among choices, and work that must fit in memory.

Those of numbers live in `theory`, the lowest layer, which needs them too.
"""

import shlex
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import TypeVar

import psutil

from theory._checks import Mistake, check_count, check_finite, check_positive, check_share, shorten

__all__ = ["Mistake", "check_count", "check_finite", "check_positive", "check_share", "shorten"]


T = TypeVar("T")

# Training holds this many copies of its data at most: padded, scaled, and in float64.
COPIES = 10
ROW_BYTES = 300  # the size of one row in a table of runs


class Caution(str):
    """An important note on the input, printed before an audit's verdict since it may affect it."""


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


class UnknownName(Mistake):
    """A name that is not among the choices."""


def look_up(kind: str, name: object, table: Mapping[str, T]) -> T:
    """`table[name]`, or an error that suggests the nearest name and lists the choices."""
    if isinstance(name, str) and name in table:
        return table[name]
    lowered = {choice.casefold(): choice for choice in table}
    nearest = get_close_matches(str(name).casefold(), lowered, n=1)
    hint = f" Did you mean {lowered[nearest[0]]!r}?" if nearest else ""
    raise UnknownName(f"There is no {kind} {name!r}.{hint} The choices are {listing(table)}.")


def listing(items: Iterable[object], most: int = 40) -> str:
    shown = [shorten(repr(item)) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def typed_flag(name: str, *values: object) -> str:
    """Write a flag for a shell. A value that starts with a dash must not pass for another flag."""
    flag, texts = f"--{name.replace('_', '-')}", list(map(str, values))
    has_dash = any(text.startswith("-") for text in texts)
    return shlex.join([f"{flag}={text}" for text in texts] if has_dash else [flag, *texts])


def respelled(name: str, choices: Iterable[str]) -> str:
    """The choice that matches `name` apart from case and punctuation, or else `name` itself."""

    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower()))

    return next((choice for choice in choices if letters(choice) == letters(name)), name)

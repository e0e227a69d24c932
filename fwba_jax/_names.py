"""Names that users type."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import TypeVar

T = TypeVar("T")


class UnknownName(ValueError):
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
    shown = [repr(item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest

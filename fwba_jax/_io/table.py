"""A file's table of named columns, and how the names that users type are matched to them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import UnknownName, listing, look_up
from fwba_jax._io.cells import Column
from fwba_jax._io.grid import plain

# What a reader does with the columns that no flag names: leave them out, keep those that a model
# can train on, or keep all that is needed to write the table again.
Others = Literal["skip", "features", "keep"]


@dataclass
class Table:
    """The columns that were read from a file.

    Attributes:
        matrix: An array file's X, of further features.
        separator: The character between the cells of a delimited file.
        headers: For a text file or a sheet, whose cells have no types, each column's header as it
            is written.
        metadata: A Parquet file's metadata, where pandas records its index and types.
        numeric: The columns that have been read as numbers.
        notes: What was assumed in reading it.
    """

    columns: dict[str, Column]
    matrix: Any = None
    separator: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    metadata: dict[bytes, bytes] = field(default_factory=dict)
    numeric: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def column_name(given: str, names: Sequence[str]) -> str:
    """The name among `names` that matches the `given` one, exactly or else ignoring case."""
    same = [name for name in names if name == given]
    matches = same or [name for name in names if plain(name) == plain(given)]
    if len(matches) > 1:
        raise Mistake(f"Several columns are called {given!r}; rename all but one.")
    return matches[0] if matches else look_up("column", given, {name: name for name in names})


def select_columns(given: Sequence[str], names: Sequence[str]) -> dict[str, str | None]:
    """The columns that these names or patterns match, each with what a pattern's * stands for.

    >>> select_columns(["Label", "p_*"], ["p_cat", "p_dog", "label"])
    {'label': None, 'p_cat': 'cat', 'p_dog': 'dog'}
    """
    found: dict[str, str | None] = {}
    for text in given:
        if "*" not in text or text in names:
            found.setdefault(column_name(text, names), None)
            continue
        matches = {name: match[1] for name in names if (match := _pattern(text).fullmatch(name))}
        if not matches:
            raise UnknownName(f"No column matches {text!r}. The columns are {listing(names)}.")
        found |= matches
    return found


def is_named(name: str, given: Sequence[str]) -> bool:
    """Whether any of these names or patterns could mean this column."""
    patterns = (_pattern(text) for text in given if "*" in text)
    return plain(name) in map(plain, given) or any(each.fullmatch(name) for each in patterns)


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile("(.+)".join(map(re.escape, re.split(r"\*+", text))), re.I)

"""A user's table in memory: Arrow columns, how they are named, and their cells as text or numbers.

Arrow holds text compactly and keeps every type of a Parquet file, so a table can be written back as
it was read.
"""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fwba_jax._inputs.checks import Mistake, UnknownName, listing, look_up
from fwba_jax._inputs.class_names import plain
from fwba_jax._io.files import DISARMED

Column: TypeAlias = pa.ChunkedArray | pa.Array
# Columns' names, each with its stem: what a pattern's * stood for, or else the whole name.
Stems = dict[str, str]
# What a reader does with the columns that no flag names: leave them out, keep those that a model
# can train on, or keep all that is needed to write the table again.
Others = Literal["skip", "features", "keep"]

# pandas tells Arrow of its periods and intervals on first use. Until then they read as numbers.
pa.array(pd.PeriodIndex([], freq="D"))


@dataclass
class FileTable:
    """The columns that were read from a file, with what is needed to write them again.

    Attributes:
        data: The columns. Those of a text file or a sheet hold text.
        matrix: An array file's X, of further features.
        separator: The character between the cells of a delimited file.
        headers: For a text file or a sheet, each column's header as it is written.
        numeric: The columns that have been read as numbers.
        notes: What was assumed in reading it.
    """

    data: pa.Table
    matrix: Any = None
    separator: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    numeric: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def column_name(given: str, names: Sequence[str]) -> str:
    """The name among `names` that matches the `given` one, exactly or else ignoring case."""
    same = [name for name in names if name == given]
    matches = same or [name for name in names if plain(name) == plain(given)]
    if len(matches) > 1:
        raise Mistake(f"Several columns are called {given!r}; rename all but one.")
    return matches[0] if matches else look_up("column", given, {name: name for name in names})


def select_columns(given: Iterable[str], names: Sequence[str]) -> Stems:
    """Find the columns that these names or patterns match.

    >>> select_columns(["Label", "p_*"], ["p_cat", "p_dog", "label"])
    {'label': 'label', 'p_cat': 'cat', 'p_dog': 'dog'}
    """
    found = Stems()
    for text in given:
        if "*" not in text or text in names:
            name = column_name(text, names)
            found[name] = name
        elif matches := {name: match[1] for name in names if (match := _match(text, name))}:
            found |= matches
        else:
            raise UnknownName(f"No column matches {text!r}. The columns are {listing(names)}.")
    return found


def is_named(name: str, given: Iterable[str]) -> bool:
    """Whether any of these names or patterns could mean this column."""
    return any(_match(plain(text), plain(name)) for text in given)


def _match(pattern: str, name: str) -> re.Match[str] | None:
    return re.fullmatch("(.+)".join(map(re.escape, re.split(r"\*+", pattern))), name, re.I)


def from_values(values: Any) -> Column:
    """Build a column from a list or a vector. Values of mixed types become (JSON) text."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        column = pa.array(values)
        # Arrow would give every record the keys of all the others.
        if "struct" not in str(column.type) or column.to_pylist() == list(values):
            return column
    return _text_column(values)


def from_array(array: np.ndarray) -> Column:
    """Build a column of values from a vector, or a column of lists from a matrix's rows."""
    values = from_values(array.ravel())
    is_vector = array.size == len(array)
    return values if is_vector else pa.FixedSizeListArray.from_arrays(values, array.shape[1])


def distinct(column: Column) -> tuple[np.ndarray, list[str]]:
    """Code each cell by its position among the column's distinct texts. A null is the text ""."""
    column = column if is_number(column) else to_text(column)
    values = column.unique()
    texts = [DISARMED.sub("", text) for text in to_text(values).fill_null("").to_pylist()]
    return np.asarray(pc.index_in(column, values)), texts


def to_floats(column: Column) -> np.ndarray:
    """Convert a column to float64, or keep it as float32; a null becomes NaN."""
    wanted = pa.float32() if column.type == pa.float32() else pa.float64()
    return np.asarray(column.cast(wanted, safe=False))


def to_matrix(column: Column) -> np.ndarray | None:
    """Convert a column of equally long lists of numbers to a matrix; return None for any other."""
    is_list = isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    if not is_list or len(pc.list_value_length(column).unique()) > 1:
        return None
    items = pc.list_flatten(column)
    is_numeric = len(items) and is_number(items)
    return to_floats(items).reshape(len(column), -1) if is_numeric else None


def to_text(column: Column) -> Column:
    """Format a column as a CSV has it: numbers in full, lists and records as JSON, NaN as null."""
    if pa.types.is_dictionary(column.type):
        return to_text(column.cast(column.type.value_type))
    if is_text(column) or pa.types.is_integer(column.type):
        return column.cast(pa.string())
    if pa.types.is_floating(column.type):
        numbers = to_floats(column)
        text = pa.array(numbers, from_pandas=True).cast(pa.string())
        if (numbers == np.floor(numbers)).any():  # written as 1, it would come back as an integer
            return pc.replace_substring_regex(text, r"^-?\d+$", r"\0.0")
        return text
    if (matrix := to_matrix(column)) is not None and np.isfinite(matrix).all():
        items = pc.binary_join(column.cast(pa.list_(pa.string())), ", ")
        return pc.binary_join_element_wise("[", items, "]", "")
    values = column.to_pylist()
    if getattr(column.type, "extension_name", "").startswith("pandas."):
        values = [None if pd.isna(value) else value for value in column.to_pandas()]
    if pa.types.is_map(column.type):
        values = [None if pairs is None else {_as_text(k): v for k, v in pairs} for pairs in values]
    return _text_column(values)


def blanked(text: Column, markers: Iterable[str]) -> Column:
    """Replace each of the `markers`, such as "NA", with null in a column of text."""
    found = pc.is_in(text, pa.array(markers, pa.string()))
    if not pc.any(found).as_py():
        return text
    # Given a null scalar and a slice of text, some versions of if_else return garbage.
    return pc.if_else(found, pa.nulls(len(text), text.type), text)


def is_text(column: Column) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def is_number(column: Column) -> bool:
    kind = column.type
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _text_column(values: Any) -> Column:
    # An escape such as \ud83d in JSON is half a character, which UTF-8 cannot hold.
    texts = [None if v is None else _as_text(v).encode(errors="backslashreplace") for v in values]
    return pa.array(texts, pa.string())


def _as_text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_as_text)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)

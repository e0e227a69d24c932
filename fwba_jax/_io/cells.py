"""Convert columns to and from Arrow, which holds text compactly and keeps lists and maps."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Column: TypeAlias = pa.ChunkedArray


def from_values(values: Any) -> Column:
    """Build an Arrow column from a vector or list. Values of mixed types become (JSON) text."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        column = pa.chunked_array([pa.array(values)])
        # Arrow would give every record the keys of all the others.
        if "struct" not in str(column.type) or column.to_pylist() == list(values):
            return column
    return _text_column(values)


def from_matrix(matrix: np.ndarray) -> Column:
    """Build an Arrow column in which each entry is one row of the matrix, as a list."""
    return pa.chunked_array([pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])])


def to_numpy(column: Column) -> np.ndarray:
    """Convert an Arrow column to a NumPy vector; lists and records become JSON text."""
    if pa.types.is_nested(column.type):
        column = to_text(column)
    return np.asarray(column.to_pandas(integer_object_nulls=True))


def to_matrix(column: Column) -> np.ndarray | None:
    """A column of equally long lists of numbers as a matrix; None for any other column."""
    if _is_list_of_numbers(column.type) and not column.null_count:
        lengths = pc.unique(pc.list_value_length(column)).to_pylist()
        if len(lengths) == 1 and lengths[0]:
            return to_floats(pc.list_flatten(column)).reshape(len(column), -1)
    return None


def to_floats(column: Column) -> np.ndarray:
    """A numeric column as float64, or as float32 if it is that; with NaN for null."""
    wanted = pa.float32() if column.type == pa.float32() else pa.float64()
    return column.cast(wanted, safe=False).to_numpy()


def to_text(column: Column) -> Column:
    """Format an Arrow column for CSV: numbers in full, lists and records as JSON, NaN as null."""
    if is_text(column.type) or pa.types.is_integer(column.type):
        return column.cast(pa.string())
    if pa.types.is_floating(column.type):
        numbers = to_floats(column)
        text = pa.array(numbers, from_pandas=True).cast(pa.string())
        if (whole := numbers == np.floor(numbers)).any():  # 1.0 would be read back as an integer
            marked = pc.replace_substring_regex(text.filter(whole), r"^-?\d+$", r"\0.0")
            text = pc.replace_with_mask(text, pa.array(whole), marked)
        return pa.chunked_array([text])
    if (matrix := to_matrix(column)) is not None and np.isfinite(matrix).all():
        items = to_text(pc.list_flatten(column)).combine_chunks()
        ends = np.arange(0, matrix.size + 1, matrix.shape[1], dtype=np.int32)
        lists = pa.chunked_array([pc.binary_join(pa.ListArray.from_arrays(ends, items), ", ")])
        return pc.binary_join_element_wise("[", lists, "]", "")
    values = column.to_pylist()
    if pa.types.is_map(column.type):
        values = [None if pairs is None else {_as_text(k): v for k, v in pairs} for pairs in values]
    return _text_column(values)


def blanked(text: Column, markers: Iterable[str]) -> Column:
    """Replace each of the `markers`, such as "NA", with null in an Arrow column of text."""
    found = pc.is_in(text, pa.array(markers, pa.string()))
    # Given a null scalar and a slice of text, some versions of if_else return garbage.
    return (
        pc.if_else(found, pa.nulls(len(text), text.type), text) if pc.any(found).as_py() else text
    )


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _is_list_of_numbers(kind: pa.DataType) -> bool:
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and is_number(kind.value_type) and kind.value_type != pa.bool_()


def _text_column(values: Any) -> Column:
    # An escape such as \ud83d in JSON is half a character, which UTF-8 cannot hold.
    texts = [None if v is None else _as_text(v).encode(errors="backslashreplace") for v in values]
    return pa.chunked_array([pa.array(texts, pa.string())])


def _as_text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_as_text)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)

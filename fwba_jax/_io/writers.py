"""Write a table back as CSV, TSV or Parquet, with its columns as they were read."""

from collections import defaultdict
from contextlib import suppress
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from fwba_jax._inputs.checks import Mistake, listing
from fwba_jax._io.cells import Column, FileTable, blanked, is_number, to_text
from fwba_jax._io.files import FORMULA_START, SIGNED_NUMBER
from fwba_jax._io.options import Layout
from fwba_jax._io.readers import INDEX_PREFIX
from fwba_jax._io.spellings import parse_numbers

_join, _matches = pc.binary_join_element_wise, pc.match_substring_regex

_BYTES_AT_ONCE = 32 << 20
# No leading zero, plus sign or unit, since a number would lose them; nor more digits than it holds.
_INTEGER = r"^(0|-?[1-9]\d{0,18})$"
_DECIMAL = r"^-?((0|[1-9]\d{0,14})?([.,]\d+)?([eE][+-]?\d{1,3})?|inf)$"
# A column of these needs neither quotes nor a guard, so one pattern does the work of three.
_PLAIN_NUMBER = r"^-?[\d.]+(e[+-]?\d+)?$"


def write_table(file: BinaryIO, suffix: str, table: FileTable, layout: Layout) -> list[str]:
    """Write a table as CSV, TSV or Parquet, by `suffix`; return a warning of any changed cells."""
    if suffix == ".parquet":
        _write_parquet(file, table, layout)
        return []
    separator = "\t" if suffix == ".tsv" else ";" if table.separator == ";" else ","
    if not (formulas := _write_delimited(file, table, separator)):
        return []
    count, example = sum(map(len, formulas.values())), next(iter(formulas.values()))[0][:40]
    return [
        f"So that a spreadsheet will not run them as formulas, a ' was put before "
        f"{count:,} cell{'s' * (count > 1)} of {listing(formulas, 5)}, such as {example!r}. "
        "A .parquet file keeps them as they are."
    ]


def _write_parquet(file: BinaryIO, table: FileTable, layout: Layout) -> None:
    data = table.data
    if table.headers:  # the cells of a text file have no types yet
        names = data.column_names
        columns = [_typed(table, n, layout) if n in table.headers else data[n] for n in names]
        data = pa.table(columns, names)
    # Measurements seldom repeat, and looking for repeats among them takes most of the time.
    repeating = [each.name for each in data.schema if not pa.types.is_floating(each.type)]
    parquet.write_table(data, file, use_dictionary=repeating)


def _typed(table: FileTable, name: str, layout: Layout) -> Column:
    """Convert a column of text to integers, floats or booleans, if that loses nothing."""
    cells = blanked(table.data[name], ["", *layout.missing])

    def all_match(pattern: str) -> bool:
        parts = cells.slice(0, 20), cells  # most patterns fail at once
        return all(pc.all(_matches(p, pattern), min_count=0).as_py() for p in parts)

    with suppress(Mistake, pa.ArrowInvalid, KeyError):
        if cells.null_count < len(cells) and all_match(_INTEGER):
            return cells.cast(pa.int64())
        if cells.null_count < len(cells) and all_match("(?i)^(true|false)$"):
            return cells.cast(pa.bool_())
        is_score = name in table.numeric and not pc.any(pc.match_substring(cells, "%")).as_py()
        if is_score or all_match(_DECIMAL):
            numbers = parse_numbers({name: cells}, layout, table.separator)[name]
            if is_score or not _merges_codes(cells, numbers):
                return pa.array(numbers, from_pandas=True)
    return blanked(table.data[name], [""])


def _merges_codes(cells: Column, numbers: np.ndarray) -> bool:
    """Whether texts such as 250.1 and 250.10, which are different codes, would be one number."""
    fractions = numbers > np.floor(numbers)
    return len(cells.filter(fractions).unique()) > len(np.unique(numbers[fractions]))


def _write_delimited(file: BinaryIO, table: FileTable, separator: str) -> dict[str, list[str]]:
    """Write a table as text. Return, by column, the cells that got a `'` to disarm a formula.

    Arrow's own writer would quote every cell that was read as text, even a number, and the `csv`
    module's is several times slower. So we quote the cells that need it, and have Arrow join them.
    """
    formulas = defaultdict[str, list[str]](list)

    def escape(name: str, column: Column) -> Column:
        text = to_text(column).fill_null("")
        if is_number(column) or pc.all(_matches(text, _PLAIN_NUMBER)).as_py():
            return text
        risky = pc.and_not(_matches(text, FORMULA_START), _matches(text, SIGNED_NUMBER))
        if found := text.filter(risky).to_pylist():
            formulas[name] += found
            text = pc.if_else(risky, _join("'", text, ""), text)
        quoted = _join('"', pc.replace_substring(text, '"', '""'), '"', "")
        return pc.if_else(_matches(text, f'[{separator}"\r\n]'), quoted, text)

    data = _with_index_first(table.data)
    names = data.column_names
    header = ["" if n.startswith(INDEX_PREFIX) else table.headers.get(n, n) for n in names]
    file.write(separator.join(escape("the header", pa.array(header)).to_pylist()).encode() + b"\n")
    step = _BYTES_AT_ONCE * len(data) // (data.nbytes + 1) + 1
    for first in range(0, len(data), step):
        lines = _join(*map(escape, names, data.slice(first, step).columns), separator)
        file.write(b"\n".join([*lines.cast(pa.binary()).to_pylist(), b""]))
    return formulas


def _with_index_first(data: pa.Table) -> pa.Table:
    """Move to the front any pandas index that a Parquet file's metadata records."""
    index = {}
    for level in (data.schema.pandas_metadata or {}).get("index_columns", []):
        if level in data.column_names:
            index[level] = data[level]
        elif isinstance(level, dict):  # a range is saved as its ends alone
            values = range(level["start"], level["stop"], level["step"])
            if len(values) == len(data) and (level["name"] or values != range(len(data))):
                index[str(level["name"] or INDEX_PREFIX)] = pa.array(values)
    return pa.table(index | dict(zip(data.column_names, data.columns, strict=True)))

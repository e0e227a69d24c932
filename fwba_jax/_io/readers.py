"""Read a user's table, in any supported format, as named columns."""

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import listing
from fwba_jax._io import grid, limits
from fwba_jax._io.cells import Column, from_matrix, from_values
from fwba_jax._io.files import reading
from fwba_jax._io.options import Layout
from fwba_jax._io.progress import row_counter
from fwba_jax._io.table import Others, Table, is_named, select_columns

log = logging.getLogger(__name__)

_BYTES_WORTH_A_LINE = 50 << 20
_FORMATS = "CSV, TSV or JSON Lines (also gzipped), Parquet, xlsx, .npy, .npz or .mat"
_UNREAD = {
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), "a pickle"),
    **dict.fromkeys((".zip", ".bz2", ".xz", ".zst", ".7z", ".tar", ".tgz"), "an archive"),
    **dict.fromkeys((".libsvm", ".svm", ".svmlight"), "LIBSVM"),
    **dict.fromkeys((".h5", ".hdf5"), "HDF5"),
    **dict.fromkeys((".feather", ".arrow"), "Feather"),
    **dict.fromkeys((".rds", ".rdata", ".rda"), "R data"),
    **{".arff": "ARFF", ".xls": "old Excel", ".ods": "OpenDocument"},
    **{".dta": "Stata data", ".sav": "SPSS data", ".sas7bdat": "SAS data", ".xml": "XML"},
}
# Text formats that are recognized by how the file starts, whatever its name.
_OPENINGS = {
    "ARFF": r"(\s*%.*\n)*\s*@relation\b",
    "LIBSVM": r"(#.*\n)*([+-]?[\d.,]+( qid:\d+)?( \d+:[\d.e+-]+)+( |\s*\n))+?",
    "JSON": r'\s*(\[\s*)?\{\s*"',
}
_HEADER_HINT = "If the file has no header, pass --no-header or --names."


def read_table(path: Path, layout: Layout, needed: Sequence[str], others: Others) -> Table:
    """Read a table that must have the `needed` columns, which may be given as patterns."""
    size = path.stat().st_size if path.is_file() else 0
    if size > limits.MAX_FILE_BYTES:
        raise Mistake(f"{path} is over the limit of 2 GiB; use a sample of its rows.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _UNREAD:
        raise Mistake(f"{path} is {_UNREAD[suffix]}, which is not read. Save it as {_FORMATS}.")
    if size > _BYTES_WORTH_A_LINE:
        log.info("Reading %s.", path)
    if suffix == ".npy":
        array = read_npy(path)
        matrix = array.reshape(len(array), -1)
        return Table({str(place): from_values(column) for place, column in enumerate(matrix.T)})
    if suffix in (".npz", ".mat"):
        return _from_arrays(path, needed, others)
    with reading(path, or_folder=True):
        if suffix in (".parquet", ".pq") or path.is_dir():
            from fwba_jax._io.parquet import read_parquet  # slow to import

            return read_parquet(path, needed, others)
        if suffix in (".xlsx", ".xlsm"):
            return _from_grid(grid.sheet_rows(path, layout.sheet), layout, needed, others)
        try:
            return _from_text(path, layout, needed, others)
        except UnicodeError as error:
            raise Mistake(
                f"it is not {layout.encoding.removesuffix('-sig')} text. Save it as UTF-8, or name "
                "its encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from error


def read_npy(path: Path) -> np.ndarray:
    """Load a vector or a matrix from an .npy file, refusing pickles and oversized arrays."""
    with reading(path):
        array = np.lib.format.open_memmap(path, mode="r")  # which refuses pickled objects
        limits.check_cells(array.size, binary=True)
        if array.ndim not in (1, 2) or not array.size or array.dtype.kind not in "biufUS":
            raise Mistake(f"it must be a vector or a matrix; got {array.shape} of {array.dtype}.")
        return np.load(path).astype(array.dtype.newbyteorder("="), copy=False)


def as_column(array: np.ndarray) -> Column:
    """A vector as a column of values, or a matrix as a column of lists."""
    return from_values(array.ravel()) if array.size == len(array) else from_matrix(array)


def _from_text(path: Path, layout: Layout, needed: Sequence[str], others: Others) -> Table:
    with grid.open_text(path, layout.encoding) as file:
        start = file.read(1 << 16)
    kind = next((kind for kind, form in _OPENINGS.items() if re.match(form, start, re.I)), None)
    if kind == "JSON" or (start and re.search(r"\.jsonl?(\.gz)?$", path.name, re.I)):
        return _from_json(path, layout.encoding, start.lstrip().startswith("["), needed, others)
    if kind:
        raise Mistake(f"it is {kind}, which is not read. Save it as {_FORMATS}.")
    separator = {"tab": "\t", "\\t": "\t"}.get(str(layout.separator).lower(), layout.separator)
    if separator is not None and len(separator) != 1:
        raise Mistake(f"--separator must be one character, or tab; got {separator!r}.")
    expected = needed if layout.has_header else ()
    text = grid.Delimited.inspect(path, layout.encoding, separator, expected)
    return _from_grid(text.rows(), layout, needed, others, text)


def _from_json(
    path: Path, encoding: str, is_list: bool, needed: Sequence[str], others: Others
) -> Table:
    """Read JSON Lines, or a JSON list, with an object for each row."""
    counts = limits.count_characters(path, ",", long_lines=is_list)
    limits.check_cells(counts[","] + counts["\n"] * (not is_list))
    names: dict[str, bool] = {}  # whether to keep each
    kept, report = list[dict[str, Any]](), row_counter("Reading")
    with grid.open_text(path, encoding) as file:
        for record in json.load(file) if is_list else _json_lines(file):
            if not isinstance(record, dict):
                raise Mistake(
                    f"row {len(kept) + 1:,} is not an object with a value for each column."
                )
            for name in record.keys() - names.keys() and record:
                names[name] = others != "skip" or is_named(name, needed)
            kept.append({name: value for name, value in record.items() if names[name]})
            report(len(kept))
    select_columns(needed, list(names))
    limits.check_cells(len(kept) * sum(names.values()))
    return Table({n: from_values([row.get(n) for row in kept]) for n in names if names[n]})


def _json_lines(lines: Iterator[str]) -> Iterator[Any]:
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield json.loads(line)
        except json.JSONDecodeError as error:
            raise Mistake(f"line {number} is not JSON: {line.strip()!r:.60}.") from error


def _from_grid(
    rows: Iterator[grid.Row],
    layout: Layout,
    needed: Sequence[str],
    others: Others,
    text: grid.Delimited | None = None,
) -> Table:
    """Build a `Table` from rows of text cells, read from a sheet or the delimited file `text`."""
    if layout.has_header:
        titles, header, body = grid.split_header(rows, needed)
    else:
        top, rest = grid.peek(rows)
        width = Counter(len(cells) for _, cells in top).most_common(1)[0][0]
        header = list(layout.names) or [str(column) for column in range(width)]
        first = next((place for place, (_, cells) in enumerate(top) if len(cells) > 1), 0)
        titles, body = top[:first], chain(top[first:], rest)

    names = [name.strip() or f"unnamed {column}" for column, name in enumerate(header)]
    try:
        wanted = select_columns(needed, names)
    except Mistake as error:
        raise type(error)(f"{error} {_HEADER_HINT}" if layout.has_header else error) from None
    keep = [column for column, name in enumerate(names) if name in wanted or others != "skip"]
    if repeated := [name for name, count in Counter(names[c] for c in keep).items() if count > 1]:
        raise Mistake(f"several columns are called {listing(repeated)}; rename all but one.")
    if not (start := next(body, None)):
        raise Mistake("it has a header but no rows.")
    columns, separator = None, text.dialect["delimiter"] if text else ""
    if text:  # quoted cells add to either count, so the smaller number of rows is the nearer
        count = min(text.lines, text.separators / (len(names) - 1) if names[1:] else math.inf)
        limits.check_cells((count - start[0] + 1) * len(keep))
        columns = text.regular_columns(start[0], len(names), keep)
    columns = columns or grid.read_columns(
        chain([start], body), len(names), keep, strict=bool(text)
    )

    headers = {names[column]: header[column] for column in keep}
    table = Table(dict(zip(headers, columns, strict=True)), separator=separator, headers=headers)
    if layout.has_header and _header_is_data(table, names, list(wanted)):
        raise Mistake(f"its header also appears among its rows. Remove any repeats. {_HEADER_HINT}")
    if titles:
        table.notes.append(f"The text above the table, up to line {titles[-1][0]}, was skipped.")
    return table


def _header_is_data(table: Table, names: list[str], wanted: list[str]) -> bool:
    """Whether the header recurs as a row, or a column is named by a number that it also holds."""

    def holds_header(name: str) -> np.ndarray:
        return pc.equal(table.columns[name], table.headers[name]).to_numpy()

    if np.all([holds_header(name) for name in list(table.columns)[:50]], axis=0).any():
        return True
    numbered = names[:3] == ["0", "1", "2"]  # as pandas names columns
    return not numbered and any(name.isdigit() and holds_header(name).any() for name in wanted)


def _from_arrays(path: Path, needed: Sequence[str], others: Others) -> Table:
    """Read a file of named arrays, such as .npz or .mat, as a table with a column per array.

    Only arrays as long as the `needed` ones are kept. The matrix called X holds the features.
    """
    from fwba_jax._io import arrays  # slow to import

    shapes = arrays.array_shapes(path)
    with reading(path):
        cells = sum(math.prod(shape) for name, shape in shapes.items() if is_named(name, needed))
        limits.check_cells(cells, binary=True)
    everything = arrays.read_arrays(path)
    found = {}
    for name, array in everything.items():
        if (vector := arrays.as_vector(array)) is not None:
            found[name] = vector
        elif name in shapes and array.ndim == 2 and (others == "keep" or is_named(name, needed)):
            found[name] = array
    try:
        rows, *lengths = (len(found[name]) for name in select_columns(needed, list(found)))
        if set(lengths) - {rows}:
            raise Mistake(f"{listing(needed)} differ in length.")
    except Mistake as error:
        raise Mistake(f"{error} {path} holds {arrays.contents(everything)}.") from None
    table = Table({name: as_column(array) for name, array in found.items() if len(array) == rows})
    if others != "skip" and any(name.lower() == "x" and name not in found for name in everything):
        table.matrix = arrays.feature_matrix(everything, rows, path)
    return table

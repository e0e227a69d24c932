"""Read a user's table, in any supported format, as named columns."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import listing, look_up
from fwba_jax._io import grid
from fwba_jax._io.files import reading
from fwba_jax._io.grid import plain
from fwba_jax._io.options import Layout

MAX_FILE_BYTES = 2 << 30
_FORMATS = "CSV, TSV or JSON Lines (also gzipped), Parquet, xlsx, .npz or .mat"
_UNREAD = {
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), "a pickle"),
    **dict.fromkeys((".zip", ".bz2", ".xz", ".zst", ".7z", ".tar", ".tgz"), "an archive"),
    **dict.fromkeys((".libsvm", ".svm", ".svmlight"), "LIBSVM"),
    **dict.fromkeys((".h5", ".hdf5"), "HDF5"),
    **dict.fromkeys((".feather", ".arrow"), "Feather"),
    **dict.fromkeys((".rds", ".rdata", ".rda"), "R data"),
    **{".arff": "ARFF", ".xls": "old Excel", ".ods": "OpenDocument", ".npy": "one NumPy array"},
    **{".dta": "Stata data", ".sav": "SPSS data", ".sas7bdat": "SAS data", ".xml": "XML"},
}
# Text formats that are recognized by how the file starts, whatever its name.
_OPENINGS = {
    "ARFF": r"(\s*%.*\n)*\s*@relation\b",
    "LIBSVM": r"(#.*\n)*([+-]?[\d.,]+( qid:\d+)?( \d+:[\d.e+-]+)+( |\s*\n))+?",
    "JSON": r'\s*(\[\s*)?\{\s*"',
}
_HEADER_HINT = "If the file has no header, pass --no-header or --names."


@dataclass
class Table:
    """A file's columns, with `notes` on what was assumed. `matrix` is an array file's X."""

    columns: dict[str, np.ndarray]
    matrix: Any = None
    separator: str = ""
    notes: list[str] = field(default_factory=list)


def read_table(path: Path, layout: Layout, needed: Sequence[str], *, only: bool = False) -> Table:
    """Read a table that must have the `needed` columns. With `only`, others may be skipped."""
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise Mistake(f"{path} is over the limit of 2 GiB; use a sample of its rows.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _UNREAD:
        raise Mistake(f"{path} is {_UNREAD[suffix]}, which is not read. Save it as {_FORMATS}.")
    if suffix in (".npz", ".mat"):
        return _from_arrays(path, needed)
    if suffix in (".parquet", ".pq") or path.is_dir():
        return _from_parquet(path, needed, only)
    with reading(path):
        try:
            if suffix in (".xlsx", ".xlsm"):
                return _from_grid(grid.sheet_rows(path, layout.sheet), "", layout, needed, only)
            return _from_text(path, layout, needed, only)
        except UnicodeError as error:
            raise Mistake(
                f"it is not {layout.encoding.removesuffix('-sig')} text. Save it as UTF-8, or name "
                "its encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from error


def column_name(given: str, names: Sequence[str]) -> str:
    """The name among `names` that matches the `given` one, exactly or else ignoring case."""
    same = [name for name in names if name == given]
    matches = same or [name for name in names if plain(name) == plain(given)]
    if len(matches) > 1:
        raise Mistake(f"Several columns are called {given!r}; rename all but one.")
    return matches[0] if matches else look_up("column", given, {name: name for name in names})


def _from_text(path: Path, layout: Layout, needed: Sequence[str], only: bool) -> Table:
    with grid.open_text(path, layout.encoding) as file:
        start = file.read(1 << 16)
        kind = next((k for k, form in _OPENINGS.items() if re.match(form, start, re.I)), None)
        if kind == "JSON":
            file.seek(0)
            return _from_json(file, start.lstrip().startswith("["), needed, only)
    if kind:
        raise Mistake(f"it is {kind}, which is not read. Save it as {_FORMATS}.")
    separator = {"tab": "\t", "\\t": "\t"}.get(str(layout.separator).lower(), layout.separator)
    if separator is None:
        separator = grid.find_separator(path, layout.encoding, needed if layout.has_header else ())
    if len(separator) != 1:
        raise Mistake(f"--separator must be one character, or tab; got {separator!r}.")
    rows = grid.text_rows(path, layout.encoding, separator)
    return _from_grid(rows, separator, layout, needed, only)


def _from_json(file: Any, is_list: bool, needed: Sequence[str], only: bool) -> Table:
    """Read JSON Lines, or a JSON list, with an object for each row."""
    records = json.load(file) if is_list else (json.loads(line) for line in file if line.strip())
    wanted, kept, names, cells = set(map(plain, needed)), [], dict[str, bool](), 0
    for record in records:
        for name in record.keys() - names.keys() and record:
            names[name] = not only or plain(name) in wanted
        kept.append({name: value for name, value in record.items() if names[name]})
        grid.check_cell_count(cells := cells + len(kept[-1]), grid.MAX_CELLS)
    for name in needed:
        column_name(name, list(names))
    frame = pd.DataFrame(kept, dtype=object).map(
        lambda value: json.dumps(value) if isinstance(value, list | dict) else value
    )
    # Beside a gap, a whole number would become a float.
    typed = {name: c if c.hasnans else c.infer_objects() for name, c in frame.items()}
    return Table({name: np.asarray(column) for name, column in typed.items()})


def _from_grid(
    rows: Iterator[grid.Row], separator: str, layout: Layout, needed: Sequence[str], only: bool
) -> Table:
    if not layout.has_header:
        top, rest = grid.peek(rows)
        width = Counter(len(cells) for _, cells in top).most_common(1)[0][0]
        header = list(layout.names) or [str(column) for column in range(width)]
        first = next((place for place, (_, cells) in enumerate(top) if len(cells) > 1), 0)
        titles, body = top[:first], chain(top[first:], rest)
    else:
        titles, header, body = grid.split_header(rows, needed)  # type: ignore[assignment]

    names = [name.strip() or f"unnamed {column}" for column, name in enumerate(header)]
    try:
        wanted = [column_name(name, names) for name in needed]
    except Mistake as error:
        raise type(error)(f"{error} {_HEADER_HINT}" if layout.has_header else error) from None
    keep = [column for column, name in enumerate(names) if name in wanted or not only]
    if repeated := [name for name, count in Counter(names[c] for c in keep).items() if count > 1]:
        raise Mistake(f"several columns are called {listing(repeated)}; rename all but one.")
    cells = grid.cells_of(body, len(names), keep, strict=bool(separator))
    if not len(cells):
        raise Mistake("it has a header but no rows.")

    table = Table({names[c]: cells[:, i] for i, c in enumerate(keep)}, separator=separator)
    if layout.has_header and _header_is_data(table, names, wanted):
        raise Mistake(f"its header also appears among its rows. Remove any repeats. {_HEADER_HINT}")
    if titles:
        table.notes.append(f"The text above the table, up to line {titles[-1][0]}, was skipped.")
    return table


def _header_is_data(table: Table, names: list[str], wanted: list[str]) -> bool:
    """Whether the header recurs as a row, or a column is named by a number that it also holds."""
    if np.all([values == name for name, values in table.columns.items()], axis=0).any():
        return True
    numbered = names[:3] == ["0", "1", "2"]  # as pandas names columns
    return not numbered and any(name.isdigit() and name in table.columns[name] for name in wanted)


def _from_parquet(path: Path, needed: Sequence[str], only: bool) -> Table:
    """Read a Parquet file, or a folder of parts whose subfolders may be named COLUMN=VALUE."""
    from pyarrow import dataset

    with reading(path, or_folder=True):
        parts = sorted(map(str, path.rglob("[!._]*.parquet"))) if path.is_dir() else [str(path)]
        if not parts:
            raise Mistake("it is a folder with no .parquet files.")
        base = str(path) if path.is_dir() else None
        data = dataset.dataset(parts, partitioning=base and "hive", partition_base_dir=base)
        names = [name for name in data.schema.names if not name.startswith("__index_level_")]
        names = list(dict.fromkeys(column_name(name, names) for name in needed)) if only else names
        grid.check_cell_count(data.count_rows() * len(names), 2 * grid.MAX_CELLS)
        frame = data.to_table(names).to_pandas(
            ignore_metadata=True, integer_object_nulls=True, split_blocks=True, self_destruct=True
        )
    if not data.count_rows():
        raise Mistake(f"{path} has no rows.")
    return Table({name: np.asarray(frame[name]) for name in frame})


def _from_arrays(path: Path, needed: Sequence[str]) -> Table:
    """Read an array file: each vector as long as the target is a column, and X is the features."""
    from fwba_jax._io.arrays import as_vector, contents, feature_matrix, read_arrays  # slow

    arrays = read_arrays(path)
    vectors = {name: flat for name in arrays if (flat := as_vector(arrays[name])) is not None}
    try:
        rows, *others = (len(vectors[column_name(name, list(vectors))]) for name in needed)
        if set(others) - {rows}:
            raise Mistake(f"{listing(needed)} differ in length.")
    except Mistake as error:
        raise Mistake(f"{error} {path} holds {contents(arrays)}.") from None
    table = Table({name: vector for name, vector in vectors.items() if len(vector) == rows})
    if any(name.lower() == "x" and name not in vectors for name in arrays):
        table.matrix = feature_matrix(arrays, rows, path)
    return table

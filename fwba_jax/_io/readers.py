"""Read a user's table, with one reader for each format."""

import json
import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from fwba_jax._inputs.checks import Mistake, listing
from fwba_jax._io import files
from fwba_jax._io.cells import FileTable, Others, from_array, from_values, is_named, select_columns
from fwba_jax._io.delimited import read_delimited, read_sheet
from fwba_jax._io.options import Layout

log = logging.getLogger(__name__)

INDEX_PREFIX = "__index_level_"  # of the column in which pandas saves an index that has no name
_SCHEMA_KEY = re.compile(rb"spark.*row\.metadata|schema$")
_BYTES_WORTH_A_LINE = 50 << 20


def read_table(path: Path, layout: Layout, needed: Sequence[str], others: Others) -> FileTable:
    """Read a table that must have the `needed` columns, which may be given as patterns."""
    size = path.stat().st_size if path.is_file() else 0
    if size > files.MAX_FILE_BYTES:
        raise Mistake(f"{path} is over the limit of 2 GiB; use a sample of its rows.")
    if size > _BYTES_WORTH_A_LINE:
        log.info("Reading %s.", path)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".npy":
        columns = np.atleast_2d(read_npy(path).T)
        return FileTable(
            pa.table({str(j): from_values(column) for j, column in enumerate(columns)})
        )
    if suffix in (".npz", ".mat"):
        return _read_arrays(path, needed, others)
    with files.reading(path, or_folder=True):
        if suffix in (".parquet", ".pq") or path.is_dir():
            return _read_parquet(path, needed, others)
        if suffix in (".xlsx", ".xlsm"):
            return read_sheet(path, layout, needed, others)
        try:
            with files.open_unpacked(path, "rt", encoding=layout.encoding) as file:
                start = file.read(4 << 20)
            if re.match(r'\s*(\[\s*)?\{\s*"', start) or (start and suffix in (".json", ".jsonl")):
                return _read_json(path, layout, start.lstrip().startswith("["), needed, others)
            return read_delimited(path, start, layout, needed, others)
        except UnicodeError as error:
            raise Mistake(
                f"it is not {layout.encoding.removesuffix('-sig')} text. Save it as UTF-8, or name "
                "its encoding, as in --encoding cp1252 or --encoding utf-16. Of binary formats, "
                "only Parquet, xlsx, .npy, .npz and .mat are read."
            ) from error


def read_npy(path: Path) -> np.ndarray:
    """Load a vector or a matrix from an .npy file, refusing pickles and oversized arrays."""
    with files.reading(path):
        array = np.lib.format.open_memmap(path, mode="r")  # which refuses pickled objects
        files.check_cells(array.size, binary=True)
        if array.ndim not in (1, 2) or not array.size or array.dtype.kind not in "biufUS":
            raise Mistake(f"it must be a vector or a matrix; got {array.shape} of {array.dtype}.")
        return np.load(path).astype(array.dtype.newbyteorder("="), copy=False)


def _read_json(
    path: Path, layout: Layout, is_list: bool, needed: Sequence[str], others: Others
) -> FileTable:
    """Read JSON Lines, or a JSON list, with an object for each row."""
    lines, commas = files.count_text(path, ",", long_lines=is_list)
    files.check_cells(commas if is_list else commas + lines)
    is_kept: dict[str, bool] = {}
    rows: list[dict[str, Any]] = []
    with files.open_unpacked(path, "rt", encoding=layout.encoding) as file:
        for row in json.load(file) if is_list else _json_lines(file):
            if not isinstance(row, dict):
                raise Mistake(
                    f"row {len(rows) + 1:,} is not an object with a value for each column."
                )
            if not row.keys() <= is_kept.keys():
                is_kept |= {name: others != "skip" or is_named(name, needed) for name in row}
            rows.append({name: value for name, value in row.items() if is_kept[name]})
    select_columns(needed, list(is_kept))
    names = [name for name in is_kept if is_kept[name]]
    files.check_cells(len(rows) * len(names))
    return FileTable(
        pa.table({name: from_values([row.get(name) for row in rows]) for name in names})
    )


def _json_lines(lines: Iterator[str]) -> Iterator[Any]:
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield json.loads(line)
        except json.JSONDecodeError as error:
            raise Mistake(f"line {number} is not JSON: {line.strip()!r:.60}.") from error


def _read_arrays(path: Path, needed: Sequence[str], others: Others) -> FileTable:
    """Read a file of named arrays, .npz or .mat, as a table with a column for each array.

    Only arrays as long as the `needed` ones are kept. The matrix called X holds the features.
    """
    from fwba_jax._io import arrays  # slow to import

    shapes = arrays.array_shapes(path)
    with files.reading(path):
        cells = sum(math.prod(shape) for name, shape in shapes.items() if is_named(name, needed))
        files.check_cells(cells, binary=True)
    everything, found = arrays.read_arrays(path), {}
    for name, array in everything.items():
        if (vector := arrays.as_vector(array)) is not None:
            found[name] = vector
        elif name in shapes and array.ndim == 2 and (others == "keep" or is_named(name, needed)):
            found[name] = array
    try:
        rows, *odd = {len(found[name]) for name in select_columns(needed or ["*"], list(found))}
        if odd:
            raise Mistake(f"{listing(needed or found)} differ in length.")
    except Mistake as error:
        raise Mistake(f"{error} {path} holds {arrays.contents(everything)}.") from None
    columns = {name: from_array(array) for name, array in found.items() if len(array) == rows}
    has_matrix = others != "skip" and {"x", "X"} & (everything.keys() - found.keys())
    matrix = arrays.feature_matrix(everything, rows, path) if has_matrix else None
    return FileTable(pa.table(columns), matrix)


def _read_parquet(path: Path, needed: Sequence[str], others: Others) -> FileTable:
    """Read a Parquet file, or join a folder's parts, which may differ in their columns."""
    parts = _list_parts(path) if path.is_dir() else {path: {}}
    own = {part: parquet.read_schema(part).names for part in parts}
    names = {name for part in parts for name in (*own[part], *parts[part])}
    if others == "skip":
        names = set(select_columns(needed, sorted(names)))
    elif others == "features":
        names = {name for name in names if not name.startswith(INDEX_PREFIX)}
    own = {part: [name for name in own[part] if name in names] for part in parts}
    _check_parquet_size(own, len(names))

    def read_part(part: Path) -> pa.Table:
        # Spark's times are in microseconds. As nanoseconds, the year 9999 would wrap around.
        file = parquet.ParquetFile(part, pre_buffer=False, coerce_int96_timestamp_unit="us")
        data = file.read(own[part])
        for name, value in parts[part].items():
            if name in names and name not in own[part]:
                data = data.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(data)))
        return data

    if not (data := pa.concat_tables(map(read_part, parts), promote_options="permissive")):
        raise Mistake("it has no rows.")
    # Another tool's copy of the schema would hide a column that we add.
    footer = {k: v for k, v in (data.schema.metadata or {}).items() if not _SCHEMA_KEY.search(k)}
    # Partition values are text, and pandas fails if its metadata gives them another type.
    if described := data.schema.pandas_metadata:
        for column in described["columns"]:
            if any(column["name"] in values for values in parts.values()):
                column["numpy_type"] = "object"
                footer[b"pandas"] = json.dumps(described)
    data = data.replace_schema_metadata(footer)
    return FileTable(data)


def _list_parts(folder: Path) -> dict[Path, dict[str, str | None]]:
    """List a folder's Parquet files, each with the values that its subfolders COLUMN=VALUE give.

    Names that start with _ or a dot are skipped, since Spark keeps its logs there.
    """
    if any(b"remove" in file.read_bytes() for file in folder.glob("_delta_log/[0-9]*")):
        raise Mistake(
            "it is a Delta table that keeps rows which were deleted or replaced, and we do not "
            "read its log. Export it as plain Parquet."
        )
    parts = {}
    for part in sorted(folder.rglob("*"), key=str):
        steps = part.relative_to(folder).parts
        is_part = part.is_file() and part.suffix.lower() in (".parquet", ".parq", ".pq", "")
        if is_part and not any(re.fullmatch(r"\..*|_[^=]*", step) for step in steps):
            pairs = (map(unquote, step.split("=", 1)) for step in steps[:-1] if "=" in step)
            parts[part] = {k: None if v == "__HIVE_DEFAULT_PARTITION__" else v for k, v in pairs}
    if not parts:
        raise Mistake("it is a folder with no .parquet files.")
    return parts


def _check_parquet_size(columns: dict[Path, list[str]], width: int) -> None:
    """Refuse Parquet files whose `columns` are over the limits. Each item of a list is a cell."""
    footers = {part: parquet.read_metadata(part) for part in columns}
    files.check_cells(width * sum(footer.num_rows for footer in footers.values()), binary=True)
    cells = size = 0
    for part, footer in footers.items():
        wanted = set(columns[part])
        for number in range(footer.num_row_groups):
            texts = []
            for chunk in map(footer.row_group(number).column, range(footer.num_columns)):
                if {name := chunk.path_in_schema, name.partition(".")[0]} & wanted:
                    cells, size = cells + chunk.num_values, size + chunk.total_uncompressed_size
                    if chunk.physical_type == "BYTE_ARRAY":
                        texts.append(name)
            files.check_cells(cells, binary=True)
            files.check_bytes(size, files.MAX_ARRAY_BYTES)
            # A long text that repeats is stored once, so the footer understates it.
            file = parquet.ParquetFile(part, metadata=footer, read_dictionary=texts)
            for column in file.read_row_group(number, texts).columns:
                size += sum(map(_text_bytes, column.chunks))
            files.check_bytes(size, files.MAX_ARRAY_BYTES)


def _text_bytes(values: pa.Array) -> int:
    """Count the bytes that dictionary-coded text takes once decoded, even in lists and records."""
    if pa.types.is_dictionary(values.type):
        return pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0
    if pa.types.is_struct(values.type):
        return sum(map(_text_bytes, values.flatten()))
    return _text_bytes(values.values) if hasattr(values, "values") else 0

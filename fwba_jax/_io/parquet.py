"""Read a Parquet file, or a folder of parts whose subfolders may be named COLUMN=VALUE."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import dataset

from fwba_jax._inputs.checks import Caution, Mistake
from fwba_jax._io import limits
from fwba_jax._io.cells import Column
from fwba_jax._io.table import Others, Table, select_columns

INDEX_PREFIX = "__index_level_"  # of the column in which pandas saves an index that has no name
_COLUMNS_AT_ONCE = 200  # decoding all of a wide table at once would double its memory
_DELTA = Caution(
    "This folder is a Delta table, whose log is not read: rows that were deleted or replaced may "
    "be counted. Export it as plain Parquet to be sure."
)


def read_parquet(path: Path, needed: Sequence[str], others: Others) -> Table:
    parts, base = (_parts(path), str(path)) if path.is_dir() else ([str(path)], None)
    data = dataset.dataset(parts, partitioning=base and "hive", partition_base_dir=base)
    names = [n for n in data.schema.names if others == "keep" or not n.startswith(INDEX_PREFIX)]
    if others == "skip":
        names = list(select_columns(needed, names))
    _check_size(data, names)
    columns: dict[str, Column] = {}
    for first in range(0, len(names), _COLUMNS_AT_ONCE):
        some = names[first : first + _COLUMNS_AT_ONCE]
        columns.update(zip(some, data.to_table(some).columns, strict=True))
    if not data.count_rows():
        raise Mistake("it has no rows.")
    notes: list[str] = [_DELTA] if (path / "_delta_log").is_dir() else []
    return Table(columns, metadata=data.schema.metadata or {}, notes=notes)


def _parts(folder: Path) -> list[str]:
    """List a folder's Parquet files, except under _ or dot names, where Spark keeps its logs."""

    def is_hidden(name: str) -> bool:
        return name.startswith(".") or (name.startswith("_") and "=" not in name)

    parts = sorted(
        str(part)
        for part in folder.rglob("*.parquet")
        if part.is_file() and not any(map(is_hidden, part.relative_to(folder).parts))
    )
    if not parts:
        raise Mistake("it is a folder with no .parquet files.")
    return parts


def _check_size(data: dataset.Dataset, names: list[str]) -> None:
    """Refuse Parquet data over the size limits, by its footers; each list item counts as a cell."""
    limits.check_cells(data.count_rows() * len(names), binary=True)
    wanted, cells, size, repeated = set(names), 0, 0, set()
    for footer in (part.metadata for part in data.get_fragments()):
        paths = [footer.schema.column(j).path for j in range(footer.num_columns)]
        places = [j for j, path in enumerate(paths) if {path, path.split(".")[0]} & wanted]
        for group in map(footer.row_group, range(footer.num_row_groups)):
            for chunk in map(group.column, places):
                cells, size = cells + chunk.num_values, size + chunk.total_uncompressed_size
                if chunk.physical_type == "BYTE_ARRAY":
                    repeated.add(chunk.path_in_schema)
    limits.check_cells(cells, binary=True)
    limits.check_bytes(size, limits.MAX_ARRAY_BYTES)

    # A long text that repeats is stored once, so the footer understates it.
    coded = dataset.ParquetFileFormat(dictionary_columns=repeated)
    holders = list(wanted & {name for path in repeated for name in (path, path.split(".")[0])})
    for batch in dataset.dataset(data.files, format=coded).to_batches(columns=holders):
        size += sum(map(_text_bytes, batch.columns))
        limits.check_bytes(size, limits.MAX_ARRAY_BYTES)


def _text_bytes(values: pa.Array) -> int:
    """Count the bytes that dictionary-coded text takes once decoded, even in lists and records."""
    if pa.types.is_dictionary(values.type):
        return pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0
    if pa.types.is_struct(values.type):
        return sum(map(_text_bytes, values.flatten()))
    return _text_bytes(values.values) if hasattr(values, "values") else 0

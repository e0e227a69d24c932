"""Write a finished run's tables and figure."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

import figures
from sims._runner.folder import Folder

_ROWS_AT_ONCE = 16_384


def write_outputs(
    folder: Folder,
    grid: pd.DataFrame,
    summary: pd.DataFrame,
    runs: pd.DataFrame,
    documents: Mapping[str, Any],
    entries: Mapping[str, Any],
) -> None:
    """The folder counts as unfinished until run.json has the `entries` that describe its tables."""
    folder.update(seeds=None, files=sorted({*folder.record["files"], *documents}))
    tables = {"runs.parquet": _with_axes(grid, runs), "summary.csv": summary}
    for name, content in {**tables, **documents}.items():
        folder.write(name, content)
    folder.update(**entries)
    figures.redraw(folder.path)


def _with_axes(grid: pd.DataFrame, runs: pd.DataFrame) -> bytes:
    """The runs and their cells' axes as Parquet, joined a part at a time to save memory."""
    axes, measures = (pa.Table.from_pandas(t, preserve_index=False) for t in (grid, runs))
    schema, sink = pa.schema([*axes.schema, *measures.schema]), pa.BufferOutputStream()
    with parquet.ParquetWriter(sink, schema) as writer:
        for part in measures.to_batches(_ROWS_AT_ONCE):
            writer.write_table(
                pa.table([*axes.take(part["cell"]).columns, *part.columns], schema=schema)
            )
    return sink.getvalue().to_pybytes()

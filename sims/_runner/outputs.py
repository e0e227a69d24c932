"""What a finished run leaves: its tables, its figure, and word of the runs that went wrong."""

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

import figures
from fwba_jax._inputs.names import listing
from fwba_jax._io.files import to_csv, write_atomically
from sims._runner.display import describe_cells
from sims._runner.folder import Folder

_ROWS_AT_ONCE = 16_384


def write_outputs(
    folder: Folder,
    grid: pd.DataFrame,
    summary: pd.DataFrame,
    runs: pd.DataFrame,
    documents: dict[str, str],
) -> None:
    folder.update(files=sorted({*folder.record["files"], *documents}))
    write_atomically(folder.path / "runs.parquet", _with_axes(grid, runs))
    for name, text in ({"summary.csv": to_csv(summary)} | documents).items():
        write_atomically(folder.path / name, text)
    figures.redraw(folder.path)


def _with_axes(grid: pd.DataFrame, runs: pd.DataFrame) -> bytes:
    """Each run beside its cell's axes. Those outweigh it, so they are joined in parts."""
    axes, measures = (pa.Table.from_pandas(t, preserve_index=False) for t in (grid, runs))
    schema, sink = pa.schema([*axes.schema, *measures.schema]), pa.BufferOutputStream()
    with parquet.ParquetWriter(sink, schema) as writer:
        for part in measures.to_batches(_ROWS_AT_ONCE):
            writer.write_table(
                pa.table([*axes.take(part["cell"]).columns, *part.columns], schema=schema)
            )
    return sink.getvalue().to_pybytes()


def troubles(grid: pd.DataFrame, runs: pd.DataFrame) -> list[str]:
    """Name the runs that diverged, and those whose solver did not converge."""
    unsettled = ~runs["failed"] & runs.get("converged", pd.Series(True, runs.index)).eq(False)
    kinds = {
        "Diverged, and left out of the means (a smaller --learning-rate may help)": runs["failed"],
        "Did not converge, but counted (a larger --alpha may help)": unsettled,
    }
    names = describe_cells(grid, runs["cell"][runs["failed"] | unsettled].unique())
    return [
        f"{what}: {names[cell]}: runs {listing(rows.tolist(), 8)}."
        for what, chosen in kinds.items()
        for cell, rows in runs[chosen].groupby("cell")["run"]
    ]

"""Migrate runs saved in format 1, which identified a cell (parameter setting) by its position.

A position may since have come to mean another cell, and a file may have been copied in. So a cell's
runs in a file are kept only on evidence. Either its methods are built in and unchanged, and the
folder's own runs.parquet lists those runs; or the first few give the same results when rerun.
"""

import logging
from contextlib import closing, suppress

import numpy as np
import pandas as pd

from figures._folders import FORMAT
from sims._runner.cluster import Compute
from sims._runner.experiment import Job
from sims._runner.folder import Folder
from sims._runner.ledger import Chunk, Ledger

log = logging.getLogger(__name__)

_RUNS_CHECKED = 4
_KEY = ["cell", "run"]


def adopt(
    folder: Folder,
    ledger: Ledger,
    jobs: list[Job],
    unchanged: set[int],
    compute: Compute,
    seed: int,
) -> None:
    """Convert a results folder's runs from the old file format, and move the old files aside.

    Runs are kept only if they match the folder's runs.parquet and their parameter setting is in
    `unchanged`, or if recomputing the first few gives the same results.
    """
    listed, refused = _listed(folder), 0
    job_of = {cell: job for job in jobs for cell in job.cells}
    for file in folder.format_1:
        rows = pd.read_parquet(file)
        if len(rows):
            seen, same = _compare(rows, listed)
            # A baseline's reference cells are not listed, but share chunks with those that are.
            cells = set(rows["cell"]) & set(job_of)
            trusted = cells & unchanged if seen and seen == same else set()
            first = int(rows["run"].min())
            runs = range(first, min(first + _RUNS_CHECKED, int(rows["run"].max()) + 1))
            doubted = {id(job_of[cell]): Chunk(job_of[cell], runs) for cell in cells - trusted}
            with closing(compute(list(doubted.values()), seed)) as finished:
                for _, again in finished:
                    trusted |= _compare(rows, again, every_measure=True)[1]
            kept = rows["cell"].isin(trusted)
            refused += (~kept).sum()
            if kept.any():
                folder.save_chunk(ledger.add(rows[kept]))
        folder.retire(file)
    if refused:
        log.warning(
            f"warning: {refused:,} runs saved in format 1 are not what these points and methods "
            f"give now. They are kept in {folder.path / 'chunks' / 'format-1'}, but not used."
        )
    folder.update(format=FORMAT)


def _listed(folder: Folder) -> pd.DataFrame:
    """Read each run's bias and accuracy from a format 1 folder's runs.parquet; empty if none."""
    columns = [*_KEY, "bias", "accuracy"]
    if folder.record["format"] == 1:
        with suppress(OSError, ValueError):
            return pd.read_parquet(folder.path / "runs.parquet", columns=columns)
    return pd.DataFrame(columns=columns, dtype=int)


def _compare(
    saved: pd.DataFrame, other: pd.DataFrame, *, every_measure: bool = False
) -> tuple[set[int], set[int]]:
    """Compare two tables of runs, on the bias and accuracy or on every metric.

    Return the cells (numbers of parameter settings) that have runs in both tables, and the subset
    whose shared runs all agree.
    """
    measures = list(other.select_dtypes("float")) if every_measure else ["bias", "accuracy"]
    left, right = (table.set_index(_KEY).reindex(columns=measures) for table in (saved, other))
    left, right = left.align(right, join="inner", axis=0)
    close = np.isclose(left.to_numpy(float), right.to_numpy(float), 1e-4, 1e-6, equal_nan=True)
    cells = left.index.get_level_values("cell")
    return set(cells), set(cells) - set(cells[~close.all(axis=1)])

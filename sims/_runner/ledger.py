"""Which runs each cell needs, which are done, and which batches remain to be computed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtri

from sims._runner.experiment import RULE_OPTIONS, Job

Wanted = Mapping[int, range]  # the runs of each cell

PILOT_START = 2**40  # far from the index of any run that counts
PILOT_RUNS = 64
MOST_RUNS = 1_000_000
_FEWEST_RUNS = 16
# Cells that differ only on these axes share their samples, so they get as many runs each.
_METHOD_AXES = ("rule", *RULE_OPTIONS, "mitigation", "save_at", "step", "label", "group")


class Chunk(NamedTuple):
    job: Job
    runs: range

    @property
    def size(self) -> int:
        return len(self.job.cells) * len(self.runs)


class Ledger:
    """The results computed so far, with one row for each cell (parameter setting) and run."""

    def __init__(self, saved: Iterable[pd.DataFrame]) -> None:
        self._tables: list[pd.DataFrame] = []
        self._done: dict[int, set[int]] = defaultdict(set)
        for rows in saved:
            self.add(rows)

    def __len__(self) -> int:
        return sum(map(len, self._tables))

    def add(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Store the rows of results whose run is not yet recorded, and return those rows."""
        new = np.ones(len(rows), bool)
        runs = rows["run"].to_numpy()
        for cell, places in rows.groupby("cell").indices.items():
            done, arriving = self._done[cell], runs[places].tolist()
            if not done.isdisjoint(arriving):
                new[places] = [run not in done for run in arriving]
            done.update(arriving)
        self._tables.append(rows if new.all() else rows[new])
        return self._tables[-1]

    def missing(self, jobs: list[Job], runs: range, wanted: Wanted) -> list[Chunk]:
        """List the (job, range of run numbers) batches whose results are wanted but not yet stored.

        Batch boundaries are fixed, so a resumed experiment gives bit-identical results.
        """

        def lacks(cell: int, part: range) -> bool:
            needed = range(part.start, min(part.stop, wanted[cell].stop))
            return not self._done[cell].issuperset(needed)

        chunks = [
            Chunk(job, part)
            for job in jobs
            for part in (runs[i : i + job.chunk] for i in range(0, len(runs), job.chunk))
            if any(lacks(cell, part) for cell in job.cells)
        ]
        # Taking the jobs in turn has the workers compile different programs at the start.
        return sorted(chunks, key=lambda chunk: (chunk.runs.start - runs.start) // chunk.job.chunk)

    def table(self, wanted: Wanted) -> pd.DataFrame:
        """Return the results of the `wanted` runs, sorted by cell (parameter setting) and run."""
        rows = pd.concat(self._tables, ignore_index=True)
        cell = rows["cell"]
        start, stop = (
            cell.map({c: getattr(r, end) for c, r in wanted.items()}) for end in ("start", "stop")
        )
        rows = rows[rows["run"].between(start, stop, "left")]
        return rows.sort_values(["cell", "run"], ignore_index=True)


def runs_needed(pilot: pd.DataFrame, grid: pd.DataFrame, target_se: float) -> pd.Series:
    """Estimate the runs that each setting in `grid` needs for a standard error of `target_se`.

    The estimate uses the upper 95% confidence bound on the variance of the bias in the `pilot`
    runs. Those are then left out of the results: since the runs that count do not influence their
    own number, their mean is unbiased.
    """
    bias = pilot.groupby("cell")["bias"]
    freedom = (bias.count() - 1).clip(lower=1)
    needed = np.ceil(bias.var().fillna(0) * freedom / chdtri(freedom, 0.95) / target_se**2)
    data_axes = [grid[axis] for axis in grid if axis not in _METHOD_AXES] or [np.zeros(len(needed))]
    needed = needed.groupby(data_axes, dropna=False).transform("max")
    return needed.clip(_FEWEST_RUNS, 10**12).astype(int)


def stages(most: int) -> list[range]:
    """Split the run indices below `most` into consecutive ranges whose ends grow fourfold.

    Each range is planned separately, without the parameter settings that have enough runs.
    """
    edges = [0, *(edge for power in range(4, 16) if (edge := 4**power) < most), most]
    return [range(start, stop) for start, stop in pairwise(edges)]

"""A family: the cells of a sweep that are trained together, on one draw of the data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._jax.keys import cut
from fwba_jax._simulation.cell import Cell
from fwba_jax._simulation.measure import measure
from fwba_jax._simulation.train import train
from fwba_jax._training.fits import Batch
from fwba_jax._training.trainers import trainer_of
from fwba_jax.distributions._base import Distribution


@dataclass(frozen=True, eq=False)
class Family:
    """Cells, by their index in the sweep, whose samples are leading columns of `source`'s.

    Attributes:
        reduced: Whether `source` is a rotated, narrower stand-in for the cells' distribution.
        batch: Runs for each compiled call.
        chunk: Runs to save at a time: whole batches, about a second's worth.
        memory: An upper estimate of the bytes that a call of `run` needs.
    """

    cells: Mapping[int, Cell]
    source: Distribution
    reduced: bool = False
    weights: bool = False
    batch: int = 1
    chunk: int = 1
    memory: float = 0

    def run(self, seed: int, runs: range) -> pd.DataFrame:
        """Train and measure: a row for each cell and run, with `intercept` if cells have steps."""
        count = len(self.cells)
        return pd.DataFrame(
            {
                "cell": np.tile(list(self.cells), len(runs)),
                "run": np.repeat(runs, count),
                **{name: values.ravel() for name, values in self.measures(seed, runs).items()},
                "path": pd.Categorical(self.paths)[np.tile(np.arange(count), len(runs))],
            }
        )

    def measures(self, seed: int, runs: range) -> dict[str, np.ndarray]:
        """Train and measure. Each result has a row for each run and a column for each cell."""
        cells = list(self.cells.values())
        widths = [(self.source if self.reduced else cell._source).features for cell in cells]
        n, size = cells[0].n, self.batch
        batches = (Batch(self.source, n, seed, own, size) for own in cut(runs, size))
        found = [measure(b, train(b, cells, widths), widths, weights=self.weights) for b in batches]
        intercepts = self.weights or any(cell.step is not None for cell in cells)
        names = [name for name in found[0] if name != "intercept" or intercepts]
        return {name: np.concatenate([part[name] for part in found]) for name in names}

    @property
    def paths(self) -> list[str]:
        return ["reduced-" * self.reduced + trainer_of(c.rule).name for c in self.cells.values()]

    def made_by(self, index: int) -> tuple[Any, ...]:
        """The values that, with the seed, determine a cell's runs. Saved runs are keyed by them."""
        cell = self.cells[index]
        source, step = self.source if self.reduced else cell._source, cell.step
        return source, cell.n, cell.rule, cell.mitigation, *([] if step is None else [step])

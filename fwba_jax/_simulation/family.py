"""Cells that are run on one draw."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._jax.keys import cut
from fwba_jax._simulation.cell import Cell
from fwba_jax._simulation.measure import measure
from fwba_jax._simulation.train import Batch, train
from fwba_jax._training.trainers import trainer_of
from fwba_jax.distributions._base import Distribution


@dataclass(frozen=True, eq=False)
class Family:
    """Cells, by their index in the sweep, whose samples are leading columns of `source`'s.

    Attributes:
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
        """A row for each cell and run. Cells that have a `step` get their `intercept` too."""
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
        """Each measure, with a row for each run and a column for each cell."""
        cells = list(self.cells.values())
        widths = [(self.source if self.reduced else cell._source).features for cell in cells]
        wanted = {"weights": self.weights, "intercepts": any(c.step is not None for c in cells)}
        batches = []
        for own in cut(runs, self.batch):
            padded = range(own.start, own.start + self.batch)
            batch = Batch(self.source, cells[0].n, seed, padded, len(own))
            batches.append(measure(batch, train(batch, cells, widths), len(cells), **wanted))
        return {
            name: np.concatenate([batch[name] for batch in batches])[: len(runs)]
            for name in batches[0]
        }

    @property
    def paths(self) -> list[str]:
        return ["reduced-" * self.reduced + trainer_of(c.rule).name for c in self.cells.values()]

    def made_by(self, index: int) -> tuple[Any, ...]:
        """All that decides a cell's runs, but for the seed and rounding."""
        cell = self.cells[index]
        source, step = self.source if self.reduced else cell._source, cell.step
        return source, cell.n, cell.rule, cell.mitigation, *([] if step is None else [step])

"""A family: the cells of a sweep that are trained together, on one draw of the data."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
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
from fwba_jax.metrics._table import read_table


@dataclass(frozen=True, eq=False)
class Family:
    """Cells (combinations of a sweep's settings) that are trained on one shared draw of the data.

    Attributes:
        cells: By their index in the sweep. Each uses the first features of `source`'s sample.
        reduced: Whether `source` is a rotated, narrower stand-in for the cells' distribution.
        batch: Runs for each compiled call.
        chunk: Runs to save at a time: whole batches, up to a second's worth.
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
        """Train and evaluate models; return `simulate`'s columns for each setting (cell) and run.

        Two-class cells that have a `step` get their `intercept` too.
        """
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
        """Train and evaluate models; return each metric as an array of runs by settings (cells)."""
        parts = [self._measure(seed, own) for own in cut(runs, self.batch)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    @property
    def paths(self) -> list[str]:
        return ["reduced-" * self.reduced + trainer_of(c.rule).name for c in self.cells.values()]

    def made_by(self, index: int) -> tuple[Any, ...]:
        """Return the cache key for the saved runs of the parameter setting numbered `index`.

        It holds the distribution, training size, rule and whatever else but the seed affects them.
        """
        cell = self.cells[index]
        source = self.source if self.reduced else cell._source
        given: list[Any] = [] if cell.step is None else [cell.step]
        given += [] if cell._place == (None, None) else [cell._place]
        return source, cell.n, cell.rule, cell.mitigation, *given

    def _measure(self, seed: int, runs: range) -> dict[str, np.ndarray]:
        (cells, training_of), places = self._trainings, self._places
        widths = [(self.source if self.reduced else cell._source).features for cell in cells]
        batch = Batch(self.source, cells[0].n, seed, runs, self.batch)
        tables, kept = measure(batch, train(batch, cells, widths), widths, weights=self.weights)
        names = ["bias", "accuracy", *["share", "recall"] * (set(places) != {(None, None)})]
        found = {name: np.empty((len(runs), len(self.cells))) for name in names}
        for place, own in places.items():
            values = read_table(tables[:, training_of[own]], *place)
            for name in names:
                found[name][:, own] = values[name]
        kept = {"failed": np.isnan(tables).any(axis=(2, 3, 4)), **kept}
        if not self.weights:
            del kept["coef"]
            if len(self.source.labels) > 2 or all(cell.step is None for cell in cells):
                del kept["intercept"]
        return found | {name: values[:, training_of] for name, values in kept.items()}

    @cached_property
    def _trainings(self) -> tuple[list[Cell], np.ndarray]:
        """Deduplicate parameter settings that train the same model.

        Returns one setting for each distinct model, and the index of every setting's model.
        """
        keys = [cell._training for cell in self.cells.values()]
        distinct = dict(zip(keys, self.cells.values(), strict=True))
        index_of = {key: index for index, key in enumerate(distinct)}
        return list(distinct.values()), np.array([index_of[key] for key in keys])

    @cached_property
    def _places(self) -> dict[Any, list[int]]:
        """Group the parameter settings' positions by the protected group and class they measure."""
        places = defaultdict(list)
        for position, cell in enumerate(self.cells.values()):
            places[cell._place].append(position)
        return places

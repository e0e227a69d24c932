"""Run a family of cells on one draw: sample, fit, mitigate, measure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

import jax
import numpy as np
import pandas as pd

from fwba_jax._engine import sampling
from fwba_jax._engine.lockstep import VECTOR
from fwba_jax._engine.random import Keys, run_keys
from fwba_jax._engine.training import path, train_on_fresh
from fwba_jax._mitigations import MITIGATIONS, Task, check_mitigation
from fwba_jax._model import LinearModel
from fwba_jax.rules import Descent, Rule
from theory import Gaussians
from theory._checks import check_count

Lanes = dict[int, tuple[int, int]]  # by a cell's place in its family: its lane and its width


@dataclass(frozen=True)
class Cell:
    """One point of a sweep."""

    distribution: Gaussians
    n: int
    rule: Rule
    mitigation: str = "none"

    def __post_init__(self) -> None:
        check_count("n", self.n, least=1, most=10**9)
        check_mitigation(self.mitigation, self.rule)


@dataclass(frozen=True)
class Family:
    """Cells, by their index in the sweep, whose samples are leading columns of the same draw.

    A `reduced` family has one distribution, in the coordinates of `sampling.reduced_columns`.
    """

    cells: Mapping[int, Cell]
    reduced: bool = False
    batch: int = 1  # runs per compiled call; the last call is padded

    @cached_property
    def widest(self) -> Cell:
        return max(self.cells.values(), key=lambda cell: cell.distribution.features)

    def width(self, cell: Cell) -> int:
        if self.reduced:
            return sampling.reduced_width(cell.distribution, cell.n)
        return cell.distribution.features

    @property
    def sample_bytes(self) -> int:
        return 4 * self.widest.n * self.width(self.widest)

    @property
    def streams(self) -> bool:
        """Whether no sample has to leave the compiled trainer."""
        return all(
            c.mitigation == "none" and path(c.rule) == "lockstep" for c in self.cells.values()
        )

    def run(self, seed: int, runs: range, *, weights: bool = False) -> pd.DataFrame:
        """A row for each cell and run."""
        distribution, n = self.widest.distribution, self.widest.n
        columns = (
            sampling.reduced_columns(distribution, n)
            if self.reduced
            else sampling.full_columns(distribution)
        )
        columns = columns.padded(VECTOR if len(columns.deviation) > 64 else 1)
        batches = [
            self._measure(columns, run_keys(seed, range(first, first + self.batch)), weights)
            for first in runs[:: self.batch]
        ]
        measured = {
            name: np.concatenate([batch[name] for batch in batches])[: len(runs)].ravel()
            for name in batches[0]
        }
        paths = [
            ("reduced-" if self.reduced else "") + path(cell.rule) for cell in self.cells.values()
        ]
        return pd.DataFrame(
            {
                "cell": np.tile(list(self.cells), len(runs)),
                "run": np.repeat(runs, len(self.cells)),
                **measured,
                "path": pd.Categorical(paths)[np.tile(np.arange(len(paths)), len(runs))],
            }
        )

    def _measure(
        self, columns: sampling.Columns, keys: Keys, weights: bool
    ) -> dict[str, np.ndarray]:
        """Each measure, with a row for each run and a column for each cell."""
        by_place = {}
        for lanes, models in self._fit(columns, keys):
            bias, accuracy, failed = sampling.evaluate(columns, models)
            measures = {
                "bias": bias,
                "accuracy": accuracy,
                "failed": failed,
                "converged": models.converged,
            }
            for place, (lane, width) in lanes.items():
                by_place[place] = {name: values[:, lane] for name, values in measures.items()}
                if weights:
                    coef = np.fromiter(models.coef[:, lane, :width].copy(), object)
                    by_place[place] |= {"coef": coef, "intercept": models.intercept[:, lane]}
        return {
            name: np.stack([by_place[place][name] for place in range(len(self.cells))], axis=1)
            for name in by_place[0]
        }

    def _fit(self, columns: sampling.Columns, keys: Keys) -> Iterator[tuple[Lanes, LinearModel]]:
        """Models by run and lane. A rule is trained once for all of its mitigations."""
        n = self.widest.n
        drawn = cache(lambda: jax.device_get(sampling.draw(columns, keys, n)))
        for rule, by_width in self._places.items():
            nested = None
            if isinstance(rule, Descent) and path(rule) == "lockstep":
                nested = train_on_fresh(rule, columns, keys, n, tuple(by_width))
            if nested and self.streams:
                lanes = enumerate(by_width.items())
                yield {p: (lane, width) for lane, (width, own) in lanes for p, _ in own}, nested
                continue
            X, y = drawn()
            for lane, (width, own) in enumerate(by_width.items()):
                fitted = _narrowed(nested[:, lane], width) if nested else None
                task = Task(rule, X[..., :width], y, keys, fitted=fitted)
                for place, mitigation in own:
                    yield {place: (0, width)}, MITIGATIONS[mitigation].apply(task)[:, None]

    @cached_property
    def _places(self) -> dict[Rule, dict[int, list[tuple[int, str]]]]:
        """Each cell's place and mitigation, by rule and ascending width."""
        places: dict[Rule, dict[int, list[tuple[int, str]]]] = defaultdict(dict)
        for place, cell in sorted(enumerate(self.cells.values()), key=lambda p: self.width(p[1])):
            places[cell.rule].setdefault(self.width(cell), []).append((place, cell.mitigation))
        return places


def _narrowed(model: LinearModel, width: int) -> LinearModel:
    return LinearModel(model.coef[..., :width], model.intercept, model.converged)

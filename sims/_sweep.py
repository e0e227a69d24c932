"""Experiments on Gaussian data: the engine runs them, and theory is set beside the results."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import ClassVar

import numpy as np
import pandas as pd

import theory
from fwba_jax._family import Cell, Family
from fwba_jax._plan import check_memory, chunk_size, plan, working_bytes
from fwba_jax.rules import Rule
from sims._axes import rule_at, synthetic_at
from sims._runner.experiment import Experiment, Job, Point

PREDICTED = {"bayes_bias": ".2%", "predicted_bias": ".2%", "predicted_accuracy": ".2%"}


class Sweep(Experiment):
    """An experiment whose points set some of the axes of `sims.asymmetry_sweep`."""

    shown: ClassVar[Mapping[str, str]] = PREDICTED
    needs_weights: ClassVar[bool] = False

    def distribution(self, point: Point) -> theory.Gaussians:
        """Override this for other data than `theory.synthetic`."""
        return synthetic_at(point)

    def rule_at(self, point: Point) -> Rule:
        """Override this for a rule that has no name."""
        return rule_at(point)

    def measure(self, distribution: theory.Gaussians, coef: np.ndarray) -> dict[str, np.ndarray]:
        """With `needs_weights`: more measures, from weights that have a row for each run."""
        return {}

    def _simulated_points(self) -> list[Point]:
        """The leading points that are on Gaussian data, in an experiment that also has others."""
        return self.points()

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        cells = {index: self._cell(point) for index, point in points.items()}
        families = plan(cells, weights=self.needs_weights)
        for family in families:
            check_memory(family)
        return [
            Job(
                list(family.cells),
                partial(self._work, family),
                chunk_size(family),
                working_bytes(family),
            )
            for family in families
        ]

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        return summary.join(
            pd.DataFrame([_theory(self._cell(p))[0] for p in self._simulated_points()])
        )

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        reasons = dict.fromkeys(_theory(self._cell(point))[1] for point in self._simulated_points())
        where = " for some cells" if summary["predicted_bias"].notna().any() else ""
        return [
            f"Theory has no prediction to draw{where}. {reason}" for reason in reasons if reason
        ]

    def _cell(self, point: Point) -> Cell:
        mitigation = point.get("mitigation", "none")
        return Cell(self.distribution(point), point["n"], self.rule_at(point), mitigation)

    def _work(self, family: Family, seed: int, runs: range) -> pd.DataFrame:
        rows = family.run(seed, runs, weights=self.needs_weights)
        if not self.needs_weights:
            return rows
        measured = [
            pd.DataFrame(self.measure(family.cells[cell].distribution, np.stack(coef)), coef.index)
            for cell, coef in rows.groupby("cell")["coef"]
        ]
        return rows.drop(columns=["coef", "intercept"]).join(pd.concat(measured).astype(float))


@lru_cache(maxsize=4096)
def _theory(cell: Cell) -> tuple[dict[str, float], str]:
    """The cell's theory columns, and the reason if it has no prediction."""
    prior, distance = cell.distribution.prior, cell.distribution.distance
    predicted, reason = theory.Performance(np.nan, np.nan), ""
    try:
        if cell.mitigation != "none":
            raise theory.NoPrediction("Theory does not cover mitigations.")
        predicted = cell.rule.predict(cell.distribution, cell.n)
    except theory.NoPrediction as error:
        reason = str(error)
    return {
        "bayes_bias": theory.bayes_bias(prior, distance),
        "bayes_accuracy": theory.bayes_accuracy(prior, distance),
        "predicted_bias": predicted.bias,
        "predicted_accuracy": predicted.accuracy,
    }, reason

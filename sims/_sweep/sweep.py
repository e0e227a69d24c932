"""Experiments that the engine runs, with theory set beside the results."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

import fwba_jax
from sims._runner.experiment import Described, Experiment, Job, Point
from sims._runner.owners import owner
from sims._sweep.axes import distribution_at, has_distribution, mitigation_at, rule_at
from sims._sweep.idle_axes import check_axes

PREDICTED = {"bayes_bias": ".2%", "predicted_bias": ".2%", "predicted_accuracy": ".2%"}


class Sweep(Experiment):
    """An experiment whose points set some of the axes of `sims.asymmetry_sweep`.

    The axes `distribution`, `rule` and `mitigation` take whatever `fwba_jax.simulate` does.
    """

    shown: ClassVar[Mapping[str, str]] = PREDICTED
    needs_weights: ClassVar[bool] = False
    _step_axis = "save_at"  # users' sweeps may well call their step size "step"

    def distribution(self, point: Point) -> Any:
        """Override this for data that depends on axes of your own."""
        return distribution_at(point)

    def rule_at(self, point: Point) -> Any:
        """Override this for a rule that depends on axes of your own."""
        return rule_at(point)

    def measure(self, distribution: Any, coef: np.ndarray) -> dict[str, np.ndarray]:
        """More measures of each run, from its row of `coef`. Called only with `needs_weights`."""
        return {}

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        cells = {index: self._cell(point) for index, point in points.items()}
        synthetic = type(self).distribution is Sweep.distribution and not any(
            map(has_distribution, points.values())
        )
        if owner(type(self).__module__) != "us" and len(points) >= len([*self.points()]):
            check_axes(type(self), points, cells, synthetic)
        return [self._job(family) for family in fwba_jax.plan(cells, weights=self.needs_weights)]

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        unused = ["why_not"] + ["predicted_intercept"] * ("intercept" not in summary)
        return summary.join(self._theory.drop(columns=unused))

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        reasons = self._theory["why_not"]
        return [
            f"Theory leaves out {count:,} of the {len(reasons):,} cells. {reason}"
            if count < len(reasons)
            else f"Theory has no prediction to draw. {reason}"
            for reason, count in reasons.value_counts(sort=False).items()
            if reason
        ]

    def _simulated_points(self) -> list[Point]:
        """The points that get a prediction. A subclass may follow them with points of its own."""
        return self.points()

    @cached_property
    def _theory(self) -> pd.DataFrame:
        from sims._runner.compilation import remembered  # which imports JAX

        cells = [self._cell(point) for point in self._split(self._simulated_points())]
        return remembered(partial(fwba_jax.predict, cells), cells)

    def _precompute(self) -> object:
        return self._theory

    def _cell(self, point: Point) -> "fwba_jax.Cell":
        if "n" not in point:
            raise ValueError(f"Each point needs the axis 'n', its training rows; got {[*point]}.")
        method = self.rule_at(point), mitigation_at(point)
        step = point.get(self._step_axis)
        return fwba_jax.Cell(self.distribution(point), point["n"], *method, step=step)

    def _job(self, family: Any) -> Job:
        # Another grid may reduce a cell that this one does not, and give it another digest.
        ways = (partial(self._made_by, way) for way in (family, replace(family, reduced=False)))
        work = Described(partial(self._work, family), *ways)
        return Job(list(family.cells), work, family.chunk, family.memory)

    def _made_by(self, family: Any, cell: int) -> tuple[Any, ...]:
        if not self.needs_weights:
            return family.made_by(cell)
        ours = owner(type(self).__module__) == "us"  # ours measure without using their flags
        return *family.made_by(cell), type(self).measure if ours else self.measure

    def _work(self, family: Any, seed: int, runs: range) -> pd.DataFrame:
        rows = family.run(seed, runs)
        if not self.needs_weights:
            return rows
        if rows["coef"].isna().any():
            raise ValueError(
                "needs_weights takes linear classifiers; a rule or mitigation gave another."
            )
        measured = [
            pd.DataFrame(self.measure(family.cells[cell].distribution, np.stack(coef)), coef.index)
            for cell, coef in rows.groupby("cell")["coef"]
        ]
        return rows.drop(columns=["coef", "intercept"]).join(pd.concat(measured).astype(float))

"""Experiments that simulate training over a parameter grid, beside theory's predictions."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

import fwba_jax
import theory
from sims._runner.experiment import Described, Experiment, Job, OneOf, Point
from sims._runner.owners import owner
from sims._sweep.axes import PARTS, distribution_at, has_distribution, mitigation_at, rule_at
from sims._sweep.idle_axes import check_axes

PREDICTED = dict.fromkeys(("recall", "bayes_bias", "predicted_bias", "predicted_accuracy"), ".2%")
_SKIPPED = "Their predictions are slow: pass --slow-theory for them, which repeats no run."
_BY_CLASS = (
    "A class's bias is its predicted share less its true one, within the group. With no label, the "
    "bias of more than two classes is their total variation."
)


class Sweep(Experiment):
    """An experiment that trains classifiers over a parameter grid, and measures their bias.

    Each point (parameter setting) sets some of the axes (parameters) of `sims.asymmetry_sweep`.

    The axes `distribution`, `rule` and `mitigation` take whatever `fwba_jax.simulate` does.

    The axes `label` and `group` choose the class, and the protected group, whose bias is measured.
    A point that has neither is split into one for each class and group, if its data has groups or
    more than two classes. `by = "class"` or `"group"` splits any data, in that way.
    """

    shown: ClassVar[Mapping[str, str]] = PREDICTED
    by: ClassVar[str | None] = None
    needs_weights: ClassVar[bool] = False
    _step_axis = "save_at"  # users' sweeps may well call their step size "step"

    def distribution(self, point: Point) -> Any:
        """Return a parameter setting's data distribution. Override it for your own parameters."""
        return distribution_at(point)

    def rule_at(self, point: Point) -> Any:
        """Return a parameter setting's learning rule. Override it for your own parameters."""
        return rule_at(point)

    def measure(self, distribution: Any, coef: np.ndarray) -> dict[str, np.ndarray]:
        """Compute extra metrics, by name, from learned weights `coef` (one row per training run).

        Called only if the class sets `needs_weights`.
        """
        return {}

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        cells = {index: self._cell(point) for index, point in points.items()}
        synthetic = type(self).distribution is Sweep.distribution and not any(
            map(has_distribution, points.values())
        )
        # Later stages of --target-se plan only some of the points, which say nothing of an axis.
        users = owner(type(self).__module__) != "us"
        if users and len(points) >= len(self._split(list(self.points()))):
            check_axes(type(self), points, cells, synthetic)
        return [self._job(family) for family in fwba_jax.plan(cells, weights=self.needs_weights)]

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        unused = ["why_not"] + ["predicted_intercept"] * ("intercept" not in summary)
        return summary.join(self._theory.drop(columns=unused))

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        reasons = self._theory["why_not"].replace(r"^Skipped.*", _SKIPPED, regex=True)
        notes = [
            f"Theory leaves out {count:,} of the {len(reasons):,} cells. {reason}"
            if count < len(reasons)
            else f"Theory has no prediction to draw. {reason}"
            for reason, count in reasons.value_counts(sort=False).items()
            if reason
        ]
        if "label" in summary and "recall" in summary:
            notes.append(_BY_CLASS)
        return notes

    def _simulated_points(self) -> list[Point]:
        """List the parameter settings that are simulated and get a theoretical prediction.

        A subclass's `points` may list other settings after these.
        """
        return list(self.points())

    @cached_property
    def _theory(self) -> pd.DataFrame:
        from sims._runner.compilation import remembered  # which imports JAX

        cells = [self._cell(point) for point in self._split(self._simulated_points())]
        slow = self._slow_theory
        return remembered(partial(fwba_jax.predict, cells, slow=slow), (cells, slow), "predictions")

    def _precompute(self) -> object:
        return self._theory

    def _cell(self, point: Point) -> "fwba_jax.Cell":
        if "n" not in point:
            raise ValueError(f"Each point needs the axis 'n', its training rows; got {[*point]}.")
        method = self.rule_at(point), mitigation_at(point)
        step = point.get(self._step_axis)
        cell = fwba_jax.Cell(self.distribution(point), point["n"], *method, step=step)
        part = {axis: point[axis] for axis in PARTS if point.get(axis) is not None}
        # With two classes and no groups, a user's sweep may mean something else by these axes.
        is_mixture = isinstance(cell.distribution, theory.Mixture)
        return replace(cell, **part) if part and (is_mixture or self._split_by(cell)) else cell

    def _split(self, points: list[Point]) -> list[Point]:
        split, simulated = [], len(self._simulated_points())
        for point in points[:simulated]:
            plain = self.by is None and isinstance(self.distribution(point), theory.Gaussians)
            if plain or point.keys() & PARTS or not (by := self._split_by(self._cell(point))):
                split.append(point)
                continue
            axes = PARTS if by == "group" else ["label"]
            for part in self._cell(point).split(by):
                split.append(point | {axis: getattr(part, axis) for axis in axes})
        return split + points[simulated:]

    def _split_by(self, cell: "fwba_jax.Cell") -> str | None:
        if self.by is not None and "by" not in vars(self):  # else it is a flag of the user's own
            return OneOf("way to split a sweep's points, by =", ["class", "group"]).pick(self.by)
        if len(cell._source.group_names) > 1:
            return "group"
        return "class" if len(cell._source.labels) > 2 else None

    def _job(self, family: Any) -> Job:
        # Another grid may simulate a cell in fewer dimensions, or not, which changes its digest.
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

"""Measure bias amplification by sex, on the Adult income data and on simulated cooking scenes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd

import fwba_jax
import theory
from figures._typeset import estimate
from sims import Job, Sweep, grid, main
from sims._data.flags import DataFlags
from sims._runner.display import readable
from sims._runner.experiment import OneOf, Point
from sims._sweep.axes import method_at

_DATA = ("kitchen", "adult")
_BY_SEX = ("bias_women", "bias_men", "recall_women", "recall_men")


@dataclass(frozen=True, kw_only=True)
class ProtectedAttribute(Sweep, DataFlags):
    """Measure how each mitigation changes a classifier's bias for women and for men.

    On Adult the task is to predict income. The data called kitchen is simulated, and has cooking
    scenes alone; sims.kitchen has the other scenes too.
    """

    name = figure = "protected_attribute"
    default_seeds = 64
    needs_weights = True
    baseline: ClassVar = ("mitigation", "none")
    shown: ClassVar = dict.fromkeys(
        ("bayes_bias", "learner_bias", "context_dropped", "person_dropped", *_BY_SEX), ".1%"
    )

    data: Annotated[tuple[str, ...], OneOf("kind of data", _DATA)] = _DATA
    """kitchen, adult or both. The next four flags are for the kitchen."""
    context: tuple[int, ...] = (0, 16, 64, 256)
    """Weak features that co-occur with the larger group. 0 removes the context."""
    person: int = 2
    """Strong features of the person, for the two groups in turn."""
    prior: float = 0.67
    """The larger group's share of cooking scenes."""
    n: int = 500
    """Training scenes."""
    rule: str = "sgd"
    """Any rule of sims.asymmetry_sweep."""
    mitigation: tuple[str, ...] = ("none", "parity", "experts", "debiased")
    """The mitigations to compare. debiased-by-group gives each sex its own threshold."""

    def points(self) -> list[Point]:
        methods = {"rule": self.rule, "mitigation": self.mitigation}
        kitchen = grid(data="kitchen", context=self.context, n=self.n, **methods)
        adult = grid(data="adult", context=None, n=None, **methods)
        return [point for point in kitchen + adult if point["data"] in self.data]

    def distribution(self, point: Point) -> theory.Gaussians:
        return theory.synthetic(weak=point["context"], strong=self.person, prior=self.prior)

    def measure(self, distribution: theory.Gaussians, coef: np.ndarray) -> dict[str, np.ndarray]:
        groups = {"context": distribution.columns("weak"), "person": distribution.columns("strong")}
        return {
            f"{name}_dropped": (coef[:, of] == 0).mean(axis=1)
            for name, of in groups.items()
            if of.any()
        }

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        from sims._trials.adult import Adult

        jobs = super().jobs({cell: p for cell, p in points.items() if p["data"] == "kitchen"})
        methods = {cell: method_at(p) for cell, p in points.items() if p["data"] == "adult"}
        if not jobs and methods and isinstance(self._adult, str):
            raise fwba_jax.datasets.MissingData(self._adult)
        if methods and not isinstance(self._adult, str):
            cells = {cell: mitigation for cell, (_, mitigation) in methods.items()}
            jobs.append(
                Adult(self._adult[0], self._adult[1], methods[min(methods)][0], cells).job()
            )
        return jobs

    def inputs(self) -> dict[str, pd.DataFrame]:
        return {} if isinstance(self._adult, str) else {"adult": pd.concat(self._adult)}

    def _simulated_points(self) -> list[Point]:
        return [point for point in self.points() if point["data"] == "kitchen"]

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        if "kitchen" not in self.data:
            return summary
        summary = super().annotate(summary, runs)
        learner = summary["bias"] - summary["bayes_bias"]
        return summary.assign(
            learner_bias=learner, learner_bias_se=summary["bias_se"].where(learner.notna())
        )

    def table(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        table = readable(summary.drop(columns="n"), self.shown)
        for metric in (metric for metric in ("zhao", "a_to_t", "t_to_a") if metric in summary):
            values = summary[[metric, f"{metric}_low", f"{metric}_high"]].map(
                estimate, error=None, style=".1%"
            )
            table[f"{metric.replace('_', ' ')} %"] = [
                value and f"{value} ({low} to {high})" for value, low, high in values.to_numpy()
            ]
        return table

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        if "adult" not in self.data:
            return []
        if isinstance(self._adult, str):
            return [f"adult: Not run. {self._adult}"]
        return [
            "Ranges are 95% bootstrap intervals over Adult's test rows, averaged over the runs."
        ]

    @cached_property
    def _adult(self) -> list[pd.DataFrame] | str:
        """The Adult data's training and test tables, or a message on how to get them."""
        from sims._data.tables import load_adult

        return self.read_or_explain(load_adult)


if __name__ == "__main__":
    main(ProtectedAttribute)

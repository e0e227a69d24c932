"""Simulate feature-wise bias amplification with ten classes, under a skewed and a uniform prior."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd

import theory
from sims import Sweep, grid, main
from sims._data.reported import class_weights
from sims._runner.experiment import Count, Mistake, Point, Positive
from sims._sweep import method_at

_STRONG_VARIANCE, _WEAK_VARIANCE = 1.0, 10.0


@dataclass(frozen=True)
class ManyClasses(Sweep):
    """Simulate each class's bias in a many-class problem, before and after mitigations.

    Classes differ in their share of the data and their number of weak (high-variance) features.
    Each has one strong feature and its own weak ones, of mean 1 in it and 0 in the others.
    """

    name = figure = "many_classes"
    default_seeds = 80
    baseline = ("mitigation", "none")
    shown = {"weak": ".0f", "share": ".1%", "bayes_bias": ".2%", "predicted_bias": ".2%"}
    _slow_theory = True

    weak: Annotated[tuple[int, ...], Count()] = (40, 40, 40, 0, 10, 20, 40, 60, 90, 120)
    """Each class's number of weak features. There are as many classes as numbers."""
    shares: Annotated[tuple[float, ...], Positive()] = ()
    """Your own prior, as a weight for each class. By default two priors are run: a uniform one, and
    a skewed one in which class 0 has twice its share and classes 1 and 2 have half."""
    n: int = 300
    """Training rows."""
    rule: str = "sgd"
    """Any rule of sims.asymmetry_sweep that takes many classes."""
    multiclass: str | None = None
    """For a gradient rule, ovr (each class against the rest, the default) or softmax."""
    mitigation: tuple[str, ...] = ("none", "experts", "debiased")
    """The mitigations to compare."""

    def points(self) -> list[Point]:
        if len(self.weak) < 3:
            raise Mistake(
                f"--weak needs a number for each of three classes or more; got {len(self.weak)}. "
                "For two classes, use sims.asymmetry_sweep."
            )
        rule, _ = method_at({"rule": self.rule})
        if self.multiclass and "multiclass" not in rule.options:
            raise Mistake(f"--multiclass is for gradient rules, not {self.rule}. Drop it.")
        # The label None stands for all classes at once; its bias is their total variation.
        return grid(
            prior=["given"] if self.shares else ["skewed", "uniform"],
            n=self.n,
            rule=self.rule,
            multiclass=self.multiclass,
            mitigation=self.mitigation,
            label=[*range(len(self.weak)), None],
        )

    def distribution(self, point: Point) -> theory.Mixture:
        classes = len(self.weak)
        weights = class_weights(point["prior"], self.shares, np.ones(classes))
        return theory.Mixture(
            shares=weights / weights.sum(),
            counts=[1] * classes + list(self.weak),
            means=np.tile(np.eye(classes), 2),
            variances=np.repeat([_STRONG_VARIANCE, _WEAK_VARIANCE], classes),
        )

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        weak = summary["label"].map(dict(enumerate(self.weak)))
        return super().annotate(summary, runs).assign(weak=weak)


if __name__ == "__main__":
    main(ManyClasses)

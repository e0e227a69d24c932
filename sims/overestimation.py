"""Test whether training gives weak (high-variance) features more than their optimal weight."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd

import theory
from sims import Sweep, main
from sims._runner.experiment import Count


@dataclass(frozen=True)
class Overestimation(Sweep):
    """Measure learned weights as multiples of the Bayes-optimal ones, as the training set grows.

    SGD's overall scale is arbitrary, so the multiple of the weak (high-variance) features is also
    given relative to that of the strong (low-variance) ones.
    """

    name = figure = "overestimation"
    default_seeds = 64
    needs_weights = True
    shown = {"weak_multiple": ".2f", "strong_multiple": ".2f", "relative": ".2f"}

    rule: tuple[str, ...] = ("sgd", "sgd-averaged", "lbfgs")
    """Any rules of sims.asymmetry_sweep."""
    n: tuple[int, ...] = (50, 100, 200, 500, 1000, 2000, 5000, 10_000)
    """Training rows."""
    weak: Annotated[int, Count(least=1)] = 64
    """The number of weak (high-variance) features."""
    origin: float = 0.0
    """Moves the data: 1 centers it."""

    def measure(self, distribution: theory.Gaussians, coef: np.ndarray) -> dict[str, np.ndarray]:
        multiples = coef / theory.bayes_classifier(distribution)[0]
        return {
            f"{group}_multiple": multiples[:, distribution.columns(group)].mean(axis=1)
            for group in ("weak", "strong")
        }

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        # A ratio of means, since one run's strong weights can be near zero; delta-method error.
        ratio = summary["weak_multiple"] / summary["strong_multiple"]
        residual = runs["weak_multiple"] - runs["cell"].map(ratio) * runs["strong_multiple"]
        error = residual.groupby(runs["cell"]).sem() / summary["strong_multiple"].abs()
        return super().annotate(summary, runs).assign(relative=ratio, relative_se=error)


if __name__ == "__main__":
    main(Overestimation)

"""With enough data, logistic regression has only the Bayes-optimal classifier's bias."""

from dataclasses import dataclass
from typing import Annotated

import pandas as pd

import theory
from sims import Sweep, main
from sims._runner.experiment import Count, Point, Positive


@dataclass(frozen=True)
class Convergence(Sweep):
    """Simulate how a classifier's bias nears the Bayes-optimal one as the training set grows.

    The paper's Proposition 1 gives that limit, from the prior and the distance between the classes.
    """

    name = figure = "convergence"
    default_seeds = 128
    shown = {"bayes_bias": ".2%", "rmse": ".2%"}

    distance: Annotated[tuple[float, ...], Positive(or_zero=True)] = (1.0, 2.0)
    """The Mahalanobis distance between the class means."""
    prior: tuple[float, ...] = (0.3, 0.5, 0.7, 0.9)
    """The share of class 1."""
    n: tuple[int, ...] = (30, 100, 300, 1000, 3000, 10_000, 30_000)
    """Training rows."""
    features: Annotated[int, Count(least=1)] = 2
    """How many features, of unit variance, share the distance."""
    rule: str = "sgd-averaged"
    """Any rule of sims.asymmetry_sweep."""

    def distribution(self, point: Point) -> theory.Gaussians:
        group = theory.Group(self.features, 0.0, point["distance"] / self.features**0.5, 1.0)
        return theory.Gaussians([group], point["prior"])

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        summary = super().annotate(summary, runs)
        errors = runs["bias"] - runs["cell"].map(summary["bayes_bias"])
        squares = (errors**2).groupby(runs["cell"])
        rmse = squares.mean() ** 0.5
        return summary.assign(rmse=rmse, rmse_se=squares.sem() / (2 * rmse))


if __name__ == "__main__":
    main(Convergence)

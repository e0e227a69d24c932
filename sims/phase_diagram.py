"""Map the predicted bias over the number of training rows and of weak (high-variance) features."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd

import fwba_jax
from sims import Sweep, grid, main
from sims._runner.experiment import Count, OneOf, Point

_RULES = (
    *("lbfgs", "lbfgs-penalized-intercept"),
    *("sgd", "sgd-hinge", "sgd-perceptron", "sgd-modified-huber", "sgd-one-pass"),
)
# For each n, the counts of weak features that are simulated to check the predictions.
_SPOT_CHECKS = {
    100: (10, 100, 10_000, 1_000_000),
    1000: (10, 300, 3000, 1_000_000),
    5000: (100, 500),
    100_000: (10,),
}


@dataclass(frozen=True)
class PhaseDiagram(Sweep):
    """Map the bias that theory predicts over training size and number of weak (noisy) features.

    Both go up to a million. A few points are also simulated, to check the predictions.
    """

    name = figure = "phase_diagram"
    document_names = ("predicted.csv",)
    default_seeds = 32

    resolution: Annotated[int, Count(least=2, most=200)] = 25
    """How many values of each axis to predict."""
    prior: float = 0.5
    """The share of class 1."""
    rule: Annotated[str, OneOf("rule for the phase diagram", _RULES)] = "lbfgs-penalized-intercept"
    """The rule: lbfgs-penalized-intercept, lbfgs, or sgd with any loss but the squared hinge."""

    def points(self) -> list[Point]:
        return [point for n, counts in _SPOT_CHECKS.items() for point in self._grid(n, counts)]

    def documents(self, summary: pd.DataFrame, runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
        sizes, counts = (
            np.unique(np.geomspace(least, 1e6, self.resolution).round().astype(int))
            for least in (50, 1)
        )
        points = self._grid(sizes, counts)
        found = fwba_jax.predict([self._cell(point) for point in points])
        found = found.rename(columns=lambda name: name.removeprefix("predicted_"))
        return {"predicted.csv": pd.DataFrame(points).join(found[["bias", "accuracy", "why_not"]])}

    def _grid(self, n: Any, weak: Any) -> list[Point]:
        return grid(n=n, weak=weak, prior=self.prior, rule=self.rule)


if __name__ == "__main__":
    main(PhaseDiagram)

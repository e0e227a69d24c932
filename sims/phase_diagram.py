"""Where in the plane of rows and weak features the bias lives."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fwba_jax import predict
from fwba_jax._inputs.checks import check_count
from fwba_jax._inputs.names import look_up
from fwba_jax._io.files import to_csv
from sims import Sweep, main
from sims._runner.experiment import Point

_RULES = (
    *("lbfgs", "lbfgs-penalized-intercept"),
    *("sgd", "sgd-hinge", "sgd-perceptron", "sgd-modified-huber", "sgd-one-pass"),
)
_SPOT_CHECKS = {
    100: (10, 100, 10_000, 1_000_000),
    1000: (10, 300, 3000, 1_000_000),
    5000: (100, 500),
    100_000: (10,),
}


@dataclass(frozen=True, kw_only=True)
class PhaseDiagram(Sweep):
    """Predicted bias over n and the weak count, up to a million of each, with simulated checks."""

    name = figure = "phase_diagram"
    default_seeds = 32

    resolution: int = 25
    """Predictions along each axis."""
    prior: float = 0.5
    """The share of class 1."""
    rule: str = "lbfgs-penalized-intercept"
    """A rule that theory predicts at every n: this one, lbfgs, or sgd with any loss but the squared
    hinge."""

    def points(self) -> list[Point]:
        check_count("--resolution", self.resolution, least=2, most=200)
        look_up("rule for the phase diagram", self.rule, dict.fromkeys(_RULES))
        return [self._point(n, weak) for n, counts in _SPOT_CHECKS.items() for weak in counts]

    def documents(self, summary: pd.DataFrame, runs: pd.DataFrame) -> dict[str, str]:
        sizes, counts = (
            np.unique(np.geomspace(least, 1e6, self.resolution).round().astype(int))
            for least in (50, 1)
        )
        points = [self._point(n, weak) for n in sizes.tolist() for weak in counts.tolist()]
        found = predict([self._cell(point) for point in points])
        found = found.rename(columns=lambda name: name.removeprefix("predicted_"))
        table = pd.DataFrame(points).join(found[["bias", "accuracy", "why_not"]])
        return {"predicted.csv": to_csv(table)}

    def _point(self, n: int, weak: int) -> Point:
        return {"n": n, "weak": weak, "prior": self.prior, "rule": self.rule}


if __name__ == "__main__":
    main(PhaseDiagram)

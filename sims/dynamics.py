"""Track a classifier's bias during training, at several learning rates for the intercept."""

from dataclasses import asdict, dataclass
from typing import Annotated

import numpy as np
import pandas as pd

from sims import Sweep, grid, main
from sims._runner.experiment import Count, Mistake, Point
from sims._sweep import method_at


@dataclass(frozen=True)
class Dynamics(Sweep):
    """Simulate and predict a classifier's bias, accuracy and intercept during training.

    If the bias comes from an intercept that learns too slowly, a larger step for it must cure it.
    """

    name = figure = "dynamics"
    default_seeds = 1024
    _step_axis = "step"
    shown = {"intercept": ".5g", "predicted_bias": ".2%", "predicted_accuracy": ".2%"}

    n: Annotated[int, Count(least=1, most=10**9)] = 100
    """Training rows."""
    weak: int = 256
    """The number of weak (high-variance) features."""
    weak_variance: float = 10.0
    """The variance of each weak feature."""
    weak_variance1: float | None = None
    """A weak feature's variance in class 1, if that differs."""
    prior: float = 0.5
    """The share of class 1."""
    origin: float = 0.0
    """Moves the data: 1 centers it."""
    rule: str = "sgd"
    """Any gradient rule of sims.asymmetry_sweep."""
    learning_rate: float | None = None
    """A constant step in place of the rule's own."""
    epochs: int | None = None
    """Passes over the data, in place of the rule's own."""
    intercept_rate: tuple[float, ...] = (1.0, 10.0, 100.0, 1000.0)
    """The factors on the intercept's step to compare."""
    checkpoints: Annotated[int, Count(least=2, most=1000)] = 20
    """About how many training steps to measure at, spread evenly on a logarithmic scale."""

    def points(self) -> list[Point]:
        axes = {axis: value for axis, value in asdict(self).items() if axis != "checkpoints"}
        rule, _ = method_at(axes | {"intercept_rate": None})
        if (steps := rule.steps(self.n)) is None:
            raise Mistake(f"--rule must be a gradient rule, such as sgd; got {self.rule!r}.")
        moments = np.geomspace(max(1, steps / 100), steps, self.checkpoints)
        return grid(**axes, step=moments.round().astype(int))

    def table(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        """Print only the last step of training; summary.csv has every checkpoint."""
        return super().table(summary[summary["step"] == summary["step"].max()], runs)


if __name__ == "__main__":
    main(Dynamics)

"""The worst group's accuracy as a model grows, after Sagawa et al. (2020, arXiv 2005.04345)."""

from dataclasses import dataclass
from typing import Annotated, Any

import theory
from sims import Sweep, grid, main
from sims._runner.experiment import Count, Point, Share


@dataclass(frozen=True)
class SpuriousFeatures(Sweep):
    """Measure the worst group's accuracy against the number of noise features, with two fixes.

    A core feature shows the class, and a far clearer spurious one shows the group, which usually
    agrees with the class. With many noise features, a model can memorize the rows where it does
    not, whatever their weight.
    """

    name = figure = "spurious_features"
    default_seeds = 64
    shown = ("worst_group_accuracy", "predicted_worst_group_accuracy", "predicted_accuracy")
    _slow_theory = True

    noise: Annotated[tuple[int, ...], Count(least=1)] = (10, 30, 100, 300, 1000, 6000)
    """Noise features, whose variances add up to 1."""
    n: int = 1000
    """Training rows."""
    agreement: Annotated[float, Share()] = 0.9
    """The share of rows whose group agrees with their class."""
    rule: str = "lbfgs"
    """Any rule of sims.asymmetry_sweep."""
    alpha: float = 0.001
    """The penalty's strength."""
    mitigation: tuple[str, ...] = ("none", "balanced-weights", "balanced-sample")
    """The mitigations to compare."""

    def points(self) -> list[Point]:
        method: Any = {"rule": self.rule, "alpha": self.alpha, "mitigation": self.mitigation}
        return grid(noise=self.noise, n=self.n, **method, group=None)

    def distribution(self, point: Point) -> theory.Mixture:
        common, rare = self.agreement / 2, (1 - self.agreement) / 2
        return theory.Mixture(
            shares=[common, rare, rare, common],
            counts=[1, 1, point["noise"]],
            means=[[-1, -1, 0], [-1, 1, 0], [1, -1, 0], [1, 1, 0]],
            variances=[1, 0.01, 1 / point["noise"]],
            labels=[0, 0, 1, 1],
            groups=[0, 1, 0, 1],
        )


if __name__ == "__main__":
    main(SpuriousFeatures)

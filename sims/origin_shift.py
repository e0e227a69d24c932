"""Show that the bias from weak (noisy) features depends on where the data's origin lies."""

from dataclasses import dataclass

from sims import Sweep, grid, main
from sims._runner.experiment import Point


@dataclass(frozen=True)
class OriginShift(Sweep):
    """Simulate how bias vanishes and reverses as the data is shifted, or features are added.

    The data has weak (high-variance) features for class 1; the added, opposed ones are for class 0.
    """

    name = figure = "origin_shift"
    default_seeds = 128

    n: int = 100
    """Training rows."""
    weak: int = 200
    """Weak features that support class 1."""
    origin: tuple[float, ...] = tuple(step / 5 for step in range(11))
    """The origins to try, with no opposed features: 1 is centered and 2 is mirrored."""
    weak_opposed: tuple[int, ...] = (0, 10, 25, 50, 100, 200, 500, 2000, 10_000, 100_000)
    """The counts of opposed features (weak ones for class 0) to try, at origin 0."""
    rule: tuple[str, ...] = ("sgd", "lbfgs-penalized-intercept")
    """Any rules of sims.asymmetry_sweep."""

    def points(self) -> list[Point]:
        common = {"n": self.n, "weak": self.weak, "rule": self.rule}
        moved = grid(**common, origin=self.origin, weak_opposed=0)
        opposed = grid(**common, origin=0.0, weak_opposed=self.weak_opposed)
        return moved + [point for point in opposed if point not in moved]


if __name__ == "__main__":
    main(OriginShift)

"""Find how noisy the weak (barely informative) features must be to bias a classifier."""

from dataclasses import dataclass

from sims import Sweep, main


@dataclass(frozen=True)
class VarianceSweep(Sweep):
    """Simulate how bias depends on the variance of the weak (noisy, barely informative) features.

    The sweep is repeated for several sizes of training set.
    """

    name = "variance_sweep"
    default_seeds = 64

    n: tuple[int, ...] = (100, 300, 1000)
    """Training rows."""
    weak_variance: tuple[float, ...] = (1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 200.0, 500.0)
    """The variance of each weak feature."""
    weak: tuple[int, ...] = (256,)
    """The number of weak (high-variance) features."""
    rule: tuple[str, ...] = ("sgd", "lbfgs-penalized-intercept")
    """Any rules of sims.asymmetry_sweep."""


if __name__ == "__main__":
    main(VarianceSweep)

"""Find which cause of bias, uncentered features or unequal spread, acts on each kind of data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import pandas as pd

import fwba_jax
from fwba_jax.datasets import Dataset
from sims import Sweep, grid, main
from sims._data import Available, DataFlags
from sims._data.derived import with_equal_spreads
from sims._runner.experiment import Count, OneOf, Point
from theory import Gaussians, Group, synthetic

_REAL = "fashion-mnist"
# Each kind of data, from the module `fwba_jax.distributions` and a number of features.
_EQUAL_SPREADS: dict[str, Callable[[Any, int], Any]] = {
    "normal": lambda kinds, d: synthetic(weak=d),
    "correlated": lambda kinds, d: kinds.Correlated(synthetic(weak=d), 0.1, factors=4),
    "noisy-labels": lambda kinds, d: kinds.LabelNoise(synthetic(weak=d), 0.1),
}
_UNEQUAL_SPREADS: dict[str, Callable[[Any, int], Any]] = {
    "unequal-variances": lambda kinds, d: Gaussians([Group(d, 0, 0.5, 5, variance1=20)]),
    "rectified": lambda kinds, d: kinds.Rectified(Gaussians([Group(d, -1, -0.7, 1)])),
    "poisson": lambda kinds, d: kinds.Poisson([(d, 0.05, 0.1)]),
    "bernoulli": lambda kinds, d: kinds.Bernoulli([(d, 0.05, 0.1)]),
    "poisson-from-zero": lambda kinds, d: kinds.Poisson([(d, 0, 0.03)]),
}
_SYNTHETIC = _EQUAL_SPREADS | _UNEQUAL_SPREADS
# Each method's learning rule and mitigation.
_METHODS = {
    "sgd": ("sgd", "none"),
    "centered": ("sgd", "centered"),
    "fast-intercept": ("fast-intercept", "none"),
    "lbfgs": ("lbfgs", "none"),
    "equal-sgd": ("sgd", "none"),
    "equal-centered": ("sgd", "centered"),
    "equal-lbfgs": ("lbfgs", "none"),
    "debiased": ("sgd", "debiased"),
    "network": ("mlp", "none"),
    "centered-network": ("mlp", "centered"),
}


@dataclass(frozen=True)
class Mechanisms(Sweep, DataFlags):
    """Measure bias on several kinds of data, under changes that tell its two causes apart.

    Centering or an unpenalized intercept removes the bias due to uncentered features. Giving both
    classes the same spread removes the bias due to unequal spread.
    """

    name = figure = "mechanisms"
    default_seeds = 48
    shown = ("predicted_bias",)

    data: Annotated[tuple[str, ...], OneOf("kind of data", [*_SYNTHETIC, _REAL])] = ()
    """normal, correlated, noisy-labels, unequal-variances, rectified, poisson, bernoulli,
    poisson-from-zero or fashion-mnist. By default all that are at hand."""
    method: Annotated[tuple[str, ...], OneOf("method", _METHODS)] = tuple(_METHODS)
    """What to train, as in sgd, centered, lbfgs or debiased. A name that starts with equal- is
    trained on a version of the data in which both classes have the same variances."""
    n: int = 100
    """Training rows."""
    weak: Annotated[int, Count(least=1)] = 1000
    """Weak features of the synthetic data."""

    def resolved(self) -> "Mechanisms":
        return replace(self, data=self.data or (*_SYNTHETIC, *self._real))

    def points(self) -> list[Point]:
        points = grid(data=self.data, method=self.method, n=self.n)
        return [point | {"mitigation": _METHODS[point["method"]][1]} for point in points]

    def distribution(self, point: Point) -> Any:
        return self._distributions[point["data"]][point["method"].startswith("equal-")]

    def rule_at(self, point: Point) -> Any:
        rule, _ = _METHODS[point["method"]]
        return fwba_jax.rules.Descent(intercept_rate=100) if rule == "fast-intercept" else rule

    def inputs(self) -> dict[str, Any]:
        return {name: (data.X, data.y) for name, data in self._real.items()}

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        missing = [f"{_REAL}: Not run. Pass --download."] * (self.data == tuple(_SYNTHETIC))
        return super().remarks(summary) + missing

    @cached_property
    def _real(self) -> Available[Dataset]:
        """The images, if they were asked for, or if no data was named and they are at hand."""
        names = [_REAL] if _REAL in self.data or not self.data else []
        return Available(self.read_set, names, required=bool(self.data))

    @cached_property
    def _distributions(self) -> dict[str, tuple[Any, Any]]:
        """For each kind of data, its distribution and a copy whose classes have equal spread."""
        found, kinds = {}, fwba_jax.distributions
        for name in self.data:
            if name == _REAL:
                data = kinds.Resampled(self._real[name].X, self._real[name].y, prior=0.5)
            else:
                data = _SYNTHETIC[name](kinds, self.weak)
            found[name] = data, data if name in _EQUAL_SPREADS else with_equal_spreads(data)
        return found


if __name__ == "__main__":
    main(Mechanisms)

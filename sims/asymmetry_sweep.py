"""The paper's main figure, and any other grid over synthetic or resampled data."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import tyro

import fwba_jax
import theory
from sims import Sweep, grid, main
from sims._data import DataFlags
from sims._runner.experiment import INCIDENTAL, Mistake, Point, flag
from sims._sweep import axes as data_axes
from sims._sweep.axes import DATA_AXES, RULE_OPTIONS, SYNTHETIC_AXES, unused_options

_WIDTHS = (0, 8, 16, 32, 64, 96, 128, 192, 256, 320, 384, 500, 625, 750, 875, 1000)
_BEYOND_THE_PAPER = (
    *("features", "weak_mean0", "weak_mean1", "correlation", "factors", "covariance"),
    *("dataset", "label_noise"),
)
# These get a column only if they are set.
_OPTIONAL = ("weak_variance1", "intercept_rate", "intercept_penalty", *_BEYOND_THE_PAPER)


@dataclass(frozen=True, kw_only=True)
class AsymmetrySweep(Sweep, DataFlags):
    """Measure a classifier's bias toward one class as weak (noisy) features are added.

    By default the Bayes-optimal classifier has no bias on this data.

    Each flag takes one or more values, as in --n 100 1000, and the grid is their product.
    """

    name = "asymmetry_sweep"
    baseline = ("mitigation", "none")

    n: tuple[int, ...] = (100, 500, 1000)
    """Training rows."""
    weak: tuple[int, ...] = _WIDTHS
    """Weak features that support class 1."""
    weak_opposed: tuple[int, ...] = (0,)
    """Weak features that support class 0."""
    strong: tuple[int, ...] = (2,)
    """Strong (low-noise) features, which support the two classes in turn."""
    weak_variance: tuple[float, ...] = (10.0,)
    """The variance of each weak feature."""
    weak_variance1: tuple[float, ...] = ()
    """A weak feature's variance in class 1, if that differs."""
    strong_variance: tuple[float, ...] = (1.0,)
    """The variance of each strong feature."""
    prior: tuple[float, ...] = (0.5,)
    """The share of class 1."""
    origin: tuple[float, ...] = (0.0,)
    """Moves the data: 0 leaves it, 1 centers it, 2 mirrors it."""
    features: tuple[str, ...] = ()
    """normal, rectified (as by a ReLU), poisson or bernoulli; by default normal."""
    weak_mean0: tuple[float, ...] = ()
    """A weak feature's mean in the class that it does not support: 0, or for counts 0.05."""
    weak_mean1: tuple[float, ...] = ()
    """A weak feature's mean in the class that it supports: 1, or for counts 0.1."""
    correlation: tuple[float, ...] = ()
    """The correlation, within a class, of two normal features that share a factor."""
    factors: tuple[int, ...] = ()
    """How many latent factors the features are divided among; by default 1."""
    covariance: tuple[str, ...] = ()
    """A .npy, .npz or .mat file with the covariance within each class, in place of variances."""
    dataset: tuple[str, ...] = ()
    """Draw the rows from this data set, a name or a file, and measure on its other rows."""
    label_noise: tuple[float, ...] = ()
    """The probability that a label is flipped."""
    rule: tuple[str, ...] = ("sgd",)
    """sgd, sgd-hinge, sgd-squared-hinge, sgd-modified-huber, sgd-perceptron, sgd-averaged,
    sgd-one-pass, momentum, adam, gd, lbfgs, lbfgs-penalized-intercept, svm or naive-bayes.
    MODULE:NAME is a rule or a scikit-learn classifier of your own."""
    learning_rate: tuple[float, ...] = ()
    """A constant step in place of the rule's own."""
    epochs: tuple[int, ...] = ()
    """Passes over the data, in place of the rule's own."""
    batch_size: tuple[int, ...] = ()
    """Rows per step, in place of the rule's own."""
    penalty: tuple[str, ...] = ()
    """l2, l1 or none, in place of the rule's own."""
    alpha: tuple[float, ...] = ()
    """The penalty's strength. It leaves the step alone. For lbfgs and svm it is 1 / C."""
    intercept_rate: tuple[float, ...] = ()
    """For a gradient rule, a factor on the intercept's step."""
    intercept_penalty: tuple[float, ...] = ()
    """For the lbfgs rules, the strength of the penalty on the intercept."""
    mitigation: tuple[str, ...] = ("none",)
    """none, parity, experts, l1, centered, debiased or standardized-lbfgs. MODULE:NAME is a
    function of your own."""
    groups: tyro.conf.Suppress[tuple[dict[str, Any], ...]] = ()  # only a --config file sets these

    def points(self) -> list[Point]:
        axes = {f.name: getattr(self, f.name) for f in fields(self) if f.metadata != INCIDENTAL}
        if axes.pop("groups"):
            for axis in (*SYNTHETIC_AXES, "weak_mean0", "weak_mean1", "dataset"):
                if axes.pop(axis) != getattr(AsymmetrySweep, axis):
                    raise Mistake(f"[[groups]] describes all the features; drop {axis}.")
        axes = {axis: values for axis, values in axes.items() if values or axis not in _OPTIONAL}
        axes |= {option: axes[option] or (None,) for option in RULE_OPTIONS if option in axes}
        return self._without_unused(grid(**axes))

    def distribution(self, point: Point) -> Any:
        # Cells share their samples only if they hold the very same distribution.
        key = tuple(map(point.get, (*DATA_AXES, *_BEYOND_THE_PAPER)))
        if key not in self._distributions:
            data = self._noiseless(point)
            if flip := point.get("label_noise"):
                data = fwba_jax.distributions.LabelNoise(data, flip)
            self._distributions[key] = data
        return self._distributions[key]

    def inputs(self) -> dict[str, Any]:
        return {name: (data.X, data.y) for name, data in self._datasets.items()} | self._covariances

    def _without_unused(self, points: list[Point]) -> list[Point]:
        """Set to None the parameters that do not affect a setting, and drop duplicate settings.

        A flag that was given but affects none of the settings `points` is refused.
        """
        for point in points:
            unused = {*data_axes.unused_axes(point), *unused_options(point)}
            point |= dict.fromkeys(unused & point.keys())
        for axis in [axis for axis in points[0] if all(point[axis] is None for point in points)]:
            if getattr(self, axis) != getattr(AsymmetrySweep, axis):
                raise Mistake(f"{flag(axis)} has no effect with this data, rule and penalty.")
            for point in points if axis not in RULE_OPTIONS else ():
                del point[axis]
        return list({tuple(point.values()): point for point in points}.values())

    def _noiseless(self, point: Point) -> Any:
        if self.dataset:
            data, resampled = self._datasets[point["dataset"]], fwba_jax.distributions.Resampled
            return resampled(data.X, data.y, prior=point["prior"], groups=data.groups)
        groups = self._groups if self.groups else data_axes.synthetic_groups(point)
        return data_axes.distribution_from(groups, point, self._covariances)

    @cached_property
    def _distributions(self) -> dict[tuple[Any, ...], Any]:
        return {}

    @cached_property
    def _groups(self) -> list[theory.Group]:
        kinds = [data_axes.counts_at({"features": kind}) for kind in self.features or ["normal"]]
        return data_axes.groups_from(self.groups, counts=all(kinds))

    @cached_property
    def _datasets(self) -> dict[str, Any]:
        return {name: self.read_set(name) for name in self.dataset}

    @cached_property
    def _covariances(self) -> dict[str, np.ndarray]:
        return {path: data_axes.read_covariance(path) for path in self.covariance}


if __name__ == "__main__":
    main(AsymmetrySweep)

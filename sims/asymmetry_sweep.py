"""The paper's main figure, and any other grid over synthetic or resampled data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np

import fwba_jax
import theory
from fwba_jax._inputs.checks import typed_flag
from sims import Sweep, grid, main
from sims._data import DataFlags
from sims._runner.experiment import INCIDENTAL, Count, Finite, Mistake, OneOf, Point
from sims._sweep import DATA_AXES, RULE_OPTIONS, SYNTHETIC_AXES, rule_at

_WIDTHS = (0, 8, 16, 32, 64, 96, 128, 192, 256, 320, 384, 500, 625, 750, 875, 1000)
_BEYOND_THE_PAPER = (
    *("features", "weak_mean0", "weak_mean1", "correlation", "factors", "covariance"),
    *("dataset", "label_noise"),
)
# These get a column only if they are set.
_OPTIONAL = ("weak_variance1", "intercept_rate", "intercept_penalty", *_BEYOND_THE_PAPER)
_OF_NORMALS = (
    *("weak_variance", "weak_variance1", "strong_variance", "origin"),
    *("correlation", "factors", "covariance"),
)
_FEATURES = {"normal": None, "rectified": None, "poisson": "Poisson", "bernoulli": "Bernoulli"}
_COUNT_MEANS = {"weak": (0.05, 0.10), "strong": (0.25, 0.75)}


@dataclass(frozen=True)
class AsymmetrySweep(Sweep, DataFlags):
    """Measure a classifier's bias toward one class as weak (noisy) features are added.

    This is the paper's main figure. The bias is how often a model predicts class 1, minus
    how often class 1 occurs. By default the most accurate classifier has none on this data.

    Each flag takes one or more values, as in --n 100 1000, and every combination is run.
    """

    name = "asymmetry_sweep"
    baseline = ("mitigation", "none")

    n: tuple[int, ...] = (100, 500, 1000)
    """The number of training rows."""
    weak: tuple[int, ...] = _WIDTHS
    """The number of weak (very noisy) features whose mean is 1 in class 1, and 0 in class 0."""
    weak_opposed: tuple[int, ...] = (0,)
    """The number of weak features whose mean is 1 in class 0, and 0 in class 1."""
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
    """Subtract this multiple of the midpoint between the class means from every row: 0 leaves the
    data as it is, 1 centers it, and 2 mirrors it."""
    features: tuple[str, ...] = ()
    """The features' distribution: normal, rectified (as by a ReLU), poisson or
    bernoulli. By default they are normal."""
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
    """How to train: sgd (the paper's), sgd-hinge, sgd-squared-hinge, sgd-modified-huber,
    sgd-perceptron, sgd-averaged, sgd-one-pass, momentum, adam, gd, lbfgs (logistic regression run
    to convergence), lbfgs-penalized-intercept, svm, naive-bayes or mlp. MODULE:NAME imports a rule
    or a scikit-learn classifier of your own."""
    learning_rate: tuple[float, ...] = ()
    """A constant learning rate, in place of the rule's own."""
    epochs: tuple[int, ...] = ()
    """Passes over the data, in place of the rule's own."""
    batch_size: tuple[int, ...] = ()
    """Rows per step, in place of the rule's own."""
    penalty: tuple[str, ...] = ()
    """The penalty on the weights, l2, l1 or none, in place of the rule's own."""
    alpha: tuple[float, ...] = ()
    """The penalty's strength; for lbfgs and svm, 1 / C. It does not change the learning rate."""
    intercept_rate: tuple[float, ...] = ()
    """For a rule that takes gradient steps, multiply the intercept's learning rate by this."""
    intercept_penalty: tuple[float, ...] = ()
    """For the lbfgs rules, the strength of the penalty on the intercept."""
    mitigation: tuple[str, ...] = ("none",)
    """A fix for the bias: none; the paper's parity, experts or l1; our centered, debiased or
    debiased-by-group; or the usual standardized-lbfgs, balanced-weights or balanced-sample.
    MODULE:NAME imports a function of your own."""
    groups: Annotated[tuple[dict[str, Any], ...], "no flag"] = ()  # only a --config file sets these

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
            unused = {*_unused_axes(point), *_unused_options(point)}
            point |= dict.fromkeys(unused & point.keys())
        for axis in [axis for axis in points[0] if all(point[axis] is None for point in points)]:
            if getattr(self, axis) != getattr(AsymmetrySweep, axis):
                raise Mistake(f"{typed_flag(axis)} has no effect with this data, rule and penalty.")
            for point in points if axis not in RULE_OPTIONS else ():
                del point[axis]
        return list({tuple(point.values()): point for point in points}.values())

    def _noiseless(self, point: Point) -> Any:
        if self.dataset:
            data, resampled = self._datasets[point["dataset"]], fwba_jax.distributions.Resampled
            return resampled(data.X, data.y, prior=point["prior"], groups=data.groups)
        groups = self._groups if self.groups else _synthetic_groups(point)
        return _distribution_from(groups, point, self._covariances)

    @cached_property
    def _distributions(self) -> dict[tuple[Any, ...], Any]:
        return {}

    @cached_property
    def _groups(self) -> list[theory.Group]:
        kinds = [_counts_at({"features": kind}) for kind in self.features or ["normal"]]
        return _groups_from(self.groups, counts=all(kinds))

    @cached_property
    def _datasets(self) -> dict[str, Any]:
        return {name: self.read_set(name) for name in self.dataset}

    @cached_property
    def _covariances(self) -> dict[str, np.ndarray]:
        return {path: _read_covariance(path) for path in self.covariance}


def _unused_options(point: Point) -> set[str]:
    """Name the training options (such as `epochs`) that a setting's learning rule ignores."""
    rule = rule_at({"rule": point["rule"], "penalty": point.get("penalty")})
    return {*RULE_OPTIONS} - fwba_jax.rules.as_rule(rule).options


def _counts_at(point: Point) -> Callable[..., Any] | None:
    """Return the class `Poisson` or `Bernoulli` if a setting's features are counts, else None."""
    name = OneOf("kind of features", _FEATURES).pick(point.get("features") or "normal")
    return name and getattr(fwba_jax.distributions, name)


def _unused_axes(point: Point) -> tuple[str, ...]:
    """Name the parameters that do not apply to a setting's data, such as variances for counts."""
    if point.get("dataset") is not None:
        return *SYNTHETIC_AXES, *_OF_NORMALS, "features", "weak_mean0", "weak_mean1"
    if _counts_at(point):
        return _OF_NORMALS
    if point.get("covariance") is not None:
        return "weak_variance", "weak_variance1", "strong_variance", "correlation", "factors"
    return ("factors",) if point.get("correlation") is None else ()


def _synthetic_groups(point: Point) -> list[theory.Group]:
    """Give the count, means and variance of each kind of synthetic feature, for one setting.

    The blocks are those of `theory.synthetic`, with the class means that `point` asks for.
    """
    given = {axis: point[axis] for axis in SYNTHETIC_AXES if point.get(axis) is not None}
    usual = _COUNT_MEANS if _counts_at(point) else dict.fromkeys(_COUNT_MEANS, (0.0, 1.0))
    weak = [
        mean if point.get(f"weak_mean{label}") is None else point[f"weak_mean{label}"]
        for label, mean in enumerate(usual["weak"])
    ]
    groups = []
    for group in theory.synthetic(**given).groups:
        means = usual["strong"] if group.name == "strong" else weak
        groups.append(replace(group, mean0=means[int(group.mean0)], mean1=means[int(group.mean1)]))
    return groups


def _distribution_from(
    groups: Sequence[theory.Group], point: Point, covariances: Mapping[str, np.ndarray]
) -> Any:
    if counts := _counts_at(point):
        return counts([(group.count, group.mean0, group.mean1) for group in groups], point["prior"])
    kinds = fwba_jax.distributions
    data: Any = theory.Gaussians(groups, point["prior"]).shifted(point["origin"])
    if point.get("covariance") is not None:
        data = kinds.Correlated(data, covariance=covariances[point["covariance"]])
    elif point.get("correlation") is not None:
        factors = 1 if point.get("factors") is None else point["factors"]
        correlated = kinds.Correlated(data, point["correlation"], factors=factors)
        data = correlated if point["correlation"] else data  # at 0, theory covers every rule
    return kinds.Rectified(data) if point.get("features") == "rectified" else data


def _read_covariance(path: str) -> np.ndarray:
    from fwba_jax._io.arrays import contents, read_arrays  # which imports much of SciPy

    arrays = read_arrays(Path(path).expanduser())
    if len(arrays) != 1:
        raise Mistake(f"{path} must hold only the covariance. It holds {contents(arrays)}.")
    (matrix,) = arrays.values()
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def _groups_from(tables: Sequence[Mapping[str, Any]], *, counts: bool) -> list[theory.Group]:
    """Build blocks of features from the [[groups]] tables of a TOML configuration file.

    A mean or variance given as [first, last] is spaced evenly over the block's features. With
    `counts`, the features are counts, and may not be given a variance.
    """
    required = ("mean0", "mean1", "variance")
    groups = []
    for table in tables:
        if counts and table.keys() & {"variance", "variance1"}:
            raise Mistake("A count's mean sets its variance; drop that from [[groups]].")
        table = {**table, "variance": 1.0} if counts else table  # which counts never read
        for key in table:
            OneOf("group setting", ("count", *required, "variance1", "name")).pick(key)
        if missing := ", ".join(repr(key) for key in ("count", *required) if key not in table):
            raise Mistake(f"Each [[groups]] table needs {missing}; got {dict(table)}.")
        if isinstance(table["count"], float) and table["count"].is_integer():
            table = {**table, "count": int(table["count"])}
        numbers = [key for key in (*required, "variance1") if key in table]
        if not any(isinstance(table[key], list) for key in numbers):
            groups.append(theory.Group(**table))
            continue
        Count(most=100_000)("The count of a group with a range", table["count"])
        spread = [np.linspace(*_ends(key, table[key]), table["count"]) for key in numbers]
        groups += [
            theory.Group(1, name=table.get("name", ""), **dict(zip(numbers, values, strict=True)))
            for values in np.transpose(spread).tolist()
        ]
    return groups


def _ends(key: str, value: Any) -> tuple[float, float]:
    ends = value if isinstance(value, list) else [value, value]
    if len(ends) != 2:
        raise Mistake(f"{key} must be a number or a range [first, last]; got {value}.")
    for end in ends:
        Finite()(key, end)
    return ends[0], ends[1]


if __name__ == "__main__":
    main(AsymmetrySweep)

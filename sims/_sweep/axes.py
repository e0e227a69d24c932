"""The axes that a sweep knows, and the distribution and method that a point on them stands for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import fwba_jax
import theory
from sims._runner.experiment import Count, Finite, Mistake, OneOf, Point

RULE_OPTIONS = (
    *("learning_rate", "epochs", "batch_size", "penalty", "alpha"),
    *("multiclass", "intercept_rate", "intercept_penalty"),
)
PARTS = ("group", "label")  # the axes that choose which group's and class's bias is measured
_DATA_DEFAULTS = dict(theory.synthetic.__kwdefaults__ or {})
DATA_AXES = tuple(_DATA_DEFAULTS)
SYNTHETIC_AXES = tuple(axis for axis in DATA_AXES if axis not in ("prior", "origin"))
AXES = ("n", *DATA_AXES, "distribution", "rule", *RULE_OPTIONS, "mitigation", "save_at", *PARTS)

_OF_NORMALS = (
    *("weak_variance", "weak_variance1", "strong_variance", "origin"),
    *("correlation", "factors", "covariance"),
)
_FEATURES = {"normal": None, "rectified": None, "poisson": "Poisson", "bernoulli": "Bernoulli"}
_COUNT_MEANS = {"weak": (0.05, 0.10), "strong": (0.25, 0.75)}


def has_distribution(point: Point) -> bool:
    """Whether a parameter setting's `distribution` is a distribution object, not just a label."""
    return not isinstance(point.get("distribution"), str | int | float | None)


def distribution_at(point: Point) -> Any:
    if has_distribution(point):
        return point["distribution"]
    return _synthetic(*(point.get(axis, default) for axis, default in _DATA_DEFAULTS.items()))


def rule_at(point: Point) -> Any:
    """Build a parameter setting's learning rule, with its options (such as `epochs`) applied."""
    rule = _imported(point.get("rule", "sgd"))
    options = {name: point[name] for name in RULE_OPTIONS if point.get(name) is not None}
    if options or isinstance(rule, str):
        return fwba_jax.rules.as_rule(rule).with_options(**options)
    return rule


def mitigation_at(point: Point) -> Any:
    return _imported(point.get("mitigation", "none"))


def method_at(point: Point) -> tuple[Any, Any]:
    """Build a parameter setting's learning rule and bias mitigation; refuse an invalid pair."""
    cell = fwba_jax.Cell(theory.synthetic(), 1, rule_at(point), mitigation_at(point))
    return cell.rule, cell.mitigation


def unused_options(point: Point) -> set[str]:
    """Name the training options (such as `epochs`) that a setting's learning rule ignores."""
    rule = rule_at({"rule": point["rule"], "penalty": point.get("penalty")})
    return {*RULE_OPTIONS} - fwba_jax.rules.as_rule(rule).options


@lru_cache(maxsize=4096, typed=True)
def _synthetic(*values: Any) -> theory.Gaussians:
    return theory.synthetic(**dict(zip(_DATA_DEFAULTS, values, strict=True)))


def _imported(given: Any) -> Any:
    return _import(given) if isinstance(given, str) and ":" in given else given


@cache
def _import(address: str) -> Any:
    """Import the object at "module:name". A classifier class is instantiated with its defaults."""
    module, _, name = address.partition(":")
    module = module.removesuffix(".py")
    if not all(map(str.isidentifier, module.split("."))):
        raise Mistake(f"{address!r} must be MODULE:NAME, such as mine:forest for mine.py.")
    try:
        values = vars(import_module(module))
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):  # something that it imports
            raise
        raise Mistake(
            f"There is no module {module!r} for {address!r}. Put {module}.py in this folder."
        ) from None
    value = OneOf(f"name in {module}", {k: v for k, v in values.items() if k[0] != "_"}).pick(name)
    if not (isinstance(value, type) and hasattr(value, "get_params")):
        return value
    try:
        return value()
    except TypeError as error:
        raise Mistake(
            f"{address} needs arguments; make it in a file of your own: {error}"
        ) from error


def counts_at(point: Point) -> Callable[..., Any] | None:
    """Return the class `Poisson` or `Bernoulli` if a setting's features are counts, else None."""
    name = OneOf("kind of features", _FEATURES).pick(point.get("features") or "normal")
    return name and getattr(fwba_jax.distributions, name)


def unused_axes(point: Point) -> tuple[str, ...]:
    """Name the parameters that do not apply to a setting's data, such as variances for counts."""
    if point.get("dataset") is not None:
        return *SYNTHETIC_AXES, *_OF_NORMALS, "features", "weak_mean0", "weak_mean1"
    if counts_at(point):
        return _OF_NORMALS
    if point.get("covariance") is not None:
        return "weak_variance", "weak_variance1", "strong_variance", "correlation", "factors"
    return ("factors",) if point.get("correlation") is None else ()


def synthetic_groups(point: Point) -> list[theory.Group]:
    """Give the count, means and variance of each kind of synthetic feature, for one setting.

    The blocks are those of `theory.synthetic`, with the class means that `point` asks for.
    """
    given = {axis: point[axis] for axis in SYNTHETIC_AXES if point.get(axis) is not None}
    usual = _COUNT_MEANS if counts_at(point) else dict.fromkeys(_COUNT_MEANS, (0.0, 1.0))
    weak = [
        mean if point.get(f"weak_mean{label}") is None else point[f"weak_mean{label}"]
        for label, mean in enumerate(usual["weak"])
    ]
    groups = []
    for group in theory.synthetic(**given).groups:
        means = usual["strong"] if group.name == "strong" else weak
        groups.append(replace(group, mean0=means[int(group.mean0)], mean1=means[int(group.mean1)]))
    return groups


def distribution_from(
    groups: Sequence[theory.Group], point: Point, covariances: Mapping[str, np.ndarray]
) -> Any:
    if counts := counts_at(point):
        return counts([(group.count, group.mean0, group.mean1) for group in groups], point["prior"])
    kinds = fwba_jax.distributions
    data: Any = theory.Gaussians(groups, point["prior"]).shifted(point["origin"])
    if point.get("covariance") is not None:
        data = kinds.Correlated(data, covariance=covariances[point["covariance"]])
    elif point.get("correlation") is not None:
        factors = 1 if point.get("factors") is None else point["factors"]
        correlated = kinds.Correlated(data, point["correlation"], factors=factors)
        data = correlated if point["correlation"] else data  # at 0, theory has a prediction
    return kinds.Rectified(data) if point.get("features") == "rectified" else data


def read_covariance(path: str) -> np.ndarray:
    from fwba_jax._io.arrays import contents, read_arrays  # which imports much of SciPy

    arrays = read_arrays(Path(path).expanduser())
    if len(arrays) != 1:
        raise Mistake(f"{path} must hold only the covariance. It holds {contents(arrays)}.")
    (matrix,) = arrays.values()
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def groups_from(tables: Sequence[Mapping[str, Any]], *, counts: bool) -> list[theory.Group]:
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

"""Build a data distribution from the flags of `sims.asymmetry_sweep`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import fwba_jax
import theory
from sims._runner.experiment import Point
from sims._runner.flags import Count, Finite, OneOf
from sims._sweep.axes import SYNTHETIC_AXES

_OF_NORMALS = (
    *("weak_variance", "weak_variance1", "strong_variance", "origin"),
    *("correlation", "factors", "covariance"),
)
_FEATURES = {"normal": None, "rectified": None, "poisson": "Poisson", "bernoulli": "Bernoulli"}
_COUNT_MEANS = {"weak": (0.05, 0.10), "strong": (0.25, 0.75)}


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
        raise ValueError(f"{path} must hold only the covariance. It holds {contents(arrays)}.")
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
            raise ValueError("A count's mean sets its variance; drop that from [[groups]].")
        table = {**table, "variance": 1.0} if counts else table  # which counts never read
        for key in table:
            OneOf("group setting", ("count", *required, "variance1", "name")).pick(key)
        if missing := ", ".join(repr(key) for key in ("count", *required) if key not in table):
            raise ValueError(f"Each [[groups]] table needs {missing}; got {dict(table)}.")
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
        raise ValueError(f"{key} must be a number or a range [first, last]; got {value}.")
    for end in ends:
        Finite()(key, end)
    return ends[0], ends[1]

"""The main sweep's axes for data that is not independent and normal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import theory
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import look_up
from fwba_jax._io.arrays import contents, read_arrays
from fwba_jax.distributions import Bernoulli, Correlated, LabelNoise, Poisson, Rectified
from sims._runner.experiment import Point
from sims._sweep.axes import SYNTHETIC_AXES

_OF_NORMALS = (
    *("weak_variance", "weak_variance1", "strong_variance", "origin"),
    *("correlation", "factors", "covariance"),
)
_FEATURES: dict[str, Callable[..., Any] | None] = {
    "normal": None,
    "rectified": None,
    "poisson": Poisson,
    "bernoulli": Bernoulli,
}
_COUNT_MEANS = {"weak": (0.05, 0.10), "strong": (0.25, 0.75)}


def counts_at(point: Point) -> Callable[..., Any] | None:
    """The kind of count that the point's features are, if any."""
    return look_up("kind of features", point.get("features") or "normal", _FEATURES)


def idle_data_axes(point: Point) -> tuple[str, ...]:
    """The axes that mean nothing for the point's kind of data."""
    if point.get("dataset") is not None:
        return *SYNTHETIC_AXES, *_OF_NORMALS, "features", "weak_mean0", "weak_mean1"
    if counts_at(point):
        return _OF_NORMALS
    if point.get("covariance") is not None:
        return "weak_variance", "weak_variance1", "strong_variance", "correlation", "factors"
    return ("factors",) if point.get("correlation") is None else ()


def synthetic_groups(point: Point) -> list[theory.Group]:
    """Those of `theory.synthetic`, with the means that the point's kind of features has."""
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
    data: Any = theory.Gaussians(groups, point["prior"]).shifted(point["origin"])
    if point.get("covariance") is not None:
        data = Correlated(data, covariance=covariances[point["covariance"]])
    elif point.get("correlation") is not None:
        factors = point.get("factors")
        correlated = Correlated(
            data, point["correlation"], factors=1 if factors is None else factors
        )
        data = correlated if point["correlation"] else data  # which theory covers
    return Rectified(data) if point.get("features") == "rectified" else data


def with_label_noise(data: Any, point: Point) -> Any:
    return LabelNoise(data, point["label_noise"]) if point.get("label_noise") else data


def read_covariance(path: str) -> np.ndarray:
    arrays = read_arrays(Path(path).expanduser())
    if len(arrays) != 1:
        raise Mistake(f"{path} must hold one matrix, the covariance. It holds {contents(arrays)}.")
    (matrix,) = arrays.values()
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix

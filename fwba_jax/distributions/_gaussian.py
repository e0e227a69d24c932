"""`theory.Gaussians` as a distribution: measured exactly, nested by width, and reducible."""

import hashlib
import struct
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import logit

from fwba_jax._inputs.checks import Mistake
from fwba_jax._model import LinearModel
from fwba_jax.distributions import _columns
from fwba_jax.distributions._base import Data, Distribution
from fwba_jax.distributions._columns import Columns
from theory import Gaussians, Group, Performance
from theory._distribution import by_feature, has_one_variance
from theory._linear import from_scores

# For each precision: how far from 1 a deviation may be, and how far from the origin a group may
# lie, as a multiple of the detail that must survive rounding.
_SINGLE, _DOUBLE = (1e3, 1e3), (1e30, 1e10)


@dataclass(frozen=True)
class Gaussian(Distribution):
    """With `rows`, the same problem for that many rows, in the coordinates of `_reduced`."""

    data: Gaussians
    rows: int | None = None
    double: bool = False
    _saved_as = "Gaussian"
    compiles = is_exact = True

    @classmethod
    def of(cls, data: Gaussians) -> "Gaussian":
        """In float32 if that resolves the data, and else in float64."""
        if all(_resolves(group, *_SINGLE) for group in data.groups):
            return cls(data)
        for group in data.groups:
            if not _resolves(group, *_DOUBLE):
                raise Mistake(
                    f"Features with means {group.mean0:g} and {group.mean1:g} and variance "
                    f"{group.variance:g} cannot be simulated in float64. Variances must lie "
                    "between 1e-60 and 1e60, and means within 1e10 times their difference or "
                    "their noise. Rescale the features, or move the origin closer."
                )
        return cls(data, double=True)

    @property
    def version(self) -> int:
        return 2 if self.double else 1

    @property
    def features(self) -> int:
        if self.rows is None:
            return self.data.features
        return sum(min(group.count, self.rows + 1) for group in self.data.groups)

    @property
    def entry_bytes(self) -> int:
        return 8 if self.double else 4

    @property
    def for_theory(self) -> Gaussians:
        return self.data

    @property
    def recipe(self) -> Columns:
        return _recipe(self)

    @property
    def prior(self) -> float:
        return self.data.prior

    def optimum(self, tilt: float = 0) -> Performance | None:
        """With unequal variances the best classifier is quadratic, and this does not hold."""
        if not has_one_variance(self.data):
            return None
        return optimum_at(self.prior, self.data.distance, tilt)

    def exact(self, models: LinearModel) -> Performance:
        columns, coef = self.recipe, models.coef
        if extra := columns.means.shape[1] - coef.shape[-1]:
            coef = np.pad(coef, [(0, 0)] * (coef.ndim - 1) + [(0, extra)])
        # A weight too large for the sample's precision is a failure.
        with np.errstate(over="ignore"):
            parts = (np.asarray(part, columns.dtype) for part in (coef, models.intercept))
            return _columns.evaluate(columns, *parts)

    def nests(self) -> list[tuple[Hashable, int]]:
        """A sample is a corner of any other whose groups are the same, and then go on."""
        so_far = hashlib.sha256(f"{self.data.prior!r} {self.double}".encode())
        nests: list[tuple[Hashable, int]] = []
        width = 0
        for group in self.data.groups:
            so_far.update(_kind(group))
            width += group.count
            nests.append((so_far.digest(), width))
            so_far.update(b"%d" % group.count)
        return nests

    def reduced(self, n: int) -> "Gaussian | None":
        wide = any(group.count > n + 1 for group in self.data.groups)
        return Gaussian(self.data, n, self.double) if wide else None


def source_of(distribution: Any) -> Distribution:
    if isinstance(distribution, Gaussians):
        return Gaussian.of(distribution)
    if isinstance(distribution, Data):
        return distribution._source
    raise Mistake(
        "A distribution must be a theory.Gaussians, such as theory.synthetic(), or a value from "
        f"fwba_jax.distributions, such as Sampler(draw); got {distribution!r:.80}."
    )


def optimum_at(prior: float, distance: float, tilt: float) -> Performance:
    """The log likelihood ratio of Gaussians that far apart is N(±D^2 / 2, D^2)."""
    odds, half = logit(prior) + tilt, distance**2 / 2
    return from_scores(prior, odds - half, odds + half, distance, distance)


def _kind(group: Group) -> bytes:
    values = (group.mean0 + 0.0, group.mean1 + 0.0, group.variance, group.variance1 or 0)
    return struct.pack("4d", *values) + f"{group.name!r}".encode()


def _resolves(group: Group, scale: float, reach: float) -> bool:
    least, most = sorted([group.variance**0.5, (group.variance1 or group.variance) ** 0.5])
    far = max(abs(group.mean0), abs(group.mean1))
    detail = max(least / group.count**0.5, abs(group.mean1 - group.mean0))
    return 1 / scale <= least and most <= scale and far <= reach * min(detail, scale)


@lru_cache(maxsize=8)
def _recipe(source: Gaussian) -> Columns:
    dtype = np.float64 if source.double else np.float32
    if source.rows is None:
        return _full(source.data, dtype).padded()
    return _reduced(source.data, source.rows, dtype).padded()


def _full(data: Gaussians, dtype: type) -> Columns:
    _, means, variances = by_feature(data)
    deviations = variances[: 1 if has_one_variance(data) else 2] ** 0.5
    return Columns(*(np.asarray(a, dtype) for a in (data.prior, means, deviations)))


def _reduced(data: Gaussians, n: int, dtype: type) -> Columns:
    """The same problem in rotated coordinates, with no group wider than n + 1.

    Rotate a group so that its mean lies along one axis. The rest is isotropic noise, whose n rows
    span n dimensions; in the basis that Gram-Schmidt finds for them, they are lower triangular
    (Bartlett's decomposition). A rule that commutes with rotations cannot tell the difference.
    """
    groups: list[Group] = []
    pivot, freedom = [], []
    for group in data.groups:
        wide = group.count > n + 1
        root = group.count**0.5
        signal = replace(group, count=1, mean0=root * group.mean0, mean1=root * group.mean1)
        groups += [signal, replace(group, count=n, mean0=0.0, mean1=0.0)] if wide else [group]
        pivot.append(np.arange(-1, n) if wide else np.full(group.count, -1))
        freedom.append(np.where(pivot[-1] < 0, 1e3, group.count - 1 - pivot[-1]))
    return _full(Gaussians(groups, data.prior), dtype)._replace(
        pivot=np.concatenate(pivot, dtype=np.int32), freedom=np.concatenate(freedom, dtype="f4")
    )

"""Simulate `theory.Gaussians`. Linear models are measured exactly, and wide data can be reduced."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from fwba_jax._inputs.checks import Mistake
from fwba_jax._model import LinearModel
from fwba_jax.distributions._base import Data, Distribution, Table, block_prefixes
from fwba_jax.distributions._columns import Columns, padding
from fwba_jax.distributions._exact import bayes_table, linear_table
from theory import Gaussians, Group
from theory._distribution import by_feature, has_one_variance

# The limits of each precision: by what factor a standard deviation may differ from 1, and how far
# from the origin a mean may lie, as a multiple of the smallest difference that matters.
_SINGLE, _DOUBLE = (1e3, 1e3), (1e30, 1e10)


@dataclass(frozen=True)
class Gaussian(Distribution):
    """The simulator's view of `data`. With `rows`, it is reduced for samples of that many rows."""

    data: Gaussians
    rows: int | None = None
    double: bool = False
    _saved_as = "Gaussian"

    @classmethod
    def of(cls, data: Gaussians) -> "Gaussian":
        """Simulate `data` in float32 if that is precise enough, and otherwise in float64."""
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
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64 if self.double else np.float32)

    @property
    def for_theory(self) -> Gaussians:
        return self.data

    def recipe(self) -> Columns:
        return _recipe(self)

    def optimum(self, log_odds_shift: float = 0) -> Table | None:
        if not has_one_variance(self.data):  # the optimal classifier is then quadratic
            return None
        return bayes_table(self.data.prior, self.data.distance, log_odds_shift)

    def exact(self, models: LinearModel) -> Table:
        prior, means, deviations, _, _ = self.recipe()
        variances = deviations[:, None] ** 2
        return linear_table(models, float(prior), means, lambda coef: np.vecdot(variances, coef**2))

    def prefixes(self) -> list[tuple[Hashable, int]]:
        def parameters(block: Group) -> tuple[Any, ...]:
            numbers = block.mean0, block.mean1, block.variance, block.variance1 or 0
            return block.name, *(float(number) + 0.0 for number in numbers)

        blocks = ((block.count, parameters(block)) for block in self.data.groups)
        return block_prefixes((self.data.prior, self.double), blocks)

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


def _resolves(group: Group, scale: float, reach: float) -> bool:
    least, most = sorted([group.variance**0.5, (group.variance1 or group.variance) ** 0.5])
    far = max(abs(group.mean0), abs(group.mean1))
    detail = max(least / group.count**0.5, abs(group.mean1 - group.mean0))
    return 1 / scale <= least and most <= scale and far <= reach * min(detail, scale)


@lru_cache(maxsize=8)
def _recipe(source: Gaussian) -> Columns:
    data, bartlett = (source.data, ()) if source.rows is None else _reduce(source.data, source.rows)
    _, means, variances = by_feature(data)
    deviations = variances[: 1 if has_one_variance(data) else 2] ** 0.5
    extra = (0, padding(data.features))
    return Columns(
        np.asarray(data.prior, source.dtype),
        *(np.pad(each.astype(source.dtype), ((0, 0), extra)) for each in (means, deviations)),
        *(np.pad(each, extra, "edge") for each in bartlett),
    )


def _reduce(data: Gaussians, n: int) -> tuple[Gaussians, tuple[np.ndarray, ...]]:
    """Rotate each block so that `n` rows need only n + 1 columns; also give pivots and freedoms.

    Rotate a block so that its mean lies along one axis. The rest is isotropic noise, whose n rows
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
    bartlett = np.concatenate(pivot, dtype=np.int32), np.concatenate(freedom, dtype=np.float32)
    return Gaussians(groups, data.prior), bartlett

"""Draw from `theory.Gaussians` and `theory.Mixture`, and evaluate linear models on them exactly."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import listing
from fwba_jax._model import LinearModel, as_codes
from fwba_jax.distributions._base import Data, Distribution, Table, block_prefixes
from fwba_jax.distributions._columns import Columns, Components, padding
from fwba_jax.distributions._exact import Covariances, Weights, bayes_table, linear_table
from theory import Gaussians, Mixture
from theory._distribution import as_gaussians, as_mixture, has_one_variance

# The limits of each precision: by what factor a standard deviation may differ from 1, and how far
# from the origin a mean may lie, as a multiple of the smallest difference that matters.
_SINGLE, _DOUBLE = (1e3, 1e3), (1e30, 1e10)


class _Block(NamedTuple):
    """`size` identical features, with their mean and variance in each mixture component."""

    size: int
    means: tuple[float, ...]
    variances: tuple[float, ...]
    name: str = ""

    def is_resolved(self, scale: float, reach: float) -> bool:
        least, most = min(self.variances) ** 0.5, max(self.variances) ** 0.5
        gaps = [abs(a - b) for a in set(self.means) for b in set(self.means) if a != b]
        detail = min(max(least / self.size**0.5, min(gaps, default=0)), scale)
        return 1 / scale <= least and most <= scale and max(map(abs, self.means)) <= reach * detail


@dataclass(frozen=True)
class Gaussian(Distribution):
    """Samples normal features, and computes linear classifiers' exact confusion tables on them.

    `data` gives their means and variances. With `rows`, they are rotated into fewer columns that
    suffice for a sample of that many rows.
    """

    data: Any
    rows: int | None = None
    double: bool = False

    @classmethod
    def of(cls, data: Gaussians | Mixture) -> "Gaussian":
        """Make a sampler of `data`, in float32 if that is precise enough and else in float64."""
        coarse = [block for block in _blocks(data) if not block.is_resolved(*_SINGLE)]
        for block in coarse:
            if not block.is_resolved(*_DOUBLE):
                raise Mistake(
                    f"Features with the means {listing(block.means, 10)} and variance "
                    f"{block.variances[0]:g} cannot be simulated in float64. Variances must lie "
                    "between 1e-60 and 1e60, and means within 1e10 times their difference or "
                    "their noise. Rescale the features, or move the origin closer."
                )
        return cls(data, double=bool(coarse))

    @property
    def version(self) -> int:
        return 2 if self.double else 1

    @property
    def features(self) -> int:
        if self.rows is None:
            return self.data.features
        return sum(min(block.size, self.rows + 1) for block in _blocks(self.data))

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64 if self.double else np.float32)

    @property
    def labels(self) -> tuple[Any, ...]:
        return self.data.classes if isinstance(self.data, Mixture) else (0, 1)

    @property
    def group_names(self) -> tuple[Any, ...]:
        return self.data.group_names if isinstance(self.data, Mixture) else (0,)

    def recipe(self) -> Columns:
        return _recipe(self)

    def optimum(self, log_odds_shift: float = 0) -> Table | None:
        data = as_gaussians(self.data)
        if data is None or not has_one_variance(data):  # the optimal classifier is not linear
            return None
        return bayes_table(data, data.distance, log_odds_shift)

    def exact(self, models: LinearModel, n: int) -> Table:
        columns = self.recipe()
        variances = columns.deviations[:, None] ** 2

        def covariances(coef: Weights) -> Covariances:
            if coef.shape[1] == 1:
                return np.vecdot(variances, coef[:, None] ** 2)[..., None]
            weights = coef[:, None].astype(float)  # what the outputs share must cancel
            return (weights * variances) @ weights.mT

        return linear_table(models, n, self.data, columns.means, covariances)

    def prefixes(self) -> list[tuple[Hashable, int]]:
        if len(self.labels) > 2:  # `lockstep` vectorizes over classes, so not over widths
            return super().prefixes()
        data = self.data
        rows = (
            data.prior if isinstance(data, Gaussians) else (data.shares, data.labels, data.groups)
        )
        return block_prefixes((rows, self.double), ((b.size, b[1:]) for b in _blocks(data)))

    def reduced(self, n: int) -> "Gaussian | None":
        wide = any(block.size > n + 1 for block in _blocks(self.data))
        return Gaussian(self.data, n, self.double) if wide else None


def source_of(distribution: Any) -> Distribution:
    if isinstance(distribution, Gaussians | Mixture):
        return Gaussian.of(distribution)
    if isinstance(distribution, Data):
        return distribution._source
    raise Mistake(
        "A distribution must be a theory.Gaussians, such as theory.synthetic(), a theory.Mixture, "
        f"or a value from fwba_jax.distributions, such as Sampler(draw); got {distribution!r:.80}."
    )


def _blocks(data: Gaussians | Mixture) -> list[_Block]:
    """List the blocks of identical features in `data`, as tuples, which read faster than arrays."""
    if isinstance(data, Mixture):
        by_block = zip(*data.means, strict=True), zip(*data.variances, strict=True)
        return list(map(_Block, data.counts, *by_block))
    numbers = ([g.mean0, g.mean1, g.variance, g.variance1 or g.variance] for g in data.groups)
    floats = (tuple(float(number) + 0.0 for number in own) for own in numbers)
    return [_Block(g.count, f[:2], f[2:], g.name) for g, f in zip(data.groups, floats, strict=True)]


@lru_cache(maxsize=8)
def _recipe(source: Gaussian) -> Columns:
    blocks, mixture = _blocks(source.data), as_mixture(source.data)
    blocks, bartlett = (blocks, ()) if source.rows is None else _reduce(blocks, source.rows)
    sizes, means, variances, _ = (np.array(part).T for part in zip(*blocks, strict=True))
    deviations = (variances if np.ptp(variances, axis=0).any() else variances[:1]) ** 0.5
    extra = (0, padding(source.features))
    components = Components(
        mixture._shares[::-1].cumsum()[-2::-1].astype(source.dtype),
        as_codes(mixture._labels, len(source.labels)) if mixture is source.data else None,
        mixture._groups.astype(np.int32) if len(source.group_names) > 1 else None,
    )
    by_feature = (each.astype(source.dtype).repeat(sizes, axis=1) for each in (means, deviations))
    return Columns(
        components,
        *(np.pad(each, ((0, 0), extra)) for each in by_feature),
        *(np.pad(each, extra, "edge") for each in bartlett),
    )


def _reduce(blocks: list[_Block], n: int) -> tuple[list[_Block], tuple[np.ndarray, ...]]:
    """Rotate each block of identical normal features so that `n` rows need only n + 1 columns.

    Rotate a block so that its means lie along one axis. The rest is isotropic noise, whose n rows
    span n dimensions; in the basis that Gram-Schmidt finds for them, they are lower triangular
    (Bartlett's decomposition). A rule that commutes with rotations cannot tell the difference.

    Returns the new blocks, and each column's diagonal row and chi degrees of freedom.
    """
    rotated: list[_Block] = []
    pivot, freedom = [], []
    for block in blocks:
        wide = block.size > n + 1
        signal = _Block(1, tuple(block.size**0.5 * mean for mean in block.means), block.variances)
        noise = _Block(n, (0.0,) * len(block.means), block.variances)
        rotated += [signal, noise] if wide else [block]
        pivot.append(np.arange(-1, n) if wide else np.full(block.size, -1))
        freedom.append(np.where(pivot[-1] < 0, 1e3, block.size - 1 - pivot[-1]))
    return rotated, (np.concatenate(pivot, dtype=np.int32), np.concatenate(freedom, dtype="f4"))

"""Draw independent normal features, and measure linear classifiers on them with no test set."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int
from scipy.special import logit

from fwba_jax._inputs.checks import Mistake, listing
from fwba_jax._jax.device import cut, pad_to
from fwba_jax._jax.random import Keys, chi, normals
from fwba_jax._model import LinearModel, as_codes
from fwba_jax.distributions._base import (
    Components,
    Data,
    Distribution,
    Table,
    WeightedRows,
    block_prefixes,
    by_row,
    padding,
)
from theory import Gaussians, Mixture
from theory._confusion import PRECISE, from_rates, from_scores
from theory._distribution import as_mixture, by_block, by_feature

Weights = Float[np.ndarray, "models outputs d"]
# The components axis has one entry if they share their covariance.
Covariances = Float[np.ndarray, "models components outputs outputs"]

# The limits of each precision: by what factor a standard deviation may differ from 1, and how far
# from the origin a mean may lie, as a multiple of the smallest difference that matters.
_SINGLE, _DOUBLE = (1e3, 1e3), (1e30, 1e10)
_ENTRIES_IN_CACHE = 1 << 16

# By the id of their `data`, which stays valid since each keeps its data alive.
_SOURCES: WeakValueDictionary[int, "Gaussian"] = WeakValueDictionary()


def source_of(distribution: Any) -> Distribution:
    """Return what draws the rows of a user's `distribution`. All its cells get the same object."""
    if isinstance(distribution, Data):
        return distribution._source
    if not isinstance(distribution, Gaussians | Mixture):
        raise Mistake(
            "A distribution must be a theory.Gaussians, such as theory.synthetic(), a "
            "theory.Mixture, or a value from fwba_jax.distributions, such as Sampler(draw); got "
            f"{distribution!r:.80}."
        )
    key = id(distribution)
    return _SOURCES.get(key) or _SOURCES.setdefault(key, Gaussian.of(distribution))


class NormalColumns(NamedTuple):
    """A sampler of independent normal features, from each one's mean and standard deviation.

    Only a sample rotated into fewer columns has `pivot` and `freedom`. There, a column's noise is
    zero above the row `pivot`, and on that row a chi variable with `freedom` degrees (Bartlett's
    decomposition).
    """

    components: Components
    means: Float[np.ndarray, "components d"]
    deviations: Float[np.ndarray, "components d"]  # one row, if the components share it
    pivot: Int[np.ndarray, " d"] | None = None
    freedom: Float[np.ndarray, " d"] | None = None

    def __call__(self, keys: Keys, n: int) -> tuple[Any, ...]:
        row, noise = jnp.arange(n)[:, None], normals(keys.noise, n, self.means.shape[1])
        if self.pivot is not None and self.freedom is not None:
            pivot, length = self.pivot[None], chi(keys.lengths, jnp.asarray(self.freedom))
            noise = jnp.where(row > pivot, noise, jnp.where(row == pivot, length[None], 0))
        return self.from_noise(noise, keys)

    def from_noise(self, noise: Float[Array, "n d"], keys: Keys) -> tuple[Any, ...]:
        component, y, groups = self.components.draw(keys, len(noise))
        return by_row(self.means, component) + by_row(self.deviations, component) * noise, y, groups


class Normal(Distribution):
    """A distribution of normal features, on which linear classifiers need no test set.

    `data` gives its components' shares, classes and groups. A subclass describes the noise.
    """

    data: Any

    @property
    def labels(self) -> tuple[Any, ...]:
        return getattr(self.data, "classes", (0, 1))

    @property
    def group_names(self) -> tuple[Any, ...]:
        return getattr(self.data, "group_names", (0,))

    @property
    def means(self) -> Float[np.ndarray, "components d"]:
        return by_feature(self.data).means

    @abstractmethod
    def covariances(self, coef: Weights) -> Covariances:
        """Compute the covariances of linear models' scores within each component."""

    @abstractmethod
    def distance(self) -> float | None:
        """The Mahalanobis distance of the two components, if they share a covariance; else None."""

    def exact(self, models: LinearModel, n: int) -> Table:
        """Compute each linear model's confusion table; NaN if it diverged.

        `n` is the training size. It is in NumPy because compiling it for each shape would take
        longer than running it.
        """
        mixture, means = as_mixture(self.data), self.means
        outputs, width = mixture._outputs, means.shape[1]

        def moments(coef: Weights) -> tuple[np.ndarray, ...]:
            coef = coef[..., :width].astype(means.dtype, copy=False)
            coef = coef if coef.shape[-1] == width else pad_to(coef, width)
            size = np.maximum(coef.max(axis=(1, 2)), -coef.min(axis=(1, 2)))[:, None, None]
            size[size == 0] = 1
            coef = coef / size  # 1e20 would overflow when squared
            # Unlike one large product, these round a model alike wherever it stands in the batch.
            return size, np.vecdot(means[:, None], coef[:, None]), self.covariances(coef)

        # Past three classes the table is counted on a lattice. Runs on more rows vary less, so they
        # get more points, unless the classes are so many that those would take seconds.
        points = 4093 if n <= 500 or outputs > 32 else 16381 if n <= 4000 else PRECISE
        flat = models.coef.reshape(-1, outputs, models.coef.shape[-1])
        at_once = max(1, _ENTRIES_IN_CACHE // (width * outputs))
        with np.errstate(all="ignore"):
            parts = zip(*map(moments, cut(flat, at_once)), strict=True)
            size, centers, spreads = (np.concatenate(each, dtype=float) for each in parts)
            intercept = np.asarray(models.intercept, means.dtype).reshape(len(flat), 1, -1)
            tables = from_scores(mixture, centers + intercept / size, spreads, points)
        tables[~np.isfinite(size + intercept).all(axis=(1, 2))] = np.nan
        return tables.reshape(*np.shape(models.converged), *tables.shape[1:])

    def test_scores(self, keys: Keys, n: int, coef: np.ndarray) -> Iterator[WeightedRows]:
        """Draw the scores `X @ coef.T` of one run's test rows, which are normal, and not the rows.

        Each component gets the same points, whose signs the run flips at random.
        """
        mixture, coef = as_mixture(self.data), pad_to(coef.astype(float), self.means.shape[1])
        variances, axes = np.linalg.eigh(
            self.covariances(coef[None])[0].reshape(-1, *[len(coef)] * 2)
        )
        signs = np.random.default_rng(keys.test).choice([-1, 1], variances.shape)
        roots = np.float32(axes * (signs * np.sqrt(variances.clip(0)))[:, None]).mT
        means = (self.means @ coef.T).astype(np.float32)
        points = _standard_normals(self.test_size(n) // 4, len(coef))
        shares = from_rates(mixture, np.eye(len(self.means)))  # by group, class and component
        for part in cut(points, _ENTRIES_IN_CACHE * 16 // len(coef)):
            noises = np.broadcast_to(part @ roots, (len(self.means), *part.shape))
            for mean, noise, share in zip(means, noises, shares.T / len(points), strict=True):
                yield WeightedRows(mean + noise, np.repeat(share.T[..., None], len(part), -1))

    def optimum(self, log_odds_shift: float = 0) -> Table | None:
        """Compute the Bayes classifier's confusion table, if the classes have a `distance` D.

        Its score, the log odds, is normal: of mean logit(prior) ± D^2 / 2, and of variance D^2.
        """
        mixture = as_mixture(self.data)
        two = len(mixture.shares) == 2 and len(self.group_names) == 1
        if not two or (distance := self.distance()) is None:
            return None
        sides = mixture._labels[:, None] - 0.5
        means = logit(mixture.prior[1]) + log_odds_shift + sides * distance**2
        return from_scores(mixture, means, np.full((1, 1, 1), distance**2))


@dataclass(frozen=True)
class Gaussian(Normal):
    """Samples independent normal features.

    `data` gives their means and variances. With `rows`, they are rotated into fewer columns that
    suffice for a sample of that many rows.
    """

    data: Any
    rows: int | None = None
    double: bool = False

    @classmethod
    def of(cls, data: Gaussians | Mixture) -> "Gaussian":
        """Make a sampler of `data`, in float32 if that is precise enough and else in float64."""
        if _is_resolved(data, *_SINGLE).all():
            return cls(data)
        if not (resolved := _is_resolved(data, *_DOUBLE)).all():
            _, means, variances = (part[..., resolved.argmin()].tolist() for part in by_block(data))
            raise Mistake(
                f"Features with the means {listing(means, 10)} and variance {variances[0]:g} "
                "cannot be simulated in float64. Variances must lie between 1e-60 and 1e60, and "
                "means within 1e10 times their difference or their noise. Rescale the features, "
                "or move the origin closer."
            )
        return cls(data, double=True)

    @property
    def version(self) -> int:
        return 2 if self.double else 1

    @cached_property
    def features(self) -> int:
        return int(self._sizes.sum())

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64 if self.double else np.float32)

    @property
    def shares_variances(self) -> bool:
        """Whether each feature has the same variance in every component."""
        return not np.ptp(by_block(self.data).variances, axis=0).any()

    def mixture(self, *, rotate: bool) -> Mixture:
        return as_mixture(self.data)

    def recipe(self) -> NormalColumns:
        return _recipe(self)

    @property
    def means(self) -> Float[np.ndarray, "components d"]:
        return self.recipe().means

    def covariances(self, coef: Weights) -> Covariances:
        variances = self.recipe().deviations[:, None] ** 2
        if coef.shape[1] == 1:
            return np.vecdot(variances, coef[:, None] ** 2)[..., None]
        weights = coef[:, None].astype(float)  # what the outputs share must cancel
        return (weights * variances) @ weights.mT

    def distance(self) -> float | None:
        counts, means, variances = by_block(self.data)
        if not self.shares_variances:
            return None
        return np.sqrt(counts @ ((means[1] - means[0]) ** 2 / variances[0]))

    def prefixes(self) -> list[tuple[Hashable, int]]:
        if len(self.labels) > 2:  # the lockstep loop vectorizes over classes, so not over widths
            return super().prefixes()
        data, (_, means, variances) = self.data, by_block(self.data)
        blocks: Any = (np.vstack([means, variances]).T + 0.0).tolist()  # -0.0 becomes 0.0
        if isinstance(data, Gaussians):
            rows: Any = data.prior
            blocks = zip(blocks, (group.name for group in data.groups), strict=True)
        else:
            rows = data.shares, data.labels, data.groups
        return block_prefixes((rows, self.double), zip(self._sizes.tolist(), blocks, strict=True))

    def reduced(self, n: int) -> "Gaussian | None":
        return Gaussian(self.data, n, self.double) if self._sizes.max() > n + 1 else None

    @cached_property
    def _sizes(self) -> Int[np.ndarray, " blocks"]:
        """The number of columns that are drawn for each block of identical features."""
        counts = by_block(self.data).counts.astype(int)
        return counts if self.rows is None else np.minimum(counts, self.rows + 1)


@lru_cache(maxsize=4)
def _standard_normals(rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((rows, columns), np.float32)


def _is_resolved(data: Any, scale: float, reach: float) -> Bool[np.ndarray, " blocks"]:
    """Whether each block of features is within the limits of a precision."""
    counts, means, variances = by_block(data)
    least, most = variances.min(axis=0) ** 0.5, variances.max(axis=0) ** 0.5
    gaps = np.diff(np.sort(means, axis=0), axis=0)
    smallest_gap = np.where(gaps > 0, gaps, gaps.max(axis=0)).min(axis=0)
    detail = np.minimum(np.maximum(least / counts**0.5, smallest_gap), scale)
    return (1 / scale <= least) & (most <= scale) & (np.abs(means).max(axis=0) <= reach * detail)


@lru_cache(maxsize=8)
def _recipe(source: Gaussian) -> NormalColumns:
    """Spread a source's blocks over its columns, rotating any block that is reduced.

    Rotate a block so that its means lie along one axis. The rest is isotropic noise, whose n rows
    span n dimensions; in the basis that Gram-Schmidt finds for them, they are lower triangular
    (Bartlett's decomposition). A rule that commutes with rotations cannot tell the difference.
    """
    mixture, sizes, extra = as_mixture(source.data), source._sizes, padding(source.features)
    counts, means, variances = by_block(source.data)
    components = Components(
        mixture._shares[::-1].cumsum()[-2::-1].astype(source.dtype),
        as_codes(mixture._labels, len(source.labels)) if mixture is source.data else None,
        mixture._groups.astype(np.int32) if len(source.group_names) > 1 else None,
    )
    rotated, bartlett = sizes < counts, []
    means = means * np.where(rotated, counts**0.5, 1)
    deviations = (variances[:1] if source.shares_variances else variances) ** 0.5
    by_column = [each.astype(source.dtype).repeat(sizes, axis=1) for each in (means, deviations)]
    if rotated.any():
        in_block = np.arange(source.features) - (sizes.cumsum() - sizes).repeat(sizes)
        pivot = in_block * rotated.repeat(sizes) - 1
        freedom = np.where(pivot < 0, 1e3, counts.repeat(sizes) - 1 - pivot)
        by_column[0][:, pivot >= 0] = 0
        bartlett = [pivot.astype(np.int32), freedom.astype(np.float32)]
    return NormalColumns(
        components,
        *(pad_to(each, source.features + extra) for each in by_column),
        *(np.pad(each, (0, extra), "edge") for each in bartlett),
    )

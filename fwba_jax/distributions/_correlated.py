"""Normal features that move together: through shared factors, or by a given covariance."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from fwba_jax._inputs.checks import Mistake, check_count, check_finite
from fwba_jax._jax import random
from fwba_jax._jax.keys import Keys
from fwba_jax._model import LinearModel
from fwba_jax.distributions._base import Data, Derived, Distribution, Samples
from fwba_jax.distributions._columns import Columns, labels
from fwba_jax.distributions._gaussian import Gaussian, optimum_at
from theory import Gaussians, Group, Performance
from theory._distribution import by_feature, has_one_variance
from theory._linear import from_scores

_MOST_FACTORS = 10_000


@dataclass(frozen=True, eq=False)
class Correlated(Data):
    """The means and prior of `normals`, with correlated noise. Give one of the two kinds.

    Args:
        correlation: The features are dealt to `factors` factors in turn. Within a class, two that
            share a factor have this correlation, and others have none. Variances stay as they are.
        covariance: The covariance matrix within each class, in place of the variances.

    >>> import fwba_jax, theory
    >>> X, y = fwba_jax.sample(Correlated(theory.synthetic(weak=2), 0.5, factors=2), 100_000)
    >>> np.corrcoef(X[y].T)[0].round(1) + 0
    array([1. , 0. , 0.5, 0. ])
    """

    normals: Gaussians
    correlation: float | None = None
    _: KW_ONLY
    factors: int = 1
    covariance: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.normals, Gaussians):
            raise Mistake(f"Correlated takes a theory.Gaussians; got {self.normals!r:.60}.")
        both_or_neither = (self.correlation is None) == (self.covariance is None)
        if both_or_neither or np.asarray(self.correlation).ndim:
            raise Mistake(
                "Correlated takes either a number, correlation, or a matrix, covariance=."
            )
        check_count("factors", self.factors, least=1, most=_MOST_FACTORS)
        if self.correlation is None and (self.factors != 1 or not has_one_variance(self.normals)):
            raise Mistake("A covariance says all about the noise; drop factors and variance1.")
        self._source  # noqa: B018  (for its errors)

    @cached_property
    def _source(self) -> Distribution:
        if self.correlation is None:
            return Covarying(self.normals, _checked(self.covariance, self.normals.features))
        check_finite("correlation", self.correlation)
        if not 0 <= self.correlation < 1:
            raise Mistake(
                "correlation must be from 0 up to, but not including, 1; "
                f"got {self.correlation}. For others, give a covariance."
            )
        return Factored(Gaussian.of(self.normals), self.correlation, self.factors)


class Factoring(NamedTuple):
    columns: Columns
    own: Float[np.ndarray, ""]
    shared: Float[np.ndarray, " factors"]

    @property
    def dtype(self) -> np.dtype:
        return self.columns.dtype

    def draw_one(self, keys: Keys, n: int) -> tuple[Any, Any]:
        y, width = labels(keys, n, self.columns.prior), self.columns.means.shape[1]
        factors = self.shared[None] * random.normals(keys.lengths, n, len(self.shared))
        dealt = jnp.tile(factors, (1, -(-width // len(self.shared))))[:, :width]
        noise = self.own * random.normals(keys.noise, n, width) + dealt
        return self.columns.scaled(noise, y), y[:, 0]


@dataclass(frozen=True)
class Factored(Derived):
    inner: Gaussian
    correlation: float
    factors: int
    _saved_as = "Factored"
    is_exact = True

    @property
    def change(self) -> Hashable:
        return self.correlation, self.factors

    @property
    def prior(self) -> float:
        return self.inner.prior

    @property
    def recipe(self) -> Factoring:
        own, shared = np.sqrt([1 - self.correlation, self.correlation], dtype=np.float32)
        return Factoring(self.inner.recipe, np.asarray(own), np.full(self.factors, shared))

    def exact(self, models: LinearModel) -> Performance:
        _, means, variances = by_feature(self.inner.data)

        def spread(loads: np.ndarray) -> np.ndarray:
            own, shared = np.vecdot(loads, loads), (self._by_factor(loads) ** 2).sum(axis=-1)
            return np.sqrt((1 - self.correlation) * own + self.correlation * shared)

        coef, centers = _centers(models, means)
        return _measured(models, self.prior, centers, [spread(coef * v**0.5) for v in variances])

    def optimum(self, tilt: float = 0) -> Performance | None:
        """Each factor's block of the covariance is inverted by the Sherman-Morrison formula."""
        if not has_one_variance(self.inner.data):
            return None
        _, means, variances = by_feature(self.inner.data)
        gaps, rho = (means[1] - means[0]) / variances[0] ** 0.5, self.correlation
        sizes = self._by_factor(np.ones_like(gaps))
        lost = rho * self._by_factor(gaps) ** 2 / (1 - rho + rho * sizes)
        return optimum_at(self.prior, ((gaps @ gaps - lost.sum()) / (1 - rho)) ** 0.5, tilt)

    def _by_factor(self, values: Float[np.ndarray, "*batch d"]) -> Float[np.ndarray, "*batch k"]:
        extra = [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % self.factors)]
        return np.pad(values, extra).reshape(*values.shape[:-1], -1, self.factors).sum(axis=-2)


@dataclass(frozen=True, eq=False)
class Covarying(Distribution):
    """Standard normals from the engine's generator, mixed by a root of the covariance."""

    data: Gaussians
    covariance: Float[np.ndarray, "d d"]
    _saved_as = "Covarying"
    is_exact = True

    @property
    def features(self) -> int:
        return len(self.covariance)

    @property
    def prior(self) -> float:
        return self.data.prior

    def draw(self, keys: Keys, n: int) -> Samples:
        standard = replace(self.data, groups=[Group(self.features, 0, 0, 1)])
        noise, y = Gaussian(standard).draw(keys, n)
        return noise @ self._root.T + by_feature(self.data).means[y.astype(int)], y

    def exact(self, models: LinearModel) -> Performance:
        coef, centers = _centers(models, by_feature(self.data).means)
        spread = np.linalg.norm(coef @ self._root, axis=-1)
        return _measured(models, self.prior, centers, [spread, spread])

    def optimum(self, tilt: float = 0) -> Performance | None:
        if np.linalg.cond(_correlations(self.covariance)) > 1e12:
            return None
        gap = np.diff(by_feature(self.data).means, axis=0)[0]
        return optimum_at(self.prior, float(np.linalg.norm(np.linalg.solve(self._root, gap))), tilt)

    @cached_property
    def _root(self) -> Float[np.ndarray, "d d"]:
        """The symmetric root of the correlations is unique, and ignores the features' scales."""
        values, vectors = np.linalg.eigh(_correlations(self.covariance))
        deviations = np.sqrt(np.diag(self.covariance))[:, None]
        return deviations * ((vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T)


def _centers(models: LinearModel, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights for every feature, of which the largest is 1, and each class's mean score."""
    coef = np.zeros((*models.coef.shape[:-1], means.shape[1]))
    width = min(models.coef.shape[-1], means.shape[1])
    coef[..., :width] = np.where(models.failed[..., None], 0, models.coef[..., :width])
    size = np.abs(coef).max(axis=-1, keepdims=True)
    size[size == 0] = 1
    intercept = np.where(models.failed, 0, models.intercept)[..., None]
    return coef / size, np.moveaxis((coef @ means.T + intercept) / size, -1, 0)


def _measured(models: LinearModel, prior: float, centers: Any, spreads: Any) -> Performance:
    found = from_scores(prior, *centers, *spreads)
    return Performance(*(np.where(models.failed, np.nan, values) for values in found))


def _correlations(covariance: np.ndarray) -> np.ndarray:
    deviations = np.sqrt(np.diag(covariance))
    return covariance / deviations[:, None] / deviations


def _checked(given: Any, features: int) -> np.ndarray:
    matrix = np.asarray(given)
    if matrix.shape != (features,) * 2 or matrix.dtype.kind not in "iuf":
        raise Mistake(
            f"The covariance must be a matrix of numbers with a row and a column for each of the "
            f"{features:,} features; got shape {matrix.shape}."
        )
    matrix = matrix.astype(float)
    if not np.isfinite(matrix).all() or np.diag(matrix).min() <= 0:
        raise Mistake("The covariance must be finite, with variances above 0 on its diagonal.")
    scaled = _correlations(matrix)
    if np.abs(scaled - scaled.T).max() > 1e-6 or np.linalg.eigvalsh(scaled)[0] < -1e-6 * features:
        raise Mistake(
            "The covariance must be symmetric, and give no direction a negative variance."
        )
    return matrix

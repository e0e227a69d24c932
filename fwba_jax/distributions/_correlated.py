"""Correlated normal features: through shared factors, or by a given covariance matrix.

Along the principal axes of their covariance they are independent, so a rule that commutes with
rotations has the theory of a `Mixture`.
"""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from fwba_jax._inputs.checks import Mistake, check_count, check_finite
from fwba_jax._jax.device import pad_to
from fwba_jax._jax.random import Keys, normals
from fwba_jax._model import as_codes
from fwba_jax.distributions._base import Data, Derived, Distribution, Recipe, Samples
from fwba_jax.distributions._gaussian import Covariances, Gaussian, Normal, NormalColumns, Weights
from theory import Gaussians, Mixture
from theory._distribution import as_mixture, by_block, by_feature

_MOST_FACTORS = 10_000
_MOST_ROTATED = 2e7  # entries of the covariance, beyond which its eigenvectors take many seconds


@dataclass(frozen=True, eq=False)
class Correlated(Data):
    """A distribution of normal features that are correlated within each class.

    The means, shares, classes and groups are those of `normals`. Give either `correlation` or
    `covariance`.

    Args:
        correlation: Feature j belongs to factor j modulo `factors`. Within a class, two features of
            one factor have this correlation, and others have none. Variances stay as they are.
        covariance: The covariance matrix within each class, in place of the variances. A feature
            whose variance is 0 is constant within each.

    >>> import fwba_jax, theory
    >>> X, y = fwba_jax.sample(Correlated(theory.synthetic(weak=2), 0.5, factors=2), 100_000)
    >>> np.corrcoef(X[y].T)[0].round(1) + 0
    array([1. , 0. , 0.5, 0. ])
    """

    normals: Gaussians | Mixture
    correlation: float | None = None
    _: KW_ONLY
    factors: int = 1
    covariance: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.normals, Gaussians | Mixture):
            raise Mistake(
                f"Correlated takes a theory.Gaussians or Mixture; got {self.normals!r:.60}."
            )
        both_or_neither = (self.correlation is None) == (self.covariance is None)
        if both_or_neither or np.asarray(self.correlation).ndim:
            raise Mistake(
                "Correlated takes either a number, correlation, or a matrix, covariance=."
            )
        check_count("factors", self.factors, least=1, most=_MOST_FACTORS)
        plain = self.factors == 1 and Gaussian(self.normals).shares_variances
        if self.correlation is None and not plain:
            raise Mistake(
                "A covariance matrix describes all of the noise; drop factors and variance1."
            )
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


class Rotatable(Normal):
    """Correlated normal features. `_rotated` is the same rows along their principal axes."""

    _rotated: Any

    def mixture(self, *, rotate: bool) -> Mixture | None:
        return self._rotated if rotate else None

    def _with_blocks(self, counts: np.ndarray, means: np.ndarray, variances: np.ndarray) -> Mixture:
        """Give the components other blocks of features. A constant gets a negligible variance."""
        least = 1e-14 * variances.max()
        return replace(
            as_mixture(self.data), counts=counts, means=means, variances=variances.clip(least)
        )


@dataclass(frozen=True)
class Factored(Derived, Rotatable):
    """A distribution of normal features that are correlated through shared latent factors."""

    inner: Gaussian
    correlation: float
    factors: int

    def alter_recipe(self, recipe: NormalColumns) -> Recipe:
        own, shared = np.sqrt([1 - self.correlation, self.correlation], dtype=np.float32)
        return Partial(_draw_factored, recipe, np.asarray(own), np.full(self.factors, shared))

    @cached_property
    def data(self) -> Gaussians | Mixture:
        return self.inner.data

    def covariances(self, coef: Weights) -> Covariances:
        variances = by_feature(self.data).variances[: 1 if self.inner.shares_variances else None]
        loads = coef[:, None] * variances[:, None] ** 0.5
        own, shared = (each @ each.mT for each in (loads, self._by_factor(loads)))
        return (1 - self.correlation) * own + self.correlation * shared

    def distance(self) -> float | None:
        if not self.inner.shares_variances:
            return None
        _, means, variances = by_feature(self.data)
        gaps, rho = (means[1] - means[0]) / variances[0] ** 0.5, self.correlation
        # Each factor's block of the covariance is inverted by the Sherman-Morrison formula.
        sizes = self._by_factor(np.ones_like(gaps))
        lost = rho * self._by_factor(gaps) ** 2 / (1 - rho + rho * sizes)
        return ((gaps @ gaps - lost.sum()) / (1 - rho)) ** 0.5

    @cached_property
    def _rotated(self) -> Mixture | None:
        """Rotate the features, at a cost that does not grow with a block's width.

        Of the features that a block has in a factor, only the sum has a mean or is correlated with
        anything. So each factor needs the eigenvectors of one matrix, with a row for each block.
        """
        (counts, means, variances), rho = by_block(self.data), self.correlation
        if not self.inner.shares_variances or self.factors * len(counts) ** 2 > _MOST_ROTATED:
            return None
        before = np.ceil((np.append(0, counts.cumsum()) - np.c_[: self.factors]) / self.factors)
        sizes, own = np.diff(before), (1 - rho) * variances[0]  # by factor and block
        loads = np.sqrt(rho * sizes * variances[0])[..., None]
        # A block with no feature in a factor gets a negative eigenvalue there, and is dropped.
        diagonal = np.where(sizes, own, -own.max())[..., None] * np.eye(len(own))
        values, axes = np.linalg.eigh(diagonal + loads * loads.mT)
        centers = np.hstack(list(means * np.sqrt(sizes)[:, None] @ axes))
        return self._with_blocks(
            np.append(values > 0, counts - np.count_nonzero(sizes, axis=0)).astype(int),
            np.hstack([centers, 0 * means]),
            np.append(values, own),
        )

    def _by_factor(self, values: Float[np.ndarray, "*batch d"]) -> Float[np.ndarray, "*batch k"]:
        *batch, width = values.shape
        padded = pad_to(values, width + -width % self.factors)
        return padded.reshape(*batch, -1, self.factors).sum(axis=-2)


def _draw_factored(columns: NormalColumns, own: Any, shared: Any, keys: Keys, n: int) -> Any:
    width = columns.means.shape[1]
    factors = shared[None] * normals(keys.lengths, n, len(shared))
    common = jnp.tile(factors, (1, -(-width // len(shared))))[:, :width]
    noise = own * normals(keys.noise, n, width) + common
    return columns.from_noise(noise, keys)


@dataclass(frozen=True, eq=False)
class Covarying(Rotatable):
    """A distribution of multivariate normal components that share a `covariance` matrix."""

    data: Gaussians | Mixture
    covariance: Float[np.ndarray, "d d"]

    @property
    def features(self) -> int:
        return len(self.covariance)

    def draw(self, keys: Keys, n: int) -> Samples:
        mixture = as_mixture(self.data)
        # Standard normals, with a class for each component so that the draw says which it was.
        standard = Mixture(mixture.shares, [self.features], 0 * self.means[:, :1], 1)
        noise, component, _ = Gaussian(standard).draw(keys, n)
        component = component.astype(int)
        y = as_codes(mixture._labels[component], len(self.labels))
        groups = mixture._groups[component] if len(self.group_names) > 1 else None
        return Samples(noise @ self._root.T + self.means[component], y, groups)

    def covariances(self, coef: Weights) -> Covariances:
        # A product for each model, since one for all would round by how many there are.
        loads = coef[:, None] @ self._root
        return loads @ loads.mT

    def distance(self) -> float | None:
        if np.linalg.cond(_correlations(self.covariance)) > 1e12:
            return None
        return float(np.linalg.norm(np.linalg.solve(self._root, self.means[1] - self.means[0])))

    @cached_property
    def _rotated(self) -> Mixture | None:
        if self.covariance.size > _MOST_ROTATED:
            return None
        values, axes = np.linalg.eigh(self.covariance)
        return self._with_blocks(np.ones(self.features, int), self.means @ axes, values)

    @cached_property
    def _root(self) -> Float[np.ndarray, "d d"]:
        """A matrix R with R R' = covariance, from the correlation matrix's symmetric root."""
        values, vectors = np.linalg.eigh(_correlations(self.covariance))
        deviations = np.sqrt(np.diag(self.covariance))[:, None]
        return deviations * ((vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T)


def _correlations(covariance: np.ndarray) -> np.ndarray:
    deviations = np.sqrt(np.diag(covariance))
    deviations[deviations == 0] = 1
    return covariance / deviations[:, None] / deviations


def _checked(given: Any, features: int) -> np.ndarray:
    matrix = np.asarray(given)
    if matrix.shape != (features,) * 2 or matrix.dtype.kind not in "iuf":
        raise Mistake(
            f"The covariance must be a matrix of numbers with a row and a column for each of the "
            f"{features:,} features; got shape {matrix.shape}."
        )
    matrix = matrix.astype(float)
    if not np.isfinite(matrix).all() or np.diag(matrix).min() < 0 or not matrix.any():
        raise Mistake("The covariance must be finite, with variances of 0 or more, and not all 0.")
    scaled = _correlations(matrix)
    if np.abs(scaled - scaled.T).max() > 1e-6 or np.linalg.eigvalsh(scaled)[0] < -1e-6 * features:
        raise Mistake(
            "The covariance must be symmetric, and give no direction a negative variance."
        )
    return matrix

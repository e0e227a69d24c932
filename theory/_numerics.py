"""Linear algebra, quadrature and quasi-random points. Leading axes hold separate problems."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, ndtri, wrightomega

Floats = NDArray[np.float64]

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)
_NORMAL_EDGES = np.linspace(-9, 9, 13)
_LOSS_EDGES = np.array([-30, -18, -11, -7, -4, -2, 0, 2, 4, 6.5, 9, 12, 15, 18, 22, 26, 31, 37.0])


def mix(coefficients: Floats, arrays: Floats) -> Floats:
    """Form linear combinations of arrays of any shape: sum_k coefficients[r, k] * arrays[k]."""
    *lead, _, count = coefficients.shape
    mixed = coefficients @ arrays.reshape(*lead, count, -1)
    return mixed.reshape(*lead, -1, *arrays.shape[len(lead) + 1 :])


def apply_to_eigenvalues(function: Callable[[Floats], Floats], matrices: Floats) -> Floats:
    """Compute a function of symmetric matrices, such as their square roots or logarithms."""
    values, axes = np.linalg.eigh(matrices)
    return (axes * function(values)[..., None, :]) @ axes.mT


class CholeskyRows(NamedTuple):
    """The rows that a Cholesky factor L gains when a normal vector is appended to x = L z."""

    earlier: Floats  # the vector's coefficients on the earlier standard normals z
    own: Floats  # its coefficients on new standard normals
    own_inverse: Floats
    regression: Floats  # its coefficients on the earlier vectors x

    @property
    def inverse(self) -> Floats:
        """The rows that the inverse of L gains."""
        return np.concatenate([-self.own_inverse @ self.regression, self.own_inverse], axis=-1)


def extend_cholesky(
    inverse: Floats, cross: Floats, covariance: Floats, jitter: float
) -> CholeskyRows:
    """Take one step of a block Cholesky factorization, given the `inverse` of the factor so far.

    The new vector has `covariance`, and `cross` with the earlier ones. The share `jitter` of its
    variance is added as independent noise, so that the factor can always be inverted.
    """
    earlier = cross @ inverse.mT
    variances, axes = _clipped_eigen(covariance - earlier @ earlier.mT)
    floor = jitter * trace(covariance)[..., None] / covariance.shape[-1]
    deviations = np.sqrt(variances + floor)[..., None, :]
    inverses = 1 / np.where(deviations > 0, deviations, np.inf)
    return CholeskyRows(earlier, axes * deviations, (axes * inverses).mT, earlier @ inverse)


def sum_small_steps(decay: Floats, steps: float) -> tuple[Floats, Floats]:
    """Find two matrices with which one large gradient step imitates `steps` small ones.

    `decay` is the Hessian times the steps' total size. The first matrix, the gain, is the share of
    a constant gradient's effect that survives that decay. The second scales the gradient's noise so
    that, after the gain, it leaves as much variance as the small steps' independent noise does.
    """
    total, axes = _clipped_eigen(decay)
    each = np.minimum(np.maximum(total / steps, 1e-13), 1 - 1e-9)
    lost = -np.expm1(steps * np.log1p(-each))
    gain = lost / np.maximum(total, steps * each)
    boost = np.sqrt((2 - lost) / (2 - each) * steps * each / lost)
    return (axes * gain[..., None, :]) @ axes.mT, (axes * boost[..., None, :]) @ axes.mT


def trace(matrices: Floats) -> Floats:
    """Sum the diagonal of each matrix."""
    return np.einsum("...kk", matrices)


def _clipped_eigen(matrices: Floats) -> tuple[Floats, Floats]:
    """Diagonalize the nearest symmetric matrices that have no negative eigenvalue."""
    if matrices.shape[-1] == 1:
        return np.maximum(matrices[..., 0], 0), np.ones_like(matrices)
    values, axes = np.linalg.eigh((matrices + matrices.mT) / 2)
    return np.maximum(values, 0), axes


def margin_quadrature(
    mean: Floats, spread: Floats, response: Floats, coarseness: int = 1
) -> tuple[Floats, Floats]:
    """Find nodes and weights for averaging over a row's fitted margin e = h + response sigmoid(-e).

    The logistic loss is curved only near 0, while the spread of h ~ N(mean, spread^2) can be in the
    thousands. So these are Gauss-Legendre panels, with edges at both scales. A `coarseness` of 2
    keeps every second edge.
    """
    mean, spread, response = mean[..., None], spread[..., None], response[..., None]
    edges = fit_margins(mean + spread * _NORMAL_EDGES[::coarseness], response)
    of_loss = _LOSS_EDGES[::coarseness].clip(edges[..., :1], edges[..., -1:])
    edges = np.sort(np.append(edges, of_loss, axis=-1))
    half, shape = np.diff(edges)[..., None] / 2, (*edges.shape[:-1], -1)
    nodes = (edges[..., :-1, None] + half * (1 + _NODES)).reshape(shape)
    # h is explicit in e, so integrating over e spares solving for it at every node.
    shift = response * expit(-nodes)
    density = (1 + shift * expit(nodes)) * np.exp(-0.5 * ((nodes - shift - mean) / spread) ** 2)
    weights = (half * _WEIGHTS).reshape(shape) * density
    return nodes, weights / weights.sum(axis=-1, keepdims=True)


def fit_margins(before: Floats, response: Floats) -> Floats:
    """Solve e = h + V sigmoid(-e) by Newton's method, from the solution in the exponential tail."""
    mirrored = before < -response / 2  # e < 0 is the case e > 0 with h replaced by -h - V
    before = np.where(mirrored, -before - response, before)
    after = before + wrightomega(np.log(response) - before)
    for _ in range(4):
        slope = expit(-after)
        after = after - (after - before - response * slope) / (1 + response * slope * (1 - slope))
    return np.where(mirrored, -after, after)


@lru_cache(maxsize=32)
def normal_points(count: int, dimensions: int) -> Floats:
    """Spread `count` standard normal points evenly, as columns. The first rows are the most even.

    They are the normal quantiles of a shifted, tent-folded rank-1 lattice. Each coordinate takes
    the best of some random generators, given the coordinates before it.
    """
    rng = np.random.default_rng(0)
    generators = 1 + rng.permutation(count // 2)
    generators = generators[np.gcd(generators, count) == 1][: max(48, 2 * dimensions)]
    candidates = generators[:, None] * np.arange(count) % count / count
    cost = 2 * np.pi**2 * (candidates**2 - candidates + 1 / 6)
    product = np.ones(count)
    chosen: list[int] = []
    for _ in range(dimensions):
        scores = cost @ product
        scores[chosen] = np.inf
        chosen.append(int(scores.argmin()))
        product = product * (1 + 0.3 * cost[chosen[-1]])
    shifts = rng.integers(count, size=(dimensions, 1))
    return ndtri(1 - np.abs(2 * ((candidates[chosen] + (shifts + 0.25) / count) % 1) - 1))

"""Nodes and weights for averages over normal distributions.

In one dimension the loss bends only near a margin of 0, while the margin's spread can be in the
thousands, so we use Gauss-Legendre panels with edges at both scales. In more, we use a lattice.
"""

from functools import lru_cache

import numpy as np
from scipy.special import expit, ndtri, wrightomega

from theory._distribution import Floats

_RULES = {order: np.polynomial.legendre.leggauss(order) for order in (4, 5)}
_GAUSSIAN_EDGES = np.linspace(-9, 9, 13)
_LOSS_EDGES = np.array([-30, -18, -11, -7, -4, -2, 0, 2, 4, 6.5, 9, 12, 15, 18, 22, 26, 31, 37.0])


def panels(edges: Floats, bends: Floats, order: int) -> tuple[Floats, Floats]:
    """Gauss-Legendre nodes and weights between sorted `edges`, also split where a loss bends."""
    nodes, weights = _RULES[order]
    bends = np.minimum(np.maximum(bends, edges[..., :1]), edges[..., -1:])
    edges = np.sort(np.concatenate([edges, bends], axis=-1))[..., None]
    half, shape = (edges[..., 1:, :] - edges[..., :-1, :]) / 2, (*edges.shape[:-2], -1)
    return (edges[..., :-1, :] + half * (1 + nodes)).reshape(shape), (half * weights).reshape(shape)


def margins(mean: Floats, spread: Floats, response: Floats) -> tuple[Floats, Floats]:
    """Nodes and weights for averaging over the fitted margin e of a row, under the logistic loss.

    Left out of the fit, its margin is h ~ N(mean, spread^2); in it, e = h + response sigmoid(-e).
    """
    mean, spread, response = mean[..., None], spread[..., None], response[..., None]
    nodes, weights = panels(_proximal(mean + spread * _GAUSSIAN_EDGES, response), _LOSS_EDGES, 5)
    # h is explicit in e, so integrating over e spares solving for it at every node.
    shift = response * expit(-nodes)
    weights *= (1 + shift * expit(nodes)) * np.exp(-0.5 * ((nodes - shift - mean) / spread) ** 2)
    return nodes, weights / weights.sum(axis=-1, keepdims=True)


def _proximal(before: Floats, response: Floats) -> Floats:
    """Solve e = h + V sigmoid(-e) by Newton's method, from the solution in the exponential tail."""
    mirrored = before < -response / 2  # e < 0 is the case e > 0 with h replaced by -h - V
    before = np.where(mirrored, -before - response, before)
    after = before + wrightomega(np.log(response) - before)
    for _ in range(4):
        slope = expit(-after)
        after = after - (after - before - response * slope) / (1 + response * slope * (1 - slope))
    return np.where(mirrored, -after, after)


@lru_cache(maxsize=32)
def lattice(count: int, dimensions: int, tried: int = 512) -> Floats:
    """Evenly spread points in the unit cube: a tent-folded rank-1 lattice.

    Each coordinate takes the best of `tried` generators, given those before it.
    """
    rng = np.random.default_rng(0)
    generators = 1 + rng.permutation(count // 2)
    generators = generators[np.gcd(generators, count) == 1][: max(tried, 2 * dimensions)]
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
    return 1 - np.abs(2 * ((candidates[chosen] + (shifts + 0.25) / count) % 1) - 1)


@lru_cache(maxsize=32)
def normal_points(count: int, dimensions: int) -> Floats:
    """Evenly spread standard normal points, as columns. The first rows are the most even."""
    return ndtri(lattice(count, dimensions, 48))

"""Gaussian averages of the logistic loss's derivatives.

The loss bends only near a margin of 0, while the margin's spread can be in the thousands, so no
single Gaussian rule sees both. These are Gauss-Legendre panels with edges at both scales.
"""

import numpy as np
from scipy.special import expit, wrightomega

from theory._distribution import Floats

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)
_GAUSSIAN_EDGES = np.linspace(-9, 9, 13)
_LOSS_EDGES = np.array([-30, -18, -11, -7, -4, -2, 0, 2, 4, 6.5, 9, 12, 15, 18, 22, 26, 31, 37.0])


def margins(mean: Floats, spread: Floats, response: Floats | None = None) -> tuple[Floats, Floats]:
    """Nodes e and weights, on a new last axis, for averaging over h ~ N(mean, spread^2).

    With a `response` V, e is the proximal point of h: e = h + V sigmoid(-e). Otherwise e = h.
    """
    mean, spread = mean[..., None], spread[..., None]
    edges = mean + spread * _GAUSSIAN_EDGES
    if response is not None:
        edges = _proximal(edges, response[..., None])
    bends = np.clip(_LOSS_EDGES, edges[..., :1], edges[..., -1:])
    edges = np.sort(np.concatenate([edges, bends], axis=-1))[..., None]
    half = np.diff(edges, axis=-2) / 2
    nodes = (edges[..., :-1, :] + half * (1 + _NODES)).reshape(*edges.shape[:-2], -1)
    weights, before = (half * _WEIGHTS).reshape(nodes.shape), nodes
    if response is not None:
        # h is explicit in e, so integrating over e spares solving for it at every node.
        pull = response[..., None] * expit(-nodes)
        weights, before = weights * (1 + pull * expit(nodes)), nodes - pull
    weights = weights * np.exp(-0.5 * ((before - mean) / spread) ** 2)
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

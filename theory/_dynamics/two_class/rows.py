"""Averages of the loss's slope over training rows, allowing for each row's earlier visits.

Scores here are margins. The classes of all the distributions being solved lie along one axis, y.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from theory._distribution import Floats
from theory._dynamics.losses import Loss
from theory._dynamics.training import Slices
from theory._quadrature import lattice, panels

_GAUSSIAN_EDGES = np.array([-8, -5.5, -3.5, -2, -1, 0, 1, 2, 3.5, 6])
_ROOT_2_PI = (2 * np.pi) ** 0.5
_JITTER = 1e-3  # the share of a score's variance kept independent of its earlier values


class Averages(NamedTuple):
    """Averages over training rows of f, minus the loss's derivative at the present margin.

    They are E[f] and, for each earlier time t, -E[df / dh(t)] and the step size times E[f f(t)].
    """

    pull: Floats
    curvature: Floats
    products: Floats


def unseen_averages(loss: Loss, means: Floats, spreads: Floats) -> Floats:
    """E[f], -E[f'] and E[f^2] for a normal margin, where f is minus the loss's derivative.

    The first axis holds nearly equal means and spreads, which share one set of nodes.
    """
    edges = means[0, ..., None] + spreads[0, ..., None] * _GAUSSIAN_EDGES
    nodes, widths = panels(edges, loss.bends, 4)
    z = (nodes - means[..., None]) / spreads[..., None]
    weights, pull = np.exp(-0.5 * z * z) * widths, loss.pull(nodes)
    sums = np.vecdot(weights, pull), -np.vecdot(weights * z, pull) / spreads
    return np.array([*sums, np.vecdot(weights, pull**2)]) / weights.sum(-1)


class Rows:
    """A quasi-random sample of training rows, each used by SGD at one random time in every epoch.

    A row's scores are the effect of its own visits plus `factor @ normals`, where `factor` is the
    Cholesky factor of their covariance. Its inverse is kept, and grows by a line each epoch.
    """

    def __init__(
        self, loss: Loss, slices: Slices, n: int, epochs: int, classes: int, count: int
    ) -> None:
        self._loss, points = loss, lattice(count, 2 * epochs)
        steps = (np.arange(epochs)[:, None] + points[1::2]) * n
        self._visits = np.searchsorted(slices.edges, steps, "right") - 1
        self._rates = slices.rates[self._visits]
        self._uniforms, self._normals = points[::2], ndtri(points[::2])
        self._inverse = np.zeros((epochs, epochs, classes, count))
        # For each visit: its step times its pull; and the scores times their inverse covariance.
        self._pushes, self._whitened = np.zeros((2, epochs, classes, count))
        self._epoch = 0

    def first_visit(self, now: int, means: Floats, variances: Floats) -> None:
        """Record the gradients of the sampled rows in interval `now` of SGD's first epoch."""
        if len(own := np.flatnonzero(self._visits[0] == now)):
            self._record(0, own, means[:, None], self._unexplained(variances[:, None], 0))

    def visit(
        self, epoch: int, now: int, means: Floats, covariance: Floats, response: Floats
    ) -> Averages:
        """Average the gradient over the sampled rows in a later epoch, and record those used `now`.

        `covariance` and `response` are those of the present score with each slice so far.
        """
        past, inverse = self._visits[:epoch], self._inverse[:epoch, :epoch]
        if epoch > self._epoch:
            self._epoch = epoch
            self._whitened = np.einsum("jlyp,jp->lyp", inverse, self._normals[:epoch])
        line = np.einsum("jlyp,ylp->jyp", inverse, covariance.take(past, axis=1))
        novel = self._unexplained(covariance[:, now, None], np.einsum("jyp,jyp->yp", line, line))
        center = means[:, None] + np.einsum("jyp,jp->yp", line, self._normals[:epoch])
        center += np.einsum("ylp,lyp->yp", response.take(past, axis=1), self._pushes[:epoch])
        regression = np.einsum("jyp,jlyp->lyp", line, inverse)

        own = np.flatnonzero(self._visits[epoch] == now)
        self._record(epoch, own, center[:, own], novel[:, own])
        self._inverse[epoch, :epoch][..., own] = -regression[..., own] / novel[:, own]
        return self._averages(epoch, now, center, novel, regression)

    def _unexplained(self, variance: Floats, explained: Floats | float) -> Floats:
        """The standard deviation of a row's score, given its scores in earlier epochs."""
        floor = _JITTER * variance + self._loss.blur**2 + 1e-300
        return np.sqrt(np.maximum(variance - explained, 0) + floor)

    def _record(self, epoch: int, own: np.ndarray, center: Floats, spread: Floats) -> None:
        pulls = self._loss.pull(center + spread * self._normals[epoch, own])
        self._pushes[epoch][:, own] = self._rates[epoch, own] * pulls
        self._inverse[epoch, epoch][:, own] = 1 / spread

    def _averages(
        self, epoch: int, now: int, center: Floats, novel: Floats, regression: Floats
    ) -> Averages:
        # Only scores under the loss's reach pull, so draw from those and weight by their chance.
        limits = (self._loss.reach - center) / novel
        near = np.nonzero(~(limits < -7))  # the rest, most rows of wide data, have no pull
        limit, middle, spread = np.minimum(limits[near], 30), center[near], novel[near]
        chance = ndtr(limit)
        z = ndtri(chance * self._uniforms[epoch, near[1]])
        pull, weighted, slope = np.zeros((3, *center.shape))
        pull[near] = drawn = self._loss.pull(middle + spread * z)
        weighted[near] = chance * drawn
        # Stein's lemma gives derivatives as correlations with the scores, so any loss will do. That
        # of a constant pull is known, which leaves only the difference from it to the points.
        usual = self._loss.pull(middle + spread * np.minimum(limit - 0.5, 0))
        density = np.exp(-0.5 * limit**2) / _ROOT_2_PI
        slope[near] = (chance * (drawn - usual) * z - usual * density) / spread
        mean = weighted.mean(axis=1, keepdims=True)

        classes, count = center.shape
        places = (self._visits[:epoch, None] + (now + 1) * np.arange(classes)[:, None]).ravel()
        curvature, products = (
            np.bincount(places, values.ravel(), classes * (now + 1)).reshape(classes, -1)
            for values in (
                regression * slope - self._whitened * (weighted - mean),
                self._pushes[:epoch] * weighted,
            )
        )
        curvature[:, now], products[:, now] = -slope.sum(axis=1), np.vecdot(weighted, pull)
        return Averages(mean[:, 0], curvature / count, products / count)

"""The mean-field equations of SGD for two classes, solved forward in time, slice by slice."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from theory._distribution import SIGNS, Floats
from theory._dynamics.losses import Loss
from theory._dynamics.training import Slices, Training
from theory._dynamics.two_class import fluctuations, weights
from theory._dynamics.two_class.rows import Averages, Rows, unseen_averages
from theory._dynamics.two_class.weights import Kinds

# Finite-difference steps in the four unknowns: each class's mean margin and its spread.
_NUDGE = 1e-5
_NUDGES = _NUDGE * np.vstack([np.zeros(4), np.eye(4)]).reshape(5, 2, 2).swapaxes(0, 1)[:, :, None]


class _SliceEnd(NamedTuple):
    margins: Floats
    variances: Floats
    intercept: Floats
    force: Floats
    weights: weights.Outcome
    fluctuations: fluctuations.Outcome


class Solution:
    """Solves two-class SGD's equations: each class's margin mean and variance, and the intercept.

    The arrays' axes are time, distribution and class. A distribution whose equations cannot be
    solved has NaN from then on.
    """

    def __init__(
        self, kinds: Kinds, training: Training, loss: Loss, slices: Slices, rows: int
    ) -> None:
        self.kinds, self.training, self.loss, self.slices = kinds, training, loss, slices
        moments, cells = len(slices.edges), len(kinds.shares)
        self.margins, self.variances, self._forces = np.zeros((3, moments, cells, 2))
        self.intercept = np.zeros((moments, cells))
        self.between_runs = np.zeros((moments, cells, 2, 2))  # the mean margins' covariance
        self._weights = weights.Weights(kinds, moments)
        self._fluctuations = fluctuations.Fluctuations(kinds, training.intercept_rate, moments)
        self.lever = self._fluctuations.lever
        if training.epochs > 1:
            self._rows = Rows(loss, slices, training.n, training.epochs, 2 * cells, rows)
        with np.errstate(all="ignore"):
            for now in range(moments - 1):
                self._advance(now)

    def _advance(self, now: int) -> None:
        """Advance the equations over one interval of SGD steps, by an implicit time step.

        The gradient of rows not trained on before is solved for; the effect of earlier epochs is
        held fixed.
        """
        size, rate = self.slices.sizes[now], self.slices.rates[now]
        weight = size * rate * self.kinds.shares
        noise_step = self.slices.squares[now] / rate if rate else 0.0
        start = np.array([self.margins[now], np.sqrt(self.variances[now])])
        moved = bool(self.slices.rates[:now].any())
        if moved:
            new = unseen_averages(self.loss, *(start[:, None] + _NUDGES * start[1]))
        else:
            pull = self.loss.pull(start[0])
            new = np.array([pull, 0 * pull, pull**2])[:, None]
        activity, fixed = self._begin(now, weight, new[:, 0])

        def end(averages: Floats) -> _SliceEnd:
            force, curvature, square = weight * (activity * averages + fixed[:, None])
            square = noise_step * np.maximum(square, 0)
            decay, noise = np.einsum("aicy,cky->aick", [curvature, square], self.kinds.variances)
            decay += size * rate * self.training.alpha
            ours = self._weights.outcome(size, force, decay / size, noise)
            pushes = square[..., None] * np.eye(2) - force[..., None] * force[..., None, :] / size
            runs = self._fluctuations.outcome(curvature, decay, pushes, ours.added)
            intercept = self.intercept[now] + self.training.intercept_rate * force @ SIGNS
            margins = ours.margins + intercept[..., None] * SIGNS
            variances = ours.variances + np.maximum(np.einsum("icyy->icy", runs.covariance), 0)
            return _SliceEnd(margins, variances, intercept, force, ours, runs)

        if size > 1 and moved:
            curvature = weight * activity * new[1, 0]
            stiffness = np.einsum("cy,cky->ck", curvature, self.kinds.variances).max(axis=1)
            stiffness += np.einsum("cy,cyy->c", curvature, self.lever)
            late = (1 - 1 / size) * _mean_progress(stiffness)
            new = _solve_implicit_step(self.loss, end, start, new, late[:, None])
        last = end(new[:, :1])
        self._weights.end(last.weights)
        self._fluctuations.end(last.fluctuations)
        self.margins[now + 1], self.variances[now + 1] = last.margins[0], last.variances[0]
        self._forces[now], self.intercept[now + 1] = last.force[0], last.intercept[0]
        self.between_runs[now + 1] = last.fluctuations.covariance[0]

    def _begin(self, now: int, weight: Floats, new: Floats) -> tuple[Floats, Floats]:
        """Compute how training on the same rows in earlier epochs alters SGD's mean gradient `now`.

        Returns `activity` and `fixed`: gradient averages over training rows are `activity` times
        those over new rows, plus `fixed`.
        """
        activity, fixed = np.ones_like(weight), np.zeros_like(new)
        curvature, products = np.zeros((2, *weight.shape, now + 1))
        pushes = np.zeros((now + 1, *self.lever.shape))
        if seen := self._revisit_averages(now):
            activity = np.clip(seen.pull / (new[0] + 1e-300), 0, 1)
            fixed[::2] = [seen.pull, seen.products[..., now]] - activity * new[::2]
            curvature, products = (weight[..., None] * part for part in seen[1:])
            curvature[..., now] -= weight * activity * new[1]
            products[..., now] = 0
            # Every epoch has the same n rows, so their pushes covary by less than their product.
            epoch_of = self.slices.edges // self.training.n
            before = np.searchsorted(epoch_of, epoch_of[now])
            pushes = np.moveaxis(products, -1, 0)[..., None] * np.eye(2)
            force = (weight * seen.pull)[..., None] / self.training.n
            pushes[:before] -= force * self._forces[:before, :, None]
        memory, noise = self.kinds.variances @ curvature, self.kinds.variances @ products
        self._weights.begin(now, memory, noise)
        self._fluctuations.begin(now, curvature, memory, pushes, noise)
        return activity, fixed

    def _revisit_averages(self, now: int) -> Averages | None:
        epoch, margins = self.slices.edges[now] // self.training.n, self.margins[now].ravel()
        if not epoch:
            if self.training.epochs > 1:
                self._rows.first_visit(now, margins, self.variances[now].ravel())
            return None
        parts = np.add(self._weights.of_scores(now), self._fluctuations.of_scores(now))
        seen = self._rows.visit(epoch, now, margins, *parts.reshape(2, -1, now + 1))
        return Averages(*(part.reshape(-1, 2, *part.shape[1:]) for part in seen))


def _solve_implicit_step(
    loss: Loss, end: Callable[[Floats], _SliceEnd], start: Floats, averages: Floats, late: Floats
) -> Floats:
    """Take an implicit time step: find the gradient averages that agree with the weights they give.

    They are taken the fraction `late` of the way through the slice, and found by Newton's method.
    """
    state = start
    for _ in range(60):
        margins, variances, *_ = end(averages)
        spreads = np.sqrt(late * variances + (1 - late) * start[1] ** 2)
        target = np.array([late * margins + (1 - late) * start[0], spreads])
        misses = (state[:, None] - target) / state[1] + _NUDGES
        misses = misses.transpose(2, 0, 3, 1).reshape(-1, 4, 5)
        lost = ~(np.abs(misses).max(axis=(1, 2)) < 1e8)
        misses[lost] = np.eye(4, 5, 1)
        step = np.linalg.solve(misses[..., 1:] - misses[..., :1], -misses[..., :1])[..., 0]
        move = _NUDGE * step.reshape(-1, 2, 2).swapaxes(0, 1)
        # The tail changes fastest far from the boundary, until no row of the class pulls at all.
        felt = np.abs(move[0]) * (1 + np.abs(state[0] / state[1])) * (averages[0, 0] > 1e-9)
        length = np.maximum(felt / 3, 2 * np.abs(move[1])).max(axis=1, keepdims=True)
        if (length < 0.1).all():
            break
        state = np.where(length < 0.1, state, state + move * state[1] / np.maximum(1, length))
        averages = unseen_averages(loss, *(state[:, None] + _NUDGES * state[1]))
    changes = np.einsum("aicy,ci->acy", averages[:, 1:] - averages[:, :1], step)
    return np.where(lost[:, None] | (length >= 0.1), np.nan, averages[:, 0] + changes)[:, None]


def _mean_progress(stiffness: Floats) -> Floats:
    """The mean of (1 - exp(-s t)) / (1 - exp(-s)) over t from 0 to 1, where s is `stiffness`."""
    stiffness = np.maximum(stiffness, 1e-3)
    return -1 / np.expm1(-stiffness) - 1 / stiffness

"""Averages of the loss's gradient over sampled training rows, allowing for their earlier visits.

Rows come in cohorts, whose members are visited in the same slice of each epoch and so share the
covariance of their scores. Arrays have the axes component, cohort, output and row. An axis over
earlier visits or slices holds every output of each.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from theory._dynamics.training import Slices, Training
from theory._matrices import extend_factor
from theory._mixture import Floats
from theory._quadrature import normal_points

_JITTER = 1e-3
_NOISE_ROWS = 96  # of each cohort are enough to draw the noise of the mean gradient


class Gradient(NamedTuple):
    """Statistics of f, minus the loss's derivative, over the rows used in one interval of steps.

    Each array has a first axis for the mixture's components.
    """

    mean: Floats  # F
    curvature: Floats  # Gamma: minus its response to the scores at each slice so far
    covariance: Floats  # U: the covariance of its noise with that of each slice so far
    noise: Floats  # draws of that noise, one for each sampled run
    count_noise: Floats  # the same draws for a pull of 1
    active: float  # the effective number of rows that pull in one batch


class Cohorts(NamedTuple):
    """Which sampled rows are used in each slice (an interval of training steps).

    Rows come in cohorts that are always used together. Slice s takes the cohorts at places
    `starts[s]` to `stops[s]` of its epoch's order.
    """

    starts: np.ndarray
    stops: np.ndarray
    total: int
    usual: int  # the number in a slice of the usual size

    @classmethod
    def of(cls, training: Training, slices: Slices, usual: int, per_epoch: int) -> "Cohorts":
        """Assign groups of sampled training rows to intervals of SGD steps, by their length."""
        full, short = divmod(training.n, training.batch_size)
        ratio = short / training.batch_size * min(1, per_epoch / full)
        if full == 1 and not short:
            usual = 1
        # The rows of a short batch leave larger marks, so their share must come out nearly right.
        if short and full <= per_epoch:
            usual = max(usual, int(6 / 7 / ratio))
            while abs(round(usual * ratio) - usual * ratio) > usual * ratio / 6:
                usual += 1
        in_full = usual * min(full, per_epoch)
        total, first = in_full + round(usual * ratio), slices.edges[:-1] % training.epoch_steps
        last = first + slices.sizes
        starts, stops = (np.round(at / full * in_full).astype(int) for at in (first, last))
        return cls(starts, np.where(last == training.epoch_steps, total, stops), total, usual)


class Rows:
    """A Monte Carlo sample of training rows, which tracks their scores and gradients under SGD."""

    def __init__(
        self,
        training: Training,
        slices: Slices,
        cohorts: Cohorts,
        shares: Floats,
        pull: Callable[[np.ndarray], np.ndarray],
        shape: tuple[int, int, int],
        rng: np.random.Generator,
    ) -> None:
        """Draw the sample of training rows over which SGD's gradient is averaged.

        `shape` is (classifier outputs, rows sampled per mixture component and time step, runs).
        """
        outputs, rows, runs = shape
        self._training, self._cohorts, self._pull, self._rng = training, cohorts, pull, rng
        self._shares, self._size = shares, max(16, rows // cohorts.usual)
        self._epochs = slices.edges[:-1] // training.epoch_steps
        self._counts = np.diff(training.rows_before(slices.edges))
        # With an optimizer, U is factorized, and this keeps it a Gram matrix despite rounding.
        density = (cohorts.stops - cohorts.starts) / self._counts
        self._density = np.sqrt(density) if training.optimizer else np.ones(len(density))
        self._orders = rng.permuted(np.tile(np.arange(cohorts.total), (training.epochs, 1)), axis=1)
        self._visits = np.zeros((cohorts.total, training.epochs), int)
        lead, width = (len(shares), cohorts.total), (training.epochs - 1) * outputs
        self._inverse = np.zeros((*lead, width, width))
        self._normals, self._pulls = np.zeros((2, *lead, width, self._size), np.float32)
        self._signs = self._draw_signs((*lead, runs))
        self._mixing = rng.standard_normal((min(self._size, _NOISE_ROWS), runs), np.float32)
        self._mixing /= np.sqrt((self._mixing**2).sum(axis=0))

    def visit(
        self, now: int, means: Floats, covariance: Floats, response: Floats, growth: float
    ) -> Gradient:
        """Average the loss's gradient over the rows used in interval `now`, and record their use.

        `covariance` and `response` are those of an unseen row's scores with each slice so far. The
        scores are expected to be `growth` times as large in the middle of the slice.
        """
        epoch, (components, outputs) = self._epochs[now], means.shape
        chosen, own = self._choose(now)
        past, width = self._visits[chosen, :epoch], epoch * outputs
        columns = (past[..., None] * outputs + np.arange(outputs)).reshape(len(chosen), width)
        inverse = self._inverse[:, _as_index(chosen), :width, :width]
        normals, pulls = (a[:, _as_index(chosen), :width] for a in (self._normals, self._pulls))
        cross, present = covariance[..., columns].swapaxes(1, 2), covariance[:, None, :, -outputs:]
        factor = extend_factor(inverse, cross, present, _JITTER)
        per_row = 1 / self._counts[columns // outputs][:, None]
        marks = (response[..., columns].swapaxes(1, 2) * per_row).astype(np.float32) @ pulls

        z = self._draw_normals((components, len(chosen), outputs, self._size))
        fresh = factor.own.astype(np.float32) @ z
        scores = factor.line.astype(np.float32) @ normals + fresh
        scores += marks + means[:, None, :, None].astype(np.float32)
        pull, mirrored = self._pull(growth * scores), self._pull(growth * (scores - 2 * fresh))
        if epoch + 1 < self._training.epochs:
            mine, here = chosen[own], slice(width, width + outputs)
            self._visits[mine, epoch] = now
            self._inverse[:, mine, here, : width + outputs] = factor.inverse_line[:, own]
            self._normals[:, mine, here], self._pulls[:, mine, here] = z[:, own], pull[:, own]

        # Stein's lemma gives derivatives as correlations with the normals, so any loss will do.
        # Mirroring the new normals separates their effect from that of the earlier ones.
        slope = ((pull - mirrored) @ z.mT / 2) @ factor.own_inverse
        even = (pull + mirrored) / 2
        even -= even.mean(axis=-1, keepdims=True)
        slopes = (even @ normals.mT) @ inverse * (1 + 1 / self._size) - slope @ factor.regression
        products = pull @ pulls.mT * per_row
        products *= self._density[now] / self._density[columns // outputs][:, None]
        lines = np.zeros((2, components, outputs, (now + 1) * outputs))
        for cohort, where in enumerate(columns):
            lines[..., where] += [-slopes[:, cohort], products[:, cohort]]
        lines[0, ..., -outputs:] = -slope.sum(axis=1)
        lines[1, ..., -outputs:] = (pull @ pull.mT).sum(axis=1, dtype=float) / self._counts[now]
        lines *= self._shares[:, None, None] / (len(chosen) * self._size)
        mean = self._shares[:, None] * pull.mean(axis=(1, 3), dtype=float)
        noise, count_noise = self._draw_noise(now, chosen, own, pull)
        return Gradient(mean, lines[0], lines[1], noise, count_noise, self._active(pull))

    def _choose(self, now: int) -> tuple[np.ndarray, slice]:
        """Pick the groups of sampled rows that estimate the gradient in SGD's interval `now`.

        Also returns which of them are trained on: a short interval borrows its neighbors' rows.
        """
        starts, stops, total, usual = self._cohorts
        count = max(stops[now] - starts[now], 1 if self._training.optimizer else usual)
        first = min(starts[now], total - count)
        chosen = self._orders[self._epochs[now], first : first + count]
        return chosen, slice(starts[now] - first, stops[now] - first)

    def _draw_normals(self, shape: tuple[int, int, int, int]) -> np.ndarray:
        """Quasi-random standard normals for each component's sampled rows, in a random order."""
        components, cohorts, outputs, size = shape
        points = normal_points(cohorts * size, outputs)[::-1].astype(np.float32)
        drawn = np.array(
            [points.take(self._rng.permutation(cohorts * size), 1) for _ in range(components)]
        )
        drawn *= self._draw_signs((components, outputs, 1))
        return drawn.reshape(components, outputs, cohorts, size).swapaxes(1, 2)

    def _draw_signs(self, shape: tuple[int, ...]) -> np.ndarray:
        return 2 * self._rng.integers(2, size=shape, dtype=np.int8) - 1

    def _draw_noise(
        self, now: int, chosen: np.ndarray, own: slice, pull: np.ndarray
    ) -> tuple[Floats, Floats]:
        """Draw the minibatch gradient's noise for each sampled run, as a random sum of rows' terms.

        A row keeps its coefficient in every epoch, since every epoch has the same rows.
        """
        signs = self._draw_signs((len(pull), len(chosen), self._signs.shape[-1]))
        signs[:, own] = self._signs[:, chosen[own]]
        scale = np.sqrt(self._shares / (self._counts[now] * len(chosen)))[:, None]
        sums = (pull[..., : len(self._mixing)] @ self._mixing * signs[:, :, None]).sum(axis=1)
        return scale[:, None] * sums, scale * signs.sum(axis=1) * self._mixing.sum(axis=0)

    def _active(self, pull: np.ndarray) -> float:
        """The effective number of rows in a batch whose gradient is not negligible."""
        squares = np.einsum("cjkm,cjkm->cjm", pull, pull).reshape(len(pull), -1).astype(float)
        second, fourth = (
            self._shares @ squares.mean(axis=1),
            self._shares @ (squares**2).mean(axis=1),
        )
        return self._training.batch_size * second**2 / (fourth + 1e-300)


def _as_index(cohorts: np.ndarray) -> np.ndarray | slice:
    """Turn an array of one index into a slice, to avoid a copy; return others unchanged."""
    return slice(cohorts[0], cohorts[0] + 1) if len(cohorts) == 1 else cohorts

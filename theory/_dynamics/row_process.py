"""The rows' half of the mean-field equations: averages of the loss's gradient over sampled rows.

A row's residual is f = -loss'(h), at its scores h. If the row was visited at the times t_l, in
batches of k, then in component c

    h(t) = m_c(t) + xi(t) + sum_l R_c(t, t_l) f_l / k          xi ~ N(0, C_c)

`RowProcess` draws such rows, and returns what the weights need:

    F_c(t) = p_c E[f(t)]                  Gamma_c(t, u) = -p_c E[df(t) / dxi(u)]
    U_c(t, u) = p_c E[f(t) f(u)' 1(the row was in batch u)] / k

The members of a cohort are visited in the same slices, and so share the Cholesky factor of C_c.
Arrays have the axes distribution, component, cohort, output and row. An axis over earlier visits or
slices holds every output of each. All distributions use the same random numbers, so that a
prediction does not depend on which others are solved beside it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from theory._checks import Mistake
from theory._distribution import Mixture
from theory._dynamics.discretization import Resolution, Training
from theory._numerics import Floats, extend_cholesky, normal_points

_JITTER = 1e-3
_NOISE_ROWS = 96  # of each cohort are enough to draw the noise of the mean gradient


class MarginLoss(NamedTuple):
    """A loss of the margin, given by its residual: minus its derivative."""

    residual: Callable[[Any], Any]
    curvature: float = 0  # the largest second derivative if the residual is unbounded, and else 0


# Margins are often in the thousands. Clipping them avoids overflow and subnormal numbers, which are
# very slow.
_LOSSES = {
    "logistic": MarginLoss(lambda margin: 1 / (1 + np.exp(margin.clip(-40, 30)))),
    "hinge": MarginLoss(lambda margin: margin <= 1),
    "perceptron": MarginLoss(lambda margin: margin <= 0),
    "modified_huber": MarginLoss(lambda margin: np.clip(2 - 2 * margin, 0, 4)),
    "squared_hinge": MarginLoss(lambda margin: np.maximum(2 - 2 * margin, 0), 2),
}


def differentiate_loss(training: Training) -> MarginLoss:
    """Look up a named loss, or tabulate a function's derivative: by default, its left one."""
    loss = training.loss
    if not callable(loss):
        if loss not in _LOSSES:
            raise Mistake(
                f"loss must be a function of the margin or one of {list(_LOSSES)}; got {loss!r}."
            )
        return _LOSSES[loss]
    margins = np.sinh(np.linspace(-30, 30, 24_001)) / 10
    nudge = 1e-7 * np.maximum(np.abs(margins), 1)
    with np.errstate(all="ignore"):
        left, here = (np.asarray(loss(at), float) for at in (margins - nudge, margins))
        slopes = training.slope(margins) if training.slope else (here - left) / nudge
        residuals = np.clip(np.nan_to_num(-slopes, nan=1e12), -1e12, 1e12)
    usual = np.abs(residuals[np.abs(margins) < 3]).max()
    residuals[np.abs(residuals) < 1e-13 * usual] = 0  # which would be subnormal once squared
    curvature = np.abs(np.diff(residuals) / np.diff(margins))[np.abs(margins[1:]) < 10].max()
    unbounded = np.abs(residuals).max() >= 100 * usual
    return MarginLoss(partial(np.interp, xp=margins, fp=residuals), unbounded * curvature)


def build_residual(
    mixture: Mixture, loss: MarginLoss, softmax: bool
) -> Callable[[np.ndarray], np.ndarray]:
    """Build the function from the scores of a mixture's sampled rows to their residuals."""
    targets = np.eye(len(mixture.classes), dtype=np.float32)[mixture._labels, -mixture._outputs :]
    targets = targets[:, None, :, None]
    signs = 2 * targets - 1

    def by_softmax(scores: np.ndarray) -> np.ndarray:
        odds = np.exp(np.maximum(scores - scores.max(axis=-2, keepdims=True), -30))
        return targets - odds / odds.sum(axis=-2, keepdims=True)

    def against_the_rest(scores: np.ndarray) -> np.ndarray:
        return signs * loss.residual(signs * scores).astype(np.float32, copy=False)

    return by_softmax if softmax and mixture._outputs > 1 else against_the_rest


class RowAverages(NamedTuple):
    """Statistics of the residuals in one slice, by distribution and component."""

    mean: Floats  # F
    curvature: Floats  # Gamma, with each slice so far
    covariance: Floats  # U, with each slice so far
    noise: Floats  # draws with the covariance U, one for each sampled run
    count_noise: Floats  # the same draws for a residual of 1, summed over the components
    active: Floats  # the effective number of rows of a batch that have a gradient


class RowProcess:
    """A sample of training rows, which remembers their scores and residuals at each visit."""

    def __init__(
        self,
        shares: Floats,
        outputs: int,
        residual: Callable[[np.ndarray], np.ndarray],
        training: Training,
        resolution: Resolution,
        rng: np.random.Generator,
    ) -> None:
        self._shares, self._residual, self._training, self._rng = shares, residual, training, rng
        self._cohorts = starts, stops, total, _, size = resolution.cohorts
        self._epochs, within = np.divmod(resolution.slices.edges, training.epoch_steps)
        self._counts = np.diff(self._epochs * training.n + within * training.batch_size)
        # With an optimizer, U is factorized, and this keeps it a Gram matrix despite rounding.
        density = (stops - starts) / self._counts
        self._density = np.sqrt(density) if training.optimizer else np.ones(len(density))
        self._orders = rng.permuted(np.tile(np.arange(total), (training.epochs, 1)), axis=1)
        self._visits = np.zeros((total, training.epochs), int)
        shape = (*shares.shape, total, (training.epochs - 1) * outputs)
        self._inverse = np.zeros((*shape, shape[-1]))  # of the Cholesky factor of C
        self._residuals = np.zeros((*shape, size), np.float32)
        self._normals = np.zeros_like(self._residuals[0])
        self._signs = self._draw_signs(shares.shape[1], total, resolution.runs)
        self._mixing = rng.standard_normal((min(size, _NOISE_ROWS), resolution.runs), np.float32)
        self._mixing /= np.sqrt((self._mixing**2).sum(axis=0))

    def visit(
        self, now: int, means: Floats, covariance: Floats, response: Floats, growth: Floats
    ) -> RowAverages:
        """Average over the rows of slice `now`, and record their visit.

        `means` is m; `covariance` and `response` are C and R, with each slice so far. The scores
        are expected to be `growth` times as large in the middle of the slice as at its start.
        """
        epoch, outputs, size = self._epochs[now], means.shape[-1], self._cohorts.size
        chosen, own = self._choose_cohorts(now)
        width, earlier = epoch * outputs, self._visits[chosen, :epoch].repeat(outputs, axis=1)
        columns = earlier * outputs + np.arange(width) % outputs
        # Full batches have one cohort and long histories, which a slice spares copying.
        index = chosen if len(chosen) > 1 else slice(chosen[0], chosen[0] + 1)
        inverse = self._inverse[:, :, index, :width, :width]
        normals, residuals = (a[..., index, :width, :] for a in (self._normals, self._residuals))

        cross, response = (a[..., columns].swapaxes(2, 3) for a in (covariance, response))
        factor = extend_cholesky(inverse, cross, covariance[:, :, None, :, -outputs:], _JITTER)
        per_row, z = 1 / self._counts[earlier][:, None], self._draw_normals(len(chosen), outputs)

        def combine(coefficients: Floats, samples: np.ndarray) -> np.ndarray:
            grown = (coefficients.T * growth).T.astype(np.float32)
            # NumPy's matrix product is slow for a sum of one term, and fastest for any more.
            return grown * samples if grown.shape[-1] == 1 else grown @ samples

        center = (means.T * growth).T[:, :, None, :, None].astype(np.float32)
        if epoch:
            center = center + combine(factor.earlier, normals)
            center += combine(response * per_row, residuals)
        fresh = combine(factor.own, z)
        residual, mirrored = self._residual(center + fresh), self._residual(center - fresh)
        if epoch + 1 < self._training.epochs:
            mine, here = chosen[own], slice(width, width + outputs)
            self._visits[mine, epoch] = now
            self._inverse[:, :, mine, here, : here.stop] = factor.inverse[:, :, own]
            self._normals[:, mine, here] = z[:, own]
            self._residuals[:, :, mine, here] = residual[:, :, own]

        # Stein's lemma gives derivatives as correlations with the normals, so any loss will do.
        # Mirroring the new normals separates their effect from that of the earlier ones.
        slope = ((residual - mirrored) @ z.mT / 2) @ factor.own_inverse
        even = residual + mirrored
        even -= even.mean(axis=-1, keepdims=True)
        slopes = (even @ normals.mT) @ inverse * (1 + 1 / size) / 2 - slope @ factor.regression
        products = residual @ residuals.mT * per_row
        products *= self._density[now] / self._density[earlier][:, None]
        # Each cohort's terms belong to the slices of its own earlier visits.
        terms, sums = np.array([-slopes, products]), np.zeros((2, *covariance.shape))
        for cohort, where in enumerate(columns):
            sums[..., where] += terms[:, :, :, cohort]
        sums[0, ..., -outputs:] = -slope.sum(axis=2)
        sums[1, ..., -outputs:] = (residual @ residual.mT).sum(axis=2) / self._counts[now]
        sums *= self._shares[..., None, None] / (len(chosen) * size)
        mean = self._shares[..., None] * residual.mean(axis=-1).mean(axis=2, dtype=float)
        noise = self._draw_noise(now, chosen, own, residual)
        return RowAverages(mean, sums[0], sums[1], *noise, self._count_active(residual))

    def _choose_cohorts(self, now: int) -> tuple[np.ndarray, slice]:
        """Choose the cohorts to average over, and say which of them this slice trains on.

        A short slice has too few of its own for an average, and borrows its neighbors'.
        """
        starts, stops, total, usual, _ = self._cohorts
        count = max(stops[now] - starts[now], 1 if self._training.optimizer else usual)
        first = min(starts[now], total - count)
        chosen = self._orders[self._epochs[now], first : first + count]
        return chosen, slice(starts[now] - first, stops[now] - first)

    def _draw_normals(self, cohorts: int, outputs: int) -> np.ndarray:
        """Give each component's rows quasi-random standard normals, in a random order."""
        components, rows = self._shares.shape[1], cohorts * self._cohorts.size
        points = normal_points(rows, outputs)[::-1].astype(np.float32)
        drawn = np.array([points.take(self._rng.permutation(rows), 1) for _ in range(components)])
        drawn *= self._draw_signs(components, outputs, 1)
        return drawn.reshape(components, outputs, cohorts, -1).swapaxes(1, 2)

    def _draw_signs(self, *shape: int) -> np.ndarray:
        return 2 * self._rng.integers(2, size=shape, dtype=np.int8) - 1

    def _draw_noise(
        self, now: int, chosen: np.ndarray, own: slice, residual: np.ndarray
    ) -> tuple[Floats, Floats]:
        """Draw the noise of the slice's gradient in each sampled run, as a random sum over rows.

        A row keeps its coefficient in every epoch, since every epoch has the same rows.
        """
        signs = self._draw_signs(*self._signs[:, chosen].shape).astype(np.float32)
        signs[:, own] = self._signs[:, chosen[own]]
        scale = np.sqrt(self._shares / (self._counts[now] * len(chosen)))
        sums = residual[..., : len(self._mixing)].reshape(-1, len(self._mixing)) @ self._mixing
        sums = np.einsum("dcjkr,cjr->dckr", sums.reshape(*residual.shape[:-1], -1), signs)
        return scale[..., None, None] * sums, scale @ signs.sum(axis=1) * self._mixing.sum(axis=0)

    def _count_active(self, residual: np.ndarray) -> Floats:
        """Estimate how many rows of a batch have a gradient, as k E[f^2]^2 / E[f^4]."""
        if self._training.is_plain_sgd:  # for which no limit depends on it
            return np.ones(len(residual))
        squares = np.einsum("...km,...km->...m", residual, residual)
        squares = squares.reshape(*self._shares.shape, -1).astype(float)
        second, fourth = np.vecdot(
            [squares.sum(axis=-1), np.vecdot(squares, squares)], self._shares
        )
        return self._training.batch_size * second**2 / (fourth * squares.shape[-1] + 1e-300)

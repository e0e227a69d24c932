"""The weights' half of the mean-field equations: how each block's weights follow the gradient.

Given the rows' averages F, Gamma and U, a weight of feature j descends along

    d_j(t) = sum_c F_c(t) mu_cj - sum_u D_j(t, u) w_j(u) + eta_j(t) - alpha w_j(t)
    D_j = sum_c var_cj Gamma_c            Cov(eta_j) = sum_c var_cj U_c

The first term is the drive, D is the memory kernel and eta is normal noise. The rows need the
weight's mean, its covariance over time, and its response G_j(t, u) to d_j(u). Plain steps are
linear in d, and `LinearWeights` solves them exactly; `SampledWeights` runs any other optimizer on
samples. `MeanWeights` follows each block's mean weight, which differs between runs.

Arrays have the axes distribution, block, output and time. The axis of time holds every output of
each slice, and the last block is the intercept.
"""

from typing import NamedTuple

import numpy as np

from theory._distribution import Blocks
from theory._dynamics.discretization import Resolution, Slices, Training
from theory._dynamics.row_process import RowAverages
from theory._numerics import Floats, extend_cholesky, mix, sum_small_steps

_JITTER = 1e-4


class WeightMoments(NamedTuple):
    """Statistics of one weight of each block, at the end of a slice."""

    response: Floats  # G, to the descent direction in each slice so far
    covariance: Floats  # with the same weight at each edge so far
    mean: Floats | None = None  # if it does not follow from the response


class LinearWeights:
    """Solves for a weight's response and covariance under plain gradient steps.

    They depend only on the feature's variances, so blocks of equal variances are solved once.
    """

    saturation = 0.0

    def __init__(self, blocks: Blocks, outputs: int, training: Training, slices: Slices) -> None:
        self._variances, self._kind = np.unique(blocks.variances, axis=1, return_inverse=True)
        self._slices, self._eye = slices, np.eye(outputs)
        intercept = self._variances.sum(axis=-1)[..., None, None] == 0
        self._penalty = np.where(intercept, 0, training.alpha) * self._eye
        self._relative_rate = np.where(intercept, training.intercept_rate, 1) * self._eye
        width = len(slices.edges) * outputs
        self._response, self._noise = np.zeros((2, *self._variances.shape[:2], width, width))

    def advance(self, now: int, averages: RowAverages, drives: Floats) -> WeightMoments:
        """Extend G and the covariance of eta by one slice. Neither depends on the `drives`."""
        outputs, width = averages.curvature.shape[-2:]
        here = slice(width - outputs, width)
        size, rate, square = (part[now] for part in self._slices[1:])
        kernel, noise = (mix(self._variances, a) for a in (averages.curvature, averages.covariance))
        kernel[..., here] += self._penalty
        step = size * rate * self._relative_rate
        if size > 1 and rate:
            gain, boost = sum_small_steps(step @ kernel[..., here], size)
            step = step @ gain
            noise[..., here] = boost @ noise[..., here] @ boost * (square / rate**2)
        self._noise[..., here, :width], self._noise[..., :width, here] = noise, noise.mT
        past = self._response[..., : width + outputs, :width]
        response = past[..., here, :] - step @ (kernel @ past[..., :width, :])
        response[..., here] = step
        past[..., width:, :] = response
        covariance = response @ self._noise[..., :width, :width] @ past.mT
        return WeightMoments(response[:, self._kind], covariance[:, self._kind])


class SampledWeights:
    """Runs the optimizer itself on a sample of each block's weights, for a single distribution.

    The noise is eta = L z, and then G = E[w z'] L^-1. The normals z come in opposite pairs and are
    exactly uncorrelated, so a linear optimizer, such as momentum, has no sampling error.
    """

    saturation = 0.0

    def __init__(
        self, blocks: Blocks, outputs: int, training: Training, pairs: int, rng: np.random.Generator
    ) -> None:
        assert training.optimizer
        self._optimizer, self._state = training.optimizer, None
        (self._counts,), _, (self._variances,) = blocks
        count, width = len(self._counts), training.steps * outputs
        self._alpha = np.append(np.full(count - 1, training.alpha), 0)[:, None, None]
        normals = rng.standard_normal((width, pairs))
        factor = np.linalg.cholesky(normals @ normals.T / pairs)
        self._normals = (np.linalg.inv(factor) @ normals).astype(np.float32)
        self._inverse = np.zeros((count, width, width))  # of L
        self._means = np.zeros((count, width + outputs, 1))
        self._deviations = np.zeros((count, width + outputs, 2 * pairs), np.float32)
        self._weights = self._deviations[:, :outputs].copy()

    def advance(self, now: int, averages: RowAverages, drives: Floats) -> WeightMoments:
        """Take one step of the optimizer, and estimate the moments from the sample."""
        outputs, width = averages.curvature.shape[-2:]
        before, pairs, drives = width - outputs, self._normals.shape[1], drives[0]
        kernel, noise = (mix(self._variances, a[0]) for a in averages[1:3])
        noise += drives[:, before:, 1:] @ drives[..., 1:].mT / (drives.shape[-1] - 1)
        inverse = self._inverse[:, :width, :width]
        factor = extend_cholesky(
            inverse[:, :before, :before], noise[..., :before], noise[..., before:], _JITTER
        )
        inverse[:, before:] = factor.inverse
        coefficients = np.concatenate([factor.earlier, factor.own], axis=-1, dtype=np.float32)
        eta = (coefficients.reshape(-1, width) @ self._normals[:width]).reshape(-1, outputs, pairs)

        gradient = np.zeros_like(self._weights)
        gradient[:-1] = kernel[:-1].astype(np.float32) @ self._deviations[:-1, :width]
        gradient += kernel @ self._means[:, :width] - drives[:, before:, :1]
        gradient += self._alpha * self._weights - np.concatenate([eta, -eta], axis=-1)
        weights, state = self._optimizer(now, self._weights, gradient, self._state)
        if not now % (1 if now < 4 else 4 if now < 64 else 13):
            self.saturation = self._measure_saturation(now, gradient, weights)
        self._weights, self._state = weights, state

        mean = self._means[:, width : width + outputs]
        deviations = self._deviations[:, width : width + outputs]
        mean[:] = weights.mean(axis=-1, keepdims=True, dtype=float)
        deviations[:] = weights - mean
        odd = (deviations[..., :pairs] - deviations[..., pairs:]).reshape(-1, pairs)
        response = (odd @ self._normals[:width].T).reshape(-1, outputs, width) @ inverse
        products = np.zeros((len(mean), outputs, width + outputs))  # the intercept has no noise
        products[:-1] = deviations[:-1] @ self._deviations[:-1, : width + outputs].mT
        return WeightMoments(
            response[None] / (2 * pairs), products[None] / (2 * pairs), mean[..., 0]
        )

    def _measure_saturation(self, now: int, gradient: np.ndarray, usual: np.ndarray) -> float:
        """Measure how nonlinear an update is in its gradient: 0 for momentum, 1 for the sign."""
        idle, double = (
            self._optimizer(now, self._weights, a * gradient, self._state)[0] for a in (0, 2)
        )
        noise = self._counts * self._variances.mean(axis=1)
        first, second, size = (
            noise @ np.abs(a).sum(axis=(1, 2)) for a in (usual - idle, double - usual, usual)
        )
        return abs(first - second) / (max(first, second) + 1e-4 * size + 1e-300)


class MeanWeights:
    """Follows each block's mean weight, and the mean scores m, in the mean run and in single runs.

    One row moves every m_c, so a single run departs from the mean run. The departures obey the same
    equations, linearized, with the noise of the gradient as their drive. A last axis holds the mean
    run and then the departures of the sampled runs.
    """

    def __init__(
        self, blocks: Blocks, outputs: int, training: Training, resolution: Resolution
    ) -> None:
        self._blocks, self._slices, self._eye = blocks, resolution.slices, np.eye(outputs)
        (cells, count, components), runs = blocks.means.shape, resolution.runs
        width = len(self._slices.edges) * outputs
        self.means = np.zeros((cells, count, width))  # of the mean run
        self.scores = np.zeros((cells, components, width, 1 + runs))
        # `_totals` is the drive plus the block's mean of eta.
        self._drives, self._totals = np.zeros((2, cells, count, width, 1 + runs))
        # The present weights, and the present slice's noise in the drive and in the mean of eta.
        self._weights, self._noise, self._eta = np.zeros((3, cells, count, outputs, 1 + runs))
        self._other_runs = (np.arange(runs) + np.arange(1, count + 1)[:, None]) % runs
        features = np.arange(count) < count - 1
        self._penalty = training.alpha * features[:, None, None] * self._eye
        self._relative_rates = np.where(features, 1, training.intercept_rate + 1e-300)

    def drive(self, averages: RowAverages) -> Floats:
        """Compute the drive sum_c F_c mu_cj in the next slice; return it for every slice so far."""
        outputs, width = averages.curvature.shape[-2:]
        counts, means, variances = self._blocks
        # The number of rows is fixed, so more of one component means fewer of the others.
        noise = averages.noise - averages.mean[..., None] * averages.count_noise[:, None, None]
        self._noise[..., 1:] = mix(means, noise)
        residuals = -averages.curvature @ self.scores[:, :, :width]
        residuals[..., 0] = averages.mean
        self._drives[:, :, width - outputs : width] = mix(means, residuals) + self._noise
        # The features' own noise is independent of that, so each block takes another run's draws.
        eta = mix(np.sqrt(variances / counts[..., None]), averages.noise)
        for block, others in enumerate(self._other_runs):
            self._eta[:, block, :, 1:] = eta[:, block].take(others, axis=-1)
        return self._drives[:, :, :width]

    def advance(self, now: int, averages: RowAverages, moments: WeightMoments) -> None:
        """Advance the mean weights and scores over one slice, by linear response."""
        outputs, width = averages.curvature.shape[-2:]
        here, after = slice(width - outputs, width), slice(width, width + outputs)
        self._totals[:, :, here] = self._drives[:, :, here] + self._eta
        weights = moments.response @ self._totals[:, :, :width]
        if moments.mean is not None:
            weights[..., 0] = moments.mean
        if self._slices.sizes[now] > 1 and self._slices.rates[now]:
            # The response took the slice as one step. Replace that by the many small ones.
            undo = np.linalg.inv(moments.response[..., here] + 1e-200 * self._eye)
            direction = undo @ (weights - self._weights)
            change = self._step_implicitly(now, averages.curvature[..., here], direction)
            weights = self._weights + change
            self._totals[:, :, here] += undo @ change - direction
        self._weights, self.means[..., after] = weights, weights[..., 0]
        counts, means, _ = self._blocks
        self.scores[:, :, after] = mix(means.mT * counts[:, None], weights)

    def _step_implicitly(self, now: int, curvature: Floats, direction: Floats) -> Floats:
        """Compute the change of the mean weights over a slice of many steps.

        A single step of that length would overshoot, so the linearized descent is summed exactly.
        """
        (counts, means, variances), size = self._blocks, self._slices.sizes[now]
        rates = self._relative_rates * size * self._slices.rates[now]
        scale = np.sqrt(counts * rates)[..., None]  # in these units the Hessian is symmetric
        diagonal = rates[0] * (mix(variances, curvature) + self._penalty)
        gain, boost = sum_small_steps(Blocks.couple(scale * means, curvature, diagonal), size)
        noise, drift = (
            (scale[..., None] * a).reshape(*gain.shape[:2], -1)
            for a in (self._noise + self._eta, direction)
        )
        change = (gain @ (drift + boost @ noise - noise)).reshape(direction.shape)
        return change * np.sqrt(rates / counts)[..., None, None]

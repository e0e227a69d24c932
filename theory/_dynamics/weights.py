"""How one weight of each block of features responds to a gradient, and how far noise scatters it.

Plain steps are linear, and are solved exactly. Any other optimizer is run on sampled weights. In
both, an axis over slices holds every output of each, and the last block is the intercept.
"""

from typing import NamedTuple

import numpy as np

from theory._dynamics.rows import Gradient
from theory._dynamics.training import Slices, Training
from theory._matrices import extend_factor, mix, relax
from theory._mixture import Blocks, Floats

_JITTER = 1e-4


class Moment(NamedTuple):
    """Statistics of a typical weight of each block of features, after an interval of steps."""

    response: Floats  # G: to the gradient at each slice so far
    scatter: Floats  # its covariance with itself at each edge so far
    mean: Floats | None = None  # if it does not follow from the response


class PlainWeights:
    """Tracks a typical weight's linear response and covariance exactly, under plain gradient steps.

    Blocks of features with equal variances behave alike, and are solved once.
    """

    saturation = 0.0

    def __init__(self, blocks: Blocks, training: Training, slices: Slices, outputs: int) -> None:
        self._variances, self._kind = np.unique(blocks.variances, axis=0, return_inverse=True)
        self._slices, intercept = slices, self._variances.sum(axis=1)[:, None, None] == 0
        self._alpha = np.where(intercept, 0, training.alpha)
        self._rate = np.where(intercept, training.intercept_rate, 1)
        width = len(slices.edges) * outputs
        self._response, self._noise = np.zeros((2, len(self._variances), width, width))

    def advance(self, now: int, gradient: Gradient, pushes: Floats) -> Moment:
        """Update the weights' covariance and response to past gradients, over an interval of steps.

        `pushes` is ignored.
        """
        outputs, width = gradient.curvature.shape[1:]
        here, size, rate = slice(width - outputs, width), *(a[now] for a in self._slices[1:3])
        memory, noise = (mix(self._variances, a) for a in (gradient.curvature, gradient.covariance))
        memory[..., here] += self._alpha * np.eye(outputs)
        step, own_noise = size * rate * self._rate * np.eye(outputs), noise[..., here]
        if size > 1 and rate:
            gain, boost = relax(step @ memory[..., here], size)
            step = step @ gain
            own_noise[:] = boost @ own_noise @ boost * (self._slices.squares[now] / rate**2)
        self._noise[:, here, :width], self._noise[:, :width, here] = noise, noise.mT
        past = self._response[:, :width, :width]
        response = past[:, here] - step @ (memory @ past)
        response[..., here] = step
        self._response[:, width : width + outputs, :width] = response
        scatter = response @ self._noise[:, :width, :width]
        scatter = scatter @ self._response[:, : width + outputs, :width].mT
        return Moment(response[self._kind], scatter[self._kind])


class SampledWeights:
    """A random sample of each feature block's weights, advanced by the user's optimizer itself.

    Their noise comes in opposite pairs and is exactly uncorrelated where it should be, so a linear
    optimizer, such as momentum, has no sampling error.
    """

    def __init__(
        self, blocks: Blocks, training: Training, outputs: int, pairs: int, rng: np.random.Generator
    ) -> None:
        assert training.optimizer
        self._blocks, self._optimizer, self._state = blocks, training.optimizer, None
        self._alpha = np.append(np.full(len(blocks.counts) - 1, training.alpha), 0)[:, None, None]
        width = training.steps * outputs
        normals = rng.standard_normal((width, pairs))
        factor = np.linalg.cholesky(normals @ normals.T / pairs)
        self._normals = (np.linalg.inv(factor) @ normals).astype(np.float32)
        self._inverse = np.zeros((len(blocks.counts), width, width))
        self._means = np.zeros((len(blocks.counts), width + outputs, 1))
        self._deviations = np.zeros((len(blocks.counts), width + outputs, 2 * pairs), np.float32)
        self._weights = self._deviations[:, :outputs].copy()
        self.saturation = 0.0

    def advance(self, now: int, gradient: Gradient, pushes: Floats) -> Moment:
        """Run one optimizer step on the sampled weights, and estimate their statistics.

        `pushes` is the part of the gradient that comes from the features' means.
        """
        outputs, width = gradient.curvature.shape[1:]
        before, pairs = width - outputs, self._normals.shape[1]
        memory, noise = (mix(self._blocks.variances, a) for a in gradient[1:3])
        noise += pushes[:, -outputs:, 1:] @ pushes[..., 1:].mT / (pushes.shape[-1] - 1)
        inverse = self._inverse[:, :width, :width]
        factor = extend_factor(
            inverse[:, :before, :before], noise[..., :before], noise[..., before:], _JITTER
        )
        inverse[:, before:] = factor.inverse_line
        line = np.concatenate([factor.line, factor.own], axis=-1, dtype=np.float32)
        drawn = (line.reshape(-1, width) @ self._normals[:width]).reshape(-1, outputs, pairs)

        slope = np.zeros_like(self._weights)
        slope[:-1] = memory[:-1].astype(np.float32) @ self._deviations[:-1, :width]
        slope += memory @ self._means[:, :width] - pushes[:, before:, :1]
        slope += self._alpha * self._weights - np.concatenate([drawn, -drawn], axis=-1)
        weights, state = self._optimizer(now, self._weights, slope, self._state)
        if not now % (1 if now < 4 else 4 if now < 64 else 13):
            self.saturation = self._measure_saturation(now, slope, weights)
        self._weights, self._state = weights, state

        mean = self._weights.mean(axis=-1, keepdims=True, dtype=float)
        self._means[:, width : width + outputs] = mean
        self._deviations[:, width : width + outputs] = self._weights - mean
        deviations = self._deviations[:, width : width + outputs]
        odd = (deviations[..., :pairs] - deviations[..., pairs:]).reshape(-1, pairs)
        response = (odd @ self._normals[:width].T).reshape(-1, outputs, width) @ inverse
        scatter = np.zeros((len(mean), outputs, width + outputs))  # the intercept has no noise
        scatter[:-1] = deviations[:-1] @ self._deviations[:-1, : width + outputs].mT
        return Moment(response / (2 * pairs), scatter / (2 * pairs), mean[..., 0])

    def _measure_saturation(self, now: int, slope: np.ndarray, usual: np.ndarray) -> float:
        """How nonlinear an update is in its gradient: 0 for momentum, 1 for the sign."""
        idle, double = (
            self._optimizer(now, self._weights, a * slope, self._state)[0] for a in (0, 2)
        )
        noise = self._blocks.counts * self._blocks.variances.mean(axis=1)
        first, second = (
            noise @ np.abs(a - b).sum(axis=(1, 2)) for a, b in ((usual, idle), (double, usual))
        )
        rounding = 1e-4 * noise @ np.abs(usual).sum(axis=(1, 2)) + 1e-300
        return abs(first - second) / (max(first, second) + rounding)

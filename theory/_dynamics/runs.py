"""Each block's mean weight: in the mean run, and how far a sample of single runs depart from it.

The departures are linear in the noise of the gradient, and add to the variance of every row's
score. The last axis holds the mean run and then the departures.
"""

import numpy as np

from theory._dynamics.rows import Gradient
from theory._dynamics.training import Slices, Training
from theory._dynamics.weights import Moment
from theory._matrices import mix, relax
from theory._mixture import Blocks, Floats


class Runs:
    """Tracks each feature block's mean weight in training, and single runs' departures from it."""

    def __init__(
        self, blocks: Blocks, training: Training, slices: Slices, outputs: int, runs: int
    ) -> None:
        self._blocks, self._training, self._slices = blocks, training, slices
        (count, components), width = blocks.means.shape, len(slices.edges) * outputs
        self.means = np.zeros((count, width))  # of the mean run
        self.scores = np.zeros((components, width, 1 + runs))
        # The gradient along each block's mean; `_totals` adds the features' own noise.
        self._pushes, self._totals = np.zeros((2, count, width, 1 + runs))
        self._weights = self._noise = np.zeros((count, outputs, 1 + runs))

    def push(self, gradient: Gradient) -> Floats:
        """Compute and store the part of SGD's gradient that is due to the features' means.

        Returns that part for every interval of steps so far.
        """
        outputs, width = gradient.curvature.shape[1:]
        counts, means, variances = self._blocks
        # The number of rows is fixed, so more of one component means fewer of the others.
        noise = gradient.noise - gradient.mean[..., None] * gradient.count_noise.sum(axis=0)
        self._noise = np.insert(mix(means, noise), 0, 0, axis=-1)
        pulls = -gradient.curvature @ self.scores[:, :width]
        pulls[..., 0] = gradient.mean
        self._pushes[:, width - outputs : width] = mix(means, pulls) + self._noise
        # The features' own noise is independent of that, so each block takes another run's draws.
        own = mix(np.sqrt(variances / counts[:, None]), gradient.noise)
        others = (np.arange(own.shape[-1]) + np.arange(1, len(own) + 1)[:, None]) % own.shape[-1]
        self._own = np.insert(np.take_along_axis(own, others[:, None], axis=-1), 0, 0, axis=-1)
        return self._pushes[:, :width]

    def advance(self, now: int, gradient: Gradient, moment: Moment) -> None:
        """Update the mean weights and scores over one interval of steps, by linear response."""
        outputs, width = gradient.curvature.shape[1:]
        here, after = slice(width - outputs, width), slice(width, width + outputs)
        self._totals[:, here] = self._pushes[:, here] + self._own
        weights = moment.response @ self._totals[:, :width]
        if moment.mean is not None:
            weights[..., 0] = moment.mean
        if self._slices.sizes[now] > 1 and self._slices.rates[now]:
            # The response took the slice as one step. Replace that by the many small ones.
            undo = np.linalg.inv(moment.response[..., here] + 1e-200 * np.eye(outputs))
            drift = undo @ (weights - self._weights)
            change = self._relax(now, gradient.curvature[..., here], drift)
            weights = self._weights + change
            self._totals[:, here] += undo @ change - drift
        self._weights, self.means[:, after] = weights, weights[..., 0]
        self.scores[:, after] = mix(self._blocks.means.T * self._blocks.counts, weights)

    def _relax(self, now: int, curvature: Floats, drift: Floats) -> Floats:
        """The change of the mean weights over an interval of many SGD steps.

        A single step of that length would overshoot, so the linearized descent is summed exactly.
        """
        counts, means, variances = self._blocks
        (blocks, outputs, _), size = drift.shape, self._slices.sizes[now]
        rates = np.append(np.ones(blocks - 1), self._training.intercept_rate + 1e-300)
        rates *= size * self._slices.rates[now]
        scaled = means * np.sqrt(counts * rates)[:, None]
        own = rates[0] * (mix(variances, curvature) + self._training.alpha * np.eye(outputs))
        own[-1] = 0  # the intercept has no penalty
        gain, boost = relax(Blocks.couple(scaled, curvature, own), size)
        into = np.sqrt(counts * rates)[:, None, None]
        noise, drift = ((into * a).reshape(len(gain), -1) for a in (self._noise + self._own, drift))
        change = gain @ (drift + boost @ noise - noise)
        return change.reshape(blocks, outputs, -1) * np.sqrt(rates / counts)[:, None, None]

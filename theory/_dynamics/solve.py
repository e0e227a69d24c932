"""The mean-field equations of gradient descent on a mixture, solved forward in time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from theory._dynamics.losses import Loss
from theory._dynamics.resolution import Resolution
from theory._dynamics.rows import Gradient, Rows
from theory._dynamics.runs import Runs
from theory._dynamics.training import Training
from theory._dynamics.weights import Moment, PlainWeights, SampledWeights
from theory._matrices import mix
from theory._mixture import Blocks, Floats, Mixture


class History(NamedTuple):
    """Predicted score statistics after each interval of SGD steps, to check that theory applies."""

    step: np.ndarray
    means: Floats  # of a new row's scores, by component and output
    variances: Floats  # of those scores
    between_runs: Floats  # the part of `variances` that is the mean's, between runs
    active: Any  # the effective number of rows that have a gradient, in a batch
    saturation: Any  # how far the optimizer's step is from linear
    unevenness: Any  # the relative variance of `variances` between runs


class Solution:
    """Solves the equations of SGD: a test row's score mean and covariance throughout training."""

    def __init__(
        self, mixture: Mixture, training: Training, loss: Loss, resolution: Resolution
    ) -> None:
        slices, cohorts, count, runs, pairs, seed = resolution
        self._blocks = blocks = Blocks.of(mixture)
        self._outputs = outputs = mixture._outputs
        self._training, self._shares, self.slices = training, mixture._shares, slices
        pull, rng = _pull_of(mixture, loss, training.softmax), np.random.default_rng(seed)
        self._rows = Rows(
            training, slices, cohorts, self._shares, pull, (outputs, count, runs), rng
        )
        self._runs = Runs(blocks, training, slices, outputs, runs)
        self._weights = (
            SampledWeights(blocks, training, outputs, pairs, rng)
            if training.optimizer
            else PlainWeights(blocks, training, slices, outputs)
        )
        # C and R: how the present scores covary with earlier ones, and respond to a row's gradient.
        self._covariance = self._response = np.zeros((len(self._shares), outputs, outputs))
        self._covariances = [self._covariance]
        self._noises, self._active = np.zeros((2, len(slices.sizes)))
        records = [self._advance(now) for now in range(len(slices.sizes))]
        self.history = History(*map(np.array, zip(*records, strict=True)))

    def _advance(self, now: int) -> History:
        """Advance the predicted weights and scores over one interval of SGD steps."""
        outputs, runs, growth = self._outputs, self._runs, self._growth(now)
        means = runs.scores[:, now * outputs : (now + 1) * outputs, 0]
        gradient = self._rows.visit(now, means, self._covariance, self._response, growth)
        # One against the rest, outputs do not affect each other; any such estimate is noise.
        coupled = 1 if self._training.softmax else np.tile(np.eye(outputs), now + 1)
        gradient.curvature[:] *= coupled
        # The implicit step will allow for the change of the scores, so take their growth back out.
        curvature = gradient.curvature[..., -outputs:]
        curvature /= growth
        gradient.mean[:] += (growth - 1) * np.vecdot(curvature, means[:, None])
        moment = self._weights.advance(now, gradient, runs.push(gradient))
        moment.response[:] *= coupled
        runs.advance(now, gradient, moment)

        width = (now + 2) * outputs
        weights, scores = runs.means[:, :width], runs.scores[:, :width]
        products = moment.scatter + weights[:, -outputs:, None] * weights[:, None]
        between_runs = scores[:, -outputs:, 1:] @ scores[..., 1:].mT / (scores.shape[-1] - 1)
        noise = self._blocks.variances.T * self._blocks.counts
        self._covariance = mix(noise, products) + between_runs
        self._response = mix(noise, moment.response)
        kept = width if self._training.averaged else outputs
        self._covariances.append(self._covariance[..., -kept:].copy())
        own, theirs = (
            np.einsum("ckk->ck", a[..., -outputs:]) for a in (self._covariance, between_runs)
        )
        unevenness = self._unevenness(now, gradient, moment) / (self._shares @ own.sum(axis=1)) ** 2
        saturation = self._weights.saturation
        return History(
            self.slices.edges[now + 1],
            scores[:, -outputs:, 0],
            own,
            theirs,
            gradient.active,
            saturation,
            unevenness,
        )

    def _growth(self, now: int) -> float:
        """Extrapolate the classifier's scores' growth factor over half an interval of SGD steps."""
        sizes = self.slices.sizes
        if now < 2 or sizes[now] == 1:
            return 1.0
        before, after = (
            np.einsum("ckk->", c[..., -self._outputs :]) for c in self._covariances[-2:]
        )
        change = np.log(after / before) / 2 if before else 0.0
        return float(np.exp(np.clip(change * (sizes[now] - 1) / 2 / sizes[now - 1], -0.2, 0.2)))

    def _unevenness(self, now: int, gradient: Gradient, moment: Moment) -> float:
        """Estimate how much a classifier's score variance itself varies between training runs.

        It is large if the gradients of few rows set that variance.
        """
        self._noises[now] = np.einsum("ckk->", gradient.covariance[..., -self._outputs :])
        self._active[now] = gradient.active * self.slices.sizes[now]
        reach = self._blocks.counts * (self._blocks.variances @ self._shares) ** 2
        kept = (reach @ (moment.response**2).sum(axis=1)).reshape(now + 1, -1).mean(axis=1)
        return ((kept * self._noises[: now + 1]) ** 2 / (self._active[: now + 1] + 1e-300)).sum()

    def model(self, step: int) -> tuple[Floats, Floats, Floats]:
        """A test row's score means and covariances, and the intercept, after `step` training steps.

        An averaged model is the mean over the second half of those steps.
        """
        edges, outputs = self.slices.edges, self._outputs
        last = int(np.searchsorted(edges, step))
        shares = np.zeros(last + 1)
        if self._training.averaged and step:
            sizes = self.slices.sizes[:last] * (edges[:last] >= step // 2)
            shares[1:] += (sizes + (sizes > 0)) / 2
            shares[:-1] += (sizes - (sizes > 0)) / 2
            shares /= shares.sum()
            covariance = self._mean_covariance(shares)
        else:
            shares[last], covariance = 1, self._covariances[last][..., -outputs:]
        width = (last + 1) * outputs
        means = shares @ self._runs.scores[:, :width, 0].reshape(len(covariance), -1, outputs)
        return means, covariance, shares @ self._runs.means[-1, :width].reshape(-1, outputs)

    def _mean_covariance(self, shares: Floats) -> Floats:
        """The covariance of a test row's scores averaged over time, with weights `shares`."""
        half = np.zeros_like(self._covariances[0])
        for edge in np.flatnonzero(shares):
            line = self._covariances[edge].reshape(*half.shape[:2], edge + 1, -1)
            half += shares[edge] * (np.append(shares[:edge], shares[edge] / 2) @ line)
        return half + half.mT


def _pull_of(mixture: Mixture, loss: Loss, softmax: bool) -> Callable[[np.ndarray], np.ndarray]:
    """A function from sampled rows' scores to minus the loss's gradient with respect to them."""
    wanted = np.eye(len(mixture.classes), dtype=np.float32)[mixture._labels, -mixture._outputs :]
    wanted = wanted[:, None, :, None]

    def by_softmax(scores: np.ndarray) -> np.ndarray:
        # The floor keeps subnormal numbers, which are very slow, out of the products.
        chances = np.exp(np.maximum(scores - scores.max(axis=2, keepdims=True), -30))
        return wanted - chances / chances.sum(axis=2, keepdims=True)

    def against_the_rest(scores: np.ndarray) -> np.ndarray:
        signs = 2 * wanted - 1
        margins = np.minimum(signs * scores, np.float32(loss.reach + 16))
        return signs * loss.pull(margins).astype(np.float32, copy=False)

    return by_softmax if softmax and mixture._outputs > 1 else against_the_rest

"""The mean, variance and linear response of the weights, advanced one slice of steps at a time.

Array axes: i a trial state of the implicit solve, c the distribution, k the kind of feature, y and
z the class, t the slice. A kind's mean weights are sum_z A_z s_z mu_z, with s_z the class's sign.
"""

from typing import NamedTuple

import numpy as np

from theory._checks import NoPrediction
from theory._distribution import SIGNS, Floats, Gaussians, by_block, class_shares

_MOST_KINDS = 24


class Kinds(NamedTuple):
    """A two-class distribution, summarized by groups of features that have equal variances."""

    shares: Floats  # of each class
    counts: Floats
    variances: Floats  # by kind and class
    overlaps: Floats  # by kind: the dot products of the class means, each times its class's sign

    @classmethod
    def of(cls, distribution: Gaussians) -> "Kinds":
        """Sort the features by variance, merging near variances if there are over 24 kinds."""
        counts, means, variances = by_block(distribution)

        def binned(width: float) -> np.ndarray:
            bins = np.log(variances) // width
            return np.unique(bins[0] + 1j * bins[1], return_inverse=True)[1]

        width = 1e-9
        while (kind := binned(width)).max() >= _MOST_KINDS:
            width = max(0.05, 1.2 * width)
        if width > 0.7:
            raise NoPrediction("The features' variances are too diverse for the theory of SGD.")
        totals, signed = np.bincount(kind, counts), SIGNS[:, None] * means
        return cls(
            class_shares(distribution),
            totals.astype(float),
            np.transpose([np.bincount(kind, counts * each) / totals for each in variances]),
            np.transpose([[np.bincount(kind, counts * a * b) for a in signed] for b in signed]),
        )


class Outcome(NamedTuple):
    """The weights' means and variances, and the margins they give, after an interval of steps."""

    margins: Floats  # less the intercept
    variances: Floats  # of the scores
    amounts: Floats  # the coefficients A
    scatter: Floats  # a weight's variance
    kept: Floats  # the share of a weight that survives the slice's decay
    gain: Floats  # the share that survives of a gradient spread over the slice
    added: Floats  # the variance that the slice's own noise leaves


class Weights:
    def __init__(self, kinds: Kinds, moments: int) -> None:
        self._kinds, shape = kinds, (*kinds.counts.shape, moments)
        self._noise_total = kinds.counts[..., None] * kinds.variances
        self._amounts = np.zeros((*shape, 2))
        self._response = np.zeros((*shape, moments))  # G: to a unit step at an earlier slice
        self._noise = np.zeros((*shape, moments))  # the covariance of one weight's gradient noise
        self._scatter = np.zeros(shape)  # a weight's covariance now with each moment so far

    def of_scores(self, now: int) -> tuple[Floats, Floats]:
        """How a row's score covaries with its earlier scores, and responds to past updates."""
        amounts, reach = self._amounts[:, :, : now + 1], self._noise_total.mT
        signal = (amounts @ (self._kinds.overlaps @ amounts[:, :, now, :, None]))[..., 0]
        covariance = self._kinds.variances.mT @ signal + reach @ self._scatter[..., : now + 1]
        return covariance, reach @ self._response[:, :, now, : now + 1]

    def begin(self, now: int, memory: Floats, noise: Floats) -> None:
        """Record an interval of SGD steps' noise; compute the weights' drift and second moments.

        `memory` is how the present gradient depends on the weights at each earlier time.
        """
        upto = slice(now + 1)
        self._now, response = now, self._response[..., upto, upto]
        self._noise[..., now, upto] = self._noise[..., upto, now] = noise
        self._drift = -(memory[..., None, :] @ self._amounts[:, :, upto])[..., 0, :]
        # How the weight now, and its next update, follow from each slice's noise.
        self._past = np.concatenate([response[..., now:, :], -memory[..., None, :] @ response], -2)
        self._past[..., 1, now] = 1
        self._moments = self._past @ self._noise[..., upto, upto] @ self._past.mT

    def outcome(self, size: float, force: Floats, decay: Floats, noise: Floats) -> Outcome:
        """The weights' statistics after `size` noisy SGD steps that shrink them by `decay`."""
        decay = np.minimum(decay + 1e-13, 1 - 1e-9) if size > 1 else decay + 1e-13
        lost = -np.expm1(size * np.log1p(-decay)) if size > 1 else decay
        kept, gain = 1 - lost, lost / (size * decay)
        added = noise * gain * (2 - lost) / (2 - decay) if size > 1 else noise
        amounts = kept[..., None] * self._amounts[:, :, self._now]
        amounts += gain[..., None] * (force[..., None, :] + self._drift)
        scatter = gain * (2 * kept * self._moments[..., 0, 1] + gain * self._moments[..., 1, 1])
        scatter = np.maximum(scatter + kept**2 * self._scatter[..., self._now] + added, 0)
        margins = np.einsum("ckyz,ickz->icky", self._kinds.overlaps, amounts)
        variances = np.einsum("ick,cky->icy", np.vecdot(margins, amounts), self._kinds.variances)
        variances += np.einsum("ick,cky->icy", scatter, self._noise_total)
        return Outcome(margins.sum(axis=2), variances, amounts, scatter, kept, gain, added)

    def end(self, outcome: Outcome) -> None:
        now, upto = self._now, slice(self._now + 1)
        _, _, amounts, scatter, kept, gain, added = (part[0] for part in outcome)
        self._noise[..., now, now] = added / gain**2
        after = kept[..., None] * self._past[..., 0, :] + gain[..., None] * self._past[..., 1, :]
        self._amounts[:, :, now + 1], self._response[:, :, now + 1, upto] = amounts, after
        spread = self._noise[..., upto, upto] @ after[..., None]
        self._scatter[..., upto] = (self._response[..., upto, upto] @ spread)[..., 0]
        self._scatter[..., now + 1] = scatter

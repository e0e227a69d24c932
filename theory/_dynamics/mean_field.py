"""The mean-field equations of gradient descent on mixtures, solved forward in time.

In each slice, the rows turn the scores' mean m, covariance C and response R into averages of the
gradient (see `row_process`), and the weights turn those into their own moments and response G (see
`weight_process`). The loop closes with

    m_c = sum_j mu_cj E[w_j]      C_c = sum_j var_cj E[w_j(t) w_j(u)']      R_c = sum_j var_cj G_j

and the covariance of m between runs is added to C. The derivation is in
docs/reference/theory-of-sgd.md.
"""

from typing import Any, NamedTuple

import numpy as np

from theory._distribution import Blocks, Mixture
from theory._dynamics.discretization import Resolution, Training
from theory._dynamics.row_process import MarginLoss, RowAverages, RowProcess, build_residual
from theory._dynamics.weight_process import LinearWeights, MeanWeights, SampledWeights
from theory._numerics import Floats, mix, trace


class History(NamedTuple):
    """What is needed to check that the theory applies, at the end of each slice."""

    means: Floats  # of a new row's scores, by component and output
    variances: Floats  # of those scores
    between_runs: Floats  # the part of `variances` that is the variance of `means` between runs
    cross: Floats  # the covariance between runs of the first two components' mean scores
    active: Any  # the effective number of rows of a batch that have a gradient
    saturation: Any  # how far the optimizer's step is from linear
    unevenness: Any  # the relative variance of `variances` between runs


class MeanField:
    """The solution for several mixtures that have the same labels and as many blocks.

    A slice is many small array operations, so solving mixtures together takes a fraction of the
    time. Every array has a first axis for the mixture.
    """

    def __init__(
        self,
        mixtures: dict[Mixture, Blocks],
        training: Training,
        loss: MarginLoss,
        resolution: Resolution,
    ) -> None:
        self._blocks = stacked = Blocks(*map(np.array, zip(*mixtures.values(), strict=True)))
        self._shares = np.array([mixture._shares for mixture in mixtures])
        first = next(iter(mixtures))
        self._outputs = outputs = first._outputs
        self._training, self._slices = training, resolution.slices
        residual = build_residual(first, loss, training.softmax)
        rng, slices = np.random.default_rng(resolution.level), len(self._slices.sizes)
        self._rows = RowProcess(self._shares, outputs, residual, training, resolution, rng)
        self._runs = MeanWeights(stacked, outputs, training, resolution)
        self._weights = (
            SampledWeights(stacked, outputs, training, resolution.pairs, rng)
            if training.optimizer
            else LinearWeights(stacked, outputs, training, self._slices)
        )
        # One against the rest, outputs do not affect each other, and any such estimate is noise.
        self._coupled = np.tile(np.eye(outputs, dtype=bool) | training.softmax, slices)
        # C and R, between the present and each slice so far.
        self._covariance = self._response = np.zeros((*self._shares.shape, outputs, outputs))
        self._covariances = [self._covariance]
        self._noises = np.zeros((len(mixtures), slices))
        records = zip(*map(self._advance, range(slices)), strict=True)
        self.history = History(*(np.stack(part, axis=1) for part in records))

    def _advance(self, now: int) -> History:
        """Advance the rows, the weights and the scores over one slice."""
        outputs, runs, growth = self._outputs, self._runs, self._extrapolate_growth(now)
        width = (now + 1) * outputs
        means = runs.scores[:, :, width - outputs : width, 0]
        averages = self._rows.visit(now, means, self._covariance, self._response, growth)
        averages.curvature[:] *= self._coupled[:, :width]
        # The implicit step will allow for the change of the scores, so take their growth back out.
        curvature, growth = averages.curvature[..., -outputs:], growth[:, None, None]
        curvature /= growth[..., None]
        averages.mean[:] += (growth - 1) * np.vecdot(curvature, means[:, :, None])
        moments = self._weights.advance(now, averages, runs.drive(averages))
        moments.response[:] *= self._coupled[:, :width]
        runs.advance(now, averages, moments)

        weights, scores = runs.means[..., : width + outputs], runs.scores[:, :, : width + outputs]
        products = moments.covariance + weights[..., width:, None] * weights[:, :, None]
        departures = scores[..., 1:]
        between_runs = departures[:, :, width:] @ departures.mT / departures.shape[-1]
        noise = self._blocks.variances.mT * self._blocks.counts[:, None]
        self._covariance = mix(noise, products) + between_runs
        self._response = mix(noise, moments.response)
        # Only an averaged model needs C between different times.
        first_kept = 0 if self._training.averaged else width
        self._covariances.append(self._covariance[..., first_kept:].copy())
        variances = self._covariance.diagonal(width, -2, -1).copy()
        unevenness = self._estimate_unevenness(now, averages, moments.response)
        return History(
            scores[:, :, width:, 0],
            variances,
            between_runs.diagonal(width, -2, -1).copy(),
            (departures[:, 0, width] * departures[:, 1, width]).mean(axis=-1),
            averages.active,
            np.full(len(means), self._weights.saturation),
            unevenness / np.vecdot(self._shares, variances.sum(axis=-1)) ** 2,
        )

    def _extrapolate_growth(self, now: int) -> Floats:
        """Predict the factor by which the scores will grow over the first half of a slice."""
        sizes = self._slices.sizes
        if now < 2 or sizes[now] == 1:
            return np.ones(len(self._shares))
        before, after = (trace(c[..., -self._outputs :]).sum(1) for c in self._covariances[-2:])
        change = np.where(before, np.log(after / before) / 2, 0)
        return np.exp((change * (sizes[now] - 1) / 2 / sizes[now - 1]).clip(-0.2, 0.2))

    def _estimate_unevenness(self, now: int, averages: RowAverages, response: Floats) -> Floats:
        """Estimate the variance, between runs, of the variance of a score.

        Each slice adds a part of the latter, whose relative variance is one over its active rows.
        """
        noise = trace(averages.covariance[..., -self._outputs :]).sum(axis=1)
        self._noises[:, now] = noise**2 / (averages.active * self._slices.sizes[now] + 1e-300)
        counts, _, variances = self._blocks
        importance = counts * np.vecdot(variances, self._shares[:, None]) ** 2
        surviving = np.einsum("db,dbkt->dt", importance, response**2)
        surviving = surviving.reshape(len(noise), now + 1, -1).sum(axis=-1) / self._outputs
        return np.vecdot(surviving**2, self._noises[:, : now + 1])

    def scores_at(self, step: int) -> tuple[Floats, Floats, Floats]:
        """Return m, C and the mean intercepts after `step` steps, which is the edge of a slice.

        For an averaged model they are those of the mean weights over the second half of the steps.
        """
        edges, outputs = self._slices.edges, self._outputs
        last = int(np.searchsorted(edges, step))
        shares = np.zeros(last + 1)
        if self._training.averaged and step:
            sizes = self._slices.sizes[:last] * (edges[:last] >= step // 2)
            shares[1:] += (sizes + (sizes > 0)) / 2
            shares[:-1] += (sizes - (sizes > 0)) / 2
            shares /= shares.sum()
            half = sum(
                shares[edge] * self._average(np.append(shares[:edge], shares[edge] / 2), line)
                for edge, line in enumerate(self._covariances[: last + 1])
            )
            covariance = np.add(half, np.swapaxes(half, -1, -2))
        else:
            shares[last], covariance = 1, self._covariances[last][..., -outputs:]
        means = self._average(shares, self._runs.scores[..., 0])
        return means, covariance, self._average(shares, self._runs.means[:, -1])

    def _average(self, shares: Floats, series: Floats) -> Floats:
        """Average over the last axis, which holds each output at each edge, with given `shares`."""
        return shares @ series.reshape(*series.shape[:-1], -1, self._outputs)[..., : len(shares), :]

"""The table P[group, true, predicted] of a classifier whose scores are normal in each component."""

from typing import Any

import numpy as np
from scipy.special import ndtr, owens_t

from theory._mixture import Floats, Mixture
from theory._quadrature import normal_points

PRECISE = 65521  # lattice points for a single table, which is then right to about 0.02 points
_ENTRIES_AT_ONCE = 200_000
_FAR = 40.0  # deviations beyond which a normal has no mass in float64


def from_scores(
    mixture: Mixture, means: Floats, covariances: Floats, points: int = 4093, count: Any = None
) -> Floats:
    """The confusion table P[group, true, predicted] of a classifier with normal scores.

    The scores have `means[..., component, output]` and `covariances`. One output means two classes,
    of which a positive score predicts the second. Otherwise the highest score wins, and the first
    of those that tie. Up to three classes it is exact, and beyond it counts a prime number of
    lattice `points`. Scores that are not finite give NaN, except that a mean of minus infinity is a
    class that is never predicted. `count` replaces `count_wins`.
    """
    return from_rates(mixture, prediction_rates(means, covariances, points, count))


def from_rates(mixture: Mixture, rates: Floats) -> Floats:
    """Build the confusion table P[group, true, predicted] from a mixture's prediction rates.

    `rates[..., component, class]` is how often a row of that component is predicted as that class.
    """
    cells = np.zeros((len(mixture.group_names), len(mixture.classes), len(mixture.shares)))
    cells[mixture._groups, mixture._labels, np.arange(len(mixture.shares))] = mixture._shares
    return cells @ rates[..., None, :, :]


def prediction_rates(means: Floats, covariances: Floats, points: int, count: Any = None) -> Floats:
    """The chance that each class is predicted, for normal scores on the last axis."""
    means, covariances = np.asarray(means, float), np.asarray(covariances, float)
    outputs = means.shape[-1]
    if outputs == 1:
        z = _standardize(means[..., 0], covariances[..., 0, 0], wins_ties=False)
        return ndtr(np.stack([-z, z], axis=-1))
    finite = np.asarray(np.isfinite(covariances).all(axis=(-2, -1)))
    covariances = np.where(finite[..., None, None], covariances, 0)
    finite = np.expand_dims(finite & np.isfinite(means.max(axis=-1)), -1)
    means = np.where(finite, np.maximum(means, -1e300), 0)
    if outputs == 3:
        return np.where(finite, _of_three(means, covariances), np.nan)
    return np.where(finite, _of_many(means, covariances, points, count or count_wins), np.nan)


def _standardize(mean: Floats, variance: Floats, *, wins_ties: np.ndarray | bool) -> Floats:
    """A normal's mean in units of its deviation. For a constant, only its sign is kept."""
    with np.errstate(all="ignore"):
        z = np.clip(mean / np.sqrt(np.maximum(variance, 0)), -_FAR, _FAR)
    return np.where((mean == 0) & (variance <= 0), np.where(wins_ties, _FAR, -_FAR), z)


def _of_three(means: Floats, covariances: Floats) -> Floats:
    """The probability that each of three normal scores is the highest, by Owen's T function."""
    own, rivals = np.arange(3)[:, None], np.array([[1, 2], [0, 2], [0, 1]])
    leads = np.eye(3)[own] - np.eye(3)[rivals]
    covariance = leads @ covariances[..., None, :, :] @ leads.mT
    variances = np.maximum(np.diagonal(covariance, axis1=-2, axis2=-1), 0)
    z = _standardize(means[..., own] - means[..., rivals], variances, wins_ties=own < rivals)
    z = np.where(np.abs(z) < 1e-30, 1e-30, z)
    scale = np.sqrt(variances).prod(axis=-1)
    rho = covariance[..., 0, 1] / np.where(scale > 0, scale, np.inf)
    rho = np.clip(rho, -1 + 1e-15, 1 - 1e-15)[..., None]
    halves = ndtr(z) / 2 - owens_t(z, (z[..., ::-1] / z - rho) / np.sqrt(1 - rho**2))
    return np.clip(halves.sum(axis=-1) - (z.prod(axis=-1) < 0) / 2, 0, 1)


def _of_many(means: Floats, covariances: Floats, points: int, count: Any) -> Floats:
    """The probability that each of many normal scores is the highest, counted at lattice points."""
    outputs = means.shape[-1]
    centering = np.eye(outputs) - 1 / outputs  # what all scores share decides nothing
    variances, axes = np.linalg.eigh(centering @ covariances @ centering)
    deviations = np.sqrt(np.maximum(variances[..., :0:-1], 0))
    scale = np.maximum(deviations[..., :1], 1e-150)
    with np.errstate(over="ignore"):
        behind = np.maximum((means - means.max(axis=-1, keepdims=True)) / scale, -_FAR)
    behind -= 1e-5 * np.arange(outputs)  # ties go to the first
    factors = axes[..., :0:-1] * (deviations / scale)[..., None, :]
    wins = count(factors, behind, normal_points(points, outputs - 1))
    return wins / wins.sum(axis=-1, keepdims=True)


def count_wins(factors: Floats, behind: Floats, normals: Floats) -> Floats:
    """For how many columns of `normals` each entry of `factors @ normals + behind` is highest."""
    outputs, points = behind.shape[-1], normals.shape[1]
    factors = np.broadcast_to(factors, (*behind.shape, outputs - 1))
    affine = np.concatenate([factors, behind[..., None]], axis=-1, dtype=np.float32)
    affine = affine.reshape(-1, outputs, outputs)
    normals = np.vstack([normals, np.ones(points)], dtype=np.float32)
    wins, at_once = np.empty(affine.shape[:2]), max(1, _ENTRIES_AT_ONCE // (outputs * points))
    for first in range(0, len(affine), at_once):
        scores = affine[first : first + at_once] @ normals
        highest = np.packbits(scores == scores.max(axis=1, keepdims=True), axis=-1)
        wins[first : first + at_once] = np.bitwise_count(highest).sum(axis=-1)
    return wins.reshape(behind.shape)

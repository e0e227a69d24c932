"""A classifier's table P[group, true, predicted], and the bias and accuracy that follow from it."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, owens_t

from theory._checks import Mistake, check_positive
from theory._distribution import Gaussians, Mixture, as_mixture, by_feature
from theory._numerics import Floats, normal_points

PRECISE = 65521  # lattice points for a single table, which is then right to about 0.02 points
_ENTRIES_AT_ONCE = 200_000
_FAR = 40.0  # deviations beyond which a normal has no mass in float64


class _BiasAndAccuracy(NamedTuple):
    bias: Any
    accuracy: Any


class Performance(_BiasAndAccuracy):
    """Bias amplification E[h(x) - y] and accuracy, as fractions. It unpacks as that pair.

    With over two classes, `bias` has a last axis for the classes: each one's predicted share less
    its true share. `confusion` is the table P[group, true, predicted] that both come from. It sums
    to 1, with groups and classes in sorted order.

    A prediction is a mean over training sets. Where theory also says how single models differ,
    `runs` is a sample of their tables, P[run, group, true, predicted]. Elsewhere it is None.
    """

    confusion: Any = None
    runs: Any = None

    def __new__(cls, bias: Any, accuracy: Any, *, confusion: Any = None, runs: Any = None) -> Self:
        self = super().__new__(cls, bias, accuracy)
        self.confusion, self.runs = confusion, runs
        return self

    @property
    def spread(self) -> Any:
        """The standard deviation of the bias over training sets; None where it is not predicted."""
        return None if self.runs is None else _plain(self._biases.std(axis=0))

    def chance_beyond(self, level: float) -> Any:
        """The chance that one trained model has |bias| over `level`; None where `spread` is.

        >>> from theory import predict_ridge, synthetic
        >>> predicted = predict_ridge(synthetic(weak=64), n=30)
        >>> print(f"{predicted.spread:.2f} {predicted.chance_beyond(0.05):.1f}")
        0.09 0.6
        """
        check_positive("level", level, or_zero=True)
        return None if self.runs is None else _plain((abs(self._biases) > level).mean(axis=0))

    @property
    def _biases(self) -> Any:
        return None if self.runs is None else from_confusion(self.runs).bias


def _plain(values: Any) -> Any:
    return values if values.ndim else float(values)


def from_confusion(table: Floats, *, runs: Any = None) -> Performance:
    """Compute the bias and accuracy of P[..., group, true, predicted].

    Working from the errors alone keeps very small ones accurate.
    """
    errors = table.sum(axis=-3) * (1 - np.eye(table.shape[-1]))
    bias, accuracy = errors.sum(axis=-2) - errors.sum(axis=-1), 1 - errors.sum(axis=(-2, -1))
    measures = bias[..., 1] if table.shape[-1] == 2 else bias, accuracy
    return Performance(*map(_plain, measures), confusion=table, runs=runs)


def performance(
    distribution: Gaussians | Mixture, coef: ArrayLike, intercept: ArrayLike
) -> Performance:
    """The bias, accuracy and confusion table of a linear classifier, with no test set.

    For two classes it is h(x) = [w.x + b > 0]. For more, `coef` has a row for each class and the
    highest score wins. In each component the scores are N(W mu + b, W Sigma W'), so the table is a
    normal integral. Leading axes of `coef` and `intercept` hold several classifiers.

    >>> from theory import synthetic
    >>> performance(synthetic(weak=0, prior=0.25), coef=[0, 0], intercept=1)
    Performance(bias=0.75, accuracy=0.25)
    """
    mixture = as_mixture(distribution)
    weights, offset = np.asarray(coef, float), np.asarray(intercept, float)
    if weights.shape[-1:] != (mixture.features,):
        raise Mistake(
            f"coef must end in an axis of {mixture.features} features; got shape {weights.shape}."
        )
    if (outputs := mixture._outputs) == 1:
        weights, offset = weights[..., None, :], offset[..., None]
    elif weights.shape[-2:-1] != (outputs,) or offset.shape[-1:] not in ((), (outputs,)):
        raise Mistake(
            f"coef must have a row, and intercept a number, for each of {outputs} classes; got "
            f"shapes {weights.shape} and {offset.shape}."
        )
    # Only the direction matters, and squaring very large or small weights would lose it.
    size = np.abs(weights).max(axis=(-2, -1))[..., None]
    size = np.where(size == 0, 1.0, size)
    weights, offset = weights / size[..., None], offset / size
    _, means, variances = by_feature(mixture)
    covariances = np.stack([(weights * variance) @ weights.mT for variance in variances], axis=-3)
    scores = means @ weights.mT + offset[..., None, :]
    return from_confusion(from_scores(mixture, scores, covariances))


def from_scores(
    mixture: Mixture, means: Floats, covariances: Floats, points: int = PRECISE
) -> Floats:
    """Compute the table P[group, true, predicted] of a classifier with normal scores.

    The scores have `means[..., component, output]` and `covariances`. One output means two classes,
    of which a positive score predicts the second. Otherwise the highest score wins, and the first
    of those that tie. Up to three classes it is exact, and beyond it counts a prime number of
    lattice `points`. Scores that are not finite give NaN, except that a mean of minus infinity is a
    class that is never predicted.
    """
    means, covariances = np.asarray(means, float), np.asarray(covariances, float)
    if means.shape[-1] == 1:
        z = _standardize(means[..., 0], covariances[..., 0, 0], wins_ties=False)
        return from_rates(mixture, ndtr(np.stack([-z, z], axis=-1)))
    finite = np.asarray(np.isfinite(covariances).all(axis=(-2, -1)))
    covariances = np.where(finite[..., None, None], covariances, 0)
    finite = np.expand_dims(finite & np.isfinite(means.max(axis=-1)), -1)
    means = np.where(finite, np.maximum(means, -1e300), 0)
    if means.shape[-1] == 3:
        rates = _rates_of_three(means, covariances)
    else:
        rates = _rates_of_many(means, covariances, points)
    return from_rates(mixture, np.where(finite, rates, np.nan))


def from_rates(mixture: Mixture, rates: Floats) -> Floats:
    """Build the confusion table P[group, true, predicted] from a mixture's prediction rates.

    `rates[..., component, class]` is how often a row of that component is predicted as that class.
    """
    cells = np.zeros((len(mixture.group_names), len(mixture.classes), len(mixture.shares)))
    cells[mixture._groups, mixture._labels, np.arange(len(mixture.shares))] = mixture._shares
    return cells @ rates[..., None, :, :]


def _standardize(mean: Floats, variance: Floats, *, wins_ties: np.ndarray | bool) -> Floats:
    """A normal's mean in units of its deviation. For a constant, only its sign is kept."""
    with np.errstate(all="ignore"):
        z = np.clip(mean / np.sqrt(np.maximum(variance, 0)), -_FAR, _FAR)
    return np.where((mean == 0) & (variance <= 0), np.where(wins_ties, _FAR, -_FAR), z)


def _rates_of_three(means: Floats, covariances: Floats) -> Floats:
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


def _rates_of_many(means: Floats, covariances: Floats, points: int) -> Floats:
    """The probability that each of many normal scores is the highest, counted at lattice points."""
    outputs = means.shape[-1]
    centering = np.eye(outputs) - 1 / outputs  # what all scores share decides nothing
    variances, axes = np.linalg.eigh(centering @ covariances @ centering)
    deviations = np.sqrt(np.maximum(variances[..., :0:-1], 0))
    scale = np.maximum(deviations[..., :1], 1e-150)
    with np.errstate(over="ignore"):
        gaps = np.maximum((means - means.max(axis=-1, keepdims=True)) / scale, -_FAR)
    gaps -= 1e-5 * np.arange(outputs)  # ties go to the first
    factors = axes[..., :0:-1] * (deviations / scale)[..., None, :]
    wins = _count_wins(factors, gaps, normal_points(points, outputs - 1))
    return wins / wins.sum(axis=-1, keepdims=True)


def _count_wins(factors: Floats, means: Floats, normals: Floats) -> Floats:
    """Count the columns of `normals` where each entry of `factors @ normals + means` is highest."""
    outputs, points = means.shape[-1], normals.shape[1]
    factors = np.broadcast_to(factors, (*means.shape, outputs - 1))
    affine = np.concatenate([factors, means[..., None]], axis=-1, dtype=np.float32)
    affine = affine.reshape(-1, outputs, outputs)
    normals = np.vstack([normals, np.ones(points)], dtype=np.float32)
    wins, at_once = np.empty(affine.shape[:2]), max(1, _ENTRIES_AT_ONCE // (outputs * points))
    for first in range(0, len(affine), at_once):
        scores = affine[first : first + at_once] @ normals
        highest = np.packbits(scores == scores.max(axis=1, keepdims=True), axis=-1)
        wins[first : first + at_once] = np.bitwise_count(highest).sum(axis=-1)
    return wins.reshape(means.shape)

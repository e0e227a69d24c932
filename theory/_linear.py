"""The exact bias and accuracy of a linear classifier."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from theory import _confusion
from theory._checks import Mistake
from theory._distribution import Floats, Gaussians, Mixture, as_mixture, by_feature


class _BiasAndAccuracy(NamedTuple):
    bias: Any
    accuracy: Any


class Performance(_BiasAndAccuracy):
    """Bias amplification E[h(x) - y] and accuracy, as fractions. It unpacks as that pair.

    With over two classes, `bias` has a last axis for the classes: each one's predicted share less
    its true share. `confusion` is the table P[group, true, predicted] that both come from. It sums
    to 1, with groups and classes in sorted order.
    """

    confusion: Any = None

    def __new__(cls, bias: Any, accuracy: Any, *, confusion: Any = None) -> Self:
        self = super().__new__(cls, bias, accuracy)
        self.confusion = confusion
        return self


def from_confusion(table: Floats) -> Performance:
    """Bias and accuracy from P[..., group, true, predicted]."""
    errors = table.sum(axis=-3) * (1 - np.eye(table.shape[-1]))
    bias, accuracy = errors.sum(axis=-2) - errors.sum(axis=-1), 1 - errors.sum(axis=(-2, -1))
    bias = bias[..., 1] if table.shape[-1] == 2 else bias
    return Performance(_unwrap(bias), _unwrap(accuracy), confusion=table)


def from_errors(false_positives: Floats, false_negatives: Floats) -> Performance:
    """Bias and accuracy from the two kinds of error, each as a share of all the data."""
    bias, accuracy = false_positives - false_negatives, 1 - false_positives - false_negatives
    return Performance(_unwrap(bias), _unwrap(accuracy))


def from_scores(
    prior: ArrayLike, mean0: Any, mean1: Any, spread0: Any, spread1: Any
) -> Performance:
    """Bias and accuracy of a score that is N(mean_y, spread_y^2) in class y; 0 predicts class 0."""
    share, constant = np.asarray(prior), np.asarray(spread0) == 0
    spread0, spread1 = (np.where(constant, 1.0, spread) for spread in (spread0, spread1))
    false_positives = (1 - share) * np.where(constant, mean0 > 0, ndtr(mean0 / spread0))
    false_negatives = share * np.where(constant, mean1 <= 0, ndtr(-mean1 / spread1))
    cells = 1 - share - false_positives, false_positives, false_negatives, share - false_negatives
    table = np.stack(np.broadcast_arrays(*cells), axis=-1)
    table = table.reshape(*table.shape[:-1], 1, 2, 2)
    return Performance(*from_errors(false_positives, false_negatives), confusion=table)


def _unwrap(value: Any) -> Any:
    return value if np.ndim(value) else float(value)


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
    return from_confusion(_confusion.from_scores(mixture, scores, covariances, _confusion.PRECISE))

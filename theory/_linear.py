"""The exact bias and accuracy of a linear classifier."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from theory._checks import Mistake
from theory._distribution import Floats, Gaussians, by_feature


class Performance(NamedTuple):
    """Bias amplification E[h(x) - y] and accuracy, as fractions: floats, or arrays of them."""

    bias: Any
    accuracy: Any


def from_errors(false_positives: Floats, false_negatives: Floats) -> Performance:
    """Bias and accuracy from the two kinds of error, each as a share of all the data."""
    bias, accuracy = false_positives - false_negatives, 1 - false_positives - false_negatives
    if np.ndim(bias):
        return Performance(bias, accuracy)
    return Performance(float(bias), float(accuracy))


def from_scores(
    prior: ArrayLike, mean0: Any, mean1: Any, spread0: Any, spread1: Any
) -> Performance:
    """Bias and accuracy of a score that is N(mean_y, spread_y^2) in class y; 0 predicts class 0."""
    share, constant = np.asarray(prior), np.asarray(spread0) == 0
    spread0, spread1 = (np.where(constant, 1.0, spread) for spread in (spread0, spread1))
    return from_errors(
        (1 - share) * np.where(constant, mean0 > 0, ndtr(mean0 / spread0)),
        share * np.where(constant, mean1 <= 0, ndtr(-mean1 / spread1)),
    )


def performance(distribution: Gaussians, coef: ArrayLike, intercept: ArrayLike) -> Performance:
    """The bias and accuracy of h(x) = [w.x + b > 0], with no test set.

    In class y the score is N(w.mu_y + b, w' Sigma_y w), so each error rate is one value of Phi.
    Leading axes of `coef` and `intercept` hold several classifiers.

    >>> from theory import synthetic
    >>> performance(synthetic(weak=0, prior=0.25), coef=[0, 0], intercept=1)
    Performance(bias=0.75, accuracy=0.25)
    """
    weights, offset = np.asarray(coef, float), np.asarray(intercept, float)
    if weights.shape[-1:] != (distribution.features,):
        raise Mistake(
            f"coef must end in an axis of {distribution.features} features; "
            f"got shape {weights.shape}."
        )
    # Only the direction matters, and squaring very large or small weights would lose it.
    size = np.abs(weights).max(axis=-1)
    size = np.where(size == 0, 1.0, size)
    weights, offset = weights / size[..., None], offset / size
    _, means, variances = by_feature(distribution)
    scores = (weights @ mean + offset for mean in means)
    spreads = (np.sqrt(weights**2 @ variance) for variance in variances)
    return from_scores(distribution.prior, *scores, *spreads)

"""One pass of constant-step SGD on the logistic loss, as a recursion on the weights' moments."""

import numpy as np
from scipy.special import expit

from theory._checks import NoPrediction, check_count, check_positive
from theory._distribution import Gaussians, by_group
from theory._linear import Performance, from_scores
from theory._quadrature import margins

MAX_STEPS = 100_000
# The range over which the recursion was checked; with fewer features it is off by over a point.
MIN_FEATURES, MAX_RATE = 16, 0.3
_SIGNS = np.array([-1.0, 1.0])
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


def predict_one_pass(
    distribution: Gaussians, n: int, *, learning_rate: float = 0.01
) -> Performance:
    """Predict the mean bias and accuracy of SGD after each of 0, 1, ..., `n` fresh points.

    The step is constant and there is no penalty. The result holds two arrays of n + 1 entries. The
    recursion is in docs/theory.md; it says nothing of a second epoch, in which a point's score
    carries the trace of its own earlier visit.

    Raises:
        NoPrediction: with under 16 features, a step over 0.3 or over 100,000 steps.

    >>> from theory import synthetic
    >>> path = predict_one_pass(synthetic(weak=256), n=1000, learning_rate=0.01)
    >>> print(f"{path.bias[-1]:.2f}")
    0.17
    """
    check_count("n", n, least=1)
    check_positive("learning_rate", learning_rate)
    if distribution.features < MIN_FEATURES or learning_rate > MAX_RATE or n > MAX_STEPS:
        raise NoPrediction(
            f"The one-pass prediction needs at least {MIN_FEATURES} features, a step of at most "
            f"{MAX_RATE} and n of at most {MAX_STEPS:,}."
        )
    (count, means, variance), prior = by_group(distribution), distribution.prior

    # Samples differ in how much of class 1 they hold, so there is a recursion for each node z: its
    # sample has z standard deviations more than expected, after any number of steps.
    surplus = np.diff(np.sqrt(prior * (1 - prior) * np.arange(n + 1)))
    coef, scatter = np.zeros((2, len(_NODES), len(count)))
    intercept = np.zeros((len(_NODES), 1))
    scores, spread = np.zeros((n + 1, len(_NODES), 2)), np.zeros((n + 1, len(_NODES)))
    with np.errstate(all="ignore"):
        for step in range(n):
            share = np.clip(prior + _NODES * surplus[step], 0, 1)
            shares = np.stack([1 - share, share], axis=1)
            nodes, weights = margins(_SIGNS * scores[step], np.maximum(spread[step, :, None], 1e-9))
            slope = expit(-nodes)
            first, second = (shares * np.vecdot(weights, slope**power) for power in (1, 2))
            noise = second.sum(axis=1, keepdims=True)
            keep = 1 - learning_rate * (first.sum(axis=1, keepdims=True) - noise) * variance
            coef = keep * coef + learning_rate * (_SIGNS * first) @ means
            scatter = keep**2 * scatter + learning_rate**2 * noise * variance
            intercept = intercept + learning_rate * (first @ _SIGNS)[:, None]
            scores[step + 1] = (count * coef) @ means.T + intercept
            spread[step + 1] = np.sqrt((coef**2 + scatter) @ (count * variance))
    if not np.isfinite(spread).all():
        raise NoPrediction(f"The one-pass recursion overflows at a step of {learning_rate:g}.")
    each = from_scores(prior, scores[..., 0], scores[..., 1], spread)
    return Performance(each.bias @ _WEIGHTS, each.accuracy @ _WEIGHTS)

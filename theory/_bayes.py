"""The Bayes-optimal classifier and Proposition 1 of Leino et al. (ICLR 2019)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, logit, ndtr, ndtri

from theory._checks import Mistake, check_share
from theory._distribution import Floats, Gaussians, by_feature
from theory._linear import Performance, from_errors


def bayes_classifier(distribution: Gaussians) -> tuple[Floats, float]:
    """The weights and intercept of the Bayes-optimal classifier, whose score is the log-odds.

    w = Sigma^-1 (mu_1 - mu_0) and b = logit(p) - w.(mu_0 + mu_1) / 2.

    >>> from theory import synthetic
    >>> bayes_classifier(synthetic(weak=2))
    (array([ 1. , -1. ,  0.1,  0.1]), -0.1)
    """
    moments = by_feature(distribution)
    means, variance = moments.means, moments.shared_variance("A linear Bayes-optimal classifier")
    coef = (means[1] - means[0]) / variance
    return coef, float(logit(distribution.prior) - coef @ means.mean(axis=0))


def bayes_bias(prior: ArrayLike, distance: ArrayLike) -> Any:
    """Proposition 1: the bias amplification of the Bayes-optimal classifier. Broadcasts.

    With beta = -logit(p) / D, B = (1 - p) Phi(-beta - D/2) - p Phi(beta - D/2): false positives
    less false negatives. At D = 0 it is the limit as D falls to 0.

    >>> round(bayes_bias(prior=0.6, distance=1), 6)
    0.075371
    """
    return _bayes_performance(prior, distance).bias


def bayes_accuracy(prior: ArrayLike, distance: ArrayLike) -> Any:
    """The Bayes-optimal accuracy, 1 - (1 - p) Phi(-beta - D/2) - p Phi(beta - D/2). Broadcasts.

    >>> round(bayes_accuracy(prior=0.5, distance=2), 4)
    0.8413
    """
    return _bayes_performance(prior, distance).accuracy


def accuracy_cost(prior: ArrayLike, distance: ArrayLike) -> Any:
    """The accuracy that the Bayes-optimal classifier gives up to have no bias. Broadcasts.

    The best unbiased classifier has the same weights, and the threshold t that balances the
    errors: (1 - p) Phi(-t - D/2) = p Phi(t - D/2).

    >>> round(accuracy_cost(prior=0.9, distance=1), 4)
    0.0355
    """
    share, gap = _checked(prior, distance)
    # At a distance of 80 both errors underflow, so a greater one changes nothing.
    half = np.minimum(gap, 80.0) / 2

    def imbalance(threshold: Floats, share: Floats, half: Floats) -> Floats:
        return log_ndtr(-threshold - half) - log_ndtr(threshold - half) - logit(share)

    from scipy.optimize import elementwise  # slow to import, and most commands do without

    reach = np.abs(ndtri(share)) + half + 1
    threshold = elementwise.find_root(imbalance, (-reach, reach), args=(share, half)).x
    unbiased = from_errors((1 - share) * ndtr(-threshold - half), share * ndtr(threshold - half))
    cost = np.maximum(bayes_accuracy(share, gap) - unbiased.accuracy, 0.0)
    return cost if cost.ndim else float(cost)


def _bayes_performance(prior: ArrayLike, distance: ArrayLike) -> Performance:
    share, gap = _checked(prior, distance)
    with np.errstate(divide="ignore", over="ignore"):
        beta = -logit(share) / np.where(share == 0.5, 1.0, gap)
    return from_errors((1 - share) * ndtr(-beta - gap / 2), share * ndtr(beta - gap / 2))


def _checked(prior: ArrayLike, distance: ArrayLike) -> tuple[Floats, Floats]:
    check_share("prior", prior)
    gap = np.asarray(distance, float)
    if not np.all(gap >= 0):
        raise Mistake(f"distance must be 0 or more; got {distance!r}.")
    return np.asarray(prior, float), np.abs(gap)  # abs turns -0.0, which flips beta, into 0.0

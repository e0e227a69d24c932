"""The Bayes-optimal classifier and Proposition 1 of Leino et al. (ICLR 2019)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv, log_ndtr, logit, ndtr, ndtri

from theory import _confusion
from theory._checks import Mistake, check_share
from theory._distribution import Floats, Gaussians, Mixture, as_mixture, by_feature, two_classes
from theory._linear import Performance, from_confusion, from_errors
from theory._quadrature import normal_points


def bayes_classifier(distribution: Gaussians) -> tuple[Floats, float]:
    """The weights and intercept of the Bayes-optimal classifier, whose score is the log-odds.

    w = Sigma^-1 (mu_1 - mu_0) and b = logit(p) - w.(mu_0 + mu_1) / 2.

    >>> from theory import synthetic
    >>> bayes_classifier(synthetic(weak=2))
    (array([ 1. , -1. ,  0.1,  0.1]), -0.1)
    """
    distribution = two_classes(distribution, "bayes_classifier")
    moments = by_feature(distribution)
    means, variance = moments.means, moments.shared_variance("A linear Bayes-optimal classifier")
    coef = (means[1] - means[0]) / variance
    return coef, float(logit(distribution.prior) - coef @ means.mean(axis=0))


def bayes_performance(distribution: Gaussians | Mixture) -> Performance:
    """The bias, accuracy and confusion table of the most accurate classifier of any form.

    It predicts the likeliest class, and knows a row's group only through its features. With one
    component a class and equal variances it is linear, and this is Proposition 1 for many classes.
    Otherwise its decisions are counted at lattice points, to within about 0.05 points.

    >>> kitchen = Mixture(
    ...     [0.335, 0.165, 0.165, 0.335], [40, 256], [[1, 1], [0, 1], [1, 0], [0, 0]], [10, 1],
    ...     labels=[1, 0, 1, 0], groups=["kitchen", "kitchen", "other", "other"],
    ... )
    >>> table = bayes_performance(kitchen).confusion[0]
    >>> print(f"{table[:, 1].sum() / table.sum():.1%}")  # of whom 67% are women
    69.7%
    """
    mixture = as_mixture(distribution)
    counts, means, variances = mixture._moments
    if len(mixture.shares) > len(mixture.classes) or np.ptp(variances, axis=0).any():
        rates = [_count_decisions(mixture, component) for component in range(len(means))]
        return from_confusion(_confusion.from_rates(mixture, np.array(rates)))
    points = (means - means.mean(axis=0)) * np.sqrt(counts / variances[0])
    order = mixture._labels.argsort()
    coef, intercept = points[order], np.log(mixture.prior) - (points[order] ** 2).sum(axis=1) / 2
    if mixture._outputs == 1:
        coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
    scores, covariance = points @ coef.T + intercept, (coef @ coef.T)[None]
    return from_confusion(_confusion.from_scores(mixture, scores, covariance, _confusion.PRECISE))


def _count_decisions(mixture: Mixture, component: int) -> Floats:
    """The share of one mixture component's rows that the optimal classifier gives to each class.

    A row matters only through each block's sum, which is normal, and its sum of squares about the
    block's mean, which is chi-squared.
    """
    counts, means, variances = mixture._moments
    ratios = variances[component] / variances
    gaps = (means[component] - means) * np.sqrt(counts / variances)
    unequal = np.flatnonzero(np.ptp(variances, axis=0))
    points = _confusion.PRECISE if len(means) <= 6 else 16381
    # Each component's log-density is quadratic in the normals z. Rotating z to the principal axes
    # of its linear part puts what matters most on the lattice's most even coordinates.
    linear = -gaps * np.sqrt(ratios)
    equal = np.setdiff1d(np.arange(len(counts)), unequal)
    axes, sizes, _ = np.linalg.svd(linear[:, equal], full_matrices=False)
    linear = np.hstack([axes * sizes, linear[:, unequal]])
    normals = normal_points(points, linear.shape[1] + len(unequal))
    z, more = normals[: linear.shape[1]], normals[linear.shape[1] :]
    squares = z[len(sizes) :] ** 2
    for row, (count, normal) in enumerate(zip(counts[unequal], more, strict=True)):
        if count > 1:  # the quantile function is slow, and smooth enough to interpolate
            grid = np.linspace(-5, 5, 201)
            squares[row] += np.interp(normal, grid, 2 * gammaincinv((count - 1) / 2, ndtr(grid)))
    constant = np.log(mixture._shares) + (np.log(ratios) @ counts - (gaps**2).sum(axis=1)) / 2
    logs = constant[:, None] + linear @ z - (ratios[:, unequal] - 1) @ squares / 2
    classes = np.eye(len(mixture.classes))[mixture._labels]
    decisions = (np.exp(logs - logs.max(axis=0)).T @ classes).argmax(axis=1)
    return np.bincount(decisions, minlength=classes.shape[1]) / points


def bayes_bias(prior: ArrayLike, distance: ArrayLike) -> Any:
    """Proposition 1: the bias amplification of the Bayes-optimal classifier. Broadcasts.

    With beta = -logit(p) / D, B = (1 - p) Phi(-beta - D/2) - p Phi(beta - D/2): false positives
    less false negatives. At D = 0 it is the limit as D falls to 0.

    >>> round(bayes_bias(prior=0.6, distance=1), 6)
    0.075371
    """
    return _proposition_1(prior, distance).bias


def bayes_accuracy(prior: ArrayLike, distance: ArrayLike) -> Any:
    """The Bayes-optimal accuracy, 1 - (1 - p) Phi(-beta - D/2) - p Phi(beta - D/2). Broadcasts.

    >>> round(bayes_accuracy(prior=0.5, distance=2), 4)
    0.8413
    """
    return _proposition_1(prior, distance).accuracy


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


def _proposition_1(prior: ArrayLike, distance: ArrayLike) -> Performance:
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

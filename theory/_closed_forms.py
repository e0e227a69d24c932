"""What can be said without solving for a learning rule's weights.

That is the Bayes-optimal classifier, with Proposition 1 of Leino et al. (ICLR 2019); the limit of
very many weak features; and the case of symmetric classes.
"""

from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv, log_ndtr, logit, ndtr, ndtri

from theory._checks import Mistake, NoPrediction, check_count, check_share
from theory._confusion import PRECISE, Performance, from_confusion, from_rates, from_scores
from theory._distribution import Gaussians, Mixture, Moments, as_mixture
from theory._numerics import Floats, normal_points

_LATTICES = (1021, 4093, 16381)  # primes
_POINTS_IN_ALL = 200_000  # over a mixture's components


def bayes_classifier(distribution: Gaussians) -> tuple[Floats, float]:
    """The weights and intercept of the Bayes-optimal classifier, whose score is the log-odds.

    w = Sigma^-1 (mu_1 - mu_0) and b = logit(p) - w.(mu_0 + mu_1) / 2.

    >>> from theory import synthetic
    >>> bayes_classifier(synthetic(weak=2))
    (array([ 1. , -1. ,  0.1,  0.1]), -0.1)
    """
    prior, moments = _two_classes(distribution, "bayes_classifier")
    counts, means, _ = moments
    coef = (means[1] - means[0]) / moments.shared_variance("A linear Bayes-optimal classifier")
    intercept = logit(prior) - (counts * coef) @ means.mean(axis=0)
    return coef.repeat(counts.astype(int)), float(intercept)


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
    # Each of many components is a small share of the table, and needs fewer points of its own.
    needed = max(_POINTS_IN_ALL / len(means), 8 * len(counts), 4 * len(mixture.classes))
    points = next((size for size in _LATTICES if size >= needed), PRECISE)
    if len(means) > len(mixture.classes) or np.ptp(variances, axis=0).any():
        rates = [_count_decisions(mixture, component, points) for component in range(len(means))]
        return from_confusion(from_rates(mixture, np.array(rates)))
    whitened = (means - means.mean(axis=0)) * np.sqrt(counts / variances[0])
    coef = whitened[mixture._labels.argsort()]
    intercept = np.log(mixture.prior) - (coef**2).sum(axis=1) / 2
    if mixture._outputs == 1:
        coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
    scores, covariance = whitened @ coef.T + intercept, (coef @ coef.T)[None]
    return from_confusion(from_scores(mixture, scores, covariance, points))


def _count_decisions(mixture: Mixture, component: int, points: int) -> Floats:
    """The share of one mixture component's rows that the optimal classifier gives to each class.

    A row matters only through each block's sum, which is normal, and its sum of squares about the
    block's mean, which is chi-squared.
    """
    counts, means, variances = mixture._moments
    ratios = variances[component] / variances
    gaps = (means[component] - means) * np.sqrt(counts / variances)
    unequal = np.flatnonzero(np.ptp(variances, axis=0))
    # Each component's log-density is quadratic in the normals z. Rotating z to the principal axes
    # of its linear part puts what matters most on the lattice's most even coordinates.
    linear = -gaps * np.sqrt(ratios)
    axes, sizes, _ = np.linalg.svd(np.delete(linear, unequal, axis=1), full_matrices=False)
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
    share, gap = _check_prior_and_distance(prior, distance)
    # At a distance of 80 both errors underflow, so a greater one changes nothing.
    half = np.minimum(gap, 80.0) / 2

    def imbalance(threshold: Floats, share: Floats, half: Floats) -> Floats:
        return log_ndtr(-threshold - half) - log_ndtr(threshold - half) - logit(share)

    from scipy.optimize import elementwise  # slow to import, and most commands do without

    reach = np.abs(ndtri(share)) + half + 1
    threshold = elementwise.find_root(imbalance, (-reach, reach), args=(share, half)).x
    unbiased = _at_threshold(share, half, threshold)
    cost = np.maximum(bayes_accuracy(share, gap) - unbiased.accuracy, 0.0)
    return cost if cost.ndim else float(cost)


def _proposition_1(prior: ArrayLike, distance: ArrayLike) -> Performance:
    share, gap = _check_prior_and_distance(prior, distance)
    with np.errstate(divide="ignore", over="ignore"):
        beta = -logit(share) / np.where(share == 0.5, 1.0, gap)
    return _at_threshold(share, gap / 2, beta)


def _at_threshold(prior: Floats, half: Floats, threshold: Floats) -> Performance:
    """Measure a threshold between two classes of unit variance, whose means are -half and half."""
    z = np.stack([-half - threshold, half - threshold], axis=-1)
    shares = np.stack([1 - prior, prior], axis=-1)
    return from_confusion((shares[..., None] * ndtr(np.stack([-z, z], axis=-1)))[..., None, :, :])


def _check_prior_and_distance(prior: ArrayLike, distance: ArrayLike) -> tuple[Floats, Floats]:
    check_share("prior", prior)
    gap = np.asarray(distance, float)
    if not np.all(gap >= 0):
        raise Mistake(f"distance must be 0 or more; got {distance!r}.")
    return np.asarray(prior, float), np.abs(gap)  # abs turns -0.0, which flips beta, into 0.0


def wide_limit(
    distribution: Gaussians, n: int, *, growing: Collection[str] = ("weak", "opposed")
) -> Performance:
    """Predict ridge logistic regression's bias and accuracy in the limit of infinite features.

    The blocks of features named in `growing` widen in proportion, while `n` stays fixed and the
    intercept is penalized. The mean weights u then minimize
    |u|^2 + sum_y n p_y max(0, 1 - s_y u.mu_y)^2 / trace(Sigma), with s_y = -1 or 1. Class y is
    predicted as 1 always, never or half the time as u.mu_y is above, below or at 0.

    >>> from theory import synthetic
    >>> wide_limit(synthetic(prior=0.5), n=100)
    Performance(bias=0.25, accuracy=0.75)
    """
    check_count("n", n, least=1)
    prior, _ = _two_classes(distribution, "wide_limit")
    named = distribution.groups if isinstance(distribution, Gaussians) else ()
    groups = [group for group in named if group.name in growing]
    if not groups:
        raise NoPrediction(f"No group is named {' or '.join(growing)}; name those that grow.")
    mixture = as_mixture(Gaussians(groups, prior))
    moments = mixture._moments
    signed = moments.means * [[-1], [1]]
    noise = moments.counts @ moments.shared_variance("The wide limit")
    overlap = (signed * moments.counts) @ signed.T / noise
    from scipy.optimize import nnls  # slow to import, and most commands do without

    # The dual problem has one non-negative multiplier per class.
    factor = np.linalg.cholesky(overlap + np.diag(1 / (n * mixture.prior)))
    multipliers, _ = nnls(factor.T, np.linalg.solve(factor, np.ones(2)))
    signs = np.sign((overlap @ multipliers).round(12)) * [-1, 1]  # of each class's scores
    return from_confusion(from_rates(mixture, (1 + np.outer(signs, [-1, 1])) / 2))


def is_symmetric(distribution: Gaussians) -> bool:
    """Whether symmetry alone makes the systematic bias zero, at every n.

    It does when p = 1/2 and swapping the classes is the same as reordering and negating features,
    for every rule that is indifferent to those changes. Centered data is the simplest case:
    (x, y) -> (-x, 1 - y) leaves it as it is and negates the bias.

    >>> from theory import synthetic
    >>> is_symmetric(synthetic()), is_symmetric(synthetic(origin=1))
    (False, True)
    """
    prior, (counts, means, variances) = _two_classes(distribution, "is_symmetric")
    surplus: Counter[tuple[float, ...]] = Counter()
    for count, pair, spreads in zip(counts, means.T, variances.T, strict=True):
        mean0, mean1 = (float(f"{mean:.12g}") for mean in pair)
        surplus[*max((mean0, mean1), (-mean0, -mean1)), *spreads] += count
        surplus[*max((mean1, mean0), (-mean1, -mean0)), *spreads[::-1]] -= count
    return prior == 0.5 and not any(surplus.values())


def _two_classes(distribution: Gaussians | Mixture, needed_by: str) -> tuple[float, Moments]:
    """Return class 1's share and both classes' moments, or an error that names `needed_by`."""
    mixture = as_mixture(distribution)
    if len(mixture.shares) > 2 or len(mixture.group_names) > 1:
        raise NoPrediction(f"{needed_by} covers two classes of one component each, with no groups.")
    return float(mixture.prior[1]), mixture._class_moments

"""Two cases that need no equations solved: very many weak features, and symmetric classes."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from theory._checks import NoPrediction, check_count
from theory._distribution import SIGNS, Gaussians, by_block, class_shares, two_classes
from theory._linear import Performance, from_confusion


def wide_limit(
    distribution: Gaussians, n: int, *, growing: Collection[str] = ("weak", "opposed")
) -> Performance:
    """Predict ridge logistic regression's bias and accuracy in the limit of infinite features.

    The feature blocks named in `growing` widen, and the intercept is penalized.
    They keep their proportions, and `n` stays fixed. The mean weights u then minimize
    |u|^2 + sum_y n p_y max(0, 1 - s_y u.mu_y)^2 / trace(Sigma), with s_y = -1 or 1. Class y is
    predicted as 1 always, never or half the time as u.mu_y is above, below or at 0.

    >>> from theory import synthetic
    >>> wide_limit(synthetic(prior=0.5), n=100)
    Performance(bias=0.25, accuracy=0.75)
    """
    check_count("n", n, least=1)
    distribution = two_classes(distribution, "wide_limit")
    groups = [group for group in distribution.groups if group.name in growing]
    if not groups:
        raise NoPrediction(f"No group is named {' or '.join(growing)}; name those that grow.")
    moments = by_block(replace(distribution, groups=groups))
    signed, shares = SIGNS[:, None] * moments.means, class_shares(distribution)
    noise = moments.counts @ moments.shared_variance("The wide limit")
    overlap = (signed * moments.counts) @ signed.T / noise
    from scipy.optimize import nnls  # slow to import, and most commands do without

    # The dual problem has one non-negative multiplier per class.
    factor = np.linalg.cholesky(overlap + np.diag(1 / (n * shares)))
    multipliers, _ = nnls(factor.T, np.linalg.solve(factor, np.ones(2)))
    margin = (overlap @ multipliers).round(12)
    right = (1 + np.sign(margin)) / 2
    rates = np.where(np.eye(2), right[:, None], 1 - right[:, None])
    return from_confusion((shares[:, None] * rates)[None])


def is_symmetric(distribution: Gaussians) -> bool:
    """Whether symmetry alone makes the systematic bias zero, at every n.

    It does when p = 1/2 and swapping the classes is the same as reordering and negating features,
    for every rule that is indifferent to those changes. Centered data is the simplest case:
    (x, y) -> (-x, 1 - y) leaves it as it is and negates the bias.

    >>> from theory import synthetic
    >>> is_symmetric(synthetic()), is_symmetric(synthetic(origin=1))
    (False, True)
    """
    distribution = two_classes(distribution, "is_symmetric")
    surplus: Counter[tuple[float, ...]] = Counter()
    for group in distribution.groups:
        mean0, mean1 = float(f"{group.mean0:.12g}"), float(f"{group.mean1:.12g}")
        variances = group.variance, group.variance1 or group.variance
        surplus[*max((mean0, mean1), (-mean0, -mean1)), *variances] += group.count
        surplus[*max((mean1, mean0), (-mean1, -mean0)), *variances[::-1]] -= group.count
    return distribution.prior == 0.5 and not any(surplus.values())

"""The converged ridge-penalized logistic fit, from the replica equations for Gaussian mixtures."""

from bisect import bisect_left

import numpy as np

from theory._bayes import bayes_performance
from theory._checks import NoPrediction, check_count, check_positive, check_share
from theory._distribution import Gaussians, Mixture, as_gaussians, as_mixture
from theory._linear import Performance, from_confusion
from theory._ridge import solve, two_class

# The equations describe large samples, and fail when a class has only a few rows. Among many
# classes a rare one has too small a share for that to show so soon.
MIN_CLASS_ROWS, MIN_ROWS_AMONG_MANY = 15, 3
MAX_SAMPLES = 10**9


def predict_ridge(
    distribution: Gaussians | Mixture, n: int, *, lam: float = 1.0, lam_b: float = 0.0
) -> Performance:
    """Predict the mean bias and accuracy of the converged logistic fit to `n` points.

    The fit minimizes sum_i loss(y_i, w.x_i + b) + lam/2 |w|^2 + lam_b/2 b^2, so `lam_b=0` leaves
    the intercept free. With over two classes it is multinomial. The equations
    are in docs/theory.md.

    Raises:
        NoPrediction: if a class has too few rows, or the equations do not hold or cannot be solved.

    >>> from theory import synthetic
    >>> round(predict_ridge(synthetic(weak=1000), n=100, lam_b=1).bias, 3)
    0.243
    """
    check_count("n", n, least=1)
    check_positive("lam", lam)
    check_positive("lam_b", lam_b, or_zero=True)
    mixture = as_mixture(distribution)
    if n < fewest_rows(mixture):
        raise NoPrediction(
            f"The ridge prediction needs about {_class_rows(mixture)} rows of each class: at this "
            f"prior, n of {fewest_rows(mixture)} or more."
        )
    if not np.ptp(mixture._moments.means, axis=0).any():
        raise NoPrediction("The ridge prediction needs class means that differ.")
    if gaussians := as_gaussians(distribution):
        return two_class.predict(gaussians, n, lam, lam_b)
    return from_confusion(solve.predict_table(mixture, n, lam, lam_b))


def samples_needed(
    distribution: Gaussians | Mixture, bias: float, *, lam: float = 1.0, lam_b: float = 0.0
) -> int:
    """The n from which the ridge fit's predicted |bias| stays at or under `bias`, in every class.

    The bias can cross zero on its way, so the search comes down from a billion samples in factors
    of two and bisects the last crossing. If there is none, the answer is the smallest n that
    `predict_ridge` covers.

    Raises:
        NoPrediction: if a billion samples are not enough.

    >>> from theory import synthetic
    >>> samples_needed(synthetic(weak=64), bias=0.05, lam_b=1)
    255
    """
    check_share("bias", bias)

    def enough(n: int) -> bool:
        return bool(np.abs(predict_ridge(distribution, n, lam=lam, lam_b=lam_b).bias).max() <= bias)

    if not enough(MAX_SAMPLES):
        floor = max(np.ravel(bayes_performance(distribution).bias), key=abs)
        raise NoPrediction(
            f"{MAX_SAMPLES:,} samples do not bring the bias under {bias:g}. With unlimited data it "
            f"is the Bayes-optimal classifier's, {floor:.4g}."
        )
    fewest = fewest_rows(as_mixture(distribution))
    high = low = MAX_SAMPLES
    while enough(low):
        if low <= fewest:
            return fewest
        high, low = low, max(low // 2, fewest)
    return low + bisect_left(range(low, high), True, key=enough)


def fewest_rows(mixture: Mixture) -> int:
    return int(np.ceil(_class_rows(mixture) / mixture.prior.min() - 1e-9))


def _class_rows(mixture: Mixture) -> int:
    return MIN_CLASS_ROWS if len(mixture.classes) == 2 else MIN_ROWS_AMONG_MANY

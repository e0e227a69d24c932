"""The inverse question: how many samples bring the bias down."""

from theory._bayes import bayes_bias
from theory._checks import NoPrediction, check_share
from theory._distribution import Gaussians
from theory._ridge import fewest_rows, predict_ridge

MAX_SAMPLES = 10**9


def samples_needed(
    distribution: Gaussians, bias: float, *, lam: float = 1.0, lam_b: float = 0.0
) -> int:
    """The n from which the ridge fit's predicted |bias| stays at or under `bias`.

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
        return bool(abs(predict_ridge(distribution, n, lam=lam, lam_b=lam_b).bias) <= bias)

    if not enough(MAX_SAMPLES):
        floor = bayes_bias(distribution.prior, distribution.distance)
        raise NoPrediction(
            f"{MAX_SAMPLES:,} samples do not bring the bias under {bias:g}. With unlimited data it "
            f"is the Bayes-optimal classifier's, {floor:.4g}."
        )
    fewest = fewest_rows(distribution)
    high = low = MAX_SAMPLES
    while enough(low):
        if low <= fewest:
            return fewest
        high, low = low, max(low // 2, fewest)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high

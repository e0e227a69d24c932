"""How many training rows it takes to bring a predicted bias under a level."""

import warnings
from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from theory._checks import NoPrediction, check_share
from theory._confusion import Performance
from theory._distribution import Gaussians, Mixture
from theory._ridge import predict_ridge


def samples_needed(
    distribution: Gaussians | Mixture,
    bias: float,
    *,
    lam: float = 1.0,
    lam_b: float = 0.0,
    chance: float | None = None,
) -> int:
    """The n from which the ridge fit's predicted |bias| stays at or under `bias`, in every class.

    That is the mean bias over training sets; or with a `chance`, such as 0.9, the bias of that
    share of the trained models. It warns if a smaller n that theory does not cover may be enough.

    Raises:
        NoPrediction: if a billion samples are not enough.

    >>> from theory import synthetic
    >>> samples_needed(synthetic(weak=64), bias=0.05, lam_b=1)
    255
    """
    predict = partial(predict_ridge, distribution, lam=lam, lam_b=lam_b)
    return search_sizes(predict, bias, chance, 10**9)


def search_sizes(
    predict: Callable[[int], Performance], bias: float, chance: float | None, most: int
) -> int:
    """Find the n from which `predict(n)` stays within `bias`, on average or with a `chance`.

    The bias can cross zero on its way, so the search comes down from `most` in factors of two, and
    bisects the last crossing. It passes over the sizes that `predict` refuses.
    """
    check_share("bias", bias)
    if chance is not None:
        check_share("chance", chance)
    refusals = {0: "A training set needs rows."}

    @cache
    def find_level(n: int) -> float:
        """The |bias| that `n` rows keep within, or NaN if theory does not say."""
        try:
            predicted = predict(n)
        except NoPrediction as error:
            refusals[n] = str(error)
            return np.nan
        if chance is None:
            return np.abs(predicted.bias).max()
        if (biases := predicted._biases) is None:
            raise NoPrediction(
                "Theory predicts only the mean bias of this rule, and not that of single models. "
                "Leave out the argument chance."
            )
        return np.quantile(np.abs(biases).reshape(len(biases), -1).max(axis=1), chance)

    n, enough = max(most, 1), 0
    while n and not find_level(n) > bias:
        n, enough = n // 2, n if find_level(n) <= bias else enough
    if not (n or enough):
        raise NoPrediction(refusals[max(refusals)])
    if not enough:
        raise NoPrediction(
            f"{n:,} rows, about the most that theory covers here, bring the bias only to "
            f"{find_level(n):.3g}, and not to {bias:g}. If the classes are unequal, even the "
            "Bayes-optimal classifier has a bias."
        )
    n = bisect_left(range(enough), True, enough // 2 + 1, key=lambda n: find_level(n) <= bias)
    if n - 1 in refusals:
        warnings.warn(
            f"{n:,} rows are enough, but that is only the least n that theory covers, and fewer "
            f"may do. {refusals[n - 1]}",
            stacklevel=3,
        )
    return n

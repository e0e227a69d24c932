"""Test whether two image classes' difference in ink (mean pixel value) predicts a model's bias."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_SHUFFLES = 20_000


class InkTest(NamedTuple):
    """The result of regressing class pairs' bias on their difference in ink (mean pixel value).

    The regression has no intercept, since swapping a pair's classes negates both variables.
    """

    slope: float
    slope_se: float
    correlation: float
    p_value: float
    toward_more_ink: int


def ink_test(
    ink: Float[np.ndarray, " classes"],
    pairs: Int[np.ndarray, "pairs 2"],
    bias: Float[np.ndarray, " pairs"],
) -> InkTest:
    """Regress each class pair's bias on the pair's difference in ink (mean pixel value).

    Pairs are not independent, so the permutation test and the jackknife are over classes.
    """
    shuffled = np.random.default_rng(0).permuted(np.tile(ink, (_SHUFFLES, 1)), axis=1)
    gaps = np.diff(np.vstack([ink, shuffled])[:, pairs], axis=-1)[..., 0]
    correlations = gaps @ bias / np.linalg.norm(gaps, axis=1) / max(np.linalg.norm(bias), 1e-300)
    without = (pairs != np.arange(len(ink))[:, None, None]).all(axis=-1)
    slopes = without @ (gaps[0] * bias) / (without @ gaps[0] ** 2)
    return InkTest(
        slope=gaps[0] @ bias / (gaps[0] @ gaps[0]),
        slope_se=np.sqrt((len(ink) - 1) * slopes.var()),
        correlation=correlations[0],
        p_value=np.mean(np.abs(correlations) >= abs(correlations[0])),
        toward_more_ink=int(np.sum(gaps[0] * bias > 0)),
    )

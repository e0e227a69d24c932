"""The steps of centering and cross-fitting that the mitigation and the estimator share."""

import numpy as np
from jaxtyping import Float

_LARGE_FEATURES = 20


def repeats(n: int) -> int:
    """How often to repeat cross-validation on `n` rows, to lower the threshold's variance."""
    return 4 if n <= 10_000 else 1


def class_midpoint_weights(codes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Row weights whose product with X is the mean of the class means. The last axis is rows."""
    codes, weight = np.broadcast_arrays(codes, weight)
    batch, classes = weight.shape[:-1], int(codes.max()) + 1
    cells = codes + classes * np.arange(np.prod(batch, dtype=int)).reshape(*batch, 1)
    totals = np.bincount(cells.ravel(), weight.ravel(), classes * np.prod(batch, dtype=int))
    own = totals[cells] * np.count_nonzero(totals.reshape(*batch, 1, classes), axis=-1)
    return weight / np.where(own > 0, own, 1)


def evening_stretch(variance: Float[np.ndarray, "*fits d"]) -> Float[np.ndarray, "*fits d"]:
    """A factor for each feature that evens out their scales: 1 / sqrt(variance + typical).

    That shrinks large features without inflating rare ones. `typical` is the mean variance, with
    the largest twenty (at most half) capped at the next, so that a few columns cannot dominate.
    """
    ordered = np.sort(variance, axis=-1)
    large = np.minimum(np.count_nonzero(ordered > 0, axis=-1, keepdims=True) // 2, _LARGE_FEATURES)
    np.minimum(ordered, np.take_along_axis(ordered, -1 - large, -1), out=ordered)
    typical = ordered.mean(axis=-1, keepdims=True)
    total = np.add(variance, np.where(typical > 0, typical, 1), out=ordered)
    return np.reciprocal(np.sqrt(total, out=total), out=total)

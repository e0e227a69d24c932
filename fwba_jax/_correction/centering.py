"""The steps of centering and cross-fitting that the mitigation and the estimator share."""

import numpy as np
from jaxtyping import Float

_LARGE_FEATURES = 20


def repeats(n: int) -> int:
    """Reshuffling the folds steadies the threshold, which a large sample needs less."""
    return 4 if n <= 10_000 else 1


def evening_stretch(variance: Float[np.ndarray, "*fits d"]) -> Float[np.ndarray, "*fits d"]:
    """One over the root of each variance plus a typical one.

    That tames large features without inflating rare ones. Typical is the mean, once the largest
    twenty, or half, have been cut down to the next: so a few columns' units cannot crush the rest.
    """
    ordered = np.sort(variance, axis=-1)
    large = np.minimum(np.count_nonzero(ordered > 0, axis=-1, keepdims=True) // 2, _LARGE_FEATURES)
    np.minimum(ordered, np.take_along_axis(ordered, -1 - large, -1), out=ordered)
    typical = ordered.mean(axis=-1, keepdims=True)
    total = np.add(variance, np.where(typical > 0, typical, 1), out=ordered)
    return np.reciprocal(np.sqrt(total, out=total), out=total)

"""Center and cross-fit: our mitigation, for a batch of dense training sets of two classes.

1. In each fold, put the origin midway between the class means, and even out the features' scales.
2. Fit there, and keep only the direction of the weights.
3. Average the directions.
4. Put the threshold where the out-of-fold false positives and false negatives balance.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from fwba_jax._correction.centering import class_midpoint_weights, evening_stretch
from fwba_jax._correction.threshold import balancing_threshold
from fwba_jax._jax.scratch import Scratch
from fwba_jax._model import Frame, LinearModel

Subsets = Bool[np.ndarray, "runs fits n"]
Labels = Bool[np.ndarray, "runs n"]
CENTERED_ROWS, _SQUARES = Scratch(), Scratch()


def debias(
    fit: Callable[[Subsets, Frame], LinearModel],
    X: Float[np.ndarray, "runs n d"],
    y: Labels,
    held_out: Subsets,
) -> LinearModel:
    """Take the four steps above. `fit` trains on each subset, in the coordinates of its frame."""
    X = X if X.dtype.kind == "f" else X.astype(float)
    anchor = X[:, :1]  # a nearby point, so that large offsets do not swamp the rounding
    near = np.subtract(X, anchor, out=CENTERED_ROWS.array(X.shape, X.dtype))
    midway, stretch = _fold_frames(near, y, ~held_out)
    fits = fit(~held_out, Frame(anchor + midway, stretch))

    with np.errstate(invalid="ignore", over="ignore"):  # a fit that diverged makes the result NaN
        size = np.maximum(fits.coef.max(axis=-1), -fits.coef.min(axis=-1))[..., None]
        coef = (fits.coef / np.where(size > 0, size, 1)).astype(X.dtype, copy=False)
        length = np.sqrt(np.vecdot(coef, coef))[..., None]
        coef /= np.where(length > 0, length, 1)
        coef *= stretch
        intercept = -np.vecdot(coef, midway)
        times = held_out.sum(axis=1)
        scores = ((coef @ near.mT + intercept[..., None]) * held_out).sum(axis=1, dtype=float)
        threshold = balancing_threshold(scores / np.maximum(times, 1), y, times > 0)
        coef = coef.mean(axis=1).astype(float)
        intercept = intercept.mean(axis=1, dtype=float) - np.vecdot(coef, anchor[:, 0]) - threshold

    # With one class, or no direction, there is nothing to balance: predict the commoner class.
    constant = np.isnan(threshold) & np.isfinite(length).all(axis=(1, 2))
    return LinearModel(
        np.where(constant[:, None], 0, coef),
        np.where(constant, np.sign(y.mean(axis=1) - 0.5), intercept),
        np.asarray(fits.converged.all(axis=1)),
    )


def _fold_frames(
    X: Float[np.ndarray, "runs n d"], y: Labels, trained_on: Subsets
) -> tuple[Float[np.ndarray, "runs fits d"], Float[np.ndarray, "runs fits d"]]:
    """Compute each fit's new origin and feature scales, from its training rows alone.

    On wide data even a mean that includes the held-out rows leaks enough to misplace the threshold.
    """
    shares = (trained_on / np.maximum(trained_on.sum(axis=-1, keepdims=True), 1)).astype(X.dtype)
    midway = class_midpoint_weights(y[:, None], trained_on).astype(X.dtype)
    variance, mean = shares @ np.square(X, out=_SQUARES.array(X.shape, X.dtype)), shares @ X
    variance -= np.square(mean, out=mean)
    return np.matmul(midway, X, out=mean), evening_stretch(np.maximum(variance, 0, out=variance))

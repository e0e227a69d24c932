"""Center and cross-fit: our mitigation, for a batch of dense training sets.

1. In each fold, put the origin midway between the class means, and even out the features' scales.
2. Fit there, and keep only the direction of the weights.
3. Average the directions.
4. Set the intercepts so that, out of fold, each class is predicted as often as it occurs.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from jaxtyping import Bool, Float

from fwba_jax._correction.cross_fitting import class_midpoint_weights, evening_stretch
from fwba_jax._correction.groups import fit_groups
from fwba_jax._correction.offsets import balancing_threshold, matching_offsets
from fwba_jax._inputs.labels import Coded
from fwba_jax._jax.scratch import Scratch
from fwba_jax._model import NEVER, Frame, GroupedLinearModel, LinearModel

Subsets = Bool[np.ndarray, "runs fits n"]
Scores = Float[np.ndarray, "runs outputs n"]
CENTERED_ROWS, _SQUARES = Scratch(), Scratch()


def debias(
    fit: Callable[[Subsets, list[Frame]], list[LinearModel]],
    X: Float[np.ndarray, "runs n d"],
    y: np.ndarray,
    held_out: Subsets,
    widths: Sequence[int],
) -> list[tuple[LinearModel, Scores]]:
    """Fit debiased linear models by cross-fitting; return them and their out-of-fold scores.

    It does so on the first k features, for each k in `widths`. `fit` trains on each fold's centered
    and rescaled rows. The scores are NaN for a row never held out, and for a run in which no
    intercepts predict each class as often as it occurs.
    """
    X = X if X.dtype.kind == "f" else X.astype(float)
    anchor = X[:, :1]  # a nearby point, so that large offsets do not swamp the rounding
    near = np.subtract(X, anchor, out=CENTERED_ROWS.array(X.shape, X.dtype))
    midway, variance = _fold_moments(near, y, ~held_out)
    origin = anchor + midway
    frames = [Frame(origin[..., :d], evening_stretch(variance[..., :d])) for d in widths]
    each, coefs, intercepts, scores = fit(~held_out, frames), [], [], []
    times = held_out.sum(axis=1)

    with np.errstate(invalid="ignore", over="ignore"):  # a fit that diverged makes the result NaN
        for fits, frame, d in zip(each, frames, widths, strict=True):
            coef = _directions(fits, X.dtype)
            coef *= frame.stretch[:, :, None]
            intercept = -np.vecdot(coef, midway[:, :, None, :d])
            of_all = (coef.reshape(len(X), -1, d) @ near[..., :d].mT).reshape(*intercept.shape, -1)
            of_held_out = (of_all + intercept[..., None]) * held_out[:, :, None]
            scores.append(of_held_out.sum(axis=1, dtype=float) / np.maximum(times, 1)[:, None])
            coefs.append(coef := coef.mean(axis=1).astype(float))
            intercepts.append(
                intercept.mean(axis=1, dtype=float) - np.vecdot(coef, anchor[..., :d])
            )
        offsets = _matching_offsets(np.stack(scores), y, times > 0)
    models = map(partial(_with_offsets, y), each, coefs, intercepts, offsets)
    matched = np.where(times[:, None] > 0, scores + offsets[..., None], np.nan)
    return list(zip(models, matched, strict=True))


def _with_offsets(
    y: np.ndarray, fits: LinearModel, coef: np.ndarray, intercept: np.ndarray, offsets: np.ndarray
) -> LinearModel:
    """Make the average of each run's `fits` a model, with `offsets` added to its intercepts."""
    # With one class, or no direction, there is nothing to balance: predict the commonest class.
    constant = np.isnan(offsets).any(axis=1) & np.isfinite(coef).all(axis=(1, 2))
    shares = (y[:, None] == np.arange(max(2, coef.shape[1]))[:, None]).mean(axis=-1)
    coef[constant] = 0
    fallback = shares if fits._many else np.sign(np.diff(shares))
    intercept = np.where(constant[:, None], fallback, intercept + offsets)
    output, converged = slice(None) if fits._many else 0, np.asarray(fits.converged.all(axis=1))
    return LinearModel(coef[:, output], intercept[:, output], converged, classes=fits.classes)


def add_group_offsets(
    models: LinearModel, scores: Scores, y: np.ndarray, groups: np.ndarray, count: int
) -> GroupedLinearModel:
    """Give `models` an intercept offset for each of `count` protected groups.

    The offsets make the out-of-fold `scores` predict each group's own class frequencies.
    """
    offsets = np.zeros((len(y), count, scores.shape[1]))
    for run, rows in enumerate(np.isfinite(scores).all(axis=1)):
        if rows.any():
            own = Coded(groups[run, rows], list(range(count)))
            offsets[run] = _group_offsets(scores[run].T[rows], y[run, rows], own)
    offsets = offsets if models._many else offsets[..., 0]
    return GroupedLinearModel(**vars(models), group_offsets=offsets, groups=range(count))


def _fold_moments(
    X: Float[np.ndarray, "runs n d"], y: np.ndarray, trained_on: Subsets
) -> tuple[Float[np.ndarray, "runs fits d"], Float[np.ndarray, "runs fits d"]]:
    """Compute the center and the features' variances of each cross-validation fold's training rows.

    The center is the midpoint of the class means. On wide data even a mean that includes the
    held-out rows leaks enough to misplace the threshold.
    """
    shares = (trained_on / np.maximum(trained_on.sum(axis=-1, keepdims=True), 1)).astype(X.dtype)
    midway = class_midpoint_weights(y[:, None], trained_on).astype(X.dtype)
    variance, mean = shares @ np.square(X, out=_SQUARES.array(X.shape, X.dtype)), shares @ X
    variance -= np.square(mean, out=mean)
    return np.matmul(midway, X, out=mean), np.maximum(variance, 0, out=variance)


def _directions(fits: LinearModel, dtype: np.dtype) -> Float[np.ndarray, "runs fits outputs d"]:
    """Scale each fit's weights to unit length, since SGD's sizes vary widely between fits."""
    coef = fits.coef[:, :, None]
    if fits._many:  # a vector added to every class's weights changes no prediction
        present = (fits.intercept > NEVER / 2)[..., None]
        coef = present * (
            fits.coef - fits.coef.sum(2, keepdims=True) / present.sum(2, keepdims=True)
        )
    flat = coef.reshape(*coef.shape[:2], -1)
    size = np.maximum(flat.max(axis=-1), -flat.min(axis=-1))[..., None]
    flat = (flat / np.where(size > 0, size, 1)).astype(dtype, copy=False)
    length = np.sqrt(np.vecdot(flat, flat))[..., None]
    flat /= np.where(length > 0, length, 1)
    return flat.reshape(coef.shape)


def _matching_offsets(
    scores: Float[np.ndarray, "widths runs outputs n"], y: np.ndarray, scored: np.ndarray
) -> Float[np.ndarray, "widths runs outputs"]:
    """Find offsets to add to class scores so that each class is predicted as often as in `y`.

    A run's offsets are NaN if they cannot be found.
    """
    if scores.shape[2] == 1:
        return -balancing_threshold(scores[:, :, 0], y, scored)[..., None]
    offsets = np.full(scores.shape[:3], np.nan)
    for width, run in np.ndindex(scores.shape[:2]):
        present, codes = np.unique(y[run, scored[run]], return_inverse=True)
        own, weight = scores[width, run][np.ix_(present, scored[run])].T, np.ones(len(codes))
        if len(present) > 1 and np.isfinite(own).all() and own.any():
            shares, offsets[width, run] = np.bincount(codes) / len(codes), NEVER
            offsets[width, run, present] = matching_offsets(own, codes, shares, weight, len(codes))
    return offsets


def _group_offsets(
    scores: Float[np.ndarray, "n outputs"], y: np.ndarray, groups: Coded
) -> np.ndarray:
    """Find score offsets for each protected group that predict its own class frequencies."""
    logits = np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores
    present, codes = np.unique(y.astype(int), return_inverse=True)
    offsets, weight = np.zeros((len(groups.names), logits.shape[1])), np.ones(len(y))
    found, _ = fit_groups(logits[:, present], np.zeros(len(present)), codes, weight, groups)
    offsets[:, present] = found.known
    return np.diff(offsets) if scores.shape[1] == 1 else offsets

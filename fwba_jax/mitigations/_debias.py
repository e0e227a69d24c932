"""Center and cross-fit: our mitigation, for a batch of dense training sets.

1. In each fold, put the origin midway between the class means, and even out the features' scales.
2. Fit there, and keep only the direction of the weights.
3. Average the directions.
4. Set the intercepts so that, out of fold, each class is predicted as often as it occurs.

The directions have no intercepts worth keeping, so offsets shrink toward a line in the logarithm of
a class's size. Two classes are always on such a line, and are matched in full.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from fwba_jax._correction.cross_fitting import (
    class_midpoint_weights,
    evening_stretch,
    extrapolate_to_average,
    repeats,
)
from fwba_jax._correction.groups import fit_groups
from fwba_jax._correction.offsets import balancing_threshold, matching_offsets
from fwba_jax._correction.shrinkage import shrink_offsets
from fwba_jax._inputs.labels import Coded
from fwba_jax._model import NEVER, Frame, GroupedLinearModel, LinearModel
from fwba_jax.mitigations._task import LinearMitigation, Task
from fwba_jax.rules import Rule, as_rule

Scores = Float[np.ndarray, "runs outputs n"]

_FOLDS = 5


@dataclass(frozen=True)
class Debiased(LinearMitigation):
    """Cross-fit on centered features, and match predicted class shares to the true ones."""

    name = "debiased"
    fits = 16  # twenty, each to four fifths of the rows
    version = 3

    def apply(self, task: Task) -> LinearModel:
        return self._cross_fit(task)[0]

    def _cross_fit(self, task: Task) -> tuple[LinearModel, Scores]:
        """Return the debiased models, and their out-of-fold scores.

        The scores are NaN for a row never held out, and for a run in which no intercepts predict
        each class as often as it occurs.
        """
        (runs, n, d), y = task.X.shape, task.y
        held_out = task.held_out(_FOLDS, repeats(n))
        anchor, X, midway, variance = task._per_feature(_fold_moments, y, ~held_out)
        scored = held_out.sum(axis=1) > 0
        frame = Frame(anchor + midway, evening_stretch(variance))
        fits = self._linear(task, task._train(task.rule, ~held_out, frames=frame))

        with np.errstate(invalid="ignore", over="ignore"):  # a fit that diverged gives NaN
            coef = _directions(fits, X.dtype)
            coef *= frame.stretch[:, :, None]
            intercept = -np.vecdot(coef, midway[:, :, None])
            by_fit = (coef.reshape(runs, -1, d) @ X.mT).reshape(*intercept.shape, n)
            by_fit = (by_fit + intercept[..., None]) * held_out[:, :, None]
            singles = by_fit.reshape(runs, -1, _FOLDS, *by_fit.shape[2:]).sum(axis=2, dtype=float)
            coef = coef.mean(axis=1).astype(float)
            intercept = intercept.mean(axis=1, dtype=float) - np.vecdot(coef, anchor)
            scores, offsets = _fit_offsets(singles, task, scored)

        # With one class, or no direction, there is nothing to balance: predict the commonest class.
        constant = np.isnan(offsets).any(axis=1) & np.isfinite(coef).all(axis=(1, 2))
        shares = (y[:, None] == np.arange(task.classes)[:, None]).mean(axis=-1)
        coef[constant] = 0
        commonest = shares if fits._many else np.sign(np.diff(shares))
        intercept = np.where(constant[:, None], commonest, intercept + offsets)
        output, converged = slice(None) if fits._many else 0, np.asarray(fits.converged.all(axis=1))
        models = LinearModel(coef[:, output], intercept[:, output], converged, classes=fits.classes)
        return models, np.where(scored[:, None], scores + offsets[..., None], np.nan)


@dataclass(frozen=True)
class DebiasedByGroup(Debiased):
    """The "debiased" mitigation, plus an offset to the intercept for each protected group.

    The offsets make the out-of-fold scores predict each group's own class shares.
    """

    name = "debiased-by-group"
    version = 2

    def supports(self, rule: Rule) -> bool:
        return super().supports(rule) and not as_rule(rule)._last_layer

    def apply(self, task: Task) -> LinearModel:
        models, scores = self._cross_fit(task)
        if task.sensitive_features is None:
            return models
        groups = range(task._group_count)
        if not models._many:  # class 0 scores zero
            scores = np.hstack([0 * scores, scores])
        offsets = np.zeros((len(scores), len(groups), task.classes))
        for run, rows in enumerate(np.isfinite(scores).all(axis=1)):
            if rows.any():
                present, codes = np.unique(task.y[run, rows].astype(int), return_inverse=True)
                own = Coded(task.sensitive_features[run, rows], list(groups))
                logits, common = scores[run].T[rows][:, present], np.zeros(len(present))
                found, _ = fit_groups(
                    logits, common, codes, np.ones(len(codes)), task._units_of(run, rows), own
                )
                offsets[run][:, present] = found.known
        offsets = offsets if models._many else np.diff(offsets)[..., 0]
        return GroupedLinearModel(**vars(models), group_offsets=offsets, groups=groups)


def _fold_moments(
    X: Float[np.ndarray, "runs n d"], y: np.ndarray, trained_on: Bool[np.ndarray, "runs fits n"]
) -> tuple[np.ndarray, ...]:
    """Return an anchor, the rows around it, and each fold's center and variances in those rows.

    The anchor is a nearby point, so that large offsets do not swamp the rounding. The center is the
    midpoint of the training rows' class means. On wide data even a mean that includes the held-out
    rows leaks enough to misplace the threshold.
    """
    anchor, X = X[:, :1], X - X[:, :1]
    shares = (trained_on / np.maximum(trained_on.sum(axis=-1, keepdims=True), 1)).astype(X.dtype)
    midway = class_midpoint_weights(y[:, None], trained_on).astype(X.dtype)
    variance = shares @ X**2
    variance -= (shares @ X) ** 2  # in place, since fresh memory costs more than the arithmetic
    return anchor, X, midway @ X, np.maximum(variance, 0, out=variance)


def _directions(fits: LinearModel, dtype: np.dtype) -> Float[np.ndarray, "runs fits outputs d"]:
    """Scale each fit's weights to unit length, since SGD's sizes vary widely between fits."""
    coef = fits.coef[:, :, None]
    if fits._many:  # a vector added to every class's weights changes no prediction
        present = (fits.intercept > NEVER / 2)[..., None]
        mean = fits.coef.sum(2, keepdims=True) / present.sum(2, keepdims=True)
        coef = present * (fits.coef - mean)
    flat = coef.reshape(*coef.shape[:2], -1)
    size = np.maximum(flat.max(axis=-1), -flat.min(axis=-1))[..., None]
    flat = (flat / np.where(size > 0, size, 1)).astype(dtype, copy=False)
    length = np.sqrt(np.vecdot(flat, flat))[..., None]
    flat /= np.where(length > 0, length, 1)
    return flat.reshape(coef.shape)


def _fit_offsets(
    singles: Float[np.ndarray, "runs repeats outputs n"], task: Task, scored: np.ndarray
) -> tuple[Scores, Float[np.ndarray, "runs outputs"]]:
    """Find the average fit's offsets from the `scored` rows' out-of-fold scores in each repeat.

    Returns scores that stand for the average's, and offsets, which are NaN for a run with none.
    """
    times, scores = singles.shape[1], singles.mean(axis=1)
    of_mean, of_singles = (
        _match(np.concatenate(parts, axis=-1), task.y, scored)
        for parts in ([scores], singles.swapaxes(0, 1))
    )
    offsets = extrapolate_to_average(of_mean, of_singles, times, times * _FOLDS)
    scores += np.nan_to_num(of_mean - offsets)[..., None]
    for run in np.flatnonzero(np.isfinite(offsets).all(axis=1) & (task.classes > 2)).tolist():
        present, codes = np.unique(task.y[run, rows := scored[run]], return_inverse=True)
        own, sizes = scores[run][np.ix_(present, rows)].T, [np.log(np.bincount(codes))]
        offsets[run, present] = shrink_offsets(
            offsets[run, present], own, codes, np.ones(len(codes)), task._units_of(run, rows), sizes
        )
    return scores, offsets


def _match(scores: Scores, y: np.ndarray, scored: np.ndarray) -> Float[np.ndarray, "runs outputs"]:
    """Find offsets that predict each class as often as it occurs. `scores` may repeat the rows."""
    n = y.shape[1]
    y, scored = (np.tile(each, scores.shape[-1] // n) for each in (y, scored))
    if scores.shape[1] == 1:
        return -balancing_threshold(scores[:, 0], y, scored, _rows=n)[:, None]
    offsets = np.full(scores.shape[:2], np.nan)
    for run, rows in enumerate(scored):
        present, codes = np.unique(y[run, rows], return_inverse=True)
        own, weight = scores[run][np.ix_(present, rows)].T, np.ones(len(codes))
        if len(present) > 1 and np.isfinite(own).all() and own.any():
            shares, offsets[run] = np.bincount(codes) / len(codes), NEVER
            offsets[run, present] = matching_offsets(own, codes, shares, weight, n)
    return offsets

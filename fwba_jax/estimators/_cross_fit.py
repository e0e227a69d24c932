"""Cross-fit a classifier: fit it to each fold, and correct its out-of-fold scores.

A linear classifier is cross-fitted twice, on raw and on centered features, and the better is kept.
"""

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.validation import _check_method_params

from fwba_jax._correction.correction import Correction
from fwba_jax._correction.cross_fitting import (
    class_midpoint_weights,
    extrapolate_to_average,
    repeats,
    stratified_folds,
    usable_folds,
)
from fwba_jax._correction.offsets import best_class, matching_offsets, shares_of, weighted_to
from fwba_jax._correction.shrinkage import supported_offsets
from fwba_jax._inputs.checks import Mistake, check_count
from fwba_jax._inputs.labels import ByRow, Codes, rows_stood_for
from fwba_jax._inputs.scores import ByClass, Scores, floor_of
from fwba_jax.estimators._linear import fit_recentered, fit_weighted, last_step
from fwba_jax.estimators._scores import Average, is_linear, raw_scores, score_method
from fwba_jax.metrics._table import ONE_POINT

Subsets = Bool[np.ndarray, "fits n"]
Split = tuple[Subsets, Subsets]  # the rows that each fit trains on, and those that it holds out

_FEW_SCORES, _ROWS_TO_CHECK = 12, 1000
_COARSE = (
    "The estimator's bias was left as it is. It gives only a few different scores, so its shares "
    "could be matched only by splitting tied rows nearly at random, which would cost {:.1f} points "
    "of accuracy. Use a model with finer scores, such as a forest or more neighbors."
)


class TrainingData(NamedTuple):
    """A training set. `codes` index `classes`, and `params` are further arguments of `fit`.

    Rows of one of the `units` are not independent, such as a patient's, or copies of one row.
    """

    X: Any
    classes: np.ndarray
    codes: np.ndarray
    weight: ByRow
    weighted: bool  # whether to pass the weights on
    params: Mapping[str, Any]
    units: Codes | None

    def features(self, rows: Bool[np.ndarray, " n"]) -> Any:
        return _safe_indexing(self.X, np.flatnonzero(rows))

    def sample(self) -> Any:
        """Some rows of X, spread over all of it."""
        order = np.random.default_rng(0).permutation(len(self.codes))
        return _safe_indexing(self.X, np.sort(order[:_ROWS_TO_CHECK]))


class CrossFit(NamedTuple):
    """The fits to all folds, how to average them, and the out-of-fold scores of the rows.

    `singles` has each fit's scores for the rows that it holds out, indexed by row, and `scores` has
    their mean for each row, or NaN if no fold holds it out. `warned` holds the fits' warnings.
    `coarse` is whether a fit gives only a few distinct scores. `method` is "centered" for fits to
    centered, rescaled features, and "threshold-only" for fits to the features as they are.
    """

    fits: list[Any]
    average: Average
    scores: Scores
    singles: pd.DataFrame | None = None
    warned: Sequence[warnings.WarningMessage] = ()
    coarse: bool = False
    method: str = "threshold-only"


def folds(rows: TrainingData, cv: Any, groups: Any, random_state: Any) -> Split:
    """Split rows for cross-validation: masks of the rows that each fit trains on, and holds out."""
    y, n = rows.classes[rows.codes], len(rows.codes)
    if isinstance(cv, Integral):
        check_count("cv", cv, least=2, most=10_000)
        rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
        counted = rows.weight > 0
        units = None if rows.units is None else rows.units[counted]
        held_out = np.zeros((repeats(n) * int(cv), n), bool)
        held_out[:, counted] = stratified_folds(
            rows.codes[counted], units, int(cv), repeats(n), rng
        )
        trained_on = ~held_out
    else:
        splits = list(check_cv(cv, y, classifier=True).split(rows.X, y, groups))
        trained_on, held_out = np.zeros((2, len(splits), n), bool)
        for fit, (train, test) in enumerate(splits):
            trained_on[fit, train] = held_out[fit, test] = True
    trained_on, held_out = trained_on & (rows.weight > 0), held_out & (rows.weight > 0)
    usable = usable_folds(rows.codes, trained_on, held_out, rows.classes.tolist())
    return trained_on[usable], held_out[usable]


def fit_corrected(
    estimator: Any,
    rows: TrainingData,
    split: Split | None,
    scored: np.ndarray,
    shares: ByClass | None = None,
    **protected: Any,
) -> tuple[CrossFit, Correction]:
    """Cross-fit a classifier in the way that is best out of fold, and fit a correction to it.

    The correction matches the class `shares`, or else the labels' own, and those of any `protected`
    groups. It is fitted to the rows in `scored`; `split` must hold them out, and may hold out
    others. `split` is None for a frozen estimator.
    """
    codes, weight = rows.codes[scored], rows.weight[scored]
    own = shares_of(codes, weight, len(rows.classes))
    aimed, wanted = weighted_to(own if shares is None else shares, codes, weight)

    def match(scores: Scores, among: Any = slice(None)) -> ByClass:
        return matching_offsets(scores, codes[among], wanted, aimed[among], rows_stood_for(weight))

    def merit(crossed: CrossFit) -> float:
        """ROC area, or with many classes accuracy; rounded, so that noise breaks no tie."""
        scores = crossed.scores[scored]
        if scores.shape[1] == 2:
            return round(roc_auc_score(codes, np.diff(scores)[:, 0], sample_weight=weight), 9)
        return round(np.average(best_class(scores, match(scores)) == codes, weights=weight), 9)

    candidates = _cross_fits(estimator, rows, split)
    best = max(candidates, key=merit) if candidates[1:] else candidates[0]
    scores, center = best.scores[scored], best.average.center
    if best.singles is not None and len(singles := best.singles[scored[best.singles.index]]) > len(
        codes
    ):
        of_singles = match(singles.to_numpy(), scored.cumsum()[singles.index] - 1)
        of_mean, times = match(scores), len(singles) / len(codes)
        # Moved by this much, the out-of-fold scores stand for the average's.
        scores = (
            scores + of_mean - extrapolate_to_average(of_mean, of_singles, times, len(best.fits))
        )
    # With `center` added back, the scores have the fits' own threshold. Centered fits have none
    # that is worth keeping, so their offsets shrink toward a line, which two classes are on.
    covariates = [center, np.log(own)] if best.method == "centered" else []
    units = None if rows.units is None else rows.units[scored]
    offsets, caveats = supported_offsets(
        scores + center, codes, weight, shares, units=units, covariates=covariates
    )
    was, now = (
        np.average(best_class(scores + center, o) == codes, weights=aimed)
        for o in (0 * offsets, offsets)
    )
    if best.coarse and was - now > ONE_POINT:
        offsets, caveats = 0 * offsets, (_COARSE.format(100 * (was - now)),)
        # An average of such fits can be more biased than one, so use the plain fit to all rows.
        every = rows.weight[None] > 0
        plain = _cross_fit(estimator, fit_weighted, rows, every, ~every)
        best, center = best._replace(fits=plain.fits, average=plain.average), plain.average.center
    correction = Correction.fit(
        scores,
        y=codes,
        classes=range(len(own)),
        prior=shares,
        sample_weight=weight,
        units=units,
        kind="logits",
        offsets=offsets + center - center[0],
        warn=lambda _: None,  # the estimator chooses among its caveats
        **protected,
    )
    return best, replace(correction, caveats=caveats + correction.caveats)


def recorded_warnings() -> AbstractContextManager[Any]:
    """Collect warnings in a list, since each of twenty fits would repeat the same ones.

    Only the main thread does so. Python's filters are global, and two threads that each set and
    restored them could leave every later warning hidden.
    """
    is_main = threading.current_thread() is threading.main_thread()
    return warnings.catch_warnings(record=True, action="always") if is_main else nullcontext([])


def _cross_fits(estimator: Any, rows: TrainingData, split: Split | None) -> list[CrossFit]:
    """Fit the estimator to each fold by each method that suits it, the preferred method first."""
    if split is None:
        method = score_method(estimator, rows.sample())
        raw = raw_scores(estimator, rows.X, method)
        average = Average(np.zeros((1, raw.shape[1])), np.ones(1), floor_of(raw), method=method)
        return [CrossFit([estimator], average, average.normalize(0, raw))]

    own = _cross_fit(estimator, fit_weighted, rows, *split)
    end = last_step(own.fits[0], thaw=False)
    # Fit parameters, such as a validation set or starting weights, are in the raw features.
    if (
        set(rows.params) - {"sample_weight"}
        or not is_linear(end)
        or isinstance(end, FrozenEstimator)
    ):
        return [own]
    return [_cross_fit(estimator, fit_recentered, rows, *split)._replace(method="centered"), own]


def _cross_fit(
    estimator: Any,
    fit: Callable[..., Any],
    rows: TrainingData,
    trained_on: Subsets,
    held_out: Subsets,
) -> CrossFit:
    """Call `fit` with a clone and each fold's training rows; score the rows that it holds out."""
    fits, raw, frames, method = [], [], [], ""
    with recorded_warnings() as warned:
        for train, test in zip(trained_on, held_out, strict=True):
            X, codes, weight = rows.features(train), rows.codes[train], rows.weight[train]
            params = _check_method_params(rows.X, rows.params, np.flatnonzero(train))
            passed = weight if rows.weighted else None
            fitted = fit(clone(estimator), X, rows.classes[codes], passed, **params)
            fits.append(fitted)
            if not np.array_equal(getattr(fitted, "classes_", rows.classes), rows.classes):
                raise Mistake("The estimator's classes_ must be y's labels, in sorted order.")
            method = method or score_method(fitted, rows.sample())
            frames.append(_center_and_size(fitted, method, X, codes, weight))
            empty = np.empty((0, len(rows.classes)))
            raw.append(raw_scores(fitted, rows.features(test), method) if test.any() else empty)
    (centers, sizes), floor = map(np.array, zip(*frames, strict=True)), floor_of(*raw)
    average = Average(centers, sizes, floor, method == "predict_proba", method)
    scores = np.concatenate([average.normalize(place, own) for place, own in enumerate(raw)])
    if not np.isfinite(scores).all():
        raise Mistake("The estimator's scores are not finite; its training may have diverged.")
    singles = pd.DataFrame(scores, np.nonzero(held_out)[1])
    scores = singles.groupby(level=0).mean().reindex(range(len(rows.codes))).to_numpy()
    largest = max(raw, key=len)
    distinct = pd.DataFrame(largest[:_ROWS_TO_CHECK]).nunique().max()
    coarse = distinct <= min(_FEW_SCORES, len(largest) / 2)
    return CrossFit(fits, average, scores, singles, warned, coarse)


def _center_and_size(
    fitted: Any, method: str, X: Any, codes: np.ndarray, weight: ByRow
) -> tuple[ByClass, float]:
    """The location and scale of a fit's decision values, which vary widely between SGD fits."""
    if method == "predict_proba":
        return np.zeros(codes.max() + 1), 1.0
    scores = raw_scores(fitted, X, method)
    center = class_midpoint_weights(codes, weight) @ scores
    size = np.sqrt(np.average((scores - center).var(axis=1), weights=weight))
    return center, float(size) if size > 1e-12 * np.abs(center).max() else 1.0

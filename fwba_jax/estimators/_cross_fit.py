"""Cross-fit a classifier: fit it to each fold, and fit offsets to its out-of-fold scores.

A linear classifier is cross-fitted twice, on raw and on centered features, and the better is kept.
"""

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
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

from fwba_jax._correction.cross_fitting import repeats, stratified_folds, usable_folds
from fwba_jax._correction.offsets import (
    best_class,
    matching_offsets,
    shares_of,
    shortfall,
    shrink_offsets,
    weighted_to,
)
from fwba_jax._inputs.checks import Mistake, check_count
from fwba_jax._inputs.labels import ByRow, Codes, rows_stood_for
from fwba_jax._inputs.scores import ByClass, Scores, floor_of
from fwba_jax.estimators._linear import fit_recentered, fit_weighted, last_step
from fwba_jax.estimators._scores import Average, is_linear, raw_scores, score_method

Subsets = Bool[np.ndarray, "fits n"]
Split = tuple[Subsets, Subsets]  # the rows that each fit trains on, and those that it holds out

_FEW_SCORES, _ROWS_TO_CHECK = 12, 1000


class TrainingData(NamedTuple):
    """A training set. `codes` index `classes`, and `params` are further arguments of `fit`."""

    X: Any
    classes: np.ndarray
    codes: np.ndarray
    weight: ByRow
    weighted: bool  # whether to pass the weights on
    params: Mapping[str, Any]

    def features(self, rows: Bool[np.ndarray, " n"]) -> Any:
        return _safe_indexing(self.X, np.flatnonzero(rows))

    def sample(self) -> Any:
        """Some rows of X, spread over all of it."""
        order = np.random.default_rng(0).permutation(len(self.codes))
        return _safe_indexing(self.X, np.sort(order[:_ROWS_TO_CHECK]))


class CrossFit(NamedTuple):
    """The fits to all folds, how to average them, and the out-of-fold scores of the rows.

    A row that no fold holds out has NaN for its scores. `warned` holds the fits' warnings.
    `coarse` is whether a fit gives only a few distinct scores.
    """

    fits: list[Any]
    average: Average
    scores: Scores
    warned: Sequence[warnings.WarningMessage] = ()
    coarse: bool = False


class Candidate(NamedTuple):
    """A cross-fitted classifier, and the class offsets fitted to its out-of-fold scores.

    `method` is "centered" (fitted on centered features) or "threshold-only" (on raw ones).
    `caveats` say if no offsets could match the shares.
    """

    method: str
    crossed: CrossFit
    offsets: ByClass
    caveats: tuple[str, ...]


def folds(rows: TrainingData, cv: Any, groups: Any, random_state: Any) -> Split:
    """Split rows for cross-validation: masks of the rows that each fit trains on, and holds out."""
    y, n = rows.classes[rows.codes], len(rows.codes)
    if isinstance(cv, Integral):
        check_count("cv", cv, least=2, most=10_000)
        rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
        counted = rows.weight > 0
        units = None if groups is None else np.ravel(groups)[counted]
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


def best_candidate(
    estimator: Any, rows: TrainingData, split: Split | None, scored: np.ndarray, shares: ByClass
) -> Candidate:
    """Cross-fit a classifier in each way that suits it, and keep the one that is best out of fold.

    Its scores get offsets for the class `shares`. `split` is None for a frozen estimator. The rows
    in `scored` fit the offsets; `split` must hold them out, and may hold out others.
    """
    codes, weight = rows.codes[scored], rows.weight[scored]
    aimed = weighted_to(shares, codes, weight, rows.classes.tolist())[0]
    rated = []
    for method, crossed in _cross_fits(estimator, rows, split).items():
        scores, average = crossed.scores[scored], crossed.average
        offsets = matching_offsets(scores, codes, shares, aimed, rows_stood_for(weight))
        predicted = shares_of(best_class(scores, offsets), aimed, len(shares))
        centers = (average.centers / average.sizes[:, None]).mean(axis=0)
        offsets = shrink_offsets(offsets, scores, codes, aimed, np.array([centers, np.log(shares)]))
        candidate = Candidate(method, crossed, offsets, shortfall(predicted, shares, aimed))
        rated.append((_merit(scores + offsets, codes, weight), candidate))
    return max(rated, key=lambda pair: pair[0])[1]


def _cross_fits(estimator: Any, rows: TrainingData, split: Split | None) -> dict[str, CrossFit]:
    """Fit the estimator to each fold by each method that suits it, the preferred method first.

    The methods are "centered" (on centered, rescaled features) and "threshold-only" (as it is).
    """
    if split is None:
        method = score_method(estimator, rows.sample())
        raw = raw_scores(estimator, rows.X, method)
        average = Average(np.zeros((1, raw.shape[1])), np.ones(1), floor_of(raw), method=method)
        return {"threshold-only": CrossFit([estimator], average, average.normalize(0, raw))}

    def fit_clone(*data: Any, **params: Any) -> Any:
        return fit_weighted(clone(estimator), *data, **params)

    own = _cross_fit(fit_clone, rows, *split)
    end = last_step(own.fits[0], thaw=False)
    # Fit parameters, such as a validation set or starting weights, are in the raw features.
    if rows.params or not is_linear(end) or isinstance(end, FrozenEstimator):
        return {"threshold-only": own}
    centered = _cross_fit(partial(fit_recentered, estimator), rows, *split)
    return {"centered": centered, "threshold-only": own}


def _merit(scores: Scores, codes: Codes, weight: ByRow) -> float:
    """Rate scores by ROC area, or with many classes accuracy; rounded, so noise breaks no tie."""
    if scores.shape[1] > 2:
        return round(np.average(scores.argmax(axis=1) == codes, weights=weight), 9)
    return round(roc_auc_score(codes, scores[:, 1] - scores[:, 0], sample_weight=weight), 9)


def _cross_fit(
    fit: Callable[..., Any], rows: TrainingData, trained_on: Subsets, held_out: Subsets
) -> CrossFit:
    """Call `fit` on each fold's training rows, and score the rows that it holds out."""
    fits, raw, frames, method = [], [], [], ""
    # Recording changes the whole process's state, and two threads would not restore it rightly.
    alone = threading.current_thread() is threading.main_thread()
    recorder: Any = warnings.catch_warnings(record=True, action="always")
    with recorder if alone else nullcontext([]) as warned:
        for train, test in zip(trained_on, held_out, strict=True):
            X, codes, weight = rows.features(train), rows.codes[train], rows.weight[train]
            params = _check_method_params(rows.X, rows.params, np.flatnonzero(train))
            fitted = fit(X, rows.classes[codes], weight if rows.weighted else None, **params)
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
    by_row = pd.DataFrame(scores).groupby(np.nonzero(held_out)[1])
    scores = by_row.mean().reindex(range(len(rows.codes))).to_numpy()
    return CrossFit(fits, average, scores, warned, _are_coarse(raw))


def _are_coarse(raw: list[Scores]) -> bool:
    def most_values(scores: Scores) -> int:
        return max(len(np.unique(column)) for column in scores.T)

    values, rows = np.mean([(most_values(own[:1000]), len(own)) for own in raw], axis=0)
    return bool(values <= min(_FEW_SCORES, rows / 2))


def _center_and_size(
    fitted: Any, method: str, X: Any, codes: np.ndarray, weight: ByRow
) -> tuple[ByClass, float]:
    """The location and scale of a fit's decision values, which vary widely between SGD fits."""
    in_class = np.bincount(codes, weight)
    if method == "predict_proba":
        return 0 * in_class, 1.0
    scores = raw_scores(fitted, X, method)
    center = weight / in_class[codes] @ scores / len(in_class)
    size = np.sqrt(np.average((scores - center).var(axis=1), weights=weight))
    return center, float(size) if size > 1e-12 * np.abs(center).max() else 1.0

"""Fit a classifier to each fold, so that every row has scores from fits that did not see it."""

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.validation import _check_method_params

from fwba_jax._correction.cross_fitting import repeats, stratified_folds, usable_folds
from fwba_jax._inputs.checks import Mistake, check_count
from fwba_jax._inputs.labels import ByRow
from fwba_jax._inputs.scores import ByClass, Scores, floor_of
from fwba_jax.estimators._scores import Average, raw_scores, score_method

Subsets = Bool[np.ndarray, "fits n"]

_FEW_SCORES, _ROWS_TO_CHECK = 12, 1000


class Rows(NamedTuple):
    """A training set. `codes` index `classes`, and `params` are further arguments of `fit`."""

    X: Any
    classes: np.ndarray
    codes: np.ndarray
    weight: ByRow
    weighted: bool  # whether to pass the weights on
    params: Mapping[str, Any]

    def subset(self, rows: Bool[np.ndarray, " n"]) -> tuple[Any, np.ndarray, ByRow | None]:
        X = _safe_indexing(self.X, np.flatnonzero(rows))
        return X, self.classes[self.codes[rows]], self.weight[rows] if self.weighted else None

    def params_of(self, rows: Bool[np.ndarray, " n"]) -> dict[str, Any]:
        """The fit parameters, with those that have an entry for each row cut to these rows."""
        return _check_method_params(self.X, self.params, np.flatnonzero(rows))

    def sample(self) -> Any:
        """Some rows of X, spread over all of it."""
        order = np.random.default_rng(0).permutation(len(self.codes))
        return _safe_indexing(self.X, np.sort(order[:_ROWS_TO_CHECK]))


class CrossFit(NamedTuple):
    """The fits to all folds, how to average them, and the out-of-fold scores of the rows.

    `warned` holds the fits' warnings. `coarse` is whether a fit gives only a few distinct scores.
    """

    fits: list[Any]
    average: Average
    scores: Scores
    warned: Sequence[warnings.WarningMessage] = ()
    coarse: bool = False


def folds(rows: Rows, cv: Any, groups: Any, random_state: Any) -> tuple[Subsets, Subsets]:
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


def cross_fit(
    fit: Callable[..., Any], rows: Rows, trained_on: Subsets, held_out: Subsets
) -> CrossFit:
    """Call `fit` on each fold's training rows, and score the rows that it holds out."""
    fits, raw, frames, method = [], [], [], ""
    # Recording changes the whole process's state, and two threads would not restore it rightly.
    alone = threading.current_thread() is threading.main_thread()
    recorder: Any = warnings.catch_warnings(record=True, action="always")
    with recorder if alone else nullcontext([]) as warned:
        for train, test in zip(trained_on, held_out, strict=True):
            X, y, weight = rows.subset(train)
            fits.append(fitted := fit(X, y, weight, **rows.params_of(train)))
            if not np.array_equal(getattr(fitted, "classes_", rows.classes), rows.classes):
                raise Mistake("The estimator's classes_ must be y's labels, in sorted order.")
            method = method or score_method(fitted, rows.sample())
            codes, weight = rows.codes[train], rows.weight[train]
            frames.append(_center_and_size(fitted, method, X, codes, weight))
            empty = np.empty((0, len(rows.classes)))
            raw.append(raw_scores(fitted, rows.subset(test)[0], method) if test.any() else empty)
    (centers, sizes), floor = map(np.array, zip(*frames, strict=True)), floor_of(*raw)
    average = Average(centers, sizes, floor, method == "predict_proba", method)
    scores = np.concatenate([average.normalize(place, own) for place, own in enumerate(raw)])
    if not np.isfinite(scores).all():
        raise Mistake("The estimator's scores are not finite; its training may have diverged.")
    by_row = pd.DataFrame(scores).groupby(np.nonzero(held_out)[1])
    return CrossFit(fits, average, by_row.mean().to_numpy(), warned, _are_coarse(raw))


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

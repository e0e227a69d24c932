"""Cross-fitting: stratified folds, the centering of each fit, and out-of-fold decisions.

The folds never fail: a sample may have one class, or fewer rows than folds. The `debiased`
mitigation, `DebiasedClassifier`, the audit and `fwba fix` all share these steps.
"""

import logging
import pickle
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import sparse

from fwba_jax._correction.calibration import calibrate
from fwba_jax._correction.groups import fit_groups, one_hot
from fwba_jax._correction.matching import FittingRows
from fwba_jax._correction.offsets import (
    MANY_CLASSES,
    SLOW_SCORES,
    best_class,
    weighted_to,
)
from fwba_jax._correction.shrinkage import supported_offsets
from fwba_jax._inputs.checks import Mistake, listing
from fwba_jax._inputs.labels import Codes, effective_rows
from fwba_jax._inputs.scores import ByClass, floor_of, floored

log = logging.getLogger(__name__)

_FEW_UNITS, _LARGE_FEATURES, _ROWS_FOR_TWO_FOLDS = 10, 20, 40_000
_ROWS_FOR_AN_INTERCEPT = 30  # of each class; with fewer it is mostly noise


def few_units(units: Any) -> str:
    """Warn if the cross-validation groups `units` are so few that they may be protected groups.

    Returns the warning's text, or "".
    """
    if units is None:
        return ""
    count = len(pd.unique(np.ravel(np.asarray(units))))
    if count > _FEW_UNITS or len(units) < 10 * count:
        return ""
    return (
        f"groups has only {count} different values. It names units, such as patients, that are "
        "kept within one fold, so each fit will miss whole units and may be biased on them. To "
        "correct within protected groups, such as the sexes, pass sensitive_features instead."
    )


def stratified_folds(
    y: np.ndarray, groups: np.ndarray | None, folds: int, repeats: int, rng: np.random.Generator
) -> Bool[np.ndarray, "fits n"]:
    """Make stratified cross-validation folds: rows held out by each of `repeats` x `folds` fits.

    Rows that share a value of `groups` are one unit. Units are shuffled within each class and
    dealt to the folds in turn, whatever their names. If there is only one, no fit holds it out.
    """
    # Classes go in order of their first row.
    stratum = y != y[0] if y.dtype == bool else pd.factorize(y)[0]
    if groups is not None:
        unit = pd.factorize(groups, use_na_sentinel=False)[0]
        stratum = np.bincount(unit, weights=stratum) / np.bincount(unit)
    draws = rng.random((repeats, len(stratum)))
    fold = np.lexsort((draws, np.broadcast_to(stratum, draws.shape))).argsort() % folds
    held_out = (fold[:, None] == np.arange(folds)[:, None]) & (len(stratum) > 1)
    return held_out.reshape(repeats * folds, -1)[:, slice(None) if groups is None else unit]


def usable_folds(
    codes: np.ndarray,
    trained_on: Bool[np.ndarray, "fits n"],
    held_out: Bool[np.ndarray, "fits n"],
    classes: Sequence[Any] = (0, 1),
) -> Bool[np.ndarray, " fits"]:
    """Mark the folds that train on every class; raise unless those also hold out every class."""
    has = np.array([np.bincount(codes[rows], minlength=len(classes)) > 0 for rows in trained_on])
    usable = has.sum(axis=1) == len(classes)
    scored = np.bincount(codes[held_out[usable].any(axis=0)], minlength=len(classes)) > 0
    if not scored.all():
        lacking = ~scored if (has.all(axis=0) | scored).all() else ~scored & ~has.all(axis=0)
        raise Mistake(
            f"The class {listing(compress(classes, lacking), 10)} must be held out by some fold "
            "that still trains on every class. That takes two rows of each class, from two units "
            "if the rows have units, and folds that mix the classes. Drop or merge a class that is "
            "too rare."
        )
    return usable


def repeats(n: int) -> int:
    """How often to repeat cross-validation on `n` rows.

    More repeats steady the threshold, and `extrapolate_to_average` needs two.
    """
    return 4 if n <= 10_000 else 2


def extrapolate_to_average(of_mean: Any, of_singles: Any, times: float, fits: int) -> Any:
    """Estimate the offsets that the average of all the `fits` needs, which no row is held out of.

    Each fit's scores have noise of their own, so an average's scores are narrower, and a threshold
    set on single fits would give it too few of a rare class. The noise of a mean of m fits has a
    variance in proportion to 1 / m. So we extend the line from the offsets `of_singles` (m = 1)
    through those `of_mean`, the mean of the fits that held a row out (m = `times`).
    """
    return of_mean + (of_mean - of_singles) * (1 - times / fits) / (times - 1)


def find_copies(keys: np.ndarray, codes: np.ndarray) -> Codes | None:
    """Number rows so that copies, which have equal `keys`, are one unit; None if there are none.

    A copy that is held out while another is trained on, as after oversampling, scores better than
    a new row would. But features with few values repeat by chance, and will in new rows too. So
    rows are not copies if under a tenth are distinct, or if equal rows often differ in their class
    `codes`. Nor is a value that a fifth of a class has, such as a row of zeros.
    """
    unit, distinct = pd.factorize(keys, use_na_sentinel=False)
    pair, pairs = pd.factorize(unit * (codes.max() + 1) + codes)
    if not len(keys) / 10 < len(distinct) < len(keys) or len(pairs) > 1.1 * len(distinct):
        return None
    is_common = np.bincount(pair)[pair] > np.bincount(codes)[codes] / 5
    return pd.factorize(np.where(is_common, -1 - np.arange(len(keys)), unit))[0]


def row_keys(X: Any) -> np.ndarray:
    """A number for each row of features of any kind, which only equal rows share."""
    if sparse.issparse(X):
        return sparse.csr_array(X).sorted_indices() @ np.random.default_rng(0).random(X.shape[1])
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        X = np.nan_to_num(X.reshape(len(X), -1), nan=np.pi)
        # A matrix product may round equal rows differently.
        return np.einsum("nd,d->n", X, np.random.default_rng(0).random(X.shape[1]))
    if len(getattr(X, "shape", ())) != 2:  # such as texts, or a dict for each row
        return np.array([hash(pickle.dumps(row)) for row in X])
    frame = pd.DataFrame(X if isinstance(X, pd.DataFrame) else np.asarray(X))
    frame = frame.apply(lambda column: column.astype(str) if column.dtype == object else column)
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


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


def held_out_choices(
    rows: FittingRows, shares: ByClass | None = None, start: ByClass | None = None
) -> Codes:
    """Predict each row's class with a `Correction`'s offsets, fitted to the other folds.

    The offsets aim at the class `shares`, or else the labels' shares. Each protected group gets its
    own offsets; if there are `group_scores`, a held-out row is decided by those. Rows of one unit
    stay in one fold. `start` is a guess at the offsets.
    """
    rows = rows._replace(logits=floored(rows.logits, floor_of(rows.logits)))
    chosen, (count, classes) = rows.logits.argmax(axis=1), rows.logits.shape
    for train, test in _splits(rows, 2 if count > _ROWS_FOR_TWO_FOLDS * min(classes, 10) else 5):
        own, tested = rows.subset(train), rows.logits[test]
        # The problem is convex, so starting from the last fold's answer only saves time.
        start = start if classes > MANY_CLASSES else None
        start, _ = supported_offsets(*own[:3], shares, units=own.units, start=start)
        if rows.groups:
            aimed = own.weight if shares is None else weighted_to(shares, own.codes, own.weight)[0]
            by_group, _ = fit_groups(own.logits, start, own.codes, aimed, *own[3:])
            known = one_hot(rows.groups.codes, len(rows.groups.names))
            member = known if rows.group_scores is None else rows.group_scores
            tested = by_group.add_to(tested, member[test])
        del own  # so that two folds' copies are never held at once
        chosen[test] = best_class(tested, start)
    return chosen


def recalibrated_choices(rows: FittingRows) -> Codes:
    """Predict each row's likeliest class, with its finite logits calibrated on the other folds."""
    chosen = rows.logits.argmax(axis=1)
    # With so many rows, half of them calibrate as well as four fifths do.
    for train, test in _splits(rows, 2 if len(chosen) > _ROWS_FOR_TWO_FOLDS else 5):
        logits, codes, weight, *_ = rows.subset(train)
        # Leaving out the intercepts would leave a bias that the audit has just called significant.
        level = 1 if len(codes) > _ROWS_FOR_AN_INTERCEPT * logits.shape[1] else 0.01
        fitted = calibrate(logits, codes, weight, effective_rows(weight), level=level)
        chosen[test] = fitted.probabilities(rows.logits[test]).argmax(axis=1)
    return chosen


def _splits(rows: FittingRows, folds: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Mark each fold's training and test rows, and skip any that would train on one class."""
    held_out = stratified_folds(rows.codes, rows.units, folds, 1, np.random.default_rng(0))
    for fold, test in enumerate(held_out):
        if rows.logits.size > SLOW_SCORES:
            log.info("Cross-validating, fold %d of %d", fold + 1, folds)
        train = ~test & (rows.weight > 0)
        if len(np.unique(rows.codes[train])) > 1 and test.any():
            yield train, test

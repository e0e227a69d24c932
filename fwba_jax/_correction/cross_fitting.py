"""Cross-fitting: stratified folds, the centering of each fit, and out-of-fold decisions.

The folds never fail: a sample may have one class, or fewer rows than folds. The `debiased`
mitigation, `DebiasedClassifier`, the audit and `fwba fix` all share these steps.
"""

import logging
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from fwba_jax._correction.calibration import calibrate
from fwba_jax._correction.groups import Chances, fit_groups, one_hot
from fwba_jax._correction.offsets import (
    MANY_CLASSES,
    SLOW_SCORES,
    best_class,
    matching_offsets,
    weighted_to,
)
from fwba_jax._inputs.checks import Mistake, listing
from fwba_jax._inputs.labels import ByRow, Coded, Codes, effective_rows, rows_stood_for
from fwba_jax._inputs.scores import ByClass, Scores, floor_of, floored

log = logging.getLogger(__name__)

_FEW_UNITS, _LARGE_FEATURES, _ROWS_FOR_TWO_FOLDS = 10, 20, 40_000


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


def held_out_choices(
    logits: Scores,
    codes: Codes,
    weight: ByRow,
    shares: ByClass | None = None,
    *,
    groups: Coded | None = None,
    group_scores: Chances | None = None,
    units: Codes | None = None,
    start: ByClass | None = None,
) -> Codes:
    """Predict each row's class with a `Correction`'s offsets, fitted to the other folds.

    The offsets match the class `shares`, or else the labels' shares. Each of `groups` gets its
    own offsets; with `group_scores`, a held-out row is decided by those. Rows of one of `units`
    (such as a patient) stay in one fold. `start` is a guess at the offsets.
    """
    logits, classes = floored(logits, floor_of(logits)), logits.shape[1]
    chosen, offsets = logits.argmax(axis=1), start
    folds = 2 if len(logits) > _ROWS_FOR_TWO_FOLDS * min(classes, 10) else 5
    for train, test, seen, own, known in _splits(logits, codes, weight, units, folds):
        scores, size = known[train], rows_stood_for(weight[train])
        wanted = None if shares is None else shares[seen] / shares[seen].sum()
        aimed, wanted = weighted_to(wanted, own, weight[train], seen.tolist())
        # The problem is convex, so starting from the last fold's answer only saves time.
        start = offsets[seen] if offsets is not None and classes > MANY_CLASSES else None
        found = matching_offsets(scores, own, wanted, aimed, size, start)
        offsets = np.full(classes, np.median(found))  # for a class that the training rows lack
        offsets[seen], tested = found, logits[test]
        if groups:
            chances = None if group_scores is None else group_scores[train]
            by_group, _ = fit_groups(scores, found, own, aimed, groups.subset(train), chances)
            known = one_hot(groups.codes, len(groups.names))
            member = known if group_scores is None else group_scores
            tested[:, seen] = by_group.add_to(tested[:, seen], member[test])
        del scores  # so that two folds' copies are never held at once
        chosen[test] = best_class(tested, offsets)
    return chosen


def recalibrated_choices(
    logits: Scores, codes: Codes, weight: ByRow, *, units: Codes | None = None
) -> Codes:
    """Predict each row's likeliest class, with its finite logits calibrated on the other folds."""
    chosen = logits.argmax(axis=1)
    # With so many rows, half of them calibrate as well as four fifths do.
    folds = 2 if len(logits) > _ROWS_FOR_TWO_FOLDS else 5
    for train, test, seen, own, known in _splits(logits, codes, weight, units, folds):
        fitted = calibrate(known[train], own, weight[train], effective_rows(weight[train]))
        chosen[test] = seen[fitted.probabilities(known[test]).argmax(axis=1)]
    return chosen


def _splits(
    logits: Scores, codes: Codes, weight: ByRow, units: Codes | None, folds: int
) -> Iterator[tuple[np.ndarray, ...]]:
    """Split the rows into folds, and skip any that would train on one class.

    Yields the training and the test rows, the classes in training, the training rows' codes into
    those, and every row's logits for them.
    """
    for fold, test in enumerate(stratified_folds(codes, units, folds, 1, np.random.default_rng(0))):
        if logits.size > SLOW_SCORES:
            log.info("Cross-validating, fold %d of %d", fold + 1, folds)
        train = ~test & (weight > 0)
        seen, own = np.unique(codes[train], return_inverse=True)
        if len(seen) > 1 and test.any():
            known = logits if len(seen) == logits.shape[1] else logits[:, seen]
            yield train, test, seen, own, known

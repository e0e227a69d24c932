"""Cross-validated decisions: each row is decided by a fix that was fitted to the other folds."""

from collections.abc import Callable

import numpy as np

from fwba_jax._correction.calibration import calibrate
from fwba_jax._correction.correction import Correction
from fwba_jax._correction.cross_fitting import stratified_folds
from fwba_jax._correction.inferred_groups import Chances
from fwba_jax._correction.offsets import MANY_CLASSES, Progress, row_blocks
from fwba_jax._inputs.labels import ByRow, Coded, Codes, effective_rows
from fwba_jax._inputs.scores import ByClass, Scores, floor_of, floored

_ROWS_FOR_TWO_FOLDS = 40_000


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
    progress: Progress = None,
) -> Codes:
    """Predict each row's class with a `Correction` fitted to the other cross-validation folds.

    The correction matches the class `shares`, or else the labels' shares. Each of `groups` gets its
    own offsets; with `group_scores`, a held-out row is decided by those. Rows of one of `units`
    (such as a patient) stay in one fold. `start` is a guess at the offsets.
    """
    logits, classes = floored(logits, floor_of(logits)), logits.shape[1]
    offsets = start

    def decide(train: np.ndarray, test: np.ndarray, seen: Codes, own: Codes) -> Codes:
        nonlocal offsets
        fitted = Correction._from_logits(
            _part(logits, train, seen),
            seen.tolist(),
            codes=own,
            shares=None if shares is None else shares[seen] / shares[seen].sum(),
            weight=weight[train],
            groups=groups and Coded(groups.codes[train], groups.names),
            group_scores=None if group_scores is None else group_scores[train],
            # The problem is convex, so starting from the last fold's answer only saves time.
            start=offsets[seen] if offsets is not None and classes > MANY_CLASSES else None,
        )
        offsets = np.full(classes, np.median(fitted.offsets))  # for a class not in train
        offsets[seen], scores = fitted.offsets, logits[test]
        if group_scores is not None:
            scores[:, seen] = fitted._with_groups(scores[:, seen], None, group_scores[test])
        elif groups:
            tested = Coded(groups.codes[test], groups.names)
            scores[:, seen] = fitted._with_groups(scores[:, seen], tested)
        return (scores + offsets).argmax(axis=1)

    folds = 2 if len(logits) > _ROWS_FOR_TWO_FOLDS * min(classes, 10) else 5
    return _cross_validate(decide, logits, codes, weight, units, folds, progress)


def recalibrated_choices(
    logits: Scores,
    codes: Codes,
    weight: ByRow,
    *,
    units: Codes | None = None,
    progress: Progress = None,
) -> Codes:
    """Predict each row's likeliest class, with its finite logits calibrated on the other folds."""

    def decide(train: np.ndarray, test: np.ndarray, seen: Codes, own: Codes) -> Codes:
        rows, scores = effective_rows(weight[train]), _part(logits, test, seen)
        fitted = calibrate(_part(logits, train, seen), own, weight[train], rows)
        blocks = (fitted.probabilities(scores[block]) for block in row_blocks(scores))
        return seen[np.concatenate([chances.argmax(axis=1) for chances in blocks])]

    # With so many rows, half of them calibrate as well as four fifths do.
    folds = 2 if len(logits) > _ROWS_FOR_TWO_FOLDS else 5
    return _cross_validate(decide, logits, codes, weight, units, folds, progress)


def _cross_validate(
    decide: Callable[..., Codes],
    logits: Scores,
    codes: Codes,
    weight: ByRow,
    units: Codes | None,
    folds: int,
    progress: Progress,
) -> Codes:
    """Collect out-of-fold predicted classes by calling `decide` on each stratified fold.

    `decide` gets the training and test rows, the classes in training, and codes into those.
    """
    chosen = logits.argmax(axis=1)
    for fold, test in enumerate(stratified_folds(codes, units, folds, 1, np.random.default_rng(0))):
        if progress:
            progress(f"Cross-validating, fold {fold + 1} of {folds}")
        train = ~test & (weight > 0)
        seen, own = np.unique(codes[train], return_inverse=True)
        if len(seen) > 1 and test.any():
            chosen[test] = decide(train, test, seen, own)
    return chosen


def _part(logits: Scores, rows: np.ndarray, classes: Codes) -> Scores:
    return logits[rows] if len(classes) == logits.shape[1] else logits[np.ix_(rows, classes)]

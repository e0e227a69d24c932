"""Cross-validated decisions: each row is decided by a fix fitted to the other four folds."""

from collections.abc import Callable

import numpy as np

from fwba_jax._correction.calibration import calibrate
from fwba_jax._correction.correction import Correction
from fwba_jax._correction.folds import stratified_folds
from fwba_jax._inputs.scores import ByClass, Codes, Scores, floor_of, floored
from fwba_jax._inputs.weights import ByRow, effective_rows


def held_out_choices(
    logits: Scores, codes: Codes, weight: ByRow, shares: ByClass | None = None
) -> Codes:
    """Each row's class under a `Correction` that matches `shares`, or else the labels' shares."""

    def decide(train: np.ndarray, test: np.ndarray, seen: Codes, own: Codes) -> Codes:
        wanted = None if shares is None else shares[seen] / shares[seen].sum()
        fitted = Correction._from_logits(
            logits[np.ix_(train, seen)], seen, codes=own, shares=wanted, weight=weight[train]
        )
        offsets = np.full(logits.shape[1], np.median(fitted.offsets))  # for a class not in train
        offsets[seen] = fitted.offsets
        return (logits[test] + offsets).argmax(axis=1)

    logits = floored(logits, floor_of(logits))
    return _cross_validate(decide, logits, codes)


def recalibrated_choices(logits: Scores, codes: Codes, weight: ByRow) -> Codes:
    """Each row's likeliest class once its finite logits are calibrated."""

    def decide(train: np.ndarray, test: np.ndarray, seen: Codes, own: Codes) -> Codes:
        rows = effective_rows(weight[train])
        fitted = calibrate(logits[np.ix_(train, seen)], own, weight[train], rows)
        return seen[fitted.probabilities(logits[np.ix_(test, seen)]).argmax(axis=1)]

    return _cross_validate(decide, logits, codes)


def _cross_validate(decide: Callable[..., Codes], logits: Scores, codes: Codes) -> Codes:
    """`decide` gets the training and test rows, the classes in training, and codes into those."""
    chosen = logits.argmax(axis=1)
    for test in stratified_folds(codes, None, 5, 1, np.random.default_rng(0)):
        seen, own = np.unique(codes[~test], return_inverse=True)
        if len(seen) > 1 and test.any():
            chosen[test] = decide(~test, test, seen, own)
    return chosen

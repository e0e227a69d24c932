"""Match a prior: fit all that a `Correction` holds, or with `match_prior` only its offsets."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from fwba_jax._correction.arguments import FittingRows, fitting_logits, label_rates
from fwba_jax._correction.calibration import calibrate
from fwba_jax._correction.groups import GroupOffsets, calibrate_groups, fit_groups
from fwba_jax._correction.offsets import (
    best_class,
    class_shares,
    matching_offsets,
    shares_of,
    shortfall,
    too_few_rows,
    weighted_to,
)
from fwba_jax._correction.shift import Calibrated, fit_reference
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import check_aligned, effective_rows, rows_stood_for
from fwba_jax._inputs.logits import Clues, LabeledLogits, code_labels
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.score_kinds import check_are_logits, resemble_probabilities
from fwba_jax._inputs.scores import (
    ByClass,
    Kind,
    as_columns,
    column_names,
    floor_of,
    floored,
    unpack_scores,
)


def fit_classes(
    rows: FittingRows, classes: list[Any], prior: Any, offsets: ByClass | None
) -> dict[str, Any]:
    """Fit the fields of a `Correction` of one class a row. Any `offsets` given are kept."""
    floor = floor_of(rows.logits)
    logits, codes, weight, groups, chances = rows.counted()
    if codes is None and (few := too_few_rows(len(logits), len(classes))):
        raise Mistake(few)
    if codes is None and groups:
        raise Mistake(
            "To predict each group at its own rates, give the true labels too (--target)."
        )
    logits, size = floored(logits, floor), rows_stood_for(weight)
    shares = None if prior is None else class_shares(prior, classes, "prior")
    weight, shares = weighted_to(shares, codes, weight, classes)
    found = matching_offsets(logits, codes, shares, weight, size) if offsets is None else offsets
    predicted = shares_of(best_class(logits, found), weight, len(classes))
    margins = np.diff(logits[:1000]) if len(classes) == 2 else logits
    fields: dict[str, Any] = {
        "prior": shares,
        "offsets": found,
        "floor": floor,
        "caveats": shortfall(predicted, shares, weight) if offsets is None else (),
        "predicted": predicted,
        "rows": effective_rows(weight),
        "in_unit_range": any(map(resemble_probabilities, (logits, margins))),
    }
    if codes is None:
        return fields
    calibrated = Calibrated(calibrate(logits, codes, weight, size, found), found, shares)
    if groups:
        by_group, caveats = fit_groups(logits, found, codes, weight, groups, chances)
        common = calibrated.probabilities(logits, shares)
        intercepts = calibrate_groups(common, codes, weight, groups)
        fields["by_group"] = by_group._replace(intercepts=intercepts)
        fields["caveats"] += caveats
    reference = fit_reference(calibrated, logits, codes, weight)
    return fields | {"calibrated": calibrated, "reference": reference}


def fit_labels(
    rows: FittingRows, logits: LabeledLogits, prior: Any, offsets: ByClass | None
) -> Iterator[dict[str, Any]]:
    """With several labels a row, yield the fields of a `Correction` of two classes for each."""
    for label, rate in enumerate(label_rates(prior, logits.classes)):
        own = rows._replace(logits=logits.values[label], codes=rows.codes[:, label])
        if len(found := np.unique(own.counted().codes)) == 2:
            given = None if offsets is None else np.array([0, offsets[label]])
            yield fit_classes(own, [0, 1], rate, given)
        else:
            yield _leave_alone(own, int(found.any()))


def _leave_alone(rows: FittingRows, always: int) -> dict[str, Any]:
    """The fields that change nothing, for a label that every labeled row has (1), or none (0)."""
    by_group = None
    if rows.groups:
        zeros = np.zeros((len(rows.groups.names), 2))
        inferred = None if rows.group_scores is None else zeros
        by_group = GroupOffsets(rows.groups.names, zeros, zeros, np.ones(len(zeros)), inferred)
    caveat = f"{'Every' if always else 'No'} labeled row has it, so its scores are left alone."
    return {
        "prior": np.eye(2)[always],
        "offsets": np.zeros(2),
        "floor": floor_of(rows.logits),
        "caveats": (caveat,),
        "by_group": by_group,
    }


def match_prior(
    logits: Any, *, prior: Any = None, y: Any = None, kind: Kind | None = None
) -> ByClass:
    """An offset for each class, so that `(logits + offsets).argmax(1)` has the prior's shares.

    Args:
        logits: A column for each class, of rows that the model was not trained on; or for two
            classes, class 1's log-odds. -inf is allowed.
        prior: The classes' shares: a list, a mapping from the columns, "uniform", or class 1's.
            Without `y`, it is your claim about these very rows.
        y: The true classes, as positions or as a data frame's column names. Alone, they give the
            prior. With `prior`, the rows are first weighted to it.
        kind: What the scores are, if they are not plainly logits. The offsets are always for
            logits: add them to the log of "probabilities", or to minus "losses".

    The first offset is 0. A warning says if ties, or zero probabilities, keep the shares off.

    >>> logits = np.column_stack([np.linspace(0.5, 3, 40), np.zeros(40)])
    >>> np.bincount((logits + match_prior(logits, prior="uniform")).argmax(axis=1)).tolist()
    [20, 20]
    """
    values = as_columns(logits := unpack_scores(logits), "logits")
    check_aligned(logits=logits, y=y)
    # The caller adds the offsets to these very scores, so a blank among them cannot be filled.
    if np.isnan(values).any():
        raise Mistake("Some logits are missing. Drop their rows, or write -inf for no chance.")
    if kind is None:
        check_are_logits(values)
    read = fitting_logits(logits, y, prior, Clues(kind or "logits", strict=kind is None))
    read.check_complete()
    scores, classes, codes = read.values[0], read.classes, code_labels(y, read.classes)
    names = column_names(logits) if values.shape[1] > 1 else []
    if not names and classes != list(range(len(classes))):
        raise Mistake(
            f"y must hold positions among the columns of logits; it has {listing(classes, 10)}. "
            "To use labels of your own, pass logits as a data frame with those columns."
        )
    if codes is not None and (codes.ndim > 1 or codes.min() < 0):
        raise Mistake("y must hold one label for each row, with none missing.")
    if names and isinstance(prior, dict) and set(prior) == set(names):
        prior = [prior[name] for name in names]
    shares = None if prior is None else class_shares(prior, classes, "prior")
    weight, shares = weighted_to(shares, codes, np.ones(len(values)), classes)
    few = too_few_rows(len(scores), len(classes)) if codes is None else ""
    if few and len(scores) < 2 * len(classes):
        raise Mistake(few)
    offsets = matching_offsets(
        floored(scores, floor_of(scores)), codes, shares, weight, len(scores)
    )
    # The caller's logits have no floor, so the shares are checked without one.
    predicted = shares_of(best_class(scores, offsets), weight, len(classes))
    for caveat in filter(None, [few, *shortfall(predicted, shares, weight)]):
        warnings.warn(caveat, stacklevel=2)
    return offsets

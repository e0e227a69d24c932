"""Try the fixes that need only scores, and measure what any fix achieves on held-out rows."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fwba_jax._audit.data import AuditData
from fwba_jax._audit.findings import Fix, Outcome
from fwba_jax._audit.groups import Grouping
from fwba_jax._audit.intervals import Interval, paired_change, share
from fwba_jax._audit.tally import Tally, defined, significant_biases
from fwba_jax._correction.held_out import held_out_choices
from fwba_jax._inputs.labels import Coded, Codes

log = logging.getLogger(__name__)

_SLOW_SCORES = 5_000_000  # entries, from which an audit says what it is doing


class Trial(NamedTuple):
    """A bias mitigation's accuracy and bias, with its true and predicted counts of each class."""

    fix: Fix
    overall: Tally
    by_group: Tally | None = None
    has_biased_groups: bool = False


def progress(data: AuditData, step: str) -> Any:
    """Return a callback that logs the progress of `step`; None if the score matrix is small."""
    is_slow = data.scores is not None and data.scores.size > _SLOW_SCORES
    return (lambda text: log.info("%s. %s.", step, text)) if is_slow else None


def corrected(data: AuditData, grouping: Grouping | None = None) -> Codes:
    """Predict each row's class by a `Correction` fitted to the other folds, per group if given."""
    assert data.scores is not None
    groups = grouping and Coded(grouping.actual.codes[data.keep], grouping.actual.names)
    report = progress(data, f"Trying {'match-groups' if grouping else 'match-prior'}")
    given = data.scores, data.truth, data.weight
    return held_out_choices(*given, groups=groups, units=data.units, progress=report)


def recall_class(data: AuditData, positive: int, was_chosen: bool) -> int | None:
    """Choose which of two classes an audit reports recall for; None if there are more classes.

    It is `positive`, unless the other class is clearly rarer and the user chose none.
    """
    if len(data.classes) > 2:
        return None
    other_is_rare = data.prior[1 - positive] < 0.8 * data.prior[positive]
    return 1 - positive if other_is_rare and not was_chosen else positive


def assess(
    name: str,
    data: AuditData,
    after: Codes,
    positive: int,
    recall_of: int | None,
    grouping: Grouping | None,
) -> Trial:
    """Measure the bias, accuracy, recall and precision of `after`, the predictions of a fix."""
    right, weight, units = after == data.truth, data.weight, data.units
    overall = Tally.from_rows(data, None, after)

    def right_among(codes: Codes) -> tuple[float | None, Interval | None]:
        if recall_of is None:
            return share(right, weight / np.bincount(codes, weight)[codes], units)
        rows = codes == recall_of
        return share(right[rows], weight[rows], data.units_of(rows)) if any(rows) else (None, None)

    fix = Fix(
        name,
        *overall.errors.estimate((0, positive)),
        *accuracy_and_gain(name, right, data.predicted == data.truth, weight, units),
        overall.mean_bias(),
        *right_among(data.truth),
        *right_among(after),
    )
    by_group = grouping and Tally.from_rows(data, grouping.actual, after)
    signed = positive if len(data.classes) == 2 else None
    return with_outcomes(fix, data.classes, overall, grouping, by_group, signed, recall_of)


def accuracy_and_gain(
    name: str, right: np.ndarray, was_right: np.ndarray, weight: np.ndarray, units: Codes | None
) -> tuple[float, Interval, float, Interval]:
    """A fix's accuracy and its change from the model's own, each with its interval."""
    # The model cannot differ from itself, whereas a fix that agrees here may differ elsewhere.
    gain = (0.0, (0.0, 0.0)) if name == "none" else paired_change(right, was_right, weight, units)
    return *share(right, weight, units), *gain


def with_outcomes(
    fix: Fix,
    classes: Sequence[Any],
    overall: Tally,
    grouping: Grouping | None,
    by_group: Tally | None,
    positive: int | None = None,
    recall_of: int | None = None,
) -> Trial:
    """Add to a mitigation's results, `fix`, the bias and recall of each class and each group.

    Without `positive`, a group's bias is totaled over the classes; without `recall_of`, its recall
    is their mean.
    """
    each = zip(classes, overall.bias[0].tolist(), map(defined, overall.recall[0]), strict=True)
    fields: dict[str, Any] = {"classes": [Outcome(*values) for values in each]}
    if fix.mitigation.startswith("match-"):
        # Offsets match the shares of these very rows, chance and all, and every fold's do so too.
        own = by_group if fix.mitigation == "match-groups" and by_group else overall
        fields["chance_bias"] = own.chance_bias()
    if grouping is None or by_group is None:
        return Trial(replace(fix, **fields), overall)
    bias = by_group.total_bias() if positive is None else by_group.bias[:, positive]
    mean_recall = np.ma.masked_invalid(by_group.recall).mean(axis=1).filled(np.nan)
    recall = mean_recall if recall_of is None else by_group.recall[:, recall_of]
    fields["group_bias"] = by_group.mean_bias()
    fields["groups"] = [
        Outcome(grouping.actual.names[group], float(bias[group]), defined(recall[group]))
        for group in np.flatnonzero(by_group.total.any(axis=1))
    ]
    flags = significant_biases(list(classes), overall, [(grouping, by_group)])[1]
    return Trial(replace(fix, **fields), overall, by_group, any(flag.by for flag in flags))

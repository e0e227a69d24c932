"""Try each fix, and measure what it achieves on rows that it was not fitted to."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from fwba_jax._audit.data import AuditData
from fwba_jax._audit.findings import BROKEN, Findings, Fix, Outcome, defined
from fwba_jax._audit.verdict import find_biases
from fwba_jax._correction.cross_fitting import held_out_choices
from fwba_jax._inputs.labels import Coded, Codes
from fwba_jax.metrics._table import ONE_POINT, Z95, Predictions, Tally, macro_mean, share

# Writes what the user would type to correct the scores: in each group or not, and for any prior.
Command = Callable[[bool, Mapping[Any, float] | None], str]

_RETRAINED = "parity", "experts", "debiased"


class TriedFix(NamedTuple):
    """A fix's figures, and what they show.

    Attributes:
        lowers_bias: It removes 30% of the bias that it aims at, overall or in the groups.
        halves_bias: It halves that bias, or leaves only what chance would.
        has_biased_groups: It leaves a significant bias in some group.
    """

    fix: Fix
    lowers_bias: bool
    halves_bias: bool
    has_biased_groups: bool


def try_fixes(
    audit: Findings, data: AuditData, retrained: Mapping[str, Codes], command: Command | None
) -> tuple[Findings, dict[str, TriedFix]]:
    """Measure the `retrained` models, and corrections of the scores where they are needed.

    Returns the audit with its `fixes`, and each trial by name. "none" is the model as it is.
    """
    before, groups, trials = data.predictions, None, dict[str, TriedFix]()
    can_correct = data.problems[0].can_correct and audit.flags and audit.cause not in BROKEN
    if not (retrained or can_correct):
        return audit, {}
    if data.groupings:
        finest = data.groupings[-1]
        if not (finest.is_binned or finest.is_sparse):
            groups = finest.actual
        elif can_correct:
            why = "quartiles of a number" if finest.is_binned else "too small"
            note = f"No fix for each group was tried, since the groups are {why}."
            audit = replace(audit, notes=[*audit.notes, note])
    # Of two classes, recall is that of the positive one, or if the user chose none, a rarer one.
    positive = before.classes.index(audit.positive)
    other_is_rare = 1 - audit.prior < 0.8 * audit.prior and data.given.pos_label is None
    recall_of = (1 - positive if other_is_rare else positive) if audit.is_binary else None

    def measure(name: str, predicted: np.ndarray) -> None:
        after = replace(before, predicted=np.where(before.counted, predicted, -1))
        of_scores = name.startswith("match-")
        overall, by_group = after.tally(), groups and after.tally(groups)
        aimed_at = by_group if by_group and name == "match-groups" else overall
        # The model cannot differ from itself, whereas a fix that agrees here may differ elsewhere.
        gain = (0.0, (0.0, 0.0)) if name == "none" else after.accuracy_change(before)
        bias, accuracy = overall.estimate_bias(0, positive), after.accuracy()
        fix = replace(
            Fix(name, *bias, *accuracy, *gain, overall.mean_bias()),
            **_recall_and_precision(after, overall, recall_of),
            **_group_outcomes(by_group, positive, recall_of),
            classes=_outcomes(
                after.classes, overall.bias[0], overall.recall[0], overall.false_positives[0]
            ),
            # Offsets match the shares of these very rows, chance and all, and every fold's do too.
            chance_bias=aimed_at.chance_bias() if of_scores else None,
            command=command and command(name == "match-groups", None) if of_scores else None,
        )
        none = trials["none"].fix if trials else fix
        was = none.total_variation if aimed_at is overall else none.group_bias or 0
        left = aimed_at.mean_bias()
        halves = left < was and left <= max(was / 2, 1.25 * aimed_at.chance_bias())
        flags = find_biases({None: overall, "group": by_group})[1] if by_group else []
        trials[name] = TriedFix(fix, left < 0.7 * was, halves, any(flag.by for flag in flags))

    measure("none", before.predicted)
    for name in _RETRAINED:
        if name in retrained:
            measure(name, retrained[name])
    is_fixed = any(trial.halves_bias and keeps_accuracy(trial.fix) for trial in trials.values())
    if can_correct and audit.overall_flags and not is_fixed:
        measure("match-prior", _correct(data, None))
    if can_correct and groups and command:
        measure("match-groups", _correct(data, groups))
    if len(trials) == 1:
        return audit, {}
    whose = None if recall_of is None else before.classes[recall_of]
    return replace(audit, fixes=[trial.fix for trial in trials.values()], recall_of=whose), trials


def keeps_accuracy(fix: Fix) -> bool:
    """Whether the fix has under about one chance in ten of losing a point of accuracy."""
    error = (fix.accuracy_change - fix.accuracy_change_interval[0]) / Z95
    return fix.accuracy_change - 1.3 * error > -ONE_POINT


def _correct(data: AuditData, groups: Coded | None) -> np.ndarray:
    """Predict every row by a cross-validated `Correction` of each of the problems' scores."""
    predicted = data.predictions.predicted.copy()
    for column, rows in zip(np.atleast_2d(predicted.T), data.problems, strict=True):
        column[rows.keep] = held_out_choices(rows.for_fitting(groups))
    return predicted


def _recall_and_precision(after: Predictions, tally: Tally, code: int | None) -> dict[str, Any]:
    """The recall and precision of the class `code`, or their means over the classes or labels."""
    if after.multilabel:
        rates = {"recall": tally.recall, "precision": tally.precision, "f1": tally.f1}
        return {name: defined(macro_mean(each)[0]) for name, each in rates.items()}
    # Each is an accuracy among some rows, or with classes weighed equally, so it has an interval.
    rows, fields = after.complete(), dict[str, Any]()
    for name, codes in {"recall": rows.truth, "precision": rows.predicted}.items():
        factor = 1 / np.bincount(codes, rows.weight)[codes] if code is None else codes == code
        if factor.any():
            estimate = share(rows.correct, rows.weight * factor, rows.units)
            fields[name], fields[f"{name}_interval"] = estimate
    return fields


def _group_outcomes(tally: Tally | None, positive: int, recall_of: int | None) -> dict[str, Any]:
    """Each group's bias and recall: of one class if there are two, else their total and mean."""
    if tally is None:
        return {}
    bias, recall = tally.total_bias(), macro_mean(tally.recall)
    if tally.is_binary:
        bias, recall = tally.bias[:, positive], tally.recall[:, recall_of]
    filled = compress(_outcomes(tally.groups, bias, recall), tally.total.max(axis=1))
    return {"groups": list(filled), "group_bias": tally.mean_bias()}


def _outcomes(names: list[Any], *figures: np.ndarray) -> list[Outcome]:
    columns: list[Any] = [map(defined, each) for each in figures]
    return list(map(Outcome, names, *columns))

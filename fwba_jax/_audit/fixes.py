"""Try each fix, and measure what it achieves on rows that it was not fitted to."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fwba_jax._audit.data import AuditData, AuditedRows
from fwba_jax._audit.findings import BROKEN, Findings, Fix, Outcome, defined
from fwba_jax._audit.verdict import find_biases
from fwba_jax._correction.cross_fitting import held_out_choices
from fwba_jax._inputs.labels import Coded, Codes
from fwba_jax.metrics._intervals import ONE_POINT, Z95, share
from fwba_jax.metrics._table import Predictions, Tally, macro_mean

log = logging.getLogger(__name__)

_RETRAINED = "parity", "experts", "debiased"
# Fixed beforehand. The audited rows accept or reject each in turn; they never rank them.
_PREFERENCE = "debiased", "experts", "parity", "match-prior"
_SLOW_SCORES = 5_000_000  # entries, from which an audit says what it is doing


class TriedFix(NamedTuple):
    """A fix's figures, with the tallies of its predictions over all rows and by group."""

    fix: Fix
    overall: Tally
    by_group: Tally | None

    @property
    def has_biased_groups(self) -> bool:
        if self.by_group is None:
            return False
        return any(flag.by for flag in find_biases({None: self.overall, "group": self.by_group})[1])


def try_fixes(
    audit: Findings, data: AuditData, retrained: Mapping[str, Codes], commands: Mapping[str, str]
) -> tuple[Findings, dict[str, TriedFix]]:
    """Measure the `retrained` models, and corrections of the scores where they are needed.

    Returns the audit with its `fixes`, and each trial by name. "none" is the model as it is.
    """
    can_correct = data.problems[0].can_correct and audit.flags and audit.cause not in BROKEN
    groups = None
    for finest in data.groupings[-1:]:
        if not (finest.is_binned or finest.is_sparse):
            groups = finest.actual
        elif can_correct:
            why = "quartiles of a number" if finest.is_binned else "too small"
            note = f"No fix for each group was tried, since the groups are {why}."
            audit = replace(audit, notes=[*audit.notes, note])
    whose, before, trials = _choose_recall_class(audit, data), data.predictions, {}
    positive = before.classes.index(audit.positive)

    def add(name: str, predicted: np.ndarray) -> None:
        after = replace(before, predicted=np.where(before.counted, predicted, -1))
        trials[name] = _measure_fix(name, before, after, groups, positive, whose)

    for name in filter(retrained.__contains__, _RETRAINED):
        add(name, retrained[name])
    if not (trials or can_correct):
        return audit, {}
    add("none", before.predicted)
    is_fixed = any(keeps_accuracy(trial.fix) for trial in effective(trials))
    if can_correct and audit.overall_flags and not is_fixed:
        add("match-prior", _correct("match-prior", data, None))
    if can_correct and groups and "match-groups" in commands:
        add("match-groups", _correct("match-groups", data, groups))
    if len(trials) == 1:
        return audit, {}
    # A correction cannot be fitted to rows that lack a class.
    if audit.multilabel or all(rates.rows for rates in audit.classes):
        for name in commands.keys() & trials:
            trials[name] = trials[name]._replace(
                fix=replace(trials[name].fix, command=commands[name])
            )
    fixes = [trials[name].fix for name in dict.fromkeys(["none", *trials])]
    recall_of = None if whose is None else before.classes[whose]
    return replace(audit, fixes=fixes, recall_of=recall_of), trials


def effective(trials: Mapping[str, TriedFix]) -> list[TriedFix]:
    """List the fixes for all rows that halve the bias, with the preferred one first."""
    tried = [trials[name] for name in _PREFERENCE if name in trials]
    return [trial for trial in tried if halves_bias(trials["none"].overall, trial.overall)]


def halves_bias(before: Any, after: Any) -> bool:
    """Whether the bias in the tally `after` is half that in `before`, or only what chance gives."""
    was, left = before.mean_bias(), after.mean_bias()
    return left < was and left <= max(was / 2, 1.25 * after.chance_bias())


def keeps_accuracy(fix: Fix) -> bool:
    """Whether the fix has under about one chance in ten of losing a point of accuracy."""
    error = (fix.accuracy_change - fix.accuracy_change_interval[0]) / Z95
    return fix.accuracy_change - 1.3 * error > -ONE_POINT


def cross_validate(method: Any, rows: AuditedRows, step: str, **options: Any) -> Codes:
    """Decide each row by a `method` that is fitted to the other folds. Log the `step` if slow."""
    if np.size(rows.scores) > _SLOW_SCORES:  # type: ignore[arg-type]
        options["progress"] = lambda text: log.info("%s. %s.", step, text)
    return method(rows.scores, rows.truth, rows.weight, units=rows.units, **options)


def _correct(name: str, data: AuditData, groups: Coded | None) -> np.ndarray:
    """Predict every row by a cross-validated `Correction` of each of the problems' scores."""
    predicted = data.predictions.predicted.copy()
    for column, rows in zip(np.atleast_2d(predicted.T), data.problems, strict=True):
        own = groups and groups.subset(rows.keep)
        column[rows.keep] = cross_validate(held_out_choices, rows, f"Trying {name}", groups=own)
    return predicted


def _choose_recall_class(audit: Findings, data: AuditData) -> int | None:
    """Choose which of two classes to give the recall of; None for the mean of many.

    It is the positive class, unless the other is clearly rarer and the user chose neither.
    """
    if not audit.is_binary:
        return None
    positive = data.predictions.classes.index(audit.positive)
    other_is_rare = 1 - audit.prior < 0.8 * audit.prior
    return 1 - positive if other_is_rare and data.given.pos_label is None else positive


def _measure_fix(
    name: str,
    before: Predictions,
    after: Predictions,
    groups: Coded | None,
    positive: int,
    recall_of: int | None,
) -> TriedFix:
    """Measure a fix's predictions `after`, and their gain on the model's own."""
    overall, by_group = after.tally(), groups and after.tally(groups)
    # The model cannot differ from itself, whereas a fix that agrees here may differ elsewhere.
    gain = (0.0, (0.0, 0.0)) if name == "none" else after.accuracy_change(before)
    bias = overall.estimate_bias(0, positive)
    fix = Fix(name, *bias, *after.accuracy(), *gain, overall.mean_bias())
    fields = _recall_and_precision(after, overall, recall_of)
    fields["classes"] = _outcomes(after.classes, overall.bias[0], overall.recall[0])
    if name.startswith("match-"):
        # Offsets match the shares of these very rows, chance and all, and every fold's do so too.
        fitted = by_group if by_group and name == "match-groups" else overall
        fields["chance_bias"] = fitted.chance_bias()
    if by_group:
        sizes, recall = by_group.total_bias(), macro_mean(by_group.recall)
        if by_group.is_binary:
            sizes, recall = by_group.bias[:, positive], by_group.recall[:, recall_of]
        outcomes = _outcomes(by_group.groups, sizes, recall)
        fields["groups"] = [outcomes[group] for group in np.flatnonzero(by_group.total.any(axis=1))]
        fields["group_bias"] = by_group.mean_bias()
    return TriedFix(replace(fix, **fields), overall, by_group)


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


def _outcomes(names: list[Any], bias: np.ndarray, recall: np.ndarray) -> list[Outcome]:
    return list(map(Outcome, names, bias.tolist(), map(defined, recall)))

"""Audit a model that gives a row several labels. Each label is a problem of two classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from fwba_jax._audit import fixes
from fwba_jax._audit.data import AuditData, complete_rows
from fwba_jax._audit.findings import BlindSpot, Findings, Fix
from fwba_jax._audit.gate import blind_spots
from fwba_jax._audit.groups import Grouping, grouping_to_fix, groupings
from fwba_jax._audit.intervals import ONE_POINT, share
from fwba_jax._audit.measure import bias_fields
from fwba_jax._audit.model_facts import ModelFacts
from fwba_jax._audit.pipeline import conclude, with_trials
from fwba_jax._audit.result import Audit
from fwba_jax._audit.tally import Tally
from fwba_jax._correction.arguments import column_names, label_matrix
from fwba_jax._inputs.checks import Caution, Mistake
from fwba_jax._inputs.labels import Codes, as_weights, class_code, unit_codes
from fwba_jax._inputs.score_kinds import read_scores
from fwba_jax._inputs.scores import Kind, as_columns, as_logits, floor_of, floored

_ONE_HOT = Caution(
    "Every row has exactly one label, yet each label is audited alone. If they are classes that "
    "exclude each other, give one column of classes."
)


def has_several_labels(y: Any) -> bool:
    """Whether the true labels are a matrix, with a column for each label."""
    shape = y.shape if hasattr(y, "shape") else (len(y), *np.shape(y[0] if len(y) else ()))
    return len(shape) == 2 and shape[1] > 1


def audit_labels(
    y_true: Any,
    y_pred: Any,
    scores: Any,
    kind: Kind | None,
    model: ModelFacts,
    groups: Any,
    pos_label: Any,
    sample_weight: Any,
    units: Any,
) -> Audit:
    """Audit a multi-label model's matrices. A missing entry drops its row for that label only."""
    names, labels, notes = _prepare(y_true, y_pred, scores, kind, sample_weight, units)
    found, group_notes = groupings(groups, None, None)
    own = [
        [Tally.from_rows(data, each) for each in (None, *(g.actual for g in found))]
        for data in labels
    ]
    overall, *by_group = map(Tally.of_labels, zip(*own, strict=True))
    positive = int(np.abs(overall.bias).argmax())
    positive = positive if pos_label is None else class_code(pos_label, names)
    keep = np.any([data.keep for data in labels], axis=0)
    right = np.concatenate([data.predicted == data.truth for data in labels])
    accuracy, interval = share(right, *_cell_weights_and_units(labels))
    audit = Findings(
        multilabel=True,
        rows=int(keep.sum()),
        rows_left_out=int((~keep).sum()),
        units=labels[positive].unit_count,
        missing={name: min(data.missing[name] for data in labels) for name in labels[0].missing}
        | (found[-1].missing if found else {}),
        accuracy=accuracy,
        accuracy_interval=interval,
        favored=names[overall.bias.argmax()] if overall.bias.max() > 0 else None,
        effect=None,
        blind_spots=_blind_spots(names, labels, found, own),
        notes=[*model.notes, *notes, *labels[positive].notes, *group_notes],
        **bias_fields(names, positive, overall, list(zip(found, by_group, strict=True)), keep),
    )
    if scores is None or not audit.flags:
        return conclude(_with_cause(audit, names, labels), {})

    grouping, notes = grouping_to_fix(found)
    tried = {"none": [data.predicted for data in labels]}
    if audit.overall_flags:
        tried["match-prior"] = [fixes.corrected(data) for data in labels]
    if grouping:
        tried["match-groups"] = [fixes.corrected(data, grouping) for data in labels]
    trials = {name: _assess(name, names, labels, tried[name], positive, grouping) for name in tried}
    audit = with_trials(replace(audit, notes=audit.notes + notes), trials, model.commands)
    return conclude(_with_cause(audit, names, labels), trials)


def _prepare(
    y_true: Any, y_pred: Any, scores: Any, kind: Kind | None, sample_weight: Any, units: Any
) -> tuple[list[Any], list[AuditData], list[str]]:
    """Split multi-label data into a binary problem per label; return names, problems and notes."""
    if not all(has_several_labels(each) for each in (y_pred, scores) if each is not None):
        raise Mistake(
            "The true labels are a matrix, which means several labels a row, so the predictions "
            "and scores need a column for each label too. If the rows are one-hot, give the class."
        )
    names, truth = _in_order_of(y_pred if scores is None else scores, y_true)
    notes, logits = list[str](), None
    if y_pred is not None:
        own = _in_order_of(y_pred, y_true)[0]
        said = _in_order_of(y_pred, y_pred)[1][:, [own.index(name) for name in names]]
    if scores is not None:
        against = {"truth": truth} if y_pred is None else {"predicted": said}
        read = read_scores(as_columns(scores, "scores"), kind, multilabel=True, **against)
        logits = np.array([as_logits(column[:, None], read.kind) for column in read.values.T])
        said = logits.argmax(axis=2).T if y_pred is None else said
        said = np.where(np.isfinite(logits.max(axis=2)).T, said, -1)
        notes = [*read.notes, f"The scores were read as {read.kind}."]

    weight, unit, labels = as_weights(sample_weight, len(truth)), unit_codes(units), []
    for j, name in enumerate(names):
        absent = {"label": truth[:, j] < 0, "prediction": said[:, j] < 0}
        keep, missing = complete_rows(absent, f" for the label {name!r}")
        keep &= weight > 0
        kept = None if logits is None else floored(logits[j, keep], floor_of(logits[j, keep]))
        rows = truth[:, j], said[:, j], weight, unit
        labels.append(AuditData.from_given([0, 1], rows, keep, missing, kept))
    lacking = (truth < 0) | (said < 0)
    if cells := lacking[~lacking.all(axis=1)].sum():
        notes.append(Caution(f"Cells with no label or no prediction are left out: {cells:,}."))
    if len(truth) >= 20 and (truth.sum(axis=1) == 1).all():
        notes.append(_ONE_HOT)
    return names, labels, notes


def _in_order_of(columns: Any, labels: Any) -> tuple[list[Any], np.ndarray]:
    """Convert multi-label `labels` to a 0/1 matrix with the columns of the matrix `columns`.

    Returns the label names and the matrix, in which -1 marks a missing entry.
    """
    found = label_matrix(labels, column_names(columns), np.shape(columns)[1])
    assert found is not None
    return found


def _cell_weights_and_units(labels: Sequence[AuditData]) -> tuple[np.ndarray, Codes]:
    """Concatenate all labels' row weights and cluster IDs. One row's labels share a cluster."""
    units = [np.flatnonzero(data.keep) if data.units is None else data.units for data in labels]
    return np.concatenate([data.weight for data in labels]), np.concatenate(units)


def _blind_spots(
    names: list[Any], labels: list[AuditData], found: list[Grouping], own: list[list[Tally]]
) -> list[BlindSpot]:
    """Find the label whose missing predictions could hide most bias, overall and in each group."""
    worst: dict[Any, BlindSpot] = {}
    for name, data, (overall, *by_group) in zip(names, labels, own, strict=True):
        for spot in blind_spots(data, overall, list(zip(found, by_group, strict=True)), 1):
            if abs(spot.bias) >= abs(worst.get((spot.by, spot.group), spot).bias):
                worst[spot.by, spot.group] = replace(spot, label=name)
    return list(worst.values())


def _assess(
    name: str,
    names: list[Any],
    labels: list[AuditData],
    after: list[Codes],
    positive: int,
    grouping: Grouping | None,
) -> fixes.Trial:
    """Measure a multi-label fix: accuracy over all entries; mean recall, precision, F1 by label."""
    pairs = list(zip(labels, after, strict=True))
    overall = Tally.of_labels([Tally.from_rows(data, None, codes) for data, codes in pairs])
    by_group = grouping and Tally.of_labels(
        [Tally.from_rows(d, grouping.actual, c) for d, c in pairs]
    )
    right = np.concatenate([codes == data.truth for data, codes in pairs])
    was_right = np.concatenate([data.predicted == data.truth for data in labels])
    true, said, hits = (each[overall.true > 0] for each in overall[2:5])
    fix = Fix(
        name,
        *overall.errors.estimate((0, positive)),
        *fixes.accuracy_and_gain(name, right, was_right, *_cell_weights_and_units(labels)),
        overall.mean_bias(),
        recall=_mean(hits / true),
        precision=_mean(hits[said > 0] / said[said > 0]),
        f1=_mean(2 * hits / (true + said)),
    )
    return fixes.with_outcomes(fix, names, overall, grouping, by_group)


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def _with_cause(audit: Findings, names: list[Any], labels: list[AuditData]) -> Findings:
    """Add the cause of a multi-label bias to an audit: a moved threshold, rarity, or unknown."""
    flagged = [(labels[names.index(flag.label)], flag.bias) for flag in audit.overall_flags]
    if not flagged:
        return audit
    if labels[0].scores is None:
        evidence = "Predicted labels alone cannot show the cause. The model's scores can."
        return replace(audit, cause="unexplained", evidence=evidence)
    now = sum(abs(bias) for _, bias in flagged)
    moved = against_rare = in_chances = 0.0
    for data, bias in flagged:
        assert data.scores is not None
        moved += abs(bias - data.biases(data.scores.argmax(axis=1))[1])
        against_rare += abs(bias) * ((bias < 0) == (data.prior[1] < 0.5))
        chance = np.average(expit(np.diff(data.scores)[:, 0]), weights=data.weight)
        in_chances += abs(chance - data.prior[1])
    if moved > max(now / 2, ONE_POINT / 2):
        evidence = (
            f"Cutting the scores at one half would move the biases by {100 * moved:.1f} points."
        )
        return replace(audit, cause="threshold", evidence=evidence)
    evidence = (
        f"The biased labels' mean probabilities are {100 * in_chances:.1f} points from their "
        f"rates in all, and their predictions {100 * now:.1f}."
    )
    is_rarity = in_chances < now / 3 and against_rare > 0.8 * now
    return replace(audit, cause="prior" if is_rarity else "unexplained", evidence=evidence)

"""How large the bias is, overall, by class and by group; and which of it is beyond chance."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fwba_jax._audit.data import AuditData
from fwba_jax._audit.findings import Amplification, Findings, Rates
from fwba_jax._audit.gate import blind_spots
from fwba_jax._audit.groups import Grouping
from fwba_jax._audit.intervals import Z95, share, z_for
from fwba_jax._audit.tally import Tally, defined, significant_biases
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import Coded, class_code
from fwba_jax._inputs.names import listing
from fwba_jax.metrics._amplification import bootstrap_amplification
from fwba_jax.metrics._table import Predictions


def measure(data: AuditData, groupings: Sequence[Grouping], pos_label: Any) -> Findings:
    """Measure accuracy and bias, overall, by class and by group, from predicted labels alone."""
    overall, classes = Tally.from_rows(data), data.classes
    rows, bias = overall.rows[0], overall.bias[0]
    if (present := np.count_nonzero(rows)) < 2:
        found = listing(name for name, count in zip(classes, rows, strict=True) if count)
        raise Mistake(f"The true labels have only one class, {found}; an audit needs two.")
    if pos_label is not None:
        positive = class_code(pos_label, classes)
    elif len(classes) == 2:
        positive = 1
    else:  # the most over-predicted class; among equals, the first to appear, whatever its name
        positive = int(data.truth[bias[data.truth].argmax()])
    if not rows[positive]:
        raise Mistake(f"The positive class {pos_label!r} has no rows; choose another.")

    favored = positive if bias[positive] > 0 else None
    if len(classes) == 2 and bias[positive] < 0:
        favored = 1 - positive
    amplifies = favored is not None and data.prior[favored] * present > 1 - 1e-9
    tallies = [(each, Tally.from_rows(data, each.actual)) for each in groupings]
    accuracy, interval = share(data.predicted == data.truth, data.weight, data.units)
    return Findings(
        rows=len(data.truth),
        rows_left_out=int((~data.keep).sum()),
        units=data.unit_count,
        missing=data.missing | (groupings[-1].missing if groupings else {}),
        accuracy=accuracy,
        accuracy_interval=interval,
        favored=None if favored is None else classes[favored],
        effect=None if favored is None else "amplifies" if amplifies else "attenuates",
        blind_spots=blind_spots(data, overall, tallies, positive),
        **bias_fields(classes, positive, overall, tallies, data.keep),
    )


def bias_fields(
    classes: list[Any],
    positive: int,
    overall: Tally,
    tallies: Sequence[tuple[Grouping, Tally]],
    keep: np.ndarray,
) -> dict[str, Any]:
    """Compute each class's and group's bias and its significance, as fields of `Findings`."""
    # Of many classes one will stand out by chance, so their intervals hold all together.
    z, recall, by_class = z_for(overall.tested.sum()), overall.recall[0], []
    for code, (name, rows) in enumerate(zip(classes, overall.rows[0].tolist(), strict=True)):
        rates: Any = overall.rates(0, code, z) if rows or overall.said[0, code] else ()
        by_class.append(Rates(name, rows, *rates, recall=defined(recall[code])))  # type: ignore[misc]
    by_group = []
    for each, tally in tallies:
        recall, counts = tally.recall[:, positive], each.sizes(keep)
        for group, (name, rows) in enumerate(zip(each.actual.names, counts, strict=True)):
            rates = tally.rates(group, positive, Z95) if tally.total[group, positive] else ()
            by_group.append(Rates(name, rows, *rates, by=each.by, recall=defined(recall[group])))  # type: ignore[misc]
    chance, flags = significant_biases(classes, overall, tallies)
    names = "prior", "predicted_rate", "bias", "bias_interval"
    return dict(zip(names, overall.rates(0, positive, z), strict=True)) | {
        "positive": classes[positive],
        "p_value": chance,
        "significant": bool(flags),
        "classes": by_class,
        "flags": flags,
        "groups": by_group,
        "amplification": [
            Amplification(by=each.by, p_value=tally.p_value_of_equal_groups())
            for each, tally in tallies
        ],
    }


def amplification_fields(
    audit: Findings, data: AuditData, groupings: Sequence[Grouping], train_labels: Any
) -> tuple[dict[str, Any], list[str]]:
    """Compute the bias amplification metrics (A to T, T to A, Zhao's) per grouping, with notes."""
    if not groupings:
        return {}, []
    source = "audited" if groupings[0].in_training is None else "training"
    notes, each = [f"Which groups go with which classes was taken from the {source} rows."], []
    for grouping in groupings:
        if too_small := grouping.is_sparse and grouping.in_training is None:
            notes.append(f"There is no summary by {grouping.by}: the groups are too small.")
        each.append({} if too_small else _group_metrics(data, grouping, train_labels))
    pairs = zip(audit.amplification, each, strict=True)
    return {"amplification": [Amplification(**vars(a) | m) for a, m in pairs], **each[0]}, notes


def _group_metrics(data: AuditData, grouping: Grouping, train_labels: Any) -> dict[str, Any]:
    actual, in_training = grouping.actual, grouping.in_training
    parts = [coded.codes[data.keep] for coded in (actual, grouping.predicted) if coded]
    if not (rows := np.min(parts, axis=0) >= 0).any():
        return {}
    train, fields = None, dict[str, Any]()
    if in_training is not None:
        train = train_labels, np.array([*in_training.names, None], object)[in_training.codes]
    labels = data.truth[rows], data.predicted[rows], data.weight[rows], data.units_of(rows)
    groups = [Coded(codes[rows], actual.names) for codes in parts]
    found = bootstrap_amplification(Predictions(data.classes, *labels), *groups, train=train)
    for metric, (value, low, high) in found.iterrows():
        fields[f"{metric}"] = defined(value)
        fields[f"{metric}_interval"] = None if np.isnan(low) else (low, high)
    return fields

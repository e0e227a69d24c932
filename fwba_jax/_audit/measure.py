"""How large the bias is, overall, by class and by group; and which of it is beyond chance."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fwba_jax._audit.data import AuditData
from fwba_jax._audit.findings import Amplification, Findings, Flag, Rates
from fwba_jax._audit.groups import Grouping
from fwba_jax._audit.intervals import LEVEL, Z95, Discordant, least_size, p_value, share, z_for
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import Coded, class_code, codes_in
from fwba_jax._inputs.names import listing
from fwba_jax.metrics._joint import Joint, check_pairs, training_counts

_RESAMPLES = 1000


class Tally(NamedTuple):
    """Each class's rows, true share and errors, as arrays of [group, class].

    These are margins of the table P[group, true, predicted], which is too large for many classes.
    """

    rows: np.ndarray
    prior: np.ndarray
    errors: Discordant

    @classmethod
    def from_rows(cls, data: AuditData, groups: Coded | None = None) -> "Tally":
        group = 0 * data.truth if groups is None else groups.codes[data.keep]
        shape = 1 if groups is None else len(groups.names), len(data.classes)
        check_pairs(*shape)

        def table(codes: np.ndarray, weight: Any) -> np.ndarray:
            cells = np.maximum(group, 0) * shape[1] + codes
            return np.bincount(cells, weight * (group >= 0), np.prod(shape)).reshape(shape)

        wrong, true = data.weight * (data.predicted != data.truth), table(data.truth, data.weight)
        total = true.sum(axis=1, keepdims=True) + 0 * true
        errors = Discordant.from_sums(
            table(data.predicted, wrong),
            table(data.truth, wrong),
            table(data.predicted, wrong**2) + table(data.truth, wrong**2),
            total,
            table(data.truth, data.weight**2).sum(axis=1, keepdims=True),
        )
        return cls(table(data.truth, 1).astype(int), true / np.where(total > 0, total, 1), errors)

    @property
    def tested(self) -> np.ndarray:
        """The entries to test. Two classes share one bias, so only the over-predicted one is."""
        filled = self.rows.any(axis=1, keepdims=True) & np.ones(self.rows.shape, bool)
        first = self.errors.gained[:, :1] > self.errors.lost[:, :1]
        return filled if self.rows.shape[1] > 2 else filled & np.hstack([first, ~first])

    def rates(self, group: int, code: int, z: float) -> tuple[float, float, float, Any]:
        """A class's true share of a group, its predicted share, the bias, and its interval."""
        bias, interval = self.errors.estimate((group, code), z)
        prior = float(self.prior[group, code])
        return prior, max(prior + bias, 0), bias, interval


def measure(data: AuditData, groupings: Sequence[Grouping], pos_label: Any) -> Findings:
    """The findings that need only true and predicted labels."""
    overall, classes = Tally.from_rows(data), data.classes
    rows, bias = overall.rows[0], overall.errors.gained[0] - overall.errors.lost[0]
    bias, present = bias / overall.errors.rows[0], np.count_nonzero(rows)
    if present < 2:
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

    # Of many classes one will stand out by chance, so their intervals hold all together.
    z = z_for(overall.tested.sum())
    by_class = [
        Rates(name, int(rows[code]), *overall.rates(0, code, z) if rows[code] or bias[code] else ())
        for code, name in enumerate(classes)
    ]
    tallies, by_group = [(each, Tally.from_rows(data, each.actual)) for each in groupings], []
    for each, tally in tallies:
        for group, count in enumerate(tally.rows.sum(axis=1).tolist()):
            rates = tally.rates(group, positive, Z95) if count else (None, None, None, None)
            by_group.append(Rates(each.actual.names[group], count, *rates, each.by))
    chance, flags = significant_biases(classes, overall, tallies)
    favored = positive if bias[positive] > 0 else None
    if len(classes) == 2 and bias[positive] < 0:
        favored = 1 - positive
    amplifies = favored is not None and overall.prior[0, favored] * present > 1 - 1e-9
    prior, predicted_rate, own_bias, interval = overall.rates(0, positive, z)
    accuracy, accuracy_interval = share(data.predicted == data.truth, data.weight)
    return Findings(
        rows=len(data.truth),
        rows_left_out=int((~data.keep).sum()),
        missing=data.missing | (groupings[-1].missing if groupings else {}),
        positive=classes[positive],
        prior=prior,
        predicted_rate=predicted_rate,
        bias=own_bias,
        bias_interval=interval,
        accuracy=accuracy,
        accuracy_interval=accuracy_interval,
        p_value=chance,
        significant=bool(flags),
        favored=None if favored is None else classes[favored],
        effect=None if favored is None else "amplifies" if amplifies else "attenuates",
        classes=by_class,
        flags=flags,
        groups=by_group,
    )


def significant_biases(
    classes: list[Any], overall: Tally, groupings: Sequence[tuple[Grouping, Tally]]
) -> tuple[float, list[Flag]]:
    """The p-value of no bias anywhere, and the significant biases, the furthest from zero first.

    With groups, half of the 5% level goes to the overall tests, and half to all the groups'.
    """
    in_groups = sum(tally.tested.sum() for _, tally in groupings)
    least, flags = 1.0, []
    for grouping, tally in [(None, overall), *groupings]:
        tests = (in_groups if grouping else overall.tested.sum()) * (2 if in_groups else 1)
        chance = np.where(tally.tested, tests * p_value(*tally.errors[:2]), 1)
        least = min(least, float(chance.min(initial=1)))
        for group, code in np.argwhere(chance < LEVEL).tolist():
            name, by = (grouping.actual.names[group], grouping.by) if grouping else (None, None)
            flags.append(Flag(classes[code], name, by, *tally.rates(group, code, z_for(tests))))
    return least, sorted(flags, key=lambda flag: -least_size(flag.bias_interval))


def amplification_fields(
    data: AuditData, groupings: Sequence[Grouping], train_labels: Any
) -> tuple[dict[str, Any], list[str]]:
    """The published metrics of amplification for each grouping, as fields; and notes on them."""
    if not groupings:
        return {}, []
    source = "audited" if groupings[0].in_training is None else "training"
    notes, each = [f"Which groups go with which classes was taken from the {source} rows."], []
    for grouping in groupings:
        if too_small := grouping.is_sparse and grouping.in_training is None:
            notes.append(f"There is no summary by {grouping.by}: the groups are too small.")
        metrics = {} if too_small else _group_metrics(data, grouping, train_labels)
        each.append(Amplification(by=grouping.by, **metrics))
    first = {name: value for name, value in vars(each[0]).items() if name != "by"}
    return {"amplification": each, **first}, notes


def _group_metrics(data: AuditData, grouping: Grouping, train_labels: Any) -> dict[str, Any]:
    _, actual, predicted, in_training = grouping
    parts = [coded.codes[data.keep] for coded in (actual, predicted) if coded]
    if not (rows := np.min(parts, axis=0) >= 0).any():
        return {}
    links, fields = None, {}
    if in_training is not None:
        recoded = np.append(codes_in(in_training.names, actual.names), -1)[in_training.codes]
        shape = len(actual.names), len(data.classes)
        links = training_counts(recoded, codes_in(train_labels, data.classes), shape)
    labels = [Coded(codes[rows], data.classes) for codes in (data.truth, data.predicted)]
    groups = [Coded(codes[rows], actual.names) for codes in parts]
    joint = Joint(*labels, *groups, weight=data.weight[rows], links=links)
    for metric, (value, low, high) in joint.bootstrap(_RESAMPLES, seed=0).iterrows():
        fields[f"{metric}"] = None if np.isnan(value) else value
        fields[f"{metric}_interval"] = None if np.isnan(low) else (low, high)
    return fields

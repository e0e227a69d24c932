"""How large the bias is and where it is beyond chance: as figures, as a headline, and as a gate."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np
from scipy.special import ndtr

from fwba_jax._audit.data import AuditData, Grouping
from fwba_jax._audit.findings import (
    Amplification,
    BlindSpot,
    Findings,
    Flag,
    Rates,
    TotalBias,
    defined,
)
from fwba_jax._audit.formatting import counted, join_labels, percent, points, quoted, shown, signed
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import class_code
from fwba_jax.metrics._amplification import bootstrap_amplification
from fwba_jax.metrics._table import (
    LEVEL,
    Z95,
    Tally,
    least_size,
    p_value,
    paired_difference,
    ratio,
    z_for,
)

Tallies = Mapping[str | None, Tally]  # by the name of each grouping; None is for all rows
_FEWEST_UNITS = 4  # fewer cannot give a significant bias, even if every row is wrong


def measure(data: AuditData) -> Findings:
    """Measure accuracy and bias, overall, by class and by group, from predicted labels alone."""
    rows, classes = data.predictions, data.predictions.classes
    overall, by_group = rows.tally(), {each.by: rows.tally(each.actual) for each in data.groupings}
    tallies: Tallies = {None: overall, **by_group}  # type: ignore[dict-item]
    positive, favored, effect = _choose_positive(data, overall)

    # Of many classes one will stand out by chance, so their intervals hold all together.
    z = z_for(_tested(overall).sum())
    by_class = [
        _rates(overall, 0, code, z, name, overall.rows[0, code])
        if overall.true[0, code] or overall.predicted[0, code]
        else Rates(name, 0)
        for code, name in enumerate(classes)
    ]
    groups = []
    for by, (codes, names), *_ in data.groupings:
        tally, sizes = by_group[by], np.bincount(codes + 1, data.keep, len(names) + 1)[1:]
        groups += [
            _rates(tally, group, positive, Z95, name, sizes[group], by)
            if tally.total[group, positive]
            else Rates(name, int(sizes[group]), by=by)
            for group, name in enumerate(names)
        ]
    chance, flags = find_biases(tallies)
    accuracy, accuracy_interval = rows.accuracy()
    return Findings(
        model=data.given.names[1],
        rows=int(data.keep.sum()),
        rows_left_out=int((~data.keep).sum()),
        units=None if rows.units is None else len(np.unique(rows.units[data.keep])),
        missing=data.missing,
        notes=data.notes,
        multilabel=rows.multilabel,
        positive=classes[positive],
        favored=None if favored is None else classes[favored],
        effect=effect,
        **_shares(overall, 0, positive, z),
        accuracy=accuracy,
        accuracy_interval=accuracy_interval,
        p_value=chance,
        significant=bool(flags),
        flags=flags,
        total_biases=list(_find_total_biases(tallies)),
        classes=by_class,
        groups=groups,
        amplification=[Amplification(by=by, p_value=_test_equal(by_group[by])) for by in by_group],
        blind_spots=list(_find_blind_spots(tallies, positive)),
    )


def _choose_positive(data: AuditData, overall: Tally) -> tuple[int, int | None, Any]:
    """Return the positive class, the over-predicted one, and whether that one is common or rare."""
    classes, bias, pos_label = overall.classes, overall.bias[0], data.given.pos_label
    chosen = None if pos_label is None else class_code(pos_label, classes)
    if overall.multilabel:
        positive = abs(bias).argmax() if chosen is None else chosen
        return positive, bias.argmax() if bias.max() > 0 else None, None
    truth, present = data.problems[0].truth, np.count_nonzero(overall.rows)
    if present < 2:
        only = classes[truth[0]]
        raise Mistake(f"The true labels have only one class, {only!r}; an audit needs two.")
    # Of many classes, the most over-predicted; among equals, the first to appear in the rows.
    default = 1 if overall.is_binary else truth[bias[truth].argmax()]
    positive = default if chosen is None else chosen
    if not overall.rows[0, positive]:
        raise Mistake(f"The positive class {pos_label!r} has no rows; choose another.")
    favored = bias.argmax() if overall.is_binary else positive
    if bias[favored] <= 0:
        return positive, None, None
    is_common = overall.share[0, favored] * present > 1 - 1e-9
    return positive, favored, "amplifies" if is_common else "attenuates"


def _shares(tally: Tally, group: int, code: int, z: float) -> dict[str, Any]:
    """A class's true and predicted share of a group, and their difference, as fields."""
    total, (bias, interval) = tally.total[group, code], tally.estimate_bias(group, code, z)
    return {
        "prior": float(tally.true[group, code] / total),
        "predicted_rate": float(tally.predicted[group, code] / total),
        "bias": bias,
        "bias_interval": interval,
    }


def _rates(
    tally: Tally, group: int, code: int, z: float, name: Any, rows: float, by: str | None = None
) -> Rates:
    recall = defined(ratio(tally.correct[group, code], tally.true[group, code]))
    return Rates(name, int(rows), **_shares(tally, group, code, z), by=by, recall=recall)


# Tests of significance.


def find_biases(tallies: Tallies) -> tuple[float, list[Flag]]:
    """Find the classes predicted significantly too often or too seldom, overall or in a group.

    Returns the Bonferroni-corrected p-value of no bias anywhere, and those biases, largest first.
    With groups, half of the 5% level goes to the overall tests, and half to all the groups'.
    """
    in_groups = sum(_tested(tally).sum() for by, tally in tallies.items() if by is not None)
    least, flags = 1.0, []
    for by, tally in tallies.items():
        tested = _tested(tally)
        tests = (tested.sum() if by is None else in_groups) * (2 if in_groups else 1)
        chances = np.where(tested, tests * p_value(*tally.errors[:2]), 1)
        least = float(chances.min(initial=least))
        for group, code in np.argwhere(chances < LEVEL):
            shares = _shares(tally, group, code, z_for(tests))
            flags.append(Flag(tally.classes[code], tally.groups[group], by, **shares))
    return least, sorted(flags, key=lambda flag: -least_size(flag.bias_interval))


def _find_total_biases(tallies: Tallies) -> Iterator[TotalBias]:
    """Find where many classes' biases add up to more than chance would, even if none stands out."""
    z = z_for(sum(len(tally.groups) for tally in tallies.values()))
    for by, tally in tallies.items():
        if len(tally.classes) > 2 and not tally.multilabel:
            totals, bounds = tally.total_bias().tolist(), tally.least_total_bias(z).tolist()
            found = map(TotalBias, tally.groups, repeat(by), totals, bounds)
            yield from (each for each in found if each.at_least > 0)


def _tested(tally: Tally) -> np.ndarray:
    """Mark the biases to test: none in an empty group, and of two classes only the upward one."""
    first = tally.bias[:, :1] > 0
    return (tally.total > 0) & (np.hstack([first, ~first]) if tally.is_binary else True)


def _test_equal(tally: Tally) -> float:
    """The p-value that each class has the same bias in every group, from the largest gap."""
    (false_positives, false_negatives, size), filled = tally.errors, tally.total > 0
    part = ratio(tally.total, tally.total.sum(axis=0), 0)
    common = (part * tally.bias).sum(axis=0)
    # A small group with no errors still varies as one with the common bias would.
    wrong = np.maximum(ratio(false_positives + false_negatives, size, 0), abs(common))
    own = ratio(wrong - common**2, size, 0)
    variance = own * (1 - 2 * part) + (part**2 * own).sum(axis=0)
    gaps = ratio(abs(tally.bias - common), np.sqrt(variance.clip(0)), 0)[filled]
    tests = _tested(tally).sum() / (2 if filled.any(axis=1).sum() == 2 else 1)
    return min(1.0, float(2 * ndtr(-gaps.max(initial=0)) * max(tests, 1)))


def _find_blind_spots(tallies: Tallies, positive: int) -> Iterator[BlindSpot]:
    """Find the worst bias that rows without a prediction could hide, overall and in each group.

    At worst, a class would be predicted for all of those rows, or for none.
    """
    for by, tally in tallies.items():
        tested = _tested(tally).any(axis=1) if tally.multilabel else _tested(tally)
        z, whole = z_for(max(tested.sum(), 1)), tally.total + tally.all_unseen
        moves = np.array([tally.all_unseen - tally.unseen, -tally.unseen])
        sizes = ratio(abs(tally.predicted - tally.true + moves), whole * (tally.all_unseen > 0), 0)
        for group in np.flatnonzero(tally.all_unseen.any(axis=1)):
            code = positive if tally.is_binary else sizes[:, group].max(axis=0).argmax()
            move = moves[sizes[:, group, code].argmax(), group, code]
            errors, unseen = tally.errors[:, group, code], tally.all_unseen[group, code]
            rows_per_weight = ratio(errors[2], tally.total[group, code], 1)
            errors = errors + rows_per_weight * np.array([move, -move, unseen]).clip(0)
            share, worst = float(unseen / whole[group, code]), paired_difference(errors, z)
            yield BlindSpot(tally.classes[code], tally.groups[group], by, share, *worst)


# The published metrics of amplification between groups and classes.


def add_amplification(audit: Findings, data: AuditData) -> Findings:
    """Add A to T, T to A and Zhao's metric for each grouping of rows that have one class each."""
    if not data.groupings:
        return audit
    source = "training" if data.groupings[0].in_training else "audited"
    notes = [
        "A to T, for attribute to task (Wang and Russakovsky 2021), averages the groups' biases. "
        "It counts one as positive if it makes a class commoner in a group where it is already "
        f"common, as judged from the {source} rows."
    ]
    each = []
    for grouping in data.groupings:
        if too_small := grouping.is_sparse and not grouping.in_training:
            notes.append(f"A to T is not given by {grouping.by}, since the groups are too small.")
        each.append({} if too_small else _amplification_fields(data, grouping))
    found = [replace(old, **new) for old, new in zip(audit.amplification, each, strict=True)]
    return replace(audit, amplification=found, notes=audit.notes + notes, **each[0])


def _amplification_fields(data: AuditData, grouping: Grouping) -> dict[str, Any]:
    train = grouping.in_training and (data.given.train_labels, grouping.in_training)
    columns = [each for each in (grouping.actual, grouping.predicted) if each]
    keep = np.all([data.keep, *(each.codes >= 0 for each in columns)], axis=0)
    if not keep.any():
        return {}
    rows = replace(data.predictions, weight=data.predictions.weight * keep).complete()
    groups = [each.subset(keep) for each in columns]
    fields: dict[str, Any] = {}
    for name, value, low, high in bootstrap_amplification(rows, *groups, train=train).itertuples():
        fields |= {name: defined(value), f"{name}_interval": None if np.isnan(low) else (low, high)}
    return fields


# The check of `--max-bias`.


def gate_failures(audit: Findings, max_bias: float) -> tuple[list[str], list[str]]:
    """Describe what fails the gate, and the gaps in the data that may hide a failure.

    Points understate two faults, which fail whatever `max_bias` is: swapped labels, and a class
    that is hardly ever predicted.
    """

    def among(found: Flag | TotalBias | BlindSpot) -> str:
        return f" among {quoted(found.group)}" if found.by else ""

    if audit.no_verdict:
        return [], ["there is no verdict until --missing says how to read the labels"]
    over = [f"the labels look swapped, with accuracy {percent(audit.accuracy)}"]
    over *= audit.cause == "swapped-labels"
    over += [
        f"{quoted(r.label)} is {percent(r.prior)} of the rows, and {percent(r.predicted_rate)} of "
        "the predictions"
        for r in audit.classes
        if r.bias_interval and r.bias_interval[1] < 0
        if (r.predicted_rate or 0) < (r.prior or 0) / 10
    ]
    over += [
        f"the total bias{among(each)} is {points(each.total_variation)}, of which at least "
        f"{100 * each.at_least:.1f} are beyond chance"
        for each in audit.total_biases
        if each.at_least > max_bias
    ]
    over += [
        f"the bias of {quoted(flag.label)}{among(flag)} is {signed(flag.bias)} points"
        for flag in map(audit.toward_positive, audit.flags)
        if least_size(flag.bias_interval) > max_bias
    ]
    unseen = [
        f"{percent(spot.share)} of the rows{among(spot)} have no usable prediction, and could hide "
        f"a bias of {points(spot.bias)}"
        for spot in audit.blind_spots
        if least_size(spot.bias_interval) > max_bias
        or (spot.by is None and min(spot.share, abs(spot.bias)) > max_bias)
    ]
    if audit.units and audit.units < _FEWEST_UNITS:
        unseen.append(f"{audit.units} units are too few to show any bias")
    return over, unseen


# The verdict in words.


def headline(audit: Findings) -> str:
    """Say which class the model most over- or under-predicts, or what else is wrong with it."""
    if audit.no_verdict:
        return "No verdict."
    if audit.cause == "swapped-labels":
        return f"The labels look swapped: accuracy is only {percent(audit.accuracy)}."
    if audit.cause == "no-skill":
        return "The model does no better than guessing, as far as these rows show."
    if not audit.flags and audit.is_blind:
        return f"Too many rows have no prediction to judge the model by the other {audit.rows:,}."
    clauses = []
    if never := [rates for rates in audit.neglected_classes if not rates.predicted_rate]:
        which, rows = join_labels([r.label for r in never], "or"), sum(r.rows for r in never)
        clauses.append(f"never predicts {which} ({counted(rows, 'row')})")
    if not audit.flags:
        return ". But the model ".join(["No bias that can be told from chance", *clauses]) + "."

    worst, *rest = map(audit.toward_positive, audit.flags)
    # Beside a group's bias goes that of a group with the opposite one, or else the overall bias.
    # Beside the overall bias goes a group's, if the groups differ.
    if worst.by:
        opposed = [f for f in rest if f.by and f.label == worst.label and f.bias * worst.bias < 0]
        rest = opposed or [flag for flag in rest if flag.by is None]
    else:
        rest = [flag for flag in rest if flag.by and audit.groups_differ]
    biases = ", and ".join(_describe(flag, bool(rest)) for flag in (worst, *rest[:1]))
    clauses.insert(0 if worst.predicted_rate else 1, f"predicts {biases}")  # the worst comes first
    for rates in audit.neglected_classes + audit.screened_classes:  # points understate these
        times = (rates.predicted_rate or 0) / (rates.prior or 1)
        if (audit.is_binary or rates.label == worst.label) and (0 < times < 0.5 or times > 1.5):
            size = f"{times:.2g}" if times < 10 else f"{times:,.0f}"
            where = " over all rows" if worst.by else ""
            clauses.append(
                f"predicts {quoted(rates.label)} {size} times as often as it occurs{where}"
            )
    return f"The model {'. It '.join(clauses)}."


def _describe(flag: Flag, with_others: bool) -> str:
    where = f" where {shown(flag.by)} is {quoted(flag.group)}" if flag.by else ""
    way = "often" if flag.bias > 0 else "seldom"
    return f"{quoted(flag.label)} {points(flag.bias)} too {way}{where or ' overall' * with_others}"

"""How large the bias is, overall, by class and by group; and which of it is beyond chance."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from fwba_jax._audit.case import Case
from fwba_jax._audit.findings import Amplification, Findings, Flag, Rates
from fwba_jax._audit.groups import Grouping
from fwba_jax._audit.intervals import Z95, Flows, difference_interval, least_size, p_value, share
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import Coded, class_code, codes_in
from fwba_jax._inputs.names import listing
from fwba_jax.metrics._joint import Joint, check_pairs, training_counts

_RESAMPLES, _LEVEL = 1000, 0.05


class Tally(NamedTuple):
    """Tables with a row for each group, or one for all rows, and a column for each class."""

    rows: np.ndarray
    prior: np.ndarray
    flows: Flows

    @classmethod
    def of(cls, case: Case, guess: np.ndarray, groups: Coded | None = None) -> "Tally":
        group = 0 * guess if groups is None else groups.codes[case.keep]
        shape = 1 if groups is None else len(groups.names), len(case.classes)
        check_pairs(*shape)

        def table(codes: np.ndarray, weight: np.ndarray) -> np.ndarray:
            cells = np.maximum(group, 0) * shape[1] + codes
            return np.bincount(cells, weight * (group >= 0), np.prod(shape)).reshape(shape)

        wrong, true = case.weight * (guess != case.truth), table(case.truth, case.weight)
        total = true.sum(axis=1, keepdims=True) + 0 * true
        flows = Flows.of(
            table(guess, wrong),
            table(case.truth, wrong),
            table(guess, wrong**2) + table(case.truth, wrong**2),
            total,
            table(case.truth, case.weight**2).sum(axis=1, keepdims=True),
        )
        prior = true / np.where(total > 0, total, 1)
        return cls(table(case.truth, np.ones(len(guess))).astype(int), prior, flows)

    @property
    def tested(self) -> np.ndarray:
        """Two classes have one bias between them, which is that of the over-predicted one."""
        filled = self.rows.any(axis=1, keepdims=True) & np.ones(self.rows.shape, bool)
        if self.rows.shape[1] > 2:
            return filled
        first = self.flows.gained[:, :1] > self.flows.lost[:, :1]
        return filled & np.hstack([first, ~first])

    def rates(self, group: int, code: int, z: float) -> tuple[float, float, float, Any]:
        flows, prior = self.flows.at(group, code), float(self.prior[group, code])
        return prior, max(prior + flows.bias, 0), flows.bias, difference_interval(*flows, z)


def measure(case: Case, groupings: Sequence[Grouping], pos_label: Any) -> Findings:
    overall, classes = Tally.of(case, case.guess), case.classes
    rows, bias = overall.rows[0], overall.flows.bias[0]
    if np.count_nonzero(rows) < 2:
        found = listing(name for name, count in zip(classes, rows, strict=True) if count)
        raise Mistake(f"The true labels have only one class, {found}; an audit needs two.")
    if pos_label is not None:
        positive = class_code(pos_label, classes)
    elif np.count_nonzero(rows) == len(classes) == 2:
        positive = 1
    else:  # the most over-predicted class; among equals, the first to appear, whatever its name
        positive = int(case.truth[bias[case.truth].argmax()])
    if not rows[positive]:
        raise Mistake(f"The positive class {pos_label!r} has no rows; choose another.")

    # Of many classes one will stand out by chance, so their intervals hold all together.
    z = _z(overall.tested.sum())
    by_class = [
        Rates(name, int(rows[code]), *overall.rates(0, code, z) if rows[code] or bias[code] else ())
        for code, name in enumerate(classes)
    ]
    tallies = [(each, Tally.of(case, case.guess, each.actual)) for each in groupings]
    chance, flags = _verdict(classes, overall, tallies)
    favored = positive if bias[positive] > 0 else None
    if len(classes) == 2 and bias[positive] < 0:
        favored = 1 - positive
    amplifies = (
        favored is not None and overall.prior[0, favored] * np.count_nonzero(rows) > 1 - 1e-9
    )
    prior, predicted_rate, own_bias, interval = overall.rates(0, positive, z)
    accuracy, accuracy_interval = share(case.guess == case.truth, case.weight)
    return Findings(
        rows=len(case.truth),
        rows_left_out=int((~case.keep).sum()),
        missing=case.missing | _missing_groups(groupings),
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
        groups=[
            replace(
                Rates(name, count, *tally.rates(group, positive, Z95) if count else ()), by=each.by
            )
            for each, tally in tallies
            for group, (name, count) in enumerate(
                zip(each.actual.names, tally.rows.sum(axis=1).tolist(), strict=True)
            )
        ],
    )


def _verdict(
    classes: list[Any], overall: Tally, groupings: Sequence[tuple[Grouping, Tally]]
) -> tuple[float, list[Flag]]:
    """The p-value of no bias anywhere, and what is significant, the surely largest first.

    With groups, half of the level goes to the overall tests, and half to all of theirs.
    """
    in_groups = sum(tally.tested.sum() for _, tally in groupings)
    families: list[tuple[Grouping | None, Tally, int]] = [
        (None, overall, overall.tested.sum() * (2 if in_groups else 1)),
        *((grouping, tally, 2 * in_groups) for grouping, tally in groupings),
    ]
    least, flags = 1.0, []
    for grouping, tally, tests in families:
        chance = np.where(tally.tested, tests * p_value(*tally.flows[:2]), 1)
        least = min(least, float(chance.min(initial=1)))
        for group, code in np.argwhere(chance < _LEVEL).tolist():
            name, by = (grouping.actual.names[group], grouping.by) if grouping else (None, None)
            flags.append(Flag(classes[code], name, by, *tally.rates(group, code, _z(tests))))
    return least, sorted(flags, key=lambda flag: -least_size(flag.bias_interval))


def _z(tests: int) -> float:
    return float(-ndtri(_LEVEL / 2 / tests))


def _missing_groups(groupings: Sequence[Grouping]) -> dict[str, int]:
    last = groupings[-1] if groupings else None
    columns = {"group": last.actual, "predicted_group": last.guessed} if last else {}
    return {name: int((coded.codes < 0).sum()) for name, coded in columns.items() if coded}


def amplification(case: Case, grouping: Grouping, train_labels: Any) -> Amplification:
    """Which groups are linked to which classes is taken from the training rows, if it can be."""
    _, actual, guessed, in_training = grouping
    parts = [coded.codes[case.keep] for coded in (actual, guessed) if coded]
    rows = np.min(parts, axis=0) >= 0
    if not rows.any() or (grouping.is_sparse and in_training is None):
        return Amplification(by=grouping.by)
    links = None
    if in_training is not None:
        recoded = np.append(codes_in(in_training.names, actual.names), -1)[in_training.codes]
        shape = len(actual.names), len(case.classes)
        links = training_counts(recoded, codes_in(train_labels, case.classes), shape)
    labels = [Coded(codes[rows], case.classes) for codes in (case.truth, case.guess)]
    groups = [Coded(codes[rows], actual.names) for codes in parts]
    joint = Joint(*labels, *groups, weight=case.weight[rows], links=links)
    fields: dict[str, Any] = {}
    for metric, (value, low, high) in joint.bootstrap(_RESAMPLES, seed=0).iterrows():
        fields[f"{metric}"] = None if np.isnan(value) else value
        fields[f"{metric}_interval"] = None if np.isnan(low) else (low, high)
    return Amplification(by=grouping.by, **fields)

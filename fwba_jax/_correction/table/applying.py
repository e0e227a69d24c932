"""Apply saved offsets to a later file, and notice how it differs from the fitted one."""

from dataclasses import replace
from os.path import commonprefix
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._correction.correction import Correction
from fwba_jax._correction.table.decisions import Outcome, label_codes, split_rows
from fwba_jax._correction.table.outputs import Record
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.score_kinds import confidence_as_probability, read_scores
from fwba_jax._io.grid import plain
from fwba_jax._io.inputs import Inputs
from fwba_jax._io.multilabel import in_label_order
from fwba_jax._io.options import Columns
from fwba_jax._io.score_classes import top_label_matrix
from fwba_jax._io.scores import nearest_classes, numbers


def with_saved_flags(asked: Columns, saved: Correction, record: Record) -> Columns:
    """Default the column flags (--scores, --group, ...) to those used in fitting the correction."""
    if (asked.group or asked.group_scores) and not saved.groups:
        raise Mistake("These offsets were fitted without groups. Fit them again, with --group.")
    if asked.group_scores and not saved.infers_groups:
        raise Mistake("These offsets were fitted without --group-scores, so they need --group.")
    if bool(asked.targets) != bool(saved.per_label) and (asked.target or asked.targets):
        wanted = "several labels a row" if saved.per_label else "one label a row"
        raise Mistake(f"These offsets are for {wanted}; use --target{'s' * bool(saved.per_label)}.")
    if saved.groups and not (asked.group or asked.group_scores):
        group = () if record.group_scores else tuple(saved.group_columns)
        asked = replace(asked, group=group, group_scores=tuple(record.group_scores))
        if not (asked.group or asked.group_scores):
            raise Mistake("These offsets differ by group. Name the groups' columns, with --group.")
    scores = asked.scores or tuple(record.scores or saved.columns)
    return replace(asked, scores=scores, predictions=asked.predictions or tuple(record.predictions))


def apply_table(inputs: Inputs, saved: Correction, record: Record, *, adapts: bool) -> Outcome:
    several, warnings = bool(saved.per_label), list[str]()
    truth, strangers = label_codes(_true_labels(inputs, saved), saved.classes)
    if strangers:
        warnings.append(
            f"The offsets have never seen the class {listing(strangers, 10)}, so they never "
            "predict it, and its rows are left out of the figures. Fit them again."
        )
    said = None if several else next(iter(inputs.predictions.values()), None)
    predicted = label_codes(said, saved.classes)[0]
    values, kind = _fitted_scores(inputs, saved, record, warnings), inputs.kind or saved.kind
    values = values if inputs.kind else saved._rescale(values)
    if record.predictions and predicted is not None and values.shape[1] == 1:
        values = confidence_as_probability(values, predicted)
    elif predicted is not None:
        values, _, notes, _ = read_scores(values, kind, predicted=predicted)
        inputs.table.notes += notes
    values = (
        read_scores(values, kind, multilabel=several).values if inputs.kind else saved._read(values)
    )
    parts = split_rows(
        inputs, values, kind, labels=(truth, predicted), several=several, group_names=saved.groups
    )
    inputs.raw_scores = None
    if parts[0].groups and parts[0].chances is None:
        warnings.append(saved._unseen_groups(parts[0].groups))

    each: list[Any] = list(saved.per_label or [saved])
    if adapts:
        each = [
            own._adapt(rows.logits, **rows.membership, weight=rows.weight)
            for own, rows in zip(each, parts, strict=True)
        ]
        saved = saved._with_labels(each) if several else each[0]
        warnings += saved.caveats
    moved = {}
    for label, own, rows in zip(saved.classes, each, parts, strict=several):
        rows.decide(own)
        if not adapts and (
            text := own._shares_moved(rows.logits, **rows.membership, chosen=rows.after)
        ):
            moved[label] = text
    if moved:
        warnings.append(f"Label {listing(moved, 10)}. " * several + next(iter(moved.values())))
    return Outcome(saved, parts, kind, list(filter(None, warnings)))


def _true_labels(inputs: Inputs, saved: Correction) -> Any:
    """The file's true labels; multi-label columns are put in the saved correction's order."""
    if not isinstance(inputs.y, pd.DataFrame):
        return inputs.y
    labels = {str(label): label for label in saved.classes}
    order = in_label_order(list(inputs.chosen["targets"]), labels, (), "--targets", inputs.table)
    return inputs.y.iloc[:, order]


def _fitted_scores(
    inputs: Inputs, saved: Correction, record: Record, warnings: list[str]
) -> np.ndarray:
    """Order a new file's scores by the saved classes, adding a warning of unknown score columns."""
    assert inputs.raw_scores is not None
    values, names, stems, partial = inputs.raw_scores
    count, is_lone = len(saved.classes), len(names) == 1 and not partial
    if is_lone and count == (1 if saved.per_label else 2) and len(saved.columns) < 2:
        return values
    if is_lone and inputs.predictions and not saved.per_label:
        return top_label_matrix(inputs, saved.classes)

    # Columns are matched by their saved names, or else by the classes in their names.
    readings = [(list(map(plain, saved.columns)), list(map(plain, names)))] * (
        len(saved.columns) == count
    )
    readings.append((saved.classes, nearest_classes(stems, saved.classes)))
    wanted, found = max(readings, key=lambda pair: len(set(pair[0]) & set(pair[1])))
    place = {name: column for column, name in enumerate(found)}
    order = [place.get(name, -1) for name in wanted]
    in_order = len(names) == len(inputs.asked.scores) or names == list(map(str, range(count)))
    if max(order) < 0 and len(names) == count and in_order:
        return values  # typed in the saved order under other names, or a list that has none
    if max(order) < 0 or (min(order) < 0 and not partial):
        raise Mistake(
            f"The offsets are for the columns {listing(saved.columns or saved.classes, 10)}; got "
            f"{listing(names, 10)}. Name them with --scores, in that order."
        )
    unseen = [names[column] for column in sorted(set(range(len(names))) - set(order))]
    if unseen := unseen + _new_score_columns(inputs, record):
        warnings.append(
            f"The offsets have never seen {listing(unseen, 10)}, which is ignored. If it scores a "
            "new class, that class is never predicted: fit the offsets again."
        )
    if order == list(range(len(names))):
        return values
    values = values[:, order]
    values[:, np.less(order, 0)] = np.nan
    return values


def _new_score_columns(inputs: Inputs, record: Record) -> list[str]:
    """Find columns of a new file that look like class scores, but were not in the fitted file."""
    scores, columns = list(inputs.chosen["scores"]), list(inputs.table.columns)
    if len(scores) < 2:
        return []
    named = {
        plain(name) for names in (*inputs.chosen.values(), record.other_columns) for name in names
    }
    prefix = commonprefix(scores).rstrip("0123456789")  # noqa: RUF071
    prefix = prefix if not prefix[-1:].isalpha() or scores[0][len(prefix) :].isdigit() else ""
    places = [columns.index(name) for name in scores]
    # An offsets file that does not list the fitted columns leaves only their neighbors in doubt.
    near = (
        columns if record.scores or prefix else columns[max(min(places) - 1, 0) : max(places) + 2]
    )
    return [
        name
        for name in near
        if plain(name) not in named and name.startswith(prefix) and _has_fractions(inputs, name)
    ]


def _has_fractions(inputs: Inputs, name: str) -> bool:
    try:
        values = numbers(replace(inputs.table, numeric=set()), [name], inputs.asked)
    except Mistake:
        return False
    return bool((values > np.floor(values)).any())

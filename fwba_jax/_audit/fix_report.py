"""What `fwba fix` prints: the shares before and after, what that cost, and what was assumed."""

import shlex
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fwba_jax._audit.formatting import (
    MOST_ROWS,
    WIDTH,
    Section,
    percent,
    quoted,
    section_text,
    shown,
    signed,
)
from fwba_jax._correction.table.decisions import Outcome, Rows
from fwba_jax._correction.table.run import Fixed
from fwba_jax._inputs.names import listing
from fwba_jax.metrics._intervals import paired_change

_MOST_GROUPS = 200
_LARGE_LOSS = 0.1  # of recall
_NO_LABELS = (
    "With no labels, the prior is your claim, and nothing here can check it. If it is wrong by 10 "
    "points, the predictions have a bias of 10 points, and may lose as much accuracy."
)
_FILES_SHARES = (
    "The fix assumes that this file's shares of the classes are those that the model will meet. If "
    "they are not, as in a balanced or enriched test set, it can cost much accuracy: give the real "
    "ones, as in --prior {example}."
)
_OTHER_SHARES = (
    "These are this file's rows as they are. The corrected shares equal the prior only on rows "
    "whose classes have that prior."
)
_ESTIMATED = (
    "The prior was estimated from these rows' scores, with a 95% interval. That assumes that each "
    "class looks as it did when the offsets were fitted, and that only the shares have moved."
)
_GROUPS = (
    "Each group is predicted at its own rates. That removes what the model adds to the gaps "
    "between groups, and keeps the data's own gaps: it is not demographic parity. Deciding by a "
    "protected attribute, known or inferred, may be unlawful in some uses, such as hiring."
)


class _Rates(NamedTuple):
    """Bias, recall and F1 on the labelled rows, each as an array of [group, class]."""

    bias: np.ndarray
    recall: np.ndarray
    f1: np.ndarray


def report(fixed: Fixed) -> str:
    outcome, outputs = fixed.outcome, fixed.outputs
    labelled = all((rows.judged_weight @ (rows.truth >= 0)) > 0 for rows in outcome.parts)
    wrap = textwrap.TextWrapper(WIDTH, break_on_hyphens=False, break_long_words=False).fill
    blocks = [wrap(shown(f"Warning: {warning}")) for warning in outcome.warnings]
    notes = [*fixed.notes, *[_OTHER_SHARES] * (labelled and fixed.fitted and fixed.prior_given)]
    blocks.append(section_text(_shares_section(outcome, labelled, notes)))
    if labelled and outcome.parts[0].groups:
        blocks.append(section_text(_groups_section(outcome), most_rows=_MOST_GROUPS))
    columns = f"column{'s' * (len(fixed.new_columns) > 1)} {listing(fixed.new_columns, 3)}"
    said = [
        *_findings(fixed, labelled),
        f"Wrote {outputs.out}, with the {columns}, and {outputs.beside}.",
    ]
    return "\n\n".join([*blocks, "\n".join(map(wrap, map(shown, said)))])


def _findings(fixed: Fixed, labelled: bool) -> Iterator[str]:
    outcome, correction = fixed.outcome, fixed.outcome.correction
    yield f"The scores were read as {outcome.kind}."
    if labelled:
        at_prior = ", at the prior that you gave" * fixed.prior_given
        how = f" That is cross-validated{at_prior}." * fixed.fitted
        yield (_labels_change if correction.per_label else _accuracy_change)(outcome) + how
        yield from _recall_loss(outcome)
    if fixed.fitted and not labelled:
        yield _NO_LABELS
    elif fixed.fitted and not fixed.prior_given:
        is_pair = len(correction.classes) == 2 and not correction.per_label
        example = (
            shlex.quote(f"{correction.classes[1]}=0.05") if is_pair else "CLASS=SHARE for each"
        )
        yield _FILES_SHARES.format(example=example)
    elif fixed.prior_given and not fixed.fitted:
        yield _ESTIMATED
    if correction.groups:
        yield _GROUPS


def _accuracy_change(outcome: Outcome) -> str:
    (rows,) = outcome.parts
    known = (rows.truth >= 0) & (rows.judged_weight > 0)
    was, now = ((chosen == rows.truth)[known] for chosen in (rows.before, rows.judged))
    weight, units = rows.judged_weight[known], None if rows.units is None else rows.units[known]
    before, after = (percent(np.average(right, weights=weight)) for right in (was, now))
    gain = signed(*paired_change(now, was, weight, units=units))
    return f"Accuracy goes from {before} to {after}: {gain} points, at 95%."


def _labels_change(outcome: Outcome) -> str:
    """Say how a multi-label correction changes the labels' total bias and their mean F1."""
    was, now = _before_and_after(outcome)
    before, after = (100 * np.abs(rates.bias).sum() for rates in (was, now))
    return (
        f"The sizes of the labels' biases add up to {before:.1f} points before, and {after:.1f} "
        f"after. Macro F1 goes from {_percents(_mean(was.f1), _mean(now.f1))}."
    )


def _recall_loss(outcome: Outcome) -> Iterator[str]:
    """Yield a warning sentence if the correction costs a rare class much of its recall."""
    correction = outcome.correction
    was, now = (each.recall[0] for each in _before_and_after(outcome))
    is_rare = correction.prior < 0.5 / (2 if correction.per_label else len(correction.classes))
    lost = np.nan_to_num(was - now) * is_rare
    if lost[worst := lost.argmax()] >= _LARGE_LOSS:
        yield (
            f"The recall of {quoted(correction.classes[worst])} falls from {percent(was[worst])} "
            f"to {percent(now[worst])}. If the model over-predicts it on purpose, as a screening "
            "test does, keep the model's own predictions."
        )


def _shares_section(outcome: Outcome, labelled: bool, notes: list[str]) -> Section:
    correction, several = outcome.correction, bool(outcome.correction.per_label)

    def shares(rows: Rows, chosen: np.ndarray) -> np.ndarray:
        found = np.bincount(chosen, rows.weight, 2 if several else len(correction.classes))
        return (found / found.sum())[several:]

    was = np.concatenate([shares(rows, rows.before) for rows in outcome.parts])
    now = np.concatenate([shares(rows, rows.after) for rows in outcome.parts])
    intervals: Any = correction.prior_interval
    intervals = [None] * len(was) if intervals is None else map(tuple, intervals)
    columns = {
        "label" if several else "class": list(map(shown, correction.classes)),
        "prior": list(map(percent, correction.prior, intervals)),
        "predicted": list(map(percent, was)),
        "corrected": list(map(percent, now)),
        "offset": [f"{offset:+z.3f}" for offset in correction.offsets],
    }
    if labelled:
        recalls = (each.recall[0] for each in _before_and_after(outcome))
        columns["recall"] = list(map(_percents, *recalls))
    rows, paragraphs = list(zip(*columns.values(), strict=True)), list(map(shown, notes))
    if len(rows) > MOST_ROWS:
        rows = [rows[place] for place in np.argsort(-np.abs(now - was), stable=True)]
        paragraphs.append("Those that change most come first.")
    what = "labels' rates in" if several else "classes' shares of"
    count = max(len(each.after) for each in outcome.parts)
    return Section(f"The {what} {count:,} rows", paragraphs, list(columns), rows)


def _groups_section(outcome: Outcome) -> Section:
    correction, groups = outcome.correction, outcome.parts[0].groups
    assert groups is not None
    bias, recall, _ = zip(*_before_and_after(outcome, by_group=True), strict=True)
    sizes = np.bincount(groups.codes[groups.codes >= 0], minlength=len(groups.names))
    columns = {"group": list(map(shown, groups.names)), "rows": [f"{size:,}" for size in sizes]}
    if len(correction.classes) == 2 and not correction.per_label:
        said = f"The bias is toward {quoted(correction.classes[1])}, in points."
        columns["bias"] = list(map(_points, *(each[:, 1] for each in bias)))
        for code in (1, 0):
            recalls = (each[:, code] for each in recall)
            columns[f"recall of {shown(correction.classes[code])}"] = list(map(_percents, *recalls))
    else:
        said = "The bias is the total over all classes, in points; the recall is their mean."
        halves = 1 if correction.per_label else 2  # one class's gain is another's loss
        totals = map(_points, *(np.abs(each).sum(axis=1) / halves for each in bias))
        columns["bias"] = [text.replace("+", "") for text in totals]
        columns["recall"] = list(map(_percents, *(map(_mean, each) for each in recall)))
    rows = list(zip(*columns.values(), strict=True))
    return Section("Each group, before and after", [said], list(columns), rows)


def _before_and_after(outcome: Outcome, *, by_group: bool = False) -> tuple[_Rates, _Rates]:
    """Compute bias, recall and F1 per class (or label), before and after the correction."""
    several = bool(outcome.correction.per_label)
    classes = 2 if several else len(outcome.correction.classes)

    def joined(which: str) -> _Rates:
        each = [_rates(rows, getattr(rows, which), classes, by_group) for rows in outcome.parts]
        return _Rates(*np.concatenate([rates[..., several:] for rates in each], axis=-1))

    return joined("before"), joined("judged")


def _rates(rows: Rows, chosen: np.ndarray, classes: int, by_group: bool) -> np.ndarray:
    """Stack the bias, recall and F1 of the predictions `chosen`, by group and class, or NaN."""
    groups = rows.groups if by_group else None
    group, count = (groups.codes, len(groups.names)) if groups else (0 * chosen, 1)
    known, weight = (rows.truth >= 0) & (group >= 0), rows.judged_weight

    def total(codes: np.ndarray, weight: np.ndarray) -> np.ndarray:
        cells = (group * classes + codes)[known]
        return np.bincount(cells, weight[known], count * classes).reshape(count, classes)

    true, said = total(rows.truth, weight), total(chosen, weight)
    right = total(chosen, weight * (chosen == rows.truth))
    with np.errstate(invalid="ignore"):
        bias = (said - true) / true.sum(axis=1, keepdims=True)
        return np.array([bias, right / true, 2 * right / (true + said)])


def _mean(rates: np.ndarray) -> float:
    defined = rates[~np.isnan(rates)]
    return defined.mean() if len(defined) else np.nan


def _percents(was: float, now: float) -> str:
    return "undefined" if np.isnan(was) else f"{percent(was)} to {percent(now)}"


def _points(was: float, now: float) -> str:
    return "undefined" if np.isnan(was) else f"{signed(was)} to {signed(now)}"

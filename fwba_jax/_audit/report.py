"""An audit as its user holds it, and its report: as text, as JSON, or as one HTML page."""

import base64
import html
import json
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

from fwba_jax._audit.findings import Amplification, Findings, Flag, Rates
from fwba_jax._audit.formatting import (
    MOST_ROWS,
    WIDTH,
    Section,
    percent,
    points,
    quoted,
    section_text,
    shown,
    signed,
)
from fwba_jax._audit.verdict import headline
from fwba_jax._inputs.checks import Caution, look_up, shorten
from fwba_jax._io.files import write_atomically
from fwba_jax.metrics._table import LEVEL

FORMAT = 1

_EFFECTS = {
    "amplifies": "The predictions are more lopsided than the data.",
    "attenuates": "The model leans toward a rarer class.",
}
_CAUSES = {
    "offset": (
        "The features' means are not zero, so they push every score one way, and the model's "
        "intercept is too small to cancel that."
    ),
    "prior": "The classes are unequal, and when in doubt it pays to guess a commoner one.",
    "prior-shift": "The model was trained on other shares of the classes than these rows have.",
    "class-weight": "The model was trained to favor some classes.",
    "threshold": "The predictions do not simply follow the best score: a threshold was moved.",
    "miscalibration": "The scores are miscalibrated, so the best score is not the likeliest class.",
    "no-skill": "The model has no skill.",
    "swapped-labels": "The predictions fit the true classes better under other names.",
    "unexplained": "The evidence does not name a cause.",
}
_FIXES = {
    "parity": "Parity drops the weakest features until each class is supported by equally many.",
    "experts": "Experts keeps only the strongest features for each class.",
    "debiased": (
        "Debiased trains the model again on several folds of its data, averages those fits, and "
        "sets the threshold on held-out rows."
    ),
    "match-prior": "Match-prior keeps the model, and adds a number to each class's score.",
    "match-groups": (
        "Match-groups keeps the model, and adds a number to each class's score that differs from "
        "group to group."
    ),
}
_TERMS = (
    "Biases are in percentage points: a point is one row in a hundred. Ranges in brackets are "
    "95% intervals."
)
_RATE_COLUMNS = "in the data", "predicted", "bias, points"


class Audit(Findings):
    """The result of `audit` or `audit_predictions`. Print it, show it in a notebook, or `save` it.

    Signed figures are toward the `positive` class. docs/reference/audit.md describes every field.
    """

    def to_dict(self) -> dict[str, Any]:
        """Return the audit's fields as a dict of plain values, with the advice as one text."""
        last = [f"{purpose}: {line}" for purpose, line in self.commands]
        return {"format": FORMAT, **asdict(self), "advice": " ".join([*self.advice, *last])}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, default=str, allow_nan=False)

    def to_html(self) -> str:
        """Return the audit's report as one HTML page, with its plots embedded."""
        return page([self])

    def save(self, path: str | Path) -> None:
        """Save the audit as JSON or an HTML report, by the suffix `.json` or `.html` of `path`."""
        path, writers = Path(path), {".json": self.to_json, ".html": self.to_html}
        content = look_up("file type", path.suffix.lower(), writers)()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)

    def without_verdict(self, reason: str) -> Self:
        """Copy the audit with its measurements, and with `reason` in place of its conclusions."""
        conclusions = "significant", "cause", "evidence", "recommendation", "command"
        blank: dict[str, Any] = dict.fromkeys(conclusions)
        return replace(self, no_verdict=reason, advice=[shown(reason)], flags=[], fixes=[], **blank)

    def __repr__(self) -> str:
        opening = [*_cautions(self), f"{headline(self)} {self.advice[0]}", *self.advice[1:]]
        blocks = [textwrap.fill(each, WIDTH, break_on_hyphens=False) for each in opening]
        # Each is on one line, so that it can be pasted.
        blocks += [f"{purpose}:\n  {shown(line)}" for purpose, line in self.commands]
        return "\n\n".join([*blocks, *map(section_text, _sections(self))])

    def _repr_html_(self) -> str:
        """Show the report in a notebook, in an iframe so that their styles stay apart."""
        style = "width: 100%; height: 40em; border: 0"
        return f'<iframe sandbox srcdoc="{html.escape(self.to_html())}" style="{style}"></iframe>'


def page(audits: Iterable[Findings], **about: Any) -> str:
    """Render audits as one HTML page.

    A command adds the `file` that it read, any `comparison`, the result of its `gate` in words,
    and whether that `has_failed`.
    """
    import jinja2

    from figures._audit import plot  # matplotlib is slow to import

    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    templates.filters.update(shown=shown, png=lambda bars: base64.b64encode(plot(bars)).decode())
    templates.globals.update(cautions=_cautions, headline=headline, sections=_sections)
    template = templates.get_template("page.html")
    return template.render(audits=audits, most_rows=MOST_ROWS, **about)


def _cautions(audit: Findings) -> list[str]:
    """Sentences on what was merged, dropped or assumed in reading the input."""
    found = [shorten(shown(note), 1000) for note in audit.notes if isinstance(note, Caution)]
    lacking = {name: count for name, count in audit.missing.items() if count}
    if audit.rows_left_out:
        counts = [f"{n:,} with no {name}" for name, n in lacking.items() if "group" not in name]
        found.append(
            f"Rows left out: {audit.rows_left_out:,} ({', '.join(counts) or 'no weight'})."
        )
    if "group" in lacking:
        found.append(f"Rows with no group count only in the overall figures: {lacking['group']:,}.")
    return found


def _sections(audit: Findings) -> list[Section]:
    """Build the body of the report: a section for each question that the audit can answer."""
    found = [] if audit.no_verdict else [make(audit) for make in (_size, _flags, _groups, _cause)]
    if audit.cause == "offset" and audit.offset is not None:
        found.append(_features(audit))
    if audit.fixes:
        found += [_fixes(audit), _fix_by_group(audit)]
    found.append(Section("Notes", [shown(n) for n in audit.notes if not isinstance(n, Caution)]))
    return [each for each in found if each.paragraphs or each.rows]


def _name(audit: Findings, by: str | None, label: object) -> str:
    """Format a class or group name, prefixed by its column `by` if there are several columns."""
    several = by and len(audit.amplification) > 1 and " & " not in by
    return shown(f"{by}: {label}" if several else label)


def _rate_cells(rates: Rates | Flag) -> tuple[str, str, str]:
    bias = signed(rates.bias, rates.bias_interval)
    return percent(rates.prior), percent(rates.predicted_rate), bias


def _table_and_chart(audit: Findings, rates: Sequence[Rates], axis: str) -> dict[str, Any]:
    """Build table rows and a bar chart of class or group biases; of over ten, largest first."""
    if len(rates) > 10:
        rates = sorted(rates, key=lambda r: (" & " in str(r.by), str(r.by), -abs(r.bias or 0)))
    named = [(_name(audit, r.by, r.label), r) for r in rates]
    bars = [(name, r.bias, r.bias_interval) for name, r in named if r.bias is not None]
    rows = [(name, f"{r.rows:,}", *_rate_cells(r), percent(r.recall)) for name, r in named]
    return {"rows": rows, "panels": [(bars, axis, 100)] if bars else []}


def _size(audit: Findings) -> Section:
    kind = "label" if audit.multilabel else "class"
    meaning = (
        "that many predictions in a hundred would have to change for each class to be predicted "
        "as often as it occurs"
    )
    meaning = "the sum of the labels' biases, without their signs" if audit.multilabel else meaning
    size = f"Over {audit.rows:,} rows, the total bias is {points(audit.total_bias)}: {meaning}."
    if audit.is_binary and audit.effect and audit.overall_flags:
        size += f" {_EFFECTS[audit.effect]}"
    test = (
        f"Taking every {kind}{' and group' * bool(audit.groups)} into account, the bias "
        f"{'is' if audit.significant else 'is not'} beyond chance ({_chance(audit.p_value)})."
    )
    if audit.units:
        test += f" The evidence is that of {audit.units:,} units, since a unit's rows go together."
    accuracy = f"Accuracy{', over every row and label,' * audit.multilabel} is"
    return Section(
        "How large is it?",
        [_TERMS, size, test, f"{accuracy} {percent(audit.accuracy, audit.accuracy_interval)}."],
        (kind, "rows", *_RATE_COLUMNS, "recall"),
        background=(
            f"Bias here is how often the model predicts a {kind}, minus how often it occurs. "
            f"Recall is the share of a {kind}'s rows that the model finds."
        ),
        **_table_and_chart(audit, audit.classes, "predicted minus actual share (points)"),
    )


def _chance(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def _flags(audit: Findings) -> Section:
    rows = [
        (shown(f.label), _name(audit, f.by, f.group) if f.by else "all rows", *_rate_cells(f))
        for f in map(audit.toward_positive, audit.flags)
        if audit.groups
    ]
    background = (
        "Of many groups, one will look biased by luck. These ranges are widened to allow for that, "
        "and the worst finding comes first."
    )
    header = "label" if audit.multilabel else "class", "among", *_RATE_COLUMNS
    return Section("Where is it beyond chance?", [], header, rows, background)


def _groups(audit: Findings) -> Section:
    positive = quoted(audit.positive)
    return Section(
        "Does it differ by group?",
        [_compare_groups(audit, each) for each in audit.amplification],
        ("group", "rows", f"{positive} in the data", *_RATE_COLUMNS[1:], "recall"),
        background=(
            "A model widens or narrows a gap between groups only if its bias differs between them."
        ),
        **_table_and_chart(audit, audit.groups, f"bias toward {positive} (points)"),
    )


def _compare_groups(audit: Findings, each: Amplification) -> str:
    """Say whether a column's groups differ in bias, and give its metrics of amplification."""
    count = len(audit.amplification)
    chance = min(each.p_value * count, 1)
    text = f"By {shown(each.by)}, the groups' biases" if count > 1 else "The groups' biases"
    if chance < LEVEL:
        text += f" differ ({_chance(chance)})."
    else:
        text += (
            f" do not clearly differ ({_chance(chance)}). So no gap between groups is shown to "
            "have grown, even if a published metric is above zero."
        )
    if each.a_to_t is not None:
        text += (
            " The published metric A to T (see the notes) is "
            f"{signed(each.a_to_t, each.a_to_t_interval)} points."
        )
    if each.t_to_a is not None:
        text += (
            " Its counterpart for the predicted groups, T to A, is "
            f"{signed(each.t_to_a, each.t_to_a_interval)}."
        )
    return text


def _cause(audit: Findings) -> Section:
    paragraphs = [f"{_CAUSES[audit.cause]} {shown(audit.evidence)}"] if audit.cause else []
    if audit.cause == "prior" and audit.bayes_bias is not None:
        paragraphs.append(
            f"Theory gives the most accurate classifier a bias toward {quoted(audit.positive)} of "
            f"{signed(audit.bayes_bias, audit.bayes_bias_interval)} points. "
            f"{audit.bayes_assumption}"
        )
    background = "A model gives each class a score, and usually predicts the one with the best."
    return Section("Why?", paragraphs, background=background)


def _features(audit: Findings) -> Section:
    bars = [(shown(c.feature), c.offset, c.offset_interval) for c in audit.contributions]
    return Section(
        "Which features push it?",
        [
            f"{percent(audit.asymmetry)} of the weights support {quoted(audit.positive)}. The "
            f"offset toward it is {signed(audit.offset, audit.offset_interval, 1)} standard "
            "deviations of the score. These features contribute most; the intercept and any other "
            "features make up the rest."
        ],
        ("feature", "part of the offset"),
        [(name, signed(offset, interval, 1)) for name, offset, interval in bars],
        "The offset is the score of a row midway between the classes; with classes of equal "
        "size it should be zero. Each feature that is not zero there adds to it, and the model's "
        "intercept has to cancel them all. Training often stops before it has.",
        [(bars, f"offset toward {quoted(audit.positive)} (standard deviations)", 1)] * bool(bars),
    )


def _fixes(audit: Findings) -> Section:
    measures = "Recall, precision and F1" if audit.multilabel else "Recall and precision"
    mean = f"the mean over {'labels' if audit.multilabel else 'classes'}"
    whose = mean if audit.recall_of is None else f"those of {quoted(audit.recall_of)}"
    paragraphs = [*(_FIXES[f.mitigation] for f in audit.fixes[1:]), f"{measures} are {whose}."]
    if audit.target_prior and any(fix.mitigation == "debiased" for fix in audit.fixes):
        paragraphs.append(
            "The fix debiased was aimed at these rows' class shares. It saw nothing else of "
            "these rows."
        )
    if audit.fixes[0].groups:
        paragraphs.append('"In groups" is the size of the bias in a group, averaged over the rows.')
    rows, biases, gains = [], list[Any](), []
    for fix in audit.fixes:
        name, gain = fix.mitigation, (fix.accuracy_change, fix.accuracy_change_interval)
        row = {"fix": name}
        if audit.is_binary:
            row["bias, points"] = signed(fix.bias, fix.bias_interval)
            biases.append((name, fix.bias, fix.bias_interval))
        else:
            row["total bias"] = f"{100 * fix.total_variation:.1f}"
            biases.append((name, fix.total_variation, None))
        if fix.groups:
            row["in groups"] = f"{100 * (fix.group_bias or 0):.1f}"
        row["accuracy"] = percent(fix.accuracy)
        row["accuracy gained, points"] = "" if name == "none" else signed(*gain)
        row["recall"], row["precision"] = percent(fix.recall), percent(fix.precision)
        if audit.multilabel:
            row["F1"] = percent(fix.f1)
        rows.append(list(row.values()))
        gains.append((name, *gain))
    axis = f"bias toward {quoted(audit.positive)}" if audit.is_binary else "total bias"
    return Section(
        "What would each fix do?",
        paragraphs,
        list(row),
        rows,
        "Recall is the share of a class's rows that are found, and precision the share of its "
        "predictions that are right. Each fix is measured on rows that it was not fitted to. The "
        "same rows decide whether it is recommended, so confirm a close result on new data.",
        [(biases, f"{axis} (points)", 100), (gains, "change in accuracy (points)", 100)],
    )


def _fix_by_group(audit: Findings) -> Section:
    """Tabulate each group's bias and recall under the recommended fix, or else the last one."""
    none, *fixes = audit.fixes
    fix = next((fix for fix in fixes if fix.mitigation == audit.recommendation), fixes[-1])
    pairs = sorted(zip(none.groups, fix.groups, strict=True), key=lambda pair: -abs(pair[0].bias))
    rows = [
        (
            shown(was.label),
            signed(was.bias),
            signed(now.bias),
            percent(was.recall),
            percent(now.recall),
        )
        for was, now in pairs
    ]
    bias = f"bias toward {quoted(audit.positive)}" if audit.is_binary else "total bias"
    recall = f"recall of {quoted(audit.recall_of)}" if audit.is_binary else "mean recall"
    header = "group", bias, "after", recall, "after"
    return Section(f"What would {fix.mitigation} change for each group?", [], header, rows)

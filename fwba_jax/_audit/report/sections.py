"""The body of an audit's report: a section for each question that it answers."""

from collections.abc import Iterator, Sequence
from typing import Any

from fwba_jax._audit.findings import Amplification, Findings, Flag, Rates
from fwba_jax._audit.formatting import Section, percent, quoted, shown, signed
from fwba_jax._audit.intervals import LEVEL
from fwba_jax._audit.report.fix_sections import fix_sections
from fwba_jax._inputs.checks import Caution

_EFFECTS = {
    "amplifies": "The predictions are more lopsided than the data.",
    "attenuates": "The model leans toward a rarer class.",
}
_CAUSES = {
    "offset": "The features push every score one way, and the intercept does not cancel it.",
    "prior": "The classes are unequal, and when in doubt it pays to guess a commoner one.",
    "prior-shift": "The model was trained on other shares of the classes than these rows have.",
    "class-weight": "The model was trained to favor some classes.",
    "threshold": "The predictions do not simply follow the best score: a threshold was moved.",
    "miscalibration": "The scores are miscalibrated, so the best score is not the likeliest class.",
    "no-skill": "The model has no skill.",
    "swapped-labels": "The predictions fit the true classes better under other names.",
    "unexplained": "The evidence does not name a cause.",
}
_RARE_LABELS = (
    "A rare label is seldom more likely than not, so a cut at one half gives it too seldom."
)
_TERMS = "A point is one row in a hundred. Ranges in brackets are 95% intervals."
_RATE_COLUMNS = "in the data", "predicted", "bias, points"


def sections(audit: Findings) -> list[Section]:
    """Build the body of an audit's report, leaving out the sections that would be empty."""
    notes = Section("Notes", [shown(n) for n in audit.notes if not isinstance(n, Caution)])
    found = [make(audit) for make in (_size, _flags, _groups, _cause, _features)]
    found = [] if audit.no_verdict else [*found, *fix_sections(audit)]
    return [each for each in (*found, notes) if each and (each.paragraphs or each.rows)]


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
    kind, total = "label" if audit.multilabel else "class", f"{100 * audit.total_bias:.1f}"
    if audit.is_binary:
        size = (
            f"{quoted(audit.positive)} is {percent(audit.prior)} of the {audit.rows:,} rows and "
            f"{percent(audit.predicted_rate)} of the predictions: a bias of "
            f"{signed(audit.bias, audit.bias_interval)} points."
        )
        if audit.effect and audit.overall_flags:
            size += f" {_EFFECTS[audit.effect]}"
    elif audit.multilabel:
        has = sum(rates.prior or 0 for rates in audit.classes)
        gets = sum(rates.predicted_rate or 0 for rates in audit.classes)
        size = (
            f"On average the {audit.rows:,} rows have {has:.2f} labels, and are given {gets:.2f}. "
            f"The total bias, which is the sum of each label's size, is {total} points."
        )
    else:
        size = (
            f"The total bias is {total} points: that many in a hundred of the {audit.rows:,} "
            "predictions would have to change for every class to get its share."
        )
    scope = f"every {kind}{' and group' * bool(audit.groups)}"
    test = f"the bias {'is' if audit.significant else 'is not'} beyond chance"
    test = f"Taking {scope} into account, {test} ({_chance(audit.p_value)})."
    if audit.units:
        test += f" The evidence is that of {audit.units:,} units, since a unit's rows go together."
    accuracy = f"Accuracy{', over every row and label,' * audit.multilabel} is"
    return Section(
        "How large is it?",
        [_TERMS, size, test, f"{accuracy} {percent(audit.accuracy, audit.accuracy_interval)}."],
        (kind, "rows", *_RATE_COLUMNS, "recall"),
        background=f"Bias here is how often the model predicts a {kind}, less how often it occurs. "
        f"Recall is the share of a {kind}'s rows that the model finds.",
        **_table_and_chart(audit, audit.classes, "predicted less actual share (points)"),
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
    said = [" ".join(_compare_groups(audit, each)) for each in audit.amplification]
    if any(each.a_to_t is not None for each in audit.amplification):
        said.append("A to T can differ from zero even if every group has the same bias.")
    return Section(
        "Does it differ by group?",
        list(filter(None, said)),
        ("group", "rows", f"{positive} in the data", *_RATE_COLUMNS[1:], "recall"),
        background="A gap between groups grows or shrinks only if their biases differ. A to T "
        "(Wang and Russakovsky 2021) is a class's mean bias in the groups, with its sign reversed "
        "in those where the class is rarer than usual.",
        **_table_and_chart(audit, audit.groups, f"bias toward {positive} (points)"),
    )


def _compare_groups(audit: Findings, each: Amplification) -> Iterator[str]:
    """Yield sentences on whether a column's groups differ in bias, and on bias amplification."""
    own = [r for r in audit.groups if r.by == each.by and r.bias is not None]
    if each.p_value is not None and len(own) > 1:
        groups = f"By {shown(each.by)}, the" if len(audit.amplification) > 1 else "The"
        differ = each.p_value * len(audit.amplification) < LEVEL
        chance = _chance(min(each.p_value * len(audit.amplification), 1))
        yield f"{groups} groups' biases {'do not clearly ' * (not differ)}differ ({chance})."
        if not differ:
            yield "So no gap between groups is shown to have grown."
        elif len(own) == 2 and audit.is_binary:
            low, high = sorted(own, key=lambda rates: rates.prior or 0)
            was, now = (high.prior or 0) - (low.prior or 0), (high.bias or 0) - (low.bias or 0)
            yield (
                f"The rate of {quoted(audit.positive)} for {quoted(high.label)}, less that for "
                f"{quoted(low.label)}, is {signed(was)} points in the data and {signed(was + now)} "
                "in the predictions."
            )
    if each.a_to_t is not None:
        yield f"The published metric A to T is {signed(each.a_to_t, each.a_to_t_interval)} points."
    if each.t_to_a is not None:
        yield f"T to A, for the predicted groups, is {signed(each.t_to_a, each.t_to_a_interval)}."


def _cause(audit: Findings) -> Section:
    cause = (
        _RARE_LABELS
        if audit.multilabel and audit.cause == "prior"
        else _CAUSES.get(str(audit.cause))
    )
    paragraphs = [f"{cause} {shown(audit.evidence or '')}"] if cause else []
    if audit.cause == "prior" and audit.bayes_bias is not None:
        paragraphs.append(
            f"Theory gives the most accurate classifier a bias toward {quoted(audit.positive)} of "
            f"{signed(audit.bayes_bias, audit.bayes_bias_interval)} points. "
            f"{audit.bayes_assumption}"
        )
    background = "A model gives each class a score, and usually predicts the one with the best."
    return Section("Why?", paragraphs, background=background)


def _features(audit: Findings) -> Section | None:
    if audit.cause != "offset" or audit.offset is None:
        return None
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

"""The body of an audit's report: a section for each question that it answers."""

from collections.abc import Sequence
from typing import Any

from fwba_jax._audit.findings import Findings, Flag, Rates
from fwba_jax._audit.formatting import Section, percent, quoted, shown, signed
from fwba_jax._audit.verdict import total_bias
from fwba_jax._inputs.notes import Caution

_EFFECTS = {
    "amplifies": "The predictions are more lopsided than the data.",
    "attenuates": "The model leans toward a rarer class.",
}
_CAUSES = {
    "offset": "The features push every score one way, and the intercept does not cancel it.",
    "prior": "The classes are unequal, and when in doubt it pays to guess a commoner one.",
    "prior-shift": "The model was trained on other shares of the classes than these rows have.",
    "class-weight": "The model was told to favor some classes.",
    "threshold": "The predictions do not simply follow the best score: a threshold was moved.",
    "no-skill": "The model has no skill.",
    "swapped-labels": "The predictions fit the true classes better under other names.",
    "unexplained": "The evidence does not name a cause.",
}
_FIXES = {
    "parity": "Parity drops the weakest features of the side that has more.",
    "experts": "Experts keeps only the strongest features of each side.",
    "debiased": "Debiased trains the model again on parts of its data, averages, and resets the "
    "threshold.",
    "match-prior": "Match-prior keeps the model, and adds a number to each class's score.",
}
_RATE_COLUMNS = "in the data", "predicted", "bias, points"


def sections(audit: Findings) -> list[Section]:
    """The sections that have something to say of this audit."""
    notes = Section("Notes", [shown(n) for n in audit.notes if not isinstance(n, Caution)])
    found = [make(audit) for make in (_size, _flags, _groups, _cause, _features, _fixes)]
    return [each for each in (*found, notes) if each and (each.paragraphs or each.rows)]


def _name(audit: Findings, by: str | None, label: object) -> str:
    """A class or group. Where there are several group columns, a group's column is named too."""
    several = by and len(audit.amplification) > 1 and " & " not in by
    return shown(f"{by}: {label}" if several else label)


def _rate_cells(rates: Rates | Flag) -> tuple[str, str, str]:
    bias = signed(rates.bias, rates.bias_interval)
    return percent(rates.prior), percent(rates.predicted_rate), bias


def _table_and_chart(audit: Findings, rates: Sequence[Rates], axis: str) -> dict[str, Any]:
    """A section's `rows` and `panels`. Of over ten, each grouping's largest biases come first."""
    if len(rates) > 10:
        rates = sorted(rates, key=lambda r: (" & " in str(r.by), str(r.by), -abs(r.bias or 0)))
    named = [(_name(audit, r.by, r.label), r) for r in rates]
    bars = [(name, r.bias, r.bias_interval) for name, r in named if r.bias is not None]
    rows = [(name, f"{r.rows:,}", *_rate_cells(r)) for name, r in named]
    return {"rows": rows, "panels": [(bars, axis, 100)] if bars else []}


def _size(audit: Findings) -> Section:
    if len(audit.classes) == 2:
        size = (
            f"{quoted(audit.positive)} is {percent(audit.prior)} of the {audit.rows:,} rows and "
            f"{percent(audit.predicted_rate)} of the predictions: a bias of "
            f"{signed(audit.bias, audit.bias_interval)} points."
        )
        if audit.effect and audit.overall_flags:
            size += f" {_EFFECTS[audit.effect]}"
    else:
        size = (
            f"The total bias is {100 * total_bias(audit):.1f} points: that many in a hundred of "
            f"the {audit.rows:,} predictions would have to change for every class to get its share."
        )
    scope = "every class and group" if audit.groups else "every class"
    chance = "p < 0.001" if audit.p_value < 0.001 else f"p = {audit.p_value:.3f}"
    test = f"the bias {'is' if audit.significant else 'is not'} beyond chance ({chance})"
    accuracy = percent(audit.accuracy, audit.accuracy_interval)
    return Section(
        "How large is it?",
        [size, f"Taking {scope} into account, {test}.", f"Accuracy is {accuracy}."],
        ("class", "rows", *_RATE_COLUMNS),
        background="Bias here is how often the model predicts a class, less how often the class "
        "occurs. A point is one row in a hundred. Ranges in brackets are 95% intervals.",
        **_table_and_chart(audit, audit.classes, "predicted less actual share (points)"),
    )


def _flags(audit: Findings) -> Section:
    rows = [
        (shown(f.label), _name(audit, f.by, f.group) if f.by else "all rows", *_rate_cells(f))
        for f in audit.flags
        if audit.groups
    ]
    background = (
        "Of many groups, one will look biased by luck. These ranges are widened to allow for that, "
        "and the worst finding comes first."
    )
    header = "class", "among", *_RATE_COLUMNS
    return Section("Where is it beyond chance?", [], header, rows, background)


def _groups(audit: Findings) -> Section:
    said, positive = [], quoted(audit.positive)
    for each in audit.amplification:
        by = f" by {shown(each.by)}" * (len(audit.amplification) > 1)
        if each.a_to_t is not None:
            size = signed(each.a_to_t, each.a_to_t_interval)
            said.append(f"Groups{by}: their links to classes are exaggerated by {size} points.")
        if each.t_to_a is not None:
            size = signed(each.t_to_a, each.t_to_a_interval)
            said.append(f"In the predicted groups, those links are exaggerated by {size}.")
    return Section(
        "Does it differ by group?",
        said,
        ("group", "rows", f"{positive} in the data", *_RATE_COLUMNS[1:]),
        background="A class is linked to a group if it is commoner there than elsewhere. The model "
        "exaggerates the link if it predicts the class for that group still more often; a "
        "negative figure means that it plays the link down.",
        **_table_and_chart(audit, audit.groups, f"bias toward {positive} (points)"),
    )


def _cause(audit: Findings) -> Section:
    paragraphs = [f"{_CAUSES[audit.cause]} {shown(audit.evidence or '')}"] if audit.cause else []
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


def _fixes(audit: Findings) -> Section | None:
    if not audit.fixes:
        return None
    two, whose = len(audit.classes) == 2, audit.recall_of
    whose = "the mean over classes" if whose is None else f"those of {quoted(whose)}"
    paragraphs = [f"Recall and precision are {whose}."]
    if audit.target_prior and any(fix.mitigation == "debiased" for fix in audit.fixes):
        paragraphs.append("Debiased was told the classes' shares in these rows, and nothing else.")
    rows, biases, gains = [], [], []
    for fix in audit.fixes:
        name, gain = fix.mitigation, (fix.accuracy_change, fix.accuracy_change_interval)
        bias = (fix.bias, fix.bias_interval) if two else (fix.total_variation, None)
        size = signed(*bias) if two else f"{100 * fix.total_variation:.1f}"
        accuracy = percent(fix.accuracy), signed(*gain) * (name != "none")
        rows.append((name, size, *accuracy, percent(fix.recall), percent(fix.precision)))
        biases.append((name, *bias))
        gains.append((name, *gain))
    axis = f"bias toward {quoted(audit.positive)}" if two else "total bias"
    columns = "accuracy", "its change, points", "recall", "precision"
    return Section(
        "What would each fix do?",
        paragraphs,
        ("fix", "bias, points" if two else "total bias", *columns),
        rows,
        " ".join(_FIXES[fix.mitigation] for fix in audit.fixes[1:])
        + " Recall is the share of a class's rows that are found, and precision the share of its "
        "predictions that are right. Each fix is measured on rows that it was not fitted to. The "
        "same rows decide whether it is recommended, so confirm a close result on new data.",
        [(biases, f"{axis} (points)", 100), (gains, "change in accuracy (points)", 100)],
    )

"""The body of an audit's report: its sections, as paragraphs and tables of text."""

from collections.abc import Sequence
from typing import NamedTuple

from fwba_jax._audit.findings import Findings, Rates
from fwba_jax._audit.intervals import Interval
from fwba_jax._audit.wording import percent, quoted, shown, signed, total_bias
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


class Section(NamedTuple):
    name: str
    title: str
    paragraphs: list[str]
    header: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    background: str = ""  # for the page, whose reader may be new to all this


def sections(audit: Findings) -> list[Section]:
    found = (make(audit) for make in (_size, _flags, _groups, _cause, _features, _fixes, _notes))
    return [section for section in found if section.paragraphs or section.rows]


def ranged(share: float | None, interval: Interval | None) -> str:
    if share is None or interval is None:
        return percent(share)
    return f"{share:.1%} ({100 * interval[0]:.1f} to {100 * interval[1]:.1f})"


def group_name(audit: Findings, by: str | None, group: object) -> str:
    several = len(audit.amplification) > 1 and " & " not in str(by)
    return shown(f"{by}: {group}" if several else group)


def in_order(all_rates: Sequence[Rates]) -> list[Rates]:
    """Of many, each grouping's largest biases come first."""
    if len(all_rates) <= 10:
        return list(all_rates)
    return sorted(all_rates, key=lambda r: (" & " in str(r.by), str(r.by), -abs(r.bias or 0)))


def _rate_rows(audit: Findings, all_rates: Sequence[Rates]) -> tuple[tuple[str, ...], ...]:
    return tuple(
        (
            group_name(audit, r.by, r.label) if r.by else shown(r.label),
            f"{r.rows:,}",
            percent(r.prior),
            percent(r.predicted_rate),
            signed(r.bias, r.bias_interval),
        )
        for r in in_order(all_rates)
    )


def _size(audit: Findings) -> Section:
    chance = "p < 0.001" if audit.p_value < 0.001 else f"p = {audit.p_value:.3f}"
    if len(audit.classes) == 2:
        size = (
            f"{quoted(audit.positive)} is {percent(audit.prior)} of the {audit.rows:,} rows and "
            f"{percent(audit.predicted_rate)} of the predictions: a bias of "
            f"{signed(audit.bias, audit.bias_interval)} points."
        )
        if audit.effect and any(flag.by is None for flag in audit.flags):
            size += f" {_EFFECTS[audit.effect]}"
    else:
        total = total_bias(audit)
        size = (
            f"The total bias is {100 * total:.1f} points: that many in a hundred of the "
            f"{audit.rows:,} predictions would have to change for every class to get its share."
        )
    scope = "every class and group" if audit.groups else "every class"
    return Section(
        "classes",
        "How large is it?",
        [
            size,
            f"Taking {scope} into account, the bias {'is' if audit.significant else 'is not'} "
            f"beyond chance ({chance}).",
            f"Accuracy is {ranged(audit.accuracy, audit.accuracy_interval)}.",
        ],
        ("class", "rows", "in the data", "predicted", "bias, points"),
        _rate_rows(audit, audit.classes),
        "Bias here is how often the model predicts a class, less how often the class occurs. "
        "A point is one row in a hundred. Ranges in brackets are 95% intervals.",
    )


def _flags(audit: Findings) -> Section:
    return Section(
        "flags",
        "Where is it beyond chance?",
        [],
        ("class", "among", "in the data", "predicted", "bias, points"),
        tuple(
            (
                shown(flag.label),
                group_name(audit, flag.by, flag.group) if flag.by else "all rows",
                percent(flag.prior),
                percent(flag.predicted_rate),
                signed(flag.bias, flag.bias_interval),
            )
            for flag in audit.flags
            if audit.groups
        ),
        "Of many groups, one will look biased by luck. These ranges are widened to allow for that, "
        "and the worst finding comes first.",
    )


def _groups(audit: Findings) -> Section:
    paragraphs = []
    for each in audit.amplification:
        by = f" by {shown(each.by)}" * (len(audit.amplification) > 1)
        if each.a_to_t is not None:
            size = signed(each.a_to_t, each.a_to_t_interval)
            paragraphs.append(
                f"Groups{by}: their links to classes are exaggerated by {size} points."
            )
        if each.t_to_a is not None:
            size = signed(each.t_to_a, each.t_to_a_interval)
            paragraphs.append(f"In the predicted groups, those links are exaggerated by {size}.")
    return Section(
        "groups",
        "Does it differ by group?",
        paragraphs,
        ("group", "rows", f"{quoted(audit.positive)} in the data", "predicted", "bias, points"),
        _rate_rows(audit, audit.groups),
        "A class is linked to a group if it is commoner there than elsewhere. The model "
        "exaggerates the link if it predicts the class for that group still more often; a "
        "negative figure means that it plays the link down.",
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
    return Section("cause", "Why?", paragraphs, background=background)


def _features(audit: Findings) -> Section:
    if audit.cause != "offset" or audit.offset is None:
        return Section("features", "", [])
    return Section(
        "features",
        "Which features push it?",
        [
            f"{percent(audit.asymmetry)} of the weights support {quoted(audit.positive)}. The "
            f"offset toward it is {signed(audit.offset, audit.offset_interval, 1)} standard "
            "deviations of the score. These features contribute most; the intercept and any other "
            "features make up the rest."
        ],
        ("feature", "part of the offset"),
        tuple(
            (shown(c.feature), signed(c.offset, c.offset_interval, 1)) for c in audit.contributions
        ),
        "The offset is the score of a row midway between the classes; with classes of equal "
        "size it should be zero. Each feature that is not zero there adds to it, and the model's "
        "intercept has to cancel them all. Training often stops before it has.",
    )


def _fixes(audit: Findings) -> Section:
    two = len(audit.classes) == 2
    whose = (
        "the mean over classes"
        if audit.recall_of is None
        else f"those of {quoted(audit.recall_of)}"
    )
    paragraphs = [f"Recall and precision are {whose}."] if audit.fixes else []
    if audit.target_prior and any(fix.mitigation == "debiased" for fix in audit.fixes):
        paragraphs.append("Debiased was told the classes' shares in these rows, and nothing else.")
    return Section(
        "fixes",
        "What would each fix do?",
        paragraphs,
        (
            "fix",
            "bias, points" if two else "total bias",
            "accuracy",
            "its change, points",
            "recall",
            "precision",
        ),
        tuple(
            (
                fix.mitigation,
                signed(fix.bias, fix.bias_interval) if two else f"{100 * fix.total_variation:.1f}",
                percent(fix.accuracy),
                signed(fix.accuracy_change, fix.accuracy_change_interval)
                * (fix.mitigation != "none"),
                percent(fix.recall),
                percent(fix.precision),
            )
            for fix in audit.fixes
        ),
        " ".join(_FIXES[fix.mitigation] for fix in audit.fixes[1:])
        + " Recall is the share of a class's rows that are found, and precision the share of its "
        "predictions that are right. Each fix is measured on rows that it was not fitted to. The "
        "same rows decide whether it is recommended, so confirm a close result on new data.",
    )


def _notes(audit: Findings) -> Section:
    return Section("notes", "Notes", [shown(n) for n in audit.notes if not isinstance(n, Caution)])

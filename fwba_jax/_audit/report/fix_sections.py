"""The sections of a report that show what each fix would do: overall, by group and by label."""

from collections.abc import Sequence

from fwba_jax._audit.findings import Findings, Fix, Outcome
from fwba_jax._audit.formatting import Section, percent, quoted, shown, signed

_FIXES = {
    "parity": "Parity drops the weakest features of the side that has more.",
    "experts": "Experts keeps only the strongest features of each side.",
    "debiased": "Debiased trains the model again on parts of its data, averages, and resets the "
    "threshold.",
    "match-prior": "Match-prior keeps the model, and adds a number to each score.",
    "match-groups": "Match-groups keeps the model, and adds a number to each score in each group.",
}


def fix_sections(audit: Findings) -> list[Section]:
    if not audit.fixes:
        return []
    none, *others = audit.fixes
    found = [_overview(audit)]
    if none.groups:  # the fix for each group, beside the best one for all rows
        common = [fix for fix in others if fix.mitigation != "match-groups"]
        chosen = [fix for fix in common if fix.mitigation == audit.recommendation] or common[-1:]
        shown_fixes = [none, *chosen, *others[len(common) :]]
        size = f"The bias is toward {quoted(audit.positive)}" if audit.is_binary else None
        said = f"{size or 'The bias is the total'}, and recall is {_whose(audit, 'that')}."
        outcomes = [fix.groups for fix in shown_fixes]
        found.append(_before_and_after("group", said, shown_fixes, outcomes, audit.is_binary))
    if audit.multilabel and others:
        said = "Recall is the share of a label's rows that are given it."
        outcomes = [none.classes, others[0].classes]
        found.append(_before_and_after("label", said, [none, others[0]], outcomes, True))
    return found


def _whose(audit: Findings, pronoun: str) -> str:
    mean = f"the mean over {'labels' if audit.multilabel else 'classes'}"
    return mean if audit.recall_of is None else f"{pronoun} of {quoted(audit.recall_of)}"


def _overview(audit: Findings) -> Section:
    two, measures = audit.is_binary, "Recall, precision and F1" if audit.multilabel else None
    paragraphs = [f"{measures or 'Recall and precision'} are {_whose(audit, 'those')}."]
    if audit.target_prior and any(fix.mitigation == "debiased" for fix in audit.fixes):
        paragraphs.append("Debiased was told the classes' shares in these rows, and nothing else.")
    if by_group := audit.fixes[0].group_bias is not None:
        paragraphs.append('"In groups" is the size of the bias in a group, averaged over the rows.')
    rows, biases, gains = [], [], []
    for fix in audit.fixes:
        name, gain = fix.mitigation, (fix.accuracy_change, fix.accuracy_change_interval)
        bias = (fix.bias, fix.bias_interval) if two else (fix.total_variation, None)
        row = [name, signed(*bias) if two else f"{100 * fix.total_variation:.1f}"]
        row += [f"{100 * (fix.group_bias or 0):.1f}"] * by_group
        row += [percent(fix.accuracy), signed(*gain) * (name != "none")]
        row += map(percent, (fix.recall, fix.precision, *[fix.f1] * audit.multilabel))
        rows.append(row)
        biases.append((name, *bias))
        gains.append((name, *gain))
    header = ["fix", "bias, points" if two else "total bias", *["in groups"] * by_group]
    header += ["accuracy", "its change, points", "recall", "precision", *["F1"] * audit.multilabel]
    axis = f"bias toward {quoted(audit.positive)}" if two else "total bias"
    return Section(
        "What would each fix do?",
        paragraphs,
        header,
        rows,
        " ".join(_FIXES[fix.mitigation] for fix in audit.fixes[1:])
        + " Recall is the share of a class's rows that are found, and precision the share of its "
        "predictions that are right. Each fix is measured on rows that it was not fitted to. The "
        "same rows decide whether it is recommended, so confirm a close result on new data.",
        [(biases, f"{axis} (points)", 100), (gains, "change in accuracy (points)", 100)],
    )


def _before_and_after(
    kind: str, said: str, fixes: Sequence[Fix], outcomes: list[Sequence[Outcome]], has_sign: bool
) -> Section:
    """Build a report table with a row per group or label: its bias and recall under each fix."""
    by_row = list(zip(*outcomes, strict=True))
    if len(by_row) > 10:
        by_row.sort(key=lambda each: -abs(each[0].bias))
    rows = []
    for each in by_row:
        biases = [signed(o.bias) if has_sign else f"{100 * o.bias:.1f}" for o in each]
        rows.append([shown(each[0].label), *biases, *(percent(o.recall) for o in each)])
    later = [fix.mitigation for fix in fixes[1:]]
    header = kind, "bias now", *later, "recall now", *later
    return Section(f"What would change for each {kind}?", [said], header, rows)

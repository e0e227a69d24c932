"""The opening of an audit's report, in plain words: cautions, and then the headline."""

from fwba_jax._audit.findings import Findings, Flag
from fwba_jax._audit.formatting import counted, names, percent, points, quoted, shown
from fwba_jax._audit.recommend import is_blind, neglected_classes, screened_classes
from fwba_jax._inputs.checks import Caution


def cautions(audit: Findings) -> list[str]:
    """Sentences on what was merged, dropped or assumed in reading the input."""
    said = [shown(note) for note in audit.notes if isinstance(note, Caution)]
    lacking = {name: count for name, count in audit.missing.items() if count}
    if audit.rows_left_out:
        counts = [f"{n:,} with no {name}" for name, n in lacking.items() if "group" not in name]
        said.append(f"Rows left out: {audit.rows_left_out:,} ({', '.join(counts) or 'no weight'}).")
    if "group" in lacking:
        said.append(f"Rows with no group count only in the overall figures: {lacking['group']:,}.")
    return said


def headline(audit: Findings) -> str:
    """Write an audit report's opening: which class the model most over- or under-predicts."""
    if audit.no_verdict:
        return "No verdict."
    if audit.cause == "swapped-labels":
        return f"The labels look swapped: accuracy is only {percent(audit.accuracy)}."
    if audit.cause == "no-skill":
        return "The model does no better than guessing, as far as these rows show."
    if not audit.significant and is_blind(audit):
        return f"Too many rows have no prediction to judge the model by the other {audit.rows:,}."
    if not audit.significant:
        return f"No bias that can be told from chance.{_never_predicted(audit, None)}"
    if not audit.flags:  # an older pickle has none
        return f"The model predicts {quoted(audit.favored)} {points(audit.bias)} too often."
    worst = audit.toward_positive(audit.flags[0])
    if worst.by is None and not 1e-12 < worst.predicted_rate < 1 - 1e-12:
        how, sign = ("always", "+") if worst.bias > 0 else ("never", "-")
        first = f"{how} predicts {quoted(worst.label)}: a bias of {sign}{points(worst.bias)}"
    else:
        others = _to_mention_beside(audit, worst)[:1]
        first = "predicts " + ", and ".join(_describe(f, bool(others)) for f in (worst, *others))
    rest = _as_a_ratio(audit, worst), _in_all(audit, worst), _never_predicted(audit, worst)
    return f"The model {first}.{''.join(rest)}"


def _to_mention_beside(audit: Findings, worst: Flag) -> list[Flag]:
    """Pick other significant biases that a report's headline should give beside the `worst` one.

    If the worst is in a group, pick groups biased the opposite way, or else the overall bias. If it
    is the overall bias, pick those of the groups, provided that they differ.
    """
    flags = [audit.toward_positive(flag) for flag in audit.flags]
    if worst.by is None:
        return [flag for flag in flags if flag.by and audit.groups_differ]
    opposed = [f for f in flags if f.by and f.label == worst.label and f.bias * worst.bias < 0]
    return opposed or [flag for flag in flags if flag.by is None]


def _describe(flag: Flag, with_others: bool) -> str:
    where = f" where {shown(flag.by)} is {quoted(flag.group)}" if flag.by else ""
    way = "often" if flag.bias > 0 else "seldom"
    return f"{quoted(flag.label)} {points(flag.bias)} too {way}{where or ' overall' * with_others}"


def _as_a_ratio(audit: Findings, worst: Flag) -> str:
    """Say how many times as often as it occurs a class is predicted, if far from 1; else ""."""
    for rates in (*neglected_classes(audit), *screened_classes(audit)):
        ratio = (rates.predicted_rate or 0) / (rates.prior or 1)
        if (audit.is_binary or rates.label == worst.label) and (0 < ratio < 0.5 or ratio > 1.5):
            size = f"{ratio:.2g}" if ratio < 10 else f"{ratio:,.0f}"
            is_same = rates.label == worst.label and worst.by is None
            subject = "That is" if is_same else f"In all, {quoted(rates.label)} is predicted"
            return f" {subject} {size} times as often as it occurs."
    return ""


def _in_all(audit: Findings, worst: Flag) -> str:
    if audit.multilabel:
        biased = len(audit.overall_flags)
        seldom = sum(flag.bias < 0 for flag in audit.overall_flags)
        counts = {"seldom": seldom, "often": biased - seldom}
        ways = " and ".join(f"{counted(n, 'label')} too {way}" for way, n in counts.items() if n)
        return f" It predicts {ways}, of {len(audit.classes):,}." * (biased > 1)
    is_spread = worst.by is None and audit.total_bias > 1.5 * abs(worst.bias)
    return f" Over all classes the bias is {points(audit.total_bias)}." * is_spread


def _never_predicted(audit: Findings, worst: Flag | None) -> str:
    """Say which classes are never predicted, omitting one that the `worst` bias already names."""
    told = worst and worst.by is None and worst.predicted_rate < 1e-12
    never = [r for r in neglected_classes(audit) if not r.predicted_rate]
    never = [r for r in never if not (worst and told and r.label == worst.label)]
    if not never:
        return ""
    which, rows = names([r.label for r in never], "or"), sum(r.rows for r in never)
    return f" {'It' if worst else 'But the model'} never predicts {which} ({counted(rows, 'row')})."

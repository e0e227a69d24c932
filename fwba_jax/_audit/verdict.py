"""The opening of an audit's report, in plain words: cautions, the headline, and the advice."""

from typing import Any

import numpy as np

from fwba_jax._audit.findings import Findings, Fix, Flag
from fwba_jax._audit.fixes import DELIBERATE_CAUSES, groups_differ
from fwba_jax._audit.formatting import percent, points, quoted, shown, signed
from fwba_jax._audit.intervals import ONE_POINT
from fwba_jax._inputs.notes import Caution
from fwba_jax.metrics import total_variation

_HOW = {
    "debiased": "in Python, DebiasedClassifier",
    "experts": "in Python, ExpertClassifier",
    "parity": "in Python, FeatureParityClassifier",
    "match-prior": "the command fwba fix, or in Python, match_prior",
}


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
    """The worst finding, and beside it any that would be misleading to leave out."""
    if audit.cause == "swapped-labels":
        return f"The labels look swapped: accuracy is only {percent(audit.accuracy)}."
    if audit.cause == "no-skill":
        return "The model does no better than guessing, as far as these rows show."
    if not audit.significant:
        return "No bias that can be told from chance."
    if not audit.flags:  # an older pickle has none
        return f"The model predicts {quoted(audit.favored)} {points(audit.bias)} too often."
    worst, total = audit.flags[0], total_bias(audit)
    is_spread = worst.by is None and total > 1.5 * abs(worst.bias)
    in_all = f" Over all classes the bias is {points(total)}." * is_spread
    if worst.by is None and worst.predicted_rate < 1e-12:
        size = f"a bias of {signed(worst.bias)} points"
        return f"The model never predicts {quoted(worst.label)}: {size}.{in_all}"
    if worst.by is not None:
        others = [f for f in audit.flags if _opposes(audit, f, worst)] or audit.overall_flags
    else:
        others = [flag for flag in audit.flags if flag.by] if groups_differ(audit) else []
    said = [_describe(audit, flag, worst.label, bool(others)) for flag in (worst, *others[:1])]
    return f"The model predicts {', and '.join(said)}.{in_all}"


def total_bias(audit: Findings) -> float:
    """The total variation between the predicted and the true shares of the classes."""
    return float(total_variation(np.array([rates.bias or 0 for rates in audit.classes])))


def _opposes(audit: Findings, flag: Flag, worst: Flag) -> bool:
    """Whether `flag` is of a group that is biased the other way from `worst`."""
    same_class = flag.label == worst.label
    if len(audit.classes) == 2:
        return flag.by is not None and not same_class
    return flag.by is not None and same_class and flag.bias * worst.bias < 0


def _describe(audit: Findings, flag: Flag, about: Any, with_others: bool) -> str:
    """A finding as a phrase. With two classes, it is worded in terms of the class `about`."""
    label, bias = flag.label, flag.bias
    if len(audit.classes) == 2 and label != about:
        label, bias = about, -bias
    where = f" where {shown(flag.by)} is {quoted(flag.group)}" if flag.by else ""
    where = where or " overall" * with_others
    return f"{quoted(label)} {points(bias)} too {'often' if bias > 0 else 'seldom'}{where}"


def advice(audit: Findings) -> str:
    """The recommendation in words; or where there is none, the choice that is left to the user."""
    groups = " The groups' biases differ, which no fix here aims at: see their table."
    groups *= groups_differ(audit)
    if audit.recommendation in _HOW:
        fix = next(fix for fix in audit.fixes if fix.mitigation == audit.recommendation)
        return f"Use the fix {_name_and_usage(audit, fix)}. It {_effect(audit, fix)}.{groups}"
    if audit.cause == "swapped-labels":
        return f"Check how the labels are coded before anything else. {shown(audit.evidence)}"
    if audit.cause == "no-skill":
        return (
            "Check that the rows and their labels line up, and that the features carry any signal. "
            "No fix for bias will help."
        )
    if audit.flags and not audit.overall_flags:
        return (
            "Look into how the model treats these groups. Their biases cancel or are diluted over "
            "all rows, so moving one threshold cannot remove them."
        )
    if audit.recommendation == "none" and audit.cause != "prior":
        most = max(max(map(abs, r.bias_interval)) for r in audit.classes if r.bias_interval)
        if most <= ONE_POINT:
            return "Change nothing: any bias is under one point."
        return (
            "Change nothing for now: the bias may be under one point, or as much as "
            f"{100 * most:.1f}. More rows would narrow that."
        )
    return f"{_why_no_fix_is_urged(audit)}{_optional_fix(audit)}{groups}"


def _why_no_fix_is_urged(audit: Findings) -> str:
    if setting := DELIBERATE_CAUSES.get(str(audit.cause)):
        return (
            f"The bias comes from the {setting} that the model was given. Keep it if that was "
            "meant, as when missing a class costs more than a false alarm."
        )
    if audit.recommendation == "none":
        return (
            "Change nothing if accuracy is the goal: such a bias makes these scores most accurate."
        )
    if audit.cause == "prior":
        return "Such a bias comes with unequal classes, and no fix clearly gains accuracy."
    if audit.fixes:
        return "No fix removes the bias at a cost that is surely under a point of accuracy."
    if audit.cause == "prior-shift":
        return "Match the model's scores to the new shares, with fwba fix or match_prior."
    return (
        "Predicted labels alone cannot show whether to fix it. Audit the model's scores or "
        "probabilities too: a new threshold may remove the bias and gain accuracy."
    )


def _optional_fix(audit: Findings) -> str:
    """A sentence on a fix that lowers the bias, for a user who accepts its cost."""
    useful = [f for f in audit.fixes if f.total_variation < 0.7 * audit.fixes[0].total_variation]
    if not useful:
        return ""
    fix = next((fix for fix in useful if fix.mitigation == "debiased"), useful[-1])
    return f" If the shares must match, {_name_and_usage(audit, fix)} {_effect(audit, fix)}."


def _name_and_usage(audit: Findings, fix: Fix) -> str:
    how, aim = _HOW[fix.mitigation], audit.target_prior
    if fix.mitigation == "debiased" and aim:
        many = " with the shares of these rows as target_prior"
        how += f" with target_prior={aim[1]:.3g}" if len(aim) == 2 else many
    return f"{fix.mitigation} ({how})"


def _effect(audit: Findings, fix: Fix) -> str:
    """What the fix does to the bias and the accuracy, and to recall if that moves by 5 points."""
    none, two = audit.fixes[0], len(audit.classes) == 2
    before, after = (each.bias if two else each.total_variation for each in (none, fix))
    size = f"the {'bias' if two else 'total bias'} from {points(before)} to {100 * abs(after):.1f}"
    text = f"takes {size}, and accuracy from {percent(none.accuracy)} to {percent(fix.accuracy)}"
    if none.recall is None or fix.recall is None or abs(fix.recall - none.recall) < 0.05:
        return text
    whose = "a class's rows" if audit.recall_of is None else f"the {quoted(audit.recall_of)} rows"
    return (
        f"{text}; recall, the share of {whose} that it finds, "
        f"{'falls' if fix.recall < none.recall else 'rises'} from {percent(none.recall)} to "
        f"{percent(fix.recall)}"
    )

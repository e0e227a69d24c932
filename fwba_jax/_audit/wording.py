"""An audit's verdict and advice in plain words, for the terminal and the page alike."""

from typing import Any

from fwba_jax._audit.findings import Findings, Fix, Flag
from fwba_jax._audit.intervals import ONE_POINT
from fwba_jax._audit.recommend import CHOSEN, differing_groups
from fwba_jax._inputs.notes import Caution

_HOW = {
    "debiased": "in Python, DebiasedClassifier",
    "experts": "in Python, ExpertClassifier",
    "parity": "in Python, FeatureParityClassifier",
    "match-prior": "the command fwba fix, or in Python, match_prior",
}
_FAULTS = {
    "swapped-labels": "The labels look swapped: accuracy is only {accuracy}.",
    "no-skill": "The model does no better than guessing, as far as these rows show.",
}
_CHOICES = {"class-weight": "class weights", "threshold": "threshold"}


def cautions(audit: Findings) -> list[str]:
    """What was merged, dropped or assumed. It is said before the verdict."""
    said = [shown(note) for note in audit.notes if isinstance(note, Caution)]
    lacking = {name: count for name, count in audit.missing.items() if count}
    if audit.rows_left_out:
        counts = [f"{n:,} with no {name}" for name, n in lacking.items() if "group" not in name]
        said.append(f"Rows left out: {audit.rows_left_out:,} ({', '.join(counts) or 'no weight'}).")
    if "group" in lacking:
        said.append(f"Rows with no group count only in the overall figures: {lacking['group']:,}.")
    return said


def headline(audit: Findings) -> str:
    if audit.cause in _FAULTS:
        return _FAULTS[audit.cause].format(accuracy=percent(audit.accuracy))
    if not audit.significant:
        return "No bias that can be told from chance."
    if not audit.flags:  # an audit from a pickle may have none
        return f"The model predicts {quoted(audit.favored)} {points(audit.bias)} too often."
    worst = audit.flags[0]
    if worst.by is None and worst.predicted_rate < 1e-12:
        bias = signed(worst.bias)
        return (
            f"The model never predicts {quoted(worst.label)}: a bias of {bias} points."
            + _in_all(audit, worst)
        )
    # Beside the worst goes the one that would be the most misleading to leave out.
    others = [
        flag for flag in audit.flags[1:] if flag.by != worst.by and None in (flag.by, worst.by)
    ]
    if worst.by is not None:
        others = [flag for flag in audit.flags if _opposes(audit, flag, worst)] or others
    if worst.by is None and not differing_groups(audit):
        others = []
    said = [_finding(audit, flag, worst.label, bool(others)) for flag in (worst, *others[:1])]
    return f"The model predicts {', and '.join(said)}.{_in_all(audit, worst)}"


def total_bias(audit: Findings) -> float:
    """The total variation between the predicted and the true shares."""
    return sum(abs(rates.bias or 0) for rates in audit.classes) / 2


def _in_all(audit: Findings, worst: Flag) -> str:
    spread = worst.by is None and total_bias(audit) > 1.5 * abs(worst.bias)
    return f" Over all classes the bias is {points(total_bias(audit))}." * spread


def _opposes(audit: Findings, flag: Flag, worst: Flag) -> bool:
    same_class = flag.label == worst.label
    opposite = (
        not same_class if len(audit.classes) == 2 else same_class and flag.bias * worst.bias < 0
    )
    return flag.by is not None and opposite


def _finding(audit: Findings, flag: Flag, about: Any, with_others: bool) -> str:
    label, bias = flag.label, flag.bias
    if len(audit.classes) == 2 and label != about:
        label, bias = about, -bias
    where = (
        f" where {shown(flag.by)} is {quoted(flag.group)}" if flag.by else " overall" * with_others
    )
    return f"{quoted(label)} {points(bias)} too {'often' if bias > 0 else 'seldom'}{where}"


def advice(audit: Findings) -> str:
    fixes = {fix.mitigation: fix for fix in audit.fixes}
    groups = " The groups' biases differ, which no fix here aims at: see their table." * (
        differing_groups(audit)
    )
    if audit.recommendation in _HOW:
        fix = fixes[audit.recommendation]
        return f"Use the fix {_named(audit, fix)}. It {_effect(audit, fix)}.{groups}"
    if audit.cause == "swapped-labels":
        return f"Check how the labels are coded before anything else. {shown(audit.evidence)}"
    if audit.cause == "no-skill":
        return (
            "Check that the rows and their labels line up, and that the features carry any signal. "
            "No fix for bias will help."
        )
    if not any(flag.by is None for flag in audit.flags) and audit.flags:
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
    return f"{_open_question(audit)}{_offer(audit)}{groups}"


def _open_question(audit: Findings) -> str:
    if audit.cause in CHOSEN:
        return (
            f"The bias comes from the {_CHOICES[audit.cause]} that the model was given. Keep it if "
            "that was meant, as when missing a class costs more than a false alarm."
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


def _offer(audit: Findings) -> str:
    """The trade that is open to the user."""
    none, others = next(iter(audit.fixes), None), audit.fixes[1:]
    useful = [fix for fix in others if none and fix.total_variation < 0.7 * none.total_variation]
    if not useful:
        return ""
    fix = next((fix for fix in useful if fix.mitigation == "debiased"), useful[-1])
    return f" If the shares must match, {_named(audit, fix)} {_effect(audit, fix)}."


def _named(audit: Findings, fix: Fix) -> str:
    how = _HOW[fix.mitigation]
    if fix.mitigation == "debiased" and (aim := audit.target_prior):
        shares = f"{aim[1]:.3g}" if len(aim) == 2 else "the shares of these rows"
        how += (
            f" with target_prior={shares}" if len(aim) == 2 else f" with {shares} as target_prior"
        )
    return f"{fix.mitigation} ({how})"


def _effect(audit: Findings, fix: Fix) -> str:
    none = audit.fixes[0]
    if len(audit.classes) == 2:
        size = f"the bias from {points(none.bias)} to {100 * abs(fix.bias):.1f}"
    else:
        size = (
            f"the total bias from {points(none.total_variation)} to {100 * fix.total_variation:.1f}"
        )
    text = f"takes {size}, and accuracy from {percent(none.accuracy)} to {percent(fix.accuracy)}"
    if none.recall is None or fix.recall is None or abs(fix.recall - none.recall) < 0.05:
        return text
    whose = "a class's rows" if audit.recall_of is None else f"the {quoted(audit.recall_of)} rows"
    return (
        f"{text}; recall, the share of {whose} that it finds, "
        f"{'falls' if fix.recall < none.recall else 'rises'} from {percent(none.recall)} to "
        f"{percent(fix.recall)}"
    )


def points(value: float) -> str:
    return f"{100 * abs(value):.1f} points"


def quoted(label: Any) -> str:
    return f'"{shown(label)}"'


def shown(label: Any) -> str:
    """A user's text, with control characters spelled out so that no terminal obeys them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(label))


def percent(share: float | None) -> str:
    return "undefined" if share is None else f"{share:.1%}"


def signed(
    value: float | None, interval: tuple[float, float] | None = None, unit: float = 100
) -> str:
    if value is None:
        return "undefined"
    digits = 1 if unit == 100 else 2
    texts = [f"{unit * number:+z.{digits}f}" for number in (value, *(interval or ()))]
    return "{} ({} to {})".format(*texts) if interval else texts[0]

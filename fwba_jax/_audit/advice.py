"""An audit's recommendation in words: what to do, what it costs, and what it assumes."""

from typing import NamedTuple

from fwba_jax._audit import recommend
from fwba_jax._audit.findings import Findings, Fix
from fwba_jax._audit.formatting import counted, names, percent, points, quoted, shown
from fwba_jax._audit.intervals import ONE_POINT, Z95

_USAGE = {
    "debiased": "in Python, DebiasedClassifier",
    "experts": "in Python, ExpertClassifier",
    "parity": "in Python, FeatureParityClassifier",
    "match-prior": "the command fwba fix, or in Python, Correction",
    "match-groups": "the command fwba fix --group, or in Python, Correction",
}
_ON_GROUPS = (
    "This fix predicts each group at its own rates, though a small group keeps part of its bias. "
    "It removes what the model adds, and keeps the data's own gaps between groups, so it is not "
    "demographic parity. Deciding by a protected attribute may be unlawful in some uses, such as "
    "credit and hiring: check before you use it."
)
_BALANCED = "The classes here are equal in number, as in a test set that was balanced on purpose."


class Advice(NamedTuple):
    """What to do; further paragraphs on the fix that it names; and the command that applies it."""

    main: str
    details: tuple[str, ...] = ()
    command: str | None = None


def advise(audit: Findings) -> Advice:
    """The recommendation; or where there is none, the choice that is left to the user."""
    if said := _without_a_fix(audit):
        is_unsure = audit.recommendation == "none" and _looks_balanced(audit)
        return Advice(said, (f"{_BALANCED} At other shares the model may be biased.",) * is_unsure)
    fix = next((f for f in audit.fixes[1:] if f.mitigation == audit.recommendation), None)
    if fix:
        is_doubtful = _looks_balanced(audit) or audit.cause == "prior-shift"
        use = "If the classes are as common in use as here, use" if is_doubtful else "Use"
        main = f"{use} the fix {_name_and_usage(audit, fix)}. It {_effect(audit, fix)}."
    else:
        main, fix = _why_no_fix_is_urged(audit), _optional_fix(audit)
        if fix:
            main += (
                f" If the shares must match, {_name_and_usage(audit, fix)} {_effect(audit, fix)}."
            )
    details = _on_groups(audit, fix), _assumption(audit, fix) if fix else "", _on_unpredicted(audit)
    return Advice(main, tuple(filter(None, details)), fix.command if fix else None)


def _without_a_fix(audit: Findings) -> str:
    """The advice where no fix is in question; else ""."""
    if audit.no_verdict:
        return shown(audit.no_verdict)
    if audit.cause == "swapped-labels":
        return f"Check how the labels are coded before anything else. {shown(audit.evidence)}"
    if audit.cause == "no-skill":
        return (
            "Check that the rows and their labels line up, and that the features carry any signal. "
            "No fix for bias will help."
        )
    if recommend.is_blind(audit):
        return f"{_on_unpredicted(audit)} Get their predictions, or find out why they have none."
    if audit.recommendation == "none" and (audit.cause != "prior" or not audit.fixes):
        return _change_nothing(audit)
    if not audit.significant:
        return (
            "Audit more rows before relying on it: these are too few to show whether that is luck."
        )
    return ""


def _change_nothing(audit: Findings) -> str:
    """How large a bias these rows cannot rule out."""
    rates = [r for r in audit.classes if r.bias_interval]
    sizes = [abs(end) for r in rates for end in r.bias_interval or ()]
    sizes += [abs(end) for spot in audit.blind_spots if not spot.by for end in spot.bias_interval]
    if audit.units:  # a kind of unit that is all wrong may be too rare to have been met
        sizes.append(Z95**2 / (audit.units + Z95**2))
    more = f"More {'units' if audit.units else 'rows'} would narrow that."
    if max(sizes) > ONE_POINT:
        span = f"under one point, or as much as {100 * max(sizes):.1f}"
        return f"Change nothing for now: the bias may be {span}. {more}"
    rarest = min((r for r in rates if r.prior), key=lambda r: r.prior or 0)
    low, high = (1 + end / (rarest.prior or 1) for end in rarest.bias_interval or ())
    if max(1 - low, high - 1) > recommend.LARGE_RATIO:
        return (
            f"Change nothing for now: any bias is under one point, but {quoted(rarest.label)} is "
            f"rare, and may be predicted {max(low, 0):.1f} to {high:.1f} times as often as it "
            f"occurs. {more}"
        )
    return f"Change nothing: any bias {'over all rows ' * bool(audit.groups)}is under one point."


def _why_no_fix_is_urged(audit: Findings) -> str:
    neglected, screened = recommend.neglected_classes(audit), recommend.screened_classes(audit)
    meant = "as when missing a case costs more than a false alarm"
    if not audit.overall_flags:
        return (
            "Look into how the model treats these groups. Their biases cancel or are diluted over "
            "all rows, so moving one threshold cannot remove them."
        )
    if setting := recommend.DELIBERATE_CAUSES.get(str(audit.cause)):
        return f"The bias comes from the model's {setting}. Keep it if that was meant, {meant}."
    at_risk = [r.label for fix in audit.fixes for r, _ in recommend.lost_recall(audit, fix)]
    if at_risk or (screened and not audit.fixes):
        rare = names(list(dict.fromkeys(at_risk)) or [r.label for r in screened], "or")
        trade = (
            "Keep it if so: a fix gives fewer false alarms, and misses more. That is your choice."
        )
        trade += " Audit its scores too, to see by how much." * (not audit.fixes)
        return f"A model may be meant to over-predict {rare}, {meant}. {trade}"
    if neglected and (audit.is_binary or not audit.fixes):
        worst = min(neglected, key=lambda r: r.recall or 0)
        found = f"only {percent(worst.recall)}" if worst.recall else "none"
        rows = f"the {counted(worst.rows, 'row')} of {quoted(worst.label)}"
        remedy = "" if audit.fixes else " Audit its scores too: a new threshold may find more."
        return f"It finds {found} of {rows}, which its accuracy does not show.{remedy}"
    if audit.recommendation == "none":
        return (
            "Change nothing if accuracy is the goal: such a bias makes these scores most accurate."
        )
    if audit.multilabel and audit.fixes:
        return "No fix removes the bias and keeps the labels' mean recall and F1."
    if audit.cause == "prior":
        return "Such a bias comes with unequal classes, and no fix clearly gains accuracy."
    if audit.fixes:
        scope = " in every group" * bool(audit.fixes[0].groups)
        return f"No fix removes the bias{scope} at a cost that is surely under a point of accuracy."
    return (
        "Predicted labels alone cannot show whether to fix it. Audit the model's scores or "
        "probabilities too: a new threshold may remove the bias and gain accuracy."
    )


def _optional_fix(audit: Findings) -> Fix | None:
    """A fix that lowers the bias, for a user who accepts its cost."""
    if not audit.fixes:
        return None
    none, *others = audit.fixes
    own = next((fix for fix in others if fix.mitigation == "match-groups"), None)
    if own and recommend.needs_group_fix(audit):
        return own if (own.group_bias or 0) < 0.7 * (none.group_bias or 0) else None
    useful = [f for f in others if f is not own and f.total_variation < 0.7 * none.total_variation]
    return next((f for f in useful if f.mitigation == "debiased"), useful[-1] if useful else None)


def _name_and_usage(audit: Findings, fix: Fix) -> str:
    how, aim = _USAGE[fix.mitigation], audit.target_prior
    if fix.mitigation == "debiased" and aim:
        many = " with the shares of these rows as target_prior"
        how += f" with target_prior={aim[1]:.3g}" if len(aim) == 2 else many
    return fix.mitigation if fix.command else f"{fix.mitigation} ({how})"


def _effect(audit: Findings, fix: Fix) -> str:
    """What the fix does to the bias and the accuracy, and to any recall that it moves notably."""
    none, what, field = audit.fixes[0], "total bias", "total_variation"
    if fix.mitigation == "match-groups":
        what, field = "groups' mean bias", "group_bias"
    elif audit.is_binary:
        what, field = "bias", "bias"
    before, after = getattr(none, field), getattr(fix, field)
    quality, old, new = "accuracy", none.accuracy, fix.accuracy
    if audit.multilabel:
        quality, old, new = "the labels' mean F1", none.f1 or 0, fix.f1 or 0
    text = f"takes the {what} from {points(before)} to {100 * abs(after):.1f}"
    if (fix.chance_bias or 0) > max(1.5 * abs(after), ONE_POINT / 2):
        text += f" (on new rows, expect about {100 * (fix.chance_bias or 0):.1f})"
    text += f", and {quality} from {percent(old)} to {percent(new)}"
    lost = [(r.label, r.recall, now.recall) for r, now in recommend.lost_recall(audit, fix)[:1]]
    for label, was, now in [(audit.recall_of, none.recall, fix.recall), *lost]:
        is_repeat = lost and label == lost[0][0] and quoted(label) in text
        if was is not None and now is not None and not is_repeat:
            kind = "label" if audit.multilabel else "class"
            whose = f"a {kind}'s rows" if label is None else f"the {quoted(label)} rows"
            term = "recall, the share of {} that it finds," if "recall" not in text else "for {} it"
            way = f"{'falls' if now < was else 'rises'} from {percent(was)} to {percent(now)}"
            text += f"; {term.format(whose)} {way}" * (abs(now - was) >= recommend.NOTABLE_RECALL)
    return text


def _on_groups(audit: Findings, fix: Fix | None) -> str:
    if fix and fix.mitigation == "match-groups":
        pairs = zip(audit.fixes[0].groups, fix.groups, strict=True)
        rows = {rates.label: rates.rows for rates in audit.groups}
        known = [
            (a.label, a.recall, b.recall) for a, b in pairs if a.recall and rows[a.label] >= 100
        ]
        group, was, now = min(known, key=lambda k: (k[2] or 0) - k[1], default=(None, 0.0, 0.0))
        loss = f"Among {quoted(group)}, recall falls from {percent(was)} to {percent(now)}. "
        return loss * (was - (now or 0) >= recommend.NOTABLE_RECALL) + _ON_GROUPS
    if not recommend.needs_group_fix(audit) or (fix and not audit.groups_differ):
        return ""
    if fix and fix.group_bias is not None:
        before, after = audit.fixes[0].group_bias or 0, fix.group_bias
        change = f"their mean bias from {points(before)} to {100 * after:.1f}"
        return f"The groups' biases differ. This fix does not aim at that, and takes {change}."
    said = "The groups' biases differ: see their table." * bool(audit.overall_flags)
    lacks_scores = audit.threshold_bias is None and not audit.fixes
    return f"{said}{' With scores, a fix for each group can be tried.' * lacks_scores}".strip()


def _assumption(audit: Findings, fix: Fix) -> str:
    """Which shares the fix aims at, when they would be wrong, and how to give others."""
    if fix.mitigation != "match-prior" and fix.mitigation != "match-groups":
        option = (
            "target_prior" if fix.mitigation == "debiased" else "DebiasedClassifier's target_prior"
        )
        if not audit.target_prior or fix.mitigation != "debiased":
            return f"The fix assumes the classes' shares in training. Give others as {option}."
    else:
        option = "--prior (prior= in Python)"
        if not audit.multilabel and (absent := [r.label for r in audit.classes if not r.rows]):
            return (
                f"The fix needs rows of every class, and there are none of {names(absent, 'or')}. "
                "Add some first; or if a class never occurs, leave out its scores."
            )
    if audit.is_binary:
        shares = (
            f"{quoted(audit.positive)} will be {percent(audit.prior)} of the cases, as it is here"
        )
    else:
        shares = f"each {'label' if audit.multilabel else 'class'} will be as common as it is here"
    doubt = f" {_BALANCED}"
    return (
        f"The fix assumes that {shares}{_break_even(audit, fix)}.{doubt * _looks_balanced(audit)} "
        f"If these rows were enriched or sampled by class, give the real shares as {option}, or "
        "audit again with weights that restore them."
    )


def _break_even(audit: Findings, fix: Fix) -> str:
    """For two classes, the share of the positive one at which the fix stops gaining accuracy."""
    if not audit.is_binary or not fix.classes or fix.accuracy_change <= 0:
        return ""
    pairs = zip(audit.fixes[0].classes, fix.classes, strict=True)
    gains = {a.label == audit.positive: (b.recall or 0) - (a.recall or 0) for a, b in pairs}
    if gains[True] * gains[False] >= 0:
        return ""
    side, level = (
        "under" if gains[True] > 0 else "over",
        gains[False] / (gains[False] - gains[True]),
    )
    return f"; at {side} about {100 * level:.2g}%, it would lose accuracy" * (level < 0.995)


def _looks_balanced(audit: Findings) -> bool:
    """Whether the classes are more exactly equal than a random sample would make them."""
    rows, priors = [r.rows for r in audit.classes], [r.prior or 0 for r in audit.classes]
    is_even = max(rows) - min(rows) <= 1 and max(priors) < 1.1 * min(priors)
    return is_even and audit.rows >= 40 and not audit.multilabel


def _on_unpredicted(audit: Findings) -> str:
    spot = next((s for s in audit.blind_spots if s.by is None and s.share > ONE_POINT), None)
    if spot is None:
        return ""
    return (
        f"{percent(spot.share)} of the rows have no usable prediction, so the bias over all rows "
        f"could be as much as {points(spot.bias)}."
    )

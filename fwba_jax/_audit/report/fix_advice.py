"""Sentences on one fix: what it does, what it assumes, and what it means for the groups."""

from fwba_jax._audit.findings import Findings, Fix
from fwba_jax._audit.formatting import names, percent, points, quoted
from fwba_jax._audit.intervals import ONE_POINT
from fwba_jax._audit.recommend import NOTABLE_RECALL, lost_recall

BALANCED = "The classes here are equal in number, as in a test set that was balanced on purpose."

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
_ROWS_FOR_RECALL = 100  # in a smaller group, a fall in recall is mostly chance


def name_and_usage(audit: Findings, fix: Fix) -> str:
    """Name a bias mitigation for a report, adding how to apply it unless it has its own command."""
    how, aim = _USAGE[fix.mitigation], audit.target_prior
    if fix.mitigation == "debiased" and aim:
        many = " with the shares of these rows as target_prior"
        how += f" with target_prior={aim[1]:.3g}" if len(aim) == 2 else many
    return fix.mitigation if fix.command else f"{fix.mitigation} ({how})"


def effect(audit: Findings, fix: Fix) -> str:
    """Say in words how a fix changes the bias, the accuracy, and any recall that moves notably."""
    none, what, field = audit.fixes[0], "total bias", "total_variation"
    if fix.mitigation == "match-groups":
        what, field = "groups' mean bias", "group_bias"
    elif audit.is_binary:
        what, field = "bias", "bias"
    before, after, chance = getattr(none, field), abs(getattr(fix, field)), fix.chance_bias or 0
    text = f"takes the {what} from {points(before)} to {100 * after:.1f}"
    if chance > max(1.5 * after, ONE_POINT / 2):
        text += f" (on new rows, expect about {100 * chance:.1f})"
    if audit.multilabel:
        text += f", and the labels' mean F1 from {percent(none.f1)} to {percent(fix.f1)}"
    else:
        text += f", and accuracy from {percent(none.accuracy)} to {percent(fix.accuracy)}"

    recalls = {audit.recall_of: (none.recall or 0, fix.recall or 0)}
    recalls |= {r.label: (r.recall or 0, now.recall or 0) for r, now in lost_recall(audit, fix)[:1]}
    subject = "recall, the share of {} that it finds,"
    for label, (was, now) in recalls.items():
        if abs(now - was) >= NOTABLE_RECALL:
            any_class = "a label's rows" if audit.multilabel else "a class's rows"
            whose = any_class if label is None else f"the {quoted(label)} rows"
            way = "falls" if now < was else "rises"
            text += f"; {subject.format(whose)} {way} from {percent(was)} to {percent(now)}"
            subject = "for {} it"
    return text


def effect_on_groups(audit: Findings, fix: Fix) -> str:
    """Give the caveats of a per-group fix, or say what another fix does to the groups' biases."""
    none = audit.fixes[0]
    if fix.mitigation != "match-groups":
        said = "The groups' biases differ, which this fix does not aim at."
        if fix.group_bias is not None:
            before, after = points(none.group_bias or 0), f"{100 * fix.group_bias:.1f}"
            said += f" It takes their mean bias from {before} to {after}."
        return said if audit.groups_differ else ""
    large = {rates.label for rates in audit.groups if rates.rows >= _ROWS_FOR_RECALL}
    pairs = [pair for pair in zip(none.groups, fix.groups, strict=True) if pair[0].label in large]
    losses = [((was.recall or 0) - (now.recall or 0), was, now) for was, now in pairs]
    loss, was, now = max(losses, key=lambda each: each[0], default=(0, None, None))
    if was and now and loss >= NOTABLE_RECALL:
        fall = f"from {percent(was.recall)} to {percent(now.recall)}"
        return f"Among {quoted(was.label)}, recall falls {fall}. {_ON_GROUPS}"
    return _ON_GROUPS


def assumption(audit: Findings, fix: Fix) -> str:
    """Say which class shares a fix assumes, when they would be wrong, and how to give others."""
    of_scores = fix.mitigation.startswith("match-")
    option = "--prior (prior= in Python)" if of_scores else "DebiasedClassifier's target_prior"
    if not (of_scores or (fix.mitigation == "debiased" and audit.target_prior)):
        return f"The fix assumes the classes' shares in training. Give others as {option}."
    absent = [rates.label for rates in audit.classes if not rates.rows]
    if of_scores and absent and not audit.multilabel:
        return (
            f"The fix needs rows of every class, and there are none of {names(absent, 'or')}. "
            "Add some first; or if a class never occurs, leave out its scores."
        )
    shares = f"each {'label' if audit.multilabel else 'class'} will be as common"
    if audit.is_binary:
        shares = f"{quoted(audit.positive)} will be {percent(audit.prior)} of the cases,"
    return (
        f"The fix assumes that {shares} as it is here{_break_even(audit, fix)}. "
        f"{f'{BALANCED} ' * looks_balanced(audit)}If these rows were enriched or sampled by class, "
        f"give the real shares as {option}, or audit again with weights that restore them."
    )


def looks_balanced(audit: Findings) -> bool:
    """Whether the classes are more exactly equal than a random sample would make them."""
    rows, priors = [r.rows for r in audit.classes], [r.prior or 0 for r in audit.classes]
    is_even = max(rows) - min(rows) <= 1 and max(priors) < 1.1 * min(priors)
    return is_even and audit.rows >= 40 and not audit.multilabel


def _break_even(audit: Findings, fix: Fix) -> str:
    """Say at what share of the positive class a fix would start to lose accuracy; else ""."""
    if not audit.is_binary or not fix.classes or fix.accuracy_change <= 0:
        return ""
    pairs = zip(audit.fixes[0].classes, fix.classes, strict=True)
    gains = {a.label == audit.positive: (b.recall or 0) - (a.recall or 0) for a, b in pairs}
    own, other = gains[True], gains[False]
    if own * other >= 0 or (level := other / (other - own)) > 0.995:
        return ""
    return f"; at {'under' if own > 0 else 'over'} about {100 * level:.2g}%, it would lose accuracy"

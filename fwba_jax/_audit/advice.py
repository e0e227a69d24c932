"""Decide which fix to recommend and why, and say what it would do and what it assumes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from fwba_jax._audit.findings import Findings, Fix, Flag, Outcome, Rates
from fwba_jax._audit.fixes import Command, TriedFix, keeps_accuracy
from fwba_jax._audit.formatting import counted, join_labels, percent, points, quoted
from fwba_jax.metrics._table import ONE_POINT, Z95, least_size

# Fixed beforehand. The audited rows accept or reject each fix in turn; they never rank them.
_PREFERENCE = "debiased", "experts", "parity", "match-prior"
_OPTIONS = "debiased", "match-prior", "experts", "parity"  # what to offer, if none is recommended
_NOTABLE_RECALL = 0.05  # a change in recall that is put to the user
_LARGE_RATIO = 0.2  # a bias of this part of a class's own share matters, however few points it is
_DELIBERATE = {"class-weight": "class weights or resampling", "threshold": "a moved threshold"}
_USAGE = {
    "debiased": "in Python, DebiasedClassifier",
    "experts": "in Python, ExpertClassifier",
    "parity": "in Python, FeatureParityClassifier",
    "match-prior": "the command fwba fix, or in Python, Correction",
    "match-groups": "the command fwba fix --group, or in Python, Correction",
}
_BALANCED = "The classes here are equal in number, as in a test set that was balanced on purpose."
_GROUP_CAVEATS = (
    "This fix predicts each group at its own rates, though a small group keeps part of its bias. "
    "It removes what the model adds, and keeps the data's own gaps between groups, so it is not "
    "demographic parity. Deciding by a protected attribute may be unlawful in some uses, such as "
    "credit and hiring: check before you use it."
)
_IF_MEANT = "as when missing a case costs more than a false alarm"


class Recommendation(NamedTuple):
    """What to do, and why.

    Attributes:
        action: A fix's name; "none" to change nothing; or None if the rows cannot decide, or the
            choice is the user's.
        reason: The advice, in one sentence.
        fix: The fix to describe: the recommended one, or one that the user may still want.
    """

    action: str | None
    reason: str
    fix: Fix | None = None


def advise(audit: Findings, trials: Mapping[str, TriedFix], write: Command | None) -> Findings:
    """Add to an audit its recommendation, the advice in words, and the commands that it names."""
    action, opening, fix = recommend(audit, trials)
    details, for_train_prior = [], None
    if fix:
        if fix.mitigation != action:
            offer = (
                "If you want each class predicted as often as it occurs here, the fix "
                f"{_name(audit, fix)}"
            )
            details.append(f"{offer} {_describe_effect(audit, fix)}.")
        if fix.mitigation == "match-groups":
            details.append(_GROUP_CAVEATS)
        elif audit.groups_differ:
            details.append("The groups' biases differ, which this fix does not aim at.")
        details.append(_describe_assumption(audit, fix))
        if write and fix.command and (trained := audit.train_prior):
            prior = {
                r.label: float(f"{p:.3g}") for r, p in zip(audit.classes, trained, strict=True)
            }
            for_train_prior = write(fix.mitigation == "match-groups", prior)
    elif action == "none" and _looks_balanced(audit):
        details = [f"{_BALANCED} At other shares the model may be biased."]
    details += [
        f"{percent(spot.share)} of the rows have no usable prediction, so the bias over all rows "
        f"could be as much as {points(spot.bias)}."
        for spot in audit.blind_spots
        if spot.by is None and spot.share > ONE_POINT
    ]
    audit = replace(
        audit, command=fix.command if fix else None, command_for_train_prior=for_train_prior
    )
    return replace(audit, recommendation=action, advice=[opening, *details])


def recommend(audit: Findings, trials: Mapping[str, TriedFix]) -> Recommendation:
    """Choose what to do about an audit's findings. Each way out gives its own reason."""
    if audit.cause == "swapped-labels":
        return Recommendation(None, "Check how the labels are coded before anything else.")
    if audit.cause == "no-skill":
        return Recommendation(
            None,
            "No fix for bias will help, so check that the rows and their labels line up, and that "
            "the features carry any signal.",
        )
    if audit.is_blind:
        return Recommendation(
            None, "Get the missing predictions first, or find out why they are missing."
        )

    # Whether there is a bias that one correction for all rows cannot remove.
    is_in_groups = bool(audit.flags) and (audit.groups_differ or not audit.overall_flags)
    # Where the choice is the user's, the advice describes the first of these that works.
    options = ["match-groups"] if is_in_groups and "match-groups" in trials else _OPTIONS
    option = next((t.fix for t in map(trials.get, options) if t and t.lowers_bias), None)

    def leave_to_user(reason: str) -> Recommendation:
        if not audit.fixes and audit.threshold_bias is None:
            reason = f"{reason[:-1]}; an audit of the model's scores would show what a fix does."
        return Recommendation(None, reason, option)

    def use(fix: Fix) -> Recommendation:
        in_doubt = _looks_balanced(audit) or audit.cause == "prior-shift"
        verb = "If the classes are as common in use as here, use" if in_doubt else "Use"
        reason = f"{verb} the fix {_name(audit, fix)}, which {_describe_effect(audit, fix)}."
        return Recommendation(fix.mitigation, reason, fix)

    if audit.train_prior and _looks_balanced(audit):
        return leave_to_user(
            "Decide which shares the model will meet, since these rows look balanced on purpose "
            "and the training rows were not: a fix for equal classes can cost accuracy on rows "
            "like the training ones."
        )
    if setting := _DELIBERATE.get(str(audit.cause)):
        return leave_to_user(
            f"The bias is what {setting} would cause, so keep it if that was meant, {_IF_MEANT}."
        )

    is_slight = all(map(_may_be_slight, audit.overall_flags))
    halving = {name: trial.fix for name, trial in trials.items() if trial.halves_bias}
    candidates = filter(None, map(halving.get, _PREFERENCE))
    common = next((fix for fix in candidates if _is_worthwhile(audit, fix, is_slight)), None)
    groups_stay_biased = trials[common.mitigation].has_biased_groups if common else is_in_groups
    if groups_stay_biased and (own := halving.get("match-groups")):
        as_accurate = not common or own.accuracy > common.accuracy - ONE_POINT
        if as_accurate and _is_harmless(audit, own):
            return use(own)
    if common:
        if groups_stay_biased and (common.group_bias or 0) > (audit.fixes[0].group_bias or 0):
            return leave_to_user("One fix for all rows would add to the bias within the groups.")
        return use(common)

    neglected = audit.neglected_classes
    if not (groups_stay_biased or neglected):
        if audit.cause == "prior" and (is_slight or not _may_gain(audit)):
            reason = (
                "No fix is needed for accuracy: with unequal classes, leaning toward a common "
                "one is what makes these scores most accurate."
            )
            return Recommendation("none", reason, option)
        if is_slight:
            return Recommendation("none", _describe_largest_possible_bias(audit))
    if not audit.flags:
        reason = (
            "Audit more rows before relying on the model: these are too few to show whether that "
            "is luck."
        )
        return Recommendation(None, reason)
    if not audit.overall_flags:
        return leave_to_user(
            "Look into how the model treats these groups: their biases cancel or are diluted over "
            "all rows, so moving one threshold cannot remove them."
        )
    at_risk = [rates for fix in audit.fixes for rates, _ in _lost_recall(audit, fix)]
    if rare := at_risk if audit.fixes else audit.screened_classes:
        which = join_labels(list(dict.fromkeys(rates.label for rates in rare)), "or")
        return leave_to_user(
            f"A model may be meant to over-predict {which}, {_IF_MEANT}, so the choice is yours: a "
            "fix gives fewer false alarms, and misses more cases."
        )
    if neglected and (audit.is_binary or not audit.fixes):
        worst = min(neglected, key=lambda rates: rates.recall or 0)
        found = f"only {percent(worst.recall)}" if worst.recall else "none"
        rows = f"the {counted(worst.rows, 'row')} of {quoted(worst.label)}"
        return leave_to_user(f"It finds {found} of {rows}, which its accuracy does not show.")
    if not audit.fixes:
        return leave_to_user("Predicted labels alone cannot show whether to fix it.")
    return leave_to_user("No fix both removes most of the bias and is clearly worth its cost.")


def _may_be_slight(flag: Flag) -> bool:
    """Whether a bias's interval allows one that is under a point, and small beside its class."""
    rarer = min(flag.prior, 1 - flag.prior)
    return least_size(flag.bias_interval) <= min(ONE_POINT, _LARGE_RATIO * rarer)


def _may_gain(audit: Findings) -> bool:
    """Whether a fix that lowers the bias might gain two points of accuracy.

    With several labels a row, accuracy is not the goal, so a fix always might gain.
    """
    lowering = [fix for fix in audit.fixes if fix.total_variation < audit.fixes[0].total_variation]
    return audit.multilabel or any(f.accuracy_change_interval[1] >= 2 * ONE_POINT for f in lowering)


def _is_worthwhile(audit: Findings, fix: Fix, bias_is_slight: bool) -> bool:
    """Whether a fix is worth recommending: it does no harm, and gains accuracy where it must.

    It must clearly gain if the bias is slight, or is one that an accurate classifier would have.
    """
    if audit.is_binary and fix.accuracy_change <= 0 and (rare := audit.neglected_classes):
        # Beside so rare a class any fix keeps the accuracy, so this one must find more of it.
        after = next(each for each in fix.classes if each.label == rare[0].label)
        if _fall_in_recall(rare[0], after) > -_NOTABLE_RECALL:
            return False
    must_gain = bias_is_slight or (audit.cause == "prior" and not audit.multilabel)
    least = 0 if audit.cause == "offset" else ONE_POINT / 2
    return _is_harmless(audit, fix) and (not must_gain or fix.accuracy_change_interval[0] > least)


def _is_harmless(audit: Findings, fix: Fix) -> bool:
    """Whether a fix keeps the accuracy, and the recall of any rare, over-predicted class."""
    none = audit.fixes[0]
    if audit.multilabel:  # most entries are 0, so accuracy rewards predicting nothing
        keeps_f1 = (fix.f1 or 0) > (none.f1 or 0) - ONE_POINT
        return keeps_f1 and _fall_in_recall(none, fix) < _NOTABLE_RECALL
    # An intercept that fails to cancel the features is a fault of training, not anybody's choice.
    return keeps_accuracy(fix) and (audit.cause == "offset" or not _lost_recall(audit, fix))


def _fall_in_recall(before: Rates | Outcome | Fix, after: Outcome | Fix) -> float:
    return (before.recall or 0) - (after.recall or 0)


def _lost_recall(audit: Findings, fix: Fix) -> list[tuple[Rates, Outcome]]:
    """The rare, over-predicted classes that lose much recall, before and after; the worst first."""
    after = {outcome.label: outcome for outcome in fix.classes}
    pairs = [(rates, after[rates.label]) for rates in audit.screened_classes]
    pairs.sort(key=lambda pair: -_fall_in_recall(*pair))
    return [pair for pair in pairs if _fall_in_recall(*pair) >= _NOTABLE_RECALL]


def _looks_balanced(audit: Findings) -> bool:
    """Whether the classes are more exactly equal than a random sample would make them."""
    rows, priors = [r.rows for r in audit.classes], [r.prior or 0 for r in audit.classes]
    is_even = max(rows) - min(rows) <= 1 and max(priors) < 1.1 * min(priors)
    return is_even and audit.rows >= 40 and not audit.multilabel


# The advice in words.


def _describe_largest_possible_bias(audit: Findings) -> str:
    """Advise leaving the model as it is, and say how large a bias the audit cannot rule out."""
    intervals = [rates.bias_interval or () for rates in audit.classes]
    intervals += [spot.bias_interval for spot in audit.blind_spots if spot.by is None]
    largest = max(abs(end) for interval in intervals for end in interval)
    if audit.units:  # so many units cannot rule out a rare kind whose rows are all wrong
        largest = max(largest, Z95**2 / (audit.units + Z95**2))
    more = f"which more {'units' if audit.units else 'rows'} would narrow."
    if largest > ONE_POINT:
        span = f"under one point, or as much as {100 * largest:.1f}"
        return f"Change nothing for now: the bias may be {span}, {more}"
    rarest = min(audit.classes, key=lambda rates: rates.prior or 1)
    low, high = (1 + end / (rarest.prior or 1) for end in rarest.bias_interval or ())
    if max(1 - low, high - 1) > _LARGE_RATIO:
        return (
            f"Change nothing for now: any bias is under one point, but {quoted(rarest.label)} is "
            f"rare, and may be predicted {max(low, 0):.1f} to {high:.1f} times as often as it "
            f"occurs, {more}"
        )
    return f"Change nothing: any bias {'over all rows ' * bool(audit.groups)}is under one point."


def _name(audit: Findings, fix: Fix) -> str:
    """Name a fix, and say how to apply it unless it comes with a command."""
    how, aim = _USAGE[fix.mitigation], audit.target_prior
    if fix.mitigation == "debiased" and aim:
        many = " with the shares of these rows as target_prior"
        how += f" with target_prior={aim[1]:.3g}" if len(aim) == 2 else many
    return fix.mitigation if fix.command else f"{fix.mitigation} ({how})"


def _describe_effect(audit: Findings, fix: Fix) -> str:
    """Say how a fix changes the bias, accuracy and false positives, and any notable recall."""
    none = audit.fixes[0]
    what = "bias" if audit.is_binary else "total bias"
    before, after = none.total_variation, fix.total_variation
    if fix.mitigation == "match-groups":
        what, before, after = "groups' mean bias", none.group_bias or 0, fix.group_bias or 0
    text = f"takes the {what} from {points(before)} to {100 * after:.1f}"
    if fix.chance_bias and fix.chance_bias > max(1.5 * after, ONE_POINT / 2):
        text += f" (on new rows, expect about {100 * fix.chance_bias:.1f})"
    if audit.multilabel:
        text += f", and the labels' mean F1 from {percent(none.f1)} to {percent(fix.f1)}"
    else:
        text += f", and accuracy from {percent(none.accuracy)} to {percent(fix.accuracy)}"

    # Of two classes, those of the one whose recall is given; of more, where they rise most.
    was, now = max(
        zip(none.classes, fix.classes, strict=True),
        key=lambda pair: (
            pair[0].label == audit.recall_of,
            pair[1].false_positives - pair[0].false_positives,
        ),
    )
    text += (
        f"; the false positives of {quoted(was.label)} go from {was.false_positives:,.0f} to "
        f"{now.false_positives:,.0f}"
    )
    lost = {was.label: (was, now) for was, now in _lost_recall(audit, fix)[:1]}
    for label, (old, new) in ({audit.recall_of: (none, fix)} | lost).items():
        if abs(fall := _fall_in_recall(old, new)) >= _NOTABLE_RECALL:
            whose = "mean recall" if label is None else f"recall of {quoted(label)}"
            way = "falls" if fall > 0 else "rises"
            text += f"; the {whose} {way} from {percent(old.recall)} to {percent(new.recall)}"
    return text


def _describe_assumption(audit: Findings, fix: Fix) -> str:
    """Say which class shares a fix assumes, and how to give others."""
    if not fix.mitigation.startswith("match-"):
        where = "these rows" if fix.mitigation == "debiased" and audit.target_prior else "training"
        return (
            f"The fix assumes the classes' shares in {where}. Give others as DebiasedClassifier's "
            "target_prior."
        )
    return (
        f"The fix assumes that each {'label' if audit.multilabel else 'class'} will be as common "
        f"as it is here. {f'{_BALANCED} ' * _looks_balanced(audit)}If these rows were enriched or "
        "sampled by class, it can cost much accuracy: give the real shares to fwba fix as "
        "--prior (prior= in Python), or audit again with weights that restore them."
    )

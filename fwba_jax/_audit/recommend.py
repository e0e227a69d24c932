"""What each fix achieves, and which to use."""

from collections.abc import Mapping

import numpy as np

from fwba_jax._audit.case import Case, Codes
from fwba_jax._audit.findings import Findings, Fix
from fwba_jax._audit.intervals import ONE_POINT, Z95, Interval, change, is_negligible, share

# Fixed beforehand. The held-out rows accept or reject each in turn; they never rank them.
_PREFERENCE = ("debiased", "experts", "parity", "match-prior")
CHOSEN = ("class-weight", "threshold")


def watched(case: Case, positive: int) -> int | None:
    """Whose recall and precision are shown: the rarer of two classes, or the mean of many."""
    prior = case.shares(case.truth)
    if len(prior) > 2:
        return None
    return 1 - positive if prior[1 - positive] < 0.8 * prior[positive] else positive


def assess(name: str, case: Case, after: Codes, positive: int) -> Fix:
    """Compare the class codes that a fix predicts with the truth, and with the model's own."""
    right, weight, code = after == case.truth, case.weight, watched(case, positive)
    # The model cannot differ from itself, whereas a fix that agrees on these rows may on others.
    gain = (0.0, (0.0, 0.0)) if name == "none" else change(right, case.guess == case.truth, weight)
    return Fix(
        name,
        *change(after == positive, case.truth == positive, weight),
        *share(right, weight),
        *gain,
        float(np.abs(case.biases(after)).sum() / 2),
        *_share_right(right, weight, case.truth, code),
        *_share_right(right, weight, after, code),
    )


def _share_right(
    right: np.ndarray, weight: np.ndarray, codes: Codes, code: int | None
) -> tuple[float | None, Interval | None]:
    """Among the rows that have this code; or the mean of that over the codes that occur."""
    if code is None:
        return share(right, weight / np.bincount(codes, weight)[codes])
    rows = codes == code
    return share(right[rows], weight[rows]) if rows.any() else (None, None)


def removing(audit: Findings, case: Case, predictions: Mapping[str, Codes]) -> list[Fix]:
    """In order of preference, the fixes that halve the bias, or leave no more than chance would."""
    fixes, found = {fix.mitigation: fix for fix in audit.fixes}, []
    for name in (name for name in _PREFERENCE if name in fixes):
        squares = (case.weight * (predictions[name] != case.truth)) ** 2
        variance = sum(
            np.bincount(c, squares, len(case.classes)) for c in (predictions[name], case.truth)
        )
        chance = np.sqrt(2 / np.pi * variance).sum() / 2 / case.weight.sum()
        left, before = fixes[name].total_variation, fixes["none"].total_variation
        if left < before and left <= max(before / 2, 1.25 * chance):
            found.append(fixes[name])
    return found


def pays(fix: Fix) -> bool:
    """Whether it is unlikely, at about one in ten, to lose a point of accuracy."""
    error = (fix.accuracy_change - fix.accuracy_change_interval[0]) / Z95
    return fix.accuracy_change - 1.3 * error > -ONE_POINT


def recommend(audit: Findings, removing: list[Fix]) -> str | None:
    """A fix; "none" to change nothing; or None if these rows cannot decide, or the user must."""
    if audit.cause in ("swapped-labels", "no-skill", *CHOSEN):
        return None
    small = all(is_negligible(flag.bias_interval) for flag in audit.flags if flag.by is None)
    for fix in removing:
        # Against a bias that is slight, or is the price of accuracy, a fix must clearly gain.
        least = 0 if audit.cause == "offset" else ONE_POINT / 2
        if (
            fix.accuracy_change_interval[0] > least
            if small or audit.cause == "prior"
            else pays(fix)
        ):
            return fix.mitigation
    if differing_groups(audit):
        return None
    if small:
        return "none"
    hopeful = any(
        fix.accuracy_change_interval[1] >= 2 * ONE_POINT
        and fix.total_variation < audit.fixes[0].total_variation
        for fix in audit.fixes
    )
    return "none" if audit.cause == "prior" and not hopeful else None


def differing_groups(audit: Findings) -> bool:
    """Whether some group's bias is significant, and is not just that of all the rows."""
    overall = {rates.label: rates.bias or 0 for rates in audit.classes}
    any_overall = any(flag.by is None for flag in audit.flags)
    return any(
        not (any_overall and flag.bias_interval[0] <= overall[flag.label] <= flag.bias_interval[1])
        for flag in audit.flags
        if flag.by is not None
    )

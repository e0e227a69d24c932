"""Measure what each fix achieves on held-out rows, and decide which to recommend."""

from collections.abc import Mapping

import numpy as np

from fwba_jax._audit.data import AuditData
from fwba_jax._audit.findings import Findings, Fix
from fwba_jax._audit.intervals import ONE_POINT, Z95, Interval, least_size, paired_change, share
from fwba_jax._inputs.scores import Codes
from fwba_jax.metrics import total_variation

# Fixed beforehand. The held-out rows accept or reject each in turn; they never rank them.
_PREFERENCE = ("debiased", "experts", "parity", "match-prior")
DELIBERATE_CAUSES = {"class-weight": "class weights", "threshold": "threshold"}


def recall_class(data: AuditData, positive: int) -> int | None:
    """The class whose recall is reported: the rarer of two; or None, for the mean over many."""
    if len(data.classes) > 2:
        return None
    return 1 - positive if data.prior[1 - positive] < 0.8 * data.prior[positive] else positive


def assess(name: str, data: AuditData, after: Codes, positive: int) -> Fix:
    """Compare the classes that a fix predicts with the truth, and with the model's own."""
    right, weight, code = after == data.truth, data.weight, recall_class(data, positive)
    gain = paired_change(right, data.predicted == data.truth, weight)

    def right_among(codes: Codes) -> tuple[float | None, Interval | None]:
        if code is None:
            return share(right, weight / np.bincount(codes, weight)[codes])
        rows = codes == code
        return share(right[rows], weight[rows]) if rows.any() else (None, None)

    return Fix(
        name,
        *paired_change(after == positive, data.truth == positive, weight),
        *share(right, weight),
        # The model cannot differ from itself, whereas a fix that agrees here may differ elsewhere.
        *((0.0, (0.0, 0.0)) if name == "none" else gain),
        float(total_variation(data.biases(after))),
        *right_among(data.truth),
        *right_among(after),
    )


def effective(fixes: Mapping[str, Fix], data: AuditData, tried: Mapping[str, Codes]) -> list[Fix]:
    """In order of preference, the fixes that halve the bias, or leave no more than chance would."""
    found = []
    for name in (name for name in _PREFERENCE if name in fixes):
        squares, classes = (data.weight * (tried[name] != data.truth)) ** 2, len(data.classes)
        variance = sum(np.bincount(codes, squares, classes) for codes in (tried[name], data.truth))
        chance = total_variation(np.sqrt(2 / np.pi * variance)) / data.weight.sum()
        left, before = fixes[name].total_variation, fixes["none"].total_variation
        if left < before and left <= max(before / 2, 1.25 * chance):
            found.append(fixes[name])
    return found


def keeps_accuracy(fix: Fix) -> bool:
    """Whether the fix has under about one chance in ten of losing a point of accuracy."""
    error = (fix.accuracy_change - fix.accuracy_change_interval[0]) / Z95
    return fix.accuracy_change - 1.3 * error > -ONE_POINT


def recommend(audit: Findings, candidates: list[Fix]) -> str | None:
    """A fix's name; "none" to change nothing; or None if the rows cannot decide, or a user must."""
    if audit.cause in ("swapped-labels", "no-skill", *DELIBERATE_CAUSES):
        return None
    small = all(least_size(flag.bias_interval) <= ONE_POINT for flag in audit.overall_flags)
    # Against a bias that is slight, or is the price of accuracy, a fix must clearly gain.
    must_gain, least = small or audit.cause == "prior", ONE_POINT / 2 * (audit.cause != "offset")
    for fix in candidates:
        if fix.accuracy_change_interval[0] > least if must_gain else keeps_accuracy(fix):
            return fix.mitigation
    lowering = [f for f in audit.fixes if f.total_variation < audit.fixes[0].total_variation]
    may_gain = any(fix.accuracy_change_interval[1] >= 2 * ONE_POINT for fix in lowering)
    is_fine = small or (audit.cause == "prior" and not may_gain)
    return "none" if is_fine and not groups_differ(audit) else None


def groups_differ(audit: Findings) -> bool:
    """Whether some group has a significant bias that is not just that of all the rows."""
    overall = {rates.label: rates.bias or 0 for rates in audit.classes}
    is_biased = bool(audit.overall_flags)
    return any(
        not (is_biased and flag.bias_interval[0] <= overall[flag.label] <= flag.bias_interval[1])
        for flag in audit.flags
        if flag.by is not None
    )

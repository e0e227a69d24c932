"""Offsets for each protected group, so that each is predicted at its own rates.

They are added to the offsets that all rows share. A group's bias under those is partly chance, so
only a part of it is removed: all of it in a large group, and none in a handful of rows.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.special import chdtri

from fwba_jax._correction.inferred_groups import ByGroup, Chances, GroupBias, fit_inferred
from fwba_jax._correction.offsets import (
    Progress,
    best_class,
    matching_offsets,
    shares_of,
    shortfall,
)
from fwba_jax._inputs.labels import ByRow, Coded, Codes, effective_rows
from fwba_jax._inputs.scores import ByClass, Scores
from fwba_jax.metrics._table import check_pairs, total_variation

_HALF_ROWS = 100  # with two classes, a group of this size has half of its bias removed
# Softening the choice under-predicts a rare class by a part of its standard error. In a small
# group that is half a point, so groups are softened as if they had this many times the rows.
_SHARPENING = 16
_MOST_CAVEATS = 3


class GroupOffsets(NamedTuple):
    """What a `Correction` adds for each group, to a row's logits or calibrated log-probabilities.

    `known` is for a row whose group is given. `inferred` is multiplied by a row's chance of being
    in each group. `predicted` holds each group's predicted shares on the `rows` it was fitted to.
    """

    names: list[Any]
    known: ByGroup
    predicted: ByGroup
    rows: Float[np.ndarray, " groups"]
    inferred: ByGroup | None = None
    intercepts: ByGroup | None = None


def membership(codes: Codes, groups: int) -> sparse.csr_array:
    """One-hot encode `codes` as a sparse (rows, groups) matrix. A code of -1 gives a zero row."""
    (known,) = np.nonzero(codes >= 0)
    return sparse.csr_array((np.ones(len(known)), (known, codes[known])), (len(codes), groups))


def fit_groups(
    logits: Scores,
    offsets: ByClass,
    codes: Codes,
    weight: ByRow,
    groups: Coded,
    chances: Chances | None = None,
    progress: Progress = None,
) -> tuple[GroupOffsets, tuple[str, ...]]:
    """Fit extra class offsets for each protected group, so that it is predicted at its own rates.

    They add to the common `offsets`. Also returns warnings of class shares that were not matched.
    """
    count, classes = len(groups.names), len(offsets)
    check_pairs(count, classes)
    common, order = best_class(logits, offsets), np.argsort(groups.codes, stable=True)
    members = np.split(order, np.searchsorted(groups.codes[order], np.arange(count)))[1:]
    known, predicted = np.zeros((2, count, classes))
    sizes, measured, caveats = np.ones(count), {}, list[str]()
    for code, rows in enumerate(members):
        if not len(rows):
            continue
        own, truth, guess = weight[rows], codes[rows], common[rows]
        predicted[code], sizes[code] = shares_of(guess, own, classes), effective_rows(own)
        group = measured[groups.names[code]] = _measure(rows, truth, guess, own, classes)
        if not group.part or not group.bias.any():
            continue
        if progress:
            progress(f"Matching the shares of group {code + 1:,} of {count:,}")
        scores, wanted = logits[rows] + offsets, predicted[code] - group.part * group.bias
        found = _match(scores, truth, guess, own, wanted, group.part)
        after = shares_of(best_class(scores, found), own, classes)
        if total_variation(after - wanted) < total_variation(predicted[code] - wanted):
            known[code], predicted[code] = found, after
        caveats += shortfall(predicted[code], wanted, own, f" of the group {groups.names[code]!r}")
    fitted = GroupOffsets(list(groups.names), known, predicted, sizes)
    del caveats[_MOST_CAVEATS:]
    if chances is not None:
        inferred, caveat = fit_inferred(logits, offsets, codes, weight, measured, chances)
        fitted, caveats = fitted._replace(inferred=inferred), caveats + caveat
    return fitted, tuple(caveats)


def calibration_intercepts(chances: Scores, codes: Codes, weight: ByRow, member: Any) -> ByGroup:
    """Fit log-probability intercepts that calibrate the probabilities `chances` in each group.

    It is a logistic regression on group membership, with a standard normal prior on each term.
    """
    weight = weight * effective_rows(weight) / weight.sum()
    found = np.zeros((member.shape[1], chances.shape[1]))
    observed = (member.T @ membership(codes, chances.shape[1]).multiply(weight[:, None])).toarray()
    for _ in range(10):
        moved = chances * np.exp(member @ found)
        moved /= moved.sum(axis=1, keepdims=True)
        expected = member.T @ (weight[:, None] * moved)
        curvature = 2 * member.T @ (weight[:, None] * moved * (1 - moved)) + 1
        found += np.clip((observed - expected - found) / curvature, -1, 1)
    return found


def _measure(
    rows: np.ndarray, truth: Codes, guess: Codes, weight: ByRow, classes: int
) -> GroupBias:
    """Measure a protected group's bias (predicted less true class shares), and how much to remove.

    The fraction to remove grows with the group's size, and with the evidence that it is biased.
    """
    share, wrong = weight / weight.sum(), truth != guess
    bias = np.bincount(guess, share, classes) - np.bincount(truth, share, classes)
    variance = np.add(*(np.bincount(side, wrong * share**2, classes) for side in (truth, guess)))
    if not (seen := variance > 0).any():
        return GroupBias(rows, 0 * bias, float(effective_rows(weight) > _HALF_ROWS))
    # McNemar's statistic, or with more classes Stuart's, approximately.
    statistic = np.mean(bias[seen] ** 2 / variance[seen]) * (seen.sum() - 1)
    doubt = (chdtri(seen.sum() - 1, 0.01) / max(statistic, 1e-9)) ** 2
    smallness = 1 / (1 + (effective_rows(weight) / (_HALF_ROWS * np.sqrt(classes - 1))) ** 3)
    part = 1 - smallness * min(doubt, 1)
    return GroupBias(rows, bias, part if part > 0.1 else 0)


def _match(
    scores: Scores, truth: Codes, guess: Codes, weight: ByRow, wanted: ByClass, part: float
) -> ByClass:
    """Fit class offsets so that one protected group is predicted at the `wanted` class shares."""
    rows = effective_rows(weight)
    shares = np.maximum(wanted, 0.2 / rows)  # a share of zero would need an infinite offset
    rows *= _SHARPENING
    if len(wanted) > 2:
        return matching_offsets(scores, None, shares / shares.sum(), weight, rows)
    # A misclassified row counts as its label with weight `part`, else as its present prediction.
    wrong = truth != guess
    scores, labels = np.vstack([scores, scores[wrong]]), np.append(truth, guess[wrong])
    weight = np.append(weight * np.where(wrong, part, 1), (1 - part) * weight[wrong])
    return matching_offsets(scores, labels, shares / shares.sum(), weight, rows)

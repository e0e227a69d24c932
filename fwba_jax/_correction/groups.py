"""Offsets for each protected group, so that each is predicted at its own rates.

They are added to the offsets that all rows share. A small group's measured bias is mostly noise,
so only part of it is removed: about half for 100 rows, and none for 30.

New rows may come with only a probability of being in each group. Taking the likeliest group as
known would miss the shares, since its errors are not random. So a second set of offsets is weighted
by those probabilities, and solved for the shares of the true groups.
"""

import logging
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.special import chdtri, softmax

from fwba_jax._correction.offsets import (
    SLOW_SCORES,
    best_class,
    matching_offsets,
    shares_of,
    shortfall,
    typical_margin,
)
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import ByRow, Coded, Codes, effective_rows
from fwba_jax._inputs.scores import ByClass, Scores
from fwba_jax.metrics._table import check_pairs, total_variation

log = logging.getLogger(__name__)

ByGroup = Float[np.ndarray, "groups classes"]
Chances = Float[np.ndarray, "n groups"]
# Each row's probability of each group: sparse and one-hot if groups are known, dense if inferred.
Membership = Any

_HALF_ROWS = 100  # with two classes, a group of this size has half of its bias removed
# Softening the choice under-predicts a rare class by a part of its standard error. In a small
# group that is half a point, so groups are softened as if they had this many times the rows.
_SHARPENING = 16
_MOST_CAVEATS = 3
_MOST_INFERRED, _ROWS_TO_INFER = 1000, 100_000
# Ridge penalties, tried in turn. At the first, an offset of one median top-two margin costs as
# much as a bias of half a point.
_RIDGES = (0.007, 0.03, 0.1)
_FREE_LOSS = 0.005  # of accuracy


class GroupOffsets(NamedTuple):
    """What a `Correction` adds for each group.

    Attributes:
        known: Added to the logits of a row whose group is given.
        predicted, rows: Each group's predicted class shares in fitting, and on how many rows.
        inferred: Added to a row's logits, weighted by its probability of being in each group.
        intercepts: Added to the calibrated log-probabilities of a row whose group is given.
    """

    names: list[Any]
    known: ByGroup
    predicted: ByGroup
    rows: Float[np.ndarray, " groups"]
    inferred: ByGroup | None = None
    intercepts: ByGroup | None = None

    def add_to(self, logits: Scores, member: Membership) -> Scores:
        """Add each row's group's offsets to its logits."""
        table = self.known if sparse.issparse(member) else self.inferred
        return logits + member.astype(logits.dtype) @ np.asarray(table, logits.dtype)

    def recalibrate(self, chances: Scores, member: Membership) -> Scores:
        """Calibrate class probabilities within each known group, in place."""
        # Inferred groups usually come from the model's own features, so they would add little.
        if sparse.issparse(member) and self.intercepts is not None:
            chances *= np.exp(member @ self.intercepts)
            chances /= chances.sum(axis=1, keepdims=True)
        return chances

    def expected_shares(
        self, member: Membership, common: ByClass, rows: float
    ) -> tuple[ByClass, float]:
        """The predicted shares to expect of this mix of groups, and the sample size behind them.

        Rows of no group are expected to have the `common` shares, which were measured on `rows`.
        """
        mix = member.mean(axis=0)
        rest = 1 - mix.sum()
        return mix @ self.predicted + rest * common, 1 / (mix**2 @ (1 / self.rows) + rest**2 / rows)

    def recount(
        self, member: Membership, predicted: Codes, weight: ByRow, common: ByClass
    ) -> "GroupOffsets":
        """Take each group's predicted shares from new rows. One that they lack gets `common`."""
        counts = member.T @ (weight[:, None] * (predicted[:, None] == np.arange(len(common))))
        counts += 1e-9 * common
        sizes = counts.sum(axis=1)
        rows = np.maximum(effective_rows(weight) * sizes / weight.sum(), 1)
        return self._replace(predicted=counts / sizes[:, None], rows=rows)


class InferenceCaveat(str):
    """A warning that applies only when protected groups are inferred from features, not given."""


class _Target(NamedTuple):
    """A group's rows, its bias under the common offsets, and the fraction of that to remove."""

    rows: np.ndarray
    bias: ByClass
    part: float


def one_hot(codes: Codes, count: int) -> sparse.csr_array:
    """Encode `codes` as a sparse (rows, count) matrix. A code of -1 gives a row of zeros."""
    (known,) = np.nonzero(codes >= 0)
    return sparse.csr_array((np.ones(len(known)), (known, codes[known])), (len(codes), count))


def fit_groups(
    logits: Scores,
    offsets: ByClass,
    codes: Codes,
    weight: ByRow,
    groups: Coded,
    chances: Chances | None = None,
) -> tuple[GroupOffsets, tuple[str, ...]]:
    """Fit extra class offsets for each protected group, so that it is predicted at its own rates.

    They add to the common `offsets`. Also returns warnings of class shares that were not matched.
    """
    count, classes = len(groups.names), len(offsets)
    check_pairs(count, classes)
    common, order = best_class(logits, offsets), np.argsort(groups.codes, stable=True)
    members = np.split(order, np.searchsorted(groups.codes[order], np.arange(count)))[1:]
    known, predicted = np.zeros((2, count, classes))
    sizes, targets, caveats = np.ones(count), {}, list[str]()
    for code, (name, rows) in enumerate(zip(groups.names, members, strict=True)):
        if not len(rows):
            continue
        own, truth, before = weight[rows], codes[rows], common[rows]
        predicted[code], sizes[code] = shares_of(before, own, classes), effective_rows(own)
        bias, part = _measure_bias(truth, before, own, classes)
        targets[name] = _Target(rows, bias, part)
        if not part or not bias.any():
            continue
        if logits.size > SLOW_SCORES:
            log.info("Matching the shares of group %d of %d", code + 1, count)
        scores, wanted = logits[rows] + offsets, predicted[code] - part * bias
        found = _match_group(scores, truth, before, own, wanted, part)
        after = shares_of(best_class(scores, found), own, classes)
        if total_variation(after - wanted) < total_variation(predicted[code] - wanted):
            known[code], predicted[code] = found, after
        caveats += shortfall(predicted[code], wanted, own, f" of the group {name!r}")
    inferred, caveat = None, list[str]()
    if chances is not None:
        inferred, caveat = _fit_inferred(logits, offsets, codes, weight, targets, chances)
    fitted = GroupOffsets(list(groups.names), known, predicted, sizes, inferred)
    return fitted, (*caveats[:_MOST_CAVEATS], *caveat)


def calibrate_groups(chances: Scores, codes: Codes, weight: ByRow, groups: Coded) -> ByGroup:
    """Fit log-probability intercepts that calibrate the probabilities `chances` in each group.

    It is a logistic regression on group membership, with a standard normal prior on each term,
    solved by clipped Newton steps with a bound on the Hessian's diagonal.
    """
    member = one_hot(groups.codes, len(groups.names))
    weighted = member.T.multiply(weight * effective_rows(weight) / weight.sum())
    observed = (weighted @ one_hot(codes, chances.shape[1])).toarray()
    found = np.zeros_like(observed)
    for _ in range(10):
        moved = chances * np.exp(member @ found)
        moved /= moved.sum(axis=1, keepdims=True)
        gradient = observed - weighted @ moved - found
        found += np.clip(gradient / (2 * weighted @ (moved * (1 - moved)) + 1), -1, 1)
    return found


def _measure_bias(
    truth: Codes, predicted: Codes, weight: ByRow, classes: int
) -> tuple[ByClass, float]:
    """Measure a group's bias (predicted less true class shares), and the fraction to remove.

    The fraction grows with the group's size, and with the evidence that it is biased.
    """
    share, size = weight / weight.sum(), effective_rows(weight)
    bias = np.bincount(predicted, share, classes) - np.bincount(truth, share, classes)
    errors = (truth != predicted) * share**2
    variance = np.bincount(truth, errors, classes) + np.bincount(predicted, errors, classes)
    if not (seen := variance > 0).any():
        return bias, float(size > _HALF_ROWS)
    # McNemar's statistic, or with more classes Stuart's, approximately.
    statistic = np.mean(bias[seen] ** 2 / variance[seen]) * (seen.sum() - 1)
    doubt = (chdtri(seen.sum() - 1, 0.01) / max(statistic, 1e-9)) ** 2
    smallness = 1 / (1 + (size / (_HALF_ROWS * np.sqrt(classes - 1))) ** 3)
    part = 1 - smallness * min(doubt, 1)
    return bias, part if part > 0.1 else 0


def _match_group(
    scores: Scores, truth: Codes, predicted: Codes, weight: ByRow, wanted: ByClass, part: float
) -> ByClass:
    """Fit class offsets so that one protected group is predicted at the `wanted` class shares."""
    rows, labels = effective_rows(weight), None
    shares = np.maximum(wanted, 0.2 / rows)  # a share of zero would need an infinite offset
    if len(wanted) == 2:
        # A misclassified row counts as its label with weight `part`, and else as its prediction.
        wrong = truth != predicted
        scores, labels = np.vstack([scores, scores[wrong]]), np.append(truth, predicted[wrong])
        weight = np.append(weight * np.where(wrong, part, 1), (1 - part) * weight[wrong])
    return matching_offsets(scores, labels, shares / shares.sum(), weight, rows * _SHARPENING)


def check_inferable(groups: int, classes: int) -> None:
    if groups * classes > _MOST_INFERRED:
        raise Mistake(
            f"There are {groups:,} groups and {classes:,} classes; to infer groups, the limit "
            f"is {_MOST_INFERRED:,} pairs. Merge some groups, or give each row's group."
        )


def _fit_inferred(
    logits: Scores,
    offsets: ByClass,
    codes: Codes,
    weight: ByRow,
    targets: dict[Any, _Target],
    chances: Chances,
) -> tuple[ByGroup, list[str]]:
    """Fit each group's class offsets for rows whose group is known only as the `chances`.

    Also returns a warning if a group stays biased. Uninformative probabilities can still match the
    class shares, by adding noise. So the offsets are shrunk until they cost no more accuracy than
    they remove bias, as offsets for known groups do.
    """
    classes = len(offsets)
    check_inferable(chances.shape[1], classes)
    common, share = best_class(logits, offsets), weight / weight.sum()
    members = [target.rows for target in targets.values()]

    def shares_by_group(labels: Codes) -> np.ndarray:
        return np.array([shares_of(labels[rows], weight[rows], classes) for rows in members])

    true, sizes = shares_by_group(codes), np.array([share[rows].sum() for rows in members])
    before = total_variation(shares_by_group(common) - true)
    for ridge in _RIDGES:
        found = _solve_inferred(logits, offsets, common, weight, targets, chances, ridge)
        predicted = best_class(logits + chances @ found, offsets)
        after = total_variation(shares_by_group(predicted) - true)
        lost = share @ (common == codes) - share @ (predicted == codes)
        if lost <= _FREE_LOSS + sizes @ (before - after):
            break
    else:
        found, after = np.zeros_like(found), before
    for (name, (rows, _, part)), miss in zip(targets.items(), after, strict=True):
        if part > 0.5 and miss > 0.015 + np.sqrt(classes / effective_rows(weight[rows])) / 2:
            caveat = (
                f"With groups inferred, the group {name!r} stays {100 * miss:.1f} points from its "
                "own shares: the inferred groups say too little about the true ones. Give each "
                "row's group when predicting."
            )
            return found, [InferenceCaveat(caveat)]
    return found, []


def _solve_inferred(
    logits: Scores,
    offsets: ByClass,
    common: Codes,
    weight: ByRow,
    targets: dict[Any, _Target],
    chances: Chances,
    ridge: float,
) -> ByGroup:
    """Solve for D such that logits + offsets + chances @ D predict each group's own class shares.

    With z the offset logits and q the `chances`, it minimizes over D, at a falling temperature T,

        sum over groups of |trust (mean softmax((z + q D) / T) - wanted)|^2 + |ridge D|^2.
    """
    from scipy.optimize import least_squares

    shape = chances.shape[1], len(offsets)
    unit, rng = typical_margin(logits, weight, offsets), np.random.default_rng(0)
    scale = np.maximum(shares_of(common, weight, shape[1]), 1e-3) ** -0.5
    samples = []
    for group in (group for group in targets.values() if group.part and unit):
        rows = rng.permutation(group.rows)[: _ROWS_TO_INFER // len(targets)]
        wanted = shares_of(common[rows], weight[rows], shape[1]) - group.part * group.bias
        trust = scale * np.sqrt(group.part * min(1, len(group.rows) / 1000))
        share = weight[rows] / weight[rows].sum()
        samples.append(((logits[rows] + offsets) / unit, chances[rows], share, wanted, trust))
    if not samples:
        return np.zeros(shape)

    def residuals(flat: np.ndarray, temperature: float) -> np.ndarray:
        misses = [
            trust * (share @ softmax((z + q @ flat.reshape(shape)) / temperature, axis=1) - wanted)
            for z, q, share, wanted, trust in samples
        ]
        return np.concatenate([*misses, ridge * flat])

    def jacobian(flat: np.ndarray, temperature: float) -> np.ndarray:
        blocks = []
        for z, q, share, _, trust in samples:
            p = softmax((z + q @ flat.reshape(shape)) / temperature, axis=1)
            pairs = (q[:, :, None] * p[:, None, :]).reshape(len(p), -1)
            block = np.tile(np.eye(shape[1]), shape[0]) * (share @ pairs) - (share * p.T) @ pairs
            blocks.append(trust[:, None] * block / temperature)
        return np.vstack([*blocks, ridge * np.eye(len(flat))])

    flat = np.zeros(shape[0] * shape[1])
    coldest = np.median([len(sample[0]) for sample in samples]) ** (-1 / 3) / 3
    for temperature in np.geomspace(0.3, coldest, 3):
        flat = least_squares(
            residuals, flat, jacobian, args=(temperature,), ftol=1e-4, max_nfev=15
        ).x
    return unit * flat.reshape(shape)

"""Offsets for each protected group, so that each is predicted at its own rates.

They are added to the offsets that all rows share. A small group's measured bias is mostly noise,
so as much of it is removed as the group's rows show, by the rule in `shrinkage`.

New rows may come with only a probability of being in each group. Taking the likeliest group as
known would miss the shares, since its errors are not random. So a second set of offsets is weighted
by those probabilities, and solved for the shares of the true groups.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.special import softmax

from fwba_jax._correction.offsets import (
    best_class,
    shares_of,
    typical_margin,
)
from fwba_jax._correction.shrinkage import match_if_possible, measure_evidence, shrink_offsets
from fwba_jax._inputs.labels import ByRow, Coded, Codes, effective_rows
from fwba_jax._inputs.scores import ByClass, Scores
from fwba_jax.metrics._table import check_pairs, total_variation

ByGroup = Float[np.ndarray, "groups classes"]
Chances = Float[np.ndarray, "n groups"]
# Each row's probability of each group: sparse and one-hot if groups are known, dense if inferred.
Membership = Any

# Softening the choice under-predicts a rare class by a part of its standard error. In a small
# group that is half a point, so groups are softened as if they had this many times the rows.
_SHARPENING = 16
_MOST_CAVEATS, _FEW_ROWS = 3, 100
MOST_INFERRED = 1000  # pairs of a group and a class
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
    """A group's rows, and the class shares that they are predicted when their group is known."""

    rows: np.ndarray
    wanted: ByClass


def one_hot(codes: Codes, count: int) -> sparse.csr_array:
    """Encode `codes` as a sparse (rows, count) matrix. A code of -1 gives a row of zeros."""
    (known,) = np.nonzero(codes >= 0)
    return sparse.csr_array((np.ones(len(known)), (known, codes[known])), (len(codes), count))


def fit_groups(
    logits: Scores,
    offsets: ByClass,
    codes: Codes,
    weight: ByRow,
    units: Codes | None,
    groups: Any,
    chances: Chances | None = None,
) -> tuple[GroupOffsets, tuple[str, ...]]:
    """Fit extra class offsets for each protected group, so that it is predicted at its own rates.

    They add to the common `offsets`. `groups` are `Coded`, and `units` are as in `shrink_offsets`.
    Also returns warnings of class shares that were not matched.
    """
    count, classes = len(groups.names), len(offsets)
    check_pairs(count, classes)
    order = np.argsort(groups.codes, stable=True)
    members = np.split(order, np.searchsorted(groups.codes[order], np.arange(count)))[1:]
    known, predicted = np.zeros((2, count, classes))
    sizes, targets, caveats = np.ones(count), {}, list[str]()
    # Offsets that leave all rows less bias than chance would have removed that part of the noise,
    # and so some of each group's, in proportion to its size.
    squares, variance = map(sum, measure_evidence(logits, offsets, codes, weight, units))
    removed = 1 - min(squares / (variance or 1), 1)
    for code, (name, rows) in enumerate(zip(groups.names, members, strict=True)):
        if not len(rows):
            continue
        scores, own, truth = logits[rows] + offsets, weight[rows], codes[rows]
        size = effective_rows(own)
        # A share of zero would need an infinite offset.
        shares = np.maximum(shares_of(truth, own, classes), 0.2 / size)
        found, missed = match_if_possible(
            scores,
            truth,
            shares / shares.sum(),
            own,
            size * _SHARPENING,
            of=f" of the group {name!r}",
        )
        noise = 1 - removed * own.sum() / weight.sum()
        in_units = None if units is None else units[rows]
        known[code] = shrink_offsets(found, scores, truth, own, in_units, noise=noise)
        caveats += missed
        predicted[code], sizes[code] = (
            shares_of(best_class(scores, known[code]), own, classes),
            size,
        )
        targets[name] = _Target(rows, predicted[code])
    inferred, caveat = None, list[str]()
    if chances is not None:
        inferred, caveat = _fit_inferred(logits + offsets, codes, weight, targets, chances)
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


def _fit_inferred(
    scores: Scores, codes: Codes, weight: ByRow, targets: dict[Any, _Target], chances: Chances
) -> tuple[ByGroup, list[str]]:
    """Fit each group's class offsets for rows whose group is known only as the `chances`.

    `scores` include the common offsets. Uninformative probabilities can still match the class
    shares, by adding noise. So the offsets are shrunk until they cost no more accuracy than they
    remove bias, as offsets for known groups do. Also returns a warning if a group stays biased.
    """
    classes, common, share = scores.shape[1], scores.argmax(axis=1), weight / weight.sum()
    check_pairs(chances.shape[1], classes, MOST_INFERRED)

    def shares_by_group(labels: Codes) -> np.ndarray:
        return np.array(
            [shares_of(labels[t.rows], weight[t.rows], classes) for t in targets.values()]
        )

    true, sizes = shares_by_group(codes), [share[t.rows].sum() for t in targets.values()]
    before = total_variation(shares_by_group(common) - true)
    for ridge in _RIDGES:
        found = _solve_inferred(scores, weight, targets, chances, ridge)
        predicted = np.argmax(scores + chances @ found, axis=1)
        after = total_variation(shares_by_group(predicted) - true)
        lost = share @ (common == codes) - share @ (predicted == codes)
        if lost <= _FREE_LOSS + (before - after) @ sizes:
            break
    else:
        found, after = np.zeros_like(found), before
    for (name, (rows, _)), miss in zip(targets.items(), after, strict=True):
        if (
            len(rows) > _FEW_ROWS
            and miss > 0.015 + np.sqrt(classes / effective_rows(weight[rows])) / 2
        ):
            caveat = (
                f"With groups inferred, the group {name!r} stays {100 * miss:.1f} points from its "
                "own shares: the inferred groups say too little about the true ones. Give each "
                "row's group when predicting."
            )
            return found, [InferenceCaveat(caveat)]
    return found, []


def _solve_inferred(
    scores: Scores, weight: ByRow, targets: dict[Any, _Target], chances: Chances, ridge: float
) -> ByGroup:
    """Solve for D such that scores + chances @ D predict each group's wanted class shares.

    With z the scores and q the `chances`, it minimizes over D, at a falling temperature T,

        |D|^2 + sum over groups and classes of trust (mean softmax((z + q D) / T) - wanted)^2.

    The trust is less for a small group, a common class, or a large `ridge`.
    """
    from scipy.optimize import minimize

    shape, unit = (chances.shape[1], scores.shape[1]), typical_margin(scores, weight)
    common = np.maximum(shares_of(scores.argmax(axis=1), weight, shape[1]), 1e-3)
    groups = []
    for rows, wanted in targets.values():
        if len(rows) > _FEW_ROWS and unit:
            trust = min(1, len(rows) / 1000) / (common * ridge**2)
            share = weight[rows] / weight[rows].sum()
            groups.append((scores[rows] / unit, chances[rows], share, wanted, trust))
    if not groups:
        return np.zeros(shape)

    def loss(flat: np.ndarray, temperature: float) -> tuple[float, np.ndarray]:
        value, gradient = flat @ flat / 2, flat.copy()
        for z, q, share, wanted, trust in groups:
            p = softmax((z + q @ flat.reshape(shape)) / temperature, axis=1)
            slope = trust * (miss := share @ p - wanted)
            value += slope @ miss / 2
            gradient += np.ravel((share * q.T) @ (p * (slope - p @ slope[:, None]))) / temperature
        return value, gradient

    flat = np.zeros(shape[0] * shape[1])
    coldest = np.median([len(z) for z, *_ in groups]) ** (-1 / 3) / 3
    for temperature in np.geomspace(0.3, coldest, 3):
        flat = minimize(loss, flat, temperature, "L-BFGS-B", jac=True, tol=1e-4).x
    return unit * flat.reshape(shape)

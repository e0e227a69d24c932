"""Offsets for groups that will not be known when predicting, only each row's chance of each.

Taking the likeliest group as known would miss the shares, since its errors are not random. So the
offsets are weighted by the chances, and solved for the shares of the true groups.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from fwba_jax._correction.offsets import best_class, shares_of, typical_lead
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import ByRow, Codes, effective_rows
from fwba_jax._inputs.scores import ByClass, Scores
from fwba_jax.metrics._table import total_variation

ByGroup = Float[np.ndarray, "groups classes"]
Chances = Float[np.ndarray, "n groups"]

_MOST_INFERRED, _ROWS_TO_INFER = 1000, 100_000
# Ridge penalties, tried in turn. At the first, an offset of one median top-two margin costs as
# much as a bias of half a point.
_RIDGES = (0.007, 0.03, 0.1)
_FREE_LOSS = 0.005  # of accuracy


class GroupBias(NamedTuple):
    """A protected group's rows, its bias under the common offsets, and the fraction to remove."""

    rows: np.ndarray
    bias: ByClass
    part: float


class InferenceCaveat(str):
    """A warning that applies only when protected groups are inferred from features, not given."""


def check_inferable(groups: int, classes: int) -> None:
    if groups * classes > _MOST_INFERRED:
        raise Mistake(
            f"There are {groups:,} groups and {classes:,} classes; to infer groups, the limit "
            f"is {_MOST_INFERRED:,} pairs. Merge some groups, or give each row's group."
        )


def fit_inferred(
    logits: Scores,
    offsets: ByClass,
    codes: Codes,
    weight: ByRow,
    groups: dict[Any, GroupBias],
    chances: Chances,
) -> tuple[ByGroup, list[str]]:
    """Fit per-group class offsets for rows whose protected group is known only as probabilities.

    Returns the offsets, to multiply by those probabilities (`chances`), and a warning if a group
    stays biased. Uninformative probabilities can still match the class shares, by adding noise. So
    the offsets are shrunk until they cost no more accuracy than they remove bias, as offsets for
    known groups do.
    """
    check_inferable(chances.shape[1], len(offsets))
    common, share = best_class(logits, offsets), weight / weight.sum()

    def misses(chosen: Codes) -> np.ndarray:
        excess = (
            shares_of(chosen[rows], weight[rows], len(offsets))
            - shares_of(codes[rows], weight[rows], len(offsets))
            for rows, _, _ in groups.values()
        )
        return total_variation(np.array(list(excess)))

    sizes = np.array([share[group.rows].sum() for group in groups.values()])
    for ridge in _RIDGES:
        found = _solve(logits, offsets, common, weight, groups, chances, ridge)
        chosen = best_class(logits + chances @ found, offsets)
        lost, left = share @ (common == codes) - share @ (chosen == codes), misses(chosen)
        if lost <= _FREE_LOSS + sizes @ (misses(common) - left):
            break
    else:
        found, left = np.zeros_like(found), misses(common)
    for (name, (rows, _, part)), miss in zip(groups.items(), left, strict=True):
        if part > 0.5 and miss > 0.015 + np.sqrt(len(offsets) / effective_rows(weight[rows])) / 2:
            caveat = (
                f"With groups inferred, the group {name!r} stays {100 * miss:.1f} points from its "
                "own shares: the inferred groups say too little about the true ones. Give each "
                "row's group when predicting."
            )
            return found, [InferenceCaveat(caveat)]
    return found, []


def _solve(
    logits: Scores,
    offsets: ByClass,
    common: Codes,
    weight: ByRow,
    groups: dict[Any, GroupBias],
    chances: Chances,
    ridge: float,
) -> ByGroup:
    """Solve for D such that logits + offsets + chances @ D predict each group's own class shares.

    `chances` are the rows' group probabilities. It is ridge least squares on softmax shares, at a
    falling temperature.
    """
    from scipy.optimize import least_squares

    shape = chances.shape[1], len(offsets)
    lead, rng = typical_lead(logits, weight, offsets), np.random.default_rng(0)
    scale = np.maximum(shares_of(common, weight, shape[1]), 1e-3) ** -0.5
    samples = []
    for group in (group for group in groups.values() if group.part and lead):
        rows = rng.permutation(group.rows)[: _ROWS_TO_INFER // len(groups)]
        wanted = shares_of(common[rows], weight[rows], shape[1]) - group.part * group.bias
        trust = scale * np.sqrt(group.part * min(1, len(group.rows) / 1000))
        share = weight[rows] / weight[rows].sum()
        samples.append(((logits[rows] + offsets) / lead, chances[rows], share, wanted, trust))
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
    return lead * flat.reshape(shape)

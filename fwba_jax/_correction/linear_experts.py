"""Experts of a linear model, for two classes or many, on dense or sparse rows.

A pair's score is the sum of two running totals, one along each ranking, so no pair is refitted.
"""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from fwba_jax._correction.experts import (
    Counts,
    Mask,
    Ranking,
    Scorer,
    Scores,
    Table,
    Tally,
    expert_masks,
)

# Every pair is tried while pairs x rows is at most the first; otherwise grids cost the second.
_EXHAUSTIVE, _GRID = 2 * 10**8, 2 * 10**7
_MAX_RUNNING_TOTALS = 10**7

Labels = Int[np.ndarray, " n"]


def expert_mask(
    coef: Float[np.ndarray, "scores d"],
    intercept: Float[np.ndarray, " scores"],
    X: Float[Any, "n d"],
    y: Labels,
    weight: Float[np.ndarray, " n"] | None = None,
) -> Bool[np.ndarray, "scores d"]:
    """The weights to keep. `coef` has one row for two classes, else a row per class."""
    if len(coef) == 1:
        return expert_mask(np.vstack([0 * coef, coef]), np.append(0, intercept), X, y, weight)[1:]
    X = X if sparse.issparse(X) else np.asfortranarray(X, float)
    coef = coef.astype(float)
    times = None if weight is None else _whole(weight)
    scorer = _Linear(coef, intercept, X, y.astype(int), times)
    return expert_masks(scorer, coef, X @ coef.T + intercept)


def _whole(weight: Float[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """Whole numbers keep ties exact. Each of 1 to 12 divides 27,720, so small ratios survive."""
    unit = max(weight[weight > 0].min(), weight.mean() / 100)
    return np.rint(weight / unit * 27_720).astype(int)


class _Linear(Scorer):
    def __init__(
        self, coef: np.ndarray, intercept: np.ndarray, X: Any, y: Labels, times: Labels | None
    ) -> None:
        super().__init__(y, times)
        self.coef, self.intercept, self.X = coef, intercept, X

    def score(self, label: int, mask: Mask) -> Float[np.ndarray, " n"]:
        return self.X @ (self.coef[label] * mask) + self.intercept[label]

    def budget(self, ranking: Ranking) -> tuple[int, int]:
        n = len(self.y)
        affordable = np.prod(np.add(ranking.full, 1)) * n <= _EXHAUSTIVE
        return (_EXHAUSTIVE if affordable else _GRID) // n, _MAX_RUNNING_TOTALS // n

    def tally(self, label: int, ranking: Ranking, scores: Scores) -> Tally:
        """All pairs at once. A row goes to `label` if it beats its rival, the best of the rest."""
        X, y, intercept = self.X, self.y, self.intercept[label]
        others = np.where(np.arange(scores.shape[1]) == label, -np.inf, scores)
        rival, true_counts = others.argmax(axis=1), self.counts(y, scores.shape[1])
        surplus, times = self.counts(rival, scores.shape[1]) - true_counts, self.times
        needed = (others.max(axis=1) - intercept)[:, None]
        gain = (y == label).astype(int) - (y == rival)

        def tally(alphas: Counts, betas: Counts) -> tuple[Table, Table]:
            support = _running_totals(X, ranking, ranking.positive, alphas)
            hurdle = needed - _running_totals(X, ranking, ranking.negative, betas)
            won, imbalance, correct = np.zeros((3, len(alphas), len(betas)), int)
            correct += times @ (y == rival)
            for other in np.delete(np.arange(len(true_counts)), label):
                taken = np.zeros_like(won)
                for change in (-1, 0, 1):
                    rows = (rival == other) & (gain == change)
                    if rows.any():
                        wins = _count_wins(support[rows], hurdle[rows], times[rows])
                        taken += wins
                        correct += change * wins
                won += taken
                imbalance += np.abs(surplus[other] - taken)
            return imbalance + np.abs(won - int(true_counts[label])), correct

        return tally


def _running_totals(
    X: Float[Any, "n d"], ranking: Ranking, features: Counts, counts: Counts
) -> Float[np.ndarray, "n counts"]:
    """Each row's score from the first `count` of `features`, for each of ascending `counts`."""
    features = features[: counts[-1]]
    joins_at = np.searchsorted(counts, np.arange(len(features)), side="right")
    steps = X @ sparse.csr_array(
        (ranking.influence[features], (features, joins_at)), shape=(X.shape[1], len(counts))
    )
    return np.cumsum(steps.toarray() if sparse.issparse(steps) else steps, axis=1)


def _count_wins(
    support: Float[np.ndarray, "n alphas"], hurdle: Float[np.ndarray, "n betas"], times: Labels
) -> Table:
    wins = np.zeros((support.shape[1], hurdle.shape[1]), int)
    block = int(np.clip(2**22 // wins.size, 1, 255))  # in cache, and countable in a byte
    for first in range(0, len(support), block):
        rows = slice(first, first + block)
        above = support[rows, :, None] > hurdle[rows, None, :]
        if (times[rows] == 1).all():
            wins += above.view(np.uint8).sum(axis=0, dtype=np.uint8)
        else:
            wins += np.einsum("n,nab->ab", times[rows], above)
    return wins

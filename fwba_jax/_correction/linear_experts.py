"""Experts of a linear model, for two classes or many, on dense or sparse rows.

A pair's score is the sum of two running totals, one along each ranking, so no pair is refitted.
"""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from fwba_jax._correction.experts import Counts, Ranking, Scorer, Table, Tally, expert_masks
from fwba_jax._inputs.scores import Codes, Scores
from fwba_jax._inputs.weights import ByRow

# Every pair is tried while pairs x rows is at most _EXHAUSTIVE; otherwise a grid costs _GRID.
_EXHAUSTIVE, _GRID = 2 * 10**8, 2 * 10**7
_MAX_RUNNING_TOTALS = 10**7


def expert_mask(
    coef: Float[np.ndarray, "scores d"],
    intercept: Float[np.ndarray, " scores"],
    X: Float[Any, "n d"],
    y: Codes,
    weight: ByRow | None = None,
) -> Bool[np.ndarray, "scores d"]:
    """Mask a linear model's weakest weights, for the least bias at no loss of training accuracy.

    True marks a weight to keep. `coef` has one row for two classes, else a row per class.
    """
    if len(coef) == 1:
        return expert_mask(np.vstack([0 * coef, coef]), np.append(0, intercept), X, y, weight)[1:]
    X = X if sparse.issparse(X) else np.asfortranarray(X, float)
    coef = coef.astype(float)
    times = np.ones(len(y), int) if weight is None else _integer_weights(weight)
    scorer = _LinearScorer(coef, intercept, X, y.astype(int), times)
    return expert_masks(scorer, coef, X @ coef.T + intercept)


def _integer_weights(weight: ByRow) -> Int[np.ndarray, " n"]:
    """Scale row weights to integers, so that ties are exact. 1 to 12 divide the scale, 27,720."""
    unit = max(weight[weight > 0].min(), weight.mean() / 100)
    return np.rint(weight / unit * 27_720).astype(int)


class _LinearScorer(Scorer):
    def __init__(self, coef: np.ndarray, bias: np.ndarray, X: Any, y: Codes, times: Counts) -> None:
        super().__init__(lambda k, mask: X @ (coef[k] * mask) + bias[k], y, times, _GRID // len(y))
        self.intercept, self.X = bias, X

    def budget(self, ranking: Ranking) -> tuple[int, int]:
        n = len(self.y)
        affordable = np.prod(np.add(ranking.full, 1)) * n <= _EXHAUSTIVE
        return _EXHAUSTIVE // n if affordable else self.pairs, _MAX_RUNNING_TOTALS // n

    def tally(self, label: int, ranking: Ranking, scores: Scores) -> Tally:
        """Make a function that measures bias and accuracy for a grid of pruned models at once.

        Only the weights of the class `label` are pruned; it wins a row if it beats the best other
        class.
        """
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
    support: Float[np.ndarray, "n alphas"], hurdle: Float[np.ndarray, "n betas"], times: Counts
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

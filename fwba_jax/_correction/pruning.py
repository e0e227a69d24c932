"""The two mitigations of Leino et al. (ICLR 2019), which prune a model's weakest features.

Feature parity keeps as many features of positive influence as of negative. An expert keeps the
`alpha` of most positive influence and the `beta` of most negative, for the least training bias.
The search for those two numbers is our reconstruction. It is the same for any model; what varies
is the `Scorer` that tries pairs on the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from fwba_jax._inputs.labels import ByRow, Codes
from fwba_jax._inputs.scores import Scores

Mask = Bool[np.ndarray, " d"]
Counts = Int[np.ndarray, " k"]
Grid = Int[np.ndarray, "alphas betas"]
# For every alpha and beta: how far the predicted class counts are from the true ones, and how
# many rows are predicted correctly.
PairScores = Callable[[Counts, Counts], tuple[Grid, Grid]]

_MAX_SWEEPS = 20
# For a linear model, every pair is tried while pairs x rows is at most _EXHAUSTIVE. Otherwise each
# grid costs _GRID.
_EXHAUSTIVE, _GRID = 2 * 10**8, 2 * 10**7
_MAX_RUNNING_TOTALS = 10**7


def parity_mask(influence: Float[np.ndarray, "*batch d"]) -> Bool[np.ndarray, "*batch d"]:
    """Mask the weakest features of the commoner sign, until as many are positive as negative.

    True marks a feature to keep. Among ties, later features are dropped first. If all have one
    sign, none is kept.
    """
    order = np.argsort(-np.abs(influence), axis=-1, stable=True)
    signs = np.sign(np.take_along_axis(influence, order, axis=-1))
    up, down = np.cumsum(signs > 0, axis=-1), np.cumsum(signs < 0, axis=-1)
    rank = np.select([signs > 0, signs < 0], [up, down], 0)
    mask = np.empty(influence.shape, bool)
    np.put_along_axis(mask, order, rank <= np.minimum(up, down)[..., -1:], axis=-1)
    return mask


class Ranking:
    """The features of positive influence and those of negative influence, strongest first."""

    def __init__(self, influence: Float[np.ndarray, " d"]) -> None:
        order = np.argsort(-np.abs(influence), stable=True)
        self.influence = influence
        self.positive, self.negative = order[influence[order] > 0], order[influence[order] < 0]
        self.full = (len(self.positive), len(self.negative))

    def mask(self, alpha: int, beta: int) -> Mask:
        """Keep the `alpha` most positive features, the `beta` most negative, and any at zero."""
        keep = np.ones(len(self.influence), bool)
        keep[self.positive[alpha:]] = keep[self.negative[beta:]] = False
        return keep

    def mass(self, alphas: Counts, betas: Counts) -> Float[np.ndarray, " k"]:
        """Sum the absolute influence of the alpha most positive and beta most negative features."""
        up, down = (
            np.cumulative_sum(np.abs(self.influence[side]), dtype=float, include_initial=True)
            for side in (self.positive, self.negative)
        )
        return up[alphas] + down[betas]


@dataclass
class Scorer:
    """Evaluates a model with masked features on its training rows.

    `score(label, mask)` gives each row's score for one class. Row i has the true class `y[i]` and
    counts `times[i]` times. One grid of the search may hold `pairs` (alpha, beta) pairs.
    """

    score: Callable[[int, Mask], Float[np.ndarray, " n"]]
    y: Codes
    times: Int[np.ndarray, " n"]
    pairs: int

    def correct(self, scores: Scores) -> int:
        return int(self.times @ (scores.argmax(axis=1) == self.y))

    def counts(self, codes: Codes, classes: int) -> Counts:
        return np.bincount(codes, self.times, classes).astype(int)

    def budget(self, ranking: Ranking) -> tuple[int, int]:
        """Limit the pruning search: the most pairs of feature counts, and values per count."""
        return self.pairs, self.pairs

    def tally(self, label: int, ranking: Ranking, scores: Scores) -> PairScores:
        """Make a function that measures bias and accuracy when the class `label` is pruned.

        For each pair (alpha positive and beta negative features kept) it gives the summed error of
        the predicted class counts, and the number of correct rows. Other classes' scores stay
        fixed.
        """
        trial, true_counts = scores.copy(), self.counts(self.y, scores.shape[1])

        def record(alpha: int, beta: int) -> tuple[int, int]:
            trial[:, label] = self.score(label, ranking.mask(alpha, beta))
            counts = self.counts(trial.argmax(axis=1), len(true_counts))
            return np.abs(counts - true_counts).sum(), self.correct(trial)

        return lambda alphas, betas: np.vectorize(record, [int, int])(alphas[:, None], betas)


def expert_masks(
    scorer: Scorer, influence: Float[np.ndarray, "classes d"], scores: Scores
) -> Bool[np.ndarray, "classes d"]:
    """Choose which features each class keeps, for the least bias at no loss of training accuracy.

    Each class keeps its alpha most positive and beta most negative features, found by coordinate
    descent on the total variation between the predicted and the true class shares. With two
    classes, give class 0 no influence or score.
    """
    least_correct = scorer.correct(scores)
    masks = np.ones(influence.shape, bool)
    if least_correct == scorer.times.sum():  # as is usual on wide data, and nothing can beat that
        return masks

    rankings = {label: Ranking(row) for label, row in enumerate(influence) if row.any()}
    chosen = {label: ranking.full for label, ranking in rankings.items()}
    for _ in range(_MAX_SWEEPS if len(rankings) > 1 else 1):
        before = dict(chosen)
        for label, ranking in rankings.items():
            tally = scorer.tally(label, ranking, scores)
            pair = _search(ranking, tally, chosen[label], least_correct, *scorer.budget(ranking))
            trial = scores.copy()
            trial[:, label] = scorer.score(label, ranking.mask(*pair))
            # A grid may round differently, which can move a row that is on the boundary.
            if scorer.correct(trial) >= least_correct:
                scores, chosen[label], masks[label] = trial, pair, ranking.mask(*pair)
        if chosen == before:
            break
    return masks


def _search(
    ranking: Ranking,
    tally: PairScores,
    start: tuple[int, int],
    least_correct: int,
    pairs: int,
    longest_side: int,
) -> tuple[int, int]:
    """Find how many positive and negative features to keep, (alpha, beta), for the least bias.

    The candidates are `start` and the pairs that classify at least `least_correct` rows correctly.

    Ties go to more correct rows, then more features, then more influence. If there are at most
    `pairs` pairs, all are tried. Otherwise a grid of that many is, and then ever finer grids
    between the best pair's neighbors, until they are consecutive numbers.
    """
    best = _best(ranking, tally, [np.array([count]) for count in start], least_correct=0)
    bounds = [(0, count) for count in ranking.full]
    while True:
        axes = _grid(bounds, pairs, longest_side)
        best = min(best, _best(ranking, tally, axes, least_correct))
        if all(len(axis) > high - low for axis, (low, high) in zip(axes, bounds, strict=True)):
            return best[-2:]
        bounds = list(map(_neighbors, axes, best[-2:]))


def _grid(bounds: list[tuple[int, int]], pairs: int, longest_side: int) -> list[Counts]:
    spans = [high - low + 1 for low, high in bounds]
    side = min(longest_side, max(int(pairs**0.5), pairs // min(spans)))
    side = max(side, 5)  # fewer points might not narrow the bounds
    return [
        np.linspace(*bound, min(side, span)).round().astype(int)
        for bound, span in zip(bounds, spans, strict=True)
    ]


def _neighbors(axis: Counts, count: int) -> tuple[int, int]:
    return max(axis[axis < count], default=count), min(axis[axis > count], default=count)


def _best(ranking: Ranking, tally: PairScores, axes: list[Counts], least_correct: int) -> Any:
    """Find a grid's least biased pair of feature counts that gets `least_correct` rows right.

    Returns its sort key, which ends in its alpha and beta. If there is no such pair, it sorts last.
    """
    imbalance, correct = tally(*axes)
    if not (allowed := correct >= least_correct).any():
        return (np.inf,)
    rows, columns = cells = np.nonzero(allowed & (imbalance == imbalance[allowed].min()))
    pair = axes[0][rows], axes[1][columns]
    keys = imbalance[cells], -correct[cells], -np.add(*pair), -ranking.mass(*pair), *pair
    first = np.lexsort(keys[::-1])[0]
    return tuple(key[first] for key in keys)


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
    """Evaluates a linear model, on dense or sparse rows, for a whole grid of pairs at once.

    A pair's score is the sum of two running totals, one along each ranking.
    """

    def __init__(self, coef: np.ndarray, bias: np.ndarray, X: Any, y: Codes, times: Counts) -> None:
        super().__init__(lambda k, mask: X @ (coef[k] * mask) + bias[k], y, times, _GRID // len(y))
        self.intercept, self.X = bias, X

    def budget(self, ranking: Ranking) -> tuple[int, int]:
        n = len(self.y)
        affordable = np.prod(np.add(ranking.full, 1)) * n <= _EXHAUSTIVE
        return _EXHAUSTIVE // n if affordable else self.pairs, _MAX_RUNNING_TOTALS // n

    def tally(self, label: int, ranking: Ranking, scores: Scores) -> PairScores:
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

        def tally(alphas: Counts, betas: Counts) -> tuple[Grid, Grid]:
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
) -> Grid:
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

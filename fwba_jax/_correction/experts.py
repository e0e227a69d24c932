"""The search for experts (Leino et al., ICLR 2019; the search itself is our reconstruction).

An expert keeps the `alpha` features of most positive influence and the `beta` of most negative.
The search is the same for any model; what varies is the `Scorer` that tries pairs on the data.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from fwba_jax._inputs.scores import Codes, Scores

_MAX_SWEEPS = 20

Mask = Bool[np.ndarray, " d"]
Counts = Int[np.ndarray, " k"]
Table = Int[np.ndarray, "alphas betas"]
# For every alpha and beta: how far the predicted class counts are from the true ones, and how
# many rows are predicted correctly.
Tally = Callable[[Counts, Counts], tuple[Table, Table]]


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

    def tally(self, label: int, ranking: Ranking, scores: Scores) -> Tally:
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
            pair = search(ranking, tally, chosen[label], least_correct, *scorer.budget(ranking))
            trial = scores.copy()
            trial[:, label] = scorer.score(label, ranking.mask(*pair))
            # A tally may round differently, which can move a row that is on the boundary.
            if scorer.correct(trial) >= least_correct:
                scores, chosen[label], masks[label] = trial, pair, ranking.mask(*pair)
        if chosen == before:
            break
    return masks


def search(
    ranking: Ranking,
    tally: Tally,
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
    only = [np.array([count]) for count in start]
    tried = _best(ranking, tally, only, least_correct=0)
    bounds = [(0, count) for count in ranking.full]
    while True:
        axes = _grid(bounds, pairs, longest_side)
        tried += _best(ranking, tally, axes, least_correct)
        *_, alpha, beta = min(tried)
        if all(len(axis) > high - low for axis, (low, high) in zip(axes, bounds, strict=True)):
            return int(alpha), int(beta)
        bounds = [_neighbors(axes[0], alpha), _neighbors(axes[1], beta)]


def _grid(bounds: list[tuple[int, int]], pairs: int, longest_side: int) -> list[Counts]:
    spans = [high - low + 1 for low, high in bounds]
    side = min(longest_side, max(int(pairs**0.5), pairs // min(spans)))
    side = max(side, 5)  # fewer points might not narrow the bounds
    return [
        np.linspace(*bound, min(side, span)).round().astype(int)
        for bound, span in zip(bounds, spans, strict=True)
    ]


def _neighbors(axis: Counts, count: int) -> tuple[int, int]:
    return int(max(axis[axis < count], default=count)), int(min(axis[axis > count], default=count))


def _best(ranking: Ranking, tally: Tally, axes: list[Counts], least_correct: int) -> list[tuple]:
    """Find a grid's least biased pair of feature counts that gets `least_correct` rows right.

    Returns a list of its sort key, which ends in its alpha and beta; empty if there is no such
    pair.
    """
    imbalance, correct = tally(*axes)
    if not (allowed := correct >= least_correct).any():
        return []
    rows, columns = cells = np.nonzero(allowed & (imbalance == imbalance[allowed].min()))
    pair = axes[0][rows], axes[1][columns]
    keys = imbalance[cells], -correct[cells], -np.add(*pair), -ranking.mass(*pair), *pair
    first = np.lexsort(keys[::-1])[0]
    return [tuple(key[first] for key in keys)]

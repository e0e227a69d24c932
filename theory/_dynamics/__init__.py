"""The dynamical mean-field theory of gradient descent, from docs/reference/theory-of-sgd.md.

`predict_paths` checks the theory's limits (`validity`), solves its equations (`mean_field`) at ever
finer resolutions (`discretization`), and accepts a solution only if a coarser one agrees with it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from theory._checks import NoPrediction
from theory._confusion import from_scores
from theory._distribution import Blocks, Mixture
from theory._dynamics import validity
from theory._dynamics.discretization import Resolution, Steps, Training, choose_resolutions
from theory._dynamics.mean_field import History, MeanField
from theory._dynamics.row_process import MarginLoss, differentiate_loss
from theory._numerics import Floats

_MOST_STOPS = 64  # beyond this many steps, predictions are interpolated
_TABLE_POINTS = 16381
_CHEAP_SECONDS = 0.5

_Batch = dict[Mixture, Blocks]  # mixtures of one shape, which are solved together


class PredictedPath(NamedTuple):
    """The predicted confusion table and intercepts at each step, or why they do not hold there."""

    tables: Floats
    intercepts: Floats  # by step and output
    why_not: np.ndarray  # "" where they hold


def predict_paths(
    mixtures: Iterable[Mixture], training: Training, steps: Sequence[int], *, slow: bool = True
) -> dict[Mixture, PredictedPath]:
    """Predict each mixture's confusion table after each number of training `steps`.

    Unless `slow`, predictions that would take over about two seconds are skipped.
    """
    loss, stops = differentiate_loss(training), np.unique(steps)
    if len(stops) > _MOST_STOPS and not training.optimizer:
        # Predictions change fastest at first, so most of the stops that are solved for are early.
        first, last = max(stops[0], 1), stops[-1]
        spread = [stops[:1], np.geomspace(first, last, 40), np.linspace(first, last, 24)]
        stops = np.unique(np.concatenate(spread).round().astype(int))

    paths = {}
    alike: dict[Any, _Batch] = defaultdict(dict)
    for mixture in mixtures:
        if reason := validity.check_before(mixture, training, loss):
            paths[mixture] = _refuse(steps, reason)
        else:
            blocks = Blocks.of(mixture, rotate=training.commutes_with_rotations)
            kinds = len(np.unique(blocks.variances, axis=0))
            alike[mixture.labels, len(blocks.counts), kinds][mixture] = blocks
    for batch in alike.values():
        try:
            for mixture, path in _refine(batch, training, loss, stops, slow).items():
                paths[mixture] = _interpolate(path, stops, steps)
        except NoPrediction as error:  # for its cost, or from the optimizer
            paths |= dict.fromkeys(batch, _refuse(steps, str(error)))
    return paths


def _refuse(steps: Sized, reason: str) -> PredictedPath:
    """Make a path with no values. Its NaN broadcasts against the tables of any mixture."""
    missing = np.full((len(steps), 1, 1, 1), np.nan)
    return PredictedPath(missing, missing, np.full(len(steps), reason, object))


def _refine(
    batch: _Batch, training: Training, loss: MarginLoss, stops: Steps, slow: bool
) -> dict[Mixture, PredictedPath]:
    """Solve mixtures of one shape at ever finer resolutions, each until two solutions agree."""
    waiting = list(batch.items())
    mixture, blocks = waiting[0]
    paths = dict.fromkeys(batch, _refuse(stops, ""))  # so that the coarsest agrees with nothing
    for resolution in choose_resolutions(blocks, mixture._outputs, training, stops, slow=slow):
        # Steps in the first half of training are worth refining only while that is cheap.
        unsettled, wanted = [], (stops >= stops[-1] // 2) | (resolution.seconds < _CHEAP_SECONDS)
        for first in range(0, len(waiting), resolution.at_once):
            some = dict(waiting[first : first + resolution.at_once])
            for mixture, path in _solve(some, training, loss, resolution, stops).items():
                agreed = validity.agree(mixture, training, path.tables, paths[mixture].tables)
                apart = ~agreed & (path.why_not == "")
                path.why_not[apart], paths[mixture] = validity.UNSOLVED, path
                if not resolution.level or apart[wanted].any():
                    unsettled.append((mixture, batch[mixture]))
        waiting = unsettled
    return paths


def _solve(
    batch: _Batch, training: Training, loss: MarginLoss, resolution: Resolution, stops: Steps
) -> dict[Mixture, PredictedPath]:
    """Solve the equations of some mixtures together, and check each solution at each stop."""
    paths: dict[Mixture, PredictedPath] = {}
    with np.errstate(all="ignore"):  # a solution that overflows is NaN, and agrees with no other
        try:
            solution = MeanField(batch, training, loss, resolution)
        except np.linalg.LinAlgError:
            if len(batch) == 1:
                return dict.fromkeys(batch, _refuse(stops, ""))
            for mixture in batch:  # one's failure must not cost the others their predictions
                paths |= _solve({mixture: batch[mixture]}, training, loss, resolution, stops)
            return paths
        by_stop = zip(*map(solution.scores_at, stops), strict=True)
        means, covariances, intercepts = (np.stack(part, axis=1) for part in by_stop)
        ends = resolution.slices.edges[1:]
        for place, mixture in enumerate(batch):
            history = History(*(part[place] for part in solution.history))
            reasons = [validity.check_after(mixture, training, history, ends, at) for at in stops]
            tables = from_scores(mixture, means[place], covariances[place], _TABLE_POINTS)
            paths[mixture] = PredictedPath(tables, intercepts[place], np.array(reasons, object))
    return paths


def _interpolate(path: PredictedPath, stops: Steps, steps: Sequence[int]) -> PredictedPath:
    """Interpolate a path from its `stops` to `steps`. Between two stops it holds if both do."""
    before, after = np.searchsorted(stops, steps, "right") - 1, np.searchsorted(stops, steps)
    why_not = np.where(path.why_not[after] == "", path.why_not[before], path.why_not[after])
    share = (steps - stops[before]) / np.maximum(stops[after] - stops[before], 1)
    share[why_not != ""] = np.nan
    tables, intercepts = ((a[before].T * (1 - share) + a[after].T * share).T for a in path[:2])
    return PredictedPath(tables, intercepts, why_not)

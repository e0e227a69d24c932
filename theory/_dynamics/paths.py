"""Predicted trajectories of gradient descent, each accepted only if a coarser solution agrees."""

from collections.abc import Sequence

import numpy as np

from theory import _confusion
from theory._checks import NoPrediction
from theory._distribution import Floats, Gaussians, Mixture, as_gaussians, as_mixture
from theory._dynamics import resolution, validity
from theory._dynamics.losses import Loss, loss_of
from theory._dynamics.solve import Solution
from theory._dynamics.training import Training
from theory._dynamics.trajectory import MOST_STOPS, Path, Trajectory, interpolate
from theory._dynamics.two_class import paths as two_class

__all__ = ["Trajectory", "predict_paths"]  # pickles look for Trajectory here

# Between two solutions, of which the finer has under half the error.
_BIAS_AGREEMENT, _MIXTURE_AGREEMENT, _ACCURACY_AGREEMENT = 0.005, 0.008, 0.012
_TABLE_POINTS = 16381


def predict_paths(
    distributions: Sequence[Gaussians | Mixture],
    training: Training,
    steps: Sequence[int],
    *,
    slow: bool = True,
) -> list[Path]:
    """Predict each distribution's confusion table after each number of training `steps`.

    Unless `slow`, predictions that would take over about two seconds are skipped.
    """
    paths: dict[int, Path] = {}
    simple: dict[int, Gaussians] = {}
    try:
        loss = loss_of(training.loss)
    except NoPrediction as error:
        return [Path.refused(as_mixture(each), steps, str(error)) for each in distributions]
    largest = validity.largest_step(training)
    for place, distribution in enumerate(distributions):
        mixture = as_mixture(distribution)
        try:
            validity.check(mixture, training, loss, largest)
            if two_class.covers(training) and (gaussians := as_gaussians(distribution)):
                simple[place] = gaussians
            else:
                paths[place] = _refine_until_stable(mixture, training, loss, np.array(steps), slow)
        except NoPrediction as error:
            paths[place] = Path.refused(mixture, steps, str(error))
    paths |= two_class.predict_paths(simple, training, loss, np.array(steps))
    return [paths[place] for place in range(len(distributions))]


def _refine_until_stable(
    mixture: Mixture, training: Training, loss: Loss, steps: np.ndarray, slow: bool
) -> Path:
    stops = np.unique(steps)
    if len(stops) > MOST_STOPS and not training.optimizer:
        # Predictions change fastest at first, so most of the stops that are solved for are early.
        first, last = max(stops[0], 1), stops[-1]
        spread = [stops[:1], np.geomspace(first, last, 40), np.linspace(first, last, 24)]
        stops = np.unique(np.concatenate(spread).round().astype(int))
    coarsest, *finer = resolution.affordable(mixture, training, stops, slow=slow)
    path = _solve(mixture, training, loss, coarsest, stops)
    for each in finer:
        coarse, path = path, _solve(mixture, training, loss, each, stops)
        unsettled = ~_agree(path.tables, coarse.tables) & (path.why_not == "")
        path.why_not[unsettled] = validity.UNSOLVED
        if not unsettled[stops >= stops[-1] // 2].any():
            break
    # A step between two stops holds only if both do.
    after, before = np.searchsorted(stops, steps), np.searchsorted(stops, steps, "right") - 1
    why_not = np.where(path.why_not[after] == "", path.why_not[before], path.why_not[after])
    tables, intercepts = (interpolate(steps, stops, a) for a in (path.tables, path.intercepts))
    return Path(steps, tables, intercepts, why_not)


def _agree(tables: Floats, others: Floats) -> np.ndarray:
    """For each step, whether two predicted confusion tables agree in biases and accuracy."""
    gaps = tables - others
    biases = (gaps.sum(axis=2) - gaps.sum(axis=3)) / tables.sum(axis=(2, 3))[..., None]
    allowed = _BIAS_AGREEMENT if biases[0].size == 2 else _MIXTURE_AGREEMENT
    accuracy = np.einsum("sgkk->s", gaps)
    return (np.abs(biases).max(axis=(1, 2)) <= allowed) & (np.abs(accuracy) <= _ACCURACY_AGREEMENT)


def _solve(
    mixture: Mixture,
    training: Training,
    loss: Loss,
    level: resolution.Resolution,
    stops: np.ndarray,
) -> Path:
    try:
        with np.errstate(all="ignore"):  # a solution that overflows is refused
            solution = Solution(mixture, training, loss, level)
            models = [solution.model(stop) for stop in stops]
            means, covariances, intercepts = map(np.array, zip(*models, strict=True))
            tables = _confusion.from_scores(mixture, means, covariances, _TABLE_POINTS)
            doubts = [validity.doubt(mixture, training, solution.history, stop) for stop in stops]
            return Path(stops, tables, intercepts, np.array(doubts, object))
    except np.linalg.LinAlgError:
        return Path.refused(mixture, stops.tolist(), "")  # its NaN agrees with no other solution

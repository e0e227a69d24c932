"""Trajectories from the two-class solver, each accepted only if a coarser solution agrees."""

from collections import defaultdict

import numpy as np

from theory._checks import NoPrediction
from theory._distribution import SIGNS, Gaussians, as_mixture
from theory._dynamics import validity
from theory._dynamics.losses import Loss
from theory._dynamics.training import Training, cut
from theory._dynamics.trajectory import MOST_STOPS, Path, interpolate
from theory._dynamics.two_class.solve import Solution
from theory._dynamics.two_class.weights import Kinds
from theory._linear import from_confusion, from_scores

_AGREEMENT = 0.004  # between two solutions, of which the finer has under half the error
_LEVELS = 4  # each has twice the slices and sampled rows of the one before
_ROWS = (509, 1021, 2039, 4093, 8191)
_BYTES_AT_ONCE = 1e8
_MOST_EPOCHS = 25
_MOST_SHARE, _MOST_BIAS_MOVED, _MOST_OPPOSITION = 0.25, 0.0035, 5


def covers(training: Training) -> bool:
    """Whether the fast two-class solver applies: plain SGD on single rows, for up to 25 epochs."""
    plain = training.batch_size == 1 and not training.optimizer and not training.averaged
    return plain and training.epochs <= _MOST_EPOCHS


def predict_paths(
    distributions: dict[int, Gaussians], training: Training, loss: Loss, steps: np.ndarray
) -> dict[int, Path]:
    """Predict SGD's confusion table after each number of `steps`, for many distributions."""
    paths: dict[int, Path] = {}
    by_count: dict[int, dict[int, Kinds]] = defaultdict(dict)
    for place, distribution in distributions.items():
        try:
            kinds = Kinds.of(distribution)
            by_count[len(kinds.counts)][place] = kinds
        except NoPrediction as error:
            paths[place] = Path.refused(as_mixture(distribution), steps.tolist(), str(error))
    for alike in by_count.values():
        paths |= _refine_until_stable(alike, training, loss, steps)
    return paths


def _refine_until_stable(
    waiting: dict[int, Kinds], training: Training, loss: Loss, steps: np.ndarray
) -> dict[int, Path]:
    paths, coarse = {}, _solve_at_level(waiting, training, loss, steps, 0)
    for level in range(1, _LEVELS):
        fine, unsettled = _solve_at_level(waiting, training, loss, steps, level), {}
        for place, path in fine.items():
            gaps = np.subtract(from_confusion(path.tables), from_confusion(coarse[place].tables))
            apart = ~(np.abs(gaps).max(axis=0) <= _AGREEMENT) & (path.why_not == "")
            path.why_not[apart], paths[place] = validity.UNSOLVED, path
            if apart.any():
                unsettled[place] = waiting[place]
        waiting, coarse = unsettled, fine
    return paths


def _solve_at_level(
    cells: dict[int, Kinds], training: Training, loss: Loss, steps: np.ndarray, level: int
) -> dict[int, Path]:
    """Solve SGD's equations at one `level` of accuracy, for a batch of distributions at a time."""
    if not cells:
        return {}
    stops = steps.tolist() if training.epochs > 1 and len(steps) <= MOST_STOPS else ()
    # One pass needs no sampled rows, so fine slices cost little.
    per_epoch = 16 if training.epochs == 1 else 4 if len(steps) <= MOST_STOPS else 8
    slices = cut(training, per_epoch << level, stops)
    rows = _ROWS[level + (training.epochs > 5)]
    kinds = len(next(iter(cells.values())).counts)
    each = 16 * (kinds + 4) * len(slices.edges) ** 2 + 20 * rows * training.epochs**2
    at_once, places, found = int(np.clip(_BYTES_AT_ONCE // each, 1, 16)), list(cells), {}
    for first in range(0, len(places), at_once):
        batch = places[first : first + at_once]
        stacked = Kinds(*map(np.array, zip(*(cells[place] for place in batch), strict=True)))
        solution = Solution(stacked, training, loss, slices, rows)
        margins, spreads = solution.margins.T, np.sqrt(solution.variances.T)
        measures = from_scores(solution.kinds.shares[:, 1:], -margins[0], margins[1], *spreads)
        parts = measures.confusion, solution.intercept.T[..., None], _runs_differ(solution).T
        for place, *lines in zip(batch, *parts, strict=True):
            tables, intercepts, differ = (interpolate(steps, slices.edges, a) for a in lines)
            why_not = np.where(differ > 0, validity.RUNS_DIFFER, "").astype(object)
            found[place] = Path(steps, tables, intercepts, why_not)
    return found


def _runs_differ(solution: Solution) -> np.ndarray:
    """Whether training runs differ too much for the theory to hold, by time and distribution.

    It takes their differences to be normal. That fails where they are much of a score's variance
    and the bias depends on them, or where the classes move the margins in opposite directions.
    """
    lever, covariance = solution.lever, solution.between_runs
    own, spreads = np.einsum("scyy->scy", covariance), np.sqrt(solution.variances)
    with np.errstate(all="ignore"):
        share = own / solution.variances
        density = np.exp(-0.5 * (solution.margins / spreads) ** 2) / np.sqrt(2 * np.pi) / spreads
        sensitivity = SIGNS * solution.kinds.shares * density
        bias_moved = np.abs(np.einsum("scy,scyz->scz", sensitivity, covariance)) / np.sqrt(own)
        cosine = np.minimum(lever[:, 0, 1] / np.sqrt(lever[:, 0, 0] * lever[:, 1, 1] + 1e-300), 0)
        opposed = share.min(axis=-1) / (1 - cosine**2) ** 2 > _MOST_OPPOSITION
        return ((share > _MOST_SHARE) & (bias_moved > _MOST_BIAS_MOVED)).any(axis=-1) | opposed

"""Predicted trajectories of SGD, each accepted only if a coarser solution agrees with it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from theory._checks import NoPrediction
from theory._distribution import Floats, Gaussians
from theory._dynamics import validity
from theory._dynamics.losses import Loss, loss_of
from theory._dynamics.slices import cut
from theory._dynamics.solve import Solution, Training
from theory._dynamics.weights import Kinds
from theory._linear import from_scores

_AGREEMENT = 0.004  # between two solutions, of which the finer has under half the error
_LEVELS = 4  # each has twice the slices and sampled rows of the one before
_ROWS = (509, 1021, 2039, 4093, 8191)
_MOST_STOPS = 64  # past these, steps are read off between the slices' edges
_BYTES_AT_ONCE = 1e8


class Trajectory(NamedTuple):
    """The mean bias, accuracy and intercept after each number of steps."""

    step: Any
    bias: Any
    accuracy: Any
    intercept: Any


class Path(NamedTuple):
    """A trajectory that is NaN at the steps for which `why_not` has a reason."""

    trajectory: Trajectory
    why_not: np.ndarray

    @classmethod
    def refused(cls, steps: Sequence[int], reason: str) -> "Path":
        trajectory = Trajectory(np.array(steps), *np.full((3, len(steps)), np.nan))
        return cls(trajectory, np.full(len(steps), reason, object))

    def trusted(self) -> Trajectory:
        if reason := self.why_not[self.trajectory.step.argmax()]:
            raise NoPrediction(reason)
        return self.trajectory


def predict_paths(
    distributions: Sequence[Gaussians], training: Training, steps: Sequence[int]
) -> list[Path]:
    """Each distribution's trajectory. They are solved together only because that is faster."""
    paths: dict[int, Path] = {}
    by_count: dict[int, dict[int, Kinds]] = defaultdict(dict)
    try:
        loss = loss_of(training.loss)
    except NoPrediction as error:
        return [Path.refused(steps, str(error))] * len(distributions)
    epochs = min(training.epochs, validity.MOST_EPOCHS)
    largest = cut(training.n, epochs, training.schedule, 8, ()).rates.max()
    for place, distribution in enumerate(distributions):
        try:
            kinds = Kinds.of(distribution)
            validity.check(kinds, training, loss, largest)
            by_count[len(kinds.counts)][place] = kinds
        except NoPrediction as error:
            paths[place] = Path.refused(steps, str(error))
    for alike in by_count.values():
        paths |= _refine_until_stable(alike, training, loss, np.array(steps))
    return [paths[place] for place in range(len(distributions))]


def _refine_until_stable(
    waiting: dict[int, Kinds], training: Training, loss: Loss, steps: np.ndarray
) -> dict[int, Path]:
    paths, coarse = {}, _solve_at_level(waiting, training, loss, steps, 0)
    for level in range(1, _LEVELS):
        fine, unsettled = _solve_at_level(waiting, training, loss, steps, level), {}
        for place, (values, differ) in fine.items():
            apart = ~(np.abs(values - coarse[place][0])[:2].max(axis=0) <= _AGREEMENT)
            why_not = np.full(len(steps), "", object)
            why_not[apart], why_not[differ] = validity.UNSOLVED, validity.RUNS_DIFFER
            values = np.where(apart | differ, np.nan, values)
            paths[place] = Path(Trajectory(steps, *values), why_not)
            if (apart & ~differ).any():
                unsettled[place] = waiting[place]
        waiting, coarse = unsettled, fine
    return paths


def _solve_at_level(
    cells: dict[int, Kinds], training: Training, loss: Loss, steps: np.ndarray, level: int
) -> dict[int, tuple[Floats, np.ndarray]]:
    """Solve at one resolution: bias, accuracy and intercept, and where runs differ too much."""
    if not cells:
        return {}
    stops = steps.tolist() if training.epochs > 1 and len(steps) <= _MOST_STOPS else ()
    # One pass needs no sampled rows, so fine slices cost little.
    per_epoch = 16 if training.epochs == 1 else 4 if len(steps) <= _MOST_STOPS else 8
    slices = cut(training.n, training.epochs, training.schedule, per_epoch << level, stops)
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
        differ = validity.runs_differ(solution).T
        by_cell = np.stack([*measures, solution.intercept.T, differ], axis=1)
        for place, lines in zip(batch, by_cell, strict=True):
            values = np.array([np.interp(steps, slices.edges, line) for line in lines])
            found[place] = values[:3], values[3] > 0
    return found

"""Training runs that `fwba_jax.simulate` cannot make: their jobs, their rows and their measures."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd

import fwba_jax
from sims._runner.experiment import Described, Job, Point

T = TypeVar("T")
Measures = dict[str, Any]


def job_of(
    one_run: Callable[[list[T], int, int], Iterable[Measures]],
    settings: Mapping[int, T],
    made_by: Callable[[T], tuple[Any, ...]],
    **sizes: Any,
) -> Job:
    """Wrap a function that makes one run as a `Job`, which the runner repeats.

    Args:
        one_run: Takes a list of the settings, the base seed and the run's index, and yields each
            setting's measures in turn.
        settings: Each cell's setting, by the cell's number.
        made_by: Gives the values that identify a setting's saved runs.
        sizes: The job's `chunk` and `memory`.
    """

    def work(seed: int, runs: range) -> pd.DataFrame:
        return pd.DataFrame(
            {"cell": cell, "run": run, **measures}
            for run in runs
            for cell, measures in zip(
                settings, one_run([*settings.values()], seed, run), strict=True
            )
        )

    return Job(list(settings), Described(work, lambda cell: made_by(settings[cell])), **sizes)


def group_by(axis: str, points: Mapping[int, Point]) -> dict[Any, dict[int, Point]]:
    """Divide the numbered parameter settings `points` by their value of `axis`."""
    groups: dict[Any, dict[int, Point]] = defaultdict(dict)
    for cell, point in points.items():
        groups[point[axis]][cell] = point
    return groups


def bias_and_accuracy(predicted: np.ndarray, truth: np.ndarray) -> Measures:
    """Measure predictions of two classes, along the last axis.

    The bias is that of `fwba_jax.metrics.bias_amplification`, which takes only one run at a time.
    """
    return {"bias": predicted.mean(-1) - truth.mean(-1), "accuracy": (predicted == truth).mean(-1)}


def variation_and_accuracy(predicted: np.ndarray, truth: np.ndarray) -> Measures:
    """Measure predictions of any classes. The bias is the total variation of the class shares."""
    labels = pd.Categorical(truth, np.union1d(truth, predicted))  # a class may have no test row
    classes = fwba_jax.metrics.class_amplification(labels, predicted)
    bias = fwba_jax.metrics.total_variation(classes["bias"].fillna(classes["predicted_share"]))
    return {"bias": bias, "accuracy": np.mean(predicted == truth)}


def draw_by_class(labels: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw the indices of `counts[k]` random rows of each class k, without replacement."""
    rows = [rng.permutation(np.flatnonzero(labels == k))[:count] for k, count in enumerate(counts)]
    return np.concatenate(rows)

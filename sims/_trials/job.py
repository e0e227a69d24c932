"""Helpers for experiments with their own training code: making jobs, measuring and sampling."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import fwba_jax
from sims import Job
from sims._runner.experiment import Described

# Given the base seed and a run's index, yields each parameter setting's index and measurements.
OneRun = Callable[[int, int], Iterable[tuple[int, Mapping[str, Any]]]]


def job_of(one_run: OneRun, made_by: Mapping[int, tuple[Any, ...]], **sizes: Any) -> Job:
    """Wrap a function that makes one training run as a `Job`, which the runner repeats.

    `made_by` maps each parameter setting's index to the values that identify its saved runs.
    """
    return Job(list(made_by), Described(partial(_rows, one_run), made_by.__getitem__), **sizes)


def bias_and_accuracy(predicted: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """Compute bias (predicted less true share of class 1) and accuracy, over the last axis."""
    return {"bias": predicted.mean(-1) - truth.mean(-1), "accuracy": (predicted == truth).mean(-1)}


def distance_and_accuracy(predicted: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """Compute accuracy and, as `bias`, the total variation of predicted and true class shares."""
    bias = pd.Series(predicted).value_counts().sub(pd.Series(truth).value_counts(), fill_value=0)
    distance = fwba_jax.metrics.total_variation(bias.to_numpy() / len(truth))
    return {"bias": distance, "accuracy": np.mean(predicted == truth)}


def draw_by_class(labels: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw the indices of `counts[k]` random rows of each class k, without replacement."""
    rows = [rng.permutation(np.flatnonzero(labels == k))[:count] for k, count in enumerate(counts)]
    return np.concatenate(rows)


def _rows(one_run: OneRun, seed: int, runs: range) -> pd.DataFrame:
    return pd.DataFrame(
        {"cell": cell, "run": run, **measures}
        for run in runs
        for cell, measures in one_run(seed, run)
    )

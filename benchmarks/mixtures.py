"""Many classes and groups beside a scikit-learn loop: python -m benchmarks.mixtures [PART ...].

The parts are `memory` and `speed`, on ten classes, and `agreement`, on ten random mixtures.
"""

import sys
from functools import partial

import numpy as np
from joblib import cpu_count
from scipy import stats

import fwba_jax
import theory
from benchmarks import _mixtures
from benchmarks._measure import in_new_process
from benchmarks.rules import in_turns, shown

TEN, N = _mixtures.own_features([0.1] * 10, [64] * 10), 300
_SIMULATE = "from benchmarks.mixtures import *; fwba_jax.simulate(TEN, N, seeds={})"


def engine(mixture: theory.Mixture, n: int, seeds: int) -> np.ndarray:
    """Each run's bias for every group and class."""
    bias = fwba_jax.simulate(mixture, n, seeds=seeds, by="group").bias.to_numpy()
    return bias.reshape(-1, seeds).T


def peer(mixture: theory.Mixture, n: int, seeds: int, test_rows: int = 0) -> np.ndarray:
    tables = _mixtures.peer(mixture, n, seeds, test_rows)
    within_groups = tables / tables.sum(axis=(2, 3), keepdims=True)
    return (within_groups.sum(axis=2) - within_groups.sum(axis=3)).reshape(seeds, -1)


def errors_apart(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    error = np.hypot(stats.sem(ours), stats.sem(theirs))
    return np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) / error


def speed() -> None:
    ratios, both = in_turns(partial(peer, TEN, N), partial(engine, TEN, N))
    print(
        f"Ten classes, n = {N}, {TEN.features} features, {cpu_count()} cores: {shown(ratios)} "
        f"times the loop; biases at most {errors_apart(*both).max():.1f} standard errors apart."
    )


def memory() -> None:
    for seeds in (512, 8192):
        peak = in_new_process("-c", _SIMULATE.format(seeds)).gigabytes
        print(f"Ten classes, {seeds:,} seeds: {peak:.2f} GB at the peak.")


def agreement() -> None:
    """The loop counts its predictions on test rows, so it shares no formula with the engine."""
    rng, gaps = np.random.default_rng(20), []
    for classes, groups in zip((2, 2, 3, 3, 4, 5, 6, 7, 8, 10), (3, 2, 1) * 4, strict=False):
        mixture, n = _mixtures.random_mixture(rng, classes, groups), int(rng.integers(60, 300))
        ours, theirs = engine(mixture, n, 1024), peer(mixture, n, 128, test_rows=2000)
        gaps.append(errors_apart(ours, theirs))
        print(
            f"{classes} classes, {groups} groups, {mixture.features} features, n = {n}: biases up "
            f"to {100 * np.abs(ours.mean(axis=0)).max():.1f} points, at most {gaps[-1].max():.1f} "
            "standard errors from the loop's.",
            flush=True,
        )
    every = np.concatenate(gaps)
    print(
        f"Of {len(every)} biases, {np.sum(every > 3)} are over 3 standard errors apart; chance "
        f"gives {len(every) * 2 * stats.norm.sf(3):.1f}. Their root mean square is "
        f"{np.sqrt(np.mean(every**2)):.2f}."
    )


if __name__ == "__main__":
    # Memory comes first, since a new process starts with its parent's peak.
    for part in (memory, speed, agreement):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()

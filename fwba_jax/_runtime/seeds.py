"""A run's random numbers come from the base seed and its index alone."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

Key = Any  # two uint32 words, on the last axis


class Keys(NamedTuple):
    """Independent keys for each thing that a run leaves to chance. New ones go at the end."""

    labels: Key
    noise: Key
    lengths: Key
    order: Key
    folds: Key
    test: Key

    def of(self, runs: int | slice) -> "Keys":
        return Keys(*(key[runs] for key in self))


def run_keys(seed: int | list[int], runs: Iterable[int]) -> Keys:
    sequences = (np.random.SeedSequence(seed, spawn_key=(int(run),)) for run in runs)
    state = np.array([sequence.generate_state(2 * len(Keys._fields)) for sequence in sequences])
    return Keys(*np.split(state, len(Keys._fields), axis=1))


def spawned_keys(key: Key, count: int) -> Keys:
    """Keys for `count` draws that follow from one key. Fewer are the first of more."""
    state = np.random.SeedSequence(key.tolist()).generate_state(2 * len(Keys._fields) * count)
    return Keys(*np.split(state.reshape(count, -1), len(Keys._fields), axis=1))


def cut(runs: range, size: int) -> list[range]:
    return [runs[first : first + size] for first in range(0, len(runs), size)]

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
    indices, words = [int(run) for run in runs], 2 * len(Keys._fields)
    if len(indices) > 8 and max(indices) < 2**32 and isinstance(seed, int) and seed < 2**64:
        state = _spawned(np.random.SeedSequence(seed).pool, np.array(indices, np.uint32), words)
    else:
        sequences = (np.random.SeedSequence(seed, spawn_key=(run,)) for run in indices)
        state = np.array([sequence.generate_state(words) for sequence in sequences])
    return Keys(*np.split(state, len(Keys._fields), axis=1))


def _spawned(pool: np.ndarray, runs: np.ndarray, words: int) -> np.ndarray:
    """The same states, all at once. One by one, they cost a sixth as much as a small run does."""

    def hashed(values: np.ndarray, start: int, factor: int, steps: range) -> np.ndarray:
        keys = np.array([start * factor**step % 2**32 for step in steps], np.uint32)
        values = (values ^ keys) * (keys * np.uint32(factor))
        return values ^ values >> 16

    mixed = 0xCA01F9DD * pool - 0x4973F715 * hashed(
        runs[:, None], 0x43B0D7E5, 0x931E8875, range(16, 20)
    )
    return hashed(
        np.tile(mixed ^ mixed >> 16, words)[:, :words], 0x8B51F9DD, 0x58F38DED, range(words)
    )


def spawned_keys(key: Key, count: int) -> Keys:
    """Keys for `count` draws that follow from one key. Fewer are the first of more."""
    state = np.random.SeedSequence(key.tolist()).generate_state(2 * len(Keys._fields) * count)
    return Keys(*np.split(state.reshape(count, -1), len(Keys._fields), axis=1))


def cut(runs: range, size: int) -> list[range]:
    return [runs[first : first + size] for first in range(0, len(runs), size)]

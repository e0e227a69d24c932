"""Random keys. A run's keys depend only on the base seed and the run's index."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

Key = Any  # two uint32 words, on the last axis

_INTERLEAVED = 6  # keys that `spawned_keys` takes from one stream; saved test rows depend on it


class Keys(NamedTuple):
    """An independent random key for each use in a run. Add new fields last, to keep old streams."""

    labels: Key
    noise: Key
    lengths: Key
    order: Key
    folds: Key
    test: Key
    mitigation: Key

    def of(self, runs: Any) -> "Keys":
        return Keys(*(key[runs] for key in self))


def run_keys(seed: int | list[int], runs: Iterable[int]) -> Keys:
    indices, words = [int(run) for run in runs], 2 * len(Keys._fields)
    if len(indices) > 8 and max(indices) < 2**32 and isinstance(seed, int) and seed < 2**64:
        state = _spawn_states(
            np.random.SeedSequence(seed).pool, np.array(indices, np.uint32), words
        )
    else:
        sequences = (np.random.SeedSequence(seed, spawn_key=(run,)) for run in indices)
        state = np.array([sequence.generate_state(words) for sequence in sequences])
    return Keys(*np.split(state, len(Keys._fields), axis=1))


def _spawn_states(pool: np.ndarray, runs: np.ndarray, words: int) -> np.ndarray:
    """Compute NumPy's seed words for many runs' random generators at once, as a loop is slow.

    Each row equals `SeedSequence(seed, spawn_key=(run,)).generate_state(words)`.
    """

    def hashed(values: np.ndarray, start: int, factor: int, steps: range) -> np.ndarray:
        keys = np.array([start * factor**step % 2**32 for step in steps], np.uint32)
        values = (values ^ keys) * (keys * np.uint32(factor))
        return values ^ values >> 16

    spawn_keys = hashed(runs[:, None], 0x43B0D7E5, 0x931E8875, range(16, 20))
    mixed = 0xCA01F9DD * pool - 0x4973F715 * spawn_keys
    cycled = np.tile(mixed ^ mixed >> 16, words)[:, :words]
    return hashed(cycled, 0x8B51F9DD, 0x58F38DED, range(words))


def spawned_keys(key: Key, count: int) -> Keys:
    """Derive `count` sets of random keys from `key`. A smaller `count` gives a prefix of them."""
    first = np.random.SeedSequence(key.tolist())
    streams = [first.generate_state(2 * _INTERLEAVED * count)]
    streams += [s.generate_state(2 * count) for s in first.spawn(len(Keys._fields) - _INTERLEAVED)]
    state = np.hstack([stream.reshape(count, -1) for stream in streams])
    return Keys(*np.split(state, len(Keys._fields), axis=1))


def cut(items: Any, size: int) -> list[Any]:
    return [items[first : first + size] for first in range(0, len(items), size)]

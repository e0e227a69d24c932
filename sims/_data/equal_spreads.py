"""Transform two-class data so that both classes have the same spread, and keep their means.

Every row gets a random new label, and is shifted from its old class's mean to its new one's.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fwba_jax import sample
from fwba_jax.distributions import Resampled, Sampler

_ROWS_FOR_MEANS, _TEST_ROWS = 40_000, 4000


def with_equal_spreads(data: Any) -> Sampler | Resampled:
    """Return a version of the two-class distribution `data` with the same noise in both classes.

    The class means are kept.
    """
    if not isinstance(data, Resampled):
        return Sampler(_Relabeled(data), test_rows=_TEST_ROWS)
    labels = np.random.default_rng(0).permutation(data.y)
    X = _move_rows(data.X, data.y, labels, _gap(data.X, data.y))
    return Resampled(X, labels, prior=data.prior)


@dataclass(frozen=True)
class _Relabeled:
    """Samples `data`, relabels rows at random, and shifts each to its new class's mean."""

    data: Any

    def __call__(self, rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
        X, y = sample(self.data, n, seed=int(rng.integers(2**63)))
        labels = rng.random(n) < 0.5
        return _move_rows(X, y, labels, _estimate_gap(self.data)), labels


@cache
def _estimate_gap(data: Any) -> np.ndarray:
    parts = range(_ROWS_FOR_MEANS // _TEST_ROWS)
    return np.mean([_gap(*sample(data, _TEST_ROWS, run=run)) for run in parts], axis=0)


def _gap(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The mean row of class 1 less that of class 0."""
    return X[y].mean(axis=0) - X[~y].mean(axis=0)


def _move_rows(X: np.ndarray, old: np.ndarray, new: np.ndarray, gap: np.ndarray) -> np.ndarray:
    return X + np.outer(new.astype(X.dtype) - old, gap)

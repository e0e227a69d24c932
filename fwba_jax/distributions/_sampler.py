"""A distribution from a user's function."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fwba_jax._inputs.checks import Mistake, check_count
from fwba_jax._inputs.names import name_of
from fwba_jax._jax.keys import Keys, run_keys
from fwba_jax._model import is_binary
from fwba_jax.distributions._base import Data, Distribution, Samples, WeightedRows, equally_weighted

_TRIAL_ROWS, _ENTRIES_AT_ONCE = 100, 1 << 22


@dataclass(frozen=True, eq=False)
class Sampler(Data):
    """Data from `draw(rng, n)`, which returns n independent rows X and their labels y, 0 or 1.

    Every call must sample the same distribution, with all its randomness from the NumPy generator
    `rng`. Classifiers are measured on further calls: `test_rows` new rows for each run, by default
    the larger of 20 n and 2,000 sqrt(n).

    >>> import fwba_jax
    >>> def counts(rng, n):
    ...     y = rng.random(n) < 0.5
    ...     return rng.poisson(0.1 + 0.2 * y[:, None], (n, 50)), y
    >>> runs = fwba_jax.simulate(Sampler(counts), n=100, rule="lbfgs", seeds=4)
    >>> bool(runs.accuracy.min() > 0.8)
    True
    """

    draw: Callable[[np.random.Generator, int], tuple[Any, Any]]
    test_rows: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not callable(self.draw):
            raise Mistake(f"Sampler takes a function draw(rng, n); got {self.draw!r:.60}.")
        if self.test_rows is not None:
            check_count("test_rows", self.test_rows, least=1)

    @property
    def name(self) -> str:
        return name_of(self.draw)

    @cached_property
    def _source(self) -> "Sampled":
        return Sampled(self)


@dataclass(frozen=True, eq=False)
class Sampled(Distribution):
    """The simulator's view of a `Sampler`. It checks all that the function returns."""

    sampler: Sampler
    _saved_as = "Sampled"

    def draw(self, keys: Keys, n: int) -> Samples:
        X, y = zip(*(self._rows(key, n) for key in keys.noise), strict=True)
        if widths := {rows.shape[1] for rows in X} - {self.features}:
            raise self._mistake(
                f"the same features each time; got {self.features}, then {widths.pop()}"
            )
        return np.stack(X), np.stack(y)

    def test_size(self, n: int) -> int:
        return self.sampler.test_rows or super().test_size(n)

    def test_rows(self, keys: Keys, n: int) -> Iterator[WeightedRows]:
        """Yield a run's test set in a few large parts, since each calls the user's function."""
        wanted = self.test_size(n)
        parts = -(-wanted // max(_ENTRIES_AT_ONCE // self.features, 64))
        size = -(-wanted // parts)
        for part in range(parts):
            X, y = self.draw(run_keys(keys.test.tolist(), [part]), size)
            yield equally_weighted(X, y, parts * size)

    @cached_property
    def features(self) -> int:
        """Count the columns in trial draws, which also check that all randomness is from `rng`."""
        first, again, other = (np.column_stack(self._rows(seed, _TRIAL_ROWS)) for seed in (0, 0, 1))
        if not np.array_equal(first, again):
            raise self._mistake(
                "the same rows for the same rng, or runs cannot be paired or resumed. Take all "
                "its randomness from rng, and none from np.random"
            )
        if np.array_equal(first, other):
            raise self._mistake(
                "other rows for another rng, or models are measured on their training rows. Take "
                "its randomness from rng, and not from a seed of its own"
            )
        return first.shape[1] - 1

    def _rows(self, seed: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
        drawn = self.sampler.draw(np.random.default_rng(seed), n)
        if not isinstance(drawn, tuple | list) or len(drawn) != 2:
            raise self._mistake(f"the pair X, y; got {type(drawn).__name__}")
        X, y = (np.asarray(part.toarray() if sparse.issparse(part) else part) for part in drawn)
        if X.ndim != 2 or len(X) != n or not X.size or y.shape != (n,):
            raise self._mistake(
                f"X of shape (n, d) and y of shape (n,); for n = {n} got {X.shape} and {y.shape}"
            )
        if X.dtype.kind not in "biuf" or not np.isfinite(X).all():
            raise self._mistake("an X of finite numbers, with none missing")
        if not is_binary(y):
            raise self._mistake(f"labels that are 0 and 1, or booleans; got {y[:5].tolist()}")
        return X if X.dtype == np.float32 else X.astype(float, copy=False), y == 1

    def _mistake(self, expected: str) -> Mistake:
        return Mistake(f"The sampler {self.sampler.name} must return {expected}.")

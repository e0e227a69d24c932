"""A distribution from a user's function."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fwba_jax._inputs.checks import Mistake, check_count, listing
from fwba_jax._inputs.labels import class_codes, codes_in, complete_codes
from fwba_jax._inputs.names import name_of
from fwba_jax._jax.random import Keys, run_keys
from fwba_jax._model import as_codes, as_floats
from fwba_jax.distributions._base import Data, Distribution, Samples, WeightedRows

_TRIAL_ROWS, _MOST_TRIALS, _ENTRIES_AT_ONCE = 100, 50, 1 << 22


@dataclass(frozen=True, eq=False)
class Sampler(Data):
    """Data from `draw(rng, n)`, which returns n independent rows X and their labels y.

    It may return each row's protected group as a third value. Every call must sample the same
    distribution, with all its randomness from the NumPy generator `rng`.

    Args:
        test_rows: How many new rows to measure each run on; by default the larger of 20 n and
            2,000 sqrt(n).
        labels, groups: All the possible values. Give them if one is so rare that a trial of a few
            thousand rows may miss it.

    >>> import fwba_jax
    >>> def counts(rng, n):
    ...     y = rng.random(n) < 0.5
    ...     return rng.poisson(0.1 + 0.2 * y[:, None], (n, 50)), y
    >>> runs = fwba_jax.simulate(Sampler(counts), n=100, rule="lbfgs", seeds=4)
    >>> bool(runs.accuracy.min() > 0.8)
    True
    """

    draw: Callable[[np.random.Generator, int], tuple[Any, ...]]
    _: KW_ONLY
    test_rows: int | None = None
    labels: Sequence[Any] | None = None
    groups: Sequence[Any] | None = None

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
    """Draws rows by calling a user's `Sampler` function, and validates all that it returns."""

    sampler: Sampler

    @property
    def labels(self) -> tuple[Any, ...]:
        return self._names[0]

    @property
    def group_names(self) -> tuple[Any, ...]:
        return self._names[1] or (0,)

    def draw(self, keys: Keys, n: int) -> Samples:
        X, y, *groups = zip(*(self._rows(key, n) for key in keys.noise), strict=True)
        if widths := {rows.shape[1] for rows in X} - {self.features}:
            raise self._mistake(
                f"the same features each time; got {self.features}, then {widths.pop()}"
            )
        if bool(groups) != bool(self._names[1]):
            raise self._mistake("groups as a third value in every call, or in none")
        codes = as_codes(self._codes("labels", y, self.labels), len(self.labels))
        return Samples(
            np.stack(X), codes, *(self._codes("groups", g, self._names[1]) for g in groups)
        )

    def test_size(self, n: int) -> int:
        return self.sampler.test_rows or super().test_size(n)

    def test_rows(self, keys: Keys, n: int) -> Iterator[WeightedRows]:
        """Yield a run's test set in a few large parts, since each calls the user's function."""
        wanted = self.test_size(n)
        parts = -(-wanted // max(_ENTRIES_AT_ONCE // self.features, 64))
        size = -(-wanted // parts)
        for part in range(parts):
            yield self._weighted(
                self.draw(run_keys(keys.test.tolist(), [part]), size), parts * size
            )

    @cached_property
    def features(self) -> int:
        """The number of features, from trial draws that also check the sampler's use of `rng`."""
        first, again, other = (self._rows(seed, _TRIAL_ROWS) for seed in (0, 0, 1))
        if not all(map(_same, first, again)):
            raise self._mistake(
                "the same rows for the same rng, or runs cannot be paired or resumed. Take all "
                "its randomness from rng, and none from np.random"
            )
        if all(map(_same, first, other)):
            raise self._mistake(
                "other rows for another rng, or models are measured on their training rows. Take "
                "its randomness from rng, and not from a seed of its own"
            )
        return first[0].shape[1]

    @cached_property
    def _names(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The sorted class labels and protected groups: as declared, or as seen in trial draws."""
        trials = np.clip(4 * _ENTRIES_AT_ONCE // (_TRIAL_ROWS * self.features), 2, _MOST_TRIALS)
        drawn = (self._rows(seed, _TRIAL_ROWS)[1:] for seed in range(trials))
        y, *groups = map(np.concatenate, zip(*drawn, strict=False))
        labels = y if self.sampler.labels is None else list(self.sampler.labels)
        groups = groups if self.sampler.groups is None else [np.array(self.sampler.groups, object)]
        of = f"of the sampler {self.sampler.name}"
        names = complete_codes(f"The third value {of}", groups[0]).names if groups else ()
        return tuple(class_codes(f"The y {of}", labels).names), tuple(names)

    def _codes(self, kind: str, drawn: Sequence[np.ndarray], names: tuple[Any, ...]) -> np.ndarray:
        values = np.stack(drawn)
        codes = codes_in(values.ravel(), names).reshape(values.shape)
        if (codes < 0).any():
            raise self._mistake(
                f"the {kind} {listing(names, 10)}; got {values[codes < 0][:1].tolist()[0]!r}. If "
                f"that is only rare, list them all with Sampler(draw, {kind}=[...])"
            )
        return codes

    def _rows(self, seed: Any, n: int) -> list[np.ndarray]:
        drawn = self.sampler.draw(np.random.default_rng(seed), n)
        if not isinstance(drawn, tuple | list) or len(drawn) not in (2, 3):
            raise self._mistake(f"the pair X, y, or X, y, groups; got {type(drawn).__name__}")
        X, *rest = (np.asarray(part.toarray() if sparse.issparse(part) else part) for part in drawn)
        if X.ndim != 2 or len(X) != n or not X.size or any(part.shape != (n,) for part in rest):
            shapes = " and ".join(str(part.shape) for part in (X, *rest))
            raise self._mistake(f"X of shape (n, d) and y of shape (n,); for n = {n} got {shapes}")
        if X.dtype.kind not in "biuf" or not np.isfinite(X).all():
            raise self._mistake("an X of finite numbers, with none missing")
        return [as_floats(X), *rest]

    def _mistake(self, expected: str) -> Mistake:
        return Mistake(f"The sampler {self.sampler.name} must return {expected}.")


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return pd.DataFrame(first).equals(pd.DataFrame(second))  # missing labels are reported later

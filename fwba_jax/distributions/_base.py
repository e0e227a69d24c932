"""The interface between a distribution and the simulator: drawing rows, and measuring models."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf, isqrt
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from fwba_jax._inputs.labels import as_array
from fwba_jax._jax.device import VECTOR, Program, cut, dot, map_batch, on_cpu, pad_to, runs_per_call
from fwba_jax._jax.random import Keys, run_keys, spawned_keys, uniform
from fwba_jax.metrics._table import Table
from theory import Mixture
from theory._resampling import Population, sample_size

# A JAX pytree that is called as recipe(keys, n), in compiled code, to draw one run's `Samples`.
# Their rows end in the columns of `padding`.
Recipe = Callable[[Keys, int], Any]

# Test rows come in parts of a fixed size, so that they do not depend on what else is simulated.
_ROWS_A_PART, _PARTS_SCORED_AT_ONCE = 50, 400
_DRAWS_FOR_THE_PRIOR = 10


class Samples(NamedTuple):
    """A training set for each run: features, class indices (booleans if two) and any groups."""

    X: Float[np.ndarray, "runs n d"]
    y: np.ndarray
    groups: np.ndarray | None = None


class WeightedRows(NamedTuple):
    """Weighted test rows: row i has the probability mass `shares[g, c, i]` in group g, class c."""

    X: Float[Any, "m d"]
    shares: Float[np.ndarray, "groups classes m"]


class Data(ABC):
    """Base class of the data distributions that users construct; `_source` draws their rows."""

    _source: Any


class Distribution(ABC):
    """A source of training and test rows. A subclass defines `features`, and `recipe` or `draw`.

    A subclass's name and fields identify saved runs, so they are part of the results' format.

    Attributes:
        recipe: None, or a method that returns a `Recipe`, so that compiled code can draw the rows.
        exact: None, or a method that computes, with no test rows, the confusion table of a
            `LinearModel` that was trained on `n` rows.
        dtype: The precision of the rows.
        labels, group_names: What the class codes and the group codes stand for.
        most_rows: The largest training set that can be drawn.
    """

    recipe: Any = None
    exact: Any = None
    dtype: Any = np.dtype(np.float64)
    labels: Any = (0, 1)
    group_names: Any = (0,)
    most_rows: Any = inf

    @property
    @abstractmethod
    def features(self) -> int: ...

    @property
    def classes(self) -> np.ndarray | None:
        """The labels that `sample` returns, or None if it returns booleans."""
        return as_array(self.labels)

    def draw(self, keys: Keys, n: int) -> Samples:
        """Draw a training set of `n` rows for each run."""
        size = runs_per_call(len(keys.noise), n * self.features)
        X, *rest = _draw(n, self.recipe(), keys, size=size, dtype=self.dtype, fuse=n > 1)
        return Samples(X[..., : self.features], *rest)

    def check(self, n: int) -> None:  # noqa: B027
        """Raise a `Mistake` if a training set of `n` rows cannot be drawn."""

    def optimum(self, log_odds_shift: float = 0) -> Table | None:
        """The Bayes classifier's confusion table, with its log odds shifted; None if unknown."""
        return None

    def mixture(self, *, rotate: bool) -> Mixture | None:
        """This distribution as a mixture of independent normal features, if it is one.

        With `rotate`, for a rule that commutes with rotations, a rotation of it will do.
        """
        return None

    def population_size(self, n: int) -> int:
        """The number of rows of `population(n)`."""
        return sample_size(self.features, n)

    def population(self, n: int) -> Population:
        """The rows of two classes that theory draws `n` from: by default, a large sample."""
        size = self.population_size(n)
        draws = (self.draw(run_keys(0, [run]), size) for run in range(_DRAWS_FOR_THE_PRIOR))
        (X,), (y,), groups = next(draws)
        # The bias can be very sensitive to the prior, so that is counted on many more rows.
        share = np.mean([y.mean(), *(each.y.mean() for each in draws)])
        prior, y, zeros = np.array([1 - share, share]), y.astype(int), np.zeros(size, int)
        chances, groups = n * prior[y] / np.bincount(y)[y], zeros if groups is None else groups[0]
        return Population(
            X, y, prior, chances, zeros, np.arange(size), groups, len(self.group_names), True
        )

    @property
    def noiseless(self) -> "Distribution":
        """This distribution without its label noise. Models are measured on that one."""
        return self

    def add_noise(self, table: Table) -> Table:
        """Convert a confusion table on the `noiseless` distribution into the one on this."""
        return table

    def test_size(self, n: int) -> int:
        """Choose a test set size whose sampling error is small beside the variation between runs.

        `n` is the size of each run's training set.
        """
        return max(20 * n, 2000 * isqrt(n))

    def test_rows(self, keys: Keys, n: int) -> Iterator[WeightedRows]:
        """Yield, in parts, the test set of one run that trained on `n` rows."""
        at_once = 2 * runs_per_call(32, _ROWS_A_PART * self.features)
        return self._in_parts(keys, n, at_once, partial(self.draw, n=_ROWS_A_PART))

    def test_scores(self, keys: Keys, n: int, coef: np.ndarray) -> Iterator[WeightedRows]:
        """Yield one run's test set in parts, with the scores `X @ coef.T` in place of the rows X.

        Computing the scores in compiled code is faster than returning the rows.
        """
        if not self.recipe:
            return (WeightedRows(X @ coef.T, shares) for X, shares in self.test_rows(keys, n))
        count, width = len(coef), self.features + padding(self.features)
        padded = pad_to(coef.astype(self.dtype), 1 << (count - 1).bit_length(), width)
        fitting = _PARTS_SCORED_AT_ONCE if on_cpu() else 2**28 // (_ROWS_A_PART * self.features)
        at_once = int(np.clip(fitting, 1, _PARTS_SCORED_AT_ONCE))

        def score(own: Keys) -> Samples:
            shared = self.recipe(), padded
            products, *rest = _score(_ROWS_A_PART, shared, own, size=at_once, dtype=self.dtype)
            return Samples(products[:, :count].swapaxes(1, 2), *rest)

        return self._in_parts(keys, n, at_once, score)

    def _in_parts(self, keys: Keys, n: int, at_once: int, make: Any) -> Iterator[WeightedRows]:
        parts = -(-self.test_size(n) // _ROWS_A_PART)
        own = spawned_keys(keys.test, parts)
        for some in cut(np.arange(parts), at_once):
            yield self._weighted(make(own.of(some)), parts * _ROWS_A_PART)

    def _weighted(self, drawn: Samples, total: int) -> WeightedRows:
        """Turn sampled rows into test rows of weight 1 / `total`, under their class and group."""
        X, y, groups = drawn
        return WeightedRows(X.reshape(y.size, -1), self._membership(y, groups) / total)

    def _membership(self, y: np.ndarray, groups: Any) -> Bool[np.ndarray, "groups classes m"]:
        in_class = y.ravel() == np.arange(len(self.labels))[:, None]
        if groups is None:
            return in_class[None]
        return in_class & (groups.ravel() == np.arange(len(self.group_names))[:, None, None])

    def prefixes(self) -> list[tuple[Hashable, int]]:
        """List (key, most features) for the distributions that this one's first columns follow.

        A sweep uses them to cut narrower samples from one wide draw. The last key is this one's
        own.
        """
        return [(self, self.features)]

    def reduced(self, n: int) -> "Distribution | None":
        """A distribution with fewer features that is equivalent for `n` training rows, or None.

        The equivalence holds only for learning rules that commute with rotations.
        """
        return None


@dataclass(frozen=True)
class Derived(Distribution):
    """A distribution that transforms the samples of `inner`."""

    inner: Distribution

    @property
    def features(self) -> int:
        return self.inner.features

    @property
    def dtype(self) -> np.dtype:
        return self.inner.dtype

    @property
    def labels(self) -> tuple[Any, ...]:
        return self.inner.labels

    @property
    def classes(self) -> np.ndarray | None:
        return self.inner.classes

    @property
    def group_names(self) -> tuple[Any, ...]:
        return self.inner.group_names

    @property
    def recipe(self) -> Any:
        return self.inner.recipe and (lambda: self.alter_recipe(self.inner.recipe()))

    @abstractmethod
    def alter_recipe(self, recipe: Any) -> Recipe: ...

    def prefixes(self) -> list[tuple[Hashable, int]]:
        transform = replace(self, inner=None)  # type: ignore[arg-type]
        return [((transform, key), width) for key, width in self.inner.prefixes()]


@dataclass(frozen=True)
class Batch:
    """The training sets of a range of simulation runs, drawn only when `samples` is read.

    There are at most `size` runs. Compiled calls are padded to it, so that they share a program.
    """

    source: Distribution
    n: int
    seed: int
    runs: range
    size: int

    @cached_property
    def keys(self) -> Keys:
        return run_keys(self.seed, self.runs)

    @property
    def samples(self) -> Samples:
        # Python 3.11's `cached_property` would let only one thread draw at a time.
        if "drawn" not in vars(self):
            vars(self)["drawn"] = self.source.draw(self.keys, self.n)
        return vars(self)["drawn"]


class Components(NamedTuple):
    """The components of a mixture distribution: their probabilities, classes and groups.

    `tails[c]` is P(component > c). Without `labels`, the components are the two classes.
    """

    tails: Float[np.ndarray, " boundaries"]
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None

    def draw(self, keys: Keys, n: int) -> tuple[Array, Array, Array | None]:
        """Draw a mixture component for each of `n` rows; return components, classes and groups."""
        past = uniform(keys.labels, jnp.arange(n)[:, None], jnp.int32(0)) <= self.tails[None]
        if self.labels is None:
            return past[:, 0], past[:, 0], None
        component = past.sum(axis=1, dtype=jnp.uint32)
        groups = None if self.groups is None else jnp.asarray(self.groups)[component]
        return component, jnp.asarray(self.labels)[component], groups


def by_row(values: Float[Any, "components d"], component: Array) -> Float[Array, "n d"]:
    """Look up, for each data row, the row of `values` that belongs to its mixture component."""
    if len(values) == 2:
        return jnp.where(component[:, None], values[1:], values[:1])
    return jnp.asarray(values)[component] if len(values) > 2 else jnp.asarray(values)


def padding(width: int) -> int:
    """How many columns of zeros to add to a wide sample, so that each row starts a cache line."""
    return -width % VECTOR if width > 64 else 0


def block_prefixes(start: Any, blocks: Iterable[tuple[int, Any]]) -> list[tuple[Hashable, int]]:
    """Compute keys that show when one distribution's features are the first columns of another's.

    Each block of identical features gets a hash of the blocks up to it, and their feature count.
    `blocks` holds (count, parameters), and `start` the parameters that all blocks share. A block's
    hash omits its own count, so equal hashes show that one sample is another's first columns.
    """
    so_far, width = hashlib.sha256(repr(start).encode()), 0
    prefixes: list[tuple[Hashable, int]] = []
    for count, parameters in blocks:
        so_far.update(repr(parameters).encode())
        prefixes.append((so_far.digest(), width := width + count))
        so_far.update(b"%d" % count)
    return prefixes


def _draw_run(n: int, recipe: Recipe, keys: Keys) -> Any:
    return recipe(keys, n)


def _score_rows(n: int, shared: tuple[Recipe, Array], keys: Keys) -> Any:
    recipe, coef = shared
    X, *rest = recipe(keys, n)
    return map_batch(partial(dot, X), coef), *rest


_draw, _score = Program(_draw_run), Program(_score_rows)

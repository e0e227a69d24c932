"""What the engine asks of a distribution. It never looks inside one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from math import isqrt
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Bool, Float

from fwba_jax._jax.device import Program, dot, each, on_cpu
from fwba_jax._jax.keys import Keys, spawned_keys
from fwba_jax._model import LinearModel
from theory import Gaussians, Performance

Samples = tuple[Float[np.ndarray, "runs n d"], Bool[np.ndarray, "runs n"]]
Rows = tuple[Float[np.ndarray, "n d"], Bool[np.ndarray, " n"]]

# A part's size is fixed, so that a cell's test rows do not depend on the cells beside it.
_ROWS_A_PART, _ENTRIES_AT_ONCE, _PARTS_SCORED_AT_ONCE = 50, 1 << 19, 400


class FreshRows(NamedTuple):
    """Rows to measure on, and the share of all data that each stands for, under either label."""

    X: Float[Any, "m d"]
    shares: Float[np.ndarray, "2 m"]

    @classmethod
    def among(cls, total: int, X: np.ndarray, y: Bool[np.ndarray, " m"]) -> "FreshRows":
        return cls(X, np.array([~y, y]) / total)


class Recipe(Protocol):
    """A JAX pytree that draws one run's sample inside a compiled trainer."""

    @property
    def dtype(self) -> np.dtype: ...

    def draw_one(self, keys: Keys, n: int) -> tuple[Any, Any]: ...


class Data(ABC):
    """A distribution as users hold it, with none of the engine's methods."""

    @property
    @abstractmethod
    def _source(self) -> "Distribution": ...


class Distribution(ABC):
    """`features`, and a `recipe` or `draw`, are enough. The rest is for speed or exactness."""

    @property
    @abstractmethod
    def features(self) -> int: ...

    @property
    def compiles(self) -> bool:
        """Whether it has a `recipe`."""
        return False

    @property
    def recipe(self) -> Recipe:
        raise NotImplementedError

    def draw(self, keys: Keys, n: int) -> Samples:
        """A training set for each run."""
        return self.draw_some(keys, n, len(keys.noise))

    def draw_some(self, keys: Keys, n: int, wanted: int) -> Samples:
        """For the first runs alone, by the program that all of them would take."""
        with jax.enable_x64(self.recipe.dtype == np.float64):
            X, y = _draw(n, self.recipe, keys, wanted, fuse=n > 1)
        return X[:wanted, :, : self.features], y[:wanted]

    def check(self, n: int) -> None:  # noqa: B027
        """Refuse a size that it cannot supply."""

    @property
    def is_exact(self) -> bool:
        """Whether it has `exact` and `prior`."""
        return False

    def exact(self, models: LinearModel) -> Performance:
        """The performance of models on the leading columns, by a formula."""
        raise NotImplementedError

    @property
    def prior(self) -> float:
        raise NotImplementedError

    def optimum(self, tilt: float = 0) -> Performance | None:
        """That of the Bayes-optimal classifier, with `tilt` added to its log odds; if known."""
        return None

    def test_size(self, n: int) -> int:
        """Rows enough that their noise is small beside the spread between training sets."""
        return max(20 * n, 2000 * isqrt(n))

    def fresh(self, keys: Keys, n: int) -> Iterator[FreshRows]:
        """In parts, the rows on which to measure the one run that trained on `n` others."""
        at_once = int(np.clip(_ENTRIES_AT_ONCE // (_ROWS_A_PART * self.features), 1, 80))
        return self._parts(keys, n, at_once, lambda own, _: self.draw(own, _ROWS_A_PART))

    def scores(self, keys: Keys, n: int, coef: Float[np.ndarray, "k d"]) -> Iterator[FreshRows]:
        """`fresh`, with each row's products with `coef` in its place."""
        if not self.compiles:
            return (FreshRows(X @ coef.T, shares) for X, shares in self.fresh(keys, n))
        # The rows then never leave the cache, which is several times as fast.
        recipe, count = self.recipe, len(coef)
        padded = np.zeros((1 << (count - 1).bit_length(), self.features), recipe.dtype)
        padded[:count] = coef

        def score(own: Keys, parts: int) -> Any:
            with jax.enable_x64(recipe.dtype == np.float64):
                products, y = _score(_ROWS_A_PART, recipe, own, padded, parts, fuse=True)
            return products[:, :count].swapaxes(1, 2), y

        fitting = _PARTS_SCORED_AT_ONCE if on_cpu() else 2**28 // (_ROWS_A_PART * self.features)
        return self._parts(keys, n, int(np.clip(fitting, 1, _PARTS_SCORED_AT_ONCE)), score)

    def _parts(
        self, keys: Keys, n: int, at_once: int, make: Callable[[Keys, int], Any]
    ) -> Iterator[FreshRows]:
        parts = -(-self.test_size(n) // _ROWS_A_PART)
        own = spawned_keys(keys.test, parts + at_once)
        for first in range(0, parts, at_once):
            wanted = min(at_once, parts - first)
            X, y = (made[:wanted] for made in make(own.of(slice(first, first + at_once)), wanted))
            yield FreshRows.among(parts * _ROWS_A_PART, X.reshape(y.size, -1), y.ravel())

    def nests(self) -> list[tuple[Hashable, int]]:
        """Each kind of distribution that is leading columns of this one, and up to how many.

        The last is its own kind.
        """
        return [(self, self.features)]

    def reduced(self, n: int) -> "Distribution | None":
        """Fewer features on which a rule that commutes with rotations does just the same."""
        return None

    @property
    def for_theory(self) -> Gaussians | None:
        return None

    @property
    def entry_bytes(self) -> int:
        return 8


class Derived(Distribution):
    """A distribution made from the samples of another. `change` says how, for `nests`."""

    inner: Distribution

    @property
    @abstractmethod
    def change(self) -> Hashable: ...

    @property
    def features(self) -> int:
        return self.inner.features

    @property
    def compiles(self) -> bool:
        return self.inner.compiles

    @property
    def entry_bytes(self) -> int:
        return self.inner.entry_bytes

    def nests(self) -> list[tuple[Hashable, int]]:
        return [((self.change, kind), width) for kind, width in self.inner.nests()]


def _draw_each(n: int, recipe: Recipe, keys: Keys, wanted: Any, *, whole: Any) -> Any:
    return each(partial(whole, partial(recipe.draw_one, n=n)), keys, first=wanted)


def _score_each(n: int, recipe: Recipe, keys: Keys, coef: Any, wanted: Any, *, whole: Any) -> Any:
    def part(own: Keys) -> Any:
        X, y = recipe.draw_one(own, n)
        padded = jax.numpy.pad(coef, ((0, 0), (0, X.shape[1] - coef.shape[1])))
        return each(partial(dot, X), padded), y

    return each(partial(whole, part), keys, first=wanted)


_draw, _score = Program(_draw_each, static=1), Program(_score_each, static=1)

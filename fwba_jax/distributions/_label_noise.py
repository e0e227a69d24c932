"""Any distribution, with some of its labels flipped."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from fwba_jax._inputs.checks import Mistake, check_finite
from fwba_jax._jax import random
from fwba_jax._jax.keys import Keys
from fwba_jax._model import LinearModel
from fwba_jax.distributions._base import Data, Derived, Distribution, FreshRows, Recipe, Samples
from fwba_jax.distributions._gaussian import source_of
from theory import Performance
from theory._linear import from_errors


@dataclass(frozen=True)
class LabelNoise(Data):
    """`distribution`, with each label flipped by the chance `flip`, or by a chance for each class.

    Classifiers are measured against the noisy labels too, since those are what the data has.

    >>> import fwba_jax, theory
    >>> runs = fwba_jax.simulate(LabelNoise(theory.synthetic(), 0.1), 100, rule="lbfgs", seeds=4)
    >>> bool(runs.accuracy.max() < 0.9)
    True
    """

    distribution: Any
    flip: float | tuple[float, float]

    def __post_init__(self) -> None:
        if isinstance(self.distribution, LabelNoise):
            raise Mistake("These labels are noisy already; give one LabelNoise the whole chance.")
        source_of(self.distribution)  # for its error
        if isinstance(self.flip, list | np.ndarray):
            object.__setattr__(self, "flip", tuple(self.flip))
        for chance in self._flips:
            check_finite("The chance of a flipped label", chance)
        if len(self._flips) != 2 or not all(0 <= chance < 0.5 for chance in self._flips):
            raise Mistake(
                "The chance of a flipped label must be from 0 up to, but not including, 0.5: one "
                f"number, or one for each class; got {self.flip!r:.60}."
            )

    @property
    def _flips(self) -> tuple[float, float]:
        return self.flip if isinstance(self.flip, tuple) else (self.flip, self.flip)

    @cached_property
    def _source(self) -> "Flipped":
        return Flipped(source_of(self.distribution), self._flips)


class Flipping(NamedTuple):
    inner: Recipe
    flips: Float[np.ndarray, "2"]

    @property
    def dtype(self) -> np.dtype:
        return self.inner.dtype

    def draw_one(self, keys: Keys, n: int) -> tuple[Any, Any]:
        X, y = self.inner.draw_one(keys, n)
        chance = random.uniform(keys.labels, jnp.arange(n), jnp.int32(1))
        return X, y ^ (chance <= jnp.where(y, self.flips[1], self.flips[0]))


@dataclass(frozen=True)
class Flipped(Derived):
    inner: Distribution
    flips: tuple[float, float]
    _saved_as = "Flipped"

    @property
    def change(self) -> Hashable:
        return "flipped", self.flips

    @property
    def recipe(self) -> Flipping:
        return Flipping(self.inner.recipe, np.array(self.flips, np.float32))

    def draw(self, keys: Keys, n: int) -> Samples:
        if self.compiles:
            return super().draw(keys, n)
        X, y = self.inner.draw(keys, n)
        chance = np.array([np.random.default_rng([*key, 1]).random(n) for key in keys.labels])
        return X, y ^ (chance < np.where(y, self.flips[1], self.flips[0]))

    def check(self, n: int) -> None:
        self.inner.check(n)

    def reduced(self, n: int) -> "Flipped | None":
        inner = self.inner.reduced(n)
        return None if inner is None else replace(self, inner=inner)

    @property
    def is_exact(self) -> bool:
        return self.inner.is_exact

    def exact(self, models: LinearModel) -> Performance:
        return self._against_noisy_labels(self.inner.exact(models))

    def optimum(self, tilt: float = 0) -> Performance | None:
        """A label is more likely 1 where P(x, 1) (1 - 2 flip_1) exceeds P(x, 0) (1 - 2 flip_0)."""
        clean = self.inner.optimum(np.log((1 - 2 * self.flips[1]) / (1 - 2 * self.flips[0])))
        return clean and self._against_noisy_labels(clean)

    def test_size(self, n: int) -> int:
        return self.inner.test_size(n)

    def fresh(self, keys: Keys, n: int) -> Iterator[FreshRows]:
        return map(self._relabeled, self.inner.fresh(keys, n))

    def scores(self, keys: Keys, n: int, coef: Float[np.ndarray, "k d"]) -> Iterator[FreshRows]:
        return map(self._relabeled, self.inner.scores(keys, n, coef))

    def _relabeled(self, rows: FreshRows) -> FreshRows:
        """Each row counts under both labels, by their chances, which adds no noise."""
        up, down = self.flips
        return FreshRows(rows.X, np.array([[1 - up, down], [up, 1 - down]]) @ rows.shares)

    def _against_noisy_labels(self, clean: Performance) -> Performance:
        (up, down), prior = self.flips, self.inner.prior
        positives, negatives = ((1 - clean.accuracy + side * clean.bias) / 2 for side in (1, -1))
        return from_errors(
            (1 - up) * positives + down * (prior - negatives),
            (1 - down) * negatives + up * (1 - prior - positives),
        )

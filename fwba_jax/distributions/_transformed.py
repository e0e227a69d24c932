"""Distributions made from another, by flipping some labels or by rectifying the features."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from fwba_jax._inputs.checks import Mistake, check_finite
from fwba_jax._jax.random import Keys, uniform
from fwba_jax.distributions._base import Data, Derived, Distribution, Recipe, Samples, Table
from fwba_jax.distributions._correlated import Correlated
from fwba_jax.distributions._gaussian import source_of
from theory import Gaussians, Mixture, NoPrediction
from theory._resampling import Population


@dataclass(frozen=True)
class LabelNoise(Data):
    """`distribution`, with each label flipped with probability `flip`: one, or one for each class.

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


@dataclass(frozen=True)
class Flipped(Derived):
    """Draws from `inner` with labels flipped at random, at the probability `flips[true class]`."""

    flips: tuple[float, float]

    def alter_recipe(self, recipe: Recipe) -> Recipe:
        return Partial(_draw_flipped, recipe, np.array(self.flips, np.float32))

    def draw(self, keys: Keys, n: int) -> Samples:
        if self.recipe:
            return super().draw(keys, n)
        X, y, groups = self.inner.draw(keys, n)
        chance = [np.random.default_rng([*key, 1]).random(n) for key in keys.labels]
        return Samples(X, y ^ (chance < np.where(y, self.flips[1], self.flips[0])), groups)

    def check(self, n: int) -> None:
        if len(self.labels) > 2:
            raise Mistake(f"LabelNoise takes two classes; got {len(self.labels):,}.")
        self.inner.check(n)

    def mixture(self, *, rotate: bool) -> Mixture | None:
        """Split each component into the rows that are flipped and those that are not."""
        if not (clean := self.inner.mixture(rotate=rotate)):
            return None
        flips = np.take(self.flips, clean._labels)
        chances = np.column_stack([1 - flips, flips])
        component, flipped = np.nonzero(chances)
        _, means, variances = clean._moments
        return Mixture(
            (clean._shares[:, None] * chances)[component, flipped],
            clean.counts,
            means[component],
            variances[component],
            labels=np.take(clean.classes, clean._labels[component] ^ flipped),
            groups=np.take(clean.group_names, clean._groups[component]),
        )

    def population(self, n: int) -> Population:
        if np.isfinite(self.inner.most_rows):
            raise NoPrediction("Theory does not cover label noise on a data set; flip its labels.")
        return super().population(n)

    def reduced(self, n: int) -> "Flipped | None":
        inner = self.inner.reduced(n)
        return replace(self, inner=inner) if inner else None

    @property
    def noiseless(self) -> Distribution:
        return self.inner

    def add_noise(self, table: Table) -> Table:
        up, down = self.flips
        return np.array([[1 - up, down], [up, 1 - down]]) @ table

    def optimum(self, log_odds_shift: float = 0) -> Table | None:
        # The noisy label is more likely 1 where P(x, 1) (1 - 2 flip_1) > P(x, 0) (1 - 2 flip_0).
        clean = self.inner.optimum(np.log((1 - 2 * self.flips[1]) / (1 - 2 * self.flips[0])))
        return None if clean is None else self.add_noise(clean)


def _draw_flipped(recipe: Recipe, flips: Any, keys: Keys, n: int) -> Any:
    X, y, groups = recipe(keys, n)
    chance = uniform(keys.labels, jnp.arange(n), jnp.int32(1))
    return X, y ^ (chance <= jnp.where(y, flips[1], flips[0])), groups


@dataclass(frozen=True)
class Rectified(Data):
    """The distribution `normals`, with each feature x replaced by max(x, 0).

    >>> import fwba_jax, theory
    >>> print(fwba_jax.sample(Rectified(theory.synthetic(weak=8)), 100)[0].min())
    0.0
    """

    normals: Gaussians | Mixture | Correlated

    def __post_init__(self) -> None:
        if not isinstance(self.normals, Gaussians | Mixture | Correlated):
            raise Mistake(
                "Rectified takes a theory.Gaussians, a theory.Mixture or a Correlated; "
                f"got {self.normals!r:.60}."
            )

    @cached_property
    def _source(self) -> "Clipped":
        return Clipped(source_of(self.normals))


class Clipped(Derived):
    """Draws from `inner`, and sets negative feature values to zero."""

    def alter_recipe(self, recipe: Recipe) -> Recipe:
        return Partial(_draw_rectified, recipe)

    def draw(self, keys: Keys, n: int) -> Samples:
        X, y, groups = self.inner.draw(keys, n)
        return Samples(np.maximum(X, 0), y, groups)


def _draw_rectified(recipe: Recipe, keys: Keys, n: int) -> Any:
    X, *rest = recipe(keys, n)
    return jnp.maximum(X, 0), *rest

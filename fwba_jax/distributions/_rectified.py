"""Normal features whose negative values are set to zero, as a ReLU does."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from fwba_jax._inputs.checks import Mistake
from fwba_jax._jax.keys import Keys
from fwba_jax.distributions._base import Data, Derived, Distribution, Recipe, Samples
from fwba_jax.distributions._correlated import Correlated
from fwba_jax.distributions._gaussian import source_of
from theory import Gaussians, Mixture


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


@dataclass(frozen=True)
class Clipped(Derived):
    """Draws from `inner`, and sets negative feature values to zero."""

    inner: Distribution
    change = "rectified"

    def alter_recipe(self, recipe: Recipe) -> Recipe:
        return Partial(_draw_rectified, recipe)

    def draw(self, keys: Keys, n: int) -> Samples:
        X, y, groups = self.inner.draw(keys, n)
        return Samples(np.maximum(X, 0), y, groups)


def _draw_rectified(recipe: Recipe, keys: Keys, n: int) -> Any:
    X, *rest = recipe(keys, n)
    return jnp.maximum(X, 0), *rest

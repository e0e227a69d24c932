"""Draw independent normal features in compiled code."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from fwba_jax._jax import random
from fwba_jax._jax.keys import Keys

VECTOR = 16  # float32 values in a cache line; rows that start on one load faster


class Components(NamedTuple):
    """The components of a mixture distribution: their probabilities, classes and groups.

    `tails[c]` is P(component > c). Without `labels`, the components are the two classes.
    """

    tails: Float[np.ndarray, " boundaries"]
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None

    def draw(self, keys: Keys, n: int) -> tuple[Array, Array, Array | None]:
        """Draw a mixture component for each of `n` rows; return components, classes and groups."""
        past = random.uniform(keys.labels, jnp.arange(n)[:, None], jnp.int32(0)) <= self.tails[None]
        if self.labels is None:
            return past[:, 0], past[:, 0], None
        component = past.sum(axis=1, dtype=jnp.uint32)
        groups = None if self.groups is None else jnp.asarray(self.groups)[component]
        return component, jnp.asarray(self.labels)[component], groups


class Columns(NamedTuple):
    """A sampler of independent normal features, from each one's mean and standard deviation.

    Only a sample rotated into fewer columns has `pivot` and `freedom`. There, a column's noise is
    zero above the row `pivot`, and on that row a chi variable with `freedom` degrees (Bartlett's
    decomposition).
    """

    components: Components
    means: Float[np.ndarray, "components d"]
    deviations: Float[np.ndarray, "components d"]  # one row, if the components share it
    pivot: Int[np.ndarray, " d"] | None = None
    freedom: Float[np.ndarray, " d"] | None = None

    def __call__(self, keys: Keys, n: int) -> tuple[Any, ...]:
        row, noise = jnp.arange(n)[:, None], random.normals(keys.noise, n, self.means.shape[1])
        if self.pivot is not None and self.freedom is not None:
            pivot, length = self.pivot[None], random.chi(keys.lengths, jnp.asarray(self.freedom))
            noise = jnp.where(row > pivot, noise, jnp.where(row == pivot, length[None], 0))
        return self.from_noise(noise, keys)

    def from_noise(self, noise: Float[Array, "n d"], keys: Keys) -> tuple[Any, ...]:
        component, y, groups = self.components.draw(keys, len(noise))
        return by_row(self.means, component) + by_row(self.deviations, component) * noise, y, groups


def by_row(values: Float[Any, "components d"], component: Array) -> Float[Array, "n d"]:
    """Look up, for each data row, the row of `values` that belongs to its mixture component."""
    if len(values) == 2:
        return jnp.where(component[:, None], values[1:], values[:1])
    return jnp.asarray(values)[component] if len(values) > 2 else jnp.asarray(values)


def padding(width: int) -> int:
    """How many columns of zeros to add to a wide sample, so that each row starts a cache line."""
    return -width % VECTOR if width > 64 else 0

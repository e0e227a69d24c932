"""Draw independent normal features in compiled code."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from fwba_jax._jax import random
from fwba_jax._jax.keys import Keys

VECTOR = 16  # float32 values in a cache line; rows that start on one load faster


class Columns(NamedTuple):
    """The `Recipe` for independent normal features: each column's mean and deviation by class.

    Only a reduced sample has `pivot` and `freedom`. There, a column's noise is zero above the row
    `pivot`, and on that row a chi variable with `freedom` degrees (Bartlett's decomposition).
    """

    prior: Float[np.ndarray, ""]
    means: Float[np.ndarray, "2 d"]
    deviations: Float[np.ndarray, "classes d"]  # one row, if the classes share it
    pivot: Int[np.ndarray, " d"] | None = None
    freedom: Float[np.ndarray, " d"] | None = None

    def __call__(self, keys: Keys, n: int) -> tuple[Float[Array, "n d"], Bool[Array, " n"]]:
        row, y = jnp.arange(n)[:, None], draw_labels(keys, n, self.prior)
        noise = random.normals(keys.noise, n, self.means.shape[1])
        if self.pivot is not None and self.freedom is not None:
            pivot, length = self.pivot[None], random.chi(keys.lengths, jnp.asarray(self.freedom))
            noise = jnp.where(row > pivot, noise, jnp.where(row == pivot, length[None], 0))
        return self.from_noise(noise, y)

    def from_noise(self, noise: Array, y: Bool[Array, "n 1"]) -> tuple[Array, Array]:
        return by_class(self.means, y) + by_class(self.deviations, y) * noise, y[:, 0]


def draw_labels(keys: Keys, n: int, prior: Float[np.ndarray, ""]) -> Bool[Array, "n 1"]:
    return random.uniform(keys.labels, jnp.arange(n)[:, None], jnp.int32(0)) <= prior


def by_class(values: Float[np.ndarray, "classes d"], y: Bool[Array, "n 1"]) -> Float[Array, "n d"]:
    return jnp.where(y, values[1:], values[:1]) if len(values) > 1 else jnp.asarray(values)


def padding(width: int) -> int:
    """How many columns of zeros to add to a wide sample, so that each row starts a cache line."""
    return -width % VECTOR if width > 64 else 0

"""Independent normal columns in JAX: how to draw them, and a linear classifier's errors on them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr
from jaxtyping import Bool, Float, Int

from fwba_jax._runtime import random
from fwba_jax._runtime.device import dot, on_cpu
from fwba_jax._runtime.seeds import Keys

VECTOR = 16  # float32 values in a cache line; rows that start on one load faster
_ENTRIES_IN_CACHE = 1 << 16


class Columns(NamedTuple):
    """How to draw each column of a sample.

    A column with a `pivot` belongs to a Bartlett factor: its noise is zero above that row and a
    chi variable with `freedom` degrees on it. Both are None for a full sample.
    """

    prior: Float[np.ndarray, ""]
    means: Float[np.ndarray, "2 d"]
    deviations: Float[np.ndarray, "classes d"]  # one row, if the classes share it
    pivot: Int[np.ndarray, " d"] | None = None
    freedom: Float[np.ndarray, " d"] | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.means.dtype

    def padded(self) -> "Columns":
        """If there are many, with columns of zeros that fill the last vector."""
        extra = (0, padding(self.means.shape[1]))
        return Columns(
            self.prior,
            np.pad(self.means, ((0, 0), extra)),
            np.pad(self.deviations, ((0, 0), extra)),
            *(a if a is None else np.pad(a, extra, "edge") for a in (self.pivot, self.freedom)),
        )

    def draw_one(self, keys: Keys, n: int) -> tuple[Float[Array, "n d"], Bool[Array, " n"]]:
        row, y = jnp.arange(n)[:, None], labels(keys, n, self.prior)
        noise = random.normals(keys.noise, n, self.means.shape[1])
        if self.pivot is not None and self.freedom is not None:
            pivot, length = self.pivot[None], random.chi(keys.lengths, jnp.asarray(self.freedom))
            noise = jnp.where(row > pivot, noise, jnp.where(row == pivot, length[None], 0))
        return self.scaled(noise, y), y[:, 0]

    def scaled(self, noise: Float[Array, "n d"], y: Bool[Array, "n 1"]) -> Float[Array, "n d"]:
        mean = jnp.where(y, self.means[1:], self.means[:1])
        deviation = jnp.asarray(self.deviations)
        if len(deviation) == 2:
            deviation = jnp.where(y, deviation[1:], deviation[:1])
        return mean + deviation * noise


def labels(keys: Keys, n: int, prior: Float[np.ndarray, ""]) -> Bool[Array, "n 1"]:
    return random.uniform(keys.labels, jnp.arange(n)[:, None], jnp.int32(0)) <= prior


def padding(width: int) -> int:
    """If there are many columns, how many more fill the last vector."""
    return -width % VECTOR if width > 64 else 0


@jax.jit
def evaluate(
    columns: Columns, coef: Float[Array, "*batch d"], intercept: Float[Array, "*batch"]
) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"]]:
    """Bias and accuracy, since in each class the score is normal. NaN if a model is not finite."""
    if coef.ndim == 1 or not on_cpu():
        return _evaluate(columns, coef, intercept)
    at_once = min(len(coef), max(1, _ENTRIES_IN_CACHE // coef[0].size))
    at_once = 1 << (at_once.bit_length() - 1)  # like the batch, so that no part is left over
    return jax.lax.map(lambda own: _evaluate(columns, *own), (coef, intercept), batch_size=at_once)


def _evaluate(columns: Columns, coef: Array, intercept: Array) -> tuple[Array, Array]:
    size = jnp.abs(coef).max(axis=-1)  # weights near 1e20 would overflow when squared
    constant = size == 0
    size = jnp.where(constant, 1, size)
    coef = coef / size[..., None]
    mean0, mean1 = (dot(coef, means) + intercept / size for means in columns.means)
    spreads = [jnp.sqrt(dot(coef**2, deviation**2)) for deviation in columns.deviations]
    spread0, spread1 = spreads[0], spreads[-1]
    false_positives = (1 - columns.prior) * jnp.where(constant, mean0 > 0, ndtr(mean0 / spread0))
    false_negatives = columns.prior * jnp.where(constant, mean1 <= 0, ndtr(-mean1 / spread1))
    false_negatives = jnp.where(jnp.isfinite(spread0 + intercept), false_negatives, jnp.nan)
    return false_positives - false_negatives, 1 - false_positives - false_negatives

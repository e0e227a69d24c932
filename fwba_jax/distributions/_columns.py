"""Independent normal columns: how to draw them, and a linear classifier's errors on them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from fwba_jax._jax import random
from fwba_jax._jax.keys import Keys
from theory._linear import Performance, from_scores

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


def evaluate(
    columns: Columns, coef: Float[np.ndarray, "*batch d"], intercept: Float[np.ndarray, "*batch"]
) -> Performance:
    """Bias and accuracy, since in each class the score is normal. NaN if a model is not finite.

    It is in NumPy because compiling it for each shape would take longer than running it.
    """
    models = coef.reshape(-1, coef.shape[-1])
    at_once = max(1, _ENTRIES_IN_CACHE // models.shape[1])
    with np.errstate(all="ignore"):
        parts = [_moments(columns, models[i : i + at_once]) for i in range(0, len(models), at_once)]
        size, *moments = np.concatenate(parts, axis=1, dtype=float).reshape(-1, *intercept.shape)
        mean0, mean1 = (mean + intercept / size for mean in moments[:2])
        spreads = np.where(np.isfinite(moments[2] + intercept), np.sqrt(moments[2:]), np.nan)
        return from_scores(float(columns.prior), mean0, mean1, spreads[0], spreads[-1])


def _moments(columns: Columns, coef: Float[np.ndarray, "k d"]) -> list[Float[np.ndarray, " k"]]:
    """Each model's largest weight; and in that unit, its score's means and variances."""
    size = np.maximum(coef.max(axis=1), -coef.min(axis=1))  # 1e20 would overflow when squared
    size[size == 0] = 1
    coef = coef / size[:, None]
    # Unlike a matrix product, these round a model alike wherever it stands in the batch.
    means = np.vecdot(columns.means[:, None], coef)
    return [size, *means, *np.vecdot(columns.deviations[:, None] ** 2, coef**2)]

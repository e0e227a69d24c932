"""Draw training sets from a distribution, and evaluate classifiers on it exactly."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr
from jaxtyping import Bool, Float, Int

from fwba_jax._engine import random
from fwba_jax._engine.device import dot, each, jit
from fwba_jax._model import LinearModel
from theory import Gaussians, Group
from theory._distribution import by_feature


class Columns(NamedTuple):
    """How to draw each column of a sample.

    A column with a `pivot` belongs to a Bartlett factor: its noise is zero above that row and a
    chi variable with `freedom` degrees on it. Both are None for a full sample.
    """

    prior: Float[np.ndarray, ""]
    means: Float[np.ndarray, "2 d"]
    deviation: Float[np.ndarray, " d"]
    pivot: Int[np.ndarray, " d"] | None = None
    freedom: Float[np.ndarray, " d"] | None = None

    def padded(self, multiple: int) -> "Columns":
        """With columns of zeros added, up to a multiple of `multiple`."""
        extra = (0, -len(self.deviation) % multiple)
        return Columns(
            self.prior,
            np.pad(self.means, ((0, 0), extra)),
            np.pad(self.deviation, extra),
            *(a if a is None else np.pad(a, extra, "edge") for a in (self.pivot, self.freedom)),
        )


def full_columns(distribution: Gaussians) -> Columns:
    _, means, variance = by_feature(distribution)
    return Columns(*(np.asarray(a, np.float32) for a in (distribution.prior, means, variance**0.5)))


def reduced_width(distribution: Gaussians, n: int) -> int:
    return sum(min(group.count, n + 1) for group in distribution.groups)


def reduced_columns(distribution: Gaussians, n: int) -> Columns:
    """The same problem in rotated coordinates, with no group wider than n + 1.

    Rotate a group so that its mean lies along one axis. The rest is isotropic noise, whose n rows
    span n dimensions; in the basis that Gram-Schmidt finds for them, they are lower triangular
    (Bartlett's decomposition). A rule that commutes with rotations cannot tell the difference.
    """
    groups: list[Group] = []
    pivot, freedom = [], []
    for group in distribution.groups:
        wide = group.count > n + 1
        root = group.count**0.5
        signal = Group(1, root * group.mean0, root * group.mean1, group.variance)
        groups += [signal, Group(n, 0.0, 0.0, group.variance)] if wide else [group]
        pivot.append(np.arange(-1, n) if wide else np.full(group.count, -1))
        freedom.append(np.where(pivot[-1] < 0, 1e3, group.count - 1 - pivot[-1]))
    return full_columns(Gaussians(groups, distribution.prior))._replace(
        pivot=np.concatenate(pivot, dtype=np.int32), freedom=np.concatenate(freedom, dtype="f4")
    )


def draw_one(
    columns: Columns, key: random.Keys, n: int
) -> tuple[Float[Array, "n d"], Bool[Array, " n"]]:
    row = jnp.arange(n)[:, None]
    y = random.uniform(key.labels, row, jnp.int32(0)) <= columns.prior
    noise = random.normals(key.noise, n, len(columns.deviation))
    if columns.pivot is not None and columns.freedom is not None:
        pivot, length = columns.pivot[None], random.chi(key.lengths, jnp.asarray(columns.freedom))
        noise = jnp.where(row > pivot, noise, jnp.where(row == pivot, length[None], 0))
    mean = jnp.where(y, columns.means[1:], columns.means[:1])
    return mean + columns.deviation[None] * noise, y[:, 0]


@jax.enable_x64(False)
@partial(jit, static_argnames="n")
def draw(
    columns: Columns, keys: random.Keys, n: int
) -> tuple[Float[Array, "runs n d"], Bool[Array, "runs n"]]:
    """A training set for each run."""
    return each(partial(draw_one, columns, n=n), keys)


def evaluate(columns: Columns, models: LinearModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Exact bias and accuracy of models on the leading columns, and which of them failed."""
    with np.errstate(over="ignore"):  # a weight too large for float32 is a failure
        coef, intercept = (np.asarray(part, np.float32) for part in (models.coef, models.intercept))
    if extra := len(columns.deviation) - coef.shape[-1]:
        coef = np.pad(coef, [(0, 0)] * intercept.ndim + [(0, extra)])
    bias, accuracy = (np.asarray(part, float) for part in _evaluate(columns, coef, intercept))
    return bias, accuracy, np.isnan(bias)


@jax.enable_x64(False)
@jit
def _evaluate(
    columns: Columns, coef: Float[Array, "*batch d"], intercept: Float[Array, "*batch"]
) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"]]:
    """In each class the score is normal. A model that is not finite gets NaN."""
    size = jnp.abs(coef).max(axis=-1)  # weights near 1e20 would overflow when squared
    constant = size == 0
    size = jnp.where(constant, 1, size)
    coef = coef / size[..., None]
    mean0, mean1 = (dot(coef, means) + intercept / size for means in columns.means)
    spread = jnp.sqrt(dot(coef**2, columns.deviation**2))
    false_positives = (1 - columns.prior) * jnp.where(constant, mean0 > 0, ndtr(mean0 / spread))
    false_negatives = columns.prior * jnp.where(constant, mean1 <= 0, ndtr(-mean1 / spread))
    false_negatives = jnp.where(jnp.isfinite(spread + intercept), false_negatives, jnp.nan)
    return false_positives - false_negatives, 1 - false_positives - false_negatives

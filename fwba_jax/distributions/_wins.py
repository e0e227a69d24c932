"""Count how often each of many normal scores is the highest, in compiled code.

It is the inner loop of `theory`'s confusion table for more than three classes, which in NumPy would
take half as long as training does.
"""

from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from fwba_jax._jax.device import Program, map_batch, vector_sums
from theory import _confusion

_MOST_CLASSES, _MODELS_A_CALL = 24, 8


def count_wins(
    factors: Float[np.ndarray, "models components classes normals"],
    means: Float[np.ndarray, "models components classes"],
    normals: Float[np.ndarray, "normals points"],
) -> Float[np.ndarray, "models components classes"]:
    """Count at how many points each class has the top score in `means + factors @ normals`.

    It equals `theory`'s `count_wins`, but is faster when mixture components share their `factors`.
    """
    if factors.shape[1] > 1 or means.shape[-1] > _MOST_CLASSES:
        return _confusion.count_wins(factors, means, normals)
    wins, points = [], normals.astype(np.float32)
    for first in range(0, len(means), _MODELS_A_CALL):
        wanted = min(_MODELS_A_CALL, len(means) - first)
        own = first + np.arange(_MODELS_A_CALL) % wanted
        noise, shifts = factors[own, 0].astype(np.float32) @ points, means[own].astype(np.float32)
        wins.append(_program(means.shape[-1], noise, shifts, wanted, fuse=True)[:wanted])
    return np.concatenate(wins)


def _count_all(classes: int, noise: Array, means: Array, wanted: Any, *, kernel: Any) -> Array:
    def of_component(noise: Array, mean: Array) -> Array:
        scores = [noise[label] + mean[label] for label in range(classes)]
        best = reduce(lambda a, b: jnp.where(a > b, a, b), scores)
        return vector_sums([(score == best).astype(jnp.int32) for score in scores])

    def of_model(noise: Array, means: Array) -> Array:
        return map_batch(partial(of_component, noise), means)

    return map_batch(partial(kernel, of_model), noise, means, first=wanted)


_program = Program(_count_all, static=1)

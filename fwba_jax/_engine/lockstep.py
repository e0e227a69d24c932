"""Plain SGD, fast: the same steps as `plain.descend`, for many feature counts at once.

A lane trains on the first `width` columns, and all lanes visit the rows together, so each row is
fetched once and scored by one product. Lanes of similar width share a band, so that narrow ones do
not pay for wide ones. On wide data nine steps in ten have a gradient of exactly zero; those leave
the weights untouched and add their L2 shrinkage to a factor that the next real update applies.
"""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from fwba_jax._engine.device import dot
from fwba_jax._engine.plain import Method, Parameters, Problem, run_epochs, slope

_BANDS = 4
VECTOR = 16  # float32 values in a cache line; rows that start on one load faster
Band = tuple[Array, Array]  # a row of weights for each lane, and the shrinkage that they still owe


def descend(
    method: Method,
    widths: tuple[int, ...],
    X: Float[Array, "n d"],
    y: Bool[Array, " n"],
    problem: Problem,
) -> Parameters:
    """Train a lane for each of `widths`, which ascend. Weights past a lane's width are zero."""
    rates = problem.rates
    size = max(4, -(-len(widths) // _BANDS))
    lanes = [slice(first, first + size) for first in range(0, len(widths), size)]

    def step(
        state: tuple[list[Band], Array], t: Array, rows: Array, _: Array
    ) -> tuple[list[Band], Array]:
        bands, b = state
        row = rows[0].astype(jnp.uint32)  # spares the check for a negative index
        scores = jnp.concatenate([dot(w, X[row, : w.shape[1]]) * owed for w, owed in bands]) + b
        push = -rates[t] * slope(method, scores, y[row])
        shrink = jnp.maximum(0, 1 - rates[t] * problem.alpha)
        bands = [
            lax.cond(
                (push[lane] != 0).any(),
                partial(_update, X=X, row=row, push=push[lane], widths=widths[lane]),
                lambda band: band,
                (w, owed * shrink),
            )
            for (w, owed), lane in zip(bands, lanes, strict=True)
        ]
        return bands, b + push

    zeros = partial(jnp.zeros, dtype=X.dtype)
    spans = [min(X.shape[1], -(-widths[lane][-1] // VECTOR) * VECTOR) for lane in lanes]
    start = [
        (zeros((len(widths[lane]), span)), zeros(()) + 1)
        for lane, span in zip(lanes, spans, strict=True)
    ]
    bands, b = run_epochs(method, problem, step, (start, zeros(len(widths))))
    padded = [jnp.pad(w * owed, ((0, 0), (0, X.shape[1] - w.shape[1]))) for w, owed in bands]
    return jnp.concatenate(padded), b


def _update(band: Band, X: Array, row: Array, push: Array, widths: tuple[int, ...]) -> Band:
    w, owed = band
    inside = jnp.arange(w.shape[1])[None] < np.array(widths)[:, None]
    return w * owed + jnp.where(
        inside, push[:, None] * X[row, : w.shape[1]][None], 0
    ), jnp.ones_like(owed)

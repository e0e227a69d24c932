"""SGD on one row at a time, fast: the steps of `plain.descend`, for several feature counts at once.

A lane trains on the first `width` columns. The lanes of a band visit the rows together, so each row
is fetched once and scored in one pass. On wide data nine steps in ten have a gradient of exactly
zero. Those leave the weights untouched, and note what the penalty or the average is owed; the next
real update pays it.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from fwba_jax._jax.device import dot, on_cpu
from fwba_jax._training.plain import (
    Method,
    Parameters,
    Problem,
    cumulative_l1,
    first_averaged,
    run_epochs,
    slope,
)
from fwba_jax.distributions._columns import VECTOR
from fwba_jax.losses import logistic

_LANES = 4  # the weights of so many stay in a core's first cache, up to about 1,000 features


class _Shrinking(NamedTuple):
    """Weights under an L2 penalty, or none: they are `w` times the `owed` factor."""

    w: Float[Array, "lanes d"]
    owed: Array

    @classmethod
    def start(cls, zeros: Array) -> Any:
        return cls(zeros, jnp.ones((), zeros.dtype))

    def now(self) -> Array:
        return self.w * self.owed

    def scores(self, x: Array) -> Array:
        return _dots(self.w, x) * self.owed

    def waited(self, due: Array) -> "_Shrinking":
        return _Shrinking(self.w, self.owed * jnp.maximum(0, 1 - due))

    def moved(self, due: Array, move: Array) -> "_Shrinking":
        return _Shrinking(self.waited(due).now() + move, jnp.ones_like(self.owed))


class _Clipping(NamedTuple):
    """Weights under the cumulative L1 penalty: they are `w`, pulled toward zero by `owed`."""

    w: Float[Array, "lanes d"]
    owed: Array
    paid: Float[Array, "lanes d"]
    total: Array

    @classmethod
    def start(cls, zeros: Array) -> Any:
        return cls(zeros, jnp.zeros((), zeros.dtype), zeros, jnp.zeros((), zeros.dtype))

    def now(self) -> Array:
        return self.w - lax.clamp(-self.owed, self.w, self.owed)

    def scores(self, x: Array) -> Array:
        return _dots(self.now(), x)

    def waited(self, due: Array) -> "_Clipping":
        return self._replace(owed=self.owed + due, total=self.total + due)

    def moved(self, due: Array, move: Array) -> "_Clipping":
        debt = self.paid + (self.now() - self.w), self.total
        w, debt = cumulative_l1(self.now() + move, debt, due)
        return _Clipping(w, jnp.zeros_like(self.owed), *debt)


class _Average(NamedTuple):
    """Sums over `steps` steps. That of the weights still lacks `owed` times the stored ones."""

    w: Float[Array, "lanes d"]
    b: Float[Array, " lanes"]
    owed: Array
    steps: Array


class _Band(NamedTuple):
    weights: _Shrinking | _Clipping
    b: Float[Array, " lanes"]
    average: _Average | None

    def parameters(self) -> Parameters:
        if not (sums := self.average):
            return self.weights.now(), self.b
        steps = jnp.maximum(sums.steps, 1).astype(self.b.dtype)
        return (sums.w + sums.owed * self.weights.w) / steps, sums.b / steps


def descend(
    method: Method,
    widths: tuple[int, ...],
    X: Float[Array, "n d"],
    y: Bool[Array, " n"],
    problem: Problem,
) -> Parameters:
    """Train a lane for each of `widths`, which ascend. Weights past a lane's width are zero."""
    size = _LANES if on_cpu() else len(widths)
    bands = [
        _band(method, widths[first : first + size], X, y, problem)
        for first in range(0, len(widths), size)
    ]
    return jnp.concatenate([w for w, _ in bands], -2), jnp.concatenate([b for _, b in bands], -1)


def _band(
    method: Method, widths: tuple[int, ...], X: Array, y: Array, problem: Problem
) -> Parameters:
    span = min(X.shape[1], -(-widths[-1] // VECTOR) * VECTOR)

    def step(band: _Band, t: Array, rows: Array, _: Array) -> _Band:
        weights, b, average = band
        row, rate = rows[0].astype(jnp.uint32), problem.rates[t]  # unsigned needs no wrapping
        scores, due = weights.scores(X[row, :span]) + b, rate * problem.alpha
        restarts = t == first_averaged(method, problem, t)

        def update() -> _Band:
            push = -rate * slope(method, scores, y[row])
            move = push[:, None] * X[row, :span][None]
            if widths[0] < span:
                inside = np.arange(span)[None] < np.array(widths)[:, None]
                move = jnp.where(inside, move, 0)
            paid = average and _paid(average, weights.w, restarts)
            return _Band(weights.moved(due, move), b + problem.intercept_rate * push, paid)

        def wait() -> _Band:
            return _Band(weights.waited(due), b, average)

        busy = _has_slope(method, scores, y[row]).any()
        after = lax.cond(busy | restarts if average else busy, update, wait)
        if not (sums := after.average):
            return after
        owed = sums.owed + after.weights.owed
        return after._replace(average=_Average(sums.w, sums.b + after.b, owed, sums.steps + 1))

    zeros = jnp.zeros((len(widths), span), X.dtype)
    sums = _Average(zeros, zeros[:, 0], zeros[0, 0], jnp.int32(0)) if method.averaged else None
    start = _Band((_Clipping if method.l1 else _Shrinking).start(zeros), zeros[:, 0], sums)
    w, b = run_epochs(method, problem, step, start, _Band.parameters)
    return jnp.pad(w, [(0, 0)] * (w.ndim - 1) + [(0, X.shape[1] - span)]), b


def _dots(w: Float[Array, "lanes d"], x: Float[Array, " d"]) -> Float[Array, " lanes"]:
    if not on_cpu():
        return dot(w, x)
    # One loop with a sum for each lane reads the row where it is. A product would copy it first.
    products, zeros = [lane * x for lane in w], [jnp.zeros((), x.dtype)] * len(w)
    return jnp.stack(lax.reduce(products, zeros, lambda a, b: list(map(lax.add, a, b)), (0,)))


def _has_slope(method: Method, scores: Array, y: Array) -> Array:
    if method.loss is not logistic:
        return slope(method, scores, y) != 0
    # Past this margin the slope underflows, and comparing is much quicker than finding that out.
    return ~(jnp.where(y, scores, -scores) > -np.log(np.finfo(scores.dtype).tiny))


def _paid(average: _Average, w: Array, restarts: Array) -> _Average:
    settled = _Average(average.w + average.owed * w, average.b, 0 * average.owed, average.steps)
    return _Average(*(jnp.where(restarts, 0, part) for part in settled))

"""Fast SGD on one row at a time. It takes the steps of the plain loop for several models at once.

Each vector of weights is a lane: a two-class model of the first `width` columns, or one output of a
model of many classes. A few lanes form a band, which visits the rows together, so that each row is
fetched once and scored in one pass. On wide data nine steps in ten have a gradient of exactly zero.
Those leave the stored weights untouched, and only record what the penalty or the average is owed;
the next real update applies it.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from fwba_jax._jax.device import VECTOR, cut, dot, on_cpu, unsigned, vector_sums
from fwba_jax.losses import logistic
from fwba_jax.rules import _plain as plain
from fwba_jax.rules._plain import Method, Parameters, Problem

_LANES = 4  # this many weight vectors fit in a core's L1 cache, up to about 1,000 features
_MOST_SUMS = 16  # running sums that fit in a core's vector registers


class _LazyL2(NamedTuple):
    """SGD weights with a lazily applied L2 penalty, or none: the true weights are `w * owed`."""

    w: Float[Array, "lanes d"]
    owed: Array

    def current(self) -> Array:
        return self.w * self.owed

    def scores(self, x: Array) -> Array:
        return _dots(self.w, x) * self.owed

    def after_skip(self, due: Array) -> "_LazyL2":
        return _LazyL2(self.w, self.owed * jnp.maximum(0, 1 - due))

    def after_update(self, due: Array, move: Array) -> "_LazyL2":
        return _LazyL2(self.after_skip(due).current() + move, jnp.ones_like(self.owed))


class _LazyL1(NamedTuple):
    """SGD weights with a lazily applied L1 penalty: the true ones are `w` shrunk by `owed`."""

    w: Float[Array, "lanes d"]
    owed: Array
    paid: Float[Array, "lanes d"]
    total: Array

    def current(self) -> Array:
        return self.w - lax.clamp(-self.owed, self.w, self.owed)

    def scores(self, x: Array) -> Array:
        return _dots(self.current(), x)

    def after_skip(self, due: Array) -> "_LazyL1":
        return self._replace(owed=self.owed + due, total=self.total + due)

    def after_update(self, due: Array, move: Array) -> "_LazyL1":
        debt = self.paid + (self.current() - self.w), self.total
        w, debt = plain.cumulative_l1(self.current() + move, debt, due)
        return _LazyL1(w, jnp.zeros_like(self.owed), *debt)


class _RunningSums(NamedTuple):
    """Running sums for averaged SGD, added lazily: the true sum is `w + owed * weights`."""

    w: Float[Array, "lanes d"]
    b: Float[Array, " lanes"]
    owed: Array
    steps: Array


class _Band(NamedTuple):
    weights: _LazyL2 | _LazyL1
    b: Float[Array, " lanes"]
    average: _RunningSums | None

    def parameters(self) -> Parameters:
        if not (sums := self.average):
            return self.weights.current(), self.b
        steps = jnp.maximum(sums.steps, 1).astype(self.b.dtype)
        return (sums.w + sums.owed * self.weights.w) / steps, sums.b / steps


def descend(method: Method, X: Float[Array, "n d"], y: Array, problem: Problem) -> Parameters:
    """Train by one-row SGD a model on the first k features, for each k in `method.widths`.

    A model's weights past its k are zero.
    """
    if method.outputs > 1:
        return _train_band(method, method.widths * method.outputs, X, y, problem)
    size = _LANES if on_cpu() else len(method.widths)
    bands = [_train_band(method, widths, X, y, problem) for widths in cut(method.widths, size)]
    return jnp.concatenate([w for w, _ in bands], -2), jnp.concatenate([b for _, b in bands], -1)


def _train_band(method: Method, widths: Any, X: Array, y: Array, problem: Problem) -> Parameters:
    span = min(X.shape[1], -(-widths[-1] // VECTOR) * VECTOR)

    def step(band: _Band, t: Array, rows: Array, _: Array) -> _Band:
        weights, b, average = band
        row, rate = unsigned(rows[0]), problem.rates[unsigned(t)]
        scores, due = weights.scores(X[row, :span]) + b, rate * problem.alpha
        restarts = t == plain.first_averaged(method, problem, t)

        def update() -> _Band:
            factor = -rate * plain.weighted(problem, row, plain.slope(method, scores, y[row]))
            move = factor[:, None] * X[row, :span][None]
            if widths[0] < span and method.outputs == 1:  # many classes train on every column
                inside = np.arange(span)[None] < np.array(widths)[:, None]
                move = jnp.where(inside, move, 0)
            paid = average and _add_owed(average, weights.w, restarts)
            return _Band(weights.after_update(due, move), b + problem.intercept_rate * factor, paid)

        def wait() -> _Band:
            return _Band(weights.after_skip(due), b, average)

        busy = _has_slope(method, scores, y[row]).any()
        after = lax.cond(busy | restarts if average else busy, update, wait)
        if not (sums := after.average):
            return after
        owed = sums.owed + after.weights.owed
        return after._replace(average=_RunningSums(sums.w, sums.b + after.b, owed, sums.steps + 1))

    zeros, zero = jnp.zeros((len(widths), span), X.dtype), jnp.zeros((), X.dtype)
    weights = _LazyL1(zeros, zero, zeros, zero) if method.l1 else _LazyL2(zeros, zero + 1)
    sums = _RunningSums(zeros, zeros[:, 0], zero, jnp.int32(0)) if method.averaged else None
    start = _Band(weights, zeros[:, 0], sums)
    w, b = plain.run_epochs(method, problem, step, start, _Band.parameters)
    return jnp.pad(w, [(0, 0)] * (w.ndim - 1) + [(0, X.shape[1] - span)]), b


def _dots(w: Float[Array, "lanes d"], x: Float[Array, " d"]) -> Float[Array, " lanes"]:
    if not on_cpu() or len(w) > _MOST_SUMS:
        return dot(w, x)
    return vector_sums([lane * x for lane in w])  # a product would first copy the row


def _has_slope(method: Method, scores: Array, y: Array) -> Array:
    if method.loss is not logistic or method.softmax:
        return plain.slope(method, scores, y) != 0
    # Past this margin the slope underflows, and comparing is much quicker than finding that out.
    margins = jnp.where(plain.is_target(method, y), scores, -scores)
    return ~(margins > -np.log(np.finfo(scores.dtype).tiny))


def _add_owed(average: _RunningSums, w: Array, restarts: Array) -> _RunningSums:
    settled = _RunningSums(average.w + average.owed * w, average.b, 0 * average.owed, average.steps)
    return _RunningSums(*(jnp.where(restarts, 0, part) for part in settled))

"""Solve ridge logistic regression from a Gram matrix K, by Newton and conjugate gradients.

The weights are X'a, so a vector of n numbers stands for each vector of weights, and u.Kv is the
inner product of two. K is divided by the penalty, which is then 1. Nothing is factored: a step
needs only products with K, and so compiles into one routine. The intercept is eliminated from each
step, which also centers it. K is symmetric, and XLA multiplies by it faster from the left.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from fwba_jax._jax.device import dot
from fwba_jax._training.ridge import TOLERANCE

Vector = Float[Array, " n"]

_MOST_STEPS, _MOST_PRODUCTS, _MOST_TRIALS = 60, 60, 40
_WEIGHT_TOLERANCE, _ROUNDING = 1e-4, 1e-15


class _Point(NamedTuple):
    a: Vector
    scores: Vector  # Ka
    b: Array


def ridge(
    K: Float[Array, "n n"], sign: Vector, lam_b: Array, a: Vector, b: Array
) -> tuple[Vector, Array, Array]:
    """Solve ridge logistic regression by Newton's method, from dual coefficients `a` and `b`.

    `K` is the Gram matrix over the penalty, and `sign` each label as 1 or -1 (0 if unused). Returns
    `a`, the intercept `b`, and whether they converged: the gradient is a millionth of the terms
    that it sums, and bounds the weights' relative error by 1e-4.
    """
    used, trace = jnp.abs(sign), jnp.diagonal(K) @ jnp.abs(sign)
    spread = (trace - used @ dot(used, K) / used.sum()) / used.sum()

    def step(state: Any) -> Any:
        point, count, _ = state
        chance = used * jax.nn.sigmoid(-sign * (point.scores + point.b))
        bend, force = chance * (1 - chance), chance @ chance
        stiffness, pull = bend.sum() + lam_b, sign @ chance - lam_b * point.b
        residual = sign * chance - bend * pull / stiffness - point.a
        image = dot(residual, K)
        size = residual @ image
        goal = jnp.minimum(
            TOLERANCE**2 * force * spread, _WEIGHT_TOLERANCE**2 * (point.a @ point.scores)
        )
        settled = (jnp.abs(size) + _ROUNDING * trace * (residual @ residual) <= goal) & (
            pull**2 <= TOLERANCE**2 * force
        )

        def onward() -> _Point:
            # Far from the optimum, a rough direction is as good as an exact one.
            enough = size * jnp.clip((size / (force * spread)) ** 0.5, 1e-4, 0.05)
            move, scores = _direction(
                K, bend, stiffness, residual, image, jnp.maximum(enough, goal / 10)
            )
            along = _Point(move, scores, (pull - bend @ scores) / stiffness)
            return _line_search(sign, lam_b, point, along)

        return lax.cond(settled, lambda: point, onward), count + 1, settled

    # What solved a narrower problem is too large for this one, so first find its best multiple.
    start = _Point(a, dot(a, K), b)
    start = _line_search(sign, lam_b, jax.tree.map(jnp.zeros_like, start), start)
    point, _, settled = lax.while_loop(
        lambda state: ~state[2] & (state[1] < _MOST_STEPS), step, (start, 0, jnp.array(False))
    )
    return point.a, point.b, settled


def _direction(
    K: Array, bend: Vector, stiffness: Array, residual: Vector, image: Vector, enough: Array
) -> tuple[Vector, Vector]:
    """Find logistic regression's Newton step, and K times it, by conjugate gradients.

    `bend` is the loss's second derivative at each row, and `stiffness` that in the intercept. An
    `image` is K times a vector. It stops once `residual @ image` falls to `enough`.
    """

    def iterate(state: Any) -> Any:
        (move, scores), (way, way_image), residual, size, count = state
        bent = way + bend * (way_image - bend @ way_image / stiffness)
        length = size / (way_image @ bent)
        residual = residual - length * bent
        image = dot(residual, K)
        left = residual @ image
        moved = move + length * way, scores + length * way_image
        turned = residual + left / size * way, image + left / size * way_image
        return moved, turned, residual, left, count + 1

    zero = jnp.zeros_like(residual)
    start = (zero, zero), (residual, image), residual, residual @ image, 0
    return lax.while_loop(lambda s: (s[3] > enough) & (s[4] < _MOST_PRODUCTS), iterate, start)[0]


def _line_search(sign: Vector, lam_b: Array, point: _Point, along: _Point) -> _Point:
    """Move `point` in the direction `along` to about the least loss, by bracketed Newton steps.

    The loss is nearly exponential, on which a full step gains only one unit of margin.
    """
    margin, change = sign * (point.scores + point.b), sign * (along.scores + along.b)
    linear = along.a @ point.scores + lam_b * along.b * point.b
    quadratic = along.a @ along.scores + lam_b * along.b**2

    def trial(state: Any) -> Any:
        t, low, high, _, count = state
        chance = jax.nn.sigmoid(-(margin + t * change))
        slope = linear + t * quadratic - chance @ change
        low, high = jnp.where(slope < 0, t, low), jnp.where(slope < 0, high, t)
        guess = t - slope / (quadratic + (chance * (1 - chance)) @ change**2)
        inside = (low <= guess) & (guess <= high)
        guess = jnp.where(inside, guess, jnp.minimum((low + high) / 2, 2 * t))
        return guess, low, high, jnp.abs(guess - t) > 0.01 * t, count + 1

    one = jnp.ones((), margin.dtype)
    start = one, 0 * one, jnp.inf * one, quadratic > 0, 0
    t = lax.while_loop(lambda state: state[3] & (state[4] < _MOST_TRIALS), trial, start)[0]
    return jax.tree.map(lambda here, step: here + t * step, point, along)

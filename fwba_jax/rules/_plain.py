"""The straightforward training loop. It runs any `Descent`; faster loops are tested against it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from fwba_jax._inputs.checks import Mistake
from fwba_jax._jax import random
from fwba_jax._jax.device import dot, unsigned
from fwba_jax._jax.random import Key

State = TypeVar("State")
Parameters = tuple[Float[Array, "*lanes d"], Float[Array, "*lanes"]]


class Method(NamedTuple):
    """The gradient descent settings that are static in JAX: changing one compiles a new program."""

    loss: Callable[[Array], Array]
    l1: bool
    optimizer: Callable[[Any], optax.GradientTransformation] | None
    batch_size: int
    averaged: bool
    outputs: int  # one for two classes, and else one for each
    softmax: bool
    widths: Any  # the feature counts that the lockstep loop trains at once; None for this loop


class Problem(NamedTuple):
    """The gradient descent settings that are passed as arrays: changing them compiles nothing."""

    rows: Int[Any, " n"]  # the first `count` of these are trained on
    count: Int[Any, ""]
    alpha: Float[Any, ""]
    key: Key
    shuffle: Bool[Any, ""]
    epochs: Int[Any, ""]
    rates: Float[Any, " steps"]
    intercept_rate: Float[Any, ""]
    stops: Int[Any, " stops"] | None = None  # ascending numbers of steps; the result has each
    weights: Float[Any, " n"] | None = None  # a factor on each row's loss


def descend(method: Method, X: Float[Array, "n d"], y: Array, problem: Problem) -> Parameters:
    """Train one linear model by gradient descent. A step applies L2, the gradient and then L1.

    With the learning rate r, and the mean gradient (g, h) of the loss over a minibatch, a plain
    step is w <- max(0, 1 - r alpha) w - r g and b <- b - r intercept_rate h. An optimizer is given
    the gradient (g + alpha w, h) instead.

    With `problem.stops`, it returns the model after each of those steps; an averaged model is then
    the average over the steps since the stop before.
    """
    rates, alpha = problem.rates, problem.alpha
    ridge = 0 if method.l1 else alpha

    def step(state: Any, t: Array, rows: Array, real: Array) -> Any:
        (w, b), moments, debt, mean = state
        x = X[rows]
        slopes = slope(method, dot(w, x.T) + b[..., None], y[rows])
        slopes = (
            jnp.where(_by_output(real, slopes), weighted(problem, rows, slopes), 0) / real.sum()
        )
        if optimizer:
            gradient = (dot(slopes, x) + ridge * w, slopes.sum(-1))
            updates, moments = optimizer.update(gradient, moments, (w, b))
            w, b = optax.apply_updates((w, b), (updates[0], problem.intercept_rate * updates[1]))
        else:
            w = w * jnp.maximum(0, 1 - rates[t] * ridge) - rates[t] * dot(slopes, x)
            b = b - problem.intercept_rate * rates[t] * slopes.sum(-1)
        if method.l1:
            w, debt = cumulative_l1(w, debt, rates[t] * alpha)
        if method.averaged:
            share = 1 / jnp.maximum(1, t + 1 - first_averaged(method, problem, t)).astype(X.dtype)
            mean = jax.tree.map(lambda old, new: old + share * (new - old), mean, (w, b))
        return (w, b), moments, debt, mean

    outputs = (method.outputs,) if method.outputs > 1 else ()
    zero = (jnp.zeros((*outputs, X.shape[1]), X.dtype), jnp.zeros(outputs, X.dtype))
    debt = zero[0], jnp.zeros((), X.dtype)
    optimizer, moments = (
        start_optimizer(method.optimizer, rates, zero) if method.optimizer else (None, None)
    )
    start: Any = (zero, moments, debt, zero)
    return run_epochs(
        method, problem, step, start, lambda state: state[3 if method.averaged else 0]
    )


def start_optimizer(build: Any, rates: Array, zero: Any) -> tuple[Any, Any]:
    """Build an optax optimizer and its first state, and check that it can take a step."""
    try:
        optimizer = build(lambda t: rates[t])
        optimizer.update(zero, moments := optimizer.init(zero), zero)
    except (TypeError, ValueError, AttributeError) as error:
        raise Mistake(
            "optimizer must take a schedule, and step from gradients and weights alone, as "
            "optax.adam does. If it takes only a number, write lambda _: optax.rprop(0.01). "
            f"This one says: {error!s:.200}"
        ) from error
    return optimizer, moments


def slope(method: Method, scores: Array, y: Array) -> Array:
    """The loss's derivative with respect to each score, clipped as scikit-learn clips it.

    With many classes, the scores' first axis goes over them.
    """
    if method.softmax:
        return jax.nn.softmax(scores, axis=0) - is_target(method, y)
    sign = jnp.where(is_target(method, y), 1, -1).astype(scores.dtype)
    margins = sign * scores
    slopes = jax.vmap(jax.grad(method.loss))(margins.ravel()).reshape(margins.shape)
    return jnp.clip(sign * slopes, -1e12, 1e12)


def is_target(method: Method, y: Array) -> Array:
    """Return the one-against-the-rest targets for labels `y`: one-hot, or `y` itself if binary."""
    return y if method.outputs == 1 else jax.nn.one_hot(y, method.outputs, dtype=bool, axis=0)


def weighted(problem: Problem, rows: Array, slopes: Array) -> Array:
    return slopes if problem.weights is None else _by_output(problem.weights[rows], slopes) * slopes


def _by_output(by_row: Array, like: Array) -> Array:
    return jnp.broadcast_to(by_row, like.shape)


def steps_per_epoch(method: Method, problem: Problem) -> Array:
    return -(-problem.count // method.batch_size)


def first_averaged(method: Method, problem: Problem, t: Array) -> Array:
    """The step at which SGD's weight average starts: halfway, or the last saved step up to `t`."""
    if problem.stops is None:
        return problem.epochs * steps_per_epoch(method, problem) // 2
    return jnp.where(problem.stops <= t, problem.stops, 0).max()


def run_epochs(
    method: Method,
    problem: Problem,
    step: Callable[[State, Array, Array, Array], State],
    state: State,
    parameters: Callable[[State], Any],
) -> Any:
    """Run the training loop over epochs and shuffled minibatches; return `parameters(state)`.

    It calls `step(state, t, rows, real)`, where `real` is False for rows that only pad a batch.
    """
    steps = steps_per_epoch(method, problem)

    def order_of(epoch: Array) -> Array:
        return random.shuffled(problem.key, epoch, problem.rows, problem.shuffle * problem.count)

    def batches(epoch: Array, order: Array, first: Any, last: Array, state: State) -> State:
        def batch(i: Array, state: State) -> State:
            if method.batch_size == 1:
                return step(state, epoch * steps + i, order[unsigned(i)][None], jnp.ones(1, bool))
            places = i * method.batch_size + jnp.arange(method.batch_size)
            return step(state, epoch * steps + i, order[places], places < problem.count)

        return lax.fori_loop(first, last, batch, state)

    def one_epoch(epoch: Array, state: State) -> State:
        return batches(epoch, order_of(epoch), 0, steps, state)

    def until(progress: Any, stop: Array) -> tuple[Any, Parameters]:
        def within_an_epoch(progress: Any) -> Any:
            t, order, state = progress
            epoch, first = lax.div(t, steps), lax.rem(t, steps)
            order = lax.cond(first == 0, lambda: order_of(epoch), lambda: order)
            last = jnp.minimum(steps, first + stop - t)
            return t + last - first, order, batches(epoch, order, first, last, state)

        progress = lax.while_loop(lambda progress: progress[0] < stop, within_an_epoch, progress)
        return progress, parameters(progress[2])

    if problem.stops is None:
        return parameters(lax.fori_loop(0, problem.epochs, one_epoch, state))
    return lax.scan(until, (jnp.int32(0), problem.rows, state), problem.stops)[1]


def cumulative_l1(w: Array, debt: Parameters, due: Array) -> tuple[Array, Parameters]:
    """Apply the cumulative L1 penalty (Tsuruoka et al. 2009); return new weights and `debt`.

    `debt` is each weight's shrinkage so far and the total penalty so far; `due` is this step's.
    """
    paid, owed = debt[0], debt[1] + due
    shrunk = jnp.sign(w) * jnp.maximum(0, jnp.abs(w) - owed - jnp.sign(w) * paid)
    return shrunk, (paid + shrunk - w, owed)

"""The predictions that a learning rule's methods ask of `theory`, which knows nothing of JAX.

It translates a rule's fields and a distribution into theory's terms, and lets theory run an optax
optimizer on its samples of weights.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import theory
from fwba_jax import losses
from fwba_jax._inputs.checks import check_count
from fwba_jax.distributions._gaussian import source_of
from theory._dynamics import predict_paths
from theory._dynamics.discretization import MOST_SLICES, Optimizer, Training, evaluate_schedule

# The models on which an optimizer is checked: their features, and the scale of their gradients.
_TRIAL_FEATURES, _TRIAL_SCALES = 1000, np.array([1e-6, 1, 1e6], np.float32)
# A distribution, and the number of training steps after which to predict; None is after the last.
Request = tuple[Any, int | None]


class Prediction(NamedTuple):
    """A predicted table P[group, true, predicted] and mean intercepts, or why there are none."""

    confusion: Any = None
    intercepts: Any = None  # one for each output, from gradient rules only
    why_not: str = ""
    runs: Any = None  # the tables of single runs, where theory says how they differ


def attempt(predict: Callable[..., theory.Performance], *given: Any, **options: Any) -> Prediction:
    """Call `predict`, and keep its reason if it refuses."""
    try:
        predicted = predict(*given, **options)
    except theory.NoPrediction as error:
        return Prediction(why_not=str(error))
    return Prediction(predicted.confusion, runs=predicted.runs)


_NOT_NORMAL = (
    "The theory of gradient descent covers only normal features. If they are correlated, the "
    "classes must share their covariance, and the rule must commute with rotations."
)


def predict_descent_cells(
    rule: Any, n: int, requests: Sequence[Request], *, slow: bool = True
) -> list[Prediction]:
    """Predict the gradient descent `rule` on `n` rows for many requests, which are solved together.

    Unless `slow`, predictions that would take over about two seconds are skipped.
    """
    check_count("n", n, least=1)
    training = _describe_training(rule, n)
    rotate = training.commutes_with_rotations
    cells = [
        (source_of(data).mixture(rotate=rotate), training.steps if at is None else at)
        for data, at in requests
    ]
    steps = sorted({step for _, step in cells})
    paths = predict_paths(
        dict.fromkeys(data for data, _ in cells if data), training, steps, slow=slow
    )
    found: dict[Request, Prediction] = {
        (mixture, step): Prediction(why_not=why_not) if why_not else Prediction(table, intercepts)
        for mixture, path in paths.items()
        for step, table, intercepts, why_not in zip(steps, *path, strict=True)
    }
    return [found.get(cell, Prediction(why_not=_NOT_NORMAL)) for cell in cells]


def predict_optimum(distribution: Any) -> Any:
    """The optimal classifier's table on a `Mixture`, with or without label noise; else None."""
    if isinstance(getattr(distribution, "distribution", distribution), theory.Mixture):
        mixture = source_of(distribution).mixture(rotate=False)
        return mixture and theory.bayes_performance(mixture).confusion
    return None


def _describe_training(rule: Any, n: int) -> Training:
    """Describe a gradient descent `rule` to theory, with NumPy functions in place of JAX's."""
    named = getattr(rule.loss, "__module__", "") == losses.__name__
    training = Training(
        n,
        rule.epochs,
        rule.loss.__name__ if named else partial(_in_float64, rule.loss),
        partial(learning_rates, rule.learning_rate),
        rule.alpha if rule.penalty == "l2" else 0,
        rule.intercept_rate,
        min(rule.batch_size or n, n),
        rule.averaged,
        rule.multiclass == "softmax",
        commutes_with_rotations=rule.commutes_with_rotations,
        # The engine's own derivative, which `stop_gradient` sets apart from the loss's values.
        slope=partial(_in_float64, jax.grad(rule.loss)),
    )
    if rule.optimizer or (rule.penalty == "l1" and rule.alpha):
        return training._replace(optimizer=_build_optimizer(rule, training))
    return training


def _in_float64(function: Callable[[Any], Any], values: np.ndarray) -> np.ndarray:
    """Apply a JAX function to each value, in double precision, and return a NumPy array."""
    with jax.enable_x64(True):
        return np.asarray(jax.vmap(function)(values))


def learning_rates(schedule: Any, steps: np.ndarray) -> np.ndarray:
    """Evaluate a learning rate, which may be a JAX function, at `steps` in double precision."""
    with jax.enable_x64(True):
        return evaluate_schedule(schedule, steps, jax.vmap)


def _build_optimizer(rule: Any, training: Training) -> Optimizer:
    """Build the function that advances theory's sampled weights by one step of the `rule`."""
    rates = np.zeros(MOST_SLICES, np.float32)  # one length, so that JAX compiles once
    taken = np.arange(min(training.steps, MOST_SLICES))
    rates[taken] = training.rates(taken)

    def take_step(now: int, weights: Any, gradient: Any, state: Any) -> tuple[Any, Any]:
        inner, applied = state or (None, 0)
        if not rule.optimizer:
            updates = -rates[now] * gradient
        else:
            updates, inner = _update_checked(rule.optimizer, rates, weights, gradient, inner)
        updates[-1] *= rule.intercept_rate
        weights = weights + updates
        if rule.penalty != "l1":
            return weights, (inner, 0)
        # The cumulative L1 penalty moves each weight toward 0 by the penalty of all steps so far,
        # less what has been applied to it already.
        signs, penalty = np.sign(weights), rule.alpha * rates[: now + 1].sum()
        shrunk = signs * np.maximum(0, np.abs(weights) - penalty - signs * applied)
        shrunk[-1] = weights[-1]
        return shrunk, (inner, applied + shrunk - weights)

    return take_step


def _as_model(array: Any) -> tuple[Any, Any]:
    """Split sampled weights into the (weights, intercept) pair that an optimizer expects."""
    return (array[:-1].T, array[-1]) if array.shape[1] > 1 else (array[:-1, 0], array[-1, 0])


def _start_optimizer(optimizer: Any, rates: np.ndarray, weights: np.ndarray) -> Any:
    """The optax optimizer's initial state, repeated on a last axis for each sample of weights."""
    state = optimizer(lambda t: rates[t]).init(jax.device_put(_as_model(weights[..., 0])))
    return jax.tree.map(lambda a: np.repeat(np.asarray(a)[..., None], weights.shape[-1], -1), state)


@partial(jax.jit, static_argnums=0)
def _update(optimizer: Any, rates: Any, weights: Any, gradient: Any, state: Any) -> Any:
    update = optimizer(lambda t: rates[t]).update

    def of_sample(weights: jax.Array, gradient: jax.Array, state: Any) -> Any:
        (w, b), state = update(_as_model(gradient), state, _as_model(weights))
        return jnp.vstack([w.T.reshape(len(weights) - 1, -1), b.reshape(1, -1)]), state

    return jax.vmap(of_sample, in_axes=-1, out_axes=-1)(weights, gradient, state)


def _update_checked(
    optimizer: Any, rates: np.ndarray, weights: np.ndarray, gradient: np.ndarray, states: Any
) -> tuple[np.ndarray, Any]:
    """Compute the sampled weights' updates, or refuse if one weight's depends on the others.

    A sample has one weight for each block, where a model has many. So beside the samples, at every
    step, the optimizer trains a few wide models. Each holds the first sample's first weight and
    intercept, with their gradients, in another place among weights of another scale. Their updates
    must be the sample's.
    """
    shape = (_TRIAL_FEATURES + 1, weights.shape[1], len(_TRIAL_SCALES))
    wide = np.array([np.resize(each[:-1], shape) * _TRIAL_SCALES for each in (weights, gradient)])
    wide[:, -2:, -1] = [each[[0, -1], 0, :1] for each in (weights, gradient)]
    try:
        state, trial = states or (_start_optimizer(optimizer, rates, w) for w in (weights, wide[0]))
        updates, state = _update(optimizer, rates, weights, gradient, state)
        in_trial, trial = _update(optimizer, rates, *wide, trial)
    except (TypeError, ValueError, AttributeError) as error:  # as when it holds a random key
        raise theory.NoPrediction(f"Theory cannot run this optimizer: {error}") from error
    updates = np.array(updates)
    gaps = np.abs(np.asarray(in_trial)[-2:, -1] - updates[[0, -1], 0, :1])
    if not gaps.max() <= 1e-4 * np.abs(updates).max():
        raise theory.NoPrediction(
            "Theory covers optimizers that treat each weight alone. This one's step for a weight "
            "depends on the others, on their number or on chance, as with clipping by the norm."
        )
    return updates, (state, trial)

"""The predictions that a learning rule's methods ask of `theory`, which knows nothing of JAX.

It translates a rule's fields and a distribution into theory's terms, and lets theory run an optax
optimizer on its samples of weights.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import theory
from fwba_jax import losses
from fwba_jax._inputs.checks import check_count
from theory._distribution import as_mixture
from theory._dynamics import predict_paths
from theory._dynamics.discretization import MOST_SLICES, Optimizer, Training

_TRIAL_STEPS = 64
# A distribution, and the number of training steps after which to predict; None is after the last.
Request = tuple[Any, int | None]


class Prediction(NamedTuple):
    """A predicted table P[group, true, predicted] and mean intercepts, or why there are none."""

    confusion: Any = None
    intercepts: Any = None  # one for each output, from gradient rules only
    why_not: str = ""


_NOT_NORMAL = (
    "Theory covers only independent normal features: theory.Gaussians and theory.Mixture, with or "
    "without LabelNoise."
)


def predict_descent_cells(
    rule: Any, n: int, requests: Sequence[Request], *, slow: bool = True
) -> list[Prediction]:
    """Predict the gradient descent `rule` on `n` rows for many requests, which are solved together.

    Unless `slow`, predictions that would take over about two seconds are skipped.
    """
    check_count("n", n, least=1)
    training = _describe_training(rule, n)
    cells = [(_to_mixture(data), training.steps if at is None else at) for data, at in requests]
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


def normal_mixture(distribution: Any) -> theory.Mixture:
    """Convert a distribution to the `Mixture` that theory works on, or raise `NoPrediction`."""
    if mixture := _to_mixture(distribution):
        return mixture
    raise theory.NoPrediction(_NOT_NORMAL)


def predict_optimum(distribution: Any) -> Any:
    """The optimal classifier's table on a `Mixture`, with or without label noise; else None."""
    clean, mixture = getattr(distribution, "distribution", distribution), _to_mixture(distribution)
    if mixture and isinstance(clean, theory.Mixture):
        return theory.bayes_performance(mixture).confusion
    return None


def _to_mixture(distribution: Any) -> theory.Mixture | None:
    """Convert a distribution to a `Mixture`, if its features are independent and normal.

    With label noise, each component splits into the rows that are flipped and those that are not.
    """
    noisy = hasattr(distribution, "flip")
    clean = distribution.distribution if noisy else distribution
    if not isinstance(clean, theory.Gaussians | theory.Mixture):
        return None
    clean = as_mixture(clean)
    if not noisy:
        return clean
    flips = np.broadcast_to(distribution.flip, 2)[clean._labels]
    chances = np.column_stack([1 - flips, flips])
    component, flipped = np.nonzero(chances)
    _, means, variances = clean._moments
    return theory.Mixture(
        (clean._shares[:, None] * chances)[component, flipped],
        clean.counts,
        means[component],
        variances[component],
        labels=np.take(clean.classes, clean._labels[component] ^ flipped),
        groups=np.take(clean.group_names, clean._groups[component]),
    )


def _describe_training(rule: Any, n: int) -> Training:
    """Describe a gradient descent `rule` to theory, with NumPy functions in place of JAX's."""
    named = getattr(rule.loss, "__module__", "") == losses.__name__
    schedule = rule.learning_rate
    training = Training(
        n,
        rule.epochs,
        rule.loss.__name__ if named else partial(in_float64, jax.vmap(rule.loss)),
        partial(in_float64, schedule) if callable(schedule) else schedule,
        rule.alpha if rule.penalty == "l2" else 0,
        rule.intercept_rate,
        min(rule.batch_size or n, n),
        rule.averaged,
        rule.multiclass == "softmax",
    )
    if rule.optimizer or (rule.penalty == "l1" and rule.alpha):
        return training._replace(optimizer=_build_optimizer(rule, training))
    return training


def in_float64(function: Callable[[Any], Any], values: np.ndarray) -> np.ndarray:
    """Call a JAX function, such as a schedule, in double precision, and return a NumPy array."""
    with jax.enable_x64(True):
        return np.asarray(function(values))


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
            if not state:
                _check_treats_weights_alone(
                    rule.optimizer, (max(len(weights), 3), *weights.shape[1:])
                )
                inner = _start_optimizer(rule.optimizer, rates, weights)
            updates, inner = _update(rule.optimizer, rates, weights, gradient, inner)
            updates = np.array(updates)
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


@lru_cache(maxsize=64)
def _check_treats_weights_alone(optimizer: Any, shape: tuple[int, ...]) -> None:
    """Refuse an optimizer whose step for one weight depends on the others, or on its position.

    Each sample of the first half has a twin in the second, with the same gradients for one weight
    and one intercept. The twin's other gradients have another scale, and that weight another place.
    The arrays have the `shape` of theory's own, so that JAX compiles one program for both.
    """
    rng, half = np.random.default_rng(0), shape[-1] // 2
    scales = 10 ** rng.uniform(-6, 6, shape[-1])
    rates, weights = np.full(MOST_SLICES, 0.01, np.float32), np.zeros(shape, np.float32)
    try:
        state = _start_optimizer(optimizer, rates, weights)
    except TypeError as error:  # as when its state holds a random key
        raise theory.NoPrediction(
            f"Theory cannot run this optimizer on samples: {error}"
        ) from error
    for _ in range(_TRIAL_STEPS):
        gradient = (rng.uniform(-1, 2, shape) * scales).astype(np.float32)
        gradient[-2, -1, half:], gradient[-1, 0, half:] = gradient[[0, -1], 0, :half]
        updates, state = _update(optimizer, rates, weights, gradient, state)
        weights = weights + np.asarray(updates)
    first, second = weights[[0, -1], 0, :half], weights[[-2, -1], [-1, 0], half:]
    if not np.allclose(first, second, rtol=1e-3, atol=0):
        raise theory.NoPrediction(
            "Theory covers optimizers that treat each weight alone. In a trial, this one's step "
            "for a weight depended on the others or on chance, as with clipping by the global norm."
        )

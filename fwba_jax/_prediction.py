"""Translate a learning rule into a question for `theory`, which knows nothing of JAX or rules."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import theory
from fwba_jax import losses
from fwba_jax._inputs.checks import check_count
from theory._distribution import as_mixture
from theory._dynamics.paths import predict_paths
from theory._dynamics.resolution import MOST_SLICES, SKIPPED
from theory._dynamics.training import Optimizer, Training
from theory._dynamics.trajectory import Path
from theory._linear import from_confusion
from theory._ridge.solve import is_slow

_TRIAL_STEPS = 64


# A distribution, and the number of training steps after which to predict; None is after the last.
Request = tuple[Any, int | None]


class Prediction(NamedTuple):
    """A predicted table P[group, true, predicted] and mean intercepts, or why there are none."""

    confusion: Any = None
    intercepts: Any = None  # one for each output, from gradient rules only
    why_not: str = ""

    def performance(self) -> theory.Performance:
        """The bias and accuracy. Raises `NoPrediction` if there are none."""
        if self.why_not:
            raise theory.NoPrediction(self.why_not)
        return from_confusion(self.confusion)


def predict_descent_cells(
    rule: Any, n: int, requests: Sequence[Request], *, slow: bool = True
) -> list[Prediction]:
    """Predict the gradient descent `rule` on `n` rows for many requests, which are solved together.

    Unless `slow`, predictions that would take over about two seconds are skipped.
    """
    check_count("n", n, least=1)
    last = rule.epochs * -(-n // (rule.batch_size or n))
    requests = [(data, last if step is None else step) for data, step in requests]
    steps, covered, refused = sorted({step for _, step in requests}), {}, {}
    for data in dict.fromkeys(data for data, _ in requests):
        try:
            covered[data] = for_theory(data)
        except theory.NoPrediction as error:
            refused[data] = Prediction(why_not=str(error))
    solved = descent_paths(rule, list(covered.values()), n, steps, slow=slow)
    paths = dict(zip(covered, solved, strict=True))

    def read(path: Path, at: int) -> Prediction:
        if path.why_not[at]:
            return Prediction(why_not=path.why_not[at])
        return Prediction(path.tables[at], path.intercepts[at])

    return [refused.get(data) or read(paths[data], steps.index(step)) for data, step in requests]


def predict_ridge_cells(
    rule: Any, n: int, requests: Sequence[Request], *, slow: bool = True
) -> list[Prediction]:
    """Predict the converged ridge `rule` on `n` rows for many requests, whose steps are ignored."""

    @cache
    def predict(distribution: Any) -> Prediction:
        try:
            data = for_theory(distribution)
            if not slow and is_slow(as_mixture(data)):
                return Prediction(why_not=SKIPPED)
            return Prediction(
                theory.predict_ridge(data, n, lam=rule.lam, lam_b=rule.lam_b).confusion
            )
        except theory.NoPrediction as error:
            return Prediction(why_not=str(error))

    return [predict(distribution) for distribution, _ in requests]


def predict_optimum(distribution: Any) -> Any:
    """The optimal classifier's table on a `Mixture`, with or without label noise; else None."""
    if isinstance(getattr(distribution, "distribution", distribution), theory.Mixture):
        return theory.bayes_performance(for_theory(distribution)).confusion
    return None


def predict_descent(rule: Any, distribution: Any, n: int) -> theory.Performance:
    """Predict a gradient rule's mean bias and accuracy after training on `n` rows."""
    check_count("n", n, least=1)
    return descent_paths(rule, [for_theory(distribution)], n, [rule._steps(n)])[0].final()


def for_theory(distribution: Any) -> theory.Gaussians | theory.Mixture:
    """Convert a data distribution to `Gaussians` or a `Mixture`, or raise `NoPrediction`."""
    if isinstance(distribution, theory.Gaussians | theory.Mixture):
        return distribution
    inner = getattr(distribution, "distribution", None)
    if hasattr(distribution, "flip") and isinstance(inner, theory.Gaussians | theory.Mixture):
        return _with_label_noise(as_mixture(inner), np.broadcast_to(distribution.flip, 2))
    raise theory.NoPrediction(
        "Theory covers only independent normal features: theory.Gaussians and theory.Mixture, with "
        "or without LabelNoise."
    )


def _with_label_noise(clean: theory.Mixture, flips: np.ndarray) -> theory.Mixture:
    """The mixture with noisy labels: each component splits into rows flipped and not flipped."""
    parts = [
        (share * chance, means, variances, clean.classes[label ^ flipped], group)
        for share, means, variances, label, group in zip(
            clean.shares,
            clean.means,
            clean.variances,
            clean._labels,
            clean.groups or [0] * len(clean.shares),
            strict=True,
        )
        for flipped, chance in enumerate([1 - flips[label], flips[label]])
        if chance
    ]
    shares, means, variances, labels, groups = zip(*parts, strict=True)
    return theory.Mixture(shares, clean.counts, means, variances, labels=labels, groups=groups)


def descent_paths(
    rule: Any, distributions: Sequence[Any], n: int, steps: Sequence[int], *, slow: bool = True
) -> list[Path]:
    """Predict by theory a gradient descent `rule`'s confusion table after each number of `steps`.

    Returns one series of tables for each data distribution, with `n` training rows.
    """
    named = getattr(rule.loss, "__module__", "") == losses.__name__
    schedule = rule.learning_rate
    training = Training(
        n,
        rule.epochs,
        rule.loss.__name__ if named else partial(_in_float64, jax.vmap(rule.loss)),
        partial(_in_float64, schedule) if callable(schedule) else schedule,
        rule.alpha if rule.penalty == "l2" else 0,
        rule.intercept_rate,
        min(rule.batch_size or n, n),
        rule.averaged,
        rule.multiclass == "softmax",
    )
    l1 = rule.alpha if rule.penalty == "l1" else 0
    if rule.optimizer or l1:
        rates = np.zeros(MOST_SLICES, np.float32)  # one length, so that JAX compiles once
        taken = np.arange(min(training.steps, MOST_SLICES))
        rates[taken] = _in_float64(schedule, taken) if callable(schedule) else schedule
        step = partial(_step, rule.optimizer, rates, rule.intercept_rate)
        training = training._replace(optimizer=partial(_with_l1, step, rates * l1) if l1 else step)
    return predict_paths(distributions, training, steps, slow=slow)


def _in_float64(function: Callable[[Any], Any], values: np.ndarray) -> np.ndarray:
    with jax.enable_x64(True):
        return np.asarray(function(values))


def _step(
    optimizer: Any,
    rates: np.ndarray,
    intercept_rate: float,
    now: int,
    weights: np.ndarray,
    gradient: np.ndarray,
    state: Any,
) -> tuple[np.ndarray, Any]:
    """Advance theory's sampled weights by an optax optimizer, or by a plain step if it is None."""
    if optimizer is None:
        updates = -rates[now] * gradient
    else:
        if state is None:
            _check_treats_weights_alone(optimizer, (max(len(weights), 3), *weights.shape[1:]))
            state = _start(optimizer, rates, weights)
        updates, state = _update(optimizer, rates, weights, gradient, state)
        updates = np.array(updates)
    updates[-1] *= intercept_rate
    return weights + updates, state


def _with_l1(
    step: Optimizer, dues: np.ndarray, now: int, weights: Any, gradient: Any, state: Any
) -> tuple[np.ndarray, Any]:
    """Take an optimizer `step`, then apply the cumulative L1 penalty to all but the intercept."""
    inner, paid = state or (None, 0)
    weights, inner = step(now, weights, gradient, inner)
    signs = np.sign(weights)
    pulled = signs * np.maximum(0, np.abs(weights) - dues[: now + 1].sum() - signs * paid)
    pulled[-1] = weights[-1]
    return pulled, (inner, paid + pulled - weights)


def _as_model(array: Any) -> tuple[Any, Any]:
    """Split sampled weights into the (weights, intercept) pair that an optimizer expects."""
    return (array[:-1].T, array[-1]) if array.shape[1] > 1 else (array[:-1, 0], array[-1, 0])


def _start(optimizer: Any, rates: np.ndarray, weights: np.ndarray) -> Any:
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
        state = _start(optimizer, rates, weights)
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

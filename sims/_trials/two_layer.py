"""A small network with one hidden layer, as a scikit-learn classifier."""

from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.base import BaseEstimator, ClassifierMixin

_UNITS, _EPOCHS, _BATCH, _STEP = 32, 20, 10, 0.01


class TwoLayer(ClassifierMixin, BaseEstimator):
    """A classifier with one He-initialized hidden ReLU layer, trained by SGD on logistic loss."""

    def __init__(self, random_state: int | None = None) -> None:
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        rng, (n, d) = np.random.default_rng(self.random_state), X.shape
        start = (
            rng.normal(0, (2 / d) ** 0.5, (d, _UNITS)),
            np.zeros(_UNITS),
            rng.normal(0, _UNITS**-0.5, _UNITS),
            np.zeros(()),
        )
        order = np.concatenate([rng.permutation(n) for _ in range(_EPOCHS)]).reshape(-1, _BATCH)
        to_float32 = partial(np.asarray, dtype=np.float32)
        self.layers_ = jax.device_get(
            _train([*map(to_float32, start)], to_float32(X), to_float32(y), order)
        )
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return _scores(self.layers_, np.asarray(X, np.float32)) > 0


def _scores(layers: Any, X: Any) -> Any:
    hidden, shift, output, intercept = layers
    return (X @ hidden + shift[None]).clip(0) @ output + intercept


@jax.jit
def _train(layers: Any, X: jax.Array, y: jax.Array, batches: jax.Array) -> Any:
    def loss(layers: Any, rows: jax.Array) -> jax.Array:
        return jnp.mean(optax.sigmoid_binary_cross_entropy(_scores(layers, X[rows]), y[rows]))

    def step(layers: Any, rows: jax.Array) -> tuple[Any, None]:
        return jax.tree.map(lambda w, g: w - _STEP * g, layers, jax.grad(loss)(layers, rows)), None

    return jax.lax.scan(step, layers, batches)[0]

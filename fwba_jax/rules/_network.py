"""A fully connected network as a learning rule, compiled over runs and their subsets of rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from fwba_jax import losses
from fwba_jax._inputs.checks import Mistake, check_count, look_up
from fwba_jax._jax.device import Program, dot, map_batch, pad_to, round_up, runs_per_call
from fwba_jax._model import Classifier, Classifiers, LinearModel, coded_classes
from fwba_jax.rules import _plain
from fwba_jax.rules._descent import Descent, _rates
from fwba_jax.rules._rule import Fits, Rule, linear_model

Layers = list[tuple[Any, Any]]  # each layer's weights [inputs, outputs] and intercepts

_ACTIVATIONS = {"relu": jax.nn.relu, "tanh": jnp.tanh, "logistic": jax.nn.sigmoid}


@dataclass(frozen=True, kw_only=True)
class Network(Rule):
    """A multilayer perceptron, trained on the cross-entropy and shuffled each epoch.

    It starts and steps as scikit-learn's `MLPClassifier` does. `parity`, `experts` and `debiased`
    take its last hidden layer for their features, and change only the layer after it.

    Attributes:
        hidden: The number of units in each hidden layer.
        activation: "relu", "tanh", "logistic", or a JAX function.
        optimizer, learning_rate, epochs, batch_size: As in `Descent`.
        alpha: The strength of an L2 penalty on the weights. As in scikit-learn, it is divided by
            the number of rows in a batch.
    """

    hidden: tuple[int, ...] = (64,)
    activation: str | Callable[[Array], Array] = "relu"
    optimizer: Callable[[Any], optax.GradientTransformation] | None = None
    learning_rate: float | Callable[[Any], Any] = 0.01
    epochs: int = 20
    batch_size: int | None = 32
    alpha: float = 0.0

    path = "network"

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", tuple(np.ravel(self.hidden).tolist()))
        if not self.hidden:
            raise Mistake("A Network needs a hidden layer. Without one, use Descent.")
        for units in self.hidden:
            check_count("A hidden layer's units", units, least=1, most=10**5)
        _as_function(self.activation)
        self._last_layer  # noqa: B018  (for its checks of the other settings)

    @property
    def _last_layer(self) -> Descent:
        settings = {name: getattr(self, name) for name in self.options - {"hidden", "activation"}}
        rule = Descent(**settings, multiclass="softmax")
        return replace(rule, alpha=self.alpha / (self.batch_size or 1))

    def steps(self, n: int) -> int:
        return self._last_layer.steps(n)

    def cost(self, *, nested: bool) -> float:
        return 0.2 * self.epochs * (self.hidden[0] + self._inner_weights / 100)

    def working_bytes(self, n: int) -> float:
        return 12 * self.steps(n) + 64 * self._inner_weights

    @property
    def _inner_weights(self) -> int:
        return sum(inputs * outputs for inputs, outputs in pairwise(self.hidden))

    def train(self, fits: Fits) -> Classifiers:
        (runs, n, d), dtype, many = fits.X.shape, fits.X.dtype, fits.classes > 2
        # Standard widths reuse compiled programs. Columns of zeros change no result.
        sizes, width = (d, *self.hidden, fits.classes if many else 1), round_up(d)
        starts = [self._draw_start(np.random.default_rng(key), sizes, width) for key in fits.key]
        size = min(self.batch_size or n, n)
        method = _plain.Method(
            losses.logistic, False, self.optimizer, size, False, sizes[-1], many, None
        )
        settings = {
            "alpha": dtype.type(self.alpha),
            "shuffle": np.bool(fits.shuffle and size < n),
            "epochs": np.int32(self.epochs),
            "rates": _rates(self.learning_rate, self.steps(n), dtype),
            "stops": fits.stops and np.array(fits.stops, np.int32),
        }
        layers = _program(
            (method, self.activation),
            settings,
            jax.tree.map(lambda *each: np.array(each, dtype), *starts),
            pad_to(fits.X, width),
            fits.y,
            fits.key,
            None if fits.weights is None else fits.weights.astype(dtype),
            np.argsort(~fits.use, stable=True).astype(np.int32),  # the rows in use come first
            fits.use.sum(axis=-1, dtype=np.int32),
            jax.tree.map(lambda part: pad_to(part.astype(dtype), width), fits.frames),
            size=min(runs_per_call(runs, width * sum(self.hidden)), 1 if fits.once else 4),
            dtype=dtype,
            fuse=False,  # a fused routine cannot multiply matrices
        )
        models = np.empty(layers[0][1].shape[:-1], object)
        for at in np.ndindex(models.shape):
            (weights, shift), *rest = [(w[at], b[at]) for w, b in layers]
            first, (w, b) = LinearModel(weights[:d].T, shift, np.array(True)), rest.pop()
            first = fits.frames[at[:2]].restore(first) if fits.frames else first
            last = linear_model(w.T, b) if many else linear_model(w[:, 0], b[0])
            network = FittedNetwork(first.coef, first.intercept, rest, last, self.activation)
            # A model whose weights are NaN is how a run is marked as failed.
            diverged = fits.training_set(*at[:2]).diverged_model
            models[at] = diverged() if last.failed else Classifier(network, classes=last.classes)
        return Classifiers(models.reshape(runs, -1), coded_classes(fits.classes))

    def _draw_start(self, rng: np.random.Generator, sizes: tuple[int, ...], width: int) -> Layers:
        """Draw each layer from Glorot and Bengio's uniform distribution, its intercepts too."""
        layers: Layers = []
        for inputs, outputs in pairwise(sizes):
            reach = ((2 if self.activation == "logistic" else 6) / (inputs + outputs)) ** 0.5
            drawn = rng.uniform(-reach, reach, (1 + inputs, outputs))
            layers.append((drawn[1:] if layers else pad_to(drawn[1:], width, outputs), drawn[0]))
        return layers


@dataclass(frozen=True, eq=False)
class FittedNetwork:
    """A trained `Network`.

    Attributes:
        first_weights, first_intercepts: Those of the first layer, with a row for each unit.
        middle: The weights and intercepts of any further hidden layers.
        last: The classifier of the last hidden layer's units.
    """

    first_weights: np.ndarray
    first_intercepts: np.ndarray
    middle: Layers
    last: LinearModel
    activation: Any

    def units(self, products: np.ndarray) -> np.ndarray:
        """The last hidden layer's outputs, from the rows' `products` with the first weights."""
        with jax.enable_x64(products.dtype == np.float64):
            shift = self.first_intercepts.astype(products.dtype)
            return np.asarray(_forward(self.activation, self.middle, products, shift))

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.last.predict(self.units(X @ self.first_weights.T))


def _as_function(activation: Any) -> Any:
    return activation if callable(activation) else look_up("activation", activation, _ACTIVATIONS)


@partial(jax.jit, static_argnums=0)
def _forward(activation: Any, middle: Layers, products: Array, shift: Array) -> Array:
    """Pass the first layer's `products` and intercepts `shift` through the hidden layers."""
    units = _as_function(activation)(products + shift[None])
    for weights, shift in middle:
        units = _as_function(activation)(dot(units, weights) + shift[None])
    return units


def _train_run(
    kind: Any, settings: Any, start: Layers, X: Array, y: Array, key: Any, weights: Any, *fits: Any
) -> Layers:
    """Train a network on each of one run's subsets of rows. This is what is compiled."""
    method, activation = kind

    def fit(order: Array, count: Array, frame: Any) -> Layers:
        problem = _plain.Problem(order, count, key=key, intercept_rate=1, **settings)
        optimizer, moments = _plain.start_optimizer(
            method.optimizer or optax.sgd, problem.rates, start
        )

        def loss(layers: Layers, rows: Array, real: Array) -> Array:
            (w, b), *middle, (last, shift) = layers
            x = frame.transform(X[rows]) if frame else X[rows]
            scores = dot(_forward(activation, middle, dot(x, w), b), last) + shift[None]
            if method.softmax:
                each = optax.softmax_cross_entropy_with_integer_labels(scores, y[rows])
            else:
                each = optax.sigmoid_binary_cross_entropy(scores[:, 0], y[rows])
            penalty = problem.alpha / 2 * sum(jnp.vdot(w, w) for w, _ in layers)
            return (
                each @ (real * (1.0 if weights is None else weights[rows])) + penalty
            ) / real.sum()

        def step(state: Any, t: Array, rows: Array, real: Array) -> Any:
            layers, moments = state
            updates, moments = optimizer.update(jax.grad(loss)(layers, rows, real), moments, layers)
            return optax.apply_updates(layers, updates), moments

        return _plain.run_epochs(method, problem, step, (start, moments), lambda state: state[0])

    return map_batch(fit, *fits)


_program = Program(_train_run)

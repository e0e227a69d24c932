"""The small convolutional network of the experiments: its layers, training and saved weights."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jaxtyping import Float

from fwba_jax.networks import Cut
from sims._data.images import Images
from sims._runner.experiment import digest
from sims._vision import LAYERS, cached

VERSION = 1  # part of the name of saved weights: raise it when the layers or the training change
_CHANNELS, _UNITS = (3, 16, 32, 64), 256
_BATCH, _PEAK_RATE, _DECAY = 64, 0.05, 5e-4


class ConvNet(eqx.Module):
    """A small image classifier: three 3 x 3 convolutions with pooling, 256 units, class scores."""

    convolutions: list["_ConvLayer"]
    dense: eqx.nn.Linear
    head: eqx.nn.Linear

    def __init__(self, image_shape: tuple[int, ...], classes: int, key: Array) -> None:
        keys = jax.random.split(key, 5)
        self.convolutions = [
            _ConvLayer(before, after, own)
            for before, after, own in zip(_CHANNELS, _CHANNELS[1:], keys, strict=False)
        ]
        positions = (image_shape[0] // 8) * (image_shape[1] // 8)
        self.dense = eqx.nn.Linear(positions * _CHANNELS[-1], _UNITS, key=keys[3])
        self.head = eqx.nn.Linear(_UNITS, classes, key=keys[4])

    def __call__(self, x: Array, start: int = 0, stop: int | None = None) -> Array:
        """Apply the layers from `start` up to `stop` to one example."""
        layers: list[Callable[[Array], Array]] = [
            *self.convolutions,
            lambda x: jax.nn.relu(self.dense(x.ravel())),
            self.head,
        ]
        if start == 0:
            x = (x.astype(jnp.float32) - 128) / 64
        for layer in layers[start:stop]:
            x = layer(x)
        return x

    def cut(self, layer: str) -> Cut:
        """Split the network after `layer`, one of `LAYERS`, so that its units can be masked."""
        return Cut(partial(self, start=LAYERS[layer]), partial(self, stop=LAYERS[layer]))


class _ConvLayer(eqx.Module):
    """A layer of convolution, max pooling and ReLU. Channels come last: twice as fast on a CPU."""

    kernel: Float[Array, "3 3 before after"]
    bias: Float[Array, " after"]

    def __init__(self, before: int, after: int, key: Array) -> None:
        self.kernel = jax.nn.initializers.he_normal()(key, (3, 3, before, after), jnp.float32)
        self.bias = jnp.zeros(after, jnp.float32)

    def __call__(self, x: Float[Array, "height width before"]) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        (x,) = lax.conv_general_dilated(x[None], self.kernel, (1, 1), "SAME", None, None, layout)
        height, width = x.shape[0] // 2, x.shape[1] // 2
        x = x[: 2 * height, : 2 * width].reshape(height, 2, width, 2, -1)
        # 2 x 2 max pooling by `where`, whose gradient costs a third of `reduce_window`'s.
        top, bottom = (_larger(x[:, row, :, 0], x[:, row, :, 1]) for row in (0, 1))
        return jax.nn.relu(_larger(top, bottom) + self.bias[None, None])


def _larger(a: Array, b: Array) -> Array:
    return jnp.where(a > b, a, b)


def load_or_train(
    data: Images, rows: np.ndarray, epochs: int, seed: int, run: int, folder: Path | None
) -> ConvNet:
    """Train a `ConvNet` on these `rows` of the training images, unless it is cached in `folder`."""
    x, y, classes = data.x_train[rows], data.y_train[rows].astype(np.int32), len(data.classes)
    mirror, rng = data.mirrorable, np.random.default_rng([seed, run, 1])
    name = f"{digest(x, y, np.array([VERSION, classes, epochs, mirror]))}-seed{seed}-run{run}"
    network = ConvNet(x.shape[1:], classes, jax.random.key(rng.integers(2**31)))
    named, structure = jax.tree.flatten_with_path(network)
    keys = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in named]

    def weights() -> list[np.ndarray]:
        return jax.device_get(jax.tree.leaves(_train(network, x, y, epochs, mirror, rng)))

    return jax.tree.unflatten(structure, map(jnp.asarray, cached(folder, name, keys, weights)))


def _train(
    network: ConvNet,
    x: np.ndarray,
    y: np.ndarray,
    epochs: int,
    mirror: bool,
    rng: np.random.Generator,
) -> ConvNet:
    """Train by SGD with a triangular schedule. `mirror` flips a random half of each batch."""
    batch = min(_BATCH, len(x))
    steps = len(x) // batch
    progress = np.linspace(0, 1, epochs * steps + 2)[1:]
    rates = iter(np.interp(progress, [0, 0.2, 1], [0, _PEAK_RATE, 0]))
    state = _optimizer(0.0).init(network)
    for _ in range(epochs):
        for rows in rng.permutation(len(x))[: steps * batch].reshape(steps, batch):
            flipped = (mirror & (rng.random(batch) < 0.5))[:, None, None, None]
            images = np.where(flipped, x[rows, :, ::-1], x[rows])
            network, state = _step(network, state, images, y[rows], next(rates))
    return network


def _optimizer(rate: float | Array) -> optax.GradientTransformation:
    return optax.chain(
        optax.clip_by_global_norm(2.0),
        optax.add_decayed_weights(_DECAY),
        optax.sgd(rate, momentum=0.9, nesterov=True),
    )


@jax.jit
def _step(
    network: ConvNet, state: optax.OptState, x: Array, y: Array, rate: Array
) -> tuple[ConvNet, optax.OptState]:
    def loss(network: ConvNet) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(jax.vmap(network)(x), y).mean()

    updates, state = _optimizer(rate).update(jax.grad(loss)(network), state, network)
    return eqx.apply_updates(network, updates), state

"""A ResNet as Hugging Face's `ResNetModel` saves it, up to its pooled units (He et al. 2016)."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

_EPSILON = 1e-5  # of PyTorch's batch normalization
_NORMALIZATION = ("weight", "bias", "running_mean", "running_var")

Convolution = tuple[Float[np.ndarray, "height width before after"], Float[np.ndarray, " after"]]
# A residual block's convolutions, and that of its shortcut if it has one.
Block = tuple[list[Convolution], Convolution | None]


class ResNet(NamedTuple):
    """A ResNet's weights; calling it gives images' pooled features.

    `strides` has, for each residual block, the stride of each convolution.
    """

    stem: Convolution
    blocks: list[Block]
    strides: tuple[tuple[int, ...], ...]

    def __call__(self, x: Float[np.ndarray, "n height width 3"]) -> Float[np.ndarray, "n units"]:
        return np.asarray(_pooled(self.stem, self.blocks, self.strides, x))


def from_arrays(config: Mapping[str, Any], arrays: Mapping[str, Any]) -> ResNet:
    """Build a ResNet from the contents of Hugging Face's config.json and model.safetensors."""
    kind = config.get("model_type"), config.get("hidden_act", "relu"), config.get("num_channels", 3)
    if kind != ("resnet", "relu", 3):
        raise ValueError(
            "it must describe a ResNet of the transformers library, for color images and with "
            f"ReLU units, such as microsoft/resnet-50; its model_type is {kind[0]!r}."
        )
    prefix = "resnet." if "resnet.embedder.embedder.convolution.weight" in arrays else ""

    def convolution(name: str) -> Convolution:
        """Return the named convolution's kernel and bias, with batch normalization folded in."""
        parts = ["convolution.weight", *(f"normalization.{part}" for part in _NORMALIZATION)]
        kernel, gain, shift, mean, variance = (
            np.asarray(arrays[f"{prefix}{name}.{part}"], np.float32) for part in parts
        )
        gain = gain / np.sqrt(variance + _EPSILON)
        return np.ascontiguousarray(kernel.transpose(2, 3, 1, 0) * gain), shift - mean * gain

    length = 3 if config.get("layer_type", "bottleneck") == "bottleneck" else 2
    striding = int(length == 3 and not config.get("downsample_in_bottleneck"))
    blocks, strides = [], []
    for stage, depth in enumerate(config["depths"]):
        for layer in range(depth):
            name = f"encoder.stages.{stage}.layers.{layer}"
            halves = layer == 0 and bool(stage or config.get("downsample_in_first_stage"))
            projects = f"{prefix}{name}.shortcut.convolution.weight" in arrays
            shortcut = convolution(f"{name}.shortcut") if projects else None
            blocks.append(([convolution(f"{name}.layer.{i}") for i in range(length)], shortcut))
            strides.append(tuple(2 if halves and i == striding else 1 for i in range(length)))
    return ResNet(convolution("embedder.embedder"), blocks, tuple(strides))


@partial(jax.jit, static_argnames="strides")
def _pooled(
    stem: Convolution, blocks: list[Block], strides: tuple[tuple[int, ...], ...], x: Array
) -> Array:
    x = jax.nn.relu(_convolve(x, stem, 2))
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    for (convolutions, shortcut), steps in zip(blocks, strides, strict=True):
        kept = _convolve(x, shortcut, max(steps)) if shortcut else x
        for place, (convolution, stride) in enumerate(zip(convolutions, steps, strict=True)):
            x = _convolve(jax.nn.relu(x) if place else x, convolution, stride)
        x = jax.nn.relu(x + kept)
    return x.mean(axis=(1, 2))


def _convolve(x: Array, convolution: Convolution, stride: int) -> Array:
    kernel, shift = convolution
    padding, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    x = lax.conv_general_dilated(
        x, jnp.asarray(kernel), (stride, stride), padding, None, None, layout, precision="highest"
    )
    return x + shift[None, None, None]

"""A pretrained ResNet (He et al. 2016) that gives images' pooled features, and a last layer on it.

The features are called units. The network is read as Hugging Face's `ResNetModel` saves it.
"""

import json
import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jax import Array, lax
from jaxtyping import Float, UInt8
from PIL import Image

from fwba_jax._io.files import reading
from fwba_jax._jax.threads import as_finished, worker_count
from fwba_jax.datasets import MissingData
from fwba_jax.mitigations import Task
from fwba_jax.networks import Cut
from fwba_jax.rules import Descent
from sims._data.images import Images
from sims._runner.experiment import Mistake, digest
from sims._vision import cached

log = logging.getLogger(__name__)

VERSION = 1  # part of the name of saved units: raise it when they would change
_PIXELS = 128
_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
_IMAGES_A_FILE, _IMAGES_AT_ONCE = 1000, 20
_computing = threading.Lock()  # one computation fills the cores; the other runs then read its files
_EPSILON = 1e-5  # of PyTorch's batch normalization
_NORMALIZATION = ("weight", "bias", "running_mean", "running_var")

Pictures = UInt8[np.ndarray, "n height width 3"]
# A kernel of shape (height, width, channels before, channels after), a bias and a stride.
Convolution = tuple[np.ndarray, np.ndarray, int]
# A residual block's convolutions, and that of its shortcut if it has one.
Residual = tuple[list[Convolution], Convolution | None]


@dataclass(frozen=True, eq=False)
class Backbone:
    """A pretrained ResNet that extracts features from images, with its preprocessing.

    `digest` is a hash of both, and names the files of cached features.
    """

    network: Callable[[np.ndarray], np.ndarray]
    pixels: int
    mean: Float[np.ndarray, "3"]
    deviation: Float[np.ndarray, "3"]
    digest: str

    def units(self, images: Pictures, folder: Path | None = None) -> Float[np.ndarray, "n units"]:
        """Compute each image's pooled ResNet features, cached in `folder` in parts for resuming."""

        def compute(part: Pictures, done: int) -> list[np.ndarray]:
            log.info("backbone: %d of %d images done", done, len(images))
            return [self._compute(part)]

        parts: list[np.ndarray] = []
        with _computing:
            for first in range(0, len(images), _IMAGES_A_FILE):
                part = images[first : first + _IMAGES_A_FILE]
                name = f"units-{self.digest}-{digest(part)}"
                parts += cached(folder, name, ["units"], partial(compute, part, first))
        return np.concatenate(parts)

    def _compute(self, images: Pictures) -> np.ndarray:
        # The last batch is filled with repeats, so that JAX compiles for one shape only.
        rows = np.arange(len(images) + -len(images) % _IMAGES_AT_ONCE) % len(images)
        batches = images[rows.reshape(-1, _IMAGES_AT_ONCE)]

        def work(place: int) -> np.ndarray:
            # The usual crop is skipped, as it would cut small images.
            size, bicubic = (self.pixels, self.pixels), Image.Resampling.BICUBIC
            resized = [Image.fromarray(x).resize(size, bicubic) for x in batches[place]]
            return self.network((np.array(resized, np.float32) / 255 - self.mean) / self.deviation)

        done = dict(as_finished(work, range(len(batches)), worker_count(3e4 * self.pixels**2)))
        units = np.concatenate([done[place] for place in sorted(done)])[: len(images)]
        if not np.isfinite(units).all():
            raise Mistake("The backbone's units are not finite; its weights may be damaged.")
        return units


def load_backbone(name: str, pixels: int | None, *, download: bool) -> Backbone:
    """Read a ResNet from a folder, or by its Hugging Face name. Only `download` fetches it."""
    pixels, folder = pixels or _PIXELS, Path(name).expanduser()
    if not folder.is_dir():
        folder = _from_the_hub(name, download)
    if missing := [file for file in _FILES if not (folder / file).is_file()]:
        raise Mistake(
            f"The backbone {name} has no {missing[0]}. It needs {', '.join(_FILES)}; weights in "
            "a .bin file are pickles, which are never loaded."
        )
    config, preprocessing, weights = (folder / file for file in _FILES)
    with reading(preprocessing):
        settings = json.loads(preprocessing.read_bytes())
        mean, deviation = (np.full(3, settings[k], np.float32) for k in ("image_mean", "image_std"))
    with reading(weights):
        arrays = safetensors.numpy.load_file(weights)
    with reading(config):
        try:
            network = _build_resnet(json.loads(config.read_bytes()), arrays)
        except KeyError as error:
            raise Mistake(f"it, or {weights.name}, lacks {error}.") from None
    files = [np.fromfile(path, np.uint8) for path in (config, weights)]
    made_by = digest(np.array([VERSION, pixels]), mean, deviation, *files)
    return Backbone(network, pixels, mean, deviation, made_by)


def _from_the_hub(name: str, download: bool) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise MissingData(
            f"There is no folder {name}. To fetch it from Hugging Face, run "
            'pip install ".[backbone]" in the folder of fwba-jax, and pass --download.'
        ) from None
    try:
        paths = [hf_hub_download(name, file, local_files_only=not download) for file in _FILES]
    except (OSError, ValueError) as error:
        raise MissingData(
            f"Downloading {name} failed: {str(error).strip().splitlines()[0]}"
            if download
            else f"{name} is neither a folder nor in your Hugging Face cache. Pass --download."
        ) from error
    return Path(paths[0]).parent


def _build_resnet(
    config: Mapping[str, Any], arrays: Mapping[str, Any]
) -> Callable[..., np.ndarray]:
    """Return the function from images to pooled units that a configuration and weights define."""
    kind = config.get("model_type"), config.get("hidden_act", "relu"), config.get("num_channels", 3)
    if kind != ("resnet", "relu", 3):
        raise Mistake(
            "it must describe a ResNet of the transformers library, for color images and with "
            f"ReLU units, such as microsoft/resnet-50; its model_type is {kind[0]!r}."
        )
    prefix = "resnet." if "resnet.embedder.embedder.convolution.weight" in arrays else ""

    def convolution(name: str, halves: bool) -> Convolution:
        """Read the named convolution, with its batch normalization folded in."""
        parts = ["convolution.weight", *(f"normalization.{part}" for part in _NORMALIZATION)]
        kernel, gain, shift, mean, variance = (
            np.asarray(arrays[f"{prefix}{name}.{part}"], np.float32) for part in parts
        )
        gain = gain / np.sqrt(variance + _EPSILON)
        kernel = np.ascontiguousarray(kernel.transpose(2, 3, 1, 0) * gain)
        return kernel, shift - mean * gain, 2 if halves else 1

    length = 3 if config.get("layer_type", "bottleneck") == "bottleneck" else 2
    striding = int(length == 3 and not config.get("downsample_in_bottleneck"))
    blocks = []
    for stage, depth in enumerate(config["depths"]):
        for layer in range(depth):
            name = f"encoder.stages.{stage}.layers.{layer}"
            halves = layer == 0 and bool(stage or config.get("downsample_in_first_stage"))
            projects = f"{prefix}{name}.shortcut.convolution.weight" in arrays
            path = [
                convolution(f"{name}.layer.{i}", halves and i == striding) for i in range(length)
            ]
            blocks.append((path, convolution(f"{name}.shortcut", halves) if projects else None))
    stem = convolution("embedder.embedder", halves=True)
    return lambda x: np.asarray(_pooled(stem, blocks, x))


@eqx.filter_jit
def _pooled(stem: Convolution, blocks: list[Residual], x: Array) -> Array:
    x = jax.nn.relu(_convolve(x, *stem))
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    for path, shortcut in blocks:
        kept = _convolve(x, *shortcut) if shortcut else x
        for place, convolution in enumerate(path):
            x = _convolve(jax.nn.relu(x) if place else x, *convolution)
        x = jax.nn.relu(x + kept)
    return x.mean(axis=(1, 2))


def _convolve(x: Array, kernel: Any, shift: Any, stride: int) -> Array:
    padding, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    x = lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, None, None, layout, precision="highest"
    )
    return x + shift[None, None, None]


@dataclass(frozen=True, eq=False)
class Head:
    """A linear classifier on a pretrained network's features, with the interface of a `ConvNet`."""

    weight: Float[np.ndarray, "classes units"]
    bias: Float[np.ndarray, " classes"]

    @property
    def head(self) -> "Head":
        return self

    def cut(self, layer: str) -> Cut:
        return Cut(lambda units: jnp.matmul(self.weight, units, precision="highest") + self.bias)


def train_head(rule: Descent, data: Images, rows: np.ndarray, seed: int, run: int) -> Head:
    """Train a linear last layer on these `rows` of `data`, whose images are a backbone's units.

    With more than two classes, each is trained against the rest.
    """
    units, y, classes = data.x_train[rows], data.y_train[rows], len(data.classes)
    weight, bias = np.zeros((classes, units.shape[1]), np.float32), np.zeros(classes, np.float32)
    for label in range(classes == 2, classes):
        model = Task(rule, units[None], (y == label)[None], seed=seed, runs=[run]).baseline()[0]
        if model.failed:
            raise Mistake("Training the head diverged; the backbone's units are too large for it.")
        weight[label], bias[label] = model.coef, model.intercept
    return Head(weight, bias)

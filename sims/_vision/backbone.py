"""Load a pretrained ResNet, and compute its pooled features (called units) for images."""

import json
import logging
import re
import threading
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy
from jaxtyping import Float, UInt8
from PIL import Image

from fwba_jax._io.files import reading
from fwba_jax._jax.threads import as_finished, worker_count
from fwba_jax.datasets import MissingData
from sims._runner.experiment import digest
from sims._vision import resnet
from sims._vision.cache import cached

log = logging.getLogger(__name__)

VERSION = 1  # part of the name of saved units: raise it when they would change
PIXELS = 128
_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
_IMAGES_A_FILE, _IMAGES_AT_ONCE, _SECONDS_BETWEEN_LINES = 1000, 20, 30
_computing = threading.Lock()  # one computation fills the cores; the other runs then read its files

Pictures = UInt8[np.ndarray, "n height width 3"]


@dataclass(frozen=True, eq=False)
class Backbone:
    """A pretrained ResNet that extracts features from images, with its preprocessing.

    `digest` is a hash of both, and names the files of cached features.
    """

    network: resnet.ResNet
    pixels: int
    mean: Float[np.ndarray, "3"]
    deviation: Float[np.ndarray, "3"]
    digest: str

    def units(self, images: Pictures, folder: Path | None = None) -> Float[np.ndarray, "n units"]:
        """Compute each image's pooled ResNet features, cached in `folder` in parts for resuming."""
        parts: list[np.ndarray] = []
        last_line = time.monotonic()
        with _computing:
            for first in range(0, len(images), _IMAGES_A_FILE):
                part = images[first : first + _IMAGES_A_FILE]
                name = f"units-{self.digest}-{digest(part)}"
                parts += cached(folder, name, ["units"], partial(self._compute, part))
                if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                    log.info("backbone: %d of %d images", first + len(parts[-1]), len(images))
                    last_line = time.monotonic()
        return np.concatenate(parts)

    def _preprocess(self, images: Pictures) -> Float[np.ndarray, "n pixels pixels 3"]:
        """Resize and normalize images. The usual crop is skipped, as it would cut small ones."""
        size = self.pixels, self.pixels
        resized = [Image.fromarray(x).resize(size, Image.Resampling.BICUBIC) for x in images]
        return (np.array(resized, np.float32) / 255 - self.mean) / self.deviation

    def _compute(self, images: Pictures) -> list[np.ndarray]:
        # The last batch is filled with repeats, so that JAX compiles for one shape only.
        rows = np.arange(len(images) + -len(images) % _IMAGES_AT_ONCE) % len(images)
        batches = images[rows.reshape(-1, _IMAGES_AT_ONCE)]

        def work(place: int) -> np.ndarray:
            return self.network(self._preprocess(batches[place]))

        done = dict(as_finished(work, range(len(batches)), worker_count(3e4 * self.pixels**2)))
        units = np.concatenate([done[place] for place in sorted(done)])[: len(images)]
        if not np.isfinite(units).all():
            raise ValueError("The backbone's units are not finite; its weights may be damaged.")
        return [units]


def load_backbone(name: str, pixels: int | None, *, download: bool) -> Backbone:
    """Read a ResNet from a folder, or by its Hugging Face name. Only `download` fetches it."""
    pixels = PIXELS if pixels is None else pixels
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _from_the_hub(name, download)
    if missing := [file for file in _FILES if not (folder / file).is_file()]:
        raise ValueError(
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
            network = resnet.from_arrays(json.loads(config.read_bytes()), arrays)
        except KeyError as error:
            raise ValueError(f"it, or {weights.name}, lacks {error}.") from None
    files = [np.fromfile(path, np.uint8) for path in (config, weights)]
    made_by = digest(np.array([VERSION, pixels]), mean, deviation, *files)
    return Backbone(network, pixels, mean, deviation, made_by)


def _from_the_hub(name: str, download: bool) -> Path:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise ValueError(
            "--backbone takes a folder, or a Hugging Face name such as microsoft/resnet-50; "
            f"there is no folder {name}."
        )
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise MissingData(
            f"There is no folder {name}. To fetch it from Hugging Face, install the extra: "
            'pip install "fwba-jax[backbone]", and pass --download.'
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

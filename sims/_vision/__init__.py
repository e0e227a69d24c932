"""The networks of the experiments on images, and the cache of their weights and activations.

The cache holds safetensors files, so that arrays that are slow to compute are computed once.
"""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import platformdirs
import safetensors.numpy

from fwba_jax._io.files import make_folder, write_atomically

log = logging.getLogger(__name__)

# Where the small network can be cut, and how many of its layers come before each place.
LAYERS = {"conv1": 1, "conv2": 2, "conv3": 3, "dense": 4}


def cached(
    folder: Path | None, name: str, keys: Sequence[str], compute: Callable[[], Sequence[np.ndarray]]
) -> Sequence[np.ndarray]:
    """Read the arrays `keys` from the file `name`, or else compute them and save them there.

    The file is in `folder`, or by default in the user's cache.
    """
    folder = folder or platformdirs.user_cache_path("fwba-jax") / "networks"
    make_folder(folder, flag="--weights-dir")
    path = folder / f"{name}.safetensors"
    if path.exists():
        try:
            saved = safetensors.numpy.load_file(path)
            return [saved[key] for key in keys]
        except (safetensors.SafetensorError, KeyError):
            log.warning("warning: %s is damaged; computing it again.", path)
    arrays = compute()
    write_atomically(path, safetensors.numpy.save(dict(zip(keys, arrays, strict=True))))
    return arrays

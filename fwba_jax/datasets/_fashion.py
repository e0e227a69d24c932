"""Fashion-MNIST's test split, two classes at a time."""

import gzip
from functools import lru_cache
from pathlib import Path

import numpy as np

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import look_up, respelled
from fwba_jax._io.downloads import File
from fwba_jax._io.files import reading

CLASSES = (
    *("t-shirt", "trouser", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle-boot"),
)
_URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
# The publisher's checksum, and that of Debian's copy, which is compressed differently.
_MD5 = {
    "images-idx3": "bef4ecab320f06d8554ea6380940ec79|f78720b4224f21cce2f2ccf2d7a94c9a",
    "labels-idx1": "bb300cfdad3c16e7a12a480ee83cd310|0d30e22e447f3c33dab9ed536400ac01",
}
FILES = tuple(
    File(f"fashion-mnist/t10k-{kind}-ubyte.gz", f"{_URL}t10k-{kind}-ubyte.gz", f"md5:{md5}")
    for kind, md5 in _MD5.items()
)
_MOST_BYTES = 1 << 28


def pair_of(text: str) -> tuple[int, int]:
    """Parse two classes, named or numbered as in "shirt,coat" or "6,4", into their numbers."""
    numbers = {name: number for number, name in enumerate(CLASSES)}
    names = [name.strip() for name in text.split(",")]
    names = [CLASSES[int(n)] if n in set("0123456789") else respelled(n, CLASSES) for n in names]
    if len(names) != 2 or names[0] == names[1]:
        raise Mistake(
            f"fashion-mnist takes two different classes, as in fashion-mnist:shirt,coat; "
            f"got {text!r:.60}."
        )
    first, second = (look_up("Fashion-MNIST class", name, numbers) for name in names)
    return first, second


def read(images: Path, labels: Path, pair: tuple[int, int] = (5, 9)) -> tuple[np.ndarray, ...]:
    """Load two Fashion-MNIST classes: rows of pixels from 0 to 1, and True for the second class."""
    X = _read_idx(images, 3, images.stat().st_mtime_ns)
    y = _read_idx(labels, 1, labels.stat().st_mtime_ns)
    if len(X) != len(y) or not np.isin(pair, y).all():
        raise Mistake(f"{labels} must label each image of {images.name}, and have both classes.")
    chosen = np.isin(y, pair)
    return X[chosen].reshape(chosen.sum(), -1) / np.float32(255), y[chosen] == pair[1]


@lru_cache(2)
def _read_idx(path: Path, axes: int, modified: int) -> np.ndarray:
    """Read a gzipped IDX array of bytes. `modified`, the file's time, only keys the cache.

    The cache is there because an experiment may load all 45 pairs of classes.
    """
    with reading(path), gzip.open(path) as file:
        if file.read(4) != bytes([0, 0, 8, axes]):
            raise Mistake(f"it is not an IDX file of bytes with {axes} axes.")
        shape = np.frombuffer(file.read(4 * axes), ">u4")
        return np.frombuffer(file.read(_MOST_BYTES), np.uint8).reshape(shape)

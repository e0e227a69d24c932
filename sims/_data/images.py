"""Image data: CIFAR-10, files of its layout, a user's copy of CelebA, and scikit-learn's digits."""

import tarfile
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Int, UInt8
from PIL import Image, ImageOps

from fwba_jax._io.arrays import contents, find, read_arrays
from fwba_jax._io.files import reading
from fwba_jax.datasets import File, data_folder
from sims._data import DataFlags
from sims._runner.experiment import Mistake, OneOf

_CIFAR_ARCHIVE = File(
    "cifar10/cifar-10-binary.tar.gz",
    "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
    "md5:c32a1d4ab5d03f1284b67883e8d87530",
)
_CIFAR_JPEG = "cifar10/cifar10_jpeg_subset.npz"
_CIFAR_CLASSES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)
_BATCHES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
_RECORD_BYTES = 1 + 3 * 32 * 32
_CELEBA_TEST_SHARE = 0.1  # in file order, close to the official test partition


@dataclass(frozen=True, eq=False)
class Images:
    """An image data set, split into training and test images.

    `source` names it in results; `mirrorable` says that a left-right flip keeps an image's label.
    """

    source: str
    classes: tuple[str, ...]
    x_train: UInt8[np.ndarray, "n height width 3"]
    y_train: Int[np.ndarray, " n"]
    x_test: UInt8[np.ndarray, "m height width 3"]
    y_test: Int[np.ndarray, " m"]
    _: KW_ONLY
    mirrorable: bool = True


def best_at_hand(data_dir: Path | None) -> str:
    """Name the first available image data set of cifar10, cifar10-jpeg and digits."""
    if (data_folder(data_dir) / _CIFAR_ARCHIVE.path).exists():
        return "cifar10"
    return "cifar10-jpeg" if (data_folder(data_dir) / _CIFAR_JPEG).exists() else "digits"


def load_images(name: str, flags: DataFlags) -> Images:
    """Read cifar10, cifar10-jpeg or digits by name, or a CIFAR archive or an `.npz` by path."""
    match name.lower():
        case "digits":
            return _digits()
        case "cifar10":
            return _read_archive(flags.locate(_CIFAR_ARCHIVE))
        case "cifar10-jpeg":
            return _read_npz(data_folder(flags.data_dir) / _CIFAR_JPEG)
    path = Path(name).expanduser()
    return _read_npz(path) if path.suffix.lower() == ".npz" else _read_archive(path)


def _digits() -> Images:
    from sklearn.datasets import load_digits

    digits = load_digits()
    x = (digits.images * 255 / 16).astype(np.uint8)[..., None].repeat(3, axis=-1)
    y, test = digits.target, np.arange(len(x)) % 4 == 0
    names = tuple("0123456789")
    return Images(
        "scikit-learn digits", names, x[~test], y[~test], x[test], y[test], mirrorable=False
    )


def _read_archive(path: Path) -> Images:
    with reading(path), tarfile.open(path) as archive:
        batches = {}
        for member in archive:
            name = Path(member.name).name
            if name in _BATCHES and (file := archive.extractfile(member)):
                if not member.size or member.size % _RECORD_BYTES or member.size > 2**30:
                    raise Mistake(f"{name} is truncated, or is not CIFAR-10.")
                batches[name] = np.frombuffer(file.read(), np.uint8).reshape(-1, _RECORD_BYTES)
        if missing := [name for name in _BATCHES if name not in batches]:
            raise Mistake(
                f"it has no {missing[0]}. Use {Path(_CIFAR_ARCHIVE.path).name}; the Python version "
                "of CIFAR-10 holds pickles, which are never loaded."
            )
    train, test = np.concatenate([batches[name] for name in _BATCHES[:-1]]), batches[_BATCHES[-1]]
    x_train, x_test = (np.moveaxis(r[:, 1:].reshape(-1, 3, 32, 32), 1, -1) for r in (train, test))
    return Images("CIFAR-10", _CIFAR_CLASSES, x_train, train[:, 0], x_test, test[:, 0])


def _read_npz(path: Path) -> Images:
    arrays, parts = read_arrays(path), []
    for split in ("train", "test"):
        x, y = find(arrays, f"x_{split}", path), np.ravel(find(arrays, f"y_{split}", path))
        x = x[..., None].repeat(3, axis=-1) if x.ndim == 3 else x
        pictures = x.dtype == np.uint8 and x.shape[3:] == (3,) and min(x.shape[1:3]) >= 8
        if not pictures or y.dtype.kind not in "iu" or len(x) != len(y) or y.min(initial=0) < 0:
            raise Mistake(
                f"{path} must hold x_train and x_test as uint8 images (n, height, width, 3) of at "
                f"least 8 x 8, and y_train and y_test as class numbers. "
                f"It holds {contents(arrays)}."
            )
        parts += [x, y]
    names = arrays.get("class_names", range(int(parts[1].max(initial=0)) + 1))
    jpeg = path.name == Path(_CIFAR_JPEG).name
    source = "CIFAR-10 (JPEG-degraded subset)" if jpeg else path.name
    return Images(source, tuple(map(str, names)), *parts, mirrorable=jpeg)


def load_celeba(folder: Path, attribute: str, most_rows: int) -> Images:
    """Load CelebA (Liu et al. 2015) as thumbnails, labeled by one binary `attribute`.

    Only the first `most_rows` training images and the first `most_rows` test images are read.
    """
    listing = folder / "list_attr_celeba.txt"
    with reading(listing), listing.open() as file:
        count = int(file.readline())
        table = pd.read_csv(file, sep=r"\s+")  # the images' names become its index
        if len(table) != count or not table.isin([1, -1]).all(axis=None):
            raise Mistake(f"it should list {count} images, with 1 or -1 for each attribute.")
    known = OneOf("CelebA attribute", table.columns)
    labels = table[known.pick(known.respell(attribute))]

    parts, first_test = [], count - max(1, round(_CELEBA_TEST_SHARE * count))
    for split in (labels[:first_test][:most_rows], labels[first_test:][:most_rows]):
        x = [_thumbnail(folder / "img_align_celeba" / Path(name).name) for name in split.index]
        parts += [np.array(x), split.eq(1).to_numpy(int)]
    return Images(f"CelebA ({labels.name})", (f"not {labels.name}", labels.name), *parts)


def _thumbnail(path: Path) -> np.ndarray:
    """Read an image, cropped and reduced to CIFAR-10's size."""
    with reading(path), Image.open(path) as image:
        image.draft("RGB", (64, 64))  # lets the JPEG decoder skip detail
        return np.asarray(ImageOps.fit(image.convert("RGB"), (32, 32)))

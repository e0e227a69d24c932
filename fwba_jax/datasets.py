"""The data sets of the paper's results table, a few more, and users' own files of the same kind.

In the paper's sets, class 1 is taken to be the larger class, as its priors imply. A published file
is checked against its checksum, and is downloaded only when the user asks.
"""

import gzip
import hashlib
import logging
import os
from collections.abc import Callable, Mapping
from csv import QUOTE_NONE
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
import platformdirs
import pooch
from jaxtyping import Bool, Float
from scipy import sparse

import fwba_jax
import theory
from fwba_jax._inputs.checks import Mistake, listing, look_up, respelled
from fwba_jax._io.arrays import as_vector, contents, feature_matrix, find, read_arrays
from fwba_jax._io.files import reading, replacing

__all__ = ["DATASETS", "Dataset", "MissingData", "load"]

log = logging.getLogger(__name__)

_FASHION_CLASSES = (
    *("t-shirt", "trouser", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle-boot"),
)
_MOST_IDX_BYTES = 1 << 28


class MissingData(Mistake):
    """A data set is not on this machine. The message says how to get it."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Features `X`, dense or sparse, and binary labels `y`. Replicates share a `groups` value."""

    X: Float[Any, "n d"]
    y: Bool[np.ndarray, " n"]
    groups: np.ndarray | None = None


@dataclass(frozen=True)
class File:
    """A published data file, kept at `path` within the folder of data sets.

    `checksum` is "sha256:...", "git-blob:...", or "md5:...|..." if either of two copies will do.
    """

    path: str
    url: str
    checksum: str

    def matches(self, path: Path) -> bool:
        kind, expected = self.checksum.split(":")
        if kind == "git-blob":
            data = path.read_bytes()
            return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest() == expected
        return pooch.file_hash(str(path), alg=kind) in expected.split("|")


@dataclass(frozen=True)
class NamedSet:
    """A named data set's citation, the meaning of its class 1, its reader and its files."""

    credit: str
    class_1: str
    read: Callable[..., tuple[Any, ...]]
    files: tuple[File, ...] = ()


def load(
    name: str | Path, *, data_dir: str | Path | None = None, download: bool = False
) -> Dataset:
    """Load one of `DATASETS`, or a `.mat` or `.npz` file that holds X and Y.

    Named sets are read from `data_dir`, else $FWBA_DATA, else the user's cache folder.
    "fashion-mnist:shirt,coat" chooses that set's class 0 and class 1. In a file of your own, the
    commoner value of Y becomes class 1.

    Raises:
        MissingData: if a named set is not there and `download` is off or fails.

    >>> load("breast-cancer").X.shape
    (569, 30)
    """
    family, colon, classes = str(name).partition(":")
    choice = []
    if colon and respelled(family, DATASETS) == "fashion-mnist":
        name, choice = family, [_fashion_pair(classes)]
    elif Path(name).suffix or Path(name).is_file():
        return Dataset(*_read_x_and_y(Path(name).expanduser()))
    source = look_up("data set", respelled(str(name), DATASETS), DATASETS)
    paths = [locate(file, data_dir, download=download) for file in source.files]
    return Dataset(*source.read(*paths, *choice))


def data_folder(data_dir: str | Path | None) -> Path:
    """Return the folder of data sets: `data_dir`, else $FWBA_DATA, else the user's cache."""
    default = platformdirs.user_cache_path("fwba-jax") / "data"
    return Path(data_dir or os.environ.get("FWBA_DATA") or default).expanduser()


def locate(file: File, data_dir: str | Path | None, *, download: bool) -> Path:
    """Return a published file's local path, fetching it first if needed and `download` is on."""
    path = data_folder(data_dir) / file.path
    if path.is_file() and file.matches(path):
        return path
    if download:
        _download(file, path)
    elif path.is_file():
        log.warning("%s is not the published file: its checksum differs.", path)
    else:
        raise MissingData(
            f"There is no {path}. Pass --download, or save {file.url} there. "
            "--data-dir or FWBA_DATA sets the folder."
        )
    return path


def _download(file: File, path: Path) -> None:
    """Fetch the file, and put it at `path` only once its checksum matches.

    `pooch.retrieve` would do this, but it takes neither Git's hashes nor a choice of two.
    """
    log.info("Downloading %s.", file.url)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as unfinished:
            pooch.HTTPDownloader(timeout=30)(file.url, str(unfinished), None)
            if not file.matches(unfinished):
                raise OSError(f"what arrived does not have the checksum {file.checksum}")
    except OSError as error:
        raise MissingData(
            f"Downloading {file.url} failed: {error}. Try again, or save it yourself as {path}."
        ) from error


def published(folder: str, url: str, checksums: Mapping[str, str]) -> tuple[File, ...]:
    """Describe the files under `url` that `checksums` names, which are kept in `folder`."""
    return tuple(File(f"{folder}/{name}", f"{url}/{name}", checksums[name]) for name in checksums)


def _read_x_and_y(path: Path) -> tuple[Any, np.ndarray]:
    """Read the features X of a .mat or .npz file, and whether each Y is the commoner class."""
    arrays = read_arrays(path)
    if (labels := as_vector(find(arrays, "Y", path))) is None:
        raise Mistake(f"Y must be a vector of labels. {path} holds {contents(arrays)}.")
    X = feature_matrix(arrays, len(labels), path)
    if not np.isfinite(X.data if sparse.issparse(X) else X).all() or pd.isna(labels).any():
        raise Mistake(f"{path} has missing or infinite values; fill them in or drop their rows.")
    classes, counts = np.unique(labels, return_counts=True)
    if len(classes) != 2:
        raise Mistake(
            f"Y in {path} needs two classes; it has {len(classes)}: {listing(classes.tolist())}."
        )
    return X.astype(float), labels == classes[int(counts[1] >= counts[0])]


def _read_micromass(matrix: Path, metadata: Path, taxonomy: Path) -> tuple[np.ndarray, ...]:
    """Read the mass spectra, whether each is of a Gram-negative species, and each one's strain."""
    with reading(matrix):
        X = np.loadtxt(matrix, delimiter=";", ndmin=2)
    with reading(taxonomy):
        parent = dict(line.split() for line in taxonomy.read_text().splitlines() if line.strip())

    def is_gram_negative(taxon: str) -> bool:
        for _ in parent:  # the root is its own parent, so count the steps
            if "negative" in taxon.lower():
                return True
            taxon = parent[taxon]
        return False

    with reading(metadata):
        spectra = pd.read_csv(metadata, sep=";")
        if len(spectra) != len(X):
            raise Mistake(f"it has {len(spectra)} rows, and {matrix.name} has {len(X)}.")
        strains = spectra.groupby(["Species", "Strain"]).ngroup().to_numpy()
        return X, spectra["Species"].map(is_gram_negative).to_numpy(bool), strains


def _read_breast_cancer() -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_breast_cancer

    X, y = load_breast_cancer(return_X_y=True)
    return X, y == 1


def _draw_synthetic() -> tuple[Any, ...]:
    # These rows come from JAX's generator, so this set, and no other, loads the engine.
    return fwba_jax.sample(theory.synthetic(), 2000)


def _fashion_pair(text: str) -> tuple[int, ...]:
    """Parse two classes, named or numbered as in "shirt,coat" or "6,4", into their numbers."""
    numbers = {key: k for k, name in enumerate(_FASHION_CLASSES) for key in (name, str(k))}
    names = [respelled(name, numbers) for name in text.split(",")]
    pair = tuple(look_up("Fashion-MNIST class", name, numbers) for name in names)
    if len(pair) != 2 or pair[0] == pair[1]:
        raise Mistake(
            "fashion-mnist takes two different classes, as in fashion-mnist:shirt,coat; "
            f"got {text!r:.60}."
        )
    return pair


def _read_fashion(
    images: Path, labels: Path, pair: tuple[int, int] = (5, 9)
) -> tuple[np.ndarray, ...]:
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
        return np.frombuffer(file.read(_MOST_IDX_BYTES), np.uint8).reshape(shape)


def _read_sms(path: Path) -> tuple[Any, np.ndarray, np.ndarray]:
    """Load the SMS spam file: word counts, whether each message is spam, and duplicates' IDs."""
    from sklearn.feature_extraction.text import CountVectorizer

    with reading(path):
        rows = pd.read_csv(path, sep="\t", header=None, quoting=QUOTE_NONE, na_filter=False)
        labels, texts = rows[0], rows[1].str.rstrip()
        if not labels.isin(["ham", "spam"]).all():
            raise Mistake("each line must be ham or spam, a tab and the message.")
        counts = sparse.csr_array(CountVectorizer(dtype=np.float32).fit_transform(texts))
    return counts, np.array(labels == "spam"), texts.factorize()[0]


GITHUB = "https://raw.githubusercontent.com"
_SCIKIT_FEATURE = "jundongl/scikit-feature/a611fa225bfd18428d3c72039ff0a464964598e2/files/datasets"
_MICROMASS = "olethrosdc/ml-society-science/24e7994c047c2aeb65680a1177d383ef6840d0ab/data/micromass"
_SMS = "justmarkham/pycon-2016-tutorial/5339710562cc46c4a32a369d63f1e8751a18a54e/data"
_FASHION = "zalandoresearch/fashion-mnist/master/data/fashion"


def _scikit_feature(credit: str, class_1: str, name: str, checksum: str) -> NamedSet:
    files = published("scikit-feature", f"{GITHUB}/{_SCIKIT_FEATURE}", {name: checksum})
    credit += "; as published by scikit-feature (Li et al. 2018)"
    return NamedSet(credit, class_1, _read_x_and_y, files)


DATASETS: Mapping[str, NamedSet] = MappingProxyType(
    {
        "arcene": _scikit_feature(
            "Guyon et al., NIPS 2003 feature selection challenge",
            "Y = -1",
            "arcene.mat",
            "sha256:779d678207b9a8c0ba8f2f5ecdb2216d9f98bf475ab040e806797efd36331bc5",
        ),
        "colon": _scikit_feature(
            "Alon et al. 1999",
            "Y = -1",
            "colon.mat",
            "sha256:ffcdeba03eb67cec403fa1dc9f827c22a6e2c57786bf3e01dfe1b4b3e25e0a2f",
        ),
        "glioma": _scikit_feature(
            "GEO series GSE4412",
            "the class with 59 of the 85 rows",
            "GLI_85.mat",
            "git-blob:5e6f7b529254a8460ff8ad96a5675cd95304e10a",
        ),
        "micromass": NamedSet(
            "Mahé and Veyrieras 2013, UCI Machine Learning Repository, CC BY 4.0",
            "Gram-negative",
            _read_micromass,
            published(
                "micromass",
                f"{GITHUB}/{_MICROMASS}",
                {
                    "pure_spectra_matrix.csv": (
                        "sha256:2eaccaf8ab340f651d330fdc98dfad26ec5af96c849110163c7b978392db751d"
                    ),
                    "pure_spectra_metadata.csv": (
                        "sha256:6f42070dde3994bc392630f048e4fd4d9d3d4f1c006e0d34d14dc7b66a0bf03a"
                    ),
                    "pure_spectra_taxonomy.txt": (
                        "sha256:d3fc6787a12a16d879535d847451dd8b86de0c9c87cbb1fe3348344dc14643b1"
                    ),
                },
            ),
        ),
        "pc/mac": _scikit_feature(
            "20 Newsgroups",
            "Y = 1",
            "PCMAC.mat",
            "sha256:9999dfccf97ab88f87127dd3457da436acb75cda9f0af4750e7cae5fe1a31b25",
        ),
        "prostate": _scikit_feature(
            "Singh et al. 2002",
            "Y = 2",
            "Prostate_GE.mat",
            "sha256:050b598534dbc662f23e30f39b41354b61d02ab8567837bcf9b1091c1c636ab4",
        ),
        "smokers": _scikit_feature(
            "GEO series GSE4115",
            "Y = 2",
            "SMK_CAN_187.mat",
            "git-blob:af38a120b93d5701e48e1ae679b5305c2ad2c791",
        ),
        "synthetic": NamedSet(
            "Our reconstruction of Leino et al. 2019: 2,000 rows of theory.synthetic()",
            "the class that the weak features support",
            _draw_synthetic,
        ),
        "breast-cancer": NamedSet(
            "Wolberg, Street and Mangasarian 1995, as bundled with scikit-learn",
            "benign",
            _read_breast_cancer,
        ),
        "fashion-mnist": NamedSet(
            "Xiao, Rasul and Vollgraf 2017, Zalando Research, MIT licence; the test split",
            "ankle boot, against sandal; or B of fashion-mnist:A,B",
            _read_fashion,
            published(
                "fashion-mnist",
                f"{GITHUB}/{_FASHION}",
                # The publisher's checksum, and that of Debian's differently compressed copy.
                {
                    "t10k-images-idx3-ubyte.gz": (
                        "md5:bef4ecab320f06d8554ea6380940ec79|f78720b4224f21cce2f2ccf2d7a94c9a"
                    ),
                    "t10k-labels-idx1-ubyte.gz": (
                        "md5:bb300cfdad3c16e7a12a480ee83cd310|0d30e22e447f3c33dab9ed536400ac01"
                    ),
                },
            ),
        ),
        "sms-spam": NamedSet(
            "Almeida and Gómez Hidalgo 2011, UCI Machine Learning Repository",
            "spam",
            _read_sms,
            published(
                "sms-spam",
                f"{GITHUB}/{_SMS}",
                {
                    "sms.tsv": (
                        "sha256:7d039a24a6083ed9ef0f806ebad56bbb976e3aeb8de05669173bfdc4996c239d"
                    )
                },
            ),
        ),
    }
)

"""The named data sets. In the paper's, class 1 is taken to be the larger, as its priors imply."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import sparse

import theory
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import listing, look_up, respelled
from fwba_jax._io.arrays import as_vector, contents, feature_matrix, find, read_arrays
from fwba_jax._io.downloads import File, locate
from fwba_jax._io.files import reading
from fwba_jax.datasets import _fashion, _sms


@dataclass(frozen=True, eq=False)
class Dataset:
    """Features `X`, dense or sparse, and binary labels `y`. Replicates share a `groups` value."""

    X: Float[Any, "n d"]
    y: Bool[np.ndarray, " n"]
    groups: np.ndarray | None = None


@dataclass(frozen=True)
class Source:
    """A named data set's citation, meaning of class 1, files, and the function that reads them."""

    credit: str
    class_1: str
    files: tuple[File, ...]
    read: Callable[..., tuple[Any, ...]]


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
        name, choice = family, [_fashion.pair_of(classes)]
    elif Path(name).suffix or Path(name).is_file():
        return Dataset(*_read_x_and_y(Path(name).expanduser()))
    source = look_up("data set", respelled(str(name), DATASETS), DATASETS)
    paths = [locate(file, data_dir, download=download) for file in source.files]
    return Dataset(*source.read(*paths, *choice))


def _read_x_and_y(path: Path) -> tuple[Any, np.ndarray]:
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
    from fwba_jax._simulation.simulate import sample  # the other sets need no JAX

    return sample(theory.synthetic(), 2000)


_SCIKIT_FEATURE = "jundongl/scikit-feature/a611fa225bfd18428d3c72039ff0a464964598e2/files/datasets"
_MICROMASS = "olethrosdc/ml-society-science/24e7994c047c2aeb65680a1177d383ef6840d0ab/data/micromass"
_GITHUB = "https://raw.githubusercontent.com"
_CHECKSUMS = {
    "arcene.mat": "sha256:779d678207b9a8c0ba8f2f5ecdb2216d9f98bf475ab040e806797efd36331bc5",
    "colon.mat": "sha256:ffcdeba03eb67cec403fa1dc9f827c22a6e2c57786bf3e01dfe1b4b3e25e0a2f",
    "GLI_85.mat": "git-blob:5e6f7b529254a8460ff8ad96a5675cd95304e10a",
    "PCMAC.mat": "sha256:9999dfccf97ab88f87127dd3457da436acb75cda9f0af4750e7cae5fe1a31b25",
    "Prostate_GE.mat": "sha256:050b598534dbc662f23e30f39b41354b61d02ab8567837bcf9b1091c1c636ab4",
    "SMK_CAN_187.mat": "git-blob:af38a120b93d5701e48e1ae679b5305c2ad2c791",
    "matrix.csv": "sha256:2eaccaf8ab340f651d330fdc98dfad26ec5af96c849110163c7b978392db751d",
    "metadata.csv": "sha256:6f42070dde3994bc392630f048e4fd4d9d3d4f1c006e0d34d14dc7b66a0bf03a",
    "taxonomy.txt": "sha256:d3fc6787a12a16d879535d847451dd8b86de0c9c87cbb1fe3348344dc14643b1",
}


def _scikit_feature(name: str, credit: str, class_1: str) -> Source:
    file = File(f"scikit-feature/{name}", f"{_GITHUB}/{_SCIKIT_FEATURE}/{name}", _CHECKSUMS[name])
    credit += "; as published by scikit-feature (Li et al. 2018)"
    return Source(credit, class_1, (file,), _read_x_and_y)


def _micromass_file(ending: str) -> File:
    name = f"pure_spectra_{ending}"
    return File(f"micromass/{name}", f"{_GITHUB}/{_MICROMASS}/{name}", _CHECKSUMS[ending])


DATASETS: Mapping[str, Source] = MappingProxyType(
    {
        "arcene": _scikit_feature(
            "arcene.mat", "Guyon et al., NIPS 2003 feature selection challenge", "Y = -1"
        ),
        "colon": _scikit_feature("colon.mat", "Alon et al. 1999", "Y = -1"),
        "glioma": _scikit_feature(
            "GLI_85.mat", "GEO series GSE4412", "the class with 59 of the 85 rows"
        ),
        "micromass": Source(
            credit="Mahé and Veyrieras 2013, UCI Machine Learning Repository, CC BY 4.0",
            class_1="Gram-negative",
            files=tuple(map(_micromass_file, ("matrix.csv", "metadata.csv", "taxonomy.txt"))),
            read=_read_micromass,
        ),
        "pc/mac": _scikit_feature("PCMAC.mat", "20 Newsgroups", "Y = 1"),
        "prostate": _scikit_feature("Prostate_GE.mat", "Singh et al. 2002", "Y = 2"),
        "smokers": _scikit_feature("SMK_CAN_187.mat", "GEO series GSE4115", "Y = 2"),
        "synthetic": Source(
            credit="Our reconstruction of Leino et al. 2019: 2,000 rows of theory.synthetic()",
            class_1="the class that the weak features support",
            files=(),
            read=_draw_synthetic,
        ),
        "breast-cancer": Source(
            credit="Wolberg, Street and Mangasarian 1995, as bundled with scikit-learn",
            class_1="benign",
            files=(),
            read=_read_breast_cancer,
        ),
        "fashion-mnist": Source(
            credit="Xiao, Rasul and Vollgraf 2017, Zalando Research, MIT licence; the test split",
            class_1="ankle boot, against sandal; or B of fashion-mnist:A,B",
            files=_fashion.FILES,
            read=_fashion.read,
        ),
        "sms-spam": Source(
            credit="Almeida and Gómez Hidalgo 2011, UCI Machine Learning Repository",
            class_1="spam",
            files=(_sms.FILE,),
            read=_sms.read,
        ),
    }
)

"""Use a fixed data set as a distribution, by drawing training sets from its rows."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from math import ceil, floor
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import sparse

from fwba_jax._inputs.checks import Mistake, check_share
from fwba_jax._inputs.labels import two_classes
from fwba_jax._jax.keys import Key, Keys
from fwba_jax._model import as_rows, check_rows
from fwba_jax.distributions._base import Data, Distribution, Samples, WeightedRows

_FEWEST_LEFT = 5


@dataclass(frozen=True, eq=False)
class Resampled(Data):
    """Each run trains on n of these rows, drawn without replacement, and is measured on the rest.

    Args:
        X: Dense or sparse rows. Those that are drawn are made dense.
        y: Any two labels. Class 1 is the one that sorts last.
        prior: The share of class 1 in each sample, up to rounding; by default the data's. The other
            rows are weighted to it.
        groups: Each row's unit, such as a patient. Units with a drawn row are not measured on.

    >>> import fwba_jax
    >>> data = fwba_jax.datasets.load("breast-cancer")
    >>> int(fwba_jax.sample(Resampled(data.X, data.y, prior=0.25), 100)[1].sum())
    25
    """

    X: Any = field(repr=False)
    y: Any = field(repr=False)
    _: KW_ONLY
    prior: float | None = None
    groups: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.prior is not None:
            check_share("prior", self.prior)
        self._source  # noqa: B018  (for its errors)

    @property
    def name(self) -> str:
        rows, features = self._source.X.shape
        return f"Resampled({rows} x {features}, prior={self._source.share:.4g})"

    @cached_property
    def _source(self) -> "Pool":
        X = sparse.csr_array(self.X) if sparse.issparse(self.X) else as_rows(self.X)
        check_rows(X)
        labels = np.asarray(self.y, object if isinstance(self.y, list | tuple) else None)
        if X.ndim != 2 or not all(X.shape) or labels.shape != X.shape[:1]:
            raise Mistake(f"X must have shape (n, d) and y (n,); got {X.shape} and {labels.shape}.")
        y, _ = two_classes(labels)
        if y.all() == y.any():
            raise Mistake("y must hold both classes; it has one.")
        if self.groups is not None and np.shape(self.groups) != y.shape:
            raise Mistake(f"groups must have y's shape, {y.shape}; got {np.shape(self.groups)}.")
        units = np.arange(len(y))
        if self.groups is not None:
            units = pd.factorize(np.asarray(self.groups), use_na_sentinel=False)[0]
        return Pool(X, y, units, float(y.mean()) if self.prior is None else self.prior)


@dataclass(frozen=True, eq=False)
class Pool(Distribution):
    """The simulator's view of `Resampled`. `share` is the prior of class 1."""

    X: Float[Any, "rows d"]
    y: Bool[np.ndarray, " rows"]
    units: Int[np.ndarray, " rows"]
    share: float
    _saved_as = "Pool"

    @property
    def features(self) -> int:
        return self.X.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.X.dtype == np.float32 else float)

    def check(self, n: int) -> None:
        have, shares = np.bincount(self.y), np.array([1 - self.share, self.share])
        most = floor(((have - _FEWEST_LEFT) / shares).min() + 1e-9)
        if n > most:
            short = int(np.argmin((have - _FEWEST_LEFT) / shares))
            taken = ceil(n * shares[short] - 1e-9)
            raise Mistake(
                f"n = {n:,} at a prior of {self.share:.4g} takes {taken:,} rows of class {short}. "
                f"The data has {have[short]:,}, and {_FEWEST_LEFT} must be left to measure on. "
                f"Use an n of at most {max(most, 0):,}, or another prior."
            )

    def draw(self, keys: Keys, n: int) -> Samples:
        rows = np.array([self._drawn(key, n) for key in keys.noise])
        X = self.X[rows.ravel()]
        X = as_rows(X.toarray()) if sparse.issparse(X) else X
        return X.reshape(*rows.shape, -1), self.y[rows]

    def test_size(self, n: int) -> int:
        return len(self.y) // 10  # only costs use this, and scoring a row is that much cheaper

    def test_rows(self, keys: Keys, n: int) -> Iterator[WeightedRows]:
        """Yield all the rows, with a share of zero for the units that were trained on."""
        trained_on = np.isin(self.units, self.units[self._drawn(keys.noise, n)])
        left = np.array([~self.y, self.y]) & ~trained_on
        if not left.any(axis=1).all():
            raise Mistake(
                f"A sample of {n:,} rows touched every group of a class, which leaves none to "
                "measure on. Use a smaller n."
            )
        prior = np.array([[1 - self.share], [self.share]])
        yield WeightedRows(self.X, prior * left / left.sum(axis=1, keepdims=True))

    def _drawn(self, key: Key, n: int) -> Int[np.ndarray, " n"]:
        """Choose a run's training rows. Class sizes round at random, so their mean is exact."""
        rng = np.random.default_rng(key)
        ones = floor(round(n * self.share, 9) + rng.random())
        each = [rng.permutation(np.flatnonzero(self.y == label)) for label in (False, True)]
        return rng.permutation(np.concatenate([each[0][: n - ones], each[1][:ones]]))

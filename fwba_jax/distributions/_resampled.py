"""Use a fixed data set as a distribution, by drawing training sets from its rows."""

import warnings
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from math import ceil, floor
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from fwba_jax._correction.cross_fitting import few_units
from fwba_jax._correction.offsets import class_shares
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import read_row_labels
from fwba_jax._jax.random import Key, Keys
from fwba_jax._model import as_codes, as_rows, check_rows
from fwba_jax.distributions._base import Data, Distribution, Samples, WeightedRows
from theory._resampling import Population

_FEWEST_LEFT = 5


@dataclass(frozen=True, eq=False)
class Resampled(Data):
    """A data set as a distribution: each run trains on n distinct rows and is tested on the rest.

    Args:
        X: Dense or sparse rows. Those that are drawn are made dense.
        y: Any labels. Of two, class 1 is the one that sorts last. A scikit-learn rule's
            `class_weight` is keyed by these labels.
        prior: The classes' shares in each sample, up to rounding: that of class 1, a list in the
            labels' order, or a mapping. By default the data's. The other rows are weighted to it.
        groups: Each row's unit, such as a patient. Units with a drawn row are not measured on.
        sensitive_features: Each row's protected group, for `simulate(by="group")`.

    >>> import fwba_jax
    >>> data = fwba_jax.datasets.load("breast-cancer")
    >>> int(fwba_jax.sample(Resampled(data.X, data.y, prior=0.25), 100)[1].sum())
    25
    """

    X: Any = field(repr=False)
    y: Any = field(repr=False)
    _: KW_ONLY
    prior: Any = None
    groups: Any = field(default=None, repr=False)
    sensitive_features: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self._source  # noqa: B018  (for its errors)
        if warning := few_units(self.groups):
            warnings.warn(warning, stacklevel=3)

    @property
    def name(self) -> str:
        rows, features = self._source.X.shape
        return f"Resampled({rows} x {features}, prior={self._source.shown_prior})"

    @cached_property
    def _source(self) -> "Pool":
        X = sparse.csr_array(self.X) if sparse.issparse(self.X) else as_rows(self.X)
        check_rows(X)
        if X.ndim != 2 or not all(X.shape):
            raise Mistake(f"X must have shape (n, d); got {X.shape}.")
        (y, labels), units, groups = read_row_labels(
            X.shape[:1], self.y, self.groups, self.sensitive_features
        )
        if y.min() == y.max():
            raise Mistake("y must hold both classes; it has one.")
        shares = np.bincount(y) / len(y)
        if self.prior is not None:
            shares = class_shares(self.prior, labels, "prior")
        share = float(shares[1]) if len(labels) == 2 else tuple(shares.tolist())
        units = np.arange(len(y)) if units is None else units
        protected = (groups.codes, tuple(groups.names)) if groups else (None, (0,))
        return Pool(X, as_codes(y, len(labels)), units, share, tuple(labels), *protected)


@dataclass(frozen=True, eq=False)
class Pool(Distribution):
    """Draws stratified training sets from a fixed data set, and tests on the remaining rows.

    `share` is the prior of class 1, or with more than two classes, the prior of each.
    """

    X: Float[Any, "rows d"]
    y: np.ndarray
    units: Int[np.ndarray, " rows"]
    share: Any
    labels: tuple[Any, ...] = field(default=(0, 1), compare=False)
    groups: Int[np.ndarray, " rows"] | None = None
    group_names: tuple[Any, ...] = field(default=(0,), compare=False)

    @property
    def features(self) -> int:
        return self.X.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.X.dtype == np.float32 else float)

    @property
    def classes(self) -> np.ndarray | None:
        return super().classes if len(self.labels) > 2 else None  # two are drawn as booleans

    @cached_property
    def prior(self) -> Float[np.ndarray, " classes"]:
        return np.array(self.share if len(self.labels) > 2 else [1 - self.share, self.share])

    @property
    def shown_prior(self) -> str:
        return "/".join(f"{share:.4g}" for share in np.ravel(self.share))

    @property
    def most_rows(self) -> int:
        return max(0, floor(self._allowed.min() + 1e-9))

    def check(self, n: int) -> None:
        if n > self.most_rows:
            short = int(self._allowed.argmin())
            raise Mistake(
                f"n = {n:,} at a prior of {self.shown_prior} takes "
                f"{ceil(n * self.prior[short] - 1e-9):,} rows of class {self.labels[short]}. "
                f"The data has {self._counts[short]:,}, and {_FEWEST_LEFT} must be left to measure "
                f"on. Use an n of at most {self.most_rows:,}, or another prior."
            )

    def population_size(self, n: int) -> int:
        return len(self.y)

    def population(self, n: int) -> Population:
        y = self.y.astype(int)
        chances = (n * self.prior / self._counts)[y]
        groups = 0 * y if self.groups is None else self.groups.astype(int)
        return Population(
            self.X, y, self.prior, chances, y, self.units, groups, len(self.group_names)
        )

    def draw(self, keys: Keys, n: int) -> Samples:
        rows = np.array([self._drawn(key, n) for key in keys.noise])
        X = self.X[rows.ravel()]
        X = as_rows(X.toarray()) if sparse.issparse(X) else X
        groups = None if self.groups is None else self.groups[rows]
        return Samples(X.reshape(*rows.shape, -1), self.y[rows], groups)

    def test_size(self, n: int) -> int:
        return len(self.y) // 10  # only for cost estimates: scoring is cheaper than drawing

    def test_rows(self, keys: Keys, n: int) -> Iterator[WeightedRows]:
        """Yield the whole data set as one run's test set, weighted to the class prior.

        A row has zero weight if its unit (such as a patient) has a row in the training set.
        """
        trained_on = np.isin(self.units, self.units[self._drawn(keys.noise, n)])
        left = self._membership(self.y, self.groups) & ~trained_on
        if not (counts := left.sum(axis=(0, 2))).all():
            raise Mistake(
                f"A sample of {n:,} rows touched every group of a class, which leaves none to "
                "measure on. Use a smaller n."
            )
        yield WeightedRows(self.X, left * (self.prior / counts)[:, None])

    @cached_property
    def _counts(self) -> Int[np.ndarray, " classes"]:
        return np.bincount(self.y)

    @property
    def _allowed(self) -> Float[np.ndarray, " classes"]:
        """The largest n that leaves enough rows of each class to measure on."""
        return (self._counts - _FEWEST_LEFT) / self.prior

    def _drawn(self, key: Key, n: int) -> Int[np.ndarray, " n"]:
        """Choose a run's training rows. Class sizes round at random, so their mean is exact."""
        rng = np.random.default_rng(key)
        from_here_on = np.floor(np.round(n * self.prior[:0:-1].cumsum(), 9) + rng.random())
        sizes = np.diff([0, *from_here_on, n]).astype(int)[::-1]
        each = [rng.permutation(np.flatnonzero(self.y == c))[:k] for c, k in enumerate(sizes)]
        return rng.permutation(np.concatenate(each))

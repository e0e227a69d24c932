"""Train a linear classifier on centered, rescaled features, and convert it back to raw ones."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data

from fwba_jax._correction.cross_fitting import class_midpoint_weights, evening_stretch
from fwba_jax.estimators._linear import FLOATS, FixedLinear, fit_weighted, linear_parts

_SMALL = 1 << 20  # a sparse matrix with at most this many entries is made dense


def fit_recentered(
    estimator: Any, X: Any, y: np.ndarray, weight: np.ndarray | None, *, even: bool = True
) -> Any:
    """Fit a clone of a linear classifier or `Pipeline` on centered features, scaled if `even`."""
    wrapped = _replace_last_step(clone(estimator), lambda last: _Recentered(last, even))
    return _replace_last_step(fit_weighted(wrapped, X, y, weight), lambda last: last.fitted_)


def _replace_last_step(estimator: Any, change: Callable[[Any], Any]) -> Any:
    if not isinstance(estimator, Pipeline):
        return change(estimator)
    estimator.steps[-1] = estimator.steps[-1][0], _replace_last_step(estimator[-1], change)
    return estimator


class _Recentered(ClassifierMixin, BaseEstimator):
    def __init__(self, estimator: Any, even: bool) -> None:
        self.estimator, self.even = estimator, even

    def fit(self, X: Any, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        X = validate_data(self, X, accept_sparse="csr", dtype=FLOATS)
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        frame = _Coordinates(X, y, weight, self.even)
        fitted = fit_weighted(self.estimator, frame.transform(X), y, sample_weight)
        coef, intercept = frame.raw_weights(*linear_parts(fitted))
        if "coef_" not in vars(fitted):  # a read-only property, as in SVC
            fitted = FixedLinear(fitted)
            fitted.classes_ = fitted.estimator.classes_
        names = {name: value for name, value in vars(self).items() if name.endswith("_in_")}
        vars(fitted).update(names, coef_=coef, intercept_=intercept)
        self.fitted_ = fitted
        return self


class _Coordinates:
    """A change of features that puts the origin midway between the classes and evens the scales.

    Large sparse data must stay sparse, so only its most off-center columns are centered: enough to
    double the nonzeros. For the rest, a constant column the size of a typical row's norm is added,
    which makes a large intercept easy to reach.
    """

    def __init__(self, X: Any, y: np.ndarray, weight: np.ndarray, even: bool) -> None:
        codes = np.unique(y, return_inverse=True)[1]
        share = weight / weight.sum()
        self.origin, mean = class_midpoint_weights(codes, weight) @ X, share @ X
        if sparse.issparse(X):
            X = sparse.csr_array(X, dtype=float)
            variance = share @ X.power(2) - mean**2
        else:
            variance = share @ (X - mean) ** 2
        variance = np.where(variance > 1e-14 * mean**2, variance, 0)
        self.stretch = evening_stretch(variance) if even else np.ones_like(variance)
        self.constant = 0.0
        self.dense = X.shape[0] * X.shape[1] <= max(_SMALL, 2 * X.size)  # size counts nonzeros
        if not self.dense:
            room = X.size // X.shape[0] + 1
            left = np.argsort(-np.abs(self.origin * self.stretch), stable=True)[room:]
            self.origin[left], self.constant = 0, np.sqrt(variance @ self.stretch**2)

    def transform(self, X: Any) -> Any:
        if self.dense:
            X = X.toarray() if sparse.issparse(X) else X
            return ((X - self.origin) * self.stretch).astype(np.result_type(X, np.float32))
        shift = sparse.csr_array(np.append(-self.origin * self.stretch, self.constant)[None])
        wider = X @ sparse.diags_array(self.stretch, shape=(X.shape[1], X.shape[1] + 1))
        moved = sparse.csr_array(wider + sparse.csr_array(np.ones((X.shape[0], 1))) @ shift)
        moved.indices, moved.indptr = sparse.safely_cast_index_arrays(moved, np.int32)
        return moved

    def raw_weights(self, coef: np.ndarray, intercept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights and intercepts that give the same scores on the original features."""
        own, extra = np.split(coef, [len(self.stretch)], axis=1)
        own = own * self.stretch
        return own, intercept + self.constant * extra.sum(axis=1) - own @ self.origin

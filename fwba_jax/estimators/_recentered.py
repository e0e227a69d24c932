"""Train a linear classifier on centered and evened features, and hand it back for the raw ones."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data

from fwba_jax._correction.centering import evening_stretch
from fwba_jax.estimators._linear import FLOATS, FixedLinear, fit_weighted, linear_parts

_SMALL = 1 << 20  # entries


def fit_recentered(
    estimator: Any, X: Any, y: np.ndarray, weight: np.ndarray | None, *, even: bool = True
) -> Any:
    """A fitted clone of a linear classifier, or of a `Pipeline` that ends in one."""
    return _unwrapped(fit_weighted(_wrapped(clone(estimator), even), X, y, weight))


def _wrapped(estimator: Any, even: bool) -> Any:
    if not isinstance(estimator, Pipeline):
        return _Recentered(estimator, even)
    estimator.steps[-1] = estimator.steps[-1][0], _wrapped(estimator.steps[-1][1], even)
    return estimator


def _unwrapped(fitted: Any) -> Any:
    if not isinstance(fitted, Pipeline):
        return fitted.fitted_
    fitted.steps[-1] = fitted.steps[-1][0], _unwrapped(fitted.steps[-1][1])
    return fitted


class _Recentered(ClassifierMixin, BaseEstimator):
    def __init__(self, estimator: Any, even: bool) -> None:
        self.estimator, self.even = estimator, even

    def fit(self, X: Any, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        X = validate_data(self, X, accept_sparse="csr", dtype=FLOATS)
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        frame = _Coordinates(X, y, weight, self.even)
        fitted = fit_weighted(self.estimator, frame.enter(X), y, sample_weight)
        coef, intercept = frame.leave(*linear_parts(fitted))
        if "coef_" not in vars(
            fitted
        ):  # it derives its weights, as SVC does, so cannot be given any
            fitted = FixedLinear(fitted)
            fitted.classes_ = fitted.estimator.classes_
        names = {name: value for name, value in vars(self).items() if name.endswith("_in_")}
        vars(fitted).update(names, coef_=coef, intercept_=intercept)
        self.fitted_ = fitted
        return self


class _Coordinates:
    """The origin is midway between the class means, and the features' scales are evened out.

    Of large sparse rows, only the columns that are furthest off center are centered, as many as
    double the nonzeros. For the rest there is one constant column, as long as a typical row, which
    makes a large intercept easy to reach.
    """

    def __init__(self, X: Any, y: np.ndarray, weight: np.ndarray, even: bool) -> None:
        codes = np.unique(y, return_inverse=True)[1]
        share, in_class = weight / weight.sum(), np.bincount(codes, weight)[codes]
        midway = np.divide(weight, in_class, out=np.zeros(len(y)), where=weight > 0)
        self.origin, mean = midway / midway.sum() @ X, share @ X
        if sparse.issparse(X):
            X = sparse.csr_array(X, dtype=float)
            variance = share @ X.power(2) - mean**2
        else:
            variance = share @ (X - mean) ** 2
        variance = np.where(variance > 1e-14 * mean**2, variance, 0)
        self.stretch = evening_stretch(variance) if even else np.ones_like(variance)
        self.constant = 0.0
        self.dense = X.shape[0] * X.shape[1] <= max(_SMALL, 2 * X.size)  # which counts nonzeros
        if not self.dense:
            room = X.size // X.shape[0] + 1
            left = np.argsort(-np.abs(self.origin * self.stretch), stable=True)[room:]
            self.origin[left], self.constant = 0, np.sqrt(variance @ self.stretch**2)

    def enter(self, X: Any) -> Any:
        if self.dense:
            X = X.toarray() if sparse.issparse(X) else X
            return ((X - self.origin) * self.stretch).astype(np.result_type(X, np.float32))
        shift = sparse.csr_array(np.append(-self.origin * self.stretch, self.constant)[None])
        wider = X @ sparse.diags_array(self.stretch, shape=(X.shape[1], X.shape[1] + 1))
        entered = sparse.csr_array(wider + sparse.csr_array(np.ones((X.shape[0], 1))) @ shift)
        entered.indices, entered.indptr = sparse.safely_cast_index_arrays(entered, np.int32)
        return entered

    def leave(self, coef: np.ndarray, intercept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same scores, from the raw rows."""
        own, extra = np.split(coef, [len(self.stretch)], axis=1)
        own = own * self.stretch
        return own, intercept + self.constant * extra.sum(axis=1) - own @ self.origin

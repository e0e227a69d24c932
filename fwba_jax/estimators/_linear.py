"""Linear classifiers: read their weights, fit them on centered features, and predict with them."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fwba_jax._correction.cross_fitting import class_midpoint_weights, evening_stretch
from fwba_jax._inputs.checks import Mistake, listing
from fwba_jax._inputs.labels import weight_keyword

FLOATS = (np.float64, np.float32)
_SMALL = 1 << 20  # a sparse matrix with at most this many entries is made dense


class LinearWrapper(MetaEstimatorMixin, ClassifierMixin, BaseEstimator):
    """A meta-estimator that predicts from its own `coef_` and `intercept_`."""

    coef_: Float[np.ndarray, "scores d"]
    intercept_: Float[np.ndarray, " scores"]
    classes_: np.ndarray

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def decision_function(self, X: Any) -> np.ndarray:
        """Each row's score for `classes_[1]`, or with more classes, for each of them."""
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, accept_sparse="csr", dtype=FLOATS, reset=False)
        scores = X @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.coef_) == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class."""
        return self._best_class(self.decision_function(X))

    def _best_class(self, scores: np.ndarray) -> np.ndarray:
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = get_tags(self.estimator).input_tags.sparse
        return tags


class FixedLinear(LinearWrapper):
    """A fold's linear model on raw features, wrapping an `estimator` fitted on rescaled ones."""

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Any, y: Any) -> None:
        raise Mistake("This is one fold's fit; fit the DebiasedClassifier instead.")


def last_step(estimator: Any, *, thaw: bool = True) -> Any:
    """The classifier at the end of any pipelines, and with `thaw`, inside any `FrozenEstimator`."""
    if thaw and isinstance(estimator, FrozenEstimator):
        return last_step(estimator.estimator)
    return last_step(estimator[-1], thaw=thaw) if isinstance(estimator, Pipeline) else estimator


def thawed(estimator: Any) -> Any:
    """An unfitted copy of the estimator, in which a frozen classifier is trained like any other."""
    return _replace_last_step(
        clone(estimator),
        lambda last: thawed(last.estimator) if isinstance(last, FrozenEstimator) else last,
    )


def fit_weighted(
    estimator: Any, X: Any, y: np.ndarray, weight: np.ndarray | None, **params: Any
) -> Any:
    """Fit the estimator with `params`, passing any weights to the last step of a `Pipeline`."""
    if weight is None:
        return estimator.fit(X, y, **params)
    with config_context(enable_metadata_routing=False):
        return estimator.fit(X, y, **{weight_keyword(estimator): weight}, **params)


def training_classes(estimator: Any, y: np.ndarray, counted: Any = slice(None)) -> np.ndarray:
    """The sorted classes of `y` in the `counted` rows; for a frozen estimator, its own classes.

    Raises if there is only one class, or if the frozen estimator does not know a label of `y`.
    """
    check_classification_targets(y)
    if len(classes := np.unique(y[counted])) < 2:
        raise Mistake(f"y has only one class, {classes[0]}; training needs two or more.")
    if not isinstance(estimator, FrozenEstimator):
        return classes
    check_is_fitted(estimator.estimator)
    known = np.asarray(estimator.classes_)
    if strangers := set(np.unique(y).tolist()) - set(known.tolist()):
        raise Mistake(
            f"y has labels that the frozen estimator does not know: {listing(strangers)}. "
            f"It knows {listing(known.tolist())}."
        )
    return known


def linear_parts(estimator: Any) -> tuple[np.ndarray, np.ndarray]:
    """A fitted classifier's weights and intercepts: one row for two classes, else one per class."""
    name = type(last_step(estimator)).__name__
    if not hasattr(estimator, "coef_"):
        raise Mistake(
            f"{name} has no coef_. Use a linear classifier, such as SGDClassifier or "
            "LogisticRegression."
        )
    coef = estimator.coef_.toarray() if sparse.issparse(estimator.coef_) else estimator.coef_
    coef, classes = np.array(coef, float, ndmin=2), len(estimator.classes_)
    pairwise = classes > 2 and hasattr(estimator, "support_")
    if pairwise or len(coef) != (1 if classes == 2 else classes):
        raise Mistake(f"{name} has no single score for each class; use LinearSVC, for example.")
    return coef, np.zeros(len(coef)) + getattr(estimator, "intercept_", 0.0)


def fit_recentered(
    estimator: Any, X: Any, y: np.ndarray, weight: Any = None, *, even: bool = True, **params: Any
) -> Any:
    """Fit a linear classifier or `Pipeline` on centered features, scaled if `even`."""
    wrapped = _replace_last_step(estimator, lambda last: _Recentered(last, even))
    fitted = fit_weighted(wrapped, X, y, weight, **params)
    return _replace_last_step(fitted, lambda last: last.fitted_)


def _replace_last_step(estimator: Any, change: Callable[[Any], Any]) -> Any:
    if not isinstance(estimator, Pipeline):
        return change(estimator)
    estimator.steps[-1] = estimator.steps[-1][0], _replace_last_step(estimator[-1], change)
    return estimator


class _Recentered(ClassifierMixin, BaseEstimator):
    """A pipeline's step that fits `estimator` to (X - origin) * stretch, and converts it back.

    The origin is midway between the classes, and the stretch evens the features' scales. Large
    sparse data must stay sparse, so only its most off-center columns are centered: enough to double
    the nonzeros. For the rest, a constant column the size of a typical row's norm is added, which
    makes a large intercept easy to reach.
    """

    def __init__(self, estimator: Any, even: bool) -> None:
        self.estimator, self.even = estimator, even

    def get_metadata_routing(self) -> Any:
        return self.estimator.get_metadata_routing()

    def fit(self, X: Any, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        X = validate_data(self, X, accept_sparse="csr", dtype=FLOATS)
        (n, d), weight = X.shape, np.ones(len(y)) if sample_weight is None else sample_weight
        origin = class_midpoint_weights(np.unique(y, return_inverse=True)[1], weight) @ X
        moments, constant = StandardScaler(with_mean=False).fit(X, sample_weight=weight), 0.0
        variance = moments.var_ * (moments.var_ > 1e-14 * moments.mean_**2)  # less is only rounding
        stretch = evening_stretch(variance) if self.even else np.ones(d)
        if n * d <= max(_SMALL, 2 * X.size):  # size counts nonzeros
            dense = X.toarray() if sparse.issparse(X) else X
            moved = ((dense - origin) * stretch).astype(X.dtype)
        else:
            origin[np.argsort(-np.abs(origin * stretch), stable=True)[X.size // n + 1 :]] = 0
            constant = np.sqrt(variance @ stretch**2)
            shift = sparse.csr_array(np.append(-origin * stretch, constant)[None])
            wider = X @ sparse.diags_array(stretch, shape=(d, d + 1))
            moved = sparse.csr_array(wider + sparse.csr_array(np.ones((n, 1))) @ shift)
            moved.indices, moved.indptr = sparse.safely_cast_index_arrays(moved, np.int32)

        fitted = fit_weighted(self.estimator, moved, y, sample_weight)
        weights, intercept = linear_parts(fitted)
        coef = weights[:, :d] * stretch
        intercept = intercept + constant * weights[:, -1] - coef @ origin
        if "coef_" not in vars(fitted):  # a read-only property, as in SVC
            fitted = FixedLinear(fitted)
            fitted.classes_ = fitted.estimator.classes_
        features = {name: value for name, value in vars(self).items() if name.endswith("_in_")}
        vars(fitted).update(features, coef_=coef, intercept_=intercept)
        self.fitted_ = fitted
        return self

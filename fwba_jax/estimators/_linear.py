"""The estimators' base class, and helpers that fit and inspect the classifier they wrap."""

from inspect import signature
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import listing

FLOATS = (np.float64, np.float32)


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


def fit_weighted(
    estimator: Any, X: Any, y: np.ndarray, weight: np.ndarray | None, **params: Any
) -> Any:
    """Fit the estimator with `params`, passing any weights to the last step of a `Pipeline`."""
    if weight is None or isinstance(estimator, FrozenEstimator):
        return estimator.fit(X, y, **params)
    path, last = "", estimator
    while isinstance(last, Pipeline):
        path, last = f"{path}{last.steps[-1][0]}__", last[-1]
    taken = signature(last.fit).parameters.values()
    if not any(p.name == "sample_weight" or p.kind == p.VAR_KEYWORD for p in taken):
        raise Mistake(f"{type(last).__name__} cannot be fitted with sample_weight; leave it out.")
    with config_context(enable_metadata_routing=False):
        return estimator.fit(X, y, **{f"{path}sample_weight": weight}, **params)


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

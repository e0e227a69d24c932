"""Classifiers that we did not write: fitting them, and recognizing the linear ones."""

import traceback
from typing import Any

import numpy as np
from scipy import sparse

from fwba_jax._inputs.checks import Mistake
from fwba_jax._jax.keys import Key
from fwba_jax._model import Classifier, LinearModel
from fwba_jax._training.solvers import Labels, Matrix, diverged, linear, one_class

_PROBES = 16


def fit_estimator(estimator: Any, X: Matrix, y: Labels, key: Key) -> LinearModel | Classifier:
    """Fit a clone of `estimator` to the labels 0 and 1. `key` seeds any unset `random_state`."""
    from sklearn.base import clone

    if constant := one_class(X, y):
        return constant
    model = clone(estimator)
    _seed(model, np.random.default_rng(key))
    try:
        model.fit(X.copy(), y.astype(int))  # an estimator may scale its rows in place
    except ValueError as error:
        if "under-/overflow" in str(error):  # how scikit-learn's SGD says that it diverged
            return diverged(X)
        if not _raised_by_scikit_learn(error):  # a fault in a user's own class
            raise
        raise Mistake(
            f"{type(model).__name__} cannot be fitted to {len(X):,} rows: {error}"
        ) from error
    return wrap_model(model, X, type(model).__name__)


def _seed(part: Any, rng: np.random.Generator) -> None:
    """Seed every `random_state` that is None, in inner estimators, splitters and grids too."""
    if type(part).__name__ == "FrozenEstimator" or isinstance(part, type):  # they are not cloned
        return
    if getattr(part, "random_state", 0) is None:
        part.random_state = int(rng.integers(2**31))
    inner = part.get_params(deep=False) if hasattr(part, "get_params") else part
    if isinstance(inner, dict | list | tuple):
        for each in inner.values() if isinstance(inner, dict) else inner:
            _seed(each, rng)


def with_coded_class_weights(estimator: Any, classes: np.ndarray) -> Any:
    """Rekey an estimator's `class_weight` from the user's labels to 0 and 1, in a clone."""
    from sklearn.base import clone

    codes = {label: code for code, label in enumerate(classes.tolist())}
    weights = {
        name: {codes.get(label, repr(label)): weight for label, weight in value.items()}
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "class_weight" and isinstance(value, dict)
    }
    return clone(estimator).set_params(**weights) if weights else estimator


def may_be_linear(estimator: Any) -> bool:
    """Whether a fit of `estimator` might be linear. scikit-learn's docstrings list any `coef_`."""
    kind = type(estimator)
    if not kind.__module__.startswith("sklearn.") or kind.__name__ == "FrozenEstimator":
        return True
    return (
        "coef_" in (kind.__doc__ or "coef_")
        and getattr(estimator, "kernel", "linear") == "linear"
        and not hasattr(estimator, "steps")
    )


def wrap_model(model: Any, X: Matrix, maker: str) -> LinearModel | Classifier:
    """Check a model that the user's code `maker` fitted to `X`, and wrap it in one of our types."""
    if type(model) is LinearModel:
        coef, intercept = np.asarray(model.coef), np.asarray(model.intercept)
        if coef.shape != X.shape[1:] or intercept.size != 1:
            raise Mistake(
                f"{maker} must return a model of all {X.shape[1]:,} features, with one intercept; "
                f"got shapes {coef.shape} and {intercept.shape}. Give the others a weight of zero."
            )
        if model.classes is None:
            return linear(coef + 0.0, intercept.item() + 0.0, converged=bool(model.converged))
    if not callable(getattr(model, "predict", None)):
        raise Mistake(
            f"{maker} must return a classifier, with a predict method; got {type(model).__name__}."
        )
    opaque = model if isinstance(model, Classifier) else Classifier(model, _converged(model))
    return _as_linear(opaque, X) or opaque


def _as_linear(model: Classifier, X: Matrix) -> LinearModel | None:
    """The estimator as a `LinearModel`, if its predictions follow its `coef_` and `intercept_`."""
    coef, intercept = (getattr(model.estimator, name, None) for name in ("coef_", "intercept_"))
    if coef is None or intercept is None or model.frame:
        return None
    coef = np.array(coef.toarray() if sparse.issparse(coef) else coef, float).ravel()
    if coef.shape != X.shape[1:] or np.size(intercept) != 1:
        return None
    plane = linear(coef, float(np.ravel(intercept)[0]), converged=model.converged)
    if plane.failed:
        return plane
    probes = X[:_PROBES].astype(float)
    if coef.any():
        scores = plane.decision_function(probes)
        margin, across = 1e-4 * np.ptp(scores), coef / (coef @ coef)
        near = [probes - np.outer(scores + side, across) for side in (-margin, margin)]
        probes = np.vstack([probes, *near])
    try:
        return plane if np.array_equal(model.predict(probes), plane.predict(probes)) else None
    except ValueError:  # some models refuse rows unlike their data, such as negative counts
        return None


def _converged(model: Any) -> bool:
    """Whether a fitted estimator converged: False if it has a `tol` and reached `max_iter`."""
    model = model.steps[-1][1] if hasattr(model, "steps") else model
    taken, most, tolerance = (getattr(model, name, None) for name in ("n_iter_", "max_iter", "tol"))
    if taken is None or most is None or tolerance is None or hasattr(model, "do_early_stopping_"):
        return True  # boosting runs a set number of rounds
    return not 0 < most <= np.max(taken)


def _raised_by_scikit_learn(error: Exception) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals.get("__name__", "").startswith("sklearn.")

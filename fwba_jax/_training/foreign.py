"""Classifiers that we did not write: fitting them, and recognizing the linear ones."""

import threading
import traceback
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fwba_jax._inputs.checks import Mistake
from fwba_jax._jax.keys import Key
from fwba_jax._model import NEVER, Classifier, LinearModel, are_codes, coded_classes
from fwba_jax._training.fits import TrainingSet
from fwba_jax._training.models import among_all_classes, diverged, linear, one_class

_PROBES = 16
# liblinear and libsvm each keep one random generator for the whole process.
_ONE_AT_A_TIME = threading.RLock()


def fit_estimator(estimator: Any, data: TrainingSet, key: Key) -> LinearModel | Classifier:
    """Fit a clone of `estimator` to the class codes. `key` seeds any unset `random_state`."""
    from sklearn.base import clone

    if constant := one_class(data):
        return constant
    model, rng, name = clone(estimator), np.random.default_rng(key), type(estimator).__name__
    for part in _parts(model):
        if getattr(part, "random_state", 0) is None:
            part.random_state = int(rng.integers(2**31))
    weights = {} if data.weights is None else {_weight_parameter(model): data.weights}
    try:
        with _ONE_AT_A_TIME if any(map(_uses_global_seed, _parts(model))) else nullcontext():
            model.fit(data.X.copy(), data.y.astype(int), **weights)  # it may scale X in place
    except ValueError as error:
        if "under-/overflow" in str(error):  # how scikit-learn's SGD says that it diverged
            return diverged(data)
        if not _raised_by_scikit_learn(error):  # a fault in a user's own class
            raise
        raise Mistake(f"{name} cannot be fitted to {len(data.X):,} rows: {error}") from error
    return wrap_model(model, data.X, data.classes, name)


def _parts(part: Any) -> Iterator[Any]:
    """Yield an estimator and all its settings, down to inner estimators, splitters and grids."""
    if type(part).__name__ == "FrozenEstimator" or isinstance(part, type):  # they are not cloned
        return
    yield part
    inner = part.get_params(deep=False) if hasattr(part, "get_params") else part
    if isinstance(inner, dict | list | tuple):
        for each in inner.values() if isinstance(inner, dict) else inner:
            yield from _parts(each)


def _uses_global_seed(part: Any) -> bool:
    of_svm = any(kind.__module__.startswith("sklearn.svm") for kind in type(part).__mro__)
    uses_seed = of_svm and (hasattr(part, "dual") or getattr(part, "probability", False) is True)
    return uses_seed or (isinstance(part, str) and part == "liblinear")


def _weight_parameter(model: Any) -> str:
    """The name under which `model.fit` takes row weights. A pipeline's go to its last step."""
    if hasattr(model, "steps"):
        return f"{model.steps[-1][0]}__{_weight_parameter(model.steps[-1][1])}"
    parameters = signature(model.fit).parameters.values()
    if not any(
        each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters
    ):
        raise Mistake(
            f"{type(model).__name__}.fit takes no sample_weight; resample the rows instead."
        )
    return "sample_weight"


def for_coded_data(
    estimator: Any, classes: np.ndarray | None, columns: Any = None, *, or_indices: bool = False
) -> Any:
    """Adapt an estimator whose settings name labels or columns, to fit class indices and arrays.

    With `or_indices`, a `class_weight` keyed by 0 and 1 is left alone unless its keys are labels.
    """
    from sklearn.base import clone

    codes = {} if classes is None else {label: code for code, label in enumerate(classes.tolist())}
    weights = {
        name: {codes.get(label, repr(label)): weight for label, weight in value.items()}
        for name, value in estimator.get_params().items()
        if codes and name.rpartition("__")[2] == "class_weight" and isinstance(value, dict)
        if not (or_indices and value.keys() <= {0, 1} and value.keys() - codes.keys())
    }
    estimator = clone(estimator).set_params(**weights) if weights else estimator
    # A ColumnTransformer lists (name, transformer, columns).
    selectors = [t[-1] for part in _parts(estimator) for t in getattr(part, "transformers", ())]
    by_name = any(np.asarray(s).dtype.kind in "UO" and not isinstance(s, slice) for s in selectors)
    if not (columns and by_name):
        return estimator
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    return make_pipeline(FunctionTransformer(partial(pd.DataFrame, columns=columns)), estimator)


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


def wrap_model(model: Any, X: np.ndarray, classes: int, maker: str) -> LinearModel | Classifier:
    """Check a model that the user's code `maker` fitted to `X`, and wrap it in one of our types."""
    if type(model) is LinearModel and (model.classes is None or are_codes(model.classes, classes)):
        found = _from_weights(model.coef, model.intercept, model.classes, X, classes)
        if found is None:
            outputs = "one intercept" if classes == 2 else f"a row for each of {classes:,} classes"
            raise Mistake(
                f"{maker} must return a model of all {X.shape[1]:,} features, with {outputs}; got "
                f"shapes {np.shape(model.coef)} and {np.shape(model.intercept)}. Give the others "
                "a weight of zero."
            )
        return replace(found, converged=np.asarray(np.all(model.converged)))
    if not callable(getattr(model, "predict", None)):
        raise Mistake(
            f"{maker} must return a classifier, with a predict method; got {type(model).__name__}."
        )
    if not isinstance(model, Classifier) or model.classes is not None:
        model = Classifier(model, _converged(model), classes=coded_classes(classes))
    return _as_linear(model, X, classes) or model


def _from_weights(coef: Any, intercept: Any, present: Any, X: Any, classes: int) -> Any:
    """Build a `LinearModel` from an estimator's coefficients; None if their shapes are wrong.

    `present` lists the classes that the estimator saw. The model never predicts the others.
    """
    coef = np.asarray(coef.toarray() if sparse.issparse(coef) else coef) + 0.0
    present = np.arange(classes) if present is None or classes == 2 else np.asarray(present)
    rows = () if len(present) == 2 else (len(present),)
    if coef.shape not in ((*rows, X.shape[1]), (1, *rows, X.shape[1])):
        return None
    if np.size(intercept) not in (1, *rows) or not are_codes(present, classes):
        return None
    model = linear(coef.reshape(*rows, -1), np.resize(intercept, rows) + 0.0)
    return among_all_classes(model, present.astype(int), classes)


def _as_linear(model: Classifier, X: np.ndarray, classes: int) -> LinearModel | None:
    """The estimator as a `LinearModel`, if its predictions follow its `coef_` and `intercept_`."""
    coef, intercept = (getattr(model.estimator, name, None) for name in ("coef_", "intercept_"))
    if coef is None or intercept is None or model.frame:
        return None
    present = getattr(model.estimator, "classes_", None)
    if (found := _from_weights(coef, intercept, present, X, classes)) is None:
        return None
    found = replace(found, coef=found.coef.astype(float), converged=np.asarray(model.converged))
    if found.failed:
        return found
    probes = _near_boundaries(found, X[: _PROBES * (classes - 1)].astype(float))
    try:
        return found if np.array_equal(model.predict(probes), found.predict(probes)) else None
    except ValueError:  # some models refuse rows unlike their data, such as negative counts
        return None


def _near_boundaries(model: LinearModel, X: np.ndarray) -> np.ndarray:
    """Return the rows `X`, and for each a point on either side of `model`'s decision boundary.

    The points lie very near the boundary between the row's two highest-scoring classes.
    """
    leads, normals = model.decision_function(X), model.coef[None]
    if model._many:
        second, first = np.argsort(leads, axis=1)[:, -2:].T
        normals = model.coef[first] - model.coef[second]
        leads = np.diff(np.sort(leads, axis=1)[:, -2:])[:, 0]
    lengths = np.vecdot(normals, normals)
    if not lengths.all() or (model._many and leads.max() > -NEVER / 2):
        return X
    margin, across = 1e-4 * np.ptp(leads), normals / lengths[:, None]
    return np.vstack([X, *(X - (leads + side)[:, None] * across for side in (-margin, margin))])


def _converged(model: Any) -> bool:
    """Whether a fitted estimator converged: False if it has a `tol` and reached `max_iter`."""
    if hasattr(model, "steps"):
        return _converged(model.steps[-1][1])
    taken, most, tolerance = (getattr(model, name, None) for name in ("n_iter_", "max_iter", "tol"))
    if taken is None or most is None or tolerance is None or hasattr(model, "do_early_stopping_"):
        return True  # boosting runs a set number of rounds
    return not 0 < most <= np.max(taken)


def _raised_by_scikit_learn(error: Exception) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals.get("__name__", "").startswith("sklearn.")

"""Build single linear models, including the ones that stand in when there is nothing to fit."""

from typing import Any

import numpy as np

from fwba_jax._model import NEVER, LinearModel, coded_classes
from fwba_jax._training.fits import TrainingSet


def linear(coef: Any, intercept: Any, *, converged: Any = True) -> LinearModel:
    """Build a `LinearModel`: binary if `coef` is a vector, else with a class for each row of it."""
    classes = None if np.ndim(coef) == 1 else np.arange(len(coef))
    return LinearModel(coef, np.asarray(intercept), np.asarray(bool(converged)), classes=classes)


def among_all_classes(model: LinearModel, present: np.ndarray, classes: int) -> LinearModel:
    """Widen a model of the `present` classes to all `classes`. It never predicts the others."""
    if classes == 2:
        return model
    coef, intercept = np.zeros((classes, model.coef.shape[-1])), np.full(classes, NEVER)
    scored = present[1] if model.coef.ndim == 1 else present  # of two, the first scores zero
    intercept[present] = 0
    coef[scored], intercept[scored] = model.coef, model.intercept
    return LinearModel(coef, intercept, model.converged, classes=coded_classes(classes))


def one_class(data: TrainingSet) -> LinearModel | None:
    """If the rows are all of one class, the constant model that predicts it; otherwise None."""
    if (data.y != data.y[:1]).any():
        return None
    label, zeros = int(data.y.max(initial=0)), np.zeros((data.classes, data.X.shape[1]))
    if data.classes == 2:
        return linear(zeros[0], 1.0 if label else -1.0)
    return linear(zeros, np.where(np.arange(data.classes) == label, 0, NEVER))


def diverged(data: TrainingSet) -> LinearModel:
    """Return the all-NaN linear model that marks a failed fit of `data`."""
    coef = np.full((data.classes, data.X.shape[1]), np.nan)
    coef = coef[0] if data.classes == 2 else coef
    return linear(coef, coef[..., 0], converged=False)

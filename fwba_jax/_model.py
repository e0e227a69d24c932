"""Fitted classifiers. Users' pickles name this module and its classes, so they stay here."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

from fwba_jax._inputs.checks import Mistake


@dataclass(frozen=True, eq=False)
class LinearModel:
    """The classifier h(x) = [coef.x + intercept > 0], or a batch of them on leading axes.

    `converged` is False where a rule that seeks an optimum could not confirm that it reached it.
    `classes` names class 0 and class 1, if the labels were not 0 and 1.
    """

    coef: Float[np.ndarray, "*batch d"]
    intercept: Float[np.ndarray, "*batch"]
    converged: Bool[np.ndarray, "*batch"]
    classes: np.ndarray | None = field(default=None, kw_only=True)

    @property
    def failed(self) -> Bool[np.ndarray, "*batch"]:
        """Where training diverged: some parameter is not finite."""
        return ~(np.isfinite(self.coef).all(axis=-1) & np.isfinite(self.intercept))

    def decision_function(self, X: Float[Any, "*batch n d"]) -> Float[np.ndarray, "*batch n"]:
        """The score of each row."""
        X, coef = X if sparse.issparse(X) else np.asarray(X), np.asarray(self.coef, float)
        if X.shape[-1:] != coef.shape[-1:]:
            raise Mistake(f"X must have {coef.shape[-1]:,} columns; got shape {X.shape}.")
        return (X @ coef[..., None])[..., 0] + np.asarray(self.intercept)[..., None]

    def predict(self, X: Float[Any, "*batch n d"]) -> np.ndarray:
        """Whether each row is called class 1; or with `classes`, its label."""
        with np.errstate(invalid="ignore", over="ignore"):
            scores = np.asarray(self.decision_function(X), float)
        if not np.isfinite(scores).all():
            check_rows(X)
            if self.failed.all():
                raise Mistake("This model's training diverged, so it predicts nothing.")
        return _labeled(scores > 0, self.classes)

    def __getitem__(self, index: Any) -> "LinearModel":
        """Index the batch axes."""
        parts = (self.coef[index], self.intercept[index], self.converged[index])
        return LinearModel(*parts, classes=self.classes)


@dataclass(frozen=True, eq=False)
class Frame:
    """A change of coordinates, x -> (x - origin) * stretch; or a batch of them on leading axes."""

    origin: Float[np.ndarray, "*batch d"]
    stretch: Float[np.ndarray, "*batch d"]

    def transform(self, X: Float[Any, "n d"]) -> Float[Any, "n d"]:
        return (X - self.origin[None]) * self.stretch[None]

    def restore(self, model: Any) -> Any:
        """Convert a model that was trained on transformed rows into one that takes raw rows."""
        if isinstance(model, Classifier):
            return replace(model, frame=self)
        with np.errstate(invalid="ignore", over="ignore"):  # a run that diverged stays so
            coef = np.multiply(model.coef, self.stretch, dtype=float)
            intercept = model.intercept - np.vecdot(coef, self.origin)
        return replace(model, coef=coef, intercept=intercept)

    def __getitem__(self, index: Any) -> "Frame":
        return Frame(self.origin[index], self.stretch[index])


@dataclass(frozen=True, eq=False)
class Classifier:
    """Wraps a fitted `estimator` that is not linear. `frame`, if set, transforms its rows."""

    estimator: Any
    converged: bool = True
    frame: Frame | None = None
    classes: np.ndarray | None = None
    failed = False

    def predict(self, X: Float[Any, "n d"]) -> np.ndarray:
        """Whether each row is called class 1; or with `classes`, its label."""
        X = np.asarray(X)
        check_rows(X)
        said = np.asarray(
            self.estimator.predict(self.frame.transform(X) if self.frame else X.copy())
        )
        if said.shape not in ((len(X),), (len(X), 1)) or not is_binary(said):
            raise Mistake(
                f"{type(self.estimator).__name__}.predict must give 0 or 1 for each of {len(X):,} "
                f"rows; got shape {said.shape}, starting {said.ravel()[:3].tolist()}."
            )
        return _labeled(said.ravel() == 1, self.classes)


@dataclass(frozen=True, eq=False)
class Classifiers:
    """A batch of classifiers, not all linear, that indexes and predicts like a `LinearModel`."""

    each: np.ndarray
    classes: np.ndarray | None = None

    @property
    def failed(self) -> Bool[np.ndarray, "*batch"]:
        return np.vectorize(lambda model: model.failed, [bool])(self.each)

    @property
    def converged(self) -> Bool[np.ndarray, "*batch"]:
        return np.vectorize(lambda model: model.converged, [bool])(self.each)

    def predict(self, X: Float[Any, "*batch n d"]) -> np.ndarray:
        X = np.broadcast_to(X, self.each.shape + np.shape(X)[-2:])
        said = np.zeros(X.shape[:-1], bool)
        for index in zip(*np.nonzero(~self.failed), strict=True):
            said[index] = self.each[index].predict(X[index])
        return _labeled(said, self.classes)

    def __getitem__(self, index: Any) -> Any:
        chosen = self.each[index]
        if isinstance(chosen, np.ndarray) and chosen.ndim:
            return Classifiers(chosen, self.classes)
        model = chosen.item() if isinstance(chosen, np.ndarray) else chosen
        return replace(model, classes=self.classes)


Models = LinearModel | Classifiers


def stack(models: Sequence[Any]) -> Any:
    """Join classifiers into a batch: a `LinearModel` if all are linear, else `Classifiers`."""
    if not all(isinstance(model, LinearModel) for model in models):
        return Classifiers(np.fromiter(models, object))
    parts = zip(*((model.coef, model.intercept, model.converged) for model in models), strict=True)
    return LinearModel(*map(np.stack, parts))


def as_rows(X: Any) -> np.ndarray:
    """Check that `X` is dense and finite, and convert it to float64 unless it is float32."""
    if sparse.issparse(X):
        raise Mistake("X must be dense rows; fwba_jax.estimators keeps sparse ones sparse.")
    try:
        X = np.asarray(X)
        X = X if X.dtype == np.float32 else X.astype(float, copy=False)
    except (ValueError, TypeError) as error:
        raise Mistake(f"X must be an array of numbers: {error}") from error
    check_rows(X)
    return X


def check_rows(X: Any) -> None:
    values = X.tocsr().data if sparse.issparse(X) else np.asarray(X)
    if not np.isfinite(values if values.dtype.kind == "f" else values.astype(float)).all():
        raise Mistake("X has missing or infinite values; fill them in or drop their rows.")


def is_binary(labels: np.ndarray) -> bool:
    return labels.dtype.kind in "biufO" and bool(((labels == 0) | (labels == 1)).all())


def _labeled(is_class_1: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    return is_class_1 if classes is None else classes[is_class_1.astype(int)]


def asymmetry(coef: Float[np.ndarray, "*batch d"]) -> Float[np.ndarray, "*batch"]:
    """The share of the nonzero weights that support class 1; NaN if there are none."""
    coef = np.asarray(coef)
    with np.errstate(invalid="ignore"):
        return np.divide(np.count_nonzero(coef > 0, axis=-1), np.count_nonzero(coef, axis=-1))

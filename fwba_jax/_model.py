"""Fitted classifiers. Users' pickles name this module and its classes, so they stay here."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import sparse

from fwba_jax._inputs.checks import Mistake, listing
from fwba_jax._inputs.labels import codes_in

NEVER = -1e30  # the intercept of a class that a training set lacks, so that it is never predicted


class _Labeled:
    """A mixin that gives a classifier scikit-learn's `classes_` attribute, from its `classes`.

    `classes` lists the labels, or is None for False and True.
    """

    classes: np.ndarray | None

    @property
    def classes_(self) -> np.ndarray:
        """The labels that `predict` gives, in order, under scikit-learn's name for them."""
        return np.array([False, True]) if self.classes is None else self.classes

    def _labels_of(self, codes: np.ndarray) -> np.ndarray:
        return self.classes_[codes.astype(int)]


@dataclass(frozen=True, eq=False)
class LinearModel(_Labeled):
    """The classifier h(x) = [coef.x + intercept > 0], or a batch of them on leading axes.

    With more than two `classes`, `coef` has a row for each and `intercept` an entry for each, and
    the class with the highest score is predicted.

    Attributes:
        converged: False where a rule that seeks an optimum could not confirm that it reached it.
        classes: The labels, in order. None means the two labels 0 and 1.
        columns: The column names of the data frame that it was fitted to, if any. Later data
            frames are matched to them by name.
    """

    coef: Float[np.ndarray, "*batch d"]
    intercept: Float[np.ndarray, "*batch"]
    converged: Bool[np.ndarray, "*batch"]
    _: KW_ONLY
    classes: np.ndarray | None = None
    columns: tuple[str, ...] | None = None
    _batched: ClassVar[tuple[str, ...]] = ("coef", "intercept", "converged")

    @property
    def failed(self) -> Bool[np.ndarray, "*batch"]:
        """Whether each model's training diverged, leaving a parameter that is not finite."""
        failed = ~(np.isfinite(self.coef).all(axis=-1) & np.isfinite(self.intercept))
        return failed.any(axis=-1) if self._many else failed

    def decision_function(
        self, X: Float[Any, "*batch n d"], sensitive_features: Any = None
    ) -> np.ndarray:
        """Return each row's score; with more than two classes, a score for each class.

        `sensitive_features`, the rows' protected groups, matter only to a model that was fitted
        with an offset for each group.
        """
        X, coef = in_column_order(X, self.columns), np.asarray(self.coef, float)
        if X.shape[-1:] != coef.shape[-1:]:
            raise Mistake(f"X must have {coef.shape[-1]:,} columns; got shape {X.shape}.")
        if self._many:
            return X @ coef.mT + np.asarray(self.intercept)[..., None, :]
        return (X @ coef[..., None])[..., 0] + np.asarray(self.intercept)[..., None]

    def predict(self, X: Float[Any, "*batch n d"], **options: Any) -> np.ndarray:
        """Predict each row's label from `classes`, or if that is None, True for class 1."""
        with np.errstate(invalid="ignore", over="ignore"):
            scores = np.asarray(self.decision_function(X, **options), float)
        if not np.isfinite(scores).all():
            check_rows(in_column_order(X, self.columns))
            if self.failed.all():
                raise Mistake("This model's training diverged, so it predicts nothing.")
        return self._labels_of(scores.argmax(axis=-1) if self._many else scores > 0)

    def __getitem__(self, index: Any) -> Self:
        """Select models from the batch, by a NumPy index on its leading axes."""
        return replace(self, **{name: getattr(self, name)[index] for name in self._batched})

    @property
    def _many(self) -> bool:
        return self.classes is not None and len(self.classes) > 2


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedLinearModel(LinearModel):
    """A `LinearModel` that adds `group_offsets[g]` to the intercept for rows of `groups[g]`."""

    group_offsets: Float[np.ndarray, "*batch groups"]
    groups: Sequence[Any]
    _batched = (*LinearModel._batched, "group_offsets")

    def decision_function(self, X: Any, sensitive_features: Any = None) -> np.ndarray:
        """Score each row, adding the offset of its protected group in `sensitive_features`.

        For a batch, give the groups of the n rows once, or stacked as the predictions are.
        """
        scores = super().decision_function(X)
        rows = scores.shape[: scores.ndim - self._many]
        if np.shape(sensitive_features) not in (rows, rows[-1:], (rows[-1], 1)):
            raise Mistake(
                "This model has offsets for each protected group; pass sensitive_features, with "
                f"one group for each of the {rows[-1]:,} rows."
            )
        codes = codes_in(np.asarray(sensitive_features, object).ravel(), self.groups)
        if (codes < 0).any():
            raise Mistake(
                f"{np.sum(codes < 0):,} rows have a group that is missing, or was not fitted. The "
                f"groups are {listing(self.groups, 10)}."
            )
        codes = np.resize(codes, rows + (1,) * self._many)
        offsets = np.array(self.group_offsets, ndmin=codes.ndim)
        return scores + np.take_along_axis(offsets, codes, len(rows) - 1)

    def _for_group(self, group: int) -> LinearModel:
        intercept = self.intercept + self.group_offsets.take(group, np.ndim(self.converged))
        return LinearModel(self.coef, intercept, self.converged, classes=self.classes)


@dataclass(frozen=True, eq=False)
class Frame:
    """A shift and rescaling of features, x -> (x - origin) * stretch; or a batch of them."""

    origin: Float[np.ndarray, "*batch d"]
    stretch: Float[np.ndarray, "*batch d"]

    def transform(self, X: Float[Any, "n d"]) -> Float[Any, "n d"]:
        return (X - self.origin[None]) * self.stretch[None]

    def restore(self, model: Any) -> Any:
        """Convert a model trained on shifted and rescaled features into one for raw features."""
        if isinstance(model, Classifier):
            return replace(model, frame=self)
        frame = self[..., None, :] if model._many else self
        with np.errstate(invalid="ignore", over="ignore"):  # a run that diverged stays so
            coef = np.multiply(model.coef, frame.stretch, dtype=float)
            intercept = model.intercept - np.vecdot(coef, frame.origin)
        return replace(model, coef=coef, intercept=intercept)

    def __getitem__(self, index: Any) -> "Frame":
        return Frame(self.origin[index], self.stretch[index])


@dataclass(frozen=True, eq=False)
class Classifier(_Labeled):
    """Wraps an `estimator` that is not linear, and was fitted to the labels 0, 1, 2 and so on.

    `frame`, if set, shifts and rescales its input. `classes` and `columns` are as in `LinearModel`.
    """

    estimator: Any
    converged: bool = True
    frame: Frame | None = None
    classes: np.ndarray | None = None
    columns: tuple[str, ...] | None = None
    failed = False

    def predict(self, X: Float[Any, "n d"], sensitive_features: Any = None) -> np.ndarray:
        """Predict each row's label from `classes_`. Protected groups make no difference to it."""
        X, count = in_column_order(X, self.columns), len(self.classes_)
        check_rows(X)
        rows = self.frame.transform(X) if self.frame else X.copy()
        predicted = np.asarray(self.estimator.predict(rows))
        n = X.shape[0]
        if predicted.shape not in ((n,), (n, 1)) or not are_codes(predicted, count):
            raise Mistake(
                f"{type(self.estimator).__name__}.predict must give {code_range(count)} for each "
                f"of {n:,} rows; got shape {predicted.shape}, starting "
                f"{predicted.ravel()[:3].tolist()}."
            )
        return self._labels_of(predicted.ravel())


@dataclass(frozen=True, eq=False)
class Classifiers(_Labeled):
    """A batch of classifiers, not all linear, that indexes and predicts like a `LinearModel`."""

    each: np.ndarray
    classes: np.ndarray | None = None
    columns: tuple[str, ...] | None = None

    @property
    def failed(self) -> Bool[np.ndarray, "*batch"]:
        return np.vectorize(lambda model: model.failed, [bool])(self.each)

    @property
    def converged(self) -> Bool[np.ndarray, "*batch"]:
        return np.vectorize(lambda model: model.converged, [bool])(self.each)

    def predict(self, X: Float[Any, "*batch n d"], sensitive_features: Any = None) -> np.ndarray:
        """Predict each row's label from `classes_`. Protected groups make no difference to it."""
        X = in_column_order(X, self.columns)
        X = np.broadcast_to(X, self.each.shape + X.shape[-2:])
        predicted = np.zeros(X.shape[:-1], int)
        for index in zip(*np.nonzero(~self.failed), strict=True):
            predicted[index] = self.each[index].predict(X[index])
        return self._labels_of(predicted)

    def __getitem__(self, index: Any) -> Any:
        chosen = self.each[index]
        if isinstance(chosen, np.ndarray) and chosen.ndim:
            return replace(self, each=chosen)
        model = chosen.item() if isinstance(chosen, np.ndarray) else chosen
        return replace(model, classes=self.classes, columns=self.columns)


Models = LinearModel | Classifiers


def stack(models: Sequence[Any]) -> Any:
    """Join classifiers into a batch: a `LinearModel` if all are linear, else `Classifiers`."""
    if not all(isinstance(model, LinearModel) for model in models):
        return Classifiers(np.fromiter(models, object), models[0].classes)
    parts = {name: np.stack([getattr(m, name) for m in models]) for name in models[0]._batched}
    return replace(models[0], **parts)


def in_column_order(X: Any, columns: tuple[str, ...] | None) -> Any:
    """`X` as an array. If it is a data frame with named columns, take `columns` from it by name."""
    if columns is not None and (names := column_names(X)) not in (None, columns):
        if missing := [name for name in columns if name not in X]:
            raise Mistake(
                f"X lacks the columns {listing(missing, 10)}, which the model was fitted to. It "
                f"has {listing(names, 10)}. To go by position, pass X.to_numpy()."
            )
        X = X[list(columns)]
    return X if sparse.issparse(X) else np.asarray(X)


def column_names(X: Any) -> Any:
    """A data frame's column names, if they are all text; otherwise None."""
    named = isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)
    return tuple(X.columns) if named else None


def as_rows(X: Any) -> np.ndarray:
    """Check that `X` is dense and finite, and convert it to floats."""
    if sparse.issparse(X):
        raise Mistake("X must be dense rows; fwba_jax.estimators keeps sparse ones sparse.")
    try:
        X = as_floats(np.asarray(X))
    except (ValueError, TypeError) as error:
        raise Mistake(f"X must be an array of numbers: {error}") from error
    check_rows(X)
    return X


def as_floats(X: np.ndarray) -> np.ndarray:
    """Convert `X` to float64, unless it is float32."""
    return X if X.dtype == np.float32 else X.astype(float, copy=False)


def check_rows(X: Any) -> None:
    values = X.tocsr().data if sparse.issparse(X) else np.asarray(X)
    if not np.isfinite(values if values.dtype.kind == "f" else values.astype(float)).all():
        raise Mistake("X has missing or infinite values; fill them in or drop their rows.")


def are_codes(labels: np.ndarray, count: int) -> bool:
    """Whether every label is a whole number from 0 to `count` - 1."""
    kind = labels.dtype.kind
    return kind == "b" or (kind in "iufO" and bool(np.isin(labels, range(count)).all()))


def as_codes(codes: np.ndarray, count: int) -> np.ndarray:
    """Convert class indices to booleans if there are `count` = 2 classes, and else to int32."""
    return codes == 1 if count == 2 else codes.astype(np.int32, copy=False)


def code_range(count: int) -> str:
    return "0 or 1" if count == 2 else f"a whole number from 0 to {count - 1}"


def coded_classes(count: int) -> np.ndarray | None:
    """Return `LinearModel.classes` for the labels 0 to `count` - 1: None for two, else a range."""
    return None if count == 2 else np.arange(count)


def asymmetry(coef: Float[np.ndarray, "*batch d"]) -> Float[np.ndarray, "*batch"]:
    """The share of a linear model's nonzero weights that are positive; NaN if all are zero."""
    coef = np.asarray(coef)
    with np.errstate(invalid="ignore"):
        return np.divide(np.count_nonzero(coef > 0, axis=-1), np.count_nonzero(coef, axis=-1))

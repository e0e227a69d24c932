"""`audit` and `audit_predictions`, the two ways into an audit from Python."""

import logging
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._audit.data import logits_by_label, prepare
from fwba_jax._audit.groups import columns_of
from fwba_jax._audit.model_facts import ModelFacts
from fwba_jax._audit.pipeline import run_audit
from fwba_jax._audit.result import Audit
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import check_aligned, codes_in, encode
from fwba_jax._inputs.notes import Caution

log = logging.getLogger(__name__)

_NOT_HELD_OUT = Caution(
    "The audited rows are the training rows. A model can look unbiased on rows that it has "
    "memorized, so audit rows that it has not seen."
)


def audit_predictions(
    y_true: Any,
    y_pred: Any,
    *,
    scores: Any = None,
    groups: Any = None,
    pos_label: Any = None,
    predicted_groups: Any = None,
    sample_weight: Any = None,
    train_labels: Any = None,
    train_groups: Any = None,
) -> Audit:
    """Audit what any model predicted for held-out rows. Incomplete rows are left out and counted.

    Args:
        y_pred: The predicted labels; or None, for the class with the best score.
        scores: Probabilities or logits: a column for each class in sorted order, a data frame
            whose columns are the labels, or for two classes one column. They show the cause.
        groups: A column, or a data frame of several, which are then audited each and crossed.
        pos_label: The class that signed figures refer to. It defaults to the label that sorts last,
            or of many classes, the most over-predicted.
        predicted_groups: For a model that predicts the group too.
        sample_weight: How many cases each row stands for, as in a survey.
        train_labels, train_groups: Those of the training rows. They show a shifted prior, and
            which groups go with which classes.

    >>> result = audit_predictions(["no"] * 50 + ["yes"] * 50, ["no"] * 30 + ["yes"] * 70)
    >>> result.bias, result.favored, result.significant
    (0.2, 'yes', True)
    """
    if y_true is None or (y_pred is None and scores is None):
        raise Mistake("An audit needs the true labels, and the predicted labels or the scores.")
    if train_groups is not None and (train_labels is None or groups is None):
        raise Mistake("train_groups needs train_labels and groups too.")
    others = {"scores": scores, "predicted_groups": predicted_groups}
    _check_rows(groups, sample_weight, y_true=y_true, y_pred=y_pred, **others)
    logits = None if scores is None else logits_by_label(scores, y_true, y_pred, pos_label)
    trained = [] if train_labels is None else encode("train_labels", train_labels).names
    data = prepare(y_true, y_pred, logits, sample_weight, trained)
    facts = ModelFacts(train_labels, train_groups)
    return run_audit(data, facts, groups, pos_label, predicted_groups)


def audit(
    model: Any,
    X: Any,
    y: Any,
    *,
    train: tuple[Any, ...] | None = None,
    groups: Any = None,
    pos_label: Any = None,
    sample_weight: Any = None,
) -> Audit:
    """Audit a fitted classifier on the held-out rows `X` and `y`.

    Anything with `predict` will do, and its scores are used if it has any. Given `train=(X, y)`,
    the rows that it was fitted on, a scikit-learn model is trained again to find the cause and to
    try each fix. Add the training rows' groups as a third item, unless `groups` are columns of X.
    The model is not changed. The other arguments are those of `audit_predictions`.
    """
    from fwba_jax._audit.user_model import UnwrappedModel  # scikit-learn is slow to import

    if not hasattr(model, "predict"):
        raise Mistake(
            f"model must have a predict method; got {type(model).__name__}. "
            "If you have its predictions, use audit_predictions."
        )
    if X is None or y is None:
        raise Mistake("An audit needs rows X and their true labels y.")
    is_whole = isinstance(train, tuple | list) and all(part is not None for part in train)
    if train is not None and not (is_whole and len(train) in (2, 3)):
        raise Mistake("train must be the (X, y), or (X, y, groups), that the model was fitted on.")
    _check_rows(groups, sample_weight, X=X, y=y)
    predicted, inner = np.asarray(model.predict(X)), UnwrappedModel.of(model)
    check_aligned(y_true=y, y_pred=predicted)
    features, notes = inner.features(X), list[str]()
    logits = inner.logits(features)
    if logits is not None and (codes_in(y, inner.classes) < 0)[encode("y", y).codes >= 0].any():
        logits, notes = None, [Caution("y has a class that the model does not know.")]
    data = prepare(y, predicted, logits, sample_weight, inner.classes, ("y", "the model's output"))
    training: dict[str, Any] = {"train_counts": inner.train_counts()}
    if train is not None:
        check_aligned(train_X=train[0], train_y=train[1])
        if unlabeled := pd.isna(np.asarray(train[1], object)).sum():
            raise Mistake(f"{unlabeled:,} training labels are missing; drop those rows.")
        if _same_rows(X, train[0]):
            log.warning(_NOT_HELD_OUT)
            notes.append(_NOT_HELD_OUT)
        training = {
            "train_labels": train[1],
            "train_groups": _train_groups(train, X, groups),
            "retrain": partial(inner.retrain, train[:2], features),
        }
    linear = inner.linear(X, features)
    facts = ModelFacts(**training, weighting=inner.weighting(), linear=linear, notes=notes)
    return run_audit(data, facts, groups, pos_label)


def _check_rows(groups: Any, sample_weight: Any, **columns: Any) -> None:
    named = {f"groups ({by})": column for by, column in columns_of(groups).items()}
    check_aligned(**columns, **named, sample_weight=sample_weight)


def _train_groups(train: tuple[Any, ...], X: Any, groups: Any) -> Any:
    """The training rows' groups: as given, or the same columns if `groups` are columns of X."""
    if groups is None or len(train) == 3:
        return None if groups is None else train[2]
    columns = columns_of(groups)
    frames = all(isinstance(rows, pd.DataFrame) for rows in (X, train[0]))
    if frames and all(by in X and by in train[0] and X[by].equals(c) for by, c in columns.items()):
        return train[0][list(columns)]
    return None


def _same_rows(first: Any, second: Any) -> bool:
    if hasattr(first, "nnz") and hasattr(second, "nnz"):
        return first.shape == second.shape and not (first != second).nnz
    return first is second or np.array_equal(_unpadded(first), _unpadded(second))


def _unpadded(rows: Any) -> Any:
    """A list of texts as objects. NumPy would pad each to the longest, which takes gigabytes."""
    is_text = isinstance(rows, list | tuple) and all(isinstance(row, str) for row in rows)
    return np.array(rows, object) if is_text else rows

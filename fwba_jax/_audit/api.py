"""`audit` and `audit_predictions`, the two ways into an audit from Python."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._audit.commands import python_commands
from fwba_jax._audit.data import prepare
from fwba_jax._audit.groups import columns_of
from fwba_jax._audit.model_facts import ModelFacts
from fwba_jax._audit.multilabel import audit_labels, has_several_labels
from fwba_jax._audit.pipeline import run_audit
from fwba_jax._audit.result import Audit
from fwba_jax._audit.scores import LabeledLogits, logits_by_label
from fwba_jax._inputs.checks import Caution, Mistake
from fwba_jax._inputs.labels import check_aligned, codes_in, encode
from fwba_jax._inputs.scores import Kind, unpack_scores

log = logging.getLogger(__name__)

_KINDS: dict[str, Kind] = {"predict_proba": "probabilities", "decision_function": "logits"}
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
    units: Any = None,
    kind: Kind | None = None,
) -> Audit:
    """Audit what any model predicted for held-out rows. Incomplete rows are left out and counted.

    Args:
        y_true: The true labels. A matrix of 0 and 1 means several labels a row.
        y_pred: The predicted labels; or None, for the class with the best score.
        scores: A column for each class in sorted order, a data frame whose columns are the labels,
            or for two classes one column. They show the cause, and let fixes be tried.
        groups: A column, or a data frame of several, which are then audited each and crossed.
        pos_label: The class that signed figures refer to. It defaults to the label that sorts last,
            or of many classes, the most over-predicted.
        predicted_groups: For a model that predicts the group too.
        sample_weight: How many cases each row stands for, as in a survey.
        train_labels, train_groups: Those of the training rows. They show a shifted prior, and
            which groups go with which classes.
        units: What each row belongs to, such as a patient, if rows of one are not independent.
        kind: "probabilities", "logits", "log-probabilities" or "losses". It is guessed only where
            the scores leave no doubt.

    >>> result = audit_predictions(["no"] * 50 + ["yes"] * 50, ["no"] * 30 + ["yes"] * 70)
    >>> result.bias, result.favored, result.significant
    (0.2, 'yes', True)
    """
    if y_true is None or (y_pred is None and scores is None):
        raise Mistake("An audit needs the true labels, and the predicted labels or the scores.")
    if train_groups is not None and (train_labels is None or groups is None):
        raise Mistake("train_groups needs train_labels and groups too.")
    scores, is_weighted = unpack_scores(scores), sample_weight is not None
    others = {"scores": scores, "predicted_groups": predicted_groups, "units": units}
    _check_rows(groups, sample_weight, y_true=y_true, y_pred=y_pred, **others)
    if has_several_labels(y_true):
        if predicted_groups is not None or train_labels is not None:
            raise Mistake("With several labels a row, leave out predicted_groups and train_labels.")
        facts = ModelFacts(commands=python_commands("scores", "y_true", kind, is_weighted))
        rows = groups, pos_label, sample_weight, units
        return audit_labels(y_true, y_pred, scores, kind, facts, *rows)
    facts, logits = ModelFacts(train_labels, train_groups), None
    if scores is not None:
        read = logits_by_label(scores, y_true, y_pred, kind, pos_label)
        commands, logits = _commands_for(read, y_true, is_weighted), read.frame
        facts = replace(facts, notes=read.notes, commands=commands)
    trained = [] if train_labels is None else encode("train_labels", train_labels).names
    data = prepare(y_true, y_pred, logits, sample_weight, trained, units=units)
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
    units: Any = None,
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
    _check_rows(groups, sample_weight, X=X, y=y, units=units)
    inner, is_weighted = UnwrappedModel.of(model), sample_weight is not None
    if has_several_labels(y):
        return _audit_model_of_labels(model, X, y, train, groups, pos_label, sample_weight, units)
    predicted = np.asarray(model.predict(X))
    check_aligned(y_true=y, y_pred=predicted)
    features, notes = inner.features(X), list[str]()
    method = inner.scoring_method(features)
    logits = inner.logits(features, method)
    if logits is not None and (codes_in(y, inner.classes) < 0)[encode("y", y).codes >= 0].any():
        logits, notes = None, [Caution("y has a class that the model does not know.")]
    names = "y", "the model's output"
    data = prepare(y, predicted, logits, sample_weight, inner.classes, names, units)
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
    kind = _KINDS.get(method or "", "logits")
    scores = "X @ model.coef_.T + model.intercept_" if method == "coef_" else f"model.{method}(X)"
    facts = ModelFacts(
        **training,
        weighting=inner.weighting(),
        linear=inner.linear(X, features),
        notes=notes,
        commands=python_commands(scores, "y", kind, is_weighted),
        has_probabilities=hasattr(inner.classifier, "predict_proba"),
    )
    return run_audit(data, facts, groups, pos_label)


def _audit_model_of_labels(
    model: Any, X: Any, y: Any, train: Any, groups: Any, pos_label: Any, weight: Any, units: Any
) -> Audit:
    """Audit a multi-label model from its predictions and scores alone, without retraining it."""
    method = next((name for name in _KINDS if hasattr(model, name)), None)
    scores, expression = method and getattr(model, method)(X), f"model.{method}(X)"
    if isinstance(scores, list):  # scikit-learn's trees give both columns of each label
        scores = np.column_stack([each[:, -1] * (each.shape[1] > 1) for each in scores])
        expression = f"np.column_stack([p[:, -1] for p in {expression}])"
    kind = _KINDS.get(method or "")
    notes = ["With several labels a row, the model is not trained again."] * (train is not None)
    if train is not None and _same_rows(X, train[0]):
        notes.append(_NOT_HELD_OUT)
    commands = python_commands(expression, "y", kind, weight is not None)
    facts, rows = ModelFacts(notes=notes, commands=commands), (groups, pos_label, weight, units)
    return audit_labels(y, model.predict(X), scores, kind, facts, *rows)


def _commands_for(logits: LabeledLogits, y_true: Any, is_weighted: bool) -> dict[str, str]:
    """Write the `Correction.fit` call for each fix, so that it reads the scores as the audit did.

    A single score column that is not for the last class needs the labels recoded in the call.
    """
    scores, y, own = "scores", "y_true", logits.frame.columns[-1]
    if logits.is_top_label:
        scores = f"np.where(np.asarray(y_pred) == {own!r}, scores, 1 - np.asarray(scores))"
    labels = encode("y_true", y_true).names
    in_order = sorted(labels) if all(isinstance(label, str) for label in labels) else labels
    if logits.is_lone and own != in_order[-1]:
        y = f"np.asarray(y_true) == {own!r}"
    return python_commands(scores, y, logits.kind, is_weighted)


def _check_rows(groups: Any, sample_weight: Any, **columns: Any) -> None:
    named = {f"groups ({by})": column for by, column in columns_of(groups).items()}
    check_aligned(**columns, **named, sample_weight=sample_weight)


def _train_groups(train: tuple[Any, ...], X: Any, groups: Any) -> Any:
    """Return each training row's group (such as sex) for an audit, or None if it is unknown.

    That is `train[2]` if given; else, if `groups` are columns of `X`, those columns of `train[0]`.
    """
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
    """Turn a list of texts into an object array; NumPy's padded strings could take gigabytes."""
    is_text = isinstance(rows, list | tuple) and all(isinstance(row, str) for row in rows)
    return np.array(rows, object) if is_text else rows

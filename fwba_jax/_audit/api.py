"""The ways into an audit from Python, and the steps that every audit takes."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._audit.advice import advise
from fwba_jax._audit.causes import ModelFacts, explain, explain_labels
from fwba_jax._audit.data import AuditData, AuditInput, columns_of, prepare
from fwba_jax._audit.fixes import Command, try_fixes
from fwba_jax._audit.report import Audit
from fwba_jax._audit.verdict import add_amplification, measure
from fwba_jax._inputs.checks import Caution, Mistake
from fwba_jax._inputs.labels import check_aligned, encode, is_matrix
from fwba_jax._inputs.scores import Kind, unpack_scores

log = logging.getLogger(__name__)

_NOT_HELD_OUT = Caution(
    "The audited rows are the training rows. A model can look unbiased on rows that it has "
    "memorized, so audit rows that it has not seen."
)


def run_audit(
    data: AuditData,
    notes: Sequence[str] = (),
    command: Command | None = None,
    model: ModelFacts | None = None,
) -> Audit:
    """Measure the bias, name its cause, try the fixes, and recommend one.

    `notes` say what the caller assumed. Without a `command` to apply it, "match-groups" is not
    tried.
    """
    audit, retrained = replace(measure(data), notes=[*notes, *data.notes]), dict[str, Any]()
    if audit.multilabel:
        audit = explain_labels(audit, data)
    else:
        audit, retrained = explain(add_amplification(audit, data), data, model or ModelFacts())
    if audit.significant and not audit.cause:
        evidence = "Over all rows there is no clear bias; it is within the groups."
        audit = replace(audit, cause="unexplained", evidence=evidence)
    audit, trials = try_fixes(audit, data, retrained, command)
    return Audit(**vars(advise(audit, trials, command)))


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
    if is_matrix(y_true) and (predicted_groups is not None or train_labels is not None):
        raise Mistake("With several labels a row, leave out predicted_groups and train_labels.")
    given = AuditInput(
        y_true,
        y_pred,
        unpack_scores(scores),
        groups,
        pos_label,
        predicted_groups,
        sample_weight,
        train_labels,
        train_groups,
        units,
        kind,
        ("y_true", "the scores" if y_pred is None else "y_pred"),
    )
    data = prepare(given)
    return run_audit(data, command=partial(_write_call, data, "scores", "y_true"))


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
    # scikit-learn is slow to import.
    from fwba_jax._audit.user_model import UnwrappedModel, score_labels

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
    given = AuditInput(
        y,
        None,
        groups=groups,
        pos_label=pos_label,
        sample_weight=sample_weight,
        units=units,
        names=("y", f"the output of {type(model).__name__}"),
    )
    given.check_rows(X=X)
    notes: list[str] = []
    if train and _same_rows(X, train[0]):
        log.warning(_NOT_HELD_OUT)
        notes.append(_NOT_HELD_OUT)
    if is_matrix(y):
        if train:
            notes.append("With several labels a row, the model is not trained again.")
        scores, kind, expression = score_labels(model, X)
        data = prepare(replace(given, y_pred=model.predict(X), scores=scores, kind=kind))
        return run_audit(data, notes, partial(_write_call, data, expression, "y"))

    given, inner = replace(given, y_pred=np.asarray(model.predict(X))), UnwrappedModel.of(model)
    features = inner.features(X)
    logits, expression = inner.score(features)
    if logits and not set(encode("y", y).used()) <= set(inner.classes):
        logits = None
        notes.append(Caution("y has a class that the model does not know."))
    facts = inner.facts(X, features)
    if train:
        check_aligned(train_X=train[0], train_y=train[1])
        if unlabeled := pd.isna(np.asarray(train[1], object)).sum():
            raise Mistake(f"{unlabeled:,} training labels are missing; drop those rows.")
        given = replace(given, train_labels=train[1], train_groups=_train_groups(train, X, groups))
        facts = facts._replace(retrain=partial(inner.retrain, train, features))
    data = prepare(given, logits, inner.classes)
    return run_audit(data, notes, partial(_write_call, data, expression, "y"), facts)


def _write_call(data: AuditData, scores: str, y: str, by_group: bool, prior: Any) -> str:
    """Write the `Correction.fit` call of a fix, so that it reads the scores as the audit did.

    `scores` and `y` are Python expressions for the scores and the true labels.
    """
    reading = data.reading
    assert reading
    if reading.top_label:
        last = reading.classes[1]
        scores = f"np.where(np.asarray(y_pred) == {last!r}, scores, 1 - np.asarray(scores))"
    classes = (
        f", classes={reading.classes}" if reading.top_label or len(reading.columns) == 1 else ""
    )
    weight = "" if data.given.sample_weight is None else ", sample_weight=sample_weight"
    aims = ", groups=groups" * by_group + f", prior={prior}" * bool(prior)
    arguments = f'{scores}, y={y}{aims}{weight}, kind="{reading.kind}"{classes}'
    return f"correction = fwba_jax.Correction.fit({arguments})"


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
    # A list becomes an array of objects, since NumPy's padded strings could take gigabytes.
    a, b = (np.array(x, object) if isinstance(x, list | tuple) else x for x in (first, second))
    return first is second or np.array_equal(a, b)

"""From a model's scores, as a user gives them, to a logit for each class.

The audit, `Correction` and both commands read scores here, so they all read them alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import Caution, Mistake
from fwba_jax._inputs.class_names import match_columns, match_lone_column, select_classes
from fwba_jax._inputs.labels import Codes, codes_in, column_names, encode, is_matrix
from fwba_jax._inputs.score_kinds import read_scores
from fwba_jax._inputs.scores import Kind, Scores, as_columns, as_logits, as_table


class Clues(NamedTuple):
    """What a user has said about a model's scores, beside their columns' names.

    Attributes:
        kind: What the scores are.
        classes: The class of each column; or for one column, both classes with its own last.
        predicted: The model's predicted labels.
        positive: The class that one column scores, if nothing else says.
        in_order: Whether columns whose names mention no class may be taken in the classes' order.
        top_label, strict: As in `read_scores`.
    """

    kind: Kind | None = None
    classes: Sequence[Any] = ()
    predicted: Any = None
    positive: Any = None
    in_order: bool = False
    top_label: bool = False
    strict: bool = False


@dataclass(frozen=True)
class LabeledLogits:
    """A model's logits, with a column for each of `classes`, and how its scores were read.

    Attributes:
        values: A [row, class] matrix for each problem. There is one; or if `multilabel`, one of two
            columns for each of the labels `classes`.
        kind, columns: What the scores were, and their columns' names.
        top_label: Whether they were one column, the confidence in the predicted label.
        notes: What was assumed.
    """

    values: list[Scores]
    classes: list[Any]
    kind: Kind = "logits"
    columns: Sequence[str] = ()
    multilabel: bool = False
    top_label: bool = False
    notes: Sequence[str] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values[0].shape

    @property
    def cautions(self) -> list[str]:
        return [note for note in self.notes if isinstance(note, Caution)]

    @cached_property
    def best(self) -> Codes:
        """Each row's best class, or if `multilabel`, its 0 or 1 for each label; -1 if unscored."""
        found = [np.where(np.isfinite(each.max(1)), each.argmax(1), -1) for each in self.values]
        return np.column_stack(found) if self.multilabel else found[0]

    def check_complete(self) -> None:
        if bad := np.count_nonzero(self.best < 0):
            raise Mistake(f"In {bad:,} rows, scores are missing, or have no finite largest value.")


def read_logits(scores: Any, known: list[Any], clues: Clues, truth: Any = None) -> LabeledLogits:
    """Find the class of each column of scores, which must cover the `known` ones, and convert them.

    If the true or the predicted labels are a matrix, a row has several labels. The columns are then
    put in the order of the `known` ones.
    """
    table, classes, notes = as_table(scores, "scores"), known, list[str]()
    multilabel = is_matrix(truth) or is_matrix(clues.predicted)
    if multilabel:
        table = select_classes(table, known, "scores", notes, clues.classes)
    elif table.shape[1] > 1:
        in_order = clues.in_order or not column_names(table)
        classes = match_columns(table, known, "scores", notes, clues.classes, in_order)
    elif not clues.top_label:
        classes = lone_score_classes(table, known, clues, notes)
    logits = to_logits(table, classes, clues, multilabel, truth)
    if logits.top_label and not clues.top_label:  # so it scores neither class
        return read_logits(table, known, clues._replace(top_label=True), truth)
    return replace(logits, notes=[*notes, *logits.notes])


def lone_score_classes(
    table: pd.DataFrame, known: list[Any], clues: Clues, notes: list[str]
) -> list[Any]:
    """Order two classes so that the one which a lone column of scores is for comes last.

    If neither the user nor the column's name says, it is the one that is predicted where the score
    is high; else the positive one.
    """
    likely = clues.positive
    if clues.predicted is not None:
        score = as_columns(table, "scores")[:, 0].clip(-1e9, 1e9)
        rising = pd.Series(-score if clues.kind == "losses" else score)
        means = rising.groupby(codes_in(clues.predicted, known)).mean().reindex([0, 1])
        if means.notna().all():
            likely = known[int(means[0] <= means[1])]
    return match_lone_column(table, known, notes, clues.classes, likely)


def to_logits(
    table: pd.DataFrame, classes: list[Any], clues: Clues, multilabel: bool, truth: Any = None
) -> LabeledLogits:
    """Check the kind of scores whose columns are for these `classes`, and convert them."""
    values, kind, notes = read_scores(
        as_columns(table, "scores"),
        clues.kind,
        truth=code_labels(truth, classes),
        predicted=code_labels(clues.predicted, classes),
        multilabel=multilabel,
        classes=classes,
        top_label=clues.top_label,
        strict=clues.strict,
    )
    problems = values.T[..., None] if multilabel else [values]
    top_label = values.shape != table.shape
    names = classes if top_label else column_names(table) or classes[-table.shape[1] :]
    return LabeledLogits(
        [as_logits(each, kind) for each in problems],
        classes,
        kind,
        list(map(str, names)),
        multilabel,
        top_label,
        [*notes, f"The scores were read as {kind}."],
    )


def known_classes(y: Any, scores: Any) -> list[Any]:
    """List the classes of the true labels `y`, in the order that unnamed `scores` have them.

    That is scikit-learn's order, with capitals first. With several labels a row, they are the names
    of the columns of `y`, or else of `scores`.
    """
    if is_matrix(y):
        return column_names(y) or column_names(scores) or list(range(np.shape(y)[1]))
    coded = encode("y", y)
    # A category that no row has counts if it has a column.
    labels = coded.names if len(coded.names) == max(scores.shape[1], 2) else coded.used()
    return sorted(labels) if all(isinstance(label, str) for label in labels) else labels


def code_labels(labels: Any, classes: list[Any]) -> Any:
    """Code each row's label by its place in `classes`, with -1 for none. None stays None.

    Several labels a row become a matrix of 0, 1 and -1, with its columns in that order.
    """
    if not is_matrix(labels):
        return None if labels is None else codes_in(labels, classes)
    table = select_classes(as_table(labels, "labels"), classes, "labels", [])
    values = as_columns(table, "labels")
    if not np.isin(values[~np.isnan(values)], (0, 1)).all():
        raise Mistake(
            f"A matrix of labels must hold 0 or 1; got values from {np.nanmin(values):g} to "
            f"{np.nanmax(values):g}."
        )
    return np.nan_to_num(values, nan=-1).astype(int)

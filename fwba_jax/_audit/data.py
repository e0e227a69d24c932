"""Turn a user's labels, predictions, scores and groups into the codes that an audit works on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, repeat
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fwba_jax._correction.matching import FittingRows
from fwba_jax._inputs.checks import Caution, Mistake, listing
from fwba_jax._inputs.labels import (
    ByRow,
    Coded,
    Codes,
    aligned_weights,
    check_aligned,
    check_class_count,
    coded_groups,
    codes_in,
    effective_rows,
    encode,
    encode_pair,
    foreign_labels,
    is_matrix,
    sort_key,
    unit_codes,
)
from fwba_jax._inputs.logits import Clues, LabeledLogits, code_labels, known_classes, read_logits
from fwba_jax._inputs.scores import Kind, Scores, as_table, floor_of, floored
from fwba_jax.metrics._table import Predictions, unit_sums

_MOST_STRAYS = 0.25  # the share of predictions that may be none of the labels
_MOST_CLASSES_TO_CORRECT = 2000
_FEW_UNITS = 20
_MANY_GROUPS, _FEWEST_ROWS_EACH = 20, 10


@dataclass(frozen=True)
class AuditInput:
    """The arguments of `audit_predictions`, as the user gave them.

    `names` are what messages call the true and the predicted labels.
    """

    y_true: Any
    y_pred: Any
    scores: Any = None
    groups: Any = None
    pos_label: Any = None
    predicted_groups: Any = None
    sample_weight: Any = None
    train_labels: Any = None
    train_groups: Any = None
    units: Any = None
    kind: Kind | None = None
    names: tuple[str, str] = ("y_true", "y_pred")

    def check_rows(self, **others: Any) -> None:
        """Refuse columns whose lengths or pandas indexes differ, from each other or `others`."""
        check_aligned(
            **others,
            **{self.names[0]: self.y_true, self.names[1]: self.y_pred},
            **{f"groups ({by})": column for by, column in columns_of(self.groups).items()},
            scores=self.scores,
            predicted_groups=self.predicted_groups,
            sample_weight=self.sample_weight,
            units=self.units,
        )


@dataclass(frozen=True, kw_only=True)
class AuditedRows(Predictions):
    """The complete rows of a problem with one class a row, and their finite logits, if any.

    `keep` marks them among the rows that were given.
    """

    keep: np.ndarray
    scores: Scores | None

    @cached_property
    def prior(self) -> np.ndarray:
        return self.tally().share[0]

    @property
    def independent_rows(self) -> float:
        """The effective sample size, in which each unit counts as one row."""
        return effective_rows(unit_sums(self.weight, self.units))

    @property
    def can_correct(self) -> bool:
        return self.scores is not None and len(self.classes) <= _MOST_CLASSES_TO_CORRECT

    def for_fitting(self, groups: Coded | None = None) -> FittingRows:
        assert self.scores is not None
        own = groups and groups.subset(self.keep)
        return FittingRows(self.scores, self.truth, self.weight, self.units, own)

    def bias_of(self, predicted: Codes) -> np.ndarray:
        """Each class's bias if the predictions were `predicted`."""
        return replace(self, predicted=predicted, units=None).tally().bias[0]


class Grouping(NamedTuple):
    """The audited rows' groups by one attribute, such as sex; and any of the training rows."""

    by: str
    actual: Coded
    in_training: Coded | None
    is_binned: bool = False  # whether a column of numbers was cut into quartiles
    predicted: Coded | None = None

    @property
    def is_sparse(self) -> bool:
        """Whether the groups are too many and too small for their class shares to be estimated."""
        count = int(np.count_nonzero(np.bincount(self.actual.codes + 1)[1:]))
        return count > _MANY_GROUPS and len(self.actual.codes) < _FEWEST_ROWS_EACH * count


class AuditData(NamedTuple):
    """What an audit is given, checked and coded.

    Attributes:
        predictions: Every row, with -1 for a label or a prediction that cannot be used.
        problems: The complete rows. There is one problem, or with several labels a row, a problem
            of two classes for each label.
        keep: Marks the rows that are in some problem.
        groupings: One for each column of groups, and last, if there are several, their crossing.
        missing: How many rows lack a label, a prediction and so on.
    """

    given: AuditInput
    predictions: Predictions
    reading: LabeledLogits | None
    problems: list[AuditedRows]
    keep: np.ndarray
    groupings: list[Grouping]
    missing: dict[str, int]
    notes: list[str]


# The coded rows, and masks of what they lack.
_Encoded = tuple[Predictions, dict[str, np.ndarray]]


def prepare(
    given: AuditInput, logits: LabeledLogits | None = None, known: Sequence[Any] = ()
) -> AuditData:
    """Check and code an audit's input. Without `y_pred`, the best score gives the prediction.

    A caller may give `logits` in place of scores, and if it holds the model, its `known` classes.
    """
    given.check_rows()
    weight, logits = aligned_weights(given.sample_weight, given.y_true), logits or _read(given)
    notes = list(logits.notes if logits else ())
    if is_matrix(given.y_true):
        rows, absent = _encode_several_labels(given, weight, logits, notes)
        each_logits: Any = logits.values if logits else repeat(None)
    else:
        rows, absent = _encode_classes(given, weight, logits, known, notes)
        each_logits = [logits and _in_order_of(rows.classes, logits)]
    missing = {name: int(mask.sum(axis=0).min()) for name, mask in absent.items()}
    counted: Any = rows.counted.reshape(len(weight), -1)  # a column for each problem
    keep, has_rows = counted.any(axis=1), counted.any(axis=0)
    if not has_rows.all():
        scope = f" for the label {rows.classes[has_rows.argmin()]!r}" if rows.multilabel else ""
        counts = "".join(f" {n:,} have no {name}." for name, n in missing.items() if n)
        raise Mistake(f"No row has a label, a prediction and a weight above zero{scope}.{counts}")
    rows = replace(rows, weight=weight / weight[keep].mean(), units=unit_codes(given.units))
    problems = list(map(_keep_complete_rows, rows.split(), each_logits))
    if rows.units is not None:
        notes += _check_units(unit_sums(weight * keep, rows.units))
    if logits and not problems[0].can_correct:
        limit = f"With over {_MOST_CLASSES_TO_CORRECT:,} classes, the scores were not tried."
        notes.append(Caution(limit))
    groupings = _make_groupings(given, notes)
    if groupings:
        columns = {"group": groupings[-1].actual, "predicted_group": groupings[-1].predicted}
        missing |= {name: int((c.codes < 0).sum()) for name, c in columns.items() if c}
    return AuditData(given, rows, logits, problems, keep, groupings, missing, notes)


def _read(given: AuditInput) -> LabeledLogits | None:
    """Convert any scores to logits, and find the class of each column."""
    y_true, y_pred, scores = given.y_true, given.y_pred, given.scores
    is_several = is_matrix(y_true)
    if is_several and not all(is_matrix(each) for each in (y_pred, scores) if each is not None):
        raise Mistake(
            "The true labels are a matrix, which means several labels a row, so the predictions "
            "and scores need a column for each label too. If the rows are one-hot, give the class."
        )
    if scores is None:
        return None
    if not is_several and y_pred is not None:
        y_pred = encode(given.names[1], y_pred)
    table = as_table(scores, "scores")
    known = known_classes(y_true, table)
    last = max(known, key=sort_key, default=None)
    positive = last if given.pos_label is None else given.pos_label
    # Scores that agree with the predictions are in no doubt, even if the model is a bad one.
    truth = y_true if y_pred is None else None
    return read_logits(table, known, Clues(given.kind, (), y_pred, positive), truth)


def _keep_complete_rows(rows: Predictions, logits: Scores | None) -> AuditedRows:
    keep = rows.counted
    if logits is not None:
        logits = np.ascontiguousarray(logits if keep.all() else logits[keep])  # a copy may be large
        logits = floored(logits, floor_of(logits))
    return AuditedRows(**vars(rows.complete()), keep=keep, scores=logits)


def _check_units(sizes: np.ndarray) -> list[str]:
    """Refuse rows that are all of one unit, and give a caution if the units are few."""
    count, effective = np.count_nonzero(sizes), effective_rows(sizes / sizes.max())
    if count < 2:
        raise Mistake(
            "Every row is of the same unit, so the uncertainty cannot be estimated. A unit is "
            "something like a patient, of which there are many."
        )
    unequal = f", so unequal that they count as {effective:.0f}" if effective < 0.8 * count else ""
    caution = Caution(f"There are only {count:,} units{unequal}. Only a large bias can be seen.")
    return [caution] if effective < _FEW_UNITS else []


# One class a row.


def _encode_classes(
    given: AuditInput,
    weight: ByRow,
    logits: LabeledLogits | None,
    known: Sequence[Any],
    notes: list[str],
) -> _Encoded:
    """Code true and predicted classes alike, and leave out predictions that are no class."""
    true, y_pred = encode(given.names[0], given.y_true), given.y_pred
    check_class_count(given.names[0], true.names)
    unscored = np.zeros(len(weight), bool)
    if given.train_labels is not None:
        known = [*known, *encode("train_labels", given.train_labels).names]
    if logits:
        known, unscored = [*known, *logits.classes], logits.best < 0
        y_pred = Coded(logits.best, logits.classes) if y_pred is None else y_pred
    answers = encode(given.names[1], y_pred)
    classes = _list_classes(true.names, answers.names, known)
    truth, predicted = true.among(classes), answers.among(classes)
    rows = Predictions(classes, truth, np.where(unscored, -1, predicted), weight)

    answered = (truth >= 0) & (answers.codes >= 0) & ~unscored & (weight > 0)
    strays = answered & (predicted < 0)
    times = np.bincount(answers.codes[strays], minlength=1)
    # One answer that keeps coming, while a class never does, is that class under another name.
    is_renamed = len(true.names) == 2 and times.max() > 2 and set(true.names) - set(answers.names)
    if is_renamed or strays.sum() > _MOST_STRAYS * answered.sum():
        strangers = [answer for answer in answers.names if answer not in classes]
        raise foreign_labels(given.names, true.names, strangers)
    if strays.any():
        which = listing((answers.names[code] for code in np.flatnonzero(times)), 8)
        accuracy = np.average(rows.correct, weights=weight * answered)
        notes.append(
            Caution(
                f"Left out: {strays.sum():,} of {answered.sum():,} predictions, which are none of "
                f"the labels: {which}. Counted as errors, they make accuracy {accuracy:.1%}."
            )
        )
    absent = {"label": truth < 0, "prediction": (answers.codes < 0) | strays}
    if (unscored & (answers.codes >= 0)).any():
        absent["score"] = unscored
    return rows, absent


def _list_classes(true: list[Any], predicted: list[Any], known: Sequence[Any]) -> list[Any]:
    """List the classes: true labels, `known` ones, and predictions spelled like the true labels.

    So a class that these rows happen to lack still counts, while "I cannot say" is no class.
    """

    def style(label: Any) -> tuple[Any, ...]:
        if isinstance(label, Real):
            return (float(label).is_integer(),)
        return " " in str(label), str(label).islower(), str(label).isupper()

    seen, styles = set(true), set(map(style, true)) - {(False,)}
    likely = [label for label in predicted if len(true) != 2 and style(label) in styles]
    if len(seen.union(likely)) > 2 * len(seen):  # these are other labels altogether
        likely = []
    overlap = len(true) == 1 or seen & {*known, *predicted}
    return sorted(dict.fromkeys([*true, *known, *likely]), key=sort_key) if overlap else true


def _in_order_of(classes: list[Any], logits: LabeledLogits) -> Scores:
    """The logits with a column for each of `classes`; -inf for a class that has no scores."""
    if classes == logits.classes:
        return logits.values[0]
    places = codes_in(classes, logits.classes)
    values = logits.values[0].take(places, axis=1)
    values[:, places < 0] = -np.inf
    return values


# Several labels a row.


def _encode_several_labels(
    given: AuditInput, weight: ByRow, logits: LabeledLogits | None, notes: list[str]
) -> _Encoded:
    """Code matrices of 0 and 1. A missing entry drops its row for that label only."""
    names = logits.classes if logits else known_classes(given.y_true, given.y_pred)
    truth, predicted = code_labels(given.y_true, names), code_labels(given.y_pred, names)
    if logits:
        best = logits.best
        predicted = best if predicted is None else np.where(best < 0, -1, predicted)
    absent = {"label": truth < 0, "prediction": predicted < 0}
    lacking = absent["label"] | absent["prediction"]
    if cells := lacking[~lacking.all(axis=1)].sum():
        notes.append(Caution(f"Cells with no label or no prediction are left out: {cells:,}."))
    if len(truth) >= 20 and (truth.sum(axis=1) == 1).all():
        notes.append(
            Caution(
                "Every row has exactly one label, yet each label is audited alone. If they are "
                "classes that exclude each other, give one column of classes."
            )
        )
    return Predictions(names, truth, predicted, weight), absent


# Protected groups.


def columns_of(groups: Any) -> dict[str, Any]:
    """The group columns by name, from one column, or a data frame or mapping of several."""
    if isinstance(groups, pd.DataFrame | Mapping):
        return {str(name): groups[name] for name in groups}
    return {} if groups is None else {str(getattr(groups, "name", None) or "group"): groups}


def _make_groupings(given: AuditInput, notes: list[str]) -> list[Grouping]:
    """Group the rows by each column of groups, and by all of them crossed."""
    columns, trained = columns_of(given.groups), columns_of(given.train_groups)
    check_aligned(train_labels=given.train_labels, **{f"train {by}": trained[by] for by in trained})
    if given.predicted_groups is not None and len(columns) != 1:
        raise Mistake("predicted_groups needs the true groups too, as one column.")
    if trained and len(trained) != len(columns):
        raise Mistake(f"The training groups must have the same {len(columns)} columns as groups.")
    if trained.keys() != columns.keys():  # then they go by position
        trained = dict(zip(columns, trained.values(), strict=False))

    found = []
    for by, column in columns.items():
        in_training = encode(by, trained[by]) if trained else None
        grouping = Grouping(by if len(columns) > 1 else "group", encode(by, column), in_training)
        if not grouping.actual.names:
            raise Mistake(f"No row has a value of the group {by!r}. Name another column, or none.")
        if given.predicted_groups is not None:
            pair = encode_pair("groups", column, "predicted_groups", given.predicted_groups)
            grouping = grouping._replace(actual=pair[0], predicted=pair[1])
        elif _is_a_measurement(grouping):
            grouping = _cut_into_quartiles(grouping)
            notes.append(Caution(f"{by!r} looks like a measurement, so its groups are quartiles."))
        found.append(grouping)
    if len(found) > 1:
        _, actual, training, binned, _ = zip(*found, strict=True)
        crossed = _cross(actual), _cross(training) if trained else None
        found.append(Grouping(" & ".join(columns), *crossed, any(binned)))
    return found


def _is_a_measurement(grouping: Grouping) -> bool:
    names = grouping.actual.names
    if len(names) <= _MANY_GROUPS or not all(isinstance(name, Real) for name in names):
        return False
    return grouping.is_sparse or not all(float(name).is_integer() for name in names)


def _cut_into_quartiles(grouping: Grouping) -> Grouping:
    """Replace numeric groups by the audited rows' quartiles, in the training rows too."""

    def cut(column: Coded) -> Coded:
        return Coded(np.append(np.searchsorted(cuts, column.names), -1)[column.codes], names)

    codes, numbers = grouping.actual
    cuts = np.unique(np.quantile(np.take(numbers, codes[codes >= 0]), [0.25, 0.5, 0.75]))
    ends = [f"{each:.6g}" for each in cuts]
    if len(set(ends)) < len(cuts):  # times differ only in their late digits
        ends = cuts.tolist()
    names = [f"up to {ends[0]}", *(f"{a} to {b}" for a, b in pairwise(ends)), f"over {ends[-1]}"]
    training = grouping.in_training and cut(grouping.in_training)
    return Grouping(grouping.by, cut(grouping.actual), training, is_binned=True)


def _cross(columns: Sequence[Coded]) -> Coded:
    categories = (pd.Categorical.from_codes(c.codes, pd.Index(c.names, object)) for c in columns)
    return coded_groups(pd.DataFrame(dict(enumerate(categories))))

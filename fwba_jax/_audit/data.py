"""Turn users' labels, predictions and scores into integer codes, and drop incomplete rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool

from fwba_jax._audit.intervals import unit_sums
from fwba_jax._inputs.checks import Caution, Mistake
from fwba_jax._inputs.labels import (
    ByRow,
    Codes,
    as_weights,
    check_class_count,
    codes_in,
    effective_rows,
    encode,
    foreign_labels,
    sort_key,
    unit_codes,
)
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.scores import Scores, floor_of, floored

_MOST_STRAYS = 0.25  # the share of predictions that may be none of the labels
_FEW_UNITS = 20


class Unpredicted(NamedTuple):
    """The labeled rows that have no usable prediction: their indices, true classes and weights."""

    rows: Codes
    truth: Codes
    weight: ByRow


@dataclass(frozen=True)
class AuditData:
    """The audited rows. `truth` and `predicted` index `classes`, as do the columns of `scores`.

    `keep` marks these rows among those that were given, and `missing` counts what the others lack.
    `units` numbers the rows that belong together, such as one patient's.
    """

    classes: list[Any]
    truth: Codes
    predicted: Codes
    weight: ByRow
    units: Codes | None
    keep: Bool[np.ndarray, " given"]
    missing: dict[str, int]
    unpredicted: Unpredicted
    scores: Scores | None
    notes: list[str]

    @classmethod
    def from_given(
        cls,
        classes: list[Any],
        rows: tuple[Codes, Codes, ByRow, Codes | None],
        keep: np.ndarray,
        missing: dict[str, int],
        scores: Scores | None,
    ) -> Self:
        """Build an audit's data from the rows that the mask `keep` marks, with weights of mean 1.

        `rows` holds every row's true class, predicted class, weight and cluster ID.
        """
        truth, predicted, weight, units = rows
        if not keep.any():
            raise Mistake("No row has a label, a prediction and a weight above zero.")
        weight, units = weight / weight[keep].mean(), None if units is None else units[keep]
        unseen = np.flatnonzero(~keep & (truth >= 0) & (weight > 0))
        lacking, weight = Unpredicted(unseen, truth[unseen], weight[unseen]), weight[keep]
        kept, notes = (truth[keep], predicted[keep], weight, units), _few_units(weight, units)
        return cls(classes, *kept, keep, missing, lacking, scores, notes)

    @property
    def unit_count(self) -> int | None:
        return None if self.units is None else int(np.count_nonzero(np.bincount(self.units)))

    @property
    def independent_rows(self) -> float:
        """The effective sample size, counting each cluster of rows (such as a patient's) as one."""
        return effective_rows(unit_sums(self.weight, self.units))

    def units_of(self, rows: np.ndarray) -> Codes | None:
        return None if self.units is None else self.units[rows]

    @property
    def prior(self) -> np.ndarray:
        return self.shares(self.truth)

    def shares(self, codes: Codes, weight: np.ndarray | None = None) -> np.ndarray:
        weight = self.weight if weight is None else weight
        return np.bincount(codes, weight, len(self.classes)) / weight.sum()

    def biases(self, predicted: Codes, weight: np.ndarray | None = None) -> np.ndarray:
        """Each class's share of `predicted`, less its true share."""
        return self.shares(predicted, weight) - self.shares(self.truth, weight)

    def encode_each(self, predictions: Mapping[str, Any]) -> dict[str, Codes]:
        """Convert each named vector of predicted labels to class codes, for the kept rows only."""
        return {name: codes_in(said, self.classes)[self.keep] for name, said in predictions.items()}


def prepare(
    y_true: Any,
    y_pred: Any,
    logits: pd.DataFrame | None = None,
    sample_weight: Any = None,
    known_classes: Sequence[Any] = (),
    names: tuple[str, str] = ("y_true", "y_pred"),
    units: Any = None,
) -> AuditData:
    """Encode true and predicted labels as integers for an audit, and drop incomplete rows.

    Without `y_pred`, the class with the largest logit is the prediction.
    """
    truth = encode(names[0], y_true)
    check_class_count(names[0], truth.names)
    weight, scored = as_weights(sample_weight, len(truth.codes)), np.ones(len(truth.codes), bool)
    if logits is not None:
        values, known_classes = logits.to_numpy(), [*known_classes, *logits.columns]
        scored = np.isfinite(values.max(axis=1))
        if y_pred is None:
            y_pred = np.where(scored, np.array(logits.columns, object)[values.argmax(axis=1)], None)
    guess = encode(names[1], y_pred)
    absent = {"label": truth.codes < 0, "prediction": guess.codes < 0}
    if (~scored & ~absent["prediction"]).any():
        absent["score"] = ~scored
    keep, missing = complete_rows(absent)
    keep &= weight > 0

    classes = _classes(truth.names, guess.names, known_classes)
    said, notes = codes_in(y_pred, classes), list[str]()
    strays = keep & (said < 0)
    # One answer that keeps coming, while a class never does, is that class under another name.
    unused = set(truth.names) - set(guess.names)
    repeated = np.bincount(guess.codes[strays], minlength=1).max() > 2
    too_many = strays.sum() > _MOST_STRAYS * keep.sum()
    if (unused and repeated and len(truth.names) == 2) or too_many:
        raise foreign_labels(names, truth.names, [n for n in guess.names if n not in classes])
    true = codes_in(y_true, classes)
    if strays.any():
        answers = [guess.names[code] for code in np.unique(guess.codes[strays])]
        right = np.average(true[keep] == said[keep], weights=weight[keep])
        notes.append(
            Caution(
                f"Left out: {strays.sum():,} of {keep.sum():,} predictions, which are none of the "
                f"labels: {listing(answers, 8)}. Counted as errors, they make accuracy {right:.1%}."
            )
        )
        keep, missing["prediction"] = keep & ~strays, missing["prediction"] + int(strays.sum())
    scores = None if logits is None else _scores_by_code(logits, classes, true[keep], keep)
    rows = true, said, weight, unit_codes(units)
    data = AuditData.from_given(classes, rows, keep, missing, scores)
    return replace(data, notes=notes + data.notes)


def _few_units(weight: ByRow, units: Codes | None) -> list[str]:
    """Warn if the rows fall into few independent clusters (such as patients); refuse just one."""
    sizes = unit_sums(weight, units)
    if units is None or (effective := effective_rows(sizes)) >= _FEW_UNITS:
        return []
    if (count := np.count_nonzero(sizes)) < 2:
        raise Mistake(
            "Every row is of the same unit, so nothing shows how much chance varies. A unit is "
            "something like a patient, of which there are many."
        )
    unequal = f", so unequal that they count as {effective:.0f}" * bool(effective < 0.8 * count)
    return [Caution(f"There are only {count:,} units{unequal}. Only a large bias can be seen.")]


def complete_rows(
    absent: Mapping[str, np.ndarray], scope: str = ""
) -> tuple[np.ndarray, dict[str, int]]:
    """Return a mask of the rows that no mask in `absent` marks, and a count for each mask."""
    keep = ~np.any(list(absent.values()), axis=0)
    missing = {name: int(rows.sum()) for name, rows in absent.items()}
    if not keep.any():
        counts = ", ".join(f"{count:,} have no {name}" for name, count in missing.items() if count)
        raise Mistake(f"No row is complete{scope}: {counts}.")
    return keep, missing


def _classes(true: list[Any], predicted: list[Any], known: Sequence[Any]) -> list[Any]:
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
    extra = {label: None for label in (*known, *likely) if label not in seen}
    overlap = len(true) == 1 or seen & {*known, *predicted}
    return sorted([*true, *extra], key=sort_key) if overlap else true


def _scores_by_code(logits: pd.DataFrame, classes: list[Any], truth: Codes, keep: Any) -> Scores:
    """Select the `keep` rows of `logits`, order the columns as `classes`, and make -inf finite."""
    places = codes_in(np.array(classes, object), logits.columns.tolist())
    if unscored := [classes[code] for code in np.unique(truth) if places[code] < 0]:
        raise Mistake(
            f"There are no scores for the class {listing(unscored, 10)}; they are for "
            f"{listing(logits.columns, 10)}."
        )
    scores = logits.to_numpy()
    if not (keep.all() and np.array_equal(places, range(scores.shape[1]))):  # a copy may be large
        scores = scores[np.ix_(keep, places)]
        scores[:, places < 0] = -np.inf
    return floored(np.ascontiguousarray(scores), floor_of(scores))

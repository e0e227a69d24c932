"""What is audited: users' labels, predictions and scores as codes, on the rows that have them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import (
    check_aligned,
    check_class_count,
    codes_in,
    encode,
    foreign_labels,
    sort_key,
)
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.notes import Caution
from fwba_jax._inputs.scores import Scores, as_columns, as_logits, floor_of, kind_of
from fwba_jax._inputs.weights import as_weights

Codes = Int[np.ndarray, " n"]

_MOST_STRAYS = 0.25


@dataclass(frozen=True)
class Case:
    """`keep` marks these rows among those given. Codes index `classes`; `scores` are finite."""

    classes: list[Any]
    truth: Codes
    guess: Codes
    weight: Float[np.ndarray, " n"]
    keep: Bool[np.ndarray, " given"]
    missing: dict[str, int]
    scores: Scores | None = None
    notes: list[str] = field(default_factory=list)

    def coded(self, labels: Any) -> Codes:
        """Other labels for the given rows, as codes for the kept ones."""
        return codes_in(labels, self.classes)[self.keep]

    def shares(
        self, codes: Codes, weight: np.ndarray | None = None
    ) -> Float[np.ndarray, " classes"]:
        weight = self.weight if weight is None else weight
        return np.bincount(codes, weight, len(self.classes)) / weight.sum()

    def biases(
        self, codes: Codes, weight: np.ndarray | None = None
    ) -> Float[np.ndarray, " classes"]:
        return self.shares(codes, weight) - self.shares(self.truth, weight)


def logits_by_label(scores: Any, y_true: Any, y_pred: Any, pos_label: Any) -> pd.DataFrame:
    """Scores as a user gives them, with a column for each class, which is named by its label."""
    values, classes = as_columns(scores, "scores"), encode("y_true", y_true).names
    if (
        values.shape[1] > 1
        and isinstance(scores, pd.DataFrame)
        and not isinstance(scores.columns, pd.RangeIndex)
    ):
        classes = scores.columns.tolist()
    elif len(classes) != max(values.shape[1], 2):
        raise Mistake(
            f"scores must have a column for each of the classes {listing(classes, 10)}, in that "
            f"order; got {values.shape[1]:,}. Or pass a data frame whose columns are the labels."
        )
    kind = kind_of(values)
    logits = as_logits(values, kind)
    if values.shape[1] == 1:
        flipped = pos_label is not None and pos_label == classes[0]
        said = None if y_pred is None else codes_in(y_pred, classes)
        if said is not None and {0, 1} <= set(np.unique(said[~np.isnan(values[:, 0])]).tolist()):
            low, high = (np.nanmean(np.clip(values[said == code], -1e9, 1e9)) for code in (0, 1))
            flipped = low > high
        elif y_pred is None and kind == "logits" and np.nanmin(values) * np.nanmax(values) >= 0:
            raise Mistake(
                "The scores are not probabilities, and all have one sign, so their threshold is "
                "not known. Give the predicted labels too."
            )
        classes = classes[::-1] if flipped else classes
    return pd.DataFrame(logits, columns=pd.Index(classes, dtype=object), copy=False)


def prepare(
    y_true: Any,
    y_pred: Any,
    *,
    logits: pd.DataFrame | None = None,
    sample_weight: Any = None,
    known_classes: Sequence[Any] = (),
    names: tuple[str, str] = ("y_true", "y_pred"),
) -> Case:
    """Without `y_pred`, the prediction is the class of the largest logit."""
    check_aligned(y_true=y_true, y_pred=y_pred)
    truth = encode(names[0], y_true)
    check_class_count(names[0], truth.names)
    weight, scored = as_weights(sample_weight, len(truth.codes)), np.ones(len(truth.codes), bool)
    if logits is not None:
        check_aligned(y_true=truth.codes, scores=logits)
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
    renamed = (
        unused and len(truth.names) == 2 and np.bincount(guess.codes[strays], minlength=1).max() > 2
    )
    if renamed or strays.sum() > _MOST_STRAYS * keep.sum():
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
    scores = None if logits is None else _in_order(logits, classes, true[keep], keep)
    weight = weight[keep] / weight[keep].mean() if keep.any() else weight[keep]
    return Case(classes, true[keep], said[keep], weight, keep, missing, scores, notes)


def complete_rows(absent: Mapping[str, np.ndarray]) -> tuple[np.ndarray, dict[str, int]]:
    """Which rows lack nothing, and how many lack each thing."""
    keep = ~np.any(list(absent.values()), axis=0)
    missing = {name: int(rows.sum()) for name, rows in absent.items()}
    if not keep.any():
        counts = ", ".join(f"{count:,} have no {name}" for name, count in missing.items() if count)
        raise Mistake(f"No row is complete: {counts}.")
    return keep, missing


def _classes(true: list[Any], predicted: list[Any], known: Sequence[Any]) -> list[Any]:
    """The true labels, and any classes that the rows lack: those known, or that look alike."""

    def look(label: Any) -> tuple[Any, ...]:
        if isinstance(label, Real):
            return (float(label).is_integer(),)
        return " " in str(label), str(label).islower(), str(label).isupper()

    seen, looks = set(true), set(map(look, true)) - {(False,)}
    likely = [label for label in predicted if len(true) != 2 and look(label) in looks]
    if len(seen.union(likely)) > 2 * len(seen):  # these are other labels altogether
        likely = []
    extra = {label: None for label in (*known, *likely) if label not in seen}
    return (
        sorted([*true, *extra], key=sort_key)
        if len(true) == 1 or seen & {*known, *predicted}
        else true
    )


def _in_order(logits: pd.DataFrame, classes: list[Any], truth: Codes, keep: np.ndarray) -> Scores:
    places = codes_in(np.array(classes, object), logits.columns.tolist())
    if unscored := [classes[code] for code in np.unique(truth) if places[code] < 0]:
        raise Mistake(
            f"There are no scores for the class {listing(unscored, 10)}; they are for "
            f"{listing(logits.columns, 10)}."
        )
    scores = logits.to_numpy()[np.ix_(keep, places)]
    scores[:, places < 0] = -np.inf
    return np.maximum(scores, floor_of(scores), out=scores)

"""Turn users' labels, predictions and scores into integer codes, and drop incomplete rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import check_class_count, codes_in, encode, foreign_labels, sort_key
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.notes import Caution
from fwba_jax._inputs.scores import Codes, Scores, as_columns, as_logits, floor_of, kind_of
from fwba_jax._inputs.weights import ByRow, as_weights

_MOST_STRAYS = 0.25  # the share of predictions that may be none of the labels


@dataclass(frozen=True)
class AuditData:
    """The audited rows. `truth` and `predicted` index `classes`, as do the columns of `scores`.

    `keep` marks these rows among those that were given, and `missing` counts what the rest lack.
    """

    classes: list[Any]
    truth: Codes
    predicted: Codes
    weight: ByRow
    keep: Bool[np.ndarray, " given"]
    missing: dict[str, int]
    scores: Scores | None
    notes: list[str]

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
        """Other models' labels for all the given rows, as codes for the kept rows."""
        return {name: codes_in(said, self.classes)[self.keep] for name, said in predictions.items()}


def logits_by_label(scores: Any, y_true: Any, y_pred: Any, pos_label: Any) -> pd.DataFrame:
    """A user's scores as logits, in a data frame whose columns are the class labels."""
    values, classes = as_columns(scores, "scores"), encode("y_true", y_true).names
    is_named = isinstance(scores, pd.DataFrame) and not isinstance(scores.columns, pd.RangeIndex)
    if is_named and values.shape[1] > 1:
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
    logits: pd.DataFrame | None = None,
    sample_weight: Any = None,
    known_classes: Sequence[Any] = (),
    names: tuple[str, str] = ("y_true", "y_pred"),
) -> AuditData:
    """Code the complete rows. Without `y_pred`, the largest logit is the prediction."""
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
    weight = weight[keep] / weight[keep].mean() if keep.any() else weight[keep]
    return AuditData(classes, true[keep], said[keep], weight, keep, missing, scores, notes)


def complete_rows(absent: Mapping[str, np.ndarray]) -> tuple[np.ndarray, dict[str, int]]:
    """From masks of what each row lacks: the rows that lack nothing, and each mask's count."""
    keep = ~np.any(list(absent.values()), axis=0)
    missing = {name: int(rows.sum()) for name, rows in absent.items()}
    if not keep.any():
        counts = ", ".join(f"{count:,} have no {name}" for name, count in missing.items() if count)
        raise Mistake(f"No row is complete: {counts}.")
    return keep, missing


def _classes(true: list[Any], predicted: list[Any], known: Sequence[Any]) -> list[Any]:
    """The true labels, the model's `known` classes, and predictions spelled in the labels' style.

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
    """The kept rows' logits in the order of `classes`, with zero probabilities made finite."""
    places = codes_in(np.array(classes, object), logits.columns.tolist())
    if unscored := [classes[code] for code in np.unique(truth) if places[code] < 0]:
        raise Mistake(
            f"There are no scores for the class {listing(unscored, 10)}; they are for "
            f"{listing(logits.columns, 10)}."
        )
    scores = logits.to_numpy()[np.ix_(keep, places)]
    scores[:, places < 0] = -np.inf
    return np.maximum(scores, floor_of(scores), out=scores)

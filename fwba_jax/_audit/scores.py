"""Match a user's score columns to the classes, and turn them into logits."""

from typing import Any, NamedTuple

import pandas as pd

from fwba_jax._correction.arguments import column_names
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import codes_in, encode
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.score_kinds import read_scores
from fwba_jax._inputs.scores import Kind, as_columns, as_logits, class_of_high_scores


class LabeledLogits(NamedTuple):
    """Logits whose columns are named by their classes, and what was assumed in reading them."""

    frame: pd.DataFrame
    kind: Kind
    notes: list[str]
    is_lone: bool  # whether the user gave one column, which is the last of the two here
    is_top_label: bool


def logits_by_label(
    scores: Any, y_true: Any, y_pred: Any, kind: Kind | None, likely: Any = None, named: Any = None
) -> LabeledLogits:
    """Convert probabilities, logits or losses to logits, with each column named by its class.

    A lone column is the score of the class `named`; else of the class whose predictions it is
    highest for; else of the `likely` class, or the one that sorts last.
    """
    values, classes = as_columns(scores, "scores"), encode("y_true", y_true).names
    if values.shape[1] > 1 and (columns := column_names(scores)):
        classes = columns
    elif len(classes) != max(values.shape[1], 2):
        raise Mistake(
            f"scores must have a column for each of the classes {listing(classes, 10)}, in that "
            f"order; got {values.shape[1]:,}. Or pass a data frame whose columns are the labels."
        )
    if values.shape[1] == 1:
        if named is None and y_pred is not None:
            rising = -values if kind == "losses" else values
            named = class_of_high_scores(rising[:, 0], codes_in(y_pred, classes), classes)
        classes = classes[::-1] if (likely if named is None else named) == classes[0] else classes
    # Scores that agree with the predictions are in no doubt, even if the model is a bad one.
    role, labels = ("truth", y_true) if y_pred is None else ("predicted", y_pred)
    reading = read_scores(values, kind, **{role: codes_in(labels, classes)})  # type: ignore[arg-type]
    logits = as_logits(reading.values, reading.kind)
    frame = pd.DataFrame(logits, columns=pd.Index(classes, dtype=object), copy=False)
    notes = [*reading.notes, f"The scores were read as {reading.kind}."]
    return LabeledLogits(frame, reading.kind, notes, values.shape[1] == 1, reading.top_label)

"""What `fwba audit` takes from its files: labels, predictions, scores, groups and weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import class_code, encode
from fwba_jax._inputs.weights import as_weights
from fwba_jax._io.labels import match_label, read_labels
from fwba_jax._io.options import Columns
from fwba_jax._io.scores import class_in_name, classes_of, numbers
from fwba_jax._io.table import Table, column_name, read_table


@dataclass
class Inputs:
    """The columns that the user named, as labels and numbers.

    `table.notes` lists what was assumed in reading them. `scores` has a column for each class,
    named by its label; or one column, whose class is `score_of` if its name or a flag says so.
    """

    asked: Columns
    table: Table
    target: str
    y: np.ndarray
    predictions: dict[str, np.ndarray]
    groups: dict[str, np.ndarray] | None = None
    positive: Any = None
    scores: pd.DataFrame | None = None
    score_of: Any = None
    weight: np.ndarray | None = None
    train_labels: np.ndarray | None = None
    train_groups: dict[str, np.ndarray] | None = None


def read_inputs(path: Path, asked: Columns) -> Inputs:
    weights = () if asked.weights is None else (asked.weights,)
    given = (asked.target,), asked.predictions, asked.scores, asked.group, weights
    only = bool(asked.predictions or asked.scores)
    if asked.train and not only:
        raise Mistake("--train goes with --predictions or --scores.")
    if asked.scores and len(asked.predictions) > 1:
        raise Mistake("--scores are of one model, so give at most one column of --predictions.")
    table = read_table(path, asked, [name for names in given for name in names], only=only)
    (target,), predictions, scores, groups, weighs = (
        list(dict.fromkeys(column_name(name, list(table.columns)) for name in names))
        for names in given
    )
    if target in (*predictions, *scores, *groups, *weighs):
        raise Mistake(f"--target is {target!r}; the other flags must name other columns.")
    trained = asked.train and read_table(asked.train, asked, [target, *groups], only=True)

    def shared(name: str, *others: str) -> list[Any]:
        """These columns' labels; and last, the first one's in the training rows."""
        columns = {each: table.columns[each] for each in (name, *others)}
        if trained:
            own = trained.columns[column_name(name, list(trained.columns))]
            columns[f"{name} of {asked.train}"] = own
        return read_labels(columns, asked, table.notes) + [None] * (not trained)

    y, *predicted, train_labels = shared(target, *predictions)
    inputs = Inputs(asked, table, target, y, dict(zip(predictions, predicted, strict=True)))
    inputs.train_labels = train_labels
    if groups:
        pairs = {name: shared(name) for name in groups}
        inputs.groups = {name: pair[0] for name, pair in pairs.items()}
        inputs.train_groups = {name: pair[1] for name, pair in pairs.items()} if trained else None
    classes = encode("the target", y).names
    if asked.positive is not None:
        inputs.positive = classes[class_code(match_label(asked.positive, classes), classes)]
    if weighs:
        weight = numbers(table, weighs, asked)[:, 0]
        inputs.weight = as_weights(weight, len(y), f"The column {weighs[0]!r}")
    if len(scores) > 1:
        labeled = pd.Index(classes_of(scores, asked.classes, classes), dtype=object)
        inputs.scores = pd.DataFrame(numbers(table, scores, asked), columns=labeled)
    elif scores:
        inputs.scores = pd.DataFrame(numbers(table, scores, asked), columns=scores)
        if len(classes) != 2:
            raise Mistake(f"--scores needs a column for each of the {len(classes):,} classes.")
        inputs.score_of = class_in_name(scores[0], asked.classes, classes)
    return inputs

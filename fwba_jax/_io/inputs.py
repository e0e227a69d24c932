"""What the commands take from a file: labels, predictions, scores, groups and weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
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
    target: str = ""
    y: Any = None
    predictions: dict[str, np.ndarray] = field(default_factory=dict)
    groups: dict[str, np.ndarray] | None = None
    positive: Any = None
    scores: pd.DataFrame | None = None
    score_of: Any = None
    weight: np.ndarray | None = None
    train_labels: np.ndarray | None = None
    train_groups: dict[str, np.ndarray] | None = None


def read_inputs(
    path: Path, asked: Columns, *, whole: bool = False, classes: Sequence[Any] = ()
) -> Inputs:
    """Read the `asked` columns, or the `whole` table. `classes` are for a file with no target."""
    target, weights = ([name] if name else [] for name in (asked.target, asked.weights))
    given = target, asked.predictions, asked.scores, asked.group, weights
    trains = not (asked.predictions or asked.scores)
    if asked.train and trains:
        raise Mistake("--train goes with --predictions or --scores.")
    if asked.scores and len(asked.predictions) > 1:
        raise Mistake("--scores are of one model, so give at most one column of --predictions.")
    table = read_table(path, asked, list(chain(*given)), only=not (trains or whole))
    target, predictions, scores, groups, weights = (
        list(dict.fromkeys(column_name(name, list(table.columns)) for name in names))
        for names in given
    )
    if set(target) & {*predictions, *scores, *groups, *weights}:
        raise Mistake(f"--target is {target[0]!r}; the other flags must name other columns.")
    trained = asked.train and read_table(asked.train, asked, [*target, *groups], only=True)

    def shared(name: str, *others: str) -> list[Any]:
        """These columns' labels, spelled alike; then the first one's in --train, or None."""
        columns = {each: table.columns[each] for each in (name, *others)}
        if trained:
            own = trained.columns[column_name(name, list(trained.columns))]
            columns[f"{name} of {asked.train}"] = own
        return read_labels(columns, asked, table.notes) + [None] * (not trained)

    inputs = Inputs(asked, table, "".join(target))
    if target:
        inputs.y, *predicted, inputs.train_labels = shared(*target, *predictions)
        inputs.predictions = dict(zip(predictions, predicted, strict=True))
        classes = encode("the target", inputs.y).names
    if groups:
        pairs = {name: shared(name) for name in groups}
        inputs.groups = {name: pair[0] for name, pair in pairs.items()}
        inputs.train_groups = {name: pair[1] for name, pair in pairs.items()} if trained else None
    if asked.positive is not None:
        inputs.positive = classes[class_code(match_label(asked.positive, classes), classes)]
    if weights:
        weight = numbers(table, weights, asked)[:, 0]
        inputs.weight = as_weights(weight, len(weight), f"The column {weights[0]!r}")
    if scores:
        labeled = scores if len(scores) == 1 else classes_of(scores, asked.classes, classes)
        inputs.scores = pd.DataFrame(numbers(table, scores, asked), None, pd.Index(labeled, object))
    if len(scores) == 1 and not whole:
        if len(classes) != 2:
            raise Mistake(f"--scores needs a column for each of the {len(classes):,} classes.")
        inputs.score_of = class_in_name(scores[0], asked.classes, classes)
    return inputs

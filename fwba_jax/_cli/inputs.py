"""What `fwba audit` takes from its files: labels, predictions, scores, groups and weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._audit.case import logits_by_label
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import class_code, encode
from fwba_jax._inputs.weights import as_weights
from fwba_jax._io.labels import meant, read_labels
from fwba_jax._io.scores import class_in_name, classes_of, numbers
from fwba_jax._io.table import Layout, Table, column_name, read_table


@dataclass(frozen=True, kw_only=True)
class Columns(Layout):
    target: str
    """The column of true labels."""
    positive: str | None = None
    """The class that signed figures refer to; by default the one that sorts last."""
    predictions: tuple[str, ...] = ()
    """The column of labels that your model predicted, for rows that it was not trained on. Several
    are compared in pairs."""
    scores: tuple[str, ...] = ()
    """Its probabilities or logits: a column for each class, or one for two classes."""
    classes: tuple[str, ...] = ()
    """The class of each score column, if their names do not say."""
    group: tuple[str, ...] = ()
    """Columns of groups to compare, such as sex. Several are audited each, and crossed."""
    weights: str | None = None
    """A column that says how many cases each row stands for, as in a survey."""
    train: Path | None = None
    """A file of the training rows, with the same target and group columns."""


@dataclass
class Inputs:
    """`table.notes` has all that was assumed in reading them."""

    table: Table
    target: str
    y: np.ndarray
    predictions: dict[str, np.ndarray]
    groups: dict[str, np.ndarray] | None = None
    positive: Any = None
    logits: pd.DataFrame | None = None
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
    inputs = Inputs(table, target, y, dict(zip(predictions, predicted, strict=True)))
    inputs.train_labels = train_labels
    if groups:
        pairs = {name: shared(name) for name in groups}
        inputs.groups = {name: pair[0] for name, pair in pairs.items()}
        inputs.train_groups = {name: pair[1] for name, pair in pairs.items()} if trained else None
    classes = encode("the target", y).names
    if asked.positive is not None:
        inputs.positive = classes[class_code(meant(asked.positive, classes), classes)]
    if weighs:
        weight = numbers(table, weighs, asked)[:, 0]
        inputs.weight = as_weights(weight, len(y), f"The column {weighs[0]!r}")
    if scores:
        inputs.logits = _logits(inputs, scores, classes, asked)
    return inputs


def _logits(inputs: Inputs, names: list[str], classes: list[Any], asked: Columns) -> pd.DataFrame:
    values = numbers(inputs.table, names, asked)
    predicted = next(iter(inputs.predictions.values()), None)
    if len(names) > 1:
        labeled = pd.Index(classes_of(names, asked.classes, classes), dtype=object)
        return logits_by_label(pd.DataFrame(values, columns=labeled), inputs.y, predicted, None)
    if len(classes) != 2:
        raise Mistake(f"--scores needs a column for each of the {len(classes):,} classes.")
    own = class_in_name(names[0], asked.classes, classes)
    logits = logits_by_label(values, inputs.y, predicted, inputs.positive if own is None else own)
    inputs.table.notes.append(f"{names[0]!r} was read as the score of {logits.columns[1]!r}.")
    return logits

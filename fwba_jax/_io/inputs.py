"""What the commands take from a file: labels, predictions, scores, groups, weights and units."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import as_weights, encode, unit_codes
from fwba_jax._io.cells import to_numpy
from fwba_jax._io.chosen import Chosen, as_typed, read_chosen
from fwba_jax._io.labels import label_key, labels, read_labels
from fwba_jax._io.multilabel import in_label_order, indicators, label_names
from fwba_jax._io.options import MISSING, Columns
from fwba_jax._io.readers import read_table
from fwba_jax._io.scores import (
    ScoreColumns,
    numbers,
    score_columns,
    without_common_words,
)
from fwba_jax._io.table import Others, Table, column_name

_WORDS_THAT_MARK_MISSING = ("NA", "N/A", "null")


@dataclass
class Inputs:
    """The columns that the user named, as labels and numbers. `table.notes` has what was assumed.

    Attributes:
        chosen: For each flag, the columns that it names.
        y, predictions: Labels; or with --targets, frames of 0, 1 and NaN with a column a label.
        raw_scores: The scores under the names that they have in the file.
        scores: The same, with each column named by its class, in the order of `score_names`. A
            lone column keeps its name, and its class is `score_of` if that name or a flag says so.
        other_reading: The labels and predictions if its `marker`, such as NA, is not missing
            but a label.
        fix_command: The words of a `fwba fix` that reads the file in the same way.
    """

    asked: Columns
    table: Table
    chosen: Chosen = field(default_factory=dict)
    target: str = ""
    y: Any = None
    predictions: dict[str, Any] = field(default_factory=dict)
    raw_scores: ScoreColumns | None = None
    scores: pd.DataFrame | None = None
    score_names: list[str] = field(default_factory=list)
    score_of: Any = None
    positive: Any = None
    groups: dict[str, np.ndarray] | None = None
    weight: np.ndarray | None = None
    units: np.ndarray | None = None
    train_labels: np.ndarray | None = None
    train_groups: dict[str, np.ndarray] | None = None
    other_reading: "Inputs | None" = None
    marker: str = ""
    fix_command: list[str] = field(default_factory=list)

    @property
    def kind(self) -> Any:
        return self.asked.kind

    @property
    def typed_groups(self) -> list[str]:
        """The group columns' names or .npy paths, to put after --group in a suggested command."""
        return as_typed(self.chosen["group"], self.asked.group)

    @property
    def classes(self) -> list[Any]:
        """The true labels, sorted; or without a target, the predicted ones."""
        if isinstance(self.y, pd.DataFrame):
            return self.y.columns.tolist()
        found: Any = next(iter(self.predictions.values()), []) if self.y is None else self.y
        return encode("the target", found).names


def read_columns(path: Path, asked: Columns, others: Others) -> Inputs:
    """Load from a table file the labels, predictions, scores, groups and weights `asked` for.

    The score columns are left for `name_scores` to match to classes.
    """
    table, chosen = read_chosen(path, asked, others)
    inputs = Inputs(asked, table, chosen, "".join(chosen["target"]))
    if chosen["scores"]:
        inputs.raw_scores = score_columns(table, chosen["scores"], asked)
    needed = [*chosen["target"], *chosen["group"]]
    trained = read_table(asked.train, asked, needed, "skip") if asked.train else None
    if asked.targets:
        _read_several_labels(inputs)
    else:
        _read_labels(inputs, trained)
    if chosen["group"]:
        pairs = {name: _spelled_alike(inputs, [name], trained, asked) for name in chosen["group"]}
        inputs.groups = {name: pair[0] for name, pair in pairs.items()}
        inputs.train_groups = {name: pair[1] for name, pair in pairs.items()} if trained else None
    for name in chosen["weights"]:
        weight = numbers(table, [name], asked)[:, 0]
        inputs.weight = as_weights(weight, len(weight), f"The column {name!r}")
    for name in chosen["unit"]:
        (ids,) = labels(to_numpy(table.columns[name]), missing=asked.missing, exact=True)
        inputs.units = unit_codes(ids)
        if alone := np.count_nonzero(pd.isna(ids)):
            table.notes.append(f"Rows with no {name!r} each count as a unit: {alone:,}.")
    return inputs


def _read_labels(inputs: Inputs, trained: Table | None) -> None:
    asked, predictions = inputs.asked, list(inputs.chosen["predictions"])
    if inputs.raw_scores and len(predictions) > 1:
        raise Mistake("--scores are of one model, so give at most one column of --predictions.")
    if not (names := [*inputs.chosen["target"], *predictions]):
        return
    if asked.missing == MISSING and inputs.raw_scores:  # a class that has scores is not missing
        scored = set(map(label_key, without_common_words(inputs.raw_scores.stems)))
        asked = replace(asked, missing=tuple(m for m in MISSING if label_key(m) not in scored))

    def read(into: Inputs, layout: Columns) -> None:
        *found, into.train_labels = _spelled_alike(into, names, trained, layout)
        into.y = found.pop(0) if into.target else None
        into.predictions = dict(zip(predictions, found, strict=True))

    read(inputs, asked)
    if inputs.target and not inputs.classes:
        raise Mistake(f"The column {inputs.target!r} has no labels.")
    if inputs.target and asked.missing == MISSING and (marker := _doubtful_marker(inputs)):
        silent = replace(inputs.table, notes=[])
        inputs.other_reading = replace(inputs, table=silent, marker=marker)
        kept = tuple(each for each in MISSING if label_key(each) != label_key(marker))
        read(inputs.other_reading, replace(asked, missing=kept))


def _doubtful_marker(inputs: Inputs) -> str:
    """Return a value such as NA that was read as missing but may be a real text label; else ""."""
    if not any(isinstance(label, str) for label in inputs.classes):
        return ""
    dropped = pd.unique(to_numpy(inputs.table.columns[inputs.target])[pd.isna(inputs.y)])
    words = set(map(label_key, _WORDS_THAT_MARK_MISSING))
    return next((t.strip() for t in dropped if isinstance(t, str) and label_key(t) in words), "")


def _spelled_alike(
    inputs: Inputs, names: Sequence[str], trained: Table | None, layout: Columns
) -> list[Any]:
    """Read the label columns `names`, giving variants such as "Yes" and "yes" one spelling.

    The list ends with the column `names[0]` of the training table `trained`, or with None.
    """
    columns = {name: to_numpy(inputs.table.columns[name]) for name in names}
    if trained:
        own = trained.columns[column_name(names[0], list(trained.columns))]
        columns[f"{names[0]} of {layout.train}"] = to_numpy(own)
    return read_labels(columns, layout, inputs.table.notes) + [None] * (not trained)


def _read_several_labels(inputs: Inputs) -> None:
    asked, table, chosen = inputs.asked, inputs.table, inputs.chosen
    if asked.target or asked.train:
        raise Mistake(f"--targets does not go with {'--target' if asked.target else '--train'}.")
    targets = dict(zip(chosen["targets"], label_names(chosen["targets"]), strict=True))
    inputs.target = ", ".join(targets)
    inputs.y = indicators(table, list(targets), list(targets.values()), asked)
    if names := list(chosen["predictions"]):
        order = in_label_order(names, targets, (), "--predictions", table)
        found = indicators(table, [names[place] for place in order], inputs.y.columns, asked)
        inputs.predictions = {" ".join(asked.predictions): found}

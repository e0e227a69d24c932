"""What the commands take from a file: labels, predictions, scores, groups, weights and units."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fwba_jax._inputs.checks import Caution, Mistake, listing
from fwba_jax._inputs.class_names import (
    classes_in_names,
    label_key,
    match_label,
    select_classes,
    without_common_words,
)
from fwba_jax._inputs.labels import (
    ByRow,
    Codes,
    as_weights,
    class_code,
    column_names,
    encode,
    unit_codes,
)
from fwba_jax._inputs.logits import Clues, LabeledLogits, read_logits
from fwba_jax._inputs.scores import Columns, is_packed, unpack_cells
from fwba_jax._io.cells import (
    Column,
    FileTable,
    Others,
    Stems,
    column_name,
    distinct,
    from_array,
    select_columns,
    to_matrix,
)
from fwba_jax._io.options import MISSING, ColumnFlags, Layout
from fwba_jax._io.readers import read_npy, read_table
from fwba_jax._io.spellings import parse_labels, parse_numbers, unify_labels, variants

_FLAGS = ("target", "targets", "predictions", "group", "weights", "unit", "group_scores", "scores")
_COLUMNS_AT_ONCE = 64  # so that a wide table is not held in two forms
_ANSWERS = {0: 0.0, 1: 1.0, "no": 0.0, "yes": 1.0}


class ScoreColumns(NamedTuple):
    """Scores under their names in the file, before their classes are known.

    Attributes:
        table: The scores. Those that were in one cell are named by their label or position.
        stems: Each name, or the part of it that a pattern's * stood for.
        partial: Whether rows list only their best labels, so that a class may have no column.
    """

    table: pd.DataFrame
    stems: list[str]
    partial: bool = False

    @property
    def is_lone(self) -> bool:
        """Whether there is one score a row, with no label of its own."""
        return len(self.stems) == 1 and not self.partial

    def completed(
        self, known: list[Any], given: Sequence[Any]
    ) -> tuple[pd.DataFrame, Sequence[Any]]:
        """Return the table, with a blank column for each `known` class in no row's top few.

        The classes `given` for its columns are extended to match, and returned too.
        """
        if not self.partial:
            return self.table, given
        found = classes_in_names(given or self.stems, known)
        if set(found) <= set(known):
            unlisted = [label for label in known if label not in found]
            return self.table.reindex(columns=[*self.stems, *map(str, unlisted)]), found + unlisted
        if len(self.stems) == 1:
            raise Mistake(f"Every row scores only {found[0]!r}; the classes are {listing(known)}.")
        return self.table, given


@dataclass
class Inputs:
    """The columns that the user named, as labels and numbers. `table.notes` has what was assumed.

    Attributes:
        chosen: For each flag, the columns that it names.
        trained: The table of --train.
        y, predictions: Labels; or with --targets, frames of 0, 1 and NaN with a column a label.
        scores: The scores under their names in the file; `read_logits` finds their classes.
    """

    flags: ColumnFlags
    table: FileTable
    chosen: dict[str, Stems]
    trained: FileTable | None
    y: Any = None
    predictions: dict[str, Any] = field(default_factory=dict)
    scores: ScoreColumns | None = None
    groups: dict[str, Any] = field(default_factory=dict)
    weight: ByRow | None = None
    units: Codes | None = None
    train_labels: Any = None
    train_groups: dict[str, Any] = field(default_factory=dict)

    @property
    def predicted(self) -> Any:
        """The first model's predictions, or None."""
        return next(iter(self.predictions.values()), None)

    @property
    def classes(self) -> list[Any]:
        """The true labels, sorted; or without a target, the predicted ones."""
        if self.flags.targets:
            return self.y.columns.tolist()
        labels = self.predicted if self.y is None else self.y
        return [] if labels is None else encode("the target", labels).names

    def positive(self, classes: list[Any]) -> Any:
        """The one of `classes` that --positive names, or None."""
        word = self.flags.positive
        return word and classes[class_code(match_label(word, classes), classes)]

    def read_logits(self, known: list[Any], truth: Any, strict: bool = False) -> LabeledLogits:
        """Convert the scores, which must cover the `known` classes. Any `truth` checks them."""
        assert self.scores
        is_lone, predicted = self.scores.is_lone, self.predicted
        named = self.flags.classes or (() if known or is_lone else self.scores.stems)
        table, given = self.scores.completed(known, named)
        top_label = is_lone and len(known) > 2 and predicted is not None and not self.flags.targets
        clues = Clues(
            self.flags.kind,
            given,
            predicted,
            self.positive(known),
            top_label=top_label,
            strict=strict,
        )
        try:
            logits = read_logits(table, known, clues, truth)
        except Mistake as error:
            raise Mistake(f"{error}{_name_odd_row(self.y)}") from None
        if self.y is not None and (spare := [c for c in logits.classes if c not in known]):
            note = f"There are scores for {listing(spare, 5)}, a class that no row has."
            self.table.notes.append(Caution(note))
        return logits


def _name_odd_row(y: Any) -> str:
    """A sentence that names the row of a one-off true label, such as "Total", if there is one."""
    labels = pd.Series(y if np.ndim(y) == 1 else [], dtype=object).dropna()
    if not 0 < len(once := labels.drop_duplicates(keep=False)) <= 2:
        return ""
    return (
        f" The label {once.iloc[0]!r} is only in data row {once.index[0] + 1:,}. If that is a "
        "total or a remark, remove the row."
    )


def read_inputs(path: Path, flags: ColumnFlags, others: Others) -> Inputs:
    """Read from a file the columns that the `flags` name."""
    table, chosen = _read_chosen(path, flags, others)
    needed = [*chosen["target"], *chosen["group"]]
    trained = read_table(flags.train, flags, needed, "skip") if flags.train else None
    inputs = Inputs(flags, table, chosen, trained)
    if chosen["scores"]:
        inputs.scores = read_score_columns(table, chosen["scores"], flags)
        if is_npy(path) and "1" not in table.data.column_names and "0" in chosen["scores"]:
            # The only column of an array is called 0, which is not the name of its class.
            inputs.scores = ScoreColumns(
                inputs.scores.table.set_axis([path.stem], axis=1), [path.stem]
            )
    if flags.targets:
        _read_several_labels(inputs)
    else:
        _read_labels(inputs)
    for name in chosen["group"]:
        inputs.groups[name], inputs.train_groups[name] = _parse_alike(inputs, [name], flags)
    for name in chosen["weights"]:
        weight = _read_matrix(table, [name], flags)[:, 0]
        inputs.weight = as_weights(weight, len(weight), f"The column {name!r}")
    for name in chosen["unit"]:
        (ids,) = unify_labels(table.data[name], missing=flags.missing, exact=True)
        inputs.units = unit_codes(ids)
        if alone := pd.isna(ids).sum():
            table.notes.append(f"Rows with no {name!r} each count as a unit: {alone:,}.")
    return inputs


def is_npy(name: str | Path) -> bool:
    return str(name).lower().endswith(".npy")


def is_own_scores(path: Path, flags: ColumnFlags) -> bool:
    """Whether the input file is itself an .npy matrix of scores, so that --scores is not needed."""
    if not flags.scores:
        return is_npy(path) and all(map(is_npy, flags.predictions))
    return is_npy(path) and flags.scores in ((path.stem,), (path.name,), (str(path),))


def _read_chosen(
    path: Path, flags: ColumnFlags, others: Others
) -> tuple[FileTable, dict[str, Stems]]:
    """Read a table, and find the columns that each flag names. An .npy file becomes a column."""
    typed = {flag: getattr(flags, flag) or () for flag in _FLAGS}
    given = {flag: [value] if isinstance(value, str) else value for flag, value in typed.items()}
    if is_own_scores(path, flags):
        given["scores"] = ["*"]
    words = [word for each in given.values() for word in each]
    needed = [word for word in words if not is_npy(word)]
    table = read_table(path, flags, needed, others if needed else "keep")

    own, added = table.data.column_names, {}
    arrays = {word: Path(word) for word in words if is_npy(word)}
    stems = [*own, *(file.stem for file in arrays.values())]
    for word, file in arrays.items():
        if len(array := read_npy(file)) != len(table.data):
            raise Mistake(f"{file} has {len(array):,} rows, and {path} has {len(table.data):,}.")
        name = word if stems.count(file.stem) > 1 else file.stem
        table.data, added[word] = table.data.append_column(name, from_array(array)), {name: name}

    chosen, taken = {flag: Stems() for flag in given}, set[str]()
    for flag, columns in chosen.items():
        option = f"--{flag.replace('_', '-')}"
        for word in given[flag]:
            found = added.get(word) or select_columns([word], own)
            if flag == "scores" and (twice := columns.keys() & found):
                raise Mistake(f"--scores names the column {twice.pop()!r} twice.")
            # A pattern leaves out the columns that other flags name.
            columns |= {name: found[name] for name in found if not ("*" in word and name in taken)}
        if given[flag] and not columns:
            raise Mistake(f"{option} matches only columns that other flags name.")
        if isinstance(typed[flag], str) and len(columns) > 1:
            raise Mistake(f"{option} takes one column, and {typed[flag]!r} matches several.")
        if shared := taken & columns.keys() & {*chosen["target"], *chosen["targets"]}:
            raise Mistake(f"--target is {shared.pop()!r}; the other flags must name other columns.")
        taken |= set(columns)
    return table, chosen


def read_score_columns(table: FileTable, names: Stems, layout: Layout) -> ScoreColumns:
    """Read the named columns as scores, or unpack one column of lists or maps."""
    first, *others = names
    cells = None if others else _unpack(first, table.data[first], layout)
    if cells is None:
        values = _read_matrix(table, list(names), layout)
        return ScoreColumns(pd.DataFrame(values, columns=[*names], copy=False), [*names.values()])
    width, is_labelled = cells.shape[1], bool(column_names(cells))
    partial = is_labelled and (width == 1 or cells.count(axis=1).between(1, width - 1).any())
    stems = list(map(str, cells if is_labelled or width > 1 else names))
    return ScoreColumns(cells.set_axis(stems, axis=1), stems, partial)


def _read_matrix(table: FileTable, names: Sequence[str], layout: Layout) -> Columns:
    """Read the named columns as a matrix of numbers, with NaN for missing ones and 5% as 0.05."""
    single = all(table.data[name].type == pa.float32() for name in names)
    values = np.empty((len(table.data), len(names)), np.float32 if single else float)
    for first in range(0, len(names), _COLUMNS_AT_ONCE):
        some = slice(first, first + _COLUMNS_AT_ONCE)
        columns = {name: table.data[name] for name in names[some]}
        found = parse_numbers(columns, layout, table.separator, as_shares=True)
        if others := [name for name in columns if name not in found]:
            raise Mistake(f"The column {listing(others, 5)} must hold numbers.")
        values[:, some] = np.transpose(list(found.values()))
    table.numeric.update(names)
    return values


def _unpack(name: str, column: Column, layout: Layout) -> pd.DataFrame | None:
    """Read the scores in a column of lists or records, also as text; None if it holds numbers."""
    if (values := to_matrix(column)) is not None:
        return pd.DataFrame(values, copy=False)
    if not is_packed(pd.Series(column.drop_null().slice(0, 1000).to_pylist())):
        return None
    # In slices, so that the cells never all exist as Python objects.
    parts = (column.slice(first, 1000).to_pylist() for first in range(0, len(column), 1000))
    frame = unpack_cells(chain.from_iterable(parts), f"the column {name!r}")
    return frame if layout.exact_labels else _merge_variants(name, frame)


def _merge_variants(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """Join the columns of labels such as "Spam" and "spam", under the commonest spelling."""
    for first, *others in variants(frame.count().sort_values(ascending=False, kind="stable").index):
        for other in others:
            if (frame[first].notna() & frame[other].notna()).any():
                raise Mistake(
                    f"A row of the column {name!r} scores both {first!r} and {other!r}. Combine "
                    "them, or pass --exact-labels if they are different classes."
                )
            frame[first] = frame[first].fillna(frame.pop(other))
    return frame


def _read_labels(inputs: Inputs) -> None:
    """Read the true and the predicted labels, with one label a row, into `inputs`."""
    flags, target, predictions = inputs.flags, inputs.chosen["target"], inputs.chosen["predictions"]
    if inputs.scores and len(predictions) > 1:
        raise Mistake("--scores are of one model, so give at most one column of --predictions.")
    if not (target or predictions):
        return
    if inputs.scores and flags.missing == MISSING:  # a class that has scores is not missing
        flags = _reading_as_labels(flags, without_common_words(inputs.scores.stems))
    *found, inputs.train_labels = _parse_alike(inputs, [*target, *predictions], flags)
    inputs.y = found.pop(0) if target else None
    inputs.predictions = dict(zip(predictions, found, strict=True))
    if target and pd.isna(inputs.y).all():
        raise Mistake(f"The column {listing(target)} has no labels.")


def other_reading(inputs: Inputs) -> tuple[str, Inputs] | None:
    """Find a word such as NA that was read as a missing label, but may be a class among words.

    Returns that word, and the inputs as they are if it is a class; or None if there is no doubt.
    """
    if inputs.flags.targets or inputs.flags.missing != MISSING:
        return None
    (target,) = inputs.chosen["target"]
    _, dropped = distinct(inputs.table.data[target].filter(pd.isna(inputs.y)))
    words = [text.strip() for text in dropped if label_key(text) in ("na", "n/a", "null")]
    if not (words and any(isinstance(label, str) for label in inputs.classes)):
        return None
    flags = _reading_as_labels(inputs.flags, words[:1])
    other = replace(inputs, flags=flags, table=replace(inputs.table, notes=[]))
    _read_labels(other)
    return words[0], other


def _reading_as_labels(flags: ColumnFlags, labels: Sequence[str]) -> ColumnFlags:
    """Take any of these `labels` off the list of what marks a missing value."""
    keys = set(map(label_key, labels))
    return replace(flags, missing=tuple(m for m in flags.missing if label_key(m) not in keys))


def _parse_alike(inputs: Inputs, names: Sequence[str], flags: ColumnFlags) -> list[Any]:
    """Read the columns `names` as labels, giving variants such as "Yes" and "yes" one spelling.

    The list ends with the training table's column `names[0]`, or with None if there is no table.
    """
    columns = {name: _from_one_hot(name, inputs.table.data[name]) for name in names}
    if not inputs.trained:
        return [*parse_labels(columns, flags, inputs.table.notes), None]
    data = inputs.trained.data
    columns[f"{names[0]} of {flags.train}"] = data[column_name(names[0], data.column_names)]
    return parse_labels(columns, flags, inputs.table.notes)


def _from_one_hot(name: str, column: Column) -> Column:
    """Convert a column of one-hot rows, as Keras takes labels, to their classes' positions."""
    if (matrix := to_matrix(column)) is None:
        return column
    if not np.isin(matrix, (0, 1)).all() or (matrix.sum(axis=1) != 1).any():
        raise Mistake(
            f"{name!r} is a matrix, and its rows are not one-hot. Give scores as --scores, and "
            "several labels a row as --targets."
        )
    return pa.array(matrix.argmax(axis=1))


def _read_several_labels(inputs: Inputs) -> None:
    """Read the true and the predicted labels, with a column of 0 and 1 a label, into `inputs`."""
    flags, targets = inputs.flags, inputs.chosen["targets"]
    if flags.target or flags.train:
        raise Mistake(f"--targets does not go with {'--target' if flags.target else '--train'}.")

    def indicator(name: str, column: Column) -> np.ndarray:
        codes, seen = encode(name, unify_labels(column, missing=flags.missing)[0])
        if others := [label for label in seen if label_key(label) not in _ANSWERS]:
            raise Mistake(
                f"With --targets, the column {name!r} must hold 0 and 1; it has "
                f"{listing(others, 3)}. For one label a row, use --target."
            )
        return np.array([*(_ANSWERS[label_key(label)] for label in seen), np.nan])[codes]

    def indicators(names: Stems) -> pd.DataFrame:
        """Read a column for each label, or one column of lists, whose labels are 0, 1, 2, ..."""
        columns = {name: inputs.table.data[name] for name in names}
        if len(columns) == 1 and (matrix := to_matrix(*columns.values())) is not None:
            columns = {str(place): pa.array(values) for place, values in enumerate(matrix.T)}
        return pd.DataFrame({name: indicator(name, column) for name, column in columns.items()})

    # A label is what a pattern's * matched, or else its column's name: billing for is_billing.
    truth, labels = indicators(targets), list(targets.values())
    if labels == list(targets) or len(set(labels)) < len(truth.columns):
        labels = without_common_words(list(truth))
    if len(labels) == 1:
        raise Mistake("--targets takes a column for each of several labels. For one, use --target.")
    inputs.y = truth.set_axis(labels, axis=1)
    if names := inputs.chosen["predictions"]:
        table = select_classes(indicators(names), labels, "predictions", inputs.table.notes)
        inputs.predictions = {" ".join(flags.predictions): table.set_axis(labels, axis=1)}

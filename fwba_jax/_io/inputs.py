"""What the commands take from a file: labels, predictions, scores, groups, weights and units."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import class_code, codes_in, encode
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.notes import Caution
from fwba_jax._inputs.weights import as_weights
from fwba_jax._io.cells import to_numpy
from fwba_jax._io.labels import label_key, labels, match_label, read_labels
from fwba_jax._io.multilabel import in_label_order, indicators, label_names
from fwba_jax._io.options import MISSING, Columns
from fwba_jax._io.readers import as_column, read_npy, read_table
from fwba_jax._io.scores import (
    ScoreColumns,
    class_in_name,
    classes_of,
    nearest_classes,
    numbers,
    score_columns,
    without_common_words,
)
from fwba_jax._io.table import Others, Table, column_name, select_columns

_FLAGS = ("target", "targets", "predictions", "group", "weights", "unit", "group_scores", "scores")
_WORDS_THAT_MARK_MISSING = ("NA", "N/A", "null")

Chosen = dict[str, dict[str, str | None]]  # for each flag, what `select_columns` gives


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
    def classes(self) -> list[Any]:
        """The true labels, sorted; or without a target, the predicted ones."""
        if isinstance(self.y, pd.DataFrame):
            return self.y.columns.tolist()
        found: Any = next(iter(self.predictions.values()), []) if self.y is None else self.y
        return encode("the target", found).names


def read_inputs(path: Path, asked: Columns) -> Inputs:
    """Read what an audit needs: the named columns, or all of them if it must train a model."""
    scored = bool(asked.scores) or scores_itself(path, asked)
    trains = not (scored or asked.predictions)
    if trains and (asked.train or asked.targets):
        flag = "--train" if asked.train else "--targets"
        raise Mistake(f"{flag} goes with --predictions or --scores.")
    inputs = read_columns(path, asked, "features" if trains else "skip")
    classes = inputs.classes
    if asked.positive is not None:
        inputs.positive = classes[class_code(match_label(asked.positive, classes), classes)]
    if scored:
        with naming_odd_rows(inputs):
            name_scores(inputs, classes)
            if len(inputs.score_names) == 1 and not asked.targets:
                inputs.score_of = _lone_scores_class(inputs.score_names[0], asked.classes, classes)
        inputs.fix_command = _fix_command(path, inputs)
        inputs.table.columns.clear()  # a wide table is as large as its scores
        pa.default_memory_pool().release_unused()
    return inputs


def _lone_scores_class(name: str, given: Sequence[str], classes: list[Any]) -> Any:
    if len(classes) != 2:
        raise Mistake(f"--scores needs a column for each of the {len(classes):,} classes.")
    return class_in_name(name, given, classes)


@contextmanager
def naming_odd_rows(inputs: Inputs) -> Iterator[None]:
    """Add to a mistake about the classes the row of a label that occurs once, such as Total."""
    try:
        yield
    except Mistake as error:
        if inputs.y is None or inputs.asked.targets:
            raise
        codes, names = encode("the target", inputs.y)
        once = np.flatnonzero(np.bincount(codes[codes >= 0]) == 1)
        if not 0 < len(once) <= 2:
            raise
        raise Mistake(
            f"{error} The label {names[once[0]]!r} is only in data row "
            f"{np.argmax(codes == once[0]) + 1:,}. If that is a total or a remark, remove the row."
        ) from None


def scores_itself(path: Path, asked: Columns) -> bool:
    """Whether the file is a matrix of scores, and no flag needs to say which columns they are."""
    is_matrix = path.suffix.lower() == ".npy" and not asked.predictions
    return is_matrix and asked.scores in ((), (path.stem,), (path.name,), (str(path),))


def read_columns(path: Path, asked: Columns, others: Others) -> Inputs:
    """Read every column that a flag names, but leave the scores' classes to `name_scores`."""
    table, chosen = _open(path, asked, others)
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
        inputs.units = _unit_codes(to_numpy(table.columns[name]), name, inputs)
    return inputs


def name_scores(inputs: Inputs, known: Sequence[Any]) -> None:
    """Set `inputs.scores`, with a column for each class. The `known` classes must all have one."""
    assert inputs.raw_scores is not None
    (values, names, stems, partial), given = inputs.raw_scores, inputs.asked.classes
    classes: Any = names
    if inputs.asked.targets:
        targets = dict(zip(inputs.chosen["targets"], known, strict=True))
        order = in_label_order(stems, targets, given, "--scores", inputs.table)
        values, classes, names = values[:, order], known, [names[place] for place in order]
    elif partial:
        classes = classes_of(stems, given, []) if given else stems
        classes = nearest_classes(classes, known, trim=not given)
        unlisted = [label for label in known if label not in classes]
        if unlisted and set(classes) - set(known):  # a label may be listed under another name
            classes_of(stems, given, known)
        values = np.pad(values, [(0, 0), (0, len(unlisted))], constant_values=np.nan)
        classes, names = classes + unlisted, names + list(map(str, unlisted))
    elif len(names) > 1:
        classes = classes_of(stems, given, known)
        spare = [name for name, label in zip(names, classes, strict=True) if label not in known]
        if inputs.y is not None and spare and stems != names:
            note = f"--scores also matched {listing(spare, 5)}, whose class no row has."
            inputs.table.notes.append(Caution(note))
    elif len(known) > 2 and inputs.predictions:
        values, classes, names = top_label_matrix(inputs, known), known, list(map(str, known))
    inputs.score_names = names
    inputs.scores = pd.DataFrame(values, columns=pd.Index(classes, object), copy=False)


def top_label_matrix(inputs: Inputs, classes: Sequence[Any]) -> np.ndarray:
    """Put a lone score, the confidence in the prediction, in the predicted class's column."""
    assert inputs.raw_scores is not None
    (predicted,) = inputs.predictions.values()
    score, said = inputs.raw_scores.values[:, 0], codes_in(predicted, classes)
    if (score < 1 / len(classes) - 0.01).any() or (score > 1.001).any():
        raise Mistake(
            f"--scores needs a column for each of the {len(classes):,} classes, or one with the "
            f"probability of the predicted class, which is between 1/{len(classes)} and 1."
        )
    note = f"{inputs.raw_scores.names[0]!r} was read as the confidence in the predicted class."
    inputs.table.notes.append(note)
    return np.where(said[:, None] == np.arange(len(classes)), score[:, None], np.nan)


def _open(path: Path, asked: Columns, others: Others) -> tuple[Table, Chosen]:
    """Read the table, add a column for each .npy file that a flag names, and resolve the flags."""
    typed = {flag: getattr(asked, flag) or [] for flag in _FLAGS}
    given = {flag: [v] if isinstance(v, str) else list(v) for flag, v in typed.items()}
    if scores_itself(path, asked):
        given["scores"] = ["*"]
    files = {name: Path(name) for names in given.values() for name in names if _is_npy(name)}
    needed = [name for names in given.values() for name in names if name not in files]
    table = read_table(path, asked, needed, others if needed else "keep")
    rows, own = len(next(iter(table.columns.values()))), list(table.columns)
    added = {name: name if file.stem in own else file.stem for name, file in files.items()}
    for name, file in files.items():
        if len(array := read_npy(file)) != rows:
            raise Mistake(f"{file} has {len(array):,} rows, and {path} has {rows:,}.")
        table.columns[added[name]] = as_column(array)

    chosen, taken = Chosen(), set[str]()
    for flag, names in given.items():
        chosen[flag] = {}
        for name in names:
            found = {added[name]: None} if name in added else select_columns([name], own)
            if flag == "scores" and (twice := chosen[flag].keys() & found):
                raise Mistake(f"--scores names the column {twice.pop()!r} twice.")
            # A pattern leaves out the columns that other flags name.
            chosen[flag] |= {c: stem for c, stem in found.items() if not (stem and c in taken)}
        taken |= set(chosen[flag])
        flag_name = f"--{flag.replace('_', '-')}"
        if names and not chosen[flag]:
            raise Mistake(f"{flag_name} matches only columns that other flags name.")
        if isinstance(getattr(asked, flag), str) and len(chosen[flag]) > 1:
            raise Mistake(f"{flag_name} takes one column, and {names[0]!r} matches several.")
    truth = {*chosen["target"], *chosen["targets"]}
    if shared := [name for flag in _FLAGS[2:] for name in chosen[flag] if name in truth]:
        raise Mistake(f"--target is {shared[0]!r}; the other flags must name other columns.")
    return table, chosen


def _is_npy(name: str) -> bool:
    return name.lower().endswith(".npy")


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
    """A marker such as NA that was read as missing among true labels that are words; else ""."""
    if not any(isinstance(label, str) for label in inputs.classes):
        return ""
    dropped = pd.unique(to_numpy(inputs.table.columns[inputs.target])[pd.isna(inputs.y)])
    words = set(map(label_key, _WORDS_THAT_MARK_MISSING))
    return next((t.strip() for t in dropped if isinstance(t, str) and label_key(t) in words), "")


def _spelled_alike(
    inputs: Inputs, names: Sequence[str], trained: Table | None, layout: Columns
) -> list[Any]:
    """These columns' labels in one spelling; then the first one's in --train, or None."""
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


def _unit_codes(column: np.ndarray, name: str, inputs: Inputs) -> np.ndarray:
    """A number for each unit. IDs are compared exactly, and a row that has none stands alone."""
    codes, found = pd.factorize(labels(column, missing=inputs.asked.missing, exact=True)[0])
    if alone := np.count_nonzero(codes < 0):
        codes[codes < 0] = len(found) + np.arange(alone)
        inputs.table.notes.append(f"Rows with no {name!r} each count as a unit: {alone:,}.")
    return codes


def _fix_command(path: Path, inputs: Inputs) -> list[str]:
    asked = inputs.asked
    flags = ["target", "targets", "scores", "kind", "classes", "weights", "unit"]
    if inputs.raw_scores and len(inputs.raw_scores.names) == 1 and not asked.targets:
        flags.append("predictions")
        named = class_in_name(inputs.raw_scores.names[0], asked.classes, inputs.classes)
        if named is None and asked.positive is not None and not asked.predictions:
            asked = replace(asked, classes=(asked.positive,))
    return ["fwba", "fix", str(path), *asked.as_flags(*flags)]

"""What the commands take from a file: labels, predictions, scores, groups, weights and units."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import Caution, Mistake
from fwba_jax._inputs.labels import (
    ByRow,
    Codes,
    as_weights,
    class_code,
    codes_in,
    encode,
    unit_codes,
)
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.score_kinds import read_scores
from fwba_jax._inputs.scores import Columns, class_of_high_scores
from fwba_jax._io.cells import (
    FileTable,
    Others,
    Stems,
    column_name,
    distinct,
    from_array,
    select_columns,
)
from fwba_jax._io.options import MISSING, ColumnFlags
from fwba_jax._io.readers import read_npy, read_table
from fwba_jax._io.score_columns import (
    ScoreColumns,
    check_covered,
    class_in_name,
    classes_in_names,
    read_matrix,
    read_score_columns,
    without_common_words,
)
from fwba_jax._io.spellings import label_key, match_label, match_labels, parse_labels, unify_labels

_FLAGS = ("target", "targets", "predictions", "group", "weights", "unit", "group_scores", "scores")
_ANSWERS = {0: 0.0, 1: 1.0, "no": 0.0, "yes": 1.0}


@dataclass
class Inputs:
    """The columns that the user named, as labels and numbers. `table.notes` has what was assumed.

    Attributes:
        chosen: For each flag, the columns that it names.
        trained: The table of --train.
        y, predictions: Labels; or with --targets, frames of 0, 1 and NaN with a column a label.
        scores: The scores under their names in the file; `match_scores` finds their classes.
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


class ClassScores(NamedTuple):
    """Scores whose classes are known. A lone column has two, and scores the last.

    `top_label` says that they were spread from one column, the confidence in the predicted class.
    """

    values: Columns
    names: list[str]
    classes: list[Any]
    top_label: bool = False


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
            inputs.scores = inputs.scores._replace(names={path.stem: path.stem})
    if flags.targets:
        _read_several_labels(inputs)
    else:
        _read_labels(inputs)
    for name in chosen["group"]:
        inputs.groups[name], inputs.train_groups[name] = _parse_alike(inputs, [name], flags)
    for name in chosen["weights"]:
        weight = read_matrix(table, [name], flags)[:, 0]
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


def _read_labels(inputs: Inputs) -> None:
    """Read the true and the predicted labels, with one label a row, into `inputs`."""
    flags, target, predictions = inputs.flags, inputs.chosen["target"], inputs.chosen["predictions"]
    if inputs.scores and len(predictions) > 1:
        raise Mistake("--scores are of one model, so give at most one column of --predictions.")
    if not (target or predictions):
        return
    if inputs.scores and flags.missing == MISSING:  # a class that has scores is not missing
        flags = _reading_as_labels(flags, without_common_words([*inputs.scores.names.values()]))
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
    columns = {name: inputs.table.data[name] for name in names}
    if not inputs.trained:
        return [*parse_labels(columns, flags, inputs.table.notes), None]
    data = inputs.trained.data
    columns[f"{names[0]} of {flags.train}"] = data[column_name(names[0], data.column_names)]
    return parse_labels(columns, flags, inputs.table.notes)


def _read_several_labels(inputs: Inputs) -> None:
    """Read the true and the predicted labels, with a column of 0 and 1 a label, into `inputs`."""
    flags, targets = inputs.flags, inputs.chosen["targets"]
    if flags.target or flags.train:
        raise Mistake(f"--targets does not go with {'--target' if flags.target else '--train'}.")
    # A label is what a pattern's * matched, or else its column's name: billing for is_billing.
    labels = list(targets.values())
    if labels == list(targets) or len(set(labels)) < len(labels):
        labels = without_common_words(list(targets))

    def indicator(name: str) -> np.ndarray:
        codes, seen = encode(name, unify_labels(inputs.table.data[name], missing=flags.missing)[0])
        if others := [label for label in seen if label_key(label) not in _ANSWERS]:
            raise Mistake(
                f"With --targets, the column {name!r} must hold 0 and 1; it has "
                f"{listing(others, 3)}. For one label a row, use --target."
            )
        return np.array([*(_ANSWERS[label_key(label)] for label in seen), np.nan])[codes]

    inputs.y = pd.DataFrame(dict(zip(labels, map(indicator, targets), strict=True)))
    if names := inputs.chosen["predictions"]:
        columns = [list(names)[j] for j in in_label_order(inputs, "--predictions", names, labels)]
        predicted = dict(zip(labels, map(indicator, columns), strict=True))
        inputs.predictions = {" ".join(flags.predictions): pd.DataFrame(predicted)}


def in_label_order(
    inputs: Inputs, flag: str, names: Stems, labels: Sequence[Any], given: Sequence[str] = ()
) -> list[int]:
    """For several labels a row, find the position of each label's column among `names`.

    Columns are matched by name, or by the labels `given`; by position only if no name matches.
    """
    if len(names) < len(labels):
        raise Mistake(f"{flag} needs a column for each of the {len(labels):,} --targets.")
    if len(names) == 1:
        return [0]
    found = classes_in_names(names, labels, given)
    if given or set(found) & set(labels) or len(names) > len(labels):
        check_covered(found, labels)
        if extra := [name for name, label in zip(names, found, strict=True) if label not in labels]:
            inputs.table.notes.append(f"Not used, since it has no target: {listing(extra, 10)}.")
        return [found.index(label) for label in labels]
    note = (
        f"{flag} were matched to --targets in order: {listing(names, 5)} for {listing(labels, 5)}."
    )
    inputs.table.notes.append(Caution(note))
    return list(range(len(names)))


def match_scores(inputs: Inputs, known: list[Any], *, several: bool) -> ClassScores:
    """Work out which class each column of scores is for. They must cover the `known` classes.

    With `several` labels a row, those are the labels, and the columns are put in their order.
    """
    assert inputs.scores
    (values, stems, partial), given = inputs.scores, list(inputs.flags.classes)
    names = list(stems)
    if several:  # --classes may name a label by its column of --targets
        label_of = dict(zip(inputs.chosen["targets"], inputs.classes, strict=False))
        given = [label_of.get(word, word) for word in match_labels(given, label_of)]
        order = in_label_order(inputs, "--scores", stems, known, given)
        return ClassScores(values[:, order], [names[place] for place in order], known)
    with _naming_odd_rows(inputs):
        if inputs.scores.is_lone:
            return _match_lone_score(inputs, values, names[0], known)
        classes = classes_in_names(stems, known, given)
        spare = [name for name, label in zip(names, classes, strict=True) if label not in known]
        if partial and not spare:  # a class may be in no row's top few
            unlisted = [label for label in known if label not in classes]
            values = np.pad(values, [(0, 0), (0, len(unlisted))], constant_values=np.nan)
            classes, names = classes + unlisted, names + list(map(str, unlisted))
        check_covered(classes, known)
    if spare and inputs.y is not None and names != list(stems.values()):
        note = f"--scores also matched {listing(spare, 5)}, whose class no row has."
        inputs.table.notes.append(Caution(note))
    return ClassScores(values, names, classes)


def _match_lone_score(inputs: Inputs, values: Columns, name: str, known: list[Any]) -> ClassScores:
    """Decide what one column of scores is: the score of which class, or the top label's.

    Its class is the last of --classes; else the one in its name; else the one that is predicted
    where it is high; else --positive; else the one that sorts last.
    """
    flags, predicted = inputs.flags, inputs.predicted
    if len(known) > 2 and predicted is not None:
        return spread_confidence(inputs, known)
    given = match_labels(flags.classes, known)
    if len(known) < 2 and len(given) != 1:  # nothing else shows the classes
        known = given = given or known or [0, 1]
    if len(set(known)) != 2:
        raise Mistake(
            f"One column of scores is for two classes; got {listing(known or given, 10)}. Give "
            "--scores a column for each class."
        )
    own = known[class_code(given[-1], known)] if given else class_in_name(name, known)
    if own is None and predicted is not None:
        rising = -values if flags.kind == "losses" else values
        own = class_of_high_scores(rising[:, 0], codes_in(predicted, known), known)
    if own is None and flags.positive is not None:
        own = match_label(flags.positive, known)
    classes = known[::-1] if own == known[0] else known
    codes = None if predicted is None else codes_in(predicted, classes)
    if codes is not None and read_scores(values, flags.kind, predicted=codes).top_label:
        return spread_confidence(inputs, known)
    hint = "" if flags.classes or flags.positive else "; see --classes"
    inputs.table.notes.append(f"{name!r} was read as the score of {classes[1]!r}{hint}.")
    return ClassScores(values, [name], classes)


def spread_confidence(inputs: Inputs, classes: list[Any]) -> ClassScores:
    """Give each class a column, from one with the probability of each row's predicted class.

    Of more than two classes, the others' probabilities are unknown, and left as NaN.
    """
    assert inputs.scores
    (score, names, _), count = inputs.scores, len(classes)
    score = score / 100 if (score > 49).any() and count == 2 else score
    if (score < 1 / count - 0.01).any() or (score > 1.001).any():
        raise Mistake(
            f"--scores needs a column for each of the {count:,} classes, or one with the "
            f"probability of the predicted class, which is between 1/{count} and 1."
        )
    inputs.table.notes.append(
        f"{listing(names)} was read as the confidence in the predicted label."
    )
    predicted = codes_in(inputs.predicted, classes)[:, None]
    rest = np.where((count == 2) & (predicted >= 0), 1 - score, np.nan)
    values = np.where(predicted == np.arange(count), score, rest)
    return ClassScores(values, list(map(str, classes)), classes, top_label=True)


@contextmanager
def _naming_odd_rows(inputs: Inputs) -> Iterator[None]:
    """Extend an error raised in the block with the row of any one-off label, such as "Total"."""
    try:
        yield
    except Mistake as error:
        labels = pd.Series(inputs.y, dtype=object).dropna()
        if not 0 < len(once := labels.drop_duplicates(keep=False)) <= 2:
            raise
        raise Mistake(
            f"{error} The label {once.iloc[0]!r} is only in data row {once.index[0] + 1:,}. If "
            "that is a total or a remark, remove the row."
        ) from None

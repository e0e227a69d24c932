"""Read a table's columns of scores, and find the classes in their names."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import sort_key
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.scores import Columns, unpack_cells
from fwba_jax._io.cells import Column, FileTable, Stems, to_matrix
from fwba_jax._io.options import Layout
from fwba_jax._io.spellings import match_label, match_labels, parse_numbers, variants

_COLUMNS_AT_ONCE = 64  # so that a wide table is not held in two forms
_WORD = re.compile(r"\d+(?:\.\d+)*[^\W\d_]*|[^\W\d_]+")
_NEGATIONS = ("not", "non", "no")
# In a column's name, a number after one of these words is not a class.
_BEFORE_A_COUNT = re.compile(
    r"v|ver|version|k?fold|cv|split|run|seed|model|epoch|step|iter|round|trial|rep|exp|top|\d.*"
)


class ScoreColumns(NamedTuple):
    """Scores as a matrix, before their classes are known.

    Attributes:
        names: Each column's name and stem. Scores that were in one cell have their label or
            position as both.
        partial: Whether rows list only their best labels, so that a class may have no column.
    """

    values: Columns
    names: Stems
    partial: bool = False

    @property
    def is_lone(self) -> bool:
        """Whether there is one score a row, with no label of its own."""
        return len(self.names) == 1 and not self.partial


def read_score_columns(table: FileTable, names: Stems, layout: Layout) -> ScoreColumns:
    """Read the named columns as a matrix of scores, or unpack one column of lists or maps."""
    first, *others = names
    if not others and (cells := _unpack(first, table.data[first], layout)):
        return cells._replace(names=names) if cells.is_lone else cells
    return ScoreColumns(read_matrix(table, list(names), layout), names)


def read_matrix(table: FileTable, names: Sequence[str], layout: Layout) -> Columns:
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


def _unpack(name: str, column: Column, layout: Layout) -> ScoreColumns | None:
    """Read the scores in a column of lists or records, also as text; None if it holds numbers."""
    if (values := to_matrix(column)) is not None:
        frame = pd.DataFrame(values, copy=False)
    else:
        start = column.drop_null().slice(0, 1000).to_pylist()
        if not any(str(cell).lstrip().startswith(("[", "{", "(")) for cell in start):
            return None
        # In slices, so that the cells never all exist as Python objects.
        parts = (column.slice(first, 1000).to_pylist() for first in range(0, len(column), 1000))
        frame = unpack_cells(chain.from_iterable(parts), f"the column {name!r}")
    partial = False
    if not isinstance(frame.columns, pd.RangeIndex):
        frame = frame if layout.exact_labels else _merge_variants(name, frame)
        listed = frame.count(axis=1)
        partial = frame.shape[1] == 1 or listed.between(1, frame.shape[1] - 1).any()
    return ScoreColumns(frame.to_numpy(), {str(c): str(c) for c in frame}, bool(partial))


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


def classes_in_names(names: Stems, known: Sequence[Any], given: Sequence[str] = ()) -> list[Any]:
    """Find each column's class: the one `given` for it, or the one in its name, as in p_spam.

    Of the names' shared prefix and suffix, we cut off as much as matches the most `known` classes.
    A column that matches none keeps what is left of its name. Order is never taken as a guess.
    """
    if given and len(given) != len(names):
        raise Mistake(
            f"--classes needs a label for each of the {len(names):,} scores: {listing(names, 10)}."
        )
    best, most = list[Any](), -1
    for option in [given] if given else _trimmed_names(names):
        classes = match_labels(option, known)
        if (found := len(set(classes) & set(known))) > most:
            best, most = classes, found
        if most == len(known):
            break
    if all(isinstance(label, int) for label in known):
        return [int(c) if re.fullmatch(r"0|-?[1-9]\d{0,9}", str(c)) else c for c in best]
    return best


def check_covered(classes: Sequence[Any], known: Sequence[Any]) -> None:
    """Refuse score columns for `classes`, unless each `known` class has exactly one."""
    if lacking := sorted(set(known) - set(classes), key=sort_key):
        raise Mistake(
            f"No score column is for the label {listing(lacking, 10)}; they are for "
            f"{listing(classes, 10)}. Correct it; or name the columns after the classes, or give "
            "their classes in that order with --classes."
        )
    if len(set(classes)) < len(classes):
        raise Mistake(f"Several score columns are for one class: {listing(classes, 10)}.")


def class_in_name(name: str, classes: Sequence[Any]) -> Any:
    """Return the class that a lone column's name says it scores, or None.

    p_spam is for spam, and p_not_spam for the other class. fold0_prob names none. A class that the
    name ends in comes before one that is only a word of it.
    """
    endings = [(start.end(), name[start.end() :]) for start in re.finditer(r"^|[\W_]", name)]
    found = set()
    for start, text in (*endings, *((word.start(), word[0]) for word in _WORD.finditer(name))):
        before = ["", *_WORD.findall(name[:start].lower())][-1]
        label, has_letters = match_label(text, classes), re.search(r"[^\W\d_]", text)
        is_count = not has_letters and _BEFORE_A_COUNT.fullmatch(before)
        if label not in classes or before == "vs" or is_count:
            continue
        if before in _NEGATIONS:
            label = next((other for other in classes if other != label), None)
        if (start, text) in endings:
            return label
        found.add(label)
    if len(found) > 1:
        raise Mistake(
            f"Which class does the column {name!r} score? Both appear in its name. Rename it "
            "p_CLASS; or for --scores, give both classes with --classes, the column's own last."
        )
    return found.pop() if found else None


def without_common_words(names: Sequence[str]) -> list[str]:
    """Strip the words that all names start or end with: is_spam and is_sale lose is_."""
    start, end = (len(re.sub(r"[^\W_]+$", "", text)) for text in _shared_ends(names))
    cut = [name[start : len(name) - end] for name in names]
    return cut if len(names) > 1 and all(cut) else list(names)


def _trimmed_names(names: Stems) -> Iterator[list[str]]:
    """Yield the stems, then each way to cut part of the shared prefix and suffix off the names."""
    yield list(names.values())
    prefix, suffix = _shared_ends(list(names))
    cuts = [(start, end) for start in range(len(prefix) + 1) for end in range(len(suffix) + 1)]
    for start, end in cuts[:500]:
        yield [name[start : len(name) - end] for name in names]


def _shared_ends(names: Sequence[str]) -> tuple[str, str]:
    """Return the prefix that all names share, and their shared suffix written backward."""
    return commonprefix(names), commonprefix([name[::-1] for name in names])  # noqa: RUF071

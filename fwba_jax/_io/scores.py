"""A file's columns of scores, and the class that each is for."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import class_code, sort_key
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.scores import unpack_cells
from fwba_jax._io.cells import Column, is_number, to_matrix, to_text
from fwba_jax._io.labels import label_key, match_label, match_labels
from fwba_jax._io.options import Layout
from fwba_jax._io.table import Table
from fwba_jax._io.values import numeric_columns

_COLUMNS_AT_ONCE = 64
_WORD = re.compile(r"\d+(?:\.\d+)*[^\W\d_]*|[^\W\d_]+")
_NEGATIONS = ("not", "non", "no")
# In a column's name, a number after one of these words is not a class.
_BEFORE_A_COUNT = re.compile(
    r"v|ver|version|k?fold|cv|split|run|seed|model|epoch|step|iter|round|trial|rep|exp|top|\d.*"
)


class ScoreColumns(NamedTuple):
    """Scores as a matrix, before their classes are known.

    Attributes:
        names: Each column's name; or for scores that were in one cell, its label or position.
        stems: The names, less the fixed part of the pattern that matched them.
        partial: Whether rows list only their best labels, so that a class may have no column.
    """

    values: Float[np.ndarray, "n columns"]
    names: list[str]
    stems: list[str]
    partial: bool = False


def score_columns(table: Table, chosen: Mapping[str, str | None], layout: Layout) -> ScoreColumns:
    """Read the `chosen` columns as a score matrix, or unpack one column of lists or maps."""
    first, *others = chosen
    if not others and (cells := _unpacked(first, table.columns[first], layout)):
        return cells if len(cells.names) > 1 or cells.partial else cells._replace(names=[first])
    stems = [stem or name for name, stem in chosen.items()]
    return ScoreColumns(numbers(table, list(chosen), layout), list(chosen), stems)


def numbers(table: Table, names: Sequence[str], layout: Layout) -> Float[np.ndarray, "n columns"]:
    """The named columns as a matrix of numbers, with NaN for missing ones and 5% as 0.05."""
    single = all(table.columns[name].type == pa.float32() for name in names)
    values = np.empty((len(table.columns[names[0]]), len(names)), np.float32 if single else float)
    for first in range(0, len(names), _COLUMNS_AT_ONCE):
        columns = {name: table.columns[name] for name in names[first : first + _COLUMNS_AT_ONCE]}
        found = numeric_columns(columns, layout.missing, layout.decimal, table.separator)
        if others := [name for name in columns if name not in found]:
            raise Mistake(f"The column {listing(others, 5)} must hold numbers.")
        for name, column in columns.items():
            if _is_percent(name, column, found[name]):
                found[name] = found[name] / 100
            else:
                table.numeric.add(name)
        values[:, first : first + len(columns)] = np.array(list(found.values())).T
    return values


def _is_percent(name: str, column: Column, values: np.ndarray) -> bool:
    """Whether a column, parsed as `values`, has % signs. Refuse one in which only some cells do."""
    if is_number(column.type):
        return False
    marked = pc.match_substring(to_text(column), "%").fill_null(False).to_numpy()
    matters = np.abs(values) > 0  # a missing value or a zero is the same on either scale
    if not (marked & matters).any():
        return False
    if (bare := matters & ~marked).any():
        row = int(bare.argmax())
        raise Mistake(
            f"The column {name!r} has percentages, but data row {row + 1:,} has "
            f"{column[row].as_py()!r}, which may or may not be one. Write % in every cell, or none."
        )
    return True


def classes_of(names: Sequence[str], given: Sequence[str], known: Sequence[Any]) -> list[Any]:
    """Find each score column's class: from `given`, or from its name, as in p_spam and p_ham.

    With `known` classes, the names must be theirs; their order is never taken as a guess.
    """
    if given and len(given) != len(names):
        raise Mistake(
            f"--classes needs a label for each of the {len(names):,} scores: {listing(names, 10)}."
        )
    best = nearest_classes(given or names, known, trim=not given)
    if lacking := sorted(set(known) - set(best), key=sort_key):
        raise Mistake(
            f"No score column is for the label {listing(lacking, 10)}; they are for "
            f"{listing(best, 10)}. Correct it; or name the columns after the classes, or give "
            "their classes in that order with --classes."
        )
    if len(set(best)) < len(best):
        raise Mistake(f"Several score columns are for one class: {listing(best, 10)}.")
    return best


def nearest_classes(names: Sequence[str], known: Sequence[Any], *, trim: bool = True) -> list[Any]:
    """Turn column names into labels: cut the shared prefix and suffix that best fits `known`."""
    options = (match_labels(each, known) for each in (_trimmed_names(names) if trim else [names]))
    best, most = list[Any](), -1
    for option in options:
        if (found := len(set(option) & set(known))) > most:
            best, most = option, found
        if most == len(known):
            break
    if all(isinstance(label, int) for label in known):
        return [int(c) if re.fullmatch(r"0|-?[1-9]\d{0,9}", str(c)) else c for c in best]
    return best


def without_common_words(names: Sequence[str]) -> list[str]:
    """Strip the words that all names start or end with: is_spam and is_sale lose is_."""
    backward = [name[::-1] for name in names]
    shared = (commonprefix(each) for each in (names, backward))  # noqa: RUF071
    start, end = (len(re.sub(r"[^\W_]+$", "", text)) for text in shared)
    cut = [name[start : len(name) - end] for name in names]
    return cut if len(names) > 1 and all(cut) else list(names)


def class_in_name(name: str, given: Sequence[str], classes: Sequence[Any]) -> Any:
    """Return the class that a column scores: the last one `given`, or the one in its `name`.

    p_spam is for spam, and p_not_spam for the other class. fold0_prob names none, and gives None.
    """
    if given:
        return classes[class_code(match_label(given[-1], classes), classes)]
    endings = [(start.end(), name[start.end() :]) for start in re.finditer(r"^|[\W_]", name)]
    found = []
    for start, text in (*endings, *((word.start(), word[0]) for word in _WORD.finditer(name))):
        before = ["", *_WORD.findall(name[:start].lower())][-1]
        label, is_number = match_label(text, classes), not re.search(r"[^\W\d_]", text)
        if label not in classes or before == "vs":
            continue
        if is_number and _BEFORE_A_COUNT.fullmatch(before):
            continue
        if before in _NEGATIONS:
            label = next((other for other in classes if other != label), None)
        if (start, text) in endings:
            return label
        found.append(label)
    if len(set(found)) > 1:
        raise Mistake(
            f"Which class does the column {name!r} score? Both appear in its name. Rename it "
            "p_CLASS; or for --scores, give both classes with --classes, the column's own last."
        )
    return found[0] if found else None


def _unpacked(name: str, column: Column, layout: Layout) -> ScoreColumns | None:
    """The scores in a column of lists or records, also as text; None for a column of numbers."""
    values, labels = to_matrix(column), None
    if values is None:
        start = column.drop_null().slice(0, 1000).to_pylist()
        has_brackets = any(str(cell).lstrip().startswith(("[", "{", "(")) for cell in start)
        if not (pa.types.is_nested(column.type) or has_brackets):
            return None
        # In slices, so that the cells never all exist as Python objects.
        parts = (column.slice(first, 1000).to_pylist() for first in range(0, len(column), 1000))
        frame = unpack_cells(chain.from_iterable(parts), f"the column {name!r}")
        if not isinstance(frame.columns, pd.RangeIndex):
            frame = frame if layout.exact_labels else _merge_spellings(name, frame)
            labels = frame.columns
        values = frame.to_numpy()
    names = list(map(str, range(values.shape[1]) if labels is None else labels))
    blank = np.isnan(values)
    partial = labels is not None and (len(names) == 1 or (blank.any(1) & ~blank.all(1)).any())
    return ScoreColumns(values, names, names, bool(partial))


def _merge_spellings(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """Join the columns of labels such as "Spam" and "spam", under the commonest spelling."""
    spellings = defaultdict(list)
    for label in frame.count().sort_values(ascending=False, kind="stable").index:
        spellings[label_key(label)].append(label)
    for first, *others in spellings.values():
        for other in others:
            if (frame[first].notna() & frame[other].notna()).any():
                raise Mistake(
                    f"A row of the column {name!r} scores both {first!r} and {other!r}. Combine "
                    "them, or pass --exact-labels if they are different classes."
                )
            frame[first] = frame[first].fillna(frame.pop(other))
    return frame


def _trimmed_names(names: Sequence[str]) -> list[Sequence[str]]:
    """List every way to cut part of the shared prefix and suffix off all the names."""
    backward = [name[::-1] for name in names]
    start, end = (len(commonprefix(each)) for each in (names, backward))  # noqa: RUF071
    cuts = [(a, b) for a in range(start + 1) for b in range(end + 1)]
    return [[name[a : len(name) - b] for name in names] for a, b in cuts[:500]]

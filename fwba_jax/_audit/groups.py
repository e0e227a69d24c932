"""Users' group columns as groupings: each column on its own, and all of them crossed."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import Caution, Mistake
from fwba_jax._inputs.labels import Coded, encode, encode_pair

_MANY_GROUPS, _FEWEST_ROWS_EACH = 20, 10


class Grouping(NamedTuple):
    """Each row's group by one attribute, such as sex, as integer codes.

    Holds the audited rows' true groups, and if known their predicted groups and the training rows'
    groups.
    """

    by: str
    actual: Coded
    predicted: Coded | None = None
    in_training: Coded | None = None
    is_binned: bool = False  # whether a column of numbers was cut into quartiles

    @property
    def is_sparse(self) -> bool:
        """Whether the groups are too many and too small for their class shares to be estimated."""
        count = int(np.count_nonzero(np.bincount(self.actual.codes + 1)[1:]))
        return count > _MANY_GROUPS and len(self.actual.codes) < _FEWEST_ROWS_EACH * count

    def sizes(self, keep: np.ndarray) -> list[int]:
        """The number of each group's rows among those that `keep` marks."""
        return np.bincount(self.actual.codes[keep] + 1, minlength=len(self.actual.names) + 1)[
            1:
        ].tolist()

    @property
    def missing(self) -> dict[str, int]:
        columns = {"group": self.actual, "predicted_group": self.predicted}
        return {name: int((coded.codes < 0).sum()) for name, coded in columns.items() if coded}


def columns_of(groups: Any) -> dict[str, Any]:
    """The group columns by name, from one column, or a data frame or mapping of several."""
    if isinstance(groups, pd.DataFrame | Mapping):
        return {str(name): groups[name] for name in groups}
    return {} if groups is None else {str(getattr(groups, "name", None) or "group"): groups}


def groupings(groups: Any, predicted: Any, training: Any) -> tuple[list[Grouping], list[str]]:
    """Split the rows by each group column and by their intersection; also return notes to show."""
    columns, trained = columns_of(groups), list(columns_of(training).values())
    if predicted is not None:
        if len(columns) != 1:
            raise Mistake("predicted_groups needs the true groups too, as one column.")
        (column,) = columns.values()
        pair = encode_pair("groups", column, "predicted_groups", predicted)
        return [Grouping("group", *pair, encode("groups", trained[0]) if trained else None)], []
    if trained and len(trained) != len(columns):
        raise Mistake(f"The training groups must have the same {len(columns)} columns as groups.")
    if set(columns) == set(columns_of(training)):
        trained = [columns_of(training)[by] for by in columns]

    found, notes = [], list[str]()
    for place, (by, column) in enumerate(columns.items()):
        coded = [encode(by, each) for each in (column, *trained[place : place + 1])]
        if not coded[0].names:
            raise Mistake(f"No row has a value of the group {by!r}. Name another column, or none.")
        if binned := _is_a_measurement(Grouping(by, coded[0])):
            coded = _quartiles(coded)
            notes.append(Caution(f"{by!r} looks like a measurement, so its groups are quartiles."))
        training_rows = coded[1] if trained else None
        found.append(
            Grouping(by if len(columns) > 1 else "group", coded[0], None, training_rows, binned)
        )
    if len(found) > 1:
        others = [each.in_training for each in found if each.in_training]
        actual, in_training = _crossed([each.actual for each in found]), others and _crossed(others)
        binned = any(each.is_binned for each in found)
        found.append(Grouping(" & ".join(columns), actual, None, in_training or None, binned))
    return found, notes


def grouping_to_fix(found: Sequence[Grouping]) -> tuple[Grouping | None, list[str]]:
    """Choose the groups that each get their own score offsets: the finest split, last in `found`.

    If those groups are too small, or are quartiles of a number, return None and a note on why.
    """
    if found and (found[-1].is_binned or found[-1].is_sparse):
        why = "quartiles of a number" if found[-1].is_binned else "too small"
        return None, [f"No fix for each group was tried, since the groups are {why}."]
    return found[-1] if found else None, []


def _is_a_measurement(grouping: Grouping) -> bool:
    names = grouping.actual.names
    if len(names) <= _MANY_GROUPS or not all(isinstance(name, Real) for name in names):
        return False
    return grouping.is_sparse or not all(float(name).is_integer() for name in names)


def _quartiles(columns: list[Coded]) -> list[Coded]:
    """Bin numeric columns into four groups, all at the quartiles of the first column."""
    values = [np.append(np.array(names, float), np.nan)[codes] for codes, names in columns]
    cuts = np.unique(np.nanquantile(values[0], [0.25, 0.5, 0.75]))
    names = [f"up to {cuts[0]:.6g}"]
    names += [f"{low:.6g} to {high:.6g}" for low, high in pairwise(cuts)]
    names += [f"over {cuts[-1]:.6g}"]
    return [Coded(np.where(np.isnan(v), -1, np.searchsorted(cuts, v)), names) for v in values]


def _crossed(columns: list[Coded]) -> Coded:
    """Intersect group columns: make a group for each combination of their values that occurs."""
    table = np.column_stack([column.codes for column in columns])
    whole, codes = (table >= 0).all(axis=1), np.full(len(table), -1)
    kinds, codes[whole] = np.unique(table[whole], axis=0, return_inverse=True)
    names = [
        " & ".join(str(column.names[code]) for column, code in zip(columns, kind, strict=True))
        for kind in kinds
    ]
    return Coded(codes, names)

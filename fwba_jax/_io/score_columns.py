"""Read a table's columns of scores: a number in each cell, or a list or record of them."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.class_names import classes_in_names
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.scores import Columns, column_names, is_packed, unpack_cells
from fwba_jax._io.cells import Column, FileTable, Stems, to_matrix
from fwba_jax._io.options import Layout
from fwba_jax._io.spellings import parse_numbers, variants

_COLUMNS_AT_ONCE = 64  # so that a wide table is not held in two forms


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


def read_score_columns(table: FileTable, names: Stems, layout: Layout) -> ScoreColumns:
    """Read the named columns as scores, or unpack one column of lists or maps."""
    first, *others = names
    cells = None if others else _unpack(first, table.data[first], layout)
    if cells is None:
        values = read_matrix(table, list(names), layout)
        return ScoreColumns(pd.DataFrame(values, columns=[*names], copy=False), [*names.values()])
    width, is_labelled = cells.shape[1], bool(column_names(cells))
    partial = is_labelled and (width == 1 or cells.count(axis=1).between(1, width - 1).any())
    stems = list(map(str, cells if is_labelled or width > 1 else names))
    return ScoreColumns(cells.set_axis(stems, axis=1), stems, partial)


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

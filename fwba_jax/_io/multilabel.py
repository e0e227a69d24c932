"""Read several labels a row: a column of 0 and 1 for each label, and a score for each."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import Caution, Mistake
from fwba_jax._inputs.names import listing
from fwba_jax._io.cells import to_numpy
from fwba_jax._io.labels import label_key, labels, match_labels
from fwba_jax._io.options import Columns
from fwba_jax._io.scores import classes_of, nearest_classes, without_common_words
from fwba_jax._io.table import Table

_ANSWERS = {0: 0.0, 1: 1.0, "no": 0.0, "yes": 1.0}


def label_names(chosen: Mapping[str, str | None]) -> list[str]:
    """Derive label names from column names: what a pattern's * matched; billing for is_billing."""
    stems = [stem for stem in chosen.values() if stem]
    return stems if len(set(stems)) == len(chosen) else without_common_words(list(chosen))


def indicators(table: Table, columns: Sequence[str], names: Any, asked: Columns) -> pd.DataFrame:
    """Read yes/no `columns` as a data frame of 0, 1 and NaN, whose columns are called `names`."""
    found = []
    for column in columns:
        codes, seen = pd.factorize(
            labels(to_numpy(table.columns[column]), missing=asked.missing)[0]
        )
        if others := [label for label in seen if label_key(label) not in _ANSWERS]:
            raise Mistake(
                f"With --targets, the column {column!r} must hold 0 and 1; it has "
                f"{listing(others, 3)}. For one label a row, use --target."
            )
        found.append(np.array([*(_ANSWERS[label_key(label)] for label in seen), np.nan])[codes])
    return pd.DataFrame(np.transpose(found), columns=pd.Index(names, object))


def in_label_order(
    names: Sequence[str], targets: Mapping[str, Any], given: Sequence[str], flag: str, table: Table
) -> list[int]:
    """Find each label's prediction or score column, as a position in `names`.

    `targets` maps each true-label column to its label. Columns are matched by name, or by the
    labels `given`; by position only if no name matches.
    """
    known = list(targets.values())
    given = [targets.get(column, column) for column in match_labels(given, list(targets))]
    if len(names) == len(known) == 1:
        return [0]
    if len(names) < len(known):
        raise Mistake(f"{flag} needs a column for each of the {len(known):,} --targets.")
    if given or set(nearest_classes(names, known)) & set(known) or len(names) > len(known):
        found = classes_of(names, given, known)
        if extra := [name for name, label in zip(names, found, strict=True) if label not in known]:
            table.notes.append(f"Not used, since it has no target: {listing(extra, 10)}.")
        return [found.index(label) for label in known]
    pairs = [f"{name!r} for {label!r}" for name, label in zip(names, known, strict=True)]
    note = f"{flag} were matched to --targets in order: {', '.join(pairs[:5])}"
    table.notes.append(Caution(note + (", and so on." if len(pairs) > 5 else ".")))
    return list(range(len(names)))

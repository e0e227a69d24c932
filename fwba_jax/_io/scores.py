"""A file's columns of scores, and the class that each is for."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from jaxtyping import Float

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import class_code
from fwba_jax._inputs.names import listing
from fwba_jax._io.labels import meant
from fwba_jax._io.options import Layout
from fwba_jax._io.table import Table
from fwba_jax._io.values import numeric_columns


def numbers(table: Table, names: Sequence[str], layout: Layout) -> Float[np.ndarray, "n columns"]:
    """NaN where one is missing."""
    if len(set(names)) < len(names):
        raise Mistake(f"A column is named twice among {listing(names)}.")
    columns = {name: table.columns[name] for name in names}
    found = numeric_columns(columns, layout.missing, layout.decimal, table.separator)
    if others := [name for name in names if name not in found]:
        raise Mistake(f"The column {listing(others, 5)} must hold numbers.")
    values = np.column_stack([found[name] for name in names])
    for place, name in enumerate(names):
        if any(isinstance(cell, str) and "%" in cell for cell in columns[name][:20]):
            values[:, place] /= 100
    return values


def classes_of(names: Sequence[str], given: Sequence[str], known: Sequence[Any]) -> list[Any]:
    """The class of each of several columns: `given`, or in its name, as in p_spam and p_ham.

    With `known` classes, the names must be theirs; their order is never taken as a guess.
    """
    if given and len(given) != len(names):
        raise Mistake(f"--classes needs one label for each of the {len(names):,} score columns.")
    options = [
        [meant(text, known) for text in each] for each in ([given] if given else _readings(names))
    ]
    best = max(options, key=lambda classes: len(set(classes) & set(known)))
    if lacking := [label for label in known if label not in best]:
        raise Mistake(
            f"No score column is for the label {listing(lacking, 10)}. Correct it; or name the "
            "columns after the classes, or give their classes in order with --classes."
        )
    if len(set(best)) < len(best):
        raise Mistake(f"Several score columns are for one class: {listing(best, 10)}.")
    return best


def class_in_name(name: str, given: Sequence[str], classes: Sequence[Any]) -> Any:
    """The one class that a single column is `given`, or is named after; else None."""
    if given:
        return classes[class_code(meant(given[-1], classes), list(classes))]
    words = re.split(r"[\W_]+|(?<=\D)(?=\d)", name)
    endings = [
        name[place:] for place in range(len(name)) if not name[place - 1].isalnum() or not place
    ]
    found = [label for text in (*endings, *words) if (label := meant(text, classes)) in classes]
    return found[0] if found else None


def _readings(names: Sequence[str]) -> list[Sequence[str]]:
    """The names as they are, and without what they all start or end with."""

    def shared(texts: Sequence[str]) -> int:
        return len(list(takewhile(lambda same: len(set(same)) == 1, zip(*texts, strict=False))))

    start, end = shared(names), shared([name[::-1] for name in names])
    cuts = [(a, b) for a in range(start + 1) for b in range(end + 1)]
    return [[name[a : len(name) - b] for name in names] for a, b in cuts[:500]]

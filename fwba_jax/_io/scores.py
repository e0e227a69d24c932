"""A file's columns of scores, and the class that each is for."""

import re
from collections.abc import Sequence
from os.path import commonprefix
from typing import Any

import numpy as np
from jaxtyping import Float

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import class_code
from fwba_jax._inputs.names import listing
from fwba_jax._io.labels import match_label
from fwba_jax._io.options import Layout
from fwba_jax._io.table import Table
from fwba_jax._io.values import numeric_columns


def numbers(table: Table, names: Sequence[str], layout: Layout) -> Float[np.ndarray, "n columns"]:
    """The named columns as a matrix of numbers, with NaN for missing ones and 5% as 0.05."""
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
    candidates = [given] if given else _trimmed_names(names)
    options = ([match_label(text, known) for text in each] for each in candidates)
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
    """The class of a lone score column: the last one `given`, or one in its name, or None."""
    if given:
        return classes[class_code(match_label(given[-1], classes), classes)]
    words = re.split(r"[\W_]+|(?<=\D)(?=\d)", name)
    endings = [name[start.end() :] for start in re.finditer(r"^|[\W_]", name)]
    found = [
        label for text in (*endings, *words) if (label := match_label(text, classes)) in classes
    ]
    return found[0] if found else None


def _trimmed_names(names: Sequence[str]) -> list[Sequence[str]]:
    """The list of names with each possible part of their common prefix and suffix cut off."""
    backward = [name[::-1] for name in names]
    start, end = (len(commonprefix(each)) for each in (names, backward))  # noqa: RUF071
    cuts = [(a, b) for a in range(start + 1) for b in range(end + 1)]
    return [[name[a : len(name) - b] for name in names] for a, b in cuts[:500]]

"""From a table's columns to a numeric matrix with named features."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from fwba_jax._inputs.checks import Mistake, listing
from fwba_jax._io.cells import FileTable
from fwba_jax._io.options import Layout
from fwba_jax._io.spellings import parse_numbers, unify_labels

_MAX_DENSE_ENTRIES = 50_000_000
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|index|key|no|nr|number|row|unnamed \d+)\W*$)|[a-z]I[dD]$"
)


class Features(NamedTuple):
    """A feature matrix with NaN for missing numbers, its columns' names, and notes for the user."""

    X: Any
    names: list[str]
    notes: list[str]


def encode_features(
    table: FileTable, rows: np.ndarray, skip: Collection[str], layout: Layout
) -> Features:
    """Build a feature matrix from a table: one-hot encode text, and drop IDs and constants."""
    data = table.data
    columns = {name: data[name].filter(rows) for name in data.column_names if name not in skip}
    numbers = parse_numbers(columns, layout, table.separator)
    blocks, names, identifiers, constants, gaps = [], [], [], [], []
    for name, column in columns.items():
        if (values := numbers.get(name)) is None:
            (labels,) = unify_labels(column, missing=layout.missing)
            codes, categories = pd.factorize(labels, use_na_sentinel=False)
            count, is_identifier = len(categories), len(categories) > max(len(codes) / 2, 5)
        else:
            count, is_identifier = pd.Series(values).nunique(), _is_row_counter(name, values)
        if count < 2:
            constants.append(name)  # it would act as a second intercept
        elif is_identifier:
            identifiers.append(name)
        elif values is None:
            blocks.append(sparse.eye_array(count, format="csr")[codes])
            names += [f"{name} = {'(missing)' if pd.isna(c) else c}" for c in categories]
        else:
            blocks.append(values.astype(float)[:, None])
            names.append(name)
            if missing := np.isnan(values).sum():
                gaps.append(f"{missing:,} in {name!r}")
    if table.matrix is not None:
        blocks.append(table.matrix[rows].astype(float))
        names += [f"X[{j}]" for j in range(table.matrix.shape[1])]
    if not blocks:
        raise Mistake(
            "There are no features to train on. To audit a column of labels, use --predictions."
        )

    remarks = {
        "Left out as identifiers, since their values hardly repeat": listing(identifiers),
        "Left out, since their values never vary": listing(constants),
        "Missing numbers were replaced by the training median": ", ".join(gaps[:10]),
    }
    notes = [f"{remark}: {which}." for remark, which in remarks.items() if which]
    return Features(_stack_columns(blocks, names, sparse.issparse(table.matrix)), names, notes)


def _stack_columns(blocks: list[Any], names: list[str], was_sparse: bool) -> Any:
    large = blocks[0].shape[0] * len(names) > _MAX_DENSE_ENTRIES
    if was_sparse or (large and any(map(sparse.issparse, blocks))):
        X = sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
        X.indices, X.indptr = sparse.safely_cast_index_arrays(X, np.int32)  # as scikit-learn needs
        infinite = X.indices[np.isinf(X.data)]
    else:
        X = np.hstack([block.toarray() if sparse.issparse(block) else block for block in blocks])
        infinite = np.flatnonzero(np.isinf(X).any(axis=0))
    if len(infinite):
        raise Mistake(f"The feature {names[infinite[0]]!r} has infinite values; correct them.")
    return X


def _is_row_counter(name: str, values: np.ndarray) -> bool:
    """Whether a column is distinct whole numbers that are named, ordered or spaced like an ID."""
    if len(np.unique(values)) < len(values) or not np.array_equal(values, values.round()):
        return False
    steps = np.diff(values)
    counts = (steps > 0).all() or (steps < 0).all() or np.ptp(values) == len(values) - 1
    return bool(_IDENTIFIER.search(name) or (len(values) >= 20 and counts))

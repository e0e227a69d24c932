"""Short hashes of data, to notice when it has changed."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def digest(*arrays: Any) -> str:
    """A hash of dense arrays, sparse arrays and data frames."""
    state = hashlib.sha256()
    for array in arrays:
        if isinstance(array, np.ndarray) and array.dtype.hasobject:
            array = pd.DataFrame(array)
        if isinstance(array, pd.DataFrame | pd.Series):
            array = pd.util.hash_pandas_object(array).to_numpy()
        state.update(repr(array.shape).encode())
        rows = array.tocsr() if hasattr(array, "tocsr") else None
        for part in [array] if rows is None else [rows.data, rows.indices, rows.indptr]:
            state.update(np.ascontiguousarray(part).view(np.uint8).data)
    return state.hexdigest()[:16]


def digest_inputs(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the named data sets `inputs` with each array or tuple of arrays replaced by a hash."""
    found = dict(inputs)
    for name, value in inputs.items():
        arrays = value if isinstance(value, tuple) else (value,)
        if all(getattr(array, "ndim", 0) for array in arrays):
            found[name] = digest(*arrays)
    return found

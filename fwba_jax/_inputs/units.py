"""Units: clusters of rows that are not independent, such as one patient's."""

from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._inputs.labels import encode
from fwba_jax._inputs.scores import Codes


def unit_codes(units: Any) -> Codes | None:
    """Number the clusters of rows (such as patients). A row with no ID is a cluster by itself."""
    if units is None:
        return None
    codes, names = encode("units", units)
    return pd.factorize(np.where(codes < 0, len(names) + np.arange(len(codes)), codes))[0]

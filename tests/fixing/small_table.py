"""A table of 60 rows with features, labels and predictions, for the tests of `fwba audit`."""

import numpy as np
import pandas as pd

import theory
from fwba_jax import sample

X, Y = sample(theory.synthetic(weak=1), 60)
TABLE = pd.DataFrame(X.astype(float).round(2), columns=["a", "b", "c"]).assign(
    sex=np.resize(["f", "m", "m"], 60),
    label=np.where(Y, "yes", "no"),
    guess=np.where(X[:, 0] > 0, "yes", "no"),
)
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")
COLUMNS = "--target label --predictions guess --group sex"


def figures(result):
    return {name: value for name, value in result.items() if name != "notes"}

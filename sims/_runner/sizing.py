"""How many runs each parameter setting needs for its mean bias to reach a standard error.

Pilot runs estimate the variance and are then left out of the results. Since the reported runs do
not influence their own number, their mean is unbiased.
"""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import chdtri

PILOT_START = 2**40  # far from the index of any run that counts
PILOT_RUNS = 64
MOST_RUNS = 1_000_000
_FEWEST_RUNS = 16
# Cells that differ only on these axes share their samples, so they get as many runs each.
_METHOD_AXES = (
    *("rule", "learning_rate", "epochs", "batch_size", "penalty", "alpha", "mitigation"),
    *("intercept_rate", "intercept_penalty", "multiclass", "save_at", "step", "label", "group"),
)


def runs_needed(pilot: pd.DataFrame, grid: pd.DataFrame, target_se: float) -> pd.Series:
    """Estimate the runs that each setting in `grid` needs for a standard error of `target_se`.

    The estimate uses the upper 95% confidence bound on the variance of the bias in the `pilot`
    runs.
    """
    bias = pilot.groupby("cell")["bias"]
    freedom = (bias.count() - 1).clip(lower=1)
    needed = np.ceil(bias.var().fillna(0) * freedom / chdtri(freedom, 0.95) / target_se**2)
    data_axes = [grid[axis] for axis in grid if axis not in _METHOD_AXES] or [np.zeros(len(needed))]
    needed = needed.groupby(data_axes, dropna=False).transform("max")
    return needed.clip(_FEWEST_RUNS, 10**12).astype(int)


def stages(most: int) -> list[range]:
    """Split the run indices below `most` into consecutive ranges whose ends grow fourfold.

    Each range is planned separately, without the parameter settings that have enough runs.
    """
    edges = [0, *(edge for power in range(4, 16) if (edge := 4**power) < most), most]
    return [range(start, stop) for start, stop in pairwise(edges)]

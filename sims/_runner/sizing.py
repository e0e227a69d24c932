"""How many runs each cell needs to reach a standard error.

A pilot measures the spread and is then set aside. Since the runs that count have no say in how
many of them there are, their mean is unbiased.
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
    """Each cell's number of runs, from the upper 95% bound of its variance in the pilot."""
    bias = pilot.groupby("cell")["bias"]
    freedom = (bias.count() - 1).clip(lower=1)
    needed = np.ceil(bias.var().fillna(0) * freedom / chdtri(freedom, 0.95) / target_se**2)
    data_axes = [grid[axis] for axis in grid if axis not in _METHOD_AXES] or [np.zeros(len(needed))]
    needed = needed.groupby(data_axes, dropna=False).transform("max")
    return needed.clip(_FEWEST_RUNS, 10**12).astype(int)


def stages(most: int) -> list[range]:
    """Ranges of runs that grow fourfold. Each is planned anew, without the cells that are done."""
    edges = [0, *(edge for power in range(4, 16) if (edge := 4**power) < most), most]
    return [range(start, stop) for start, stop in pairwise(edges)]

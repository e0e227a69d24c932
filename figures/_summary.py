"""Summarize a table of runs as one row per cell (parameter setting)."""

import re
from typing import Any

import numpy as np
import pandas as pd

FIRST_COLUMNS = ["seeds", "failed", "bias", "bias_se", "abs_bias", "accuracy", "accuracy_se"]
_SHARE = re.compile(r"((bayes|predicted|reported)_)?((abs_)?bias|accuracy|share|recall)(_\w+)?")


def as_grid(columns: Any, cells: int) -> pd.DataFrame:
    """Build a data frame of `cells` rows from `columns`; integers stay integers beside blanks."""
    with np.errstate(invalid="ignore"):  # pandas 2 tries every float as an integer
        return pd.DataFrame(columns, range(cells)).convert_dtypes()


def summarize(grid: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Average each metric over the runs of each parameter setting in `grid`, with standard errors.

    Failed runs are counted, but left out of the means.
    """
    numbers = runs.select_dtypes("number").drop(columns=["cell", "seed", "run"], errors="ignore")
    measures = numbers.assign(abs_bias=runs["bias"].abs())
    sound = measures[~runs["failed"]].groupby(runs["cell"])
    mean, error = sound.mean(), sound.sem()
    columns = {"seeds": runs["cell"].value_counts(), "failed": runs.groupby("cell")["failed"].sum()}
    for name in measures:
        columns |= {f"{name}": mean[name], f"{name}_se": error[name]}
    table = pd.DataFrame(columns).reindex(grid.index)
    table[["seeds", "failed"]] = table[["seeds", "failed"]].fillna(0).astype(np.int64)
    return grid.join(table[FIRST_COLUMNS + [name for name in table if name not in FIRST_COLUMNS]])


def is_share(measure: str) -> bool:
    """Whether the named metric is a proportion, such as accuracy, and so is shown in percent."""
    return bool(_SHARE.fullmatch(measure))


def axes_of(table: pd.DataFrame, end: str = "seeds") -> list[str]:
    """Name a results table's parameter columns: those before `end` ("cell" for a table of runs)."""
    return list(table.columns[: list(table).index(end)])


def varying_axes(summary: pd.DataFrame) -> list[str]:
    """Name the parameter columns whose values differ between the rows of a results summary.

    A parameter with one value and some blanks, such as an option that only some learning rules
    have, is included only if the other parameters do not tell all the rows apart.
    """
    axes = axes_of(summary)
    varying = [axis for axis in axes if summary[axis].nunique() > 1]
    for axis in axes if distinct_rows(summary, varying) < len(summary) else ():
        if distinct_rows(summary, [*varying, axis]) > distinct_rows(summary, varying):
            varying.append(axis)
    return [axis for axis in axes if axis in varying]


def distinct_rows(table: pd.DataFrame, columns: list[str]) -> int:
    return len(table[list(dict.fromkeys(columns))].drop_duplicates()) if columns else 1


def lists_an_axis(flag: str, value: Any, grid: pd.DataFrame) -> bool:
    """Whether a flag just lists the values of a column of the parameter `grid`.

    For example, --datasets lists the values of the column `dataset`.
    """
    if flag in grid or flag.removesuffix("s") in grid:
        return True
    if not isinstance(value, list | tuple) or not value:
        return False
    return any({*map(str, value)} == {*map(str, grid[axis].dropna())} for axis in grid)

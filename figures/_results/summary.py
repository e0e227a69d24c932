"""From a row per run to a row per cell."""

import re
from typing import Any

import numpy as np
import pandas as pd

FIRST_COLUMNS = ["seeds", "failed", "bias", "bias_se", "abs_bias", "accuracy", "accuracy_se"]
_SHARE = re.compile(r"((bayes|predicted|reported)_)?((abs_)?bias|accuracy|share|recall)(_\w+)?")


def as_grid(columns: Any, cells: int) -> pd.DataFrame:
    """A table of the cells' axes, in which whole numbers stay whole beside missing values."""
    with np.errstate(invalid="ignore"):  # pandas 2 tries every float as an integer
        return pd.DataFrame(columns, range(cells)).convert_dtypes()


def summarize(grid: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """The mean and standard error of every measure, over the runs that did not fail."""
    measures = runs.select_dtypes("float").assign(abs_bias=runs["bias"].abs())
    sound = measures[~runs["failed"]].groupby(runs["cell"])
    mean, error = sound.mean(), sound.sem()
    columns = {"seeds": runs["cell"].value_counts(), "failed": runs.groupby("cell")["failed"].sum()}
    for name in measures:
        columns |= {f"{name}": mean[name], f"{name}_se": error[name]}
    table = pd.DataFrame(columns).reindex(grid.index)
    table[["seeds", "failed"]] = table[["seeds", "failed"]].fillna(0).astype(np.int64)
    return grid.join(table[FIRST_COLUMNS + [name for name in table if name not in FIRST_COLUMNS]])


def is_share(measure: str) -> bool:
    """Whether the measure is a share of the rows, and so is shown in percent."""
    return bool(_SHARE.fullmatch(measure))


def axes_of(table: pd.DataFrame, end: str = "seeds") -> list[str]:
    """A summary's axes are its columns before `seeds`, and those of the runs are before `cell`."""
    return list(table.columns[: list(table).index(end)])


def varying_axes(summary: pd.DataFrame) -> list[str]:
    """The axes that tell the cells apart.

    An axis with one value and some blanks, such as an option that only some rules have, is among
    them only if the others do not tell all the cells apart.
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
    """Whether a flag only lists the values of an axis, as --datasets does those of `dataset`."""
    if flag in grid or flag.removesuffix("s") in grid:
        return True
    if not isinstance(value, list | tuple) or not value:
        return False
    return any({*map(str, value)} == {*map(str, grid[axis].dropna())} for axis in grid)

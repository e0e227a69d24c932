"""From a row per run to a row per cell."""

import numpy as np
import pandas as pd

from sims._runner.experiment import Point

_FIRST = ["seeds", "failed", "bias", "bias_se", "abs_bias", "accuracy", "accuracy_se"]


def with_references(
    points: list[Point], baseline: tuple[str, str] | None
) -> tuple[list[Point], dict[int, int]]:
    """The points, followed by any reference cells that they lack, and each cell's reference."""
    if baseline is None or all(point[baseline[0]] == baseline[1] for point in points):
        return points, {}
    places = {tuple(point.items()): cell for cell, point in enumerate(points)}
    references = {
        cell: places.setdefault(tuple((point | dict([baseline])).items()), len(places))
        for cell, point in enumerate(points)
    }
    return [dict(items) for items in places], references


def with_changes(runs: pd.DataFrame, references: dict[int, int]) -> pd.DataFrame:
    """Add each run's difference from the same run of its reference cell."""
    if not references:
        return runs
    measures = runs[["bias", "accuracy"]].assign(abs_bias=runs["bias"].abs())
    by_run = measures.set_index([runs["cell"], runs["run"]])
    partners = pd.MultiIndex.from_arrays([runs["cell"].map(references), runs["run"]])
    return runs.join((measures - by_run.reindex(partners).to_numpy()).add_suffix("_change"))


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
    return grid.join(table[_FIRST + [name for name in table if name not in _FIRST]])

"""From a row per run to a row per cell."""

from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._inputs.names import listing, look_up, name_of, told_apart
from sims._runner.display import describe_cells
from sims._runner.experiment import Point, key_of

_PLAIN = {int, float, str, bool, type(None)}
_FIRST = ["seeds", "failed", "bias", "bias_se", "abs_bias", "accuracy", "accuracy_se"]


def with_references(
    points: list[Point], baseline: tuple[str, Any] | None
) -> tuple[list[Point], dict[int, int]]:
    """Add the baseline points that are missing, and map each cell to its baseline cell."""
    if baseline is None:
        return points, {}
    axis, value = baseline
    if all(look_up("baseline axis", axis, point) == value for point in points):
        return points, {}
    places = {key_of(tuple(point.items())): cell for cell, point in enumerate(points)}
    extended, references = list(points), {}
    for cell, point in enumerate(points):
        reference = point | {axis: value}
        references[cell] = places.setdefault(key_of(tuple(reference.items())), len(extended))
        if references[cell] == len(extended):
            extended.append(reference)
    return extended, references


def as_table(points: list[Point]) -> pd.DataFrame:
    """A row for each point. A function, model or other such value appears by its name."""
    columns = {}
    for axis in dict.fromkeys(chain.from_iterable(points)):
        values = [point.get(axis) for point in points]
        if not set(map(type, values)) <= _PLAIN and not all(map(_is_data, values)):
            distinct = {key_of(value): value for value in values if value is not None}
            names = dict(zip(distinct, told_apart(map(name_of, distinct.values())), strict=True))
            values = [names.get(key_of(value)) for value in values]
        columns[axis] = values
    with np.errstate(invalid="ignore"):  # pandas 2 tries every float as an integer
        return pd.DataFrame(columns, range(len(points))).convert_dtypes()


def _is_data(value: Any) -> bool:
    return all(map(_is_data, value)) if isinstance(value, tuple) else pd.api.types.is_scalar(value)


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


def name_failures(grid: pd.DataFrame, runs: pd.DataFrame) -> list[str]:
    """Notes that list the runs that diverged, and those whose solver did not converge."""
    stalled = ~runs["failed"] & runs.get("converged", pd.Series(True, runs.index)).eq(False)
    kinds = {
        "Diverged, and left out of the means (a smaller --learning-rate may help)": runs["failed"],
        "Did not converge, but counted (a larger --alpha may help)": stalled,
    }
    names = describe_cells(grid, runs["cell"][runs["failed"] | stalled].unique())
    return [
        f"{what}: {names[cell]}: runs {listing(rows.tolist(), 8)}."
        for what, chosen in kinds.items()
        for cell, rows in runs[chosen].groupby("cell")["run"]
    ]

"""Tabulate parameter settings, paired differences from a baseline, and failed runs."""

from itertools import chain
from typing import Any

import pandas as pd

from figures._summary import as_grid
from fwba_jax._inputs.names import labels_of
from sims._runner.display import describe_cells
from sims._runner.experiment import OneOf, Point, key_of

_PLAIN = {int, float, str, bool}


def with_references(
    points: list[Point], baseline: tuple[str, Any] | None
) -> tuple[list[Point], dict[int, int]]:
    """Pair each parameter setting with its baseline: the same, with one parameter replaced.

    `baseline` is that parameter's name and value. Return `points` with any missing baselines
    appended, and a map from each setting's index to its baseline's.
    """
    if baseline is None:
        return points, {}
    axis, value = baseline
    if all(OneOf("baseline axis", point).pick(axis) == value for point in points):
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
    """Tabulate parameter settings, one per row. A function, model or the like appears by name."""
    columns = {}
    for axis in dict.fromkeys(chain.from_iterable(points)):
        values = [point.get(axis) for point in points]
        kinds = {type(value) for value in values if value is not None}
        mixed = len(kinds) > 1 and bool(kinds & {str, bool})  # Parquet has no such column
        if mixed or not (kinds <= _PLAIN or all(map(_is_data, values))):
            distinct = {key_of(value): value for value in values if value is not None}
            names = dict(zip(distinct, labels_of([*distinct.values()]), strict=True))
            values = [names.get(key_of(value)) for value in values]
        columns[axis] = values
    return as_grid(columns, len(points))


def _is_data(value: Any) -> bool:
    return all(map(_is_data, value)) if isinstance(value, tuple) else pd.api.types.is_scalar(value)


def with_changes(runs: pd.DataFrame, references: dict[int, int]) -> pd.DataFrame:
    """Add `_change` columns: each run's bias and accuracy minus its baseline's at the same seed.

    `references` maps the number of each parameter setting to that of its baseline setting.
    """
    if not references:
        return runs
    measures = runs[["bias", "accuracy"]].assign(abs_bias=runs["bias"].abs())
    by_run = measures.set_index([runs["cell"], runs["run"]])
    partners = pd.MultiIndex.from_arrays([runs["cell"].map(references), runs["run"]])
    return runs.join((measures - by_run.reindex(partners).to_numpy()).add_suffix("_change"))


def name_failures(grid: pd.DataFrame, runs: pd.DataFrame) -> list[str]:
    """Notes that list the runs that diverged, and those whose solver did not converge."""
    stalled = ~runs["failed"] & runs.get("converged", pd.Series(True, runs.index)).eq(False)
    kinds = {
        "Diverged, and left out of the means (a smaller --learning-rate may help)": runs["failed"],
        "Did not converge, but counted (a larger --alpha may help)": stalled,
    }
    names = describe_cells(grid, runs["cell"][runs["failed"] | stalled].unique())
    return [
        f"{what}: {names[cell]}: runs {_first_few(rows.tolist())}."
        for what, chosen in kinds.items()
        for cell, rows in runs[chosen].groupby("cell")["run"]
    ]


def _first_few(runs: list[int]) -> str:
    return ", ".join(map(str, runs[:8])) + f" and {len(runs) - 8:,} more" * (len(runs) > 8)

"""The tables of results: read a folder's, summarize runs by cell, and join several folders.

Folders are read here, and not in `sims` which writes them, since drawing a folder needs only its
tables. Runs from several folders are pooled only if the same code is known to have made them.
"""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pyarrow import parquet

log = logging.getLogger(__name__)

FORMAT = 2
Record = dict[str, Any]

_ENTRIES = {"experiment": str, "config": dict, "inputs": dict, "files": list}
_KNOWN_BEFOREHAND = ("bayes_", "predicted_", "reported_")
FIRST_COLUMNS = ["seeds", "failed", "bias", "bias_se", "abs_bias", "accuracy", "accuracy_se"]
_SHARE = re.compile(
    r"((bayes|predicted|reported)_)?((abs_)?bias|(worst_group_)?accuracy|share|recall)(_\w+)?"
)


class Unusable(ValueError):
    """The results cannot be read, joined or drawn as asked. The message says what to change."""


def read_record(folder: Path) -> Record | None:
    """Read a results folder's run.json (its configuration); None if it is missing or damaged."""
    try:
        stored = json.loads((folder / "run.json").read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
        return None
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        return None
    if stored["format"] > FORMAT:
        raise Unusable(
            f"{folder} is in the newer format {stored['format']}, and this release reads up to "
            f"{FORMAT}. Upgrade fwba-jax, or choose another folder."
        )
    sound = all(isinstance(stored.get(entry), kind) for entry, kind in _ENTRIES.items())
    return stored if sound and all(isinstance(name, str) for name in stored["files"]) else None


def required_record(folder: Path) -> Record:
    if (record := read_record(folder)) is None:
        raise Unusable(f"{folder} has no readable run.json; give a results folder.")
    return record


def read_table(file: Path) -> pd.DataFrame:
    if not file.is_file():
        raise Unusable(f"{file.parent} has no {file.name}; run its experiment again to finish it.")
    try:
        if file.suffix == ".parquet":
            return pd.read_parquet(file)
        # A CSV file has no types, and the runs show which axes are text, such as 007.
        runs = file.with_name("runs.parquet")
        fields = parquet.read_schema(runs) if runs.exists() else ()
        return read_csv(
            file, [field.name for field in fields if str(field.type).endswith("string")]
        )
    except (ValueError, OSError) as error:
        raise Unusable(f"{file} cannot be read: {error}") from error


def read_csv(source: Any, texts: list[str]) -> pd.DataFrame:
    """Read a table of ours, without the `'` that keeps a spreadsheet from running a cell."""
    # Only an empty cell is missing: a class or a data set may well be called "None".
    kinds = dict.fromkeys(texts, str)
    table = pd.read_csv(source, dtype=kinds, keep_default_na=False, na_values=[""])
    return table.replace(r"^'(?= *[-=+@\t\r\n])", "", regex=True)


class Tables(NamedTuple):
    summary: pd.DataFrame
    runs: pd.DataFrame


class _SavedFolder(NamedTuple):
    path: Path
    record: Record
    summary: pd.DataFrame
    runs: pd.DataFrame


class _SavedCell(NamedTuple):
    """One cell of a results folder: its `row` of the summary, and its value on each axis."""

    folder: _SavedFolder
    row: int
    point: dict[str, Any]

    def recorded(self, entry: str) -> Any:
        """The cell's part of an entry of run.json, or None if the folder does not record it."""
        record = self.folder.record
        return record[entry][self.row] if entry in record else None


def load(*folders: str | Path) -> Tables:
    """Read one results folder, or join several, as `sims.load` describes."""
    if not folders:
        raise Unusable("Give at least one results folder.")
    saved = [_read(Path(folder).expanduser()) for folder in folders]
    if len(saved) == 1:
        return Tables(saved[0].summary, saved[0].runs)
    _check_same_data(saved)
    cells = list(_cells(saved))
    if not _can_pool(cells):
        cells = [c._replace(point=c.point | {"folder": str(c.folder.path)}) for c in cells]

    points = {tuple(cell.point.values()): cell.point for cell in cells}
    places = {key: place for place, key in enumerate(points)}
    renumbered: dict[int, dict[int, int]] = defaultdict(dict)
    for cell in cells:
        renumbered[id(cell.folder)][cell.row] = places[tuple(cell.point.values())]
    parts, known = [], []
    for folder in saved:
        own, measures = renumbered[id(folder)], folder.runs.drop(columns=axes_of(folder.summary))
        parts.append(measures.assign(cell=measures["cell"].map(own)))
        theory = folder.summary.columns.str.startswith(_KNOWN_BEFOREHAND)
        known.append(folder.summary.loc[list(own), theory].rename(index=own))

    key = ["cell", "seed", "run"]
    runs = pd.concat(parts).drop_duplicates(key).sort_values(key, ignore_index=True)
    grid = as_grid(list(points.values()), len(points))
    summary = summarize(grid, runs)
    theory = pd.concat(known).groupby(level=0).first()
    summary = summary.join(theory.drop(columns=summary.columns, errors="ignore"))
    return Tables(summary, grid.loc[runs["cell"]].reset_index(drop=True).join(runs))


def _read(path: Path) -> _SavedFolder:
    record = required_record(path)
    if record.get("seeds") is None:
        raise Unusable(f"{path} is unfinished; run its experiment again to finish it.")
    summary, runs = read_table(path / "summary.csv"), read_table(path / "runs.parquet")
    # The column `seed` is the base seed's, so a user's axis of that name steps aside.
    summary, runs = (table.rename(columns={"seed": "seed_axis"}) for table in (summary, runs))
    return _SavedFolder(path, record, summary, runs.assign(seed=record["config"]["seed"]))


def _check_same_data(saved: list[_SavedFolder]) -> None:
    for one, other in combinations(saved, 2):
        for name, digest in one.record["inputs"].items():
            same_experiment = one.record["experiment"] == other.record["experiment"]
            if same_experiment and other.record["inputs"].get(name, digest) != digest:
                raise Unusable(
                    f"{one.path} and {other.path} differ in the data of {name}. "
                    "Load them one at a time."
                )


def _cells(saved: list[_SavedFolder]) -> Iterator[_SavedCell]:
    """Yield the parameter settings of all the results folders, over one common set of parameters.

    A flag in which the folders differ counts as one more parameter.
    """
    axes = list(dict.fromkeys(axis for folder in saved for axis in axes_of(folder.summary)))
    settings = [_settings(folder) for folder in saved]
    names = dict.fromkeys(name for own in settings for name in own if name not in axes)
    differing = [n for n in names if len({own[n] for own in settings if n in own}) > 1]
    for folder, own in zip(saved, settings, strict=True):
        for first in folder.runs.drop_duplicates("cell").to_dict("records"):
            point = {axis: _plain(first.get(axis, own.get(axis))) for axis in axes}
            point |= {name: own.get(name) for name in differing}
            yield _SavedCell(folder, first["cell"], point)


def _settings(folder: _SavedFolder) -> dict[str, Any]:
    """Return a results folder's experiment name and flags, except seeding and swept parameters."""
    grid = folder.summary[axes_of(folder.summary)]
    found = {"experiment": folder.record["experiment"]}
    for name, value in folder.record["config"].items():
        if name not in ("seed", "target_se") and not lists_an_axis(name, value, grid):
            several = isinstance(value, list | dict)
            found[name] = (json.dumps(value) if value else None) if several else value
    return found


def _plain(value: Any) -> Any:
    if not pd.api.types.is_scalar(value):
        return tuple(value)
    return None if pd.isna(value) else value


def _can_pool(cells: list[_SavedCell]) -> bool:
    """Whether cells at the same point of different folders are known to come from the same code.

    Raise `Unusable` if the code is known to differ; warn and return False if that cannot be told.
    """
    by_point = defaultdict(list)
    for cell in cells:
        by_point[tuple(cell.point.values())].append(cell)
    for pair in (pair for alike in by_point.values() for pair in combinations(alike, 2)):
        one, other = pair
        digests, recipes = ([cell.recorded(e) for cell in pair] for e in ("made_by", "recipes"))
        if (
            one.folder.path.samefile(other.folder.path)
            or (digests[0] and digests[0] == digests[1])
            or {*(recipes[0] or ())} & {*(recipes[1] or ())}
        ):
            continue
        name = ", ".join(f"{axis}={v}" for axis, v in one.point.items() if v is not None)
        both = f"{one.folder.path} and {other.folder.path} both hold {name}"
        if all(recipes):
            raise Unusable(
                f"{both}, but other code or versions of a method made them. "
                "Load them one at a time, or run both again with the same code."
            )
        log.warning(
            f"warning: {both}, and do not show that the same code made them, so the column "
            "`folder` keeps their cells apart. If it did, run each one's command again with "
            "--resume to record that."
        )
        return False
    return True


def as_grid(columns: Any, cells: int) -> pd.DataFrame:
    """Build a data frame of `cells` rows from `columns`; integers stay integers beside blanks."""
    with np.errstate(invalid="ignore"):  # pandas 2 tries every float as an integer
        return pd.DataFrame(columns, range(cells)).convert_dtypes()


def summarize(grid: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Average each metric over the runs of each parameter setting in `grid`, with standard errors.

    `bias_sd` is the spread between runs. Failed runs are counted, but left out of the means.
    """
    numbers = runs.select_dtypes("number").drop(columns=["cell", "seed", "run"], errors="ignore")
    measures = numbers.assign(abs_bias=runs["bias"].abs())
    sound = measures[~runs["failed"]].groupby(runs["cell"])
    mean, error = sound.mean(), sound.sem()
    columns = {"seeds": runs["cell"].value_counts(), "failed": runs.groupby("cell")["failed"].sum()}
    for name in measures:
        columns |= {f"{name}": mean[name], f"{name}_se": error[name]}
    squares = ((runs["bias"] - sound["bias"].transform("mean")) ** 2).groupby(runs["cell"])
    spread = sound["bias"].std()
    columns |= {"bias_sd": spread, "bias_sd_se": squares.sem() / (2 * spread)}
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
    if flag in grid or not isinstance(value, list | tuple):
        return flag in grid
    columns = ({*map(str, grid[axis].dropna())} for axis in grid if value)
    return flag.removesuffix("s") in grid or {*map(str, value)} in columns

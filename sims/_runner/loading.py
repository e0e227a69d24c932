"""Results folders as tables."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from sims._runner.display import describe_cells
from sims._runner.folder import read_tables
from sims._runner.record import Record, read_record
from sims._runner.summary import as_table, summarize

_KNOWN_BEFOREHAND = ("bayes_", "predicted_", "reported_")


class Tables(NamedTuple):
    summary: pd.DataFrame
    runs: pd.DataFrame


class _Saved(NamedTuple):
    path: Path
    record: Record
    summary: pd.DataFrame
    runs: pd.DataFrame

    @property
    def axes(self) -> list[str]:
        return list(self.runs.columns[: list(self.runs).index("cell")])


def load(*folders: str | Path) -> Tables:
    """The `summary` and the `runs` of one results folder, or of several of one experiment.

    A run that several hold counts once; `runs` has each one's base `seed`. A setting in which they
    differ becomes a column. Their summary is made anew from the runs, and keeps theory's and the
    paper's columns.
    """
    if not folders:
        raise ValueError("Give at least one results folder.")
    saved = [_read(Path(folder).expanduser()) for folder in folders]
    if len(saved) == 1:
        return Tables(saved[0].summary, saved[0].runs)
    _check_comparable(saved)
    axes = list(dict.fromkeys(axis for folder in saved for axis in folder.axes))
    cells = _cells(saved, axes, _differing_settings(saved, axes))
    runs = pd.concat(
        folder.runs.drop(columns=folder.axes).assign(cell=folder.runs["cell"].map(places))
        for folder, places in zip(saved, cells.places, strict=True)
    )
    runs = runs.drop_duplicates(["cell", "seed", "run"]).sort_values(["cell", "seed", "run"])
    grid, runs = as_table(cells.points), runs.reset_index(drop=True)
    summary = summarize(grid, runs)
    known = pd.DataFrame(cells.known).drop(columns=summary.columns, errors="ignore")
    return Tables(summary.join(known), grid.loc[runs["cell"]].reset_index(drop=True).join(runs))


def _read(path: Path) -> _Saved:
    if (record := read_record(path)) is None:
        raise ValueError(f"{path} has no readable run.json; give a results folder.")
    if record.get("seeds") is None:
        raise ValueError(f"{path} is unfinished; run its experiment again to finish it.")
    summary, runs = read_tables(path)
    return _Saved(path, record, summary, runs.assign(seed=record["config"]["seed"]))


def _check_comparable(saved: list[_Saved]) -> None:
    seen: dict[str, tuple[str, Path]] = {}
    for path, record, *_ in saved:
        facts = {f"the data of {name}": digest for name, digest in record["inputs"].items()}
        for fact, value in ({"their experiment": record["experiment"]} | facts).items():
            before, there = seen.setdefault(fact, (value, path))
            if before != value:
                raise ValueError(f"{there} and {path} differ in {fact}. Load them one at a time.")


def _differing_settings(saved: list[_Saved], axes: list[str]) -> list[str]:
    """The flags that differ between the folders, but for those that list an axis's values."""
    ignored = {"seed", "target_se", *axes, *(f"{axis}s" for axis in axes)}
    names = dict.fromkeys(name for folder in saved for name in folder.record["config"])
    return [
        name
        for name in names
        if name not in ignored and len({_setting(folder, name) for folder in saved}) > 1
    ]


def _setting(folder: _Saved, name: str) -> Any:
    value = folder.record["config"].get(name)
    return (json.dumps(value) if value else None) if isinstance(value, list | dict) else value


class _Cells(NamedTuple):
    """The distinct cells, and for each folder, the place of each of its own among them."""

    points: list[dict[str, Any]]
    known: list[dict[str, Any]]
    places: list[dict[int, int]]


def _cells(saved: list[_Saved], axes: list[str], settings: list[str]) -> _Cells:
    cells = _Cells([], [], [])
    by_name: dict[Any, int] = {}  # under its point, and under its digest
    makers: dict[Any, tuple[str, Path]] = {}
    for folder in saved:
        places: dict[int, int] = {}
        known = folder.summary.loc[:, folder.summary.columns.str.startswith(_KNOWN_BEFOREHAND)]
        for first in folder.runs.drop_duplicates("cell").to_dict("records"):
            cell = first["cell"]
            point = {axis: _plain(first.get(axis)) for axis in axes}
            point |= {name: _setting(folder, name) for name in settings}
            key, digest = tuple(point.values()), folder.record.get("made_by", {cell: None})[cell]
            place = places[cell] = by_name.get(key, by_name.get(digest, len(cells.points)))
            if place == len(cells.points):
                cells.points.append(point)
                cells.known.append(known.iloc[cell].to_dict())
            by_name |= dict.fromkeys([key, digest or key], place)
            # A reduced problem has another digest, and yet the same labels and shuffles.
            how = place, first["seed"], str(first.get("path")).startswith("reduced")
            maker, there = makers.setdefault(how, (digest, folder.path)) if digest else (None, None)
            if maker != digest and there != folder.path:
                (name,) = describe_cells(as_table([point]), [0]).values()
                raise ValueError(
                    f"{there} and {folder.path} both hold {name}, but other code or versions of a "
                    "method made them. Load them one at a time."
                )
        cells.places.append(places)
    return cells


def _plain(value: Any) -> Any:
    if not pd.api.types.is_scalar(value):
        return tuple(value)
    return None if pd.isna(value) else value

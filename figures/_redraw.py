"""Draw results as a figure, or write them as a table."""

import logging
import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from figures import _sweep
from figures._columns import value_names
from figures._folders import Tables, Unusable, load, read_csv, read_table, required_record
from figures._style import render, text
from figures._summary import axes_of, summarize
from figures._table import typeset

_PICTURES, _TABLES = ("png", "pdf", "svg"), ("tex", "md")
File = str | Path


def redraw(
    folder: File | Sequence[File] | Tables | pd.DataFrame,
    *,
    x: str | None = None,
    y: str | Sequence[str] | None = None,
    series: str | None = None,
    log: bool | None = None,
    title: str | None = None,
    labels: Mapping[Any, str] | None = None,
    out: File | Sequence[File] | None = None,
) -> Figure:
    """Plot an experiment's saved results, write the figure or a table, and return the figure.

    One folder gets its experiment's own figure, unless `x`, `y`, `series`, `log` or `labels` is
    given. Anything else is drawn as a sweep.

    Args:
        folder: A results folder, a list of them, what `sims.load` returns, some rows of a summary,
            or the runs that `fwba_jax.simulate` returns.
        x: The parameter on the horizontal axis; `log` makes its scale logarithmic.
        y: The measured columns to show; by default the bias and the accuracy.
        series: The parameter that gives the colors, and the columns of a table.
        labels: What to call some columns, and some of the values in them.
        out: One file or several: .png, .pdf or .svg for the figure, and .tex or .md for a table
            with standard errors. By default, one folder's figure.png and figure.pdf are replaced,
            and nothing else is written.
    """
    labels = labels and {text(name, most=200): str(label) for name, label in labels.items()}
    choices: dict[str, Any] = {"x": x, "y": y, "series": series, "log": log, "labels": labels}
    choices = {name: choice for name, choice in choices.items() if choice is not None}
    module, own_files = _sweep, []
    if isinstance(folder, File):
        folder = Path(folder).expanduser()
        kind, own_files = required_record(folder).get("figure"), ["figure.png", "figure.pdf"]
        module = _sweep if choices else figure_named(kind)
        tables = [read_table(folder / f"{t}.csv") for t in getattr(module, "TABLES", ["summary"])]
        out = [folder / name for name in own_files] if out is None else out
    else:
        tables = [_summary_of(folder)]
    names = {name for table in tables if labels for name in _names_in(table)}
    if unused := [name for name in labels or () if name not in names]:
        logging.getLogger(__name__).warning(
            "warning: no column or value is called %s.", ", ".join(map(repr, unused))
        )
    kinds = {Path(file): _kind_of(file) for file in ([out] if isinstance(out, File) else out or [])}

    def draw() -> Figure:
        figure = module.draw(*tables, **choices)
        if title is not None:
            figure.suptitle(title)
        return figure

    pictures = [path for path in kinds if kinds[path] in _PICTURES]
    figure, rendered = render(draw, *map(kinds.__getitem__, pictures))
    files = dict(zip(pictures, rendered, strict=True))
    for path in kinds.keys() - pictures:
        summary = read_table(folder / "summary.csv") if isinstance(folder, Path) else tables[0]
        files[path] = typeset(summary, kinds[path], x, y, series, title, labels or {}).encode()
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f"{path.name}.unfinished")
        unfinished.write_bytes(content)
        unfinished.replace(path)
    return figure


def figure_named(name: object) -> Any:
    """Import and return the module of `figures` that draws the figure called `name`."""
    known = re.fullmatch(r"[a-z]\w*", str(name)) and find_spec(f"figures._{name}")
    if known and hasattr(module := import_module(f"figures._{name}"), "draw"):
        return module
    raise Unusable(f"The results ask for the unknown figure {name!r}.")


def _names_in(table: pd.DataFrame) -> set[str]:
    """List what a user may label: a table's columns, and its parameters' values."""
    axes = axes_of(table) if "seeds" in table else []
    return {*table, *(name for axis in axes for name in value_names(table[axis], {}))}


def _kind_of(file: File) -> str:
    if (kind := Path(file).suffix[1:].lower()) not in _PICTURES + _TABLES:
        raise Unusable(f"The file to write must end in .png, .pdf, .svg, .tex or .md; got {file}.")
    return kind


def _summary_of(results: Any) -> pd.DataFrame:
    """Turn results folders, runs or a summary into a table with one row per parameter setting.

    The columns have the types that they would have if read from summary.csv.
    """
    if isinstance(results, list | tuple) and all(isinstance(each, File) for each in results):
        results = load(*results)
    table = results.summary if isinstance(results, Tables) else results
    columns = {*table} if isinstance(table, pd.DataFrame) and len(table) else set()
    if "seeds" not in columns and {"run", "bias", "accuracy", "failed"} <= columns:
        axes = axes_of(table, "cell" if "cell" in columns else "run")
        runs = table.reset_index(drop=True)
        cell = runs[axes].astype(str).groupby(axes, sort=False, dropna=False).ngroup()
        grid = runs.loc[~cell.duplicated(), axes].reset_index(drop=True)
        table = summarize(grid, runs.drop(columns=axes).assign(cell=cell))
    elif "seeds" not in columns:
        raise Unusable(
            "Give results folders, what sims.load or fwba_jax.simulate returns, or at least one "
            f"row of a summary with its `seeds` column; got {results!r:.80}."
        )
    return read_csv(StringIO(table.to_csv(index=False)))

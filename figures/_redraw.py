"""Draw results as a figure, or write them as a table."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import getmembers, isfunction
from io import StringIO
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from figures import _causes, _data_sets, _subgroups, _sweep
from figures._columns import text, value_names
from figures._files import check_replaceable, write_signed
from figures._results import (
    Tables,
    Unusable,
    axes_of,
    is_share,
    load,
    read_csv,
    read_table,
    required_record,
    summarize,
)
from figures._style import render
from figures._typeset import typeset

# The function that draws each figure, by the name that a results folder's run.json gives: each
# public function of these modules draws the figure of its name.
FIGURES: dict[str, Callable[..., Figure]] = {"sweep": _sweep.draw} | {
    name: draw
    for module in (_causes, _data_sets, _subgroups)
    for name, draw in getmembers(module, isfunction)
    if draw.__module__ == module.__name__ and name[0] != "_"
}
# The folder's CSV files that a figure takes, if not just the summary. A third may be absent.
_INPUTS = {
    "claims": ("claims", "checks"),
    "class_priors": ("classes",),
    "kitchen": ("summary", "images", "zhao"),
    "phase_diagram": ("summary", "predicted"),
}
_PICTURES, _TABLES = ("png", "pdf", "svg"), ("tex", "md")
Location = str | Path


def redraw(
    folder: Location | Sequence[Location] | Tables | pd.DataFrame,
    *,
    x: str | None = None,
    y: str | Sequence[str] | None = None,
    series: str | None = None,
    log: bool | None = None,
    title: str | None = None,
    labels: Mapping[Any, str] | None = None,
    out: Location | Sequence[Location] | None = None,
    overwrite: bool = False,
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
        overwrite: Also replace a file that we did not write, or that has been changed since.
    """
    labels = labels and {text(name, most=200): str(label) for name, label in labels.items()}
    choices: dict[str, Any] = {"x": x, "y": y, "series": series, "log": log, "labels": labels}
    choices = {name: choice for name, choice in choices.items() if choice is not None}
    chosen = "sweep"
    if isinstance(folder, Location):
        folder = Path(folder).expanduser()
        own = str((record := required_record(folder)).get("figure"))
        chosen = "sweep" if choices else own
        if chosen not in FIGURES:
            raise Unusable(f"The results ask for the unknown figure {own!r}.")
        names = [f"{name}.csv" for name in _INPUTS.get(chosen, ["summary"])]
        tables = [read_table(folder / n) for n in names if n in [*names[:2], *record["files"]]]
        if out is None:  # the figures of a folder from an earlier release have no signature
            out, overwrite = (
                [folder / "figure.png", folder / "figure.pdf"],
                overwrite or "signed" not in record,
            )
    else:
        tables = [_summary_of(folder)]
    table = tables[0]
    if labels:
        known = {*chain(table, *(value_names(table[axis], {}) for axis in axes_of(table)))}
        for name in sorted(labels.keys() - known):
            logging.getLogger(__name__).warning("warning: no column or value is called %r.", name)
    out = [out] if isinstance(out, Location) else out or []
    kinds = {Path(file): _kind_of(file) for file in out}
    for path in () if overwrite else kinds:
        check_replaceable(path)

    def draw() -> Figure:
        figure = FIGURES[chosen](*tables, **choices)
        if title is not None:
            figure.suptitle(title)
        return figure

    pictures = [path for path in kinds if kinds[path] in _PICTURES]
    figure, rendered = render(draw, *map(kinds.__getitem__, pictures))
    # A notebook shows a figure that pyplot did not make only if it has this method.
    vars(figure)["_repr_png_"] = partial(_as_png, figure)
    files = dict(zip(pictures, rendered, strict=True))
    for path in kinds.keys() - pictures:
        summary = read_table(folder / "summary.csv") if isinstance(folder, Path) else table
        files[path] = typeset(summary, kinds[path], x, y, series, title, labels or {}).encode()
    for path, content in files.items():
        write_signed(path, content)
    return figure


def _as_png(figure: Figure) -> bytes:
    return render(lambda: figure, "png")[1][0]


def _kind_of(file: Location) -> str:
    if (kind := Path(file).suffix[1:].lower()) not in _PICTURES + _TABLES:
        raise Unusable(f"The file to write must end in .png, .pdf, .svg, .tex or .md; got {file}.")
    return kind


def _summary_of(results: Any) -> pd.DataFrame:
    """Turn results folders, runs or a summary into a table with one row per parameter setting.

    The columns have the types that they would have if read from summary.csv.
    """
    if isinstance(results, list | tuple) and all(isinstance(each, Location) for each in results):
        results = load(*results)
    table = results.summary if isinstance(results, Tables) else results
    columns = {*table} if isinstance(table, pd.DataFrame) and len(table) else set()
    if "seeds" not in columns and {"run", "bias", "accuracy", "failed"} <= columns:
        runs = table.reset_index(drop=True)
        axes = _axes_of_runs(runs)
        cell = runs[axes].astype(str).groupby(axes, sort=False, dropna=False).ngroup()
        grid = runs.loc[~cell.duplicated(), axes].reset_index(drop=True)
        table = summarize(grid, runs.drop(columns=axes).assign(cell=cell))
    elif "seeds" not in columns:
        raise Unusable(
            "Give results folders, what sims.load or fwba_jax.simulate returns, or at least one "
            f"row of a summary with its `seeds` column; got {results!r:.80}."
        )
    texts = [name for name in table if pd.api.types.infer_dtype(table[name]) == "string"]
    return read_csv(StringIO(table.to_csv(index=False)), texts)


def _axes_of_runs(runs: pd.DataFrame) -> list[str]:
    """Name the parameters of a table of runs, with any that a user has added after them.

    A run occurs once in a cell. So an added column is a parameter if it tells repeats of a run
    apart, and several runs share each of its values.
    """
    axes = axes_of(runs, "cell" if "cell" in runs else "run")
    key = [*axes, *runs.columns.intersection(["run", "seed"])]
    for name in runs.columns.difference([*key, "cell", "failed", "converged", "path"], sort=False):
        if runs.duplicated(key).any() and not is_share(str(name)):
            texts = runs[[*key, name]].astype(str)
            is_shared = texts[name].nunique() <= len(runs) / 2 or runs["run"].nunique() == 1
            if is_shared and texts.duplicated().sum() < texts.duplicated(key).sum():
                axes, key = [*axes, name], [*key, name]
    return axes

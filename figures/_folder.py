"""Draw the figure of a results folder."""

import json
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from figures import _sweep
from figures._style import Undrawable, render

FORMAT = 2  # the newest format of results folder that these figures read
_KINDS = ("png", "pdf", "svg")


def redraw(
    folder: str | Path,
    *,
    x: str | None = None,
    series: str | None = None,
    log: bool | None = None,
    title: str | None = None,
    out: str | Path | None = None,
) -> Figure:
    """Draw a results folder's figure from its run.json and tables, write it, and return it.

    Args:
        x, series, log: The axis that runs across, the one that gives the colors, and whether the
            first is logarithmic. With any of them, every experiment is drawn as a sweep.
        out: A .png, .pdf or .svg file to write, in place of the folder's figure.png and figure.pdf.
    """
    folder = Path(folder)
    paths = [folder / "figure.png", folder / "figure.pdf"] if out is None else [Path(out)]
    kinds = [path.suffix[1:].lower() for path in paths]
    if kinds[0] not in _KINDS:
        raise Undrawable(f"The file to write must end in .png, .pdf or .svg; got {out}.")
    choices: dict[str, Any] = {"x": x, "series": series, "log": log}
    choices = {name: choice for name, choice in choices.items() if choice is not None}
    module = _module_of(folder)
    module = _sweep if choices else module
    tables = [_read(folder / f"{table}.csv") for table in getattr(module, "TABLES", ["summary"])]

    def draw() -> Figure:
        figure = module.draw(*tables, **choices)
        if title is not None:
            figure.suptitle(title)
        return figure

    figure, files = render(draw, *kinds)
    for path, content in zip(paths, files, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f"{path.name}.unfinished")
        unfinished.write_bytes(content)
        unfinished.replace(path)
    return figure


def _module_of(folder: Path) -> Any:
    try:
        record = json.loads((folder / "run.json").read_bytes())
        newer, name = record["format"] > FORMAT, f"figures._{record.get('figure')}"
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise Undrawable(f"{folder} has no readable run.json; give a results folder.") from error
    if newer:
        raise Undrawable(f"{folder} is in the newer format {record['format']}; upgrade fwba-jax.")
    known = re.fullmatch(r"figures\._[a-z]\w*", name) and find_spec(name)
    if known and hasattr(module := import_module(name), "draw"):
        return module
    raise Undrawable(f"{folder} asks for the unknown figure {record.get('figure')!r}.")


def _read(file: Path) -> pd.DataFrame:
    if not file.exists():
        raise Undrawable(
            f"{file.parent} has no {file.name}; run its experiment again to finish it."
        )
    try:
        # Only an empty cell is missing: a class or a data set may well be called "None".
        return pd.read_csv(file, keep_default_na=False, na_values=[""])
    except ValueError as error:
        raise Undrawable(f"A table in {file.parent} is damaged: {error}") from error

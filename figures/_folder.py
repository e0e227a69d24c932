"""Draw the figure of a results folder."""

import json
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from figures._style import render

FORMAT = 1  # the newest format of results folder that these figures read


def redraw(folder: str | Path) -> None:
    """Write figure.png and figure.pdf from the folder's run.json and tables."""
    folder = Path(folder)
    try:
        record = json.loads((folder / "run.json").read_bytes())
        newer, name = record["format"] > FORMAT, f"figures._{record.get('figure')}"
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder} has no readable run.json; give a results folder.") from error
    if newer:
        raise ValueError(f"{folder} is in the newer format {record['format']}; upgrade fwba-jax.")
    module = import_module(name) if name.count(".") == 1 and find_spec(name) else None
    if module is None or not hasattr(module, "draw"):
        raise ValueError(f"{folder} asks for the unknown figure {record.get('figure')!r}.")

    files = [folder / f"{table}.csv" for table in getattr(module, "TABLES", ["summary"])]
    if missing := [file.name for file in files if not file.exists()]:
        raise ValueError(f"{folder} has no {missing[0]}; run its experiment again to finish it.")
    # Only an empty cell is missing: a class or a data set may well be called "None".
    tables = [pd.read_csv(file, keep_default_na=False, na_values=[""]) for file in files]
    for kind, content in render(lambda: module.draw(*tables), "png", "pdf").items():
        unfinished = folder / f"figure.{kind}.unfinished"
        unfinished.write_bytes(content)
        unfinished.replace(folder / f"figure.{kind}")

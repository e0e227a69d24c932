"""Read a results folder's run.json and tables."""

import hashlib
import json
from pathlib import Path
from typing import Any

import pandas as pd

FORMAT = 2
Record = dict[str, Any]

_ENTRIES = {"experiment": str, "config": dict, "inputs": dict, "files": list}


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
        return pd.read_parquet(file) if file.suffix == ".parquet" else read_csv(file)
    except (ValueError, OSError) as error:
        raise Unusable(f"{file} cannot be read: {error}") from error


def read_csv(source: Any) -> pd.DataFrame:
    # Only an empty cell is missing: a class or a data set may well be called "None".
    return pd.read_csv(source, keep_default_na=False, na_values=[""])


def cell_digest(seed: int, recipe: str, repeat: int = 1) -> str:
    """Return the hash under which the runs of one cell (parameter setting) are saved.

    `recipe` holds the hashes of everything that determines those runs, except the seed. `repeat`
    tells apart settings of one experiment that have the same recipe.
    """
    return hashlib.sha256(f"{seed} {recipe} {repeat}".encode()).hexdigest()[:20]

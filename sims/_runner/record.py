"""`run.json`: what a results folder holds, and what made it."""

import glob
import hashlib
import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import fields
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import jax

from sims._runner.digests import digest_inputs
from sims._runner.experiment import Experiment
from sims._runner.flags import Options, as_saved
from sims._runner.identity import is_default

FORMAT = 2
Record = dict[str, Any]

_ENTRIES = {"experiment": str, "config": dict, "inputs": dict, "files": list}
_LIBRARIES = ("fwba-jax", "jax", "jaxlib", "optax", "numpy", "scipy", "scikit-learn")


def describe(experiment: Experiment, options: Options) -> Record:
    return {
        "format": FORMAT,
        "experiment": experiment.name,
        "figure": experiment.figure,
        "config": as_saved(experiment) | {"seed": options.seed, "target_se": options.target_se},
        "inputs": digest_inputs(experiment.inputs()),
        "seeds": None,  # until it has finished
        "files": [],
        "versions": {name: _version(name) for name in _LIBRARIES},
        "device": jax.devices()[0].device_kind,
    }


def left_at_default(experiment: Any) -> set[str]:
    return {
        f.name for f in fields(experiment) if is_default(getattr(experiment, f.name), f.default)
    }


def read_record(folder: Path) -> Record | None:
    """The folder's run.json, or None if it is missing or damaged."""
    try:
        stored = json.loads((folder / "run.json").read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
        return None
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        return None
    if stored["format"] > FORMAT:
        raise ValueError(
            f"{folder} is in format {stored['format']}, and this release reads up to {FORMAT}. "
            "Upgrade fwba-jax, or choose another folder with --out."
        )
    sound = all(isinstance(stored.get(entry), kind) for entry, kind in _ENTRIES.items())
    return stored if sound and all(isinstance(name, str) for name in stored["files"]) else None


def default_folder(record: Record, defaults: Collection[str]) -> Path:
    """The folder under results/ that holds this configuration, or else a new one for it."""
    config = {name: value for name, value in record["config"].items() if not _is_unset(value)}
    digest = hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()
    own = Path("results", f"{record['experiment']}-{digest[:8]}")
    if own.exists():
        return own
    # A folder keeps the name that it got before a flag was added.
    for folder in sorted(own.parent.glob(glob.escape(own.name[:-8]) + "[0-9a-f]" * 8)):
        with suppress(ValueError, OSError):
            stored = read_record(folder)
            if stored and not differences(stored, record | {"inputs": {}}, defaults):
                return folder
    return own


def differences(stored: Record, wanted: Record, defaults: Collection[str]) -> list[str]:
    """How two records differ, in words. A flag added since, if at its default, does not count."""
    if stored["experiment"] != wanted["experiment"]:
        return [f"it holds {stored['experiment']}, not {wanted['experiment']}"]
    there, here = stored["config"], wanted["config"]
    return [
        f"{name} is {there.get(name)} there and {here.get(name)} here"
        for name in there | here
        if there.get(name) != here.get(name)
        and not (_is_unset(there.get(name)) and _is_unset(here.get(name)))
        and (name in there or name not in defaults)
    ] + [
        f"the data of {name} has changed"
        for name, digest in wanted["inputs"].items()
        if stored["inputs"].get(name, digest) != digest
    ]


def _is_unset(value: Any) -> bool:
    return value is None or value == []


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:  # run from a checkout that was not installed
        return None

"""`run.json`: what a results folder holds, and what made it."""

import hashlib
import json
from dataclasses import asdict, fields, is_dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import jax

from sims._runner.experiment import Experiment
from sims._runner.options import Options

FORMAT = 1
Record = dict[str, Any]


def describe(experiment: Experiment, options: Options) -> Record:
    return {
        "format": FORMAT,
        "experiment": experiment.name,
        "figure": experiment.figure,
        "config": _settings(experiment) | {"seed": options.seed, "target_se": options.target_se},
        "inputs": experiment.inputs(),
        "seeds": None,  # until it has finished
        "files": [],
        "versions": {
            name: _version(name)
            for name in ("fwba-jax", "jax", "jaxlib", "optax", "numpy", "scipy", "scikit-learn")
        },
        "device": jax.devices()[0].device_kind,
    }


def folder_name(record: Record) -> str:
    # Unset flags are left out, so that a release which adds one still finds its old folders.
    config = {name: value for name, value in record["config"].items() if value is not None}
    digest = hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()
    return f"{record['experiment']}-{digest[:8]}"


def differences(stored: Record, wanted: Record) -> list[str]:
    """Why the results of the two cannot be mixed; empty if they can."""
    if stored["experiment"] != wanted["experiment"]:
        return [f"it holds {stored['experiment']}, not {wanted['experiment']}"]
    there, here = stored["config"], wanted["config"]
    return [
        f"{name} is {there.get(name)} there and {here.get(name)} here"
        for name in there | here
        if there.get(name) != here.get(name)
    ] + [
        f"the data of {name} has changed"
        for name, digest in wanted["inputs"].items()
        if stored["inputs"].get(name, digest) != digest
    ]


def _settings(experiment: Experiment) -> Record:
    assert is_dataclass(experiment)
    values = asdict(experiment)
    kept = {f.name: values[f.name] for f in fields(experiment) if "incidental" not in f.metadata}
    # Through JSON and back, as it will be stored; 10.0 and 10 are the same setting.
    return json.loads(json.dumps(kept, default=str), parse_float=_number)


def _number(text: str) -> float:
    return int(float(text)) if float(text).is_integer() else float(text)


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:  # run from a checkout that was not installed
        return None

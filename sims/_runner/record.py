"""`run.json`: what a results folder holds, and what made it."""

import glob
import hashlib
import json
from contextlib import suppress
from dataclasses import fields
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

import jax
import pandas as pd

from figures._folders import FORMAT, Record, read_record
from figures._summary import lists_an_axis
from sims._runner.experiment import Experiment, Options, as_saved, digest_inputs
from sims._runner.identity import is_default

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
        "versions": library_versions(),
        "device": jax.devices()[0].device_kind,
    }


class Leeway(NamedTuple):
    """The flags that may change when an experiment resumes in an existing results folder.

    Attributes:
        defaults: Flags at their default, which the folder may lack since they were added later.
        lists: Flags that list the values of a swept parameter, and so may list more or fewer.
    """

    defaults: set[str]
    lists: set[str]


def leeway_of(experiment: Any, grid: pd.DataFrame) -> Leeway:
    flags = {f.name: getattr(experiment, f.name) for f in fields(experiment)}
    defaults = {f.name for f in fields(experiment) if is_default(flags[f.name], f.default)}
    return Leeway(defaults, {name for name in flags if lists_an_axis(name, flags[name], grid)})


def default_folder(record: Record, leeway: Leeway) -> Path:
    """Choose the results folder for the configuration `record`, when --out is not given.

    An existing folder under results/ is reused if it holds this configuration or part of its grid.
    Otherwise the name is the experiment's, with a hash of the configuration.
    """
    config = {name: value for name, value in record["config"].items() if not _is_unset(value)}
    digest = hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()
    own = Path("results", f"{record['experiment']}-{digest[:8]}")
    # A folder keeps the name that it got before a flag was added or a list grew.
    fitting = {}
    for folder in sorted(own.parent.glob(glob.escape(own.name[:-8]) + "[0-9a-f]" * 8)):
        with suppress(ValueError, OSError):
            stored = read_record(folder)
            if stored and not differences(stored, record | {"inputs": {}}, leeway):
                lengths = [(_length(stored, name), _length(record, name)) for name in leeway.lists]
                if folder == own or all(there <= here for there, here in lengths):
                    fitting[folder] = folder == own, sum(there for there, _ in lengths)
            elif stored and folder == own:  # its lists have since changed
                digest = digest[8:]
    return max(fitting, key=fitting.__getitem__, default=own.with_name(own.name[:-8] + digest[:8]))


def differences(stored: Record, wanted: Record, leeway: Leeway) -> list[str]:
    """List in words how a results folder's `stored` configuration differs from the `wanted` one.

    Differences that `leeway` allows are left out, so an empty list means the folder can be resumed.
    """
    if stored["experiment"] != wanted["experiment"]:
        return [f"it holds {stored['experiment']}, not {wanted['experiment']}"]
    there, here = stored["config"], wanted["config"]
    return [
        f"{name} is {there.get(name)} there and {here.get(name)} here"
        for name in there | here
        if there.get(name) != here.get(name)
        and not (_is_unset(there.get(name)) and _is_unset(here.get(name)))
        and (name in there or name not in leeway.defaults)
        and not (name in leeway.lists and _one_holds_the_other(there.get(name), here.get(name)))
    ] + [
        f"the data of {name} has changed"
        for name, digest in wanted["inputs"].items()
        if stored["inputs"].get(name, digest) != digest
    ]


def _one_holds_the_other(one: Any, other: Any) -> bool:
    if not all(isinstance(values, list) and values for values in (one, other)):
        return False
    return all(value in other for value in one) or all(value in one for value in other)


def _length(record: Record, name: str) -> int:
    values = record["config"].get(name)
    return len(values) if isinstance(values, list) else 0


def _is_unset(value: Any) -> bool:
    return value is None or value == []


@cache
def library_versions() -> dict[str, str | None]:
    return {name: _version(name) for name in _LIBRARIES}


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:  # run from a checkout that was not installed
        return None

"""What a saved result was made by, and so whether it may be reused.

No hash can see everything that a user's code depends on: it may read a file, or call a package that
has since been upgraded. So a value is taken to mean the same in every process only if it is made of

- our own values and functions, which count by their name, settings and `version`;
- numbers, text, arrays and tables;
- scikit-learn's estimators, and functions of `_LIBRARIES` that import back by their full name.

Anything else is *unseen* code. It counts by its name and the values that it holds, which tells
cells apart but does not show an edit. Its runs are reused only if the user passes --resume.

The digests of our own values are part of the results format, so the way they are made is fixed.
"""

import copyreg
import hashlib
import logging
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache, reduce
from inspect import iscode
from itertools import filterfalse
from pathlib import Path
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import listing
from sims._runner.experiment import Described, Experiment, Job, Point

log = logging.getLogger(__name__)

# A script that a user puts beside these, in the folder `sims` of a clone, is theirs.
EXPERIMENTS = (
    *("asymmetry_sweep", "claims", "class_priors", "convergence", "deep_experts", "dynamics"),
    *("implicit_l2", "kitchen", "learning_curve", "learning_rules", "many_classes", "mechanisms"),
    *("origin_shift", "overestimation", "phase_diagram", "prior_matching", "protected_attribute"),
    *("real_data", "spurious_features", "variance_sweep"),
)
# Being installed is not enough: a user's own package is, and what it imports may change under it.
_LIBRARIES = (
    *("numpy", "scipy", "pandas", "sklearn", "jax", "optax"),
    *("builtins", "collections", "copyreg", "functools", "math", "pathlib"),
)


class Identity(NamedTuple):
    """A value's digest, and the name of each piece of code in it that the digest cannot see."""

    digest: str
    unseen: dict[Any, str]


class Recipe(NamedTuple):
    """What one cell's runs are made by, apart from the base seed.

    Attributes:
        ways: The digests of its parts, for the way it is run now and then for any other way that
            gives the same distribution of results.
        repeat: How many cells of the experiment, up to this one, have the same parts.
        seen: Whether the digests cover all of its code.
    """

    ways: list[str]
    repeat: int
    seen: bool

    def digest(self, seed: int, start: str) -> str:
        """The name under which the cell's runs are saved. Unseen code's belong to one `start`."""
        text = f"{seed} {self.ways[0]} {self.repeat}" + ("" if self.seen else start)
        return hashlib.sha256(text.encode()).hexdigest()[:20]


def recipes_of(points: Mapping[int, Point], jobs: list[Job], *, resume: bool) -> dict[int, Recipe]:
    """Find each cell's recipe, and say so if some hold code that only --resume can vouch for."""
    known: dict[int, tuple[Any, Identity]] = {}  # cells share their parts, which may be large

    def identify_once(part: Any) -> Identity:
        if id(part) not in known:
            known[id(part)] = part, identify(part)
        return known[id(part)][1]

    recipes, repeats = {}, Counter[str]()
    job_of = {cell: job for job in jobs for cell in job.cells}
    for cell, job in sorted(job_of.items()):
        if isinstance(job.work, Described):
            ways = [way(cell) for way in (job.work.made_by, job.work.same_as) if way]
            seen = not any(identify_once(part).unseen for part in ways[0])
        else:  # a job of one cell keeps its runs when other points are put before it
            ways, seen = [(job.work, cell if len(job.cells) > 1 else None)], False
        # Unseen code may read any axis.
        point = [] if seen else [points[cell]]
        digests = [" ".join(identify_once(part).digest for part in (*way, *point)) for way in ways]
        repeats[digests[0]] += 1
        recipes[cell] = Recipe([*dict.fromkeys(digests)], repeats[digests[0]], seen)

    if not resume and (count := sum(not recipe.seen for recipe in recipes.values())):
        names = {name: None for _, found in known.values() for name in found.unseen.values()}
        code = listing(names, 3) or "the jobs"
        log.info(
            f"We cannot tell whether {code} has been edited, so {count:,} of {len(recipes):,} "
            "cells are computed afresh each time. If that code is unchanged, --resume keeps "
            "their saved runs."
        )
    return recipes


def identify(value: Any) -> Identity:
    """Hash `value` with all the settings and data that it holds."""
    hasher = _Hasher(exact=False)
    try:
        digest = hasher.digest(value)
        if hasher.unseen or hasher.has_estimator:
            digest = _Hasher(exact=True).digest(value)
    except RecursionError:
        return Identity("", {type(value): type(value).__name__})
    return Identity(digest, hasher.unseen)


def is_ours(code: Any) -> bool:
    """Whether a class or a function is part of this project."""
    # `functools.wraps` copies a function's module, but not its globals.
    module = getattr(code, "__globals__", {}).get("__name__") or _full_name(code)[0]
    # `python -m sims.kitchen` calls that module __main__.
    name = getattr(getattr(sys.modules.get(module), "__spec__", None), "name", module)
    package, _, rest = name.partition(".")
    if package == "sims":
        return rest.startswith("_") or rest in EXPERIMENTS
    return package in ("fwba_jax", "theory")


@cache
def source_digest() -> str:
    """A hash of the library's source, for results that have no `version` to go by."""
    root = Path(__file__).parents[2]
    files = [file for top in ("fwba_jax", "theory", "sims") for file in (root / top).rglob("*.py")]
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(files)))).hexdigest()


def is_default(value: Any, default: Any) -> bool:
    return value is default or (isinstance(value, str | int | float | tuple) and value == default)


class _Hasher:
    """Hashes a value recursively, and notes the code that it cannot see.

    To our methods 1, 1.0 and np.int64(1) are one setting. To others they may not be, as with a
    forest's `max_features`, so an `exact` hasher keeps them apart.
    """

    def __init__(self, *, exact: bool) -> None:
        self.exact, self.has_estimator = exact, False
        self.unseen: dict[Any, str] = {}
        self._done: dict[int, tuple[Any, str]] = {}  # holding a value keeps its id from reuse

    def digest(self, value: Any) -> str:
        if not self.exact:
            value = value.item() if isinstance(value, np.generic) else value
            value = int(value) if isinstance(value, float) and value.is_integer() else value
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return repr(value)
        if id(value) not in self._done:
            self._done[id(value)] = value, f"cycle {len(self._done)}"
            parts = [p.encode() if isinstance(p, str) else p for p in self._parts(value)]
            joined = b"".join(hashlib.sha256(part).digest() for part in parts)
            self._done[id(value)] = value, hashlib.sha256(joined).hexdigest()[:24]
        return self._done[id(value)][1]

    def _each(self, *values: Any) -> list[str]:
        return [self.digest(value) for value in values]

    def _parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in (tuple, list):
            return [kind.__name__, *self._each(*value)]
        if kind in (dict, MappingProxyType):
            return ["dict", *self._each(*value, *value.values())]
        if kind in (set, frozenset):
            return ["set", *sorted(self._each(*value))]
        if kind in (np.ndarray, np.memmap) or kind.__name__ == "ArrayImpl":
            array = np.asarray(value)
            if array.dtype.hasobject:
                return [str(array.shape), *self._each(*array.ravel().tolist())]
            return [f"{array.dtype}{array.shape}", array.ravel().view(np.uint8)]
        if kind is pd.DataFrame and not self.exact:  # a data set that one of our experiments read
            columns = [np.asarray(column) for _, column in value.items()]
            return self._each(kind, list(value), value.index.to_numpy(), columns)
        if kind is MethodType:
            return self._each(value.__func__, value.__self__)
        if isinstance(value, type | FunctionType | ModuleType) or _imports_back(value):
            return self._code(value)
        return self._instance(value)

    def _code(self, code: Any) -> list[str]:
        """Name a class, a function or a module, with any values that a function has captured."""
        module, name = _full_name(code)
        package = module.partition(".")[0]
        if is_ours(code):
            return [name, *self._each(*_captured(code) if "<locals>" in name else ())]
        if package in _LIBRARIES and _imports_back(code):
            # One package may have two functions of a name, as jax.scipy.stats has many `sf`.
            is_exported = getattr(sys.modules[package], name, None) is code
            return [f"{package if is_exported or '.sparse.' in module else module}.{name}"]
        self.unseen[getattr(code, "__code__", code)] = name
        # Every script is called __main__, and every lambda <lambda>, so more must tell them apart.
        home = Path(sys.argv[0]).name if module == "__main__" else module
        body = code.__code__ if name.endswith("<lambda>") else None
        body = body and (body.co_code, body.co_names, [*filterfalse(iscode, body.co_consts)])
        return [f"{home}.{name}", *self._each(body, *_captured(code))]

    def _instance(self, value: Any) -> list[str]:
        kind = type(value)
        if isinstance(value, Experiment) and not is_ours(kind):
            return self._each(kind)  # a folder checks its flags, and lets their lists grow
        if hasattr(kind, "get_params"):
            # An estimator has no `version`. scikit-learn's give its release in their state.
            self.has_estimator = True
            return [source_digest() * is_ours(kind), *self._state(value)]
        if is_dataclass(value) and is_ours(kind):
            # A setting at its default is left out, so that a release can add one.
            settings = [(f, getattr(value, f.name, None)) for f in fields(value) if f.compare]
            changed = {f.name: v for f, v in settings if not is_default(v, f.default)}
            return self._each(kind, getattr(value, "version", 1), changed)
        return self._state(value)

    def _state(self, value: Any) -> list[str]:
        """Hash an object as pickle would save it."""
        kind = type(value)
        if value is np.random.mtrand._rand:  # SciPy's distributions hold it, unused
            return [kind.__name__]
        try:
            reducer = copyreg.dispatch_table.get(kind)
            state = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # what cannot be pickled may raise anything
            state = ""
        if isinstance(state, str):  # it has no state to read, or is saved by a name alone
            self.unseen[kind] = getattr(value, "__name__", kind.__name__)
            return self._each(kind, state, getattr(value, "__wrapped__", None))
        return self._each(kind, *([*p] if isinstance(p, Iterator) else p for p in state))


def _full_name(code: Any) -> tuple[str, str]:
    name = getattr(code, "__qualname__", None) or getattr(code, "__name__", "")
    return str(getattr(code, "__module__", "")), str(name)


def _imports_back(code: Any) -> bool:
    module, name = _full_name(code)
    found = reduce(
        lambda home, part: getattr(home, part, None), name.split("."), sys.modules.get(module)
    )
    return found is code


def _captured(function: Any) -> list[Any]:
    """The values in a function's closure, and its default arguments."""
    closure = []
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # not yet assigned
            closure.append(cell.cell_contents)
    keywords = getattr(function, "__kwdefaults__", None)
    return [closure, getattr(function, "__defaults__", None), *filter(None, [keywords])]

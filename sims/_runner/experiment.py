"""What an experiment gives the runner: its flags, its points, and the jobs that compute them.

A flag declares its range in its annotation, as in `epochs: Annotated[int, Count(least=1)]`, and the
runner checks each value before any work.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any, ClassVar, get_type_hints

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import (
    Mistake,
    check_count,
    check_finite,
    check_positive,
    check_share,
    look_up,
    respelled,
    typed_flag,
)
from sims._runner.display import Shown, readable

Point = dict[str, Any]


# Field metadata for a flag that cannot change a result, such as where the data is kept.
INCIDENTAL = {"incidental": True}
# The axes that set an option of the learning rule.
RULE_OPTIONS = (
    *("learning_rate", "epochs", "batch_size", "penalty", "alpha"),
    *("multiclass", "intercept_rate", "intercept_penalty"),
)


class Allowed(partial[None]):
    """A validator for a command-line flag: given the flag's name and a bad value, it raises."""


Count = partial(Allowed, check_count)  # takes `least` and `most`
Positive = partial(Allowed, check_positive)  # takes `or_zero`
Share = partial(Allowed, check_share)
Finite = partial(Allowed, check_finite)


class OneOf:
    """A validator that accepts only the names in `choices`, and looks up the value of each.

    `kind` says in error messages what is being named, such as "rule".
    """

    def __init__(self, kind: str, choices: Mapping[str, Any] | Iterable[str]) -> None:
        self.kind = kind
        self.choices = choices if isinstance(choices, Mapping) else {c: c for c in choices}

    def __call__(self, name: str, value: Any) -> None:
        self.pick(value)

    def pick(self, name: object) -> Any:
        """Return the value of the choice `name`, or raise an error suggesting the nearest name."""
        return look_up(self.kind, name, self.choices)

    def respell(self, name: str) -> str:
        """Return the choice that matches `name` ignoring case and punctuation, or else `name`."""
        return respelled(name, self.choices)


def check_flags(settings: Any) -> None:
    """Check each value of a dataclass's fields against what the field's annotation allows."""
    hints = get_type_hints(type(settings), include_extras=True)
    for field in fields(settings):
        given = getattr(settings, field.name)
        for allowed in getattr(hints[field.name], "__metadata__", ()):
            for value in given if isinstance(given, tuple) else [given]:
                if isinstance(allowed, Allowed | OneOf) and value is not None:
                    allowed(typed_flag(field.name), value)


@dataclass(frozen=True)
class Options:
    """Flags that every experiment has:"""

    out: Path | None = None
    """The results folder; by default results/NAME-HASH. Running again resumes it."""
    seeds: Annotated[int | None, Count(least=1, most=10**9)] = None
    """How many models to train at each setting, each on a new training set. Each experiment has
    its own default. If you raise it later, only the further models are trained."""
    seed: Annotated[int, Count(most=2**63)] = 0
    """The seed from which every run's random numbers are derived."""
    target_se: Annotated[float | None, Share()] = None
    """Give each setting as many runs as it takes for its mean bias to have this standard error, as
    in 0.001 for a tenth of a point. --seeds is then the most runs that it may get."""
    scheduler: str | None = None
    """The address of a Dask scheduler to send the work to."""
    slow_theory: bool = False
    """Also compute theory's slow predictions (seconds each), which a sweep otherwise skips."""
    resume: bool = False
    """Also reuse saved runs that involve code of your own. We cannot tell whether that code has
    changed, so pass this only if it has not."""
    overwrite: bool = False
    """Discard the folder's results, and replace any file that has an output's name."""
    dry_run: bool = False
    """Print the parameter settings, the number of runs and the memory needed, and stop."""


@dataclass(frozen=True)
class Job:
    """A unit of work: some cells (parameter settings) and one function that computes their runs.

    Attributes:
        cells: The settings' keys in the `points` that `Experiment.jobs` was given.
        work: A function of the base seed and a range of runs. It returns a data frame with a row
            for each cell and run: `cell` (unless the job has only one), `run`, `bias`, `accuracy`
            and any other measures. It may be sent to a cluster.
        chunk: Runs per call of `work`, and so per saved file.
        memory: The bytes that one call needs, roughly.
    """

    cells: Sequence[int]
    work: Callable[[int, range], pd.DataFrame]
    chunk: int = 1
    memory: float = 0


@dataclass(frozen=True)
class Described:
    """Wraps a function that computes runs with a cache key for each parameter setting's results.

    A setting's saved runs are reused while `made_by(cell)` is unchanged; `cell` is the setting's
    number, and the seed is not among the values. The runs of a job without this wrapper are reused
    only with --resume. `same_as(cell)` gives other values whose runs have the
    same distribution, and may be pooled with the setting's own.
    """

    work: Callable[[int, range], pd.DataFrame]
    made_by: Callable[[int], tuple[Any, ...]]
    same_as: Callable[[int], tuple[Any, ...]] | None = None

    def __call__(self, seed: int, runs: range) -> pd.DataFrame:
        return self.work(seed, runs)


class Experiment(ABC):
    """Base class of experiments: a grid of parameter settings and the jobs that compute them.

    A subclass's fields become its command-line flags.
    """

    name: ClassVar[str]
    figure: ClassVar[str] = "sweep"  # its name in `figures._redraw.FIGURES`
    default_seeds: ClassVar[int] = 256
    # An axis and its reference value: cells get their paired difference from the cell that has it.
    baseline: ClassVar[tuple[str, str] | None] = None
    shown: ClassVar[Shown] = {}
    # The names of its `documents`, so that a user's file in their way is noticed before the work.
    document_names: ClassVar[tuple[str, ...]] = ()
    _slow_theory = False  # the runner sets it for --slow-theory
    _memory_remedy: ClassVar[str] = "Use less data."  # said when a job cannot fit in memory

    def resolved(self) -> "Experiment":
        """Return this experiment with any defaults that depend on the available data filled in."""
        return self

    @abstractmethod
    def points(self) -> list[Point]:
        """List the parameter settings to run, each as a dict from parameter name to value."""

    @abstractmethod
    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        """Return jobs that compute the numbered parameter settings `points`. Refuse bad input."""

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        """Return `summary` (a row per parameter setting) with any extra columns, such as theory's.

        `runs` has a row per run, and its column `cell` holds the index of the summary's row.
        """
        return summary

    def table(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        """Format the experiment's results as the table of text that the command prints."""
        return readable(summary, self.shown)

    def documents(self, summary: pd.DataFrame, runs: pd.DataFrame) -> Mapping[str, Any]:
        """Return extra files for the results folder, by name: text, or a data frame for a CSV."""
        return {}

    def inputs(self) -> Mapping[str, Any]:
        """Return the experiment's data sets by name, so that old results on other data are noticed.

        Each is an array, a data frame, a tuple of those, or a hash of your own.
        """
        return {}

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        """Return notes to print under the experiment's table of results."""
        return []

    def _split(self, points: list[Point]) -> list[Point]:
        """A hook to expand each parameter setting into several result rows, such as one per class.

        By default it returns `points` unchanged.
        """
        return points

    def _precompute(self) -> object:  # noqa: B027
        """A hook for slow work, such as theory's predictions, done on a thread during training.

        `annotate` uses the work later. By default it does nothing.
        """


def grid(**axes: Any) -> list[Point]:
    """Return every combination of parameter values as a dict. Each is given a value or a list."""
    values = []
    for name, given in axes.items():
        given = given.tolist() if isinstance(given, np.ndarray | pd.Series | pd.Index) else given
        each = given if isinstance(given, tuple | list | range) else [given]
        if not each:
            raise Mistake(f"{typed_flag(name)} needs at least one value.")
        values.append({key_of(value): value for value in each}.values())
    return [dict(zip(axes, point, strict=True)) for point in product(*values)]


def key_of(value: Any) -> Hashable:
    """A dictionary key for any value: the value itself, or its id if it cannot be hashed.

    1 and 1.0 differ, since to scikit-learn `max_features=1` is one feature, and 1.0 is all of them.
    """
    if isinstance(value, tuple):
        return tuple(map(key_of, value))
    try:
        hash(value)
    except TypeError:
        return "object", id(value)
    return value, isinstance(value, float), isinstance(value, bool)


def digest(*arrays: Any) -> str:
    """A hash of dense arrays, sparse arrays and data frames."""
    state = hashlib.sha256()
    for array in arrays:
        if isinstance(array, np.ndarray) and array.dtype.hasobject:
            array = pd.DataFrame(array)
        if isinstance(array, pd.DataFrame | pd.Series):
            array = pd.util.hash_pandas_object(array).to_numpy()
        state.update(repr(array.shape).encode())
        rows = array.tocsr() if hasattr(array, "tocsr") else None
        for part in [array] if rows is None else [rows.data, rows.indices, rows.indptr]:
            state.update(np.ascontiguousarray(part).view(np.uint8).data)
    return state.hexdigest()[:16]


def digest_inputs(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the named data sets `inputs` with each array or tuple of arrays replaced by a hash."""
    found = dict(inputs)
    for name, value in inputs.items():
        arrays = value if isinstance(value, tuple) else (value,)
        if all(getattr(array, "ndim", 0) for array in arrays):
            found[name] = digest(*arrays)
    return found

"""What an experiment tells the runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import Mistake
from sims._runner.display import readable

Point = dict[str, Any]
# Field metadata for a flag that cannot change a result, such as where the data is kept.
INCIDENTAL = {"incidental": True}


@dataclass(frozen=True)
class Job:
    """Cells that are computed together.

    Attributes:
        cells: Their positions in the experiment's points.
        work: Given the base seed and a range of runs, a row for each cell and run, with columns
            `cell`, `run`, `bias`, `accuracy` and any other measures. It may be sent to a cluster.
        chunk: Runs per call of `work`, and so per saved file.
        memory: The bytes that one call needs, roughly.
    """

    cells: Sequence[int]
    work: Callable[[int, range], pd.DataFrame]
    chunk: int = 1
    memory: float = 0


@dataclass(frozen=True)
class Described:
    """A job's work that says what decides each cell's runs, other than the seed.

    Any other work is identified by all of its code and data, so that any edit has it run again.
    """

    work: Callable[[int, range], pd.DataFrame]
    made_by: Callable[[int], tuple[Any, ...]]

    def __call__(self, seed: int, runs: range) -> pd.DataFrame:
        return self.work(seed, runs)


class Experiment(ABC):
    """A subclass's fields, as those of a dataclass, become the command's flags."""

    name: ClassVar[str]
    figure: ClassVar[str] = "sweep"  # the module of `figures` that draws it
    default_seeds: ClassVar[int] = 256
    # An axis and its reference value: cells get their paired difference from the cell that has it.
    baseline: ClassVar[tuple[str, str] | None] = None
    # Columns to print beside the bias and the accuracy, with a format for each.
    shown: ClassVar[Mapping[str, str]] = {}

    def resolved(self) -> "Experiment":
        """This experiment, with the defaults that depend on the data at hand filled in."""
        return self

    @abstractmethod
    def points(self) -> list[Point]:
        """Each cell's value on each axis."""

    @abstractmethod
    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        """Jobs for these cells. Bad input is refused here, before any work."""

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        """Add columns to the summary, whose index is the runs' `cell`."""
        return summary

    def table(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        """The results as text, for people."""
        return readable(summary, self.shown)

    def documents(self, summary: pd.DataFrame, runs: pd.DataFrame) -> dict[str, str]:
        """More files to write: the text of each, by name."""
        return {}

    def inputs(self) -> dict[str, str]:
        """A digest of each data set in use, so that changed data is not mixed with old results."""
        return {}

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        """What a reader of the results must be told."""
        return []

    def _meanwhile(self) -> object:
        """Work toward `annotate` that needs no run, and so can be done while they compile."""
        return None


def grid(**axes: Any) -> list[Point]:
    """The product of the axes, less repeats. Each is a tuple, list or range, or else one value."""
    values = []
    for name, given in axes.items():
        given = given.tolist() if isinstance(given, np.ndarray) else given
        each = given if isinstance(given, tuple | list | range) else [given]
        if not each:
            raise Mistake(f"--{name.replace('_', '-')} needs at least one value.")
        values.append({key_of(value): value for value in each}.values())
    return [dict(zip(axes, point, strict=True)) for point in product(*values)]


def key_of(value: Any) -> Hashable:
    """The value; or if it cannot be hashed, something that stands for it."""
    try:
        hash(value)
    except TypeError:
        return tuple(map(key_of, value)) if isinstance(value, tuple) else ("object", id(value))
    return value

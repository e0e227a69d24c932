"""What an experiment tells the runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from sims._runner.display import readable
from sims._runner.flags import flag

Point = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """Cells that are computed together.

    Attributes:
        cells: Their keys in the `points` that `Experiment.jobs` was given.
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
    """A job's work, with the values that determine each cell's runs, other than the seed.

    Saved runs are reused while `made_by(cell)` is unchanged. Work that is not described is
    identified by all of its code and data, so any edit has it run again. `same_as(cell)` gives
    other values whose runs have the same distribution, and may be pooled with these.
    """

    work: Callable[[int, range], pd.DataFrame]
    made_by: Callable[[int], tuple[Any, ...]]
    same_as: Callable[[int], tuple[Any, ...]] | None = None

    def __call__(self, seed: int, runs: range) -> pd.DataFrame:
        return self.work(seed, runs)


class Experiment(ABC):
    """A grid of cells and the jobs that compute them. A subclass's fields become its flags."""

    name: ClassVar[str]
    figure: ClassVar[str] = "sweep"  # the module of `figures` that draws it
    default_seeds: ClassVar[int] = 256
    # An axis and its reference value: cells get their paired difference from the cell that has it.
    baseline: ClassVar[tuple[str, str] | None] = None
    # Columns to print beside the bias and the accuracy: a list, or a format for each.
    shown: ClassVar[Mapping[str, str] | Sequence[str]] = {}
    _slow_theory = False  # the runner sets it for --slow-theory
    _memory_remedy: ClassVar[str] = "Use less data."  # said when a job cannot fit in memory

    def resolved(self) -> "Experiment":
        """This experiment, with the defaults that depend on the data at hand filled in."""
        return self

    @abstractmethod
    def points(self) -> list[Point]:
        """The cells to run: for each, a dict of its value on each axis."""

    @abstractmethod
    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        """Jobs for these cells, each given by its number. Refuse bad input here."""

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        """Add columns to the summary, whose index is the runs' `cell`."""
        return summary

    def table(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        """The table of text that the command prints."""
        return readable(summary, self.shown)

    def documents(self, summary: pd.DataFrame, runs: pd.DataFrame) -> Mapping[str, Any]:
        """More files to write, by name: text, or a data frame to be written as CSV."""
        return {}

    def inputs(self) -> Mapping[str, Any]:
        """Each data set in use, by name, so that changed data is not mixed with old results.

        It is an array, a data frame, a tuple of those, or a digest of your own.
        """
        return {}

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        """Notes to print under the table."""
        return []

    def _split(self, points: list[Point]) -> list[Point]:
        """The point of each row of the summary, where one of `points` may stand for several."""
        return points

    def _precompute(self) -> object:
        """Compute in the background what `annotate` will need and what depends on no run."""
        return None


def grid(**axes: Any) -> list[Point]:
    """A point for each combination of the axes' values. An axis is one value or a list of them."""
    values = []
    for name, given in axes.items():
        given = given.tolist() if isinstance(given, np.ndarray) else given
        each = given if isinstance(given, tuple | list | range) else [given]
        if not each:
            raise ValueError(f"{flag(name)} needs at least one value.")
        values.append({key_of(value): value for value in each}.values())
    return [dict(zip(axes, point, strict=True)) for point in product(*values)]


def key_of(value: Any) -> Hashable:
    """A dictionary key for any value: the value itself, or its id if it cannot be hashed."""
    try:
        hash(value)
    except TypeError:
        return tuple(map(key_of, value)) if isinstance(value, tuple) else ("object", id(value))
    return value

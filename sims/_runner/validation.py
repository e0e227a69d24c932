"""Check what a user's experiment gives the runner, before the work that a mistake would waste."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import pandas as pd

from figures._summary import FIRST_COLUMNS
from sims._runner.experiment import Experiment, Job, Mistake, Point
from sims._runner.identity import is_ours
from sims._runner.ledger import Chunk

_NEEDED = ("cell", "run", "bias", "accuracy")
_JOB = "Job(cells, work), where cells is a list of keys of `points` and work(seed, runs) gives rows"


def checked_points(experiment: Experiment) -> list[Point]:
    try:
        points = list(experiment.points() or ())
    except ValueError as error:
        if is_ours(type(experiment)):
            raise
        raise Mistake(str(error)) from error  # which is how a user's experiment refuses its flags
    if not points or not all(isinstance(point, dict) for point in points):
        raise Mistake(f"{experiment.name} has no points; points() must return a list of dicts.")
    for axis in {axis for point in points for axis in point} & {*_NEEDED, *FIRST_COLUMNS}:
        raise Mistake(f"The results have a column {axis!r} of their own; rename that axis.")
    return points


def checked_jobs(experiment: Experiment, points: Mapping[int, Point]) -> list[Job]:
    given: Any = experiment.jobs(points)
    jobs = [given] if isinstance(given, Job) else list(given or ())
    if not jobs or not all(isinstance(job, Job) and callable(job.work) for job in jobs):
        raise Mistake(f"jobs() must return a list of {_JOB}; got {given!r:.80}.")
    for job in jobs:
        cells = list(job.cells) if hasattr(job.cells, "__len__") else [None]
        if not all(isinstance(cell, Integral) and cell in points for cell in cells):
            raise Mistake(f"A job must be {_JOB}; got the cells {job.cells!r:.80}.")
        if not isinstance(job.chunk, Integral) or job.chunk < 1:
            raise Mistake(f"A job's chunk is its runs per call, from 1 up; got {job.chunk!r}.")
    return jobs


def check_shown(shown: Any) -> None:
    if isinstance(shown, str) or not isinstance(shown, Mapping | Sequence):
        raise Mistake(f"shown must be a list of columns, or a dict of formats; got {shown!r}.")
    for column, style in shown.items() if isinstance(shown, Mapping) else ():
        try:
            format(0.5, f"z{style}")
        except ValueError:
            raise Mistake(
                f"shown needs a number's format for {column!r}, such as '.2%'; got {style!r}."
            ) from None


def checked_rows(given: Any, chunk: Chunk, axes: Sequence[str]) -> pd.DataFrame:
    """Validate the results `given` by a job, and return a table of one row per setting and run.

    The table has the columns `cell` (the setting's number), `run`, `bias`, `accuracy` and `failed`.
    Columns that repeat the swept parameters, `axes`, are dropped.
    """
    cells, runs = list(chunk.job.cells), chunk.runs
    if not isinstance(given, pd.DataFrame | list | dict):
        raise Mistake(f"A job's work must return a data frame of runs; got {given!r:.80}.")
    rows = pd.DataFrame(given)
    if len(cells) == 1 and "cell" not in rows:
        rows = rows.assign(cell=cells[0])
    if missing := [name for name in _NEEDED if name not in rows]:
        raise Mistake(
            f"A job's rows need the columns {', '.join(_NEEDED)}; {' and '.join(missing)} is not "
            f"among {list(rows)}. Give NaN for a measure that the experiment does not have, and "
            "then a column `failed` that is False."
        )
    echoed = [axis for axis in axes if axis in rows]  # the runner adds the axes itself
    for axis in echoed:
        if rows.groupby("cell")[axis].nunique().max() > 1:
            raise Mistake(f"{axis!r} is both an axis and a measure; rename one of the two.")
    own = rows["cell"].isin(cells) & rows["run"].isin(runs)
    short = not own.all() and own.sum() < chunk.size
    if short or rows.duplicated(["cell", "run"]).any():
        raise Mistake(
            f"A job must give one row for each of its cells, {cells!r:.60}, and each run in the "
            f"{runs} that it is asked for; got the cells {rows['cell'].tolist()!r:.60} and the "
            f"runs {rows['run'].tolist()!r:.60}."
        )
    for name in ("bias", "accuracy"):
        if rows[name].dtype.kind != "f":  # whole numbers, or JAX's scalars
            try:
                rows = rows.astype({name: float})
            except (TypeError, ValueError):
                found = rows[name].iloc[0]
                raise Mistake(f"A job's {name} must be a number; got {found!r:.60}.") from None
    failed = rows["failed"].astype(bool) if "failed" in rows else rows["bias"].isna()
    return rows.drop(columns=echoed).assign(failed=failed)[own]

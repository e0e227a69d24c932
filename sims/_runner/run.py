"""Run an experiment: plan it, compute what its folder lacks, and write the results."""

import logging
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from functools import partial
from itertools import chain
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from figures._results import FIRST_COLUMNS, as_grid, summarize
from fwba_jax._inputs.checks import ROW_BYTES, check_fits
from fwba_jax._inputs.names import labels_of
from fwba_jax._jax.threads import as_finished, worker_count
from sims._runner import cluster, display
from sims._runner.experiment import (
    Experiment,
    Job,
    Mistake,
    OneOf,
    Options,
    Point,
    check_flags,
    key_of,
)
from sims._runner.folder import OUTPUTS, Folder, open_folder
from sims._runner.identity import is_ours, recipes_of
from sims._runner.ledger import (
    MOST_RUNS,
    PILOT_RUNS,
    PILOT_START,
    Chunk,
    Ledger,
    Wanted,
    runs_needed,
    stages,
)

log = logging.getLogger(__name__)

_LIBRARY_BYTES = 6e8
_PLAIN = {int, float, str, bool}
_NEEDED = ("cell", "run", "bias", "accuracy")
_JOB = "Job(cells, work), where cells is a list of keys of `points` and work(seed, runs) gives rows"


class Results(NamedTuple):
    folder: Path
    table: pd.DataFrame
    remarks: list[str]
    files: list[str]


def run(experiment: Experiment, options: Options) -> Results | None:
    """Run an experiment, reusing any saved runs, and write its results. A dry run returns None."""
    check_flags(options)
    check_flags(experiment)
    experiment = experiment.resolved()
    _check_shown(experiment.shown)
    name, asked = experiment.name, experiment._split(_checked_points(experiment))
    all_points, references = _with_references(asked, experiment.baseline)
    points = dict(enumerate(all_points))
    jobs, grid = _checked_jobs(experiment, points), _as_table(all_points)
    seeds = options.seeds or (MOST_RUNS if options.target_se else experiment.default_seeds)
    cells = sorted(cell for job in jobs for cell in job.cells)
    check_fits(max(job.memory for job in jobs), f"One job of {name}", experiment._memory_remedy)
    if not options.target_se:
        _check_rows(len(cells) * seeds)
    if options.dry_run:
        _print_plan(grid[: len(asked)], jobs, seeds, options)
        return None

    recipes = recipes_of(points, jobs, resume=options.resume)
    if options.slow_theory:  # set after hashing, so that it invalidates no saved run
        vars(experiment)["_slow_theory"] = True
    workers = cluster.connect(options.scheduler) if options.scheduler else nullcontext(_in_process)
    with workers as unchecked, open_folder(experiment, options, grid, recipes) as folder:
        compute = partial(_with_checks, unchecked, list(grid))
        filler = _Filler(experiment, options, folder, Ledger(folder.chunks()), compute)
        if saved := len(filler.ledger):
            log.info(
                f"{folder.path} already holds {saved:,} runs; only what is missing is computed."
            )
        # For a cluster the experiment is pickled with its jobs, and must not change meanwhile.
        background = ThreadPoolExecutor(1)
        precomputed = background.submit(int if options.scheduler else experiment._precompute)
        background.shutdown(wait=False)
        if options.target_se:
            wanted = filler.fill_to_target(points, jobs, seeds)
        else:
            wanted = dict.fromkeys(cells, range(seeds))
            filler.fill(jobs, range(seeds), wanted)
        precomputed.result()
        runs = _with_changes(filler.ledger.table(wanted), references)
        runs, grid = runs[runs["cell"] < len(asked)], grid[: len(asked)]
        summary = experiment.annotate(summarize(grid, runs), runs)
        folder.finish(grid, summary, runs, experiment.documents(summary, runs), seeds)
    remarks = display.name_failures(grid, runs) + experiment.remarks(summary)
    files = [*OUTPUTS, *folder.record["files"]]
    return Results(folder.path, experiment.table(summary, runs), remarks, files)


def _in_process(chunks: list[Chunk], seed: int) -> Generator[tuple[Chunk, pd.DataFrame]]:
    workers = worker_count(max((chunk.job.memory for chunk in chunks), default=0))
    return as_finished(lambda c: c.job.work(seed, c.runs), chunks, workers)


def _with_checks(
    compute: cluster.Compute, axes: list[str], chunks: list[Chunk], seed: int
) -> Generator[tuple[Chunk, pd.DataFrame]]:
    """Compute batches of runs, `chunks`, and yield each with its validated table of results.

    Every job's first batch comes before any job's second, so a job's mistake shows at once.
    """
    with closing(compute(chunks, seed)) as finished:
        for chunk, rows in finished:
            yield chunk, _checked_rows(rows, chunk, axes)


class _Filler(NamedTuple):
    """Computes the runs of an experiment that its results folder lacks, and saves them there."""

    experiment: Experiment
    options: Options
    folder: Folder
    ledger: Ledger
    compute: cluster.Compute

    def fill(self, jobs: list[Job], runs: range, wanted: Wanted) -> None:
        chunks = self.ledger.missing(jobs, runs, wanted)
        with (
            display.progress(self.experiment.name, sum(chunk.size for chunk in chunks)) as advance,
            closing(self.compute(chunks, self.options.seed)) as finished,
        ):
            for chunk, rows in finished:
                self.folder.save_chunk(self.ledger.add(rows))
                advance(chunk.size)

    def fill_to_target(self, points: dict[int, Point], jobs: list[Job], most: int) -> Wanted:
        """Run each parameter setting often enough for its bias to reach the standard error asked.

        Pilot runs estimate how many runs --target-se needs, up to `most`. Return each setting's
        range of runs.
        """
        size = min(PILOT_RUNS, max(self.experiment.default_seeds, 5))
        pilot = range(PILOT_START, PILOT_START + size)
        piloted = {cell: pilot for job in jobs for cell in job.cells}
        self.fill(jobs, pilot, piloted)
        grid, target = _as_table([*points.values()]), self.options.target_se or 0
        needed = runs_needed(self.ledger.table(piloted), grid, target)
        if short := (needed > most).sum():
            log.warning("warning: %d cells need more than %d runs; see --seeds.", short, most)
        wanted = {cell: range(min(needed[cell], most)) for cell in sorted(piloted)}
        _check_rows(sum(map(len, wanted.values())))
        for stage in stages(max(map(len, wanted.values()))):
            active = {cell: points[cell] for cell in wanted if wanted[cell].stop > stage.start}
            self.fill(_checked_jobs(self.experiment, active), stage, wanted)
        return wanted


def _check_rows(rows: int) -> None:
    remedy = "Use fewer cells or seeds, or a larger --target-se."
    check_fits(rows * ROW_BYTES, f"A table of {rows:,} runs", remedy)


def _print_plan(grid: pd.DataFrame, jobs: list[Job], seeds: int, options: Options) -> None:
    display.print_table(grid.dropna(axis=1, how="all"))
    cells, each = sum(len(job.cells) for job in jobs), max(job.memory for job in jobs)
    runs = cells * (PILOT_RUNS if options.target_se else seeds)
    memory = _LIBRARY_BYTES + worker_count(each) * each + runs * ROW_BYTES
    count = f"{runs:,} runs"
    count = (
        f"first at most {count}, to find how many each cell needs" if options.target_se else count
    )
    size = "1 cell" if len(grid) == 1 else f"{len(grid):,} cells"
    print(f"{size}, {count}, about {memory / 1e9:.1f} GB of memory.")


def _with_references(
    points: list[Point], baseline: tuple[str, Any] | None
) -> tuple[list[Point], dict[int, int]]:
    """Pair each parameter setting with its baseline: the same, with one parameter replaced.

    `baseline` is that parameter's name and value. Return `points` with any missing baselines
    appended, and a map from each setting's index to its baseline's.
    """
    if baseline is None:
        return points, {}
    axis, value = baseline
    if all(OneOf("baseline axis", point).pick(axis) == value for point in points):
        return points, {}
    places = {key_of(tuple(point.items())): cell for cell, point in enumerate(points)}
    extended, references = list(points), {}
    for cell, point in enumerate(points):
        reference = point | {axis: value}
        references[cell] = places.setdefault(key_of(tuple(reference.items())), len(extended))
        if references[cell] == len(extended):
            extended.append(reference)
    return extended, references


def _as_table(points: list[Point]) -> pd.DataFrame:
    """Tabulate parameter settings, one per row. A function, model or the like appears by name."""
    columns = {}
    for axis in dict.fromkeys(chain.from_iterable(points)):
        values = [point.get(axis) for point in points]
        kinds = {type(value) for value in values if value is not None}
        distinct = {key_of(value): value for value in values if value is not None}
        mixed = len(kinds) > 1 and bool(kinds & {str, bool})  # Parquet has no such column
        is_data = not mixed and (kinds <= _PLAIN or all(map(_is_data, values)))
        if not is_data or len({*distinct.values()}) < len(distinct):  # as when it has 1 and 1.0
            names = dict(zip(distinct, labels_of([*distinct.values()]), strict=True))
            values = [names.get(key_of(value)) for value in values]
        columns[axis] = values
    return as_grid(columns, len(points))


def _is_data(value: Any) -> bool:
    return all(map(_is_data, value)) if isinstance(value, tuple) else pd.api.types.is_scalar(value)


def _with_changes(runs: pd.DataFrame, references: dict[int, int]) -> pd.DataFrame:
    """Add `_change` columns: each run's bias and accuracy minus its baseline's at the same seed.

    `references` maps the number of each parameter setting to that of its baseline setting.
    """
    if not references:
        return runs
    measures = runs[["bias", "accuracy"]].assign(abs_bias=runs["bias"].abs())
    by_run = measures.set_index([runs["cell"], runs["run"]])
    partners = pd.MultiIndex.from_arrays([runs["cell"].map(references), runs["run"]])
    return runs.join((measures - by_run.reindex(partners).to_numpy()).add_suffix("_change"))


# Check what a user's experiment gives the runner, before the work that a mistake would waste.


def _checked_points(experiment: Experiment) -> list[Point]:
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


def _checked_jobs(experiment: Experiment, points: Mapping[int, Point]) -> list[Job]:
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


def _check_shown(shown: Any) -> None:
    if isinstance(shown, str) or not isinstance(shown, Mapping | Sequence):
        raise Mistake(f"shown must be a list of columns, or a dict of formats; got {shown!r}.")
    for column, style in shown.items() if isinstance(shown, Mapping) else ():
        try:
            format(0.5, f"z{style}")
        except ValueError:
            raise Mistake(
                f"shown needs a number's format for {column!r}, such as '.2%'; got {style!r}."
            ) from None


def _checked_rows(given: Any, chunk: Chunk, axes: Sequence[str]) -> pd.DataFrame:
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

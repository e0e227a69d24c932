"""Run an experiment: plan it, compute what its folder lacks, and write the results."""

import logging
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from figures._summary import summarize
from fwba_jax._inputs.checks import ROW_BYTES, check_fits
from fwba_jax._jax.threads import as_finished, worker_count
from sims._runner import cluster, display, format_1, sizing
from sims._runner.cell_digests import identify_cells
from sims._runner.checks import check_shown, checked_jobs, checked_points, checked_rows
from sims._runner.compilation import first_time
from sims._runner.experiment import Experiment, Job, Options, Point, check_flags
from sims._runner.folder import OUTPUTS, Folder, open_folder
from sims._runner.ledger import Chunk, Ledger, Wanted
from sims._runner.outputs import write_outputs
from sims._runner.record import default_folder, describe, leeway_of
from sims._runner.summary import as_table, name_failures, with_changes, with_references

log = logging.getLogger(__name__)

_LIBRARY_BYTES = 6e8
_FOR_DRAWING = ("figures._redraw", "matplotlib.backends.backend_pdf")


@dataclass(frozen=True)
class Results:
    folder: Path
    table: pd.DataFrame
    remarks: list[str]
    files: list[str]


def run(experiment: Experiment, options: Options) -> Results | None:
    """Run an experiment, reusing any saved runs, and write its results. A dry run returns None."""
    check_flags(options)
    check_flags(experiment)
    experiment = experiment.resolved()
    check_shown(experiment.shown)
    name, asked = experiment.name, experiment._split(checked_points(experiment))
    all_points, references = with_references(asked, experiment.baseline)
    points = dict(enumerate(all_points))
    jobs, grid = checked_jobs(experiment, points), as_table(all_points)
    seeds = options.seeds or (sizing.MOST_RUNS if options.target_se else experiment.default_seeds)
    cells = sorted(cell for job in jobs for cell in job.cells)
    check_fits(max(job.memory for job in jobs), f"One job of {name}", experiment._memory_remedy)
    if not options.target_se:
        _check_rows(len(cells) * seeds)
    if options.dry_run:
        _print_plan(grid[: len(asked)], jobs, seeds, options)
        return None

    record, leeway = describe(experiment, options), leeway_of(experiment, grid)
    digests, recipes, unchanged = identify_cells(experiment, points, jobs, record)
    if options.slow_theory:  # set after hashing, so that it invalidates no saved run
        vars(experiment)["_slow_theory"] = True
    path = options.out or default_folder(record, leeway)
    workers = cluster.connect(options.scheduler) if options.scheduler else nullcontext(_in_process)
    opened = open_folder(path, record, digests, leeway, overwrite=options.overwrite)
    with workers as unchecked, opened as folder:
        compute = partial(_with_checks, unchecked, list(grid))
        filler = _Filler(experiment, options, folder, Ledger(folder.chunks()), compute)
        if folder.format_1 or folder.record["format"] == 1:
            format_1.adopt(folder, filler.ledger, jobs, unchanged, compute, options.seed)
        if saved := len(filler.ledger):
            log.info(f"{path} already holds {saved:,} runs; only what is missing is computed.")
        # For a cluster the experiment is pickled with its jobs, and must not change meanwhile.
        background = ThreadPoolExecutor(1)
        precomputed = background.submit(int if options.scheduler else experiment._precompute)
        # Drawing takes a second of imports. Runs that were made before have a figure in the cache.
        for module in _FOR_DRAWING if first_time((digests, seeds)) else ["matplotlib"]:
            background.submit(import_module, module)
        background.shutdown(wait=False)
        if options.target_se:
            wanted = filler.fill_to_target(points, jobs, seeds)
        else:
            wanted = dict.fromkeys(cells, range(seeds))
            filler.fill(jobs, range(seeds), wanted)
        precomputed.result()
        runs = with_changes(filler.ledger.table(wanted), references)
        runs, grid = runs[runs["cell"] < len(asked)], grid[: len(asked)]
        summary = experiment.annotate(summarize(grid, runs), runs)
        cell_digests: dict[str, dict[int, Any]] = {"made_by": digests, "recipes": recipes}
        entries = {name: [*map(by_cell.get, grid.index)] for name, by_cell in cell_digests.items()}
        documents = experiment.documents(summary, runs)
        write_outputs(folder, grid, summary, runs, documents, {"seeds": seeds, **entries})
    remarks = name_failures(grid, runs) + experiment.remarks(summary)
    files = [*OUTPUTS, *folder.record["files"]]
    return Results(path, experiment.table(summary, runs), remarks, files)


def _in_process(chunks: list[Chunk], seed: int) -> Generator[tuple[Chunk, pd.DataFrame]]:
    workers = worker_count(max((chunk.job.memory for chunk in chunks), default=0))
    return as_finished(lambda c: cluster.run_chunk(c.job.work, seed, c.runs), chunks, workers)


def _with_checks(
    compute: cluster.Compute, axes: list[str], chunks: list[Chunk], seed: int
) -> Generator[tuple[Chunk, pd.DataFrame]]:
    """Compute batches of runs, `chunks`, and yield each with its validated table of results.

    Every job's first batch comes before any job's second, so a job's mistake shows at once.
    """
    with closing(compute(chunks, seed)) as finished:
        for chunk, rows in finished:
            yield chunk, checked_rows(rows, chunk, axes)


@dataclass(frozen=True)
class _Filler:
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
        size = min(sizing.PILOT_RUNS, max(self.experiment.default_seeds, 5))
        pilot = range(sizing.PILOT_START, sizing.PILOT_START + size)
        piloted = {cell: pilot for job in jobs for cell in job.cells}
        self.fill(jobs, pilot, piloted)
        grid, target = as_table([*points.values()]), self.options.target_se or 0
        needed = sizing.runs_needed(self.ledger.table(piloted), grid, target)
        if short := (needed > most).sum():
            log.warning("warning: %d cells need more than %d runs; see --seeds.", short, most)
        wanted = {cell: range(min(needed[cell], most)) for cell in sorted(piloted)}
        _check_rows(sum(map(len, wanted.values())))
        for stage in sizing.stages(max(map(len, wanted.values()))):
            active = {cell: points[cell] for cell in wanted if wanted[cell].stop > stage.start}
            self.fill(checked_jobs(self.experiment, active), stage, wanted)
        return wanted


def _check_rows(rows: int) -> None:
    remedy = "Use fewer cells or seeds, or a larger --target-se."
    check_fits(rows * ROW_BYTES, f"A table of {rows:,} runs", remedy)


def _print_plan(grid: pd.DataFrame, jobs: list[Job], seeds: int, options: Options) -> None:
    display.print_table(grid.dropna(axis=1, how="all"))
    cells, each = sum(len(job.cells) for job in jobs), max(job.memory for job in jobs)
    runs = cells * (sizing.PILOT_RUNS if options.target_se else seeds)
    memory = _LIBRARY_BYTES + worker_count(each) * each + runs * ROW_BYTES
    count = f"{runs:,} runs"
    count = f"a pilot of at most {count}, which sizes the rest" if options.target_se else count
    size = "1 cell" if len(grid) == 1 else f"{len(grid):,} cells"
    print(f"{size}, {count}, about {memory / 1e9:.1f} GB of memory.")

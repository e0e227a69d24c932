"""Hash each cell (parameter setting), so that its saved runs are found by content, not position."""

import logging
import secrets
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from figures._folders import Record, cell_digest
from sims._runner.experiment import Described, Experiment, Job, Point
from sims._runner.identity import Identity, identify
from sims._runner.owners import owner

log = logging.getLogger(__name__)


class Identities(NamedTuple):
    """The hashes that identify an experiment's cells (parameter settings), by cell number.

    Attributes:
        digests: The name under which each cell's runs are saved.
        recipes: For each cell, the digests of what it is made of, in each way that it may be run.
            They hold no seed, so they show which cells of two folders may be pooled.
        unchanged: The cells whose methods are built in, and unchanged since results format 1.
    """

    digests: dict[int, str]
    recipes: dict[int, list[str]]
    unchanged: set[int]


def identify_cells(
    experiment: Experiment, points: Mapping[int, Point], jobs: list[Job], record: Record
) -> Identities:
    known: dict[int, tuple[Any, Identity]] = {}  # cells share their parts, which may be large
    inputs, ours = record["inputs"], owner(type(experiment).__module__) == "us"
    # Only a user's own `inputs` can list the files that their code reads.
    may_read = bool(inputs) and owner(experiment.inputs.__module__) != "us"

    def of(part: Any) -> Identity:
        if id(part) not in known:
            known[id(part)] = part, identify(part, may_read=may_read)
        return known[id(part)][1]

    def parts_of(values: tuple[Any, ...]) -> list[Identity]:
        parts = [*map(of, values)]
        return [*parts, of(inputs)] if any(part.by_user for part in parts) else parts

    job_of = {cell: job for job in jobs for cell in job.cells}
    found, repeats = Identities({}, {}, set()), Counter[str]()
    for cell, job in sorted(job_of.items()):
        if isinstance(job.work, Described):
            ways = [parts_of(way(cell)) for way in (job.work.made_by, job.work.same_as) if way]
        else:  # a job of one cell keeps its runs when other points are put before it
            place = cell if len(job.cells) > 1 else None
            ways = [parts_of((points[cell], place, job.work, inputs))]
        recipes = [" ".join(part.digest for part in parts) for parts in ways]
        doubted = any(part.doubt for part in ways[0])
        found.recipes[cell] = [] if doubted else list(dict.fromkeys(recipes))
        recipe = secrets.token_hex() if doubted else recipes[0]
        repeats[recipe] += 1
        found.digests[cell] = cell_digest(record["config"]["seed"], recipe, repeats[recipe])
        if ours and not any(part.by_user or part.revised for part in ways[0]):
            found.unchanged.add(cell)

    for reason in dict.fromkeys(part.doubt for _, part in known.values() if part.doubt):
        log.warning(
            "warning: some runs will never be reused, since what makes them cannot be known: %s. "
            "To resume them, keep what they need in plain values, read at the top of the script.",
            reason,
        )
    return found

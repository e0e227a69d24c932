"""What each cell is. Its saved runs are filed under that, and never under its position."""

import hashlib
import logging
import secrets
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from sims._runner.experiment import Described, Experiment, Job, Point
from sims._runner.identity import Identity, identify
from sims._runner.owners import owner
from sims._runner.record import Record

log = logging.getLogger(__name__)


class Identities(NamedTuple):
    """Each cell's digest, and the cells that the first release would have run just the same."""

    digests: dict[int, str]
    unchanged: set[int]


def identify_cells(
    experiment: Experiment, points: Mapping[int, Point], jobs: list[Job], record: Record
) -> Identities:
    known: dict[int, tuple[Any, Identity]] = {}  # cells share their parts, which may be large

    # Only a user's own `inputs` can speak for what their code reads.
    vouched = bool(record["inputs"]) and owner(experiment.inputs.__module__) != "us"

    def of(part: Any) -> Identity:
        if id(part) not in known:
            known[id(part)] = part, identify(part, may_read=vouched)
        return known[id(part)][1]

    found = Identities({}, set())
    repeats: Counter[str] = Counter()
    ours = owner(type(experiment).__module__) == "us"
    works = {cell: job.work for job in jobs for cell in job.cells}
    for cell, work in sorted(works.items()):
        if isinstance(work, Described):
            parts = [*map(of, work.made_by(cell))]
        else:
            parts = [*map(of, (points[cell], cell, work, record["inputs"]))]
        if any(part.by_user for part in parts):
            parts.append(of(record["inputs"]))
        elif ours and not any(part.revised for part in parts):
            found.unchanged.add(cell)
        digest = " ".join([str(record["config"]["seed"]), *(part.digest for part in parts)])
        if any(part.unknown for part in parts):
            digest += secrets.token_hex()
        repeats[digest] += 1  # two points that make the same cell each keep their own runs
        found.digests[cell] = hashlib.sha256(f"{digest} {repeats[digest]}".encode()).hexdigest()[
            :20
        ]

    for reason in dict.fromkeys(part.unknown for _, part in known.values() if part.unknown):
        log.warning(
            "warning: some runs will never be reused, since what makes them cannot be known: %s. "
            "To resume them, keep what they need in plain values, read at the top of the script.",
            reason,
        )
    return found

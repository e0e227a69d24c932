"""The digest under which each cell's runs are saved, so that its position does not matter."""

import hashlib
import logging
import secrets
from collections import Counter
from collections.abc import Mapping
from typing import Any

from sims._runner.experiment import Described, Experiment, Job, Point
from sims._runner.identity import Identity, identify
from sims._runner.owners import owner
from sims._runner.record import Record

log = logging.getLogger(__name__)


def identify_cells(
    experiment: Experiment, points: Mapping[int, Point], jobs: list[Job], record: Record
) -> tuple[dict[int, str], set[int]]:
    """Each cell's digest, and the cells whose methods are unchanged since format 1."""
    known: dict[int, tuple[Any, Identity]] = {}  # cells share their parts, which may be large
    inputs, ours = record["inputs"], owner(type(experiment).__module__) == "us"
    # Only a user's own `inputs` can list the files that their code reads.
    may_read = bool(inputs) and owner(experiment.inputs.__module__) != "us"

    def of(part: Any) -> Identity:
        if id(part) not in known:
            known[id(part)] = part, identify(part, may_read=may_read)
        return known[id(part)][1]

    digests, unchanged, repeats = {}, set(), Counter[str]()
    for cell, work in sorted({cell: job.work for job in jobs for cell in job.cells}.items()):
        described = isinstance(work, Described) and work.made_by(cell)
        parts = [*map(of, described or (points[cell], cell, work, inputs))]
        if any(part.by_user for part in parts):
            parts.append(of(inputs))
        elif ours and not any(part.revised for part in parts):
            unchanged.add(cell)
        text = " ".join([str(record["config"]["seed"]), *(part.digest for part in parts)])
        if any(part.doubt for part in parts):
            text += secrets.token_hex()
        repeats[text] += 1  # two points that make the same cell each keep their own runs
        digests[cell] = hashlib.sha256(f"{text} {repeats[text]}".encode()).hexdigest()[:20]

    for reason in dict.fromkeys(part.doubt for _, part in known.values() if part.doubt):
        log.warning(
            "warning: some runs will never be reused, since what makes them cannot be known: %s. "
            "To resume them, keep what they need in plain values, read at the top of the script.",
            reason,
        )
    return digests, unchanged

"""How a correction's cost grows with rows, classes and groups: python -m benchmarks.matching."""

import sys
import time

import numpy as np

from benchmarks._measure import in_new_process
from fwba_jax import Correction, match_prior
from fwba_jax.metrics import total_variation

# What is fitted, and the rows, classes and groups.
CASES = (
    *(("offsets", 100_000, classes, 1) for classes in (10, 100, 1000)),
    ("offsets", 1_000_000, 100, 1),
    ("correction", 50_000, 1000, 1),
    *(("correction", *size) for size in ((100_000, 10, 20), (1_000_000, 10, 2))),
    *(("correction", 1_000_000, 10, groups) for groups in (20, 200)),
    ("inferred", 1_000_000, 10, 20),
)


def run(what: str, rows: int, classes: int, count: int) -> None:
    """Fit to float32 logits whose bias differs by class and by group, and predict them."""
    rng = np.random.default_rng(0)
    y, groups = rng.integers(classes, size=rows), rng.integers(count, size=rows)
    logits = rng.standard_normal((rows, classes), np.float32)
    logits[np.arange(rows), y] += 3
    logits += 2 * rng.normal(size=classes)
    given, chances = {}, {}
    if count > 1:
        logits += rng.normal(size=(count, classes))[groups]
        given = {"groups": groups}
    if what == "inferred":
        guess = np.where(rng.random(rows) < 0.9, groups, rng.integers(count, size=rows))
        chances = {"group_scores": (0.9 * np.eye(count, dtype="f4") + 0.1 / count)[guess]}
    start, cpu = time.perf_counter(), time.process_time()
    if what == "offsets":
        logits += match_prior(logits, prior="uniform")
        said = logits.argmax(axis=1)
    else:
        fitted = Correction.fit(logits, y=y, **given, **chances)  # type: ignore[arg-type]
        said = fitted.predict(logits, **(chances or given))
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    found, true = (np.bincount(groups * classes + c, None, count * classes) for c in (said, y))
    miss = total_variation(found / rows - (1 / classes if what == "offsets" else true / rows))
    print(f"{seconds:.1f} s ({cpu:.1f} s of CPU), total variation {100 * miss:.2f}", end="")


if __name__ == "__main__":
    if sys.argv[1:]:  # in a process of its own, so that its peak memory is its own
        run(sys.argv[1], *map(int, sys.argv[2:]))
    else:
        for what, rows, classes, groups in CASES:
            usage = in_new_process("-m", "benchmarks.matching", what, rows, classes, groups)
            size = f"{rows:,} rows, {classes:,} classes, {groups} groups"
            print(f"{what}, {size}: {usage.output}, {usage.gigabytes:.2f} GB", flush=True)

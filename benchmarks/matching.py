"""How matching the prior scales with the rows: python -m benchmarks.matching."""

import sys

import numpy as np

from benchmarks._measure import in_new_process, timed
from fwba_jax import match_prior

CLASSES = 100


def match(rows: int) -> None:
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((rows, CLASSES))
    logits[np.arange(rows), rng.integers(CLASSES, size=rows)] += 3
    logits += 2 * rng.normal(size=CLASSES)
    seconds, offsets = timed(lambda: match_prior(logits, prior="uniform"))
    logits += offsets
    miss = np.abs(np.bincount(logits.argmax(axis=1)) / rows - 1 / CLASSES).sum() / 2
    print(f"{seconds:.1f} s, to a total variation of {100 * miss:.2f} points", end="")


if __name__ == "__main__":
    if sys.argv[1:]:  # in a process of its own, so that its peak memory is its own
        match(int(sys.argv[1]))
    else:
        for rows in (100_000, 1_000_000):
            usage = in_new_process("-m", "benchmarks.matching", rows)
            print(f"{rows:,} rows of {CLASSES} logits: {usage.output}, {usage.gigabytes:.2f} GB")

"""How the time to plan grows, with cells and with components: python -m benchmarks.planning."""

import contextlib
import io
from collections.abc import Callable
from functools import partial

import numpy as np

import fwba_jax
import sims
import theory
from benchmarks._measure import best_of, in_new_process


def values(flag: str, count: int, step: float, first: float = 0) -> list[str]:
    return [flag, *(f"{first + step * i:g}" for i in range(count))]


GRIDS = {
    "4 cells": values("--weak", 4, 16) + values("--n", 1, 0, 100),
    "100 weak counts x 100 n": values("--weak", 100, 16) + values("--n", 100, 10, 50),
    "100 weak counts x 100 origins": values("--weak", 100, 16)
    + values("--origin", 100, 0.02)
    + values("--n", 1, 0, 100),
    "100 priors x 100 origins, which share no draw": values("--prior", 100, 0.005, 0.25)
    + values("--origin", 100, 0.02)
    + ["--weak", "256", "--n", "100"],
    "100 steps x 100 epoch counts": values("--learning-rate", 100, 0.001, 0.001)
    + values("--epochs", 100, 1, 1)
    + ["--weak", "256", "--n", "100"],
}


def mixture(components: int) -> theory.Mixture:
    """Two classes in many protected groups, so that a sweep has a cell for each component."""
    each, means = np.arange(components), np.random.default_rng(0).normal(size=(components, 20))
    shares = np.full(components, 1 / components)
    return theory.Mixture(shares, [8] * 20, means, 1, labels=each % 2, groups=each // 2)


def split(components: int) -> list[fwba_jax.Cell]:
    return fwba_jax.Cell(mixture(components), 100).split("group")


def split_and_plan(components: int) -> None:
    fwba_jax.plan(dict(enumerate(split(components))))


def dry_run(components: int) -> None:
    data = mixture(components)

    class Groups(sims.Sweep):
        def points(self) -> list[dict[str, object]]:
            return sims.grid(distribution=data, n=100)

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        sims.main(Groups, ["--dry-run"])


def more_components() -> None:
    ways: dict[str, Callable[[int], object]] = {
        "Cell.split": split,
        "split and plan": split_and_plan,
        "a Sweep's --dry-run": dry_run,
    }
    for name, way in ways.items():
        few, many, most = (best_of(3, partial(way, count)) for count in (30, 300, 3000))
        print(
            f"{name} of 30, 300 and 3,000 components: {few:.4f}, {many:.4f} and {most:.4f} s; "
            f"ratios {many / few:.1f} and {most / many:.1f}",
            flush=True,
        )


def more_cells() -> None:
    command = ("-m", "sims.asymmetry_sweep", "--dry-run")
    rounds = [
        [in_new_process(*command, *grid).seconds for grid in GRIDS.values()] for _ in range(3)
    ]
    best = [min(times) for times in zip(*rounds, strict=True)]
    for name, seconds in zip(GRIDS, best, strict=True):
        print(f"--dry-run of {name}: {seconds:.1f} s, ratio {seconds / best[0]:.2f}")


if __name__ == "__main__":
    more_components()
    more_cells()

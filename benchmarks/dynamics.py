"""How right the theory is on random cells: python -m benchmarks.dynamics [CHECK ...]."""

import argparse
from functools import partial

import numpy as np

import theory
from benchmarks._random_cells import correlated, mixtures, report, two_classes, very_wide, with_l1
from fwba_jax import Cell
from sims.asymmetry_sweep import AsymmetrySweep

# No cell of these seeds played a part in setting the theory's limits.
SEED, OTHER_SEEDS = 20261229, {"mixtures-optimizers": 20261230, "wide": 20270101}


def default_sweep(rng: np.random.Generator) -> list[Cell]:
    sweep = AsymmetrySweep()
    return [Cell(theory.synthetic(weak=k), n) for n in sweep.n for k in sweep.weak if k >= 16]


# Each check's cells, and the gap in points that it allows beyond three standard errors.
CHECKS = {
    "optimizers": (partial(two_classes, families=30, batches=True), 0.5),
    "optimizers-far": (partial(two_classes, families=6, batches=True, far=True), 0.5),
    "mixtures": (partial(mixtures, families=20, kind="sgd"), 0.75),
    "mixtures-optimizers": (partial(mixtures, families=10, kind="optimizers", members=2), 0.75),
    "mixtures-ridge": (partial(mixtures, families=6, kind="ridge"), 0.75),
    "sgd": (partial(two_classes, families=40, batches=False), 0.75),
    "sgd-far": (partial(two_classes, families=10, batches=False, far=True), 0.75),
    "l1": (partial(with_l1, families=6), 0.5),
    "sweep": (default_sweep, 0.5),
    "correlated": (partial(correlated, families=10), 0.75),
    "wide": (partial(very_wide, families=6), 0.75),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"any of {', '.join(CHECKS)}")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--work", type=float, default=6e8, help="simulate more for smaller errors")
    flags = parser.parse_args()
    for name in flags.checks or CHECKS:
        cells, margin = CHECKS[name]
        seed = OTHER_SEEDS.get(name, SEED) if flags.seed is None else flags.seed
        rng = np.random.default_rng([seed, list(CHECKS).index(name)])
        report(name, cells(rng), margin, flags.work)  # type: ignore[operator]


if __name__ == "__main__":
    main()

"""Train on fresh samples of Gaussian data, many times over."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from fwba_jax._engine import sampling
from fwba_jax._engine.memory import check_fits
from fwba_jax._engine.parallel import as_finished, worker_count
from fwba_jax._engine.random import run_keys
from fwba_jax._family import Cell, Family
from fwba_jax._plan import check_memory, plan, working_bytes
from fwba_jax.rules import Rule, _resolve
from theory import Gaussians
from theory._checks import check_count

ROW_BYTES = 300


def simulate(
    distribution: Gaussians | Sequence[Gaussians],
    n: int | Sequence[int],
    *,
    rule: str | Rule | Sequence[str | Rule] = "sgd",
    mitigation: str | Sequence[str] = "none",
    seeds: int = 256,
    seed: int = 0,
    weights: bool = False,
) -> pd.DataFrame:
    """Train `seeds` times on `n` fresh points, and measure each classifier exactly.

    Each of the first four arguments takes one value or several, and the grid is their product.
    Rules and mitigations see the same samples, so rows with the same `run` can be paired.

    Returns:
        A row per run: `distribution` (its position in the argument), `n`, `rule` (its name, or its
        position), `mitigation`, `run`, `bias`, `accuracy`, `failed`, `converged` and `path`. A run
        that diverged has `failed` set and NaN measures. `weights` adds `coef` and `intercept`.

    >>> import theory
    >>> runs = simulate(theory.synthetic(weak=1000), n=100, seeds=64)
    >>> print(f"{runs.bias.mean():.2f}")
    0.23
    """
    check_count("seeds", seeds, least=1)
    check_count("seed", seed, most=2**63)
    distributions = _several("distribution", distribution)
    if not all(isinstance(each, Gaussians) for each in distributions):
        raise ValueError("distribution must be a theory.Gaussians, such as theory.synthetic().")
    axes = (
        enumerate(distributions),
        _several("n", n),
        enumerate(_several("rule", rule)),
        _several("mitigation", mitigation),
    )
    cells, labels = [], []
    for (place, data), rows, (position, how), fix in product(*axes):
        cells.append(Cell(data, rows, _resolve(how), fix))
        labels.append((place, rows, how if isinstance(how, str) else position, fix))

    families = plan(dict(enumerate(cells)), weights=weights)
    for family in families:
        check_memory(family)
    row_bytes = sum(ROW_BYTES + 4 * weights * cell.distribution.features for cell in cells)
    check_fits(seeds * row_bytes, f"A table of {seeds * len(cells):,} runs", "Use fewer seeds.")

    def work(chunk: tuple[Family, range]) -> pd.DataFrame:
        return chunk[0].run(seed, chunk[1], weights=weights)

    chunks = [(family, runs) for family in families for runs in cut(range(seeds), 2 * family.batch)]
    workers = worker_count(max(map(working_bytes, families)))
    runs = pd.concat(table for _, table in as_finished(work, chunks, workers))
    runs = runs.sort_values(["cell", "run"], ignore_index=True)
    grid = pd.DataFrame(labels, columns=["distribution", "n", "rule", "mitigation"])
    return grid.take(runs.pop("cell")).reset_index(drop=True).join(runs)


def sample(
    distribution: Gaussians, n: int, *, seed: int = 0, run: int = 0
) -> tuple[Float[np.ndarray, "n d"], Bool[np.ndarray, " n"]]:
    """The rows and labels that `simulate` draws for this `seed` and `run`, if it does not reduce.

    >>> import theory
    >>> X, y = sample(theory.synthetic(weak=8), n=100)
    >>> X.shape
    (100, 10)
    """
    check_count("n", n, least=1, most=10**9)
    check_count("seed", seed, most=2**63)
    check_count("run", run)
    check_fits(8 * n * distribution.features, "This sample", "Use fewer rows or features.")
    X, y = sampling.draw(sampling.full_columns(distribution), run_keys(seed, [run]), n)
    return np.array(X)[0], np.array(y)[0]


def cut(runs: range, size: int) -> list[range]:
    return [runs[first : first + size] for first in range(0, len(runs), size)]


def _several(name: str, value: Any) -> list[Any]:
    many = isinstance(value, Sequence | np.ndarray) and not isinstance(value, str)
    if many and not len(value):
        raise ValueError(f"{name} is empty; give at least one value.")
    return list(value) if many else [value]

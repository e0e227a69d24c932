"""`simulate`, which trains on many fresh samples, and `sample`, which draws one of them."""

from collections.abc import Sequence
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import ROW_BYTES, Mistake, check_count, check_fits
from fwba_jax._inputs.names import labels_of, labels_or_positions
from fwba_jax._jax.keys import cut, run_keys
from fwba_jax._jax.threads import as_finished, worker_count
from fwba_jax._simulation.cell import Cell
from fwba_jax._simulation.family import Family
from fwba_jax._simulation.plan import plan
from fwba_jax.distributions._base import Data
from fwba_jax.distributions._gaussian import source_of
from fwba_jax.mitigations._named import resolve
from theory import Gaussians, Mixture

AnyDistribution = Gaussians | Mixture | Data


def simulate(
    distribution: AnyDistribution | Sequence[AnyDistribution],
    n: int | Sequence[int],
    *,
    rule: Any = "sgd",
    mitigation: Any = "none",
    seeds: int = 256,
    seed: int = 0,
    weights: bool = False,
    save_at: int | Sequence[int] | None = None,
    by: Literal["class", "group"] | None = None,
) -> pd.DataFrame:
    """Train `seeds` classifiers, each on `n` fresh rows, and measure their bias and accuracy.

    Each of the first four arguments takes one value or several, and the grid is their product.
    Rules and mitigations see the same samples, so rows with the same `run` can be paired. A linear
    classifier on normal features is measured exactly, and anything else on fresh rows.

    Args:
        rule: A name, a value from `fwba_jax.rules`, or a scikit-learn classifier.
        mitigation: A name, a `Mitigation`, or a function of (train, X, y) that returns a
            classifier, where train(X, y, sample_weight=None) fits the rule. A function may also
            take `rng`, its run's own random generator, and `sensitive_features`.
        save_at: Measure each run of a gradient rule after so many steps, and not at its end. This
            adds the column `step`.
        by: "class" gives a row for each run and `label`, with that class's `bias`, its true `share`
            and its `recall`. "group" gives them, and `accuracy`, within each protected `group`.

    Returns:
        A row per run: `distribution`, `n`, `rule`, `mitigation`, `run`, `bias`, `accuracy`,
        `failed`, `converged` and `path`. A rule or distribution is labeled by its name if it has
        code of yours or of another library, and otherwise by its position in the argument. With
        more than two classes and no `by`, `bias` is the total variation between a run's predicted
        shares and the true ones. A run that diverged has `failed` set and NaN measures. `weights`
        adds `coef` and `intercept`, which are empty for a classifier that is not linear.

    >>> import theory
    >>> runs = simulate(theory.synthetic(weak=1000), n=100, seeds=64)
    >>> print(f"{runs.bias.mean():.2f}")
    0.23
    """
    check_count("seeds", seeds, least=1)
    check_count("seed", seed, most=2**63)
    steps = [] if save_at is None else _several("save_at", save_at)
    for step in steps:
        check_count("Each of save_at", step)
    mitigations = [resolve(each) for each in _several("mitigation", mitigation)]
    distributions, rules = _several("distribution", distribution), _several("rule", rule)
    axes = (
        zip(labels_or_positions(distributions), distributions, strict=True),
        _several("n", n),
        zip(labels_or_positions(rules), rules, strict=True),
        zip(labels_of(mitigations), mitigations, strict=True),
        dict.fromkeys(steps or [None]),
    )
    cells, labels = [], []
    for (data_name, data), rows, (rule_name, how), (fix_name, fix), step in product(*axes):
        for cell in Cell(data, rows, how, fix, step=step).split(by):
            cells.append(cell)
            labels.append((data_name, rows, rule_name, fix_name, step, cell.group, cell.label))

    families = plan(dict(enumerate(cells)), weights=weights)
    row_bytes = sum(ROW_BYTES + (4 * cell._source.features if weights else 0) for cell in cells)
    check_fits(seeds * row_bytes, f"A table of {seeds * len(cells):,} runs", "Use fewer seeds.")

    axis_names = ["distribution", "n", "rule", "mitigation", "step", "group", "label"]
    grid = pd.DataFrame(labels, columns=axis_names)
    return _table(grid.dropna(axis=1), families, seed, seeds, weights)


def _table(
    grid: pd.DataFrame, families: list[Family], seed: int, seeds: int, weights: bool
) -> pd.DataFrame:
    chunks = [(family, runs) for family in families for runs in cut(range(seeds), family.batch)]
    workers = worker_count(max(family.memory for family in families))
    found: dict[str, np.ndarray] = {}
    finished = as_finished(lambda chunk: chunk[0].measures(seed, chunk[1]), chunks, workers)
    for (family, runs), measures in finished:
        for name, values in measures.items():
            if name not in found:
                found[name] = np.empty((len(grid), seeds), values.dtype)
            if values.dtype == object:  # intercepts of two classes, beside those of more
                found[name] = found[name].astype(object, copy=False)
            found[name][list(family.cells), runs.start : runs.stop] = values.T
    if not weights:
        found.pop("intercept", None)

    paths = {cell: path for f in families for cell, path in zip(f.cells, f.paths, strict=True)}
    columns = {name: column.array.repeat(seeds) for name, column in grid.items()}
    columns["run"] = np.tile(np.arange(seeds), len(grid))
    columns |= {name: values.ravel() for name, values in found.items()}
    columns["path"] = pd.Categorical([paths[cell] for cell in grid.index]).repeat(seeds)
    return pd.DataFrame(columns, copy=False)


def sample(
    distribution: AnyDistribution, n: int, *, seed: int = 0, run: int = 0, groups: bool = False
) -> tuple[np.ndarray, ...]:
    """Draw one training set of `n` rows from `distribution`.

    It returns X and y, and with `groups` also each row's protected group. y is boolean if the
    labels are 0 and 1, or are the two of a `Resampled`. The rows are those that `simulate` trains
    on for this `seed` and `run`, unless it reduces the data to fewer features.

    >>> import theory
    >>> X, y = sample(theory.synthetic(weak=8), n=100)
    >>> X.shape
    (100, 10)
    """
    check_count("n", n, least=1, most=10**9)
    check_count("seed", seed, most=2**63)
    check_count("run", run, most=2**63)
    source = source_of(distribution)
    source.check(n)
    needed = 2 * source.dtype.itemsize * n * source.features
    check_fits(needed, "This sample", "Use fewer rows or features.")
    X, y, codes = source.draw(run_keys(seed, [run]), n)
    labels = np.array(y[0]) if source.classes is None else source.classes[y[0].astype(int)]
    names = np.array(source.group_names)[np.zeros(n, int) if codes is None else codes[0]]
    return (np.array(X[0]), labels, names)[: 3 if groups else 2]


def _several(name: str, value: Any) -> list[Any]:
    arrays = np.ndarray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray
    many = isinstance(value, Sequence | arrays) and not isinstance(value, str)
    if many and not len(value):
        raise Mistake(f"{name} is empty; give at least one value.")
    return list(value) if many else [value]

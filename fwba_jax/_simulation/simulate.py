"""The engine's entry points: `simulate` on fresh samples, `sample` one, and `fit` on your own."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fwba_jax._correction.cross_fitting import few_units
from fwba_jax._inputs.checks import COPIES, ROW_BYTES, Mistake, check_count, check_fits
from fwba_jax._inputs.labels import as_array, read_row_labels
from fwba_jax._inputs.names import labels_of, labels_or_positions
from fwba_jax._jax.device import cut
from fwba_jax._jax.random import run_keys
from fwba_jax._jax.threads import as_finished, worker_count
from fwba_jax._model import GroupedLinearModel, as_rows, column_names, stack
from fwba_jax._simulation.cell import Cell
from fwba_jax._simulation.plan import plan
from fwba_jax.distributions._base import Data
from fwba_jax.mitigations._named import as_mitigation
from fwba_jax.mitigations._task import Task
from fwba_jax.rules import as_rule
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
        rule: A name, a `fwba_jax.rules.Rule`, or a scikit-learn classifier.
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
    mitigations = [as_mitigation(each) for each in _several("mitigation", mitigation)]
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

    batches = [(family, runs) for family in families for runs in cut(range(seeds), family.batch)]
    workers = worker_count(max(family.memory for family in families))
    finished = as_finished(lambda batch: batch[0].run(seed, batch[1]), batches, workers)
    runs = pd.concat(part for _, part in finished).sort_values(["cell", "run"], ignore_index=True)
    runs["path"] = runs.pop("path").astype("category")
    if not weights:
        runs = runs.drop(columns="intercept", errors="ignore")

    axis_names = ["distribution", "n", "rule", "mitigation", "step", "group", "label"]
    grid = pd.DataFrame(labels, columns=axis_names).dropna(axis=1)
    return grid.take(runs.pop("cell")).reset_index(drop=True).join(runs)


def _several(name: str, value: Any) -> list[Any]:
    arrays = np.ndarray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray
    many = isinstance(value, Sequence | arrays) and not isinstance(value, str)
    if many and not len(value):
        raise Mistake(f"{name} is empty; give at least one value.")
    return list(value) if many else [value]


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
    check_count("seed", seed, most=2**63)
    check_count("run", run, most=2**63)
    source = Cell(distribution, n)._source
    needed = 2 * source.dtype.itemsize * n * source.features
    check_fits(needed, "This sample", "Use fewer rows or features.")
    X, y, codes = source.draw(run_keys(seed, [run]), n)
    labels = np.array(y[0]) if source.classes is None else source.classes[y[0].astype(int)]
    names = np.array(source.group_names)[np.zeros(n, int) if codes is None else codes[0]]
    return (np.array(X[0]), labels, names)[: 3 if groups else 2]


def fit(
    X: Any,
    y: ArrayLike,
    *,
    rule: Any = "sgd",
    mitigation: Any = "none",
    groups: ArrayLike | None = None,
    sensitive_features: ArrayLike | None = None,
    seed: int = 0,
    shuffle: bool = True,
) -> Any:
    """Train a classifier, or one for each training set on the leading axes of `X` and `y`.

    Args:
        X: Dense rows. Gradient rules compute in float32 if `X` is float32, and else in float64.
            The model keeps a data frame's column names, and matches later frames to them.
        y: Any labels. Of two, class 1 is the one that sorts last.
        rule, mitigation: One value each, as for `simulate`. They see the labels as 0, 1, 2 and so
            on, in sorted order, and the columns by position. A `class_weight` is keyed by your
            labels, and a `ColumnTransformer` may name your columns.
        groups: Each row's unit, such as a patient. Cross-validation keeps a unit in one fold.
        sensitive_features: Each row's protected group. After "debiased-by-group", `predict` needs
            them too.
        shuffle: False visits the rows in their given order in every epoch.

    Returns:
        A `LinearModel`; or if the classifier is not linear, an object with `predict`, and the
        fitted `estimator`.

    >>> model = fit([[-2.0], [-1.0], [1.0], [2.0]], ["ham", "ham", "spam", "spam"], rule="lbfgs")
    >>> model.predict([[-0.5], [0.5]]).tolist()
    ['ham', 'spam']
    """
    rule, mitigation = as_rule(rule), as_mitigation(mitigation)
    check_count("seed", seed, most=2**63)
    X, columns = as_rows(X), column_names(X)
    if X.ndim < 2 or not X.size:
        raise Mistake(f"X must have shape (..., n, d); got {X.shape}.")
    (codes, labels), units, protected = read_row_labels(X.shape[:-1], y, groups, sensitive_features)
    if units is not None and (warning := few_units(units.reshape(-1, X.shape[-2])[0])):
        warnings.warn(warning, stacklevel=2)
    classes = as_array(labels)
    rule, batch = rule._for_data(classes, columns), X.shape[:-2]
    working = COPIES * X.nbytes / math.prod(batch)
    check_fits(working, f"Training on {X.shape[-2]:,} rows", "Use fewer rows, or float32.")

    def work(run: int) -> Any:
        one = (*np.unravel_index(run, batch), None)
        task = Task(
            rule,
            X[one],
            codes[one],
            classes=len(labels),
            seed=seed,
            runs=[run],
            groups=None if units is None else units[one],
            sensitive_features=protected and protected.codes[one],
            shuffle=shuffle,
        )
        task._once, task._group_count = not batch, len(protected.names) if protected else 1
        return task.apply(mitigation)[0]

    runs = range(math.prod(batch))
    fitted = dict(as_finished(work, runs, worker_count(working)))
    models = replace(stack([fitted[run] for run in runs]), classes=classes, columns=columns)
    if protected and isinstance(models, GroupedLinearModel):
        models = replace(models, groups=protected.names)
    return models[np.reshape(runs, batch), ...]

"""Theory's predictions for the cells of a sweep."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import theory
from fwba_jax._prediction import descent_paths, for_theory
from fwba_jax._simulation.cell import Cell
from fwba_jax.metrics._table import read_table
from fwba_jax.rules import Descent, Ridge
from theory._distribution import as_mixture
from theory._dynamics.resolution import SKIPPED
from theory._ridge.solve import is_slow

_COLUMNS = [
    *("bayes_bias", "bayes_accuracy"),
    *("predicted_bias", "predicted_accuracy", "predicted_intercept", "why_not"),
]
_NEEDS_A_LABEL = (
    "Theory predicts each class's mean bias, and not the mean of a run's total variation. Give the "
    "cell a label."
)


class _Prediction(NamedTuple):
    """Theory's prediction of a classifier's confusion table and intercepts, or why it has none."""

    table: Any = None
    intercepts: Any = None
    why_not: str = ""


def predict(cells: Sequence[Cell], *, slow: bool = True) -> pd.DataFrame:
    """Predict a classifier's bias and accuracy from theory, without training it.

    The table has a row for each cell (parameter setting). Cells of one rule and n are solved
    together. The columns are `bayes_bias`, `bayes_accuracy`, `predicted_bias`, `predicted_accuracy`
    and, for gradient rules, `predicted_intercept`; all of the cell's `label` and `group`. What is
    not known is NaN, and `why_not` says why. With `slow=False`, predictions that would take over
    about two seconds are left out, and their `why_not` starts with "Skipped".

    >>> table = predict([Cell(theory.synthetic(), 100, rule) for rule in ("sgd", "svm")])
    >>> table.predicted_bias.round(2).tolist(), table.why_not[1]
    ([0.23, nan], 'Theory does not cover SVM.')
    """
    found: dict[int, _Prediction] = {}
    together: dict[tuple[Descent, int], dict[int, Cell]] = defaultdict(dict)
    converged, optimum = cache(_predict_converged), cache(_optimum)
    for place, cell in enumerate(cells):
        try:
            data = for_theory(cell.distribution)
            if cell.mitigation._changes_the_model:
                raise theory.NoPrediction("Theory does not cover mitigations.")
            if isinstance(cell.rule, Descent):
                together[cell.rule, cell.n][place] = cell
            else:
                found[place] = converged(cell.rule, data, cell.n, slow)
        except theory.NoPrediction as error:
            found[place] = _Prediction(why_not=str(error))
    for (rule, n), own in together.items():
        found |= _predict_steps(rule, n, own, slow)
    rows = [
        (*_read(cell, optimum(cell._source, cell.distribution)), *_columns(cell, found[place]))
        for place, cell in enumerate(cells)
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _predict_converged(rule: Any, data: Any, n: int, slow: bool) -> _Prediction:
    if not slow and isinstance(rule, Ridge) and is_slow(as_mixture(data)):
        return _Prediction(why_not=SKIPPED)
    try:
        return _Prediction(rule.predict(data, n).confusion)
    except theory.NoPrediction as error:
        return _Prediction(why_not=str(error))


def _predict_steps(
    rule: Descent, n: int, cells: dict[int, Cell], slow: bool
) -> dict[int, _Prediction]:
    step_of = {p: rule._steps(n) if cell.step is None else cell.step for p, cell in cells.items()}
    distributions = list(dict.fromkeys(cell.distribution for cell in cells.values()))
    steps = sorted(set(step_of.values()))
    solved = descent_paths(rule, [*map(for_theory, distributions)], n, steps, slow=slow)
    paths, found = dict(zip(distributions, solved, strict=True)), {}
    for place, cell in cells.items():
        path, at = paths[cell.distribution], steps.index(step_of[place])
        reason = path.why_not[at]
        found[place] = (
            _Prediction(why_not=reason)
            if reason
            else _Prediction(path.tables[at], path.intercepts[at])
        )
    return found


def _optimum(source: Any, distribution: Any) -> Any:
    """The Bayes-optimal classifier's confusion table for a distribution, or None if unknown."""
    table = source.optimum()
    if table is None and isinstance(
        getattr(distribution, "distribution", distribution), theory.Mixture
    ):
        return theory.bayes_performance(for_theory(distribution)).confusion
    return table


def _read(cell: Cell, table: Any) -> tuple[float, float]:
    """Compute bias and accuracy from a confusion table, for the class and group `cell` names."""
    if table is None:
        return np.nan, np.nan
    measures = read_table(table, *cell._place)
    return float(measures["bias"]), float(measures["accuracy"])


def _columns(cell: Cell, prediction: _Prediction) -> tuple[float, float, float, str]:
    table, intercepts, why_not = prediction
    (bias, accuracy), label = _read(cell, table), cell._place[1]
    if table is not None and table.shape[-1] > 2 and label is None:
        return np.nan, accuracy, np.nan, _NEEDS_A_LABEL
    intercept = np.nan if intercepts is None else intercepts[label if len(intercepts) > 1 else 0]
    return bias, accuracy, intercept, why_not

"""What theory says of cells."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

import theory
from fwba_jax._prediction import descent_paths
from fwba_jax._simulation.cell import Cell
from fwba_jax._simulation.measure import read_table
from fwba_jax.rules import Descent

_PREDICTED = ("predicted_bias", "predicted_accuracy", "predicted_intercept")
_NO_VALUES = (np.nan,) * len(_PREDICTED)


def predict(cells: Sequence[Cell]) -> pd.DataFrame:
    """A row for each cell, without training. Cells of one rule and n are solved together.

    The columns are `bayes_bias`, `bayes_accuracy`, `predicted_bias`, `predicted_accuracy` and, for
    SGD, `predicted_intercept`. What is not known is NaN, and `why_not` says why.

    >>> table = predict([Cell(theory.synthetic(), 100, rule) for rule in ("sgd", "svm")])
    >>> table.predicted_bias.round(2).tolist(), table.why_not[1]
    ([0.23, nan], 'Theory does not cover SVM.')
    """
    found: dict[int, tuple[Any, ...]] = {}
    together: dict[tuple[Descent, int], dict[int, Cell]] = defaultdict(dict)
    for place, cell in enumerate(cells):
        try:
            if (data := cell._source.for_theory) is None:
                raise theory.NoPrediction(
                    "Theory covers only theory.Gaussians: independent normal features, true labels."
                )
            if cell.mitigation._changes_the_model:
                raise theory.NoPrediction("Theory does not cover mitigations.")
            if isinstance(cell.rule, Descent):
                together[cell.rule, cell.n][place] = cell
            else:
                found[place] = (*cell.rule.predict(data, cell.n), np.nan, "")
        except theory.NoPrediction as error:
            found[place] = (*_NO_VALUES, str(error))
    for (rule, n), own in together.items():
        found |= _along_training(rule, n, own)
    best = cache(_optimum)
    rows = [(*best(cell._source), *found[place]) for place, cell in enumerate(cells)]
    return pd.DataFrame(rows, columns=["bayes_bias", "bayes_accuracy", *_PREDICTED, "why_not"])


def _optimum(source: Any) -> tuple[Any, ...]:
    table = source.optimum()
    return (np.nan, np.nan) if table is None else tuple(read_table(table).values())[:2]


def _along_training(rule: Descent, n: int, cells: dict[int, Cell]) -> dict[int, tuple[Any, ...]]:
    step_of = {p: rule.epochs * n if cell.step is None else cell.step for p, cell in cells.items()}
    distributions = list(dict.fromkeys(cell.distribution for cell in cells.values()))
    steps = sorted(set(step_of.values()))
    paths = dict(zip(distributions, descent_paths(rule, distributions, n, steps), strict=True))
    found = {}
    for place, cell in cells.items():
        path, moment = paths[cell.distribution], steps.index(step_of[place])
        found[place] = (*(values[moment] for values in path.trajectory[1:]), path.why_not[moment])
    return found

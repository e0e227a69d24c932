"""Measure classifiers: by a formula where there is one, and otherwise on test rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from fwba_jax._model import LinearModel
from fwba_jax._simulation.train import Fitted
from fwba_jax._training.fits import Batch
from fwba_jax.distributions._base import Table

# For each part of a test set: every model's predictions, and the rows' shares by class.
Predictions = Iterator[tuple[np.ndarray, np.ndarray]]


def measure(
    batch: Batch, fitted: Iterable[Fitted], widths: Sequence[int], *, weights: bool
) -> dict[str, np.ndarray]:
    """Measure every model. Each result has a row for each run and a column for each cell."""
    shape = len(batch.runs), len(widths)
    tables, converged = np.full((*shape, 2, 2), np.nan), np.zeros(shape, bool)
    coef, intercept = np.full(shape, None), np.full(shape, np.nan)
    waiting: dict[tuple[int, Any], dict[int, Any]] = defaultdict(dict)
    for models, lane_of in fitted:
        places, lanes = list(lane_of), list(lane_of.values())
        converged[:, places] = models.converged[:, lanes]
        if measured := batch.source.exact and isinstance(models, LinearModel):
            tables[:, places] = batch.source.exact(models)[:, lanes]
            intercept[:, places] = models.intercept[:, lanes]
        for run, place in product(range(shape[0]), places if weights or not measured else []):
            model, width = models[run, lane_of[place]], widths[place]
            if linear := isinstance(model, LinearModel):
                coef[run, place], intercept[run, place] = model.coef[:width].copy(), model.intercept
            if measured or model.failed:
                continue
            if linear and batch.source.exact:
                tables[run, place] = batch.source.exact(model)
            else:
                waiting[run, _by_scores if linear else _by_rows][place] = model, width

    # All of a run's models see the same test rows, so that their differences are paired.
    for (run, predict), own in waiting.items():
        parts = predict(batch, run, list(own.values()))
        tables[run, list(own)] = sum(np.stack([s @ ~said, s @ said]).T for said, s in parts)
    found = read_table(tables)
    found |= {"failed": np.isnan(found["bias"]), "converged": converged}
    return found | ({"coef": coef} if weights else {}) | {"intercept": intercept}


def read_table(table: Table) -> dict[str, np.ndarray]:
    """Bias and accuracy. Working from the errors alone keeps very small ones accurate."""
    positives, negatives = table[..., 0, 1], table[..., 1, 0]
    return {"bias": positives - negatives, "accuracy": 1 - positives - negatives}


def _by_scores(batch: Batch, run: int, models: list[tuple[Any, int]]) -> Predictions:
    planes = np.zeros((len(models), batch.source.features + 1))
    for plane, (model, width) in zip(planes, models, strict=True):
        plane[:width], plane[-1] = model.coef[:width], model.intercept
    # Scaling by a power of two keeps the scores in range, and ties as they are.
    planes = np.ldexp(planes, -np.frexp(np.abs(planes).max(axis=1, keepdims=True))[1])
    for scores, shares in batch.source.test_scores(batch.keys.of(run), batch.n, planes[:, :-1]):
        yield scores + planes[:, -1] > 0, shares


def _by_rows(batch: Batch, run: int, models: list[tuple[Any, int]]) -> Predictions:
    for X, shares in batch.source.test_rows(batch.keys.of(run), batch.n):
        counted = shares.any(axis=0)
        rows = X if counted.all() else X[counted]
        rows = rows.toarray() if sparse.issparse(rows) else rows
        said = [model.predict(rows[:, :width]) for model, width in models]
        yield np.column_stack(said), shares[:, counted]

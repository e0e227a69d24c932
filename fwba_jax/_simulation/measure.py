"""Measure classifiers: by a formula where there is one, and else on fresh rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fwba_jax._model import LinearModel
from fwba_jax._simulation.train import Batch, Fitted
from theory import Performance
from theory._linear import from_errors

# In parts: each model's prediction for some fresh rows, and those rows' shares.
Predictions = Iterator[tuple[np.ndarray, np.ndarray]]


def measure(
    batch: Batch, fitted: Iterable[Fitted], cells: int, *, weights: bool, intercepts: bool
) -> dict[str, np.ndarray]:
    """Each measure, with a row for each run and a column for each cell."""
    kinds = {"bias": float, "accuracy": float, "failed": bool, "converged": bool}
    found = {name: np.zeros((len(batch.runs), cells), kind) for name, kind in kinds.items()}
    if weights:
        found["coef"] = np.full(found["bias"].shape, None)
    if weights or intercepts:
        found["intercept"] = np.full(found["bias"].shape, np.nan)
    waiting: dict[int, dict[int, tuple[Any, int]]] = defaultdict(dict)
    for models, places, lanes, widths in fitted:
        found["converged"][:, places] = models.converged[:, lanes]
        if weights:
            _keep_weights(found, Fitted(models, places, lanes, widths))
        elif intercepts and isinstance(models, LinearModel):
            found["intercept"][:, places] = models.intercept[:, lanes]
        if batch.source.is_exact and isinstance(models, LinearModel):
            for name, values in batch.source.exact(models)._asdict().items():
                found[name][:, places] = values[:, lanes]
            continue
        for place, lane, width in zip(places, lanes, widths, strict=True):
            for run in range(batch.wanted):
                waiting[run][place] = models[run, lane], width

    for run, models_by_place in waiting.items():
        for place, (bias, accuracy) in _one_run(batch, run, models_by_place).items():
            found["bias"][run, place], found["accuracy"][run, place] = bias, accuracy
    found["failed"] = np.isnan(found["bias"])
    return found


def _one_run(batch: Batch, run: int, models: dict[int, tuple[Any, int]]) -> dict[int, Performance]:
    """All of a run's models see the same fresh rows, so that their differences are paired."""
    found, linear, others = {}, {}, {}
    for place, (model, width) in models.items():
        if model.failed:
            found[place] = Performance(np.nan, np.nan)
        elif not isinstance(model, LinearModel):
            others[place] = model, width
        elif batch.source.is_exact:
            found[place] = batch.source.exact(model)
        else:
            linear[place] = model, width
    for group, predict in ((linear, _by_scores), (others, _by_rows)):
        errors = np.zeros((2, len(group)))
        for said, shares in predict(batch, run, list(group.values())) if group else ():
            errors += np.array([shares[0] @ said, shares[1] @ ~said])
        found |= {place: from_errors(*own) for place, own in zip(group, errors.T, strict=True)}
    return found


def _by_scores(batch: Batch, run: int, models: list[tuple[Any, int]]) -> Predictions:
    planes = np.zeros((len(models), batch.source.features + 1))
    for plane, (model, width) in zip(planes, models, strict=True):
        plane[:width], plane[-1] = model.coef[:width], model.intercept
    # A power of two keeps the scores in range, and ties as they are.
    planes = np.ldexp(planes, -np.frexp(np.abs(planes).max(axis=1, keepdims=True))[1])
    for scores, shares in batch.source.scores(batch.keys.of(run), batch.n, planes[:, :-1]):
        yield scores + planes[:, -1] > 0, shares


def _by_rows(batch: Batch, run: int, models: list[tuple[Any, int]]) -> Predictions:
    for X, shares in batch.source.fresh(batch.keys.of(run), batch.n):
        counted = shares.any(axis=0)
        rows = X if counted.all() else X[counted]
        rows = rows.toarray() if sparse.issparse(rows) else rows
        said = [model.predict(rows[:, :width]) for model, width in models]
        yield np.column_stack(said), shares[:, counted]


def _keep_weights(found: dict[str, np.ndarray], fitted: Fitted) -> None:
    """A classifier that is not linear has none."""
    for place, lane, width in zip(fitted.places, fitted.lanes, fitted.widths, strict=True):
        for run in range(len(found["coef"])):
            if isinstance(model := fitted.models[run, lane], LinearModel):
                found["coef"][run, place] = model.coef[:width].copy()
                found["intercept"][run, place] = model.intercept

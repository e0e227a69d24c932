"""Measure classifiers: by a formula where there is one, and otherwise on test rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from fwba_jax._model import GroupedLinearModel, LinearModel
from fwba_jax._simulation.train import Fitted
from fwba_jax._training.fits import Batch
from fwba_jax.metrics._table import Table

# For each part of a test set: each row's predicted class by each model, and the rows' shares.
Predictions = Iterator[tuple[np.ndarray, np.ndarray]]


def measure(
    batch: Batch, fitted: Iterable[Fitted], widths: Sequence[int], *, weights: bool
) -> tuple[Table, dict[str, np.ndarray]]:
    """Compute each model's confusion table, exactly if possible and otherwise on test rows.

    Also returns `converged`, `coef` and `intercept`. All are indexed by run and by sweep setting.
    """
    source, shape = batch.source, (len(batch.runs), len(widths))
    classes = len(source.labels)
    tables = np.full((*shape, len(source.group_names), classes, classes), np.nan)
    converged, coef = np.zeros(shape, bool), np.full(shape, None)
    intercept = np.full(shape, np.nan if classes == 2 else None)
    waiting: dict[tuple[int, Any], list[Any]] = defaultdict(list)
    for models, lane_of in fitted:
        places, lanes = list(lane_of), list(lane_of.values())
        converged[:, places] = models.converged[:, lanes]
        if isinstance(models, LinearModel) and classes == 2:
            intercept[:, places] = models.intercept[:, lanes]
        for run, place in product(range(shape[0]), places if weights else []):
            if isinstance(model := models[run, lane_of[place]], LinearModel):
                coef[run, place] = model.coef[..., : widths[place]].copy()
                intercept[run, place] = model.intercept.copy()
        for group, own in _by_group(models):
            if source.exact and isinstance(own, LinearModel):
                tables[:, places, group] = source.exact(own, batch.n)[:, lanes, group]
                continue
            for run, place in product(range(shape[0]), places):
                linear = isinstance(model := own[run, lane_of[place]], LinearModel)
                if linear and source.exact:
                    tables[run, place] = source.exact(model, batch.n)
                elif not model.failed:
                    waiting[run, _by_scores if linear else _by_rows].append((model, place, group))

    # All of a run's models see the same test rows, so that their differences are paired.
    for (run, predict), own in waiting.items():
        parts = predict(batch, run, [(model, widths[place]) for model, place, _ in own])
        found = sum(_count(*part) for part in parts)
        for table, (_, place, group) in zip(np.asarray(found), own, strict=True):
            tables[run, place, group] = table[group]
    return tables, {"converged": converged, "coef": coef, "intercept": intercept}


def _by_group(models: Any) -> list[tuple[Any, Any]]:
    """Split classifiers with an intercept per protected group into (group index, models) pairs.

    Other classifiers give a single pair, whose index selects every group.
    """
    if isinstance(models, GroupedLinearModel):
        return [(group, models._for_group(group)) for group in range(len(models.groups))]
    return [(slice(None), models)]


def _count(said: np.ndarray, shares: np.ndarray) -> Table:
    """Sum test rows' weights `shares` into a confusion table for each model's predictions."""
    chosen = said.T[:, None, :, None] == np.arange(shares.shape[1])
    return shares @ chosen.astype(float)


def _by_scores(batch: Batch, run: int, models: list[tuple[Any, int]]) -> Predictions:
    outputs = np.size(models[0][0].intercept)
    coef = np.zeros((len(models), outputs, batch.source.features))
    intercept = np.array([np.ravel(model.intercept) for model, _ in models], float)
    for own, (model, width) in zip(coef, models, strict=True):
        own[:, :width] = model.coef[..., :width]
    # Scaling by a power of two keeps the scores in range, and ties as they are.
    exponent = -np.frexp(np.abs(coef).max(axis=(1, 2)))[1][:, None]
    coef, intercept = np.ldexp(coef, exponent[..., None]), np.ldexp(intercept, exponent)
    flat = coef.reshape(-1, coef.shape[-1])
    for scores, shares in batch.source.test_scores(batch.keys.of(run), batch.n, flat):
        scores = scores.reshape(-1, *intercept.shape) + intercept
        yield scores[..., 0] > 0 if outputs == 1 else scores.argmax(axis=-1), shares


def _by_rows(batch: Batch, run: int, models: list[tuple[Any, int]]) -> Predictions:
    for X, shares in batch.source.test_rows(batch.keys.of(run), batch.n):
        counted = shares.any(axis=(0, 1))
        rows = X if counted.all() else X[counted]
        rows = rows.toarray() if sparse.issparse(rows) else rows
        said = [model.predict(rows[:, :width]) for model, width in models]
        yield np.column_stack(said), shares[..., counted]

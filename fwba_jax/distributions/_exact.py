"""Measure linear classifiers on normal features with no test set: their scores are normal too."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import logit, ndtr

from fwba_jax._model import LinearModel
from fwba_jax.distributions._base import Table

_ENTRIES_IN_CACHE = 1 << 16


def linear_table(
    models: LinearModel,
    prior: float,
    means: Float[np.ndarray, "2 d"],
    variances: Callable[[Float[np.ndarray, "models d"]], Float[np.ndarray, "classes models"]],
) -> Table:
    """Each model's table, or NaN if it diverged. `variances(coef)` gives the scores' variances.

    It is in NumPy because compiling it for each shape would take longer than running it.
    """

    def moments(coef: np.ndarray) -> list[np.ndarray]:
        coef = coef[:, : means.shape[1]].astype(means.dtype, copy=False)
        if missing := means.shape[1] - coef.shape[1]:
            coef = np.pad(coef, ((0, 0), (0, missing)))
        size = np.maximum(coef.max(axis=1), -coef.min(axis=1))  # 1e20 would overflow when squared
        size[size == 0] = 1
        coef = coef / size[:, None]
        # Unlike a matrix product, vecdot rounds a model alike wherever it stands in the batch.
        return [size, *np.vecdot(means[:, None], coef), *variances(coef)]

    flat = models.coef.reshape(-1, models.coef.shape[-1])
    at_once = max(1, _ENTRIES_IN_CACHE // means.shape[1])
    with np.errstate(all="ignore"):
        parts = [moments(flat[first : first + at_once]) for first in range(0, len(flat), at_once)]
        found = np.concatenate(parts, axis=1, dtype=float).reshape(-1, *np.shape(models.intercept))
        intercept = np.asarray(models.intercept, means.dtype)
        spreads = np.where(np.isfinite(found[3] + intercept), np.sqrt(found[3:]), np.nan)
        return _table(prior, found[1:3] + intercept / found[0], spreads)


def bayes_table(prior: float, distance: float, log_odds_shift: float) -> Table:
    """The optimal classifier's table, for Gaussians whose means are `distance` deviations apart."""
    return _table(
        prior, logit(prior) + log_odds_shift + np.array([-0.5, 0.5]) * distance**2, distance
    )


def _table(prior: float, means: Float[np.ndarray, "2 *batch"], spreads: Any) -> Table:
    with np.errstate(all="ignore"):  # a constant score of exactly zero predicts class 0
        z = np.where(spreads == 0, np.where(means > 0, np.inf, -np.inf), means / spreads)
    return ndtr(np.moveaxis([-z, z], (0, 1), (-1, -2))) * np.array([[1 - prior], [prior]])

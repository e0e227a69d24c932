"""Measure linear classifiers on normal features with no test set: their scores are normal too."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.special import logit

from fwba_jax._model import LinearModel
from fwba_jax.distributions._base import Table
from fwba_jax.distributions._wins import count_wins
from theory import Gaussians, Mixture
from theory._confusion import PRECISE, from_scores
from theory._distribution import as_mixture

Weights = Float[np.ndarray, "models outputs d"]
# The components axis has one entry if they share their covariance.
Covariances = Float[np.ndarray, "models components outputs outputs"]

_ENTRIES_IN_CACHE = 1 << 16


def linear_table(
    models: LinearModel,
    n: int,
    data: Gaussians | Mixture,
    means: Float[np.ndarray, "components d"],
    covariances: Callable[[Weights], Covariances],
) -> Table:
    """Compute each linear model's confusion table on normal features; NaN if it diverged.

    `covariances(coef)` gives the covariances of the models' scores, and `n` is the training size.
    It is in NumPy because compiling it for each shape would take longer than running it.
    """
    mixture, width = as_mixture(data), means.shape[1]

    def moments(coef: Weights) -> tuple[np.ndarray, ...]:
        coef = coef[..., :width].astype(means.dtype, copy=False)
        if missing := width - coef.shape[-1]:
            coef = np.pad(coef, ((0, 0), (0, 0), (0, missing)))
        size = np.maximum(coef.max(axis=(1, 2)), -coef.min(axis=(1, 2)))[:, None, None]
        size[size == 0] = 1
        coef = coef / size  # 1e20 would overflow when squared
        # Unlike one large product, these round a model alike wherever it stands in the batch.
        return size, np.vecdot(means[:, None], coef[:, None]), covariances(coef)

    # Past three classes the table is counted on a lattice. Runs on more rows vary less, so they
    # get more points, unless the classes are so many that those would take seconds.
    points = 4093 if n <= 500 or mixture._outputs > 32 else 16381 if n <= 4000 else PRECISE
    flat = models.coef.reshape(-1, mixture._outputs, models.coef.shape[-1])
    at_once = max(1, _ENTRIES_IN_CACHE // (width * mixture._outputs))
    with np.errstate(all="ignore"):
        parts = [moments(flat[first : first + at_once]) for first in range(0, len(flat), at_once)]
        size, centers, spreads = (np.concatenate(p, dtype=float) for p in zip(*parts, strict=True))
        intercept = np.asarray(models.intercept, means.dtype).reshape(len(flat), 1, -1)
        tables = from_scores(mixture, centers + intercept / size, spreads, points, count_wins)
    tables[~np.isfinite(size + intercept).all(axis=(1, 2))] = np.nan
    return tables.reshape(*np.shape(models.converged), *tables.shape[1:])


def bayes_table(data: Gaussians, distance: float, log_odds_shift: float) -> Table:
    """The Bayes classifier's confusion table, for class means `distance` deviations apart."""
    means = logit(data.prior) + log_odds_shift + np.array([[-0.5], [0.5]]) * distance**2
    return from_scores(as_mixture(data), means, np.full((1, 1, 1), distance**2))

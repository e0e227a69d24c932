"""Gaussian naive Bayes with pooled variances, which makes it linear."""

from typing import Any

import numpy as np

from fwba_jax._jax.scratch import Scratch
from fwba_jax._model import LinearModel, stack
from fwba_jax._training.fits import TrainingSet
from fwba_jax._training.models import linear, one_class

_RESIDUALS = Scratch()


def fit(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> LinearModel:
    """Fit pooled-variance Gaussian naive Bayes. `y` must hold every class from 0 to its maximum."""
    coef, log_prior, terms = _by_feature(X, y, weights)
    return linear(coef, log_prior + terms.sum(axis=-1))


def at_widths(X: np.ndarray, y: np.ndarray, widths: tuple[int, ...]) -> LinearModel:
    """Fit binary naive Bayes on the first k features, for each k in `widths`, at one fit's cost."""
    X = X[:, : widths[-1]]
    if constant := one_class(TrainingSet(X, y)):
        return stack([constant] * len(widths))
    coef, log_prior, terms = _by_feature(X, y, np.ones(len(y)))
    ends, converged = np.array(widths), np.ones(len(widths), bool)
    inside = np.arange(len(coef)) < ends[:, None]
    return LinearModel(inside * coef, log_prior + terms.cumsum()[ends - 1], converged)


def _by_feature(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[Any, ...]:
    """Compute naive Bayes's coefficients, log prior, and each feature's term of the intercept."""
    share = weights / weights.sum()
    member = y == np.arange(y.max() + 1)[:, None]
    prior, center = member @ share, X[0].astype(float)
    # Around its first row, a feature that never varies is exactly zero.
    residuals = np.subtract(X, center, out=_RESIDUALS.array(X.shape))
    means = (member * share / prior[:, None]) @ residuals
    for mean, rows in zip(means, member, strict=True):
        np.subtract(residuals, mean, out=residuals, where=rows[:, None])
    within, gaps = share @ np.square(residuals, out=residuals), means - prior @ means
    # A feature can be constant within each class. Its variance floor follows its own scale.
    variance = within + 1e-9 * (within + prior @ gaps**2)
    # Scores are relative to class 0's if there are two classes, and else to the mean row's.
    base = means[0] if len(prior) == 2 else prior @ means
    coef = (means - base) / np.where(variance > 0, variance, 1)
    terms = -coef * (center + (means + base) / 2)
    if len(prior) == 2:
        return coef[1], np.log(prior[1] / prior[0]), terms[1]
    return coef, np.log(prior), terms

"""Gaussian naive Bayes with pooled variances, which makes it linear."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fwba_jax._model import LinearModel, stack
from fwba_jax.distributions._base import Batch
from fwba_jax.rules._rule import Rule, TrainingSet, Widths


@dataclass(frozen=True)
class NaiveBayes(Rule):
    """Gaussian naive Bayes, with each feature's variance pooled over the classes.

    With the class means m and the pooled variances v, class c scores
    log prior[c] - sum((x - m[c])^2 / (2 v)), and the terms in x^2 cancel between classes.
    """

    version = 2

    def cost(self, *, nested: bool) -> float:
        return 5

    def fit(self, data: TrainingSet) -> LinearModel:
        def solve(*given: np.ndarray) -> tuple[Any, Any, bool]:
            coef, log_prior, terms = _by_feature(*given)
            return coef, log_prior + terms.sum(axis=-1), True

        return data.solve(solve)

    def _train_nested(self, batch: Batch, widths: Widths, stops: Any) -> LinearModel | None:
        """The features are independent, so one fit serves every width."""
        if len(widths) == 1:
            return None
        ends = np.array(widths)
        inside, converged = np.arange(ends[-1]) < ends[:, None], np.ones(len(ends), bool)

        def at_each_width(X: np.ndarray, y: np.ndarray) -> LinearModel:
            if constant := self._constant_model(TrainingSet(X, y, 2, None, None)):
                return stack([constant] * len(ends))
            coef, log_prior, terms = _by_feature(X, y, np.ones(len(y)))
            return LinearModel(inside * coef, log_prior + terms.cumsum()[ends - 1], converged)

        X, y, _ = batch.samples
        return stack(list(map(at_each_width, X[..., : ends[-1]], y)))


def _by_feature(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[Any, ...]:
    """Compute naive Bayes's coefficients, log prior, and each feature's term of the intercept."""
    share = weights / weights.sum()
    member = y == np.arange(y.max() + 1)[:, None]
    prior, center = member @ share, X[0].astype(float)
    # Around its first row, a feature that never varies is exactly zero.
    residuals = X - center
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

"""Any fitted classifier's scores, and the mean of several classifiers'."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.scores import Scores
from fwba_jax.estimators._linear import linear_parts

_STRAIGHT = 50


def last_step(estimator: Any) -> Any:
    if isinstance(estimator, FrozenEstimator):
        return last_step(estimator.estimator)
    return last_step(estimator.steps[-1][1]) if isinstance(estimator, Pipeline) else estimator


def is_linear(fitted: Any) -> bool:
    try:
        linear_parts(fitted)
    except (Mistake, AttributeError):
        return False
    return True


def has_free_scale(fitted: Any) -> bool:
    """Whether its scores are decision values, and not log-probabilities."""
    by_pairs = getattr(last_step(fitted), "decision_function_shape", "") == "ovo"
    if by_pairs and len(fitted.classes_) > 2:
        return False
    return hasattr(fitted, "decision_function") or is_linear(fitted)


def raw_scores(fitted: Any, X: Any) -> Scores:
    """A column for each class. A probability of zero is minus infinity."""
    if has_free_scale(fitted) and hasattr(fitted, "decision_function"):
        scores = fitted.decision_function(X)
    elif has_free_scale(fitted):
        coef, intercept = linear_parts(fitted)
        scores = np.asarray(X @ coef.T) + intercept
    elif hasattr(fitted, "predict_proba"):
        with np.errstate(divide="ignore"):
            logged = hasattr(fitted, "predict_log_proba")
            scores = fitted.predict_log_proba(X) if logged else np.log(fitted.predict_proba(X))
    else:
        raise Mistake(
            f"{type(last_step(fitted)).__name__} gives no score for each class. It needs "
            "decision_function or predict_proba."
        )
    scores = np.asarray(scores, float)
    scores = scores.reshape(len(scores), -1)
    return np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores


class Average(NamedTuple):
    """Each fit's scores are (raw - center) / size. Users' pickles name this module.

    Far below zero, `log_probabilities` are compressed. Naive Bayes reaches -1e9 on a feature that
    it never saw vary, and one such fit would outweigh all the others.
    """

    centers: Float[np.ndarray, "fits classes"]
    sizes: Float[np.ndarray, " fits"]
    floor: float
    log_probabilities: bool = False

    def of_one(self, fit: int, raw: Scores) -> Scores:
        raw = np.where(raw == -np.inf, self.floor, raw)
        if self.log_probabilities:
            return _STRAIGHT * np.arcsinh(raw / _STRAIGHT)
        return (raw - self.centers[fit]) / self.sizes[fit]

    def scores(self, fits: Sequence[Any], X: Any) -> Scores:
        each = (self.of_one(fit, raw_scores(fitted, X)) for fit, fitted in enumerate(fits))
        return np.asarray(sum(each)) / len(fits)

    def linear(self, fits: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The same scores from one weight matrix, with a row for each class, and its intercepts."""
        coef: Any = 0
        intercepts = -self.centers
        for fit, fitted in enumerate(fits):
            weights, own = linear_parts(fitted)
            coef = coef + weights / self.sizes[fit]
            intercepts[fit, -len(own) :] += own
        coef = np.vstack([0 * coef, coef]) if len(coef) == 1 else coef
        return coef / len(fits), (intercepts / self.sizes[:, None]).mean(axis=0)

"""Any fitted classifier's scores, and the mean of several classifiers'."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.scores import Scores, floored
from fwba_jax.estimators._linear import last_step, linear_parts

_LINEAR_RANGE = 50  # log-probabilities beyond this size are compressed


def is_linear(fitted: Any) -> bool:
    try:
        linear_parts(fitted)
    except (Mistake, AttributeError):
        return False
    return True


def gives_decision_values(fitted: Any) -> bool:
    """Whether `raw_scores` are decision values, of arbitrary scale, and not log-probabilities."""
    by_pairs = getattr(last_step(fitted), "decision_function_shape", "") == "ovo"
    if by_pairs and len(fitted.classes_) > 2:
        return False
    return hasattr(fitted, "decision_function") or is_linear(fitted)


def raw_scores(fitted: Any, X: Any) -> Scores:
    """A fitted classifier's score for each class: decision values, or else log-probabilities."""
    if gives_decision_values(fitted) and hasattr(fitted, "decision_function"):
        scores = fitted.decision_function(X)
    elif gives_decision_values(fitted):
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
    """Averages the folds' scores, each as (raw - center) / size. Users' pickles name this class.

    Very negative `log_probabilities` are compressed first. Naive Bayes reaches -1e9 on a feature
    that it never saw vary, and one such fit would outweigh all the others.
    """

    centers: Float[np.ndarray, "fits classes"]
    sizes: Float[np.ndarray, " fits"]
    floor: float
    log_probabilities: bool = False

    def normalize(self, fit: int, raw: Scores) -> Scores:
        raw = floored(raw, self.floor)
        if self.log_probabilities:
            return _LINEAR_RANGE * np.arcsinh(raw / _LINEAR_RANGE)
        return (raw - self.centers[fit]) / self.sizes[fit]

    def scores(self, fits: Sequence[Any], X: Any) -> Scores:
        each = (self.normalize(fit, raw_scores(fitted, X)) for fit, fitted in enumerate(fits))
        return np.asarray(sum(each)) / len(fits)

    def linear(self, fits: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The average of linear fits as one model: weights and an intercept for each class."""
        coef: Any = 0
        intercepts = -self.centers
        for fit, fitted in enumerate(fits):
            weights, own = linear_parts(fitted)
            coef = coef + weights / self.sizes[fit]
            intercepts[fit, -len(own) :] += own
        coef = np.vstack([0 * coef, coef]) if len(coef) == 1 else coef
        return coef / len(fits), (intercepts / self.sizes[:, None]).mean(axis=0)

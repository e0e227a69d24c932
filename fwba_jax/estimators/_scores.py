"""Any fitted classifier's scores, and the mean of several classifiers'."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import codes_in
from fwba_jax._inputs.score_kinds import roc_area
from fwba_jax._inputs.scores import ByClass, Scores, floored
from fwba_jax.estimators._linear import last_step, linear_parts

LOGITS = "logits from predict_proba"
_LINEAR_RANGE = 50  # log-probabilities beyond this size are compressed


def is_linear(fitted: Any) -> bool:
    try:
        linear_parts(fitted)
    except (Mistake, AttributeError):
        return False
    return True


def score_method(fitted: Any, X: Any) -> str:
    """Choose how to score a classifier: "decision_function", "coef_", "predict_proba" or `LOGITS`.

    It is the first whose scores agree with the classifier's own `predict` on `X`. An SVC's decision
    values may be for pairs of classes, and a wrapper around it does not say so.
    """
    agreement = {}
    for method in _score_methods(fitted):
        method = probability_method(fitted, X) if method == "predict_proba" else method
        agreement[method] = _agreement(fitted, X, method)
        if agreement[method] > 0.9:
            break
    if max(agreement.values(), default=0) <= 0.6:
        raise Mistake(
            f"{type(last_step(fitted)).__name__} gives no score for each class that agrees with "
            "its own predict. It needs decision_function or predict_proba, with a column for each. "
            "If it holds an SVC, set decision_function_shape='ovr'."
        )
    return max(agreement, key=agreement.__getitem__)


def probability_method(fitted: Any, X: Any) -> str:
    """Say how to read `predict_proba`, which in a network with no last softmax gives logits."""
    given = np.asarray(fitted.predict_proba(X))
    return LOGITS if (np.abs(given - 0.5) > 0.501).any() else "predict_proba"


def _score_methods(fitted: Any) -> list[str]:
    """List the attributes that can give a fitted classifier's scores, the preferred one first."""
    by_pairs = getattr(last_step(fitted), "decision_function_shape", "") == "ovo"
    offered = {
        "decision_function": hasattr(fitted, "decision_function")
        and not (by_pairs and len(fitted.classes_) > 2),
        "coef_": not hasattr(fitted, "decision_function") and is_linear(fitted),
        "predict_proba": hasattr(fitted, "predict_proba"),
    }
    return [method for method, works in offered.items() if works]


def _agreement(fitted: Any, X: Any, method: str) -> float:
    """Rate from 0 to 1 how well a classifier's scores agree with its own predicted classes.

    It is how often each predicted class has the best score, on average over classes. With two
    classes it is the ROC area, since a wrapper may have moved the threshold.
    """
    scores, classes = raw_scores(fitted, X, method), list(fitted.classes_)
    predicted = codes_in(fitted.predict(X), classes)
    if scores.shape[1] != len(classes):
        return 0.0
    if len(classes) == 2:
        area, error = roc_area(scores, "logits", predicted)
        return area if np.isfinite(error) else 1.0
    best = ~(scores[np.arange(len(scores)), predicted] < scores.max(axis=1))
    return float(pd.Series(best).groupby(predicted).mean().mean())


def raw_scores(fitted: Any, X: Any, method: str | None = None) -> Scores:
    """A fitted classifier's score for each class: decision values, or else log-probabilities."""
    method = method or score_method(fitted, X)
    if method == "decision_function":
        scores = fitted.decision_function(X)
    elif method == LOGITS:
        scores = fitted.predict_proba(X)
    elif method == "coef_":
        coef, intercept = linear_parts(fitted)
        scores = np.asarray(X @ coef.T) + intercept
    else:
        with np.errstate(divide="ignore"):
            logged = hasattr(fitted, "predict_log_proba")
            scores = fitted.predict_log_proba(X) if logged else np.log(fitted.predict_proba(X))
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
    method: str = ""  # from `score_method`; older pickles lack it

    @property
    def center(self) -> ByClass:
        """What the average subtracts from each class's rescaled scores."""
        return (self.centers / self.sizes[:, None]).mean(axis=0)

    def normalize(self, fit: int, raw: Scores) -> Scores:
        raw = floored(raw, self.floor)
        if self.log_probabilities:
            return _LINEAR_RANGE * np.arcsinh(raw / _LINEAR_RANGE)
        return (raw - self.centers[fit]) / self.sizes[fit]

    def scores(self, fits: Sequence[Any], X: Any) -> Scores:
        method = self.method or _score_methods(fits[0])[0]
        each = (self.normalize(at, raw_scores(fit, X, method)) for at, fit in enumerate(fits))
        return np.asarray(sum(each)) / len(fits)

    def linear(self, fits: Sequence[Any], offsets: ByClass) -> tuple[np.ndarray, np.ndarray]:
        """The average of linear fits, plus `offsets`, as one model's `coef_` and `intercept_`."""
        each = (np.column_stack(linear_parts(fit)) / self.sizes[at] for at, fit in enumerate(fits))
        mean, shift = np.asarray(sum(each)) / len(fits), offsets - self.center
        return mean[:, :-1].copy(), mean[:, -1] + (np.diff(shift) if len(mean) == 1 else shift)

"""`fit`, which trains a rule and a mitigation on the user's own arrays."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fwba_jax._inputs.checks import Mistake, check_count
from fwba_jax._inputs.labels import two_classes
from fwba_jax._inputs.memory import COPIES, check_fits
from fwba_jax._jax.threads import as_finished, worker_count
from fwba_jax._model import as_rows, stack
from fwba_jax._training.foreign import with_coded_class_weights
from fwba_jax.mitigations._named import resolve
from fwba_jax.mitigations._task import Task
from fwba_jax.rules import _Estimator, _resolve


def fit(
    X: Any,
    y: ArrayLike,
    *,
    rule: Any = "sgd",
    mitigation: Any = "none",
    groups: ArrayLike | None = None,
    seed: int = 0,
    shuffle: bool = True,
) -> Any:
    """Train a classifier, or one for each training set on the leading axes of `X` and `y`.

    Args:
        X: Dense rows. Gradient rules compute in float32 if `X` is float32, and else in float64.
        y: Any two labels. Class 1 is the one that sorts last.
        rule, mitigation: One value each, as for `simulate`. They see the labels as 0 and 1, and
            the columns by position. A `class_weight` is keyed by your labels.
        groups: Each row's unit, such as a patient. Cross-validation keeps a unit in one fold.
        shuffle: False visits the rows in their given order in every epoch.

    Returns:
        A `LinearModel`; or if the classifier is not linear, an object with `predict`, and the
        fitted `estimator`.

    >>> model = fit([[-2.0], [-1.0], [1.0], [2.0]], ["ham", "ham", "spam", "spam"], rule="lbfgs")
    >>> model.predict([[-0.5], [0.5]]).tolist()
    ['ham', 'spam']
    """
    rule, mitigation = _resolve(rule), resolve(mitigation)
    mitigation._check(rule)
    check_count("seed", seed, most=2**63)
    X, labels = as_rows(X), np.asarray(y, object if isinstance(y, list | tuple) else None)
    if X.ndim < 2 or not X.size or labels.shape != X.shape[:-1]:
        raise Mistake(
            f"X must have shape (..., n, d) and y (..., n); got {X.shape} and {labels.shape}."
        )
    if groups is not None and np.shape(groups) != labels.shape:
        raise Mistake(f"groups must have y's shape, {labels.shape}; got {np.shape(groups)}.")
    is_class_1, classes = two_classes(labels)
    if classes is not None and isinstance(rule, _Estimator):
        rule = _Estimator(with_coded_class_weights(rule.estimator, classes))
    batch = X.shape[:-2]
    working = COPIES * X.nbytes / math.prod(batch)
    check_fits(working, f"Training on {X.shape[-2]:,} rows", "Use fewer rows, or float32.")

    def work(run: int) -> Any:
        one = (*np.unravel_index(run, batch), None)
        units = None if groups is None else np.asarray(groups)[one]
        task = Task(
            rule, X[one], is_class_1[one], seed=seed, runs=[run], groups=units, shuffle=shuffle
        )
        task._once = not batch
        return task.apply(mitigation)[0]

    runs = range(math.prod(batch))
    fitted = dict(as_finished(work, runs, worker_count(working)))
    models = replace(stack([fitted[run] for run in runs]), classes=classes)
    return models[np.reshape(runs, batch), ...]

"""`fit`, which trains a rule and a mitigation on the user's own arrays."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fwba_jax._correction.cross_fitting import few_units
from fwba_jax._inputs.checks import COPIES, Mistake, check_count, check_fits
from fwba_jax._inputs.labels import as_array, read_row_labels
from fwba_jax._jax.threads import as_finished, worker_count
from fwba_jax._model import GroupedLinearModel, as_rows, column_names, stack
from fwba_jax._training.foreign import for_coded_data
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
    sensitive_features: ArrayLike | None = None,
    seed: int = 0,
    shuffle: bool = True,
) -> Any:
    """Train a classifier, or one for each training set on the leading axes of `X` and `y`.

    Args:
        X: Dense rows. Gradient rules compute in float32 if `X` is float32, and else in float64.
            The model keeps a data frame's column names, and matches later frames to them.
        y: Any labels. Of two, class 1 is the one that sorts last.
        rule, mitigation: One value each, as for `simulate`. They see the labels as 0, 1, 2 and so
            on, in sorted order, and the columns by position. A `class_weight` is keyed by your
            labels, and a `ColumnTransformer` may name your columns.
        groups: Each row's unit, such as a patient. Cross-validation keeps a unit in one fold.
        sensitive_features: Each row's protected group. After "debiased-by-group", `predict` needs
            them too.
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
    X, columns = as_rows(X), column_names(X)
    if X.ndim < 2 or not X.size:
        raise Mistake(f"X must have shape (..., n, d); got {X.shape}.")
    (codes, labels), units, protected = read_row_labels(X.shape[:-1], y, groups, sensitive_features)
    if units is not None and (warning := few_units(units.reshape(-1, X.shape[-2])[0])):
        warnings.warn(warning, stacklevel=2)
    classes = as_array(labels)
    if isinstance(rule, _Estimator):
        rule = _Estimator(for_coded_data(rule.estimator, classes, columns))
    batch = X.shape[:-2]
    working = COPIES * X.nbytes / math.prod(batch)
    check_fits(working, f"Training on {X.shape[-2]:,} rows", "Use fewer rows, or float32.")

    def work(run: int) -> Any:
        one = (*np.unravel_index(run, batch), None)
        task = Task(
            rule,
            X[one],
            codes[one],
            classes=len(labels),
            seed=seed,
            runs=[run],
            groups=None if units is None else units[one],
            sensitive_features=protected and protected.codes[one],
            shuffle=shuffle,
        )
        task._once, task._group_count = not batch, len(protected.names) if protected else 1
        return task.apply(mitigation)[0]

    runs = range(math.prod(batch))
    fitted = dict(as_finished(work, runs, worker_count(working)))
    models = replace(stack([fitted[run] for run in runs]), classes=classes, columns=columns)
    if protected and isinstance(models, GroupedLinearModel):
        models = replace(models, groups=protected.names)
    return models[np.reshape(runs, batch), ...]

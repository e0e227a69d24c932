"""Train on given arrays."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fwba_jax._engine.memory import COPIES, check_fits
from fwba_jax._engine.parallel import as_finished, worker_count
from fwba_jax._engine.random import run_keys
from fwba_jax._mitigations import MITIGATIONS, Task, check_mitigation
from fwba_jax._model import LinearModel, stack
from fwba_jax._names import listing
from fwba_jax.rules import Rule, _resolve
from theory._checks import check_count


def fit(
    X: Any,
    y: ArrayLike,
    *,
    rule: str | Rule = "sgd",
    mitigation: str = "none",
    groups: ArrayLike | None = None,
    seed: int = 0,
    shuffle: bool = True,
) -> LinearModel:
    """Train a linear classifier, or one for each training set on the leading axes of `X` and `y`.

    Args:
        X: Dense rows. Gradient rules compute in float32 if `X` is float32, and else in float64.
        y: Labels, 0 and 1 or booleans. For other labels, or sparse rows, see `fwba_jax.estimators`.
        groups: A label for each row; mitigations that cross-validate keep a group in one fold.
        shuffle: False visits the rows in their given order in every epoch.

    >>> model = fit([[-2.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 1], rule="lbfgs")
    >>> model.predict(np.array([[-0.5], [0.5]]))
    array([False,  True])
    """
    rule = _resolve(rule)
    check_mitigation(mitigation, rule)
    check_count("seed", seed, most=2**63)
    if sparse.issparse(X):
        raise ValueError("fit takes dense rows; fwba_jax.estimators keeps sparse ones sparse.")
    X, labels = np.asarray(X), np.asarray(y)
    X = X if X.dtype == np.float32 else X.astype(float, copy=False)
    if X.ndim < 2 or not X.size or labels.shape != X.shape[:-1]:
        raise ValueError(
            f"X must have shape (..., n, d) and y (..., n); got {X.shape} and {labels.shape}."
        )
    if groups is not None and np.shape(groups) != labels.shape:
        raise ValueError(f"groups must have y's shape, {labels.shape}; got {np.shape(groups)}.")
    if labels.dtype.kind not in "biuf" or not np.isin(labels, (0, 1)).all():
        raise ValueError(f"y must hold only 0 and 1; got {listing(set(labels.ravel().tolist()))}.")
    if not np.isfinite(X).all():
        raise ValueError("X has missing or infinite values; fill them in or drop their rows.")
    batch = X.shape[:-2]
    working = COPIES * X.nbytes / math.prod(batch)
    check_fits(working, f"Training on {X.shape[-2]:,} rows", "Use fewer rows, or float32.")

    def work(run: int) -> LinearModel:
        one = (*np.unravel_index(run, batch), None)
        kept_together = None if groups is None else np.asarray(groups)[one]
        task = Task(rule, X[one], labels[one] == 1, run_keys(seed, [run]), kept_together, shuffle)
        return MITIGATIONS[mitigation].apply(task)[0]

    runs = range(math.prod(batch))
    fitted = dict(as_finished(work, runs, worker_count(working)))
    return stack([fitted[run] for run in runs])[np.reshape(runs, batch), ...]

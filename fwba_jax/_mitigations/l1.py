"""The L1 penalty, with its strength chosen by cross-validation on the training rows."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from fwba_jax._mitigations.task import Task
from fwba_jax._model import LinearModel
from fwba_jax.rules import Descent

_FOLDS = 3
STRENGTHS = np.array([1e-4, 1e-3, 1e-2, 3e-2, 1e-1, 3e-1])  # as shares of `emptying_strength`


def l1(task: Task) -> LinearModel:
    """Refit with the strength whose error rate plus |bias| is least; the step stays as it was."""
    assert isinstance(task.rule, Descent)
    rule, runs = replace(task.rule, penalty="l1"), len(task.y)
    alphas = emptying_strength(task) * STRENGTHS

    held_out = np.tile(task.held_out(_FOLDS), (1, len(STRENGTHS), 1))
    fits = task.train(rule, subsets=~held_out, alphas=alphas.repeat(_FOLDS, axis=1))
    with np.errstate(invalid="ignore", over="ignore"):
        predicted = fits.coef @ task.X.mT + fits.intercept[..., None] > 0
    wrong = held_out & ((predicted != task.y[:, None]) | fits.failed[..., None])
    errors = [
        (wrong & (task.y == label)[:, None]).reshape(runs, len(STRENGTHS), -1).sum(axis=-1)
        for label in (False, True)
    ]
    # Errors plus |false positives - false negatives| is twice the larger of the two.
    best = np.take_along_axis(alphas, np.maximum(*errors).argmin(axis=1)[:, None], axis=1)
    return task.train(rule, alphas=best)


def emptying_strength(task: Task) -> Float[np.ndarray, "runs 1"]:
    """The least strength at which the converged logistic fit has no weights left."""
    residual = task.y - task.y.mean(axis=1, keepdims=True)
    return np.abs(residual[:, None] @ task.X).max(axis=-1) / task.y.shape[1]

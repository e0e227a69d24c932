"""The L1 penalty, with its strength chosen by cross-validation on the training rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from fwba_jax._model import LinearModel
from fwba_jax.mitigations._task import Mitigation, Task
from fwba_jax.rules import Descent

_FOLDS = 3


@dataclass(frozen=True)
class L1(Mitigation):
    """Retrain with an L1 penalty, of the strength with the least cross-validated error plus |bias|.

    `strengths` are fractions of the smallest strength that makes a converged logistic fit all zero.
    """

    strengths: tuple[float, ...] = (1e-4, 1e-3, 1e-2, 3e-2, 1e-1, 3e-1)
    name = "l1"
    _saved_as = "L1"
    fits = 30
    _refusal = "needs a gradient rule such as sgd; got {}"

    def supports(self, rule: Any) -> bool:
        return isinstance(rule, Descent)

    def apply(self, task: Task) -> LinearModel:
        assert isinstance(task.rule, Descent)
        rule = replace(task.rule, penalty="l1")
        residual = task.y - task.y.mean(axis=1, keepdims=True)
        gradient = residual[:, None].astype(task.X.dtype) @ task.X
        alphas = np.abs(gradient).max(axis=-1) / task.y.shape[1] * np.array(self.strengths)
        best = _cross_validate(task, rule, alphas) if alphas.shape[1] > 1 else alphas
        return task._train(rule, alphas=best)[:, 0]


def _cross_validate(task: Task, rule: Descent, alphas: np.ndarray) -> Float[np.ndarray, "runs 1"]:
    held_out = np.tile(task.held_out(_FOLDS), (1, alphas.shape[1], 1))
    fits = task._train(rule, ~held_out, alphas=alphas.repeat(_FOLDS, axis=1))
    with np.errstate(invalid="ignore", over="ignore"):
        predicted = fits.coef @ task.X.mT + fits.intercept[..., None] > 0
    wrong = held_out & ((predicted != task.y[:, None]) | fits.failed[..., None])
    errors = [
        (wrong & (task.y == label)[:, None]).reshape(*alphas.shape, -1).sum(axis=-1)
        for label in (False, True)
    ]
    # Errors plus |false positives - false negatives| is twice the larger of the two.
    return np.take_along_axis(alphas, np.maximum(*errors).argmin(axis=1)[:, None], axis=1)

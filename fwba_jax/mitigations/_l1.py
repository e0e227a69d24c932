"""The L1 penalty, with its strength chosen by cross-validation on the training rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from fwba_jax._inputs.checks import Mistake
from fwba_jax._model import LinearModel
from fwba_jax.mitigations._task import Mitigation, Task
from fwba_jax.rules import Descent, _name

_FOLDS = 3


@dataclass(frozen=True)
class L1(Mitigation):
    """Refit with the strength whose error rate plus |bias| is least; the step stays as it was.

    `strengths` are shares of the least strength that leaves a converged logistic fit no weights.
    """

    strengths: tuple[float, ...] = (1e-4, 1e-3, 1e-2, 3e-2, 1e-1, 3e-1)
    name = "l1"
    _saved_as = "L1"
    fits = 30

    def supports(self, rule: Any) -> bool:
        return isinstance(rule, Descent)

    def _check(self, rule: Any) -> None:
        if not self.supports(rule):
            raise Mistake(
                f"The mitigation l1 needs a gradient rule such as sgd; got {_name(rule)}. "
                "Drop one of the two."
            )

    def apply(self, task: Task) -> LinearModel:
        assert isinstance(task.rule, Descent)
        rule = replace(task.rule, penalty="l1")
        residual = task.y - task.y.mean(axis=1, keepdims=True)
        emptying = (
            np.abs(residual[:, None].astype(task.X.dtype) @ task.X).max(axis=-1) / task.y.shape[1]
        )
        alphas = emptying * np.array(self.strengths)
        return task.train(
            rule, _alphas=_best(task, rule, alphas) if alphas.shape[1] > 1 else alphas
        )


def _best(
    task: Task, rule: Descent, alphas: Float[np.ndarray, "runs strengths"]
) -> Float[np.ndarray, "runs 1"]:
    held_out = np.tile(task.held_out(_FOLDS), (1, alphas.shape[1], 1))
    fits = task.train(rule, subsets=~held_out, _alphas=alphas.repeat(_FOLDS, axis=1))
    with np.errstate(invalid="ignore", over="ignore"):
        predicted = fits.coef @ task.X.mT + fits.intercept[..., None] > 0
    wrong = held_out & ((predicted != task.y[:, None]) | fits.failed[..., None])
    errors = [
        (wrong & (task.y == label)[:, None]).reshape(*alphas.shape, -1).sum(axis=-1)
        for label in (False, True)
    ]
    # Errors plus |false positives - false negatives| is twice the larger of the two.
    return np.take_along_axis(alphas, np.maximum(*errors).argmin(axis=1)[:, None], axis=1)

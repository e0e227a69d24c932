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
    fits = 30
    _refusal = "needs a gradient rule such as sgd; got {}"

    def supports(self, rule: Any) -> bool:
        return isinstance(rule, Descent)

    def apply(self, task: Task) -> LinearModel:
        assert isinstance(task.rule, Descent)
        rule = replace(task.rule, penalty="l1")
        member = task.y[:, None] == np.arange(task.classes == 2, task.classes)[:, None]
        gradient = (member - member.mean(axis=-1, keepdims=True)).astype(task.X.dtype) @ task.X
        alphas = (
            np.abs(gradient).max(axis=(1, 2))[:, None] / task.y.shape[1] * np.array(self.strengths)
        )
        best = _cross_validate(task, rule, alphas) if alphas.shape[1] > 1 else alphas
        return task.train(rule, _alphas=best)


def _cross_validate(task: Task, rule: Descent, alphas: np.ndarray) -> Float[np.ndarray, "runs 1"]:
    held_out = np.tile(task.held_out(_FOLDS), (1, alphas.shape[1], 1))
    fits = task.train(rule, subsets=~held_out, _alphas=alphas.repeat(_FOLDS, axis=1))
    with np.errstate(invalid="ignore", over="ignore"):
        X = task.X[:, None].mT if fits._many else task.X.mT
        scores = fits.coef @ X + fits.intercept[..., None]
    y, classes = task.y[:, None], np.arange(task.classes)
    said = scores.argmax(axis=2) if fits._many else scores > 0
    said = np.where(fits.failed[..., None], (y + 1) % task.classes, said)  # wrong on every row

    def count(marked: np.ndarray) -> np.ndarray:
        return (marked & held_out).reshape(*alphas.shape, -1).sum(axis=-1)

    misplaced = sum(np.abs(count(said == label) - count(y == label)) for label in classes) // 2
    return np.take_along_axis(alphas, (count(said != y) + misplaced).argmin(axis=1)[:, None], 1)

"""Mitigations by name, for batches of training sets. Each algorithm is in a module of its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fwba_jax._mitigations import debias
from fwba_jax._mitigations.l1 import l1
from fwba_jax._mitigations.linear_experts import expert_mask
from fwba_jax._mitigations.parity import parity_mask
from fwba_jax._mitigations.task import Task
from fwba_jax._model import Frame, LinearModel
from fwba_jax._names import look_up
from fwba_jax.rules import Descent, Ridge, Rule

__all__ = ["MITIGATIONS", "Task", "check_mitigation"]


class Mitigation(NamedTuple):
    apply: Callable[[Task], LinearModel]
    fits: int  # its cost, in fits of the rule
    commutes_with_rotations: bool = False


def _pruned(models: LinearModel, mask: np.ndarray) -> LinearModel:
    return replace(models, coef=np.where(mask | models.failed[:, None], models.coef, 0))


def _parity(task: Task) -> LinearModel:
    return _pruned(task.baseline(), parity_mask(task.baseline().coef))


def _experts(task: Task) -> LinearModel:
    # Each run refines its own grid, so the pairs are vectorized and the runs are not.
    models = task.baseline()
    mask = np.ones(models.coef.shape, bool)
    for run in np.flatnonzero(~models.failed):
        one = models[run, None]
        mask[run] = expert_mask(one.coef, one.intercept, task.X[run], task.y[run])[0]
    return _pruned(models, mask)


def _centered(task: Task) -> LinearModel:
    mean = task.X.mean(axis=1, keepdims=True, dtype=float)
    return task.train(task.rule, frames=Frame(mean, np.ones_like(mean)))


def _debiased(task: Task) -> LinearModel:
    held_out = task.held_out(5, debias.repeats(task.y.shape[1]))
    frames = debias.fold_frames(task.X, task.y, ~held_out)
    fits = task.train(task.rule, subsets=~held_out, frames=frames)
    return debias.combine(fits, frames, task.X, task.y, held_out)


def _standardized_lbfgs(task: Task) -> LinearModel:
    mean = task.X.mean(axis=1, keepdims=True, dtype=float)
    varies = np.ptp(task.X, axis=1, keepdims=True) > 0
    deviation = np.where(varies, task.X.std(axis=1, keepdims=True, dtype=float), 1)
    return task.train(Ridge(), frames=Frame(mean, 1 / deviation))


MITIGATIONS = {
    "none": Mitigation(Task.baseline, 1, commutes_with_rotations=True),
    "parity": Mitigation(_parity, 1),
    "experts": Mitigation(_experts, 30),
    "l1": Mitigation(l1, 30),
    "centered": Mitigation(_centered, 2, commutes_with_rotations=True),
    "debiased": Mitigation(_debiased, 25),
    "standardized-lbfgs": Mitigation(_standardized_lbfgs, 20),
}


def check_mitigation(name: str, rule: Rule) -> None:
    look_up("mitigation", name, MITIGATIONS)
    if name == "l1" and not isinstance(rule, Descent):
        raise ValueError(
            f"The mitigation l1 needs a gradient rule such as sgd; got {type(rule).__name__}. "
            "Drop one of the two."
        )

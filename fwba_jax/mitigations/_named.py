"""Our mitigations, by name.

A `version`, 1 unless stated, is raised whenever a mitigation's results change by more than
rounding, so that older saved runs are not mixed with new ones.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np
from jaxtyping import Float

from fwba_jax._correction.pruning import expert_mask, parity_mask
from fwba_jax._inputs.checks import Mistake, look_up
from fwba_jax._model import Frame, LinearModel, Models
from fwba_jax.metrics._table import read_table
from fwba_jax.mitigations._debias import Debiased, DebiasedByGroup
from fwba_jax.mitigations._task import Function, LinearMitigation, Mitigation, Task
from fwba_jax.rules import Ridge, Rule, as_rule

_L1_FOLDS = 3


@dataclass(frozen=True)
class Unmitigated(Mitigation):
    """The baseline with no bias mitigation: it returns the classifier as ordinarily trained."""

    name = "none"
    fits = 1
    commutes_with_rotations = True
    _changes_the_model = False

    def apply(self, task: Task) -> Models:
        return task.baseline()


@dataclass(frozen=True)
class Parity(LinearMitigation):
    """Feature parity: zero the smallest weights until equally many favor each class."""

    name = "parity"
    fits = 1

    def apply(self, task: Task) -> LinearModel:
        models = self._linear(task, task.baseline())
        return _pruned(models, parity_mask(models.coef))


@dataclass(frozen=True)
class Experts(LinearMitigation):
    """Keep the strongest weights of each sign, in the numbers that leave the least bias."""

    name = "experts"
    fits = 30

    def apply(self, task: Task) -> LinearModel:
        # Each run refines its own grid, so the pairs are vectorized and the runs are not.
        models = self._linear(task, task.baseline())
        mask = np.ones(models.coef.shape, bool)
        for run in np.flatnonzero(~models.failed):
            coef, intercept = np.atleast_2d(models.coef[run]), np.ravel(models.intercept[run])
            mask[run] = expert_mask(coef, intercept, task.X[run], task.y[run])
        return _pruned(models, mask)


def _pruned(models: LinearModel, mask: np.ndarray) -> LinearModel:
    mask[models.failed] = True
    return replace(models, coef=np.where(mask, models.coef, 0))


@dataclass(frozen=True)
class L1(Mitigation):
    """Retrain with an L1 penalty, of the strength with the least cross-validated error plus |bias|.

    `strengths` are fractions of the smallest strength that makes a converged logistic fit all zero.
    """

    strengths: tuple[float, ...] = (1e-4, 1e-3, 1e-2, 3e-2, 1e-1, 3e-1)
    name = "l1"
    fits = 30
    version = 2
    _refusal = "needs a gradient rule such as sgd; got {}"

    def supports(self, rule: Rule) -> bool:
        return as_rule(rule).supports_l1

    def apply(self, task: Task) -> LinearModel:
        rule = task.rule.with_options(penalty="l1")
        member = task.y[:, None] == np.arange(task.classes == 2, task.classes)[:, None]
        gradient = (member - member.mean(axis=-1, keepdims=True)).astype(task.X.dtype) @ task.X
        zeroing = np.abs(gradient).max(axis=(1, 2))[:, None] / task.y.shape[1]
        alphas = zeroing * np.array(self.strengths)
        best = _cross_validate(task, rule, alphas) if alphas.shape[1] > 1 else alphas
        return task._train(rule, alphas=best)[:, 0]


def _cross_validate(task: Task, rule: Rule, alphas: np.ndarray) -> Float[np.ndarray, "runs 1"]:
    """Choose each run's L1 strength among `alphas`, by its table of out-of-fold counts."""
    held_out = np.tile(task.held_out(_L1_FOLDS), (1, alphas.shape[1], 1))
    fits = task._train(rule, ~held_out, alphas=alphas.repeat(_L1_FOLDS, axis=1))
    with np.errstate(invalid="ignore", over="ignore"):
        X = task.X[:, None].mT if fits._many else task.X.mT
        scores = fits.coef @ X + fits.intercept[..., None]
    y, one_hot = task.y[:, None].astype(int), np.eye(task.classes)
    predicted = scores.argmax(axis=2) if fits._many else scores > 0
    predicted = np.where(fits.failed[..., None], (y + 1) % task.classes, predicted)  # all wrong
    by_fold = one_hot[y].mT @ (one_hot[predicted] * held_out[..., None])
    tables = by_fold.reshape(*alphas.shape, _L1_FOLDS, task.classes, -1)
    measures = read_table(tables)  # which pools the folds, as it does groups
    best = (np.abs(measures["bias"]) - measures["accuracy"]).argmin(axis=1)
    return np.take_along_axis(alphas, best[:, None], 1)


@dataclass(frozen=True)
class Centered(Mitigation):
    """Retrain after subtracting each feature's training mean."""

    name = "centered"
    fits = 2
    commutes_with_rotations = True

    def apply(self, task: Task) -> Models:
        return _train_centered(task, task.rule, np.ones(task.X[:, :1].shape))


@dataclass(frozen=True)
class StandardizedLbfgs(Mitigation):
    """Replace the rule by converged ridge logistic regression on standardized features."""

    name = "standardized-lbfgs"
    fits = 20

    def apply(self, task: Task) -> Models:
        deviation = np.where(np.ptp(task.X, axis=1) > 0, task.X.std(axis=1, dtype=float), 1)
        return _train_centered(task, Ridge(), 1 / deviation[:, None])


def _train_centered(task: Task, rule: Rule, stretch: Float[np.ndarray, "runs 1 d"]) -> Models:
    """Train on each run's features less their mean, times `stretch`; return models of raw rows."""
    frame = Frame(task.X.mean(axis=1, keepdims=True, dtype=float), stretch)
    models = task._train(rule, frames=frame)
    return (frame.restore(models) if isinstance(models, LinearModel) else models)[:, 0]


MITIGATIONS: Mapping[str, Mitigation] = MappingProxyType(
    {
        kind.name: kind()
        for kind in (
            Unmitigated,
            Parity,
            Experts,
            L1,
            Centered,
            Debiased,
            StandardizedLbfgs,
            DebiasedByGroup,
        )
    }
)


def as_mitigation(mitigation: Any) -> Mitigation:
    """Turn the user's `mitigation` argument (a name, value or function) into a `Mitigation`."""
    if isinstance(mitigation, str):
        return look_up("mitigation", mitigation, MITIGATIONS)
    if isinstance(mitigation, type):
        name = mitigation.__name__
        raise Mistake(f"The mitigation {name} is a class; pass {name}(), or a function.")
    if isinstance(mitigation, Mitigation):
        return mitigation
    if not callable(mitigation):
        raise Mistake(
            "A mitigation must be a name such as 'debiased', a function of (train, X, y) or a "
            f"Mitigation; got {mitigation!r:.80}."
        )
    return Function(mitigation)

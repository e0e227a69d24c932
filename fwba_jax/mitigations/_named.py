"""Our mitigations, by name.

A `version`, 1 unless stated, is raised whenever a mitigation's results change by more than
rounding, so that older saved runs are not mixed with new ones.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np

from fwba_jax._correction.cross_fitting import repeats
from fwba_jax._correction.pruning import expert_mask, parity_mask
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import look_up
from fwba_jax._model import Frame, LinearModel, Models
from fwba_jax._training.foreign import may_be_linear
from fwba_jax._training.trainers import trainer_of
from fwba_jax.mitigations._debias import CENTERED_ROWS, add_group_offsets, debias
from fwba_jax.mitigations._function import Function
from fwba_jax.mitigations._l1 import L1
from fwba_jax.mitigations._task import Mitigation, Task
from fwba_jax.rules import Ridge, _Estimator


@dataclass(frozen=True)
class Unmitigated(Mitigation):
    """The baseline with no bias mitigation: it returns the classifier as ordinarily trained."""

    name = "none"
    fits = 1
    commutes_with_rotations = True
    _changes_the_model = False

    def apply(self, task: Task) -> Models:
        return task.baseline()


class _OfLinearModels(Mitigation):
    _refusal = "needs a linear classifier, with coef_ and intercept_, which {} is not"

    def supports(self, rule: Any) -> bool:
        return not isinstance(rule, _Estimator) or may_be_linear(rule.estimator)

    def _linear(self, task: Task, models: Any) -> LinearModel:
        self._check(task.rule, holds=isinstance(models, LinearModel))
        return models


@dataclass(frozen=True)
class Parity(_OfLinearModels):
    """Feature parity: zero the smallest weights until equally many favor each class."""

    name = "parity"
    fits = 1

    def apply(self, task: Task) -> LinearModel:
        models = self._linear(task, task.baseline())
        return _pruned(models, parity_mask(models.coef))


@dataclass(frozen=True)
class Experts(_OfLinearModels):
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


@dataclass(frozen=True)
class Centered(Mitigation):
    """Retrain after subtracting each feature's training mean."""

    name = "centered"
    fits = 2
    commutes_with_rotations = True

    def apply(self, task: Task) -> Models:
        mean = task.X.mean(axis=1, keepdims=True, dtype=float)
        return task.train(_frames=Frame(mean, np.ones_like(mean)))


@dataclass(frozen=True)
class Debiased(_OfLinearModels):
    """Cross-fit on centered features, and match predicted class shares to the true ones."""

    name = "debiased"
    fits = 25
    version = 2

    def apply(self, task: Task) -> LinearModel:
        return self._cross_fit([task])[0]

    def _apply_nested(self, tasks: Sequence[Task]) -> Iterable[LinearModel]:
        overridden = type(self).apply is not Debiased.apply
        return super()._apply_nested(tasks) if overridden else self._cross_fit(tasks)

    def _cross_fit(self, tasks: Sequence[Task]) -> list[LinearModel]:
        task, widths = tasks[-1], [each.X.shape[-1] for each in tasks]

        def fit(subsets: np.ndarray, frames: list[Frame]) -> list[LinearModel]:
            found = trainer_of(task.rule).train_in_frames(task._fits(subsets), frames)
            return [self._linear(task, models) for models in found]

        held_out = task.held_out(5, repeats(task.y.shape[1]))
        return [self._finish(task, *pair) for pair in debias(fit, task.X, task.y, held_out, widths)]

    def _finish(self, task: Task, models: LinearModel, scores: np.ndarray) -> LinearModel:
        return models


@dataclass(frozen=True)
class DebiasedByGroup(Debiased):
    """A bias mitigation that matches predicted class shares to true ones in each protected group.

    It is the "debiased" mitigation, plus an intercept for each group.
    """

    name = "debiased-by-group"
    version = 1

    def _finish(self, task: Task, models: LinearModel, scores: np.ndarray) -> LinearModel:
        if task.sensitive_features is None:
            return models
        return add_group_offsets(models, scores, task.y, task.sensitive_features, task._group_count)


@dataclass(frozen=True)
class StandardizedLbfgs(Mitigation):
    """Replace the rule by converged ridge logistic regression on standardized features."""

    name = "standardized-lbfgs"
    fits = 20

    def apply(self, task: Task) -> LinearModel:
        mean = task.X.mean(axis=1, keepdims=True, dtype=float)
        varies = np.ptp(task.X, axis=1, keepdims=True) > 0
        around = np.subtract(task.X, mean, out=CENTERED_ROWS.array(task.X.shape))
        variance = np.einsum("rnd,rnd->rd", around, around)[:, None] / task.X.shape[1]
        deviation = np.where(varies, np.sqrt(variance), 1)
        return task.train(Ridge(), _frames=Frame(mean, 1 / deviation))


def _pruned(models: LinearModel, mask: np.ndarray) -> LinearModel:
    mask[models.failed] = True
    return replace(models, coef=np.where(mask, models.coef, 0))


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


def resolve(mitigation: Any) -> Mitigation:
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

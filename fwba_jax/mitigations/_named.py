"""Our mitigations, by name.

A `version`, 1 unless stated, is raised whenever a mitigation's results change by more than
rounding, so that older saved runs are not mixed with new ones.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

import theory
from fwba_jax._correction.pruning import expert_mask, parity_mask
from fwba_jax._inputs.checks import Mistake, look_up
from fwba_jax._model import Frame, LinearModel, Models, stack
from fwba_jax.metrics._table import read_table
from fwba_jax.mitigations._debias import Debiased, DebiasedByGroup
from fwba_jax.mitigations._task import Function, LinearMitigation, Mitigation, Task
from fwba_jax.rules import Ridge, Rule, as_rule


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
    """Retrain with an L1 penalty, whose strength is chosen as the paper's authors chose it.

    That is the one with the least |bias| on the training rows, among those that lose no accuracy
    there. As with experts, the unpenalized model always qualifies, and ties go to the higher
    accuracy and then to the weaker penalty.

    `strengths` are fractions of the smallest strength that makes a converged logistic fit all zero.
    If there is only one, it is used as it is.
    """

    strengths: tuple[float, ...] = (1e-4, 1e-3, 1e-2, 3e-2, 1e-1, 3e-1)
    name = "l1"
    fits = 10
    version = 2
    _refusal = "needs a gradient rule such as sgd; got {}"

    def supports(self, rule: Rule) -> bool:
        return as_rule(rule).supports_l1

    def apply(self, task: Task) -> LinearModel:
        (runs, n), one_hot = task.y.shape, np.eye(task.classes)
        member = one_hot[task.y.astype(int)].mT
        gradient = (member - member.mean(axis=-1, keepdims=True)).astype(task.X.dtype) @ task.X
        alphas = np.abs(gradient).max(axis=(1, 2))[:, None] / n * np.sort(self.strengths)
        rule, use = task.rule.with_options(penalty="l1"), np.ones((*alphas.shape, n), bool)
        penalized = task._train(rule, use, alphas=alphas)
        if len(self.strengths) == 1:
            return penalized[:, 0]
        fits = stack([task.baseline(), *(penalized[:, j] for j in range(alphas.shape[1]))])
        with np.errstate(invalid="ignore", over="ignore"):  # of a fit that diverged
            scores = fits.decision_function(task.X)
        predicted = scores.argmax(axis=-1) if fits._many else 1 * (scores > 0)
        measures = read_table((member @ one_hot[predicted])[:, :, None])
        accuracy = np.where(fits.failed, -np.inf, measures["accuracy"])
        order = np.lexsort([-accuracy, np.abs(measures["bias"]), accuracy < accuracy[0]], axis=0)
        return fits[order[0], np.arange(runs)]


@dataclass(frozen=True)
class BalancedWeights(Mitigation):
    """Give each class, or each pair of a protected group and a class, the same total weight."""

    name = "balanced-weights"
    fits = 1
    commutes_with_rotations = True
    _balance = "weights"

    def apply(self, task: Task) -> Models:
        weights = [len(own) / own.nunique() / own.map(own.value_counts()) for own in _pairs(task)]
        return task.train(sample_weight=weights)

    def _predict(self, rule: Rule, distribution: Any, n: int, *, slow: bool) -> theory.Performance:
        return rule._predict_balanced(distribution, n, self._balance, slow=slow)


@dataclass(frozen=True)
class BalancedSample(BalancedWeights):
    """Drop rows at random until each class, or each pair of a group and a class, has as many."""

    name = "balanced-sample"
    _balance = "rows"

    def apply(self, task: Task) -> Models:
        kept = []
        for run, own in enumerate(_pairs(task)):
            shuffled = own.sample(frac=1, random_state=task.rng(run))
            kept.append(
                [shuffled.groupby(shuffled).cumcount().sort_index() < own.value_counts().min()]
            )
        return task.train(subsets=np.array(kept))[:, 0]


def _pairs(task: Task) -> Iterator[pd.Series]:
    """For each run, a code for each row's pair of a protected group and a class."""
    groups = 0 if task.sensitive_features is None else task.sensitive_features
    return map(pd.Series, groups * task.classes + task.y)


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
            BalancedWeights,
            BalancedSample,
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

"""Translate a learning rule into a question for `theory`, which knows nothing of JAX or rules."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

import theory
from fwba_jax import losses
from fwba_jax._inputs.checks import check_count
from theory._dynamics.paths import Path, Training, predict_paths


def predict_descent(rule: Any, distribution: theory.Gaussians, n: int) -> theory.Performance:
    """The mean bias and accuracy of a `Descent` at the end of training."""
    check_count("n", n, least=1)
    (path,) = descent_paths(rule, [distribution], n, [rule.epochs * n])
    _, bias, accuracy, _ = path.trusted()
    return theory.Performance(float(bias[0]), float(accuracy[0]))


def descent_paths(
    rule: Any, distributions: Sequence[theory.Gaussians], n: int, steps: Sequence[int]
) -> list[Path]:
    """For each distribution, what theory predicts of a `Descent` after each number of `steps`."""
    l1 = rule.penalty == "l1" and rule.alpha
    if rule.optimizer or rule.batch_size != 1 or rule.averaged or l1:
        reason = (
            "Of the gradient rules, theory covers plain steps on one row at a time, with no "
            "averaging or L1 penalty."
        )
        return [Path.refused(steps, reason)] * len(distributions)
    named = getattr(rule.loss, "__module__", "") == losses.__name__
    schedule = rule.learning_rate
    training = Training(
        n,
        rule.epochs,
        rule.loss.__name__ if named else partial(_in_float64, jax.vmap(rule.loss)),
        partial(_in_float64, schedule) if callable(schedule) else schedule,
        rule.alpha if rule.penalty == "l2" else 0,
        rule.intercept_rate,
    )
    return predict_paths(distributions, training, steps)


def _in_float64(function: Callable[[Any], Any], values: np.ndarray) -> np.ndarray:
    with jax.enable_x64(True):
        return np.asarray(function(values))

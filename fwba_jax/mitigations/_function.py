"""A user's function as a mitigation."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import name_of
from fwba_jax._model import Classifier, are_codes, as_rows, code_range
from fwba_jax.mitigations._task import Mitigation, Task


@dataclass(frozen=True)
class Function(Mitigation):
    """A bias mitigation written by the user as `function(train, X, y)`, returning a classifier.

    `train(X, y)` fits the learning rule. A further parameter `rng` gets the run's random generator,
    and `sensitive_features` the rows' protected groups, unless the parameter has a default other
    than None.
    """

    function: Callable[..., Any]
    fits = 100  # unknown; too high a guess only saves the runs in smaller files

    @property
    def name(self) -> str:  # type: ignore[override]
        return name_of(self.function)

    def apply(self, task: Task) -> list[Any]:
        parameters = list(signature(self.function).parameters.values())[3:]
        required = {each.name for each in parameters if each.default is each.empty}
        if "sensitive_features" in required and task.sensitive_features is None:
            raise Mistake(f"The mitigation {self.name} needs protected groups; the data has none.")
        wanted = required | {each.name for each in parameters if each.default is None}
        extras: dict[str, Callable[[int], Any]] = {"rng": task.rng}
        if task.sensitive_features is not None:
            extras["sensitive_features"] = lambda run: task.sensitive_features[run].copy()

        def one(run: int) -> Any:
            given = {name: of(run) for name, of in extras.items() if name in wanted}
            # Copies, since the other mitigations are to see the same rows.
            X, y = task.X[run].copy(), task.y[run].copy()
            return self.function(partial(_train, task, run), X, y, **given)

        return list(map(one, range(len(task.X))))


def _train(task: Task, run: int, X: Any, y: Any, sample_weight: Any = None) -> Any:
    """Fit a classifier to `X`, `y` by the task's learning rule, for a user's mitigation function.

    That function receives this one as `train`. It returns a `LinearModel`, or the fitted estimator.
    """
    X, y = as_rows(X), np.asarray(y)
    if X.ndim != 2 or not X.size or y.shape != (len(X),) or not are_codes(y, task.classes):
        raise Mistake(
            f"train takes X of shape (n, d), and y of shape (n,) with {code_range(task.classes)} "
            f"for each row; got {X.shape} and {y.shape}."
        )
    unchanged = np.array_equal(X, task.X[run]) and np.array_equal(y, task.y[run])
    if unchanged and sample_weight is None and (task.classes == 2 or y.dtype != bool):
        model = deepcopy(task.baseline()[run])  # the very model that "none" measures
    else:
        weights = None if sample_weight is None else np.asarray(sample_weight)[None]
        model = task._with_rows(run, X, y).train(sample_weight=weights)[0]
    return model.estimator if isinstance(model, Classifier) else model

"""A user's function as a mitigation."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import name_of
from fwba_jax._model import Classifier, as_rows, is_binary
from fwba_jax.mitigations._task import Mitigation, Task


@dataclass(frozen=True)
class Function(Mitigation):
    """Wraps a user's `function(train, X, y)`, which returns a classifier; `train` fits the rule."""

    function: Callable[..., Any]
    _saved_as = "Function"
    fits = 100  # unknown; too high a guess costs only more files

    @property
    def name(self) -> str:  # type: ignore[override]
        return name_of(self.function)

    def apply(self, task: Task) -> list[Any]:
        # Copies, since the other mitigations are to see the same rows.
        return [
            self.function(partial(_train, task, run), X.copy(), y.copy())
            for run, (X, y) in enumerate(zip(task.X, task.y, strict=True))
        ]


def _train(task: Task, run: int, X: Any, y: Any) -> Any:
    """The `train` that a function gets. It returns a `LinearModel`, or the fitted estimator."""
    X, y = as_rows(X), np.asarray(y)
    if X.ndim != 2 or not X.size or y.shape != (len(X),) or not is_binary(y):
        raise Mistake(
            "train takes X of shape (n, d), and y of shape (n,) that holds 0 and 1; "
            f"got {X.shape} and {y.shape}."
        )
    if np.array_equal(X, task.X[run]) and np.array_equal(y, task.y[run]):
        model = deepcopy(task.baseline()[run])  # the very model that "none" measures
    else:
        model = task._with_rows(run, X, y).baseline()[0]
    return model.estimator if isinstance(model, Classifier) else model

"""What the solvers return: predictions at chosen steps of training."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from theory._checks import NoPrediction
from theory._linear import Performance, from_confusion
from theory._mixture import Floats, Mixture

MOST_STOPS = 64  # beyond this many steps, predictions are interpolated between the slices' edges


class _Columns(NamedTuple):
    step: Any
    bias: Any
    accuracy: Any
    intercept: Any


class Trajectory(_Columns):
    """The mean bias, accuracy and intercept after each number of steps. It unpacks as those four.

    `confusion` is the table P[step, group, true, predicted]. With over two classes, `bias` and
    `intercept` have a last axis for the classes.
    """

    confusion: Any = None

    def __new__(
        cls, step: Any, bias: Any, accuracy: Any, intercept: Any, *, confusion: Any = None
    ) -> Self:
        self = super().__new__(cls, step, bias, accuracy, intercept)
        self.confusion = confusion
        return self


class Path(NamedTuple):
    """Predicted confusion tables and intercepts by training step; `why_not` marks invalid ones."""

    steps: np.ndarray
    tables: Floats
    intercepts: Floats  # by step and output
    why_not: np.ndarray

    @classmethod
    def refused(cls, mixture: Mixture, steps: Sequence[int], reason: str) -> "Path":
        shape = (len(steps), len(mixture.group_names), *[len(mixture.classes)] * 2)
        intercepts = np.full((len(steps), mixture._outputs), np.nan)
        why_not = np.full(len(steps), reason, object)
        return cls(np.array(steps), np.full(shape, np.nan), intercepts, why_not)

    def trajectory(self) -> Trajectory:
        """Convert predicted confusion tables to bias, accuracy and intercept by training step.

        Steps at which the theory fails get NaN. Raises if it fails at the last.
        """
        if reason := self.why_not[self.steps.argmax()]:
            raise NoPrediction(reason)
        tables, intercepts, refused = self.tables.copy(), self.intercepts.copy(), self.why_not != ""
        tables[refused] = intercepts[refused] = np.nan
        intercepts = intercepts[:, 0] if intercepts.shape[1] == 1 else intercepts
        return Trajectory(self.steps, *from_confusion(tables), intercepts, confusion=tables)

    def final(self) -> Performance:
        """The predicted bias, accuracy and confusion table at the last training step."""
        return from_confusion(self.trajectory().confusion[self.steps.argmax()])


def interpolate(steps: np.ndarray, known: np.ndarray, values: Floats) -> Floats:
    """Linearly interpolate `values`, given at the training steps `known`, to other `steps`."""
    columns = [np.interp(steps, known, column) for column in values.reshape(len(known), -1).T]
    return np.transpose(columns).reshape(len(steps), *values.shape[1:])

"""Predictions of the bias and accuracy of SGD, at any step of its training."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from theory._checks import Mistake, NoPrediction, check_count, check_positive
from theory._confusion import Performance, from_confusion
from theory._distribution import Gaussians, Mixture, as_mixture
from theory._dynamics import predict_paths
from theory._dynamics.discretization import Training

_ONE_PASS_FEATURES, _ONE_PASS_RATE, _ONE_PASS_STEPS = 16, 0.3, 100_000


class _TrajectoryColumns(NamedTuple):
    step: Any
    bias: Any
    accuracy: Any
    intercept: Any


class Trajectory(_TrajectoryColumns):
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


def predict_sgd(
    distribution: Gaussians | Mixture,
    n: int,
    *,
    loss: str | Callable[[Any], Any] = "logistic",
    learning_rate: float | Callable[[Any], Any] | None = None,
    alpha: float = 1e-4,
    epochs: int = 5,
    intercept_rate: float = 1.0,
    batch_size: int | None = 1,
    averaged: bool = False,
    multiclass: str = "ovr",
    save_at: Sequence[int] | None = None,
) -> Trajectory:
    """Predict the mean bias, accuracy and intercept of SGD, reshuffled each epoch, as it trains.

    A step of size r on a row of margin h does w <- (1 - r alpha) w - r loss'(h) x, with x signed by
    its class. docs/reference/theory-of-sgd.md has the equations. Related ones are those of
    Mignacco et al. (arXiv 2006.06098). The defaults are the paper's rule.

    Args:
        loss: "logistic", "hinge", "perceptron", "modified_huber", "squared_hinge", or a function
            from an array of margins to their losses.
        learning_rate: A constant, or a function from step numbers to their sizes. By default
            10,000 / (1,000 + t).
        intercept_rate: A factor on the intercept's step.
        batch_size: Rows whose gradients are averaged in a step; None takes them all.
        averaged: Report the mean of the weights over the second half of the steps so far.
        multiclass: With over two classes, "ovr" for one against the rest, or "softmax".
        save_at: The numbers of steps to report; by default the end of each epoch. Where theory does
            not hold at an earlier one, its values are NaN.

    Raises:
        NoPrediction: if theory does not hold at the last step.

    >>> from theory import synthetic
    >>> path = predict_sgd(synthetic(weak=256), n=1000)
    >>> path.step.tolist(), path.bias.round(2).tolist()
    ([1000, 2000, 3000, 4000, 5000], [0.17, 0.13, 0.1, 0.08, 0.06])
    """
    check_count("n", n, least=1)
    check_count("epochs", epochs, least=1, most=10**6)
    check_positive("alpha", alpha, or_zero=True)
    check_positive("intercept_rate", intercept_rate, or_zero=True)
    schedule = _papers_schedule if learning_rate is None else learning_rate
    if not callable(schedule):
        check_positive("learning_rate", schedule)
    batch_size = n if batch_size is None else batch_size
    check_count("batch_size", batch_size, least=1)
    softmax = multiclass == "softmax"
    if multiclass != "ovr" and not (softmax and loss == "logistic"):
        raise Mistake(
            'multiclass must be "ovr", or "softmax" with the logistic loss; got '
            f"{multiclass!r} with {loss!r}."
        )
    training = Training(
        n, epochs, loss, schedule, alpha, intercept_rate, min(batch_size, n), averaged, softmax
    )
    ends = range(training.epoch_steps, training.steps + 1, training.epoch_steps)
    steps = ends if save_at is None else np.ravel(save_at).tolist()
    if not steps:
        raise Mistake("save_at is empty; give at least one number of steps.")
    for step in steps:
        check_count("A step to save at", step, most=training.steps)
    mixture = as_mixture(distribution)
    tables, intercepts, why_not = predict_paths([mixture], training, steps)[mixture]
    if reason := why_not[np.argmax(steps)]:
        raise NoPrediction(reason)
    intercepts = intercepts[:, 0] if mixture._outputs == 1 else intercepts
    return Trajectory(np.array(steps), *from_confusion(tables), intercepts, confusion=tables)


def predict_one_pass(
    distribution: Gaussians | Mixture, n: int, *, learning_rate: float = 0.01
) -> Performance:
    """`predict_sgd` for one pass at a constant step with no penalty, after each of 0 to `n` points.

    Raises:
        NoPrediction: as `predict_sgd` does; and with under 16 features, a step over 0.3 or over
            100,000 steps.

    >>> from theory import synthetic
    >>> path = predict_one_pass(synthetic(weak=256), n=1000, learning_rate=0.01)
    >>> print(f"{path.bias[-1]:.2f}")
    0.17
    """
    check_count("n", n, least=1)
    check_positive("learning_rate", learning_rate)
    few = as_mixture(distribution).features < _ONE_PASS_FEATURES
    if few or learning_rate > _ONE_PASS_RATE or n > _ONE_PASS_STEPS:
        raise NoPrediction(
            f"The one-pass prediction needs at least {_ONE_PASS_FEATURES} features, a step of at "
            f"most {_ONE_PASS_RATE} and n of at most {_ONE_PASS_STEPS:,}. See predict_sgd."
        )
    path = predict_sgd(
        distribution, n, learning_rate=learning_rate, alpha=0, epochs=1, save_at=range(n + 1)
    )
    return from_confusion(path.confusion)


def _papers_schedule(t: Any) -> Any:
    return 1e4 / (1000 + t)

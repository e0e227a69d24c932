"""How a model is trained, and the division of its steps into slices that a solver takes as one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from theory._checks import Mistake
from theory._distribution import Floats

Schedule = float | Callable[[NDArray[np.int64]], Any]
# From the step's number, the weights, their gradient and its own state (at first None) to the next
# weights and state. The axes are block, output and sample; the last block is the intercept.
Optimizer = Callable[[int, Any, Any, Any], tuple[Any, Any]]

_MOST_SAMPLES = 2048  # of the schedule, in one slice


class Training(NamedTuple):
    """Gradient descent from zero on `n` rows, reshuffled each epoch."""

    n: int
    epochs: int
    loss: Any  # a name, or a function of the margin
    schedule: Schedule
    alpha: float
    intercept_rate: float
    batch_size: int = 1  # at most n
    averaged: bool = False
    softmax: bool = False
    optimizer: Optimizer | None = None  # it applies the schedule and intercept_rate itself

    @property
    def epoch_steps(self) -> int:
        return -(-self.n // self.batch_size)

    @property
    def steps(self) -> int:
        return self.epochs * self.epoch_steps

    def rows_before(self, steps: NDArray[np.int64]) -> NDArray[np.int64]:
        """How many training rows have been used, with repeats, after each number of steps."""
        epochs, within = np.divmod(steps, self.epoch_steps)
        return epochs * self.n + within * self.batch_size


class Slices(NamedTuple):
    """Training steps split into intervals, called slices, that the solver takes in one go.

    Slice s runs from `edges[s]` steps to `edges[s + 1]`, and never crosses an epoch.
    """

    edges: NDArray[np.int64]
    sizes: Floats
    rates: Floats  # the mean step
    squares: Floats  # the mean squared step


def cut(training: Training, per_epoch: int, stops: Sequence[int] = ()) -> Slices:
    """Split each epoch into about `per_epoch` intervals of steps, and also at the steps `stops`.

    The first intervals are the shortest, since the weights then change fastest.
    """
    n, epochs, schedule = training.epoch_steps, training.epochs, training.schedule
    edges = [0]
    while edges[-1] < n:
        edges.append(min(n, edges[-1] + max(1, round(min(3 * edges[-1], n) / per_epoch))))
    later = np.unique(np.linspace(0, n, per_epoch + 1)[1:].round().astype(int))
    all_edges = np.concatenate([edges, *(epoch * n + later for epoch in range(1, epochs))])
    all_edges = np.union1d(all_edges, np.asarray(stops, np.int64))
    if training.n % training.batch_size:  # a short last batch is noisier than the others
        all_edges = np.union1d(all_edges, np.arange(1, epochs + 1) * n - 1)
    slices = _with_rates(all_edges, schedule)
    if slices.squares[-1] < 1.04 * slices.rates[-1] ** 2:
        return slices
    # The step still changes a lot at the very end, which is where it counts most.
    halves = all_edges[-1] - 2 ** np.arange(int(slices.sizes[-1] - 1).bit_length())
    return _with_rates(np.union1d(all_edges, halves), schedule)


def _with_rates(edges: NDArray[np.int64], schedule: Schedule) -> Slices:
    sizes = np.diff(edges)
    # Long slices are sampled at multiples of the golden ratio, which no periodic schedule aliases.
    spread = np.arange(_MOST_SAMPLES) * 0.6180339887498949 % 1
    samples = [
        first + (np.arange(size) if size <= _MOST_SAMPLES else (spread * size).astype(int))
        for first, size in zip(edges, sizes, strict=False)
    ]
    steps, counts = np.concatenate(samples), np.array([*map(len, samples)])
    given = schedule(steps) if callable(schedule) else schedule
    rates = np.broadcast_to(np.asarray(given, float), steps.shape)
    if not (np.isfinite(rates) & (rates >= 0)).all():
        raise Mistake("learning_rate must give steps that are finite and 0 or more.")
    means = (np.add.reduceat(rates**power, counts.cumsum() - counts) / counts for power in (1, 2))
    return Slices(edges, sizes.astype(float), *means)

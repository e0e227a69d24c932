"""How a model is trained, how finely the equations follow that training, and what it costs.

The solver takes the training steps in intervals, called slices, and averages over samples of rows,
runs and weights. A `Resolution` fixes the slices and the sizes of the samples.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from theory._checks import SKIPPED, Mistake, NoPrediction
from theory._distribution import Blocks
from theory._numerics import Floats

Steps = NDArray[np.int64]
# From the step's number, the weights, their gradient and its own state (at first None) to the next
# weights and state. The axes are block, output and sample; the last block is the intercept.
Optimizer = Callable[[int, Any, Any, Any], tuple[Any, Any]]

MOST_SLICES = 1024
_MOST_RATES = 2048  # at which the schedule is evaluated in one slice
_COHORTS_A_SLICE = 8
_QUICK_SECONDS, _REFINING_SECONDS, _MOST_SECONDS, _MOST_BYTES = 2, 15, 60, 8e8
_BATCH_BYTES = 1e8


class Training(NamedTuple):
    """Gradient descent from zero on `n` rows, reshuffled each epoch."""

    n: int
    epochs: int
    loss: Any  # a name, or a function of the margin
    schedule: float | Callable[[Steps], Any]
    alpha: float
    intercept_rate: float
    batch_size: int = 1  # at most n
    averaged: bool = False
    softmax: bool = False
    optimizer: Optimizer | None = None  # it applies the schedule and intercept_rate itself
    commutes_with_rotations: bool = True
    slope: Callable[[Floats], Any] | None = None  # the loss's derivative, if it is known

    @property
    def epoch_steps(self) -> int:
        return -(-self.n // self.batch_size)

    @property
    def steps(self) -> int:
        return self.epochs * self.epoch_steps

    @property
    def is_plain_sgd(self) -> bool:
        return self.batch_size == 1 and not self.optimizer

    def rates(self, steps: Steps) -> Floats:
        """Evaluate the learning rate at each of `steps`."""
        rates = evaluate_schedule(self.schedule, steps)
        if not (np.isfinite(rates) & (rates >= 0)).all():
            raise Mistake("learning_rate must give steps that are finite and 0 or more.")
        return rates


def evaluate_schedule(schedule: Any, steps: Steps, *vectorizers: Callable[[Any], Any]) -> Floats:
    """Evaluate a learning rate, which is a number or a function, at each of `steps`.

    A function that takes one step number at a time, as some of optax's do, goes through the first
    of the `vectorizers` that works, or else through a loop.
    """
    if not callable(schedule):
        return np.full(len(steps), schedule, float)
    # Such a function could mistake a short array for one with an entry for each of its pieces.
    padded = np.resize(steps, max(len(steps), _MOST_RATES))
    for function in (schedule, *(vectorize(schedule) for vectorize in vectorizers)):
        with suppress(TypeError, ValueError):
            return np.full(len(padded), function(padded), float)[: len(steps)]
    return np.array([schedule(step) for step in steps], float)


class Slices(NamedTuple):
    """Slice s runs from `edges[s]` steps to `edges[s + 1]`, and never crosses an epoch."""

    edges: Steps
    sizes: Floats
    rates: Floats  # the mean learning rate
    squares: Floats  # the mean squared learning rate


def _cut_into_slices(training: Training, per_epoch: int, stops: Steps) -> Slices:
    """Cut each epoch into about `per_epoch` slices, and also at the steps `stops`.

    The first slices are the shortest, since the weights then change fastest.
    """
    n, epochs = training.epoch_steps, training.epochs
    first = [0]
    while first[-1] < n:
        first.append(min(n, first[-1] + max(1, round(min(3 * first[-1], n) / per_epoch))))
    later = np.arange(1, epochs)[:, None] * n + np.linspace(0, n, per_epoch + 1).round()
    edges = np.union1d([*first, *stops], later).astype(np.int64)
    if training.n % training.batch_size:  # a short last batch is noisier than the others
        edges = np.union1d(edges, np.arange(1, epochs + 1) * n - 1)
    slices = _average_rates(edges, training)
    if slices.squares[-1] < 1.04 * slices.rates[-1] ** 2:
        return slices
    # The learning rate still changes a lot at the very end, which is where it counts most.
    halves = edges[-1] - 2 ** np.arange(int(slices.sizes[-1] - 1).bit_length())
    return _average_rates(np.union1d(edges, halves), training)


def _average_rates(edges: Steps, training: Training) -> Slices:
    sizes = np.diff(edges)
    # Long slices are sampled at multiples of the golden ratio, which no periodic schedule aliases.
    spread = np.arange(_MOST_RATES) * 0.6180339887498949 % 1
    samples = [
        first + (np.arange(size) if size <= _MOST_RATES else (spread * size).astype(int))
        for first, size in zip(edges, sizes, strict=False)
    ]
    rates, counts = training.rates(np.concatenate(samples)), np.minimum(sizes, _MOST_RATES)
    means = (np.add.reduceat(rates**power, counts.cumsum() - counts) / counts for power in (1, 2))
    return Slices(edges, sizes.astype(float), *means)


class Cohorts(NamedTuple):
    """The division of the sampled rows into cohorts, whose members are always visited together.

    Slice s visits the cohorts at places `starts[s]` to `stops[s]` of its epoch's order.
    """

    starts: np.ndarray
    stops: np.ndarray
    total: int
    usual: int  # the number in a slice of the usual size
    size: int  # the rows of each component in a cohort


def _assign_cohorts(training: Training, slices: Slices, per_epoch: int, rows: int) -> Cohorts:
    """Give each slice cohorts in proportion to its length; the usual slice gets `rows` in all."""
    full, short = divmod(training.n, training.batch_size)
    ratio = short / training.batch_size * min(1, per_epoch / full)
    usual = 1 if full == 1 and not short else _COHORTS_A_SLICE
    # Each row of a short batch moves the weights more, so their share must come out nearly right.
    if short and full <= per_epoch:
        usual = max(usual, int(6 / 7 / ratio))
        while abs(round(usual * ratio) - usual * ratio) > usual * ratio / 6:
            usual += 1
    in_full = usual * min(full, per_epoch)
    total, first = in_full + round(usual * ratio), slices.edges[:-1] % training.epoch_steps
    last = first + slices.sizes
    starts, stops = (np.round(at / full * in_full).astype(int) for at in (first, last))
    stops[last == training.epoch_steps] = total
    return Cohorts(starts, stops, total, usual, max(16, rows // usual))


class Resolution(NamedTuple):
    """The time grid and the sizes of the samples, with what they cost for one distribution."""

    level: int  # from 0, the coarsest; it is also the seed of the samples
    slices: Slices
    cohorts: Cohorts
    runs: int
    pairs: int  # of sampled weights, in each block
    seconds: float
    memory: float  # in bytes
    at_once: int  # distributions to solve together


def choose_resolutions(
    blocks: Blocks, outputs: int, training: Training, stops: Steps, *, slow: bool
) -> list[Resolution]:
    """Choose two to four ever finer resolutions, or raise `NoPrediction` if two cost too much."""
    if (training.steps if training.optimizer else training.epochs) > MOST_SLICES:
        raise NoPrediction(
            f"The theory covers up to {MOST_SLICES:,} epochs; or with an optimizer or L1 penalty, "
            f"whose every step it must take, {MOST_SLICES:,} steps. This has {training.steps:,} "
            f"steps in {training.epochs:,} epochs."
        )
    seconds, chosen = 0.0, []
    for level in range(4):
        finer = _resolve_at(level, blocks, outputs, training, stops)
        seconds += finer.seconds
        if level >= 2 and (seconds > _REFINING_SECONDS or finer.memory > _MOST_BYTES):
            break
        if seconds > _MOST_SECONDS or finer.memory > _MOST_BYTES:
            raise NoPrediction(
                "The theory would take minutes or gigabytes here. Its cost grows with the square "
                "of the classes, of the epochs, and with an optimizer or L1 penalty of the steps; "
                "and with the number of different blocks of features."
            )
        if level == 1 and seconds > _QUICK_SECONDS and not slow:
            raise NoPrediction(SKIPPED)
        chosen.append(finer)
    return chosen


def _resolve_at(
    level: int, blocks: Blocks, outputs: int, training: Training, stops: Steps
) -> Resolution:
    """Build the resolution of one level, and estimate its cost from the sizes of its arrays."""
    (count, components), epochs = blocks.means.shape, training.epochs
    per_epoch = training.epoch_steps if training.optimizer else max(4, 12 // epochs) << level
    slices = _cut_into_slices(
        training, per_epoch, np.append(stops, stops // 2) if training.averaged else stops
    )
    # A slice of many steps weighs more than a single step does, and so needs more rows.
    implicit = slices.sizes.max() > 1
    rows = ((6144, 12288, 16384, 24576) if implicit else (1024, 4096, 8192, 16384))[level]
    rows = max(rows // components, 384 << min(level, 1))
    cohorts = _assign_cohorts(training, slices, per_epoch, rows)
    runs, pairs = (192, 384, 512, 768)[level], max(768, training.steps * outputs + 128)

    width, visits, unknowns = len(slices.sizes) * outputs, epochs * outputs, count * outputs
    scores = components * cohorts.usual * cohorts.size * outputs
    factors = components * visits**2
    histories = (2 * count + components) * width * runs
    if training.optimizer:
        histories += count * width * (pairs + width)
    else:
        histories += 2 * len(np.unique(blocks.variances, axis=0)) * width**2
    nanoseconds = 9e5 + scores * (30 + epochs) + 0.3 * implicit * unknowns**2 * (unknowns + runs)
    nanoseconds += (histories + factors * cohorts.usual) * (0.6 + outputs / 10)
    entries = histories + cohorts.total * (factors + components * visits * cohorts.size)
    entries += training.averaged * components * width**2 / 2 + 6 * unknowns**2
    seconds = len(slices.sizes) * nanoseconds / 1e9
    # More at once would overflow the caches, as one distribution's sampled weights already do.
    at_once = 1 if training.optimizer else int(np.clip(_BATCH_BYTES / 8 / entries, 1, 16))
    return Resolution(level, slices, cohorts, runs, pairs, seconds, 8 * entries, at_once)

"""How finely the equations are solved, and what that costs."""

from typing import NamedTuple

import numpy as np

from theory._checks import NoPrediction
from theory._dynamics.rows import Cohorts
from theory._dynamics.training import Slices, Training, cut
from theory._mixture import Blocks, Mixture

MOST_SLICES = 1024
SKIPPED = "Skipped, since the prediction takes over about two seconds; slow=True asks for it."
_QUICK_SECONDS, _REFINING_SECONDS, _MOST_SECONDS, _MOST_BYTES = 2, 15, 60, 8e8
_TOO_LARGE = (
    "The theory would take minutes or gigabytes here. Its cost grows with the square of the "
    "classes, of the epochs, and with an optimizer or L1 penalty of the steps; and with the number "
    "of different blocks of features."
)


class Resolution(NamedTuple):
    """How finely the equations of SGD are solved: the time grid, and the sizes of the samples."""

    slices: Slices
    cohorts: Cohorts
    rows: int  # of each component, in each slice
    runs: int
    pairs: int  # of sampled weights, in each block
    seed: int


def affordable(
    mixture: Mixture, training: Training, stops: np.ndarray, *, slow: bool
) -> list[Resolution]:
    """Choose two to four ever finer time grids and sample sizes for solving SGD's equations.

    Raises `NoPrediction` if even two would take too much time or memory.
    """
    if (training.steps if training.optimizer else training.epochs) > MOST_SLICES:
        raise NoPrediction(
            f"The theory covers up to {MOST_SLICES:,} epochs; or with an optimizer or L1 penalty, "
            f"whose every step it must take, {MOST_SLICES:,} steps. This has {training.steps:,} "
            f"steps in {training.epochs:,} epochs."
        )
    blocks, seconds, levels = Blocks.of(mixture), 0.0, []
    for level in range(4):
        finer = _at_level(mixture, training, stops, level)
        more, memory = _cost(blocks, training, mixture._outputs, finer)
        seconds += more
        if level >= 2 and (seconds > _REFINING_SECONDS or memory > _MOST_BYTES):
            break
        if seconds > _MOST_SECONDS or memory > _MOST_BYTES:
            raise NoPrediction(_TOO_LARGE)
        if level == 1 and seconds > _QUICK_SECONDS and not slow:
            raise NoPrediction(SKIPPED)
        levels.append(finer)
    return levels


def _at_level(mixture: Mixture, training: Training, stops: np.ndarray, level: int) -> Resolution:
    """Choose the time grid and sample sizes to solve SGD's equations; higher `level` is finer."""
    per_epoch = (
        training.epoch_steps if training.optimizer else max(4, 12 // training.epochs) << level
    )
    slices = cut(training, per_epoch, [*stops, *stops // 2] if training.averaged else [*stops])
    # A slice of many steps weighs more than a single step does, and so needs more rows.
    total = (1024, 4096, 8192, 16384) if slices.sizes.max() == 1 else (6144, 12288, 16384, 24576)
    rows = max(total[level] // len(mixture.shares), 384 << min(level, 1))
    pairs = max(768, training.steps * mixture._outputs + 128)
    runs = (192, 384, 512, 768)[level]
    return Resolution(slices, Cohorts.of(training, slices, 8, per_epoch), rows, runs, pairs, level)


def _cost(
    blocks: Blocks, training: Training, outputs: int, level: Resolution
) -> tuple[float, float]:
    """Estimate the seconds and bytes needed to solve SGD's equations at the resolution `level`."""
    (count, components), slices = blocks.means.shape, len(level.slices.sizes)
    width, visits = slices * outputs, training.epochs * outputs
    size = max(16, level.rows // level.cohorts.usual)
    scores = components * level.cohorts.usual * size * outputs
    factors = components * visits**2
    runs = (2 * count + components) * width * level.runs
    if training.optimizer:
        weights = count * width * (level.pairs + width)
    else:
        weights = 2 * len(np.unique(blocks.variances, axis=0)) * width**2
    implicit = (
        (count * outputs) ** 2 * (count * outputs + level.runs) * (level.slices.sizes.max() > 1)
    )
    histories = (runs + weights + factors * level.cohorts.usual) * (0.6 + outputs / 10)
    nanoseconds = 9e5 + scores * (30 + training.epochs) + histories + 0.3 * implicit
    stored = level.cohorts.total * (factors + components * visits * size)
    stored += training.averaged * components * width**2 / 2
    return slices * nanoseconds / 1e9, 8.0 * (runs + weights + stored + 6 * (count * outputs) ** 2)

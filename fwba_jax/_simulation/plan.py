"""Plan a sweep: group its settings by shared data, and choose how many runs to do at a time."""

from collections.abc import Mapping

from fwba_jax._inputs.checks import COPIES, Mistake, capacity, check_fits
from fwba_jax._jax.device import on_cpu
from fwba_jax._simulation.cell import Cell
from fwba_jax._simulation.family import Family
from fwba_jax._simulation.grouping import Nest, group
from fwba_jax._training.trainers import trainer_of
from fwba_jax.distributions._base import Distribution

# Rough CPU nanoseconds to draw one entry of a sample. Costs only size batches: retune them freely.
_DRAW, _DRAW_IN_PYTHON = 2.5, 20.0
_CALL_NANOSECONDS, _CHUNK_NANOSECONDS = 2e8, 4e8
_CPU_BYTES, _ACCELERATOR_BYTES = 3e8, 4e9
_MOST_CLASSES = 200  # the cost of measuring a run grows as their cube


def plan(cells: Mapping[int, Cell], *, weights: bool = False) -> list[Family]:
    """Group a sweep's cells (combinations of settings), by index, into families that share data.

    A family has `cells`; `run(seed, runs)`, which gives `simulate`'s measures for each cell and
    run; `chunk`, a good number of runs to ask for at once; and `memory`, the bytes that they need.
    What cannot fit in memory is refused here.
    """
    return [_family(*found, weights) for found in group(cells, may_reduce=not weights)]


def _family(nest: Nest, reduced: bool, weights: bool) -> Family:
    cells = {index: cell for sample in nest for index, cell in sample.cells.items()}
    source, n, widest = nest[0].source, nest[0].n, next(iter(cells.values()))._source
    if (classes := len(source.labels)) > _MOST_CLASSES:
        raise Mistake(f"A simulation takes up to {_MOST_CLASSES} classes; got {classes:,}.")
    sample = source.dtype.itemsize * n * source.features
    each, nanoseconds = _bytes_a_run(source, n, list(cells.values()), sample), _nanoseconds(nest)
    # An accelerator wants all the runs that fit. A CPU wants calls just long enough to hide the
    # hand-over between threads, which takes milliseconds.
    fitting = min(_CALL_NANOSECONDS / nanoseconds, _CPU_BYTES / each)
    batch = _power_of_two(min(fitting if on_cpu() else _ACCELERATOR_BYTES / each, 1024))
    chunk = _power_of_two(min(_CHUNK_NANOSECONDS / nanoseconds, 2**15 / len(cells)))

    extra = max(trainer_of(cell.rule).extra_bytes(n) for cell in cells.values())
    memory = batch * each + 2 * sample + extra
    if memory > capacity():
        remedy = "Use a smaller n, or fewer features or epochs."
        if not reduced and source.reduced(n):
            remedy += " Without L1, Adam, pruning, scaling or weights, any feature count fits."
        what = f"Training on n={n:,} rows of {widest.features:,} features"
        check_fits(memory, what, remedy)
    return Family(cells, source, reduced, weights, batch, max(batch, chunk), memory)


def _bytes_a_run(source: Distribution, n: int, cells: list[Cell], sample: int) -> float:
    """Estimate the bytes that one training run needs, if its training set takes `sample` bytes."""
    drawn_inside = source.recipe and all(
        trainer_of(cell.rule).draws_inside and not cell.mitigation._changes_the_model
        for cell in cells
    )
    copies, outputs = COPIES if not drawn_inside else 0 if on_cpu() else 2, _outputs(source)
    models = len(cells) if outputs == 1 else len({cell._training for cell in cells})
    needed = copies * sample + source.features * (64 + 16 * models) * outputs + 40 * n
    if outputs == 1:
        return needed
    tables = 16 * len(source.group_names) * outputs**2 * (models + outputs)
    fits_of_mitigations = 0 if drawn_inside else 600 * outputs * (source.features + n)
    return needed + tables + fits_of_mitigations


def _nanoseconds(nest: Nest) -> float:
    """Estimate the CPU time to draw data, train and evaluate once, for all settings in `nest`."""
    source, n, outputs = nest[0].source, nest[0].n, _outputs(nest[0].source)
    rows = n if source.exact else n + source.test_size(n)
    drawing = rows * source.features * (_DRAW if source.recipe else _DRAW_IN_PYTHON)
    training_a_row = sum(
        _cost(cell, nested=len(nest) > 1) * (sample.source.features + 100)
        for sample in nest
        for cell in sample.trainings()
    )
    measuring = 200 * outputs**3 if outputs > 3 else 0
    return drawing + n * outputs * training_a_row + measuring


def _outputs(source: Distribution) -> int:
    return len(source.labels) if len(source.labels) > 2 else 1


def _cost(cell: Cell, *, nested: bool) -> float:
    trainer, fits = trainer_of(cell.rule), cell.mitigation.fits
    cost = trainer.cost(nested=nested and not cell.mitigation._changes_the_model) * fits
    # Many quick fits of one sample find it in the cache.
    return cost / 4 if fits >= 20 and trainer.draws_inside else cost


def _power_of_two(most: float) -> int:
    return 1 << max(0, int(most).bit_length() - 1)

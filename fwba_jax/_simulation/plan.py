"""Plan a sweep: which cells share a draw, which are reduced, and how many runs go at a time.

A reduced sample has other random numbers, so its saved runs are reused only if it is reduced
again. The constants and costs that decide a reduction must therefore stay as they are.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

from fwba_jax._inputs.checks import COPIES, Mistake, capacity, check_fits
from fwba_jax._jax.device import on_cpu
from fwba_jax._simulation.cell import Cell
from fwba_jax._simulation.family import Family
from fwba_jax.distributions._base import Distribution

# These decide reductions: the widths that share a draw, and the CPU nanoseconds to draw an entry.
_MOST_WIDTHS, _DRAW = 32, 2.5
# These only size the batches, and may be tuned freely.
_DRAW_IN_PYTHON = 20.0
_CALL_NANOSECONDS, _CHUNK_NANOSECONDS = 2e8, 4e8
_CPU_BYTES, _ACCELERATOR_BYTES = 3e8, 4e9
_MOST_CLASSES = 200  # the cost of measuring a run grows as their cube


class SameSample(NamedTuple):
    """Cells that share a distribution and a training size, and so one training set."""

    source: Distribution
    n: int
    cells: dict[int, Cell]

    def cost(self, *, nested: bool) -> float:
        """Estimate the CPU nanoseconds, for each entry of X, to train all the cells' models.

        Cells that differ only in the step, class or group that they measure share a model.
        """
        along = {cell.rule: cell for cell in self.cells.values() if cell.step is not None}
        at_end = {
            index if cell._place == (None, None) else cell._training: cell
            for index, cell in self.cells.items()
            if cell.step is None
        }
        return sum(
            cell.rule.cost(nested=nested and not cell.mitigation._changes_the_model)
            * cell.mitigation.fits
            for cell in (*along.values(), *at_end.values())
        )


# Samples that are all cut from the first columns of the first, which is the widest.
Nest = list[SameSample]


def plan(cells: Mapping[int, Cell], *, weights: bool = False) -> list[Family]:
    """Group a sweep's cells (combinations of settings), by index, into families that share data.

    A family has `cells`; `run(seed, runs)`, which gives `simulate`'s measures for each cell and
    run; `chunk`, a good number of runs to ask for at once; and `memory`, the bytes that they need.
    What cannot fit in memory is refused here.
    """
    samples: dict[Hashable, SameSample] = {}
    for index, cell in cells.items():
        key = cell._source, cell.n
        samples.setdefault(key, SameSample(*key, {})).cells[index] = cell
    families = []
    for nest in _nests(samples.values()):
        while nest and not weights and (reduced := _reduction(nest)):
            families.append(_family([nest.pop(0)._replace(source=reduced)], True, weights))
        if nest:
            families.append(_family(nest, False, weights))
    return families


def _nests(samples: Iterable[SameSample]) -> list[Nest]:
    """Group training sets so that each is the first columns of its group's widest one.

    One draw then serves a whole group. They are packed by first-fit decreasing, on their widths.
    """
    nests: list[Nest] = []
    homes: dict[Hashable, list[tuple[Nest, int]]] = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: -sample.source.features):
        prefixes = sample.source.prefixes()
        candidates = homes[sample.n, prefixes[-1][0]]
        while candidates and len(candidates[0][0]) == _MOST_WIDTHS:
            candidates.pop(0)
        for nest, widest in candidates:
            if len(nest) < _MOST_WIDTHS and prefixes[-1][1] <= widest:
                nest.append(sample)
                break
        else:
            nests.append([sample])
            for key, widest in prefixes:
                homes[sample.n, key].append((nests[-1], widest))
    return nests


def _reduction(nest: Nest) -> Distribution | None:
    """Return an equivalent distribution with fewer features for `nest`'s widest training set.

    None unless its learning rules and mitigations commute with rotations, and the work is halved.
    """
    widest, nested = nest[0], len(nest) > 1
    methods = (each for cell in widest.cells.values() for each in (cell.rule, cell.mitigation))
    reduced, features = widest.source.reduced(widest.n), widest.source.features
    if reduced is None or not all(method.commutes_with_rotations for method in methods):
        return None
    in_nest = _DRAW * (features - (nest[1].source.features if nested else 0))
    in_nest += features * widest.cost(nested=nested)
    alone = (_DRAW + widest.cost(nested=False)) * reduced.features
    return reduced if 2 * alone < in_nest else None


def _family(nest: Nest, reduced: bool, weights: bool) -> Family:
    """Size the batches of a nest's cells, or refuse them if one run does not fit in memory."""
    cells = {index: cell for sample in nest for index, cell in sample.cells.items()}
    source, n, _ = nest[0]
    if (classes := len(source.labels)) > _MOST_CLASSES:
        raise Mistake(f"A simulation takes up to {_MOST_CLASSES} classes; got {classes:,}.")
    outputs = classes if classes > 2 else 1
    each, nanoseconds = _bytes_a_run(nest, cells.values(), outputs), _nanoseconds(nest, outputs)
    # An accelerator wants all the runs that fit. A CPU wants calls just long enough to hide the
    # hand-over between threads, which takes milliseconds.
    fitting = min(_CALL_NANOSECONDS / nanoseconds, _CPU_BYTES / each)
    batch = _power_of_two(min(fitting if on_cpu() else _ACCELERATOR_BYTES / each, 1024))
    chunk = _power_of_two(min(_CHUNK_NANOSECONDS / nanoseconds, 2**15 / len(cells)))

    memory = batch * each + max(cell.rule.working_bytes(n) for cell in cells.values())
    if memory > capacity():
        remedy = "Use a smaller n, or fewer features or epochs."
        if not reduced and source.reduced(n):
            remedy += " Without L1, Adam, pruning, scaling or weights, any feature count fits."
        features = next(iter(cells.values()))._source.features
        check_fits(memory, f"Training on n={n:,} rows of {features:,} features", remedy)
    return Family(cells, source, reduced, weights, batch, max(batch, chunk), memory)


def _bytes_a_run(nest: Nest, cells: Collection[Cell], outputs: int) -> float:
    """Bound the bytes of one run: a few copies of its rows, scores, weights and tables."""
    source, n, _ = nest[0]
    rows = n * (source.dtype.itemsize * source.features + 32 * outputs)
    models, table = len({cell._training for cell in cells}), len(source.group_names) * outputs**2
    # Rows that are drawn inside the compiled loop are never padded, scaled or converted.
    inside = source.recipe and all(
        cell.rule._draws_inside and not cell.mitigation._changes_the_model for cell in cells
    )
    held = rows + 16 * models * (outputs * source.features + table)
    return (2 if inside else COPIES) * held + 16 * outputs * table


def _nanoseconds(nest: Nest, outputs: int) -> float:
    """Estimate the CPU time of one run: to draw its rows, train every cell, and measure them."""
    source, n = nest[0].source.noiseless, nest[0].n
    rows = n if source.exact else n + source.test_size(n)
    drawing = rows * source.features * (_DRAW if source.recipe else _DRAW_IN_PYTHON)
    a_row = sum(each.cost(nested=len(nest) > 1) * (each.source.features + 100) for each in nest)
    return drawing + n * outputs * a_row + 200 * outputs**3


def _power_of_two(most: float) -> int:
    return 1 << max(0, int(most).bit_length() - 1)

"""Decide which cells share a draw, which are reduced, and how their runs are cut into chunks."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from fwba_jax._engine.device import on_cpu
from fwba_jax._engine.memory import COPIES, check_fits
from fwba_jax._engine.sampling import reduced_width
from fwba_jax._engine.training import path
from fwba_jax._family import Cell, Family
from fwba_jax._mitigations import MITIGATIONS
from fwba_jax.rules import SVM, Descent
from theory import Gaussians

# Rough CPU costs in nanoseconds per entry of the sample. They steer speed, never correctness.
_DRAW, _EPOCH_IN_LOCKSTEP, _EPOCH_ALONE, _SOLVE = 2.5, 0.13, 0.6, 50.0
_CALL_NANOSECONDS, _CHUNK_NANOSECONDS = 2e8, 1.5e9
_CPU_BYTES, _ACCELERATOR_BYTES = 3e8, 4e9
_MAX_LANES = 32

Site = dict[int, Cell]  # cells of one distribution and n: they must see the very same samples


def plan(cells: Mapping[int, Cell], *, weights: bool = False) -> list[Family]:
    """Families that hold each cell once. Weights are only meaningful without the reduction."""
    sites: dict[tuple[Gaussians, int], Site] = defaultdict(dict)
    for index, cell in cells.items():
        sites[cell.distribution, cell.n][index] = cell

    nests: list[list[Site]] = []
    for site in sorted(sites.values(), key=lambda site: -_features(site)):
        for nest in nests:
            if len(nest) < _MAX_LANES and _is_prefix(_first(site), _first(nest[0])):
                nest.append(site)
                break
        else:
            nests.append([site])

    families = []
    for nest in nests:
        while nest and not weights and _worth_reducing(nest):
            families.append(Family(nest.pop(0), reduced=True))
        if nest:
            families.append(Family({index: cell for site in nest for index, cell in site.items()}))
    return [replace(family, batch=_batch_size(family)) for family in families]


def chunk_size(family: Family) -> int:
    """Runs to save at a time: whole batches, about a second's worth, at most 32,768 rows."""
    runs = min(_CHUNK_NANOSECONDS / _nanoseconds(family), 2**15 / len(family.cells))
    return max(family.batch, _power_of_two(runs))


def working_bytes(family: Family) -> float:
    """An upper estimate of the memory that one worker needs for the family."""
    cells, n = family.cells.values(), family.widest.n
    rules = [cell.rule for cell in cells]
    rates = max(
        12 * rule.epochs * n / (rule.batch_size or n) if isinstance(rule, Descent) else 0
        for rule in rules
    )
    kernel = 8 * n**2 if any(isinstance(rule, SVM) for rule in rules) else 0
    return family.batch * _bytes_per_run(family) + 2 * family.sample_bytes + rates + kernel


def check_memory(family: Family) -> None:
    cell = family.widest
    remedy = "Use a smaller n, or fewer features or epochs."
    if not family.reduced and reduced_width(cell.distribution, cell.n) < family.width(cell):
        remedy += " Without L1, Adam, pruning, scaling or weights, any feature count fits."
    what = f"Training on n={cell.n:,} rows of {cell.distribution.features:,} features"
    check_fits(working_bytes(family), what, remedy)


def _batch_size(family: Family) -> int:
    """An accelerator wants all the runs that fit. A CPU wants calls just long enough to hide the
    hand-over between threads, which takes milliseconds."""
    if not on_cpu():
        return _power_of_two(min(_ACCELERATOR_BYTES / _bytes_per_run(family), 1024))
    runs = _CALL_NANOSECONDS / _nanoseconds(family)
    return _power_of_two(min(runs, _CPU_BYTES / _bytes_per_run(family), 1024))


def _power_of_two(most: float) -> int:
    return 1 << max(0, int(most).bit_length() - 1)


def _bytes_per_run(family: Family) -> float:
    copies = COPIES if not family.streams else 0 if on_cpu() else 2
    weights = family.width(family.widest) * (64 + 16 * len(family.cells))
    return copies * family.sample_bytes + weights + 40 * family.widest.n


def _nanoseconds(family: Family) -> float:
    cells = family.cells.values()
    shared = len({family.width(cell) for cell in cells}) > 1
    training = sum(_cost(cell, shared=shared) * (family.width(cell) + 100) for cell in cells)
    return family.widest.n * (_DRAW * family.width(family.widest) + training)


def _first(site: Site) -> Cell:
    return next(iter(site.values()))


def _features(site: Site) -> int:
    return _first(site).distribution.features


def _is_prefix(cell: Cell, of: Cell) -> bool:
    *whole, last = cell.distribution.groups
    groups = of.distribution.groups[: len(whole) + 1]
    widened = replace(last, count=max(last.count, groups[-1].count))
    alike = cell.n == of.n and cell.distribution.prior == of.distribution.prior
    return alike and list(groups) == [*whole, widened]


def _cost(cell: Cell, *, shared: bool) -> float:
    alone = cell.rule.epochs * _EPOCH_ALONE if isinstance(cell.rule, Descent) else _SOLVE
    if shared and cell.mitigation == "none" and path(cell.rule) == "lockstep":
        return alone * _EPOCH_IN_LOCKSTEP / _EPOCH_ALONE
    return alone * MITIGATIONS[cell.mitigation].fits


def _worth_reducing(nest: list[Site]) -> bool:
    """Whether the widest site can be reduced, to under half of the cost that it adds now."""
    cells, width = nest[0].values(), _features(nest[0])
    if not all(
        cell.rule.commutes_with_rotations and MITIGATIONS[cell.mitigation].commutes_with_rotations
        for cell in cells
    ):
        return False
    shared = len(nest) > 1
    now = _DRAW * (width - (_features(nest[1]) if shared else 0))
    now += width * sum(_cost(cell, shared=shared) for cell in cells)
    alone = _DRAW + sum(_cost(cell, shared=False) for cell in cells)
    return 2 * alone * reduced_width(_first(nest[0]).distribution, _first(nest[0]).n) < now

"""Decide which cells share a draw, which are reduced, and how their runs are cut into chunks."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from fwba_jax._inputs.memory import COPIES, capacity, check_fits
from fwba_jax._jax.device import on_cpu
from fwba_jax._simulation.cell import Cell
from fwba_jax._simulation.family import Family
from fwba_jax._simulation.train import streams
from fwba_jax._training.trainers import trainer_of
from fwba_jax.distributions._base import Distribution

# Rough CPU costs in nanoseconds for each entry of a sample. Costs never decide what is right. But
# they do decide which cells are reduced, and a saved run is reused only if that is as it was.
_DRAW, _DRAW_IN_PYTHON = 2.5, 20.0
_CALL_NANOSECONDS, _CHUNK_NANOSECONDS = 2e8, 1.5e9
_CPU_BYTES, _ACCELERATOR_BYTES = 3e8, 4e9
_MAX_LANES = 32


class _Site(NamedTuple):
    """Cells of one distribution and n: they must see the very same samples."""

    source: Distribution
    features: int
    n: int
    cells: dict[int, Cell]


def plan(cells: Mapping[int, Cell], *, weights: bool = False) -> list[Family]:
    """Group cells, by their index, into families that are run together.

    A family has `cells`; `run(seed, runs)`, which gives `simulate`'s measures for each cell and
    run; `chunk`, a good number of runs to ask for at once; and `memory`, the bytes that they need.
    What cannot fit in memory is refused here.
    """
    families = []
    for nest in _nests(_sites(cells)):
        while nest and not weights and (reduced := _reduction(nest)):
            site = nest.pop(0)
            families.append(_family([site._replace(features=reduced.features)], reduced, False))
        if nest:
            families.append(_family(nest, None, weights))
    return families


def _sites(cells: Mapping[int, Cell]) -> Iterable[_Site]:
    sites: dict[Hashable, _Site] = {}
    for index, cell in cells.items():
        key = cell.distribution, cell.n
        if (site := sites.get(key)) is None:
            site = sites[key] = _Site(cell._source, cell._source.features, cell.n, {})
        site.cells[index] = cell
    return sites.values()


def _nests(sites: Iterable[_Site]) -> list[list[_Site]]:
    """Each site joins the first nest that has room, and whose widest sample holds its own."""
    nests: list[list[_Site]] = []
    homes: dict[Hashable, list[tuple[list[_Site], int]]] = defaultdict(list)
    for site in sorted(sites, key=lambda site: -site.features):
        kinds = site.source.nests()
        candidates = homes[site.n, kinds[-1][0]]
        while candidates and len(candidates[0][0]) == _MAX_LANES:
            candidates.pop(0)
        for nest, widest in candidates:
            if len(nest) < _MAX_LANES and site.features <= widest:
                nest.append(site)
                break
        else:
            nests.append([site])
            for kind, widest in kinds:
                homes[site.n, kind].append((nests[-1], widest))
    return nests


def _reduction(nest: list[_Site]) -> Distribution | None:
    """The widest site's reduction, if its cells allow one that halves the cost that it adds now."""
    site, shared = nest[0], len(nest) > 1
    cells, reduced = _trainings(site), site.source.reduced(site.n)
    if reduced is None or not all(
        cell.rule.commutes_with_rotations and cell.mitigation.commutes_with_rotations
        for cell in cells
    ):
        return None
    now = _DRAW * (site.features - (nest[1].features if shared else 0))
    now += site.features * sum(_cost(cell, shared=shared) for cell in cells)
    alone = _DRAW + sum(_cost(cell, shared=False) for cell in cells)
    return reduced if 2 * alone * reduced.features < now else None


def _trainings(site: _Site) -> list[Cell]:
    """A cell for each training: those that differ only in their step share one."""
    along = {cell.rule: cell for cell in site.cells.values() if cell.step is not None}
    return [*along.values(), *(cell for cell in site.cells.values() if cell.step is None)]


def _cost(cell: Cell, *, shared: bool) -> float:
    nested = shared and not cell.mitigation._changes_the_model
    return trainer_of(cell.rule).cost(cell.rule, nested=nested) * cell.mitigation.fits


def _family(nest: list[_Site], reduced: Distribution | None, weights: bool) -> Family:
    cells = {index: cell for site in nest for index, cell in site.cells.items()}
    source, width, n = reduced or nest[0].source, nest[0].features, nest[0].n

    sample = source.entry_bytes * n * width
    copies = COPIES if not streams(source, cells.values()) else 0 if on_cpu() else 2
    each = copies * sample + width * (64 + 16 * len(cells)) + 40 * n
    nanoseconds = _nanoseconds(nest, source)
    # An accelerator wants all the runs that fit. A CPU wants calls just long enough to hide the
    # hand-over between threads, which takes milliseconds.
    fitting = min(_CALL_NANOSECONDS / nanoseconds, _CPU_BYTES / each)
    batch = _power_of_two(min(fitting if on_cpu() else _ACCELERATOR_BYTES / each, 1024))
    chunk = _power_of_two(min(_CHUNK_NANOSECONDS / nanoseconds, 2**15 / len(cells)))

    extra = max(trainer_of(cell.rule).extra_bytes(cell.rule, n) for cell in cells.values())
    memory = batch * each + 2 * sample + extra
    if memory > capacity():
        remedy = "Use a smaller n, or fewer features or epochs."
        if not reduced and source.reduced(n):
            remedy += " Without L1, Adam, pruning, scaling or weights, any feature count fits."
        what = f"Training on n={n:,} rows of {nest[0].source.features:,} features"
        check_fits(memory, what, remedy)
    return Family(cells, source, bool(reduced), weights, batch, max(batch, chunk), memory)


def _nanoseconds(nest: list[_Site], source: Distribution) -> float:
    """For one run of every cell."""
    n, shared = nest[0].n, len(nest) > 1
    rows = n if source.is_exact else n + source.test_size(n)
    drawing = rows * nest[0].features * (_DRAW if source.compiles else _DRAW_IN_PYTHON)
    return drawing + n * sum(
        _cost(cell, shared=shared) * (site.features + 100) / (4 if _in_cache(cell) else 1)
        for site in nest
        for cell in _trainings(site)
    )


def _in_cache(cell: Cell) -> bool:
    """Whether many quick fits follow each other on one sample, which makes each cheaper."""
    return cell.mitigation.fits >= 20 and trainer_of(cell.rule).streams


def _power_of_two(most: float) -> int:
    return 1 << max(0, int(most).bit_length() - 1)

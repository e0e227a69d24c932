"""Decide which cells (settings of a sweep) share a sample, and which are reduced to fewer features.

A reduced cell has other random numbers, so its saved runs are reused only if it is reduced again.
Every number here is therefore frozen, and none is taken from the costs that size the batches.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from fwba_jax._simulation.cell import Cell
from fwba_jax.distributions._base import Distribution
from fwba_jax.mitigations._named import Centered, Unmitigated
from fwba_jax.rules import Descent

_MOST_WIDTHS, _DRAW_WORK = 32, 2.5


class SameSample(NamedTuple):
    """Parameter settings that share a distribution and training size, and so one training set."""

    source: Distribution
    n: int
    cells: dict[int, Cell]

    def trainings(self) -> list[Cell]:
        """List one parameter setting for each model that must be trained on this training set.

        Settings that differ only in the step, class or group that they measure share a model.
        """
        along = {cell.rule: cell for cell in self.cells.values() if cell.step is not None}
        at_end = {
            index if cell.label is None and cell.group is None else cell._training: cell
            for index, cell in self.cells.items()
            if cell.step is None
        }
        return [*along.values(), *at_end.values()]


# Samples that are all cut from the first columns of the first, which is the widest.
Nest = list[SameSample]


def group(cells: Mapping[int, Cell], *, may_reduce: bool) -> Iterator[tuple[Nest, bool]]:
    """Group a sweep's settings (cells) into sets that can share one draw of the data.

    Yields each set, and whether its draw is reduced: rotated into fewer, equivalent features.
    """
    samples: dict[Hashable, SameSample] = {}
    for index, cell in cells.items():
        first = SameSample(cell._source, cell.n, {})
        samples.setdefault((cell.distribution, cell.n), first).cells[index] = cell
    for nest in _nests(list(samples.values())):
        while nest and may_reduce and (reduced := _reduction(nest)):
            yield [nest.pop(0)._replace(source=reduced)], True
        if nest:
            yield nest, False


def _nests(samples: list[SameSample]) -> list[Nest]:
    """Group training sets so that each is the first columns of its group's widest one.

    One random draw then serves a whole group. Each set, widest first, joins the first with room.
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
    cells, source, nested = nest[0].trainings(), nest[0].source, len(nest) > 1
    steps = [step for cell in cells for step in (cell.rule, cell.mitigation)]
    reduced = source.reduced(nest[0].n)
    if reduced is None or not all(step.commutes_with_rotations for step in steps):
        return None
    now = _DRAW_WORK * (source.features - (nest[1].source.features if nested else 0))
    now += source.features * sum(_work(cell, nested=nested) for cell in cells)
    alone = _DRAW_WORK + sum(_work(cell, nested=False) for cell in cells)
    return reduced if 2 * alone * reduced.features < now else None


def _work(cell: Cell, *, nested: bool) -> float:
    """Estimate the relative cost of training the model that `cell` describes, per entry of X."""
    rule, kind = cell.rule, type(cell.mitigation)
    fits = {Unmitigated: 1, Centered: 2}.get(kind, cell.mitigation.fits)  # users declare their own
    if not isinstance(rule, Descent):
        return 50 * fits
    plain_sgd = rule.batch_size == 1 and not rule.optimizer and not rule.averaged
    return (0.13 if nested and plain_sgd and kind is Unmitigated else 0.6) * rule.epochs * fits

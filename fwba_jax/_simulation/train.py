"""Train a family's cells on a batch of runs. A rule is trained once for all of its mitigations."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from fwba_jax._jax.keys import Keys, run_keys
from fwba_jax._model import Models
from fwba_jax._simulation.cell import Cell
from fwba_jax._training.trainers import trainer_of
from fwba_jax.distributions._base import Distribution, Samples
from fwba_jax.mitigations._task import Task


@dataclass(frozen=True)
class Batch:
    """Some runs' training sets, which are drawn only if they have to leave a compiled trainer.

    The first `wanted` count. The rest pad the batch, so that it is always the same program.
    """

    source: Distribution
    n: int
    seed: int
    runs: range
    wanted: int

    @cached_property
    def keys(self) -> Keys:
        return run_keys(self.seed, self.runs)

    @cached_property
    def samples(self) -> Samples:
        """Those of the wanted runs."""
        if self.source.compiles:
            return self.source.draw_some(self.keys, self.n, self.wanted)
        return self.source.draw(self.keys.of(slice(self.wanted)), self.n)


class Fitted(NamedTuple):
    """Models by run and lane; and for some cells, their place in the family, lane and width."""

    models: Models
    places: list[int]
    lanes: list[int]
    widths: list[int]


def streams(source: Distribution, cells: Iterable[Cell]) -> bool:
    """Whether no sample has to leave the compiled trainer."""
    return source.compiles and all(
        trainer_of(cell.rule).streams and not cell.mitigation._changes_the_model for cell in cells
    )


def train(batch: Batch, cells: Sequence[Cell], widths: Sequence[int]) -> Iterator[Fitted]:
    by_rule: dict[Any, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place in sorted(range(len(cells)), key=widths.__getitem__):
        by_rule[cells[place].rule, cells[place].step is None][widths[place]].append(place)

    for (rule, _), by_width in by_rule.items():
        yield from _by_one_rule(batch, rule, cells, by_width)


def _by_one_rule(
    batch: Batch, rule: Any, cells: Sequence[Cell], by_width: dict[int, list[int]]
) -> Iterator[Fitted]:
    width_of = {place: width for width, own in by_width.items() for place in own}
    steps = {place: cells[place].step for place in width_of}
    stops = tuple(sorted({step for step in steps.values() if step is not None})) or None
    stop_of = {step: stop for stop, step in enumerate(stops or [None])}
    nested = cache(partial(trainer_of(rule).train_nested, rule, batch, tuple(by_width), stops))

    def fitted(models: Models, lanes: dict[int, int]) -> Fitted:
        if len(models.converged) < len(batch.runs):  # measuring is compiled for whole batches too
            models = models[np.minimum(np.arange(len(batch.runs)), batch.wanted - 1)]
        return Fitted(models, list(lanes), list(lanes.values()), [width_of[p] for p in lanes])

    def baseline(lane: int, width: int) -> Models | None:
        if (models := nested()) is None:
            return None
        own = models[: batch.wanted, lane]
        return replace(own, coef=own.coef[:, :width])

    unmitigated = not any(cells[place].mitigation._changes_the_model for place in width_of)
    if unmitigated and (models := nested()):
        lane_of = {width: lane for lane, width in enumerate(by_width)}
        lanes = {p: stop_of[steps[p]] * len(by_width) + lane_of[width_of[p]] for p in width_of}
        yield fitted(models, lanes)
        return
    X, y = batch.samples
    folds: dict[tuple[int, int], np.ndarray] = {}  # the same at every width
    for lane, (width, own) in enumerate(by_width.items()):
        task = Task(rule, X[..., :width], y, seed=batch.seed, runs=batch.runs[: batch.wanted])
        task._keys, task._folds = batch.keys.of(slice(batch.wanted)), folds
        task._trained = partial(baseline, lane, width)
        if stops:
            yield fitted(task._along(stops), {place: stop_of[steps[place]] for place in own})
            continue
        for place in own:
            yield fitted(task.apply(cells[place].mitigation)[:, None], {place: 0})

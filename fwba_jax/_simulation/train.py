"""Train the settings that share a sample. A rule is trained once for all of its mitigations."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from fwba_jax._inputs.labels import as_array
from fwba_jax._jax.keys import cut
from fwba_jax._model import Models
from fwba_jax._simulation.cell import Cell
from fwba_jax._training.fits import Batch
from fwba_jax._training.foreign import for_coded_data
from fwba_jax._training.trainers import trainer_of
from fwba_jax.mitigations._task import Task
from fwba_jax.rules import _Estimator

_WIDTHS_AT_ONCE = 4  # a mitigation may share work between these, and holds all their fits


class Fitted(NamedTuple):
    """Trained models, by run and column; `lanes` gives each parameter setting's column."""

    models: Models
    lanes: dict[int, int]


def train(batch: Batch, cells: Sequence[Cell], widths: Sequence[int]) -> Iterator[Fitted]:
    """Train and yield classifiers for each parameter setting, on `batch`'s training sets.

    The setting `cells[i]` uses only the first `widths[i]` features.
    """
    by_rule: dict[Any, list[int]] = defaultdict(list)
    for place, cell in enumerate(cells):
        by_rule[cell.rule, cell.step is None].append(place)
    for (rule, _), places in by_rule.items():
        yield from _train_rule(batch, rule, {place: cells[place] for place in places}, widths)


def _train_rule(
    batch: Batch, rule: Any, cells: dict[int, Cell], width_of: Sequence[int]
) -> Iterator[Fitted]:
    widths = tuple(sorted({width_of[place] for place in cells}))
    stops = tuple(sorted({cell.step for cell in cells.values() if cell.step is not None})) or None
    stop_of = {step: stop for stop, step in enumerate(stops or [None])}
    nested: Any = cache(partial(trainer_of(rule).train_nested, batch, widths, stops))

    def baseline(width: int) -> Models | None:
        models = nested() and nested()[:, widths.index(width)]
        return models and replace(models, coef=models.coef[..., :width])

    if not any(cell.mitigation._changes_the_model for cell in cells.values()) and nested():
        lanes = {p: stop_of[cells[p].step] * len(widths) + widths.index(width_of[p]) for p in cells}
        yield Fitted(nested(), lanes)
        return
    X, y, groups = batch.samples
    source = batch.source
    if isinstance(rule, _Estimator):
        labels, as_booleans = as_array(source.labels), source.classes is None
        rule = _Estimator(for_coded_data(rule.estimator, labels, or_indices=as_booleans))
    given: Any = {"classes": len(source.labels), "seed": batch.seed, "runs": batch.runs}
    folds: dict[Any, Any] = {}  # the same at every width

    def task_at(width: int) -> Task:
        task = Task(rule, X[..., :width], y, sensitive_features=groups, **given)
        task._group_count = len(source.group_names)  # a batch may lack the last
        task._folds, task._shared_baseline = folds, partial(baseline, width)
        return task

    if stops:
        for width in widths:
            lanes = {p: stop_of[cells[p].step] for p in cells if width_of[p] == width}
            yield Fitted(task_at(width)._train(rule, stops=stops), lanes)
        return
    for band in cut(widths, _WIDTHS_AT_ONCE):
        tasks, by_mitigation = {width: task_at(width) for width in band}, defaultdict(list)
        for place in sorted((p for p in cells if width_of[p] in band), key=width_of.__getitem__):
            by_mitigation[id(cells[place].mitigation)].append(place)
        for places in by_mitigation.values():
            found = cells[places[0]].mitigation._apply_nested([tasks[width_of[p]] for p in places])
            yield from (Fitted(m[:, None], {p: 0}) for m, p in zip(found, places, strict=True))

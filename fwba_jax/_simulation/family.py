"""A family: the cells of a sweep that are trained and measured on one draw of the data."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fwba_jax._inputs.labels import as_array
from fwba_jax._jax.device import cut, pad_to
from fwba_jax._model import GroupedLinearModel, LinearModel, Models
from fwba_jax._simulation.cell import Cell
from fwba_jax.distributions._base import Batch, Distribution
from fwba_jax.metrics._table import Table, read_table, worst_recall
from fwba_jax.mitigations._task import Task
from fwba_jax.rules import Rule

# Models by run and lane, and for some cells' positions, the lane of each one's model.
Trained = tuple[Models, dict[int, int]]
# For each part of a test set: each row's predicted class by each model, and the rows' shares.
TestParts = Iterator[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Family:
    """Cells (combinations of a sweep's settings) that are trained on one shared draw of the data.

    Attributes:
        cells: By their index in the sweep. Each uses the first features of `source`'s sample.
        reduced: Whether `source` is a rotated, narrower stand-in for the cells' distribution.
        batch: Runs for each compiled call.
        chunk: Runs to save at a time: whole batches, up to a second's worth.
        memory: An upper estimate of the bytes that a call of `run` needs.
    """

    cells: Mapping[int, Cell]
    source: Distribution
    reduced: bool = False
    weights: bool = False
    batch: int = 1
    chunk: int = 1
    memory: float = 0

    def run(self, seed: int, runs: range) -> pd.DataFrame:
        """Train and measure the `runs`; return `simulate`'s columns for each cell and run.

        Two-class cells that have a `step` get their `intercept` too.
        """
        parts = [self._run_batch(seed, own) for own in cut(runs, self.batch)]
        count = len(self.cells)
        return pd.DataFrame(
            {
                "cell": np.tile(list(self.cells), len(runs)),
                "run": np.repeat(runs, count),
                **{name: np.concatenate([p[name] for p in parts]).ravel() for name in parts[0]},
                "path": pd.Categorical(self.paths)[np.tile(np.arange(count), len(runs))],
            }
        )

    @property
    def paths(self) -> list[str]:
        """The name of each cell's training algorithm."""
        return ["reduced-" * self.reduced + cell.rule.path for cell in self.cells.values()]

    def made_by(self, index: int) -> tuple[Any, ...]:
        """Return all that decides the runs of the cell numbered `index`, apart from the seed.

        Saved runs are found by a digest of these values: of their classes' names, their `version`
        and their fields that are not at the default. So the names and fields of the distributions,
        rules and mitigations, private ones too, are part of the results' format, and must stay.
        """
        cell = self.cells[index]
        source = self.source if self.reduced else cell._source
        given: list[Any] = [] if cell.step is None else [cell.step]
        given += [] if cell._place == (None, None) else [cell._place]
        rule = cell.rule._for_data(as_array(cell.labels))
        return source, cell.n, rule, cell.mitigation, *given

    def _run_batch(self, seed: int, runs: range) -> dict[str, np.ndarray]:
        """Train and measure one batch; return each column as an array of runs by cells."""
        (cells, training_of), places = self._trainings, self._places
        widths = [(self.source if self.reduced else cell._source).features for cell in cells]
        batch = Batch(self.source, cells[0].n, seed, runs, self.batch)
        trained, clean = _train(batch, cells, widths), replace(batch, source=self.source.noiseless)
        tables, kept = _measure(clean, trained, widths, weights=self.weights)
        tables = self.source.add_noise(tables)
        names = ["bias", "accuracy", *["share", "recall"] * (set(places) != {(None, None)})]
        found = {name: np.empty((len(runs), len(self.cells))) for name in names}
        for place, own in places.items():
            values = read_table(tables[:, training_of[own]], *place)
            for name in names:
                found[name][:, own] = values[name]
        if len(self.source.group_names) > 1:
            found["worst_group_accuracy"] = worst_recall(tables)[:, training_of]
        kept = {"failed": np.isnan(tables).any(axis=(2, 3, 4)), **kept}
        if not self.weights:
            del kept["coef"]
            if len(self.source.labels) > 2 or all(cell.step is None for cell in cells):
                del kept["intercept"]
        return found | {name: values[:, training_of] for name, values in kept.items()}

    @cached_property
    def _trainings(self) -> tuple[list[Cell], np.ndarray]:
        """One cell for each distinct model that is trained, and the index of every cell's model."""
        keys = [cell._training for cell in self.cells.values()]
        distinct = dict(zip(keys, self.cells.values(), strict=True))
        index_of = {key: index for index, key in enumerate(distinct)}
        return list(distinct.values()), np.array([index_of[key] for key in keys])

    @cached_property
    def _places(self) -> dict[Any, list[int]]:
        """The cells' positions, by the protected group and the class that they measure."""
        places = defaultdict(list)
        for position, cell in enumerate(self.cells.values()):
            places[cell._place].append(position)
        return places


def _train(batch: Batch, cells: Sequence[Cell], widths: Sequence[int]) -> Iterator[Trained]:
    """Train each of `cells` on its number of the first features, which `widths` gives."""
    by_rule: dict[Any, dict[int, Cell]] = defaultdict(dict)
    for place, cell in enumerate(cells):
        by_rule[cell.rule, cell.step is None][place] = cell
    for (rule, _), own in by_rule.items():
        yield from _train_rule(batch, rule, own, widths)


def _train_rule(
    batch: Batch, rule: Rule, cells: dict[int, Cell], width_of: Sequence[int]
) -> Iterator[Trained]:
    """Train cells that share a rule, so that all their mitigations share its unmitigated model."""
    widths = tuple(sorted({width_of[place] for place in cells}))
    stops = tuple(sorted({cell.step for cell in cells.values() if cell.step is not None})) or None
    stop_of = {step: stop for stop, step in enumerate(stops or [None])}
    nested: Any = cache(partial(rule._train_nested, batch, widths, stops))

    def baseline(width: int) -> Models | None:
        models = nested() and nested()[:, widths.index(width)]
        return models and replace(models, coef=models.coef[..., :width])

    if not any(cell.mitigation._changes_the_model for cell in cells.values()) and nested():
        lanes = {p: stop_of[cells[p].step] * len(widths) + widths.index(width_of[p]) for p in cells}
        yield nested(), lanes
        return
    source, (X, y, groups) = batch.source, batch.samples
    rule = rule._for_data(as_array(source.labels))
    given: Any = {"classes": len(source.labels), "seed": batch.seed, "runs": batch.runs}
    widest = Task(rule, X, y, sensitive_features=groups, **given)
    widest._group_count = len(source.group_names)  # a batch may lack the last
    for width in widths:
        task = widest._narrowed(width, partial(baseline, width))
        own = {place: cell for place, cell in cells.items() if width_of[place] == width}
        if stops:
            yield task._train(rule, stops=stops), {p: stop_of[cell.step] for p, cell in own.items()}
        else:
            yield from ((task.apply(cell.mitigation)[:, None], {p: 0}) for p, cell in own.items())


def _measure(
    batch: Batch, trained: Iterable[Trained], widths: Sequence[int], *, weights: bool
) -> tuple[Table, dict[str, np.ndarray]]:
    """Compute each model's confusion table, exactly if possible and otherwise on test rows.

    Also returns `converged`, `coef` and `intercept`. All are indexed by run and by cell.
    """
    source, shape = batch.source, (len(batch.runs), len(widths))
    classes = len(source.labels)
    tables = np.full((*shape, len(source.group_names), classes, classes), np.nan)
    converged, coef = np.zeros(shape, bool), np.full(shape, None)
    intercept = np.full(shape, np.nan if classes == 2 else None)
    waiting: dict[tuple[int, Any, int], list[Any]] = defaultdict(list)
    for models, lane_of in trained:
        places, lanes = list(lane_of), list(lane_of.values())
        converged[:, places] = models.converged[:, lanes]
        if isinstance(models, LinearModel) and classes == 2:
            intercept[:, places] = models.intercept[:, lanes]
        for run, place in product(range(shape[0]), places if weights else []):
            if isinstance(model := models[run, lane_of[place]], LinearModel):
                coef[run, place] = model.coef[..., : widths[place]].copy()
                intercept[run, place] = model.intercept.copy()
        for group, own in _by_group(models):
            if source.exact and isinstance(own, LinearModel):
                tables[:, places, group] = source.exact(own, batch.n)[:, lanes, group]
                continue
            for run, place in product(range(shape[0]), places):
                linear = isinstance(model := own[run, lane_of[place]], LinearModel)
                if linear and source.exact:
                    tables[run, place] = source.exact(model, batch.n)
                elif not model.failed:
                    # A network's test rows come in parts whose size depends on its first layer.
                    units = 0 if linear else len(getattr(model.estimator, "first_weights", ()))
                    way = _by_scores if linear else _by_layers if units else _by_rows
                    waiting[run, way, units].append((model, place, group))

    # All of a run's models see the same test rows, so that their differences are paired.
    for (run, predict, _), own in waiting.items():
        parts = predict(batch, run, [(model, widths[place]) for model, place, _ in own])
        found = sum(_count(*part) for part in parts)
        for table, (_, place, group) in zip(np.asarray(found), own, strict=True):
            tables[run, place, group] = table[group]
    return tables, {"converged": converged, "coef": coef, "intercept": intercept}


def _by_group(models: Any) -> list[tuple[Any, Any]]:
    """Split classifiers with an intercept per protected group into (group index, models) pairs.

    Other classifiers give a single pair, whose index selects every group.
    """
    if isinstance(models, GroupedLinearModel):
        return [(group, models._for_group(group)) for group in range(len(models.groups))]
    return [(slice(None), models)]


def _count(predicted: np.ndarray, shares: np.ndarray) -> Table:
    """Sum test rows' weights `shares` into a confusion table for each model's predictions."""
    chosen = predicted.T[:, None, :, None] == np.arange(shares.shape[1])
    return shares @ chosen.astype(float)


def _by_scores(batch: Batch, run: int, models: list[tuple[Any, int]]) -> TestParts:
    """Predict a run's test rows by linear models, each with its width, from their scores."""
    own = [np.atleast_2d(model.coef)[:, :width] for model, width in models]
    coef = np.array([pad_to(each, batch.source.features) for each in own], float)
    intercept = np.array([np.ravel(model.intercept) for model, _ in models], float)
    # Scaling by a power of two keeps the scores in range, and ties as they are.
    exponent = -np.frexp(np.abs(coef).max(axis=(1, 2)))[1][:, None]
    coef, intercept = np.ldexp(coef, exponent[..., None]), np.ldexp(intercept, exponent)
    flat = coef.reshape(-1, coef.shape[-1])
    for scores, shares in batch.source.test_scores(batch.keys.of(run), batch.n, flat):
        scores = scores.reshape(-1, *intercept.shape) + intercept
        yield scores[..., 0] > 0 if coef.shape[1] == 1 else scores.argmax(axis=-1), shares


def _by_layers(batch: Batch, run: int, models: list[tuple[Any, int]]) -> TestParts:
    """Predict a run's test rows by networks, from the rows' products with each first layer."""
    source, networks = batch.source, [model.estimator for model, _ in models]
    firsts = (pad_to(network.first_weights, source.features) for network in networks)
    tests = [source.test_scores(batch.keys.of(run), batch.n, first) for first in firsts]
    for parts in zip(*tests, strict=True):
        each = zip(networks, parts, strict=True)
        predicted = [network.last.predict(network.units(part.X)) for network, part in each]
        yield np.column_stack(predicted), parts[0].shares


def _by_rows(batch: Batch, run: int, models: list[tuple[Any, int]]) -> TestParts:
    """Predict a run's test rows by any models, each with its width, through their `predict`."""
    for X, shares in batch.source.test_rows(batch.keys.of(run), batch.n):
        counted = shares.any(axis=(0, 1))
        rows = X if counted.all() else X[counted]
        rows = rows.toarray() if sparse.issparse(rows) else rows
        predicted = [model.predict(rows[:, :width]) for model, width in models]
        yield np.column_stack(predicted), shares[..., counted]

"""Run a sweep from Python in one call, and show or draw its results in a notebook."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from html import escape
from inspect import signature
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import figures
from figures import _results
from sims._runner.display import readable
from sims._runner.experiment import Mistake, Options, Point, grid, key_of
from sims._sweep import Sweep


class Results(_results.Tables):
    """A `summary` with a row for each cell, and the `runs` with a row for each run.

    It unpacks as that pair, and displays as a table above any `notes` on what theory left out.
    """

    notes: Any = ()

    def plot(self, **choices: Any) -> Any:
        """Draw the results. It takes the arguments of `figures.redraw`, and returns the figure."""
        return figures.redraw(self, **choices)

    def __repr__(self) -> str:
        return "\n".join([readable(self.summary, Sweep.shown).to_string(index=False), *self.notes])

    def _repr_html_(self) -> str:
        table = readable(self.summary, Sweep.shown).to_html(index=False, max_rows=60)
        return table + "".join(f"<p>{escape(note)}</p>" for note in self.notes)


def load(*folders: str | Path) -> Results:
    """Load the `summary` and the `runs` of one results folder, or of several joined.

    Runs with the same value of every parameter are pooled, and a run that several folders hold
    counts once; `runs` has each one's base `seed`. An experiment or flag in which the folders
    differ becomes a column. A joined summary is recomputed from the runs, and keeps the columns of
    theory's predictions and of the paper's reported values.
    """
    return Results(*_results.load(*folders))


def sweep(*, out: str | Path | None = None, by: str | None = None, **axes: Any) -> Results:
    """Simulate and predict every combination of the axes' values.

    Each keyword is an axis: one value, a list, or a dict that names its values. `n`, the number of
    training rows, is needed. `distribution`, `rule` and `mitigation` take what `fwba_jax.simulate`
    does. A distribution or a rule may also be a function, which is given the axes that it names.
    Without a distribution, the axes of `theory.synthetic` set up the paper's data.

    Args:
        out: A results folder. With one, a second call computes only what is missing.
        by: "class" or "group" measures each class, or each protected group and class.

    The options of every experiment are keywords too, and not axes: `seeds`, `seed`, `target_se`,
    `slow_theory`, `resume`, `overwrite` and `scheduler`.
    """
    from sims._runner.run import run  # which imports JAX

    options = {f.name: axes.pop(f.name) for f in fields(Options) if f.name in axes}
    with TemporaryDirectory() as scratch:
        folder, experiment = Path(out or scratch).expanduser(), _Call(axes, by, draws=bool(out))
        if not (finished := run(experiment, Options(out=folder, **options))):
            raise Mistake("dry_run has no results to return.")
        results = load(folder)
    results.notes = finished.remarks
    return results


@dataclass(init=False, eq=False)  # with no fields, so that a folder accepts any change of the axes
class _Call(Sweep):
    """The sweep of a call. Its points hold the names of values that were given in a dict."""

    name = "sweep"
    _checks_axes = True

    def __init__(self, axes: dict[str, Any], by: str | None, *, draws: bool) -> None:
        vars(self).update(by=by, figure="sweep" * draws)
        self._named = {axis: given for axis, given in axes.items() if isinstance(given, Mapping)}
        self._points = grid(**axes | {axis: list(given) for axis, given in self._named.items()})
        self._made: dict[Any, Any] = {}  # cells share their samples only if they hold one object

    def points(self) -> list[Point]:
        return self._points

    def _cell(self, point: Point) -> Any:
        point = point | {
            axis: self._named[axis][point[axis]] for axis in self._named if axis in point
        }
        made, taken = {}, set[str]()
        for axis in ("distribution", "rule"):
            if callable(make := point.get(axis)):
                given = {name: point[name] for name in _axes_named(make, point)}
                if (key := key_of((make, *given.items()))) not in self._made:
                    self._made[key] = make(**given)
                made[axis], taken = self._made[key], taken | given.keys() - {"n"}
        # An axis such as `alpha` that a function has taken must not set the rule's option too.
        return super()._cell({axis: point[axis] for axis in point.keys() - taken} | made)


def _axes_named(make: Any, point: Point) -> list[str]:
    """List the axes of `point` that are parameters of the function `make`."""
    parameters = signature(make).parameters
    for name, each in parameters.items():
        if name not in point and each.default is each.empty:
            raise Mistake(f"{make!r:.60} takes {each}, so give the sweep an axis of that name.")
    return [name for name in parameters if name in point]

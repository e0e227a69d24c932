"""Experiments that simulate training over a parameter grid, beside theory's predictions."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from difflib import get_close_matches
from functools import cache, cached_property, lru_cache, partial
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import pandas as pd

import fwba_jax
import theory
from sims._runner.display import Shown
from sims._runner.experiment import (
    RULE_OPTIONS,
    Described,
    Experiment,
    Job,
    Mistake,
    OneOf,
    Point,
    grid,
    key_of,
)
from sims._runner.identity import identify, is_ours

log = logging.getLogger(__name__)

_SKIPPED = "Their predictions are slow: pass --slow-theory (slow_theory=True) for them."
_BY_CLASS = (
    "A class's bias is its predicted share less its true one, within the group. A row with no "
    "label gives the total variation: the share of predictions that would have to change for "
    "each class to get its share."
)
PARTS = ("group", "label")  # the axes that choose which group's and class's bias is measured
_DATA_DEFAULTS = dict(theory.synthetic.__kwdefaults__ or {})
DATA_AXES = tuple(_DATA_DEFAULTS)
SYNTHETIC_AXES = tuple(axis for axis in DATA_AXES if axis not in ("prior", "origin"))
AXES = ("n", *DATA_AXES, "distribution", "rule", *RULE_OPTIONS, "mitigation", "save_at", *PARTS)


class Sweep(Experiment):
    """An experiment that trains classifiers over a parameter grid, and measures their bias.

    Each point (parameter setting) sets some of the axes (parameters) of `sims.asymmetry_sweep`.

    The axes `distribution`, `rule` and `mitigation` take whatever `fwba_jax.simulate` does.

    The axes `label` and `group` choose the class, and the protected group, whose bias is measured.
    A point that has neither is split into one for each class and group, if its data has groups or
    more than two classes. `by = "class"` or `"group"` splits any data, in that way.
    """

    shown: ClassVar[Shown] = (
        "recall",
        "worst_group_accuracy",
        "bayes_bias",
        "predicted_bias",
        "predicted_accuracy",
    )
    by: ClassVar[str | None] = None
    needs_weights: ClassVar[bool] = False
    _checks_axes = False  # our own experiments read all of theirs
    _step_axis = "save_at"  # the axis that says after how many steps a model is measured

    def points(self) -> list[Point]:
        """List the settings to run: by default, every combination of the flags' values."""
        return grid(**asdict(self))  # type: ignore[call-overload]

    def distribution(self, point: Point) -> Any:
        """Return a parameter setting's data distribution. Override it for your own parameters."""
        if _has_distribution(point):
            return point["distribution"]
        return _synthetic(*(point.get(axis, default) for axis, default in _DATA_DEFAULTS.items()))

    def rule_at(self, point: Point) -> Any:
        """Return a parameter setting's learning rule. Override it for your own parameters."""
        return rule_at(point)

    def measure(self, distribution: Any, coef: np.ndarray) -> dict[str, np.ndarray]:
        """Compute extra metrics, by name, from learned weights `coef` (one row per training run).

        Called only if the class sets `needs_weights`.
        """
        return {}

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        cells = {index: self._cell(point) for index, point in points.items()}
        return [self._job(family) for family in fwba_jax.plan(cells, weights=self.needs_weights)]

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        unused = {"intercept", "recall", "worst_group_accuracy"} - {*summary}
        return summary.join(
            self._theory.drop(columns=["why_not", *map("predicted_{}".format, unused)])
        )

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        reasons = self._theory["why_not"].replace(r"^Skipped.*", _SKIPPED, regex=True)
        notes = [
            f"Theory leaves out {count:,} of the {len(reasons):,} settings. {reason}"
            if count < len(reasons)
            else f"Theory has no prediction to draw. {reason}"
            for reason, count in reasons.value_counts(sort=False).items()
            if reason
        ]
        if "label" in summary and "recall" in summary:
            notes.append(_BY_CLASS)
        return notes

    def _simulated_points(self) -> list[Point]:
        """List the parameter settings that are simulated and get a theoretical prediction.

        A subclass's `points` may list other settings after these.
        """
        return list(self.points())

    @cached_property
    def _theory(self) -> pd.DataFrame:
        from sims._runner.compilation import cached_predictions  # which imports JAX

        points = self._by_class(self._simulated_points())
        return cached_predictions([*map(self._cell, points)], slow=self._slow_theory)

    def _precompute(self) -> object:
        return self._theory

    def _cell(self, point: Point) -> "fwba_jax.Cell":
        if "n" not in point:
            raise Mistake(f"Each point needs the axis 'n', its training rows; got {[*point]}.")
        method = self.rule_at(point), _mitigation_at(point)
        step = point.get(self._step_axis)
        part = {axis: point.get(axis) for axis in PARTS}
        return fwba_jax.Cell(self.distribution(point), point["n"], *method, step=step, **part)

    def _split(self, points: list[Point]) -> list[Point]:
        if self._checks_axes or not is_ours(type(self)):
            for axis in dict.fromkeys(axis for point in points for axis in point if axis != "n"):
                self._check_axis(axis, points)
        simulated = len(self._simulated_points())
        return self._by_class(points[:simulated]) + points[simulated:]

    def _by_class(self, points: list[Point]) -> list[Point]:
        """Split each point into one for each class, or group and class, if its data has them."""
        split = []
        for point in points:
            cell = self._cell(point)
            needed = "group" if len(cell.group_names) > 1 else "class" * (len(cell.labels) > 2)
            if point.keys() & PARTS or not (by := self.by or needed):
                split.append(point)
                continue
            axes = PARTS if by == "group" else ["label"]
            split += [point | {axis: getattr(p, axis) for axis in axes} for p in cell.split(by)]
        return split

    def _check_axis(self, axis: str, points: list[Point]) -> None:
        """Refuse an axis that changes nothing, since it would look like a null result."""
        using = [point for point in points if point.get(axis) is not None]
        with_estimator = [point for point in using if hasattr(point.get("rule"), "get_params")]
        if axis in RULE_OPTIONS and not all(self._reads(axis, point) for point in with_estimator):
            raise Mistake(
                f"The axis {axis!r} is not applied to a scikit-learn classifier. Set it on the "
                "classifier itself, and give the other rules points of their own."
            )
        whole = {key_of(tuple(point.items())) for point in using}
        varies = len({key_of(tuple(_without(axis, point).items())) for point in using}) < len(whole)
        unknown = axis not in AXES or (axis in DATA_AXES and any(map(_has_distribution, using)))
        # A user's `annotate` sees every axis, and may be what reads this one.
        if not (varies or unknown) or not is_ours(self.annotate):
            return
        if any(self._reads(axis, point) for point in using):
            return
        nearest = get_close_matches(axis.lower(), AXES, n=1, cutoff=0.8)
        # A name that appears together with the axis that it resembles is a label, not a typo.
        misspelled = axis not in AXES and nearest and any(nearest[0] not in p for p in using)
        if misspelled or varies:
            hint = f"Did you mean {nearest[0]!r}? " if misspelled else ""
            raise Mistake(
                f"The axis {axis!r} changes nothing in {self.name}. {hint}Read it where the "
                f"distribution or the rule is made, or drop it. A sweep knows {', '.join(AXES)}."
            )
        log.warning("warning: nothing reads the axis %r; it is only a label.", axis)

    def _reads(self, axis: str, point: Point) -> bool:
        """Whether a point's cell would be another without this axis."""
        cell = self._cell(point)
        try:
            other = self._cell(_without(axis, point))
        except Exception:  # the user's code needs the axis, and may fail in any way without it
            return True
        return other != cell and identify(other) != identify(cell)

    def _job(self, family: Any) -> Job:
        # Another grid may simulate a cell in fewer dimensions, or not, which changes its digest.
        ways = (partial(self._made_by, way) for way in (family, replace(family, reduced=False)))
        work = Described(partial(self._work, family), *ways)
        return Job(list(family.cells), work, family.chunk, family.memory)

    def _made_by(self, family: Any, cell: int) -> tuple[Any, ...]:
        if not self.needs_weights:
            return family.made_by(cell)
        ours = is_ours(type(self))  # ours measure without using their flags
        return *family.made_by(cell), type(self).measure if ours else self.measure

    def _work(self, family: Any, seed: int, runs: range) -> pd.DataFrame:
        rows = family.run(seed, runs)
        if not self.needs_weights:
            return rows
        if rows["coef"].isna().any():
            raise Mistake(
                "needs_weights takes linear classifiers; a rule or mitigation gave another."
            )
        measured = [
            pd.DataFrame(self.measure(family.cells[cell].distribution, np.stack(coef)), coef.index)
            for cell, coef in rows.groupby("cell")["coef"]
        ]
        return rows.drop(columns=["coef", "intercept"]).join(pd.concat(measured).astype(float))


def _without(axis: str, point: Point) -> Point:
    return {name: value for name, value in point.items() if name != axis}


def _has_distribution(point: Point) -> bool:
    """Whether a parameter setting's `distribution` is a distribution object, not just a label."""
    return not isinstance(point.get("distribution"), str | int | float | None)


def rule_at(point: Point) -> Any:
    """Build a parameter setting's learning rule, with its options (such as `epochs`) applied."""
    rule = _imported(point.get("rule", "sgd"))
    options = {name: point[name] for name in RULE_OPTIONS if point.get(name) is not None}
    if options or isinstance(rule, str):
        return fwba_jax.rules.as_rule(rule).with_options(**options)
    return rule


def _mitigation_at(point: Point) -> Any:
    return _imported(point.get("mitigation", "none"))


def method_at(point: Point) -> tuple[Any, Any]:
    """Build a parameter setting's learning rule and bias mitigation; refuse an invalid pair."""
    cell = fwba_jax.Cell(theory.synthetic(), 1, rule_at(point), _mitigation_at(point))
    return cell.rule, cell.mitigation


@lru_cache(maxsize=4096, typed=True)
def _synthetic(*values: Any) -> theory.Gaussians:
    return theory.synthetic(**dict(zip(_DATA_DEFAULTS, values, strict=True)))


def _imported(given: Any) -> Any:
    return _import(given) if isinstance(given, str) and ":" in given else given


@cache
def _import(address: str) -> Any:
    """Import the object at "module:name". A classifier class is instantiated with its defaults."""
    module, _, name = address.partition(":")
    module = module.removesuffix(".py")
    if not all(map(str.isidentifier, module.split("."))):
        raise Mistake(f"{address!r} must be MODULE:NAME, such as mine:forest for mine.py.")
    try:
        values = vars(import_module(module))
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):  # something that it imports
            raise
        raise Mistake(
            f"There is no module {module!r} for {address!r}. Put {module}.py in this folder."
        ) from None
    value = OneOf(f"name in {module}", {k: v for k, v in values.items() if k[0] != "_"}).pick(name)
    if not (isinstance(value, type) and hasattr(value, "get_params")):
        return value
    try:
        return value()
    except TypeError as error:
        raise Mistake(
            f"{address} needs arguments; make it in a file of your own: {error}"
        ) from error

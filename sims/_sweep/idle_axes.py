"""Refuse a swept parameter that no code reads, since it would look like a null result."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import fwba_jax
from sims._runner.experiment import Point, key_of
from sims._runner.identity import identify
from sims._runner.owners import owner
from sims._sweep.axes import DATA_AXES, PARTS, RULE_OPTIONS, has_distribution

log = logging.getLogger(__name__)

AXES = ("n", *DATA_AXES, "distribution", "rule", *RULE_OPTIONS, "mitigation", "save_at")


def check_axes(
    sweep: type, points: Mapping[int, Point], cells: Mapping[int, Any], synthetic: bool
) -> None:
    """Raise an error if a parameter of a user's sweep is misspelled or has no effect.

    `points` holds the parameter settings, and `cells` the simulation built from each. If the data
    is the built-in `synthetic` kind, its parameters are known to be read, and are not checked.
    """
    mentioned = _words_in_methods(sweep)
    for axis in dict.fromkeys(axis for point in points.values() for axis in point):
        if axis in mentioned or (synthetic and axis in DATA_AXES):
            continue
        if axis in PARTS and any(getattr(cell, axis) is not None for cell in cells.values()):
            continue
        nearest = get_close_matches(axis.lower(), AXES, n=1, cutoff=0.8)
        # A name that appears together with the axis that it resembles is a label, not a typo.
        using = [point for point in points.values() if axis in point]
        misspelled = axis not in AXES and nearest and any(nearest[0] not in p for p in using)
        if misspelled or _has_no_effect(axis, points, cells):
            hint = f"Did you mean {nearest[0]!r}? " if misspelled else ""
            raise ValueError(
                f"The axis {axis!r} changes nothing in {sweep.__name__}. {hint}Read it in "
                f"distribution or rule_at, or drop it. A Sweep itself knows {', '.join(AXES)}."
            )
        rules = [cell.rule for index, cell in cells.items() if points[index].get(axis) is not None]
        if axis in RULE_OPTIONS and not all(isinstance(r, fwba_jax.rules.Rule) for r in rules):
            raise ValueError(
                f"The axis {axis!r} is not applied to a scikit-learn classifier. Set it on the "
                "classifier itself, and give the other rules points of their own."
            )
        if axis not in AXES or (axis in DATA_AXES and any(map(has_distribution, points.values()))):
            log.warning("warning: nothing reads the axis %r; it is only a label.", axis)


def _words_in_methods(sweep: type) -> set[str]:
    """Collect the strings and names in the methods of a user's sweep class, except `points`."""
    methods = [
        member
        for kind in sweep.__mro__
        if owner(kind.__module__) in ("user", "package")
        for name, member in vars(kind).items()
        if name != "points" and not name.startswith("__") and callable(member)
    ]
    return identify(methods).words


def _has_no_effect(axis: str, points: Mapping[int, Point], cells: Mapping[int, Any]) -> bool:
    """Whether changing only the parameter `axis` always leaves the simulation the same.

    `cells` holds the simulation built from each setting in `points`. The answer is False if no two
    settings differ in that parameter alone.
    """
    alike: dict[Any, dict[Any, Any]] = defaultdict(dict)
    for index, point in points.items():
        rest = key_of(tuple(item for item in point.items() if item[0] != axis))
        alike[rest][key_of(point.get(axis))] = cells[index]
    compared = [list(group.values()) for group in alike.values() if len(group) > 1]
    return bool(compared) and all(
        cell == first or identify(cell).digest == identify(first).digest
        for first, *others in compared
        for cell in others
    )

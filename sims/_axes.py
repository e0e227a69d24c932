"""From the values of a sweep's axes to a distribution and a rule."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import theory
from fwba_jax._names import listing, look_up
from fwba_jax.rules import RULES, SVM, Descent, Ridge, Rule
from sims._runner.experiment import Point
from theory._checks import check_count, check_finite

SYNTHETIC_AXES = ("weak", "weak_opposed", "strong", "weak_variance", "strong_variance")
RULE_OPTIONS = ("learning_rate", "epochs", "batch_size", "penalty", "alpha")
_MAX_SPREAD = 100_000


def synthetic_at(point: Point) -> theory.Gaussians:
    given = (*SYNTHETIC_AXES, "prior", "origin")
    return theory.synthetic(**{axis: point[axis] for axis in given if axis in point})


def rule_at(point: Point) -> Rule:
    """The named rule, with whichever options are set."""
    rule = look_up("rule", point.get("rule", "sgd"), RULES)
    options = {name: point[name] for name in RULE_OPTIONS if point.get(name) is not None}
    if isinstance(rule, Descent):
        return replace(rule, **options)
    if isinstance(rule, Ridge) and "alpha" in options:
        return Ridge(lam=options["alpha"], lam_b=options["alpha"] * rule.lam_b)
    return SVM(lam=options["alpha"]) if isinstance(rule, SVM) and "alpha" in options else rule


def without_idle_options(points: list[Point]) -> list[Point]:
    """Unset the options that a point's rule does not have. One that no rule has is a mistake."""

    def in_use(point: Point) -> Sequence[str]:
        rule = rule_at(point)
        if isinstance(rule, Descent):
            return [o for o in RULE_OPTIONS if o != "alpha" or rule.penalty != "none"]
        return ["alpha"] if isinstance(rule, Ridge | SVM) else []

    trimmed = [point | dict.fromkeys(set(RULE_OPTIONS) - set(in_use(point))) for point in points]
    for option in RULE_OPTIONS:
        if points[0][option] is not None and all(point[option] is None for point in trimmed):
            rules = listing(dict.fromkeys(point["rule"] for point in points))
            raise ValueError(
                f"--{option.replace('_', '-')} has no effect on {rules} with these settings. "
                + (
                    "Add --penalty l2 to a gradient rule, or drop it."
                    if option == "alpha"
                    else "Drop it."
                )
            )
    return list({tuple(point.items()): point for point in trimmed}.values())


def groups_from(tables: Sequence[Mapping[str, Any]]) -> list[theory.Group]:
    """Groups as a TOML file writes them. [first, last] spreads a value over the features."""
    required = ("mean0", "mean1", "variance")
    groups = []
    for table in tables:
        for key in table:
            look_up("group setting", key, dict.fromkeys(("count", *required, "name")))
        if missing := [key for key in ("count", *required) if key not in table]:
            raise ValueError(f"Each [[groups]] table needs {listing(missing)}; got {dict(table)}.")
        if not any(isinstance(table[key], list) for key in required):
            groups.append(theory.Group(**table))
            continue
        check_count("The count of a group with a range", table["count"], most=_MAX_SPREAD)
        spread = [np.linspace(*_ends(key, table[key]), table["count"]) for key in required]
        groups += [
            theory.Group(1, mean0, mean1, variance, table.get("name", ""))
            for mean0, mean1, variance in np.transpose(spread).tolist()
        ]
    return groups


def _ends(key: str, value: Any) -> tuple[float, float]:
    ends = value if isinstance(value, list) else [value, value]
    if len(ends) != 2:
        raise ValueError(f"{key} must be a number or a range [first, last]; got {value}.")
    for end in ends:
        check_finite(key, end)
    return ends[0], ends[1]

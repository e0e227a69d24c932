"""From the values of a sweep's axes to a distribution and a rule."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np

import theory
from fwba_jax import Cell
from fwba_jax._inputs.checks import Mistake, check_count, check_finite
from fwba_jax._inputs.names import listing, look_up
from fwba_jax.mitigations import Mitigation
from fwba_jax.rules import RULES, SVM, Descent, Ridge
from sims._runner.experiment import Point

SYNTHETIC_AXES = (
    "weak",
    "weak_opposed",
    "strong",
    "weak_variance",
    "weak_variance1",
    "strong_variance",
)
RULE_OPTIONS = (
    *("learning_rate", "epochs", "batch_size", "penalty", "alpha"),
    *("intercept_rate", "intercept_penalty"),
)
_DATA_DEFAULTS = dict(theory.synthetic.__kwdefaults__ or {})
DATA_AXES = tuple(_DATA_DEFAULTS)
_MAX_SPREAD = 100_000


def has_distribution(point: Point) -> bool:
    """A name or a number on that axis is a label of the user's own."""
    return not isinstance(point.get("distribution"), str | int | float | None)


def distribution_at(point: Point) -> Any:
    if has_distribution(point):
        return point["distribution"]
    return _synthetic(*(point.get(axis, default) for axis, default in _DATA_DEFAULTS.items()))


def rule_at(point: Point) -> Any:
    """The point's rule, with whichever options are set."""
    rule = point.get("rule", "sgd")
    if isinstance(rule, str):
        rule = _imported(rule) if ":" in rule else look_up("rule", rule, RULES)
    options = {name: point[name] for name in RULE_OPTIONS if point.get(name) is not None}
    options = options and {name: options[name] for name in _options_of(rule) if name in options}
    if not options:
        return rule
    if isinstance(rule, Descent):
        return replace(rule, **options)
    lam = options.get("alpha", rule.lam)
    if isinstance(rule, SVM):
        return SVM(lam=lam)
    return Ridge(lam=lam, lam_b=options.get("intercept_penalty", lam * rule.lam_b / rule.lam))


def _options_of(rule: Any) -> tuple[str, ...]:
    if isinstance(rule, Descent):
        return RULE_OPTIONS[:-1]
    if isinstance(rule, Ridge):
        return "alpha", "intercept_penalty"
    return ("alpha",) if isinstance(rule, SVM) else ()


def mitigation_at(point: Point) -> Any:
    given = point.get("mitigation", "none")
    return _imported(given) if isinstance(given, str) and ":" in given else given


def method_at(point: Point) -> tuple[Any, Mitigation]:
    """The point's rule and mitigation as values, checked as a cell checks them."""
    cell = Cell(theory.synthetic(), 1, rule_at(point), mitigation_at(point))
    return cell.rule, cell.mitigation


def without_idle_options(points: list[Point]) -> list[Point]:
    """Unset the options that a point's rule does not have. One that no rule has is a mistake."""

    @cache
    def idle(rule_name: str, penalty: str | None) -> dict[str, None]:
        rule = rule_at({"rule": rule_name, "penalty": penalty})
        kept = set(_options_of(rule))
        if isinstance(rule, Descent) and rule.penalty == "none":
            kept.remove("alpha")
        return {option: None for option in given if option not in kept}

    given = [option for option in RULE_OPTIONS if points[0].get(option) is not None]
    trimmed = [point | idle(point["rule"], point.get("penalty")) for point in points]
    for option in given:
        if all(point[option] is None for point in trimmed):
            rules = listing(dict.fromkeys(point["rule"] for point in points))
            raise Mistake(
                f"--{option.replace('_', '-')} has no effect on {rules} with these settings. "
                + (
                    "Add --penalty l2 to a gradient rule, or drop it."
                    if option == "alpha"
                    else "Drop it."
                )
            )
    return list({tuple(point.values()): point for point in trimmed}.values())


@lru_cache(maxsize=4096, typed=True)
def _synthetic(*values: Any) -> theory.Gaussians:
    return theory.synthetic(**dict(zip(_DATA_DEFAULTS, values, strict=True)))


@cache
def _imported(address: str) -> Any:
    """The value that "module:name" names. A classifier's class is taken with its defaults."""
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
    value = look_up(f"name in {module}", name, {k: v for k, v in values.items() if k[0] != "_"})
    if not (isinstance(value, type) and hasattr(value, "get_params")):
        return value
    try:
        return value()
    except TypeError as error:
        raise Mistake(
            f"{address} needs arguments; make it in a file of your own: {error}"
        ) from error


def groups_from(tables: Sequence[Mapping[str, Any]], *, counts: bool) -> list[theory.Group]:
    """Groups as a TOML file writes them. [first, last] spreads a value over the features."""
    required = ("mean0", "mean1", "variance")
    groups = []
    for table in tables:
        if counts and table.keys() & {"variance", "variance1"}:
            raise Mistake("A count's mean sets its variance; drop that from [[groups]].")
        table = {**table, "variance": 1.0} if counts else table  # which counts never read
        for key in table:
            look_up("group setting", key, dict.fromkeys(("count", *required, "variance1", "name")))
        if missing := [key for key in ("count", *required) if key not in table]:
            raise Mistake(f"Each [[groups]] table needs {listing(missing)}; got {dict(table)}.")
        if isinstance(table["count"], float) and table["count"].is_integer():
            table = {**table, "count": int(table["count"])}
        numbers = [key for key in (*required, "variance1") if key in table]
        if not any(isinstance(table[key], list) for key in numbers):
            groups.append(theory.Group(**table))
            continue
        check_count("The count of a group with a range", table["count"], most=_MAX_SPREAD)
        spread = [np.linspace(*_ends(key, table[key]), table["count"]) for key in numbers]
        groups += [
            theory.Group(1, name=table.get("name", ""), **dict(zip(numbers, values, strict=True)))
            for values in np.transpose(spread).tolist()
        ]
    return groups


def _ends(key: str, value: Any) -> tuple[float, float]:
    ends = value if isinstance(value, list) else [value, value]
    if len(ends) != 2:
        raise Mistake(f"{key} must be a number or a range [first, last]; got {value}.")
    for end in ends:
        check_finite(key, end)
    return ends[0], ends[1]

"""Build the data distribution and the learning rule for one parameter setting of a sweep."""

from dataclasses import replace
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import fwba_jax
import theory
from sims._runner.experiment import Point
from sims._runner.flags import OneOf

RULE_OPTIONS = (
    *("learning_rate", "epochs", "batch_size", "penalty", "alpha"),
    *("multiclass", "intercept_rate", "intercept_penalty"),
)
PARTS = ("group", "label")  # the axes that choose which group's and class's bias is measured
_DATA_DEFAULTS = dict(theory.synthetic.__kwdefaults__ or {})
DATA_AXES = tuple(_DATA_DEFAULTS)
SYNTHETIC_AXES = tuple(axis for axis in DATA_AXES if axis not in ("prior", "origin"))


def has_distribution(point: Point) -> bool:
    """Whether a parameter setting's `distribution` is a distribution object, not just a label."""
    return not isinstance(point.get("distribution"), str | int | float | None)


def distribution_at(point: Point) -> Any:
    if has_distribution(point):
        return point["distribution"]
    return _synthetic(*(point.get(axis, default) for axis, default in _DATA_DEFAULTS.items()))


def rule_at(point: Point) -> Any:
    """Build a parameter setting's learning rule, with its options (such as `epochs`) applied."""
    rules, rule = fwba_jax.rules, point.get("rule", "sgd")
    if isinstance(rule, str):
        rule = _imported(rule) if ":" in rule else OneOf("rule", rules.RULES).pick(rule)
    options = {name: point[name] for name in RULE_OPTIONS if point.get(name) is not None}
    options = options and {name: options[name] for name in _options_of(rule) if name in options}
    if not options:
        return rule
    if isinstance(rule, rules.Descent):
        return replace(rule, **options)
    lam = options.get("alpha", rule.lam)
    if isinstance(rule, rules.SVM):
        return rules.SVM(lam=lam)
    lam_b = options.get("intercept_penalty", lam * rule.lam_b / rule.lam)
    return rules.Ridge(lam=lam, lam_b=lam_b)


def _options_of(rule: Any) -> tuple[str, ...]:
    if isinstance(rule, fwba_jax.rules.Descent):
        return RULE_OPTIONS[:-1]
    if isinstance(rule, fwba_jax.rules.Ridge):
        return "alpha", "intercept_penalty"
    return ("alpha",) if isinstance(rule, fwba_jax.rules.SVM) else ()


def mitigation_at(point: Point) -> Any:
    given = point.get("mitigation", "none")
    return _imported(given) if isinstance(given, str) and ":" in given else given


def method_at(point: Point) -> tuple[Any, Any]:
    """Build a parameter setting's learning rule and bias mitigation; refuse an invalid pair."""
    cell = fwba_jax.Cell(theory.synthetic(), 1, rule_at(point), mitigation_at(point))
    return cell.rule, cell.mitigation


def unused_options(point: Point) -> set[str]:
    """Name the training options (such as `epochs`) that a setting's learning rule ignores."""
    return _unused_options(point["rule"], point.get("penalty"))


@cache
def _unused_options(name: str, penalty: str | None) -> set[str]:
    rule = rule_at({"rule": name, "penalty": penalty})
    unpenalized = isinstance(rule, fwba_jax.rules.Descent) and rule.penalty == "none"
    return {*RULE_OPTIONS} - {*_options_of(rule)} | ({"alpha"} if unpenalized else set())


@lru_cache(maxsize=4096, typed=True)
def _synthetic(*values: Any) -> theory.Gaussians:
    return theory.synthetic(**dict(zip(_DATA_DEFAULTS, values, strict=True)))


@cache
def _imported(address: str) -> Any:
    """Import the object at "module:name". A classifier class is instantiated with its defaults."""
    module, _, name = address.partition(":")
    module = module.removesuffix(".py")
    if not all(map(str.isidentifier, module.split("."))):
        raise ValueError(f"{address!r} must be MODULE:NAME, such as mine:forest for mine.py.")
    try:
        values = vars(import_module(module))
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):  # something that it imports
            raise
        raise ValueError(
            f"There is no module {module!r} for {address!r}. Put {module}.py in this folder."
        ) from None
    value = OneOf(f"name in {module}", {k: v for k, v in values.items() if k[0] != "_"}).pick(name)
    if not (isinstance(value, type) and hasattr(value, "get_params")):
        return value
    try:
        return value()
    except TypeError as error:
        raise ValueError(
            f"{address} needs arguments; make it in a file of your own: {error}"
        ) from error

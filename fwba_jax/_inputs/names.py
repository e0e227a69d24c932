"""Name users' values in tables, by what sets each apart, as in "Stretch(factor=8)"."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_LONGEST, _DEEPEST, _MOST_ITEMS, _MOST_SHOWN = 100, 6, 20, 4
_PLAIN = str | int | float | np.generic | np.ndarray | None


def name_of(value: object) -> str:
    """A short label for a user's function, model or other value, to show in a table."""
    for name in (value, getattr(value, "name", None), getattr(value, "__name__", None)):
        if isinstance(name, str):
            return name
    if isinstance(value, partial):
        kind, settings = name_of(value.func), [*map(name_of, value.args)]
        settings += [f"{key}={name_of(setting)}" for key, setting in value.keywords.items()]
    elif is_dataclass(value):
        kind = type(value).__name__
        given = [f.name for f in fields(value) if getattr(value, f.name) is not f.default]
        settings = [f"{key}={name_of(getattr(value, key))}" for key in given]
    else:  # an address differs from run to run, and scikit-learn folds long lines
        return " ".join(without_addresses(repr(value)).split())[:_LONGEST]
    return f"{kind}({', '.join(settings)})"[:_LONGEST]


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def labels_of(values: Sequence[Any]) -> list[str]:
    """Give each value, such as the models compared in a sweep, a distinct label to show in tables.

    The label is the value's name. Users' values that share a name get the settings in which they
    differ, and any that are still alike get a number, as in "a", "a (2)".
    """
    labels, namesakes = [name_of(value) for value in values], defaultdict(list)
    for place, label in enumerate(labels):
        namesakes[label].append(place)
    for name, places in namesakes.items():
        alike = [values[place] for place in places]
        if len(alike) > 1 and not all(map(_is_ours, alike)):
            for place, settings in zip(places, _differences(alike), strict=True):
                labels[place] = f"{name.partition('(')[0]}({settings})" if settings else name
    seen: Counter[str] = Counter()
    for place, label in enumerate(labels):
        seen[label] += 1
        labels[place] = label if seen[label] == 1 else f"{label} ({seen[label]})"
    return labels


def labels_or_positions(values: Sequence[Any]) -> list[str | int]:
    """Label users' own objects by name, and this library's values and numbers by list position.

    Strings label themselves. The names are those of `labels_of`.
    """
    return [
        value if isinstance(value, str) else place if _is_ours(value) else label
        for place, (value, label) in enumerate(zip(values, labels_of(values), strict=True))
    ]


def _is_ours(value: Any) -> bool:
    """Whether a value is plain data, or an object of this library that holds no outside code."""
    if isinstance(value, tuple | list):
        return all(map(_is_ours, value))
    if str(getattr(value, "__module__", "")).startswith(("fwba_jax.", "theory.")):
        return not is_dataclass(value) or all(_is_ours(part) for _, part in _parts(value))
    return not callable(value) and not hasattr(value, "fit") and not hasattr(value, "apply")


def _differences(values: list[Any]) -> list[str]:
    """Describe each object by the settings that differ among `values`, as in "factor=8"."""
    settings = [dict(_settings(value, ())) for value in values]
    shared = [path for path in settings[0] if all(path in own for own in settings)]
    paths = [path for path in shared if len({own[path] for own in settings}) > 1][:_MOST_SHOWN]
    ends = Counter(path[-1] for path in paths)
    names = {path: path[-1] if ends[path[-1]] == 1 else ".".join(path) for path in paths}
    return [", ".join(f"{names[path]}={own[path]}" for path in paths) for own in settings]


def _settings(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each nested attribute of `value`, as its path of names and its value as text."""
    parts = list(_parts(value)) if len(path) < _DEEPEST else []
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist() if value.size <= _MOST_ITEMS else "array"
    if path:
        yield path, (name_of(value).partition("(")[0] if parts else name_of(value)[:40])
    for name, part in parts:
        yield from _settings(part, (*path, str(name)))


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    """The values that a function, estimator, dataclass or other object holds, by name."""
    if isinstance(value, _PLAIN | type | ModuleType):
        return
    if isinstance(value, FunctionType):
        code, defaults = value.__code__, value.__defaults__ or ()
        yield from zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False)
        yield from (value.__kwdefaults__ or {}).items()
        for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                yield name, cell.cell_contents
    elif isinstance(value, MethodType):
        yield "self", value.__self__
    elif isinstance(value, partial):
        yield from [("function", value.func), ("args", value.args), *value.keywords.items()]
    elif hasattr(value, "get_params"):
        steps = dict(getattr(value, "steps", ()))  # a Pipeline's
        yield from (steps or value.get_params(deep=False)).items()
    elif is_dataclass(value):
        yield from ((f.name, getattr(value, f.name)) for f in fields(value) if f.compare)
    else:
        held = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        yield from list(held.items())[:_MOST_ITEMS]

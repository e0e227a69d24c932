"""A digest of all that a value computes with, so that saved results can be told from stale ones.

Users' functions count by their code, constants and whatever they refer to; comments and layout do
not count. Our own methods count by name, settings and `version`, so that a release which changes
none of those keeps users' runs. Where a user's code calls ours, it could call any of it, so then
all our source counts.
"""

import copyreg
import dis
import hashlib
import logging
import re
import sys
from collections.abc import Iterator
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from enum import Enum
from functools import cached_property
from importlib import import_module
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from sims._runner.owners import OURS, owner, source_digest

# Code that uses these names depends on more than can be seen here.
_REACHES_OUT = re.compile(
    r"load|loads?txt|loadmat|load_(npz|file|svmlight_file)|genfromtxt|fromfile|memmap|read(lines?|_\w+)?"
    r"|environ|getenv|argv|input|eval|exec|globals|modules|import_module|__import__|urlopen"
)
_WRITING = {"w", "a", "wb", "ab", "wt", "at"}
_BOOKKEEPING = {"_abc_impl", "__repr__", "__annotate__", "__annotate_func__", "__replace__"}


@dataclass
class Identity:
    """`unknown` says why the digest cannot be trusted; `revised`, that a method is past version 1.

    `words` are the strings, arguments and attributes in the user's code.
    """

    digest: str = ""
    unknown: str = ""
    revised: bool = False
    by_user: bool = False
    words: set[str] = field(default_factory=set)


def identify(value: Any, *, may_read: bool = False) -> Identity:
    """With `may_read`, the caller vouches for whatever the code reads from outside."""
    walk = _Walk(may_read)
    try:
        walk.found.digest = walk.digest(value, False)
    except RecursionError:
        walk.found.unknown = "it is nested too deeply"
    return walk.found


class _Walk:
    def __init__(self, may_read: bool) -> None:
        self.found, self._may_read = Identity(), may_read
        self._seen: dict[tuple[int, bool], tuple[Any, str]] = {}

    def digest(self, value: Any, inside: bool) -> str:
        """`inside` is whether a user's code refers to the value."""
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            if isinstance(value, str) and inside:
                self.found.words.add(value)
            whole = isinstance(value, float) and value.is_integer() and not inside
            return repr(int(value) if whole else value)
        key = id(value), inside
        if key not in self._seen:
            self._seen[key] = value, f"cycle {len(self._seen)}"  # holding it keeps its id its own
            state = hashlib.sha256()
            for part in self._parts(value, inside):
                state.update(
                    hashlib.sha256(part.encode() if isinstance(part, str) else part).digest()
                )
            self._seen[key] = value, state.hexdigest()[:24]
        return self._seen[key][1]

    def _each(self, values: Any, inside: bool) -> list[str]:
        return [self.digest(value, inside) for value in values]

    def _parts(self, value: Any, inside: bool) -> list[Any]:
        kind = type(value)
        if kind in (tuple, list):
            return [kind.__name__, *self._each(value, inside)]
        if kind is dict or kind.__name__ == "mappingproxy":
            return ["dict", *self._each(value, inside), *self._each(value.values(), inside)]
        if kind in (set, frozenset):
            return ["set", *sorted(self._each(sorted(value, key=repr), inside))]
        if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
            table = pd.DataFrame(value)
            columns = [np.asarray(column) for _, column in table.items()]
            return self._each([kind, list(table), table.index.to_numpy(), columns], inside)
        if kind is np.ndarray or kind is np.memmap or kind.__name__ == "ArrayImpl":
            return self._array(value, inside)
        if isinstance(value, ModuleType):
            if owner(value.__name__) != "user":
                return [self._by_name(value.__name__, value.__name__, inside)]
            return [self.digest({k: v for k, v in vars(value).items() if k[:2] != "__"}, True)]
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, FunctionType):
            return self._function(value, inside)
        if isinstance(value, MethodType):
            return self._each((value.__func__, value.__self__), inside)
        if isinstance(value, type):
            return self._class(value, inside)
        return self._instance(value, inside)

    def _array(self, value: Any, inside: bool) -> list[Any]:
        array = np.asarray(value)
        if array.dtype.hasobject:
            return [str(array.shape), *self._each(array.ravel().tolist(), inside)]
        return [f"{array.dtype}{array.shape}", np.ascontiguousarray(array).ravel().view(np.uint8)]

    def _by_name(self, module: str, name: str, inside: bool) -> str:
        match owner(module):
            case "us":
                return name + "".join(map(source_digest, OURS)) if inside else name
            case "package":
                return f"{module}.{name}{source_digest(module.partition('.')[0])}"
        return f"{module.partition('.')[0]}.{name}"

    def _function(self, function: FunctionType, inside: bool) -> list[str]:
        module = function.__globals__.get("__name__", "")
        closure = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        # `super()` holds the class, which counts through the instance.
        cells = [c.cell_contents for name, c in closure if name != "__class__" and _filled(c)]
        if owner(module) != "user":
            bound = (
                [cells, function.__defaults__]
                if "<locals>" in function.__qualname__ or cells
                else []
            )
            return [
                self._by_name(module, function.__qualname__, inside),
                *self._each(bound, inside),
            ]

        self.found.by_user = True
        steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
        imports = [self._imported(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
        settings = [function.__defaults__, function.__kwdefaults__, vars(function)]
        outside = _reaches_out(steps)
        if outside and not self._may_read:
            self._doubt(f"{function.__qualname__} may read files or settings (it uses `{outside}`)")
        used = _globals_used(function, steps)
        return self._each([function.__code__, used, cells, imports, settings], True)

    def _imported(self, name: str) -> ModuleType | None:
        try:
            module = import_module(name)
            if owner(name) != "user" or not hasattr(module, "__path__"):
                return module
        except (ImportError, ValueError):
            pass
        self._doubt(f"it imports {name or 'a neighboring module'} as it runs")
        return None

    def _code(self, code: CodeType) -> list[str]:
        """By instruction, since a docstring moves the constants' places."""
        self.found.words.update(
            code.co_names, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        )
        shape = (code.co_argcount, code.co_kwonlyargcount, code.co_varnames, code.co_flags & 0xAC)
        parts = [repr(shape)]
        for step in dis.get_instructions(code):
            if step.opcode in dis.hasconst and step.arg is not None:
                parts.append(f"{step.opname} {self.digest(code.co_consts[step.arg], True)}")
            elif step.opname not in ("NOP", "EXTENDED_ARG"):
                parts.append(f"{step.opname} {step.argval}")
        return parts

    def _class(self, kind: type, inside: bool) -> list[str]:
        if owner(kind.__module__) != "user":
            # An estimator of ours has no version, so it counts by our source.
            changeable = hasattr(kind, "get_params")
            return [self._by_name(kind.__module__, kind.__qualname__, inside or changeable)]
        self.found.by_user = True
        members = {name: member for name, member in vars(kind).items() if _is_written(name, member)}
        return [kind.__qualname__, *self._each([kind.__bases__, members], True)]

    def _instance(self, value: Any, inside: bool) -> list[str]:
        kind, whose = type(value), owner(type(value).__module__)
        if isinstance(value, logging.Logger) or value is np.random.mtrand._rand:
            return [kind.__name__]  # SciPy's distributions hold the latter, unused
        if isinstance(value, Enum):
            return self._each([kind, value.name, value.value], inside)
        if whose == "us" and is_dataclass(value):
            version = getattr(value, "version", 1)
            self.found.revised |= version != 1
            # A setting at its default is left out, so that a release can add one.
            settings = {f.name: getattr(value, f.name) for f in fields(value) if f.compare}
            defaults = {f.name: f.default for f in fields(value)}
            changed = {
                name: v for name, v in settings.items() if not _is_default(v, defaults[name])
            }
            return self._each([kind, version, changed], inside)
        if isinstance(value, property | cached_property | staticmethod | classmethod):
            return self._each(
                [getattr(value, a, None) for a in ("fget", "func", "__func__")], inside
            )
        home, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
        if isinstance(home, str) and isinstance(name, str) and callable(value):
            if owner(home) != "user" and getattr(sys.modules.get(home), name, None) is value:
                return [self._by_name(home, name, inside)]
            if whose != "user" and hasattr(value, "__wrapped__") and not hasattr(value, "jvp"):
                return self._each([kind, value.__wrapped__], inside)  # cached, or compiled
        self.found.by_user |= whose != "us" and hasattr(value, "get_params")
        try:
            reduce = copyreg.dispatch_table.get(kind)
            reduced: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # whatever cannot be pickled raises what it likes
            self._doubt(f"it holds a {kind.__name__}, whose state cannot be read")
            return [kind.__name__]
        if isinstance(reduced, str):
            return [reduced]
        parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
        if len(parts) > 2 and isinstance(parts[2], dict):
            parts[2] = {name: part for name, part in parts[2].items() if name != "_sklearn_version"}
        return self._each([kind, *parts], inside or whose == "user")

    def _doubt(self, reason: str) -> None:
        self.found.unknown = self.found.unknown or reason


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _reaches_out(steps: list[dis.Instruction]) -> str:
    """A name by which the code may read from outside. Opening a file to write it is harmless."""
    names = [step.argval for step in steps if step.opcode in dis.hasname]
    modes = [step for step in steps if isinstance(step.argval, str) and step.argval in _WRITING]
    writing = {
        step.positions and step.positions.lineno for step in modes if step.opcode in dis.hasconst
    }
    opens = [step for step in steps if step.opcode in dis.hasname and step.argval == "open"]
    if any((step.positions and step.positions.lineno) not in writing for step in opens):
        return "open"
    return next(filter(_REACHES_OUT.fullmatch, names), "")


def _globals_used(function: FunctionType, steps: list[dis.Instruction]) -> dict[str, Any]:
    """Of a user's module that is only read as `module.name`, just those names."""
    used = {}
    for step, following in pairwise(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__:
            name, value = step.argval, function.__globals__[step.argval]
            dotted = following.opname in ("LOAD_ATTR", "LOAD_METHOD")
            if dotted and isinstance(value, ModuleType) and owner(value.__name__) == "user":
                name, value = f"{name}.{following.argval}", getattr(value, following.argval, None)
            used[name] = value
    return used


def _filled(cell: Any) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _is_written(name: str, member: Any) -> bool:
    """Whether a class's member is its author's, and not made by Python or `dataclass`."""
    if name in _BOOKKEEPING or type(member).__name__ == "member_descriptor":
        return False
    return not name.startswith("__") or isinstance(member, FunctionType)


def _is_default(value: Any, default: Any) -> bool:
    simple = isinstance(value, str | int | float | tuple) and default is not MISSING
    return value is default or (simple and value == default)

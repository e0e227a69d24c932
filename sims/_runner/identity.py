"""Hash a value with all the code and data that it uses, to tell saved results from stale ones.

There are two rules. A value made only of this project's methods is hashed by their saved names,
settings and `version`, so its runs outlive a release. Any other value is hashed by all that a
worker would have to be sent to use it: its pickled state, the compiled code of the user's functions
and classes with whatever they name, and the source of the packages that they call, ours included.
"""

import copyreg
import hashlib
import inspect
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from sims._runner.owners import OURS, imports_of, owner, source_digest

# Code that uses one of these names may depend on files or settings that no digest can see.
_READS = re.compile(
    r"load|loads?txt|loadmat|load_(npz|file|svmlight_file)|genfromtxt|fromfile|memmap|open"
    r"|read(lines?|_\w+)?|environ|getenv|argv|input|eval|exec|globals|modules|import_module"
    r"|__import__|urlopen"
)
_OPENS_TO_WRITE = re.compile(r"""open\([^()]*["'][wa][bt]?["']""")
# What Python and `dataclass` put in a class, which says nothing of how it computes.
_BOOKKEEPING = re.compile(
    r"_abc_impl|__(dict|weakref|doc|module|repr|replace|slotnames|firstlineno|annotat\w+"
    r"|dataclass_\w+)__"
)


@dataclass
class Identity:
    """A cache key: the hash of an object's code and data, and whether that hash can be trusted.

    Attributes:
        doubt: Why the digest cannot be trusted, if it cannot.
        revised: Whether the value holds one of our methods whose version is past 1.
        by_user: Whether it holds the user's code, another package's, or a scikit-learn estimator.
        words: The strings, arguments and attribute names in the user's code.
    """

    digest: str = ""
    doubt: str = ""
    revised: bool = False
    by_user: bool = False
    words: set[str] = field(default_factory=set)


def identify(value: Any, *, may_read: bool = False) -> Identity:
    """Hash `value` with all the code and data that it uses, for use as a cache key.

    Code that may read files marks the hash as unreliable, unless `may_read` says that the caller
    hashes those files itself.
    """
    for strict in (False, True):
        hasher = _Hasher(strict, may_read)
        try:
            hasher.found.digest = hasher.digest(value)
        except RecursionError:
            hasher.found.doubt = "it is nested too deeply"
        if not hasher.found.by_user:
            break
    return hasher.found


def is_default(value: Any, default: Any) -> bool:
    return value is default or (isinstance(value, str | int | float | tuple) and value == default)


class _Hasher:
    """Hashes a value recursively, including the code of the user's functions and classes.

    If `strict`, as for values that hold user code, this project's source is hashed too, and 1
    differs from 1.0.
    """

    def __init__(self, strict: bool, may_read: bool) -> None:
        self.found, self._strict, self._may_read = Identity(), strict, may_read
        self._seen: dict[int, tuple[Any, str]] = {}  # holding a value keeps its id from reuse

    def digest(self, value: Any) -> str:
        if not self._strict:  # to our methods 1, 1.0 and np.int64(1) are the same setting
            value = value.item() if isinstance(value, np.generic) else value
            value = int(value) if isinstance(value, float) and value.is_integer() else value
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            if isinstance(value, str):
                self.found.words.add(value)
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, f"cycle {len(self._seen)}"
            parts = [p.encode() if isinstance(p, str) else p for p in self._parts(value)]
            joined = b"".join(hashlib.sha256(part).digest() for part in parts)
            self._seen[id(value)] = value, hashlib.sha256(joined).hexdigest()[:24]
        return self._seen[id(value)][1]

    def _each(self, *values: Any) -> list[str]:
        return [self.digest(value) for value in values]

    def _parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in (tuple, list):
            return [kind.__name__, *self._each(*value)]
        if kind in (dict, MappingProxyType):
            return ["dict", *self._each(*value, *value.values())]
        if kind in (set, frozenset):
            return ["set", *sorted(self._each(*sorted(value, key=repr)))]
        if kind in (np.ndarray, np.memmap) or kind.__name__ == "ArrayImpl":
            array = np.asarray(value)
            if array.dtype.hasobject:
                return [str(array.shape), *self._each(*array.ravel().tolist())]
            return [f"{array.dtype}{array.shape}", array.ravel().view(np.uint8)]
        if kind is pd.DataFrame and not self._strict:  # a data set that one of our experiments read
            columns = [np.asarray(column) for _, column in value.items()]
            return self._each(kind, list(value), value.index.to_numpy(), columns)
        if isinstance(value, ModuleType):
            if owner(value.__name__) != "user":
                return [self._by_name(value.__name__, value.__name__)]
            return self._each({k: v for k, v in vars(value).items() if not k.startswith("__")})
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        return self._class(value) if isinstance(value, type) else self._instance(value)

    def _by_name(self, module: str, name: str) -> str:
        package = module.partition(".")[0]
        match owner(module):
            case "us":
                return name + "".join(map(source_digest, OURS if self._strict else ()))
            case "package":
                self.found.by_user = True
                return f"{module}.{name}{source_digest(package)}"
        return f"{package}.{name}"

    def _code(self, code: CodeType) -> list[str]:
        """Hash a code object's parts, except file and line numbers, so layout has no effect."""
        arguments = code.co_argcount, code.co_kwonlyargcount, code.co_flags
        self.found.words.update(code.co_varnames[: sum(arguments[:2])])
        names = code.co_names, repr((code.co_varnames, code.co_freevars))
        return self._each(code.co_code, code.co_exceptiontable, code.co_consts, names, arguments)

    def _function(self, function: FunctionType) -> list[str]:
        """Hash a function's parts: a library's by its name, a user's by its code and globals."""
        module, closure = function.__globals__.get("__name__", ""), _closure(function)
        if owner(module) != "user":
            made_here = closure or "<locals>" in function.__qualname__
            held: list[Any] = [closure, function.__defaults__] if made_here else []
            if made_here and owner(module) != "us":
                held += filter(None, [function.__kwdefaults__, vars(function)])
            return [self._by_name(module, function.__qualname__), *self._each(*held)]
        self.found.by_user = True
        codes = list(_with_nested(function.__code__))
        names = [name for code in codes for name in code.co_names]
        named = {name: function.__globals__[name] for name in names if name in function.__globals__}
        # A reader may have been imported under another name.
        names += [str(getattr(f, "__name__", "")) for f in named.values() if callable(f)]
        if (reader := _reader(function, names)) and not self._may_read:
            self._doubt(f"{function.__qualname__} may read files or settings (it uses `{reader}`)")
        imports = imports_of(codes)
        if None in imports:
            self._doubt(f"{function.__qualname__} imports a package of yours as it runs")
        defaults = function.__defaults__, function.__kwdefaults__
        return self._each(function.__code__, named, closure, imports, defaults, vars(function))

    def _class(self, kind: type) -> list[str]:
        self.found.by_user |= hasattr(kind, "get_params")  # an estimator has no version
        if owner(kind.__module__) != "user":
            return [self._by_name(kind.__module__, kind.__qualname__)]
        self.found.by_user = True
        members = {k: v for k, v in vars(kind).items() if not _BOOKKEEPING.fullmatch(k)}
        return [kind.__qualname__, *self._each(type(kind), kind.__bases__, members)]

    def _instance(self, value: Any) -> list[str]:
        kind, whose = type(value), owner(type(value).__module__)
        if isinstance(value, logging.Logger) or value is np.random.mtrand._rand:
            return [kind.__name__]  # SciPy's distributions hold NumPy's global generator, unused
        if whose == "us" and is_dataclass(value):
            version = getattr(value, "version", 1)
            self.found.revised |= version != 1
            # A setting at its default is left out, so that a release can add one.
            settings = [(f.name, getattr(value, f.name), f) for f in fields(value) if f.compare]
            changed = {name: v for name, v, f in settings if not is_default(v, f.default)}
            return self._each(kind, version, changed)
        if isinstance(value, property | cached_property | staticmethod | classmethod):
            held = [getattr(value, name, None) for name in ("fget", "fset", "func", "__func__")]
            return self._each(kind, *held)
        if inspect.ismethod(value):
            return self._each(value.__func__, value.__self__)
        home, name = str(getattr(value, "__module__", "")), str(getattr(value, "__name__", ""))
        if getattr(sys.modules.get(home), name, None) is value and owner(home) != "user":
            return [self._by_name(home, name)]  # such as a ufunc, or a function that JAX compiles
        return self._pickled(value)

    def _pickled(self, value: Any) -> list[str]:
        kind = type(value)
        try:
            reduce = copyreg.dispatch_table.get(kind)
            state: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # what cannot be pickled may raise anything
            self._doubt(f"it holds a {kind.__name__}, whose state cannot be read")
            return [kind.__name__]
        # Pickle saves a cached function by its name alone, and a user's class may leave things out.
        if isinstance(state, str) or owner(kind.__module__) == "user":
            state = state, getattr(value, "__dict__", None)
        return self._each(kind, *map(_comparable, state))

    def _doubt(self, reason: str) -> None:
        self.found.doubt = self.found.doubt or reason


def _comparable(part: Any) -> Any:
    """Prepare part of an object's pickled state for hashing, dropping scikit-learn's version."""
    if isinstance(part, dict):
        return {name: value for name, value in part.items() if name != "_sklearn_version"}
    return list(part) if isinstance(part, Iterator) else part


def _closure(function: FunctionType) -> list[Any]:
    """List the values in a function's closure, except the class that `super()` captures."""
    values = []
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            values += [cell.cell_contents] * (name != "__class__")
    return values


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _reader(function: FunctionType, names: list[str]) -> str | None:
    """Return the first of `names`, used by `function`, that may read files or the environment.

    Return None if there is none. An `open` that only writes does not count.
    """
    with suppress(OSError):  # it has no source file
        if "open" in names and "open" not in _OPENS_TO_WRITE.sub("", inspect.getsource(function)):
            names = [name for name in names if name != "open"]
    return next(filter(_READS.fullmatch, names), None)

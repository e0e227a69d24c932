"""Cache traced JAX programs on disk, for commands that ask for it.

JAX's own cache is keyed by the traced program, so it saves compiling but not tracing. Tracing a
training loop takes half a second, during which no other Python thread runs.
"""

import gzip
import json
import zlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Any

import jax

Locate = Callable[[Any], Path | None]

_locate: ContextVar[Locate | None] = ContextVar("locate", default=None)


@contextmanager
def saving_traces(locate: Locate) -> Iterator[None]:
    """Within this context, cache on disk the JAX traces of the `Jitted` functions called.

    Only the current thread is affected.

    `locate` is given a function, its static arguments and the other arguments' shapes. It returns a
    cache file whose name depends on those and on all the code that they run, or None not to cache.
    """
    token = _locate.set(locate)
    try:
        yield
    finally:
        _locate.reset(token)


class Jitted:
    """Like `jax.jit`, but within `saving_traces` the traced program is cached on disk.

    The function's first `static` arguments are static, and `options` go to the compiler.
    """

    def __init__(self, function: Callable[..., Any], static: int, options: dict[str, Any]) -> None:
        self._function, self._static, self._options = function, static, options
        self._plain = jax.jit(function, static_argnums=range(static), compiler_options=options)
        self._loaded: dict[Hashable, Callable[..., Any] | None] = {}
        self._lock = Lock()

    def __call__(self, *arguments: Any) -> Any:
        if (locate := _locate.get()) is None:
            return self._plain(*arguments)
        static, dynamic = arguments[: self._static], arguments[self._static :]
        leaves, structure = jax.tree.flatten(dynamic)
        types = tuple(map(jax.typeof, leaves))
        key = static, structure, types, jax.config.values["jax_enable_x64"]
        with self._lock:  # threads that need one program then share its compilation
            if key not in self._loaded:
                shapes = jax.tree.unflatten(structure, map(repr, types))
                file = locate((self._function, static, shapes))
                self._loaded[key] = self._load(file, arguments) if file else None
        loaded = self._loaded[key]
        return loaded(*dynamic) if loaded else self._plain(*arguments)

    def _load(self, file: Path, arguments: tuple[Any, ...]) -> Callable[..., Any] | None:
        try:
            text = gzip.decompress(file.read_bytes()).decode()
        except (OSError, EOFError, zlib.error):  # missing, or damaged
            text = ""
        if not text:
            with suppress(ValueError, NotImplementedError):  # it calls what cannot be exported
                text = _as_json(jax.export.export(self._plain)(*arguments))
            if not text:
                return None
            with suppress(OSError):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(gzip.compress(text.encode(), 1))
        # A new trace goes through JSON too, or JAX's cache would not know the program next time.
        traced = _from_json(text, arguments[self._static :])
        return jax.jit(traced.call, compiler_options=self._options)


def _as_json(traced: jax.export.Exported) -> str:
    """Serialize an exported JAX program as JSON; "" unless it returns arrays or tuples of them."""
    structure: Any = traced.out_tree
    results = structure.unflatten([f"{a.dtype} {[*a.shape]}" for a in traced.out_avals])
    if structure != jax.tree.structure(_as_tuples(json.loads(json.dumps(results)))):
        return ""
    return json.dumps([traced.mlir_module_serialized.hex(), traced.module_kept_var_idx, results])


def _from_json(text: str, arguments: tuple[Any, ...]) -> jax.export.Exported:
    """Rebuild an exported JAX program from the JSON that `_as_json` wrote.

    A dummy function with the same arguments and result shapes is exported, and its code replaced.
    """
    module, used, results = json.loads(text)
    zeros = jax.jit(lambda *_: jax.tree.map(_zeros, _as_tuples(results)))
    return replace(
        jax.export.export(zeros)(*arguments),
        mlir_module_serialized=bytes.fromhex(module),
        module_kept_var_idx=tuple(used),
    )


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _zeros(description: str) -> jax.Array:
    """Make an array of zeros from a dtype and shape given as text, such as "float32 [2, 3]"."""
    dtype, shape = description.split(" ", 1)
    return jax.numpy.zeros(json.loads(shape), dtype)

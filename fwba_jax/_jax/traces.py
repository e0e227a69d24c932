"""Keep traced programs on disk, for commands that ask for it.

JAX's own cache is keyed by the traced program, so it saves compiling but not tracing. Tracing a
training loop takes half a second, during which no other Python thread runs.
"""

import pickle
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
    """Save and reuse the traces that this thread needs.

    `locate` is given the function, its static arguments and the others' shapes. It returns a file
    that is named for those and for all the code that they run, or None if it cannot.
    """
    token = _locate.set(locate)
    try:
        yield
    finally:
        _locate.reset(token)


class Jitted:
    """`jax.jit` with `static` leading static arguments, which honors `saving_traces`."""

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
                file = locate((self._function, static, structure.unflatten(map(repr, types))))
                self._loaded[key] = file and self._load(file, arguments)
        loaded = self._loaded[key]
        return loaded(*dynamic) if loaded else self._plain(*arguments)

    def _load(self, file: Path, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        try:
            traced = pickle.loads(file.read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):  # missing, or half written
            traced = jax.export.export(self._plain)(*arguments)
            with suppress(OSError):
                file.parent.mkdir(parents=True, exist_ok=True)
                # Its derivative is a closure, which cannot be pickled and is never taken.
                file.write_bytes(pickle.dumps(replace(traced, _get_vjp=None)))
        return jax.jit(traced.call, compiler_options=self._options)

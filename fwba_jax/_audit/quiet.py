"""Silence the warnings of one thread, without touching those of any other."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def without_warnings() -> Iterator[None]:
    """Ignore the warnings that this thread gives inside the block.

    `catch_warnings` will not do: on two threads it restores the filters out of order, and leaves
    every later warning ignored. This filter matches nothing once the block has ended.
    """
    threads = {threading.get_ident()}

    class OnThisThread(type):
        def __subclasscheck__(cls, category: type) -> bool:
            return threading.get_ident() in threads

    category: Any = OnThisThread("AnyWarningOfOneThread", (Warning,), {})
    warnings.simplefilter("ignore", category)
    try:
        yield
    finally:
        threads.clear()
        with suppress(ValueError):  # another thread may have put back a list without it
            warnings.filters.remove(("ignore", None, category, None, 0))  # type: ignore[attr-defined]

"""Spread work over this machine's cores or accelerators, with no global setting.

Compiled programs release the interpreter's lock, so threads are enough.
"""

import sys
import warnings
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from functools import partial
from itertools import cycle, islice
from typing import Any, TypeVar

import jax
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from fwba_jax._inputs.checks import capacity
from fwba_jax._jax.device import on_cpu

Item = TypeVar("Item")
Result = TypeVar("Result")


def worker_count(memory_each: float) -> int:
    """How many workers to start: one for each core or accelerator, or as many as fit in memory."""
    wanted = cpu_count() if on_cpu() else jax.local_device_count()
    return max(1, min(wanted, int(0.8 * capacity() / max(memory_each, 1))))


def sklearn_settings() -> Any:
    """A context manager that gives a worker this thread's scikit-learn settings, if it has any."""
    sklearn: Any = sys.modules.get("sklearn")  # it has no settings until it is imported
    in_use = hasattr(sklearn, "set_config")
    return partial(sklearn.config_context, **sklearn.get_config()) if in_use else nullcontext


def as_finished(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[tuple[Item, Result]]:
    """Run `work` on threads, a few items at a time, and yield (item, result) as each finishes."""
    libraries, settings = ThreadpoolController(), sklearn_settings()

    def on_device(item: Item, device: jax.Device) -> tuple[Item, Result]:
        with jax.default_device(device), settings():
            return item, work(item)

    # OpenMP's limit belongs to the thread that sets it.
    pool = ThreadPoolExecutor(
        workers, initializer=partial(libraries.limit, limits=1, user_api="openmp")
    )
    futures = (pool.submit(on_device, *pair) for pair in zip(items, cycle(jax.local_devices())))
    pending: set[Future[tuple[Item, Result]]] = set()
    # The workers fill the cores, and BLAS rounds differently with each number of threads. Code that
    # calls catch_warnings on several threads can leave its filters behind, so restore the caller's.
    with libraries.limit(limits=1), warnings.catch_warnings():
        try:
            while pending := pending | set(islice(futures, 2 * workers - len(pending))):
                done, pending = wait(pending, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in done)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

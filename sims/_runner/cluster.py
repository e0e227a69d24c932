"""Compute batches of runs on a Dask cluster, sending jobs with their data and getting tables."""

import logging
import pickle
import sys
import sysconfig
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, lru_cache, partial
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from fwba_jax._jax.threads import sklearn_settings
from sims._runner.compilation import cache_compilations
from sims._runner.experiment import Mistake
from sims._runner.ledger import Chunk

log = logging.getLogger(__name__)

Compute = Callable[[list[Chunk], int], Generator[tuple[Chunk, pd.DataFrame]]]
_CONNECT_SECONDS = 5
_CACHED_FUNCTION = type(cache(len))
_SMALL_JOB_BYTES = 1 << 20


@contextmanager
def connect(address: str) -> Iterator[Compute]:
    try:
        from distributed import Client
    except ImportError:
        raise Mistake(
            '--scheduler needs Dask: run pip install ".[cluster]" in the project\'s folder.'
        ) from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Mistake(
            f"No Dask scheduler answered at {address} within {_CONNECT_SECONDS} s. Start one with "
            "`dask scheduler`, and pass the address that it prints, such as tcp://127.0.0.1:8786."
        ) from error
    with client:
        yield partial(_compute, client)


def _compute(client: Any, chunks: list[Chunk], seed: int) -> Generator[tuple[Chunk, pd.DataFrame]]:
    from distributed import KilledWorker, as_completed
    from distributed.client import FutureCancelledError

    def pack(work: Any) -> Any:
        packed = _pickled(work)
        # A job that holds a data set is sent once. As a task's result it outlives any worker.
        return packed if len(packed) < _SMALL_JOB_BYTES else client.submit(bytes, packed)

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Dask's on large tasks
        packed = {key: pack(job.work) for key, job in {id(c.job): c.job for c in chunks}.items()}
    if chunks and not client.nthreads():
        log.warning("The scheduler has no workers yet; waiting for some.")
    waiting, finished = iter(chunks), as_completed(loop=client.loop)
    running: dict[Any, Chunk] = {}
    try:
        while True:
            room = 4 * sum(client.nthreads().values()) + 8 - len(running)
            for chunk in islice(waiting, max(room, 0)):
                task = packed[id(chunk.job)], seed, chunk.runs, sklearn_settings()
                future = client.submit(_on_worker, *task, pure=False)
                running[future] = chunk
                finished.add(future)
            if not running:
                return
            future = next(finished)
            yield running.pop(future), future.result()
    except (KilledWorker, FutureCancelledError) as error:
        raise OSError(f"The cluster could not finish a chunk: {error}") from error


def _on_worker(packed: bytes, seed: int, runs: range, settings: Any) -> pd.DataFrame:
    """Compute a batch of runs on a Dask worker, on one thread, from the pickled job `packed`.

    `settings` applies the scikit-learn configuration of the process that submitted the job.
    """
    work = _unpack(packed)
    with settings():
        # For each chunk, since OpenMP's limit is a thread's own and a job may load a new library.
        threadpool_limits(1)
        return work(seed, runs)


@lru_cache(maxsize=8)
def _unpack(packed: bytes) -> Any:
    """Unpickle a job's function, cached so that its batches of runs share compiled programs."""
    cache_compilations()
    return pickle.loads(packed)


def _pickled(work: Any) -> bytes:
    """Pickle a job for workers that have our packages, but none of the user's own files."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        """It also handles cached functions and properties, minus their caches."""

        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, cached_property):
                return cached_property, (value.func,), {"attrname": value.attrname}
            if isinstance(value, _CACHED_FUNCTION) and value.__module__ in {"__main__", *own}:
                return cache, (value.__wrapped__,)
            return super().reducer_override(value)

    registered = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    own = {name: module for name, module in [*sys.modules.items()] if _is_users(name, module)}
    by_value = [module for name, module in own.items() if name not in registered]
    for module in by_value:
        cloudpickle.register_pickle_by_value(module)
    try:
        Pickler(file := BytesIO()).dump(work)
    except (TypeError, pickle.PicklingError) as error:
        raise Mistake(
            f"This experiment cannot be sent to a cluster: {error}. Create that object inside the "
            "function that uses it, or drop --scheduler."
        ) from error
    finally:
        for module in by_value:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


def _is_users(name: str, module: Any) -> bool:
    """Whether a module is a file of the user's: not ours, not Python's, and not installed."""
    file = Path(getattr(module, "__file__", None) or "site-packages")
    return not (
        getattr(module, "__name__", "") != name
        or name.partition(".")[0] in ("fwba_jax", "theory", "sims", "figures")
        or {"site-packages", "dist-packages"} & {*file.parts}
        or file.is_relative_to(sysconfig.get_path("stdlib"))
    )

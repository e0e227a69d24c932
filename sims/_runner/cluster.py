"""Compute batches of runs on a Dask cluster, sending jobs with their data and getting tables."""

import logging
import pickle
import sys
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial
from importlib import import_module
from itertools import islice
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from sims._runner.compilation import cache_compilations
from sims._runner.ledger import Chunk

log = logging.getLogger(__name__)

Compute = Callable[[list[Chunk], int], Generator[tuple[Chunk, pd.DataFrame]]]
_CONNECT_SECONDS = 5
_SMALL_JOB_BYTES = 1 << 20


@contextmanager
def connect(address: str) -> Iterator[Compute]:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError(
            '--scheduler needs Dask: run pip install ".[cluster]" in the project\'s folder.'
        ) from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answered at {address} within {_CONNECT_SECONDS} s. Start one with "
            "`dask scheduler`, and pass the address that it prints, such as tcp://127.0.0.1:8786."
        ) from error
    with client:
        yield partial(_compute, client)


def _compute(client: Any, chunks: list[Chunk], seed: int) -> Generator[tuple[Chunk, pd.DataFrame]]:
    from distributed import KilledWorker, as_completed
    from distributed.client import FutureCancelledError

    from sims._runner.shipping import dumps

    def pack(work: Any) -> Any:
        packed = dumps(work)
        # A job that holds a data set is sent once. As a task's result it outlives any worker.
        return packed if len(packed) < _SMALL_JOB_BYTES else client.submit(bytes, packed)

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Dask's on large tasks
        packed = {key: pack(job.work) for key, job in {id(c.job): c.job for c in chunks}.items()}
    if chunks and not client.nthreads():
        log.warning("The scheduler has no workers yet; waiting for some.")
    waiting, finished = iter(chunks), as_completed(loop=client.loop)
    settings = sys.modules["sklearn"].get_config() if "sklearn" in sys.modules else {}
    running: dict[Any, Chunk] = {}
    try:
        while True:
            room = 4 * sum(client.nthreads().values()) + 8 - len(running)
            for chunk in islice(waiting, max(room, 0)):
                task = packed[id(chunk.job)], seed, chunk.runs, settings
                future = client.submit(_on_worker, *task, pure=False)
                running[future] = chunk
                finished.add(future)
            if not running:
                return
            future = next(finished)
            yield running.pop(future), future.result()
    except (KilledWorker, FutureCancelledError) as error:
        raise OSError(f"The cluster could not finish a chunk: {error}") from error


def run_chunk(work: Any, seed: int, runs: range) -> pd.DataFrame:
    return work(seed, runs)


def _on_worker(packed: bytes, seed: int, runs: range, settings: dict[str, Any]) -> pd.DataFrame:
    """Compute a batch of runs on a Dask worker, on one thread, from the pickled job `packed`.

    `settings` is the scikit-learn configuration of the process that submitted the job.
    """
    work = _unpack(packed)
    with import_module("sklearn").config_context(**settings) if settings else nullcontext():
        # For each chunk, since OpenMP's limit is a thread's own and a job may load a new library.
        threadpool_limits(1)
        return run_chunk(work, seed, runs)


@lru_cache(maxsize=8)
def _unpack(packed: bytes) -> Any:
    """Unpickle a job's function, cached so that its batches of runs share compiled programs."""
    cache_compilations()
    return pickle.loads(packed)

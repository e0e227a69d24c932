"""A real Dask scheduler and one-core workers on loopback, for the benchmark and the tests."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from distributed import Client

_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def local_cluster(workers: int, *, pinned: bool) -> Iterator[tuple[str, list[subprocess.Popen]]]:
    """The scheduler's address, and the workers. If `pinned`, each is held to a core of its own."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:

        def start(*arguments: str) -> subprocess.Popen:
            command = [sys.executable, "-m", "dask", *arguments, *_LOOPBACK]
            quiet = os.environ | {"DASK_TEMPORARY_DIRECTORY": scratch}
            process = subprocess.Popen(command, cwd=scratch, env=quiet, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        contact = Path(scratch, "scheduler.json")
        scheduler = start("scheduler", "--port", "0", "--scheduler-file", str(contact))
        while not (contact.exists() and contact.read_text().endswith("}")):
            if scheduler.poll() is not None:
                raise RuntimeError("The Dask scheduler did not start.")
            time.sleep(0.05)
        address = json.loads(contact.read_text())["address"]
        processes = [
            start("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(workers)
        ]
        if pinned:
            for process, core in zip(processes, psutil.Process().cpu_affinity(), strict=False):
                psutil.Process(process.pid).cpu_affinity([core])
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=120)
        yield address, processes

"""A million runs, the cost of saving them, and Dask: python -m benchmarks.scale."""

import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks._cluster import local_cluster
from benchmarks._measure import in_new_process, timed
from sims._runner.compilation import cache_compilations
from sims._runner.experiment import Options
from sims._runner.folder import Folder
from sims._runner.run import run
from sims.asymmetry_sweep import AsymmetrySweep


def million_runs(out: Path) -> None:
    """16 cells of 65,536 seeds at n = 100: the cheapest runs, so saving weighs the most."""
    saving, save = [], Folder.save_chunk

    def timed_save(*arguments: Any) -> None:
        saving.append(timed(lambda: save(*arguments))[0])

    with mock.patch.object(Folder, "save_chunk", timed_save):
        seconds, _ = timed(lambda: run(AsymmetrySweep(n=(100,)), Options(out=out, seeds=2**16)))
    print(f"{seconds:.0f} s, of which saving chunks is {sum(saving) / seconds:.1%}", end="")


def on_workers(count: int, scratch: Path) -> float:
    with local_cluster(count, pinned=True) as (address, _):

        def sweep(seeds: int) -> None:
            options = Options(out=scratch / f"{count}-{seeds}", seeds=seeds, scheduler=address)
            run(AsymmetrySweep(n=(1000,)), options)

        sweep(512)  # each worker compiles
        return timed(lambda: sweep(8192))[0]


if __name__ == "__main__":
    cache_compilations()
    if sys.argv[1:]:  # in a process of its own, so that its peak memory is its own
        million_runs(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            usage = in_new_process("-m", "benchmarks.scale", Path(folder, "million"))
            print(f"1,048,576 runs: {usage.output}; {usage.gigabytes:.2f} GB", flush=True)
            one, two = (on_workers(count, Path(folder)) for count in (1, 2))
            print(f"One-core Dask workers: one {one:.1f} s, two {two:.1f} s, ratio {one / two:.2f}")

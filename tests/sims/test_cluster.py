import socket
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest
import sklearn

from sims import Experiment, Job, grid
from sims._runner import cluster
from sims.asymmetry_sweep import AsymmetrySweep
from tests.helpers import refusal, run, run_script, saved_chunks, sweep_in_small_chunks, typed

pytestmark = pytest.mark.usefixtures("_no_figures")
pytest.importorskip("distributed", reason="needs the extra `cluster`")


MINE = """
import functools
from sklearn.ensemble import RandomForestClassifier

forest = RandomForestClassifier(5)

@functools.cache
def half(n):
    return n // 2

def halved(train, X, y):
    return train(X[: half(len(y))], y[: half(len(y))])
"""
SCRIPT = """
from dataclasses import dataclass
from functools import cached_property

import mine
from fwba_jax.distributions import Sampler
from sims import Sweep, grid, main

@dataclass(frozen=True)
class Own(Sweep):
    name = "own"

    @cached_property
    def width(self):
        return 5

    def draw(self, rng, n):
        y = rng.integers(3, size=n)
        return rng.poisson(1 + y[:, None], (n, self.width)), y

    def points(self):
        rules, fixes = ["lbfgs", mine.forest], ["none", mine.halved]
        return grid(n=40, distribution=Sampler(self.draw), rule=rules, mitigation=fixes)

if __name__ == "__main__":
    main(Own)
"""


@pytest.fixture(scope="module")
def two_workers():
    from benchmarks._cluster import local_cluster

    with local_cluster(2, pinned=sys.platform == "linux") as started:
        yield started


def test_dask_gives_the_same_results_though_a_worker_is_killed(two_workers, tmp_path):
    address, workers = two_workers
    flags, out, at_the_kill = "--n 100 --weak 16 64 100000 --seeds 4096", tmp_path / "dask", []

    def kill_midway():
        while len(saved_chunks(out)) < 4:
            time.sleep(0.01)
        workers[0].kill()
        at_the_kill.append(len(saved_chunks(out)))

    threading.Thread(target=kill_midway, daemon=True).start()
    sweep_in_small_chunks(f"{flags} --scheduler {address}", out)
    assert at_the_kill[0] < len(saved_chunks(out)) / 2
    sweep_in_small_chunks(flags, tmp_path / "here")
    tables = [pd.read_parquet(folder / "runs.parquet") for folder in (out, tmp_path / "here")]
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_a_large_data_set_travels_with_its_job(two_workers, tmp_path):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "own.npz", X=rng.normal(size=(400, 500)), Y=rng.random(400) < 0.5)
    flags = f"--dataset {tmp_path}/own.npz --n 100 --rule lbfgs --seeds 2"
    on_dask = run(AsymmetrySweep, f"{flags} --scheduler {two_workers[0]}", tmp_path / "dask")
    pd.testing.assert_frame_equal(on_dask, run(AsymmetrySweep, flags, tmp_path / "here"))


def test_a_users_script_runs_on_a_cluster_and_resumes_without_it(
    two_workers, tmp_path, monkeypatch, caplog
):
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "script.py").write_text(SCRIPT)
    done = typed(f"python script.py --seeds 2 --scheduler {two_workers[0]} --out a", tmp_path)
    assert done.returncode == 0, done.stderr
    monkeypatch.syspath_prepend(tmp_path)
    resumed = run_script(SCRIPT, tmp_path, "--seeds 3 --out a --resume")
    assert "already holds 24 runs" in caplog.text
    pd.testing.assert_frame_equal(resumed, run_script(SCRIPT, tmp_path, "--seeds 3 --out b"))


def test_workers_get_the_callers_settings_and_one_thread(two_workers, tmp_path):
    def work(seed, runs):
        from sklearn import get_config
        from threadpoolctl import threadpool_info, threadpool_limits

        threads = max(library["num_threads"] for library in threadpool_info())
        threadpool_limits(2)  # the next chunk must not inherit this
        memory = get_config()["working_memory"]
        return {"run": runs, "bias": memory, "accuracy": threads}

    class Own(Experiment):
        def points(self):
            return grid(size=1)

        def jobs(self, points):
            return [Job([0], work)]

    with sklearn.config_context(working_memory=44):
        summary = run(Own, f"--seeds 6 --scheduler {two_workers[0]}", tmp_path)
    assert (summary.bias[0], summary.accuracy[0]) == (44, 1)


def test_an_unreachable_scheduler(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        flags = f"--scheduler tcp://127.0.0.1:{unused.getsockname()[1]}"
        assert "No Dask scheduler answered" in refusal(
            capsys, run, AsymmetrySweep, flags, tmp_path / "out"
        )
    assert not (tmp_path / "out").exists()

"""Commands as the manual types them, each in a process of its own."""

import os
import subprocess
import sys

import matplotlib
import pandas as pd
import pytest

from tests.helpers import typed
from tests.released.surface import experiments

SMALL = {
    "asymmetry_sweep": "--n 30 --weak 16",
    "claims": "--datasets breast-cancer",
    "class_priors": "--epochs 1 --train-rows 100",
    "convergence": "--n 30 --prior 0.7 --distance 1 --rule lbfgs",
    "deep_experts": "--epochs 1 --train-rows 100 --layer dense",
    "dynamics": "--n 30 --weak 16 --intercept-rate 1 --checkpoints 2",
    "implicit_l2": "--n 30 --weak 16 --epochs 1 --l1-strength 0.2",
    "learning_curve": "--datasets breast-cancer --n 30",
    "mechanisms": "--n 30 --weak 16 --data poisson --method equal-sgd network",
    "learning_rules": "--n 30 --weak 16 --rule sgd",
    "origin_shift": "--n 30 --weak 16 --origin 0 --weak-opposed 0 --rule sgd",
    "overestimation": "--n 30 --weak 16 --rule sgd",
    "paper": "--quick --only overestimation",
    "phase_diagram": "--resolution 2 --rule sgd",
    "prior_matching": "--cases ten-classes --epochs 1 --train-rows 100",
    "protected_attribute": "--n 30 --context 16 --mitigation none experts",
    "real_data": "--datasets breast-cancer --rule mine:forest --mitigation none mine:halved",
    "variance_sweep": "--n 30 --weak 16 --weak-variance 10 --rule sgd",
}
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
        y = rng.random(n) < 0.5
        return rng.poisson(1 + y[:, None], (n, self.width)), y

    def points(self):
        rules, fixes = ["lbfgs", mine.forest], ["none", mine.halved]
        return grid(n=40, distribution=Sampler(self.draw), rule=rules, mitigation=fixes)

if __name__ == "__main__":
    main(Own)
"""


@pytest.fixture(scope="module", autouse=True)
def _quick_compilations():
    """These runs are so small that optimizing their programs would take most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")
        yield


@pytest.fixture(scope="module")
def scheduler():
    pytest.importorskip("distributed", reason="needs the extra `cluster`")
    from benchmarks._cluster import local_cluster

    with local_cluster(1, pinned=False) as (address, _):
        yield address


@pytest.fixture
def home(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    return tmp_path


@pytest.mark.parametrize("name", experiments())
def test_every_experiment_runs_on_a_cluster(name, scheduler, home):
    if name in ("claims", "class_priors", "phase_diagram") and not os.environ.get("FWBA_SLOW"):
        pytest.skip("takes half a minute; set FWBA_SLOW=1")
    done = typed(f"python -m sims.{name} {SMALL[name]} --seeds 2 --scheduler {scheduler}", home)
    assert done.returncode == 0, done.stderr
    assert pd.read_csv(next(home.glob("results/**/summary.csv"))).accuracy.max() > 0.1


def test_a_users_script_runs_on_a_cluster_and_resumes_without_it(scheduler, home):
    (home / "own.py").write_text(SCRIPT)
    lines = [f"--seeds 2 --scheduler {scheduler} --out a", "--seeds 3 --out a", "--seeds 3 --out b"]
    done = [typed(f"python own.py {flags}", home) for flags in lines]
    assert [each.returncode for each in done] == [0, 0, 0], done[0].stderr
    assert "already holds 8 runs" in done[1].stderr
    assert (home / "a/summary.csv").read_text() == (home / "b/summary.csv").read_text()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes")
def test_a_closed_pipe_is_no_error_to_report(tmp_path):
    (tmp_path / "rows.csv").write_text("y,p\n0,0\n1,1\n")
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-c", "from fwba_jax._cli import main; main()", "audit", "rows.csv"]
    with os.fdopen(writing) as closed:
        done = subprocess.run(
            [*command, "--target", "y", "--predictions", "p"],
            cwd=tmp_path,
            stdout=closed,
            stderr=subprocess.PIPE,
            check=False,
        )
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_command_leaves_its_callers_garbage_collectable():
    program = """
import gc
from fwba_jax._cli.command import command
before = gc.get_freeze_count()
with command():
    assert gc.get_freeze_count()
assert gc.get_freeze_count() == before
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_the_compilation_cache_can_be_turned_off(tmp_path):
    line = f"python -m sims.asymmetry_sweep {SMALL['asymmetry_sweep']} --seeds 2"
    off = {"XDG_CACHE_HOME": str(tmp_path), "JAX_ENABLE_COMPILATION_CACHE": "false"}
    off["MPLCONFIGDIR"] = matplotlib.get_cachedir()
    assert typed(line, tmp_path, **off).returncode == 0
    assert not (tmp_path / "fwba-jax").exists()

import gc
import os
import sys
from pathlib import Path
from unittest import mock

import jax
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from fwba_jax._simulation.family import Family
from sims._runner import folder
from sims._runner.compilation import cache_compilations

# Tests run side by side, and a library's idle threads would spin on the other tests' cores.
os.environ["OMP_NUM_THREADS"] = "1"
threadpool_limits(1)
# Compiling is most of the tests' time, and this saves a quarter of it. The slow tier goes without.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # what is imported by now stays, so searching it for garbage only takes time


@pytest.fixture(scope="session")
def _data_dir():
    return os.environ.get("FWBA_DATA") and Path(os.environ["FWBA_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory, _data_dir):
    """Keep away from the user's cache and data. Parallel workers share their compilations."""
    root = tmp_path_factory.getbasetemp()
    cache = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache))
        patch.setenv("FWBA_DATA", str(cache / "no-data"))
        cache_compilations()
        yield


@pytest.fixture(autouse=True)
def _forget_users_modules(tmp_path_factory):
    """Tests write modules as a user would, and two of them may choose the same name."""
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        origin = getattr(getattr(sys.modules[name], "__spec__", None), "origin", None)
        if str(origin).startswith(str(tmp_path_factory.getbasetemp())):
            del sys.modules[name]


@pytest.fixture(scope="module")
def _no_figures():
    """For tests of the runner, in which drawing would take most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folder, "figures", mock.Mock())
        yield


@pytest.fixture
def data_dir(_data_dir):
    if not _data_dir or not _data_dir.is_dir():
        pytest.skip("needs the public data sets; set FWBA_DATA to their folder")
    return _data_dir


@pytest.fixture
def computed(monkeypatch):
    """The ranges of runs that get computed from now on."""
    ranges, original = [], Family.run
    monkeypatch.setattr(
        Family,
        "run",
        lambda self, seed, runs: ranges.append(runs) or original(self, seed, runs),
    )
    return ranges

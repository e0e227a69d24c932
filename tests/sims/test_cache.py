"""What commands keep on disk between runs."""

import subprocess
import sys
import zlib

import pandas as pd
import pyarrow as pa
import pytest

import fwba_jax
import theory
from fwba_jax.rules import Descent
from sims._runner import compilation

TEARING = """
import jax, pathlib, sys
from sims._runner.compilation import cache_compilations
for _ in range(2):
    cache_compilations()
    jax.jit(lambda x: x + 1)(1.0)
    (entry,) = pathlib.Path(sys.argv[1]).glob("*-cache")
    print(entry.stat().st_size > 100)
    entry.write_bytes(entry.read_bytes()[:100])
    jax.clear_caches()
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(compilation, "_folder", lambda: tmp_path)
    return tmp_path


def test_a_torn_compilation_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    printed = subprocess.check_output([sys.executable, "-c", TEARING, tmp_path], text=True)
    assert printed.split() == ["True", "True"]


@pytest.mark.parametrize("compress", [zlib.compress, lambda x: pa.compress(x, "zstd", True)])
def test_only_torn_entries_are_deleted(folder, compress):
    whole = compress(bytes(range(256)) * 9)
    for name, content in {"a-cache": whole, "b-cache": whole[:-9], "c-cache": b""}.items():
        (folder / name).write_bytes(content)
    (folder / "notes").touch()
    compilation.cache_compilations()
    assert sorted(path.name for path in folder.iterdir()) == ["a-cache", "checked", "notes"]


@pytest.fixture
def predictions_made(folder, monkeypatch):
    """A function that asks for a rule's prediction, and says whether it had to be computed."""
    table, calls = pd.DataFrame({"bias": [1 / 3]}), []
    monkeypatch.setattr(fwba_jax, "predict", lambda cells, slow: calls.append(cells) or table)

    def made(rule):
        calls.clear()
        cells = [fwba_jax.Cell(theory.synthetic(), 100, rule)]
        pd.testing.assert_frame_equal(compilation.cached_predictions(cells, slow=False), table)
        return len(calls)

    return made


def test_a_prediction_is_reused_unless_it_is_damaged_or_stale(
    predictions_made, folder, monkeypatch
):
    assert [*map(predictions_made, ["sgd", "sgd", "lbfgs"])] == [1, 0, 1]
    for file in folder.glob("predictions/*"):
        file.write_bytes(file.read_bytes()[:-9])
    assert [*map(predictions_made, ["sgd", "sgd"])] == [1, 0]
    monkeypatch.setattr(compilation, "source_digest", lambda: "edited")
    assert predictions_made("sgd") == 1


def test_a_prediction_for_a_users_code_is_never_kept(predictions_made):
    rule = Descent(loss=lambda margin: -margin)
    assert [*map(predictions_made, [rule, rule])] == [1, 1]

"""What commands keep on disk between runs."""

import subprocess
import sys
import zlib

import pandas as pd
import pyarrow as pa
import pytest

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


def test_a_prediction_is_reused_unless_it_is_damaged_or_stale(folder, monkeypatch):
    def calls(made_by):
        count = iter([1, 0])
        table = compilation.remembered(
            lambda: pd.DataFrame({"bias": [next(count) / 3]}), made_by, "predictions"
        )
        assert table.bias.tolist() == [1 / 3]
        return 1 - next(count)

    assert [calls("a"), calls("a"), calls("b")] == [1, 0, 1]
    for file in folder.glob("predictions/*"):
        file.write_bytes(file.read_bytes()[:-9])
    assert [calls("a"), calls("a")] == [1, 0]
    monkeypatch.setattr(compilation, "source_digest", lambda package: "edited")
    assert calls("a") == 1

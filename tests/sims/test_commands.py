"""Commands as the manual types them, each in a process of its own."""

import os
import subprocess
import sys

import matplotlib
import pandas as pd
import pytest

from tests.helpers import typed
from tests.released.surface import experiments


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


def test_the_main_command_without_a_compilation_cache(tmp_path):
    line = "python -m sims.asymmetry_sweep --n 100 --weak 1000 --seeds 16 --out a"
    off = {"XDG_CACHE_HOME": str(tmp_path), "JAX_ENABLE_COMPILATION_CACHE": "false"}
    off["MPLCONFIGDIR"] = matplotlib.get_cachedir()
    assert typed(line, tmp_path, **off).stdout.endswith("a/figure.png, and the tables beside it.\n")
    (cell,) = pd.read_csv(tmp_path / "a/summary.csv").itertuples()
    assert cell.bias == pytest.approx(0.2335, abs=4 * cell.bias_se)  # scikit-learn's, in 1,000 runs
    assert (tmp_path / "a/figure.pdf").read_bytes().startswith(b"%PDF")
    assert not (tmp_path / "fwba-jax").exists()


def test_help_imports_nothing_slow():
    program = """
import contextlib, runpy, sys
for module in sys.argv[1:]:
    sys.argv = [module, "--help"]
    with contextlib.suppress(SystemExit):
        runpy.run_module(module, run_name="__main__")
    slow = {"jax", "matplotlib", "sklearn", "scipy.stats"} & {*sys.modules}
    assert not slow, f"{module} imports {slow}"
"""
    modules = ["figures", *(f"sims.{name}" for name in experiments())]
    command = [sys.executable, "-W", "ignore", "-c", program, *modules]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.stderr, done.stdout.count("usage:")) == ("", len(modules))

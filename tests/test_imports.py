"""What takes seconds to import is not imported by what does not need it."""

import subprocess
import sys

import pytest

AUDIT = "from fwba_jax._cli import main; main('audit t.csv --target y --predictions p'.split())"


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        (AUDIT, {"jax", "sklearn", "matplotlib", "scipy.optimize"}),
        ("import fwba_jax.metrics; fwba_jax.match_prior", {"jax", "sklearn"}),
        ("import fwba_jax.estimators", {"jax"}),
        ("import sims.asymmetry_sweep", {"sklearn", "matplotlib", "scipy.optimize"}),
    ],
)
def test_imports(program, unwanted, tmp_path):
    (tmp_path / "t.csv").write_text("y,p\n" + "0,0\n0,1\n1,1\n" * 20)
    line = f"import sys; {program}; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", line], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "fwba_jax" in done.stdout.split()
    assert unwanted.isdisjoint(done.stdout.split())

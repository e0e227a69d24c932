"""What takes seconds to import is not imported by what does not need it."""

import re
import subprocess
import sys
from pathlib import Path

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


def test_the_experiments_use_few_of_the_librarys_private_modules():
    sources = [path.read_text("utf-8") for path in Path(__file__).parents[1].glob("sims/**/*.py")]
    private = re.findall(r"^ *(?:from|import) (?:fwba_jax|theory)[\w.]*\._", "".join(sources), re.M)
    assert 0 < len(private) <= 20

"""No command replaces a file that it did not write, and a replaced file keeps its permissions."""

import runpy
import shlex
import sys
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sims
from fwba_jax import _cli
from sims import paper
from sims._runner.folder import OUTPUTS
from sims.real_data import RealData

MINE = b"my own work\n"
REAL_DATA = "--datasets breast-cancer --mitigation none --rule naive-bayes --seeds 2"
COMMANDS = {
    "audit": "audit t.csv --target y --scores z --out out",
    "training": "audit t.csv --target y --out out",
    "fix": "fix t.csv --target y --scores z --out out/fixed.csv",
    "real_data": f"real_data {REAL_DATA} --out out",
    "paper": "paper --only convergence --quick --seeds 2 --out out",
    "figures": "figures made "
    + " ".join(f"--out out/main.{k}" for k in ("tex", "md", "png", "pdf", "svg")),
}


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run one of the commands in a new folder, and give its exit status."""
    monkeypatch.chdir(tmp_path)
    y = np.arange(200) % 2
    pd.DataFrame({"y": y, "z": y + np.random.default_rng(0).normal(size=200)}).to_csv("t.csv")

    def run(line):
        name, *words = shlex.split(line)
        monkeypatch.setattr(sys, "argv", [name, *words])
        monkeypatch.setattr(sys, "stdout", StringIO())  # which a command may close
        mains = {
            "paper": paper.main,
            "figures": lambda: runpy.run_module("figures", run_name="__main__"),
        }
        mains["real_data"] = lambda: sims.main(RealData)
        try:
            mains.get(name, lambda: _cli.main([name, *words]))()
        except SystemExit as stop:
            return stop.code
        return 0

    return run


def contents():
    found = (path for path in Path("out").rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in found}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_users_files_are_replaced_only_with_overwrite(command, name, computed, capsys):
    line = COMMANDS[name]
    assert name != "figures" or command(f"real_data {REAL_DATA} --out made") == 0
    assert command(line) == 0
    written = [path for path in contents() if path.parent.name != "chunks"]
    assert len(written) >= 2
    Path("out").rename("first")
    for mine in [*([path] for path in written), written]:
        for path in contents():
            path.unlink()
        for path in mine:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(MINE)
            path.chmod(0o640)
        capsys.readouterr()
        computed.clear()
        assert (command(line), contents()) == (2, dict.fromkeys(mine, MINE))
        assert ("--overwrite" in capsys.readouterr().err, computed) == (True, [])

    leftover = Path(f"{min(written)}{'.0123abcd' * (name != 'figures')}.unfinished")
    leftover.write_bytes(b"half")
    assert (command(f"{line} --overwrite"), leftover.exists()) == (0, False)
    assert command(line) == 0  # now they are its own
    assert MINE not in contents().values()
    assert {path.stat().st_mode & 0o777 for path in written} == {0o640}


def test_a_table_or_a_figure_that_was_edited_is_kept(command):
    assert command(COMMANDS["real_data"]) == 0
    for path, line in (("table.tex", COMMANDS["real_data"]), ("figure.png", "figures out")):
        ours = Path("out", path).read_bytes()
        Path("out", path).write_bytes(MINE + ours)
        assert (command(line), Path("out", path).read_bytes()) == (2, MINE + ours)
        Path("out", path).write_bytes(ours)
        assert command(line) == 0


@pytest.mark.usefixtures("_no_figures")
def test_a_document_that_was_not_declared_is_noticed_before_it_is_written(command, monkeypatch):
    monkeypatch.setattr(RealData, "document_names", ())
    Path("out").mkdir()
    Path("out/table.tex").write_bytes(MINE)
    assert (command(COMMANDS["real_data"]), Path("out/table.tex").read_bytes()) == (2, MINE)
    assert not any(Path("out", name).exists() for name in OUTPUTS)


@pytest.mark.parametrize("name", paper.EXPERIMENTS)
def test_each_experiment_that_has_documents_declares_them(name):
    kind = paper._class_of(name)
    assert bool(kind.document_names) == (kind.documents is not sims.Experiment.documents)

"""Fixtures that save a table and run `fwba audit` or `fwba fix` on it."""

import json
import shlex
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

from fwba_jax import _cli


@pytest.fixture
def audit(tmp_path, capsys, monkeypatch):
    # Drawing would take most of the time, and the tests of the audit look at the plots.
    monkeypatch.setitem(sys.modules, "figures._audit", SimpleNamespace(plot=lambda panels: b""))

    def run(content, flags, name="data.csv"):
        path = tmp_path / name
        content(path) if callable(content) else path.write_bytes(content.encode())
        _cli.main(["audit", str(path), *shlex.split(flags), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def fix(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(table, flags, out="out.csv", **saving):
        table.to_csv("in.csv", index=False, **saving)
        _cli.main(["fix", "in.csv", *shlex.split(flags), "--out", out])
        return pd.read_csv(out, dtype=str, keep_default_na=False, sep=saving.get("sep", ","))

    return run

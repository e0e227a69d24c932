"""What several test modules share."""

import contextlib
import os
import runpy
import shlex
import subprocess
import sys
import textwrap
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import add_dummy_feature

import sims
from fwba_jax._simulation import plan
from sims.asymmetry_sweep import AsymmetrySweep


def run(kind, flags, out):
    """Run an experiment as its command would, and return its summary."""
    sims.main(kind, [*shlex.split(flags), "--out", str(out)])
    return pd.read_csv(out / "summary.csv")


def run_module(module, flags):
    """Do in this process what `python -m sims.NAME FLAGS` does."""
    found = import_module(module)
    kinds = [kind for kind in vars(found).values() if getattr(kind, "name", "") == module[5:]]
    found.main(*kinds, flags)


def refusal(capsys, command, *arguments):
    """The one message with which a command refuses."""
    with pytest.raises(SystemExit) as stop:
        command(*arguments)
    assert stop.value.code == 2
    message = capsys.readouterr().err
    assert "Traceback" not in message
    return message


def sweep_in_small_chunks(flags, out):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "_CALL_NANOSECONDS", 3e7)
        patch.setattr(plan, "_CHUNK_NANOSECONDS", 3e7)
        return run(AsymmetrySweep, flags, out)


def errors_apart(a, b):
    """The gap between two samples' means, in standard errors."""
    return abs(np.mean(a) - np.mean(b)) / np.sqrt(np.var(a) / len(a) + np.var(b) / len(b))


def saved_chunks(folder):
    return sorted((folder / "chunks").glob("*.parquet"))


class PenalizedIntercept(LogisticRegression):
    """The converged logistic fit whose intercept is one more penalized weight."""

    def fit(self, X, y):
        solver = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-10)
        weights = solver.fit(add_dummy_feature(X), y).coef_
        self.coef_, self.intercept_, self.classes_ = weights[:, 1:], weights[:, 0], solver.classes_
        return self


def typed(line, cwd, **environment):
    """Run a command line of the manual in a process of its own."""
    program, *words = shlex.split(line)
    program = sys.executable if program == "python" else Path(sys.executable).with_name(program)
    return subprocess.run(
        [program, *words],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        encoding="utf-8",
        check=False,
    )


def run_script(text, folder, flags="--seeds 4"):
    """Run a user's script in this process, as its main module, and return its summary."""
    (folder / "script.py").write_text(textwrap.dedent(text))
    words = ["script.py", *shlex.split(flags)]
    with contextlib.chdir(folder), mock.patch.object(sys, "argv", words):
        runpy.run_path("script.py", run_name="__main__")
    summaries = folder.glob("**/summary.csv")
    return pd.read_csv(max(summaries, key=lambda path: path.stat().st_mtime_ns))

"""What commit 0409837 offered and wrote. Never regenerate these files: they stand for users'."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import figures
import sims
import theory
from fwba_jax import audit_predictions
from fwba_jax.rules import RULES
from sims._vision import convnet
from sims.asymmetry_sweep import AsymmetrySweep
from sims.deep_experts import DeepExperts
from sims.implicit_l2 import ImplicitL2
from sims.real_data import RealData
from tests.helpers import run, run_script, saved_chunks

pytestmark = pytest.mark.usefixtures("_no_figures")

HERE = Path(__file__).parent
SWEEP = "--n 30 --weak 16 100000 --rule sgd-one-pass lbfgs"
COMMANDS = [
    (AsymmetrySweep, SWEEP, 4),
    (RealData, "--datasets breast-cancer synthetic --mitigation none centered debiased", 2),
    (ImplicitL2, "--n 40 --weak 16 --epochs 1 4 --l1-strength 0.2", 2),
]
OWN_SWEEP = """
    from dataclasses import dataclass

    from fwba_jax.rules import Descent
    from sims import Sweep, grid, main

    @dataclass(frozen=True)
    class OwnSweep(Sweep):
        name = "own_sweep"

        def points(self):
            return grid(n=30, weak=16, origin=(0, 1))

        def rule_at(self, point):
            return Descent(learning_rate=0.001)

    main(OwnSweep)
"""


def restored(name, tmp_path):
    (saved,) = (HERE / "saved").glob(f"{name}*")
    return shutil.copytree(saved, tmp_path / "results" / saved.name)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickles_predict_as_they_did():
    saved = pickle.loads((HERE / "estimators.pickle").read_bytes())
    for name, model in saved["models"].items():
        np.testing.assert_allclose(model.decision_function(saved["X"]), saved["scores"][name])
        np.testing.assert_array_equal(model.predict(saved["X"]), saved["predicted"][name])
        assert not hasattr(model, "predict_proba")
    assert saved["values"] == [theory.synthetic(weak=6), RULES["sgd-hinge"], RULES["lbfgs"]]


def test_an_audit_has_every_field_that_it_had():
    saved = json.loads((HERE / "audit.json").read_text())
    assert saved.keys() <= audit_predictions([0, 1], [0, 1]).to_dict().keys()


def test_saved_network_weights_are_reused(tmp_path, monkeypatch):
    monkeypatch.delattr(convnet, "_train")
    weights = shutil.copytree(HERE / "weights", tmp_path / "weights")
    flags = f"--data digits --seeds 1 --epochs 1 --layer dense --weights-dir {weights}"
    saved = pd.read_csv(HERE / "saved/deep_experts/summary.csv")
    assert run(DeepExperts, flags, tmp_path / "out").accuracy[0] == saved.accuracy[0]


@pytest.mark.parametrize(("kind", "flags", "seeds"), COMMANDS)
def test_a_folder_is_found_redrawn_and_extended(tmp_path, monkeypatch, caplog, kind, flags, seeds):
    monkeypatch.chdir(tmp_path)
    folder = restored(kind.name, tmp_path)
    figures.redraw(folder)
    summary, runs = pd.read_csv(folder / "summary.csv"), pd.read_parquet(folder / "runs.parquet")
    sims.main(kind, f"{flags} --seeds {seeds + 1}".split())
    assert list(folder.parent.iterdir()) == [folder]
    # debiased has a new version, so its old runs are set aside, whole, and not mixed with new ones.
    same = "mitigation != 'debiased'" if "mitigation" in runs else "run >= 0"
    assert f"already holds {len(runs.query(same))} runs" in caplog.text
    assert sum(len(pd.read_parquet(old)) for old in folder.glob("chunks/format-1/*")) >= len(runs)
    extended = pd.read_parquet(folder / "runs.parquet")
    assert len(extended) == len(summary) * (seeds + 1)
    assert (
        extended.query(f"run < {seeds} and {same}").bias.tolist() == runs.query(same).bias.tolist()
    )
    assert set(runs) <= set(extended)
    assert set(summary) <= set(pd.read_csv(folder / "summary.csv"))


def test_an_unfinished_folder_is_checked_and_resumed(tmp_path, caplog):
    folder = restored("asymmetry_sweep", tmp_path)
    (folder / "runs.parquet").unlink()
    run(AsymmetrySweep, f"{SWEEP} --seeds 4", folder)
    assert "already holds 16 runs" in caplog.text


def test_a_chunk_from_another_old_folder_is_not_adopted(tmp_path):
    folder = restored("asymmetry_sweep", tmp_path)
    expected = pd.read_csv(folder / "summary.csv").bias
    for chunk in saved_chunks(folder):
        chunk.unlink()
    shutil.copy(saved_chunks(restored("own_sweep", tmp_path))[0], folder / "chunks")
    assert run(AsymmetrySweep, f"{SWEEP} --seeds 4", folder).bias.tolist() == pytest.approx(
        expected.tolist(), abs=1e-4
    )
    assert len(list(folder.glob("chunks/format-1/*"))) == 1


@pytest.mark.parametrize("edit", [("", ""), ("(0, 1)", "(1, 2)"), ("0.001", "0.01")])
def test_a_users_old_folder_is_reused_only_if_their_script_still_gives_it(tmp_path, caplog, edit):
    restored("own_sweep", tmp_path)
    resumed = run_script(OWN_SWEEP.replace(*edit), tmp_path, "--seeds 6")
    assert ("already holds 8 runs" in caplog.text) == (not edit[0])
    fresh = run_script(OWN_SWEEP.replace(*edit), tmp_path, "--seeds 6 --out fresh")
    assert resumed.bias.tolist() == pytest.approx(fresh.bias.tolist(), abs=1e-5)

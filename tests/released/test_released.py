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
from tests.helpers import refusal, run

pytestmark = pytest.mark.usefixtures("_no_figures")

HERE = Path(__file__).parent
SWEEP = "--n 30 --weak 16 100000 --rule sgd-one-pass lbfgs"
COMMANDS = [
    (AsymmetrySweep, SWEEP),
    (RealData, "--datasets breast-cancer synthetic --mitigation none centered debiased"),
    (ImplicitL2, "--n 40 --weak 16 --epochs 1 4 --l1-strength 0.2"),
]


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != ".lock")
    return {file: file.read_bytes() for file in files}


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


@pytest.mark.parametrize(
    "name", [*(kind.name for kind, _ in COMMANDS), "own_sweep", "deep_experts"]
)
def test_a_folder_loads_and_is_redrawn(tmp_path, name):
    folder = restored(name, tmp_path)
    summary, runs = sims.load(folder)
    pd.testing.assert_series_equal(summary.bias, pd.read_csv(folder / "summary.csv").bias)
    saved = pd.read_parquet(folder / "runs.parquet")
    pd.testing.assert_frame_equal(runs[list(saved)], saved)
    assert figures.redraw(folder).axes


@pytest.mark.parametrize(("kind", "flags"), COMMANDS)
def test_a_run_into_a_folder_is_refused_and_leaves_it_whole(tmp_path, capsys, kind, flags):
    folder = restored(kind.name, tmp_path)
    before = contents(folder)
    assert "format 1" in refusal(capsys, run, kind, flags, folder)
    assert contents(folder) == before


def test_a_command_without_out_takes_a_new_folder_and_keeps_to_it(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    folder = restored("asymmetry_sweep", tmp_path)
    before = contents(folder)
    for _ in range(2):
        sims.main(AsymmetrySweep, f"{SWEEP} --seeds 4".split())
    assert (len(list(folder.parent.iterdir())), contents(folder)) == (2, before)
    assert caplog.text.count("already holds 16 runs") == 1

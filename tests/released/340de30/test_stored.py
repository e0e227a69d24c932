"""What commit 340de30 wrote. Never regenerate these files: they stand for users'."""

import json
import pickle
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import figures
import sims
from fwba_jax import Correction
from fwba_jax._cli import main as fwba
from tests.released.ad95c48.cases import run_command
from tests.released.ad95c48.test_stored import assert_same, chunks

pytestmark = [
    pytest.mark.usefixtures("_no_figures"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
]
HERE = Path(__file__).parent
CASES = runpy.run_path(str(HERE / "cases.py"))
MODELS = json.loads((HERE / "pickles/expected.json").read_text())
OFFSETS = json.loads((HERE / "fixes/expected.json").read_text())


def test_runs_of_an_earlier_version_are_computed_again_and_not_deleted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder,) = shutil.copytree(HERE / "folders/mitigations", tmp_path / "results").iterdir()
    saved = chunks(folder)
    run_command(CASES["FOLDERS"]["mitigations"], inputs=HERE / "inputs")
    assert set(saved) < set(chunks(folder))


@pytest.mark.usefixtures("_released_versions")
@pytest.mark.parametrize("name", CASES["FOLDERS"])
def test_a_folder_opens_and_its_runs_are_kept(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (folder,) = shutil.copytree(HERE / "folders" / name, tmp_path / "results").iterdir()
    saved, (summary, runs) = chunks(folder), sims.load(folder)
    assert figures.redraw(folder).axes
    run_command(CASES["FOLDERS"][name], inputs=HERE / "inputs")
    assert list(folder.parent.iterdir()) == [folder]
    # Only the runs of our own methods are sure to be reused. None is deleted.
    ours = name not in {*CASES["OWN_CODE"], "estimator"}
    assert chunks(folder) == saved if ours else set(saved) <= set(chunks(folder))
    new_summary, new_runs = sims.load(folder)
    assert set(summary) <= set(new_summary)
    assert set(runs) <= set(new_runs)
    np.testing.assert_allclose(new_runs.bias, runs.bias, atol=0 if ours else 1e-3)


@pytest.mark.filterwarnings("ignore::UserWarning")  # such as that groups are hard to infer
@pytest.mark.parametrize("name", MODELS["models"])
def test_a_pickled_model_predicts_as_it_did(name):
    expected, rows = MODELS["models"][name], np.array(MODELS["rows"])
    model = pickle.loads((HERE / f"pickles/{name}.pickle").read_bytes())
    model = pickle.loads(pickle.dumps(model))
    for method, values in expected["methods"].items():
        assert_same(getattr(model, method)(rows), values)
    for method, values in expected["with_groups"].items():
        assert_same(getattr(model, method)(rows, sensitive_features=MODELS["groups"]), values)
    for attribute, values in expected["attributes"].items():
        assert_same(getattr(model, attribute), values)


@pytest.mark.parametrize("name", CASES["FIXES"])
def test_the_command_applies_saved_offsets_as_it_did(tmp_path, name):
    later, offsets = HERE / f"inputs/{name}-later.csv", HERE / f"fixes/{name}.offsets.json"
    fwba(["fix", str(later), "--offsets", str(offsets), "--out", str(tmp_path / "out.csv")])
    expected = pd.read_csv(HERE / f"fixes/{name}-later.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), expected)


def test_the_command_still_knows_the_files_that_it_wrote(tmp_path):
    for name in ("percentages.csv", "percentages.offsets.json"):
        shutil.copy(HERE / "fixes" / name, tmp_path)
    flags = [*CASES["FIXES"]["percentages"].split(), "--prior", "uniform"]
    out = tmp_path / "percentages.csv"
    fwba(["fix", str(HERE / "inputs/percentages.csv"), *flags, "--out", str(out)])
    assert Correction.load(tmp_path / "percentages.offsets.json").prior.tolist() == [0.5, 0.5]


@pytest.mark.filterwarnings("ignore::UserWarning")  # the later rows' shares have moved
@pytest.mark.parametrize("name", OFFSETS)
def test_saved_offsets_load_whole_and_save_again(tmp_path, name):
    Correction.load(HERE / f"fixes/{name}.offsets.json").save(tmp_path / "again.json")
    later = pd.read_csv(HERE / f"inputs/{name.replace('adapted', 'weighted')}-later.csv")
    given = {
        "groups": lambda: {"groups": later[["sex", "age"]]},
        "labels-groups": lambda: {"groups": later["sex"]},
        "inferred": lambda: {"group_scores": later[["is_f", "is_m"]].to_numpy()},
    }.get(name, dict)()
    for path in (HERE / f"fixes/{name}.offsets.json", tmp_path / "again.json"):
        correction, expected = Correction.load(path), OFFSETS[name]
        scores = later[correction.columns]
        assert_same(correction.predict(scores, **given), expected["predict"])
        chances = correction.predict_proba(scores, **given)[:20]
        np.testing.assert_allclose(chances, expected["predict_proba"], atol=1e-7)
        for attribute in expected.keys() & {"prior", "offsets", "prior_interval"}:
            assert_same(getattr(correction, attribute), expected[attribute])
        if "adapted_prior" in expected:
            assert_same(correction.adapt(scores, **given).readings.em, expected["adapted_prior"])

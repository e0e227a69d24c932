"""What commit ad95c48 wrote. Never regenerate these files: they stand for users'."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest

import figures
import sims
import theory
from fwba_jax._cli import main as fwba
from fwba_jax.distributions import Bernoulli, Correlated, LabelNoise, Poisson, Rectified, Resampled
from tests.released.ad95c48.cases import FIXES, FOLDERS, HERE, run_command, streams

pytestmark = [
    pytest.mark.usefixtures("_no_figures"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
]
EXPECTED = json.loads((HERE / "pickles/expected.json").read_text())


def unpickled(name):
    return pickle.loads((HERE / f"{name}.pickle").read_bytes())


def restored(name, tmp_path):
    """A copy of a stored folder, where its command looks for it by default."""
    (saved,) = (HERE / "folders" / name).iterdir()
    return shutil.copytree(saved, tmp_path / "results" / saved.name)


def chunks(folder):
    return sorted(path.name for path in (folder / "chunks").glob("*.parquet"))


def assert_same(found, expected):
    if np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)
    else:
        np.testing.assert_array_equal(found, expected)


@pytest.mark.usefixtures("_released_versions")
@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_is_found_and_its_runs_are_reused(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    folder = restored(name, tmp_path)
    saved, (summary, runs) = chunks(folder), sims.load(folder)
    run_command(FOLDERS[name])
    assert list(folder.parent.iterdir()) == [folder]
    # A release may have to compute the runs of a user's own code again, but it deletes none.
    assert set(saved) <= set(chunks(folder)) if name == "own_code" else chunks(folder) == saved
    new_summary, new_runs = sims.load(folder)
    assert set(summary) <= set(new_summary)
    assert set(runs) <= set(new_runs)
    np.testing.assert_allclose(new_runs.bias, runs.bias, atol=1e-3 * (name == "own_code"))


def test_a_folder_is_redrawn_and_extended(tmp_path, caplog):
    folder = restored("correlated", tmp_path)
    assert figures.redraw(folder).axes
    before = pd.read_parquet(folder / "runs.parquet")
    run_command(FOLDERS["correlated"].replace("--seeds 2", "--seeds 3"), "--out", str(folder))
    assert "already holds 2 runs" in caplog.text
    after = pd.read_parquet(folder / "runs.parquet")
    assert (len(after), after.bias[:2].tolist()) == (3, before.bias.tolist())


def test_random_streams_give_the_same_numbers():
    expected = json.loads((HERE / "streams.json").read_text())
    normals, counts = theory.synthetic(weak=6), Poisson([(8, 0.5, 1.0)])
    with np.load(HERE / "inputs/rows.npz") as arrays:
        rows = dict(arrays)
    found = streams(
        {
            "gaussians": normals,
            "unequal": theory.synthetic(weak=6, weak_variance1=20),
            "poisson": counts,
            "bernoulli": Bernoulli([(8, 0.2, 0.4)], prior=0.4),
            "correlated": Correlated(normals, 0.3, factors=2),
            "rectified": Rectified(normals),
            "label-noise": LabelNoise(counts, 0.1),
            "resampled": Resampled(rows["X"], rows["Y"]),
        }
    )
    assert found.keys() == expected.keys()
    for name, numbers in expected.items():
        np.testing.assert_allclose(found[name], numbers, atol=2e-3, err_msg=name)


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_pickled_model_predicts_as_it_did(name):
    expected = EXPECTED["models"][name]
    model = pickle.loads(pickle.dumps(unpickled(f"pickles/{name}")))
    for method, values in expected["methods"].items():
        assert_same(getattr(model, method)(np.array(EXPECTED["rows"])), values)
    for attribute, values in expected["attributes"].items():
        assert_same(getattr(model, attribute), values)


@pytest.mark.parametrize("name", FIXES)
def test_saved_offsets_give_the_same_predictions(tmp_path, name):
    later, offsets = HERE / f"inputs/{name}-later.csv", HERE / f"fixes/{name}.offsets.json"
    fwba(["fix", str(later), "--offsets", str(offsets), "--out", str(tmp_path / "out.csv")])
    expected = pd.read_csv(HERE / f"fixes/{name}-later.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv")[expected.columns], expected)

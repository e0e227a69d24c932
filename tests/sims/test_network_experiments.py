"""The experiments that train a network, or a last layer on a pretrained one."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from sims._vision import backbone, cached, convnet
from sims._vision.backbone import load_backbone
from sims.class_priors import ClassPriors
from sims.deep_experts import DeepExperts
from sims.prior_matching import PriorMatching
from tests.helpers import refusal, run

# Tiny random ResNets, saved by transformers 5.17 with its own pooled units for one input.
BACKBONES = Path(__file__).with_name("backbones")
FLAGS = f"--backbone {BACKBONES / 'bottleneck'} --pixels 32 --epochs 2 --train-rows 200 --seeds 2"
TEN_CLASSES = "--seeds 1 --epochs 2 --train-rows 250"


@pytest.fixture(scope="module", autouse=True)
def _quick_compilations():
    """These networks are so small that optimizing their programs would take most of the time."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


def test_deep_experts_on_digits(tmp_path, capsys):
    summary = run(DeepExperts, "--seeds 1 --train-rows 200 --layer dense", tmp_path)
    assert "scikit-learn digits" in capsys.readouterr().out
    assert set(summary.mitigation) == {"none", "parity", "experts", "l1", "threshold"}
    assert (summary.accuracy > 0.9).all()
    assert summary.reported_bias.isna().all()


def test_a_network_is_trained_once(tmp_path, monkeypatch):
    experiment = DeepExperts(epochs=1, weights_dir=tmp_path).resolved()
    first = experiment.network(experiment.images, np.arange(64), 0, 0)
    monkeypatch.delattr(convnet, "_train")
    again = experiment.network(experiment.images, np.arange(64), 0, 0)
    assert all(map(np.array_equal, jax.tree.leaves(first), jax.tree.leaves(again)))
    with pytest.raises(NameError, match="_train"):
        experiment.network(experiment.images, np.arange(1, 65), 0, 0)


def test_two_writers_of_one_cache_file_both_finish(tmp_path, monkeypatch):
    """Both have written their copy before either renames it, as two processes may."""
    barrier, rename = threading.Barrier(2, timeout=30), Path.replace

    def rename_together(source, target):
        barrier.wait()
        return rename(source, target)

    def units(_):
        return cached(tmp_path, "units", ["units"], lambda: [np.arange(9.0)])

    monkeypatch.setattr(Path, "replace", rename_together)
    with ThreadPoolExecutor(2) as pool:
        assert len(list(pool.map(units, range(2)))) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["units.safetensors"]
    np.testing.assert_array_equal(cached(tmp_path, "units", ["units"], None), [np.arange(9.0)])


def test_a_torn_cache_file_is_computed_again(tmp_path):
    cached(tmp_path, "units", ["units"], lambda: [np.zeros(99)])
    file = tmp_path / "units.safetensors"
    file.write_bytes(file.read_bytes()[:200])
    cached(tmp_path, "units", ["units"], lambda: [np.ones(99)])
    assert cached(tmp_path, "units", ["units"], None)[0].sum() == 99


def test_class_priors_draws_test_rows_to_the_prior(tmp_path):
    run(ClassPriors, TEN_CLASSES, tmp_path)
    classes = pd.read_csv(tmp_path / "classes.csv").query(
        "prior == 'skewed' and mitigation == 'none'"
    )
    assert classes.share.tolist() == pytest.approx([0.2, 0.05, 0.05] + [0.1] * 7, abs=0.003)
    assert classes.predicted_share.sum() == pytest.approx(1)
    assert classes.reported_share.iloc[0] == pytest.approx(0.196)
    line = (tmp_path / "table.md").read_text(encoding="utf-8").splitlines()[2]
    assert line.startswith("| skewed | none | 0 | 20.")
    assert line.endswith("| 19.6 |")


def test_prior_matching(tmp_path, capsys):
    summary = run(PriorMatching, f"{TEN_CLASSES} --cases ten-classes zero-shot", tmp_path)
    bias = summary.query("case == 'ten-classes'").set_index("method").bias
    assert bias["match-prior"] < bias["none"] / 2
    assert "zero-shot: Not run" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["basic", "bottleneck"])
def test_units_are_the_publishers(kind):
    x = np.sin(np.arange(2 * 33 * 33 * 3, dtype="f4")).reshape(2, 33, 33, 3)
    units = load_backbone(str(BACKBONES / kind), None, download=False).network(x)
    np.testing.assert_allclose(units, np.loadtxt(BACKBONES / kind / "expected.txt"), atol=2e-4)


@pytest.mark.usefixtures("_no_figures")
def test_units_are_computed_once_and_every_mitigation_is_paired(tmp_path, monkeypatch):
    flags = f"{FLAGS} --weights-dir {tmp_path}/units"
    first = run(DeepExperts, flags, tmp_path / "first")
    assert first.mitigation.tolist() == ["none", "parity", "experts", "l1", "threshold", "debiased"]
    assert first.accuracy_change_se.notna().all()
    monkeypatch.delattr(backbone, "_pooled")
    pd.testing.assert_frame_equal(run(DeepExperts, flags, tmp_path / "second"), first)


@pytest.mark.usefixtures("_no_figures")
def test_many_classes_of_which_one_has_no_rows(tmp_path):
    summary = run(ClassPriors, f"{FLAGS} --shares 0 {'1 ' * 9}", tmp_path)
    assert summary.mitigation.tolist() == ["none", "experts"]
    assert summary.kept[1] <= summary.kept[0] == 1
    first = pd.read_csv(tmp_path / "classes.csv").iloc[0]
    assert (first.rows, np.isnan(first.bias)) == (0, True)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", None, "pickles, which are never loaded"),
        ("model.safetensors", "cut short", "model.safetensors cannot be read"),
        ("config.json", '{"model_type": "vit"}', "its model_type is 'vit'"),
        ("config.json", '{"model_type": "resnet", "depths": [9]}', "lacks"),
    ],
)
def test_a_folder_that_is_no_resnet(tmp_path, file, content, message):
    folder = shutil.copytree(BACKBONES / "basic", tmp_path / "model")
    (folder / file).unlink()
    if content:
        (folder / file).write_text(content)
    with pytest.raises(ValueError, match=message):
        load_backbone(str(folder), None, download=False)


def test_only_download_fetches(tmp_path, capsys, monkeypatch):
    hub, asked = pytest.importorskip("huggingface_hub"), []

    def fetch(name, file, *, local_files_only):
        asked.append(local_files_only)
        if local_files_only:
            raise FileNotFoundError(file)
        return BACKBONES / "basic" / file

    monkeypatch.setattr(hub, "hf_hub_download", fetch)
    assert "Pass --download" in refusal(capsys, run, DeepExperts, "--backbone a/b", tmp_path)
    assert asked == [True]
    assert load_backbone("a/b", 64, download=True).pixels == 64

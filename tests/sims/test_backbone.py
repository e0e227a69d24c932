import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sims._vision import resnet
from sims._vision.backbone import load_backbone
from sims.class_priors import ClassPriors
from sims.deep_experts import DeepExperts
from tests.helpers import refusal, run

# Tiny random ResNets, saved by transformers 5.17 with its own pooled units for one input.
BACKBONES = Path(__file__).with_name("backbones")
FLAGS = f"--backbone {BACKBONES / 'bottleneck'} --pixels 32 --epochs 2 --train-rows 200 --seeds 2"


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
    monkeypatch.delattr(resnet, "_pooled")
    pd.testing.assert_frame_equal(run(DeepExperts, flags, tmp_path / "second"), first)


@pytest.mark.usefixtures("_no_figures")
def test_many_classes_of_which_one_has_no_rows(tmp_path, capsys):
    summary = run(ClassPriors, f"{FLAGS} --shares 0 {'1 ' * 9}", tmp_path)
    assert summary.mitigation.tolist() == ["none", "experts"]
    assert summary.kept[1] <= summary.kept[0] == 1
    first = pd.read_csv(tmp_path / "classes.csv").iloc[0]
    assert (first.rows, np.isnan(first.bias)) == (0, True)
    assert "undefined (0 rows)" in capsys.readouterr().out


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

"""The experiments on protected groups, many classes, several labels and a moving prior."""

import numpy as np
import pandas as pd
import pytest

import theory
from fwba_jax.datasets import Dataset
from sims._data import DataFlags
from sims._data.derived import mark_images
from sims._data.tables import load_goemotions
from sims._trials import bias_and_accuracy, rivals, variation_and_accuracy
from sims.dynamics import Dynamics
from sims.kitchen import Kitchen
from sims.many_classes import ManyClasses
from sims.prior_matching import PriorMatching
from sims.protected_attribute import ProtectedAttribute
from tests.helpers import refusal, run


def test_the_kitchen(tmp_path, capsys):
    fixes = "--mitigation none no-context debiased-by-group"
    flags = f"--distance 0.762 2 --context 64 --n 200 --rule sgd-small-step {fixes} --seeds 64"
    kitchens = run(Kitchen, flags, tmp_path).query("group == 'kitchen'")
    assert "fashion-mnist: Not run" in capsys.readouterr().out

    rows = kitchens.query("part == 'distance'")
    assert rows.bayes_bias.tolist() == pytest.approx(
        theory.bayes_bias(0.67, rows.distance), abs=2e-3
    )
    assert (abs(rows.bias - rows.predicted_bias) < 0.0075 + 3 * rows.bias_se).all()
    amplification = kitchens.query("part == 'fixes'").set_index("mitigation").amplification
    assert amplification["none"] > 0.05 > 0.02 > abs(amplification["debiased-by-group"])
    assert amplification["no-context"] < -0.1


def test_images_amplify_when_their_group_is_the_easier_to_see(data_dir, tmp_path):
    flags = "--distance 1 --context 4 --rule sgd-small-step --mitigation none --blend 0.05 0.8"
    run(Kitchen, f"{flags} --n 200 --seeds 8 --data-dir {data_dir}", tmp_path)
    images = pd.read_csv(tmp_path / "images.csv")
    assert (images.group_accuracy > images.class_accuracy).tolist() == [False, True, True]
    assert images.amplification[0] < 0 < 0.05 < images.amplification[1:].min()


def test_marks_follow_the_group_and_none_is_used_twice():
    y, numbers = np.arange(200) % 2 == 1, np.arange(200.0)[:, None]
    X, _, in_group = mark_images(Dataset(0 * numbers, y), Dataset(numbers, y), 0.5, 0.67)
    assert (in_group[y].mean(), in_group[~y].mean()) == (0.67, 0.33)
    assert sorted(2 * X[:, 0]) == list(range(200))
    np.testing.assert_array_equal(2 * X[:, 0] % 2 == 1, in_group)


def test_the_class_with_most_weak_features_takes_from_the_one_with_fewest(tmp_path):
    flags = "--weak 200 50 10 --shares 1 1 1 --n 150 --mitigation none debiased --seeds 24"
    summary = run(ManyClasses, flags, tmp_path)
    before, after = (summary.query(f"mitigation == '{name}'") for name in ("none", "debiased"))
    assert before.weak[:3].tolist() == [200, 50, 10]
    assert before.predicted_bias[:3].tolist() == pytest.approx([0.097, 0.009, -0.106], abs=0.0075)
    assert (abs(before.bias - before.predicted_bias) < 0.0075 + 3 * before.bias_se)[:3].all()
    assert after.bias.iloc[-1] < before.bias.iloc[-1] / 2


@pytest.mark.parametrize("measure", [bias_and_accuracy, variation_and_accuracy])
def test_a_class_may_be_predicted_that_no_test_row_has(measure):
    assert measure(np.array([1, 0, 0, 0]), np.zeros(4, int)) == {"bias": 0.25, "accuracy": 0.75}


def test_the_skewed_prior_is_the_lectures():
    prior = ManyClasses().distribution({"prior": "skewed"}).prior
    assert prior.tolist() == pytest.approx([0.2, 0.05, 0.05] + [0.1] * 7)


@pytest.mark.parametrize(
    ("kind", "flags", "message"),
    [
        (ManyClasses, "--weak 5 5", "three classes or more"),
        (ManyClasses, "--shares 1 2", "--shares needs 10 weights"),
        (ManyClasses, "--rule lbfgs --multiclass ovr", "is for gradient rules"),
        (ManyClasses, "--rule sklearn.svm:SVC --multiclass ovr", "is for gradient rules"),
        (Dynamics, "--rule sklearn.svm:SVC", "must be a gradient rule"),
        (Kitchen, "--share 67", "--share must lie strictly between 0 and 1"),
        (Kitchen, "--distance", "--distance needs at least one value"),
        (ProtectedAttribute, "--data adult", "Pass --download"),
    ],
)
def test_mistakes(kind, flags, message, capsys, tmp_path):
    assert message in refusal(capsys, run, kind, flags, tmp_path)


def test_the_stand_in_for_the_kitchen(tmp_path, capsys):
    summary = run(ProtectedAttribute, "--context 0 256 --mitigation none --seeds 16", tmp_path)
    assert summary.bayes_bias[0] > 0.04 > 0.002 > summary.bayes_bias[1]
    assert summary.bias[1] - summary.bayes_bias[1] > 0.05
    assert summary.seeds[2] == 0
    assert "adult: Not run" in capsys.readouterr().out


def test_adult(data_dir, tmp_path):
    flags = f"--data adult --mitigation debiased-by-group --seeds 1 --data-dir {data_dir}"
    adult = run(ProtectedAttribute, flags, tmp_path).iloc[0]
    assert max(abs(adult.bias_women), abs(adult.bias_men)) < 0.025
    assert adult.accuracy > 0.82
    assert all(
        adult[f"{m}_low"] < adult[m] < adult[f"{m}_high"] for m in ("zhao", "a_to_t", "t_to_a")
    )


@pytest.mark.usefixtures("_no_figures")
@pytest.mark.filterwarnings("ignore:The new shares are uncertain")
def test_adapting_beats_saved_offsets_when_the_prior_moves(data_dir, tmp_path):
    flags = f"--cases zero-shot-shifted --seeds 4 --data-dir {data_dir}"
    bias = run(PriorMatching, flags, tmp_path).set_index("method").bias
    assert 2 * bias["adapt"] < bias["saved-offsets"] < bias["old-prior"] < bias["none"]


def test_several_labels_a_row(data_dir):
    train, dev, test = load_goemotions(DataFlags(data_dir=data_dir))
    assert (len(train), len(dev), test.shape) == (43_410, 5426, (5427, 29))
    assert test.drop(columns="text").sum(axis=1).mean() == pytest.approx(1.17, abs=0.005)
    tables = [table[["text", "anger", "joy", "love"]][:4000] for table in (train, dev, test)]
    truth, predictions, measure = rivals.emotions(tables, np.random.default_rng(0))
    before, after = (measure(predictions[name], truth) for name in ("none", "match-prior"))
    assert after["bias"] < before["bias"] / 4
    assert after["macro_f1"] > before["macro_f1"] + 0.1

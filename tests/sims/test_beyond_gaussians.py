"""Other data in the main sweep, and the two experiments on it."""

import numpy as np
import pandas as pd
import pytest

import theory
from fwba_jax import sample, simulate
from fwba_jax.datasets import load
from fwba_jax.distributions import Bernoulli, Correlated, LabelNoise, Poisson, Rectified, Resampled
from sims._data.derived import with_equal_spreads
from sims.asymmetry_sweep import AsymmetrySweep
from sims.learning_curve import LearningCurve, ink_test
from sims.mechanisms import Mechanisms
from tests.helpers import refusal, run

NORMALS, CANCER = theory.synthetic(weak=6), load("breast-cancer")
COVARIANCE = 0.5 + np.eye(8)
COUNTS = "features = 'poisson'\n[[groups]]\ncount = 9\nmean0 = 0\nmean1 = 0.5"


@pytest.mark.usefixtures("_no_figures")
@pytest.mark.parametrize(
    ("flags", "data"),
    [
        (
            "--weak 6 --features bernoulli --weak-mean1 0.3 --weak-opposed 2",
            Bernoulli([(1, 0.25, 0.75), (1, 0.75, 0.25), (2, 0.3, 0.05), (6, 0.05, 0.3)]),
        ),
        (
            "--weak 6 --features rectified --correlation 0.2 --factors 2 --label-noise 0.1",
            LabelNoise(Rectified(Correlated(NORMALS, 0.2, factors=2)), 0.1),
        ),
        ("--weak 6 --covariance c.npy", Correlated(NORMALS, covariance=COVARIANCE)),
        ("--dataset breast-cancer --prior 0.3", Resampled(CANCER.X, CANCER.y, prior=0.3)),
        ("--config counts.toml", Poisson([(9, 0, 0.5)])),
    ],
)
def test_flags_and_files_give_what_python_does(flags, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("c.npy", COVARIANCE)
    (tmp_path / "counts.toml").write_text(COUNTS)
    summary = run(AsymmetrySweep, f"{flags} --n 30 --rule lbfgs --seeds 3", tmp_path / "out")
    expected = simulate(data, 30, rule="lbfgs", seeds=3).bias.mean()
    assert summary.bias.tolist() == pytest.approx([expected])
    assert summary.predicted_bias.isna().all()  # it is slow, or 30 rows are too few for it


def test_kinds_of_data_share_a_figure(tmp_path):
    flags = "--features normal poisson --origin 0 1 --weak 6 12 --n 30 --rule lbfgs --seeds 2"
    summary = run(AsymmetrySweep, flags, tmp_path)
    assert summary.groupby("features").size().to_dict() == {"normal": 4, "poisson": 2}
    assert summary.bayes_accuracy.notna().all()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--features poisson --origin 1", "--origin has no effect"),
        ("--factors 2", "--factors has no effect"),
        ("--dataset breast-cancer --weak 5", "--weak has no effect"),
        ("--dataset breast-cancer --n 500", "at most 414"),
        ("--features poison", "Did you mean 'poisson'"),
        ("--covariance absent.npy", "no file absent.npy"),
    ],
)
def test_mistakes(flags, message, capsys, tmp_path):
    assert message in refusal(capsys, run, AsymmetrySweep, flags, tmp_path)


def test_equal_spreads_keep_the_means():
    X, y = sample(with_equal_spreads(Poisson([(3, 1, 4)])), 20_000)
    assert [X[~y].mean(), X[y].mean()] == pytest.approx([1, 4], abs=0.05)
    assert [X[~y].var(), X[y].var()] == pytest.approx([2.5, 2.5], abs=0.1)


def test_the_two_causes(tmp_path):
    flags = "--data unequal-variances --method sgd centered equal-centered centered-network"
    bias = run(Mechanisms, f"{flags} --seeds 6", tmp_path).bias
    assert bias[:3].tolist() == pytest.approx([0.18, -0.285, 0], abs=0.06)
    assert bias[3] < -0.1


def test_a_learning_curve_has_the_ridge_fits_predicted_bias_and_spread(tmp_path):
    flags = "--datasets breast-cancer --n 100 --rule sgd lbfgs --seeds 200"
    sgd, ridge = run(LearningCurve, flags, tmp_path).itertuples()
    assert ridge.predicted_bias == pytest.approx(ridge.bias, abs=0.005 + 3 * ridge.bias_se)
    assert ridge.predicted_bias_sd == pytest.approx(ridge.bias_sd, rel=0.3)
    assert np.isnan(sgd.predicted_bias_sd)
    assert sgd.bias_sd > 2 * ridge.bias_sd


def test_sandals_against_ankle_boots(data_dir, tmp_path):
    flags = f"--datasets fashion-mnist:all --n 30 --seeds 32 --data-dir {data_dir}"
    row = run(LearningCurve, flags, tmp_path).set_index("dataset").loc["fashion-mnist:5,9"]
    assert row.bias == pytest.approx(0.106, abs=3 * row.bias_se)
    assert row.ink_gap == pytest.approx(0.164, abs=0.002)
    assert pd.read_csv(tmp_path / "ink.csv").n.tolist() == [30]


def test_the_ink_test_is_not_fooled_by_pairs_that_share_classes():
    rng, pairs = np.random.default_rng(0), np.transpose(np.triu_indices(10, 1))

    def p_value(link):
        ink, other = rng.normal(size=(2, 10))
        return ink_test(ink, pairs, np.diff((link * ink + other)[pairs])[:, 0])["p_value"]

    assert np.mean([p_value(0) < 0.1 for _ in range(60)]) < 0.22
    assert p_value(10) < 0.001

import json

import numpy as np
import pandas as pd
import pytest

import sims
import theory
from fwba_jax import simulate
from sims.asymmetry_sweep import AsymmetrySweep
from tests.helpers import refusal, run

pytestmark = pytest.mark.usefixtures("_no_figures")

SMALL = "--n 30 --weak 4 16"


def sweep(flags, out):
    return run(AsymmetrySweep, flags, out)


def test_the_files_hold_the_librarys_runs(tmp_path, capsys):
    summary = sweep(f"{SMALL} --prior 0.7 --seeds 20 --seed 3", tmp_path)
    runs = simulate(
        [theory.synthetic(weak=weak, prior=0.7) for weak in (4, 16)], 30, seeds=20, seed=3
    )
    bias = runs.groupby("distribution").bias
    expected = np.transpose(
        [bias.size(), [0, 0], bias.mean(), bias.sem(), bias.agg(lambda b: b.abs().mean())]
    )
    np.testing.assert_allclose(summary.loc[:, "seeds":"abs_bias"], expected)
    assert summary.bayes_bias[0] == pytest.approx(theory.bayes_bias(0.7, 2.4**0.5))
    assert summary.predicted_bias.isna().all()  # too few rows of class 0
    saved, record = (
        pd.read_parquet(tmp_path / "runs.parquet"),
        json.loads((tmp_path / "run.json").read_text()),
    )
    assert (saved.bias.tolist(), set(saved.path)) == (runs.bias.tolist(), {"lockstep"})
    assert (record["format"], record["seeds"], record["config"]["weak"]) == (2, 20, [4, 16])
    assert f"{100 * summary.bias[0]:.2f} ±" in capsys.readouterr().out


def test_the_default_folder_ignores_the_seed_count(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for flags in ("--seeds 2", "--seeds 3 --weak-variance 10", "--seeds 2 --seed 1"):
        sims.main(AsymmetrySweep, f"{SMALL} {flags}".split())
    assert len(list(tmp_path.glob("results/asymmetry_sweep-*"))) == 2


def test_mitigations_get_their_paired_difference_from_none(tmp_path):
    both = sweep("--n 30 --weak 16 --mitigation none centered --seeds 8", tmp_path / "both")
    alone = sweep("--n 30 --weak 16 --mitigation centered --seeds 8", tmp_path / "alone")
    runs = pd.read_parquet(tmp_path / "both/runs.parquet").pivot(
        index="run", columns="mitigation", values="bias"
    )
    change = runs["centered"] - runs["none"]
    assert len(alone) == 1
    for row in (both.iloc[1], alone.iloc[0]):
        assert (row.bias_change, row.bias_change_se) == pytest.approx((change.mean(), change.sem()))


def test_options_reach_only_the_rules_that_have_them(tmp_path):
    summary = sweep(
        "--n 30 --weak 16 --rule sgd-one-pass lbfgs --learning-rate 0.01 0.1 --seeds 2", tmp_path
    )
    data = theory.synthetic(weak=16)
    expected = [
        theory.predict_one_pass(data, 30, learning_rate=rate).accuracy[-1] for rate in (0.01, 0.1)
    ]
    assert summary.predicted_accuracy.tolist() == pytest.approx(
        [*expected, theory.predict_ridge(data, 30).accuracy]
    )


def test_the_intercepts_flags(tmp_path):
    flags = "--n 100 --weak 256 --rule sgd lbfgs --intercept-rate 1 1000 --intercept-penalty 0 1"
    summary = sweep(f"{flags} --seeds 128", tmp_path)
    assert summary.bias.tolist() == pytest.approx([0.21, 0, 0, 0.22], abs=0.02)
    assert summary.predicted_bias.tolist() == pytest.approx(summary.bias.tolist(), abs=0.02)


def test_unequal_variances_from_a_flag_and_from_a_file(tmp_path):
    (tmp_path / "sweep.toml").write_text(
        "[[groups]]\ncount = 40\nmean0 = 0\nmean1 = 1\nvariance = 10\nvariance1 = [30, 30]\n"
    )
    lines = ["--strong 0 --weak 40 --weak-variance1 30", f"--config {tmp_path}/sweep.toml"]
    flag, file = (
        sweep(f"{line} --n 60 --origin 1 --seeds 64", tmp_path / str(i)).iloc[0]
        for i, line in enumerate(lines)
    )
    assert file.predicted_bias == pytest.approx(flag.predicted_bias)
    assert file.bias == pytest.approx(flag.bias, abs=0.02)
    assert flag.bias < -0.03
    assert np.isnan(flag.bayes_bias)


def test_slow_predictions_are_skipped_until_they_are_asked_for(
    tmp_path, monkeypatch, capsys, computed
):
    class Own(sims.Sweep):
        def points(self):
            return sims.grid(n=128, weak=64, rule="momentum", epochs=4, save_at=(4, 16))

    monkeypatch.setattr("theory._dynamics.discretization._QUICK_SECONDS", 0)
    monkeypatch.setattr("sims._runner.compilation.source_digest", lambda: "patched")
    assert run(Own, "--seeds 128", tmp_path).predicted_bias.isna().all()
    assert capsys.readouterr().out.count("--slow-theory") == 1
    computed.clear()
    summary = run(Own, "--seeds 128 --slow-theory", tmp_path)
    assert ((summary.predicted_bias - summary.bias).abs() < 0.005 + 3 * summary.bias_se).all()
    assert computed == []


def test_runs_that_diverge_are_counted_and_named(tmp_path, capsys):
    summary = sweep("--n 30 --weak 16 --learning-rate 0.1 1e38 --penalty none --seeds 2", tmp_path)
    assert (summary.failed.tolist(), summary.bias.isna().tolist()) == ([0, 2], [False, True])
    assert "learning_rate=1e+38: runs 0, 1" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--prior 1.5", "between 0 and 1"),
        ("--weak -3", "whole number"),
        ("--weak 0 --strong 0", "no features at all"),
        ("--n 0", "n must be"),
        ("--n", "--n needs at least one value"),
        ("--rule sdg", "Did you mean 'sgd'"),
        ("--mitigation expert", "Did you mean 'experts'"),
        ("--penalty l3", "no penalty"),
        ("--rule svm --epochs 3", "--epochs has no effect"),
        ("--rule sgd-one-pass --alpha 1", "--alpha has no effect"),
        ("--seeds 0", "--seeds"),
        ("--n 10000000 --weak 10000000", "GB of memory"),
        ("--seeds 1000000000", "GB of memory"),
        ("--n many", "many"),
        ("--weak 1.5e0", "--weak: '1.5e0' is not a whole"),
        ("--n 1.000", "--n: '1.000' is not a whole"),
        (f"--weak {10**400}", "over 300 digits"),
        (f"--origin {10**400}", "finite"),
        ("--seeds 2 --seeds=3", "given as 2 and as 3"),
        ("--rule sklearn.pipeline:Pipeline", "needs arguments"),
        ("--rule nowhere:model", "no module 'nowhere'"),
        ("--rule sklearn.svm:svc", "Did you mean 'SVC'"),
    ],
)
def test_mistakes_are_refused_before_any_work(tmp_path, capsys, flags, message):
    assert message in refusal(capsys, sweep, flags, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_numbers_with_exponents_and_repeated_flags(tmp_path):
    summary = sweep("--n 30 --weak 1e6 --seeds 2 --weak=1.5e3 --seeds 2", tmp_path)
    assert summary.weak.tolist() == [1_000_000, 1500]


def test_an_unwritable_folder(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert "Cannot write" in refusal(capsys, sweep, SMALL, tmp_path / "file" / "out")


def test_a_dry_run_writes_nothing(tmp_path, capsys):
    sims.main(AsymmetrySweep, ["--dry-run", "--out", str(tmp_path / "out")])
    assert "48 cells, 12,288 runs, about" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()


def test_a_config_file_with_a_range_of_strengths(tmp_path):
    (tmp_path / "sweep.toml").write_text(
        "n = 30\nprior = [0.5, 0.8]\nseeds = 9\n"
        "[[groups]]\ncount = 3\nmean0 = 0\nmean1 = [1, 3]\nvariance = 14\n"
    )
    summary = sweep(f"--config {tmp_path}/sweep.toml --seeds 2", tmp_path / "out")
    assert summary.bayes_bias.tolist() == pytest.approx([0, theory.bayes_bias(0.8, 1)])
    assert summary.seeds.tolist() == [2, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wek = 3", "Did you mean 'weak'"),
        ("n = 'many'", "Expected `int`"),
        ("n = [", "cannot be read"),
        (f"origin = {10**400}", "out of range"),
        ("weak-variance = 1\nweak_variance = 2", "twice"),
        (f"[[groups]]\ncount = 3\nmean0 = 0\nmean1 = {10**400}\nvariance = 1", "finite"),
        ("[[groups]]\ncount = 3\nmean0 = 0\nmean1 = 1\nvariance = 1\nname = ['a']", "be text"),
        ("[[groups]]\ncount = 3", "needs 'mean0'"),
        ("weak = 5\n[[groups]]\ncount = 3", "drop weak"),
    ],
)
def test_a_bad_config_file(tmp_path, capsys, text, message):
    (tmp_path / "sweep.toml").write_text(text)
    assert message in refusal(capsys, sweep, f"--config {tmp_path}/sweep.toml", tmp_path / "out")


def test_a_target_standard_error_spends_seeds_where_they_matter(tmp_path):
    summary = sweep("--n 30 --weak 0 200 --target-se 0.01", tmp_path)
    assert summary.seeds[0] > 10 * summary.seeds[1]
    assert summary.bias_se.max() == pytest.approx(0.009, abs=0.002)
    runs = pd.read_parquet(tmp_path / "runs.parquet")  # no pilot run is among them
    assert (runs.groupby("cell").run.max() + 1).tolist() == summary.seeds.tolist()

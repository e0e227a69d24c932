"""Sweeps of many classes, and of protected groups."""

import numpy as np
import pandas as pd
import pytest

import figures
import sims
import theory
from fwba_jax import simulate
from fwba_jax.distributions import Sampler
from fwba_jax.rules import Ridge
from sims import Sweep, grid
from tests.helpers import refusal, run

pytestmark = pytest.mark.usefixtures("_no_figures")

STIFF = Ridge(lam=1000)  # so that the commoner classes are over-predicted
TREES = theory.Mixture([0.5, 0.3, 0.2], [60, 30, 10], np.eye(3), 10, labels=["ash", "elm", "oak"])
SCENES = theory.Mixture(
    [0.35, 0.15, 0.15, 0.35],
    [40, 16],
    [[1, 1], [0, 1], [1, 0], [0, 0]],
    [10, 1],
    labels=["woman", "man"] * 2,
    groups=["kitchen", "kitchen", "street", "street"],
)


def sweep_of(points, **members):
    members |= {"points": lambda self: points, "__module__": __name__}
    return type("Own", (Sweep,), members)


@pytest.mark.parametrize(("data", "axes"), [(TREES, ["label"]), (SCENES, ["group", "label"])])
def test_each_class_and_group_has_its_runs_and_its_theory(tmp_path, caplog, data, axes):
    kind = sweep_of(grid(distribution=data, n=200, rule=STIFF))
    run(kind, "--seeds 16", tmp_path)
    summary = run(kind, "--seeds 48", tmp_path).set_index(axes)
    assert f"already holds {16 * len(summary)} runs" in caplog.text
    runs = simulate(data, 200, rule=STIFF, seeds=48, by="group" if "group" in axes else "class")
    measures = ["bias", "accuracy", "share", "recall"]
    pd.testing.assert_frame_equal(
        summary[measures], runs.groupby(axes)[measures].mean(), atol=1e-5, check_index_type=False
    )
    assert summary.bias.abs().max() > 0.03
    assert ((summary.predicted_bias - summary.bias).abs() < 0.005 + 3 * summary.bias_se).all()


def test_classes_are_series_in_figures_and_tables_of_joined_folders(tmp_path):
    for n in (30, 60):
        kind = sweep_of(grid(distribution=TREES, n=n, rule="naive-bayes"))
        run(kind, "--seeds 2", tmp_path / str(n))
    results = sims.load(tmp_path / "30", tmp_path / "60")
    figure = figures.redraw(results, y="recall", series="label", out=tmp_path / "a.md")
    elm = results.summary.query("label == 'elm'")
    assert figure.axes[0].lines[1].get_ydata() == pytest.approx(100 * elm.recall.to_numpy())
    assert (tmp_path / "a.md").read_text().startswith("| n | class = ash | class = elm | class =")


def test_points_may_choose_their_class_and_mix_kinds_of_labels(tmp_path):
    def draw(rng, n):
        y = rng.integers(3, size=n)
        return rng.normal(y[:, None], size=(n, 2)), y

    common = {"n": 30, "rule": "naive-bayes"}
    points = grid(distribution=TREES, label=("ash", "elm", "oak", None), **common)
    points += grid(distribution=Sampler(draw, test_rows=500), **common)
    run(sweep_of(points), "--seeds 2", tmp_path)
    runs = sims.load(tmp_path).runs.query("run == 1")
    assert runs.label.fillna("").tolist() == ["ash", "elm", "oak", "", "0", "1", "2"]
    assert runs.bias.iloc[3] == pytest.approx(runs.bias.iloc[:3].abs().sum() / 2)


def test_two_classes_are_split_only_if_asked(tmp_path):
    points = grid(n=30, weak=4, prior=0.7, rule="naive-bayes")
    split = run(sweep_of(points, by="class"), "--seeds 2", tmp_path / "split")
    whole = run(sweep_of(points), "--seeds 2", tmp_path / "whole")
    assert "label" not in whole
    assert split.bias.tolist() == pytest.approx([-whole.bias[0], whole.bias[0]])
    optimal = whole.bayes_bias[0]
    assert split.bayes_bias.tolist() == pytest.approx([-optimal, optimal])


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (sweep_of(grid(distribution=TREES, n=30, label="fir")), "no label 'fir'"),
        (sweep_of(grid(n=30, label="mine")), "no label 'mine'"),
        (sweep_of(grid(distribution=TREES, n=30), by="classes"), "Did you mean 'class'"),
    ],
)
def test_mistakes(tmp_path, capsys, kind, message):
    assert message in refusal(capsys, run, kind, "", tmp_path)

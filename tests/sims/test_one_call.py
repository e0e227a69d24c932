"""`sims.sweep`: from a function of named axes to a table and a figure."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import fwba_jax
import sims
import theory
from fwba_jax.rules import Descent
from tests.helpers import saved_chunks


def noisy(count, variance):
    return theory.synthetic(weak=count, weak_variance=variance)


AXES = {"distribution": noisy, "count": [64, 128], "variance": [8, 10], "n": 50, "seeds": 16}


def test_one_call_gives_simulation_theory_and_a_labelled_figure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = sims.sweep(**AXES)
    summary, runs = results
    assert summary[["count", "variance"]].to_numpy().tolist() == [
        [64, 8],
        [64, 10],
        [128, 8],
        [128, 10],
    ]
    assert len(runs) == 4 * 16
    assert (abs(summary["bias"] - summary["predicted_bias"]) < 4 * summary["bias_se"]).all()
    alone = fwba_jax.simulate(noisy(128, 10), 50, seeds=16)
    assert summary["bias"].iloc[-1] == pytest.approx(alone["bias"].mean(), abs=1e-3)
    figure = results.plot()
    drawn = [line.get_ydata() for line in figure.axes[0].lines]
    theirs = 100 * summary[summary["variance"] == 10]["predicted_bias"]
    assert any(len(line) == 2 and np.allclose(line, theirs) for line in drawn)
    assert figure.axes[0].get_xlabel() == "count"
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert list(tmp_path.iterdir()) == []


def test_a_dict_names_its_values_and_the_names_stay_text():
    rules = {"<b>slow</b>": Descent(learning_rate=0.001), "fast": Descent(learning_rate=0.1)}
    results = sims.sweep(rule=rules, weak=8, n=50, seeds=4)
    assert results.summary["rule"].tolist() == list(rules)
    assert results.summary["accuracy"].nunique() == 2
    assert "&lt;b&gt;slow" in results._repr_html_()
    assert "<b>slow</b>" in repr(results)


def test_two_values_never_share_a_label():
    def forest(features):
        return RandomForestClassifier(3, max_features=features)

    summary = sims.sweep(rule=forest, features=[1, 1.0], weak=8, n=50, seeds=2).summary
    assert summary["features"].tolist() == ["1", "1.0"]
    assert summary["accuracy"].nunique() == 2
    rules = [Descent(learning_rate=lambda t, rate=rate: rate + 0 * t) for rate in (0.001, 0.1)]
    assert sims.sweep(rule=rules, weak=8, n=50, seeds=2).summary["rule"].nunique() == 2


def test_with_a_folder_it_computes_only_what_is_missing(tmp_path):
    first = sims.sweep(**AXES, out=tmp_path)
    written = {path: path.stat().st_mtime_ns for path in saved_chunks(tmp_path)}
    again = sims.sweep(**AXES, out=tmp_path)
    assert {path: path.stat().st_mtime_ns for path in saved_chunks(tmp_path)} == written
    pd.testing.assert_frame_equal(again.summary, first.summary)
    more = sims.sweep(**AXES | {"seeds": 32}, out=tmp_path)
    assert set(saved_chunks(tmp_path)) > set(written)
    assert len(more.runs) == len(sims.load(tmp_path).runs) == 4 * 32
    assert (tmp_path / "figure.png").exists()


def test_a_changed_function_does_not_reuse_the_old_runs(tmp_path):
    biases = [
        sims.sweep(
            distribution=lambda count, times=times: theory.synthetic(weak=count * times),
            **{"count": 60, "n": 50, "seeds": 4, "out": tmp_path},
        ).summary["predicted_bias"][0]
        for times in (1, 4)
    ]
    runs = fwba_jax.simulate(theory.synthetic(weak=240), 50, seeds=4)
    assert biases[0] < biases[1]
    assert sims.load(tmp_path).summary["bias"][0] == pytest.approx(runs["bias"].mean(), abs=1e-3)


def test_by_group_gives_recalls_and_the_worst_group_with_their_theory():
    data = theory.Mixture(
        shares=[0.4, 0.1, 0.1, 0.4],
        counts=[1, 1],
        means=[[-1, -1], [-1, 1], [1, -1], [1, 1]],
        variances=1,
        labels=[0, 0, 1, 1],
        groups=[0, 1, 0, 1],
    )
    summary = sims.sweep(distribution=data, n=200, rule="lbfgs", by="group", seeds=128).summary
    for measure in ("recall", "worst_group_accuracy"):
        np.testing.assert_allclose(summary[f"predicted_{measure}"], summary[measure], atol=0.025)
    assert (summary["worst_group_accuracy"] < summary["recall"]).all()


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"distribution": noisy, "count": 8, "n": 50}, "takes variance"),
        ({"weak": [8, 16]}, r"\bn\b"),
        ({"weaks": [8, 16], "n": 50}, "Did you mean 'weak'"),
        ({"weak": [], "n": 50}, "at least one value"),
    ],
)
def test_mistakes_are_named(axes, message):
    with pytest.raises(ValueError, match=message):
        sims.sweep(**axes)


def test_the_notebook_runs(tmp_path, monkeypatch):
    notebook = Path(__file__).parents[2] / "examples" / "question_to_figure.ipynb"
    cells, names = json.loads(notebook.read_text(encoding="utf-8"))["cells"], {}
    monkeypatch.chdir(tmp_path)
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    for name in ("own", "paper", "real"):
        summary = names[name].summary.dropna(subset="predicted_bias")
        assert len(summary) >= 6
        assert (
            abs(summary["bias"] - summary["predicted_bias"]) < 0.01 + 4 * summary["bias_se"]
        ).all()

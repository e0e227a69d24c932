"""Each experiment, small: it shows what it is there to show."""

import numpy as np
import pandas as pd
import pytest

from figures._redraw import FIGURES
from fwba_jax.rules import RULES
from sims import paper
from sims._verdicts import CLAIMS, Check, verdict
from sims.claims import Claims, judge
from sims.convergence import Convergence
from sims.dynamics import Dynamics
from sims.implicit_l2 import ImplicitL2
from sims.learning_rules import LearningRules
from sims.origin_shift import OriginShift
from sims.overestimation import Overestimation
from sims.phase_diagram import PhaseDiagram
from sims.variance_sweep import VarianceSweep
from tests.helpers import run
from tests.released.surface import experiments


def test_convergence(tmp_path):
    summary = run(Convergence, "--n 100 6000 --prior 0.7 --distance 1 --seeds 16", tmp_path)
    assert summary.rmse[1] < summary.rmse[0] / 3


def test_variance_sweep(tmp_path):
    summary = run(VarianceSweep, "--n 100 --weak-variance 10 500 --rule sgd --seeds 16", tmp_path)
    assert summary.bias[0] > 0.2 > 0.08 > summary.bias[1]


def test_overestimation(tmp_path):
    summary = run(Overestimation, "--n 100 3000 --rule lbfgs --seeds 16", tmp_path)
    assert summary.relative[0] > 2
    assert summary.relative[1] == pytest.approx(1, abs=0.1)


def test_learning_rules(tmp_path):
    assert (*LearningRules.rule, "mlp") == tuple(RULES)
    flags = "--n 100 --rule sgd-hinge svm --width 8 --depth 1 --seeds 8"
    summary = run(LearningRules, flags, tmp_path)
    assert summary.bias_change[:2].tolist() == pytest.approx([0, -0.235], abs=0.01)
    raw, centered = summary[summary.rule == "mlp"].sort_values("origin").bias
    assert raw > 0.05 > abs(centered)
    assert summary.predicted_bias[0] == pytest.approx(summary.bias[0], abs=0.01)


def test_origin_shift(tmp_path):
    summary = run(OriginShift, "--origin 0 2 --weak-opposed 200 --rule sgd --seeds 16", tmp_path)
    assert summary.bias.tolist() == pytest.approx([0.2, -0.2, 0], abs=0.025)


def test_dynamics(tmp_path):
    summary = run(Dynamics, "--intercept-rate 1 100 --checkpoints 3 --seeds 256", tmp_path)
    assert summary.step.tolist() == [5, 50, 500] * 2
    late = summary.query("step >= 50")
    assert late.bias.tolist() == pytest.approx(late.predicted_bias.tolist(), abs=0.015)
    assert late.intercept.tolist() == pytest.approx(late.predicted_intercept.tolist(), rel=0.15)
    assert summary.bias[5] < 0.03 < 0.2 < summary.bias[2]


def test_implicit_l2(tmp_path):
    summary = run(ImplicitL2, "--epochs 1 50 --l1-strength 0.2 --seeds 3", tmp_path)
    assert summary.ridge_lam[0] == pytest.approx(1e4, rel=0.5)  # about 1 / (step x epochs)
    assert summary.ridge_lam[1] < summary.ridge_lam[0] / 30
    assert summary.overlap[2] > summary.kept[2] + 0.1


@pytest.mark.parametrize("rule", ["lbfgs-penalized-intercept", "sgd"])
def test_phase_diagram(tmp_path, rule, monkeypatch):
    monkeypatch.setattr("sims.phase_diagram._SPOT_CHECKS", {100: (10, 10**6), 1000: (300,)})
    flags = f"--resolution 3 --seeds 1 --rule {rule}"
    summary = run(PhaseDiagram, flags, tmp_path).query("weak >= 300")
    assert summary.bias.tolist() == pytest.approx(summary.predicted_bias.tolist(), abs=0.03)
    corners = pd.read_csv(tmp_path / "predicted.csv").set_index(["n", "weak"]).bias
    assert [corners[50, 10**6], corners[10**6, 1000]] == pytest.approx([0.25, 0], abs=0.005)


def test_verdicts_follow_the_runs(tmp_path, monkeypatch):
    """Only the cells of plain sgd are run, since every other rule has a program to compile."""
    points, jobs = Claims().resolved().points(), Claims.jobs
    quick = [
        cell
        for cell, point in enumerate(points)
        if point["study"] == "bayes"
        or (point["study"], point.get("rule"), point.get("learning_rate")) == ("wide", "sgd", None)
    ]
    monkeypatch.setattr(Claims, "jobs", lambda self, _: jobs(self, {c: points[c] for c in quick}))
    monkeypatch.setattr("sims.claims.CLAIMS", dict(list(CLAIMS.items())[0:5:2]))
    run(Claims, "--seeds 8", tmp_path)
    claims = pd.read_csv(tmp_path / "claims.csv")
    assert list(claims)[:5] == ["claim", "effect", "low", "high", "verdict"]
    assert claims.verdict[0].startswith("Yes. The bias that we measure matches")
    assert claims.verdict[1].startswith("Partly. On the paper's data SGD is biased")
    assert claims.verdict[1].endswith("But centering the data ends the bias.")
    assert (tmp_path / "claims.md").read_text(encoding="utf-8").count("**Verdict") == 3

    runs = pd.read_parquet(tmp_path / "runs.parquet")

    def verdict_on_sgd(bias):
        return verdict(list(judge(points, runs.assign(bias=bias)).values())[1])

    assert verdict_on_sgd(0.001 * runs.bias).startswith("No. SGD's bias with 100 training rows")
    assert verdict_on_sgd(0.2 + 0.001 * runs.bias).startswith("Yes. On the paper's data")
    assert verdict_on_sgd(np.where(runs.run % 2, 0.4, -0.3)).startswith("Undecided. ")


def test_a_verdict_states_only_what_its_checks_show():
    passes, fails, undecided = (pd.Series(x) for x in ([0.2, 0.21], [-0.2, -0.21], [-0.2, 0.2]))
    shown, beyond = Check("a", passes, finding="A holds."), Check("b", fails, "not on other data")
    assert verdict([shown, beyond]) == "Partly. A holds. But not on other data."
    assert verdict([shown, Check("c", undecided, finding="C holds."), beyond]) == (
        "Partly. A holds. But not on other data. The runs leave 1 of 3 checks undecided."
    )
    # A check with no finding of its own supports the others', so they cannot be stated without it.
    assert verdict([shown, Check("c", undecided), beyond]).startswith("Undecided.")
    assert verdict([shown, Check("The gap", fails)]) == "No. The gap is -20.5 points."


def test_every_check_has_cells_to_read():
    points = Claims().resolved().points()

    def select(measure, **axes):
        assert any(axes.items() <= point.items() for point in points), axes
        return pd.Series([0.1, 0.2])

    assert all(checks(select) for checks in CLAIMS.values())


@pytest.mark.slow
def test_every_claim_is_decided(tmp_path):
    run(Claims, "--seeds 16", tmp_path)
    assert pd.read_csv(tmp_path / "checks.csv").effect.notna().all()
    assert pd.read_csv(tmp_path / "claims.csv").verdict[:7].str.match("Yes|Partly").all()


def test_a_check_without_an_interval_decides_nothing():
    assert verdict([Check("one run", pd.Series([0.5]), least=0)]).startswith("Undecided")


def test_the_paper_lists_what_it_could_not_run(tmp_path):
    paper.main(f"--quick --only learning_curve protected_attribute --out {tmp_path}".split())
    page = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert 'src="learning_curve/figure.png"' in page
    not_run = page.partition("Not run for lack of data")[2]
    assert all(name in not_run for name in ("sms-spam", "adult.data", "CelebA"))

    summary = pd.read_csv(tmp_path / "learning_curve/summary.csv")
    spread = pd.read_parquet(tmp_path / "learning_curve/runs.parquet").groupby("n").bias.std()
    assert summary.bias_sd.tolist() == pytest.approx(spread.tolist())
    assert summary.predicted_bias.isna().all()  # theory has none for SGD on real data


def test_the_paper_has_every_experiment():
    assert {*paper.EXPERIMENTS, "paper"} == {*experiments()}
    assert {paper._class_of(name).figure for name in paper.EXPERIMENTS} == {*FIGURES}
    for name, (_, quick) in paper.EXPERIMENTS.items():
        assert paper._class_of(name)(**quick).name == name

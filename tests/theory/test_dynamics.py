"""The theory of SGD, beside scikit-learn's reference values and the engine."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import theory
from fwba_jax import Cell, losses, predict, simulate
from fwba_jax.rules import RULES, Descent
from theory import Gaussians, Group, synthetic
from theory._dynamics import discretization, mean_field, validity

DATA = synthetic(weak=64)


def unequal(count, origin):
    return Gaussians([Group(count, 0, 1, 5, variance1=20)]).shifted(origin)


@pytest.mark.parametrize(
    ("data", "n", "bias"),
    [
        (synthetic(weak=16), 100, 2.06),
        (synthetic(weak=64), 100, 13.42),
        (synthetic(weak=256), 100, 21.30),
        (synthetic(weak=1000), 100, 23.35),
        (synthetic(weak=16), 1000, -1.23),
        (synthetic(weak=64), 1000, -0.34),
        (synthetic(weak=256), 1000, 6.18),
        (synthetic(weak=1000), 1000, 18.09),
        (unequal(1000, 0), 100, 23.2),
        (unequal(300, 0), 400, 16.3),
        (unequal(1000, 1), 100, -4.2),
        (unequal(300, 1), 400, -4.4),
    ],
)
def test_scikit_learns_reference_values(data, n, bias):
    assert 100 * RULES["sgd"].predict(data, n).bias == pytest.approx(bias, abs=0.4)


@pytest.mark.parametrize(
    ("rule", "data"),
    [
        (RULES["sgd-hinge"], synthetic(weak=64, prior=0.7, origin=2)),
        (RULES["sgd-perceptron"], synthetic(weak=64, weak_variance1=25, origin=0.8)),
        (RULES["sgd-modified-huber"], DATA),
        (Descent(epochs=20), DATA),
        (Descent(intercept_rate=30), DATA),
        (Descent(learning_rate=0.02, alpha=0.5), synthetic(weak=64, origin=-0.2)),
        (Descent(learning_rate=optax.linear_schedule(0.01, 0, 500)), DATA),
        (Descent(loss=losses.squared_hinge, learning_rate=1e-4), DATA),
        (Descent(loss=lambda margin: jnp.hypot(1, margin) - margin, learning_rate=0.01), DATA),
        (Descent(), Gaussians([Group(1, 0, 1, v) for v in np.linspace(2, 40, 66)])),
    ],
)
def test_predictions_meet_simulations(rule, data):
    runs = simulate(data, 100, rule=rule, seeds=1024)
    for name, predicted in rule.predict(data, 100)._asdict().items():
        assert abs(runs[name].mean() - predicted) < 0.005 + 3 * runs[name].sem()


def test_the_whole_trajectory_holds_and_its_moments_differ():
    steps = [0, 30, 100, 250, 500]
    path = theory.predict_sgd(DATA, 100, save_at=steps)
    runs = simulate(DATA, 100, seeds=1024, save_at=steps, weights=True).groupby("step")
    np.testing.assert_allclose(path.bias, runs.bias.mean(), atol=0.008)
    np.testing.assert_allclose(path.accuracy, runs.accuracy.mean(), atol=0.008)
    np.testing.assert_allclose(path.intercept, runs.intercept.mean(), rtol=0.1, atol=1)
    assert path.accuracy[4] - path.accuracy[1] > 0.016


@pytest.mark.slow
def test_many_rows_on_few_features():
    """The weights then relax hundreds of times within a slice."""
    data = synthetic(weak=32, prior=0.7)
    rule = Descent(learning_rate=0.02, epochs=2)
    runs = simulate(data, 20_000, rule=rule, seeds=256)
    assert abs(runs.bias.mean() - rule.predict(data, 20_000).bias) < 0.005 + 3 * runs.bias.sem()
    assert rule.predict(data, 10**6) == pytest.approx(rule.predict(data, 20_000), abs=0.003)


def test_finer_slices_change_little(monkeypatch):
    cells = [Cell(synthetic(weak=weak), 1000) for weak in (16, 64, 256)]
    usual, cut = predict(cells).predicted_bias, discretization._cut_into_slices
    monkeypatch.setattr(
        discretization,
        "_cut_into_slices",
        lambda training, count, stops: cut(training, 4 * count, stops),
    )
    assert 0 < (predict(cells).predicted_bias - usual).abs().max() < 0.002


def test_slices_that_disagree_are_refused(monkeypatch):
    monkeypatch.setattr(validity, "_AGREEMENT", 1e-9)
    with pytest.raises(theory.NoPrediction, match="could not be solved"):
        theory.predict_sgd(DATA, 100, epochs=2)


def test_a_prediction_does_not_depend_on_those_beside_it():
    others = [synthetic(weak=64, origin=1e6), synthetic(weak=10**6, weak_variance=1e20)]
    together = predict([Cell(data, 100) for data in (*others, DATA)])
    assert together.predicted_bias[2] == pytest.approx(
        RULES["sgd"].predict(DATA, 100).bias, abs=1e-8
    )
    assert np.isnan(together.predicted_bias[0])


def test_a_failure_of_linear_algebra_refuses_only_its_own_cell(monkeypatch):
    solve, bad = mean_field.MeanField.__init__, synthetic(weak=65)

    def fail_on_one(self, mixtures, *others):
        if any(mixture.features == bad.features for mixture in mixtures):
            raise np.linalg.LinAlgError
        solve(self, mixtures, *others)

    monkeypatch.setattr(mean_field.MeanField, "__init__", fail_on_one)
    found = predict([Cell(data, 100) for data in (bad, DATA)])
    assert "could not be solved" in found.why_not[0]
    assert 100 * found.predicted_bias[1] == pytest.approx(13.42, abs=0.4)


def test_runs_may_differ_where_no_prediction_depends_on_it():
    wide = synthetic(weak=26_000, weak_variance=5, origin=1)
    assert RULES["sgd"].predict(wide, 80) == pytest.approx((0, 1), abs=0.002)


@pytest.mark.parametrize(
    ("rule", "data", "n", "message"),
    [
        (RULES["sgd-one-pass"], synthetic(weak=256, origin=-10), 100, "stay near the average"),
        (RULES["sgd"], synthetic(weak=256, origin=12), 100, "stay near the average"),
        (Descent(intercept_rate=1e4), synthetic(weak=256), 100, "stay near the average"),
        (
            RULES["sgd"],
            synthetic(weak=60_000, weak_variance=4, origin=0.2),
            70,
            "stay near the average",
        ),
        (
            RULES["sgd"],
            synthetic(weak=17_000, weak_variance=6, origin=2.7),
            80,
            "stay near the average",
        ),
        (Descent(loss=lambda margin: jnp.maximum(-5 - margin, 0)), DATA, 100, "never starts"),
        (RULES["sgd"], synthetic(weak=4), 100, "12 features"),
        (RULES["sgd"], synthetic(strong_variance=1e4), 100, "of similar variance"),
        (RULES["sgd"], synthetic(prior=0.95), 100, "rows of each class"),
        (RULES["sgd-squared-hinge"], DATA, 100, "overshoot"),
        (Descent(loss=lambda margin: jnp.exp(-margin)), DATA, 100, "overshoot"),
        (Descent(epochs=5000), DATA, 100, "1,024 epochs"),
    ],
)
def test_where_it_does_not_hold_it_refuses(rule, data, n, message):
    with pytest.raises(theory.NoPrediction, match=message):
        rule.predict(data, n)


def test_the_one_pass_function_refuses_a_distant_origin_too():
    with pytest.raises(theory.NoPrediction, match="stay near the average"):
        theory.predict_one_pass(synthetic(weak=256, origin=-10), 100)

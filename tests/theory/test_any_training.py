"""The theory of gradient descent on mixtures, and with batches, averaging and optimizers."""

from dataclasses import replace

import numpy as np
import optax
import pytest

import theory
from fwba_jax import Cell, predict, simulate
from fwba_jax.distributions import LabelNoise, Poisson
from fwba_jax.losses import hinge, perceptron
from fwba_jax.rules import RULES, Descent
from tests.theory.test_mixture import kitchen
from theory import Mixture, synthetic
from theory._dynamics import validity

THREE = Mixture([1 / 3] * 3, [1, 1, 1, 200, 50, 10], np.tile(np.eye(3), 2), [1] * 3 + [10] * 3)
ADAM = Descent(optimizer=optax.adam, learning_rate=0.01, batch_size=32, epochs=5)


def batches(size, epochs, step, **more):
    return Descent(batch_size=size, epochs=epochs, learning_rate=step, **more)


# Means of independent simulations, in points, with standard errors of 0.2 or less.
@pytest.mark.parametrize(
    ("rule", "data", "n", "bias", "accuracy"),
    [
        (RULES["sgd"], THREE, 150, [9.7, 0.9, -10.6], 71.4),
        (Descent(multiclass="softmax"), THREE, 150, [9.4, 0.5, -9.9], 69.6),
        (RULES["lbfgs"], replace(THREE, shares=[0.5, 0.25, 0.25]), 150, [2.5, -0.9, -1.7], 83.1),
        (batches(16, 5, 0.03), synthetic(weak=64, prior=0.7), 320, 10.1, 85.3),
        (batches(None, 60, 0.01), synthetic(weak=256), 100, 23.4, 76.1),
        (batches(8, 5, 0.1, averaged=True), synthetic(weak=128), 160, 18.2, 74.8),
        (replace(ADAM, epochs=10), synthetic(weak=64, prior=0.7), 320, 7.4, 86.4),
    ],
)
def test_reference_values(rule, data, n, bias, accuracy):
    found = rule.predict(data, n)
    assert 100 * found.bias == pytest.approx(bias, abs=0.4)
    assert 100 * found.accuracy == pytest.approx(accuracy, abs=0.4)


@pytest.mark.parametrize(
    ("rule", "data"),
    [
        (ADAM, kitchen().shifted(0.8)),
        (batches(32, 5, 0.03, penalty="l1", alpha=0.1), LabelNoise(synthetic(weak=102), (0.3, 0))),
    ],
)
def test_each_group_and_step_meets_the_simulation(rule, data):
    cells = [Cell(data, 120, rule, step=step).split("group") for step in (4, 20)]
    found = predict([cell for some in cells for cell in some])
    runs = simulate(data, 120, rule=rule, seeds=1024, save_at=[4, 20], by="group")
    runs = runs.groupby(["step", "group", "label"])
    for name in ("bias", "accuracy"):
        gaps = runs[name].mean().to_numpy() - found[f"predicted_{name}"].to_numpy()
        assert (np.abs(gaps) < 0.005 + 3 * runs[name].sem()).all()
    assert np.ptp(found.predicted_bias) > 0.03
    assert found.bayes_accuracy.notna().all()


def test_an_optimizer_that_takes_plain_steps_predicts_as_plain_steps_do():
    plain = batches(25, 4, optax.linear_schedule(0, 0.02, 8), alpha=0.3, intercept_rate=5)
    sampled = replace(plain, optimizer=optax.sgd).predict(THREE, 110)
    np.testing.assert_allclose(sampled.confusion, plain.predict(THREE, 110).confusion, atol=0.002)


@pytest.mark.parametrize("rule", ["sgd", "lbfgs"])
def test_a_thousand_different_features_are_predicted_as_the_few_that_they_rotate_into(rule):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(1000, 3)))[0]
    few = Mixture([0.5, 0.3, 0.2], [1, 1, 1, 997], np.eye(3, 4) * [25, 12, 6, 0], 10)
    many = replace(few, counts=[1] * 1000, means=(rotation * [25, 12, 6]).T, variances=10)
    found, expected = (RULES[rule].predict(each, 100) for each in (many, few))
    np.testing.assert_allclose(found.confusion, expected.confusion, atol=0.002)
    assert np.abs(expected.bias).max() > 0.02


@pytest.mark.parametrize("lam_b", [0, 1])
def test_the_two_solvers_of_ridge_agree(lam_b):
    data = synthetic(weak=300, weak_variance1=15, prior=0.6)
    means = [[0, 1, 0], [1, 0, 1], [1, 0, 1]]
    variances = [[1, 1, 10], [1, 1, 15], [1, 1, 15]]
    split = Mixture([0.4, 0.3, 0.3], [1, 1, 300], means, variances, labels=[0, 1, 1])
    tables = [theory.predict_ridge(each, 400, lam_b=lam_b).confusion for each in (data, split)]
    np.testing.assert_allclose(*tables, atol=0.003)


@pytest.mark.parametrize(
    ("rule", "data", "n", "message"),
    [
        (ADAM, synthetic(weak=64, origin=-10), 100, "stay near the average"),
        (
            batches(None, 10, 0.058, optimizer=optax.sign_sgd, loss=hinge),
            synthetic(weak=400, origin=5),
            530,
            "swing",
        ),
        (
            batches(4, 1, 0.01, optimizer=optax.sign_sgd, loss=perceptron),
            synthetic(weak=400, origin=0.7),
            100,
            "rescales each gradient",
        ),
        (batches(108, 5, 0.3, loss=perceptron), synthetic(weak=860, origin=0.4), 218, "last batch"),
        (replace(ADAM, batch_size=1), synthetic(), 1000, "1,024 steps"),
        (RULES["sgd"], Mixture([0.01] * 100, [9] * 100, np.eye(100), 1), 1000, "minutes"),
        (RULES["lbfgs"], replace(THREE, shares=[0.5, 0.49, 0.01]), 100, "rows of each class"),
        (RULES["sgd"], Poisson([(30, 1, 2)]), 100, "normal features"),
    ],
)
def test_where_it_does_not_hold_it_refuses(rule, data, n, message):
    with pytest.raises(theory.NoPrediction, match=message):
        rule.predict(data, n)


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda rate: optax.chain(optax.clip_by_global_norm(1000), optax.sgd(rate)),
        lambda rate: optax.chain(optax.scale_by_trust_ratio(), optax.sgd(rate)),
    ],
)
def test_an_optimizer_that_couples_the_weights_is_refused(optimizer):
    with pytest.raises(theory.NoPrediction, match="each weight alone"):
        replace(ADAM, optimizer=optimizer).predict(synthetic(weak=64), 100)


def test_steps_between_those_solved_for_are_interpolated():
    settings = {"learning_rate": 0.01, "epochs": 1, "averaged": True, "intercept_rate": 0}
    every = theory.predict_sgd(synthetic(weak=64), 2000, save_at=range(2001), **settings)
    some = theory.predict_sgd(synthetic(weak=64), 2000, save_at=[23, 777], **settings)
    np.testing.assert_allclose(every.confusion[some.step], some.confusion, atol=0.003)


def test_solutions_that_disagree_are_refused(monkeypatch):
    monkeypatch.setattr(validity, "_AGREEMENT", 1e-9)
    with pytest.raises(theory.NoPrediction, match="could not be solved"):
        batches(None, 3, 0.01).predict(synthetic(weak=64), 100)


def test_a_table_of_cells_says_what_it_skipped_or_cannot_give():
    whole = Cell(THREE, 100, batches(50, 1, 0.01))
    found = predict([Cell(synthetic(), 1000, "adam"), whole, *whole.split("class")], slow=False)
    assert found.why_not[0].startswith("Skipped")
    assert "label" in found.why_not[1]
    assert found.predicted_bias.isna().tolist() == [True, True, False, False, False]
    assert found.predicted_bias[2:].tolist() == pytest.approx(whole.rule.predict(THREE, 100).bias)


def test_the_named_rules_last_batch_of_four_rows_is_not_too_short():
    assert 0.2 < RULES["momentum"].predict(synthetic(weak=512), 100).bias < 0.25

"""The ridge theory on tables and samples, its spread, and the rows that a rule needs."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits

import theory
from fwba_jax import Cell, predict, simulate
from fwba_jax.datasets import load
from fwba_jax.distributions import LabelNoise, Poisson, Resampled, Sampler, _base
from fwba_jax.rules import RULES, Ridge
from tests.theory.test_any_training import THREE
from theory import _resampling, synthetic

PIXELS, DIGIT = (part[:400] for part in load_digits(return_X_y=True))
PIXELS, ODD = PIXELS / 16, DIGIT % 2 == 1
CANCER = load("breast-cancer")
WIDE = np.random.default_rng(0).normal(1 + 0.15 * ODD[:60, None], 1, (60, 200))
COPIES = np.random.default_rng(0).integers(100, size=300)


def assert_meets(predicted, runs):
    """Within half a point and three standard errors, and within 25% in spread."""
    for name, value in predicted._asdict().items():
        assert abs(runs[name].mean() - value) < 0.005 + 3 * runs[name].sem()
    assert predicted.spread == pytest.approx(runs.bias.std(), rel=0.25)


@pytest.mark.parametrize(
    ("data", "rule"),
    [
        (Resampled(sparse.csr_array(PIXELS), ODD, prior=0.3), Ridge(lam=3)),
        (Resampled(CANCER.X[:, :8], CANCER.y, prior=0.6), Ridge(lam=30)),
        (Resampled(WIDE, ODD[:60]), Ridge(lam=0.001, lam_b=0.001)),
        (Resampled(PIXELS[COPIES], ODD[COPIES]), Ridge(lam=0.1)),
        (Resampled(PIXELS[COPIES], ODD[COPIES], groups=COPIES), Ridge(lam=0.1)),
    ],
    ids=["sparse", "unscaled", "wide", "copies", "units"],
)
def test_a_table_meets_the_simulation(data, rule):
    assert_meets(rule.predict(data, 32), simulate(data, 32, rule=rule, seeds=100))


def test_copies_of_a_drawn_row_are_easy_unless_they_share_its_unit():
    loose = Resampled(PIXELS[COPIES], ODD[COPIES])
    accuracies = [Ridge().predict(d, 60).accuracy for d in (loose, replace(loose, groups=COPIES))]
    assert accuracies[0] - accuracies[1] > 0.02


def test_weights_and_groups_meet_the_simulation():
    data = Resampled(PIXELS, ODD, prior=0.7, sensitive_features=DIGIT > 4)
    weights = np.array([[4, 0.5], [1, 1]])

    def weighted(train, X, y, sensitive_features):
        return train(X, y, sample_weight=weights[sensitive_features, y.astype(int)])

    rule = Ridge(lam=10)
    found = rule.predict(data, 40, sample_weight=lambda y, groups: weights[groups, y])
    runs = simulate(data, 40, rule=rule, mitigation=weighted, seeds=150, by="group")
    recalls = runs.groupby(["group", "label"]).recall
    allowed = 0.005 + 3 * recalls.sem()

    def gaps(predicted):
        table = predicted.confusion
        return abs(recalls.mean() - (table.diagonal(0, 1, 2) / table.sum(axis=2)).ravel())

    assert (gaps(found) < allowed).all()
    assert (gaps(rule.predict(data, 40)) > allowed).any()
    by_row = weights[np.int8(DIGIT > 4), np.int8(ODD)]
    assert rule.predict(data, 40, sample_weight=by_row) == found


def test_a_sampler_is_predicted_from_a_large_sample(monkeypatch):
    def draw(rng, n):
        y = rng.random(n) < 0.7
        return rng.exponential(1 + 2 * y[:, None], (n, 6)), y

    monkeypatch.setattr(_base, "sample_size", lambda features, n: 8000)  # for speed
    data = Sampler(draw, test_rows=4000)
    assert_meets(Ridge().predict(data, 32), simulate(data, 32, rule="lbfgs", seeds=100))


@pytest.mark.parametrize(
    ("lam_b", "bias", "spread", "accuracy"), [(1, -16.5, 11.1, 74.7), (0, 2.0, 9.7, 83.4)]
)
def test_a_penalized_intercept_biases_colon(lam_b, bias, spread, accuracy, data_dir):
    """The values are simulated, with standard errors of about half a point."""
    colon = load("colon", data_dir=data_dir)
    found = Ridge(lam_b=lam_b).predict(Resampled(colon.X, colon.y), 46)
    assert 100 * np.array([*found, found.spread]) == pytest.approx(
        [bias, accuracy, spread], abs=1.5
    )


@pytest.mark.parametrize(
    ("data", "n", "message"),
    [
        (Resampled(PIXELS, ODD), 20, "30 training rows"),
        (Resampled(PIXELS, ODD, prior=0.05), 40, "3 of each class"),
        (Resampled(PIXELS, DIGIT % 3), 40, "over two classes"),
        (Resampled(PIXELS, ODD, groups=np.arange(400) % 20), 100, "left to measure"),
        (Resampled(CANCER.X, CANCER.y, prior=0.11), 41, "runs differ"),
        (Resampled(1e-7 * PIXELS, ODD, prior=0.51), 60, "runs differ"),
        (LabelNoise(Resampled(PIXELS, ODD), 0.1), 40, "label noise"),
        (Poisson([(10**5, 1, 2)]), 100, "minutes or gigabytes"),
    ],
)
def test_where_it_does_not_hold_it_refuses(data, n, message):
    with pytest.raises(theory.NoPrediction, match=message):
        Ridge(lam=0.03, lam_b=0.03).predict(data, n)


def test_equations_that_do_not_settle_are_refused(monkeypatch):
    monkeypatch.setattr(_resampling, "_MOST_ROUNDS", 1)
    with pytest.raises(theory.NoPrediction, match="could not be solved"):
        Ridge().predict(Resampled(PIXELS, ODD), 40)


def test_a_table_of_cells_has_each_groups_spread_and_skips_what_is_slow():
    cell = Cell(Resampled(PIXELS, ODD, sensitive_features=DIGIT > 4), 40, "lbfgs")
    slow = Cell(Poisson([(50, 1, 2)]), 40, "lbfgs")
    found = predict([slow, cell, replace(cell, group=True)], slow=False)
    assert found.why_not[0].startswith("Skipped")
    spread = cell.rule.predict(cell.distribution, 40).spread
    assert found.predicted_bias_sd[1] == pytest.approx(spread, rel=0.01)
    assert found.predicted_bias_sd[2] > 1.05 * spread


# The spreads of independent simulations, in points.
@pytest.mark.parametrize(
    ("data", "n", "lam_b", "spread"),
    [
        (synthetic(weak=64), 30, 0, 10.4),
        (synthetic(weak=0, prior=0.7), 100, 0, 5.4),
    ],
)
def test_the_spread_on_a_mixture(data, n, lam_b, spread):
    assert 100 * theory.predict_ridge(data, n, lam_b=lam_b).spread == pytest.approx(
        spread, rel=0.15
    )


def test_the_chance_of_a_large_bias_meets_the_simulation():
    data, rule = synthetic(weak=64, prior=0.6), Ridge(lam=0.3, lam_b=0.3)
    found, runs = rule.predict(data, 150), simulate(data, 150, rule=rule, seeds=400)
    assert_meets(found, runs)
    for share in (0.2, 0.8):
        assert found.chance_beyond(runs.bias.quantile(1 - share)) == pytest.approx(share, abs=0.1)


def test_a_gradient_rule_has_no_spread():
    found = RULES["sgd"].predict(synthetic(weak=64), 100)
    assert (found.spread, found.chance_beyond(0.05)) == (None, None)
    with pytest.raises(theory.NoPrediction, match="Leave out the argument chance"):
        RULES["sgd-one-pass"].samples_needed(synthetic(weak=64), 0.05, chance=0.9)


def test_each_of_many_classes_has_a_spread():
    runs = simulate(THREE, 60, rule="lbfgs", seeds=60, by="class").groupby("label")
    assert Ridge().predict(THREE, 60).spread == pytest.approx(runs.bias.std(), rel=0.3)


def test_one_model_needs_more_rows_than_the_mean_does():
    data, rule = synthetic(weak=64), Ridge()
    with pytest.warns(UserWarning, match="only the least n that theory covers"):
        assert rule.samples_needed(data, 0.05) < 50
    n = rule.samples_needed(data, 0.05, chance=0.9)
    within = simulate(data, n, rule=rule, seeds=400).bias.abs() <= 0.05
    assert within.mean() == pytest.approx(0.9, abs=3 * within.sem())


def test_the_rows_needed_of_a_table():
    data, rule = Resampled(PIXELS[:200], ODD[:200], prior=0.6), Ridge(lam=30)
    n = rule.samples_needed(data, 0.2)
    assert rule.predict(data, n).bias <= 0.2 < rule.predict(data, n - 1).bias
    with pytest.raises(theory.NoPrediction, match="bring the bias only to"):
        rule.samples_needed(data, 0.001)


def test_a_rule_with_no_theory_cannot_say_how_many_rows_it_needs():
    with pytest.raises(theory.NoPrediction, match="does not cover SVM"):
        RULES["svm"].samples_needed(synthetic(), 0.05)

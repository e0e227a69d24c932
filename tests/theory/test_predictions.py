from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import fwba_jax
import theory
from fwba_jax.rules import RULES
from tests.helpers import PenalizedIntercept
from theory import _ridge
from theory._numerics import margin_quadrature

SETTINGS = [
    {"weak": 16, "prior": 0.8},
    {"weak": 64, "weak_opposed": 20, "prior": 0.3},
    {"weak": 64, "origin": 1.6, "prior": 0.6},
]


@pytest.mark.parametrize(
    ("weak", "n", "bias"),
    [(64, 100, 13.7), (256, 100, 22.6), (1000, 100, 24.3), (256, 1000, 7.5), (1000, 1000, 21.2)],
)
def test_ridge_reference_values(weak, n, bias):
    assert 100 * theory.predict_ridge(
        theory.synthetic(weak=weak), n, lam_b=1
    ).bias == pytest.approx(bias, abs=0.06)


@pytest.mark.parametrize(
    ("settings", "rule", "margin"),
    [
        (SETTINGS[0], RULES["lbfgs"], 0.01),
        (SETTINGS[1], RULES["lbfgs"], 0.01),
        (SETTINGS[2], RULES["lbfgs-penalized-intercept"], 0.01),
        *(
            (settings, replace(RULES["sgd-one-pass"], learning_rate=step), 0.005)
            for settings in SETTINGS
            for step in (0.001, 0.1)
        ),
    ],
)
def test_predictions_meet_simulations(settings, rule, margin):
    data = theory.synthetic(**settings)
    runs = fwba_jax.simulate(data, 100, rule=rule, seeds=128)
    for name, predicted in rule.predict(data, 100)._asdict().items():
        assert abs(runs[name].mean() - predicted) < margin + 3 * runs[name].sem()


def test_the_simulation_tells_the_two_intercepts_apart():
    data = theory.synthetic(weak=64)
    runs = fwba_jax.simulate(data, 100, rule="lbfgs", seeds=64)
    assert theory.predict_ridge(data, 100).bias == pytest.approx(0, abs=1e-7)
    assert (
        theory.predict_ridge(data, 100, lam_b=1).bias - runs.bias.mean()
        > 0.01 + 3 * runs.bias.sem()
    )


def test_the_one_pass_trajectory_holds_midway():
    data = theory.synthetic(weak=64, prior=0.4)
    path = theory.predict_one_pass(data, 1000)
    assert (path.bias[0], len(path.bias)) == (pytest.approx(-0.4), 1001)
    runs = fwba_jax.simulate(data, 100, rule="sgd-one-pass", seeds=512)
    assert (
        abs(runs.bias.mean() - path.bias[100])
        < 0.005 + 3 * runs.bias.sem()
        < abs(runs.bias.mean() - path.bias[-1])
    )


@pytest.mark.parametrize(
    ("mean", "spread", "response"), [(0.3, 0.5, 2.0), (40.0, 900.0, 1e5), (-3.0, 1e-4, 0.01)]
)
def test_quadrature_at_narrow_and_wide_spreads(mean, spread, response):
    def slope(z):
        h = mean + spread * z
        e = optimize.brentq(lambda e: e - h - response * special.expit(-e), h - 1, h + response + 1)
        return special.expit(-e) * stats.norm.pdf(z)

    nodes, weights = margin_quadrature(*(np.array([value]) for value in (mean, spread, response)))
    expected = integrate.quad(slope, -9, 9, limit=200)[0]
    assert np.sum(weights * special.expit(-nodes)) == pytest.approx(expected, rel=1e-4)


def test_with_enough_data_ridge_is_bayes_optimal():
    data = theory.synthetic(weak=10, prior=0.8)
    expected = theory.bayes_bias(0.8, data.distance), theory.bayes_accuracy(0.8, data.distance)
    assert theory.predict_ridge(data, 10**8, lam_b=1) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("origin", "bias"), [(0, 0.3), (1, 0), (2, -0.2), (-1, 0.6)])
def test_the_wide_limit_is_where_ridge_goes(origin, bias):
    data = theory.synthetic(weak=10**7, prior=0.4, origin=origin)
    assert theory.wide_limit(data, 100).bias == pytest.approx(bias)
    assert theory.predict_ridge(data, 100, lam_b=1).bias == pytest.approx(bias, abs=0.01)


@pytest.mark.parametrize(
    ("settings", "symmetric"),
    [
        ({"origin": 1}, True),
        ({"weak_opposed": 50}, True),
        ({}, False),
        ({"origin": 1, "prior": 0.6}, False),
    ],
)
def test_symmetry_is_when_the_bias_vanishes(settings, symmetric):
    data = theory.synthetic(weak=50, **settings)
    assert theory.is_symmetric(data) == symmetric
    assert (abs(theory.predict_ridge(data, 100, lam_b=1).bias) < 1e-7) == symmetric


def test_samples_needed_is_the_last_crossing():
    data = theory.synthetic(weak=256)
    n = theory.samples_needed(data, 0.02, lam_b=1)
    assert (
        theory.predict_ridge(data, n, lam_b=1).bias
        <= 0.02
        < theory.predict_ridge(data, n - 1, lam_b=1).bias
    )


def test_no_sample_size_beats_the_bayes_optimal_bias():
    with pytest.raises(theory.NoPrediction, match="Bayes-optimal"):
        theory.samples_needed(theory.synthetic(weak=0, prior=0.8), 0.01)


def test_requests_out_of_range_are_refused():
    with pytest.raises(theory.NoPrediction, match="n of 150 or more"):
        theory.predict_ridge(theory.synthetic(prior=0.9), 100)
    with pytest.raises(theory.NoPrediction, match="means that differ"):
        theory.predict_ridge(theory.Gaussians([theory.Group(3, 1, 1, 1)]), 100)
    with pytest.raises(theory.NoPrediction, match="at least 16 features"):
        theory.predict_one_pass(theory.synthetic(weak=4), 100)
    with pytest.raises(theory.NoPrediction, match="step"):
        theory.predict_one_pass(theory.synthetic(), 100, learning_rate=10)


FAINT = theory.Gaussians([theory.Group(64, 0, 0.003, 1e-4)], prior=0.55)


@pytest.mark.parametrize(
    "data",
    [
        FAINT,
        theory.Mixture([0.45, 0.3, 0.25], [64], [[0], [0.003], [0.003]], 1e-4, labels=[0, 1, 1]),
    ],
)
def test_both_solvers_of_ridge_refuse_where_runs_differ(data):
    """The mean run always predicts class 1, for a bias of 45 points, but runs average 28."""
    with pytest.raises(theory.NoPrediction, match="runs differ"):
        theory.predict_ridge(data, 100)


def test_runs_that_differ_far_from_the_boundary_are_predicted():
    assert theory.predict_ridge(replace(FAINT, prior=0.8), 200) == pytest.approx((0.2, 0.8))
    wide = theory.synthetic(weak=10**6)
    assert theory.predict_ridge(wide, 50, lam_b=1).bias == pytest.approx(0.25, abs=0.002)


def test_samples_needed_counts_only_sizes_that_theory_covers():
    data = replace(FAINT, prior=0.5)
    with pytest.warns(UserWarning, match="only the least n that theory covers"):
        n = theory.samples_needed(data, 0.01)
    assert theory.predict_ridge(data, n).bias == pytest.approx(0, abs=1e-6)
    with pytest.raises(theory.NoPrediction, match="runs differ"):
        theory.predict_ridge(data, n - 1)


@pytest.mark.parametrize(
    ("rows_a_feature", "error"), [(0.324737, 0.202898), (0.954211, 0.154687), (1.583684, 0.142025)]
)
def test_ridge_has_the_test_errors_that_loureiro_et_al_publish(rows_a_feature, error):
    """The values are from arXiv 2106.03791."""
    d = 10**6
    data = theory.Gaussians([theory.Group(d, -1 / d, 1 / d, 0.5 / d)])
    found = theory.predict_ridge(data, round(rows_a_feature * d), lam=0.01)
    assert 1 - found.accuracy == pytest.approx(error, abs=1e-5)


def test_a_solver_that_fails_says_so(monkeypatch):
    monkeypatch.setattr(_ridge, "_two_class_errors", lambda *given: np.cosh(given[-1]))
    with pytest.raises(theory.NoPrediction, match="could not be solved"):
        theory.predict_ridge(theory.synthetic(), 100)


@pytest.mark.parametrize(
    ("rule", "reference"),
    [
        ("lbfgs", LogisticRegression(solver="newton-cholesky")),
        ("lbfgs-penalized-intercept", PenalizedIntercept()),
    ],
)
def test_ridge_with_unequal_variances_meets_scikit_learn(rule, reference):
    data = theory.Gaussians([theory.Group(150, 0, 0.5, 5, variance1=20)]).shifted(0.5)
    fits = [clone(reference).fit(*fwba_jax.sample(data, 100, run=run)) for run in range(96)]
    found = pd.DataFrame(theory.performance(data, f.coef_[0], f.intercept_[0]) for f in fits)
    gaps = (found.mean() - np.array(RULES[rule].predict(data, 100))).abs()
    assert (gaps < 0.005 + 3 * found.sem()).all()
    pooled = theory.Gaussians([theory.Group(150, 0, 0.5, 12.5)]).shifted(0.5)
    assert abs(found.bias.mean() - RULES[rule].predict(pooled, 100).bias) > 0.05


def test_proposition_1_is_never_applied_to_unequal_variances():
    data = theory.synthetic(weak=64, weak_variance1=20, prior=0.7)
    for formula in (lambda: data.distance, lambda: theory.bayes_classifier(data)):
        with pytest.raises(theory.NoPrediction, match="same variances"):
            formula()
    assert fwba_jax.predict([fwba_jax.Cell(data, 100)]).bayes_bias.isna().all()
    assert not theory.is_symmetric(theory.synthetic(origin=1, weak_variance1=20))
    assert theory.synthetic(weak_variance1=10) == theory.synthetic()

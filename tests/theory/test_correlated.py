"""Correlated normals, which theory rotates into a mixture."""

from dataclasses import replace

import numpy as np
import pytest

import theory
from fwba_jax import sample, simulate
from fwba_jax.distributions import Correlated
from fwba_jax.rules import RULES
from theory import Mixture, synthetic

THREE = Mixture([0.5, 0.3, 0.2], [40, 25, 10], np.eye(3), [10, 5, 2], groups=["a", "a", "b"])
AXES = np.linalg.qr(np.random.default_rng(0).normal(size=(130, 130))).Q
ONE_OVER_K = AXES * (240 / np.arange(1, 131)) @ AXES.T


def written_out(data):
    """The covariance matrix of normals that have shared factors."""
    deviations = np.repeat(data.normals.variances[0], data.normals.counts) ** 0.5
    factor = np.arange(len(deviations)) % data.factors
    correlations = np.where(np.eye(len(factor)), 1, data.correlation * (factor[:, None] == factor))
    return correlations * np.outer(deviations, deviations)


@pytest.mark.parametrize(
    "data",
    [
        Correlated(synthetic(weak=128), 0.2, factors=3),
        Correlated(synthetic(weak=128), covariance=ONE_OVER_K),
    ],
)
def test_sgd_meets_the_simulation(data):
    runs, found = simulate(data, 100, seeds=512), RULES["sgd"].predict(data, 100)
    for name, value in found._asdict().items():
        assert abs(runs[name].mean() - value) < 0.005 + 3 * runs[name].sem()
    assert abs(found.accuracy - RULES["sgd"].predict(data.normals, 100).accuracy) > 0.015


@pytest.mark.parametrize("factors", [4, 30])
def test_factors_and_their_matrix_have_one_theory(factors):
    data = Correlated(THREE, 0.3, factors=factors)
    matrix = Correlated(THREE, covariance=written_out(data))
    tables = [RULES["lbfgs"].predict(each, 200).confusion for each in (data, matrix, THREE)]
    np.testing.assert_allclose(tables[0], tables[1], atol=0.002)
    assert np.abs(tables[0] - tables[2]).max() > 0.004


def test_a_mixture_is_drawn_and_measured_as_it_is_predicted():
    data = Correlated(THREE, 0.3, factors=4)
    found = RULES["lbfgs"].predict(data, 80)
    for same in (data, Correlated(THREE, covariance=written_out(data))):
        runs = simulate(same, 80, rule="lbfgs", seeds=24).accuracy
        assert abs(runs.mean() - found.accuracy) < 0.0075 + 3 * runs.sem()
        _, y, groups = sample(same, 200, groups=True)
        assert ((y == 2) == (groups == "b")).all()


def test_a_constant_feature_acts_as_an_intercept():
    """A feature that is always 30 makes an intercept with almost no penalty."""
    plain = theory.Gaussians([theory.Group(40, 0, 0.5, 1)], 0.6)
    padded = replace(plain, groups=[*plain.groups, theory.Group(1, 30, 30, 1)])
    data = Correlated(padded, covariance=np.diag([1.0] * 40 + [0]))
    assert (sample(data, 20)[0][:, -1] == 30).all()
    penalized = RULES["lbfgs-penalized-intercept"]
    free = RULES["lbfgs"].predict(plain, 100)
    assert penalized.predict(data, 100) == pytest.approx(free, abs=0.002)
    assert penalized.predict(plain, 100).bias > free.bias + 0.03


def test_the_cost_of_factors_does_not_grow_with_the_width():
    data = Correlated(synthetic(weak=10**8, weak_variance=100), 0.01, factors=8)
    assert 0 < RULES["lbfgs"].predict(data, 1000).spread < 0.5


@pytest.mark.parametrize(
    ("rule", "data", "message"),
    [
        ("adam", Correlated(synthetic(weak=64), 0.1), "commute with rotations"),
        ("sgd", Correlated(synthetic(weak=64, weak_variance1=20), 0.1), "share their covariance"),
        ("sgd", Correlated(synthetic(weak=200), 0.7), "of similar variance"),
    ],
)
def test_where_it_does_not_hold_it_refuses(rule, data, message):
    with pytest.raises(theory.NoPrediction, match=message):
        RULES[rule].predict(data, 100)

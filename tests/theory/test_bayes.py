import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

import theory


def errors_by_quadrature(prior, distance, threshold):
    """False positives and false negatives, for classes at -D/2 and D/2."""

    def tail(start):
        return integrate.quad(stats.norm.pdf, start, np.inf, epsabs=0, epsrel=1e-11)[0]

    return (1 - prior) * tail(threshold + distance / 2), prior * tail(distance / 2 - threshold)


@pytest.mark.parametrize(
    ("prior", "distance", "bias"),
    [(0.6, 1, 0.07537114237201521), (0.9, 2, 0.03779470287792081), (0.3, 1, -0.12848535396532582)],
)
def test_known_values(prior, distance, bias):
    assert theory.bayes_bias(prior, distance) == pytest.approx(bias, rel=1e-13)


@pytest.mark.parametrize("prior", [0.01, 0.3, 0.7, 0.999])
@pytest.mark.parametrize("distance", [0.5, 2, 8, 30])
def test_agrees_with_quadrature_far_into_the_tails(prior, distance):
    def log_odds(x):
        densities = stats.norm.logpdf(x, [-distance / 2, distance / 2])
        return densities[1] - densities[0] + np.log(prior / (1 - prior))

    positives, negatives = errors_by_quadrature(prior, distance, optimize.brentq(log_odds, -50, 50))
    assert theory.bayes_bias(prior, distance) == pytest.approx(
        positives - negatives, rel=1e-6, abs=0
    )
    assert theory.bayes_accuracy(prior, distance) == pytest.approx(1 - positives - negatives)


@pytest.mark.parametrize("distance", [0, -0.0, 1e-320, 1e-9])
def test_without_signal_the_commoner_class_is_always_predicted(distance):
    assert theory.bayes_bias([0.2, 0.5, 0.7], distance) == pytest.approx([-0.2, 0, 0.3])
    assert theory.bayes_accuracy([0.2, 0.5, 0.7], distance) == pytest.approx([0.8, 0.5, 0.7])


@given(st.floats(0.001, 0.999), st.floats(0.01, 100))
def test_swapping_the_classes_flips_the_sign(prior, distance):
    assert theory.bayes_bias(prior, distance) == pytest.approx(
        -theory.bayes_bias(1 - prior, distance), abs=1e-12
    )
    assert theory.bayes_bias(0.5, distance) == 0


def test_broadcasts():
    assert theory.bayes_bias([[0.3], [0.6]], [1, 2, np.inf]).shape == (2, 3)


@pytest.mark.parametrize(
    ("prior", "distance"), [(0, 1), (1.2, 1), (np.nan, 1), (0.5, -1), (0.5, np.nan)]
)
def test_refuses_impossible_arguments(prior, distance):
    with pytest.raises(ValueError, match=r"prior|distance"):
        theory.bayes_bias(prior, distance)


@pytest.mark.parametrize(("prior", "distance"), [(0.9, 1), (0.2, 3), (0.5, 1), (0.7, 0)])
def test_accuracy_cost_is_that_of_the_threshold_that_balances_the_errors(prior, distance):
    threshold = optimize.brentq(
        lambda t: np.subtract(*errors_by_quadrature(prior, distance, t)), -5, 5
    )
    unbiased = 1 - sum(errors_by_quadrature(prior, distance, threshold))
    cost = theory.bayes_accuracy(prior, distance) - unbiased
    assert theory.accuracy_cost(prior, distance) == pytest.approx(cost, abs=1e-9)


def test_the_bayes_classifier_has_the_bias_of_proposition_1():
    data = theory.synthetic(weak=7, weak_opposed=3, strong=3, prior=0.8, origin=0.4)
    expected = [f(data.prior, data.distance) for f in (theory.bayes_bias, theory.bayes_accuracy)]
    assert data.distance == pytest.approx(2)
    assert theory.performance(data, *theory.bayes_classifier(data)) == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_performance_matches_a_test_set_at_any_scale(scale):
    rng = np.random.default_rng(0)
    y = rng.random(400_000) < 0.3
    X = np.where(y[:, None], [1, 0, 1], [0, 1, 0]) + rng.normal(size=(len(y), 3)) * [1, 1, 10**0.5]
    predicted = X @ [1, -0.5, 0.2] + 0.1 > 0
    exact = theory.performance(
        theory.synthetic(weak=1, prior=0.3), np.array([1, -0.5, 0.2]) * scale, 0.1 * scale
    )
    assert exact == pytest.approx([predicted.mean() - y.mean(), np.mean(predicted == y)], abs=0.003)


def test_a_score_of_zero_predicts_class_0():
    assert theory.performance(theory.synthetic(weak=0, prior=0.3), [0, 0], 0) == (-0.3, 0.7)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weak": -1}, "count of weak"),
        ({"weak": 2.5}, "whole number"),
        ({"weak": 0, "strong": 0}, "no features at all"),
        ({"prior": 1}, "between 0 and 1"),
        ({"weak_variance": 0}, "variance of weak"),
        ({"origin": np.inf}, "origin"),
    ],
)
def test_a_bad_distribution_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        theory.synthetic(**settings)

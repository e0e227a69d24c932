"""Mixtures, and the confusion tables of linear and optimal classifiers on them."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import theory
from theory import Mixture

ROWS = 100_000


def kitchen(context=64, distance=2):
    means = [[distance / 2, 1], [0, 1], [distance / 2, 0], [0, 0]]
    names = {"labels": ["woman", "man"] * 2, "groups": ["kitchen"] * 2 + ["other"] * 2}
    return Mixture([0.335, 0.165, 0.165, 0.335], [40, context], means, [10, 1], **names)


def random_mixture(classes, components, *, equal_variances=False):
    rng = np.random.default_rng(classes)
    variances = rng.uniform(0.5, 2, (1 if equal_variances else components, 3))
    return Mixture(
        rng.dirichlet(np.full(components, 5)),
        [1, 2, 4],
        rng.normal(0, 0.7, (components, 3)),
        variances,
        labels=np.arange(components)[::-1] % classes,
        groups=np.arange(components) // 3,
    )


def columns(mixture):
    return (np.repeat(part, mixture.counts, axis=1) for part in (mixture.means, mixture.variances))


def assert_counted(table, mixture, classify):
    """Within four standard errors of the table that `classify` has on drawn rows."""
    rng, (means, variances) = np.random.default_rng(0), columns(mixture)
    drawn = rng.choice(len(means), ROWS, p=mixture.shares)
    X = rng.normal(means[drawn], variances[drawn] ** 0.5)
    counted = np.zeros_like(table)
    places = np.take(mixture.groups, drawn), np.take(mixture.labels, drawn), classify(X)
    np.add.at(counted, places, 1 / ROWS)
    assert (np.abs(table - counted) < 4 * np.sqrt((table + 1e-4) / ROWS)).all()


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_a_linear_classifiers_table_matches_a_test_set(classes):
    mixture, rng = random_mixture(classes, classes + 2), np.random.default_rng(1)
    coef, intercept = rng.normal(size=(classes, 7)), rng.normal(size=classes)
    model = (coef[1] - coef[0], intercept[1] - intercept[0]) if classes == 2 else (coef, intercept)
    found = theory.performance(mixture, *model)
    assert_counted(found.confusion, mixture, lambda X: (X @ coef.T + intercept).argmax(axis=1))
    bias = found.confusion.sum(axis=(0, 1)) - mixture.prior
    assert found.bias == pytest.approx(bias[1] if classes == 2 else bias)
    assert found.accuracy == pytest.approx(np.einsum("gkk", found.confusion).sum())


@pytest.mark.parametrize("classes", [3, 5])
def test_ties_go_to_the_first_class_and_a_failed_model_has_no_table(classes):
    mixture = random_mixture(classes, classes)
    coef, intercept = np.zeros((4, classes, 7)), np.zeros((4, classes))
    coef[1, 1:], intercept[2, 0], coef[3, 0, 0] = 1, -np.inf, np.nan
    shares = theory.performance(mixture, coef, intercept).confusion.sum(axis=(1, 2))
    np.testing.assert_allclose(shares[[0, 2]], np.eye(classes)[:2], atol=1e-7)
    assert shares[1, :2].sum() == pytest.approx(1)
    assert shares[1, :2].min() > 0.1
    assert np.isnan(shares[3]).all()


@pytest.mark.parametrize(
    ("classes", "components", "equal"), [(2, 2, False), (2, 4, True), (4, 4, True), (3, 7, False)]
)
def test_the_optimal_table_matches_the_posterior_on_a_test_set(classes, components, equal):
    mixture = random_mixture(classes, components, equal_variances=equal)

    def likeliest(X):
        normals = zip(*columns(mixture), strict=True)
        logs = [stats.norm.logpdf(X, mean, variance**0.5).sum(axis=1) for mean, variance in normals]
        chances = special.softmax(np.transpose(logs) + np.log(mixture.shares), axis=1)
        return (chances @ np.eye(classes)[list(mixture.labels)]).argmax(axis=1)

    assert_counted(theory.bayes_performance(mixture).confusion, mixture, likeliest)


def test_the_optimal_classifier_of_a_hundred_classes_meets_quadrature():
    """A row is right if its own class's feature, of mean 3, beats 99 standard normals."""
    found = theory.bayes_performance(Mixture([0.01] * 100, [1] * 100, 3 * np.eye(100), 1))
    assert found.accuracy == pytest.approx(
        stats.norm(3).expect(lambda x: special.ndtr(x) ** 99), abs=0.002
    )
    assert np.abs(found.bias).max() < 0.002


@pytest.mark.parametrize("distance", [0.5, 0.762, 3])
def test_within_a_scene_that_is_plain_to_see_proposition_1_holds(distance):
    table = theory.bayes_performance(kitchen(1000, distance)).confusion[0]
    expected = 0.67 + theory.bayes_bias(0.67, distance)
    assert table[:, 1].sum() / table.sum() == pytest.approx(expected, abs=5e-4)


def test_gaussians_are_the_smallest_mixture():
    data = theory.Gaussians([theory.Group(5, 0, 1, 2)], prior=0.7)
    mixture = Mixture([0.7, 0.3], [5, 0], [[1, 9], [0, 9]], 2, labels=["b", "a"])
    expected = theory.bayes_bias(0.7, data.distance), theory.bayes_accuracy(0.7, data.distance)
    for same in (data, mixture):
        assert theory.bayes_performance(same) == pytest.approx(expected)
        assert theory.performance(same, *theory.bayes_classifier(same)) == pytest.approx(expected)
    assert np.array_equal(mixture.shifted(1).means, [[0.5], [-0.5]])


def test_a_mixture_is_a_value():
    arrays = replace(kitchen(), counts=np.array([40, 64]), variances=np.tile([10, 1], (4, 1)))
    assert len({kitchen(), arrays, pickle.loads(pickle.dumps(arrays)), kitchen(65)}) == 2


def test_a_performance_is_still_a_pair_and_keeps_its_table_in_a_pickle():
    bias, accuracy = found = pickle.loads(pickle.dumps(theory.bayes_performance(kitchen())))
    assert found == theory.Performance(bias, accuracy)
    assert found.confusion.shape == (2, 2, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shares": [0.3] * 4}, "sum to 1.2"),
        ({"shares": [1, 0, 0, 0]}, "above 0"),
        ({"counts": [40, 2.5]}, "whole number"),
        ({"counts": [0, 0]}, "no features"),
        ({"counts": 40}, "each block"),
        ({"means": [[0, 1]] * 3}, "each of 4 components"),
        ({"means": [[0, 1]] * 3 + [[0]]}, "one length"),
        ({"variances": [1, 2, 3, 4]}, "one for each block"),
        ({"variances": [1, 0]}, "above 0"),
        ({"labels": [0] * 4}, "two classes"),
        ({"labels": [0, "a", 0, "a"]}, "all text"),
        ({"groups": "abab"}, "each of the 4 components"),
    ],
)
def test_a_bad_mixture_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        replace(kitchen(), **change)


def test_what_covers_only_two_classes_says_so():
    with pytest.raises(ValueError, match="Mixture"):
        theory.synthetic(prior=[0.1] * 10)
    for function in (theory.bayes_classifier, theory.is_symmetric):
        with pytest.raises(theory.NoPrediction, match="two classes"):
            function(kitchen())

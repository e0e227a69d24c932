"""The worst group's accuracy, and the two ways to balance the groups."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import fwba_jax
from fwba_jax.distributions import Resampled
from fwba_jax.rules import Ridge
from sims.spurious_features import SpuriousFeatures
from tests.helpers import errors_apart

FIXES = ("none", "balanced-weights", "balanced-sample")
RULE = Ridge(lam=0.001)
# The worst group's error by scikit-learn, for each of FIXES, with standard errors of 0.5 to 1.8.
REFERENCE = {
    10: (55.4, 19.5, 21.1),
    100: (55.5, 37.6, 28.3),
    1000: (56.4, 49.4, 20.8),
    6000: (57.8, 48.7, 19.2),
}


def sagawa(noise):
    return SpuriousFeatures().distribution({"noise": noise})


def draw(rng, n, noise):
    y = rng.integers(2, size=n)
    group = np.where(rng.random(n) < 0.9, y, 1 - y)
    core, spurious = rng.normal(2 * y - 1, 1), rng.normal(2 * group - 1, 0.1)
    X = np.column_stack([core, spurious, rng.normal(0, noise**-0.5, (n, noise))])
    return X, y, 2 * group + y


def by_scikit_learn(fix, seed, test):
    rng = np.random.default_rng(seed)
    X, y, pair = draw(rng, 400, 10)
    sizes, weights = np.bincount(pair), None
    if fix == "balanced-weights":
        weights = len(y) / 4 / sizes[pair]
    if fix == "balanced-sample":
        kept = np.concatenate([np.flatnonzero(pair == each)[: sizes.min()] for each in range(4)])
        X, y = X[kept], y[kept]
    model = LogisticRegression(C=1000, solver="newton-cholesky").fit(X, y, weights)
    is_right = model.predict(test[0]) == test[1]
    return min(is_right[test[2] == each].mean() for each in range(4))


def test_the_worst_group_matches_a_scikit_learn_loop():
    test = draw(np.random.default_rng(999), 100_000, 10)
    runs = fwba_jax.simulate(sagawa(10), 400, rule=RULE, mitigation=FIXES, seeds=200)
    ours = {fix: own["worst_group_accuracy"] for fix, own in runs.groupby("mitigation")}
    for fix in FIXES:
        assert errors_apart(ours[fix], [by_scikit_learn(fix, s, test) for s in range(60)]) < 3
    assert errors_apart(ours["none"], ours["balanced-sample"]) > 10


@pytest.mark.parametrize(
    "noise", [10, *(pytest.param(each, marks=pytest.mark.slow) for each in (100, 1000, 6000))]
)
def test_theory_gives_the_reference_values(noise):
    table = fwba_jax.predict([fwba_jax.Cell(sagawa(noise), 1000, RULE, fix) for fix in FIXES])
    errors = 100 * (1 - table["predicted_worst_group_accuracy"])
    np.testing.assert_allclose(errors, REFERENCE[noise], atol=2.5 + 3 * 0.5)


def test_balancing_is_predicted_on_a_table_with_no_groups():
    cancer = fwba_jax.datasets.load("breast-cancer")
    table = Resampled((cancer.X - cancer.X.mean(axis=0)) / cancer.X.std(axis=0), cancer.y)
    runs = fwba_jax.simulate(table, 100, rule=Ridge(lam=30), mitigation=FIXES, seeds=200)
    simulated = runs.groupby("mitigation")["bias"].mean()[list(FIXES)]
    cells = [fwba_jax.Cell(table, 100, Ridge(lam=30), fix) for fix in FIXES]
    np.testing.assert_allclose(fwba_jax.predict(cells)["predicted_bias"], simulated, atol=0.01)
    assert simulated["none"] > simulated["balanced-weights"] + 0.02


def test_theory_says_why_it_has_no_answer_for_another_rule():
    table = fwba_jax.predict([fwba_jax.Cell(sagawa(10), 100, "sgd", "balanced-sample")])
    assert "only for the ridge rules" in table["why_not"][0]

"""A user's own distribution, rule and mitigation."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    RidgeClassifier,
    SGDClassifier,
)
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import theory
from fwba_jax import fit, sample, simulate
from fwba_jax.distributions import Resampled, Sampler
from fwba_jax.mitigations import Mitigation
from tests.helpers import errors_apart

DATA = theory.synthetic(weak=22)
SGD = SGDClassifier(loss="log_loss", max_iter=5, tol=None)


def papers_data(rng, n, weak=64):
    y = rng.random(n) < 0.5
    means = np.column_stack([y, ~y, *[y] * weak])
    return means + rng.standard_normal(means.shape) * np.sqrt([1, 1] + [10] * weak), y


def by_mitigation(runs):
    return runs.pivot(index="run", columns="mitigation", values="bias")


def test_a_gaussian_sampler_with_scikit_learns_sgd_agrees_with_the_engine():
    theirs = simulate(Sampler(papers_data, test_rows=3000), 100, rule=SGD, seeds=128)
    ours, other = (simulate(theory.synthetic(weak=weak), 100, seeds=1024) for weak in (64, 78))
    for measure in ("bias", "accuracy"):
        assert errors_apart(theirs[measure], ours[measure]) < 3.5
    assert errors_apart(theirs.bias, other.bias) > 3.5


def test_fresh_rows_add_little_to_the_standard_error():
    """A pipeline hides that it is linear, so the same fits are measured both ways."""
    linear = SGDClassifier(loss="log_loss", max_iter=5, tol=None, random_state=0)
    runs = simulate(theory.synthetic(weak=64), 100, rule=[linear, make_pipeline(linear)], seeds=32)
    exact, sampled = (cell.bias.to_numpy() for _, cell in runs.groupby("rule", sort=False))
    assert 0 < np.std(sampled - exact) < 0.2 * np.std(exact)
    assert abs(np.mean(sampled - exact)) < 0.002


def test_runs_are_paired_and_repeatable():
    def runs(seeds):
        rules = [
            SGD,
            RandomForestClassifier(3),
            "lbfgs",
            LogisticRegression(tol=1e-8, max_iter=999),
        ]
        return simulate(Sampler(papers_data, test_rows=500), 40, rule=rules, seeds=seeds)

    few, more = runs(2), runs(3)
    pd.testing.assert_frame_equal(few, more.query("run < 2").reset_index(drop=True))
    assert few.bias[few.rule == "lbfgs"].tolist() == few.bias[-2:].tolist()
    assert set(few.distribution) == {"papers_data"}
    assert not hasattr(SGD, "coef_")


def test_a_grid_search_is_repeatable():
    grid = {"sgdclassifier": [SGD, clone(SGD).set_params(alpha=1)]}
    rule = GridSearchCV(make_pipeline(SGD), grid, cv=KFold(3, shuffle=True))
    first, again = (simulate(DATA, 40, rule=rule, seeds=3) for _ in range(2))
    pd.testing.assert_frame_equal(first, again)
    assert (rule.cv.random_state, SGD.random_state) == (None, None)


def test_class_weights_follow_the_users_labels():
    X, y = sample(DATA, 40)
    rule = LogisticRegression(class_weight={1: 100}, max_iter=999)
    assert fit(X, y + 1, rule=rule).predict(X).tolist() == rule.fit(X, y + 1).predict(X).tolist()


def test_class_weights_follow_the_labels_of_a_distribution():
    X = np.random.default_rng(0).normal(size=(30, 3))
    y = (X[:, 0] > 0).astype(int)

    def bias(data, weights):
        return simulate(
            data, 10, rule=LogisticRegression(class_weight=weights), seeds=2
        ).bias.mean()

    toward_first = bias(Resampled(X, y), {0: 100})
    assert toward_first < -0.1
    letters = np.array(["a", "b"])[y]
    for labels, weights in [(y + 1, {1: 100}), (letters, {"a": 100})]:
        assert bias(Resampled(X, labels), weights) == toward_first
        with pytest.raises(ValueError, match="not in class_weight"):  # never taken for indices
            bias(Resampled(X, labels), {0: 100, 1: 1})
    sampler = Sampler(lambda rng, n: (rng.normal(size=(n, 1)), 1 + np.arange(n) % 2), test_rows=200)
    assert bias(sampler, {1: 100}) < -0.1


def test_a_function_gets_the_runs_generator_unless_it_has_its_own_default():
    seen = []

    def optional(train, X, y, rng=None, sensitive_features=None):
        seen.append(rng.random())
        return train(X, y)

    def own(train, X, y, rng=0):
        seen.append(rng)
        return train(X, y)

    for mitigation in (optional, optional, own):
        fit(*sample(DATA, 20), rule="naive-bayes", mitigation=mitigation)
    assert seen[0] == seen[1] != seen[2] == 0


def test_sizes_may_be_a_series():
    assert simulate(DATA, pd.Series([20, 30]), rule="naive-bayes", seeds=1).n.tolist() == [20, 30]


def test_a_model_whose_predictions_do_not_follow_its_weights_is_not_taken_for_linear():
    class Eager(LogisticRegression):
        def predict(self, X):
            return self.decision_function(X) > -0.3

    runs = simulate(DATA, 40, rule=[LogisticRegression(), Eager()], seeds=4)
    plain, eager = (cell.bias.to_numpy() for _, cell in runs.groupby("rule", sort=False))
    assert (eager > plain + 0.01).all()


def test_a_function_as_a_mitigation():
    def unchanged(train, X, y):
        return train(X, y)

    def vandal(train, X, y):
        train(X, y).coef[:] = 0
        X[:], y[:] = 0, True
        return replace(train(X[:9], y[:9]), intercept=1)

    def center(train, X, y):
        model = train(X - X.mean(axis=0), y)
        return replace(model, intercept=model.intercept - model.coef @ X.mean(axis=0))

    fixes = [vandal, "none", unchanged, center, "centered"]
    for rule in ("sgd-one-pass", LogisticRegression(tol=1e-8, max_iter=999)):
        bias = by_mitigation(simulate(DATA, 40, rule=rule, mitigation=fixes, seeds=3))
        assert bias["vandal"].tolist() == [0.5] * 3
        assert bias["unchanged"].tolist() == pytest.approx(bias["none"].tolist(), abs=1e-6)
        assert bias["center"].tolist() == pytest.approx(bias["centered"].tolist(), abs=1e-3)


def test_a_value_as_a_mitigation():
    @dataclass
    class Lean(Mitigation):
        by: float

        def apply(self, task):
            return replace(task.baseline(), intercept=task.baseline().intercept + self.by)

    runs = simulate(DATA, 40, rule="lbfgs", mitigation=[Lean(-1), "none", Lean(1)], seeds=3)
    bias = by_mitigation(runs)
    assert ((bias["Lean(by=-1)"] < bias["none"]) & (bias["none"] < bias["Lean(by=1)"])).all()


def test_centering_a_classifier_that_is_not_linear():
    rule, data = KNeighborsClassifier(), theory.synthetic(weak=22, origin=-9)
    bias = by_mitigation(simulate(data, 40, rule=rule, mitigation=["none", "centered"], seeds=2))
    assert bias["centered"].tolist() == pytest.approx(bias["none"].tolist(), abs=1e-3)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda rng, n: papers_data(np.random.default_rng(), n), "same rows for the same rng"),
        (lambda rng, n: papers_data(np.random.default_rng(0), n), "other rows for another rng"),
        (lambda rng, n: papers_data(rng, n)[0], "the pair X, y"),
        (lambda rng, n: papers_data(rng, n + 1), "shape"),
        (lambda rng, n: papers_data(rng, n, weak=n), "the same features"),
        (lambda rng, n: (rng.random((n, 2)) * np.nan, np.arange(n) % 2), "finite"),
        (lambda rng, n: (rng.random((n, 2)), rng.random(n)), "must hold classes"),
    ],
)
def test_a_wrong_sampler(draw, message):
    with pytest.raises(ValueError, match=message):
        simulate(Sampler(draw), 40, rule="lbfgs", seeds=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"distribution": papers_data}, "Sampler"),
        ({"rule": LinearRegression()}, "scikit-learn classifier"),
        ({"rule": SGDClassifier}, r"pass SGDClassifier\(\)"),
        ({"rule": LogisticRegression(C=-1)}, "LogisticRegression cannot be fitted"),
        ({"rule": RandomForestClassifier(), "mitigation": "experts"}, "needs a linear"),
        (
            {"rule": make_pipeline(StandardScaler(), SGD), "mitigation": "debiased"},
            "needs a linear",
        ),
        ({"mitigation": lambda train, X, y: None}, "must return a classifier"),
        ({"mitigation": lambda train, X, y: train(X[:, :3], y)}, "all 24 features"),
        ({"mitigation": lambda train, X, y: LinearRegression().fit(X, y)}, "must give 0 or 1"),
    ],
)
def test_a_wrong_rule_or_mitigation(arguments, message):
    with pytest.raises(ValueError, match=message):
        simulate(**{"distribution": DATA, "n": 40, "rule": "lbfgs", "seeds": 1} | arguments)


def test_a_function_gets_a_random_stream_of_its_runs_own():
    def draws(seeds, seed):
        seen = {}

        def random(train, X, y, rng):
            seen[X.tobytes()] = rng.random()
            return train(X, y)

        simulate(DATA, 40, rule="naive-bayes", mitigation=random, seeds=seeds, seed=seed)
        return seen

    few, more, other = draws(2, 0), draws(5, 0), draws(2, 1)
    assert few.items() <= more.items()
    assert len({*more.values(), *other.values()}) == 7


def test_a_function_may_ask_for_the_protected_groups():
    def grouped(train, X, y, *, sensitive_features):
        assert (sensitive_features == (X[:, 0] > 0)).all()
        return train(X, y)

    def draw(rng, n):
        X, y = papers_data(rng, n)
        return X, y, np.where(X[:, 0] > 0, "b", "a")

    given = {"rule": "naive-bayes", "mitigation": grouped, "seeds": 1}
    assert not simulate(Sampler(draw, test_rows=50), 40, **given).failed.any()
    with pytest.raises(ValueError, match="needs protected groups"):
        simulate(DATA, 40, **given)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("rule", "reference"),
    [
        ("sgd", clone(SGD).set_params(shuffle=False)),
        ("lbfgs", LogisticRegression(solver="newton-cg", tol=1e-9)),
        (make_pipeline(RidgeClassifier()), RidgeClassifier()),
    ],
)
def test_train_weighs_rows_as_scikit_learn_does(rule, reference, classes):
    rng = np.random.default_rng(0)
    X, y, weight = rng.normal(size=(40, 200)), np.arange(40) % classes, rng.integers(0, 4, 40)
    model = fit(X, y, rule=rule, mitigation=lambda train, X, y: train(X, y, weight), shuffle=False)
    model, reference = getattr(model, "estimator", model), clone(reference)
    expected = reference.fit(X, y, sample_weight=weight).decision_function(X)
    np.testing.assert_allclose(model.decision_function(X), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("rule", ["svm", "naive-bayes", "lbfgs-penalized-intercept"])
def test_a_whole_weight_is_a_repeated_row(rule):
    (X, y), times = sample(theory.synthetic(weak=2), 40), np.arange(40) % 3
    weighted = fit(X, y, rule=rule, mitigation=lambda train, X, y: train(X, y, sample_weight=times))
    repeated = fit(X.repeat(times, axis=0), y.repeat(times), rule=rule)
    np.testing.assert_allclose(
        weighted.decision_function(X), repeated.decision_function(X), atol=2e-3
    )


@pytest.mark.parametrize(
    ("rule", "weight", "message"),
    [
        ("lbfgs", np.ones(39), "a number for each of 40 rows"),
        ("lbfgs", -np.ones(40), "negative in 40 rows"),
        (KNeighborsClassifier(), np.ones(40), "cannot be fitted with sample_weight"),
    ],
)
def test_wrong_row_weights(rule, weight, message):
    with pytest.raises(ValueError, match=message):
        fit(*sample(DATA, 40), rule=rule, mitigation=lambda train, X, y: train(X, y, weight))

"""A user's own distribution, rule and mitigation."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import theory
from fwba_jax import LinearModel, audit, fit, sample, simulate
from fwba_jax.distributions import Sampler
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
    theirs = simulate(Sampler(papers_data, test_rows=5000), 100, rule=SGD, seeds=128)
    ours, other = (simulate(theory.synthetic(weak=weak), 100, seeds=1024) for weak in (64, 78))
    for measure in ("bias", "accuracy"):
        assert errors_apart(theirs[measure], ours[measure]) < 3.5
    assert errors_apart(theirs.bias, other.bias) > 3.5


def test_fresh_rows_add_little_to_the_standard_error():
    """A pipeline hides that it is linear, so the same fits are measured both ways."""
    linear = SGDClassifier(loss="log_loss", max_iter=5, tol=None, random_state=0)
    runs = simulate(theory.synthetic(weak=64), 100, rule=[linear, make_pipeline(linear)], seeds=32)
    exact, sampled = (cell.bias.to_numpy() for _, cell in runs.groupby("rule"))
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
    assert few.query("rule == 'lbfgs'").bias.tolist() == few.query("rule == 3").bias.tolist()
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


def test_a_model_whose_predictions_do_not_follow_its_weights_is_not_taken_for_linear():
    class Eager(LogisticRegression):
        def predict(self, X):
            return self.decision_function(X) > -0.3

    runs = simulate(DATA, 40, rule=[LogisticRegression(), Eager()], seeds=4)
    plain, eager = (cell.bias.to_numpy() for _, cell in runs.groupby("rule"))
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
    assert ((bias["Lean"] < bias["none"]) & (bias["none"] < bias["Lean (2)"])).all()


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
        (lambda rng, n: (rng.random((n, 2)), rng.choice([-1, 1], n)), "0 and 1"),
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


@pytest.mark.parametrize("labels", [("ham", "spam"), (-1, 1), (1, 2)])
@pytest.mark.parametrize("rule", ["lbfgs", KNeighborsClassifier()])
def test_fit_takes_any_two_labels(labels, rule):
    X, y = sample(DATA, 40)
    named = np.take(labels, y.astype(int))
    model, plain = fit(X, named, rule=rule), fit(X, y, rule=rule)
    assert model.predict(X).tolist() == np.take(labels, plain.predict(X).astype(int)).tolist()
    assert audit(model, X, named).bias == audit(plain, X, y).bias
    both = fit(np.stack([X, X]), np.stack([named, named]), rule=rule)
    assert both.predict(X).tolist() == [model.predict(X).tolist()] * 2


@pytest.mark.parametrize("mitigation", ["debiased", "l1"])
@pytest.mark.parametrize("groups", [lambda y: np.zeros(len(y)), lambda y: y])
def test_groups_that_leave_nothing_to_hold_out_are_refused(mitigation, groups):
    X, y = sample(DATA, 40)
    with pytest.raises(ValueError, match="groups, of each class"):
        fit(X, y, mitigation=mitigation, groups=groups(y))


@pytest.mark.parametrize(
    ("coef", "row", "message"),
    [(1, np.nan, "missing"), (0, np.inf, "infinite"), (np.nan, 1, "diverged")],
)
def test_no_class_is_given_without_a_score(coef, row, message):
    with pytest.raises(ValueError, match=message):
        LinearModel(np.array([coef, 1.0]), np.array(0), np.array(True)).predict([[row, 1]])

"""A rule that is defined only here goes wherever ours do."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid

import theory
from fwba_jax import Cell, LinearModel, fit, predict, sample, simulate
from fwba_jax.mitigations import MITIGATIONS, Task
from fwba_jax.rules import RULES, SVM, Descent, Ridge, Rule, as_rule
from tests.helpers import errors_apart

DATA = theory.synthetic(weak=22, weak_variance=1, prior=0.6)
THREE = theory.Mixture([0.5, 0.3, 0.2], [4, 4, 4], np.eye(3), 1)


@dataclass(frozen=True)
class NearestMean(Rule):
    """Predicts the class whose mean is nearest. With two, `lean` is added to class 1's score."""

    lean: float = 0.0
    commutes_with_rotations = True

    def fit(self, data):
        present = np.unique(data.y)
        means = np.array([data.X[data.y == label].mean(axis=0) for label in present], float)
        coef, intercept = means, -np.vecdot(means, means) / 2
        if len(present) == 2:
            coef, intercept = coef[1] - coef[0], intercept[1] - intercept[0] + self.lean
        return LinearModel(coef, intercept, True, classes=present)

    def predict(self, distribution, n):
        """The limit of many rows, in which the means are the true ones."""
        if n < 1000 or not isinstance(distribution, theory.Gaussians):
            raise theory.NoPrediction("It takes 1,000 rows of two classes.")
        blocks = distribution.groups
        means = np.repeat([[b.mean0, b.mean1] for b in blocks], [b.count for b in blocks], 0).T
        coef = means[1] - means[0]
        return theory.performance(distribution, coef, self.lean - coef @ means.mean(axis=0))


class Neighbors(Rule):
    def fit(self, data):
        return KNeighborsClassifier().fit(data.X, data.y)


@pytest.mark.parametrize("data", [DATA, THREE])
def test_it_is_simulated_as_its_scikit_learn_twin_is(data):
    runs = simulate(data, 60, rule=[NearestMean(), NearestCentroid()], seeds=4, by="class")
    own, twin = (cell for _, cell in runs.groupby("rule", sort=False))
    assert set(own.rule) == {"NearestMean()"}
    np.testing.assert_allclose(own[["bias", "recall"]], twin[["bias", "recall"]], atol=0.02)


def test_it_fits_any_labels_and_survives_absent_classes():
    X, y = sample(THREE, 60)
    labels = np.array(["ash", "elm", "oak"])[np.stack([y, np.where(y == 1, 2, y), 0 * y])]
    models = fit(np.stack([X] * 3), labels, rule=NearestMean())
    expected = [NearestCentroid().fit(X, own).predict(X) for own in labels[:2]]
    np.testing.assert_array_equal(models.predict(X), [*expected, labels[2]])


def test_every_mitigation_but_l1_takes_it():
    names = [name for name, each in MITIGATIONS.items() if each.supports(NearestMean())]
    assert set(MITIGATIONS) - set(names) == {"l1"}
    runs = simulate(DATA, 60, rule=NearestMean(lean=8), mitigation=names, seeds=4)
    bias = runs.groupby("mitigation").bias.mean()
    assert bias["none"] > 0.05 > 3 * abs(bias["debiased"])
    assert bias.notna().all()


def test_a_mitigation_says_whether_it_supports_a_name_or_an_estimator():
    supports = MITIGATIONS["l1"].supports
    assert (supports("sgd"), supports(NearestCentroid())) == (True, False)
    assert MITIGATIONS["parity"].supports("lbfgs")


@pytest.mark.parametrize("name", ["sgd", "lbfgs", "svm", "naive-bayes"])
def test_a_subclass_of_ours_is_trained_by_its_own_fit(name):
    @dataclass(frozen=True)
    class Always(type(RULES[name])):
        def fit(self, data):
            return LinearModel(np.zeros(data.X.shape[1]), 1.0, True)

    wider = [theory.synthetic(weak=weak) for weak in (100, 200)]
    runs = simulate(wider, 100, rule=Always(**vars(RULES[name])), seeds=2)
    np.testing.assert_allclose(runs.bias, 0.5)


def test_a_rule_that_holds_a_list_is_told_what_to_declare():
    with pytest.raises(ValueError, match="eq=False"):
        as_rule(NearestMean(lean=[1]))


def test_its_theory_is_asked_and_may_refuse():
    rule = NearestMean(lean=8)
    table = predict([Cell(DATA, 2000, rule), Cell(DATA, 60, rule), Cell(DATA, 60, Neighbors())])
    assert table.why_not.tolist() == [
        *("", "It takes 1,000 rows of two classes."),
        "Theory does not cover Neighbors.",
    ]
    simulated = simulate(DATA, 2000, rule=rule, seeds=8).bias.mean()
    assert table.predicted_bias[0] == pytest.approx(simulated, abs=0.01)


def test_a_wide_sample_is_reduced_since_it_commutes_with_rotations():
    wide = theory.synthetic(weak=300)
    reduced = simulate(wide, 20, rule=NearestMean(), seeds=256)
    full = simulate(wide, 20, rule=NearestMean(), seeds=256, seed=1, weights=True)
    assert (set(reduced.path), set(full.path)) == ({"reduced-solver"}, {"solver"})
    assert errors_apart(reduced.accuracy, full.accuracy) < 3.5


def test_it_need_not_be_linear():
    methods = {"mitigation": ["none", "centered"], "seeds": 2}
    own, twin = (
        simulate(DATA, 30, rule=r, **methods) for r in (Neighbors(), KNeighborsClassifier())
    )
    assert own.bias.tolist() == twin.bias.tolist()
    with pytest.raises(ValueError, match=r"needs a linear classifier.*Neighbors is not"):
        simulate(DATA, 30, rule=Neighbors(), mitigation="parity", seeds=1)


def test_a_rule_that_trains_batches_can_be_measured_along_the_way():
    class Wrapper(Rule):
        def steps(self, n):
            return RULES["sgd-one-pass"].steps(n)

        def train(self, fits):
            return RULES["sgd-one-pass"].train(fits)

    runs = simulate(DATA, 40, rule=[Wrapper(), "sgd-one-pass"], save_at=[5, 40], seeds=2)
    np.testing.assert_allclose(runs.bias[:4], runs.bias[4:], atol=1e-4)
    assert "the steps of Wrapper" in predict([Cell(DATA, 40, Wrapper(), step=5)]).why_not[0]


@dataclass
class Mutable(Neighbors):
    count: int = 5


class Stepless(Neighbors):
    def steps(self, n):
        return n


class Narrow(Rule):
    def fit(self, data):
        return LinearModel(np.ones(3), 0, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rule": Mutable()}, "frozen=True"),
        ({"rule": Narrow()}, "The rule Narrow must return a model of all 24 features"),
        ({"rule": Neighbors(), "save_at": 5}, "measured during training; got Neighbors"),
        ({"rule": Stepless(), "save_at": 5}, "must define train"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(ValueError, match=message):
        simulate(DATA, 30, seeds=1, **arguments)


@pytest.mark.parametrize(
    ("rule", "expected", "used"),
    [
        (NearestMean(), NearestMean(lean=2), {"lean"}),
        ("sgd", Descent(alpha=3, epochs=2), {"alpha", "epochs"}),
        ("sgd-averaged", replace(RULES["sgd-averaged"], alpha=3, epochs=2), {"epochs"}),
        ("lbfgs", Ridge(lam=3), {"alpha"}),
        ("lbfgs-penalized-intercept", Ridge(lam=3, lam_b=3), {"alpha"}),
        ("svm", SVM(lam=3), {"alpha"}),
        ("naive-bayes", RULES["naive-bayes"], set()),
    ],
)
def test_any_rule_takes_the_options_that_it_has(rule, expected, used):
    options = {"alpha": 3, "epochs": 2, "lean": 2}
    assert as_rule(rule).with_options(**options) == expected
    assert as_rule(rule).options & options.keys() == used


def test_the_intercepts_penalty_is_an_option_of_its_own():
    assert Ridge(lam_b=1).with_options(alpha=3, intercept_penalty=5) == Ridge(lam=3, lam_b=5)


@pytest.mark.parametrize("rule", ["sgd-one-pass", "lbfgs"])
def test_a_task_trains_on_whole_numbers_as_on_floats(rule):
    X, y = sample(DATA, 40)
    whole, real = (Task(rule, X.round()[None].astype(t), y[None]).train() for t in (int, float))
    np.testing.assert_array_equal(whole.coef, real.coef)

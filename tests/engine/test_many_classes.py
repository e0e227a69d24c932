"""Many classes and protected groups, against scikit-learn and against counting."""

import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import theory
from fwba_jax import Cell, LinearModel, fit, losses, plan, sample, simulate
from fwba_jax.distributions import LabelNoise, Resampled, Sampler
from fwba_jax.mitigations import MITIGATIONS, Mitigation
from fwba_jax.rules import RULES, Descent, Ridge
from tests.helpers import errors_apart

N, SLOW = 60, Descent(learning_rate=0.01)
# Three classes in two groups. Ash has the most weak features, and the last block shows the group.
TREES = theory.Mixture(
    shares=[0.3, 0.1, 0.1, 0.1, 0.2, 0.2],
    counts=[30, 8, 4, 6],
    means=np.column_stack([np.tile(np.eye(3), (2, 1)), np.repeat([0, 1], 3)]),
    variances=[[6, 6, 6, 1]] * 3 + [[9, 6, 6, 1]] * 3,
    labels=["ash", "elm", "oak"] * 2,
    groups=["north"] * 3 + ["south"] * 3,
)
KITCHEN = theory.Mixture(
    shares=[0.335, 0.165, 0.165, 0.335],
    counts=[12, 12],
    means=[[1, 1], [0, 1], [1, 0], [0, 0]],
    variances=[10, 1],
    labels=["woman", "man", "woman", "man"],
    groups=["kitchen", "kitchen", "other", "other"],
)


def draw(rng, n, mixture=TREES):
    """The same mixture in NumPy."""
    component = rng.choice(len(mixture.shares), n, p=mixture.shares)
    means, variances = (np.repeat(a, mixture.counts, 1) for a in (mixture.means, mixture.variances))
    X = means[component] + variances[component] ** 0.5 * rng.normal(size=(n, means.shape[1]))
    return X, np.take(mixture.labels, component), np.take(mixture.groups, component)


X, y, _ = draw(np.random.default_rng(0), N)
TEST = draw(np.random.default_rng(1), 100_000)


def counted(said, truth, groups):
    """Each class's bias within each group, in the order of `by="group"`."""
    return [
        np.mean(said[groups == group] == label) - np.mean(truth[groups == group] == label)
        for group in np.unique(groups)
        for label in np.unique(truth)
    ]


def sgd(**settings):
    steps = {"learning_rate": "constant", "eta0": 0.01, "max_iter": 5, "tol": None}
    return SGDClassifier("log_loss", **steps | settings)


def assert_same(model, reference, tolerance):
    expected = np.column_stack([reference.coef_, reference.intercept_])
    found = np.column_stack([model.coef, model.intercept])
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())
    assert model.predict(TEST[0][:99]).tolist() == reference.predict(TEST[0][:99]).tolist()


@pytest.mark.parametrize(
    ("rule", "settings"),
    [
        (RULES["sgd"], {"learning_rate": "optimal"}),
        (SLOW, {}),
        (replace(SLOW, penalty="l1", alpha=0.05), {"penalty": "l1", "alpha": 0.05}),
    ],
)
def test_one_against_the_rest_takes_scikit_learns_steps(rule, settings):
    assert_same(fit(X, y, rule=rule, shuffle=False), sgd(shuffle=False, **settings).fit(X, y), 1e-8)


@pytest.mark.parametrize(("multiclass", "batch"), [("softmax", 1), ("softmax", 16), ("ovr", 16)])
def test_softmax_and_batches_match_a_loop(multiclass, batch):
    rule = replace(SLOW, multiclass=multiclass, batch_size=batch)
    W, b, target = np.zeros((3, X.shape[1])), np.zeros(3), y[:, None] == np.unique(y)
    for first in [*range(0, N, batch)] * 5:
        x = X[first : first + batch]
        scores = x @ W.T + b
        chances = softmax(scores, axis=1) if multiclass == "softmax" else 1 / (1 + np.exp(-scores))
        residual = (chances - target[first : first + batch]) / len(x)
        W, b = W * (1 - 0.01 * rule.alpha) - 0.01 * residual.T @ x, b - 0.01 * residual.sum(axis=0)
    model = fit(X, y, rule=rule, shuffle=False)
    np.testing.assert_allclose(np.append(model.coef, model.intercept), np.append(W, b), rtol=1e-7)


@pytest.mark.parametrize(("lam", "shift", "scale"), [(1, 0, 1), (30, 50, 1), (1, 0, 100)])
def test_lbfgs_is_multinomial(lam, shift, scale):
    rows = scale * X + shift
    reference = LogisticRegression(C=1 / lam, solver="newton-cg", tol=1e-14, max_iter=999)
    with warnings.catch_warnings(action="ignore"):  # its line search stalls at the optimum
        reference.fit(rows - shift, y)
    model = fit(rows, y, rule=Ridge(lam=lam))
    assert model.converged
    np.testing.assert_allclose(model.coef, reference.coef_, atol=1e-4 * np.abs(model.coef).max())
    found, expected = model.decision_function(rows), reference.decision_function(rows - shift)
    np.testing.assert_allclose(softmax(found, axis=1), softmax(expected, axis=1), atol=1e-5)


def test_a_penalized_intercept_is_one_more_weight():
    reference = LogisticRegression(fit_intercept=False, solver="newton-cg", tol=1e-10)
    expected = reference.fit(np.column_stack([X, np.ones(N)]), y).coef_
    model = fit(X, y, rule="lbfgs-penalized-intercept")
    np.testing.assert_allclose(np.column_stack([model.coef, model.intercept]), expected, atol=1e-5)


def test_naive_bayes_is_scikit_learns_with_pooled_variances():
    reference = GaussianNB().fit(X, y)
    reference.var_[:] = reference.class_prior_ @ reference.var_
    chances = softmax(fit(X, y, rule="naive-bayes").decision_function(X), axis=1)
    np.testing.assert_allclose(chances, reference.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("mixture", [TREES, KITCHEN], ids=["trees", "kitchen"])
def test_every_class_and_group_agrees_with_a_scikit_learn_loop(mixture):
    rng, found = np.random.default_rng(2), []
    for run in range(150):
        rows, truth, groups = draw(rng, 1500, mixture)
        model = sgd(random_state=run).fit(*draw(rng, N, mixture)[:2])
        found.append(counted(model.predict(rows), truth, groups))
    runs = simulate(mixture, N, rule=SLOW, seeds=512, by="group")
    ours = runs.pivot(index="run", columns=["group", "label"], values="bias").to_numpy()
    assert max(map(errors_apart, ours.T, np.transpose(found))) < 3
    assert max(map(errors_apart, ours.T[::-1], np.transpose(found))) > 3


def test_the_formula_is_what_counting_gives():
    runs = simulate(TREES, N, rule="lbfgs", seeds=1, by="group", weights=True)
    rows, truth, groups = TEST
    model = fit(*sample(TREES, N), rule="lbfgs")
    np.testing.assert_allclose(runs.coef[0], model.coef, atol=1e-6)
    np.testing.assert_allclose(
        runs.bias, counted(said := model.predict(rows), truth, groups), atol=7e-3
    )
    south_elm = runs.set_index(["group", "label"]).loc["south", "elm"]
    right = (said == truth)[groups == "south"]
    expected = 0.4, right[truth[groups == "south"] == "elm"].mean(), right.mean()
    assert south_elm[["share", "recall", "accuracy"]].tolist() == pytest.approx(expected, abs=0.01)


def test_the_three_views_of_a_run_agree_and_share_one_training():
    calls = []

    def watched(train, X, y):
        return calls.append(1) or train(X, y)

    whole, by_class, by_group = (
        simulate(TREES, N, rule="naive-bayes", mitigation=watched, seeds=2, by=by)
        for by in (None, "class", "group")
    )
    assert len(calls) == 3 * 2
    assert not {"label", "group", "share"} & set(whole)
    assert by_class.label.tolist() == ["ash", "ash", "elm", "elm", "oak", "oak"]
    np.testing.assert_allclose(by_group.groupby(["label", "run"]).bias.mean(), by_class.bias)
    np.testing.assert_allclose(by_class.bias.abs().groupby(by_class.run).sum() / 2, whole.bias)
    cells = dict(enumerate(Cell(TREES, N).split("group")))
    (family,) = plan(cells)
    assert len({family.made_by(cell) for cell in cells}) == 6


def test_two_classes_are_the_smallest_mixture():
    gaussians = theory.synthetic(weak=22, prior=0.3)
    means = [[0, 1, 0], [1, 0, 1]]
    mixture = theory.Mixture([0.7, 0.3], [1, 1, 22], means, [1, 1, 10])
    plain, mixed = (
        simulate(data, 40, rule="naive-bayes", seeds=3) for data in (gaussians, mixture)
    )
    pd.testing.assert_frame_equal(plain, mixed)
    by_class = simulate(gaussians, 40, rule="naive-bayes", seeds=3, by="class")
    assert by_class.bias.tolist() == [*-plain.bias, *plain.bias]


def test_a_wide_mixture_is_reduced_to_the_same_distribution():
    wide = replace(TREES, counts=[400, 8, 4, 6])
    reduced = simulate(wide, 20, rule=SLOW, seeds=1024, by="class")
    full = simulate(wide, 20, rule=SLOW, seeds=256, seed=1, by="class", weights=True)
    assert (set(reduced.path), set(full.path)) == ({"reduced-lockstep"}, {"lockstep"})
    for label in wide.classes:
        assert errors_apart(*(runs.bias[runs.label == label] for runs in (reduced, full))) < 3.5


@pytest.mark.slow
def test_a_checkpoint_equals_a_shorter_run():
    along = simulate(TREES, N, rule=SLOW, seeds=2, by="class", save_at=[N, 5 * N])
    shorter = simulate(TREES, N, rule=replace(SLOW, epochs=1), seeds=2, by="class")
    np.testing.assert_allclose(along.bias[along.step == N], shorter.bias, atol=1e-5)


@pytest.mark.parametrize("mitigation", MITIGATIONS)
@pytest.mark.parametrize("rule", [SLOW, "lbfgs", sgd()], ids=["sgd", "lbfgs", "scikit-learn"])
def test_a_class_that_a_sample_lacks_is_never_predicted(rule, mitigation):
    if not MITIGATIONS[mitigation].supports(Cell(TREES, N, rule).rule):
        return
    labels = np.stack([y, np.where(y == "elm", "oak", y), np.full(N, "oak")])
    models = fit(np.stack([X] * 3), labels, rule=rule, mitigation=mitigation)
    said = models.predict(TEST[0][:2000])
    assert [set(own) for own in said] == [set(own) for own in labels]


def test_the_fixes_even_out_the_classes():
    names = ["none", "experts", "debiased"]
    wide = replace(TREES, means=np.add(TREES.means, 2))
    runs = simulate(wide, N, mitigation=names, seeds=24)
    means = runs.groupby("mitigation")[["bias", "accuracy"]].mean()
    assert means.bias["debiased"] < 0.5 * means.bias["none"] > 0.6 * means.bias["experts"]
    assert means.accuracy["debiased"] > means.accuracy["none"]


def test_offsets_for_each_group_remove_what_common_ones_leave():
    names = ["debiased", "debiased-by-group"]
    runs = simulate(KITCHEN, 1000, rule="lbfgs", mitigation=names, seeds=8, by="group")
    bias = runs.query("label == 'woman'").groupby(["mitigation", "group"]).bias.mean()
    assert bias["debiased", "kitchen"] > 0.03 < -bias["debiased", "other"]
    assert bias["debiased-by-group"].abs().max() < 0.015


def test_a_model_with_offsets_for_each_group_asks_for_the_groups():
    rows, truth, groups = draw(np.random.default_rng(3), 3000)
    method = {"rule": "naive-bayes", "mitigation": "debiased-by-group"}
    model = pickle.loads(
        pickle.dumps(fit(rows, truth, sensitive_features=groups[:, None], **method))
    )
    common = fit(rows, truth, **method).predict(TEST[0])
    own = model.predict(TEST[0], sensitive_features=TEST[2])
    assert np.abs(counted(own, *TEST[1:])).max() < 0.03 < np.abs(counted(common, *TEST[1:])).max()
    with pytest.raises(ValueError, match="pass sensitive_features"):
        model.predict(rows)
    with pytest.raises(ValueError, match="not fitted"):
        model.predict(rows[:1], sensitive_features=["west"])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Sampler(draw, test_rows=3000),
        lambda: Resampled(*TEST[:2], sensitive_features=TEST[2]),
    ],
    ids=["sampler", "resampled"],
)
def test_test_rows_measure_as_the_formula_does(make):
    """The mitigations ignore their rows, so every run has the same model."""
    model = LogisticRegression(max_iter=999).fit(X, np.unique(y, return_inverse=True)[1])
    fixes = [lambda train, X, y: model, lambda train, X, y: make_pipeline(model)]
    exact = simulate(TREES, N, mitigation=fixes[0], seeds=1, by="group")
    runs = simulate(make(), N, mitigation=fixes, seeds=8, by="group")
    for _, own in runs.groupby("mitigation"):
        found = own.groupby(["group", "label"]).mean(numeric_only=True)
        columns = ["bias", "share", "accuracy"]
        np.testing.assert_allclose(found[columns], exact[columns], atol=0.015)


def test_resampled_draws_each_class_at_its_prior():
    data = Resampled(*TEST[:2], prior={"oak": 0.5, "ash": 0.25, "elm": 0.25})
    assert np.unique(sample(data, N)[1], return_counts=True)[1].tolist() == [15, 15, 30]
    runs = simulate(data, N, rule="naive-bayes", seeds=1, by="class")
    assert runs.share.tolist() == pytest.approx([0.25, 0.25, 0.5])


def test_a_model_that_votes_between_pairs_is_not_taken_for_linear():
    assert isinstance(fit(X, y, rule=LogisticRegression(max_iter=999)), LinearModel)
    votes = SVC(kernel="linear")
    rows = TEST[0][:500]
    assert fit(X, y, rule=votes).predict(rows).tolist() == votes.fit(X, y).predict(rows).tolist()


class OneOutput(Mitigation):
    def apply(self, task):
        return LinearModel(task.X[:, 0], np.zeros(len(task.X)), np.ones(len(task.X), bool))


def test_a_samplers_rare_label_is_an_error_until_it_is_declared():
    def rare(rng, n):
        return rng.normal(size=(n, 2)), np.where(n > 100, 7, rng.choice([-1, 1], n))

    with pytest.raises(ValueError, match=r"got 7.*labels=\["):
        simulate(Sampler(rare), 30, rule="naive-bayes", seeds=1)
    runs = simulate(Sampler(rare, labels=[7, 1, -1]), 30, rule="naive-bayes", seeds=1, by="class")
    assert runs.label.tolist() == [-1, 1, 7]
    assert runs.share.tolist() == pytest.approx([0, 0, 1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Cell(TREES, N, "svm"), "svm takes two classes"),
        (lambda: Cell(LabelNoise(TREES, 0.1), N), "LabelNoise takes two classes"),
        (lambda: Cell(TREES, N, label="yew"), "no label 'yew'; it has 'ash'"),
        (lambda: Cell(TREES, N, group="west"), "no group 'west'"),
        (lambda: simulate(TREES, N, by="classes"), "Did you mean 'class'"),
        (lambda: Descent(multiclass="multinomial"), "'ovr', 'softmax'"),
        (lambda: Descent(multiclass="softmax", loss=losses.hinge), "logistic loss"),
        (lambda: simulate(Resampled(np.eye(2010), np.arange(2010) % 201), 9), "up to 200 classes"),
        (lambda: simulate(TREES, N, mitigation=OneOutput(), seeds=1), "must return a classifier"),
        (lambda: Resampled(X, y, prior=0.5), "prior"),
        (lambda: Resampled(X, y, sensitive_features=y[1:]), "an entry for each row"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("variances", [5, [[2], [9], [5], [5], [5]]], ids=["shared", "unequal"])
def test_five_classes_are_measured_as_theory_measures_them(variances):
    mixture = theory.Mixture([0.4, 0.3, 0.1, 0.1, 0.1], [9, 7, 5, 3, 1], np.eye(5), variances)
    runs = simulate(mixture, 20, rule="naive-bayes", seeds=11, by="class", weights=True)
    assert min(np.min(intercept) for intercept in runs.intercept) < -1e20  # a class was absent
    for run, own in runs.groupby("run"):
        expected = theory.performance(mixture, own.coef[run], own.intercept[run])
        np.testing.assert_allclose(own.bias, expected.bias, atol=4e-3)  # the lattice's error

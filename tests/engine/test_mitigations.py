from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

import theory
from fwba_jax import fit, sample, simulate
from fwba_jax._correction import pruning as _linear_experts
from fwba_jax._correction.cross_fitting import stratified_folds
from fwba_jax._correction.pruning import expert_mask, parity_mask
from fwba_jax.mitigations import MITIGATIONS, Task
from fwba_jax.rules import RULES, Descent

SMALL = st.integers(-3, 3).map(float)  # so that zeros, ties and one-sided models are common


@st.composite
def problems(draw, elements=SMALL, classes=2):
    n, d, scores = draw(st.integers(1, 12)), draw(st.integers(1, 7)), classes if classes > 2 else 1
    shapes = [(scores, d), (scores,), (n, d)]
    return *(
        draw(arrays(float, shape, elements=elements, fill=st.nothing())) for shape in shapes
    ), draw(arrays(int, n, elements=st.integers(0, classes - 1), fill=st.nothing()))


def record(coef, intercept, X, y):
    """What the search minimizes: imbalance, then errors, then minus the features kept."""
    scores = X @ coef.T + intercept
    predicted = (scores[:, 0] > 0).astype(int) if len(coef) == 1 else scores.argmax(axis=1)
    imbalance = sum(abs(np.sum(predicted == c) - np.sum(y == c)) for c in range(max(2, len(coef))))
    return imbalance, np.sum(predicted != y), -np.count_nonzero(coef)


def brute_force(coef, intercept, X, y):
    w, records = coef[0], []
    up, down = (sorted(np.flatnonzero(s * w > 0), key=lambda j: -abs(w[j])) for s in (1, -1))
    for alpha, beta in product(range(len(up) + 1), range(len(down) + 1)):
        records.append(
            record(coef * np.isin(range(len(w)), up[:alpha] + down[:beta]), intercept, X, y)
        )
    return min(each for each in records if each[1] <= records[-1][1])


@given(arrays(float, (3, 9), elements=SMALL, fill=st.nothing()))
def test_parity_leaves_equal_counts_and_removes_the_smallest_first(batch):
    for coef, keep in zip(batch, parity_mask(batch), strict=True):
        fewer = min(np.sum(coef > 0), np.sum(coef < 0))
        for side in (coef > 0, coef < 0):
            assert np.sum(side & keep) == fewer
            assert np.abs(coef[side & ~keep]).max(initial=0) <= np.abs(coef[side & keep]).min(
                initial=9
            )


@settings(max_examples=300)
@given(problems(), st.booleans())
def test_experts_equal_brute_force(problem, as_sparse):
    coef, intercept, X, y = problem
    mask = expert_mask(coef, intercept, sparse.csr_array(X) if as_sparse else X, y)
    assert record(coef * mask, intercept, X, y) == brute_force(*problem)


@given(problems(st.sampled_from([-0.3, -0.1, 0, 0.1, 0.2, 0.7])) | problems(classes=3))
def test_experts_never_lose_training_accuracy(problem):
    coef, *rest = problem
    assert record(coef * expert_mask(*problem), *rest)[1] <= record(*problem)[1]


def test_a_refined_grid_comes_near_the_exhaustive_search(monkeypatch):
    X, y = sample(theory.synthetic(weak=150, weak_opposed=150), 300)
    coef = theory.bayes_classifier(theory.synthetic(weak=150, weak_opposed=150))[0][
        None
    ] * np.linspace(1, 2, 302)
    problem = (coef, np.array([9.0]), X, y)
    exact = record(coef * expert_mask(*problem), *problem[1:])
    monkeypatch.setattr(_linear_experts, "_EXHAUSTIVE", 0)
    monkeypatch.setattr(_linear_experts, "_GRID", 64 * len(y))
    coarse = record(coef * expert_mask(*problem), *problem[1:])
    assert exact <= coarse
    assert coarse[0] <= exact[0] + 2 < record(*problem)[0] / 10


def test_experts_per_class_even_out_the_shares():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 4
    means = rng.random((4, 40))
    X, coef = means[y] + rng.normal(size=(600, 40)), means - means.mean(axis=0)
    coef[2] += 0.1
    before, after = (
        record(c, np.zeros(4), X, y) for c in (coef, coef * expert_mask(coef, np.zeros(4), X, y))
    )
    assert after[0] < before[0] / 5
    assert after[1] <= before[1]


@given(arrays(bool, st.integers(2, 30)), st.integers(1, 4))
def test_folds_hold_each_row_out_once_and_keep_groups_whole(y, size):
    groups = np.arange(len(y)) // size
    held_out = stratified_folds(y, groups, 5, 2, np.random.default_rng(0))
    assert (held_out.sum(axis=0) == (2 if groups.max() else 0)).all()
    assert all(not set(groups[rows]) & set(groups[~rows]) for rows in held_out)


def test_l1_takes_the_least_training_bias_that_loses_no_training_accuracy():
    l1, chosen = MITIGATIONS["l1"], set()
    for run in range(8):
        X, y = sample(theory.synthetic(weak=64), 100, run=run)
        X = X.astype(float)
        each = [replace(l1, strengths=(strength,)) for strength in l1.strengths]
        models = [fit(X, y, mitigation=m) for m in ("none", *each)]
        said = np.array([model.predict(X) for model in models])
        right, bias = np.sum(said == y, axis=1), np.sum(said, axis=1)
        best = min(range(7), key=lambda j: (right[j] < right[0], abs(bias[j] - sum(y)), -right[j]))
        np.testing.assert_allclose(fit(X, y, mitigation="l1").coef, models[best].coef, rtol=1e-6)
        chosen.add(best)
    assert len(chosen) > 2


def test_l1_changes_the_penalty_and_not_the_step(monkeypatch):
    X, y = sample(theory.synthetic(), 100)
    X = X.astype(float)
    task, rules = Task(RULES["sgd"], X[None], y[None]), []
    original = Task._train
    monkeypatch.setattr(
        Task, "_train", lambda *given, **k: rules.append(given[1]) or original(*given, **k)
    )
    assert np.count_nonzero(replace(MITIGATIONS["l1"], strengths=(0.1,)).apply(task).coef) < 1002
    assert set(rules) == {replace(RULES["sgd"], penalty="l1")}


def test_the_fixes_remove_the_synthetic_rows_bias():
    names = ["none", "centered", "debiased", "standardized-lbfgs"]
    runs = simulate(theory.synthetic(), 100, mitigation=names, seeds=16)
    means = runs.assign(size=runs.bias.abs()).groupby("mitigation")[["size", "accuracy"]].mean()
    assert means.loc["none", "size"] > 0.2
    assert (means.loc[names[1:], "size"] < 0.015).all()
    assert (means.loc[names[1:], "accuracy"] > 0.97).all()


@pytest.mark.parametrize("change", [{}, {"averaged": True}, {"penalty": "l1"}])
def test_debiased_widths_that_are_trained_together_equal_those_trained_alone(change):
    rule = Descent(learning_rate=0.02, alpha=0.05, **change)  # small steps, so it is not chaotic
    grid = [theory.synthetic(weak=weak, prior=0.6) for weak in (15, 18, 22)]
    runs = simulate(grid, 40, rule=rule, mitigation="debiased", seeds=1, weights=True)
    for data, run in zip(grid, runs.itertuples(), strict=True):
        alone = fit(*sample(data, 40), rule=rule, mitigation="debiased")
        np.testing.assert_allclose(run.coef, alone.coef, atol=1e-5)
        assert run.intercept == pytest.approx(alone.intercept, abs=1e-4)


def test_a_subclass_of_debiased_keeps_its_own_method():
    class Idle(type(MITIGATIONS["debiased"])):
        def apply(self, task):
            return task.baseline()

    grid = [theory.synthetic(weak=weak) for weak in (4, 22)]
    runs = simulate(grid, 40, rule="naive-bayes", mitigation=[Idle(), "none"], seeds=2)
    np.testing.assert_allclose(*(own for _, own in runs.groupby("mitigation").bias))


def test_debiased_matches_an_uneven_prior_on_wide_data():
    # Centering on a mean that includes the held-out rows would leave ten points here.
    runs = simulate(theory.synthetic(weak=200, prior=0.75), 100, mitigation="debiased", seeds=64)
    assert abs(runs.bias.mean()) < 0.01 + 3 * runs.bias.sem()


@pytest.mark.parametrize("mitigation", ["centered", "debiased", "standardized-lbfgs"])
def test_models_are_in_the_original_coordinates(mitigation):
    X, y = sample(theory.synthetic(weak=22), 40)
    X = X.astype(float)
    near, far = (fit(X + shift, y, rule="lbfgs", mitigation=mitigation) for shift in (0, 1000))
    np.testing.assert_allclose(
        near.decision_function(X), far.decision_function(X + 1000), atol=1e-3
    )


@pytest.mark.parametrize("mitigation", MITIGATIONS)
@pytest.mark.parametrize("y", [np.ones(40), np.arange(40) > 0])
@pytest.mark.parametrize("X", [np.eye(40, 24, dtype="f4"), np.ones((40, 24), "f4")])
def test_degenerate_samples_give_finite_models(mitigation, X, y):
    assert not fit(X, y, mitigation=mitigation).failed

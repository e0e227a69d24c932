import re
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import linalg, special, stats
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

import fwba_jax
import theory
from fwba_jax import fit, losses
from fwba_jax._jax import device
from fwba_jax._jax.random import run_keys
from fwba_jax._model import Frame
from fwba_jax._simulation import plan
from fwba_jax.distributions import _base
from fwba_jax.mitigations import Task
from fwba_jax.rules import RULES, Descent, Ridge, Rule, _convex, _descent, _lockstep
from fwba_jax.rules._descent import descend
from fwba_jax.rules._rule import Fits
from tests.helpers import PenalizedIntercept

CALLED = r"(?:body|to_apply|_computation)=%[\w.-]+|branch_computations={[^}]*}"
LOSSES = {
    "sgd": "log_loss",
    "sgd-hinge": "hinge",
    "sgd-squared-hinge": "squared_hinge",
    "sgd-modified-huber": "modified_huber",
    "sgd-perceptron": "perceptron",
}


def data(weak, n, **settings):
    X, y = fwba_jax.sample(theory.synthetic(weak=weak, **settings), n)
    return X.astype(float), y


# Compiling takes most of the time, so tests share this shape. SGD is not chaotic on such wide data.
X, y = data(1000, 100)
SLOW = Descent(learning_rate=1e-4)
# Only the logistic loss has its own test for skipping a step, so with L1 hinge stands for the rest.
WITH_L1 = ["sgd", "sgd-hinge"]


def assert_same(model, reference, tolerance):
    expected = np.append(reference.coef_, reference.intercept_)
    found = np.append(model.coef, model.intercept)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(
    ("name", "penalty"), [*product(LOSSES, ["l2", "none"]), *product(WITH_L1, ["l1"])]
)
def test_sgd_gives_scikit_learns_weights(name, penalty):
    reference = SGDClassifier(
        LOSSES[name],
        penalty=None if penalty == "none" else penalty,
        max_iter=5,
        tol=None,
        shuffle=False,
    )
    assert_same(
        fit(X, y, rule=replace(RULES[name], penalty=penalty), shuffle=False),
        reference.fit(X, y),
        1e-10,
    )


@pytest.mark.parametrize(
    ("name", "penalty", "alpha"),
    [*product(LOSSES, ["l2"], [0.5, 1e5]), *product(WITH_L1, ["l1"], [0.3])],
)
def test_small_steps_and_strong_penalties_give_scikit_learns_weights(name, penalty, alpha):
    rule = replace(RULES[name], penalty=penalty, alpha=alpha, learning_rate=3e-5)
    reference = SGDClassifier(
        LOSSES[name],
        penalty=penalty,
        alpha=alpha,
        learning_rate="constant",
        eta0=3e-5,
        max_iter=5,
        tol=None,
        shuffle=False,
    )
    assert_same(fit(X, y, rule=rule, shuffle=False), reference.fit(X, y), 1e-9)


def test_averaging_covers_the_second_half():
    rule = Descent(learning_rate=0.01, penalty="none", averaged=True)
    reference = SGDClassifier(
        "log_loss",
        penalty=None,
        learning_rate="constant",
        eta0=0.01,
        max_iter=5,
        tol=None,
        shuffle=False,
        average=251,
    )
    assert_same(fit(X, y, rule=rule, shuffle=False), reference.fit(X, y), 1e-10)


@pytest.mark.parametrize("name", ["momentum", "adam", "gd"])
def test_optax_rules_match_a_loop_with_a_short_last_batch(name):
    rule = replace(RULES[name], epochs=3)
    with jax.enable_x64(True):
        optimizer, params = rule.optimizer(rule.learning_rate), (np.zeros(1002), np.zeros(()))
        state, size = optimizer.init(params), rule.batch_size or 100
        update = jax.jit(optimizer.update)
        for first in [*range(0, 100, size)] * 3:
            x, label = X[first : first + size], y[first : first + size]
            residual = special.expit(x @ params[0] + params[1]) - label
            gradient = (residual @ x / len(x) + rule.alpha * params[0], residual.mean())
            updates, state = update(gradient, state, params)
            params = tuple(map(np.add, params, jax.device_get(updates)))
    model = fit(X, y, rule=rule, shuffle=False)
    np.testing.assert_allclose(
        np.append(model.coef, model.intercept), np.append(*params), rtol=1e-6
    )


@pytest.mark.parametrize(("weak", "n", "variance"), [(20, 300, 10), (300, 80, 100)])
def test_converged_rules_agree_with_scikit_learn(weak, n, variance):
    X, y = data(weak, n, weak_variance=variance, prior=0.6)
    references = {
        "lbfgs": (LogisticRegression(solver="newton-cholesky", tol=1e-13, max_iter=1000), 1e-5),
        "lbfgs-penalized-intercept": (PenalizedIntercept(), 1e-5),
        "svm": (SVC(kernel="linear", tol=1e-5), 2e-3),
    }
    for rule, (reference, tolerance) in references.items():
        model = fit(X, y, rule=rule)
        assert model.converged
        assert_same(model, reference.fit(X, y), tolerance)


def test_ridge_converges_on_badly_scaled_features():
    X, y = fwba_jax.datasets.load("breast-cancer").X, fwba_jax.datasets.load("breast-cancer").y
    reference = LogisticRegression(solver="newton-cholesky", tol=1e-13, max_iter=1000)
    assert_same(fit(X, y, rule=Ridge()), reference.fit(X, y), 1e-3)


def test_naive_bayes_is_scikit_learns_with_pooled_variances():
    X, y = data(10, 200, prior=0.7)
    reference = GaussianNB().fit(X, y)
    reference.var_[:] = reference.class_prior_ @ reference.var_
    log_odds = np.diff(reference.predict_log_proba(X))[:, 0]
    np.testing.assert_allclose(
        fit(X, y, rule="naive-bayes").decision_function(X), log_odds, atol=1e-6
    )


LINEAR_RULES = [name for name in RULES if name != "mlp"]


@pytest.mark.parametrize("name", LINEAR_RULES)
def test_every_rule_learns_an_easy_problem_and_survives_one_class(name):
    easy = theory.synthetic(weak=1000, weak_variance=1, origin=1)
    X, y = data(1000, 100, weak_variance=1, origin=1)
    model = fit(np.stack([X, X[y][np.arange(100) % 9]]), np.stack([y, np.ones(100)]), rule=name)
    assert theory.performance(easy, model.coef[0], model.intercept[0]).accuracy > 0.98
    assert not model.failed.any()
    assert model[1].predict(X[y]).all()


@pytest.mark.parametrize("name", [*LINEAR_RULES, "l1"])
def test_rules_declare_truly_whether_they_commute_with_rotations(name):
    rule = RULES.get(name) or Descent(penalty="l1", alpha=0.1)
    rule = rule.with_options(learning_rate=0.003)
    rotation = linalg.block_diag(stats.ortho_group.rvs(8, random_state=0), np.eye(994))
    straight, turned = fit(X, y, rule=rule).coef, fit(X @ rotation, y, rule=rule).coef
    same = np.allclose(straight @ rotation, turned, atol=1e-3 * np.abs(turned).max())
    assert same == rule.commutes_with_rotations


@pytest.mark.parametrize("change", [{}, {"averaged": True}, {"penalty": "l1"}])
@pytest.mark.parametrize("learning_rate", [0.02, 30])  # at 30, most steps have no gradient
def test_lockstep_lanes_equal_the_plain_trainer(learning_rate, change):
    rule = Descent(learning_rate=learning_rate, alpha=0.002 / learning_rate, **change)

    def models(X, widths):
        fits = Fits(
            X[None, :50, :100], y[None, :50], run_keys(0, [0]).order, np.ones((1, 1, 50), bool)
        )
        return descend(rule, fits, 1, X.dtype, widths)[0]

    widths = (1, 17, 41, 77, 100)
    lanes = models(X, widths)
    for lane, width in enumerate(widths):
        if learning_rate < 1 or width > 40:  # large steps on few features are chaotic
            plain, tolerance = models(X * (np.arange(1002) < width), None), 1e-9 * learning_rate
            np.testing.assert_allclose(lanes.coef[lane], plain.coef[0], atol=tolerance)
            np.testing.assert_allclose(lanes.intercept[lane], plain.intercept[0], atol=tolerance)


@pytest.mark.parametrize("rule", ["lbfgs", "lbfgs-penalized-intercept", "svm"])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_fits_from_gram_matrices_equal_the_solvers(rule, scale, monkeypatch):
    grid = [theory.synthetic(weak=w, weak_variance=10 * scale**2, prior=0.7) for w in (70, 150)]
    solved, fit_alone = [], Rule._fit_checked
    monkeypatch.setattr(Rule, "_fit_checked", lambda *given: solved.append(1) or fit_alone(*given))
    runs = fwba_jax.simulate(grid, 48, rule=rule, seeds=3, weights=True)
    assert len(solved) < len(runs)
    for run in runs.itertuples():
        X, y = fwba_jax.sample(grid[run.Index // 3], 48, run=run.run)
        alone = fit(X.astype(float), y, rule=rule)
        scores = alone.decision_function(X)
        np.testing.assert_allclose(
            X @ run.coef + run.intercept, scores, atol=2e-3 * np.ptp(scores) + 1e-3
        )
    assert runs.converged.all()


@pytest.mark.parametrize("rule", [Ridge(lam=3), Ridge(lam=3, lam_b=2)])
@pytest.mark.parametrize(("scale", "shift"), [(1e-3, 0), (1, 1e3), (1e3, 0)])
@pytest.mark.parametrize("framed", [False, True])
def test_fits_by_passes_over_rows_equal_the_solvers(rule, scale, shift, framed, monkeypatch):
    monkeypatch.delattr(_convex.GramMatrix, "of")
    X, y = data(98, 300, prior=0.7)
    X = (X * scale + shift * (framed or not rule.lam_b)).astype(np.float32)
    rng, widths = np.random.default_rng(0), (7, 80, 100)
    use = np.stack([np.ones(300, bool), rng.random(300) < 0.9])
    frames = Frame(X[None, :2].astype(float), rng.uniform(0.5, 2, (1, 2, 100)) / scale)
    fits = Fits(X[None], y[None], [0], use[None], frames=frames if framed else None)
    models = _convex.solve_compiled(rule, fits, widths)[0]
    assert models.converged[:, 0].all()
    assert scale > 1 or models.converged.all()
    for subset, lane in np.argwhere(models.converged):
        rows, labels, *_ = fits.training_set(0, subset)
        rows = rows.astype(float) * (np.arange(100) < widths[lane])
        scores = fit(rows, labels, rule=rule).decision_function(rows)
        found = models[subset, lane].decision_function(rows)
        np.testing.assert_allclose(found, scores, atol=1e-4 * np.ptp(scores) + 1e-5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("n", "rule"), [(100, "lbfgs"), (300, "lbfgs"), (300, "svm")])
def test_a_large_constant_column_leaves_the_intercept_alone(dtype, n, rule):
    X, y = data(98, n, prior=0.7)
    X[:, 5] = 0
    expected = fit(X, y, rule=rule).intercept
    X[:, 5] = 1.7e9  # such as a timestamp
    model = fit(X[None].astype(dtype), y[None], rule=rule)[0]
    assert model.intercept == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(("rule", "tolerance"), [("lbfgs", 1e-4), ("svm", 2e-3)])
def test_a_sweep_of_many_rows_needs_no_gram_matrix(monkeypatch, rule, tolerance):
    grid = [theory.synthetic(weak=weak, weak_variance=2, origin=-3) for weak in (40, 78, 98)]
    with monkeypatch.context() as patched:
        patched.delattr(_convex.GramMatrix, "of")
        patched.delattr(Rule, "_fit_checked")
        runs = fwba_jax.simulate(grid, 300, rule=rule, seeds=2, weights=True)
    for run in runs.itertuples():
        alone = fit(*fwba_jax.sample(grid[run.Index // 2], 300, run=run.run), rule=rule)
        np.testing.assert_allclose(run.coef, alone.coef, atol=tolerance)
        assert run.intercept == pytest.approx(alone.intercept, abs=10 * tolerance)


def test_what_a_gram_matrix_cannot_resolve_goes_to_the_solver():
    X, y = data(1000, 100)  # a copy
    X[:, 0] *= 1e9  # the other features vanish in its rounding
    batch, alone = fit(X[None], y[None], rule="lbfgs")[0], fit(X, y, rule="lbfgs")
    np.testing.assert_allclose(batch.decision_function(X), alone.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_a_subset_is_trained_as_if_the_other_rows_were_absent(name):
    use = np.arange(100) % 40 != 3
    masked = Task(name, X[None], y[None]).train(subsets=use[None, None])
    np.testing.assert_allclose(masked.coef[0], Task(name, X[None, use], y[None, use]).train().coef)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("weak", "rule", "mitigation"),
    [
        ([4, 22], SLOW, "none"),
        slow([4, 22], "lbfgs", "none"),
        slow([22], replace(RULES["adam"], batch_size=8), "none"),
        slow([4, 22], "svm", "none"),
        slow([4, 22], replace(SLOW, averaged=True), "none"),
        slow([4, 22], replace(SLOW, penalty="l1"), "none"),
        slow([22], GaussianNB(), "none"),
        slow([22], SLOW, "debiased"),
        slow([22], "lbfgs", "debiased"),
        slow([10**5], SLOW, "none"),
    ],
)
def test_the_accelerator_layout_gives_the_same_runs(monkeypatch, weak, rule, mitigation):
    def bias():
        grid = [theory.synthetic(weak=count) for count in weak]
        return fwba_jax.simulate(grid, 40, rule=rule, mitigation=mitigation, seeds=3).bias

    expected = bias()
    # Every module asks through `device.on_cpu`, so none is left on its CPU path.
    monkeypatch.setattr(device, "jax", SimpleNamespace(**vars(jax) | {"default_backend": str}))
    monkeypatch.setattr(plan, "_ACCELERATOR_BYTES", 2e5)
    monkeypatch.setattr(_convex, "_ACCELERATOR_ENTRIES", 2**14)
    monkeypatch.setattr(_descent, "_program", device.Program(_descent._train_run))
    monkeypatch.setattr(_convex, "_program", device.Program(_convex._solve_along_widths))
    monkeypatch.setattr(_base, "_draw", device.Program(_base._draw_run))
    assert not _lockstep.on_cpu()
    np.testing.assert_allclose(bias(), expected, atol=1e-3)


def test_a_users_own_loss_and_optimizer():
    own = Descent(
        loss=lambda margin: jnp.logaddexp(0, -margin),
        optimizer=optax.sgd,
        learning_rate=optax.constant_schedule(0.01),
    )
    np.testing.assert_allclose(
        fit(X, y, rule=own).coef, fit(X, y, rule=Descent(learning_rate=0.01)).coef
    )


@pytest.mark.skipif(not device.on_cpu(), reason="only a CPU fuses")
@pytest.mark.parametrize("name", ["sgd", "sgd-hinge", "sgd-averaged"])
def test_the_training_loop_is_really_fused(name, monkeypatch):
    """The runtime then sees one call in a loop over runs, and not the loops inside that call."""

    def loops_left_to_the_runtime(program):
        text = program.lower(*calls[0]).compile().as_text()
        bodies = {
            part.split()[0].lstrip("%"): part
            for part in text.replace("ENTRY %", "entry ").split("\n\n")
            if part.strip()
        }
        loops, waiting = 0, ["entry"]
        while waiting:
            for line in bodies[waiting.pop()].splitlines():
                if 'xla_cpu_small_call="true"' not in line:
                    loops += " while(" in line
                    waiting += re.findall(r"%([\w.-]+)", "".join(re.findall(CALLED, line)))
        return loops

    calls, program = [], _descent._program
    fused = program._fused
    monkeypatch.setattr(program, "_fused", lambda *given: calls.append(given) or fused(*given))
    fwba_jax.simulate(theory.synthetic(weak=22), 40, rule=name, seeds=1)
    assert calls[0][0] not in program._unfusable
    assert loops_left_to_the_runtime(fused) == 1
    assert name != "sgd" or loops_left_to_the_runtime(program._unfused) > 1


def test_without_the_experimental_options_everything_still_runs(monkeypatch, caplog):
    def runs():
        return fwba_jax.simulate(theory.synthetic(weak=22), 40, rule="sgd-one-pass", seeds=2).bias

    expected = runs()
    monkeypatch.setattr(device, "_FUSING_OPTIONS", {"xla_no_such_option": 1})
    monkeypatch.setattr(_descent, "_program", device.Program(_descent._train_run))
    np.testing.assert_allclose(runs(), expected, atol=1e-6)
    assert "cannot fuse" in caplog.text


def test_a_loss_that_cannot_be_fused_still_trains():
    def through_a_library(margin):
        return (
            losses.logistic(margin) * jnp.fft.rfft(jnp.stack([1 + 0 * margin, 0 * margin]))[0].real
        )

    models = [
        fit(X, y, rule=Descent(loss=loss, learning_rate=0.01))
        for loss in (through_a_library, losses.logistic)
    ]
    np.testing.assert_allclose(models[0].coef, models[1].coef)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [0.1, 0.2, 0.3]}, "must hold classes"),
        ({"y": [1, 2, 3], "rule": "svm"}, "svm takes two classes; got 3"),
        ({"y": ["a", "a", "a"]}, "two labels or more; got 1"),
        ({"y": ["a", None, "b"]}, "1 missing"),
        ({"y": [0, 1]}, "shape"),
        ({"X": [[0.0], [np.nan], [1.0]]}, "missing or infinite"),
        ({"rule": "sdg"}, "Did you mean 'sgd'"),
        ({"rule": "svm", "mitigation": "l1"}, "gradient rule"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"X": np.eye(3), "y": [0, 1, 1]} | arguments)


def test_an_optimizer_instance_is_explained():
    with pytest.raises(ValueError, match=r"optimizer=optax\.adam"):
        Descent(optimizer=optax.adam(0.1))


@pytest.mark.parametrize("change", [{}, {"averaged": True}, {"optimizer": optax.sgd}])
def test_a_faster_intercept_is_a_larger_constant_feature(change):
    rule = Descent(learning_rate=0.01, penalty="none", **change)
    fast = fit(X, y, rule=replace(rule, intercept_rate=9))
    wider = fit(np.column_stack([X, np.full(100, 3)]), y, rule=replace(rule, intercept_rate=0))
    np.testing.assert_allclose(np.append(fast.coef, fast.intercept / 3), wider.coef)


def test_naive_bayes_at_nested_widths_equals_separate_fits():
    grid = [theory.synthetic(weak=weak, prior=0.7) for weak in (4, 22)]
    runs = fwba_jax.simulate(grid, 40, rule="naive-bayes", seeds=1, weights=True)
    for run, data in zip(runs.itertuples(), grid, strict=True):
        X, y = fwba_jax.sample(grid[1], 40)
        alone = fit(X[:, : data.features], y, rule="naive-bayes")
        np.testing.assert_allclose([*run.coef, run.intercept], [*alone.coef, alone.intercept])

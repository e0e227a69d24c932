import subprocess
import sys
from collections import Counter
from itertools import product

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import theory
from fwba_jax import Cell, fit, plan, sample, simulate
from fwba_jax._jax import random
from fwba_jax._jax.random import run_keys
from fwba_jax._simulation.family import Family
from fwba_jax.mitigations import MITIGATIONS
from fwba_jax.rules import RULES, Descent
from tests.helpers import errors_apart

normals = jax.jit(random.normals, static_argnums=(1, 2))
KEY = jnp.array([12, 34], jnp.uint32)

# From scikit-learn, in percent: bias, its standard error, and accuracy.
REFERENCE = {
    (100, 0): (0.5, 0.7, 68.0),
    (100, 16): (2.06, 0.15, 72.7),
    (100, 64): (13.42, 0.09, 71.9),
    (100, 256): (21.30, 0.03, 74.5),
    (100, 1000): (23.35, 0.02, 75.0),
    (1000, 0): (0.7, 1.0, 68.8),
    (1000, 16): (-1.23, 0.20, 76.0),
    (1000, 64): (-0.34, 0.09, 88.4),
    (1000, 256): (6.18, 0.05, 91.1),
    (1000, 1000): (18.09, 0.02, 81.1),
}


def test_the_generator_is_jaxs_threefry():
    counters = jnp.arange(200, dtype=jnp.uint32)
    ours = jnp.concatenate(random.words(KEY, counters[:100], counters[100:]))
    np.testing.assert_array_equal(ours, jax.extend.random.threefry_2x32(KEY, counters))


def test_normals_are_normal_and_independent():
    z = np.asarray(normals(KEY, 1000, 1000), float)
    assert (
        stats.kstest(z.ravel(), "norm").pvalue
        > 0.001
        > stats.kstest(1.02 * z.ravel(), "norm").pvalue
    )
    assert np.mean(np.abs(z) > 3.5) == pytest.approx(2 * stats.norm.sf(3.5), rel=0.2)
    assert max(abs(np.mean(z[1:] * z[:-1])), abs(np.mean(z[:, 1:] * z[:, :-1]))) < 0.004
    assert np.mean(z[::2] ** 2 * z[1::2] ** 2) == pytest.approx(1, abs=0.02)  # they share a radius


def test_a_smaller_draw_is_a_corner_of_a_larger_one():
    np.testing.assert_allclose(
        normals(KEY, 7, 3), np.asarray(normals(KEY, 1000, 1000))[:7, :3], 1e-5
    )


@pytest.mark.parametrize("freedom", [2, 9, 1e7])
def test_chi(freedom):
    lengths = np.asarray(jax.jit(random.chi)(KEY, jnp.full(20_000, freedom, jnp.float32)), float)
    assert stats.kstest(lengths, stats.chi(freedom).cdf).pvalue > 0.001


def test_every_order_is_equally_likely():
    shuffle = jax.jit(jax.vmap(lambda epoch: random.shuffled(KEY, epoch, jnp.arange(5), 4)))
    orders = shuffle(np.arange(12_000))
    counts = Counter(map(tuple, orders.tolist()))
    assert len(counts) == 24
    assert {order[4] for order in counts} == {4}
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_a_smaller_sample_is_a_corner_of_a_larger():
    (X, y), (wide, labels) = (
        sample(theory.synthetic(weak=3), 10),
        sample(theory.synthetic(weak=22), 40),
    )
    np.testing.assert_allclose(X, wide[:10, :5], atol=1e-5)
    np.testing.assert_array_equal(y, labels[:10])


@pytest.mark.parametrize(("n", "their_runs"), [(100, 1000), (1000, 400)])
def test_the_sweep_matches_scikit_learns_reference_values(n, their_runs):
    counts = [0, 16, 64, 256, 1000]
    runs = simulate([theory.synthetic(weak=weak) for weak in counts], n, seeds=512)
    for weak, (_, cell) in zip(counts, runs.groupby("distribution"), strict=True):
        bias, error, accuracy = REFERENCE[n, weak]
        assert abs(100 * cell.bias.mean() - bias) < 3.5 * np.hypot(100 * cell.bias.sem(), error)
        error = 100 * cell.accuracy.std() * np.sqrt(1 / 512 + 1 / their_runs)
        assert abs(100 * cell.accuracy.mean() - accuracy) < 0.05 + 3.5 * error


def test_centering_removes_the_bias_and_mirroring_flips_it():
    runs = simulate([theory.synthetic(origin=origin) for origin in (1, 2)], 100, seeds=512)
    centered, mirrored = (cell for _, cell in runs.groupby("distribution"))
    assert abs(centered.bias.mean()) < 3.5 * centered.bias.sem()
    assert centered.accuracy.mean() == pytest.approx(0.978, abs=0.002)
    assert mirrored.bias.mean() == pytest.approx(-0.233, abs=0.002)


@pytest.mark.parametrize("distance", [1, 2])
@pytest.mark.parametrize("prior", [0.3, 0.5, 0.7, 0.9])
def test_averaged_sgd_closes_in_on_proposition_1(prior, distance):
    data = theory.Gaussians([theory.Group(2, 0, distance / 2**0.5, 1)], prior)
    sizes = [600, 6000, 60_000]
    runs = simulate(data, sizes, rule="sgd-averaged", seeds=48)
    error = runs.bias - theory.bayes_bias(prior, distance)
    assert abs(error[runs.n == sizes[-1]].mean()) < 0.002
    rmse = (error**2).groupby(runs.n).mean() ** 0.5
    assert rmse.is_monotonic_decreasing
    assert np.polyfit(np.log(sizes), np.log(rmse), 1)[0] == pytest.approx(-0.5, abs=0.15)


@pytest.mark.parametrize(
    ("rule", "seeds"),
    [("sgd", 4096), ("svm", 256), pytest.param("momentum", 2048, marks=pytest.mark.slow)],
)
def test_the_reduction_keeps_the_distribution_of_results(rule, seeds):
    def runs(weak, seed, *, reduced):
        data = theory.synthetic(weak=weak, weak_opposed=23, prior=0.6, origin=0.2)
        cell = Cell(data, 20, rule)
        source = cell._source.reduced(20) if reduced else cell._source
        return Family({0: cell}, source, reduced, batch=256).run(seed, range(seeds))

    full, reduced, other = (
        runs(70, 0, reduced=False),
        runs(70, 1, reduced=True),
        runs(100, 1, reduced=True),
    )
    for measure in ("bias", "accuracy"):
        assert stats.ks_2samp(full[measure], reduced[measure]).pvalue > 0.001
        assert errors_apart(full[measure], reduced[measure]) < 3.5
    assert stats.ks_2samp(full.accuracy, other.accuracy).pvalue < 0.001


def test_unequal_variances_are_drawn_measured_and_reduced():
    data = theory.synthetic(weak=300, weak_variance=5, weak_variance1=20, origin=1)
    X, y = sample(data, 40_000, run=1)
    assert [X[~y, 2:].var(), X[y, 2:].var()] == pytest.approx([5, 20], rel=0.03)
    full = simulate(data, 20, seeds=1024, weights=True)
    reduced = simulate(data, 20, seeds=1024, seed=1)
    assert set(reduced.path) == {"reduced-lockstep"}
    assert errors_apart(full.bias, reduced.bias) < 3.5 < -full.bias.mean() / full.bias.sem()
    first = full.iloc[0]
    exact = theory.performance(data, first.coef, first.intercept)
    assert (first.bias, first.accuracy) == pytest.approx(exact, abs=1e-6)
    assert np.mean((X @ first.coef + first.intercept > 0) == y) == pytest.approx(
        exact.accuracy, abs=0.007
    )


def test_paths_are_chosen_by_what_the_compared_rules_allow():
    def paths(weak, rule=("sgd",), mitigation=("none",), **options):
        methods = product(rule, mitigation)
        cells = [Cell(theory.synthetic(weak=weak), 20, *method) for method in methods]
        return {path for family in plan(dict(enumerate(cells)), **options) for path in family.paths}

    assert paths(10**9) == {"reduced-lockstep"}
    assert paths(500, rule=["sgd", "adam"]) == {"lockstep", "plain"}
    assert paths(500, mitigation=["none", "parity"]) == paths(500, weights=True) == {"lockstep"}


def test_weights_are_those_of_the_sample_and_evaluation_is_exact():
    grid = [theory.synthetic(weak=weak, prior=0.4) for weak in (4, 22)]
    rule = Descent(learning_rate=0.01)
    runs = simulate(grid, 40, rule=[rule, "lbfgs"], seeds=2, seed=7, weights=True)
    for row in runs.itertuples():
        data = grid[row.distribution]
        assert (row.bias, row.accuracy) == pytest.approx(
            theory.performance(data, row.coef, row.intercept), abs=1e-6
        )
        if row.run == 0:
            model = fit(*sample(data, 40, seed=7), rule=rule if row.rule == 0 else row.rule, seed=7)
            np.testing.assert_allclose(row.coef, model.coef, atol=1e-5)


def test_a_run_depends_only_on_the_seed_and_its_index():
    data = theory.synthetic(weak=22)
    few, many, other = (
        simulate(data, 40, seeds=seeds, seed=seed) for seeds, seed in ((5, 0), (1500, 0), (5, 1))
    )
    pd.testing.assert_frame_equal(few, many[:5], check_exact=True)
    assert not few.bias.equals(other.bias)


@pytest.mark.parametrize("n", [1, 2])
def test_samples_of_one_class_count(n):
    runs = simulate(
        theory.synthetic(weak=2, prior=0.99),
        n,
        rule=["sgd", *(name for name, rule in RULES.items() if rule.steps(n) is None)],
        seeds=8,
    )
    assert len(runs) == 8 * runs.rule.nunique() > 8
    assert runs.bias.notna().all()


def test_a_run_that_diverges_is_marked_under_every_mitigation():
    rule = Descent(learning_rate=1e38, penalty="none")
    runs = simulate(
        theory.synthetic(weak=22),
        40,
        rule=rule,
        mitigation=[name for name in MITIGATIONS if name != "standardized-lbfgs"],  # another rule
        seeds=2,
    )
    assert runs.failed.all()
    assert runs.bias.isna().all()


def test_what_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="GB of memory"):
        simulate(theory.synthetic(weak=10**10), 1000, rule="adam")


def test_importing_changes_no_jax_setting_and_runs_spread_over_devices():
    program = """
import jax
jax.config.update("jax_num_cpu_devices", 3)
before = dict(jax.config.values)
import fwba_jax, fwba_jax.datasets, fwba_jax.estimators, fwba_jax.networks, sims
assert {name: jax.config.values[name] for name in before} == before
from fwba_jax._jax.threads import as_finished
assert len({d for _, d in as_finished(lambda _: jax.numpy.ones(1).device, range(6), 2)}) == 3
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize("rule", ["naive-bayes", "lbfgs", "svm"])
def test_a_distant_origin_changes_nothing_where_the_intercept_is_free(rule):
    near, far = (
        simulate(theory.synthetic(weak=22, origin=origin), 40, rule=rule, seeds=2).accuracy
        for origin in (0, 1e8)
    )
    assert far.tolist() == pytest.approx(near.tolist(), abs=1e-3)


@pytest.mark.parametrize("rule", ["naive-bayes", "lbfgs", "lbfgs-penalized-intercept"])
def test_huge_features_do_not_hide_small_ones(rule):
    large, huge = (
        simulate(theory.synthetic(weak=16, weak_variance=variance), 100, rule=rule, seeds=2)
        for variance in (1e6, 1e20)
    )
    assert huge.accuracy.tolist() == pytest.approx(large.accuracy.tolist(), abs=2e-3)
    assert huge.converged.all()


def test_tiny_features_are_measured_rightly():
    tiny, usual = (
        simulate(theory.Gaussians([theory.Group(24, 0, s, s**2)]), 40, rule="naive-bayes", seeds=2)
        for s in (1e-19, 1)
    )
    assert tiny.accuracy.tolist() == pytest.approx(usual.accuracy.tolist(), abs=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"origin": 1e15}, "float64"),
        ({"weak_variance": 1e-99}, "float64"),
        ({"weak_variance": 1e20}, "Rescale the features, or use lbfgs"),
    ],
)
def test_what_cannot_be_resolved_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        simulate(theory.synthetic(weak=4, **settings), 100, rule="svm", seeds=1)


def test_cells_share_a_draw_only_where_one_sample_is_a_corner_of_the_other():
    same = [theory.synthetic(weak=weak) for weak in (0, 3, 9)]
    others = [theory.synthetic(weak=3, origin=origin) for origin in (-2, -4)]
    others += [theory.synthetic(weak=3, strong=4), theory.synthetic(weak=3, prior=0.6)]
    families = plan({index: Cell(data, 30) for index, data in enumerate(same + others)})
    assert sorted(sorted(family.cells) for family in families) == [[0, 1, 2], [3], [4], [5], [6]]


def test_a_runs_keys_are_those_of_its_seed_sequence():
    seed, runs = 7, range(2**32 - 10, 2**32 + 10)
    states = [np.random.SeedSequence(seed, spawn_key=(run,)).generate_state(12) for run in runs]
    np.testing.assert_array_equal(np.hstack(run_keys(seed, runs)[:6]), states, strict=True)

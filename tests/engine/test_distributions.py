"""Every distribution meets the same tests, against a NumPy twin that shares no code with it."""

import numpy as np
import pytest
from scipy import sparse, stats
from sklearn.linear_model import SGDClassifier

import fwba_jax
import theory
from fwba_jax import Cell, distributions, sample, simulate
from fwba_jax._jax.random import run_keys
from fwba_jax.distributions import (
    Bernoulli,
    Correlated,
    LabelNoise,
    Poisson,
    Rectified,
    Resampled,
    Sampler,
)
from fwba_jax.distributions._base import Distribution
from fwba_jax.rules import Descent
from sims._runner.identity import identify
from tests.helpers import errors_apart

D, N, PRIOR = 24, 40, 0.4
NORMALS = theory.Gaussians([theory.Group(D, 0.2, 0.7, 2.0)], PRIOR)
SHARED = 2 * np.where(np.eye(D), 1, 0.3 * (np.arange(D)[:, None] % 3 == np.arange(D) % 3))
BANDED = 0.6 ** abs(np.arange(D)[:, None] - np.arange(D)) * np.outer(*[np.linspace(1, 2, D)] * 2)


def twin(rows, flips=(0, 0)):
    def draw(rng, n):
        y = rng.random(n) < PRIOR
        return rows(rng, y[:, None]), y ^ (rng.random(n) < np.where(y, flips[1], flips[0]))

    return draw


def normal(covariance):
    def rows(rng, y):
        return 0.2 + 0.5 * y + rng.multivariate_normal(np.zeros(D), covariance, len(y))

    return rows


def counts(rng, y):
    return rng.poisson(0.3 + 0.3 * y, (len(y), D))


def present(rng, y):
    return rng.random((len(y), D)) < 0.2 + 0.2 * y


def rectified(covariance):
    return lambda rng, y: normal(covariance)(rng, y).clip(0)


POOL = twin(counts)(np.random.default_rng(0), 60_000)
PLAIN = 2 * np.eye(D)


def stratified(rng, n):
    y = rng.permutation(n) < PRIOR * n
    picks = [rng.choice(np.flatnonzero(POOL[1] == label), n) for label in (False, True)]
    return POOL[0][np.where(y, picks[1], picks[0])], y


# How to make each, and its twin.
CASES = {
    "poisson": (lambda: Poisson([(D, 0.3, 0.6)], PRIOR), twin(counts)),
    "bernoulli": (lambda: Bernoulli([(D, 0.2, 0.4)], PRIOR), twin(present)),
    "rectified": (lambda: Rectified(NORMALS), twin(rectified(PLAIN))),
    "factors": (lambda: Correlated(NORMALS, 0.3, factors=3), twin(normal(SHARED))),
    "covariance": (lambda: Correlated(NORMALS, covariance=BANDED), twin(normal(BANDED))),
    "rectified covariance": (
        lambda: Rectified(Correlated(NORMALS, covariance=BANDED)),
        twin(rectified(BANDED)),
    ),
    "noisy normals": (lambda: LabelNoise(NORMALS, (0.05, 0.3)), twin(normal(PLAIN), (0.05, 0.3))),
    "noisy counts": (
        lambda: LabelNoise(Poisson([(D, 0.3, 0.6)], PRIOR), 0.2),
        twin(counts, (0.2, 0.2)),
    ),
    "noisy sampler": (
        lambda: LabelNoise(Sampler(twin(counts)), (0.3, 0)),
        twin(counts, (0.3, 0)),
    ),
    "resampled": (lambda: Resampled(*POOL, prior=PRIOR), stratified),
}
every = pytest.mark.parametrize(("make", "draw"), CASES.values(), ids=CASES)


def test_none_is_left_out():
    made = {type(make()).__name__ for make, _ in CASES.values()}
    assert made | {"Sampler"} == set(distributions.__all__)


@every
def test_moments(make, draw):
    def products(X, y):
        """The label, and its products with the first features and with their pairs."""
        terms = np.column_stack([np.ones(len(y)), X[:, :5], X[:, -1]]).astype(float)
        pairs = (terms[:, :, None] * terms[:, None]).reshape(len(y), -1)
        return np.hstack([pairs * y[:, None], pairs * ~y[:, None]]).T

    X, y, _ = make()._source.draw(run_keys(0, range(500)), N)
    ours, theirs = (X.reshape(-1, D), y.ravel()), draw(np.random.default_rng(1), 20_000)
    assert max(map(errors_apart, products(*ours), products(*theirs))) < 4
    assert max(map(errors_apart, products(1.15 * ours[0], ours[1]), products(*theirs))) > 4


@every
def test_bias_and_accuracy_agree_with_a_scikit_learn_loop(make, draw, monkeypatch):
    monkeypatch.setattr(Distribution, "test_size", lambda self, n: 1600)  # twice the loop's
    rng, found = np.random.default_rng(2), []
    test, truth = draw(rng, 200_000)
    for run in range(250):
        peer = SGDClassifier("log_loss", learning_rate="constant", eta0=0.02, max_iter=5, tol=None)
        peer.set_params(random_state=run).fit(*draw(rng, N))
        rows = slice(800 * run, 800 * run + 800)
        said = test[rows] @ peer.coef_[0] + peer.intercept_ > 0
        found.append((said.mean() - truth[rows].mean(), np.mean(said == truth[rows])))
    bias, accuracy = np.transpose(found)
    runs = simulate(make(), N, rule=Descent(learning_rate=0.02), seeds=256)
    assert max(errors_apart(runs.bias, bias), errors_apart(runs.accuracy, accuracy)) < 3.5
    assert errors_apart(runs.accuracy + 0.03, accuracy) > 3.5


@every
def test_rules_are_paired_and_runs_resume(make, draw):
    data = make()
    cells = dict(enumerate([Cell(data, N, "naive-bayes"), Cell(data, N, "lbfgs")]))
    (family,) = fwba_jax.plan(cells, weights=True)
    whole, later = family.run(5, range(3)), family.run(5, range(2, 3))
    assert later.bias.tolist() == whole.bias[4:].tolist()
    for cell, coef in zip(cells.values(), later.coef, strict=True):
        expected = fwba_jax.fit(*sample(data, N, seed=5, run=2), rule=cell.rule).coef
        np.testing.assert_allclose(coef, expected, rtol=1e-3, atol=1e-5)
    digests = [identify(each._source).digest for each in (data, make(), Poisson([(D, 0.3, 0.61)]))]
    assert digests[0] == digests[1] != digests[2]


def log_ratio(name, X):
    if "counts" in name or name == "poisson":
        return (stats.poisson.logpmf(X, 0.6) - stats.poisson.logpmf(X, 0.3)).sum(axis=1)
    if name == "bernoulli":
        return np.where(X, np.log(0.4 / 0.2), np.log(0.6 / 0.8)).sum(axis=1)
    covariance = {"factors": SHARED, "covariance": BANDED}.get(name, PLAIN)
    return (X - 0.45) @ np.linalg.solve(covariance, np.full(D, 0.5))


@pytest.mark.parametrize("name", CASES)
def test_the_optimum_is_the_likelihood_ratios_or_is_left_empty(name):
    make, draw = CASES[name]
    row = fwba_jax.predict([Cell(make(), N)]).iloc[0]
    is_normal = name in ("noisy normals", "factors", "covariance")
    assert is_normal or (np.isnan(row.predicted_bias) and row.why_not)
    if any(word in name for word in ("rectified", "sampler", "resampled")):
        assert np.isnan(row.bayes_bias)
        return
    X, y = draw(np.random.default_rng(3), 100_000)
    up, down = make()._flips if "noisy" in name else (0, 0)
    chance = 1 / (1 + (1 - PRIOR) / PRIOR * np.exp(-log_ratio(name, X)))
    said = chance * (1 - down) + (1 - chance) * up > 0.5
    expected = said.mean() - y.mean(), np.mean(said == y)
    assert (row.bayes_bias, row.bayes_accuracy) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    "of_width",
    [
        lambda d: Poisson([(d, 0.3, 0.6)], PRIOR),
        lambda d: LabelNoise(Rectified(Correlated(theory.synthetic(weak=d), 0.2, factors=3)), 0.1),
    ],
)
def test_a_cell_is_the_same_beside_a_wider_one(of_width):
    rule = Descent(learning_rate=0.01)
    alone, beside = (simulate([*map(of_width, w)], N, rule=rule, seeds=4) for w in ([D], [D, 70]))
    assert len(fwba_jax.plan({d: Cell(of_width(d), N) for d in (D, 70)})) == 1
    np.testing.assert_allclose(beside.bias[:4], alone.bias, atol=2e-4)


@pytest.mark.parametrize("mean", [1e-3, 4.5, 900])
def test_poisson_counts_at_every_scale(mean):
    X = Poisson([(D, mean, mean)])._source.draw(run_keys(0, range(200)), N)[0].ravel()
    values = np.arange(X.max() + 1)
    found = np.bincount(X.astype(int)).cumsum() / len(X)
    assert np.abs(found - stats.poisson.cdf(values, mean)).max() < 1.63 / len(X) ** 0.5


class Memorizer(SGDClassifier):
    """It is right on the rows that it has seen, or their twins, and on no others."""

    def fit(self, X, y):
        self.seen_ = X[:, 0]
        return self

    def predict(self, X):
        return np.isin(X[:, 0], self.seen_) == (X[:, 1] == 1)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_no_training_row_is_measured_on(store):
    unit = np.arange(120) // 2
    X = store(np.column_stack([unit, unit % 2]).astype(float))

    def accuracy(X, y, **groups):
        return simulate(Resampled(X, y, **groups), 30, rule=Memorizer(), seeds=5).accuracy.max()

    assert max(accuracy(X[::2], unit[::2] % 2), accuracy(X, unit % 2, groups=unit)) < 1e-12
    assert accuracy(X, unit % 2) > 0.1


def test_resampled_rows_are_weighted_to_the_prior():
    def always_1(train, X, y):
        return fwba_jax.LinearModel(np.zeros(D), np.ones(()), np.ones((), bool))

    runs = simulate(Resampled(*POOL, prior=0.9), N, mitigation=always_1, seeds=2)
    np.testing.assert_allclose(runs[["bias", "accuracy"]], [[0.1, 0.9]] * 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Cell(Resampled(np.eye(60), np.arange(60) < 20, prior=0.5), 31), "at most 30"),
        (lambda: Resampled(np.eye(3), [1, 1, 1]), "both classes"),
        (lambda: Resampled(np.eye(3), [0, 1]), "shape"),
        (lambda: Poisson((10, 0.1, 0.2)), r"list of \(count"),
        (lambda: Bernoulli([(10, 0.1, 2)]), "from 1e-7 to 1"),
        (lambda: Correlated(NORMALS), "either a number"),
        (lambda: Correlated(NORMALS, BANDED), "either a number"),
        (lambda: Correlated(NORMALS, 1), "not including, 1"),
        (lambda: Correlated(NORMALS, covariance=np.eye(3)), "each of the 24 features"),
        (lambda: Correlated(NORMALS, covariance=2 * np.eye(D) - 1), "negative variance"),
        (lambda: LabelNoise(NORMALS, 0.5), "not including, 0.5"),
        (lambda: Rectified(Poisson([(1, 1, 2)])), "takes a theory.Gaussians"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(ValueError, match=message):
        make()

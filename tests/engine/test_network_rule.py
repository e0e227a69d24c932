"""`rules.Network`, with scikit-learn's `MLPClassifier` as the oracle."""

from dataclasses import replace

import numpy as np
import optax
import pytest
from sklearn.neural_network import MLPClassifier

import fwba_jax
import theory
from fwba_jax.distributions import Sampler
from fwba_jax.rules import Network
from tests.helpers import errors_apart

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

DATA = theory.synthetic(weak=62)
PLAIN_SGD = {"solver": "sgd", "momentum": 0, "learning_rate_init": 0.01, "n_iter_no_change": 99}


def layers_of(model):
    network = model.estimator
    last = np.atleast_2d(network.last.coef).T, np.atleast_1d(network.last.intercept)
    return [(network.first_weights.T, network.first_intercepts), *network.middle, last]


@pytest.mark.parametrize(
    ("classes", "hidden", "activation", "optimizer", "peer"),
    [
        (2, (8,), "relu", None, {}),
        (3, (6, 5), "tanh", None, {}),
        (2, (4, 4, 3), "logistic", lambda rate: optax.sgd(rate, 0.9, True), {"momentum": 0.9}),
    ],
)
def test_it_steps_as_scikit_learn_does_from_the_same_start(
    classes, hidden, activation, optimizer, peer
):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50, 7)), np.arange(50) % classes
    rule = Network(
        hidden=hidden, activation=activation, optimizer=optimizer, batch_size=16, alpha=0.3
    )

    def ours(**changes):
        return fwba_jax.fit(X, y, rule=replace(rule, **changes), shuffle=False)

    start = layers_of(ours(epochs=1, learning_rate=1e-30))
    mlp = MLPClassifier(hidden, activation, batch_size=16, alpha=0.3, shuffle=False)
    mlp.set_params(**PLAIN_SGD | peer).partial_fit(X, y, classes=range(classes))
    mlp.coefs_, mlp.intercepts_ = ([np.array(a) for a in part] for part in zip(*start, strict=True))
    del mlp._optimizer  # which holds the momentum of that first call
    for epochs in (1, 2, 3):
        mlp.partial_fit(X, y)
        layers = layers_of(model := ours(epochs=epochs))
        for (w, b), *theirs in zip(layers, mlp.coefs_, mlp.intercepts_, strict=True):
            np.testing.assert_allclose(np.vstack([w, b]), np.vstack(theirs), atol=1e-9)
    assert np.abs(layers[0][0] - start[0][0]).max() > 1e-4
    np.testing.assert_array_equal(model.predict(X), mlp.predict(X))


def test_its_mean_bias_is_scikit_learns_at_three_widths():
    test, biases = fwba_jax.sample(DATA, 4000, seed=999), {}
    samples = [fwba_jax.sample(DATA, 64, seed=seed) for seed in range(32)]
    for width in (4, 16, 64):
        peer = MLPClassifier((width,), batch_size=32, alpha=0, max_iter=20, **PLAIN_SGD)
        theirs = [
            peer.set_params(random_state=seed).fit(*rows).predict(test[0]).mean() - test[1].mean()
            for seed, rows in enumerate(samples)
        ]
        biases[width] = fwba_jax.simulate(DATA, 64, rule=Network(hidden=width), seeds=256)["bias"]
        assert errors_apart(biases[width], theirs) < 3
    assert errors_apart(biases[64], -np.array(theirs)) > 3


def test_measuring_by_the_first_layers_scores_agrees_with_measuring_on_rows():
    runs = fwba_jax.simulate(DATA, 64, rule="mlp", seeds=4)
    X, y = fwba_jax.sample(DATA, 100_000, seed=999)
    by_rows = []

    def keep(train, X_train, y_train):
        by_rows.append(np.mean((model := train(X_train, y_train)).predict(X) == y))
        return model

    fwba_jax.simulate(DATA, 64, rule="mlp", mitigation=keep, seeds=4)
    np.testing.assert_allclose(sorted(runs["accuracy"]), sorted(by_rows), atol=0.01)
    assert np.ptp(by_rows) > 0.02


def test_save_at_gives_the_networks_of_fewer_epochs():
    saved = fwba_jax.simulate(DATA, 64, rule="mlp", seeds=4, save_at=[4, 40])
    for steps, epochs in ((4, 2), (40, 20)):
        own = fwba_jax.simulate(DATA, 64, rule=Network(epochs=epochs), seeds=4)
        np.testing.assert_allclose(saved[saved["step"] == steps]["bias"], own["bias"], atol=1e-3)


@pytest.mark.parametrize("mitigation", ["parity", "experts", "debiased"])
def test_a_mitigation_of_weights_changes_only_the_last_layer(mitigation):
    X, y = fwba_jax.sample(theory.synthetic(weak=256), 64)
    before, after = (
        layers_of(fwba_jax.fit(X, y, rule=Network(hidden=(16, 32), epochs=1), mitigation=each))
        for each in ("none", mitigation)
    )
    for old, new in zip(before[:-1], after[:-1], strict=True):
        np.testing.assert_array_equal(old[0], new[0])
    assert not np.array_equal(before[-1][0], after[-1][0])


def test_the_origin_causes_a_networks_bias():
    data, fixes = theory.synthetic(weak=256), ["none", "centered"]
    runs = fwba_jax.simulate(data, 128, rule=Network(hidden=8), mitigation=fixes, seeds=64)
    none, centered = (runs[runs["mitigation"] == each]["bias"] for each in fixes)
    assert none.mean() > 6 * none.sem()
    assert abs(centered.mean()) < 3 * centered.sem()


def test_it_learns_many_classes_and_what_no_line_can():
    def xor(rng, n):
        X = rng.normal(size=(n, 2))
        return X, (X.prod(axis=1) > 0).astype(int)

    rule = Network(hidden=(16, 16), optimizer=optax.adam)
    assert fwba_jax.simulate(Sampler(xor), 256, rule=rule, seeds=2)["accuracy"].min() > 0.9
    three = theory.Mixture(shares=[1 / 3] * 3, counts=[1] * 3, means=4 * np.eye(3), variances=1)
    assert fwba_jax.simulate(three, 256, rule=rule, seeds=2)["accuracy"].min() > 0.97


def test_a_network_that_diverges_is_a_failed_run():
    runs = fwba_jax.simulate(DATA, 64, rule=Network(learning_rate=1e9), seeds=2)
    assert runs["failed"].all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden": ()}, "needs a hidden layer"),
        ({"hidden": (0,)}, "units"),
        ({"activation": "rely"}, "relu"),
        ({"epochs": 0}, "epochs"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Network(**settings)


def test_it_survives_a_sample_of_one_class():
    X, _ = fwba_jax.sample(DATA, 64)
    assert fwba_jax.fit(np.stack([X]), np.ones((1, 64)), rule="mlp")[0].predict(X).all()


def test_networks_of_several_widths_are_measured_as_each_is_alone():
    rules = [Network(hidden=width, epochs=1) for width in (8, 256)]
    together = fwba_jax.simulate(DATA, 128, rule=rules, seeds=1)["bias"]
    alone = [fwba_jax.simulate(DATA, 128, rule=rule, seeds=1)["bias"][0] for rule in rules]
    np.testing.assert_allclose(together, alone)

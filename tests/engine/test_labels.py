from dataclasses import dataclass
from functools import partial

import optax
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import theory
from fwba_jax._inputs.names import labels_of, labels_or_positions
from fwba_jax.distributions import Sampler
from fwba_jax.mitigations import MITIGATIONS, Mitigation
from fwba_jax.rules import Descent


@dataclass(frozen=True)
class Stretch(Mitigation):
    factor: float
    same: int = 0

    def apply(self, task):
        return task.baseline()


def shifted(by):
    def draw(rng, n):
        return rng.normal(by, size=(n, 2)), rng.random(n) < 0.5

    return draw


def falling(first):
    return Descent(learning_rate=optax.linear_schedule(first, 0, 10))


def scaled(C):
    return make_pipeline(StandardScaler(with_std=False), LogisticRegression(C=C, max_iter=1000))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["none", Stretch(8)], ["none", "Stretch"]),
        ([Stretch(2), Stretch(8)], ["Stretch(factor=2)", "Stretch(factor=8)"]),
        ([Stretch(2), Stretch(2)], ["Stretch", "Stretch (2)"]),
        ([Sampler(shifted(0.5)), Sampler(shifted(1))], ["draw(by=0.5)", "draw(by=1)"]),
        ([falling(1), falling(2)], ["Descent(init_value=1)", "Descent(init_value=2)"]),
        ([scaled(1), scaled(2)], ["Pipeline(C=1)", "Pipeline(C=2)"]),
        ([lambda t, k=k: k / t for k in (1, 2)], ["<lambda>(k=1)", "<lambda>(k=2)"]),
        ([partial(shifted, by=1), partial(shifted, by=2)], ["shifted(by=1)", "shifted(by=2)"]),
        ([MITIGATIONS["l1"]] * 2, ["l1", "l1 (2)"]),
    ],
)
def test_values_are_labelled_by_what_sets_them_apart(values, expected):
    assert labels_of(values) == expected


def test_our_own_values_keep_their_positions():
    values = ["sgd", Descent(epochs=2), theory.synthetic(), LogisticRegression(C=2)]
    values += [Descent(optimizer=optax.rmsprop), Sampler(shifted(1))]
    named = ["LogisticRegression(C=2)", "Descent(optimizer=rmsprop)", "draw"]
    assert labels_or_positions(values) == ["sgd", 1, 2, *named]

"""What must stay as it is for saved runs to be reused, however the engine's code changes."""

from collections import namedtuple
from dataclasses import fields, is_dataclass
from types import FunctionType

import numpy as np
import pytest

import theory
from fwba_jax import Cell, plan
from fwba_jax._jax import random
from fwba_jax.distributions import Correlated, LabelNoise, Poisson, Rectified, Resampled, Sampler
from fwba_jax.mitigations import MITIGATIONS
from fwba_jax.rules import RULES
from tests.helpers import PenalizedIntercept

NORMALS = theory.synthetic(weak=2)
# The names that saved runs are found by, each with its class's fields. Names may be added.
SAVED = {
    "Gaussian": "data rows double",
    "Factored": "inner correlation factors",
    "Covarying": "data covariance",
    "Clipped": "inner",
    "Flipped": "inner flips",
    "Counted": "poisson groups share",
    "Pool": "X y units share groups",
    "Sampled": "sampler",
    "Sampler": "draw test_rows labels groups",
    "Descent": "loss learning_rate penalty alpha optimizer epochs batch_size averaged "
    "isotropic_optimizer intercept_rate multiclass",
    "Ridge": "lam lam_b",
    "SVM": "lam",
    "_Estimator": "estimator",
    "L1": "strengths",
    "Function": "function",
    **dict.fromkeys(["NaiveBayes", "Unmitigated", "Parity", "Experts", "Centered"], ""),
    **dict.fromkeys(["Debiased", "DebiasedByGroup", "StandardizedLbfgs"], ""),
    **dict.fromkeys(["logistic", "hinge", "squared_hinge", "modified_huber", "perceptron"], ""),
    **dict.fromkeys(["_sklearn_steps", "_slowly_falling_steps", "_momentum"], ""),
}


def draw(rng, n):
    return rng.normal(size=(n, 2)), rng.random(n) < 0.5


def names_in(value):
    """The classes and functions of ours that a value is built from, each with its fields."""
    kind = value if isinstance(value, FunctionType) else type(value)
    if not kind.__module__.startswith("fwba_jax"):
        return {}
    own = [field.name for field in fields(value) if field.compare] if is_dataclass(value) else []
    inner = (item for name in own for item in names_in(getattr(value, name)).items())
    return {kind.__qualname__: " ".join(own), **dict(inner)}


def test_the_names_and_fields_that_identify_saved_runs_stay():
    distributions = [
        LabelNoise(Rectified(Correlated(NORMALS, 0.5)), 0.1),
        Correlated(NORMALS, covariance=np.eye(4)),
        Poisson([(2, 1, 2)]),
        Resampled(np.eye(40), np.arange(40) % 2),
        Sampler(draw),
    ]
    cells = [Cell(distribution, 9) for distribution in distributions]
    cells += [Cell(NORMALS, 9, rule) for rule in [*RULES, PenalizedIntercept()]]
    cells += [Cell(NORMALS, 9, "sgd", mitigation) for mitigation in [*MITIGATIONS, draw]]
    found = {}
    for family in plan(dict(enumerate(cells))):
        for index in family.cells:
            for part in family.made_by(index):
                found |= names_in(part)
    assert {name: found.get(name) for name in SAVED} == SAVED


def test_a_new_key_changes_no_old_stream(monkeypatch):
    def streams():
        first = random.run_keys(3, range(20))
        return first, random.run_keys(3, [2]), random.spawned_keys(first.test[0], 9)

    before = streams()
    monkeypatch.setattr(random, "Keys", namedtuple("Keys", [*random.Keys._fields, "new"]))
    for old, new in zip(before, streams(), strict=True):
        np.testing.assert_array_equal(new[:-1], old)
        assert len(np.unique(new)) == np.size(new)


@pytest.mark.parametrize(
    ("rule", "mitigation", "narrowest"),
    [
        ("sgd", "none", 396),
        ("sgd", "centered", 89),
        ("sgd-one-pass", "none", 519),
        ("sgd-averaged", "none", 117),
        ("gd", "none", 68),
        ("lbfgs", "none", 68),
        ("svm", "centered", 68),
    ],
)
def test_the_same_cells_are_reduced(rule, mitigation, narrowest):
    """A reduced cell has other random numbers, so a change in a cost would lose saved runs."""
    counts = np.geomspace(40, 2000, 30).astype(int).tolist()
    cells = {weak: Cell(theory.synthetic(weak=weak), 30, rule, mitigation) for weak in counts}
    reduced = {weak for family in plan(cells) if family.reduced for weak in family.cells}
    assert min(reduced) == narrowest

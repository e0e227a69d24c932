"""What must stay as it is for saved runs to be reused, however the engine's code changes."""

from collections import namedtuple
from dataclasses import fields, is_dataclass
from types import FunctionType

import numpy as np

import theory
from fwba_jax import Cell, plan
from fwba_jax._jax import keys
from fwba_jax._simulation import plan as planning
from fwba_jax._training import trainers
from fwba_jax.distributions import Correlated, LabelNoise, Poisson, Rectified, Resampled, Sampler
from fwba_jax.mitigations import MITIGATIONS
from fwba_jax.rules import RULES
from sims._runner.identity import identify
from tests.helpers import PenalizedIntercept

NORMALS = theory.synthetic(weak=2)


def own_function(*arguments):
    return arguments


def parts_of_cells():
    distributions = [
        LabelNoise(Rectified(Correlated(NORMALS, 0.5)), 0.1),
        Correlated(NORMALS, covariance=np.eye(4)),
        Poisson([(2, 1, 2)]),
        Resampled(np.eye(40), np.arange(40) % 2),
        Sampler(own_function),
    ]
    own = Cell(NORMALS, 9, PenalizedIntercept(), own_function)
    sources = [distribution._source for distribution in distributions]
    return [*sources, *RULES.values(), *MITIGATIONS.values(), own.rule, own.mitigation]


def private_names(value):
    """The private classes and functions of ours that a value is built from."""
    named = value if isinstance(value, FunctionType) else type(value)
    module, name = named.__module__, named.__name__
    private = name[0] == "_" or ("._" in module and name != "Sampler")
    inner = [getattr(value, field.name) for field in fields(value)] if is_dataclass(value) else []
    found = {named} if private and module.startswith("fwba_jax") else set()
    return found.union(*map(private_names, inner))


def test_renaming_a_private_class_or_function_changes_no_digest():
    def digests():
        return [identify(part).digest for part in parts_of_cells()]

    before, private = digests(), set().union(*map(private_names, parts_of_cells()))
    assert len(private) >= 20
    for each in private:
        each.__qualname__ += "_renamed"
    try:
        assert digests() == before
    finally:
        for each in private:
            each.__qualname__ = each.__name__
    assert len({vars(each)["_saved_as"] for each in private}) == len(private)


def test_a_new_key_changes_no_old_stream(monkeypatch):
    def streams():
        first = keys.run_keys(3, range(20))
        return first, keys.run_keys(3, [2]), keys.spawned_keys(first.test[0], 9)

    before = streams()
    monkeypatch.setattr(keys, "Keys", namedtuple("Keys", [*keys.Keys._fields, "new"]))
    for old, new in zip(before, streams(), strict=True):
        np.testing.assert_array_equal(new[:-1], old)
        assert len(np.unique(new)) == np.size(new)


def test_retuning_the_costs_changes_the_batches_and_not_what_is_reduced(monkeypatch):
    def planned():
        grid = [theory.synthetic(weak=weak) for weak in (40, 70, 90, 130, 200, 400, 10**5)]
        methods = [("sgd", "none"), ("sgd", "centered"), ("lbfgs", "none")]
        families = [
            family
            for method in methods
            for family in plan({i: Cell(data, 30, *method) for i, data in enumerate(grid)})
        ]
        made_by = [family.made_by(cell) for family in families for cell in family.cells]
        assert {family.reduced for family in families} == {False, True}
        return made_by, [family.chunk for family in families]

    made_by, chunks = planned()
    monkeypatch.setattr(planning, "_DRAW", 500)
    monkeypatch.setattr(type(MITIGATIONS["centered"]), "fits", 0.01)
    for trainer in (trainers.Lockstep, trainers.Solver):
        monkeypatch.setattr(trainer, "cost", lambda self, nested: 0.01 if nested else 900)
    assert planned()[0] == made_by
    assert planned()[1] != chunks

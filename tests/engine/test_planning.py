"""The work of planning grows no faster than the number of cells."""

import sys

import numpy as np
import pytest

import theory
from fwba_jax import Cell, plan
from fwba_jax.distributions import LabelNoise, _gaussian


def classes(count):
    means = np.random.default_rng(0).normal(size=(count, 4))
    return theory.Mixture(np.full(count, 1 / count), [8] * 4, means, 1)


def groups(count):
    components = classes(count)
    named = {"labels": np.arange(count) % 2, "groups": np.arange(count) // 2}
    return theory.Mixture(components.shares, [8] * 4, components.means, 1, **named)


def split_and_plan(distribution):
    return plan(dict(enumerate(Cell(distribution, 100).split("group"))))


def calls_of(work, *arguments):
    """How many functions `work` calls, built-in ones included."""
    events = []
    sys.setprofile(lambda frame, event, value: events.append(event))
    try:
        work(*arguments)
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")


@pytest.mark.parametrize("make", [classes, groups, lambda count: LabelNoise(groups(count), 0.1)])
def test_ten_times_the_components_take_at_most_fifteen_times_the_calls(make):
    few, many = (calls_of(split_and_plan, make(count)) for count in (20, 200))
    assert 3 * few < many < 15 * few


def test_a_mixture_is_checked_once_even_if_it_is_refused(monkeypatch):
    checks, check = [], _gaussian._is_resolved
    monkeypatch.setattr(_gaussian, "_is_resolved", lambda *given: checks.append(1) or check(*given))
    with pytest.raises(ValueError, match="up to 200 classes"):
        split_and_plan(classes(201))
    assert len(checks) == 1


def test_equal_mixtures_keep_their_own_labels():
    mixtures = [
        theory.Mixture([0.5, 0.5], [1], [[0], [1]], 1, labels=own) for own in ([0, 1], [0.0, 1.0])
    ]
    cells = [Cell(mixture, 10) for mixture in mixtures]
    assert [type(cell.labels[0]) for cell in cells] == [int, float]

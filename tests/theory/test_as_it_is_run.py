"""Theory takes a rule's optimizer, loss and schedule as the engine does, or refuses them."""

from dataclasses import replace

import jax
import numpy as np
import optax
import pytest

import theory
from fwba_jax import fit, losses, sample, simulate
from fwba_jax.rules import RULES, Descent
from theory import Mixture, synthetic

DATA = synthetic(weak=64)
BATCHES = Descent(learning_rate=0.01, batch_size=25, epochs=20)


def by_size(rate):
    scale = optax.stateless_with_tree_map(lambda gradient, _: gradient / gradient.size)
    return optax.chain(scale, optax.sgd(rate))


def clipped_late(rate):
    return optax.MultiSteps(optax.chain(optax.clip_by_global_norm(1), optax.sgd(rate)), 70)


@pytest.mark.parametrize(
    "optimizer", [optax.contrib.prodigy, optax.contrib.dadapt_adamw, by_size, clipped_late]
)
def test_an_optimizer_that_couples_the_weights_only_as_it_is_run_is_refused(optimizer):
    with pytest.raises(theory.NoPrediction, match="each weight alone"):
        replace(BATCHES, optimizer=optimizer, learning_rate=1.0).predict(DATA, 100)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lbfgs,
        optax.rprop,
        lambda rate: optax.polyak_sgd(scaling=rate),
        lambda rate: optax.lookahead(optax.sgd(rate), 5, 0.5),
    ],
)
def test_an_optimizer_that_needs_more_than_gradients_gets_one_message(optimizer):
    rule = replace(BATCHES, optimizer=optimizer)
    with pytest.raises(theory.NoPrediction, match="cannot run this optimizer"):
        rule.predict(DATA, 100)
    with pytest.raises(ValueError, match="optimizer must take a schedule"):
        simulate(DATA, 100, rule=rule, seeds=2)


def test_a_loss_is_differentiated_as_in_the_engine():
    def focal(margin):
        return jax.lax.stop_gradient(jax.nn.sigmoid(-margin) ** 2) * losses.logistic(margin)

    def whole(margin):
        return jax.nn.sigmoid(-margin) ** 2 * losses.logistic(margin)

    stopped = replace(BATCHES, loss=focal, learning_rate=0.003)
    runs = simulate(DATA, 100, rule=stopped, seeds=512).bias
    biases = [rule.predict(DATA, 100).bias for rule in (stopped, replace(stopped, loss=whole))]
    assert abs(biases[0] - runs.mean()) < 0.003 + 3 * runs.sem() < abs(biases[1] - runs.mean())


def test_a_class_that_one_pass_may_never_see_is_refused():
    """A model never predicts a class that its rows lack, and two in three runs lack this one."""
    rare = Mixture([0.49, 0.49, 0.02], [30] * 3, np.eye(3), 10)
    with pytest.raises(theory.NoPrediction, match="rows of each class"):
        RULES["sgd-one-pass"].predict(rare, 20)


@pytest.mark.parametrize(
    "schedule",
    [
        optax.cosine_onecycle_schedule(80, 0.03),
        optax.piecewise_interpolate_schedule("linear", 0.01, {20: 3.0, 60: 0.1}),
    ],
)
def test_a_schedule_may_take_one_step_number_at_a_time(schedule):
    rates = np.array([schedule(step) for step in range(80)])
    rule = replace(BATCHES, learning_rate=schedule)
    listed = replace(rule, learning_rate=lambda steps: rates[steps.clip(max=79)])
    X, y = sample(DATA, 100)
    np.testing.assert_allclose(*(fit(X, y, rule=r).coef for r in (rule, listed)), atol=1e-5)
    assert rule.predict(DATA, 100) == pytest.approx(listed.predict(DATA, 100), abs=1e-4)


def test_theory_alone_takes_such_a_schedule_too():
    def predicted(schedule):
        return theory.predict_sgd(DATA, 100, learning_rate=schedule, epochs=1).bias

    assert predicted(lambda t: 0.01 if t < 50 else 0.001) == pytest.approx(
        predicted(lambda t: np.where(t < 50, 0.01, 0.001))
    )


def test_wide_groups_whose_few_rows_decide_the_bias_are_refused():
    """The equations are over two points off here."""
    data = Mixture(
        shares=[0.21, 0.3, 0.22, 0.27],
        counts=[4108, 3384, 5222],
        means=[[0.98, 0.85, 1.04], [0.33, 0.67, 0.29], [0.99, 0.81, 1.18], [0.35, 0.63, 0.44]],
        variances=[[14.5, 9.6, 7.3], [18.6, 12.4, 6.6], [18, 11, 5.3], [17.6, 11.8, 5.4]],
        labels=[0, 1, 0, 1],
        groups=[0, 0, 1, 1],
    )
    with pytest.raises(theory.NoPrediction, match="very few rows decide"):
        Descent(learning_rate=0.0002).predict(data, 64)

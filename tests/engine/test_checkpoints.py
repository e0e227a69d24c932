from dataclasses import replace

import numpy as np
import pytest

import theory
from fwba_jax import simulate
from fwba_jax.distributions import Sampler
from fwba_jax.rules import RULES, Descent

GRID = [theory.synthetic(weak=weak) for weak in (4, 22)]
GENTLE = Descent(learning_rate=0.01, epochs=3)


def counts(rng, n):
    y = rng.random(n) < 0.5
    return rng.poisson(1 + y[:, None], (n, 24)), y


@pytest.mark.parametrize(
    ("rule", "data", "per_epoch"),
    [
        (GENTLE, GRID, 40),
        pytest.param(GENTLE, theory.synthetic(weak=10**5), 40, marks=pytest.mark.slow),
        (GENTLE, Sampler(counts, test_rows=500), 40),
        (replace(GENTLE, averaged=True), GRID[1], 40),
        (replace(RULES["adam"], batch_size=8, epochs=3), GRID[1], 5),
    ],
)
def test_a_checkpoint_equals_a_shorter_run(rule, data, per_epoch):
    steps = [3 * per_epoch, per_epoch + 1, per_epoch, 0]
    along = simulate(data, 40, rule=rule, seeds=3, save_at=steps)
    for epochs in (1, 3):
        shorter = simulate(data, 40, rule=replace(rule, epochs=epochs), seeds=3)
        saved = along[along.step == epochs * per_epoch]
        np.testing.assert_allclose(
            saved[["bias", "accuracy"]], shorter[["bias", "accuracy"]], atol=1e-5
        )
    assert set(along) - set(shorter) == {"step"}
    assert along[along.step == 0].bias.tolist() == pytest.approx([-0.5] * len(shorter), abs=0.1)
    assert along.groupby("step").bias.sum().nunique() >= 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"save_at": [151]}, "from 0 to 150"),
        ({"save_at": [1.5]}, "whole number"),
        ({"save_at": [None, 1]}, "whole number"),
        ({"save_at": []}, "empty"),
        ({"save_at": [1], "rule": "lbfgs"}, "gradient rule"),
        ({"save_at": [1], "mitigation": "debiased"}, "no mitigation"),
    ],
)
def test_what_has_no_such_step_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        simulate(GRID, 30, **arguments)

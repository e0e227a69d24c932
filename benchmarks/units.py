"""Are unbiased models flagged when rows repeat within units? python -m benchmarks.units [SEED].

Each design audits 200 unbiased models with and without `units`, and 200 that have a bias of 15
points. A unit's rows share its class, and all or a part of its score's noise.
"""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fwba_jax import audit_predictions

MODELS = 200


class Design(NamedTuple):
    units: int
    unequal: float  # the spread of the logarithm of a unit's size
    shared: float  # the part of the noise's variance that a unit's rows share
    prior: float = 0.5
    groups: int = 1


DESIGNS = [
    *(Design(40, 0, 1), Design(40, 0, 0.5), Design(200, 1, 0.8), Design(40, 1.5, 1)),
    *(Design(6, 0, 1), Design(10, 1, 0.7), Design(15, 2, 0.5), Design(60, 1, 0.7, groups=4)),
    *(Design(40, 0, 0.5, 0.15), Design(100, 1, 0.9, 0.05), Design(12, 1, 0.3, 0.2)),
]


def draw(design: Design, bias: float, rng: np.random.Generator) -> dict[str, np.ndarray | None]:
    """The arguments of an audit. Without `bias`, both kinds of error are equally common."""
    count, prior = design.units, design.prior
    while not 0 < (has := rng.random(count) < prior).sum() < count:
        pass
    sizes = np.ceil(20 * rng.lognormal(0, design.unequal, count)).astype(int)
    units = np.repeat(np.arange(count), sizes)
    noise = np.sqrt(design.shared) * rng.standard_normal(count)[units]
    noise += np.sqrt(1 - design.shared) * rng.standard_normal(len(units))
    y, missed = has[units], 0.25 * prior
    wrong = noise < ndtri(np.where(y, missed / prior, (missed + bias) / (1 - prior)))
    groups = rng.integers(design.groups, size=count)[units] if design.groups > 1 else None
    return {"y_true": y, "y_pred": y ^ wrong, "units": units, "groups": groups}


def flagged(
    design: Design, bias: float, with_units: bool, seed: int, models: int = MODELS
) -> float:
    """The share of models in which the audit finds a bias."""
    rng, ignored = np.random.default_rng(seed), {} if with_units else {"units": None}
    found = (audit_predictions(**draw(design, bias, rng) | ignored) for _ in range(models))  # type: ignore[arg-type]
    return sum(bool(audit.significant) for audit in found) / models


def main(seed: str = "0") -> None:
    trials = {"unbiased, by row": (0, False), "unbiased": (0, True), "biased": (0.15, True)}
    table = pd.DataFrame(DESIGNS)
    for name, (bias, with_units) in trials.items():
        table[f"{name}, %"] = [100 * flagged(d, bias, with_units, int(seed)) for d in DESIGNS]
    print(table.to_string(index=False))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Does the audit name a cause that was planted? python -m benchmarks.causes [CASES [SEED]].

Each case has a random model, number of classes, size and strength, and is kept if its bias on fresh
rows is 5 points or more. The audit gets the model and its training rows. Its advice is then judged
on 20,000 fresh rows.
"""

import sys
import warnings
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from benchmarks._planted import CAUSES, Planted, plant
from fwba_jax import Audit, audit
from fwba_jax._audit.user_model import UnwrappedModel
from fwba_jax.estimators import DebiasedClassifier
from fwba_jax.metrics import total_variation

_NOT_REFITTED = "none", "match-groups"  # the fresh rows have no groups


def record(model: Any, X: np.ndarray, y: np.ndarray) -> tuple[float, float, float]:
    """The largest bias of a class, the total variation, and the accuracy."""
    said = model.predict(X)
    gaps = np.abs(np.bincount(said, minlength=y.max() + 1) - np.bincount(y)) / len(y)
    return gaps.max(), float(total_variation(gaps)), np.mean(said == y)


def after_fix(name: str, case: Planted, found: Audit) -> tuple[float, float, float]:
    """The `record` on fresh rows of a fix, made as a user would on the audit's advice."""
    inner = UnwrappedModel.of(case.model)
    train, held_out, fresh = ((inner.features(X), y) for X, y in case[3:6])
    if name == "match-prior":
        return record(DebiasedClassifier(FrozenEstimator(inner.classifier)).fit(*held_out), *fresh)
    aim = dict(enumerate(found.target_prior)) if found.target_prior else None
    return record(inner.fixes(aim)[name](*train), *fresh)


def one_case(cause: str, seed: int, number: int) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    rng = np.random.default_rng([seed, list(CAUSES).index(cause), number])
    while True:
        case = plant(cause, rng)
        largest, before, accuracy = record(case.fitted(), *case.fresh)
        if cause == "miscalibration":  # it is the cause only if a calibrated model has far less
            calibrated = LogisticRegression().fit(*case.train)
            largest *= record(calibrated, *case.fresh)[1] < before / 3
        if largest < 0.003 if cause == "none" else largest >= 0.05:
            break
    groups = None
    if cause == "none":
        # Only the fresh rows are known to have no bias, so the audited ones are drawn from them.
        rows = rng.integers(len(case.fresh[1]), size=len(case.held_out[1]))
        case = case._replace(held_out=(case.fresh[0][rows], case.fresh[1][rows]))
        groups = rng.integers(rng.integers(2, 9), size=len(rows))
    found = audit(case.model, *case.held_out, train=case.train, groups=groups)
    unaided = audit(case.model, *case.held_out)

    tried = [str(found.recommendation)] * (found.recommendation is not None)
    if found.recommendation == "none" and cause != "none":
        tried = [*UnwrappedModel.of(case.model).fixes(), "match-prior"]
    outcomes = [after_fix(name, case, found) for name in tried if name not in _NOT_REFITTED]
    passive = found.recommendation == "none"
    return {
        **{"planted": cause, "number": number, "model": case.kind, "classes": case.classes},
        **{"named": found.cause or "none", "without train": unaided.cause or "none"},
        "advice": found.recommendation or "open",
        "missed": passive
        and any(tv <= before / 2 and a >= accuracy + 0.02 for _, tv, a in outcomes),
        "harmed": not passive and any(a < accuracy - 0.01 for *_, a in outcomes),
    }


def main(cases: str = "30", seed: str = "7") -> None:
    numbers = range(int(cases))
    table = pd.DataFrame(
        Parallel(-1)(delayed(one_case)(cause, int(seed), n) for cause in CAUSES for n in numbers)
    )
    planted, clean = table[table["planted"] != "none"], table[table["planted"] == "none"]
    for column in ("named", "without train"):
        print(pd.crosstab(table["planted"], table[column]).to_string(), end="\n\n")
        right = planted[column] == planted["planted"].map(CAUSES)
        wrong = ~right & ~planted[column].isin(["none", "unexplained"])
        print(f"{column}: {right.mean():.1%} right, {wrong.mean():.1%} wrong, of {len(planted)}.\n")
    print(pd.crosstab(table["planted"], table["advice"]).to_string(), end="\n\n")
    print(
        table[
            (table["named"] != table["planted"].map(CAUSES)) | table["missed"] | table["harmed"]
        ].to_string()
    )
    fixes = ~table["advice"].isin(["none", "open"])
    print(
        f"With no bias, {(clean['named'] != 'none').sum()} of {len(clean)} are flagged. "
        f"'Change nothing' misses a fix {table['missed'].sum()} times. "
        f"Of {fixes.sum()} recommended fixes, {table['harmed'].sum()} lose a point."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])

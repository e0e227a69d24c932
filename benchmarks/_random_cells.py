"""Random cells on which to check the theory, and the comparison of one with its simulation.

Compiling takes most of a small simulation's time. So cells come in families, which share whatever
shapes the compiled program, and each member draws its own means, variances, shares and step.
"""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import optax
import pandas as pd

import fwba_jax
import theory
from fwba_jax import Cell, losses
from fwba_jax.distributions import Correlated
from fwba_jax.rules import RULES, Descent, Ridge

# The last three played no part in setting the theory's limits.
OPTIMIZERS = {
    "plain": None,
    "momentum": RULES["momentum"].optimizer,  # type: ignore[attr-defined]
    **{name: getattr(optax, name) for name in ("adam", "rmsprop", "adagrad", "sign_sgd")},
    **{name: getattr(optax, name) for name in ("adamax", "adabelief", "yogi")},
}
_MOST_ENTRIES = 4e6  # in one training set, where the engine cannot shrink it
NO_SPREAD = 0.1  # points, added to both spreads before taking their ratio, since many are 0
Rng = np.random.Generator


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_synthetic(rng: Rng, weak: int, *, unequal: bool, far: bool = False) -> theory.Gaussians:
    return theory.synthetic(
        weak=weak,
        weak_variance=log_uniform(rng, 3, 40),
        weak_variance1=log_uniform(rng, 3, 40) if unequal else None,
        prior=rng.uniform(0.25, 0.8),
        origin=rng.choice([-1, 1]) * rng.uniform(3, 15) if far else rng.uniform(-0.2, 2.2),
    )


def random_mixture(rng: Rng, classes: int, groups: int, features: int) -> theory.Mixture:
    """Half are like the paper's data, with a block for each class; half have any means."""
    labels, members = np.tile(np.arange(classes), groups), np.repeat(np.arange(groups), classes)
    blocks = classes + groups - 1
    counts = 1 + rng.multinomial(features - blocks, rng.dirichlet(np.full(blocks, 2)))
    if rng.random() < 0.5:
        means = np.hstack([np.eye(classes)[labels], np.eye(groups)[members, 1:]])
    else:
        means = rng.random((classes, blocks))[labels] + 0.3 * rng.random((groups, blocks))[members]
    variances = np.exp(rng.uniform(np.log(3), np.log(20), blocks))
    variances = variances * np.exp(rng.uniform(0.1, 0.6) * rng.uniform(-1, 1, means.shape))
    shares = rng.dirichlet(np.full(len(labels), 6))
    mixture = theory.Mixture(shares, counts, means, variances, labels=labels, groups=members)
    return mixture.shifted(rng.choice([0, rng.uniform(0, 1.5)]))


def random_batches(rng: Rng, n: int, name: str, most_steps: int) -> Descent:
    """A rule with batches from 2 rows to all, and from 10 to about `most_steps` steps."""
    size = n if rng.random() < 0.15 else round(log_uniform(rng, max(2, n / most_steps + 1), n))
    return Descent(
        optimizer=OPTIMIZERS[name],
        isotropic_optimizer=name == "momentum",
        batch_size=size,
        epochs=max(1, int(log_uniform(rng, 10, most_steps) // -(-n // size))),
        averaged=bool(rng.random() < 0.15),
    )


def with_random_step(rng: Rng, rule: Descent) -> Descent:
    """A constant step; or for half of the plain rules on one row, the paper's schedule."""
    papers = rule.batch_size == 1 and rng.random() < 0.5
    return rule if papers else replace(rule, learning_rate=log_uniform(rng, 1e-4, 0.1))


def two_classes(rng: Rng, families: int, *, batches: bool, far: bool = False) -> Iterator[Cell]:
    """Five cells of the paper's data for each family."""
    for family in range(families):
        n, name = round(log_uniform(rng, 60, 2000)), list(OPTIMIZERS)[family % len(OPTIMIZERS)]
        rule = (
            random_batches(rng, n, name, 500)
            if batches
            else Descent(epochs=int(rng.integers(1, 11)))
        )
        rule = replace(rule, loss=getattr(losses, rng.choice(["logistic", "hinge", "perceptron"])))
        widest = 1e5 if rule.commutes_with_rotations else min(1e5, _MOST_ENTRIES / n)
        weak, unequal = round(log_uniform(rng, 32, widest)), rng.random() < 1 / 3
        for _ in range(5):
            data = random_synthetic(rng, weak, unequal=unequal, far=far)
            yield Cell(data, n, with_random_step(rng, rule))


def with_l1(rng: Rng, families: int) -> Iterator[Cell]:
    """Cells of the paper's data, with an L1 penalty whose strength each cell draws."""
    for _ in range(families):
        n, weak = round(log_uniform(rng, 60, 2000)), round(log_uniform(rng, 32, 2000))
        rule = replace(random_batches(rng, n, "plain", 200), penalty="l1")
        for _ in range(5):
            own = replace(with_random_step(rng, rule), alpha=log_uniform(rng, 1e-4, 0.3))
            yield Cell(random_synthetic(rng, weak, unequal=False), n, own)


def random_correlated(rng: Rng, normals: Any, *, factors: int | None) -> Correlated:
    """Shared `factors`; or with None, a covariance whose eigenvalues fall as a power of k."""
    if factors:
        return Correlated(normals, log_uniform(rng, 0.02, 0.5), factors=factors)
    axes = np.linalg.qr(rng.standard_normal((normals.features,) * 2)).Q
    spectrum = np.arange(1, len(axes) + 1) ** -rng.uniform(0.2, 1.1)
    spectrum *= log_uniform(rng, 3, 30) / spectrum.mean()
    return Correlated(normals, covariance=axes * spectrum @ axes.T)


def correlated(rng: Rng, families: int) -> Iterator[Cell]:
    """Four cells of correlated normals for each family; one family in four has three classes."""
    for family in range(families):
        n, weak = round(log_uniform(rng, 60, 600)), round(log_uniform(rng, 64, 600))
        name, factors = ("plain", "momentum")[family // 2 % 2], int(rng.integers(1, 9))
        rule = random_batches(rng, n, name, 150) if family % 5 > 2 else Descent()
        for _ in range(4):
            normals: Any = random_synthetic(rng, weak, unequal=False)
            if family % 4 == 3:
                normals = random_mixture(rng, 3, 1, weak)
                normals = replace(normals, variances=normals.variances[0])
            data = random_correlated(rng, normals, factors=factors if family % 3 else None)
            yield Cell(data, n, with_random_step(rng, rule))


def very_wide(rng: Rng, families: int) -> Iterator[Cell]:
    """Few rows of very many features, where only the first few rows may have a gradient.

    The families take turns at averaging, at small batches, and at mixtures of four components.
    """
    for family in range(families):
        n, weak = round(log_uniform(rng, 60, 150)), round(log_uniform(rng, 1e4, 1e5))
        rule = (Descent(averaged=True), Descent(batch_size=4), Descent())[family % 3]
        for _ in range(8):
            data: Any = random_synthetic(rng, weak, unequal=False)
            data = random_mixture(rng, 2, 2, weak) if family % 3 == 2 else data
            yield Cell(data, n, with_random_step(rng, rule))


def mixtures(rng: Rng, families: int, kind: str, members: int = 5) -> Iterator[Cell]:
    """Families of mixtures, trained by "sgd", "ridge" or one of the "optimizers"."""
    for family in range(families):
        classes, groups = int(rng.choice([2, 3, 3, 4, 5, 7, 10])), int(rng.integers(1, 4))
        groups = 1 if classes > 5 else max(groups, 2) if classes == 2 else groups
        n, features = round(log_uniform(rng, 100, 2000)), round(log_uniform(rng, 30, 3000))
        rule = Descent(multiclass="softmax" if family % 2 else "ovr")
        if kind == "optimizers":
            classes, groups = (3, 1) if family % 2 else (2, 2)
            name = ("adam", "adamax", "momentum", "rmsprop")[family % 4]
            multiclass: Any = rng.choice(["ovr", "softmax"]).item()
            rule = replace(random_batches(rng, n, name, 200), multiclass=multiclass)
        for _ in range(members):
            ridge = Ridge(lam=log_uniform(rng, 0.3, 100), lam_b=float(rng.choice([0, 0, 1])))
            own = ridge if kind == "ridge" else with_random_step(rng, rule)
            yield Cell(random_mixture(rng, classes, groups, features), n, own)


def compare(cell: Cell, margin: float, work: float) -> dict[str, Any]:
    """The class and group whose predicted bias, in points, comes nearest to failing.

    `work` bounds the training rows x features x outputs x epochs of all the runs together.
    """
    started = time.process_time()
    predicted = fwba_jax.predict(cell.split("group"))
    data, rule = cell.distribution, cell.rule
    classes, features = len(cell.labels), getattr(data, "normals", data).features
    found = {"classes": classes, "n": cell.n, "features": features}
    found |= {"seconds": time.process_time() - started, "why_not": predicted["why_not"][0]}
    if found["why_not"]:
        return found
    shrunk = rule.commutes_with_rotations and (
        isinstance(data, theory.Gaussians) or features > 3000
    )
    width = min(features, 2 * cell.n) if shrunk else features
    each = cell.n * width * (1 + classes / 4) * (5 + getattr(rule, "epochs", 100))
    seeds = int(np.clip(work / each, 32, 2000))
    runs = fwba_jax.simulate(data, cell.n, rule=rule, seeds=seeds, by="group")
    bias = runs.groupby(["group", "label"])["bias"]
    gaps = 100 * np.abs(predicted["predicted_bias"].to_numpy() - bias.mean().to_numpy())
    errors = 100 * bias.sem().to_numpy()
    worst = np.argmax(gaps - 3 * errors)
    wrong = not gaps[worst] <= margin + 3 * errors[worst]
    spreads = (100 * predicted["predicted_bias_sd"].to_numpy() + NO_SPREAD) / (
        100 * bias.std().to_numpy() + NO_SPREAD
    )
    found["spread"] = spreads[np.argmax(np.abs(spreads - 1))]
    return found | {"runs": seeds, "gap": gaps[worst], "error": errors[worst], "wrong": wrong}


def report(name: str, cells: Iterable[Cell], margin: float, work: float) -> None:
    table = pd.DataFrame(compare(cell, margin, work) for cell in cells)
    answered = table[table["why_not"] == ""].drop(columns="why_not")
    print(f"\n{name}: {len(answered)} of {len(table)} answered.")
    if len(answered):
        print(
            f"{sum(answered['wrong'])} beyond {margin} points + 3 standard errors. Median gap "
            f"{answered['gap'].median():.2f} and error {answered['error'].median():.2f}. Largest:"
        )
        print(answered.sort_values(["wrong", "gap"]).tail(4).round(2).to_string())
        if len(spreads := answered["spread"].dropna()):
            print(
                f"{len(spreads)} have a spread, from {spreads.min():.2f} to {spreads.max():.2f} "
                f"times the simulated one; {sum(abs(spreads - 1) > 0.3)} are over 30% off."
            )
    for reason, count in table["why_not"].value_counts().drop("", errors="ignore").items():
        print(f"{count} refused: {reason}")
    print(end="", flush=True)

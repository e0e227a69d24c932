"""The ridge theory on any data: python -m benchmarks.any_data [speed] [accuracy].

`accuracy` compares it with the engine on random cells. Both parts need the public data sets.
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from math import isqrt
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfVectorizer

import fwba_jax
import theory
from benchmarks._measure import best_of, in_new_process
from benchmarks._random_cells import NO_SPREAD, Rng, log_uniform, random_correlated, random_mixture
from fwba_jax.datasets import data_folder, load
from fwba_jax.distributions import Bernoulli, Poisson, Rectified, Resampled
from fwba_jax.rules import Ridge

SEED = 20270105  # none of its cells played a part in setting the theory's limits
_MARGIN, _SPREAD_MARGIN = 1.0, 0.3
_GENERATED = ("poisson", "bernoulli", "rectified", "correlated")


class Table(NamedTuple):
    X: Any
    y: np.ndarray
    units: Any = None
    groups: Any = None


class Case(NamedTuple):
    name: str
    data: Any
    n: int
    rule: Ridge
    weights: np.ndarray | None  # of a row, by its group and class


@cache
def tables() -> dict[str, Table]:
    """Real tables, as they come: some are unscaled, sparse, wide, or have units or groups."""
    names = ("colon", "prostate", "arcene", "breast-cancer", "micromass")
    found = {name: Table(*vars(load(name)).values()) for name in names}
    rng, folder = np.random.default_rng(0), data_folder(None)
    fashion, posts, texts = load("fashion-mnist:pullover,coat"), load("pc/mac"), load("sms-spam")
    found["pullover, coat"] = Table(fashion.X[:1000], fashion.y[:1000])
    some = rng.permutation(len(posts.y))[:600]
    found["pc/mac"] = Table(posts.X[some], posts.y[some])
    words = np.argsort(-texts.X.sum(axis=0))[:400]
    found["sms-spam"] = Table(texts.X[2500:][:, words], texts.y[2500:])  # with its duplicates

    adult = pd.read_csv(folder / "adult/adult.data", header=None, skipinitialspace=True)[-4000:]
    rich, X = np.array(adult.pop(14) == ">50K"), pd.get_dummies(adult).to_numpy(float)
    found["adult"] = Table((X - X.mean(axis=0)) / X.std(axis=0), rich, groups=np.array(adult[9]))
    found["adult, unscaled"] = found["adult"]._replace(X=X)

    pixels, digit = load_digits(return_X_y=True)
    found["digits"] = Table(pixels, digit > 4)
    with np.load(folder / "cifar10/cifar10_jpeg_subset.npz") as cifar:
        pets = np.flatnonzero(np.isin(cifar["y_test"], (3, 5)))[:600]
        found["cat, dog"] = Table(
            cifar["x_test"][pets].reshape(600, -1) / 255, cifar["y_test"][pets]
        )
    questions = pd.read_csv(folder / "banking77/test.csv")[::4]
    tf_idf = sparse.csr_array(TfidfVectorizer().fit_transform(questions["text"]))
    found["banking77"] = Table(tf_idf, np.array(questions["category"].str.contains("card")))
    return found


def generated(rng: Rng, kind: str, prior: float) -> Any:
    features = int(rng.choice([12, 60, 200]))  # few shapes, so that few programs are compiled
    if kind in ("poisson", "bernoulli"):
        rates = [log_uniform(rng, 0.02, 3 if kind == "poisson" else 0.4) for _ in range(2)]
        blocks = [(features // 2, rate, rate * log_uniform(rng, 0.5, 2)) for rate in rates]
        return (Poisson if kind == "poisson" else Bernoulli)(blocks, prior)
    normals = theory.synthetic(weak=features, weak_variance=log_uniform(rng, 2, 30), prior=prior)
    normals = normals.shifted(rng.choice([0, rng.uniform(0, 2)]))
    if kind == "correlated":
        return random_correlated(rng, normals, factors=int(rng.integers(4)))
    return Rectified(random_mixture(rng, 2, 2, features) if rng.random() < 0.3 else normals)


def random_cases(rng: Rng, count: int) -> Iterator[Case]:
    """Take each table and kind of generated data in turn. A third of the cells have weights."""
    names = [*tables(), *_GENERATED, "correlated"]
    for name in np.resize(names, count).tolist():
        most = 0
        while most < 30:
            prior = rng.uniform(0.1, 0.9)
            if name in _GENERATED:
                data, most = generated(rng, name, prior), 500
                continue
            X, y, units, groups = tables()[name]
            data = Resampled(X, y, prior=prior, groups=units, sensitive_features=groups)
            rows = np.unique(y, return_counts=True)[1]
            # With units, a larger training set would touch them all.
            share = 0.75 if units is None else 0.4
            most = int((np.minimum(share * rows, rows - 5) / [1 - prior, prior]).min())
        lam = log_uniform(rng, 0.01, 100)
        rule = Ridge(lam=lam, lam_b=float(rng.choice([0, lam])))
        weights = np.exp(rng.uniform(-1, 1, (2, 2))) if rng.random() < 1 / 3 else None
        yield Case(name, data, round(log_uniform(rng, 30, most)), rule, weights)


def weighted(
    weights: np.ndarray, train: Any, X: Any, y: Any, sensitive_features: Any = None
) -> Any:
    groups = 0 if sensitive_features is None else sensitive_features
    return train(X, y, sample_weight=weights[groups, y.astype(int)])


@cache
def narrowed(name: str) -> np.ndarray:
    """A table in the span of its rows. The ridge fit predicts the same there, and is faster."""
    X = tables()[name].X
    X = X.toarray() if sparse.issparse(X) else X
    if len(X) >= X.shape[1]:
        return X
    left, sizes, _ = np.linalg.svd(X.astype(float), full_matrices=False)
    return left * sizes


def simulate(case: Case, seconds: float) -> pd.DataFrame:
    """Each run's bias and accuracy: at least 100 runs, and up to 1,000 if they are quick."""
    name, data, n, rule, weights = case
    data = data if name in _GENERATED else replace(data, X=narrowed(name))
    mitigation = "none" if weights is None else partial(weighted, weights)
    parts: list[pd.DataFrame] = []
    started = time.perf_counter()
    while not parts or (len(parts) < 10 and time.perf_counter() - started < seconds):
        options: Any = {"rule": rule, "mitigation": mitigation, "seed": len(parts)}
        parts.append(fwba_jax.simulate(data, n, seeds=100, **options))
    return 100 * pd.concat(parts)[["bias", "accuracy"]]


def compare(case: Case, seconds: float) -> dict[str, Any]:
    name, data, n, rule, weights = case
    found = {"data": name, "n": n, "lam": rule.lam, "weights": weights is not None}
    of_rows = None if weights is None else lambda y, groups: weights[groups, y]
    try:
        predicted = rule.predict(data, n, sample_weight=of_rows)
    except theory.NoPrediction as error:
        return found | {"why_not": str(error)}
    for budget in (seconds, 10 * seconds):  # a cell that looks doubtful is simulated for longer
        runs = simulate(case, budget)
        gaps, errors = 100 * np.array(predicted) - runs.mean(), runs.sem()
        # The engine measures these on fresh rows, whose noise is no part of the spread.
        counted = name in _GENERATED and name != "correlated"
        noise = counted * (100 * (100 - runs["accuracy"]) - runs["bias"] ** 2).mean()
        simulated = max(runs["bias"].var() - noise / max(20 * n, 2000 * isqrt(n)), 0) ** 0.5
        spread = (100 * predicted.spread + NO_SPREAD) / (simulated + NO_SPREAD)
        if gaps.abs().max() < _MARGIN and abs(spread - 1) < 0.2:
            break
    wrong = (gaps.abs() > _MARGIN + 3 * errors).any()
    found |= {"runs": len(runs), **gaps, "error": errors["bias"]}
    return found | {"sd": simulated, "spread": spread, "wrong": wrong}


def accuracy(flags: argparse.Namespace) -> None:
    cases = random_cases(np.random.default_rng(flags.seed), flags.cells)
    print("Predicted less simulated, in points; the spread is their ratio.")
    rows = []
    for case in cases:
        rows.append(row := compare(case, flags.seconds))
        shown = (f"{k} {v:.2f}" if isinstance(v, float) else f"{k} {v}" for k, v in row.items())
        print(", ".join(shown)[:200], flush=True)
    table = pd.DataFrame({"why_not": ""} | row for row in rows)
    answered = table[table["why_not"] == ""].drop(columns="why_not")
    sizes, spreads = answered[["bias", "accuracy"]].abs(), answered["spread"]
    print(
        f"{len(answered)} of {len(table)} answered; {sum(answered['wrong'])} beyond {_MARGIN} "
        f"point + 3 standard errors. Median gap {sizes['bias'].median():.2f} in bias and "
        f"{sizes['accuracy'].median():.2f} in accuracy; largest {sizes['bias'].max():.2f} and "
        f"{sizes['accuracy'].max():.2f}; median error {answered['error'].median():.2f}. Spreads "
        f"from {spreads.min():.2f} to {spreads.max():.2f} times the simulated ones; "
        f"{sum(abs(spreads - 1) > _SPREAD_MARGIN)} over {_SPREAD_MARGIN:.0%} off."
    )
    for reason, refused in table[table["why_not"] != ""].groupby("why_not"):
        print(f"{len(refused)} refused ({', '.join(refused['data'])}): {reason}")


def time_one(name: str, copies: int, n: int) -> None:
    """Time one prediction. Further `copies` of the rows have noise added, so that they differ."""
    data, rng = load(name), np.random.default_rng(0)
    more = (data.X + 0.1 * rng.standard_normal(data.X.shape, "f") for _ in range(copies - 1))
    pool = Resampled(np.vstack([data.X, *more]), np.tile(data.y, copies))
    seconds = best_of(1 if copies > 1 else 2, partial(Ridge().predict, pool, n))
    print(
        f"{len(pool.y):,} rows of {data.X.shape[1]:,} features ({name}), n = {n}: {seconds:.2f} s"
    )


def speed(_: argparse.Namespace) -> None:
    images = "fashion-mnist:shirt,coat"
    for size in (("colon", 1, 46), (images, 1, 100), (images, 1, 1500), (images, 10, 100)):
        usage = in_new_process("-c", f"from benchmarks.any_data import *; time_one{size}")
        print(f"{usage.output.strip()}, and {usage.gigabytes:.2f} GB at the peak.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="speed or accuracy")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--cells", type=int, default=120)
    parser.add_argument("--seconds", type=float, default=1, help="to simulate each cell for")
    flags = parser.parse_args()
    # Speed comes first, since a new process starts with its parent's peak memory.
    for part in (speed, accuracy):
        if part.__name__ in (flags.parts or [part.__name__]):
            part(flags)


if __name__ == "__main__":
    main()

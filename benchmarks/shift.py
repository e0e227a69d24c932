"""`adapt` to shifted priors, beside QuaPy's EM: python -m benchmarks.shift.

For each of 30 priors from a flat Dirichlet, the scored rows are split in half. One half fits the
correction, and 1,000 rows are drawn from the other with that prior. With no shift, the other half
is used as it is. QuaPy is not a dependency; its rows are left out unless it is installed.

Then the population moves instead: offsets fitted to all of Adult meet 1,000 rows of one part of it.
"""

import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB

from fwba_jax import Correction
from fwba_jax.datasets import MissingData
from fwba_jax.metrics import total_variation
from sims._data.tables import load_adult, load_banking, load_scores

PRIORS, ROWS, SPLITS = 30, 1000, 10
PARTS = (
    *("`marital-status` == 'Married-civ-spouse'", "`marital-status` == 'Never-married'"),
    *("`hours-per-week` >= 45", "`hours-per-week` <= 40", "sex == 'Male'", "sex == 'Female'"),
    *("age < 30", "age >= 40", "`education-num` >= 10", "`education-num` >= 13"),
    *("occupation == 'Exec-managerial'", "occupation == 'Craft-repair'", "race == 'Black'"),
    *("workclass.str.startswith('Self')", "workclass.str.endswith('gov')"),
)


def cases() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each case's name, logits and labels."""
    try:
        (table,) = load_scores()
        logits = table.drop(columns="label")
        yield "zero-shot", logits.to_numpy(), logits.columns.get_indexer(table.label)
    except MissingData as error:
        print(error)
    train, test = load_banking()
    words, (y, classes) = TfidfVectorizer().fit(train.text), pd.factorize(train.category, sort=True)
    model = MultinomialNB(alpha=0.1).fit(words.transform(train.text), y)
    logits = model.predict_log_proba(words.transform(test.text))
    yield "Banking77", logits, classes.get_indexer(test.category)
    table = load_adult()[0][:12_000]
    X = pd.get_dummies(table.drop(columns="income")).astype(float)
    X = (X - X.mean()) / X.std()
    model = LogisticRegression(solver="newton-cholesky").fit(X[:6000], table.income[:6000])
    yield "Adult", model.predict_log_proba(X[6000:]), table.income[6000:].to_numpy(int)


def quapys(old: np.ndarray, y: np.ndarray, new: np.ndarray) -> dict[str, tuple[Any, Any]]:
    """Its prior and posteriors, on raw scores and after bias-corrected temperature scaling."""
    from abstention.calibration import TempScaling
    from quapy.method.aggregative import EMQ

    prior, (old, new) = np.bincount(y) / len(y), (softmax(z, axis=1) + 1e-30 for z in (old, new))
    scale = TempScaling(bias_positions="all")(old, np.eye(len(prior))[y], posterior_supplied=True)
    return {"QuaPy EM": EMQ.EM(prior, new), "QuaPy EM, calibrated": EMQ.EM(prior, scale(new))}


def trial(logits: np.ndarray, y: np.ndarray, shifted: bool, seed: int) -> Iterator[dict[str, Any]]:
    rng, classes = np.random.default_rng(seed), logits.shape[1]
    order = np.lexsort((rng.random(len(y)), y))
    old, new = order[::2], order[1::2]
    prior = np.bincount(y[new]) / len(new)
    if shifted:
        prior, pool = rng.dirichlet(np.ones(classes)), prior
        new = rng.choice(new, ROWS, p=(prior / pool)[y[new]] / len(new))
    saved = Correction.fit(logits[old], y=y[old], kind="logits")
    adapted = saved.adapt(logits[new])
    found = {
        "none": (None, logits[new].argmax(axis=1)),
        "saved offsets": (saved.prior, saved.predict(logits[new])),
        "adapt": (adapted.prior, adapted.predict(logits[new])),
    }
    if find_spec("quapy"):
        peers = quapys(logits[old], y[old], logits[new]).items()
        found |= {name: (shares, chances.argmax(axis=1)) for name, (shares, chances) in peers}
    true = np.bincount(y[new], minlength=classes) / len(new)
    readings: Any = adapted.readings
    low, high = readings.em_interval.T
    for method, (estimate, said) in found.items():
        row = {
            "total variation": total_variation(np.bincount(said, None, classes) / len(new) - true),
            "accuracy": np.mean(said == y[new]),
            "prior's error": np.nan if estimate is None else total_variation(estimate - true),
        }
        if method == "adapt":
            row["covered"] = np.mean((low <= prior) & (prior <= high))
            row["check failed"] = not readings.is_label_shift
        yield {"method": method} | {name: 100 * value for name, value in row.items()}


def report(name: str, logits: np.ndarray, y: np.ndarray) -> None:
    for shifted in (True, False):
        rows = [row for seed in range(PRIORS) for row in trial(logits, y, shifted, seed)]
        summary = pd.DataFrame(rows).groupby("method", sort=False).agg(["mean", "sem"])
        print(f"\n{name}, {'shifted' if shifted else 'no shift'}:")
        print(summary.round(1).to_string(na_rep=""))


def subpopulations() -> Iterator[dict[str, Any]]:
    table = pd.concat(load_adult(), ignore_index=True)
    X, y = pd.get_dummies(table.drop(columns="income")), table.income.to_numpy(int)
    for split in range(SPLITS):
        order = np.random.default_rng(100 + split).permutation(len(y))
        train, old, rest = np.split(order, [16_000, 20_000])
        model = HistGradientBoostingClassifier(random_state=0).fit(X.iloc[train], y[train])
        logits = model.decision_function(X)
        saved = Correction.fit(logits[old], y=y[old], kind="logits")
        for part in PARTS:
            new = table.iloc[rest].query(part).index[:ROWS]
            adapted: Any = saved.adapt(logits[new])
            was, now = (np.mean(each.predict(logits[new]) == y[new]) for each in (saved, adapted))
            row = {
                "true": y[new].mean(),
                "EM": adapted.readings.em[1],
                "mean probability": adapted.readings.mean_probability[1],
                "check failed": not adapted.readings.is_label_shift,
                "accuracy": was,
                "gain": now - was,
            }
            yield {"part": part} | {name: 100 * value for name, value in row.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the table counts those that matter
    for case in cases():
        report(*case)
    parts = pd.DataFrame(subpopulations()).groupby("part", sort=False)
    print("\nThe share of high incomes, and what adapt gains on the saved offsets:")
    gains = parts.gain.agg(["sem", "min"]).add_prefix("gain's ")
    print(parts.mean().join(gains).round(1).to_string())

"""Offsets for each group on Adult, beside fairlearn's thresholds: python -m benchmarks.groups.

Each split trains on 40% of the rows, without sex or race, fits the corrections on 30%, and measures
on the rest. fairlearn is not a dependency; its rows are left out unless it is installed.
"""

import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from fwba_jax import Correction
from sims._data.tables import load_adult

SPLITS = 10
MODELS = {
    "logistic": lambda: LogisticRegression(solver="newton-cholesky"),
    "boosted trees": lambda: HistGradientBoostingClassifier(
        max_iter=40, learning_rate=0.25, early_stopping=False
    ),
}


def scored_splits() -> Iterator[tuple[str, int, pd.DataFrame, pd.DataFrame]]:
    """Each model and split, with the rows that fit the corrections and those that test them."""
    table = pd.concat(load_adult(), ignore_index=True)
    features = table.drop(
        columns=["income", "sex", "race", "fnlwgt", "native-country", "education"]
    )
    X = pd.get_dummies(features, drop_first=True).to_numpy(float)
    for split in range(SPLITS):
        order = np.random.default_rng(split).permutation(len(X))
        train, rest = np.split(order, [int(0.4 * len(X))])
        Z = (X - X[train].mean(axis=0)) / (X[train].std(axis=0) + 0.01)
        for name, make in MODELS.items():
            rows = table.loc[rest, ["income", "sex", "race", "age", "native-country"]]
            for column, target in (("score", "income"), ("male", "sex")):
                model = make().fit(Z[train], table[target].to_numpy()[train])
                rows[column] = model.predict_proba(Z[rest])[:, 1]
            yield name, split, rows[::2], rows[1::2]


def predictions(fit: pd.DataFrame, test: pd.DataFrame, by: list[str]) -> dict[str, Any]:
    common = Correction.fit(fit.score, y=fit.income)
    chances = fit.male.to_numpy() if by == ["sex"] else None
    ours = Correction.fit(fit.score, y=fit.income, groups=fit[by], group_scores=chances)
    found = {
        "none": test.score.to_numpy() > 0.5,
        "one offset": common.predict(test.score),
        "known group": ours.predict(test.score, groups=test[by]),
    }
    if ours.infers_groups:
        found["inferred group"] = ours.predict(test.score, group_scores=test.male.to_numpy())
    if by == ["sex"] and find_spec("fairlearn"):
        found |= fairlearns(fit, test)
    return found


def fairlearns(fit: pd.DataFrame, test: pd.DataFrame) -> dict[str, np.ndarray]:
    """Its thresholds aim at other goals than ours, so this shows what each goal costs the other."""
    from fairlearn.postprocessing import ThresholdOptimizer

    rising = LogisticRegression().fit(fit[["score"]], fit.income)
    found = {}
    for goal in ("demographic_parity", "true_positive_rate_parity"):
        peer = ThresholdOptimizer(estimator=rising, constraints=goal, prefit=True)
        peer.fit(fit[["score"]], fit.income, sensitive_features=fit.sex)
        said = peer.predict(test[["score"]], sensitive_features=test.sex, random_state=0)
        found[f"fairlearn {goal}"] = said.astype(bool)
    return found


def measured(splits: Any) -> pd.DataFrame:
    """A row for each model, split, grouping, method and group, in percent."""
    parts = []
    for model, split, fit, test in splits:
        for by in (["sex"], ["sex", "race"], ["sex", "native-country"]):
            for method, said in predictions(fit, test, by).items():
                rows = pd.DataFrame(
                    {"bias": 1.0 * said - test.income, "rate": said, "recall": said}, test.index
                ).astype(float)
                rows["recall"] = rows.recall.where(test.income)
                groups = rows.groupby([test[column] for column in by])
                part = (100 * groups.mean()).assign(
                    rows=groups.size(), accuracy=100 * np.mean(said == test.income)
                )
                part["group"] = part.index.map(str)
                parts.append(part.assign(model=model, split=split, by=", ".join(by), method=method))
    return pd.concat(parts, ignore_index=True)


def report(results: pd.DataFrame) -> None:
    keys = ["by", "model", "method"]
    named = results[results.by != "sex, native-country"]
    groups = named.groupby([*keys, "group"], sort=False).bias.agg(["mean", "sem"])
    groups = groups[named.groupby([*keys, "group"], sort=False).rows.mean() >= 500]
    worst = groups.loc[groups["mean"].abs().groupby(keys, sort=False).idxmax()].droplevel("group")
    runs = named.groupby([*keys, "split"], sort=False).agg(
        accuracy=("accuracy", "first"), rate_gap=("rate", np.ptp), recall_gap=("recall", np.ptp)
    )
    summary = runs.groupby(keys, sort=False).agg(["mean", "sem"])
    summary[[("worst bias", "mean"), ("worst bias", "sem")]] = worst
    print("The worst bias is of the groups with 500 test rows or more.")
    print(summary.round(2).to_string())
    small = results[results.rows.between(3, 30)].assign(size=lambda rows: rows.bias.abs())
    print("\nMean absolute bias of the groups with 3 to 30 test rows:")
    means = small.groupby([*keys, "split"])["size"].mean()
    print(means.groupby(keys).agg(["mean", "sem"]).round(2).to_string())


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*not seen in fitting")
    report(measured(scored_splits()))

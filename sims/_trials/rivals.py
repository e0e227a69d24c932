"""One trial of each way to correct a model's predicted shares, on each kind of model.

A trial gives the test rows' classes, and for each method a function that predicts them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from fwba_jax import match_prior

_LEAST_KEPT, _FEWEST_ROWS = 0.03, 4


class Trial(NamedTuple):
    truth: np.ndarray
    methods: dict[str, Callable[[], np.ndarray]]


def from_scores(
    logits: np.ndarray, unlabeled: np.ndarray, trained_on: np.ndarray | None, target: np.ndarray
) -> dict[str, Callable[[], np.ndarray]]:
    """The methods that need no labels but those of training. `unlabeled` are other rows' logits."""

    def offset_by(offsets: Callable[[], Any]) -> Callable[[], np.ndarray]:
        return lambda: (logits + offsets()).argmax(axis=1)

    def logit_adjustment() -> np.ndarray:
        assert trained_on is not None
        return np.log(target / np.bincount(trained_on))

    return {
        "none": offset_by(lambda: 0),
        "logit-adjustment": offset_by(logit_adjustment),
        "batch-calibration": offset_by(
            lambda: np.log(target) - log_softmax(unlabeled, axis=1).mean(axis=0)
        ),
        "match-prior": offset_by(lambda: match_prior(unlabeled, prior=target)),
    }


def halves(count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The rows that a method may look at, and those that it is measured on."""
    return np.array_split(rng.permutation(count), 2)


def banking(kind: str, train: pd.DataFrame, test: pd.DataFrame, rng: np.random.Generator) -> Trial:
    """The classes keep from all to 3% of their rows, in a random order. The test's are equal."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.naive_bayes import MultinomialNB

    y, classes = pd.factorize(train["category"], sort=True)
    kept = rng.permutation(np.geomspace(1, _LEAST_KEPT, len(classes)))
    rows = np.concatenate(
        [
            rng.permutation(own := np.flatnonzero(y == code))[
                : max(_FEWEST_ROWS, round(share * len(own)))
            ]
            for code, share in enumerate(kept)
        ]
    )
    words = TfidfVectorizer(dtype=np.float32)
    X, X_test = words.fit_transform(train["text"].iloc[rows]), words.transform(test["text"])
    model = (
        LogisticRegression(C=10, max_iter=300) if kind == "logistic" else MultinomialNB(alpha=0.1)
    )
    target = np.full(len(classes), 1 / len(classes))
    return _of_model(model, X, y[rows], X_test, classes.get_indexer(test["category"]), target, rng)


def adult(train: pd.DataFrame, test: pd.DataFrame, rng: np.random.Generator) -> Trial:
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import TunedThresholdClassifierCV

    table = pd.concat([train, test], ignore_index=True)
    y, X = table.pop("income").to_numpy(int), table
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    fit, rest = np.split(rng.permutation(len(y)), [len(train)])
    model = HistGradientBoostingClassifier(random_state=rng.integers(2**31))
    (X, X_test), target = (X.iloc[fit], X.iloc[rest]), np.bincount(y[fit]) / len(fit)

    def tuned(scoring: str) -> Callable[[Any], np.ndarray]:
        return lambda rows: (
            TunedThresholdClassifierCV(model, scoring=scoring).fit(X, y[fit]).predict(rows)
        )

    others = {"tuned-accuracy": tuned("accuracy"), "tuned-balanced": tuned("balanced_accuracy")}
    return _of_model(model, X, y[fit], X_test, y[rest], target, rng, others)


def _of_model(
    model: Any,
    X: Any,
    y: np.ndarray,
    X_test: Any,
    y_test: np.ndarray,
    target: np.ndarray,
    rng: np.random.Generator,
    others: dict[str, Callable[[Any], np.ndarray]] | None = None,
) -> Trial:
    from fwba_jax.estimators import DebiasedClassifier

    seen, measured = halves(len(y_test), rng)
    logits = np.log(model.fit(X, y).predict_proba(X_test).astype(float) + 1e-300)
    methods = from_scores(logits[measured], logits[seen], y, target)
    debiased = DebiasedClassifier(model, target_prior=target)
    for name, predict in (
        {"debiased": lambda rows: debiased.fit(X, y).predict(rows)} | (others or {})
    ).items():
        methods[name] = partial(lambda predict: predict(X_test)[measured], predict)
    return Trial(y_test[measured], methods)


def zero_shot(table: pd.DataFrame, rng: np.random.Generator) -> Trial:
    """A wrong prior moves so many points from the other classes to one, chosen at random."""
    logits = table.drop(columns="label")
    truth, classes = logits.columns.get_indexer(table["label"]), logits.shape[1]
    (seen, measured), scores = halves(len(truth), rng), logits.to_numpy()
    target, favored = np.full(classes, 1 / classes), np.arange(classes) == rng.integers(classes)
    methods = from_scores(scores[measured], scores[seen], None, target)
    for points in (10, 20):
        wrong = target + points / 100 * np.where(favored, 1, -1 / (classes - 1))
        claimed = from_scores(
            scores[measured], scores[seen], None, wrong.clip(1e-3) / wrong.clip(1e-3).sum()
        )
        methods[f"match-prior-{points}-wrong"] = claimed["match-prior"]
    return Trial(truth[measured], methods)

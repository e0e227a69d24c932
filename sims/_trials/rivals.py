"""Set up comparisons of the methods that correct predicted class shares, one per data and model."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import log_softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_recall_curve
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from fwba_jax import Correction
from fwba_jax.estimators import DebiasedClassifier
from sims._data import tables as data
from sims._trials import Measures, draw_by_class, variation_and_accuracy

_LEAST_KEPT, _FEWEST_ROWS = 0.03, 4
_SHIFTED_ROWS = 1000

Tables = list[pd.DataFrame]
Predictions = dict[str, np.ndarray]  # each method's, for the test rows


class Comparison(NamedTuple):
    """Test labels, the rival methods' predictions of them, and the function that scores those."""

    truth: np.ndarray
    predictions: Predictions
    measure: Callable[[np.ndarray, np.ndarray], Measures] = variation_and_accuracy


def banking(tables: Tables, rng: Generator, *, naive_bayes: bool = False) -> Comparison:
    """Set up a comparison of class-share corrections for a text classifier on Banking77.

    Training classes are thinned at random to 3% to 100% of their rows; test classes are equal.
    """
    train, test = tables
    y, classes = pd.factorize(train["category"], sort=True)
    kept = rng.permutation(np.geomspace(1, _LEAST_KEPT, len(classes)))
    counts = np.maximum(_FEWEST_ROWS, np.round(kept * np.bincount(y))).astype(int)
    rows = draw_by_class(y, counts, rng)
    words = TfidfVectorizer(dtype=np.float32)
    X, X_test = words.fit_transform(train["text"].iloc[rows]), words.transform(test["text"])
    model = MultinomialNB(alpha=0.1) if naive_bayes else LogisticRegression(C=10, max_iter=300)
    target = np.full(len(classes), 1 / len(classes))
    return _of_model(model, X, y[rows], X_test, classes.get_indexer(test["category"]), target, rng)


def adult(tables: Tables, rng: Generator) -> Comparison:
    """Set up a comparison of class-share corrections for boosted trees on a random Adult split.

    The methods include scikit-learn's threshold tuning.
    """
    X = pd.concat(tables, ignore_index=True)
    y = X.pop("income").to_numpy(int)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    fit, rest = np.split(rng.permutation(len(y)), [len(tables[0])])
    model = HistGradientBoostingClassifier(random_state=rng.integers(2**31))
    tuned = {
        "tuned-accuracy": TunedThresholdClassifierCV(model, scoring="accuracy"),
        "tuned-balanced": TunedThresholdClassifierCV(model, scoring="balanced_accuracy"),
    }
    target = np.bincount(y[fit]) / len(fit)
    return _of_model(model, X.iloc[fit], y[fit], X.iloc[rest], y[rest], target, rng, **tuned)


def zero_shot(tables: Tables, rng: Generator) -> Comparison:
    """Set up a comparison of class-share corrections for a language model's zero-shot logits.

    The predicted shares are matched to the true, uniform prior and to two wrong ones. A wrong prior
    moves 10 or 20 percentage points from the other classes to one chosen at random.
    """
    logits, truth = _logits_and_classes(*tables)
    seen, measured = _halves(len(truth), rng)
    new, unlabeled, classes = logits[measured], logits[seen], logits.shape[1]
    target, favored = np.full(classes, 1 / classes), np.arange(classes) == rng.integers(classes)
    predictions = _from_scores(new, unlabeled, target)
    for points in (10, 20):
        wrong = (target + points / 100 * np.where(favored, 1, -1 / (classes - 1))).clip(1e-3)
        predictions[f"match-prior-{points}-wrong"] = _matched(new, unlabeled, wrong / wrong.sum())
    return Comparison(truth[measured], predictions)


def ten_classes(experiment: Any, rng: Generator, seed: int, run: int) -> Comparison:
    """Set up a comparison of class-share corrections for an image network with skewed classes.

    `experiment` is the `ClassPriors` that trains the network.
    """
    images, (counts, _) = experiment.examples(), experiment.counts("skewed")
    network, train, test = experiment.trained(images, "skewed", seed, run)
    seen, measured = (test[rows] for rows in _halves(len(test), rng))
    cut, x, y = network.cut("dense"), images.x_train[train], images.y_train[train]
    logits, unlabeled = (cut.scores(images.x_test[rows]).astype(float) for rows in (measured, seen))
    predictions = _from_scores(logits, unlabeled, counts / counts.sum(), y)
    predictions["experts"] = cut.predict(images.x_test[measured], cut.experts(x, y))
    return Comparison(images.y_test[measured], predictions)


def zero_shot_shifted(tables: Tables, rng: Generator) -> Comparison:
    """Set up a comparison of corrections after label shift, for a language model's logits."""
    return _with_shifted_prior(*_logits_and_classes(*tables), rng)


def banking_shifted(tables: Tables, rng: Generator) -> Comparison:
    """Set up a comparison of corrections after label shift, for naive Bayes on all of Banking77."""
    train, test = tables
    y, classes = pd.factorize(train["category"], sort=True)
    model = make_pipeline(TfidfVectorizer(), MultinomialNB(alpha=0.1)).fit(train["text"], y)
    logits = model.predict_log_proba(test["text"])
    return _with_shifted_prior(logits, classes.get_indexer(test["category"]), rng)


def emotions(tables: Tables, rng: Generator) -> Comparison:
    """Set up a comparison of threshold choices for multi-label classification on GoEmotions.

    Each label has its own logistic regression. The dev and test rows are pooled and split anew.
    """
    train, rest = tables[0], pd.concat(tables[1:])
    words = TfidfVectorizer(min_df=2)
    X, X_rest = words.fit_transform(train["text"]), words.transform(rest["text"])
    Y, Y_rest = (table.drop(columns="text").to_numpy() for table in (train, rest))
    model = LogisticRegression(solver="liblinear", random_state=0)
    logits = np.column_stack([model.fit(X, y).decision_function(X_rest) for y in Y.T])
    seen, measured = _halves(len(logits), rng)

    def best_for_f1(y: np.ndarray, scores: np.ndarray) -> float:
        precision, recall, thresholds = precision_recall_curve(y, scores)
        f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
        return thresholds[f1[:-1].argmax()]

    def measure(predicted: np.ndarray, truth: np.ndarray) -> Measures:
        return {
            "bias": np.abs(predicted.mean(axis=0) - truth.mean(axis=0)).sum(),
            "accuracy": np.mean(predicted == truth),
            "macro_f1": f1_score(truth, predicted, average="macro", zero_division=0),
        }

    new, old, labels = logits[measured], logits[seen], Y_rest[seen]
    predictions = {
        "none": new > 0,
        "tuned-f1": new >= list(map(best_for_f1, labels.T, old.T)),
        "match-prior": Correction.fit(old, y=labels, kind="logits").predict(new),
    }
    return Comparison(Y_rest[measured], predictions, measure)


# For each case on a table of data: the function that loads it, and the one that sets up a run.
TABULAR: dict[str, tuple[Callable[..., Tables], Callable[[Tables, Generator], Comparison]]] = {
    "banking77-logistic": (data.load_banking, banking),
    "banking77-naive-bayes": (data.load_banking, partial(banking, naive_bayes=True)),
    "zero-shot": (data.load_balanced_scores, zero_shot),
    "adult-boosted-trees": (data.load_adult, adult),
    "zero-shot-shifted": (data.load_scores, zero_shot_shifted),
    "banking77-shifted": (data.load_banking, banking_shifted),
    "goemotions": (data.load_goemotions, emotions),
}


def _with_shifted_prior(logits: np.ndarray, truth: np.ndarray, rng: Generator) -> Comparison:
    """Set up a comparison of corrections of `logits` after the class prior changes (label shift).

    A correction is fitted to half of the rows. The test rows are resampled from the other half, to
    a prior drawn from a flat Dirichlet.
    """
    counts = np.bincount(truth)
    seen = draw_by_class(truth, counts // 2, rng)
    rest = np.setdiff1d(np.arange(len(truth)), seen)
    chances = (rng.dirichlet(np.ones(len(counts))) / (counts - counts // 2))[truth[rest]]
    measured = rng.choice(rest, _SHIFTED_ROWS, p=chances / chances.sum())
    saved, new = Correction.fit(logits[seen], y=truth[seen], kind="logits"), logits[measured]
    predictions = {
        "none": new.argmax(axis=1),
        # Not by `predict`, which would rightly warn that the shares have moved.
        "saved-offsets": (new + saved.offsets).argmax(axis=1),
        "old-prior": _matched(new, new, saved.prior),
        "adapt": saved.adapt(new, warn=lambda _: None).predict(new),
    }
    return Comparison(truth[measured], predictions)


def _logits_and_classes(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Split a table of saved scores into the logits and the column of each row's true class."""
    logits = table.drop(columns="label")
    return logits.to_numpy(), logits.columns.get_indexer(table["label"])


def _halves(count: int, rng: Generator) -> list[np.ndarray]:
    """Split `count` test rows' indices at random: half to fit a correction, half to measure it."""
    return np.array_split(rng.permutation(count), 2)


def _matched(logits: np.ndarray, unlabeled: np.ndarray, target: Any) -> np.ndarray:
    """Predict from `logits`, with the offsets that match `unlabeled` to the prior `target`."""
    return Correction.fit(unlabeled, prior=target, kind="logits").predict(logits)


def _from_scores(
    logits: np.ndarray, unlabeled: np.ndarray, target: np.ndarray, y_train: Any = None
) -> Predictions:
    """Predict classes from `logits` by each method that corrects them toward the prior `target`.

    `unlabeled` has other rows' logits, to fit the offsets. Logit adjustment needs `y_train`.
    """
    offsets = {"none": 0, "batch-calibration": np.log(target) - log_softmax(unlabeled, 1).mean(0)}
    if y_train is not None:
        offsets["logit-adjustment"] = np.log(target / np.bincount(y_train))
    predictions = {name: (logits + offset).argmax(axis=1) for name, offset in offsets.items()}
    return predictions | {"match-prior": _matched(logits, unlabeled, target)}


def _of_model(
    model: Any,
    X: Any,
    y: np.ndarray,
    X_test: Any,
    y_test: np.ndarray,
    target: np.ndarray,
    rng: Generator,
    **wrappers: Any,
) -> Comparison:
    """Fit a scikit-learn model, and compare the rival corrections of it on half of the test rows.

    Each corrects the model's predicted class shares toward the prior `target`. `wrappers` are
    further predictions, as estimators to fit.
    """
    seen, measured = _halves(len(y_test), rng)
    logits = np.log(model.fit(X, y).predict_proba(X_test).astype(float) + 1e-300)
    predictions = _from_scores(logits[measured], logits[seen], target, y)
    wrappers["debiased"] = DebiasedClassifier(model, target_prior=target)
    for name, wrapper in wrappers.items():
        predictions[name] = wrapper.fit(X, y).predict(X_test)[measured]
    return Comparison(y_test[measured], predictions)

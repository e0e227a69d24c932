"""Models whose bias has a known cause, on normal classes."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

_OWN_NAMES = "offset", "prior", "prior-shift", "class-weight", "threshold", "no-skill"
# Each fault that can be planted, and the cause that the audit should name.
CAUSES = {name: name for name in (*_OWN_NAMES, "swapped-labels", "none", "miscalibration")}
CAUSES["boosted-weights"] = "class-weight"
Rows = tuple[np.ndarray, np.ndarray]


class Planted(NamedTuple):
    """An unfitted model, its training rows, rows to audit, and fresh rows to judge advice on."""

    model: Any
    kind: str
    classes: int
    train: Rows
    held_out: Rows
    fresh: Rows
    train_weight: np.ndarray | None = None

    def fitted(self) -> Any:
        given = {} if self.train_weight is None else {"sample_weight": self.train_weight}
        return self.model.fit(*self.train, **given)


class Favoring(ClassifierMixin, BaseEstimator):
    """A moved threshold for many classes: one class's probability counts so many times."""

    def __init__(self, estimator: Any, times: float) -> None:
        self.estimator, self.times = estimator, times

    def fit(self, X: np.ndarray, y: np.ndarray) -> "Favoring":
        self.classes_ = self.estimator.fit(X, y).classes_
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.estimator.predict_proba(X)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return (self.predict_proba(X) * np.where(self.classes_, 1, self.times)).argmax(axis=1)


def plant(cause: str, rng: np.random.Generator) -> Planted:
    """A random model and data set in which training gives a bias with this cause."""
    classes = int(rng.choice([2, 2, 2, 3, 5, 8]))
    even, uneven = (
        np.full(classes, 1 / classes),
        rng.dirichlet(np.ones(classes)) * 0.9 + 0.1 / classes,
    )
    n, d = int(rng.integers(600, 3000)), int(rng.integers(3, 15))
    means = rng.normal(size=(classes, d)) * rng.uniform(0.8, 2.5) / np.sqrt(2 * d)
    means += rng.choice([0, 2]) * rng.normal(size=d)
    prior = uneven if cause == "prior" or (cause != "none" and rng.random() < 0.5) else even
    models = _usual_models(rng)
    if cause == "offset":
        n, d = int(rng.integers(30, 100)) * classes, int(rng.integers(100, 600))
        means, prior = (
            rng.uniform(0.15, 0.4)
            * (rng.random((classes, d)) < np.linspace(0, 1, classes)[:, None]),
            even,
        )
        models = _models_with_a_slow_intercept()
    elif cause == "miscalibration":
        prior, models = uneven, _miscalibrated_models(rng, n)
        means *= 2  # so that the optimal classifier has little bias of its own
    elif cause == "boosted-weights":
        prior, rounds = uneven, int(rng.integers(10, 40))
        models = {"boosted": HistGradientBoostingClassifier(max_iter=rounds, max_depth=3)}
    elif cause == "no-skill":
        means[:] = means[0]
    kind = str(rng.choice(list(models)))
    model = models[kind]

    def draw(count: int, shares: np.ndarray) -> Rows:
        y = np.append(np.arange(3 * classes) % classes, rng.choice(classes, count, p=shares))
        return means[y] + rng.standard_normal((len(y), d), np.float32), y

    (X, y), train_weight = draw(n, prior), None
    if cause == "prior-shift":
        shifted = prior
        while np.abs(prior - shifted).sum() < 0.3:
            shifted = rng.dirichlet(np.full(classes, 2)) * 0.9 + 0.1 / classes
        prior = shifted
    elif cause == "class-weight":
        weights = np.where(np.arange(classes) == rng.integers(classes), rng.uniform(2, 8), 1)
        balanced = prior is uneven and rng.random() < 0.7
        if kind == "naive Bayes":
            model.set_params(priors=even if balanced else weights * prior / (weights @ prior))
        else:
            model.set_params(class_weight="balanced" if balanced else dict(enumerate(weights)))
    elif cause == "boosted-weights":
        weights = prior ** -rng.uniform(0.7, 1.3)
        if rng.random() < 0.5:
            model.set_params(class_weight=dict(enumerate(weights)))
        else:  # as XGBoost's users do for many classes, which leaves no record in the model
            kind, train_weight = "boosted, sample weights", weights[y]
    elif cause == "threshold" and classes == 2:
        level = 0.5 + rng.choice([-1, 1]) * rng.uniform(0.15, 0.4)
        model = FixedThresholdClassifier(model, threshold=level, response_method="predict_proba")
    elif cause == "threshold":
        model = Favoring(model, rng.uniform(2, 6))
    elif cause == "swapped-labels":
        y = np.where(y < 2, 1 - y, y) if rng.random() < 0.5 else (y + 1) % classes
    held_out = draw(int(rng.integers(1000, 4000)), prior)
    return Planted(model, kind, classes, (X, y), held_out, draw(20_000, prior), train_weight)


def _usual_models(rng: np.random.Generator) -> dict[str, Any]:
    leaf = int(rng.integers(10, 40))
    return {
        "logistic": LogisticRegression(max_iter=500),
        "naive Bayes": GaussianNB(),
        "tree": DecisionTreeClassifier(min_samples_leaf=leaf, random_state=0),
        "forest": RandomForestClassifier(15, min_samples_leaf=leaf, random_state=0),
    }


def _models_with_a_slow_intercept() -> dict[str, Any]:
    return {
        "sgd": SGDClassifier("log_loss", max_iter=5, tol=None, random_state=0),
        "hinge": SGDClassifier(max_iter=10, tol=None, random_state=0),
        "linear SVM": LinearSVC(C=0.1, random_state=0),
        "no intercept": LogisticRegression(fit_intercept=False),
    }


def _miscalibrated_models(rng: np.random.Generator, rows: int) -> dict[str, Any]:
    """One counts each feature several times, and the other is penalized far too much."""
    repeat = FunctionTransformer(partial(np.repeat, repeats=int(rng.integers(3, 20)), axis=1))
    return {
        "overconfident": make_pipeline(repeat, GaussianNB()),
        "underconfident": LogisticRegression(C=rng.uniform(0.5, 4) / rows),
    }

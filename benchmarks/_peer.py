"""The sweep as the fastest scikit-learn loop that we could write.

One process per core, float32 for SGD, validation off, one draw shared by all the weak counts of a
seed, and the same exact evaluation as the engine's.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import sklearn
from joblib import Parallel, cpu_count, delayed
from scipy.special import ndtr
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC


def _sgd(n: int, loss: str = "log_loss", **changes: Any) -> SGDClassifier:
    settings = {"max_iter": 5, "tol": None, "random_state": np.random.RandomState(0)}
    return SGDClassifier(loss, **settings | changes)


def _averaged(n: int) -> SGDClassifier:
    """Its nearest steps to ours, 0.5 (1 + t / 10)^-0.65: they lack the 10, so start larger."""
    steps: dict[str, Any] = {"learning_rate": "invscaling", "eta0": 0.5 * 10**0.65, "power_t": 0.65}
    return _sgd(n, penalty=None, average=5 * n // 2 + 1, **steps)


class _PooledNaiveBayes(GaussianNB):
    def fit(self, X: np.ndarray, y: np.ndarray) -> "_PooledNaiveBayes":
        super().fit(X, y)
        self.coef_ = np.diff(self.theta_, axis=0) / (self.class_prior_ @ self.var_)
        self.intercept_ = np.diff(np.log(self.class_prior_)) - self.coef_ @ self.theta_.mean(axis=0)
        return self


# For each rule, its peer for a number of rows.
PEERS: dict[str, Callable[[int], Any]] = {
    "sgd": _sgd,
    "sgd-hinge": partial(_sgd, loss="hinge"),
    "sgd-squared-hinge": partial(_sgd, loss="squared_hinge"),
    "sgd-modified-huber": partial(_sgd, loss="modified_huber"),
    "sgd-perceptron": partial(_sgd, loss="perceptron"),
    "sgd-averaged": _averaged,
    "sgd-one-pass": partial(_sgd, penalty=None, learning_rate="constant", eta0=0.01, max_iter=1),
    "sgd with L1": partial(_sgd, penalty="l1"),
    "lbfgs": lambda n: LogisticRegression(tol=1e-6, max_iter=10_000),
    "lbfgs-penalized-intercept": lambda n: LogisticRegression(solver="liblinear", tol=1e-6),
    "svm": lambda n: SVC(kernel="linear"),
    "naive-bayes": lambda n: _PooledNaiveBayes(),
}


def sweep(n: int, counts: Sequence[int], seeds: int, rule: str = "sgd") -> np.ndarray:
    """Bias and accuracy, with shape (seeds, counts, 2)."""
    shares = np.array_split(np.arange(seeds), cpu_count())
    return np.concatenate(Parallel(cpu_count())(delayed(_some)(n, counts, s, rule) for s in shares))


def _some(n: int, counts: Sequence[int], seeds: np.ndarray, rule: str) -> np.ndarray:
    width = 2 + max(counts)
    means, deviation = np.zeros((2, width), np.float32), np.full(width, 10**0.5, np.float32)
    means[1], means[:, 1], deviation[:2] = 1, (1, 0), 1
    X, results = np.empty((n, width), np.float32), np.empty((len(seeds), len(counts), 2))
    # In float32, L-BFGS stops far short of its tolerance.
    model, dtype = PEERS[rule](n), np.float64 if rule == "lbfgs" else np.float32
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        for row, seed in enumerate(seeds):
            rng = np.random.Generator(np.random.SFC64(seed))
            y = np.arange(n) < rng.binomial(n, 0.5)  # SGD shuffles, so sorted labels will do
            rng.standard_normal(dtype=np.float32, out=X)
            X *= deviation
            X[: y.sum()] += means[1]
            X[y.sum() :, 1] += 1
            for column, weak in enumerate(counts):
                d = weak + 2
                model.fit(np.ascontiguousarray(X[:, :d], dtype), y)
                w, b = model.coef_[0].astype(float), model.intercept_[0]
                rates = ndtr((means[:, :d] @ w + b) / np.linalg.norm(w * deviation[:d]))
                results[row, column] = rates.mean() - 0.5, (1 - rates[0] + rates[1]) / 2
    return results

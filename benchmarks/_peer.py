"""The sweep as the fastest scikit-learn loop that we could write.

One process per core, float32, validation off, one draw shared by all the weak counts of a seed, and
the same exact evaluation as the engine's.
"""

from collections.abc import Sequence

import numpy as np
import sklearn
from joblib import Parallel, cpu_count, delayed
from scipy.special import ndtr
from sklearn.linear_model import SGDClassifier


def sweep(n: int, counts: Sequence[int], seeds: int) -> np.ndarray:
    """Bias and accuracy, with shape (seeds, counts, 2)."""
    shares = np.array_split(np.arange(seeds), cpu_count())
    return np.concatenate(Parallel(cpu_count())(delayed(_some)(n, counts, s) for s in shares))


def _some(n: int, counts: Sequence[int], seeds: np.ndarray) -> np.ndarray:
    width = 2 + max(counts)
    means, deviation = np.zeros((2, width), np.float32), np.full(width, 10**0.5, np.float32)
    means[1], means[:, 1], deviation[:2] = 1, (1, 0), 1
    X, results = np.empty((n, width), np.float32), np.empty((len(seeds), len(counts), 2))
    model = SGDClassifier(
        loss="log_loss", max_iter=5, tol=None, random_state=np.random.RandomState(0)
    )
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        for row, seed in enumerate(seeds):
            rng = np.random.Generator(np.random.SFC64(seed))
            y = np.arange(n) < rng.binomial(n, 0.5)  # the rule shuffles, so sorted labels will do
            rng.standard_normal(dtype=np.float32, out=X)
            X *= deviation
            X[: y.sum()] += means[1]
            X[y.sum() :, 1] += 1
            for column, weak in enumerate(counts):
                d = weak + 2
                w, b = model.fit(np.ascontiguousarray(X[:, :d]), y).coef_[0], model.intercept_[0]
                rates = ndtr((means[:, :d] @ w + b) / np.linalg.norm(w * deviation[:d]))
                results[row, column] = rates.mean() - 0.5, (1 - rates[0] + rates[1]) / 2
    return results

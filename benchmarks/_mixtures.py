"""Mixtures to benchmark on, and the fastest scikit-learn loop for them that we could write.

One process per core, float32, validation off, and the same exact evaluation as the engine's.
"""

import numpy as np
import sklearn
from joblib import Parallel, cpu_count, delayed
from sklearn.linear_model import SGDClassifier

import theory
from theory._confusion import from_scores


def own_features(shares: list[float], weak: list[int]) -> theory.Mixture:
    """Each class has one strong feature and its own weak ones, of mean 1 in it and 0 elsewhere."""
    classes = len(shares)
    means = np.tile(np.eye(classes), 2)
    return theory.Mixture(shares, [1] * classes + weak, means, [1] * classes + [10] * classes)


def random_mixture(rng: np.random.Generator, classes: int, groups: int) -> theory.Mixture:
    """Unequal shares, means and variances, with a block for each class and each group."""
    labels, members = np.divmod(np.arange(classes * groups), groups)
    shares = rng.dirichlet(np.full(len(labels), 4.0))
    means = np.hstack([np.eye(classes)[labels], np.eye(groups)[members]])
    means = means * rng.uniform(0.5, 1.5, means.shape) + rng.uniform(-0.3, 0.3)
    counts = rng.integers(5, 500 // (classes + groups), classes + groups)
    variances = rng.uniform(2, 10, classes + groups) * rng.uniform(0.7, 1.4, (len(labels), 1))
    return theory.Mixture(shares, counts, means, variances, labels=labels, groups=members)


def peer(mixture: theory.Mixture, n: int, seeds: int, test_rows: int = 0) -> np.ndarray:
    """Each run's table P[group, true, predicted]: by the formula, or counted on `test_rows`."""
    parts = np.array_split(np.arange(seeds), cpu_count())
    work = (delayed(_some_runs)(mixture, n, part, test_rows) for part in parts)
    return np.concatenate(Parallel(cpu_count())(work))


def _some_runs(mixture: theory.Mixture, n: int, seeds: np.ndarray, test_rows: int) -> np.ndarray:
    means, variances = (
        np.repeat(np.array(part, np.float32), mixture.counts, axis=1)
        for part in (mixture.means, mixture.variances)
    )
    labels, groups = np.array(mixture.labels), np.array(mixture.groups or [0] * len(means))
    shared = variances[:1] if (variances == variances[0]).all() else variances
    shape = len(mixture.group_names), len(mixture.classes), len(mixture.classes)

    def draw(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
        sizes = rng.multinomial(rows, mixture.shares)  # SGD shuffles, so sorted rows will do
        X = rng.standard_normal((rows, means.shape[1]), np.float32)
        parts = np.split(X, sizes.cumsum()[:-1])
        for part, mean, variance in zip(parts, means, variances, strict=True):
            part *= np.sqrt(variance)
            part += mean
        return X, np.repeat(np.arange(len(sizes)), sizes)

    def run(seed: int) -> np.ndarray:
        rng = np.random.Generator(np.random.SFC64(seed))
        X, component = draw(rng, n)
        model = SGDClassifier("log_loss", max_iter=5, tol=None, random_state=seed)
        model.fit(X, labels[component])
        if not test_rows:
            W = model.coef_
            scores, covariances = means @ W.T + model.intercept_, W * shared[:, None] @ W.T
            return from_scores(mixture, scores, covariances, points=4093)
        X, component = draw(rng, test_rows)
        table = np.zeros(shape)
        np.add.at(table, (groups[component], labels[component], model.predict(X)), 1 / test_rows)
        return table

    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        return np.array([run(int(seed)) for seed in seeds])

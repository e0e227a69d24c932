"""The engine on Poisson counts beside a scikit-learn loop: python -m benchmarks.counts.

Neither has a formula for a classifier's errors, so both draw the same number of new rows a run.
"""

from statistics import median

import numpy as np
import sklearn
from joblib import Parallel, cpu_count, delayed
from sklearn.linear_model import SGDClassifier

import fwba_jax
from benchmarks._measure import timed
from fwba_jax.distributions import Poisson

FEATURES, MEANS, N, TEST_ROWS, SEEDS = 1000, (0.05, 0.1), 100, 20_000, 128


def engine() -> np.ndarray:
    runs = fwba_jax.simulate(Poisson([(FEATURES, *MEANS)]), N, seeds=SEEDS)
    return runs[["bias", "accuracy"]].to_numpy()


def one_run(seed: int) -> tuple[float, float]:
    rng = np.random.Generator(np.random.SFC64(seed))
    ones = rng.binomial(N, 0.5)
    X = np.vstack(
        [rng.poisson(m, (k, FEATURES)) for m, k in zip(MEANS, (N - ones, ones), strict=True)]
    )
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        model = SGDClassifier("log_loss", max_iter=5, tol=None, random_state=seed)
        model.fit(X.astype(np.float32), np.arange(N) >= N - ones)
    said = np.zeros(2)
    for _ in range(TEST_ROWS // 200):  # in parts that stay in the cache
        for label, mean in enumerate(MEANS):
            rows = rng.poisson(mean, (100, FEATURES)).astype(np.float32)
            said[label] += np.sum(rows @ model.coef_[0] + model.intercept_ > 0) / TEST_ROWS
    return said.sum() - 0.5, 0.5 - said[0] + said[1]


def peer(seeds: int = SEEDS) -> np.ndarray:
    return np.array(Parallel(cpu_count())(map(delayed(one_run), range(seeds))))


def main() -> None:
    ours, ratios = engine(), []
    peer(cpu_count())  # starts its processes
    for _ in range(3):
        seconds, theirs = timed(peer)
        ratios.append(seconds / timed(engine)[0])
    gap = np.abs(ours.mean(axis=0) - theirs.mean(axis=0))
    error = np.sqrt((ours.var(axis=0) + theirs.var(axis=0)) / SEEDS)
    print(
        f"Poisson counts: ratio {median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f}); "
        f"mean bias and accuracy at most {(gap / error).max():.1f} standard errors apart."
    )


if __name__ == "__main__":
    main()

"""`rules.Network` beside a loop over `MLPClassifier`: python -m benchmarks.networks."""

import warnings
from functools import partial

import numpy as np
from joblib import Parallel, cpu_count, delayed
from sklearn.neural_network import MLPClassifier

import fwba_jax
import theory
from benchmarks._measure import in_new_process
from benchmarks.rules import in_turns, shown

DATA, ROWS, TEST_ROWS = theory.synthetic(weak=256), 128, 10_000
MEANS = np.array([[0, 1] + [0] * 256, [1, 0] + [1] * 256], np.float32)
DEVIATIONS = np.sqrt([1, 1] + [10] * 256, dtype=np.float32)
_MEMORY = """
import fwba_jax, theory
fwba_jax.simulate(theory.synthetic(weak=256), 128, rule="mlp", seeds={})
"""


def draw(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    y = rng.integers(2, size=n)
    return MEANS[y] + DEVIATIONS * rng.standard_normal((n, DATA.features), np.float32), y


def loop(width: int, seeds: np.ndarray) -> list[tuple[float, float]]:
    """One worker's share, in single precision, with one test set for all its networks."""
    warnings.simplefilter("ignore")
    X, y = draw(np.random.default_rng([seeds[0], 1]), TEST_ROWS)
    sgd = {"solver": "sgd", "momentum": 0, "learning_rate_init": 0.01, "n_iter_no_change": 99}
    found = []
    for seed in seeds:
        model = MLPClassifier(
            (width,), batch_size=32, alpha=0, max_iter=20, random_state=seed, **sgd
        )
        said = model.fit(*draw(np.random.default_rng(seed), ROWS)).predict(X)
        found.append((said.mean() - y.mean(), np.mean(said == y)))
    return found


def peer(width: int, seeds: int) -> np.ndarray:
    parts = np.array_split(np.arange(seeds), cpu_count())
    return np.concatenate(Parallel(-1)(delayed(loop)(width, part) for part in parts))


def engine(width: int, seeds: int) -> np.ndarray:
    runs = fwba_jax.simulate(DATA, ROWS, rule=fwba_jax.rules.Network(hidden=(width,)), seeds=seeds)
    return runs[["bias", "accuracy"]].to_numpy()


def main() -> None:
    for width in (8, 64, 256):
        ratios, both = in_turns(partial(peer, width), partial(engine, width))
        biases = (
            f"{100 * r[:, 0].mean():.1f} ± {100 * r[:, 0].std() / len(r) ** 0.5:.1f}" for r in both
        )
        print(f"| {width} | {shown(ratios)} | {' | '.join(biases)} |", flush=True)
    for seeds in (1000, 10_000):
        print(f"{seeds:,} seeds: {in_new_process('-c', _MEMORY.format(seeds)).gigabytes:.2f} GB")


if __name__ == "__main__":
    main()

"""Each rule beside its scikit-learn peer: python -m benchmarks.rules [RULE ...]."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from joblib import cpu_count

import fwba_jax
import theory
from benchmarks import _peer
from benchmarks._measure import timed
from fwba_jax.rules import Descent

COUNTS, SIZES, ROUNDS = (128, 256, 512, 1024), (100, 500), 3
DATA = [theory.synthetic(weak=weak) for weak in COUNTS]
_AS_THE_PEER_HAS_THEM = {
    "sgd with L1": Descent(penalty="l1"),
    "sgd-averaged": Descent(
        learning_rate=lambda t: 0.5 * ((1 + t) / 10) ** -0.65, penalty="none", averaged=True
    ),
}


def engine(n: int, seeds: int, **method: Any) -> np.ndarray:
    runs = fwba_jax.simulate(DATA, n, seeds=seeds, **method)
    return runs[["bias", "accuracy"]].to_numpy().reshape(len(DATA), seeds, 2).swapaxes(0, 1)


def sized(work: Callable[[int], np.ndarray], seconds: float) -> int:
    """Find a number of seeds that keeps `work` busy for about `seconds`, once it has compiled."""
    work(seeds := 4 * cpu_count())
    while timed(partial(work, seeds))[0] < seconds / 2:
        seeds *= 2
    return seeds


def in_turns(*works: Callable[[int], np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Time two workloads in turns; give each round's ratio of their times a seed, and results."""
    seeds = [sized(work, 1.5) for work in works]
    rounds = [
        [timed(partial(w, s)) for w, s in zip(works, seeds, strict=True)] for _ in range(ROUNDS)
    ]
    each = np.array([[seconds for seconds, _ in turn] for turn in rounds]) / seeds
    return each[:, 0] / each[:, 1], [results for _, results in rounds[0]]


def shown(ratios: np.ndarray) -> str:
    return f"{np.median(ratios):.1f} ({ratios.min():.1f} to {ratios.max():.1f})"


def beside_its_peer(name: str, n: int) -> str:
    rule = _AS_THE_PEER_HAS_THEM.get(name, name)
    ratios, both = in_turns(
        partial(_peer.sweep, n, COUNTS, rule=name), partial(engine, n, rule=rule)
    )
    gap = np.abs(both[0].mean(axis=0) - both[1].mean(axis=0))
    error = np.sqrt(sum(results.var(axis=0) / len(results) for results in both))
    return f"{shown(ratios)} | {100 * gap.max():.2f}, {(gap / error).max():.1f} s.e."


def main() -> None:
    mitigations = {"debiased": 20, "l1": 19, "standardized-lbfgs": 1}
    for name in sys.argv[1:] or [*_peer.PEERS, *mitigations]:
        if name in mitigations:
            ratios, _ = in_turns(partial(engine, 100, mitigation=name), partial(engine, 100))
            print(f"{name}, of {mitigations[name]} fits, costs {shown(ratios)} times none")
        else:
            print(f"| {name} | {' | '.join(beside_its_peer(name, n) for n in SIZES)} |", flush=True)


if __name__ == "__main__":
    main()

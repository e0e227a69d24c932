"""How long one prediction takes: python -m benchmarks.theory_speed."""

import resource
import time
from dataclasses import replace
from typing import Any

import numpy as np

import theory
from fwba_jax.rules import RULES, Descent


def classes(weak: list[int], shares: list[float]) -> theory.Mixture:
    """Each class has one strong feature and its own weak ones."""
    count = len(weak)
    means = np.tile(np.eye(count), 2)
    return theory.Mixture(shares, [1] * count + weak, means, [1] * count + [10] * count)


def cases() -> dict[str, tuple[Any, Any, int]]:
    means, names = [[1, 1], [0, 1], [1, 0], [0, 0]], [1, 0, 1, 0]
    shares, scenes = [0.335, 0.165, 0.165, 0.335], [0, 0, 1, 1]
    mixtures = {
        "two classes": (theory.synthetic(weak=256), 1000),
        "the kitchen": (
            theory.Mixture(shares, [40, 64], means, [10, 1], labels=names, groups=scenes),
            200,
        ),
        "three classes": (classes([200, 50, 10], [1 / 3] * 3), 150),
        "ten classes": (classes([120] + [40] * 9, [0.2, 0.05, 0.05] + [0.1] * 7), 400),
    }
    adam: Any = RULES["adam"]
    rules = {"sgd": RULES["sgd"], "softmax": Descent(multiclass="softmax"), "lbfgs": RULES["lbfgs"]}
    found = {f"{r}, {m}": (rules[r], *mixtures[m]) for r in rules for m in mixtures}
    for weak in (256, 10**6):
        data = theory.synthetic(weak=weak, weak_variance=weak / 25)
        found[f"adam, 100 steps, {weak:,} features"] = replace(adam, epochs=10), data, 320
        found[f"adam, 640 steps, {weak:,} features"] = adam, data, 1000
    return found


def main() -> None:
    for name, (rule, data, n) in cases().items():
        started = time.perf_counter()
        rule.predict(data, n)
        print(f"{name}: {time.perf_counter() - started:.2f} s", flush=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    main()

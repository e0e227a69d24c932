"""Whether another rule escapes the bias, by theory alone: python -m benchmarks.escape."""

from dataclasses import replace

import optax

import theory
from fwba_jax import Cell, predict
from fwba_jax.rules import RULES, Descent

SIZES = (100, 400, 1600, 6400)
BATCHES = Descent(learning_rate=0.01, batch_size=128, epochs=10)
CHOICES = {
    "`sgd`": RULES["sgd"],
    "`sgd`, 25 epochs": Descent(epochs=25),
    "`sgd-averaged`": RULES["sgd-averaged"],
    "batches of 128": BATCHES,
    "the same with Adam": replace(BATCHES, optimizer=optax.adam),
    "`gd`": RULES["gd"],
    "`lbfgs-penalized-intercept`": RULES["lbfgs-penalized-intercept"],
    "`lbfgs`": RULES["lbfgs"],
}


def main() -> None:
    print("| rule | " + " | ".join(f"n = {n:,}" for n in SIZES) + " |")
    print("| --- " * (1 + len(SIZES)) + "|")
    for name, rule in CHOICES.items():
        found = predict([Cell(theory.synthetic(weak=256), n, rule) for n in SIZES])
        biases = (f"{100 * bias:z.1f}" for bias in found["predicted_bias"])
        print(f"| {name} | {' | '.join(biases)} |", flush=True)


if __name__ == "__main__":
    main()

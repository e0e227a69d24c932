"""Compare losses and optimizers, to find which of them causes bias amplification."""

from dataclasses import dataclass
from typing import Annotated, Any

import fwba_jax
from sims import Sweep, grid, main
from sims._runner.experiment import Count, Point
from sims._verdicts import FOR_NETWORKS

_RULES = (
    *("sgd", "sgd-hinge", "sgd-squared-hinge", "sgd-modified-huber", "sgd-perceptron"),
    *("sgd-averaged", "sgd-one-pass", "momentum", "adam", "gd"),
    *("lbfgs", "lbfgs-penalized-intercept", "svm", "naive-bayes"),
)


@dataclass(frozen=True)
class LearningRules(Sweep):
    """Compare the bias of losses and optimizers with plain SGD's, on the same training samples.

    Networks of several widths and depths are trained too, on 128 rows of 256 weak features, with
    the data as it is and centered.
    """

    name = figure = "learning_rules"
    default_seeds = 64
    baseline = ("rule", "sgd")
    shown = ("bias_change", "predicted_bias")
    _slow_theory = True  # momentum and Adam take seconds to predict at n = 1,000

    n: tuple[int, ...] = (100, 1000)
    """Training rows."""
    weak: tuple[int, ...] = (1000,)
    """The number of weak (high-variance) features."""
    rule: tuple[str, ...] = _RULES
    """The rules to compare."""
    width: tuple[int, ...] = (8, 64, 256)
    """The units in each hidden layer of a network. Give it no value to skip the networks."""
    depth: Annotated[tuple[int, ...], Count(least=1)] = (1, 3)
    """The number of hidden layers."""

    def points(self) -> list[Point]:
        linear = grid(n=self.n, weak=self.weak, rule=self.rule)
        sizes: Point = {"width": self.width, "depth": self.depth, "origin": (0.0, 1.0)}
        return linear + (
            grid(**FOR_NETWORKS, rule=("mlp", "mlp-adam"), **sizes) if self.width else []
        )

    def rule_at(self, point: Point) -> Any:
        import optax  # which imports JAX

        if "width" not in point or point["rule"] == "sgd":  # the last is a network's baseline
            return super().rule_at(point)
        adam: Point = {"optimizer": optax.adam, "learning_rate": 0.001}
        hidden = (point["width"],) * point["depth"]
        return fwba_jax.rules.Network(hidden=hidden, **adam if point["rule"] == "mlp-adam" else {})


if __name__ == "__main__":
    main(LearningRules)

"""Compare losses and optimizers, to find which of them causes bias amplification."""

from dataclasses import dataclass

from sims import Sweep, main

_RULES = (
    *("sgd", "sgd-hinge", "sgd-squared-hinge", "sgd-modified-huber", "sgd-perceptron"),
    *("sgd-averaged", "sgd-one-pass", "momentum", "adam", "gd"),
    *("lbfgs", "lbfgs-penalized-intercept", "svm", "naive-bayes"),
)


@dataclass(frozen=True, kw_only=True)
class LearningRules(Sweep):
    """Compare the bias of losses and optimizers with plain SGD's, on the same training samples."""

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


if __name__ == "__main__":
    main(LearningRules)

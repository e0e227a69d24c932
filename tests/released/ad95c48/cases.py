"""The calls whose results commit ad95c48 stored here. They use public names only."""

import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

import fwba_jax
import theory

HERE = Path(__file__).parent
RULES = (
    "sgd sgd-hinge sgd-squared-hinge sgd-modified-huber sgd-perceptron sgd-averaged sgd-one-pass "
    "momentum adam gd lbfgs lbfgs-penalized-intercept svm naive-bayes"
)
MITIGATIONS = "none parity experts l1 centered debiased standardized-lbfgs"
SMALL = "sims.asymmetry_sweep --n 30 --seeds 2"
FOLDERS = {
    "rules": f"{SMALL} --weak 8 --rule {RULES}",
    "options": f"{SMALL} --weak 8 --rule sgd lbfgs --alpha 0.1 --epochs 2 --weak-variance1 20",
    "mitigations": f"{SMALL} --weak 8 --mitigation {MITIGATIONS}",
    # The widths span the one from which a cell is reduced, which is part of its identity.
    "reduced": f"{SMALL} --weak 40 60 70 90 130 200 400 100000 --rule sgd lbfgs",
    "counts": f"{SMALL} --weak 8 --features poisson bernoulli rectified --label-noise 0 0.1",
    "correlated": f"{SMALL} --weak 8 --correlation 0.3 --factors 2",
    "resampled": f"{SMALL} --dataset breast-cancer --rule lbfgs",
    "target": "sims.asymmetry_sweep --n 30 --weak 8 --rule naive-bayes --target-se 0.05",
    "dynamics": "sims.dynamics --n 30 --weak 8 --intercept-rate 1 --checkpoints 2 --seeds 2",
    "weights": "sims.overestimation --n 30 --weak 8 --rule sgd --seeds 2",
    "splits": "sims.real_data --datasets breast-cancer --mitigation none debiased --seeds 2",
    "own_values": "own_values.py --seeds 2",
    "own_code": "own_code.py --seeds 2",
}
FIXES = {
    "two": "--scores p_spam --target label",
    "many": "--scores ash elm oak --target label",
    "shares": "--scores ash elm oak --prior ash=0.5 elm=0.3 oak=0.2",
}


def run_command(line, *more, inputs=HERE / "inputs"):
    """Run a module of `sims`, or a script of `inputs/`, in this process."""
    program, *words = shlex.split(line)
    with mock.patch.object(sys, "argv", [program, *words, *more]):
        if program.endswith(".py"):
            runpy.run_path(str(inputs / program), run_name="__main__")
        else:
            module = __import__(program, fromlist=["main"])
            name = program.removeprefix("sims.")
            (kind,) = (k for k in vars(module).values() if getattr(k, "name", "") == name)
            module.main(kind, [*words, *more])


def streams(distributions):
    """Numbers that depend on each random stream: labels, noise, lengths, order, folds and test."""
    found = {}
    for name, distribution in distributions.items():
        X, y = fwba_jax.sample(distribution, 30, seed=7, run=2)
        runs = fwba_jax.simulate(distribution, 30, rule="naive-bayes", seeds=3, seed=7)
        found[name] = [*X[:2].ravel().tolist(), *y.tolist(), *runs.bias, *runs.accuracy]
    wide = theory.synthetic(weak=1000)
    for mitigation in ("none", "debiased"):
        found[mitigation] = [*fwba_jax.simulate(wide, 30, mitigation=mitigation, seeds=3).bias]
    return found

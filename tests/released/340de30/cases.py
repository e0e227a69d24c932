"""The calls whose results commit 340de30 stored here. They use only names that the manual shows."""

from pathlib import Path

HERE = Path(__file__).parent
RULES = (
    "sgd sgd-hinge sgd-squared-hinge sgd-modified-huber sgd-perceptron sgd-averaged sgd-one-pass "
    "momentum adam gd lbfgs lbfgs-penalized-intercept svm naive-bayes"
)
MITIGATIONS = "none parity experts l1 centered debiased standardized-lbfgs"
SMALL = "sims.asymmetry_sweep --n 30 --seeds 2"

# Each folder's command. Those of `OWN_CODE` hold code that is not ours.
FOLDERS = {
    "rules": f"{SMALL} --weak 8 --rule {RULES}",
    "mitigations": f"{SMALL} --weak 8 --mitigation {MITIGATIONS}",
    "reduced": f"{SMALL} --weak 40 70 130 100000 --rule sgd lbfgs --weak-variance1 20",
    "counts": f"{SMALL} --weak 8 --features poisson bernoulli rectified --label-noise 0 0.1",
    "resampled": f"{SMALL} --dataset breast-cancer --rule lbfgs",
    "mixtures": "mixtures.py --seeds 2",
    "estimator": "estimator.py --seeds 2",
    "own_code": "own_code.py --seeds 2",
    "nearest": "nearest.py --seeds 2",
}
OWN_CODE = {"own_code", "nearest"}

# The flags with which `fwba fix` fitted each file of offsets.
FIXES = {
    "groups": "--scores p_spam --target label --group sex age",
    "inferred": "--scores ash elm oak --target label --group sex --group-scores is_f is_m",
    "labels": "--scores p_a p_b p_c --targets a b c",
    "labels-groups": "--scores p_a p_b p_c --targets a b c --group sex",
    "weighted": "--scores ash elm oak --target label --weights w --prior ash=0.5 elm=0.3 oak=0.2",
    "percentages": "--scores p_spam --target label",
    "unlabeled": "--scores ash elm oak --prior uniform",
}

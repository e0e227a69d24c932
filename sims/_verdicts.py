"""The claims of Leino et al. (ICLR 2019) and of a lecture on it, with statistical checks of each.

Unless a check says otherwise, a difference of under one percentage point counts as none. The first
check of a claim gives its headline effect.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy

import theory
from sims._data.reported import PAPERS_MITIGATIONS
from sims._runner.experiment import Point

_PERCENT = 0.01
# select(measure, **axes): the measure in each run, averaged over the settings that match `axes`.
Select = Callable[..., pd.Series]

BAYES_CASES = ((0.7, 1), (0.9, 2), (0.3, 1), (0.5, 1))  # prior and distance
# The paper's own setting. Most checks try it, and then change one or two of its parameters.
WIDE: Point = {
    "n": 100,
    "weak": 1000,
    "weak_opposed": 0,
    "origin": 0.0,
    "rule": "sgd",
    "learning_rate": None,
}
CONVERGING: Point = {"n": 20_000, "weak": 16, "prior": 0.7}
OTHER_LOSSES = ("sgd-hinge", "sgd-squared-hinge", "sgd-modified-huber", "sgd-perceptron")
# At WIDE the bias is near its ceiling of 25 points, so all biased rules look alike there.
NARROW: Point = {"weak": 64}
SMALL_STEP = NARROW | {"learning_rate": 0.001}
_SOLVERS = ("lbfgs", "svm", "lbfgs-penalized-intercept")
CHANGES: list[Point] = [
    {},
    {"n": 1000},
    {"weak": 16},
    {"weak": 0, "weak_opposed": 64},
    {"weak": 0, "weak_opposed": 1000},
    {"origin": 1.0},
    {"origin": 2.0},
    *({"rule": rule} for rule in (*OTHER_LOSSES, *_SOLVERS)),
    *(NARROW | {"rule": rule} for rule in ("sgd", "lbfgs")),
    *(SMALL_STEP | {"rule": rule} for rule in ("sgd", *OTHER_LOSSES)),
]
FOR_NETWORKS: Point = {"n": 128, "weak": 256}
OPPOSED: Point = {"n": 1000, "weak": 100, "weak_opposed": 100}  # a test from the authors' replies
HARD_TO_SEE, EASY_TO_SEE = 0.762, 3  # the distance between women and men in the kitchen
KITCHEN_RULES = ("sgd-small-step", "sgd")
_UNCENTERED = "the data is not centered"
_AT_THE_CEILING = "the bias is near its ceiling"


@dataclass(frozen=True, eq=False)
class Check:
    """One statistical test of a claim: the mean of `per_run` must lie between `least` and `most`.

    The bounds are opposite, or one is infinite; by default the mean must be above one point.
    A check with a `condition` tries the claim outside the paper's own setting. If it fails, the
    claim holds only under that condition.
    """

    test: str
    per_run: pd.Series
    condition: str = ""
    least: float = _PERCENT
    most: float = np.inf

    @property
    def effect(self) -> dict[str, float]:
        """The mean `effect`, and the ends `low` and `high` of Student's 95% interval."""
        mean = self.per_run.mean()
        half = scipy.special.stdtrit(self.per_run.count() - 1, 0.975) * self.per_run.sem()
        return {"effect": mean, "low": mean - half, "high": mean + half}

    @property
    def outcome(self) -> str:
        """Whether the check "passes", "fails" or is "undecided".

        It passes if the effect's whole interval is inside the bounds, and fails if all is outside.
        """
        _, low, high = self.effect.values()
        if self.least < low and high < self.most:
            return "passes"
        return "fails" if high < self.least or self.most < low else "undecided"


_below = partial(Check, least=-np.inf, most=-_PERCENT)
_near_zero = partial(Check, least=-_PERCENT, most=_PERCENT)


def verdict(checks: Sequence[Check]) -> str:
    """Say whether a claim holds, and under which conditions, from the outcomes of its checks."""
    central = {check.outcome for check in checks if not check.condition}
    if "fails" in central:
        return "does not hold"
    if central != {"passes"}:
        return "inconclusive"
    if limits := [check.condition for check in checks if check.outcome == "fails"]:
        return "holds only when " + " and ".join(dict.fromkeys(limits))
    return "holds" if all(check.outcome == "passes" for check in checks) else "inconclusive"


def proposition(select: Select) -> list[Check]:
    return [
        _near_zero(
            f"Sampled bias less the formula's, p = {prior}, D = {distance}",
            select("bias", study="bayes", prior=prior, distance=distance)
            - theory.bayes_bias(prior, distance),
        )
        for prior, distance in BAYES_CASES
    ]


def convergence(select: Select) -> list[Check]:
    data = theory.synthetic(weak=CONVERGING["weak"], prior=CONVERGING["prior"])
    optimum = {
        "bias": theory.bayes_bias(data.prior, data.distance),
        "accuracy": theory.bayes_accuracy(data.prior, data.distance),
    }
    return [
        _near_zero(
            f"{measure.capitalize()} of {rule} less the optimum, n = 20,000, p = 0.7",
            select(measure, study="converging", rule=rule) - best,
        )
        for rule in ("lbfgs", "sgd-averaged")
        for measure, best in optimum.items()
    ]


def systematic_bias(select: Select) -> list[Check]:
    bias = partial(select, "bias", study="wide", **WIDE)
    return [
        Check("Bias of sgd at p = 1/2, n = 100, 1,000 weak features", bias()),
        Check("The same at n = 1,000", bias(n=1000), "n is small"),
        Check("The same with 64 weak features", bias(**NARROW), _AT_THE_CEILING),
        Check("The same, centered", bias(origin=1.0), _UNCENTERED),
    ]


def overestimation(select: Select) -> list[Check]:
    def excess(n: int, origin: float) -> pd.Series:
        weak, strong = (select(f"{g}_multiple", n=n, origin=origin) for g in ("weak", "strong"))
        return (weak - strong) / (weak.abs() + strong.abs()).mean()

    test = "Weak less strong weights, as multiples of their optima, over their total"
    return [
        Check(f"{test} (n = 100)", excess(100, 0.0)),
        Check("The same at n = 1,000", excess(1000, 0.0), "n is small"),
        Check("The same, centered", excess(100, 1.0), _UNCENTERED),
    ]


def direction(select: Select) -> list[Check]:
    bias = partial(select, "bias", study="wide", **WIDE)
    growth = bias(weak=64) - bias(weak=16)
    return [
        Check("Bias with 1,000 weak features less that with 64", bias() - bias(weak=64)),
        _below("Bias when the 1,000 support class 0", bias(weak=0, weak_opposed=1000)),
        Check("Bias with 64 weak features less that with 16", growth, _AT_THE_CEILING),
        _near_zero("Bias with 100 for each class, n = 1,000", select("bias", study="opposed")),
        _below("Bias when the 64 support class 0", bias(weak=0, weak_opposed=64), _AT_THE_CEILING),
        Check(
            "Bias when the 1,000 support class 1 but are zero in it (origin 2)",
            bias(origin=2.0),
            "the features are near zero in the class that they do not support",
        ),
    ]


def blame(select: Select) -> list[Check]:
    bias = partial(select, "bias", study="wide", **WIDE)

    def losses(where: str, condition: str, **cell: Any) -> list[Check]:
        gaps = {rule: bias(rule=rule, **cell) - bias(**cell) for rule in OTHER_LOSSES}
        return [_near_zero(f"Bias of {r} less sgd's{where}", gaps[r], condition) for r in gaps]

    return [
        *losses("", ""),
        *(_near_zero(f"Bias of {r}, which uses no SGD", bias(rule=r)) for r in ("lbfgs", "svm")),
        *losses(", 64 weak features, step 0.001", _AT_THE_CEILING, **SMALL_STEP),
        _near_zero(
            "Bias of lbfgs with 64 weak features", bias(rule="lbfgs", weak=64), _AT_THE_CEILING
        ),
        _near_zero(
            "Bias of lbfgs with a penalized intercept",
            bias(rule="lbfgs-penalized-intercept"),
            "the other solver leaves its intercept unpenalized",
        ),
    ]


def penalties(select: Select) -> list[Check]:
    measure = partial(select, study="implicit")
    cosine, excess = measure("cosine"), measure("overlap") - measure("kept")
    gap = measure("bias", l1_strength=None) - measure("ridge_bias")
    return [
        Check(
            "Cosine of unpenalized sgd's weights with the nearest ridge fit's", cosine, least=0.8
        ),
        Check("Its bias less that fit's", gap, least=-3 * _PERCENT, most=3 * _PERCENT),
        Check("Share of L1's features that an equally sparse expert keeps, above chance", excess),
    ]


def mitigations(select: Select) -> list[Check]:
    def checks(study: str, where: str, condition: str) -> list[Check]:
        size, accuracy = (
            {name: select(measure, study=study, mitigation=name) for name in PAPERS_MITIGATIONS}
            for measure in ("abs_bias", "accuracy")
        )
        criteria = [
            ("|B| removed by experts", size["none"] - size["experts"], _PERCENT),
            ("Accuracy gained by experts", accuracy["experts"] - accuracy["none"], -_PERCENT),
            ("|B| left by parity, beyond half", size["parity"] - size["none"] / 2, 0),
            ("|B| left by L1, beyond experts", size["l1"] - size["experts"], _PERCENT),
        ]
        return [Check(f"{test}, {where}", runs, condition, least) for test, runs, least in criteria]

    synthetic = "the data is real, not synthetic"
    return [
        *checks("real", "real data", ""),
        *checks("synthetic", "synthetic data", synthetic),
        *checks("narrow", "64 weak features", synthetic),
    ]


def _amplification(select: Select, **change: Any) -> pd.Series:
    """Return each run's amplification: (bias toward women in kitchens - that elsewhere) / 2.

    This is the directional metric A to T (attribute to task). `change` overrides the usual setting.
    """
    axes = {"study": "kitchen", "distance": HARD_TO_SEE, "rule": KITCHEN_RULES[0]}
    axes |= {"mitigation": "none"} | change
    kitchen, elsewhere = (select("bias", **axes, group=name) for name in ("kitchen", "elsewhere"))
    return (kitchen - elsewhere) / 2


def context(select: Select) -> list[Check]:
    amplification = partial(_amplification, select)
    gain = amplification() - amplification(mitigation="no-context")
    return [
        Check("Amplification by sgd-small-step", amplification()),
        Check("The part that context features add", gain),
        Check("Amplification by sgd", amplification(rule="sgd"), "the rule is not plain sgd"),
        Check(
            f"Amplification at a distance of {EASY_TO_SEE}",
            amplification(distance=EASY_TO_SEE),
            "the person is hard to see",
        ),
    ]


def without_context(select: Select) -> list[Check]:
    return [_near_zero("Amplification left", _amplification(select, mitigation="no-context"))]


def networks(select: Select) -> list[Check]:
    bias = partial(select, "bias", study="networks")
    return [
        Check("Bias of mlp at n = 128, 256 weak features", bias(origin=0.0)),
        _near_zero("The same, centered", bias(origin=1.0)),
        _below("The same, mirrored", bias(origin=2.0)),
    ]


CLAIMS: dict[str, Callable[[Select], list[Check]]] = {
    "The Bayes-optimal classifier's bias is Proposition 1's, and is zero at p = 1/2": proposition,
    "Logistic regression converges to the Bayes-optimal classifier": convergence,
    "Before convergence, SGD is biased where the Bayes-optimal classifier is not": systematic_bias,
    "SGD overestimates weak features relative to strong ones": overestimation,
    "The bias favors the class with more weak features, and grows with the imbalance": direction,
    "SGD is to blame, not the loss": blame,
    "SGD acts like an L2 penalty, and experts like an L1 penalty applied afterwards": penalties,
    "Parity helps little, experts cut bias and keep accuracy, and L1 is not enough": mitigations,
    "In the kitchen, context counts as evidence of gender, which amplifies it": context,
    "Keeping the context from counting removes that bias": without_context,
    "In a network too, the origin causes a bias (our own question)": networks,
}

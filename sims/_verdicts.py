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
_ONLY_WIDE = "that is not so with few weak features"


@dataclass(frozen=True, eq=False)
class Check:
    """One statistical test of a claim: the mean of `per_run` must lie between `least` and `most`.

    The bounds are opposite, or one is infinite; by default the mean must be above one point.

    Attributes:
        test: What is measured.
        limit: For a check that tries the claim outside the paper's own setting, what a failure
            shows. Without it, a failure refutes the claim.
        finding: What it shows if this check passes, and all others that have the same finding.
    """

    test: str
    per_run: pd.Series
    limit: str = ""
    least: float = _PERCENT
    most: float = np.inf
    finding: str = ""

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
    """Say whether a claim holds, and why, from the outcomes of its checks.

    It starts with Yes, No or Partly; or with Undecided, if the runs are too few for any of those.
    """
    failed, undecided = (
        [check for check in checks if check.outcome == each] for each in ("fails", "undecided")
    )
    for check in failed:
        if not check.limit:
            return f"No. {check.test} is {100 * check.effect['effect']:.1f} points."
    # A check with neither a limit nor a finding of its own supports all of the claim's findings.
    unmet = {check.finding for check in undecided if not check.limit}
    found = " ".join(dict.fromkeys(c.finding for c in checks if c.finding not in {"", *unmet}))
    limits = ", and ".join(dict.fromkeys(check.limit for check in failed))
    doubt = f" The runs leave {len(undecided)} of {len(checks)} checks undecided." * bool(undecided)
    if failed and found and "" not in unmet:
        return f"Partly. {found} But {limits}.{doubt}"
    return f"Undecided.{doubt}" if undecided else f"Yes. {found}"


def proposition(select: Select) -> list[Check]:
    return [
        _near_zero(
            f"The measured bias minus the formula's, if class 1 has a share of {prior} and the "
            f"class means are {distance} apart in standard deviations",
            select("bias", study="bayes", prior=prior, distance=distance)
            - theory.bayes_bias(prior, distance),
            finding="The bias that we measure matches the formula in every case that we tried.",
        )
        for prior, distance in BAYES_CASES
    ]


def convergence(select: Select) -> list[Check]:
    data = theory.synthetic(weak=CONVERGING["weak"], prior=CONVERGING["prior"])
    best = theory.bayes_performance(data)
    return [
        _near_zero(
            f"The {measure} of {rule} minus the optimal classifier's, with 20,000 training rows of "
            "which 70% are class 1",
            select(measure, study="converging", rule=rule) - getattr(best, measure),
            finding="With 20,000 training rows, its bias and accuracy are the optimal ones.",
        )
        for rule in ("lbfgs", "sgd-averaged")
        for measure in ("bias", "accuracy")
    ]


def systematic_bias(select: Select) -> list[Check]:
    bias = partial(select, "bias", study="wide", **WIDE)
    return [
        Check(
            "SGD's bias with 100 training rows and 1,000 weak features",
            bias(),
            finding="On the paper's data SGD is biased, though the classes are equally common.",
        ),
        Check("SGD's bias with 1,000 training rows", bias(n=1000), "more rows end the bias"),
        Check("SGD's bias with 64 weak features", bias(weak=64), _ONLY_WIDE),
        Check("SGD's bias on centered data", bias(origin=1.0), "centering the data ends the bias"),
    ]


def overestimation(select: Select) -> list[Check]:
    def excess(n: int, origin: float) -> pd.Series:
        weak, strong = (select(f"{g}_multiple", n=n, origin=origin) for g in ("weak", "strong"))
        return (weak - strong) / (weak.abs() + strong.abs()).mean()

    return [
        Check(
            "The weak features' excess weight with 100 training rows. This is (a - b) / (a + b), "
            "where a and b are the weak and the strong weights as multiples of the optimal ones",
            excess(100, 0.0),
            finding="Compared with the optimal weights, the weak features get too much.",
        ),
        Check(
            "The weak features' excess weight with 1,000 training rows",
            excess(1000, 0.0),
            "more rows end it",
        ),
        Check(
            "The weak features' excess weight on centered data",
            excess(100, 1.0),
            "centering ends it",
        ),
    ]


def direction(select: Select) -> list[Check]:
    bias = partial(select, "bias", study="wide", **WIDE)
    return [
        Check(
            "The rise in SGD's bias from 64 to 1,000 weak features",
            bias() - bias(weak=64),
            finding="On the paper's data, more weak features for a class give more bias toward it.",
        ),
        _below(
            "SGD's bias toward class 1 when 1,000 weak features support class 0",
            bias(weak=0, weak_opposed=1000),
        ),
        Check(
            "The rise in SGD's bias from 16 to 64 weak features",
            bias(weak=64) - bias(weak=16),
            _ONLY_WIDE,
        ),
        _near_zero(
            "SGD's bias when each class has 100 weak features, with 1,000 training rows",
            select("bias", study="opposed"),
        ),
        _below(
            "SGD's bias toward class 1 when 64 weak features support class 0",
            bias(weak=0, weak_opposed=64),
            _ONLY_WIDE,
        ),
        Check(
            "SGD's bias toward class 1 when its 1,000 weak features are shifted to have a mean of "
            "0 in class 1 and -1 in class 0",
            bias(origin=2.0),
            "the bias is not toward that class if the same features are shifted to be zero in it",
        ),
    ]


def blame(select: Select) -> list[Check]:
    bias = partial(select, "bias", study="wide", **WIDE)

    def losses(where: str, cell: Point, **meaning: Any) -> list[Check]:
        return [
            _near_zero(
                f"The bias of {rule} minus that of sgd, with {where}",
                bias(rule=rule, **cell) - bias(**cell),
                **meaning,
            )
            for rule in OTHER_LOSSES
        ]

    return [
        *losses(
            "1,000 weak features",
            {},
            finding="With 1,000 weak features, every loss gives the same bias.",
        ),
        *(
            _near_zero(f"The bias of {rule}, which does not use SGD", bias(rule=rule))
            for rule in ("lbfgs", "svm")
        ),
        *losses(
            "64 weak features and a step of 0.001",
            SMALL_STEP,
            limit="with 64 features the loss changes the bias",
        ),
        _near_zero(
            "The bias of lbfgs with 64 weak features", bias(rule="lbfgs", weak=64), _ONLY_WIDE
        ),
        _near_zero(
            "The bias of lbfgs when its intercept is penalized like the weights",
            bias(rule="lbfgs-penalized-intercept"),
            "a fit without SGD is biased too if it penalizes its intercept",
        ),
    ]


def penalties(select: Select) -> list[Check]:
    measure = partial(select, study="implicit")
    return [
        Check(
            "100 times the cosine between the weights of SGD with no penalty and those of the "
            "nearest L2-penalized fit",
            measure("cosine"),
            least=0.8,
            finding="SGD's weights point nearly the same way as those of an L2-penalized fit.",
        ),
        Check(
            "SGD's bias minus that of the nearest L2-penalized fit",
            measure("bias", l1_strength=None) - measure("ridge_bias"),
            least=-0.03,
            most=0.03,
        ),
        Check(
            "Of the features that an L1 penalty keeps, the share that 'experts' keeps too, minus "
            "the share that chance would give",
            measure("overlap") - measure("kept"),
            finding="The fix 'experts' tends to keep the features that an L1 penalty keeps.",
        ),
    ]


def mitigations(select: Select) -> list[Check]:
    def checks(study: str, where: str) -> list[Check]:
        size, accuracy = (
            {name: select(measure, study=study, mitigation=name) for name in PAPERS_MITIGATIONS}
            for measure in ("abs_bias", "accuracy")
        )
        is_real = study == "real"  # the synthetic data only tries the claim's limits
        return [
            Check(
                f"{test}, {where}",
                runs,
                f"on synthetic data {failure}" * (not is_real),
                least,
                finding=success * is_real,
            )
            for test, runs, least, success, failure in (
                (
                    "The absolute bias that the fix 'experts' removes",
                    size["none"] - size["experts"],
                    _PERCENT,
                    "On real data, 'experts' cuts the bias and keeps the accuracy.",
                    "'experts' removes almost no bias",
                ),
                (
                    "The accuracy that the fix 'experts' gains",
                    accuracy["experts"] - accuracy["none"],
                    -_PERCENT,
                    "On real data, 'experts' cuts the bias and keeps the accuracy.",
                    "'experts' loses accuracy",
                ),
                (
                    "The absolute bias after the fix 'parity' minus half of that before it",
                    size["parity"] - size["none"] / 2,
                    0,
                    "The fix 'parity' leaves over half of the bias.",
                    "'parity' removes most of the bias",
                ),
                (
                    "The absolute bias with an L1 penalty minus that after the fix 'experts'",
                    size["l1"] - size["experts"],
                    _PERCENT,
                    "L1 leaves more bias than 'experts' does.",
                    "L1 does about as well as 'experts', or better",
                ),
            )
        ]

    return [
        *checks("real", "on real data"),
        *checks("synthetic", "with 1,000 synthetic weak features"),
        *checks("narrow", "with 64 synthetic weak features"),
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
    return [
        Check("The bias toward women in kitchens, for SGD with small steps", amplification()),
        Check(
            "The fall in the bias toward women in kitchens when the model ignores the scene",
            amplification() - amplification(mitigation="no-context"),
            finding='In our simulation, the scene makes a model say "woman" too often in kitchens.',
        ),
        Check(
            "The bias toward women in kitchens, for SGD with the paper's large steps",
            amplification(rule="sgd"),
            "SGD with the paper's large steps has no such bias",
        ),
        Check(
            "The bias toward women in kitchens, when the person is easy to see (women and men "
            f"are {EASY_TO_SEE} standard deviations apart)",
            amplification(distance=EASY_TO_SEE),
            "the effect is under a point when the person is easy to see",
        ),
    ]


def without_context(select: Select) -> list[Check]:
    left = _amplification(select, mitigation="no-context")
    return [
        _near_zero(
            "For a model that ignores the scene, the bias toward women in kitchens",
            left,
            finding="No bias is left.",
        )
    ]


def networks(select: Select) -> list[Check]:
    bias = partial(select, "bias", study="networks")
    return [
        Check(
            "The bias of a network with one hidden layer, on 128 rows of 256 weak features",
            bias(origin=0.0),
            finding="A network is biased. Centering the data ends that, and mirroring reverses it.",
        ),
        _near_zero("The network's bias on centered data", bias(origin=1.0)),
        _below("The network's bias on mirrored data", bias(origin=2.0)),
    ]


CLAIMS: dict[str, Callable[[Select], list[Check]]] = {
    "The paper's Proposition 1 gives the bias of the most accurate classifier": proposition,
    "With enough data, logistic regression becomes the most accurate classifier": convergence,
    "With little data, SGD is biased where the most accurate classifier is not": systematic_bias,
    "SGD gives weak features too much weight, compared with strong ones": overestimation,
    "The bias favors the class that more weak features support": direction,
    "SGD is to blame for the bias, and the loss is not": blame,
    "SGD acts like an L2 penalty, and 'experts' like an L1 penalty applied afterwards": penalties,
    "The paper's fix 'experts' works, its 'parity' helps little, and L1 is not enough": mitigations,
    "In photos of kitchens, a model takes the scene for evidence of gender": context,
    "Ignoring the scene leaves a model with no bias in kitchens": without_context,
    "The position of the origin causes a bias in a network too (our own question)": networks,
}

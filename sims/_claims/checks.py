"""The eight claims of Leino et al. (ICLR 2019), and what each must show.

Unless a check says otherwise, a difference of under one point counts as none.
The first check of a claim gives its headline effect.
"""

from collections.abc import Callable
from typing import Any

import pandas as pd

import theory
from sims._claims.verdicts import Check, Effect

POINT = 0.01
# A measure's value in each run, averaged over the cells that have the given values on their axes.
Select = Callable[..., pd.Series]

BAYES_CASES = ((0.7, 1), (0.9, 2), (0.3, 1), (0.5, 1))  # prior and distance
WIDE: dict[str, Any] = {"n": 100, "weak": 1000, "weak_opposed": 0, "origin": 0.0, "rule": "sgd"}
WIDE |= {"learning_rate": None}
CONVERGING: dict[str, Any] = {"n": 20_000, "weak": 16, "prior": 0.7}
OTHER_LOSSES = ("sgd-hinge", "sgd-squared-hinge", "sgd-modified-huber", "sgd-perceptron")
# At WIDE the bias is near its ceiling of 25 points, where every rule that has any agrees.
NARROW: dict[str, Any] = {"weak": 64}
SMALL_STEP = NARROW | {"learning_rate": 0.001}
_SOLVERS = ("lbfgs", "svm", "lbfgs-penalized-intercept")
CHANGES: list[dict[str, Any]] = [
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
_UNCENTERED = "the data is not centered"
_AT_THE_CEILING = "the bias is near its ceiling"


def _check(test: str, per_run: pd.Series, **criterion: Any) -> Check:
    return Check(test, Effect.of(per_run), **criterion)


def _none(test: str, per_run: pd.Series, **criterion: Any) -> Check:
    return _check(test, per_run, least=-POINT, most=POINT, **criterion)


def _wide(select: Select, **change: Any) -> pd.Series:
    return select("bias", study="wide", **WIDE | change)


def proposition(select: Select) -> list[Check]:
    return [
        _none(
            f"Sampled Bayes-optimal bias less the formula's, at p = {prior}, D = {distance}",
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
        _none(
            f"{measure.capitalize()} of {rule} less the Bayes-optimal one, at n = 20,000, p = 0.7",
            select(measure, study="converging", rule=rule) - best,
        )
        for rule in ("lbfgs", "sgd-averaged")
        for measure, best in optimum.items()
    ]


def systematic_bias(select: Select) -> list[Check]:
    return [
        _check("Bias of sgd at p = 1/2, n = 100, 1,000 weak features", _wide(select), least=POINT),
        _check("The same at n = 1,000", _wide(select, n=1000), least=POINT, condition="n is small"),
        _check(
            "The same with 64 weak features",
            _wide(select, **NARROW),
            least=POINT,
            condition=_AT_THE_CEILING,
        ),
        _check("The same, centered", _wide(select, origin=1.0), least=POINT, condition=_UNCENTERED),
    ]


def overestimation(select: Select) -> list[Check]:
    def excess(n: int, origin: float) -> pd.Series:
        weak, strong = (select(f"{g}_multiple", n=n, origin=origin) for g in ("weak", "strong"))
        return (weak - strong) / (weak.abs() + strong.abs()).mean()

    test = "Weak less strong weights, as multiples of their optima, over their total"
    return [
        _check(f"{test} (n = 100)", excess(100, 0.0), least=POINT),
        _check("The same at n = 1,000", excess(1000, 0.0), least=POINT, condition="n is small"),
        _check("The same, centered", excess(100, 1.0), least=POINT, condition=_UNCENTERED),
    ]


def direction(select: Select) -> list[Check]:
    return [
        _check(
            "Bias with 1,000 weak features less that with 64",
            _wide(select) - _wide(select, weak=64),
            least=POINT,
        ),
        _check(
            "Bias when the 1,000 support class 0",
            _wide(select, weak=0, weak_opposed=1000),
            most=-POINT,
        ),
        _check(
            "Bias with 64 weak features less that with 16",
            _wide(select, **NARROW) - _wide(select, weak=16),
            least=POINT,
            condition=_AT_THE_CEILING,
        ),
        _check(
            "Bias when the 64 support class 0",
            _wide(select, weak=0, weak_opposed=64),
            most=-POINT,
            condition=_AT_THE_CEILING,
        ),
        _check(
            "Bias when the 1,000 support class 1 but are zero in it (origin 2)",
            _wide(select, origin=2.0),
            least=POINT,
            condition="the features are near zero in the class that they do not support",
        ),
    ]


def blame(select: Select) -> list[Check]:
    return [
        *(
            _none(f"Bias of {rule} less that of sgd", _wide(select, rule=rule) - _wide(select))
            for rule in OTHER_LOSSES
        ),
        *(
            _none(f"Bias of {rule}, which uses no SGD", _wide(select, rule=rule))
            for rule in ("lbfgs", "svm")
        ),
        *(
            _none(
                f"Bias of {rule} less that of sgd, with 64 weak features and a step of 0.001",
                _wide(select, rule=rule, **SMALL_STEP) - _wide(select, **SMALL_STEP),
                condition=_AT_THE_CEILING,
            )
            for rule in OTHER_LOSSES
        ),
        _none(
            "Bias of lbfgs with 64 weak features",
            _wide(select, rule="lbfgs", **NARROW),
            condition=_AT_THE_CEILING,
        ),
        _none(
            "Bias of the converged fit that penalizes its intercept, which uses no SGD either",
            _wide(select, rule="lbfgs-penalized-intercept"),
            condition="the other solver leaves its intercept unpenalized",
        ),
    ]


def penalties(select: Select) -> list[Check]:
    def measure(name: str) -> pd.Series:
        return select(name, study="implicit")

    return [
        _check(
            "Cosine of unpenalized sgd's weights with the nearest ridge fit's",
            measure("cosine"),
            least=0.8,
        ),
        _check(
            "Its bias less that fit's",
            select("bias", study="implicit", l1_strength=None) - measure("ridge_bias"),
            least=-3 * POINT,
            most=3 * POINT,
        ),
        _check(
            "Share of L1's features that an equally sparse expert keeps, above chance",
            measure("overlap") - measure("kept"),
            least=POINT,
        ),
    ]


def mitigations(select: Select) -> list[Check]:
    def checks(study: str, where: str, condition: str) -> list[Check]:
        def size(mitigation: str) -> pd.Series:
            return select("abs_bias", study=study, mitigation=mitigation)

        accuracy = select("accuracy", study=study, mitigation="experts")
        criteria: list[tuple[str, pd.Series, float]] = [
            ("|B| removed by experts", size("none") - size("experts"), POINT),
            (
                "Accuracy gained by experts",
                accuracy - select("accuracy", study=study, mitigation="none"),
                -POINT,
            ),
            (
                "|B| left by parity, beyond half of the original",
                size("parity") - size("none") / 2,
                0,
            ),
            ("|B| left by L1, beyond what experts leave", size("l1") - size("experts"), POINT),
        ]
        return [
            _check(f"{test}, {where}", runs, least=least, condition=condition)
            for test, runs, least in criteria
        ]

    synthetic = "the data is real, not synthetic"
    return [
        *checks("real", "averaged over the real data sets", ""),
        *checks("synthetic", "on the synthetic row", synthetic),
        *checks("narrow", "with 64 weak features", synthetic),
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
}

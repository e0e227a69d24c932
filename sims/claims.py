"""Test each claim of the paper (Leino et al., ICLR 2019) by simulation, and give a verdict."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

import fwba_jax
import theory
from figures._typeset import escape_markdown, markdown
from sims import Experiment, Job, Sweep, grid, main
from sims._data import Available, DataFlags
from sims._data.reported import PAPERS_MITIGATIONS
from sims._runner.experiment import Point
from sims._trials import Measures, bias_and_accuracy, job_of
from sims._verdicts import (
    BAYES_CASES,
    CHANGES,
    CLAIMS,
    CONVERGING,
    EASY_TO_SEE,
    FOR_NETWORKS,
    HARD_TO_SEE,
    KITCHEN_RULES,
    NARROW,
    OPPOSED,
    WIDE,
    Check,
    verdict,
)
from sims.implicit_l2 import ImplicitL2
from sims.kitchen import Kitchen
from sims.overestimation import Overestimation
from sims.real_data import RealData

_PREAMBLE = """\
```sh
python -m sims.claims
```

This page is that command's output. It tests the claims of Leino et al. (ICLR 2019), as we know
them from the paper's abstract and a lecture on it; we have not read the paper itself. The tests
are ours, and so is the last question.

Each row is one check. Its effect is a mean over {runs} training runs, in percentage points,
with its 95% interval in brackets. The check passes if the whole interval is what the claim
needs, and fails if none of it does. Otherwise it is undecided.

Unless a row says otherwise, a model is trained by SGD on 100 rows of our reconstruction of the
paper's data. That has two equally common classes, 2 strong features and 1,000 weak (very noisy)
ones. The bias is how often the model predicts class 1, minus how often class 1 occurs. With so
many weak features it is near its greatest value, 25 points, so we also try 64.

The names sgd-hinge, sgd-squared-hinge, sgd-modified-huber and sgd-perceptron mean SGD with
those losses, and sgd-averaged averages its weights over time. The rule lbfgs is logistic
regression run to convergence, and svm is a linear support vector machine. The paper's fixes are
`parity`, which drops small weights until both classes have as many; `experts`, which keeps only
each class's largest weights; and training with an L1 penalty.

Claims 9 and 10 use the simulated photos of `sims.kitchen`. To leave out any bias that is the
same in all scenes, we take half of the difference between the bias in kitchens and that
elsewhere."""
_CLAIM = ["claim", "statement", "verdict"]
_PAPERS_SETS = ("arcene", "colon", "micromass", "pc/mac", "prostate")


@dataclass(frozen=True)
class _Cells(Sweep):
    """A sweep over an explicit list of parameter settings, `cells`, in place of a grid."""

    cells: list[Point]

    def points(self) -> list[Point]:
        return self.cells


class _SampledBayes(Experiment):
    """Measures the Bayes-optimal classifier's bias on sampled rows, to check its closed form."""

    def points(self) -> list[Point]:
        return [{"prior": prior, "distance": distance} for prior, distance in BAYES_CASES]

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        return [job_of(self._run, points, lambda point: ("sampled Bayes", point), chunk=50)]

    def _run(self, points: list[Point], seed: int, run: int) -> Iterator[Measures]:
        for point in points:
            block = theory.Group(4, 0.0, point["distance"] / 2, 1.0)
            data = theory.Gaussians([block], point["prior"])
            coef, intercept = theory.bayes_classifier(data)
            X, y = fwba_jax.sample(data, 20_000, seed=seed, run=run)
            yield bias_and_accuracy(X @ coef + intercept > 0, y)


@dataclass(frozen=True)
class Claims(Experiment, DataFlags):
    """Test each claim of Leino et al. (ICLR 2019) by simulation, against fixed criteria."""

    name = figure = "claims"
    document_names = "claims.csv", "checks.csv", "claims.md"
    default_seeds = 100

    datasets: tuple[str, ...] = ()
    """The real data for claim 8. By default those of arcene, colon, micromass, pc/mac and prostate
    that are at hand, or failing that breast-cancer."""

    def resolved(self) -> "Claims":
        found = self.datasets or tuple(Available(self.read_set, _PAPERS_SETS))
        return replace(self, datasets=found or ("breast-cancer",))

    def points(self) -> list[Point]:
        return [
            {"study": name} | point for name, study in self._studies for point in study.points()
        ]

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        jobs, first = [], 0
        for _, study in self._studies:
            own = dict(enumerate(study.points(), first))
            first += len(own)
            if active := {cell: point for cell, point in own.items() if cell in points}:
                jobs += study.jobs(active)
        return jobs

    def inputs(self) -> Mapping[str, Any]:
        return dict(self._studies)["real"].inputs()

    def documents(self, summary: pd.DataFrame, runs: pd.DataFrame) -> dict[str, Any]:
        checks = self._checks(runs)
        page = [
            "# Verdicts on the paper's claims",
            _PREAMBLE.format(runs=summary["seeds"].max()),
            escape_markdown(self.remarks(summary)[-1]),
        ]
        for (number, statement, outcome), own in checks.groupby(_CLAIM):
            table = markdown(pd.DataFrame(map(_describe, own.itertuples()))).strip()
            page += [f"## {number}. {statement}", f"**Verdict.** {outcome}", table]
        return {
            "claims.csv": checks.drop_duplicates("claim"),
            "checks.csv": checks,
            "claims.md": "\n\n".join(page) + "\n",
        }

    def table(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        return (
            self._checks(runs)[_CLAIM]
            .drop_duplicates()
            .astype(str)
            .replace({"verdict": r"\..*"}, "", regex=True)
        )

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        return [
            "claims.md gives the reason for each verdict, and every check.",
            f"The real data of claim 8 is {', '.join(self.datasets)}.",
        ]

    def _checks(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Tabulate every check beside its claim's verdict. A claim's headline check comes first."""
        return pd.DataFrame(
            {
                "claim": number,
                **check.effect,
                "verdict": verdict(checks),
                "statement": statement,
                "test": check.test,
                "least": check.least,
                "most": check.most,
                "outcome": check.outcome,
            }
            for number, (statement, checks) in enumerate(judge(self.points(), runs).items(), 1)
            for check in checks
        )

    @cached_property
    def _studies(self) -> list[tuple[str, Experiment]]:
        """List the experiments to run to test the paper's claims, as (name, experiment) pairs."""
        mitigated = RealData(mitigation=PAPERS_MITIGATIONS, **self.flags_for(RealData))
        kitchen = Kitchen(
            distance=(HARD_TO_SEE, EASY_TO_SEE),
            context=Kitchen.context[:1],
            rule=KITCHEN_RULES,
            mitigation=("none", "no-context"),
            blend=(),
        )
        return [
            ("bayes", _SampledBayes()),
            ("converging", _Cells(grid(**CONVERGING, rule=("lbfgs", "sgd-averaged")))),
            ("wide", _Cells([WIDE | change for change in CHANGES])),
            ("weights", Overestimation(rule=("sgd",), n=(100, 1000))),
            ("weights", Overestimation(rule=("sgd",), n=(100,), origin=1.0)),
            ("implicit", ImplicitL2(learning_rate=None, epochs=(5,), l1_strength=(0.1,))),
            ("real", mitigated),
            ("synthetic", replace(mitigated, datasets=("synthetic",))),
            ("narrow", _Cells(grid(**WIDE | NARROW, mitigation=PAPERS_MITIGATIONS))),
            ("kitchen", kitchen),
            ("opposed", _Cells([OPPOSED])),
            ("networks", _Cells(grid(**FOR_NETWORKS, rule="mlp", origin=(0.0, 1.0, 2.0)))),
        ]


def judge(points: list[Point], runs: pd.DataFrame) -> dict[str, list[Check]]:
    """Evaluate the statistical checks of each of the paper's claims, keyed by the claim's text.

    `runs` has a row per training run; its `cell` column indexes the parameter settings `points`.
    """
    runs = runs.assign(abs_bias=runs["bias"].abs())

    def select(measure: str, **axes: Any) -> pd.Series:
        cells = [c for c, point in enumerate(points) if axes.items() <= point.items()]
        return runs[runs["cell"].isin(cells)].groupby("run")[measure].mean()

    return {statement: checks(select) for statement, checks in CLAIMS.items()}


def _describe(check: Any) -> dict[str, str]:
    """Format a row of the table of checks as text, with its effect and criterion in percent."""
    if check.least == -check.most:
        criterion = f"within {100 * check.most:g} of zero"
    elif check.most == np.inf:
        criterion = f"above {100 * check.least:g}"
    else:
        criterion = f"below {100 * check.most:g}"
    effect = f"{100 * check.effect:z.2f} ({100 * check.low:z.2f}, {100 * check.high:z.2f})"
    return {
        "what we measure": check.test,
        "effect in points (95% interval)": effect,
        "what the claim needs": criterion,
        "outcome": check.outcome,
    }


if __name__ == "__main__":
    main(Claims)

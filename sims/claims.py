"""Test each claim of the paper (Leino et al., ICLR 2019) by simulation, and give a verdict."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd

import fwba_jax
import theory
from figures import _typeset as typeset
from sims import Experiment, Job, Sweep, grid, main
from sims._claims.checks import (
    BAYES_CASES,
    CHANGES,
    CLAIMS,
    CONVERGING,
    EASY_TO_SEE,
    HARD_TO_SEE,
    KITCHEN_RULES,
    NARROW,
    WIDE,
)
from sims._claims.reported import PAPERS_MITIGATIONS
from sims._claims.verdicts import Check, verdict
from sims._data.flags import DataFlags
from sims._runner.experiment import INCIDENTAL, Point
from sims._trials.job import bias_and_accuracy, job_of
from sims.implicit_l2 import ImplicitL2
from sims.kitchen import Kitchen
from sims.overestimation import Overestimation
from sims.real_data import RealData

_PREAMBLE = """\
```sh
python -m sims.claims
```

The claims are those of Leino et al. (ICLR 2019), as we know them from its abstract and a lecture;
we have not read the paper. The tests are ours, by default on our reconstruction of its Gaussian
data. Each effect is a mean over {runs} runs, in percent, with its 95% interval. A check is decided
only when the whole interval is on one side of its criterion.

With 1,000 weak features the bias is near its ceiling of 25 points, so we also try 64. Claims 9 and
10 use `sims.kitchen`'s defaults."""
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
        return [
            job_of(partial(self._run, cell, **point), {cell: ("sampled Bayes", point)}, chunk=50)
            for cell, point in points.items()
        ]

    def _run(self, cell: int, seed: int, run: int, prior: float, distance: float) -> Iterator[Any]:
        data = theory.Gaussians([theory.Group(4, 0.0, distance / 2, 1.0)], prior)
        coef, intercept = theory.bayes_classifier(data)
        X, y = fwba_jax.sample(data, 20_000, seed=seed, run=run)
        yield cell, bias_and_accuracy(X @ coef + intercept > 0, y)


@dataclass(frozen=True, kw_only=True)
class Claims(Experiment):
    """Test each claim of Leino et al. (ICLR 2019) by simulation, against fixed criteria."""

    name = figure = "claims"
    default_seeds = 100

    datasets: tuple[str, ...] = ()
    """The real data for claim 8. By default those of arcene, colon, micromass, pc/mac and prostate
    that are at hand, or failing that breast-cancer."""
    data_dir: Path | None = field(default=None, metadata=INCIDENTAL)
    """Where named sets are kept; by default $FWBA_DATA, else your cache folder."""

    def resolved(self) -> "Claims":
        read = partial(DataFlags(data_dir=self.data_dir).read_or_explain, fwba_jax.datasets.load)
        found = self.datasets or tuple(n for n in _PAPERS_SETS if not isinstance(read(n), str))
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
        results = judge(self.points(), runs)
        claims = pd.DataFrame(
            {
                "claim": number,
                **checks[0].measured._asdict(),
                "verdict": verdict(checks),
                "statement": statement,
                "test": checks[0].test,
            }
            for number, (statement, checks) in enumerate(results.items(), 1)
        )
        details = pd.DataFrame(
            {"claim": number, **check.as_row()}
            for number, checks in enumerate(results.values(), 1)
            for check in checks
        )
        return {
            "claims.csv": claims,
            "checks.csv": details,
            "claims.md": self._page(results, summary),
        }

    def table(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        rows = [
            (f"{number}. {statement}", _describe(checks[0])[1], verdict(checks))
            for number, (statement, checks) in enumerate(judge(self.points(), runs).items(), 1)
        ]
        return pd.DataFrame(rows, columns=["claim", "effect %", "verdict"])

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        return [
            "Each effect has its 95% interval; claims.md has every check.",
            f"The real data of claim 8 is {', '.join(self.datasets)}.",
        ]

    def _page(self, results: dict[str, list[Check]], summary: pd.DataFrame) -> str:
        blocks = [
            "# Verdicts on the paper's claims",
            _PREAMBLE.format(runs=summary["seeds"].max()),
            typeset.escape_markdown(self.remarks(summary)[-1]),
        ]
        for number, (statement, checks) in enumerate(results.items(), 1):
            columns = ["test", "effect", "criterion", "outcome"]
            table = typeset.markdown(pd.DataFrame(map(_describe, checks), columns=columns))
            blocks += [
                f"## {number}. {statement}",
                f"**Verdict: {verdict(checks)}.**",
                table.strip(),
            ]
        return "\n\n".join(blocks) + "\n"

    @cached_property
    def _studies(self) -> list[tuple[str, Experiment]]:
        """List the experiments to run to test the paper's claims, as (name, experiment) pairs."""
        mitigated = RealData(
            datasets=self.datasets, mitigation=PAPERS_MITIGATIONS, data_dir=self.data_dir
        )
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


def _describe(check: Check) -> tuple[str, str, str, str]:
    """Format a check as a table row: test, effect and interval in percent, criterion, outcome."""
    effect, low, high = (f"{100 * value:z.2f}" for value in check.measured)
    bounds = {"above": check.least, "below": check.most}
    criterion = " and ".join(
        f"{side} {100 * bound:g}" for side, bound in bounds.items() if abs(bound) <= 1
    )
    if check.least == -check.most:
        criterion = f"within {100 * check.most:g}"
    return check.test, f"{effect} ({low}, {high})", criterion, check.outcome


if __name__ == "__main__":
    main(Claims)

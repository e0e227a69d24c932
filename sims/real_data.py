"""Reproduce the paper's table of bias and accuracy under each mitigation, on real data sets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

import fwba_jax
import theory
from figures import _typeset as typeset
from sims import Experiment, Job, grid, main
from sims._claims.reported import reported
from sims._data.flags import DataFlags
from sims._runner.experiment import Described, OneOf, Point
from sims._sweep.axes import method_at

if TYPE_CHECKING:
    from fwba_jax.datasets import Dataset

_SYNTHETIC, _SYNTHETIC_ROWS = theory.synthetic(), 100
_USUAL = (
    *("arcene", "colon", "glioma", "micromass", "pc/mac", "prostate", "smokers"),
    *("synthetic", "breast-cancer"),
)
_MITIGATIONS = ("none", "parity", "experts", "l1", "centered", "debiased", "standardized-lbfgs")
_SHOWN = ("bias", "abs_bias", "accuracy", "abs_bias_floor", "prior", "asymmetry")
_NOTES = [
    "Standard errors are over splits of one data set; a new sample would differ by more.",
    "The floor is the mean |B| that an unbiased model with as many errors has on these test rows.",
    "Reported columns are those of Leino et al. (ICLR 2019) for SGD, whose bias has no sign.",
]


@dataclass(frozen=True, kw_only=True)
class RealData(Experiment, DataFlags):
    """Compare mitigations' bias and accuracy on the same stratified 75/25 splits of real data.

    --seeds is the number of splits.
    """

    name = figure = "real_data"
    default_seeds = 100
    baseline: ClassVar = ("mitigation", "none")
    shown: ClassVar = dict.fromkeys((*_SHOWN, "reported_bias", "reported_accuracy"), ".1%")
    _memory_remedy = (
        "The engine trains on dense rows; fwba_jax.estimators keeps sparse ones sparse."
    )

    datasets: tuple[str, ...] = ()
    """Names, or paths of .mat or .npz files that hold X and Y. By default all of arcene, colon,
    glioma, micromass, pc/mac, prostate, smokers, synthetic and breast-cancer that are at hand."""
    mitigation: tuple[str, ...] = _MITIGATIONS
    """The mitigations to compare; MODULE:NAME is a function of your own."""
    rule: tuple[str, ...] = ("sgd",)
    """Any rules of sims.asymmetry_sweep; MODULE:NAME is a scikit-learn classifier of your own."""
    split_by_row: bool = False
    """Let replicates of one micromass strain fall on both sides of a split."""

    def points(self) -> list[Point]:
        names = [
            OneOf("data set", fwba_jax.datasets.DATASETS).respell(name)
            for name in self.datasets or _USUAL
        ]
        points = grid(dataset=names, rule=self.rule, mitigation=self.mitigation)
        if self.mitigation != RealData.mitigation:
            return points
        # By default, a mitigation is skipped for the rules that it does not support.
        rules = {name: method_at({"rule": name})[0] for name in self.rule}
        named = fwba_jax.mitigations.MITIGATIONS
        return [p for p in points if named[p["mitigation"]].supports(rules[p["rule"]])]

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        from sims._trials.splits import Splits

        methods = {cell: method_at(point) for cell, point in points.items()}
        jobs = []
        for name, data in self._loaded.items():
            own = {cell: methods[cell] for cell in points if points[cell]["dataset"] == name}
            if own and name == "synthetic":
                jobs += _synthetic_jobs(own)
            elif own and not isinstance(data, str):
                data = replace(data, groups=None) if self.split_by_row else data
                jobs.append(Splits(name, data, own).job())
        if not jobs:
            raise ValueError("None of the data sets is at hand; pass --download.")
        return jobs

    def inputs(self) -> dict[str, Any]:
        return {
            name: (data.X, data.y)
            for name, data in self._loaded.items()
            if not isinstance(data, str) and name != "synthetic"
        }

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        def facts(point: Point) -> Point:
            name, data = point["dataset"], self._loaded[point["dataset"]]
            own = {"prior": np.nan, "note": f"Not run. {data}"}
            if not isinstance(data, str):
                prior = _SYNTHETIC.prior if name == "synthetic" else data.y.mean()
                own = {"prior": prior, "note": ""}
            method = point["mitigation"] if point["rule"] == "sgd" else ""
            return own | reported(name, method)

        return summary.join(pd.DataFrame(map(facts, self.points())))

    def documents(self, summary: pd.DataFrame, runs: pd.DataFrame) -> dict[str, str]:
        table = self.table(summary, runs)
        notes = ["± is one standard error.", *self.remarks(summary)]
        return {
            "table.md": typeset.markdown(table, notes),
            "table.tex": typeset.latex(table, notes),
        }

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        missing = summary[summary["note"] != ""].drop_duplicates("dataset")
        notes = [f"{row.dataset}: {row.note}" for row in missing.itertuples()]
        if "synthetic" in self._loaded:
            notes.append(
                "Each synthetic run draws 100 new rows; a linear model is measured exactly."
            )
        return _NOTES + notes

    @cached_property
    def _loaded(self) -> "dict[str, Dataset | str]":
        """Each data set by name. A missing default set maps to a message on how to get it."""
        read = self.read if self.datasets else self.read_or_explain
        return {
            name: read(fwba_jax.datasets.load, name)
            for name in dict.fromkeys(p["dataset"] for p in self.points())
        }


def _synthetic_jobs(methods: Mapping[int, tuple[Any, Any]]) -> list[Job]:
    """Plan the runs on the synthetic data set, which draw new rows in place of splitting one.

    `methods` has the learning rule and the mitigation of each parameter setting, by its index.
    """
    cells = {
        cell: fwba_jax.Cell(_SYNTHETIC, _SYNTHETIC_ROWS, *how) for cell, how in methods.items()
    }
    (family,) = fwba_jax.plan(cells, weights=True)

    def made_by(cell: int) -> tuple[Any, ...]:
        return "with asymmetry", *family.made_by(cell)

    work = Described(partial(_with_asymmetry, family), made_by)
    return [Job(list(cells), work, family.chunk, family.memory)]


def _with_asymmetry(family: Any, seed: int, runs: range) -> pd.DataFrame:
    rows = family.run(seed, runs)
    asymmetry = fwba_jax.metrics.asymmetry
    rows["asymmetry"] = [np.nan if coef is None else asymmetry(coef) for coef in rows["coef"]]
    return rows.drop(columns=["coef", "intercept", "path"])


if __name__ == "__main__":
    main(RealData)

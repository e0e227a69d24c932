"""Reproduce the paper's table of bias and accuracy under each mitigation, on real data sets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy

import fwba_jax
import theory
from figures._typeset import latex, markdown
from fwba_jax.datasets import Dataset
from sims import Experiment, Job, grid, main
from sims._data import Available, DataFlags
from sims._data.reported import reported
from sims._runner.experiment import Described, Mistake, OneOf, Point
from sims._sweep import method_at
from sims._trials import bias_and_accuracy, group_by

_SYNTHETIC, _SYNTHETIC_ROWS = theory.synthetic(), 100
_USUAL = (
    *("arcene", "colon", "glioma", "micromass", "pc/mac", "prostate", "smokers"),
    *("synthetic", "breast-cancer"),
)
_MITIGATIONS = ("none", "parity", "experts", "l1", "centered", "debiased", "standardized-lbfgs")
_SHOWN = (
    "bias",
    "abs_bias",
    "accuracy",
    "abs_bias_floor",
    "bias_low",
    "bias_high",
    "prior",
    "asymmetry",
)
_TEST_SHARE, _SHUFFLES = 0.25, 20
_BATCH_BYTES = 4 << 20
_COPIES = 10  # of the data, which training holds at most
_NOTES = [
    "Standard errors are over splits of one data set; a new sample would differ by more.",
    "The floor is the absolute bias that chance alone gives: that of an unbiased model with as "
    "many errors, on as many test rows.",
    "For each split we also average the bias over 20 orders of the training rows. 95% of those "
    "averages lie between bias low and bias high.",
    "Reported columns are those of Leino et al. (ICLR 2019) for SGD, which give a bias's size "
    "but not its sign.",
    "On the synthetic data each run draws 100 new rows, and a linear model is measured exactly.",
]


@dataclass(frozen=True)
class RealData(Experiment, DataFlags):
    """Compare mitigations' bias and accuracy on the same stratified 75/25 splits of real data.

    --seeds is the number of splits.
    """

    name = figure = "real_data"
    document_names = "table.md", "table.tex"
    default_seeds = 100
    baseline = ("mitigation", "none")
    shown = dict.fromkeys((*_SHOWN, "reported_bias", "reported_accuracy"), ".1%")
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
        jobs = []
        for name, own in group_by("dataset", points).items():
            methods = {cell: method_at(point) for cell, point in own.items()}
            if name == "synthetic":
                jobs.append(_synthetic_job(methods))
            elif data := self._sets.get(name):
                data = replace(data, groups=None) if self.split_by_row else data
                jobs.append(Splits(name, data, methods).job())
        return jobs

    def inputs(self) -> dict[str, Any]:
        return {name: (data.X, data.y) for name, data in self._sets.items()}

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        priors = {name: data.y.mean() for name, data in self._sets.items()}
        priors["synthetic"] = _SYNTHETIC.prior
        facts = [
            {"prior": priors.get(row.dataset), "note": self._sets.missing.get(row.dataset, "")}
            | reported(row.dataset, row.mitigation if row.rule == "sgd" else "")
            for row in summary.itertuples()
        ]
        if "bias_of_20" in runs:
            by_split = runs.groupby("cell")["bias_of_20"]
            summary = summary.assign(
                bias_low=by_split.quantile(0.025), bias_high=by_split.quantile(0.975)
            )
        return summary.join(pd.DataFrame(facts))

    def documents(self, summary: pd.DataFrame, runs: pd.DataFrame) -> dict[str, str]:
        table = self.table(summary, runs)
        notes = ["± is one standard error.", *self.remarks(summary)]
        return {"table.md": markdown(table, notes), "table.tex": latex(table, notes)}

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        return _NOTES + self._sets.notes

    @cached_property
    def _sets(self) -> Available[Dataset]:
        """The data sets to split. The synthetic one is not loaded, since its runs draw new rows."""
        names = [point["dataset"] for point in self.points() if point["dataset"] != "synthetic"]
        return Available(self.read_set, names, required=bool(self.datasets))


def _synthetic_job(methods: Mapping[int, tuple[Any, Any]]) -> Job:
    """Plan the runs on the synthetic data set, which draw new rows in place of splitting one.

    `methods` has the learning rule and the mitigation of each parameter setting, by its index.
    """
    cells = {
        cell: fwba_jax.Cell(_SYNTHETIC, _SYNTHETIC_ROWS, *how) for cell, how in methods.items()
    }
    (family,) = fwba_jax.plan(cells, weights=True)

    def work(seed: int, runs: range) -> pd.DataFrame:
        rows = family.run(seed, runs)
        asymmetry = rows["coef"].map(fwba_jax.metrics.asymmetry, na_action="ignore").astype(float)
        return rows.drop(columns=["coef", "intercept", "path"]).assign(asymmetry=asymmetry)

    described = Described(work, lambda cell: ("with asymmetry", *family.made_by(cell)))
    return Job(list(cells), described, family.chunk, family.memory)


@dataclass(frozen=True, eq=False)
class Splits:
    """Trains and tests several methods on the same repeated train/test splits of `data`.

    `methods` maps each parameter setting's index to its learning rule and mitigation.
    """

    name: str
    data: Dataset
    methods: Mapping[int, tuple[Any, Any]]

    def job(self) -> Job:
        if min(self.data.y.sum(), (~self.data.y).sum()) < 2:
            raise Mistake(f"{self.name} needs at least two rows of each class to be split.")
        memory = _COPIES * 4.0 * self.batch * np.prod(self.data.X.shape, dtype=float)
        work = Described(self, lambda cell: ("splits", self.data, *self.methods[cell]))
        return Job(list(self.methods), work, max(self.batch, 2), memory)

    @property
    def batch(self) -> int:
        """Choose how many train/test splits to fit at once: up to 10, as memory allows.

        It is one if rows are grouped (as by patient), since the splits' sizes then differ.
        """
        fitting = _BATCH_BYTES // (4 * np.prod(self.data.X.shape, dtype=int))
        return int(np.clip(fitting, 1, 10)) if self.data.groups is None else 1

    def __call__(self, seed: int, runs: range) -> pd.DataFrame:
        batches = [self._measure(seed, range(run, run + self.batch)) for run in runs[:: self.batch]]
        rows = pd.concat(batches, ignore_index=True)
        return rows[rows["run"] < runs.stop]

    def fit(self, seed: int, runs: range) -> tuple[dict[int, Any], np.ndarray]:
        """Train each method on each run's split; return the models and the test rows' indices."""
        y, groups = self.data.y, self.data.groups
        train, test = self._split(seed, runs)
        X, units = self._rows(train), None if groups is None else groups[train]
        tasks = {
            rule: fwba_jax.mitigations.Task(rule, X, y[train], seed=seed, runs=runs, groups=units)
            for rule, _ in self.methods.values()
        }
        models = {
            cell: tasks[rule].apply(mitigation) for cell, (rule, mitigation) in self.methods.items()
        }
        return models, test

    def _split(self, seed: int, runs: range) -> list[np.ndarray]:
        """Return the indices of each run's training rows, and those of its test rows."""
        test = np.stack([held_out_rows(self.data.y, self.data.groups, seed, run) for run in runs])
        return [np.nonzero(rows)[1].reshape(len(runs), -1) for rows in (~test, test)]

    def _rows(self, indices: np.ndarray) -> np.ndarray:
        """Gather the rows at a matrix of `indices`, as dense float32."""
        rows = self.data.X[indices.ravel()].astype(np.float32)
        return (rows.toarray() if scipy.sparse.issparse(rows) else rows).reshape(*indices.shape, -1)

    def _measure(self, seed: int, runs: range) -> pd.DataFrame:
        models, test = self.fit(seed, runs)
        X, y = self._rows(test).astype(float), self.data.y[test]
        tables = []
        for cell, model in models.items():
            predicted = ~y if model.failed.all() else model.predict(X)  # failures are blanked below
            linear = isinstance(model, fwba_jax.LinearModel)
            measures = pd.DataFrame(bias_and_accuracy(predicted, y)).assign(
                asymmetry=fwba_jax.metrics.asymmetry(model.coef) if linear else np.nan,
                abs_bias_floor=list(map(chance_abs_bias, predicted != y)),
            )
            rule, mitigation = self.methods[cell]
            if mitigation.name == "none" and linear and rule.steps(1) and not model.failed.all():
                measures["bias_of_20"] = self._mean_of_shuffles(rule, seed, runs, X, y)
            measures.loc[model.failed] = np.nan
            status = {"failed": model.failed, "converged": model.converged}
            tables.append(measures.assign(cell=cell, run=runs, **status))
        return pd.concat(tables)

    def _mean_of_shuffles(self, rule: Any, seed: int, runs: range, X: Any, y: Any) -> np.ndarray:
        """Average each split's bias on its test rows over fits that differ only in their order."""
        train, _ = self._split(seed, runs)
        rows, biases = (self._rows(train), self.data.y[train]), []
        for shuffle in range(1, _SHUFFLES + 1):
            own = [run + (shuffle << 48) for run in runs]  # far from any other run's index
            model = fwba_jax.mitigations.Task(rule, *rows, seed=seed, runs=own).baseline()
            biases.append(
                np.where(model.failed, np.nan, (model.decision_function(X) > 0).mean(axis=1))
            )
        return np.mean(biases, axis=0) - y.mean(axis=1)


def held_out_rows(y: np.ndarray, units: np.ndarray | None, seed: int, run: int) -> np.ndarray:
    """Choose a run's test rows, as a mask: a random quarter of each class.

    Rows with the same value in `units`, such as one patient's, stay on the same side of the split.
    """
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(run,)).generate_state(2))
    unit = np.arange(len(y)) if units is None else units
    chosen = []
    for label in (False, True):
        own = np.unique(unit[y == label])
        chosen.append(rng.permutation(own)[: max(1, round(_TEST_SHARE * len(own)))])
    return np.isin(unit, np.concatenate(chosen))


def chance_abs_bias(wrong: np.ndarray) -> float:
    """Compute the expected absolute bias of an unbiased model with the errors marked in `wrong`.

    Bias is the predicted less the true share of class 1. Each error is taken to be a false positive
    or a false negative by the toss of a coin.
    """
    # The mean distance from its start of a fair walk of k steps is 2 / Beta(ceil(k / 2), 1 / 2).
    errors = int(wrong.sum())
    return float(2 / scipy.special.beta((errors + 1) // 2, 0.5) / len(wrong)) if errors else 0.0


if __name__ == "__main__":
    main(RealData)

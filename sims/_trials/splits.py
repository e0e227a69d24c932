"""Repeated train/test splits of one data set, and what is measured on them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool
from scipy import sparse
from scipy.special import beta

from fwba_jax import LinearModel
from fwba_jax.datasets import Dataset
from fwba_jax.metrics import asymmetry
from fwba_jax.mitigations import Mitigation, Task
from sims import Job
from sims._runner.experiment import Described
from sims._trials.job import bias_and_accuracy

TEST_SHARE = 0.25
_BATCH_BYTES = 4 << 20
_COPIES = 10  # of the data, which training holds at most


def held_out_rows(
    y: Bool[np.ndarray, " n"], units: np.ndarray | None, seed: int, run: int
) -> Bool[np.ndarray, " n"]:
    """Choose a run's test rows, as a mask: a random quarter of each class.

    Rows with the same value in `units`, such as one patient's, stay on the same side of the split.
    """
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(run,)).generate_state(2))
    unit = np.arange(len(y)) if units is None else units
    chosen = []
    for label in (False, True):
        own = np.unique(unit[y == label])
        chosen.append(rng.permutation(own)[: max(1, round(TEST_SHARE * len(own)))])
    return np.isin(unit, np.concatenate(chosen))


@dataclass(frozen=True, eq=False)
class Splits:
    """Trains and tests several methods on the same repeated train/test splits of `data`.

    `methods` maps each parameter setting's index to its learning rule and mitigation.
    """

    name: str
    data: Dataset
    methods: Mapping[int, tuple[Any, Mitigation]]

    def job(self) -> Job:
        if min(self.data.y.sum(), (~self.data.y).sum()) < 2:
            raise ValueError(f"{self.name} needs at least two rows of each class to be split.")
        memory = _COPIES * 4.0 * self.batch * np.prod(self.data.X.shape, dtype=float)
        return Job(list(self.methods), Described(self, self._made_by), max(self.batch, 2), memory)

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

    def _made_by(self, cell: int) -> tuple[Any, ...]:
        return "splits", self.data, *self.methods[cell]

    def fit(self, seed: int, runs: range) -> tuple[dict[int, Any], np.ndarray]:
        """Train each method on each run's split; return the models and the test rows' indices."""
        y, groups = self.data.y, self.data.groups
        test = np.stack([held_out_rows(y, groups, seed, run) for run in runs])
        train = np.stack([np.flatnonzero(~rows) for rows in test])
        X, units = self._rows(train), None if groups is None else groups[train]
        tasks = {
            rule: Task(rule, X, y[train], seed=seed, runs=runs, groups=units)
            for rule, _ in self.methods.values()
        }
        models = {
            cell: tasks[rule].apply(mitigation) for cell, (rule, mitigation) in self.methods.items()
        }
        return models, np.stack([np.flatnonzero(rows) for rows in test])

    @cached_property
    def _float32(self) -> Any:
        X = self.data.X
        return X.astype(np.float32) if sparse.issparse(X) else np.ascontiguousarray(X, np.float32)

    def _rows(self, indices: np.ndarray) -> np.ndarray:
        rows = self._float32[indices.ravel()]
        return (rows.toarray() if sparse.issparse(rows) else rows).reshape(*indices.shape, -1)

    def _measure(self, seed: int, runs: range) -> pd.DataFrame:
        models, test = self.fit(seed, runs)
        X, y = self._rows(test).astype(float), self.data.y[test]
        tables = []
        for cell, model in models.items():
            predicted = ~y if model.failed.all() else model.predict(X)  # failures are blanked below
            measures = pd.DataFrame(bias_and_accuracy(predicted, y)).assign(
                asymmetry=asymmetry(model.coef) if isinstance(model, LinearModel) else np.nan,
                abs_bias_floor=list(map(chance_abs_bias, predicted != y)),
            )
            measures.loc[model.failed] = np.nan
            status = {"failed": model.failed, "converged": model.converged}
            tables.append(measures.assign(cell=cell, run=runs, **status))
        return pd.concat(tables)


def chance_abs_bias(wrong: Bool[np.ndarray, " n"]) -> float:
    """Compute the expected absolute bias of an unbiased model with the errors marked in `wrong`.

    Bias is the predicted less the true share of class 1. Each error is taken to be a false positive
    or a false negative by the toss of a coin.
    """
    # The mean distance from its start of a fair walk of k steps is 2 / Beta(ceil(k / 2), 1 / 2).
    errors = int(wrong.sum())
    return float(2 / beta((errors + 1) // 2, 0.5) / len(wrong)) if errors else 0.0

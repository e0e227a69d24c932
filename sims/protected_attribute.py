"""Measure bias amplification by sex, on the Adult income data and on simulated cooking scenes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import pandas as pd

import fwba_jax
import theory
from sims import Job, Sweep, grid, main
from sims._data import Available, DataFlags
from sims._data.tables import load_adult
from sims._runner.experiment import OneOf, Point
from sims._sweep import method_at
from sims._trials import Measures, bias_and_accuracy, group_by, job_of

_DATA = ("kitchen", "adult")
_RESAMPLES = 500


@dataclass(frozen=True)
class ProtectedAttribute(Sweep, DataFlags):
    """Measure how each mitigation changes a classifier's bias for women and for men.

    On Adult the task is to predict income. The data called kitchen is simulated, and has cooking
    scenes alone; sims.kitchen has the other scenes too.
    """

    name = figure = "protected_attribute"
    default_seeds = 64
    needs_weights = True
    baseline = ("mitigation", "none")
    shown = dict.fromkeys(
        ("bayes_bias", "bias_women", "bias_men", "a_to_t", "a_to_t_low", "a_to_t_high"), ".1%"
    )

    data: Annotated[tuple[str, ...], OneOf("kind of data", _DATA)] = _DATA
    """The data: kitchen, adult or both. The next four flags are for the kitchen."""
    context: tuple[int, ...] = (0, 16, 64, 256)
    """Weak features that co-occur with the larger group. 0 removes the context."""
    person: int = 2
    """Strong features of the person, for the two groups in turn."""
    prior: float = 0.67
    """The larger group's share of cooking scenes."""
    n: int = 500
    """Training scenes."""
    rule: str = "sgd"
    """Any rule of sims.asymmetry_sweep."""
    mitigation: tuple[str, ...] = ("none", "parity", "experts", "debiased")
    """The mitigations to compare. debiased-by-group gives each sex its own threshold."""

    def points(self) -> list[Point]:
        methods = {"rule": self.rule, "mitigation": self.mitigation}
        kitchen = grid(data="kitchen", context=self.context, n=self.n, **methods)
        adult = grid(data="adult", context=None, n=None, **methods)
        return [point for point in kitchen + adult if point["data"] in self.data]

    def distribution(self, point: Point) -> theory.Gaussians:
        return theory.synthetic(weak=point["context"], strong=self.person, prior=self.prior)

    def measure(self, distribution: theory.Gaussians, coef: np.ndarray) -> dict[str, np.ndarray]:
        groups = {"context": distribution.columns("weak"), "person": distribution.columns("strong")}
        return {
            f"{name}_dropped": (coef[:, of] == 0).mean(axis=1)
            for name, of in groups.items()
            if of.any()
        }

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        by_data = group_by("data", points)
        jobs = super().jobs(by_data["kitchen"])
        methods = {cell: method_at(point) for cell, point in by_data["adult"].items()}
        if methods and self._tables:
            common = "adult", *self._tables["adult"], fwba_jax.rules.RULES["lbfgs"]
            adult = _AdultIncome(*self._tables["adult"])
            jobs.append(job_of(adult.run, methods, lambda m: (*common, *m), chunk=2, memory=3e8))
        return jobs

    def inputs(self) -> dict[str, pd.DataFrame]:
        return {name: pd.concat(tables) for name, tables in self._tables.items()}

    def _simulated_points(self) -> list[Point]:
        return [point for point in self.points() if point["data"] == "kitchen"]

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        note = (
            "The columns low and high are the ends of a 95% bootstrap interval over Adult's test "
            "rows, averaged over the runs."
        )
        return [note] if self._tables else self._tables.notes

    @cached_property
    def _tables(self) -> Available[list[pd.DataFrame]]:
        """Adult's training and test tables. They may be missing if there is other data to run."""
        names, alone = {"adult"} & {*self.data}, "kitchen" not in self.data
        return Available(lambda _: load_adult(self), names, required=alone)


@dataclass(frozen=True, eq=False)
class _AdultIncome:
    """Trains income models on Adult's official split, and measures their bias by sex."""

    train: pd.DataFrame
    test: pd.DataFrame

    def run(self, methods: list[tuple[Any, Any]], seed: int, run: int) -> Iterator[Measures]:
        """Measure each (rule, mitigation) of `methods`, which all have the same rule.

        Runs differ only in how the training rows are shuffled.
        """
        (X, X_test), truth = self._features, self.test["income"].to_numpy()
        y, sexes = self.train["income"].to_numpy(), self.train["sex"].eq("Male").to_numpy(int)
        task = fwba_jax.mitigations.Task(
            methods[0][0], X[None], y[None], seed=seed, runs=[run], sensitive_features=sexes[None]
        )
        is_male = self.test["sex"].eq("Male").to_numpy()
        for _, mitigation in methods:
            model = task.apply(mitigation)[0]
            if model.failed:
                yield {"bias": np.nan, "accuracy": np.nan}
                continue
            sex_if_needed = {"sensitive_features": is_male * 1} if hasattr(model, "groups") else {}
            predicted = model.predict(X_test, **sex_if_needed)
            metrics = fwba_jax.metrics.group_amplification(
                truth, predicted, is_male, self._guessed_male, resamples=_RESAMPLES, seed=run
            )
            measures = bias_and_accuracy(predicted, truth)
            for name, rows in (("women", ~is_male), ("men", is_male)):
                measures[f"bias_{name}"] = bias_and_accuracy(predicted[rows], truth[rows])["bias"]
            for metric, (value, low, high) in metrics.iterrows():
                measures |= {metric: value, f"{metric}_low": low, f"{metric}_high": high}
            yield measures

    @cached_property
    def _features(self) -> tuple[np.ndarray, np.ndarray]:
        """Encode the Adult census data's training and test rows as feature matrices, without sex.

        Categories are one-hot, and numbers are divided by their maximum in the training rows.
        """
        train, test = (
            pd.get_dummies(table.drop(columns=["income", "sex", "fnlwgt"]), dtype=float)
            for table in (self.train, self.test)
        )
        test, scale = test.reindex(columns=train.columns, fill_value=0), train.max().clip(lower=1)
        return (train / scale).to_numpy(np.float32), (test / scale).to_numpy(np.float32)

    @cached_property
    def _guessed_male(self) -> np.ndarray:
        """Whether a logistic regression predicts that each test row is male.

        The task-to-attribute (T to A) metric of amplification needs a prediction of the attribute.
        """
        X, X_test = self._features
        return fwba_jax.fit(X, self.train["sex"] == "Male", rule="lbfgs").predict(X_test)


if __name__ == "__main__":
    main(ProtectedAttribute)

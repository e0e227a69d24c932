"""Train income models on the Adult data, and measure how they amplify income's link with sex."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax import fit
from fwba_jax.metrics import group_amplification
from fwba_jax.mitigations import Mitigation, Task
from fwba_jax.rules import RULES
from sims import Job
from sims._trials.job import bias_and_accuracy, job_of

_RESAMPLES = 500


@dataclass(frozen=True, eq=False)
class Adult:
    """Trains income models on Adult's official split, and measures their bias by sex.

    `cells` maps each parameter setting's index to its mitigation. Runs differ in their shuffling.
    """

    train: pd.DataFrame
    test: pd.DataFrame
    rule: Any
    cells: Mapping[int, Mitigation]

    def job(self) -> Job:
        common = "adult", self.train, self.test, RULES["lbfgs"], self.rule
        made_by = {cell: (*common, mitigation) for cell, mitigation in self.cells.items()}
        return job_of(self._run, made_by, chunk=2, memory=3e8)

    def _run(self, seed: int, run: int) -> Iterator[Any]:
        (X, X_test), truth = self._features, self.test["income"].to_numpy()
        y, sexes = self.train["income"].to_numpy(), self.train["sex"].eq("Male").to_numpy(int)
        task = Task(
            self.rule, X[None], y[None], seed=seed, runs=[run], sensitive_features=sexes[None]
        )
        is_male = self.test["sex"].eq("Male").to_numpy()
        for cell, mitigation in self.cells.items():
            model = task.apply(mitigation)[0]
            if model.failed:
                yield cell, {"bias": np.nan, "accuracy": np.nan}
                continue
            sex_if_needed = {"sensitive_features": is_male * 1} if hasattr(model, "groups") else {}
            predicted = model.predict(X_test, **sex_if_needed)
            metrics = group_amplification(
                truth, predicted, is_male, self._guessed_male, resamples=_RESAMPLES, seed=run
            )
            measures = bias_and_accuracy(predicted, truth)
            for name, rows in (("women", ~is_male), ("men", is_male)):
                measures[f"bias_{name}"] = bias_and_accuracy(predicted[rows], truth[rows])["bias"]
                measures[f"recall_{name}"] = predicted[rows & truth].mean()
            for metric, (value, low, high) in metrics.iterrows():
                measures |= {f"{metric}": value, f"{metric}_low": low, f"{metric}_high": high}
            yield cell, measures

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
        return fit(X, self.train["sex"] == "Male", rule="lbfgs").predict(X_test)

"""Income models on Adult, and how they amplify its link with sex."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax import fit
from fwba_jax.metrics import group_amplification
from fwba_jax.mitigations import Mitigation, Task
from fwba_jax.rules import RULES

_RESAMPLES = 500


@dataclass(frozen=True, eq=False)
class Adult:
    """The official split. A run reshuffles the training rows; `cells` has their mitigations."""

    train: pd.DataFrame
    test: pd.DataFrame
    rule: Any
    cells: Mapping[int, Mitigation]

    def made_by(self, cell: int) -> tuple[Any, ...]:
        return "adult", self.train, self.test, RULES["lbfgs"], self.rule, self.cells[cell]

    def __call__(self, seed: int, runs: range) -> pd.DataFrame:
        (X, X_test), truth, rows = self._features, self.test["income"].to_numpy(), []
        is_male = (self.test["sex"] == "Male").to_numpy()
        for run in runs:
            y = self.train["income"].to_numpy()
            task = Task(self.rule, X[None], y[None], seed=seed, runs=[run])
            for cell, mitigation in self.cells.items():
                model = task.apply(mitigation)[0]
                if model.failed:
                    rows.append(
                        {
                            "cell": cell,
                            "run": run,
                            "failed": True,
                            "bias": np.nan,
                            "accuracy": np.nan,
                        }
                    )
                    continue
                predicted = model.predict(X_test)
                metrics = group_amplification(
                    truth, predicted, is_male, self._guessed_male, resamples=_RESAMPLES, seed=run
                )
                measures = {
                    "bias": predicted.mean() - truth.mean(),
                    "accuracy": np.mean(predicted == truth),
                }
                for metric, (value, low, high) in metrics.iterrows():
                    measures |= {f"{metric}": value, f"{metric}_low": low, f"{metric}_high": high}
                rows.append({"cell": cell, "run": run, "failed": False, **measures})
        return pd.DataFrame(rows)

    @cached_property
    def _features(self) -> tuple[np.ndarray, np.ndarray]:
        """One-hot categories, and numbers over their training maximum. Sex itself is withheld."""
        train, test = (
            pd.get_dummies(table.drop(columns=["income", "sex", "fnlwgt"]), dtype=float)
            for table in (self.train, self.test)
        )
        test, scale = test.reindex(columns=train.columns, fill_value=0), train.max().clip(lower=1)
        return (train / scale).to_numpy(np.float32), (test / scale).to_numpy(np.float32)

    @cached_property
    def _guessed_male(self) -> np.ndarray:
        """T to A needs a predicted attribute: here, a converged fit on the same features."""
        X, X_test = self._features
        return fit(X, self.train["sex"] == "Male", rule="lbfgs").predict(X_test)

"""Matching the prior, beside the other ways to correct a model's predicted shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from fwba_jax._inputs.names import look_up
from fwba_jax._io.downloads import digest
from fwba_jax.datasets import MissingData
from fwba_jax.mitigations import MITIGATIONS
from sims import Experiment, Job, grid, main
from sims._data.adult import load_adult
from sims._data.scored import load_banking, load_scores
from sims._runner import typeset
from sims._runner.display import estimate
from sims._runner.experiment import INCIDENTAL, Described, Point
from sims._trials import rivals
from sims.class_priors import ClassPriors

_VERSION = 1  # raised when any trial's results change
_BY_SCORES = ("none", "logit-adjustment", "batch-calibration", "match-prior")
_METHODS = {
    "banking77-logistic": (*_BY_SCORES, "debiased"),
    "banking77-naive-bayes": (*_BY_SCORES, "debiased"),
    "zero-shot": ("none", *_BY_SCORES[2:], "match-prior-10-wrong", "match-prior-20-wrong"),
    "adult-boosted-trees": (*_BY_SCORES, "debiased", "tuned-accuracy", "tuned-balanced"),
    "ten-classes": (*_BY_SCORES, "experts"),
}


@dataclass(frozen=True, kw_only=True)
class PriorMatching(Experiment):
    """Matching the prior against logit adjustment, batch calibration and threshold tuning.

    The bias here is the total variation between the predicted and the true class shares. Half of
    the test rows are measured on; batch calibration and match-prior see the others, unlabeled.
    """

    name = figure = "prior_matching"
    default_seeds = 5
    baseline: ClassVar = ("method", "none")

    cases: tuple[str, ...] = tuple(_METHODS)
    """The data and models to run. Those whose data is missing are skipped."""
    epochs: int = ClassPriors.epochs
    """Passes over the ten classes' training images."""
    train_rows: int = ClassPriors.train_rows
    """The most of those images to use."""
    data_dir: Path | None = field(default=None, metadata=INCIDENTAL)
    """Where named sets are kept; by default $FWBA_DATA, else your cache folder."""
    download: bool = field(default=False, metadata=INCIDENTAL)
    """Fetch the named sets that are missing."""

    def points(self) -> list[Point]:
        cases = grid(case=self.cases)
        return [p for c in cases for p in grid(**c, method=look_up("case", c["case"], _METHODS))]

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        jobs = []
        for case, data in self._loaded.items():
            cells = {cell: p["method"] for cell, p in points.items() if p["case"] == case}
            if cells and not isinstance(data, str):
                made_by = partial(self._made_by, self.inputs()[case], points)
                work = Described(partial(self._work, case, cells), made_by)
                jobs.append(Job(list(cells), work, memory=1.2e9))
        if not jobs:
            raise MissingData(" ".join(self.remarks(pd.DataFrame())))
        return jobs

    def _made_by(self, data: str, points: Mapping[int, Point], cell: int) -> tuple[Any, ...]:
        point = points[cell]
        sizes = (self.epochs, self.train_rows) if point["case"] == "ten-classes" else ()
        return self.name, _VERSION, MITIGATIONS["debiased"], data, *sizes, point

    def inputs(self) -> dict[str, str]:
        def of(data: Any) -> str:
            if isinstance(data, ClassPriors):
                return next(iter(data.inputs().values()))
            return digest(pd.util.hash_pandas_object(pd.concat(data)).to_numpy())

        return {case: of(data) for case, data in self._loaded.items() if not isinstance(data, str)}

    def table(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        summary = summary.dropna(subset="bias")
        columns = {
            "total variation %": "bias",
            "accuracy %": "accuracy",
            "its change": "accuracy_change",
        }
        return summary[["case", "method"]].assign(
            **{
                title: [estimate(*pair, ".1%") for pair in summary[[name, f"{name}_se"]].to_numpy()]  # type: ignore[call-arg]
                for title, name in columns.items()
            }
        )

    def documents(self, summary: pd.DataFrame, runs: pd.DataFrame) -> dict[str, str]:
        return {"table.md": typeset.markdown(self.table(summary, runs), self.remarks(summary))}

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        notes = [
            f"{case}: Not run. {data}"
            for case, data in self._loaded.items()
            if isinstance(data, str)
        ]
        if isinstance(images := self._loaded.get("ten-classes"), ClassPriors):
            notes.append(f"The ten classes are those of {images.images.source}.")
        return notes

    @cached_property
    def _loaded(self) -> dict[str, Any]:
        """Each case's data, or how to get it."""
        found: dict[str, Any] = {}
        where: dict[str, Any] = {"data_dir": self.data_dir, "download": self.download}
        for case in dict.fromkeys(point["case"] for point in self.points()):
            try:
                if case == "ten-classes":
                    sizes = {"epochs": self.epochs, "train_rows": self.train_rows}
                    found[case] = ClassPriors(**sizes, **where).resolved()  # type: ignore[arg-type]
                elif case == "zero-shot":
                    found[case] = load_scores(self.data_dir)
                else:
                    found[case] = (load_adult if case.startswith("adult") else load_banking)(
                        **where
                    )
            except MissingData as error:
                found[case] = str(error)
        return found

    def _work(self, case: str, cells: Mapping[int, str], seed: int, runs: range) -> pd.DataFrame:
        rows = []
        for run in runs:
            truth, methods = self._trial(case, seed, run)
            for cell, method in cells.items():
                said, classes = methods[method](), 1 + truth.max()
                gaps = np.bincount(said, minlength=classes)[:classes] - np.bincount(truth)
                bias, accuracy = -gaps[gaps < 0].sum() / len(truth), np.mean(said == truth)
                rows.append({"cell": cell, "run": run, "bias": bias, "accuracy": accuracy})
        return pd.DataFrame(rows)

    def _trial(self, case: str, seed: int, run: int) -> rivals.Trial:
        data, rng = self._loaded[case], np.random.default_rng([seed, run, 2])
        if case == "zero-shot":
            return rivals.zero_shot(data[0], rng)
        if case.startswith("adult"):
            return rivals.adult(data[0], data[1], rng)
        if case.startswith("banking77"):
            return rivals.banking(case.removeprefix("banking77-"), data[0], data[1], rng)
        images, counts = data.examples(), data.counts("skewed")
        network, train, test = data.trained(images, *counts, seed, run)
        seen, measured = (test[rows] for rows in rivals.halves(len(test), rng))
        cut, x, y = network.cut("dense"), images.x_train[train], images.y_train[train]

        def logits(rows: np.ndarray) -> np.ndarray:
            units = cut.activations(images.x_test[rows])
            return np.asarray(units @ network.head.weight.T + network.head.bias, float)

        methods = rivals.from_scores(logits(measured), logits(seen), y, counts[0] / counts[0].sum())
        methods["experts"] = lambda: cut.predict(images.x_test[measured], cut.experts(x, y))
        return rivals.Trial(images.y_test[measured], methods)


if __name__ == "__main__":
    main(PriorMatching)

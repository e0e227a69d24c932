"""Compare ways to bring a model's predicted class shares in line with the class prior."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd

import fwba_jax
from figures import _typeset as typeset
from figures._typeset import estimate
from sims import Experiment, Job, grid, main
from sims._data.flags import DataFlags
from sims._runner.experiment import Count, OneOf, Point, digest_inputs
from sims._trials.job import job_of
from sims.class_priors import ClassPriors

_VERSION = 1  # part of the identity of saved runs: raise it when a trial's results change
_BY_SCORES = ("none", "logit-adjustment", "batch-calibration", "match-prior")
_AFTER_A_SHIFT = ("none", "saved-offsets", "old-prior", "adapt")
_METHODS = {
    "banking77-logistic": (*_BY_SCORES, "debiased"),
    "banking77-naive-bayes": (*_BY_SCORES, "debiased"),
    "zero-shot": ("none", *_BY_SCORES[2:], "match-prior-10-wrong", "match-prior-20-wrong"),
    "adult-boosted-trees": (*_BY_SCORES, "debiased", "tuned-accuracy", "tuned-balanced"),
    "ten-classes": (*_BY_SCORES, "experts"),
    "zero-shot-shifted": _AFTER_A_SHIFT,
    "banking77-shifted": _AFTER_A_SHIFT,
    "goemotions": ("none", "tuned-f1", "match-prior"),
}
CASES = tuple(_METHODS)
_COLUMNS = {
    "total variation %": "bias",
    "accuracy %": "accuracy",
    "its change": "accuracy_change",
    "macro F1 %": "macro_f1",
}


@dataclass(frozen=True, kw_only=True)
class PriorMatching(Experiment, DataFlags):
    """Compare corrections of a model's predicted class shares, on real data and models.

    Matching the shares to the prior is set against logit adjustment, batch calibration and
    threshold tuning. The bias here is the total variation between the predicted and the true class
    shares. Half of the test rows are measured on; batch calibration and match-prior see the others,
    unlabeled.
    """

    name = figure = "prior_matching"
    default_seeds = 5
    baseline: ClassVar = ("method", "none")

    cases: Annotated[tuple[str, ...], OneOf("case", _METHODS)] = CASES[:5]
    """The data and models to run. Those whose data is missing are skipped. There are also
    zero-shot-shifted and banking77-shifted, where the prior moves, and goemotions, which has
    several labels a row."""
    epochs: Annotated[int, Count(least=1, most=10**5)] = ClassPriors.epochs
    """Passes over the ten classes' training images."""
    train_rows: Annotated[int, Count(least=20)] = ClassPriors.train_rows
    """The most of those images to use."""

    def points(self) -> list[Point]:
        cases = dict.fromkeys(self.cases)
        return [point for case in cases for point in grid(case=case, method=_METHODS[case])]

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        jobs, debiased = [], fwba_jax.mitigations.MITIGATIONS["debiased"]
        for case, data in digest_inputs(self.inputs()).items():
            if own := {cell: point for cell, point in points.items() if point["case"] == case}:
                network = self._network_identity() if case == "ten-classes" else ()
                common = self.name, _VERSION, debiased, data, *network
                made_by = {cell: (*common, point) for cell, point in own.items()}
                jobs.append(job_of(partial(self._run, case, own), made_by, memory=1.2e9))
        if not jobs:
            raise ValueError(" ".join(self.remarks(pd.DataFrame())))
        return jobs

    def inputs(self) -> dict[str, Any]:
        def contents(data: Any) -> Any:
            images = isinstance(data, ClassPriors)
            return next(iter(data.inputs().values())) if images else pd.concat(data)

        return {case: contents(d) for case, d in self._loaded.items() if not isinstance(d, str)}

    def table(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        summary = summary.dropna(subset="bias")
        table = summary[["case", "method"]].copy()
        for title, name in _COLUMNS.items():
            if name in summary:
                pairs = zip(summary[name], summary[f"{name}_se"], strict=True)
                table[title] = [estimate(value, error, ".1%") for value, error in pairs]
        return table

    def documents(self, summary: pd.DataFrame, runs: pd.DataFrame) -> dict[str, str]:
        return {"table.md": typeset.markdown(self.table(summary, runs), self.remarks(summary))}

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        notes = [
            f"{case}: Not run. {why}" for case, why in self._loaded.items() if type(why) is str
        ]
        if isinstance(images := self._loaded.get("ten-classes"), ClassPriors):
            notes.append(f"The ten classes are those of {images.images.source}.")
        if "macro_f1" in summary:
            notes.append("For goemotions, the total variation is the sum of the labels' |bias|.")
        return notes

    @cached_property
    def _loaded(self) -> dict[str, Any]:
        """Load the requested data sets by name; a missing one gives a message on how to get it."""
        from sims._data import tables

        def images(**where: Any) -> ClassPriors:
            return ClassPriors(epochs=self.epochs, train_rows=self.train_rows, **where).resolved()

        loaders: dict[str, Any] = {
            "adult": tables.load_adult,
            "banking77": tables.load_banking,
            "goemotions": tables.load_goemotions,
            "ten": images,
            "zero": tables.load_scores,
            "zero-shot": tables.load_balanced_scores,
        }
        return {
            case: self.read_or_explain(loaders.get(case) or loaders[case.split("-")[0]])
            for case in self.cases
        }

    def _network_identity(self) -> tuple[Any, ...]:
        """Return the settings and code versions that identify saved runs of the image network."""
        from sims._vision import convnet

        experts = fwba_jax.mitigations.MITIGATIONS["experts"]
        versions = convnet.VERSION, getattr(experts, "version", 1)
        # The first runs were saved without these versions, and stay valid until one is raised.
        return self.epochs, self.train_rows, *(() if versions == (1, 1) else versions)

    def _run(self, case: str, points: Mapping[int, Point], seed: int, run: int) -> Iterator[Any]:
        from sims._trials import rivals

        trials: dict[str, Any] = {
            "banking77-logistic": rivals.banking,
            "banking77-naive-bayes": partial(rivals.banking, naive_bayes=True),
            "zero-shot": rivals.zero_shot,
            "adult-boosted-trees": rivals.adult,
            "ten-classes": partial(rivals.ten_classes, seed=seed, run=run),
            "zero-shot-shifted": rivals.zero_shot_shifted,
            "banking77-shifted": rivals.banking_shifted,
            "goemotions": rivals.emotions,
        }
        trial = trials[case](self._loaded[case], np.random.default_rng([seed, run, 2]))
        for cell, point in points.items():
            yield cell, trial.measure(trial.methods[point["method"]](), trial.truth)


if __name__ == "__main__":
    main(PriorMatching)

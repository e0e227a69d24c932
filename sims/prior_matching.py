"""Compare ways to bring a model's predicted class shares in line with the class prior."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
import pandas as pd

import fwba_jax
from sims import Experiment, Job, grid, main
from sims._data import Available, DataFlags
from sims._runner.experiment import Count, Mistake, OneOf, Point, digest_inputs
from sims._trials import Measures, group_by, job_of
from sims._vision.image_experiment import JOB_BYTES
from sims.class_priors import ClassPriors

_VERSION = 1  # part of the identity of saved runs: raise it when a trial's results change
_IMAGES = "ten-classes"  # the case of the image network; the others are on tables
_BY_SCORES = ("none", "logit-adjustment", "batch-calibration", "match-prior")
_AFTER_A_SHIFT = ("none", "saved-offsets", "old-prior", "adapt")
_METHODS = {
    "banking77-logistic": (*_BY_SCORES, "debiased"),
    "banking77-naive-bayes": (*_BY_SCORES, "debiased"),
    "zero-shot": ("none", *_BY_SCORES[2:], "match-prior-10-wrong", "match-prior-20-wrong"),
    "adult-boosted-trees": (*_BY_SCORES, "debiased", "tuned-accuracy", "tuned-balanced"),
    _IMAGES: (*_BY_SCORES, "experts"),
    "zero-shot-shifted": _AFTER_A_SHIFT,
    "banking77-shifted": _AFTER_A_SHIFT,
    "goemotions": ("none", "tuned-f1", "match-prior"),
}
CASES = tuple(_METHODS)


@dataclass(frozen=True)
class PriorMatching(Experiment, DataFlags):
    """Compare corrections of a model's predicted class shares, on real data and models.

    Matching the shares to the prior is set against logit adjustment, batch calibration and
    threshold tuning. The bias here is the total variation between the predicted and the true class
    shares. Half of the test rows are measured on; batch calibration and match-prior see the others,
    unlabeled.
    """

    name = figure = "prior_matching"
    default_seeds = 5
    baseline = ("method", "none")
    shown = {"accuracy_change": ".2%", "macro_f1": ".2%"}

    cases: Annotated[tuple[str, ...], OneOf("case", _METHODS)] = CASES[:5]
    """The data and models to run. Those whose data is missing are skipped. There are also
    zero-shot-shifted and banking77-shifted, where the prior moves, and goemotions, which has
    several labels a row."""
    epochs: Annotated[int, Count(least=1, most=10**5)] = ClassPriors.epochs
    """Passes over the ten classes' training images."""
    train_rows: Annotated[int, Count(least=20)] = ClassPriors.train_rows
    """The greatest number of those images to train on."""

    def points(self) -> list[Point]:
        cases = dict.fromkeys(self.cases)
        return [point for case in cases for point in grid(case=case, method=_METHODS[case])]

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        if not self._data:
            raise Mistake(" ".join(self._data.notes))
        cases, digests = group_by("case", points), digest_inputs(self.inputs())
        debiased = fwba_jax.mitigations.MITIGATIONS["debiased"]

        def made_by(point: Point) -> tuple[Any, ...]:
            network = self._network_identity() if point["case"] == _IMAGES else ()
            return self.name, _VERSION, debiased, digests[point["case"]], *network, point

        return [
            job_of(self._run, cases[c], made_by, memory=JOB_BYTES) for c in cases if c in digests
        ]

    def inputs(self) -> dict[str, Any]:
        return {
            case: data.inputs()[data.images.source] if case == _IMAGES else pd.concat(data)
            for case, data in self._data.items()
        }

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        notes = self._data.notes
        if _IMAGES in self._data:
            notes.append(f"The ten classes are those of {self._data[_IMAGES].images.source}.")
        if "macro_f1" in summary:
            notes.append("For goemotions, the total variation is the sum of the labels' |bias|.")
        return notes

    @cached_property
    def _data(self) -> Available[Any]:
        """Each case's tables, or for the images the `ClassPriors` that trains their network."""
        from sims._trials.rivals import TABULAR  # which imports scikit-learn

        def read(case: str) -> Any:
            if case != _IMAGES:
                return TABULAR[case][0](self)
            return ClassPriors(**self.flags_for(ClassPriors)).resolved()

        return Available(read, self.cases)

    def _network_identity(self) -> tuple[Any, ...]:
        """Return the settings and code versions that identify saved runs of the image network."""
        from sims._vision import convnet

        experts = fwba_jax.mitigations.MITIGATIONS["experts"]
        versions = convnet.VERSION, getattr(experts, "version", 1)
        # The first runs were saved without these versions, and stay valid until one is raised.
        return self.epochs, self.train_rows, *(() if versions == (1, 1) else versions)

    def _run(self, points: list[Point], seed: int, run: int) -> Iterator[Measures]:
        from sims._trials.rivals import TABULAR, ten_classes

        case = points[0]["case"]
        set_up = partial(ten_classes, seed=seed, run=run) if case == _IMAGES else TABULAR[case][1]
        rng = np.random.default_rng([seed, run, 2])
        truth, predictions, measure = set_up(self._data[case], rng)
        for point in points:
            yield measure(predictions[point["method"]], truth)


if __name__ == "__main__":
    main(PriorMatching)

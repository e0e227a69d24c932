"""Measure the mean bias and its run-to-run spread against training size, on real data."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax.datasets import Dataset
from sims import Sweep, grid, main
from sims._data import Available
from sims._data.images import best_at_hand, load_images
from sims._runner.experiment import Point
from sims._vision.image_experiment import BackboneFlags

_USUAL = ("fashion-mnist:sandal,ankle-boot", "fashion-mnist:shirt,coat", "sms-spam", "pc/mac")
_ALL_PAIRS, _UNITS = "fashion-mnist:all", "cifar10:bird,frog"
_PAIRS = {f"fashion-mnist:{a},{b}": (a, b) for a, b in combinations(range(10), 2)}
_SETTING = ["n", "rule", "mitigation"]
_SHUFFLES = 20_000


@dataclass(frozen=True)
class LearningCurve(Sweep, BackboneFlags):
    """Measure bias on real data against training size: train on n rows, and test on the others.

    --backbone adds a data set: that network's units for CIFAR-10's test images of birds and frogs.
    """

    name = figure = "learning_curve"
    document_names = ("ink.csv",)
    baseline = ("mitigation", "none")
    shown = ("predicted_bias", "bias_sd", "predicted_bias_sd")

    datasets: tuple[str, ...] = ()
    """Names, files that hold X and Y, fashion-mnist:A,B, or fashion-mnist:all for its 45 pairs. By
    default two of those pairs, sms-spam and pc/mac, and all the pairs at the smallest n."""
    n: tuple[int, ...] = (30, 100, 400)
    """Training rows."""
    prior: tuple[float, ...] = (0.5,)
    """The share of class 1, in training and in measuring."""
    rule: tuple[str, ...] = ("sgd",)
    """Any rules of sims.asymmetry_sweep; MODULE:NAME is a scikit-learn classifier of your own.
    Theory predicts lbfgs and lbfgs-penalized-intercept."""
    mitigation: tuple[str, ...] = ("none",)
    """Any mitigations of sims.asymmetry_sweep; MODULE:NAME is a function of your own."""

    def points(self) -> list[Point]:
        points: list[Point] = []
        for name in self._sets:
            sizes = min(self.n, default=()) if name in _PAIRS and not self.datasets else self.n
            axes = {"prior": self.prior, "rule": self.rule, "mitigation": self.mitigation}
            points += grid(dataset=name, n=sizes, **axes)
        return points

    def distribution(self, point: Point) -> Any:
        return self._distributions[point["dataset"], point["prior"]]

    def inputs(self) -> dict[str, Any]:
        return {name: (data.X, data.y) for name, data in self._sets.items()}

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        summary = super().annotate(summary, runs)
        if self._ink is None:
            return summary
        gaps = {name: self._ink[b] - self._ink[a] for name, (a, b) in _PAIRS.items()}
        return summary.assign(ink_gap=summary["dataset"].map(gaps))

    def documents(self, summary: pd.DataFrame, runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Regress the bias of Fashion-MNIST's class pairs on their gap in ink (mean pixel value).

        There is a row for each training size, rule and mitigation that was run with equal classes.
        """
        if self._ink is None:
            return {}
        pairs = summary[summary["dataset"].isin(_PAIRS) & (summary["prior"] == 0.5)]
        tests = []
        for setting, table in pairs.dropna(subset="bias").groupby(_SETTING, sort=False):
            classes = np.array([_PAIRS[name] for name in table["dataset"]])
            test = ink_test(self._ink, classes, table["bias"].to_numpy())
            tests.append(dict(zip(_SETTING, setting, strict=True)) | test)
        return {"ink.csv": pd.DataFrame(tests)} if tests else {}

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        return [
            "bias sd is how much the bias varies from run to run. Standard errors are over draws "
            "from one data set; another of its size would differ by more.",
            *super().remarks(summary),
            *self._families.notes,
        ]

    def _simulated_points(self) -> list[Point]:
        """Leave the 45 pairs that come last by default without theory, which is not drawn there."""
        return [p for p in self.points() if self.datasets or p["dataset"] not in _PAIRS]

    @cached_property
    def _ink(self) -> np.ndarray | None:
        """Each Fashion-MNIST class's mean pixel value; None unless all 45 class pairs are run."""
        if not _PAIRS.keys() <= self._sets.keys():
            return None
        with_first = [self._sets[f"fashion-mnist:0,{other}"] for other in range(1, 10)]
        images = [with_first[0].X[~with_first[0].y], *(data.X[data.y] for data in with_first)]
        return np.array([X.mean(dtype=float) for X in images])

    @cached_property
    def _distributions(self) -> dict[tuple[str, float], Any]:
        from fwba_jax.distributions import Resampled

        return {
            (name, prior): Resampled(data.X, data.y, prior=prior, groups=data.groups)
            for name, data in self._sets.items()
            for prior in self.prior
        }

    @cached_property
    def _sets(self) -> dict[str, Dataset]:
        """The data sets to run, by name; breast-cancer if none of the default ones is at hand."""
        sets = {_UNITS: self._units()} if self.pretrained else {}
        for family in self._families.values():
            sets |= family
        return sets or {"breast-cancer": self.read_set("breast-cancer")}

    @cached_property
    def _families(self) -> Available[dict[str, Dataset]]:
        """The data sets that each name stands for: itself, or all the pairs of Fashion-MNIST."""

        def read(name: str) -> dict[str, Dataset]:
            names = _PAIRS if name.lower() == _ALL_PAIRS else [name]
            return {each: self.read_set(each) for each in names}

        usual = () if self.backbone else (*_USUAL, _ALL_PAIRS)
        return Available(read, self.datasets or usual, required=bool(self.datasets))

    def _units(self) -> Dataset:
        """Compute the pretrained ResNet's features for CIFAR-10's test birds and frogs."""
        name = "cifar10-jpeg" if best_at_hand(self.data_dir) == "cifar10-jpeg" else "cifar10"
        images = load_images(name, self)
        bird, frog = (images.y_test == images.classes.index(kind) for kind in ("bird", "frog"))
        return Dataset(self.pretrained.units(images.x_test[bird | frog]), frog[bird | frog])


def ink_test(ink: np.ndarray, pairs: np.ndarray, bias: np.ndarray) -> dict[str, Any]:
    """Regress each pair of classes' bias on the pair's difference in ink (mean pixel value).

    `ink` has a value for each class, and `pairs` the two classes of each `bias`. The regression has
    no intercept, since swapping a pair's classes negates both variables. Pairs are not independent,
    so the permutation test and the jackknife are over classes.
    """
    shuffled = np.random.default_rng(0).permuted(np.tile(ink, (_SHUFFLES, 1)), axis=1)
    gaps = np.diff(np.vstack([ink, shuffled])[:, pairs], axis=-1)[..., 0]
    correlations = gaps @ bias / np.linalg.norm(gaps, axis=1) / max(np.linalg.norm(bias), 1e-300)
    without = (pairs != np.arange(len(ink))[:, None, None]).all(axis=-1)
    slopes = without @ (gaps[0] * bias) / (without @ gaps[0] ** 2)
    return {
        "slope": gaps[0] @ bias / (gaps[0] @ gaps[0]),
        "slope_se": np.sqrt((len(ink) - 1) * slopes.var()),
        "correlation": correlations[0],
        "p_value": np.mean(np.abs(correlations) >= abs(correlations[0])),
        "toward_more_ink": np.sum(gaps[0] * bias > 0),
    }


if __name__ == "__main__":
    main(LearningCurve)

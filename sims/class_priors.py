"""Amplification with many classes, and an expert for each."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import Mistake, check_positive
from fwba_jax._io.files import to_csv
from fwba_jax.metrics import class_amplification
from fwba_jax.mitigations import MITIGATIONS
from sims import Job, grid, main
from sims._claims.reported import TEN_CLASSES
from sims._runner import typeset
from sims._runner.display import estimate
from sims._runner.experiment import Point
from sims._vision.image_data import Images
from sims._vision.images import JOB_BYTES, ImageExperiment, Network


@dataclass(frozen=True, kw_only=True)
class ClassPriors(ImageExperiment):
    """Each class's predicted share, before and after compression to per-class experts.

    The bias here is the total variation between the predicted and the true class shares.
    """

    name = figure = "class_priors"
    baseline: ClassVar = ("mitigation", "none")
    shown: ClassVar = dict.fromkeys(("bias_change", "accuracy_change", "kept"), ".2%")

    shares: tuple[float, ...] = ()
    """Your own prior, as a weight for each class. By default two priors are run: a uniform one, and
    a skewed one in which class 0 has twice its share and classes 1 and 2 have half."""

    def points(self) -> list[Point]:
        priors = ["given"] if self.shares else ["skewed", "uniform"]
        return grid(data=self.images.source, prior=priors, mitigation=["none", "experts"])

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        jobs = []
        for prior in dict.fromkeys(point["prior"] for point in points.values()):
            cells = {p["mitigation"]: cell for cell, p in points.items() if p["prior"] == prior}
            train, test = self.counts(prior)
            work = self.described(
                partial(self._work, cells, train, test), points, train, test, MITIGATIONS["experts"]
            )
            jobs.append(Job(list(cells.values()), work, memory=JOB_BYTES))
        return jobs

    def documents(self, summary: pd.DataFrame, runs: pd.DataFrame) -> dict[str, str]:
        classes = pd.concat(self._by_class(cell) for _, cell in summary.iterrows())
        page = typeset.markdown(self.table(summary, runs), self.remarks(summary))
        return {"classes.csv": to_csv(classes), "table.md": page}

    def table(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        """A row per class and a column per model, then the totals."""
        columns = {"class": [*self.images.classes, "total variation", "accuracy", "weights kept"]}
        for _, cell in summary.iterrows():
            classes, prior = self._by_class(cell), cell["prior"]
            columns[f"{prior} data %"] = [
                f"{100 * row.share:.1f}" if row.rows else "undefined (0 rows)"
                for row in classes.itertuples()
            ] + [""] * 3
            pairs = [*classes[["predicted_share", "predicted_share_se"]].to_numpy()]
            pairs += [cell[[name, f"{name}_se"]] for name in ("bias", "accuracy", "kept")]
            columns[f"{prior} {cell['mitigation']} %"] = [estimate(*pair, ".1%") for pair in pairs]  # type: ignore[call-arg]
            if classes["reported_share"].notna().any():
                shares, accuracy = TEN_CLASSES[prior, cell["mitigation"]]
                columns[f"reported {prior} {cell['mitigation']} %"] = [
                    *map(str, shares),
                    "",
                    str(accuracy),
                    "",
                ]
        return pd.DataFrame(columns)

    def counts(self, prior: str) -> tuple[np.ndarray, np.ndarray]:
        """The training and the test images of each class."""
        train, test = self.images.y_train, self.images.y_test
        return self._counts(prior, train, self.train_rows), self._counts(prior, test, len(test))

    def _counts(self, prior: str, labels: np.ndarray, most: int) -> np.ndarray:
        """How many images of each class make the largest sample that has the prior."""
        available = np.bincount(labels, minlength=len(self.images.classes))
        weights = np.array(self.shares) if self.shares else (available > 0).astype(float)
        if len(weights) != len(available):
            raise Mistake(
                f"--shares needs {len(available)} weights, one for each class; got {len(weights)}."
            )
        for weight in weights:
            check_positive("Each of --shares", weight, or_zero=True)
        if prior == "skewed":
            weights[:3] *= [2, 0.5, 0.5][: len(weights)]
        used = weights > 0
        if used.sum() < 2 or not available[used].all():
            raise Mistake(
                f"Give a share to two or more classes that have images: {available.tolist()}."
            )
        size = min(most / weights.sum(), *available[used] / weights[used])
        return np.floor(size * weights + 1e-9).astype(int)

    def trained(
        self, data: Images, train_counts: np.ndarray, test_counts: np.ndarray, seed: int, run: int
    ) -> tuple[Network, np.ndarray, np.ndarray]:
        """A run's network, and its training and test rows."""
        rng = np.random.default_rng([seed, run])
        train, test = _draw(data.y_train, train_counts, rng), _draw(data.y_test, test_counts, rng)
        return self.network(data, train, seed, run), train, test

    def _work(
        self,
        cells: dict[str, int],
        train_counts: np.ndarray,
        test_counts: np.ndarray,
        seed: int,
        runs: range,
    ) -> pd.DataFrame:
        data, rows = self.examples(), []
        for run in runs:
            network, train, test = self.trained(data, train_counts, test_counts, seed, run)
            cut = network.cut("dense")
            truth = pd.Categorical(data.y_test[test], range(len(data.classes)))
            masks = {"none": None, "experts": cut.experts(data.x_train[train], data.y_train[train])}
            for mitigation, cell in cells.items():
                mask = masks[mitigation]
                predicted = cut.predict(data.x_test[test], mask)
                shares = class_amplification(truth, predicted)
                rows.append(
                    {
                        "cell": cell,
                        "run": run,
                        "bias": (shares["predicted_share"] - shares["share"]).abs().sum() / 2,
                        "accuracy": np.mean(predicted == data.y_test[test]),
                        "kept": 1.0 if mask is None else mask.mean(),
                        **shares["predicted_share"].add_prefix("predicted_share_"),
                    }
                )
        return pd.DataFrame(rows)

    def _by_class(self, cell: pd.Series) -> pd.DataFrame:
        rows = self._counts(cell["prior"], self.images.y_test, len(self.images.y_test))
        names = [f"predicted_share_{label}" for label in range(len(rows))]
        reported = TEN_CLASSES.get((cell["prior"], cell["mitigation"])) if len(rows) == 10 else None
        predicted = cell[names].to_numpy(float)
        return pd.DataFrame(
            {
                **cell[["data", "prior", "mitigation"]],
                "class": self.images.classes,
                "rows": rows,
                "share": rows / rows.sum(),
                "predicted_share": predicted,
                "predicted_share_se": cell[[f"{name}_se" for name in names]].to_numpy(float),
                "bias": np.where(rows > 0, predicted - rows / rows.sum(), np.nan),
                "reported_share": np.divide(reported[0], 100) if reported else np.nan,
            }
        )


def _draw(labels: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.concatenate(
        [
            rng.permutation(np.flatnonzero(labels == label))[:count]
            for label, count in enumerate(counts)
        ]
    )


if __name__ == "__main__":
    main(ClassPriors)

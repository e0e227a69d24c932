"""Bias amplification in a many-class image network, before and after pruning its units."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd

import fwba_jax
from figures._typeset import estimates, markdown
from sims import Job, grid, main
from sims._data.images import Images
from sims._data.reported import TEN_CLASSES, class_weights
from sims._runner.experiment import Mistake, Point, Positive
from sims._trials import Measures, draw_by_class, group_by, job_of, variation_and_accuracy
from sims._vision.image_experiment import JOB_BYTES, ImageExperiment

_SHARES = {"data %": "share", "predicted %": "predicted_share", "reported %": "reported_share"}


@dataclass(frozen=True)
class ClassPriors(ImageExperiment):
    """Compare an image network's predicted and true class shares, before and after pruning.

    The pruning, called experts, keeps each class's most influential units. The bias here is the
    total variation between the predicted and the true class shares; table.md has each class's.
    """

    name = figure = "class_priors"
    document_names = "classes.csv", "table.md"
    shown = dict.fromkeys(("bias_change", "accuracy_change", "kept"), ".2%")

    shares: Annotated[tuple[float, ...], Positive(or_zero=True)] = ()
    """Your own prior, as a weight for each class. By default two priors are run: a uniform one, and
    a skewed one in which class 0 has twice its share and classes 1 and 2 have half."""

    def points(self) -> list[Point]:
        priors = ["given"] if self.shares else ["skewed", "uniform"]
        return grid(data=self.images.source, prior=priors, mitigation=["none", "experts"])

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        experts = fwba_jax.mitigations.MITIGATIONS["experts"]
        priors = group_by("prior", points)
        common = {prior: self.identity(*self.counts(prior), experts) for prior in priors}
        return [
            job_of(self._run, own, lambda point: (*common[point["prior"]], point), memory=JOB_BYTES)
            for own in priors.values()
        ]

    def documents(self, summary: pd.DataFrame, runs: pd.DataFrame) -> dict[str, Any]:
        tables = [self._class_table(cell) for _, cell in summary.iterrows()]
        classes = pd.concat(tables, ignore_index=True)
        shares = {title: estimates(classes, column) for title, column in _SHARES.items()}
        page = classes[["prior", "mitigation", "class"]].assign(**shares)
        return {"classes.csv": classes, "table.md": markdown(page, self.remarks(summary))}

    def counts(self, prior: str) -> list[np.ndarray]:
        """Count the training and the test images to draw per class, to get the named prior."""
        counts = []
        for labels, most in (self.images.y_train, self.train_rows), (self.images.y_test, np.inf):
            available = np.bincount(labels, minlength=len(self.images.classes))
            weights = class_weights(prior, self.shares, available > 0)
            used = weights > 0
            if used.sum() < 2 or not available[used].all():
                raise Mistake(
                    f"Give a share to two or more classes that have images: {available.tolist()}."
                )
            size = min(most / weights.sum(), *available[used] / weights[used])
            counts.append(np.floor(size * weights + 1e-9).astype(int))
        return counts

    def trained(
        self, data: Images, prior: str, seed: int, run: int
    ) -> tuple[Any, np.ndarray, np.ndarray]:
        """Draw images to the named class prior and train a network, or load it from the cache.

        Returns the network, and the indices of its training images and of its test images.
        """
        rng = np.random.default_rng([seed, run])
        labels = zip((data.y_train, data.y_test), self.counts(prior), strict=True)
        train, test = (draw_by_class(y, counts, rng) for y, counts in labels)
        return self.network(data, train, seed, run), train, test

    def _run(self, points: list[Point], seed: int, run: int) -> Iterator[Measures]:
        data = self.examples()
        network, train, test = self.trained(data, points[0]["prior"], seed, run)
        cut = network.cut("dense")
        masks = {"none": None, "experts": cut.experts(data.x_train[train], data.y_train[train])}
        for point in points:
            mask = masks[point["mitigation"]]
            predicted = cut.predict(data.x_test[test], mask)
            shares = np.bincount(predicted, minlength=len(data.classes)) / len(test)
            measures = variation_and_accuracy(predicted, data.y_test[test])
            measures["kept"] = 1.0 if mask is None else mask.mean()
            yield measures | {f"predicted_share_{i}": s for i, s in enumerate(shares)}

    def _class_table(self, cell: pd.Series) -> pd.DataFrame:
        """Tabulate each class's true, predicted and reported share, for a row of the summary."""
        _, rows = self.counts(cell["prior"])
        names = [f"predicted_share_{label}" for label in range(len(rows))]
        reported = TEN_CLASSES.get((cell["prior"], cell["mitigation"]), np.nan)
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
                "reported_share": np.divide(reported, 100) if len(rows) == 10 else np.nan,
            }
        )


if __name__ == "__main__":
    main(ClassPriors)

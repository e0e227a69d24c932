"""Reduce a convolutional network's bias by pruning its hidden units, and by other mitigations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd

import fwba_jax
from sims import Job, grid, main
from sims._data.images import Images, load_celeba
from sims._data.reported import reported
from sims._runner.experiment import Mistake, OneOf, Point
from sims._trials import Measures, bias_and_accuracy, job_of
from sims._vision import LAYERS
from sims._vision.image_experiment import JOB_BYTES, ImageExperiment

_HELD_OUT_SHARE = 0.1
_MITIGATIONS = ("none", "parity", "experts", "l1", "threshold")


@dataclass(frozen=True)
class DeepExperts(ImageExperiment):
    """Measure a two-class image network's bias and accuracy before and after each mitigation.

    Parity keeps equally many units for each class, and experts keep the most influential ones. L1
    trains the last layer again with that penalty, and threshold moves the decision threshold.
    """

    name = figure = "deep_experts"
    shown = dict.fromkeys(
        ("abs_bias_change", "accuracy_change", "kept", "reported_bias", "reported_accuracy"), ".2%"
    )
    _memory_remedy = "Use fewer --train-rows or a later --layer."

    classes: tuple[str, ...] = ()
    """Class 0 and class 1; by default bird and frog, or for digits 3 and 8."""
    attribute: str | None = None
    """Read --data as your own CelebA folder, and predict this attribute, such as Attractive."""
    layer: Annotated[tuple[str, ...], OneOf("layer", LAYERS)] = ("dense", "conv3")
    """Where parity and experts mask the small network's units: dense, conv3, conv2 or conv1."""

    def points(self) -> list[Point]:
        if self.backbone:
            if self.layer not in (DeepExperts.layer, ("dense",)):
                raise Mistake("A backbone is cut at its pooled units; drop --layer.")
            return grid(
                data=self.images.source, layer="pooled", mitigation=(*_MITIGATIONS, "debiased")
            )
        # L1 and the threshold act on the last layer's weights, wherever the cuts are.
        return [
            point
            for point in grid(data=self.images.source, layer=self.layer, mitigation=_MITIGATIONS)
            if point["mitigation"] not in ("l1", "threshold") or point["layer"] == self.layer[0]
        ]

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        early = max(LAYERS["conv3"] - LAYERS[layer] for layer in self.layer)
        memory = JOB_BYTES + 2 ** max(early, 0) * 8192 * len(self.images.y_train)
        named = fwba_jax.mitigations.MITIGATIONS
        common = self.identity(_small_head_rule(), *(named[m] for m in ("parity", "experts", "l1")))

        def made_by(point: Point) -> tuple[Any, ...]:
            sets_threshold = point["mitigation"] in ("debiased", "threshold")
            return (*common, point, named["debiased"]) if sets_threshold else (*common, point)

        return [job_of(self._run, points, made_by, memory=memory)]

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        source, classes = self.images.source, set(self.images.classes)
        as_reported = source.startswith("CIFAR") and classes == {"bird", "frog"}
        row = "celeba" if self.attribute else "cifar10" if as_reported else ""
        return summary.join(pd.DataFrame(reported(row, name) for name in summary["mitigation"]))

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        return [*super().remarks(summary), f"Class 1 is {self.images.classes[1]}."]

    def load(self) -> Images:
        folder = Path(str(self.data))
        if bool(self.attribute) != folder.is_dir() or (self.attribute and self.classes):
            raise Mistake("For CelebA give --data, its folder, and --attribute, but no --classes.")
        if self.attribute:
            return load_celeba(folder, self.attribute, self.train_rows)
        data = super().load()
        usual = ("3", "8") if self.data == "digits" else ("bird", "frog")
        names = self.classes or (usual if set(usual) <= set(data.classes) else data.classes[:2])
        if len(set(names)) != 2 or len(names) != 2:
            raise Mistake(f"--classes takes two different classes; got {list(names)}.")
        known = OneOf("class", {name: label for label, name in enumerate(data.classes)})
        pair = [known.pick(name) for name in names]
        train = np.flatnonzero(np.isin(data.y_train, pair))[: self.train_rows]
        test = np.isin(data.y_test, pair)
        if len(train) < 2 or not test.any():
            raise Mistake(f"{data.source} has too few images of {names[0]} and {names[1]}.")
        return replace(
            data,
            classes=names,
            x_train=data.x_train[train],
            y_train=(data.y_train[train] == pair[1]).astype(int),
            x_test=data.x_test[test],
            y_test=(data.y_test[test] == pair[1]).astype(int),
        )

    def _run(self, points: list[Point], seed: int, run: int) -> Iterator[Measures]:
        """Train one network, and measure it under each mitigation, with the share of units kept."""
        data = self.examples()
        order = np.random.default_rng([seed, run]).permutation(len(data.y_train))
        held_out, train = np.split(order, [max(1, round(_HELD_OUT_SHARE * len(order)))])
        network = self.network(data, train, seed, run)
        cut_at = cache(network.cut)  # each new cut is compiled again
        x, y = data.x_train[train], data.y_train[train]

        def last_layer(mitigation: str) -> tuple[np.ndarray, np.ndarray]:
            """Return the last layer's weights and intercept, retrained or with a new threshold."""
            if mitigation != "threshold":
                rule = self.head_rule if self.backbone else _small_head_rule()
                units = cut_at("dense").activations(x)
                model = fwba_jax.fit(units, y == 1, rule=rule, mitigation=mitigation, seed=seed)
                return model.coef, model.intercept
            (coef,) = np.diff(network.head.weight, axis=0).astype(float)
            scores = cut_at("dense").activations(data.x_train[held_out]) @ coef
            threshold = fwba_jax.mitigations.balancing_threshold(
                scores, data.y_train[held_out] == 1
            )
            return coef, -threshold if np.isfinite(threshold) else np.diff(network.head.bias)[0]

        for point in points:
            cut, mitigation = cut_at(point["layer"]), point["mitigation"]
            if mitigation == "none":
                predicted, kept = cut.predict(data.x_test), 1.0
            elif mitigation in ("parity", "experts"):
                mask = cut.parity(x) if mitigation == "parity" else cut.experts(x, y)
                predicted, kept = cut.predict(data.x_test, mask), mask.mean()
            else:
                coef, intercept = last_layer(mitigation)
                predicted = cut_at("dense").activations(data.x_test) @ coef + intercept > 0
                kept = np.mean(coef != 0)
            yield bias_and_accuracy(predicted, data.y_test) | {"kept": kept}


def _small_head_rule() -> "fwba_jax.rules.Descent":
    """Return the SGD settings for retraining the small convolutional network's last layer."""
    return fwba_jax.rules.Descent(learning_rate=0.02, batch_size=64, epochs=10)


if __name__ == "__main__":
    main(DeepExperts)

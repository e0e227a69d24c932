"""Experts inside a convolutional network."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from fwba_jax import fit
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.memory import check_fits
from fwba_jax._inputs.names import look_up
from fwba_jax.metrics import asymmetry
from fwba_jax.mitigations import MITIGATIONS, balancing_threshold
from fwba_jax.rules import Descent
from sims import Job, grid, main
from sims._claims.reported import reported
from sims._runner.experiment import Described, Point
from sims._vision.celeba import load_celeba
from sims._vision.convnet import LAYERS
from sims._vision.image_data import Images
from sims._vision.images import JOB_BYTES, ImageExperiment, Network

_HELD_OUT_SHARE = 0.1
_MITIGATIONS = ("none", "parity", "experts", "l1", "threshold")
_HEAD_RULE = Descent(learning_rate=0.02, batch_size=64, epochs=10)


@dataclass(frozen=True, kw_only=True)
class DeepExperts(ImageExperiment):
    """A network on two classes, before and after parity, experts, L1 and a new threshold."""

    name = figure = "deep_experts"
    baseline: ClassVar = ("mitigation", "none")
    shown: ClassVar = dict.fromkeys(
        ("abs_bias_change", "accuracy_change", "kept", "reported_bias", "reported_accuracy"), ".2%"
    )

    classes: tuple[str, ...] = ()
    """Class 0 and class 1; by default bird and frog, or for digits 3 and 8."""
    attribute: str | None = None
    """Read --data as your own CelebA folder, and predict this attribute, such as Attractive."""
    layer: tuple[str, ...] = ("dense", "conv3")
    """Where parity and experts mask the small network's units: dense, conv3, conv2 or conv1."""

    def points(self) -> list[Point]:
        if self.backbone:
            if self.layer not in (DeepExperts.layer, ("dense",)):
                raise Mistake("A backbone is cut at its pooled units; drop --layer.")
            return grid(
                data=self.images.source, layer="pooled", mitigation=(*_MITIGATIONS, "debiased")
            )
        for layer in self.layer:
            look_up("layer", layer, LAYERS)
        # L1 and the threshold act on the last layer's weights, wherever the cuts are.
        return [
            point
            for point in grid(data=self.images.source, layer=self.layer, mitigation=_MITIGATIONS)
            if point["mitigation"] not in ("l1", "threshold") or point["layer"] == self.layer[0]
        ]

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        early = max(LAYERS["conv3"] - LAYERS[layer] for layer in self.layer)
        memory = JOB_BYTES + 2 ** max(early, 0) * 8192 * len(self.images.y_train)
        check_fits(memory, "Holding the activations", "Use fewer --train-rows or a later --layer.")
        methods = [MITIGATIONS[name] for name in ("parity", "experts", "l1")]
        work = self.described(partial(self._work, points), points, _HEAD_RULE, *methods)

        def made_by(cell: int) -> tuple[Any, ...]:
            balances = points[cell]["mitigation"] in ("debiased", "threshold")
            return *work.made_by(cell), *[MITIGATIONS["debiased"]] * balances

        return [Job(list(points), Described(work.work, made_by), memory=memory)]

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        as_reported = self.images.source.startswith("CIFAR") and {*self.images.classes} == {
            "bird",
            "frog",
        }
        row = "celeba" if self.attribute else "cifar10" * as_reported
        return summary.join(pd.DataFrame(reported(row, name) for name in summary["mitigation"]))

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        return [*super().remarks(summary), f"Class 1 is {self.images.classes[1]}."]

    def load(self) -> Images:
        if self.attribute or Path(str(self.data)).is_dir():
            if not self.attribute or not Path(str(self.data)).is_dir():
                raise Mistake("For CelebA give both --data, its folder, and --attribute.")
            return load_celeba(Path(str(self.data)), self.attribute, self.train_rows)
        data = super().load()
        usual = ("3", "8") if self.data == "digits" else ("bird", "frog")
        names = self.classes or (usual if set(usual) <= set(data.classes) else data.classes[:2])
        if len(set(names)) != 2 or len(names) != 2:
            raise Mistake(f"--classes takes two different classes; got {list(names)}.")
        pair = [
            look_up("class", name, {n: i for i, n in enumerate(data.classes)}) for name in names
        ]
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

    def _work(self, points: Mapping[int, Point], seed: int, runs: range) -> pd.DataFrame:
        rows, data, truth = [], self.examples(), self.images.y_test
        rule = self.head_rule if self.backbone else _HEAD_RULE
        for run in runs:
            order = np.random.default_rng([seed, run]).permutation(len(self.images.y_train))
            held_out, train = np.split(order, [max(1, round(_HELD_OUT_SHARE * len(order)))])
            trial = _Trial(data, self.network(data, train, seed, run), rule, train, held_out, seed)
            for cell, point in points.items():
                predicted, measures = trial.predict(point["layer"], point["mitigation"])
                scores = {
                    "bias": predicted.mean() - truth.mean(),
                    "accuracy": (predicted == truth).mean(),
                }
                rows.append({"cell": cell, "run": run, **scores, **measures})
        return pd.DataFrame(rows)


@dataclass(frozen=True)
class _Trial:
    """One trained network. Mitigations are fitted on `train` or `held_out` alone."""

    data: Images
    network: Network
    head_rule: Descent
    train: np.ndarray
    held_out: np.ndarray
    seed: int

    def predict(self, layer: str, mitigation: str) -> tuple[np.ndarray, dict[str, float]]:
        """The test predictions, and the share of units kept."""
        if mitigation in ("l1", "debiased", "threshold"):
            coef, intercept = (
                self._rethresholded() if mitigation == "threshold" else self._refitted(mitigation)
            )
            scores = self.network.cut("dense").activations(self.data.x_test) @ coef + intercept
            return scores > 0, {"kept": np.mean(coef != 0)}
        cut, x = self.network.cut(layer), self.data.x_train[self.train]
        if mitigation == "none":
            share = asymmetry(np.diff(cut.influence(x), axis=0)).item()
            return cut.predict(self.data.x_test), {"kept": 1.0, "asymmetry": share}
        y = self.data.y_train[self.train]
        mask = cut.parity(x) if mitigation == "parity" else cut.experts(x, y)
        return cut.predict(self.data.x_test, mask), {"kept": mask.mean()}

    def _units(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        units = self.network.cut("dense").activations(self.data.x_train[rows])
        return units, self.data.y_train[rows] == 1

    def _refitted(self, mitigation: str) -> tuple[np.ndarray, np.ndarray]:
        units, y = self._units(self.train)
        model = fit(units, y, rule=self.head_rule, mitigation=mitigation, seed=self.seed)
        return model.coef, model.intercept

    def _rethresholded(self) -> tuple[np.ndarray, np.ndarray]:
        coef = np.diff(self.network.head.weight, axis=0)[0].astype(float)
        units, y = self._units(self.held_out)
        threshold = balancing_threshold(units @ coef, y)
        return coef, -threshold if np.isfinite(threshold) else np.diff(
            np.asarray(self.network.head.bias)
        )[0]


if __name__ == "__main__":
    main(DeepExperts)

"""The base class of the experiments on images: their flags, data and trained networks."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

import fwba_jax
from sims import Experiment
from sims._data import DataFlags
from sims._data.images import Images, best_at_hand, load_images
from sims._runner.experiment import INCIDENTAL, Count, Mistake, digest

JOB_BYTES = 1.2e9


@dataclass(frozen=True)
class BackboneFlags(DataFlags):
    """To train on a pretrained network's features:"""

    backbone: str | None = None
    """A pretrained ResNet, as a folder or a Hugging Face name such as microsoft/resnet-50. Only a
    last layer on its pooled units is then trained."""
    pixels: Annotated[int | None, Count(least=32, most=512)] = None
    """The side to which images are resized for the backbone; by default 128."""

    @cached_property
    def pretrained(self) -> Any:
        """The `Backbone` that the flags name, or None."""
        if self.backbone:
            from sims._vision.backbone import load_backbone  # which imports JAX

            return load_backbone(self.backbone, self.pixels, download=self.download)
        if self.pixels:
            raise Mistake("--pixels has no effect without --backbone. Drop it.")
        return None


@dataclass(frozen=True)
class ImageExperiment(Experiment, BackboneFlags):
    """How a small network is trained on images, or a last layer on a pretrained one:"""

    baseline = ("mitigation", "none")

    data: str | None = None
    """cifar10, cifar10-jpeg, digits, or the path of the CIFAR-10 binary archive or of an .npz with
    x_train, y_train, x_test and y_test. By default the first of the three that is at hand."""
    epochs: Annotated[int, Count(least=1, most=10**5)] = 15
    """Passes over the training images."""
    train_rows: Annotated[int, Count(least=20)] = 10_000
    """The most training images to use."""
    weights_dir: Path | None = field(default=None, metadata=INCIDENTAL)
    """Where trained weights and a backbone's units are kept; by default your cache folder."""

    @property
    def default_seeds(self) -> int:  # type: ignore[override]
        return 20 if self.backbone else 5

    def resolved(self) -> Self:
        at_hand = best_at_hand(self.data_dir)
        if self.download and (not self.backbone or at_hand == "digits"):
            at_hand = "cifar10"  # with a backbone, --download may be meant for the backbone alone
        return replace(self, data=self.data or at_hand)

    @cached_property
    def images(self) -> Images:
        return self.load()

    def load(self) -> Images:
        """Read the images. A subclass may choose among them."""
        return load_images(str(self.data), self)

    def inputs(self) -> dict[str, str]:
        data = self.images
        images = {data.source: digest(data.x_train, data.y_train, data.x_test, data.y_test)}
        return images | ({"the backbone": self.pretrained.digest} if self.pretrained else {})

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        notes = [f"The data is {self.images.source}."]
        if "JPEG" in self.images.source:
            notes.append("Its pixels differ from CIFAR-10's, so accuracies are not comparable.")
        if self.pretrained:
            notes.append(
                f"The network is {self.backbone} at {self.pretrained.pixels} pixels, with a last "
                "layer trained by sgd. Standard errors cover its training, not the test images."
            )
        if self.data == "digits":
            notes.append("The paper used CIFAR-10; pass --download to run on that.")
        return notes

    def identity(self, *methods: Any) -> tuple[Any, ...]:
        """Return the part of an image experiment's cache key that all its parameter settings share.

        It covers the data, the network's training and `methods`, the mitigations that are applied.
        """
        from sims._vision import convnet

        common = (self.name, convnet.VERSION, self.inputs(), self.epochs, self.train_rows, *methods)
        return (*common, self.head_rule) if self.backbone else common

    def examples(self) -> Images:
        """Return the networks' inputs: the images, or a pretrained backbone's features for them."""
        data, backbone = self.images, self.pretrained
        if backbone is None:
            return data
        x_train, x_test = (backbone.units(x, self.weights_dir) for x in (data.x_train, data.x_test))
        return replace(data, x_train=x_train, x_test=x_test)

    @property
    def head_rule(self) -> "fwba_jax.rules.Descent":
        return fwba_jax.rules.Descent(epochs=self.epochs)

    def network(self, data: Images, rows: np.ndarray, seed: int, run: int) -> Any:
        """Train a `ConvNet`, or a backbone's `Head`, on these rows of `examples()`."""
        from sims._vision import backbone, convnet  # which import JAX

        if self.backbone:
            return backbone.train_head(self.head_rule, data, rows, seed, run)
        return convnet.load_or_train(data, rows, self.epochs, seed, run, self.weights_dir)

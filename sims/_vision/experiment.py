"""The base class of the experiments on images: their flags, data and trained networks."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
import pandas as pd

import fwba_jax
from sims import Experiment
from sims._data.flags import DataFlags
from sims._runner.experiment import INCIDENTAL, Count, digest

if TYPE_CHECKING:  # these are slow to import, and --help does not need them
    from sims._data.images import Images
    from sims._vision.backbone import Backbone
    from sims._vision.convnet import ConvNet
    from sims._vision.head import Head

JOB_BYTES = 1.2e9


@dataclass(frozen=True, kw_only=True)
class ImageExperiment(Experiment, DataFlags):
    data: str | None = None
    """cifar10, cifar10-jpeg, digits, or the path of the CIFAR-10 binary archive or of an .npz with
    x_train, y_train, x_test and y_test. By default the first of the three that is at hand."""
    backbone: str | None = None
    """A pretrained ResNet, as a folder or a Hugging Face name such as microsoft/resnet-50. Only a
    last layer on its pooled units is then trained, 20 times by default."""
    pixels: Annotated[int | None, Count(least=32, most=512)] = None
    """The side to which images are resized for the backbone; by default 128."""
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
        from sims._data.images import best_at_hand
        from sims._vision.cache import cache_folder

        if self.pixels is not None and not self.backbone:
            raise ValueError("--pixels has no effect without --backbone. Drop it.")
        if self.weights_dir:
            cache_folder(self.weights_dir)
        at_hand = best_at_hand(self.data_dir)
        if self.download and (not self.backbone or at_hand == "digits"):
            at_hand = "cifar10"  # with a backbone, --download may be meant for the backbone alone
        return replace(self, data=self.data or at_hand)

    @cached_property
    def images(self) -> "Images":
        return self.load()

    def load(self) -> "Images":
        from sims._data.images import load_images

        return self.read(load_images, str(self.data))

    def inputs(self) -> dict[str, str]:
        data = self.images
        images = {data.source: digest(data.x_train, data.y_train, data.x_test, data.y_test)}
        return images | ({"the backbone": self._backbone.digest} if self._backbone else {})

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        notes = [f"The data is {self.images.source}."]
        if "JPEG" in self.images.source:
            notes.append("Its pixels differ from CIFAR-10's, so accuracies are not comparable.")
        if self._backbone:
            notes.append(
                f"The network is {self.backbone} at {self._backbone.pixels} pixels, with a last "
                "layer trained by sgd. Standard errors cover its training, not the test images."
            )
        if self.data == "digits":
            notes.append("The paper used CIFAR-10; pass --download to run on that.")
        return [" ".join(notes)]

    def identity(self, *methods: Any) -> tuple[Any, ...]:
        """Return the part of an image experiment's cache key that all its parameter settings share.

        It covers the data, the network's training and `methods`, the mitigations that are applied.
        """
        from sims._vision import convnet

        common = (self.name, convnet.VERSION, self.inputs(), self.epochs, self.train_rows, *methods)
        return (*common, self.head_rule) if self.backbone else common

    def examples(self) -> "Images":
        """Return the networks' inputs: the images, or a pretrained backbone's features for them."""
        data, backbone = self.images, self._backbone
        if backbone is None:
            return data
        x_train, x_test = (backbone.units(x, self.weights_dir) for x in (data.x_train, data.x_test))
        return replace(data, x_train=x_train, x_test=x_test)

    @property
    def head_rule(self) -> "fwba_jax.rules.Descent":
        return fwba_jax.rules.Descent(epochs=self.epochs)

    def network(self, data: "Images", rows: np.ndarray, seed: int, run: int) -> "ConvNet | Head":
        """Train a network on these rows of `data` (from `examples()`), or load the cached one."""
        from sims._vision import convnet, head

        x, y = data.x_train[rows], data.y_train[rows].astype(np.int32)
        if self.backbone:
            return head.train_head(self.head_rule, x, y, len(data.classes), seed, run)
        shape = np.array([convnet.VERSION, len(data.classes), self.epochs, data.mirrorable])
        return convnet.load_or_train(
            x,
            y,
            len(data.classes),
            epochs=self.epochs,
            mirror=data.mirrorable,
            rng=np.random.default_rng([seed, run, 1]),
            folder=self.weights_dir,
            name=f"{digest(x, y, shape)}-seed{seed}-run{run}",
        )

    @cached_property
    def _backbone(self) -> "Backbone | None":
        from sims._vision.backbone import load_backbone

        name = self.backbone
        return None if name is None else load_backbone(name, self.pixels, download=self.download)

"""What the experiments on images share: their data, and their trained networks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import platformdirs

from fwba_jax._inputs.checks import Mistake, check_count
from fwba_jax._io.downloads import digest
from fwba_jax._io.files import make_folder
from fwba_jax.rules import Descent
from sims._runner.experiment import INCIDENTAL, Described, Experiment, Point
from sims._vision import convnet
from sims._vision.backbone import Backbone, load_backbone
from sims._vision.head import Head, trained_head
from sims._vision.image_data import Images, best_at_hand, load_images

JOB_BYTES = 1.2e9
Network = convnet.ConvNet | Head


@dataclass(frozen=True, kw_only=True)
class ImageExperiment(Experiment):
    data: str | None = None
    """cifar10, cifar10-jpeg, digits, or the path of the CIFAR-10 binary archive or of an .npz with
    x_train, y_train, x_test and y_test. By default the first of the three that is at hand."""
    backbone: str | None = None
    """A pretrained ResNet, as a folder or a Hugging Face name such as microsoft/resnet-50. Only a
    last layer on its pooled units is then trained, 20 times by default."""
    pixels: int | None = None
    """The side to which images are resized for the backbone; by default 128."""
    epochs: int = 15
    """Passes over the training images."""
    train_rows: int = 10_000
    """The most training images to use."""
    weights_dir: Path | None = field(default=None, metadata=INCIDENTAL)
    """Where trained weights and a backbone's units are kept; by default your cache folder."""
    data_dir: Path | None = field(default=None, metadata=INCIDENTAL)
    """Where named sets are kept; by default $FWBA_DATA, else your cache folder."""
    download: bool = field(default=False, metadata=INCIDENTAL)
    """Fetch CIFAR-10 and the backbone if they are missing."""

    @property
    def default_seeds(self) -> int:  # type: ignore[override]
        return 20 if self.backbone else 5

    def resolved(self) -> Self:
        if self.pixels is not None and not self.backbone:
            raise Mistake("--pixels has no effect without --backbone. Drop it.")
        check_count("--epochs", self.epochs, least=1, most=10**5)
        check_count("--train-rows", self.train_rows, least=20)
        if self.weights_dir:
            make_folder(self.weights_dir, flag="--weights-dir")
        at_hand = best_at_hand(self.data_dir)
        if self.download and (not self.backbone or at_hand == "digits"):
            at_hand = "cifar10"  # with a backbone, it may be all that --download was meant for
        return replace(self, data=self.data or at_hand)

    @cached_property
    def images(self) -> Images:
        return self.load()

    def load(self) -> Images:
        return load_images(str(self.data), self.data_dir, download=self.download)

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

    def described(
        self, work: Callable[[int, range], pd.DataFrame], points: Mapping[int, Point], *methods: Any
    ) -> Described:
        """`methods` are those of the library that the work uses."""
        common = (self.name, convnet.VERSION, self.inputs(), self.epochs, self.train_rows, *methods)
        head = (self.head_rule,) if self.backbone else ()
        return Described(work, lambda cell: (*common, *head, points[cell]))

    def examples(self) -> Images:
        """What the networks take: the images, or the backbone's units for them."""
        data, backbone = self.images, self._backbone
        if backbone is None:
            return data
        x_train, x_test = (backbone.units(x, self.weights_dir) for x in (data.x_train, data.x_test))
        return replace(data, x_train=x_train, x_test=x_test)

    @property
    def head_rule(self) -> Descent:
        return Descent(epochs=self.epochs)

    def network(self, data: Images, rows: np.ndarray, seed: int, run: int) -> Network:
        """The network trained on these `examples`. Its file is named for all that shapes it."""
        x, y = data.x_train[rows], data.y_train[rows].astype(np.int32)
        if self.backbone:
            return trained_head(self.head_rule, x, y, len(data.classes), seed, run)
        shape = np.array([convnet.VERSION, len(data.classes), self.epochs, data.mirrorable])
        folder = self.weights_dir or platformdirs.user_cache_path("fwba-jax") / "networks"
        return convnet.trained(
            x,
            y,
            len(data.classes),
            epochs=self.epochs,
            mirror=data.mirrorable,
            rng=np.random.default_rng([seed, run, 1]),
            saved_as=folder / f"{digest(x, y, shape)}-seed{seed}-run{run}.safetensors",
        )

    @cached_property
    def _backbone(self) -> Backbone | None:
        if self.backbone is None:
            return None
        return load_backbone(self.backbone, self.pixels, download=self.download)

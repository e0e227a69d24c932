"""A linear last layer on a pretrained network's features, trained by the paper's SGD."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from fwba_jax.mitigations import Task
from fwba_jax.networks import Cut
from fwba_jax.rules import Descent


@dataclass(frozen=True, eq=False)
class Head:
    """A linear classifier on a pretrained network's features, with the interface of a `ConvNet`."""

    weight: Float[np.ndarray, "classes units"]
    bias: Float[np.ndarray, " classes"]

    @property
    def head(self) -> "Head":
        return self

    def cut(self, layer: str) -> Cut:
        return Cut(lambda units: jnp.matmul(self.weight, units, precision="highest") + self.bias)


def train_head(
    rule: Descent,
    units: Float[np.ndarray, "n units"],
    y: Int[np.ndarray, " n"],
    classes: int,
    seed: int,
    run: int,
) -> Head:
    """Train a linear last layer on the features `units`; many classes go one against the rest."""
    weight, bias = np.zeros((classes, units.shape[1]), np.float32), np.zeros(classes, np.float32)
    for label in range(classes == 2, classes):
        model = Task(rule, units[None], (y == label)[None], seed=seed, runs=[run]).baseline()[0]
        if model.failed:
            raise ValueError(
                "Training the head diverged; the backbone's units are too large for it."
            )
        weight[label], bias[label] = model.coef, model.intercept
    return Head(weight, bias)

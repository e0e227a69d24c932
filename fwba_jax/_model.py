"""The one kind of model that every rule and mitigation returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float


@dataclass(frozen=True, eq=False)
class LinearModel:
    """The classifier h(x) = [coef.x + intercept > 0], or a batch of them on leading axes.

    `converged` is False where a rule that seeks an optimum could not confirm that it reached it.
    """

    coef: Float[np.ndarray, "*batch d"]
    intercept: Float[np.ndarray, "*batch"]
    converged: Bool[np.ndarray, "*batch"]

    @property
    def failed(self) -> Bool[np.ndarray, "*batch"]:
        """Where training diverged: some parameter is not finite."""
        return ~(np.isfinite(self.coef).all(axis=-1) & np.isfinite(self.intercept))

    def decision_function(self, X: Float[Any, "*batch n d"]) -> Float[np.ndarray, "*batch n"]:
        """The score of each row."""
        coef = self.coef.astype(float)
        return (X @ coef[..., None])[..., 0] + np.asarray(self.intercept)[..., None]

    def predict(self, X: Float[Any, "*batch n d"]) -> Bool[np.ndarray, "*batch n"]:
        """Whether each row is called class 1."""
        return self.decision_function(X) > 0

    def __getitem__(self, index: Any) -> "LinearModel":
        """Index the batch axes."""
        return LinearModel(self.coef[index], self.intercept[index], self.converged[index])


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Frame:
    """The coordinates (x - origin) * stretch, or a batch of them."""

    origin: Float[np.ndarray, "*batch d"]
    stretch: Float[np.ndarray, "*batch d"]

    def enter(self, X: Float[Any, "n d"]) -> Float[Any, "n d"]:
        return (X - self.origin[None]) * self.stretch[None]

    def leave(self, model: LinearModel) -> LinearModel:
        """The same classifier, for rows in the original coordinates."""
        with np.errstate(invalid="ignore", over="ignore"):  # a run that diverged stays so
            coef = model.coef.astype(float) * self.stretch
            return LinearModel(
                coef, model.intercept - np.vecdot(coef, self.origin), model.converged
            )

    def padded(self, columns: int, dtype: np.dtype) -> "Frame":
        extra = [(0, 0)] * (self.origin.ndim - 1) + [(0, columns)]
        return Frame(*(np.pad(part.astype(dtype), extra) for part in (self.origin, self.stretch)))

    def __getitem__(self, index: Any) -> "Frame":
        return Frame(self.origin[index], self.stretch[index])


def stack(models: Sequence[LinearModel], axis: int = 0) -> LinearModel:
    return LinearModel(
        np.stack([model.coef for model in models], axis),
        np.stack([model.intercept for model in models], axis),
        np.stack([model.converged for model in models], axis),
    )


def asymmetry(coef: Float[np.ndarray, "*batch d"]) -> Float[np.ndarray, "*batch"]:
    """The share of the nonzero weights that support class 1; NaN if there are none."""
    with np.errstate(invalid="ignore"):
        return np.count_nonzero(coef > 0, axis=-1) / np.count_nonzero(coef, axis=-1)

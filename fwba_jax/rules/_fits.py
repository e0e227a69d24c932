"""What a rule is asked to fit: one training set, or a batch that is padded to standard shapes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from fwba_jax._jax.random import Key
from fwba_jax._model import Frame, LinearModel

jax.tree_util.register_dataclass(Frame)


class TrainingSet(NamedTuple):
    """One classifier's training data.

    Attributes:
        X: The rows, which other rules share, so they must not be changed.
        y: Booleans if there are two `classes`, and else their indices. Some may be absent.
        weights: A factor on each row's loss, or None.
        seed: The run's own seed, for `np.random.default_rng`.
    """

    X: Float[np.ndarray, "n d"]
    y: np.ndarray
    classes: int
    weights: Float[np.ndarray, " n"] | None
    seed: Key

    def solve(self, solver: Callable[..., tuple[Any, Any, Any]]) -> LinearModel:
        """Fit a linear model of the classes that are present, by `solver(X, y, weights)`.

        The solver gets those classes numbered from 0, and returns the coefficients, the intercept
        and whether they converged.
        """
        present, y = (None, self.y) if self.classes == 2 else np.unique(self.y, return_inverse=True)
        weights = np.ones(len(y)) if self.weights is None else self.weights
        return LinearModel(*solver(self.X, y, weights), classes=present)

    def diverged_model(self) -> LinearModel:
        """Return the linear model, all NaN, that marks a failed fit of this data."""
        coef = np.full((self.classes, self.X.shape[1]), np.nan)
        coef = coef[0] if self.classes == 2 else coef
        return linear_model(coef, coef[..., 0], converged=False)


class Fits(NamedTuple):
    """The data and options for training a batch of models, one for each run and subset of rows."""

    X: Float[Any, "runs n d"]
    y: Any  # each row's class code
    key: Key  # for each run's shuffles
    use: Bool[np.ndarray, "runs fits n"]
    classes: int = 2
    weights: Float[np.ndarray, "runs n"] | None = None  # a factor on each row's loss
    alphas: Float[np.ndarray, "runs fits"] | None = None  # in place of the rule's own `alpha`
    frames: Frame | None = None  # a shift and rescaling of the features, for each fit
    shuffle: bool = True
    stops: tuple[int, ...] | None = None  # return the model after each of these steps
    once: bool = False  # whether no more of this shape will follow, so compiling would not pay

    def training_set(self, run: int, fit: int) -> TrainingSet:
        """Return one model's rows, shifted and rescaled, leaving out any of zero weight."""
        use = self.use[run, fit] & (self.weights is None or self.weights[run] > 0)
        use = slice(None) if use.all() else use
        X = self.frames[run, fit].transform(self.X[run, use]) if self.frames else self.X[run, use]
        weights = None if self.weights is None else self.weights[run, use]
        return TrainingSet(X, self.y[run, use], self.classes, weights, self.key[run])


def linear_model(coef: Any, intercept: Any, *, converged: bool = True) -> LinearModel:
    """Build a `LinearModel`: binary if `coef` is a vector, else with a class for each row of it."""
    classes = None if np.ndim(coef) == 1 else np.arange(len(coef))
    return LinearModel(coef, np.asarray(intercept), np.asarray(converged), classes=classes)


def all_rows(runs: int, n: int) -> Bool[np.ndarray, "runs 1 n"]:
    return np.ones((runs, 1, n), bool)


def round_up(size: int) -> int:
    """Round an array length up to 8, 12, 16, 24, 32, 48, 64, and then eight sizes a doubling."""
    bits = (size - 1).bit_length()
    unit = max(4, 1 << bits >> 2) if size <= 64 else max(16, 1 << bits >> 4)
    return max(8, -(-size // unit) * unit)

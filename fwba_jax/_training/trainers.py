"""Trainers: which rules each runs, at what cost, and how. A rule goes to the first that can."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from fwba_jax._model import Classifier, Frame, LinearModel, Models, stack
from fwba_jax._runtime.seeds import Key, Keys
from fwba_jax._training import foreign, solvers
from fwba_jax._training.descent import descend
from fwba_jax.distributions._base import Recipe
from fwba_jax.rules import SVM, Descent, NaiveBayes, Ridge, _Estimator


class Fits(NamedTuple):
    """For each run, a fit to each subset of its rows that `use` marks."""

    X: Float[np.ndarray, "runs n d"]
    y: Bool[np.ndarray, "runs n"]
    key: Key
    use: Bool[np.ndarray, "runs fits n"]
    alphas: Float[np.ndarray, "runs fits"] | None = None  # in place of a `Descent`'s own
    frames: Frame | None = None  # the coordinates to train in
    shuffle: bool = True
    stops: tuple[int, ...] | None = None  # one `Descent` after so many steps, in place of the fits


class Trainer(ABC):
    name: str
    compiles = False  # whether each size of batch is another program
    nests = False  # whether it has `train_nested`

    @abstractmethod
    def supports(self, rule: Any) -> bool: ...

    @abstractmethod
    def cost(self, rule: Any, *, nested: bool) -> float:
        """Rough CPU nanoseconds for each entry of the sample."""

    @abstractmethod
    def train(self, rule: Any, fits: Fits) -> Models:
        """Models by run and fit, for rows in the original coordinates."""

    def train_nested(
        self,
        rule: Any,
        recipe: Recipe,
        keys: Keys,
        n: int,
        widths: tuple[int, ...],
        stops: tuple[int, ...] | None,
    ) -> LinearModel:
        """Draw each run's sample, and train on each of the ascending `widths` of it.

        The models are by run and lane; with `stops`, each stop has a lane for every width.
        """
        raise NotImplementedError

    def extra_bytes(self, rule: Any, n: int) -> float:
        """The memory that it needs beside copies of the sample."""
        return 0

    def may_be_linear(self, rule: Any) -> bool:
        return True


class Plain(Trainer):
    name = "plain"
    compiles = True

    def supports(self, rule: Any) -> bool:
        return isinstance(rule, Descent)

    def cost(self, rule: Descent, *, nested: bool) -> float:
        return 0.6 * rule.epochs

    def extra_bytes(self, rule: Descent, n: int) -> float:
        return 12 * rule._steps(n)

    def train(self, rule: Descent, fits: Fits) -> LinearModel:
        runs, n, d = fits.X.shape
        # Unused rows and zero columns change nothing, and let many shapes share one compilation.
        rows, columns = _round_up(n) - n, _round_up(d) - d
        X = np.pad(fits.X, ((0, 0), (0, rows), (0, columns)))
        y = np.pad(fits.y, ((0, 0), (0, rows)))
        coef, intercept = descend(
            rule,
            (X, y),
            fits.key,
            np.pad(fits.use, ((0, 0), (0, 0), (0, rows))),
            widths=(d + columns,) if self.nests else None,
            shuffle=fits.shuffle,
            alphas=fits.alphas,
            stops=fits.stops,
            frames=fits.frames and fits.frames.padded(columns, X.dtype),
        )
        coef, intercept = coef.reshape(runs, -1, d + columns)[..., :d], intercept.reshape(runs, -1)
        models = LinearModel(coef, intercept, np.ones(intercept.shape, bool))
        return fits.frames.leave(models) if fits.frames else models


class Lockstep(Plain):
    name = "lockstep"
    nests = True

    def supports(self, rule: Any) -> bool:
        if not isinstance(rule, Descent):
            return False
        return rule.batch_size == 1 and not (
            rule.optimizer or rule.averaged or rule.penalty == "l1"
        )

    def cost(self, rule: Descent, *, nested: bool) -> float:
        return (0.13 if nested else 0.6) * rule.epochs

    def train_nested(
        self,
        rule: Descent,
        recipe: Recipe,
        keys: Keys,
        n: int,
        widths: tuple[int, ...],
        stops: tuple[int, ...] | None,
    ) -> LinearModel:
        """Only one sample exists at a time on a CPU, however many runs there are."""
        use = np.ones((len(keys.order), 1, n), bool)
        coef, intercept = descend(rule, (recipe, keys), keys.order, use, widths=widths, stops=stops)
        intercept = intercept.reshape(len(use), -1)
        return LinearModel(
            coef.reshape(*intercept.shape, -1), intercept, np.ones(intercept.shape, bool)
        )


class _OneAtATime(Trainer):
    @abstractmethod
    def fit(
        self, rule: Any, X: np.ndarray, y: np.ndarray, key: Key
    ) -> LinearModel | Classifier: ...

    def train(self, rule: Any, fits: Fits) -> Models:
        def one(run: int, fit: int) -> LinearModel | Classifier:
            use, frame = fits.use[run, fit], fits.frames and fits.frames[run, fit]
            X = frame.enter(fits.X[run, use]) if frame else fits.X[run, use]
            model = self.fit(rule, X, fits.y[run, use], fits.key[run])
            if isinstance(model, Classifier):
                return replace(model, frame=frame)
            return frame.leave(model) if frame else model

        shape = fits.use.shape[:2]
        models = stack([one(*index) for index in np.ndindex(shape)])
        return models[np.arange(np.prod(shape)).reshape(shape)]


class Solver(_OneAtATime):
    name = "solver"

    def supports(self, rule: Any) -> bool:
        return isinstance(rule, Ridge | SVM | NaiveBayes)

    def cost(self, rule: Any, *, nested: bool) -> float:
        return 50

    def extra_bytes(self, rule: Any, n: int) -> float:
        return 16 * n**2 if isinstance(rule, SVM) else 0

    def fit(self, rule: Any, X: np.ndarray, y: np.ndarray, key: Key) -> LinearModel:
        X = X.astype(float)
        if not np.isfinite(X).all():
            return solvers.linear(np.full(X.shape[1], np.nan), np.nan, converged=False)
        if isinstance(rule, Ridge):
            return solvers.ridge(X, y, lam=rule.lam, lam_b=rule.lam_b)
        return (
            solvers.svm(X, y, lam=rule.lam) if isinstance(rule, SVM) else solvers.naive_bayes(X, y)
        )


class ScikitLearn(_OneAtATime):
    name = "scikit-learn"

    def supports(self, rule: Any) -> bool:
        return isinstance(rule, _Estimator)

    def cost(self, rule: Any, *, nested: bool) -> float:
        return 5000  # unknown, and it may be a forest; too high a guess costs only more files

    def may_be_linear(self, rule: Any) -> bool:
        return foreign.may_be_linear(rule.estimator)

    def fit(self, rule: Any, X: np.ndarray, y: np.ndarray, key: Key) -> LinearModel | Classifier:
        return foreign.fit_estimator(rule.estimator, X, y, key)


TRAINERS = (Lockstep(), Plain(), Solver(), ScikitLearn())


def trainer_of(rule: Any) -> Trainer:
    for trainer in TRAINERS:
        if trainer.supports(rule):
            return trainer
    raise TypeError(f"No trainer runs {rule!r}.")


def _round_up(size: int) -> int:
    """The next of 8, 12, 16, 24, 32, 48, ..."""
    unit = 1 << max(2, (size - 1).bit_length() - 2)
    return max(8, -(-size // unit) * unit)

"""Trainers: which rules each runs, at what cost, and how. A rule goes to the first that can."""

from abc import ABC, abstractmethod
from typing import Any

import jax
import numpy as np

from fwba_jax._jax.keys import Key
from fwba_jax._model import Classifier, LinearModel, Models, stack
from fwba_jax._training import foreign, gram, solvers
from fwba_jax._training.descent import descend
from fwba_jax._training.fits import Draws, Fits, in_common_shapes
from fwba_jax.rules import SVM, Descent, NaiveBayes, Ridge, _Estimator

Stops = tuple[int, ...] | None


class Trainer(ABC):
    name: str
    streams = False  # whether `train_nested` needs no sample outside its compiled program

    @abstractmethod
    def supports(self, rule: Any) -> bool: ...

    @abstractmethod
    def cost(self, rule: Any, *, nested: bool) -> float:
        """Rough CPU nanoseconds for each entry of the sample."""

    @abstractmethod
    def train(self, rule: Any, fits: Fits) -> Models:
        """Models by run and fit. A batch of linear ones is left in its frames' coordinates."""

    def train_nested(
        self, rule: Any, draws: Draws, widths: tuple[int, ...], stops: Stops
    ) -> LinearModel | None:
        """Train on each of the ascending `widths` of each run's sample, if that saves any work.

        The models are by run and lane; with `stops`, each stop has a lane for every width.
        """
        return None

    def extra_bytes(self, rule: Any, n: int) -> float:
        """The memory that it needs beside copies of the sample."""
        return 0

    def may_be_linear(self, rule: Any) -> bool:
        return True


class Plain(Trainer):
    name = "plain"

    def supports(self, rule: Any) -> bool:
        return isinstance(rule, Descent)

    def cost(self, rule: Descent, *, nested: bool) -> float:
        return 0.6 * rule.epochs

    def extra_bytes(self, rule: Descent, n: int) -> float:
        return 12 * rule._steps(n)

    def train(self, rule: Descent, fits: Fits) -> LinearModel:
        def train(part: Fits, wanted: int) -> LinearModel:
            coef, intercept = descend(
                rule,
                (part.X, part.y),
                part.key,
                part.use,
                widths=part.X.shape[-1:] if self.streams else None,
                shuffle=part.shuffle,
                alphas=part.alphas,
                stops=part.stops,
                frames=part.frames,
                wanted=wanted,
            )
            return _by_run(coef, intercept)

        frames = jax.tree.map(lambda part: part.astype(fits.X.dtype, copy=False), fits.frames)
        return in_common_shapes(train, fits._replace(frames=frames))


class Lockstep(Plain):
    name = "lockstep"
    streams = True

    def supports(self, rule: Any) -> bool:
        if not isinstance(rule, Descent) or rule.batch_size != 1 or rule.optimizer:
            return False
        return not (rule.averaged and rule.penalty == "l1")

    def cost(self, rule: Descent, *, nested: bool) -> float:
        cheap = nested and not rule.averaged and rule.penalty != "l1"
        return (0.13 if cheap else 0.6) * rule.epochs

    def train_nested(
        self, rule: Descent, draws: Draws, widths: tuple[int, ...], stops: Stops
    ) -> LinearModel | None:
        """Only one sample exists at a time on a CPU, however many runs there are."""
        if not draws.source.compiles:
            return None
        data, keys = (draws.source.recipe, draws.keys), draws.keys.order
        use = np.ones((len(keys), 1, draws.n), bool)
        return _by_run(
            *descend(rule, data, keys, use, widths=widths, stops=stops, wanted=draws.wanted)
        )


def _by_run(coef: np.ndarray, intercept: np.ndarray) -> LinearModel:
    intercept = intercept.reshape(len(coef), -1)
    return LinearModel(coef.reshape(*intercept.shape, -1), intercept, np.ones_like(intercept, bool))


class _OneAtATime(Trainer):
    @abstractmethod
    def fit(
        self, rule: Any, X: np.ndarray, y: np.ndarray, key: Key
    ) -> LinearModel | Classifier: ...

    def train(self, rule: Any, fits: Fits) -> Models:
        def one(run: int, fit: int) -> LinearModel | Classifier:
            return self.fit(rule, *fits.rows(run, fit), fits.key[run])

        shape = fits.use.shape[:2]
        each = [one(*index) for index in np.ndindex(shape)]
        if fits.frames and not all(isinstance(model, LinearModel) for model in each):
            each = [fits.frames[at].leave(m) for at, m in zip(np.ndindex(shape), each, strict=True)]
        models = stack(each)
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


class Gram(Solver):
    """`Solver` takes what is too tall for it, and whatever it cannot prove that it has solved."""

    name = "gram"
    _FEWEST_ROWS, _MOST_ROWS, _MOST_ROWS_A_FEATURE = 33, 2048, 8

    def supports(self, rule: Any) -> bool:
        return isinstance(rule, Ridge | SVM)

    def extra_bytes(self, rule: Any, n: int) -> float:
        return super().extra_bytes(rule, n) + (600 * n**2 if n <= self._MOST_ROWS else 0)

    def train(self, rule: Any, fits: Fits) -> Models:
        if fits.once or not self._suits(*fits.X.shape[1:]):
            return super().train(rule, fits)
        return self._solved(rule, fits, fits.X.shape[-1:])[:, :, 0]

    def train_nested(
        self, rule: Any, draws: Draws, widths: tuple[int, ...], stops: Stops
    ) -> LinearModel | None:
        if len(widths) == 1 or not self._suits(draws.n, widths[-1]):
            return None
        X, y = draws.samples
        fits = Fits.whole(X[..., : widths[-1]], y, draws.keys.order[: len(X)])
        return self._solved(rule, fits, widths)[:, 0]

    def _suits(self, n: int, d: int) -> bool:
        return self._FEWEST_ROWS <= n <= min(self._MOST_ROWS, self._MOST_ROWS_A_FEATURE * d)

    def _solved(self, rule: Any, fits: Fits, widths: tuple[int, ...]) -> LinearModel:
        with np.errstate(invalid="ignore", over="ignore"):
            models = gram.solve(rule, fits, widths)
        one_class = ~((fits.use & fits.y[:, None]).any(-1) & (fits.use & ~fits.y[:, None]).any(-1))
        for run, fit, lane in np.argwhere(~models.converged | one_class[..., None]):
            (X, y), width, at = fits.rows(run, fit), widths[lane], (run, fit, lane)
            model = self.fit(rule, X[:, :width], y, None)
            models.coef[at] = np.pad(model.coef, (0, X.shape[1] - width))
            models.intercept[at], models.converged[at] = model.intercept, model.converged
        return models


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


TRAINERS = (Lockstep(), Plain(), Gram(), Solver(), ScikitLearn())


def trainer_of(rule: Any) -> Trainer:
    for trainer in TRAINERS:
        if trainer.supports(rule):
            return trainer
    raise TypeError(f"No trainer runs {rule!r}.")

"""The base class of mitigations, and the `Task` that one is applied to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from fwba_jax._correction.cross_fitting import stratified_folds, usable_folds
from fwba_jax._inputs.checks import Mistake, check_count
from fwba_jax._inputs.labels import as_weights
from fwba_jax._jax.keys import Keys, run_keys
from fwba_jax._model import (
    Classifiers,
    Frame,
    LinearModel,
    Models,
    are_codes,
    as_codes,
    code_range,
    coded_classes,
    stack,
)
from fwba_jax._training.fits import Fits, all_rows
from fwba_jax._training.foreign import wrap_model
from fwba_jax._training.trainers import trainer_of
from fwba_jax.rules import _name, _resolve


class Mitigation(ABC):
    """Base class of methods that get a less biased classifier from a learning rule and its data.

    Attributes:
        name: What tables call it; by default its class's name.
        fits: Its rough cost, in fits of the rule.
        commutes_with_rotations: Declares that rotating the features only rotates its result, which
            lets the engine shrink wide problems.
    """

    name: str
    fits: float = 5
    commutes_with_rotations: bool = False
    _changes_the_model = True
    _refusal = "does not work with {}"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls) and "name" not in cls.__annotations__:
            cls.name = cls.__name__

    def supports(self, rule: Any) -> bool:
        """Whether the mitigation can be used with `rule`."""
        return True

    @abstractmethod
    def apply(self, task: "Task") -> Any:
        """Train a bias-mitigated classifier on each of `task`'s training sets.

        Return a batch of models, as `task.train` does, or a list.
        """

    def _apply_nested(self, tasks: Sequence["Task"]) -> Iterable[Any]:
        """Apply the mitigation to a few tasks, each with some first columns of the last one's X."""
        return (task.apply(self) for task in tasks)

    def _check(self, rule: Any, *, holds: bool = True) -> None:
        if not holds or not self.supports(rule):
            reason = self._refusal.format(_name(rule))
            raise Mistake(f"The mitigation {self.name} {reason}. Drop one of the two.")


class Task:
    """A mitigation's input: a learning rule and a training set for each run, but no test rows.

    Args:
        rule: Whatever `fit` takes as one.
        X, y: The rows and their class codes: 0 and 1, or with more `classes`, 0, 1, 2 and so on.
        seed, runs: The base seed and each run's index, from which shuffles and folds follow.
        groups: Each row's unit, such as a patient. Cross-validation keeps a unit in one fold.
        sensitive_features: Each row's protected group, as a code from 0 up.
    """

    def __init__(
        self,
        rule: Any,
        X: Float[np.ndarray, "runs n d"],
        y: np.ndarray,
        *,
        classes: int = 2,
        seed: int = 0,
        runs: Sequence[int] | None = None,
        groups: np.ndarray | None = None,
        sensitive_features: np.ndarray | None = None,
        shuffle: bool = True,
    ) -> None:
        check_count("classes", classes, least=2)
        X, y = np.asarray(X), np.asarray(y)
        if X.ndim != 3 or y.shape != X.shape[:2] or not are_codes(y, classes):
            raise Mistake(
                f"A Task of {classes} classes takes X of shape (runs, n, d), and y of shape (runs, "
                f"n) with {code_range(classes)} for each row; got {X.shape} and {y.shape}."
            )
        self.rule, self.X, self.y = _resolve(rule), X, as_codes(y, classes)
        self.classes, self.sensitive_features = classes, _group_codes(sensitive_features, y.shape)
        self._group_count = 1 if sensitive_features is None else self.sensitive_features.max() + 1
        self._seed, self._runs = seed, range(len(X)) if runs is None else runs
        self._groups, self._shuffle = groups, shuffle
        self._baseline: Models | None = None
        # The simulator may already have trained the baseline, together with other widths.
        self._shared_baseline: Callable[[], Models | None] = lambda: None
        self._folds: dict[tuple[int, int], np.ndarray] = {}
        self._once = False

    def baseline(self) -> Any:
        """Return each run's model from the learning rule with no mitigation, trained only once."""
        if self._baseline is None:
            self._baseline = self._shared_baseline() or self.train()
        return self._baseline

    def train(
        self,
        rule: Any = None,
        *,
        subsets: Bool[np.ndarray, "runs fits n"] | None = None,
        sample_weight: Float[np.ndarray, "runs n"] | None = None,
        _alphas: Float[np.ndarray, "runs fits"] | None = None,
        _frames: Frame | None = None,
    ) -> Any:
        """Train a classifier on each run's training set, or on each of its row `subsets`.

        `rule` replaces the task's learning rule. `sample_weight`, of shape (runs, n), multiplies
        each row's loss, as in scikit-learn.
        """
        rule = self.rule if rule is None else _resolve(rule)
        weights = None if sample_weight is None else _row_weights(sample_weight, self.y.shape)
        use = all_rows(*self.y.shape) if subsets is None else np.asarray(subsets)
        if use.dtype != bool or use.ndim != 3 or use.shape[::2] != self.y.shape:
            raise Mistake(f"subsets must be booleans of shape (runs, fits, n); got {use.shape}.")
        models = self._train(rule, use, weights=weights, alphas=_alphas, frames=_frames)
        if _frames and isinstance(models, LinearModel):
            models = _frames.restore(models)
        return models[:, 0] if subsets is None else models

    def rng(self, run: int) -> np.random.Generator:
        """Return a new random generator for the `run`-th run, always with the same stream."""
        return np.random.default_rng(self._keys.mitigation[run])

    def held_out(self, folds: int, repeats: int = 1) -> Bool[np.ndarray, "runs fits n"]:
        """Mark each fold's held-out rows, for `repeats` stratified splits of each training set."""
        if (folds, repeats) not in self._folds:
            self._folds[folds, repeats] = np.stack(
                [self._held_out_of(run, folds, repeats) for run in range(len(self.y))]
            )
        return self._folds[folds, repeats].copy()

    def apply(self, mitigation: Mitigation) -> Any:
        """Apply a mitigation, check what it returns, and give its models as one batch."""
        mitigation._check(self.rule)
        models, maker = mitigation.apply(self), f"The mitigation {mitigation.name}"
        if isinstance(models, list | tuple) and len(models) == len(self.X):
            return stack(
                [
                    wrap_model(*pair, self.classes, maker)
                    for pair in zip(models, self.X, strict=True)
                ]
            )
        runs, _, width = self.X.shape
        if isinstance(models, LinearModel):
            complete = models.coef.shape == (runs, *[self.classes] * (self.classes > 2), width)
            models = replace(models, classes=coded_classes(self.classes))
        else:
            complete = isinstance(models, Classifiers) and models.each.shape == (runs,)
        if not complete:
            raise Mistake(f"{maker} must return a classifier of all the features for each run.")
        return models

    @cached_property
    def _keys(self) -> Keys:
        return run_keys(self._seed, self._runs)

    def _train(self, rule: Any, use: np.ndarray | None = None, **settings: Any) -> Any:
        return trainer_of(rule).train(self._fits(use, **settings))

    def _fits(self, use: np.ndarray | None, **settings: Any) -> Fits:
        """Ask for a fit of each row subset that `use` marks in each run, with more `settings`."""
        data = self.X, self.y, self._keys.order, all_rows(*self.y.shape) if use is None else use
        return Fits(*data, self.classes, shuffle=self._shuffle, once=self._once, **settings)

    def _held_out_of(self, run: int, folds: int, repeats: int) -> Bool[np.ndarray, "fits n"]:
        y, groups = self.y[run], None if self._groups is None else self._groups[run]
        rng = np.random.default_rng(self._keys.folds[run])
        held_out = stratified_folds(y, groups, folds, repeats, rng)
        if groups is not None and (y != y[0]).any():
            present, codes = np.unique(y.astype(int), return_inverse=True)
            usable_folds(codes, ~held_out, held_out, present.tolist())  # for its error
        return held_out

    def _with_rows(self, run: int, X: np.ndarray, y: np.ndarray) -> "Task":
        """Copy this training task for one run, keeping its rule and seed, with data `X`, `y`."""
        runs, classes = self._runs[run : run + 1], 2 if y.dtype == bool else self.classes
        task = Task(self.rule, X[None], y[None], classes=classes, seed=self._seed, runs=runs)
        task._shuffle, task._once = self._shuffle, True  # a function may ask for any shapes
        return task


def _group_codes(given: Any, shape: tuple[int, ...]) -> Any:
    codes = None if given is None else np.asarray(given)
    if codes is not None and (
        codes.shape != shape or codes.dtype.kind not in "biu" or codes.min() < 0
    ):
        raise Mistake(f"sensitive_features must be whole numbers from 0 up, of shape {shape}.")
    return None if codes is None else codes.astype(int, copy=False)


def _row_weights(given: Any, shape: tuple[int, ...]) -> np.ndarray:
    if np.shape(given)[:1] != shape[:1]:
        raise Mistake(f"sample_weight must have the shape (runs, n); got {np.shape(given)}.")
    return np.stack([as_weights(of_run, shape[1]) for of_run in given])

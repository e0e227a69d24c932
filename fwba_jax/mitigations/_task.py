"""The base class of mitigations, and the `Task` that one is applied to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from fwba_jax._correction.folds import stratified_folds, usable_folds
from fwba_jax._inputs.checks import Mistake
from fwba_jax._jax.keys import Keys, run_keys
from fwba_jax._model import LinearModel, Models, is_binary, stack
from fwba_jax._training.fits import Fits, all_rows
from fwba_jax._training.foreign import wrap_model
from fwba_jax._training.trainers import trainer_of
from fwba_jax.rules import _name, _resolve


class Mitigation(ABC):
    """A way to get a less biased classifier from a rule and its training rows.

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
        """Return a classifier for each of the task's runs: a batch from `task`, or a list."""

    def _check(self, rule: Any, *, holds: bool = True) -> None:
        if not holds or not self.supports(rule):
            reason = self._refusal.format(_name(rule))
            raise Mistake(f"The mitigation {self.name} {reason}. Drop one of the two.")


class Task:
    """A rule and a training set for each run. It holds no test rows, so no mitigation sees one.

    Args:
        rule: Whatever `fit` takes as one.
        X, y: The rows and their labels, 0 or 1.
        seed, runs: The base seed and each run's index, from which shuffles and folds follow.
        groups: Each row's unit, such as a patient. Cross-validation keeps a unit in one fold.
    """

    def __init__(
        self,
        rule: Any,
        X: Float[np.ndarray, "runs n d"],
        y: Bool[np.ndarray, "runs n"],
        *,
        seed: int = 0,
        runs: Sequence[int] | None = None,
        groups: np.ndarray | None = None,
        shuffle: bool = True,
    ) -> None:
        X, y = np.asarray(X), np.asarray(y)
        if X.ndim != 3 or y.shape != X.shape[:2] or not is_binary(y):
            raise Mistake(
                "A Task takes X of shape (runs, n, d), and y of shape (runs, n) that holds 0 and "
                f"1; got {X.shape} and {y.shape}."
            )
        self.rule, self.X, self.y = _resolve(rule), X, y == 1
        self._seed, self._runs = seed, range(len(X)) if runs is None else runs
        self._groups, self._shuffle = groups, shuffle
        self._baseline: Models | None = None
        # The simulator may already have trained the baseline, together with other widths.
        self._shared_baseline: Callable[[], Models | None] = lambda: None
        self._folds: dict[tuple[int, int], np.ndarray] = {}
        self._once = False

    def baseline(self) -> Any:
        """The models that the rule gives with no mitigation. They are trained only once."""
        if self._baseline is None:
            self._baseline = self._shared_baseline() or self.train()
        return self._baseline

    def train(self, rule: Any = None, *, subsets: np.ndarray | None = None) -> Any:
        """Train the task's rule, or `rule`: a model for each run, or for each of its `subsets`."""
        rule = self.rule if rule is None else _resolve(rule)
        if subsets is None:
            return self._train(rule)[:, 0]
        use = np.asarray(subsets)
        if use.dtype != bool or use.ndim != 3 or use.shape[::2] != self.y.shape:
            raise Mistake(f"subsets must be booleans of shape (runs, fits, n); got {use.shape}.")
        return self._train(rule, use)

    def held_out(self, folds: int, repeats: int = 1) -> Bool[np.ndarray, "runs fits n"]:
        """Split each run into stratified `folds`, `repeats` times; mark the rows of each fold."""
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
                [wrap_model(model, X, maker) for model, X in zip(models, self.X, strict=True)]
            )
        shape = np.shape(models.failed) if isinstance(models, Models) else None
        narrow = isinstance(models, LinearModel) and models.coef.shape[-1] != self.X.shape[-1]
        if shape != (len(self.X),) or narrow:
            raise Mistake(f"{maker} must return a classifier of all the features for each run.")
        return models

    @cached_property
    def _keys(self) -> Keys:
        return run_keys(self._seed, self._runs)

    def _train(self, rule: Any, use: np.ndarray | None = None, **settings: Any) -> Any:
        """Train models by run and fit. `use` and `settings` are fields of `Fits`."""
        data = self.X, self.y, self._keys.order, all_rows(*self.y.shape) if use is None else use
        fits = Fits(*data, shuffle=self._shuffle, once=self._once, **settings)
        return trainer_of(rule).train(fits)

    def _held_out_of(self, run: int, folds: int, repeats: int) -> Bool[np.ndarray, "fits n"]:
        y, groups = self.y[run], None if self._groups is None else self._groups[run]
        rng = np.random.default_rng(self._keys.folds[run])
        held_out = stratified_folds(y, groups, folds, repeats, rng)
        if groups is not None and y.any() != y.all():
            usable_folds(y, ~held_out, held_out)  # for its error
        return held_out

    def _with_rows(self, run: int, X: np.ndarray, y: np.ndarray) -> "Task":
        """A task with one run's rule and random keys, but with the training set `X`, `y`."""
        runs = self._runs[run : run + 1]
        task = Task(self.rule, X[None], y[None], seed=self._seed, runs=runs, shuffle=self._shuffle)
        task._once = True  # a function may ask for any shapes
        return task

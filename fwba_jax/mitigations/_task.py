"""The interface of mitigations: their base class, their `Task`, and a user's function as one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from inspect import signature
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

import theory
from fwba_jax._correction.cross_fitting import (
    find_copies,
    row_keys,
    stratified_folds,
    usable_folds,
)
from fwba_jax._inputs.checks import Mistake, check_count
from fwba_jax._inputs.labels import as_weights
from fwba_jax._inputs.names import name_of
from fwba_jax._jax.random import run_keys
from fwba_jax._model import (
    Classifier,
    Classifiers,
    LinearModel,
    Models,
    are_codes,
    as_codes,
    as_floats,
    as_rows,
    code_range,
    coded_classes,
    stack,
)
from fwba_jax.rules import Rule, as_rule
from fwba_jax.rules._rule import Fits, all_rows, wrap_model


class Mitigation(ABC):
    """Base class of methods that get a less biased classifier from a learning rule and its data.

    Attributes:
        name: What tables call it; by default its class's name.
        fits: Its rough cost, in fits of the rule, which has the same uses as `Rule.cost`.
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

    def supports(self, rule: Rule) -> bool:
        """Whether the mitigation can be used with `rule`."""
        return True

    @abstractmethod
    def apply(self, task: "Task") -> Any:
        """Train a bias-mitigated classifier on each of `task`'s training sets.

        Return a batch of models, as `task.train` does, or a list.
        """

    def _predict(self, rule: Rule, distribution: Any, n: int, *, slow: bool) -> theory.Performance:
        raise theory.NoPrediction("Theory does not cover this mitigation.")

    def _check(self, rule: Rule, *, holds: bool = True) -> None:
        if not holds or not self.supports(rule):
            reason = self._refusal.format(rule)
            raise Mistake(f"The mitigation {self.name} {reason}. Drop one of the two.")


class LinearMitigation(Mitigation):
    """A mitigation that works on weights, and so needs a rule whose classifiers are linear.

    A `Network` will do too: the mitigation then gets its last hidden layer as the features.
    """

    _refusal = "needs a linear classifier, with coef_ and intercept_, which {} is not"

    def supports(self, rule: Rule) -> bool:
        return as_rule(rule).may_be_linear

    def _linear(self, task: "Task", models: Any) -> LinearModel:
        self._check(task.rule, holds=isinstance(models, LinearModel))
        return models


class Task:
    """A mitigation's input: a learning rule and a training set for each run, but no test rows.

    Args:
        rule: Whatever `fit` takes as one.
        X, y: The rows and their class codes: 0 and 1, or with more `classes`, 0, 1, 2 and so on.
        seed, runs: The base seed and each run's index, from which shuffles and folds follow.
        groups: Each row's unit, such as a patient. Cross-validation keeps a unit in one fold;
            without units, it keeps copies of a row in one.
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
        _check_shapes("A Task", X, y, classes, ["runs", "n"])
        self.rule, self.X, self.y = as_rule(rule), as_floats(X), as_codes(y, classes)
        self.classes, self.sensitive_features = classes, _group_codes(sensitive_features, y.shape)
        self._group_count = 1 if sensitive_features is None else self.sensitive_features.max() + 1
        self._seed, self._runs = seed, range(len(X)) if runs is None else runs
        self._keys, self._groups, self._shuffle = run_keys(seed, self._runs), groups, shuffle
        self._baseline: Models | None = None
        # The simulator may already have trained the baseline, together with other widths.
        self._shared_baseline: Callable[[], Models | None] = lambda: None
        # What a task shares with its narrower copies: all the features, and work done on them.
        self._all_features, self._shared = self.X, dict[Any, Any]()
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
        sample_weight: Float[Any, "runs n"] | None = None,
    ) -> Any:
        """Train a classifier on each run's training set, or on each of its row `subsets`.

        `rule` replaces the task's learning rule. `sample_weight`, of shape (runs, n), multiplies
        each row's loss, as in scikit-learn.
        """
        rule = self.rule if rule is None else as_rule(rule)
        weights = None if sample_weight is None else _row_weights(sample_weight, self.y.shape)
        if subsets is None:
            return self._train(rule, weights=weights)[:, 0]
        use = np.asarray(subsets)
        if use.dtype != bool or use.ndim != 3 or use.shape[::2] != self.y.shape:
            raise Mistake(f"subsets must be booleans of shape (runs, fits, n); got {use.shape}.")
        return self._train(rule, use, weights=weights)

    def rng(self, run: int) -> np.random.Generator:
        """Return a new random generator for the `run`-th run, always with the same stream."""
        return np.random.default_rng(self._keys.mitigation[run])

    def held_out(self, folds: int, repeats: int = 1) -> Bool[np.ndarray, "runs fits n"]:
        """Mark each fold's held-out rows, for `repeats` stratified splits of each training set."""
        if (key := (folds, repeats, self._own_width)) not in self._shared:
            self._shared[key] = np.stack(
                [self._held_out_of(run, folds, repeats) for run in range(len(self.y))]
            )
        return self._shared[key].copy()

    def apply(self, mitigation: Mitigation) -> Any:
        """Apply a mitigation, check what it returns, and give its models as one batch."""
        mitigation._check(self.rule)
        if self.rule._last_layer and isinstance(mitigation, LinearMitigation):
            return self._apply_to_last_layer(mitigation)
        models, maker = mitigation.apply(self), f"The mitigation {mitigation.name}"
        if isinstance(models, list | tuple) and len(models) == len(self.X):
            pairs = zip(models, self.X, strict=True)
            return stack([wrap_model(*pair, self.classes, maker) for pair in pairs])
        runs, _, width = self.X.shape
        if isinstance(models, LinearModel):
            complete = models.coef.shape == (runs, *[self.classes] * (self.classes > 2), width)
            models = replace(models, classes=coded_classes(self.classes))
        else:
            complete = isinstance(models, Classifiers) and models.each.shape == (runs,)
        if not complete:
            raise Mistake(f"{maker} must return a classifier of all the features for each run.")
        return models

    def _apply_to_last_layer(self, mitigation: Mitigation) -> Classifiers:
        """Mitigate each network as a linear classifier of its last hidden layer's units."""
        models = replace(self.baseline(), each=self.baseline().each.copy())
        for run in np.flatnonzero(~models.failed).tolist():
            network, own = (model := models.each[run]).estimator, slice(run, run + 1)
            units = network.units(self.X[run] @ network.first_weights.T)[None]
            given: Any = {"classes": self.classes, "seed": self._seed, "runs": self._runs[own]}
            groups = None if self._groups is None else self._groups[own]
            task = Task(self.rule._last_layer, units, self.y[own], groups=groups, **given)
            task._baseline, task._once = stack([network.last]), self._once
            last = task.apply(mitigation)[0]
            models.each[run] = replace(model, estimator=replace(network, last=last))
        return models

    def _train(self, rule: Rule, use: np.ndarray | None = None, **settings: Any) -> Any:
        """Train on each subset of rows that `use` marks, with more `settings` of `Fits`."""
        rule.check_classes(self.classes)
        data = self.X, self.y, self._keys.order, all_rows(*self.y.shape) if use is None else use
        fits = Fits(*data, self.classes, shuffle=self._shuffle, once=self._once, **settings)
        return rule.train(fits)

    def _narrowed(self, width: int, baseline: Callable[[], Models | None]) -> "Task":
        """Copy this task for its first `width` features. The copies share their work."""
        task = copy(self)
        task.X, task._baseline, task._shared_baseline = self.X[..., :width], None, baseline
        return task

    def _per_feature(self, compute: Callable[..., Any], *given: Any) -> list[np.ndarray]:
        """Return `compute(X, *given)`, which is arrays whose last axis goes over the features.

        It is called once for all the copies of this task, so they must give it the same arguments.
        """
        if (key := (compute, self._own_width)) not in self._shared:
            self._shared[key] = compute(self._all_features, *given)
        return [array[..., : self.X.shape[-1]] for array in self._shared[key]]

    @cached_property
    def _units(self) -> list[Any]:
        """For each run, the unit of each row: the one given, or else its copies; or None."""
        if self._groups is not None:
            return list(self._groups)
        return list(map(find_copies, map(row_keys, self.X), self.y.astype(int)))

    @property
    def _own_width(self) -> int | None:
        """The width, if rows have units: copies in these features may differ in others."""
        return self.X.shape[-1] if any(units is not None for units in self._units) else None

    def _units_of(self, run: int, rows: np.ndarray) -> np.ndarray | None:
        return None if self._units[run] is None else self._units[run][rows]

    def _held_out_of(self, run: int, folds: int, repeats: int) -> Bool[np.ndarray, "fits n"]:
        y, groups = self.y[run], self._units[run]
        rng = np.random.default_rng(self._keys.folds[run])
        held_out = stratified_folds(y, groups, folds, repeats, rng)
        if self._groups is not None and (y != y[0]).any():
            present, codes = np.unique(y.astype(int), return_inverse=True)
            usable_folds(codes, ~held_out, held_out, present.tolist())  # for its error
        return held_out


@dataclass(frozen=True)
class Function(Mitigation):
    """A bias mitigation written by the user as `function(train, X, y)`, returning a classifier.

    `train(X, y)` fits the learning rule. A further parameter `rng` gets the run's random generator,
    and `sensitive_features` the rows' protected groups, unless the parameter has a default other
    than None.
    """

    function: Callable[..., Any]
    fits = 100  # unknown; too high a guess only saves the runs in smaller files

    @property
    def name(self) -> str:  # type: ignore[override]
        return name_of(self.function)

    def apply(self, task: Task) -> list[Any]:
        parameters = list(signature(self.function).parameters.values())[3:]
        required = {each.name for each in parameters if each.default is each.empty}
        if "sensitive_features" in required and task.sensitive_features is None:
            raise Mistake(f"The mitigation {self.name} needs protected groups; the data has none.")
        wanted = required | {each.name for each in parameters if each.default is None}

        def one(run: int) -> Any:
            given: dict[str, Any] = {"rng": task.rng(run)} if "rng" in wanted else {}
            if "sensitive_features" in wanted and task.sensitive_features is not None:
                given["sensitive_features"] = task.sensitive_features[run].copy()
            # Copies, since the other mitigations are to see the same rows.
            X, y = task.X[run].copy(), task.y[run].copy()
            return self.function(partial(_train_for_function, task, run), X, y, **given)

        return list(map(one, range(len(task.X))))


def _train_for_function(task: Task, run: int, X: Any, y: Any, sample_weight: Any = None) -> Any:
    """Fit a classifier to `X`, `y` by the task's learning rule, for a user's mitigation function.

    That function receives this one as `train`. It returns a `LinearModel`, or the fitted estimator.
    """
    X, y = as_rows(X), np.asarray(y)
    _check_shapes("train", X, y, task.classes, ["n"])
    classes = 2 if y.dtype == bool else task.classes
    unchanged = np.array_equal(X, task.X[run]) and np.array_equal(y, task.y[run])
    if unchanged and sample_weight is None and classes == task.classes:
        model = deepcopy(task.baseline()[run])  # the very model that "none" measures
    else:
        runs = [task._runs[run]]
        own = Task(task.rule, X[None], y[None], classes=classes, seed=task._seed, runs=runs)
        own._shuffle, own._once = task._shuffle, True  # a function may ask for any shapes
        model = own.train(sample_weight=None if sample_weight is None else [sample_weight])[0]
    return model.estimator if isinstance(model, Classifier) else model


def _check_shapes(taker: str, X: np.ndarray, y: np.ndarray, classes: int, axes: list[str]) -> None:
    """Refuse labels `y` that are not class codes on the named `axes`, or rows that do not match."""
    if y.ndim != len(axes) or y.shape != X.shape[:-1] or not X.size or not are_codes(y, classes):
        raise Mistake(
            f"{taker} takes X of shape ({', '.join(axes)}, d), and y with {code_range(classes)} "
            f"for each row; got the shapes {X.shape} and {y.shape}."
        )


def _group_codes(given: Any, shape: tuple[int, ...]) -> Any:
    if given is None:
        return None
    codes = np.asarray(given)
    if codes.shape != shape or codes.dtype.kind not in "biu" or codes.min() < 0:
        raise Mistake(f"sensitive_features must be whole numbers from 0 up, of shape {shape}.")
    return codes.astype(int, copy=False)


def _row_weights(given: Any, shape: tuple[int, ...]) -> np.ndarray:
    if np.shape(given)[:1] != shape[:1]:
        raise Mistake(f"sample_weight must have the shape (runs, n); got {np.shape(given)}.")
    return np.stack([as_weights(of_run, shape[1]) for of_run in given])

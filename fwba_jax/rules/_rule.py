"""The interface of learning rules: their base class, what they fit, and what they may return."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

import theory
from fwba_jax._inputs.checks import Mistake
from fwba_jax._jax.random import Key
from fwba_jax._model import (
    NEVER,
    Classifier,
    Frame,
    LinearModel,
    Models,
    are_codes,
    coded_classes,
    stack,
)
from fwba_jax._prediction import Prediction, Request, attempt
from fwba_jax.distributions._base import Batch
from fwba_jax.distributions._gaussian import source_of
from theory._sample_size import search_sizes

Widths = tuple[int, ...]  # ascending numbers of features

_PROBES = 16
# The largest n that `samples_needed` tries: on normal features, and where a sample stands for them.
_MOST_NORMAL_ROWS, _MOST_SAMPLED_ROWS = 10**6, 4000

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


class Rule:
    """The base class of learning rules. A subclass is a frozen dataclass of its settings.

    It defines `fit`, which trains one classifier, or `train`, which trains a batch of them.
    Everything else has a default. When the results of a rule in this package change by more than
    rounding, its class attribute `version` (1 unless stated) is raised, so that older saved runs
    are not reused.

    Attributes:
        commutes_with_rotations: Declares that rotating the rows only rotates the weights, which
            lets the simulator shrink wide problems.
        may_be_linear: False if its classifiers are never linear, so that a mitigation that needs
            weights is refused before any work.
        supports_l1: Whether it has the option `penalty="l1"`, and `train` honors `Fits.alphas`.
        path: What the `path` column of a simulation calls its training algorithm.
    """

    commutes_with_rotations: Any = False
    may_be_linear: Any = True
    supports_l1 = False
    path: Any = "solver"
    _draws_inside: Any = False  # whether `_train_nested` draws the rows inside compiled code
    _last_layer: Any = None  # of a network: the rule that trains a classifier of its last units

    def __init_subclass__(cls) -> None:
        # The shortcuts of our rules would go around a `fit` or `train` that a subclass replaces.
        fit, train = ("fwba_jax." in str(each.__module__) for each in (cls.fit, cls.train))
        if not (fit and train):
            cls._train_nested = Rule._train_nested  # type: ignore[method-assign]
            cls.train = Rule.train if train else cls.train  # type: ignore[method-assign]

    def __str__(self) -> str:
        return type(self).__name__

    def fit(self, data: TrainingSet) -> Any:
        """Train on `data`, and return a `LinearModel` or any object with a `predict` method."""
        raise NotImplementedError(f"The rule {self} has no fit method; train it with fwba_jax.fit.")

    def train(self, fits: Fits) -> Models:
        """Train a classifier for each run and each subset of its rows; by default, one at a time.

        With `fits.frames`, linear models are left in the shifted and rescaled coordinates.
        """
        if fits.stops or fits.alphas is not None:
            raise Mistake(
                f"The rule {self} declares steps or supports_l1, so it must define train."
            )
        places = list(np.ndindex(shape := fits.use.shape[:2]))
        each = [self._fit_checked(fits.training_set(*at)) for at in places]
        if fits.frames and not all(isinstance(model, LinearModel) for model in each):
            each = [fits.frames[at].restore(model) for at, model in zip(places, each, strict=True)]
        return stack(each)[np.arange(len(each)).reshape(shape)]

    def predict(self, distribution: Any, n: int) -> theory.Performance:
        """Predict from theory this rule's mean bias and accuracy when trained on `n` rows.

        Raises `theory.NoPrediction` where no theory applies.
        """
        raise theory.NoPrediction(f"Theory does not cover {self}.")

    def samples_needed(self, distribution: Any, bias: float, *, chance: float | None = None) -> int:
        """The n from which this rule's predicted |bias| stays at or under `bias`, in every class.

        That is the mean bias over training sets; or with a `chance`, such as 0.9, the bias of that
        share of the trained models. It warns if a smaller n that theory does not cover may be
        enough. Of a data set it leaves at least a quarter of each class to measure on.

        Raises `theory.NoPrediction` if no n that theory covers is enough.
        """
        source = source_of(distribution)
        most = _MOST_NORMAL_ROWS if source.mixture(rotate=True) else _MOST_SAMPLED_ROWS
        most = source.most_rows * 3 // 4 if np.isfinite(source.most_rows) else most
        return search_sizes(partial(self.predict, distribution), bias, chance, most)

    def cost(self, *, nested: bool) -> float:
        """Estimate the training time, in CPU nanoseconds for each entry of X.

        `nested` says that the sample is also trained on at other widths. The cost sizes batches.
        If the rule commutes with rotations it also decides which samples are reduced, and so their
        random numbers: changing it then means that saved runs are computed again.
        """
        return 50

    def working_bytes(self, n: int) -> float:
        """The bytes that training on `n` rows needs, beyond copies of the training set."""
        return 0

    def steps(self, n: int) -> int | None:
        """The number of training steps on `n` rows, or None if it cannot stop along the way."""
        return None

    def check_classes(self, classes: int) -> None:
        """Raise a `Mistake` if the rule cannot learn so many classes."""

    @property
    def options(self) -> set[str]:
        """The names of the options that change this rule; by default, its fields."""
        return set(self._option_fields)

    def with_options(self, **options: Any) -> Self:
        """Return a copy with those of the `options` that this rule has. It ignores the others."""
        own = {
            field: options[name] for name, field in self._option_fields.items() if name in options
        }
        return replace(self, **own) if own else self  # type: ignore[type-var]

    @property
    def _option_fields(self) -> Mapping[str, str]:
        """The field that each option sets."""
        return {field.name: field.name for field in fields(self)} if is_dataclass(self) else {}

    def _fit_checked(self, data: TrainingSet) -> LinearModel | Classifier:
        """Call `fit` if there is anything to learn, and check what it returns."""
        if not np.isfinite(data.X).all():
            return data.diverged_model()
        return self._constant_model(data) or wrap_model(
            self.fit(data), data.X, data.classes, f"The rule {self}"
        )

    def _constant_model(self, data: TrainingSet) -> LinearModel | None:
        """If the rows are all of one class, the model that always predicts it; otherwise None."""
        if (data.y != data.y[:1]).any():
            return None
        label, zeros = int(data.y.max(initial=0)), np.zeros((data.classes, data.X.shape[1]))
        if data.classes == 2:
            return linear_model(zeros[0], 1.0 if label else -1.0)
        return linear_model(zeros, np.where(np.arange(data.classes) == label, 0, NEVER))

    def _train_nested(self, batch: Batch, widths: Widths, stops: Any) -> LinearModel | None:
        """Train on the first k features for every k in `widths` at once; None if it is no faster.

        The models' second axis goes over `stops` (the steps to save at), and then over the widths.
        """
        return None

    def _for_data(self, labels: np.ndarray | None, columns: Any = None) -> "Rule":
        """Adapt settings that name the user's `labels` (None for 0 and 1) or `columns`."""
        return self

    def _predict_quickly(self, distribution: Any, n: int) -> theory.Performance:
        """`predict`, but refuse with the reason `SKIPPED` what takes over about two seconds."""
        return self.predict(distribution, n)

    def _predict_balanced(
        self, distribution: Any, n: int, balance: str, *, slow: bool
    ) -> theory.Performance:
        """Predict the rule when each pair of a group and a class gets equal "weights" or "rows"."""
        raise theory.NoPrediction("Theory covers balancing only for the ridge rules.")

    def _predict_cells(
        self, n: int, requests: Sequence[Request], *, slow: bool = True
    ) -> list[Prediction]:
        """Answer many requests, each a distribution and a step; by default, one at a time."""

        @cache
        def answer(distribution: Any, step: int | None) -> Prediction:
            if step is not None:
                return Prediction(why_not=f"Theory does not cover the steps of {self}.")
            return attempt(self.predict if slow else self._predict_quickly, distribution, n)

        return [answer(*request) for request in requests]


def wrap_model(model: Any, X: np.ndarray, classes: int, maker: str) -> LinearModel | Classifier:
    """Check a model that the rule or mitigation `maker` fitted to `X`, and give it our type."""
    if type(model) is LinearModel and (model.classes is None or are_codes(model.classes, classes)):
        found = _from_weights(model.coef, model.intercept, model.classes, X, classes)
        if found is None:
            outputs = "one intercept" if classes == 2 else f"a row for each of {classes:,} classes"
            raise Mistake(
                f"{maker} must return a model of all {X.shape[1]:,} features, with {outputs}; got "
                f"shapes {np.shape(model.coef)} and {np.shape(model.intercept)}. Give the others "
                "a weight of zero."
            )
        return replace(found, converged=np.asarray(np.all(model.converged)))
    if not callable(getattr(model, "predict", None)):
        raise Mistake(
            f"{maker} must return a classifier, with a predict method; got {type(model).__name__}."
        )
    if not isinstance(model, Classifier) or model.classes is not None:
        model = Classifier(model, _converged(model), classes=coded_classes(classes))
    return _as_linear(model, X, classes) or model


def _from_weights(coef: Any, intercept: Any, present: Any, X: Any, classes: int) -> Any:
    """Build a `LinearModel` of all `classes` from coefficients; None if their shapes are wrong.

    `present` lists the classes that they were fitted to. The model never predicts the others.
    """
    coef = np.asarray(coef.toarray() if sparse.issparse(coef) else coef) + 0.0
    present = np.arange(classes) if present is None or classes == 2 else np.asarray(present)
    rows = () if len(present) == 2 else (len(present),)
    if coef.shape not in ((*rows, X.shape[1]), (1, *rows, X.shape[1])):
        return None
    if np.size(intercept) not in (1, *rows) or not are_codes(present, classes):
        return None
    coef, intercept = coef.reshape(*rows, -1), np.resize(intercept, rows) + 0.0
    if classes == 2:
        return linear_model(coef, intercept)
    model = linear_model(np.zeros((classes, X.shape[1])), np.full(classes, NEVER))
    present = present.astype(int)
    scored = present if rows else present[1]  # of two classes, the first scores zero
    model.intercept[present] = 0
    model.coef[scored], model.intercept[scored] = coef, intercept
    return model


def _as_linear(model: Classifier, X: np.ndarray, classes: int) -> LinearModel | None:
    """The estimator as a `LinearModel`, if its predictions follow its `coef_` and `intercept_`."""
    coef, intercept = (getattr(model.estimator, name, None) for name in ("coef_", "intercept_"))
    if coef is None or intercept is None or model.frame:
        return None
    present = getattr(model.estimator, "classes_", None)
    if (found := _from_weights(coef, intercept, present, X, classes)) is None:
        return None
    found = replace(found, coef=found.coef.astype(float), converged=np.asarray(model.converged))
    if found.failed:
        return found
    probes = _near_boundaries(found, X[: _PROBES * (classes - 1)].astype(float))
    try:
        return found if np.array_equal(model.predict(probes), found.predict(probes)) else None
    except ValueError:  # some models refuse rows unlike their data, such as negative counts
        return None


def _near_boundaries(model: LinearModel, X: np.ndarray) -> np.ndarray:
    """Return the rows `X`, and for each a point on either side of `model`'s decision boundary.

    The points lie very near the boundary between the row's two highest-scoring classes.
    """
    leads, normals = model.decision_function(X), model.coef[None]
    if model._many:
        second, first = np.argsort(leads, axis=1)[:, -2:].T
        normals = model.coef[first] - model.coef[second]
        leads = np.diff(np.sort(leads, axis=1)[:, -2:])[:, 0]
    lengths = np.vecdot(normals, normals)
    if not lengths.all() or (model._many and leads.max() > -NEVER / 2):
        return X
    margin, across = 1e-4 * np.ptp(leads), normals / lengths[:, None]
    return np.vstack([X, *(X - (leads + side)[:, None] * across for side in (-margin, margin))])


def _converged(model: Any) -> bool:
    """Whether a fitted estimator converged: False if it has a `tol` and reached `max_iter`."""
    if hasattr(model, "steps"):
        return _converged(model.steps[-1][1])
    taken, most, tolerance = (getattr(model, name, None) for name in ("n_iter_", "max_iter", "tol"))
    if taken is None or most is None or tolerance is None or hasattr(model, "do_early_stopping_"):
        return True  # boosting runs a set number of rounds
    return not 0 < most <= np.max(taken)

"""Gradient descent as a learning rule, compiled over runs and over each run's subsets of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float

import theory
from fwba_jax import losses
from fwba_jax._inputs.checks import Mistake, check_count, check_positive
from fwba_jax._inputs.names import look_up
from fwba_jax._jax.device import Program, map_batch
from fwba_jax._jax.random import Key
from fwba_jax._model import NEVER, Frame, LinearModel, coded_classes
from fwba_jax._prediction import predict_descent_cells
from fwba_jax.distributions._base import Batch
from fwba_jax.rules import _lockstep, _plain
from fwba_jax.rules._fits import Fits, all_rows, round_up, train_padded
from fwba_jax.rules._plain import Method, Parameters, Problem
from fwba_jax.rules._rule import Rule, Widths


def _sklearn_steps(t: Any) -> Any:
    """The learning rate at step `t` in scikit-learn's "optimal" schedule: alpha 1e-4, first 10."""
    return 1 / (1e-4 * (1e-4**-0.75 + t))


@dataclass(frozen=True, kw_only=True)
class Descent(Rule):
    """A rule that trains a linear classifier by gradient descent from zero, shuffling each epoch.

    The defaults are scikit-learn's `SGDClassifier(loss="log_loss", max_iter=5, tol=None)`.

    Attributes:
        loss: A function of the margin; see `fwba_jax.losses`.
        learning_rate: A constant, or a function from an array of step numbers to their sizes, such
            as an optax schedule.
        penalty: On the weights, never the intercept. "l1" is Tsuruoka's cumulative L1 penalty.
        alpha: The penalty's strength, per row. Unlike scikit-learn's, it does not change the step.
        optimizer: A function from a learning rate to an optax optimizer, such as `optax.adam`.
            None takes plain steps.
        epochs: Passes over the data.
        batch_size: Rows per step; None takes them all.
        averaged: Return the mean of the weights over the second half of training.
        isotropic_optimizer: Declares that `optimizer` commutes with rotations, as momentum does
            and Adam does not.
        intercept_rate: A factor on the intercept's step.
        multiclass: For more than two classes: "ovr" trains each against the rest, as scikit-learn
            does, and "softmax" descends the multinomial logistic loss.
    """

    loss: Callable[[Array], Array] = losses.logistic
    learning_rate: float | Callable[[Any], Any] = _sklearn_steps
    penalty: Literal["l2", "l1", "none"] = "l2"
    alpha: float = 1e-4
    optimizer: Callable[[Any], optax.GradientTransformation] | None = None
    epochs: int = 5
    batch_size: int | None = 1
    averaged: bool = False
    isotropic_optimizer: bool = False
    intercept_rate: float = 1.0
    multiclass: Literal["ovr", "softmax"] = "ovr"

    supports_l1 = True
    _predict_cells = predict_descent_cells

    def __post_init__(self) -> None:
        if not callable(self.learning_rate):
            check_positive("learning_rate", self.learning_rate)
        if not callable(self.loss):
            raise Mistake(f"loss must be a function, such as losses.hinge; got {self.loss!r}.")
        if self.optimizer is not None and not callable(self.optimizer):
            raise Mistake(
                "optimizer must be a function of the learning rate: pass optimizer=optax.adam and "
                "learning_rate=0.001, not optax.adam(0.001)."
            )
        look_up("penalty", self.penalty, dict.fromkeys(["l2", "l1", "none"]))
        look_up("multiclass", self.multiclass, dict.fromkeys(["ovr", "softmax"]))
        if self.multiclass == "softmax" and self.loss is not losses.logistic:
            raise Mistake("Softmax is the logistic loss of many classes; drop it, or drop loss.")
        check_positive("alpha", self.alpha, or_zero=True)
        check_positive("intercept_rate", self.intercept_rate, or_zero=True)
        check_count("epochs", self.epochs, least=1, most=10**6)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size, least=1)

    @property
    def commutes_with_rotations(self) -> bool:
        return self.penalty != "l1" and (self.optimizer is None or self.isotropic_optimizer)

    @property
    def options(self) -> set[str]:
        return super().options - ({"alpha"} if self.penalty == "none" else set())

    @property
    def path(self) -> str:
        return "lockstep" if self._draws_inside else "plain"

    @property
    def _draws_inside(self) -> bool:
        """Whether the fast loop can take this rule's steps."""
        one_row = self.batch_size == 1 and not self.optimizer
        return one_row and not (self.averaged and self.penalty == "l1")

    def predict(self, distribution: Any, n: int) -> theory.Performance:
        return self._predict_cells(n, [(distribution, None)])[0].performance()

    def steps(self, n: int) -> int:
        return self.epochs * -(-n // (self.batch_size or n))

    def cost(self, *, nested: bool) -> float:
        shares_rows = nested and self._draws_inside and not self.averaged and self.penalty != "l1"
        return (0.13 if shares_rows else 0.6) * self.epochs

    def working_bytes(self, n: int) -> float:
        return 12 * self.steps(n)  # the learning rates

    def train(self, fits: Fits) -> LinearModel:
        def train(part: Fits, wanted: int) -> LinearModel:
            widths = part.X.shape[-1:] if self._draws_inside else None
            return descend(self, part, wanted, part.X.dtype, widths)

        return train_padded(train, fits)

    def _train_nested(self, batch: Batch, widths: Widths, stops: Any) -> LinearModel | None:
        source, keys = batch.source, batch.keys
        if not (self._draws_inside and source.recipe):
            return None
        use = all_rows(batch.size, batch.n)
        fits = Fits(source.recipe(), keys, keys.order, use, len(source.labels), stops=stops)
        return descend(self, fits, len(batch.runs), source.dtype, widths)


def descend(
    rule: Descent, fits: Fits, wanted: int, dtype: np.dtype, widths: Widths | None
) -> LinearModel:
    """Train linear models by gradient descent, for the first `wanted` runs of a padded batch.

    The models' second axis goes over row subsets, saved steps and `widths` (feature counts). With
    `widths` it uses the lockstep loop, and without them the plain one. `fits.X` may be a `Recipe`
    and `fits.y` its keys, and the compiled program then draws the rows.
    """
    marks = stops = None if fits.stops is None else np.array(fits.stops, np.int32)
    if stops is not None and rule.averaged:
        marks = np.union1d(stops // 2, stops)
    n, alpha = fits.use.shape[-1], 0 if rule.penalty == "none" else rule.alpha
    batch_size = min(rule.batch_size or n, n)
    l1, many = rule.penalty == "l1", fits.classes > 2
    outputs = (fits.classes, rule.multiclass == "softmax") if many else (1, False)
    method = Method(rule.loss, l1, rule.optimizer, batch_size, rule.averaged, *outputs, widths)
    problems = Problem(
        rows=_used_rows_first(fits.use),
        count=fits.use.sum(axis=-1, dtype=np.int32),
        alpha=np.full(fits.use.shape[:2], alpha if fits.alphas is None else fits.alphas, dtype),
        key=fits.key,
        shuffle=np.bool(fits.shuffle and batch_size < n),
        epochs=np.int32(rule.epochs),
        rates=_rates(rule.learning_rate, rule.steps(n), dtype),
        intercept_rate=dtype.type(rule.intercept_rate),
        stops=marks,
        weights=None if fits.weights is None else fits.weights.astype(dtype),
    )
    # With a single row, XLA aborts the process while it compiles the fused loop.
    fuse = n > 1 and batch_size == 1 and not rule.optimizer
    with jax.enable_x64(dtype == np.float64):
        found = _program(method, fits.X, fits.y, problems, fits.frames, wanted, fuse=fuse)
    if stops is not None and rule.averaged:
        found = [np.einsum("sm,rfm...->rfs...", _second_halves(marks, stops), a) for a in found]
    intercept = found[1][:wanted].reshape(wanted, -1, *[fits.classes] * many)
    coef = found[0][:wanted].reshape(*intercept.shape, -1)
    converged = np.ones(intercept.shape[:2], bool)
    return LinearModel(coef, intercept, converged, classes=coded_classes(fits.classes))


def _used_rows_first(use: np.ndarray) -> np.ndarray:
    if use.all():
        return np.tile(np.arange(use.shape[-1], dtype=np.int32), (*use.shape[:-1], 1))
    return np.argsort(~use, axis=-1, stable=True).astype(np.int32)


def _second_halves(marks: Any, stops: np.ndarray) -> Float[np.ndarray, "stops marks"]:
    """Compute weights that combine SGD's per-interval average models into longer averages.

    The intervals end at the steps `marks`. For each t in `stops`, the average is of steps t/2 to t.
    """
    inside = (stops[:, None] // 2 < marks) & (marks <= stops[:, None])
    lengths = inside * np.diff(marks, prepend=0)
    return lengths / np.maximum(lengths.sum(axis=1, keepdims=True), 1)


@lru_cache(maxsize=16)
def _rates(learning_rate: Any, steps: int, dtype: np.dtype) -> np.ndarray:
    if callable(learning_rate):
        with jax.enable_x64(True):
            learning_rate = np.asarray(learning_rate(np.arange(steps)))
    # With a standard length, rules that differ in their epochs share a program.
    return np.pad(np.full(steps, learning_rate, dtype), (0, round_up(max(steps, 4096)) - steps))


def _without_absent(w: Array, b: Array, y: Array, count: Array) -> Parameters:
    """Make a model never predict a class that its `count` rows lack, as scikit-learn's do."""
    seen = jax.nn.one_hot(jnp.where(jnp.arange(len(y)) < count, y, -1), b.shape[-1], dtype=bool)
    present = jnp.broadcast_to(seen.any(axis=0), b.shape)
    return jnp.where(present[..., None], w, 0), jnp.where(present, b, NEVER)


def _descend_all(
    method: Method, X: Any, y: Any, problems: Problem, frames: Any, wanted: Any, *, kernel: Any
) -> Parameters:
    """Train every fit of the first `wanted` runs. This is the function that is compiled."""
    trainer = _lockstep.descend if method.widths else _plain.descend
    recipe = X if callable(X) else None

    def run(data: Any, key: Key, weights: Any, *fits: Any) -> Parameters:
        X, y, *_ = recipe(data, problems.rows.shape[-1]) if recipe else data

        def fit(rows: Array, count: Array, alpha: Array, frame: Frame | None) -> Parameters:
            own = problems._replace(rows=rows, count=count, alpha=alpha, key=key, weights=weights)
            w, b = trainer(method, frame.transform(X) if frame else X, y, own)
            return (w, b) if method.outputs == 1 else _without_absent(w, b, y[rows], count)

        return map_batch(fit, *fits)

    rows, count, alpha, key = problems[:4]
    runs = y if recipe else (X, y), key, problems.weights, rows, count, alpha, frames
    return map_batch(partial(kernel, run), *runs, first=wanted)


_program = Program(_descend_all)

"""Gradient descent as a learning rule, compiled over runs and over each run's subsets of rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float

import theory
from fwba_jax import losses
from fwba_jax._inputs.checks import Mistake, check_count, check_positive, look_up
from fwba_jax._jax.device import Program, map_batch, pad_to, round_up, runs_per_call
from fwba_jax._jax.random import Key
from fwba_jax._model import NEVER, Frame, LinearModel, coded_classes
from fwba_jax._prediction import learning_rates, predict_descent_cells
from fwba_jax.distributions._base import Batch
from fwba_jax.rules import _lockstep, _plain
from fwba_jax.rules._plain import Method, Parameters, Problem
from fwba_jax.rules._rule import Fits, Rule, Widths, all_rows
from theory._confusion import from_confusion


def _sklearn_steps(t: Any) -> Any:
    """The learning rate at step `t` in scikit-learn's "optimal" schedule: alpha 1e-4, first 10."""
    return 1 / (1e-4 * (1e-4**-0.75 + t))


@dataclass(frozen=True, kw_only=True)
class Descent(Rule):
    """A rule that trains a linear classifier by gradient descent from zero, shuffling each epoch.

    The defaults are scikit-learn's `SGDClassifier(loss="log_loss", max_iter=5, tol=None)`.

    Attributes:
        loss: A function of the margin; see `fwba_jax.losses`.
        learning_rate: A constant, or a function from step numbers to their sizes, such as an optax
            schedule.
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
        table, _, why_not, _ = self._predict_cells(n, [(distribution, None)])[0]
        if why_not:
            raise theory.NoPrediction(why_not)
        return from_confusion(table)

    def steps(self, n: int) -> int:
        return self.epochs * -(-n // (self.batch_size or n))

    def cost(self, *, nested: bool) -> float:
        shares_rows = nested and self._draws_inside and not self.averaged and self.penalty != "l1"
        return (0.13 if shares_rows else 0.6) * self.epochs

    def working_bytes(self, n: int) -> float:
        return 12 * self.steps(n)  # the learning rates

    def train(self, fits: Fits) -> LinearModel:
        # Standard shapes reuse compiled programs. Unused rows and zero columns change no result.
        (runs, n, d), dtype = fits.X.shape, fits.X.dtype
        n, width = round_up(n), round_up(d)
        padded = fits._replace(
            X=pad_to(fits.X, n, width),
            y=pad_to(fits.y, n),
            use=pad_to(fits.use, n),
            weights=None if fits.weights is None else pad_to(fits.weights.astype(dtype), n),
            frames=jax.tree.map(lambda a: pad_to(a.astype(dtype, copy=False), width), fits.frames),
        )
        widths = (width,) if self._draws_inside else None
        models = descend(self, padded, runs_per_call(runs, n * width), dtype, widths)
        return replace(models, coef=models.coef[..., :d])

    def _train_nested(self, batch: Batch, widths: Widths, stops: Any) -> LinearModel | None:
        source, keys = batch.source, batch.keys
        if not (self._draws_inside and source.recipe):
            return None
        use = all_rows(len(batch.runs), batch.n)
        fits = Fits(source.recipe(), keys, keys.order, use, len(source.labels), stops=stops)
        return descend(self, fits, batch.size, source.dtype, widths)


def descend(
    rule: Descent, fits: Fits, size: int, dtype: np.dtype, widths: Widths | None
) -> LinearModel:
    """Train linear models by gradient descent, in compiled calls of `size` runs.

    The models' second axis goes over row subsets, saved steps and `widths` (feature counts). With
    `widths` it uses the lockstep loop, and without them the plain one. `fits.X` may be a `Recipe`
    and `fits.y` its keys, and the compiled program then draws the rows.
    """
    marks = stops = None if fits.stops is None else np.array(fits.stops, np.int32)
    if stops is not None and rule.averaged:
        marks = np.union1d(stops // 2, stops)
    (runs, count, n), alpha = fits.use.shape, 0 if rule.penalty == "none" else rule.alpha
    batch_size = min(rule.batch_size or n, n)
    l1, many = rule.penalty == "l1", fits.classes > 2
    outputs = (fits.classes, rule.multiclass == "softmax") if many else (1, False)
    method = Method(rule.loss, l1, rule.optimizer, batch_size, rule.averaged, *outputs, widths)
    settings = {
        "shuffle": np.bool(fits.shuffle and batch_size < n),
        "epochs": np.int32(rule.epochs),
        "rates": _rates(rule.learning_rate, rule.steps(n), dtype),
        "intercept_rate": dtype.type(rule.intercept_rate),
        "stops": marks,
    }
    recipe, X = (fits.X, None) if callable(fits.X) else (None, fits.X)
    found = _program(
        method,
        (recipe, settings),
        X,
        fits.y,
        fits.key,
        fits.weights,
        np.argsort(~fits.use, stable=True).astype(np.int32),  # the rows in use come first
        fits.use.sum(axis=-1, dtype=np.int32),
        np.full((runs, count), alpha if fits.alphas is None else fits.alphas, dtype),
        fits.frames,
        size=size,
        dtype=dtype,
        # With a single row, XLA aborts the process while it compiles the fused loop.
        fuse=n > 1 and batch_size == 1 and not rule.optimizer,
    )
    if stops is not None and rule.averaged:
        found = [np.einsum("sm,rfm...->rfs...", _second_halves(marks, stops), a) for a in found]
    intercept = found[1].reshape(runs, -1, *[fits.classes] * many)
    coef, converged = found[0].reshape(*intercept.shape, -1), np.ones(intercept.shape[:2], bool)
    return LinearModel(coef, intercept, converged, classes=coded_classes(fits.classes))


def _second_halves(marks: Any, stops: np.ndarray) -> Float[np.ndarray, "stops marks"]:
    """Compute weights that combine SGD's per-interval average models into longer averages.

    The intervals end at the steps `marks`. For each t in `stops`, the average is of steps t/2 to t.
    """
    inside = (stops[:, None] // 2 < marks) & (marks <= stops[:, None])
    lengths = inside * np.diff(marks, prepend=0)
    return lengths / np.maximum(lengths.sum(axis=1, keepdims=True), 1)


@lru_cache(maxsize=16)
def _rates(learning_rate: Any, steps: int, dtype: np.dtype) -> np.ndarray:
    rates = learning_rates(learning_rate, np.arange(steps)).astype(dtype)
    # With a standard length, rules that differ in their epochs share a program.
    return np.pad(rates, (0, round_up(max(steps, 4096)) - steps))


def _without_absent(w: Array, b: Array, y: Array, count: Array) -> Parameters:
    """Make a model never predict a class that its `count` rows lack, as scikit-learn's do."""
    seen = jax.nn.one_hot(jnp.where(jnp.arange(len(y)) < count, y, -1), b.shape[-1], dtype=bool)
    present = jnp.broadcast_to(seen.any(axis=0), b.shape)
    return jnp.where(present[..., None], w, 0), jnp.where(present, b, NEVER)


def _train_run(
    method: Method, shared: Any, X: Any, y: Any, key: Key, weights: Any, *fits: Any
) -> Parameters:
    """Train a model on each of one run's subsets of rows. This is the function that is compiled."""
    recipe, settings = shared
    trainer = _lockstep.descend if method.widths else _plain.descend
    if recipe:
        X, y, _ = recipe(y, fits[0].shape[-1])

    def fit(rows: Array, count: Array, alpha: Array, frame: Frame | None) -> Parameters:
        problem = Problem(rows, count, alpha, key, weights=weights, **settings)
        w, b = trainer(method, frame.transform(X) if frame else X, y, problem)
        return (w, b) if method.outputs == 1 else _without_absent(w, b, y[rows], count)

    return map_batch(fit, *fits)


_program = Program(_train_run)

"""Compile and run a gradient rule over runs, and over each run's subsets of rows."""

from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from fwba_jax._jax.device import Program, each
from fwba_jax._jax.keys import Key, Keys
from fwba_jax._model import Frame
from fwba_jax._training import lockstep, plain
from fwba_jax._training.plain import Method, Parameters, Problem
from fwba_jax.distributions._base import Recipe, Samples
from fwba_jax.rules import Descent

# Each run's rows and labels, or how to draw them.
Data = Samples | tuple[Recipe, Keys]


def descend(
    rule: Descent,
    data: Data,
    key: Key,
    use: Bool[np.ndarray, "runs fits n"],
    *,
    widths: tuple[int, ...] | None,
    shuffle: bool = True,
    alphas: Float[np.ndarray, "runs fits"] | None = None,
    frames: Frame | None = None,
    stops: tuple[int, ...] | None = None,
    wanted: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Weights and intercepts by run and fit; then by stop, and in lockstep by width, if given.

    The runs past the first `wanted` are padding.
    """
    marks = None if stops is None else np.array(stops, np.int32)
    if marks is not None and rule.averaged:
        marks = np.union1d(marks // 2, marks)
    n = use.shape[-1]
    dtype = data[0].dtype
    batch_size = min(rule.batch_size or n, n)
    shuffle = shuffle and batch_size < n
    method = Method(
        rule.loss, rule.penalty == "l1", rule.optimizer, batch_size, rule.averaged, shuffle
    )
    if alphas is None:
        alphas = np.full(use.shape[:2], 0 if rule.penalty == "none" else rule.alpha)
    problems = Problem(
        rows=_used_first(use),
        count=use.sum(axis=-1, dtype=np.int32),
        alpha=alphas.astype(dtype),
        key=key,
        epochs=np.int32(rule.epochs),
        rates=_rates(rule.learning_rate, rule._steps(n), dtype),
        intercept_rate=dtype.type(rule.intercept_rate),
        stops=marks,
    )
    wanted = len(use) if wanted is None else wanted
    # With a single row, XLA aborts the process while it compiles the fused loop.
    fuse = n > 1 and batch_size == 1 and not rule.optimizer
    with jax.enable_x64(dtype == np.float64):
        coef, intercept = _program(method, widths, data, problems, frames, wanted, fuse=fuse)
    if stops is None or marks is None or not rule.averaged:
        return coef, intercept
    shares = _second_halves(marks, np.array(stops))
    coef, intercept = (np.einsum("sm,rfm...->rfs...", shares, part) for part in (coef, intercept))
    return coef, intercept


def _used_first(use: np.ndarray) -> np.ndarray:
    if use.all():
        return np.tile(np.arange(use.shape[-1], dtype=np.int32), (*use.shape[:-1], 1))
    return np.argsort(~use, axis=-1, stable=True).astype(np.int32)


def _second_halves(marks: np.ndarray, stops: np.ndarray) -> Float[np.ndarray, "stops marks"]:
    """The share that the steps leading up to each mark have in each stop's average."""
    inside = (stops[:, None] // 2 < marks) & (marks <= stops[:, None])
    lengths = inside * np.diff(marks, prepend=0)
    return lengths / np.maximum(lengths.sum(axis=1, keepdims=True), 1)


@lru_cache(maxsize=16)
def _rates(learning_rate: Any, steps: int, dtype: np.dtype) -> np.ndarray:
    if callable(learning_rate):
        with jax.enable_x64(True):
            learning_rate = np.asarray(learning_rate(np.arange(steps)))
    return np.full(steps, learning_rate, dtype)


def _descend_all(
    method: Method,
    widths: tuple[int, ...] | None,
    data: Data,
    problems: Problem,
    frames: Frame | None,
    wanted: Any,
    *,
    whole: Any,
) -> Parameters:
    trainer = (
        partial(lockstep.descend, method, widths) if widths else partial(plain.descend, method)
    )
    recipe: Any = data[0] if isinstance(data[1], Keys) else None

    def run(own: Any, key: Key, *fits: Any) -> Parameters:
        X, y = recipe.draw_one(own, problems.rows.shape[-1]) if recipe else own

        def fit(rows: Array, count: Array, alpha: Array, frame: Frame | None) -> Parameters:
            problem = problems._replace(rows=rows, count=count, alpha=alpha, key=key)
            return trainer(frame.enter(X) if frame else X, y, problem)

        return each(fit, *fits)

    rows, count, alpha, key = problems[:4]
    runs = data[1] if recipe else data, key, rows, count, alpha, frames
    return each(partial(whole, run), *runs, first=wanted)


_program = Program(_descend_all, static=2)

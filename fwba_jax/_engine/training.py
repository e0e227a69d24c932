"""Train a rule on a batch of training sets, by the fastest path that gives its answer."""

import numpy as np
from jaxtyping import Bool, Float

from fwba_jax._engine import solvers
from fwba_jax._engine.descent import descend
from fwba_jax._engine.random import Key, Keys
from fwba_jax._engine.sampling import Columns
from fwba_jax._model import Frame, LinearModel, stack
from fwba_jax.rules import Descent, Rule


def path(rule: Rule) -> str:
    """The name of the trainer that runs `rule`."""
    if not isinstance(rule, Descent):
        return "solver"
    simple = rule.batch_size == 1 and not (rule.optimizer or rule.averaged or rule.penalty == "l1")
    return "lockstep" if simple else "plain"


def train(
    rule: Rule,
    X: Float[np.ndarray, "runs n d"],
    y: Bool[np.ndarray, "runs n"],
    key: Key,
    *,
    subsets: Bool[np.ndarray, "runs fits n"] | None = None,
    alphas: Float[np.ndarray, "runs fits"] | None = None,
    frames: Frame | None = None,
    shuffle: bool = True,
) -> LinearModel:
    """A model for each run, or for each of a run's `subsets` of rows.

    For each subset, `alphas` replaces a `Descent`'s penalty strength, and `frames` gives the
    coordinates to train in. The models are always for the original ones.
    """
    runs, n, d = X.shape
    use = np.ones((runs, 1, n), bool) if subsets is None else subsets
    if isinstance(rule, Descent):
        # Unused rows and zero columns change nothing, and let many shapes share one compilation.
        rows, columns = _round_up(n) - n, _round_up(d) - d
        X = np.pad(X, ((0, 0), (0, rows), (0, columns)))
        y, use = np.pad(y, ((0, 0), (0, rows))), np.pad(use, ((0, 0), (0, 0), (0, rows)))
        widths = (d + columns,) if path(rule) == "lockstep" else None
        padded = frames and frames.padded(columns, X.dtype)
        coef, intercept = descend(
            rule, (X, y), key, use, widths=widths, shuffle=shuffle, alphas=alphas, frames=padded
        )
        coef, intercept = coef.reshape(*use.shape[:2], -1)[..., :d], intercept.reshape(runs, -1)
        models = LinearModel(coef, intercept, np.ones(intercept.shape, bool))
    else:

        def solve(run: int, fit: int) -> LinearModel:
            rows = X[run, use[run, fit]]
            rows = frames[run, fit].enter(rows) if frames else rows
            return solvers.solve(rule, rows, y[run, use[run, fit]])

        models = stack(
            [stack([solve(run, fit) for fit in range(use.shape[1])]) for run in range(runs)]
        )
    models = frames.leave(models) if frames else models
    return models[:, 0] if subsets is None else models


def train_on_fresh(
    rule: Descent, columns: Columns, keys: Keys, n: int, widths: tuple[int, ...]
) -> LinearModel:
    """For a lockstep rule: draw each run's sample, and train on each of `widths` leading columns.

    Only one sample exists at a time on a CPU, however many runs there are.
    """
    use = np.ones((len(keys.order), 1, n), bool)
    coef, intercept = descend(rule, (columns, keys), keys.order, use, widths=widths)
    return LinearModel(coef, intercept, np.ones(intercept.shape, bool))[:, 0]


def _round_up(size: int) -> int:
    """The next of 8, 12, 16, 24, 32, 48, ..."""
    unit = 1 << max(2, (size - 1).bit_length() - 2)
    return max(8, -(-size // unit) * unit)

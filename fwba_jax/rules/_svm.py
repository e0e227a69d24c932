"""The linear SVM: by libsvm, and by compiled coordinate descent on its dual."""

from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fwba_jax._inputs.checks import Mistake, check_positive
from fwba_jax._jax.device import unsigned
from fwba_jax._model import LinearModel
from fwba_jax.rules._convex import ByRow, Convex, Iterate, Products
from fwba_jax.rules._rule import TrainingSet

_TOLERANCE, _MARGIN_TOLERANCE = 1e-4, 0.05
_MOST_LIBSVM_ITERATIONS, _MOST_SWEEPS, _RELAXATION = 20_000_000, 2000, 1.3


@dataclass(frozen=True, kw_only=True)
class SVM(Convex):
    """scikit-learn's linear `SVC` with C = 1 / lam. Its intercept is free. Two classes only.

    It minimizes the summed hinge loss + lam/2 |w|^2. The option `alpha` sets `lam`.
    """

    lam: float = 1.0

    _option_fields = MappingProxyType({"alpha": "lam"})

    def __post_init__(self) -> None:
        check_positive("The SVM's penalty lam", self.lam)

    @property
    def _solver(self) -> Any:
        return _solve_dual

    def check_classes(self, classes: int) -> None:
        if classes > 2:
            raise Mistake(
                f"The rule svm takes two classes; got {classes:,}. For more, use sgd-hinge, or "
                "scikit-learn's LinearSVC() or SVC(kernel='linear')."
            )

    def working_bytes(self, n: int) -> float:
        return super().working_bytes(n) + 16 * n**2  # libsvm's kernel

    def fit(self, data: TrainingSet) -> LinearModel:
        return data.solve(partial(_fit_libsvm, self.lam))


def _fit_libsvm(lam: float, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Any:
    """Solve the SVM with libsvm; return the coefficients, the intercept and if they converged."""
    from sklearn.svm import SVC  # half a second that most sweeps need not spend

    # Centering leaves the answer alone and keeps the kernel small; libsvm caches it in float32.
    center = X.mean(axis=0, dtype=float)
    X = X - center
    kernel = X @ X.T
    # Scaling the kernel one way and C the other leaves it alone too, and within float32's range.
    size = np.trace(kernel) / len(X)
    size = size if size > 1e12 or 0 < size < 1e-12 else 1.0
    extreme = size / lam > 1e10  # quick if the classes separate, and else hopeless
    most = 1000 * len(X) if extreme else _MOST_LIBSVM_ITERATIONS
    solver = SVC(kernel="precomputed", C=size / lam, tol=_TOLERANCE, max_iter=most).fit(
        kernel / size, y, weights
    )
    dual = np.zeros(len(X))
    dual[solver.support_] = solver.dual_coef_[0] / size
    coef, intercept = dual @ X, solver.intercept_[0]

    # libsvm judges itself by its rounded kernel, in which small features may have vanished.
    excess = np.where(y, 1, -1) * (X @ coef + intercept) - 1
    violation = np.maximum(
        excess * (dual != 0), -excess * (np.abs(dual) * lam / weights < 1 - 1e-9)
    )
    converged = solver.fit_status_ == 0 and violation.max() <= _MARGIN_TOLERANCE
    if extreme and not converged:
        raise Mistake(
            "The SVM cannot be solved on overlapping classes whose rows have a squared length of "
            f"over 1e12 and 1e10 lam; here it is {size:.2g}. Rescale the features, or use lbfgs."
        )
    return coef, intercept - coef @ center, converged


def _solve_dual(rows: Products, sign: ByRow, lam_b: Array, start: Iterate) -> Iterate:
    a, b, converged = rows.narrowed(partial(_descend_dual, sign, start.dual, start.intercept))
    return Iterate(rows.combine(a[None])[0], a, b, converged)


def _descend_dual(sign: ByRow, a: ByRow, b: Array, rows: Products) -> tuple[ByRow, Array, Array]:
    """Solve the SVM's dual by over-relaxed coordinate descent, from `a` and the intercept `b`.

    With the Gram matrix K, it maximizes sign.a - a'Ka / 2, subject to 0 <= sign_i a_i <= 1 and
    sum(a) = 0. The weights are X'a. The second constraint enters as the augmented Lagrangian term
    -b sum(a) - rho/2 sum(a)^2, whose multiplier b is the intercept. A row that is clear of the
    margin costs only its score. Returns `a`, `b`, and whether they converged.
    """
    least, most, used = jnp.minimum(sign, 0), jnp.maximum(sign, 0), jnp.abs(sign)
    squares = rows.squared_lengths() * used
    rho = squares.sum() / used.sum() ** 2
    step_size = _RELAXATION / (squares + rho)

    def next_move(state: Any) -> Any:
        """Take one step, on the next dual variable that is not optimal."""
        a, running, current_b, largest, first = state

        def look(seen: Any) -> Any:
            row = seen[0]
            gradient = sign[row] - rows.score_row(running, row) - current_b
            new = lax.clamp(least[row], a[row] + step_size[row] * gradient, most[row])
            return row + 1, new, new - a[row]

        # A loop that only reads, where a branch would have XLA copy the vectors for each row.
        after, new, move = lax.while_loop(
            lambda seen: (seen[2] == 0) & (seen[0] < len(a)), look, (first, 0 * b, 0 * b)
        )
        a = lax.dynamic_update_index_in_dim(a, new, after - 1, 0)
        running = rows.add_row(running, after - 1, move)
        largest = jnp.maximum(largest, jnp.abs(move) / step_size[after - 1])
        return a, running, current_b + rho * move, largest, after

    def scores_of(a: ByRow) -> ByRow:
        return rows.score(rows.image(rows.combine(a[None])[0]), used)[0]

    def violation(a: ByRow, b: Array) -> Array:
        gradient = sign - scores_of(a) - b
        wrong = jnp.where(gradient > 0, a < most, a > least)
        return jnp.where(wrong, jnp.abs(gradient), 0).max() + jnp.abs(rho * a.sum())

    def sweep(state: Any) -> Any:
        a, running, b, _, count = state
        start = a, running, b + rho * a.sum(), 0 * b, unsigned(0 * count)
        a, running, b, largest, _ = lax.while_loop(lambda s: s[4] < len(a), next_move, start)
        # Checking every row afresh costs as much as a sweep, so it waits until the end is near.
        left = lax.cond(largest < _TOLERANCE, lambda: violation(a, b), lambda: largest)
        return a, running, b, left, count + 1

    # What solved a narrower problem is too large for this one, so first find its best multiple.
    weights = rows.combine(a[None])[0]
    times = jnp.where(a.any(), jnp.clip(sign @ a / (weights @ rows.image(weights)), 0, 1), 0)
    a, _, b, left, _ = lax.while_loop(
        lambda state: (state[3] > _TOLERANCE / 2) & (state[4] < _MOST_SWEEPS),
        sweep,
        (times * a, rows.running(times * weights), b, 1 + 0 * b, jnp.int32(0)),
    )
    rounding = 1e-15 * squares.max() * jnp.abs(a).sum()
    # With no row on the margin, a range of intercepts is optimal, and libsvm's choice is the rule.
    unique = ((least < a) & (a < most)).sum() > 1
    return a, b, unique & (left + rounding < _TOLERANCE)

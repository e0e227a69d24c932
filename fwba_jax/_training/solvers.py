"""The rules that have a unique answer, solved one fit at a time in float64."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, log_expit, logit

from fwba_jax._inputs.checks import Mistake
from fwba_jax._model import LinearModel
from fwba_jax.rules import SVM, NaiveBayes, Ridge

Matrix = Float[np.ndarray, "n d"]
Labels = Bool[np.ndarray, " n"]
Vector = Float[np.ndarray, " d"]

TOLERANCE, SVM_TOLERANCE, _MARGIN_TOLERANCE = 1e-6, 1e-4, 0.05
_MAX_SVM_ITERATIONS = 20_000_000


def linear(coef: Vector, intercept: float, *, converged: bool = True) -> LinearModel:
    return LinearModel(coef, np.asarray(intercept), np.asarray(converged))


def one_class(X: Matrix, y: Labels) -> LinearModel | None:
    """If `y` holds only one class, the constant model that predicts it; otherwise None."""
    return linear(np.zeros(X.shape[1]), 1.0 if y.any() else -1.0) if y.all() == y.any() else None


def diverged(X: Matrix) -> LinearModel:
    return linear(np.full(X.shape[1], np.nan), np.nan, converged=False)


def solve(rule: Ridge | SVM | NaiveBayes, X: Matrix, y: Labels) -> LinearModel:
    if not np.isfinite(X).all():
        return diverged(X)
    if not getattr(rule, "lam_b", 0) and (constant := one_class(X, y)):
        return constant  # a free intercept would run off to infinity
    if isinstance(rule, Ridge):
        return ridge(X, y, lam=rule.lam, lam_b=rule.lam_b)
    return svm(X, y, lam=rule.lam) if isinstance(rule, SVM) else naive_bayes(X, y)


def ridge(X: Matrix, y: Labels, *, lam: float, lam_b: float = 0) -> LinearModel:
    """Fit ridge logistic regression by L-BFGS, then Newton steps, to a relative gradient of 1e-6.

    The unknowns are the weights on the features' scale, and the score at the mean row: the raw
    problem is so ill conditioned that L-BFGS stops early and shows a bias that the optimum lacks.
    A penalty on the intercept makes one direction stiff, so the unknowns are squeezed along it.
    """
    from scipy import optimize  # slow to import, and most sweeps do without
    from scipy.sparse.linalg import LinearOperator, cg

    center, sign = X.mean(axis=0), np.where(y, 1, -1)[:, None]
    scale = _scales(np.mean((X - center) ** 2, axis=0) + lam / len(X), len(X))
    to_intercept = np.append(-center / scale, 1)
    length = np.linalg.norm(to_intercept)
    stiff, give = to_intercept / length, (1 + lam_b * length**2 / len(X)) ** -0.5
    to_intercept, strength = give * to_intercept, np.append(lam / scale**2, 0)

    def squeezed(vectors: np.ndarray) -> np.ndarray:
        return vectors - (1 - give) * (vectors @ stiff)[..., None] * stiff if lam_b else vectors

    design = squeezed(np.column_stack([(X - center) / scale, np.ones(len(X))]) * sign)

    def penalty_gradient(theta: Vector) -> Vector:
        return squeezed(strength * squeezed(theta)) + lam_b * (to_intercept @ theta) * to_intercept

    def objective(theta: Vector) -> tuple[float, Vector]:
        margin, pull = design @ theta, penalty_gradient(theta)
        return theta @ pull / 2 - log_expit(margin).sum(), pull - expit(-margin) @ design

    def settled(theta: Vector) -> bool:
        force = np.linalg.norm(expit(-design @ theta)) * np.sqrt(len(theta))
        return bool(np.linalg.norm(objective(theta)[1]) <= TOLERANCE * force)

    def newton_direction(theta: Vector) -> Vector:
        margin = design @ theta
        bend = expit(margin) * expit(-margin)
        hessian = LinearOperator(
            (len(theta),) * 2, lambda v: penalty_gradient(v) + (bend * (design @ v)) @ design
        )
        return cg(hessian, objective(theta)[1], rtol=1e-4)[0]

    options = {"ftol": 1e-15, "gtol": 0, "maxiter": 2000}
    theta = optimize.minimize(
        objective, np.zeros_like(strength), jac=True, method="L-BFGS-B", options=options
    ).x
    for _ in range(200):
        if settled(theta):
            break
        direction = newton_direction(theta)
        trials = (theta - direction / 2**halvings for halvings in range(20))
        ceiling = objective(theta)[0] * (1 + 1e-12)
        theta = next((trial for trial in trials if objective(trial)[0] <= ceiling), theta)
    return linear(squeezed(theta)[:-1] / scale, to_intercept @ theta, converged=settled(theta))


def _scales(variance: Vector, n: int) -> Vector:
    """Choose each feature's scale for the solver: one for all, unless they differ a thousandfold.

    Only the n largest count, since those can fit any labels and the penalty sets the other weights.
    """
    least = np.sort(variance)[-min(n, len(variance))]
    if variance.max() < 1e6 * least:
        return np.full(len(variance), np.sqrt(variance.mean()))
    return np.sqrt(np.where(variance > 100 * least, variance, least))


def svm(X: Matrix, y: Labels, *, lam: float) -> LinearModel:
    from sklearn.svm import SVC  # half a second that most sweeps need not spend

    # Centering leaves the answer alone and keeps the kernel small; libsvm caches it in float32.
    center = X.mean(axis=0)
    X = X - center
    kernel = X @ X.T
    # Scaling the kernel one way and C the other leaves it alone too, and within float32's range.
    size = np.trace(kernel) / len(X)
    size = size if size > 1e12 or 0 < size < 1e-12 else 1.0
    extreme = size / lam > 1e10  # quick if the classes separate, and else hopeless
    most = 1000 * len(X) if extreme else _MAX_SVM_ITERATIONS
    solver = SVC(kernel="precomputed", C=size / lam, tol=SVM_TOLERANCE, max_iter=most).fit(
        kernel / size, y
    )
    pull = np.zeros(len(X))
    pull[solver.support_] = solver.dual_coef_[0] / size
    coef, intercept = pull @ X, solver.intercept_[0]

    # libsvm judges itself by its rounded kernel, in which small features may have vanished.
    excess = np.where(y, 1, -1) * (X @ coef + intercept) - 1
    violation = np.maximum(excess * (pull != 0), -excess * (np.abs(pull) * lam < 1 - 1e-9))
    converged = solver.fit_status_ == 0 and violation.max() <= _MARGIN_TOLERANCE
    if extreme and not converged:
        raise Mistake(
            "The SVM cannot be solved on overlapping classes whose rows have a squared length of "
            f"over 1e12 and 1e10 lam; here it is {size:.2g}. Rescale the features, or use lbfgs."
        )
    return linear(coef, intercept - coef @ center, converged=converged)


def naive_bayes(X: Matrix, y: Labels) -> LinearModel:
    center = X[0]  # a feature that never varies is then exactly zero
    X = X - center
    means = np.stack([X[~y].mean(axis=0), X[y].mean(axis=0)])
    # A feature can be constant within each class. Its floor is its own, whatever the others' scale.
    variance = np.mean((X - means[y.astype(int)]) ** 2, axis=0) + 1e-9 * X.var(axis=0)
    coef = (means[1] - means[0]) / np.where(variance > 0, variance, 1)
    return linear(coef, logit(y.mean()) - coef @ (center + means.mean(axis=0)))

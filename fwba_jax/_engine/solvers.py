"""The rules that have a unique answer, solved one fit at a time in float64."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import optimize
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit, log_expit, logit

from fwba_jax._model import LinearModel
from fwba_jax.rules import SVM, NaiveBayes, Ridge

Matrix = Float[np.ndarray, "n d"]
Labels = Bool[np.ndarray, " n"]
Vector = Float[np.ndarray, " d"]

_TOLERANCE = 1e-6
_MAX_SVM_ITERATIONS = 20_000_000


def solve(rule: Ridge | SVM | NaiveBayes, X: Matrix, y: Labels) -> LinearModel:
    X = X.astype(float)
    if not np.isfinite(X).all():
        return _model(np.full(X.shape[1], np.nan), np.nan, converged=False)
    if y.all() == y.any() and not (isinstance(rule, Ridge) and rule.lam_b):
        # With one class a free intercept runs off to infinity; this predicts what its limit does.
        return _model(np.zeros(X.shape[1]), 1.0 if y.any() else -1.0)
    match rule:
        case Ridge():
            return _ridge(rule, X, y)
        case SVM():
            return _svm(rule, X, y)
        case NaiveBayes():
            return _naive_bayes(X, y)


def _model(coef: Vector, intercept: float, *, converged: bool = True) -> LinearModel:
    return LinearModel(coef, np.asarray(intercept), np.asarray(converged))


def _ridge(rule: Ridge, X: Matrix, y: Labels) -> LinearModel:
    """L-BFGS, then Newton steps until the gradient is a millionth of the forces that it balances.

    The unknowns are w and the score at the mean row, on a common scale: with the raw intercept the
    problem is so ill conditioned that L-BFGS stops early and shows a bias that the optimum lacks.
    """
    center = X.mean(axis=0)
    scale = float(np.sqrt(np.mean((X - center) ** 2) + rule.lam / len(X)))
    design = np.column_stack([(X - center) / scale, np.ones(len(X))]) * np.where(y, 1, -1)[:, None]
    to_intercept = np.append(-center / scale, 1)
    ridge = np.append(np.full(X.shape[1], rule.lam / scale**2), 0)

    def penalty_gradient(theta: Vector) -> Vector:
        return ridge * theta + rule.lam_b * (to_intercept @ theta) * to_intercept

    def objective(theta: Vector) -> tuple[float, Vector]:
        margin, pull = design @ theta, penalty_gradient(theta)
        return theta @ pull / 2 - log_expit(margin).sum(), pull - expit(-margin) @ design

    def settled(theta: Vector) -> bool:
        force = np.linalg.norm(expit(-design @ theta)) * np.sqrt(len(theta))
        return bool(np.linalg.norm(objective(theta)[1]) <= _TOLERANCE * force)

    def newton_direction(theta: Vector) -> Vector:
        margin = design @ theta
        bend = expit(margin) * expit(-margin)
        hessian = LinearOperator(
            (len(theta),) * 2, lambda v: penalty_gradient(v) + (bend * (design @ v)) @ design
        )
        return cg(hessian, objective(theta)[1], rtol=1e-4)[0]

    options = {"ftol": 1e-15, "gtol": 0, "maxiter": 2000}
    theta = optimize.minimize(
        objective, np.zeros_like(ridge), jac=True, method="L-BFGS-B", options=options
    ).x
    for _ in range(50):
        if settled(theta):
            break
        direction = newton_direction(theta)
        trials = (theta - direction / 2**halvings for halvings in range(20))
        ceiling = objective(theta)[0] * (1 + 1e-12)
        theta = next((trial for trial in trials if objective(trial)[0] <= ceiling), theta)
    return _model(theta[:-1] / scale, to_intercept @ theta, converged=settled(theta))


def _svm(rule: SVM, X: Matrix, y: Labels) -> LinearModel:
    from sklearn.svm import SVC  # half a second that most sweeps need not spend

    # Centering leaves the answer alone and keeps the kernel small; libsvm caches it in float32.
    center = X.mean(axis=0)
    X = X - center
    solver = SVC(kernel="precomputed", C=1 / rule.lam, tol=1e-4, max_iter=_MAX_SVM_ITERATIONS)
    solver.fit(X @ X.T, y)
    coef = solver.dual_coef_[0] @ X[solver.support_]
    return _model(coef, solver.intercept_[0] - coef @ center, converged=solver.fit_status_ == 0)


def _naive_bayes(X: Matrix, y: Labels) -> LinearModel:
    means = np.stack([X[~y].mean(axis=0), X[y].mean(axis=0)])
    variance = np.mean((X - means[y.astype(int)]) ** 2, axis=0)
    floor = 1e-9 * X.var(axis=0).max() or 1.0  # a feature can be constant within each class
    coef = (means[1] - means[0]) / (variance + floor)
    return _model(coef, logit(y.mean()) - coef @ means.mean(axis=0))

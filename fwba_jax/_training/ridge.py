"""Ridge logistic regression, binary or multinomial, solved to convergence in float64."""

from collections.abc import Callable
from functools import partial

import numpy as np
from jaxtyping import Float
from scipy.special import expit, log_expit, log_softmax

from fwba_jax._model import LinearModel
from fwba_jax._training.models import linear

Scores = Float[np.ndarray, "outputs n"]
Vector = Float[np.ndarray, " size"]
# The summed loss, its gradient in the scores, and a function that multiplies by its Hessian.
Loss = tuple[float, Scores, Callable[[Scores], Scores]]

TOLERANCE = 1e-6


def fit(X: np.ndarray, y: np.ndarray, weights: Vector, *, lam: float, lam_b: float) -> LinearModel:
    """Fit ridge logistic regression by L-BFGS and Newton's method, to a relative gradient of 1e-6.

    The unknowns are the weights on the features' scale, and the scores at the mean row: the raw
    problem is so ill conditioned that L-BFGS stops early and shows a bias that the optimum lacks.
    A penalty on the intercept makes one direction stiff, so the unknowns are squeezed along it.
    """
    from scipy import optimize  # slow to import, and most sweeps do without
    from scipy.sparse.linalg import LinearOperator, cg

    outputs, total = 1 if y.max() < 2 else int(y.max()) + 1, weights.sum()
    loss = partial(_binary if outputs == 1 else _multinomial, y, weights)
    center = X.mean(axis=0)
    scale = _scales(np.mean((X - center) ** 2, axis=0) + lam / total, len(X))
    to_intercept = np.append(-center / scale, 1)
    length = np.linalg.norm(to_intercept)
    stiff, give = to_intercept / length, (1 + lam_b * length**2 / total) ** -0.5
    to_intercept, strength = give * to_intercept, np.append(lam / scale**2, 0)

    def squeezed(vectors: np.ndarray) -> np.ndarray:
        return vectors - (1 - give) * (vectors @ stiff)[..., None] * stiff if lam_b else vectors

    design = squeezed(np.column_stack([(X - center) / scale, np.ones(len(X))]))

    def scores(theta: Vector) -> Scores:
        return theta.reshape(outputs, -1) @ design.T

    def penalty_gradient(theta: Vector) -> Vector:
        rows = theta.reshape(outputs, -1)
        of_intercepts = lam_b * np.outer(rows @ to_intercept, to_intercept)
        return (squeezed(strength * squeezed(rows)) + of_intercepts).ravel()

    def objective(theta: Vector) -> tuple[float, Vector]:
        (value, slopes, _), pull = loss(scores(theta)), penalty_gradient(theta)
        return theta @ pull / 2 + value, pull + (slopes @ design).ravel()

    def relative_gradient(theta: Vector) -> float:
        force = np.linalg.norm(loss(scores(theta))[1]) * np.sqrt(design.shape[1])
        return float(np.linalg.norm(objective(theta)[1]) / max(float(force), 1e-290))

    def newton_direction(theta: Vector, rtol: float) -> Vector:
        curve = loss(scores(theta))[2]
        hessian = LinearOperator(
            (len(theta),) * 2, lambda v: penalty_gradient(v) + (curve(scores(v)) @ design).ravel()
        )
        return cg(hessian, objective(theta)[1], rtol=rtol)[0]

    theta = np.zeros(outputs * len(strength))
    if outputs == 1:  # with many unknowns, SciPy's own steps cost more than Newton's method
        options = {"ftol": 1e-15, "gtol": 0, "maxiter": 2000}
        theta = optimize.minimize(objective, theta, jac=True, method="L-BFGS-B", options=options).x
    for _ in range(200):
        if (left := relative_gradient(theta)) <= TOLERANCE:
            break
        direction = newton_direction(theta, 1e-4 if outputs == 1 else min(0.2, left**0.5))
        trials = (theta - direction / 2**halvings for halvings in range(20))
        ceiling = objective(theta)[0] * (1 + 1e-12)
        theta = next((trial for trial in trials if objective(trial)[0] <= ceiling), theta)
    rows = theta if outputs == 1 else theta.reshape(outputs, -1)
    converged = relative_gradient(theta) <= TOLERANCE
    return linear(squeezed(rows)[..., :-1] / scale, rows @ to_intercept, converged=converged)


def _binary(y: np.ndarray, weights: Vector, scores: Scores) -> Loss:
    sign = np.where(y, 1, -1)
    pull = weights * expit(-sign * scores)
    value = -weights @ log_expit(sign * scores[0])
    return value, -sign * pull, partial(np.multiply, pull * expit(sign * scores))


def _multinomial(y: np.ndarray, weights: Vector, scores: Scores) -> Loss:
    target, chances = y == np.arange(len(scores))[:, None], np.exp(logs := log_softmax(scores, 0))
    # Summing the other classes' chances is accurate where one minus the true class's is not.
    errors = np.where(target, 0, chances).sum(axis=0)
    losses = np.where(errors < 1e-8, errors, -logs[y, np.arange(len(y))])

    def curve(change: Scores) -> Scores:
        change = change - change[y, np.arange(len(y))]
        return weights * chances * (change - (chances * change).sum(axis=0))

    return weights @ losses, weights * np.where(target, -errors, chances), curve


def _scales(variance: Vector, n: int) -> Vector:
    """Choose each feature's scale for the solver: one for all, unless they differ a thousandfold.

    Only the `n` largest variances count: those features can fit any labels of `n` rows, and the
    penalty sets the other weights.
    """
    least = np.sort(variance)[-min(n, len(variance))]
    if variance.max() < 1e6 * least:
        return np.full(len(variance), np.sqrt(variance.mean()))
    return np.sqrt(np.where(variance > 100 * least, variance, least))

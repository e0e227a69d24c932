"""The ridge equations for two classes: six unknowns, solved precisely by Newton's method."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import expit

from theory._distribution import SIGNS, Floats, Gaussians, by_block, class_shares
from theory._linear import Performance, from_scores
from theory._quadrature import margins
from theory._ridge.solve import unsolved


def predict(distribution: Gaussians, n: int, lam: float, lam_b: float) -> Performance:
    """Predict the mean bias and accuracy of the two-class ridge logistic fit to `n` rows."""
    with np.errstate(all="ignore"):  # a trial step may overflow; it is then rejected
        means, variances, _ = _unpack(_solve_by_continuation(distribution, n, lam, lam_b))
    return from_scores(distribution.prior, *means, *np.sqrt(variances))


def _unpack(state: Floats) -> tuple[Floats, Floats, Floats]:
    """Decode the solver's vector into each class's score mean m, variance q and response V.

    V is how far training on a row moves that row's score, per unit of gradient.
    """
    middle, half_gap = np.sinh(state[..., :1]), np.sinh(state[..., 1:2])
    return middle + SIGNS * half_gap, np.exp(state[..., 2:4]), np.exp(state[..., 4:])


def _residuals(states: Floats, distribution: Gaussians, n: int, lam: float, lam_b: float) -> Floats:
    """Evaluate the six equations that predict a two-class ridge logistic fit; zero at a solution.

    Returns their residuals for each trial solution in `states`.
    """
    count, means, variances = by_block(distribution)
    scores, q, response = _unpack(states)
    rows, (mean0, mean1) = n * class_shares(distribution), scores.T

    # Sums over each class's rows of the loss's slope M_y, squared slope Q_y and curvature U_y.
    nodes, weights = margins(scores * SIGNS, np.sqrt(q), response)
    slope = expit(-nodes)
    bend = slope * expit(nodes)
    force = rows * (weights * slope).sum(axis=-1)
    noise = rows * (weights * slope**2).sum(axis=-1)
    curvature = rows * (weights * bend / (1 + response[..., None] * bend)).sum(axis=-1)

    # The M_y that would produce these mean scores, along and across the line between the class
    # means. Solving for the scores from M_y instead would subtract two sums of size n.
    stiffness = lam + curvature @ variances
    center, axis = means.mean(axis=0), (means[1] - means[0]) / 2
    length = (count * axis**2 / stiffness).sum(axis=-1)
    offset = (count * center * axis / stiffness).sum(axis=-1) / length
    across = center - offset[:, None] * axis
    half_gap = (mean1 - mean0) / 2
    cost = lam_b / (1 + lam_b * (count * across**2 / stiffness).sum(axis=-1))
    net = cost * ((mean0 + mean1) / 2 - offset * half_gap)
    along = half_gap / length
    coef = (net[:, None] * across + along[:, None] * axis) / stiffness

    total, wanted = force.sum(axis=-1), force @ SIGNS
    reach = (count * variances).T
    return np.column_stack(
        [
            np.arcsinh((net - wanted) / (total + cost * np.sqrt(q.mean(axis=-1)))),
            np.arcsinh((along - wanted * offset) / total - 1),
            np.log((coef**2 + noise @ variances / stiffness**2) @ reach / q),
            np.log((1 / stiffness) @ reach / response),
        ]
    )


def _solve_by_continuation(distribution: Gaussians, n: int, lam: float, lam_b: float) -> Floats:
    """Solve the ridge equations at a very strong penalty, then lower it in steps to `lam`."""
    count, means, variances = by_block(distribution)
    shares = class_shares(distribution)
    variance = shares[::-1] @ variances
    strongest = max(lam, count @ variance + n * (count @ (means**2 + variance / count).sum(axis=0)))
    coef = n * shares.prod() * (means[1] - means[0]) / strongest
    q = (count * variances) @ (coef**2 + n * shares.prod() * variance / strongest**2)
    half_gap = (count * coef) @ (means[1] - means[0]) / 2
    state = np.array([0.0, half_gap, *np.log(q), *np.log(variances @ count / strongest)])

    def solve(start: Floats, level: float, tolerance: float) -> Floats | None:
        equations = partial(
            _residuals, distribution=distribution, n=n, lam=np.exp(level), lam_b=lam_b
        )
        return _newton(equations, start, tolerance)

    level, goal, stride, drift = np.log(strongest), np.log(lam), 2.0, np.zeros(6)
    solved = solve(state, level, 1e-3)
    while solved is not None and level > goal and stride > 1e-3:
        step = min(stride, level - goal)
        further = solve(solved + step * drift, level - step, 1e-3)
        if further is None:
            stride = step / 3
        else:
            level = goal if step == level - goal else level - step
            solved, drift, stride = further, (further - solved) / step, stride * 1.5
    solved = solve(solved, goal, 1e-8) if solved is not None and level <= goal else None
    if solved is None:
        raise unsolved(n, lam)
    return solved


def _newton(
    equations: Callable[[Floats], Floats], state: Floats, tolerance: float
) -> Floats | None:
    """Newton's method from `state`, with a finite-difference Jacobian. None if it fails."""
    for _ in range(16):
        nudges = 1e-7 * np.array([min(1, np.exp(state[2] / 2)), abs(state[1]) + 1e-30, 1, 1, 1, 1])
        values = equations(state + np.vstack([np.zeros(6), np.diag(nudges)]))
        if not np.isfinite(values).all():
            return None
        if np.abs(values[0]).max() < tolerance:
            return state
        try:
            step = np.linalg.solve((values[1:] - values[0]).T / nudges, -values[0])
        except np.linalg.LinAlgError:
            return None
        state = state + step / max(1.0, np.abs(step).max())
    return None

"""The converged ridge-penalized logistic fit, from the replica equations for Gaussian mixtures.

Left out of the fit, a row of component c has the scores h ~ N(m_c, q_c). In the fit they are
e = h + V_c f, where f = -loss'(e) is its residual. With H = loss''(e), and j a feature:

    M_c = n p_c E[f]      Q_c = n p_c E[f f']      U_c = n p_c E[(I + H V_c)^-1 H]
    K_j = lam I + sum_c var_cj U_c                 a_j = K_j^-1 sum_c M_c mu_cj
    m_c = sum_j a_j mu_cj + b                      lam_b b = sum_c M_c
    V_c = sum_j var_cj K_j^-1
    q_c = sum_j var_cj (a_j a_j' + K_j^-1 (sum_d var_dj Q_d) K_j^-1)

Here a_j is a feature's mean weights and K_j their Hessian; docs/reference/theory.md has the
derivation. Only differences between the classes' scores matter, so a score has one dimension fewer
than there are classes. There are two solvers, and `predict_ridge` checks the theory's limits for
both. `_spread` says how single runs differ from this solution.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import helmert
from scipy.special import expit

from theory._checks import NoPrediction, check_count, check_positive
from theory._confusion import PRECISE, Performance, from_confusion, from_scores
from theory._distribution import Blocks, Gaussians, Mixture, Moments, as_mixture
from theory._numerics import (
    Floats,
    apply_to_eigenvalues,
    margin_quadrature,
    mix,
    normal_points,
    trace,
)
from theory._spread import covariance_of_margins, covariance_of_means

# The equations describe large samples, and fail when a class has only a few rows. Among many
# classes a rare one has too small a share for that to show so soon.
_FEWEST_CLASS_ROWS, _FEWEST_ROWS_AMONG_MANY, _FEWEST_PAIR_ROWS = 15, 3, 10
# The variance of the mean scores between runs, as a share of a score's variance; and how far adding
# it may move the bias or the accuracy. Past these limits the equations are far off: for 64 features
# of variance 1e-4 with means 0 and 0.003, a prior of 0.55 and n = 100, they give a bias of 45
# points where runs have 28.
_MOST_BETWEEN_RUNS, _MOST_MOVED = 0.2, 0.01
_FEWEST_FOR_WIDENING = 12  # features; with fewer, adding that variance made predictions worse
_MOST_HESSIANS, _MOST_WEIGHTS = 12_000, 1_000  # entries, beyond which a solution takes minutes
# The runs that are drawn for the spread. Among many classes, each is counted at lattice points.
_RUNS, _RUNS_AMONG_MANY, _POINTS_A_RUN = 4096, 512, 509
_MOST_FOR_MARGINS = 12  # components, beyond which `covariance_of_margins` takes seconds

UNSOLVED = (
    "The ridge equations could not be solved at lam={:g}. A larger lam, or features on a smaller "
    "scale, makes them better conditioned."
)


class _Scores(NamedTuple):
    """The unknowns, by component: a left-out row's mean scores, their covariance and response."""

    means: Floats  # m
    covariances: Floats  # q
    responses: Floats  # V


class _RowSums(NamedTuple):
    """The sums over each component's training rows."""

    residuals: Floats  # M
    squares: Floats  # Q
    curvatures: Floats  # U


def predict_ridge(
    distribution: Gaussians | Mixture, n: int, *, lam: float = 1.0, lam_b: float = 0.0
) -> Performance:
    """Predict the converged logistic fit to `n` points: its mean bias, accuracy and `spread`.

    The fit minimizes sum_i loss(y_i, w.x_i + b) + lam/2 |w|^2 + lam_b/2 b^2, so `lam_b=0` leaves
    the intercept free. With over two classes it is multinomial.

    Raises:
        NoPrediction: if a class has too few rows, or the equations do not hold or cannot be solved.

    >>> from theory import synthetic
    >>> round(predict_ridge(synthetic(weak=1000), n=100, lam_b=1).bias, 3)
    0.243
    """
    check_count("n", n, least=1)
    check_positive("lam", lam)
    check_positive("lam_b", lam_b, or_zero=True)
    return predict_mixture(as_mixture(distribution), n, lam, lam_b)


def balanced(rows: Floats, pairs: np.ndarray, balance: str) -> tuple[Floats, Floats]:
    """Balance the `pairs` of a group and a class, by their "weights" or by dropping "rows".

    Each entry is a component or a row, with so many expected `rows` in a training set. Returns
    each one's weight, and its expected rows afterwards.
    """
    totals = np.bincount(pairs, rows)
    n, sizes = rows.sum(), totals[totals > 0]
    if balance == "weights":
        return n / len(sizes) / totals[pairs], rows
    fewest = np.random.default_rng(0).multinomial(round(n), sizes / n, _RUNS).min(axis=1).mean()
    return np.ones(len(rows)), rows * fewest / totals[pairs]


def predict_mixture(
    mixture: Mixture, n: Any, lam: float, lam_b: float, balance: str = ""
) -> Performance:
    """`predict_ridge`, for training sets that may first be `balanced`."""
    tested, weights = mixture, np.ones(len(mixture.shares))
    if balance:
        pairs = mixture._groups * len(mixture.classes) + mixture._labels
        weights, kept = balanced(n * mixture._shares, pairs, balance)
        if (
            mixture._outputs > 1
            or len(np.unique(pairs)) < len(pairs)
            or kept.min() < _FEWEST_PAIR_ROWS
        ):
            raise NoPrediction(
                "The prediction of balancing needs two classes, and for each pair of a group and "
                f"a class, one component with about {_FEWEST_PAIR_ROWS} rows or more."
            )
        mixture, n = replace(mixture, shares=kept / kept.sum()), kept.sum()
    rows = _FEWEST_CLASS_ROWS if mixture._outputs == 1 else _FEWEST_ROWS_AMONG_MANY
    if n < (fewest := int(np.ceil(rows / mixture.prior.min() - 1e-9))):
        raise NoPrediction(
            f"The ridge prediction needs about {rows} rows of each class: at this prior, n of "
            f"{fewest} or more."
        )
    if not np.ptp(mixture._moments.means, axis=0).any():
        raise NoPrediction("The ridge prediction needs class means that differ.")
    two_classes = len(mixture.shares) == 2 and not balance
    solve: Any = _solve_two_classes if two_classes else partial(_solve_mixture, weights=weights)
    try:
        with np.errstate(all="ignore"):  # a trial step may overflow; it is then rejected
            solution = (means, covariances, _), sums = solve(mixture, n, lam, lam_b)
            between_runs = of_runs = covariance_of_means(mixture._moments, sums, n, lam, lam_b)
            if mixture._outputs == 1 and len(mixture.shares) <= _MOST_FOR_MARGINS:
                of_runs = covariance_of_margins(
                    mixture, solution, n, lam, lam_b, weights, bool(balance)
                )
            root = apply_to_eigenvalues(lambda values: np.sqrt(values.clip(0)), of_runs)
    except np.linalg.LinAlgError as error:
        raise NoPrediction(UNSOLVED.format(lam)) from error
    basis = _contrasts(mixture)[-mixture._outputs :]
    between_runs = np.einsum("ckcl->ckl", between_runs.reshape(2 * means.shape))

    def measure(means: Floats, covariances: Floats, points: int = PRECISE) -> Floats:
        return from_scores(tested, means @ basis.T, basis @ covariances @ basis.T, points)

    table, widened = measure(means, covariances), measure(means, covariances + between_runs)
    moved = np.abs(np.hstack(from_confusion(widened)) - np.hstack(from_confusion(table))).max()
    share = mixture._shares @ (trace(between_runs) / trace(covariances))
    # Far from the boundary, as on very wide data, it does not matter that runs differ. Few rows
    # have a residual there, so only the two-class solver's quadrature can be trusted.
    differ = share > _MOST_BETWEEN_RUNS and not (two_classes and moved <= _MOST_MOVED)
    if differ or (moved > _MOST_MOVED and mixture.features < _FEWEST_FOR_WIDENING):
        raise NoPrediction("So few rows decide this fit that runs differ too much for the theory.")
    # That variance is one of several terms of its order. While it moves the table by under half a
    # point the others are as large, and it is left out. From a point on, it counts in full.
    table += (widened - table) * np.clip(2 * moved / _MOST_MOVED - 1, 0, 1)

    count = _RUNS if mixture._outputs == 1 else _RUNS_AMONG_MANY
    normals = np.random.default_rng(0).standard_normal((count // 2, len(root)))
    departures = (np.vstack([normals, -normals]) @ root).reshape(count, *means.shape)
    runs = measure(means + departures, covariances, _POINTS_A_RUN)
    return from_confusion(table, runs=runs)


def is_slow(mixture: Mixture) -> bool:
    """Whether the ridge prediction for this mixture takes over about two seconds."""
    return len(mixture.shares) * len(mixture.classes) ** 2 > 1200


def _contrasts(mixture: Mixture) -> Floats:
    """The matrix that turns a score into a logit for each class."""
    return np.array([[0.0], [1.0]]) if mixture._outputs == 1 else helmert(mixture._outputs).T


# Any mixture: fixed-point iteration, with averages over lattice points.


def _solve_mixture(
    mixture: Mixture, n: int, lam: float, lam_b: float, weights: Floats
) -> tuple[_Scores, _RowSums]:
    """Iterate the equations to a fixed point, first on a few lattice points and then on many."""
    blocks, components, classes = (
        Blocks.of(mixture, rotate=True),
        len(mixture.shares),
        len(mixture.classes),
    )
    if components * classes**2 > _MOST_HESSIANS or len(blocks.counts) * classes > _MOST_WEIGHTS:
        raise NoPrediction("The ridge theory would take minutes for so many classes or blocks.")
    coarse, fine = (
        _FixedPointMap(mixture, blocks, n, lam, lam_b, points, weights)
        for points in (251, 2039 if components * classes <= 40 else 1021)
    )
    scores = _find_fixed_point(coarse, coarse.guess(), 2e-2)
    return _find_fixed_point(fine, scores, 1e-3), fine.sums


class _FixedPointMap:
    """The map from the unknowns m, q and V to those that the equations give for them.

    It averages over a number of lattice `points`, which stand for each component's rows. A
    row's loss counts as many times as its component's entry of `weights`.
    """

    def __init__(
        self,
        mixture: Mixture,
        blocks: Blocks,
        n: int,
        lam: float,
        lam_b: float,
        points: int,
        weights: Floats,
    ) -> None:
        self._weights = weights[:, None, None]
        self._blocks, self._basis, self._rows = blocks, _contrasts(mixture), n * mixture._shares
        self._targets, self._eye = self._basis[mixture._labels, None], np.eye(self._basis.shape[1])
        self._penalties = np.full((len(blocks.counts), 1, 1), lam) * self._eye
        self._penalties[-1] = lam_b * self._eye
        self._normals = normal_points(points, len(self._eye)).T
        self._fitted: Floats | None = None

    def guess(self) -> _Scores:
        """Guess the unknowns by one Newton step from weights of zero."""
        zeros = np.zeros_like(self._targets)
        _, residuals, hessians = self._differentiate(zeros, self._targets)
        return self._update(zeros[:, 0], residuals, hessians)

    def __call__(self, scores: _Scores) -> _Scores:
        root = apply_to_eigenvalues(np.sqrt, scores.covariances)
        responses = self._weights * scores.responses
        self._fitted = self._fit_rows(scores.means[:, None] + self._normals @ root, responses)
        _, residuals, hessians = self._differentiate(self._fitted, self._targets)
        curvatures: np.ndarray = np.linalg.solve(
            self._eye + hessians @ responses[:, None], hessians
        )
        return self._update(scores.means, residuals, curvatures)

    def _update(self, means: Floats, residuals: Floats, curvatures: Floats) -> _Scores:
        """Compute m, q and V from the sampled rows' f and (I + H V)^-1 H. m takes a Newton step."""
        (counts, centers, variances), rows = self._blocks, self._rows[:, None, None] * self._weights
        self.sums = total, squares, curvature = _RowSums(
            rows[:, 0] * residuals.mean(axis=1),
            rows * self._weights * (residuals.mT @ residuals) / residuals.shape[1],
            rows * curvatures.mean(axis=1),
        )
        hessians = self._penalties + mix(variances, curvature)
        scaled = centers * np.sqrt(counts)[:, None]
        drive = scaled @ (total + np.vecdot(curvature, means[:, None]))
        weights = np.linalg.solve(Blocks.couple(scaled, curvature, hessians), drive.ravel())
        weights = weights.reshape(drive.shape)

        variances, inverses = variances[:-1], np.linalg.inv(hessians[:-1])  # less the intercept
        products = counts[:-1, None, None] * inverses @ mix(variances, squares) @ inverses
        products += weights[:-1, :, None] * weights[:-1, None]
        responses = mix(variances.T * counts[:-1], inverses)
        return _Scores(scaled.T @ weights, mix(variances.T, products), responses)

    def _differentiate(self, scores: Floats, targets: Floats) -> tuple[Floats, Floats, Floats]:
        """Compute the cross-entropy, its negative gradient and its Hessian in each row's scores."""
        (loss, chances), basis = self._cross_entropy(scores, targets), self._basis
        mean = chances @ basis
        products = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
        second = (chances @ products).reshape(*mean.shape, -1)
        return loss, targets - mean, second - mean[..., None] * mean[..., None, :]

    def _cross_entropy(self, scores: Floats, targets: Floats) -> tuple[Floats, Floats]:
        """Compute the cross-entropy, and each class's probability."""
        logits = scores @ self._basis.T
        highest = logits.max(axis=-1)
        odds = np.exp(np.maximum(logits - highest[..., None], -100))
        total = odds.sum(axis=-1)
        return np.log(total) + highest - np.vecdot(scores, targets), odds / total[..., None]

    def _fit_rows(self, left_out: Floats, responses: Floats) -> Floats:
        """Solve e = h + V f(e) for each sampled row, which is the loss's proximal point.

        It is Newton's method with backtracking, from the last solution, on the rows still moving.
        """
        fitted = left_out.copy() if self._fitted is None else self._fitted
        for scores, start, target, inverse in zip(
            fitted, left_out, self._targets, np.linalg.inv(responses), strict=True
        ):
            moving = np.arange(len(scores))
            for _ in range(100):
                here = scores[moving]
                loss, residuals, hessians = self._differentiate(here, target)
                moved = here - start[moving]
                descent = residuals - moved @ inverse
                step = np.linalg.solve(hessians + inverse, descent[..., None])[..., 0]
                long = np.arange(len(step))
                while len(long := long[np.abs(step[long]).max(axis=1) > 0.5]):
                    cost = np.vecdot((moved[long] + step[long] / 2) @ inverse, step[long])
                    cost += self._cross_entropy(here[long] + step[long], target)[0]
                    long = long[loss[long] - cost < 0.1 * np.vecdot(descent[long], step[long])]
                    step[long] /= 3
                scores[moving] += step
                if not len(moving := moving[np.abs(step).max(axis=1) > 0.02]):
                    break
        return fitted


def _find_fixed_point(equations: _FixedPointMap, scores: _Scores, tolerance: float) -> _Scores:
    """Solve `scores = equations(scores)` by iteration, with Anderson's acceleration."""
    outputs: list[Floats] = []
    errors: list[Floats] = []
    here = _to_vector(scores)
    for _ in range(120):
        following = equations(scores)
        error = _to_vector(following) - here
        if not np.isfinite(error).all():
            break
        if np.abs(error).max() < tolerance:
            return following
        if errors and np.linalg.norm(error) > 2 * np.linalg.norm(errors[-1]):
            outputs, errors = [], []
        outputs, errors = [*outputs[-6:], here + error], [*errors[-6:], error]
        step = error / 2
        if len(errors) > 1:
            shares = np.linalg.lstsq(np.diff(errors, axis=0).T, error, rcond=1e-4)[0]
            step = error - shares @ np.diff(outputs, axis=0)
        here = here + step / max(1, np.abs(step).max())
        scores = _from_vector(here, *scores.means.shape)
    raise np.linalg.LinAlgError


def _to_vector(scores: _Scores) -> Floats:
    """Flatten the unknowns, on logarithmic scales, so that any vector is valid and well scaled."""
    logs = apply_to_eigenvalues(np.log, np.array(scores[1:]))
    return np.append(np.arcsinh(scores.means / _typical_deviation(logs[0])), logs)


def _from_vector(vector: Floats, components: int, size: int) -> _Scores:
    logs = vector[components * size :].reshape(2, components, size, size)
    means = np.sinh(vector[: components * size]).reshape(components, size)
    return _Scores(means * _typical_deviation(logs[0]), *apply_to_eigenvalues(np.exp, logs))


def _typical_deviation(log_covariances: Floats) -> float:
    return np.exp(log_covariances.diagonal(0, 1, 2).mean() / 2)


# Two classes of one component each: six unknowns, found precisely by Newton's method and
# quadrature. With a million features so few rows have a residual that a lattice would miss them.

_SIGNS = np.array([-1.0, 1.0])  # of classes 0 and 1; a score times its sign is a margin


def _solve_two_classes(
    mixture: Mixture, n: int, lam: float, lam_b: float
) -> tuple[_Scores, _RowSums]:
    """Solve the equations at a very strong penalty, then lower it in steps to `lam`."""
    counts, means, variances = moments = mixture._class_moments
    shares, rows = mixture.prior, n * mixture.prior
    variance = shares[::-1] @ variances
    strongest = max(lam, counts @ variance + n * (means**2 * counts + variance).sum())
    coef = n * shares.prod() * (means[1] - means[0]) / strongest
    q = (counts * variances) @ (coef**2 + n * shares.prod() * variance / strongest**2)
    half_gap = (counts * coef) @ (means[1] - means[0]) / 2
    guess = np.array([0.0, half_gap, *np.log(q), *np.log(variances @ counts / strongest)])

    def solve(start: Floats, level: float, tolerance: float) -> Floats:
        errors = partial(_two_class_errors, moments, rows, np.exp(level), lam_b)
        return _find_root(errors, start, tolerance)

    level, goal, stride, drift = np.log(strongest), np.log(lam), 2.0, np.zeros(6)
    solved = solve(guess, level, 1e-3)
    while level > goal:
        step = min(stride, level - goal)
        try:
            further = solve(solved + step * drift, level - step, 1e-3)
        except np.linalg.LinAlgError:
            if (stride := step / 3) <= 1e-3:
                raise
        else:
            level = goal if step == level - goal else level - step
            solved, drift, stride = further, (further - solved) / step, stride * 1.5
    scores = _decode(solve(solved, goal, 1e-8))
    parts = np.array([*scores, *_sum_rows(scores, rows)])
    m, q, v, total, squares, curvature = parts[:, mixture._labels, None, None]
    return _Scores(m[:, 0], q, v), _RowSums(total[:, 0], squares, curvature)


def _decode(unknowns: Floats) -> _Scores:
    """Decode the six unknowns: the midpoint and half-gap of m, and the logarithms of q and V."""
    middle, half_gap = np.sinh(unknowns[..., :1]), np.sinh(unknowns[..., 1:2])
    return _Scores(
        middle + _SIGNS * half_gap, np.exp(unknowns[..., 2:4]), np.exp(unknowns[..., 4:])
    )


def _two_class_errors(
    moments: Moments, rows: Floats, lam: float, lam_b: float, trials: Floats
) -> Floats:
    """Compute by how much each row of `trials` fails each of the six equations."""
    (counts, means, variances), scores = moments, _decode(trials)
    (mean0, mean1), q = scores.means.T, scores.covariances
    residuals, squares, curvature = _sum_rows(scores, rows)

    # The M that would produce these mean scores, along and across the line between the class means.
    # Solving for the scores from M instead would subtract two sums of size n.
    hessians = lam + curvature @ variances
    center, axis = means.mean(axis=0), (means[1] - means[0]) / 2
    length = (axis**2 / hessians) @ counts
    offset = (center * axis / hessians) @ counts / length
    across = center - offset[:, None] * axis
    half_gap = (mean1 - mean0) / 2
    cost = lam_b / (1 + lam_b * (across**2 / hessians) @ counts)
    net, along = cost * ((mean0 + mean1) / 2 - offset * half_gap), half_gap / length
    coef = (net[:, None] * across + along[:, None] * axis) / hessians

    total, signed, noise = residuals @ _SIGNS, residuals.sum(axis=-1), (counts * variances).T
    return np.column_stack(
        [
            np.arcsinh((net - signed) / (total + cost * np.sqrt(q.mean(axis=-1)))),
            np.arcsinh((along - signed * offset) / total - 1),
            np.log((coef**2 + squares @ variances / hessians**2) @ noise / q),
            np.log((1 / hessians) @ noise / scores.responses),
        ]
    )


def _sum_rows(scores: _Scores, rows: Floats) -> _RowSums:
    """Compute M, Q and U for two classes that have these numbers of `rows`."""
    means, q, response = scores
    nodes, weights = margin_quadrature(means * _SIGNS, np.sqrt(q), response)
    residual = expit(-nodes)
    hessian = residual * expit(nodes)
    terms = _SIGNS[:, None] * residual, residual**2, hessian / (1 + response[..., None] * hessian)
    return _RowSums(*rows * np.vecdot(terms, weights))


def _find_root(errors: Callable[[Floats], Floats], unknowns: Floats, tolerance: float) -> Floats:
    """Take Newton's steps from `unknowns`, with a finite-difference Jacobian, or raise."""
    for _ in range(16):
        scales = [min(1, np.exp(unknowns[2] / 2)), abs(unknowns[1]) + 1e-30, 1, 1, 1, 1]
        nudges = 1e-7 * np.array(scales)
        values = errors(unknowns + np.eye(7, 6, -1) * nudges)
        if not np.isfinite(values).all():
            break
        if np.abs(values[0]).max() < tolerance:
            return unknowns
        step = np.linalg.solve((values[1:] - values[0]).T / nudges, -values[0])
        unknowns = unknowns + step / max(1.0, np.abs(step).max())
    raise np.linalg.LinAlgError

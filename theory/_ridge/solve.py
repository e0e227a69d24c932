"""The replica equations of a converged ridge fit on any mixture; docs/theory.md has them.

Only differences between the classes' scores matter, so a score has one dimension fewer than there
are classes. Arrays have a first axis for the component.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

from theory import _confusion
from theory._checks import NoPrediction
from theory._matrices import apply_to_eigenvalues, mix
from theory._mixture import Blocks, Floats, Mixture
from theory._quadrature import normal_points

_MOST_ROUNDS, _REMEMBERED = 120, 6
_MOST_BETWEEN_RUNS = 0.2  # as a share of the variance of a score
_MOST_HESSIANS, _MOST_WEIGHTS = 12_000, 1_000  # entries, beyond which a solution takes minutes


class State(NamedTuple):
    """The unknowns in the equations that predict a ridge logistic fit, for each mixture component.

    They are a held-out row's score mean and covariance, and how far training on it moves its score.
    """

    means: Floats  # m
    covariances: Floats  # q
    responses: Floats  # V


def predict_table(mixture: Mixture, n: int, lam: float, lam_b: float) -> Floats:
    """Predict the mean confusion table of the ridge-penalized logistic fit to `n` rows."""
    equations = _Equations(mixture, n, lam, lam_b)
    most = 2039 if len(mixture.shares) * len(mixture.classes) <= 40 else 1021
    try:
        with np.errstate(all="ignore"):
            state = equations.first_guess()
            for points, tolerance in ((251, 2e-2), (most, 1e-3)):
                equations.use(points)
                state = _find_fixed_point(equations, state, tolerance)
    except np.linalg.LinAlgError as error:
        raise unsolved(n, lam) from error
    between, whole = (np.einsum("ckk->c", a) for a in (equations.between_runs, state.covariances))
    if mixture._shares @ (between / whole) > _MOST_BETWEEN_RUNS:
        raise NoPrediction("So few rows decide this fit that runs differ too much for the theory.")
    basis = equations.basis[-mixture._outputs :]
    means, covariances = state.means @ basis.T, basis @ state.covariances @ basis.T
    return _confusion.from_scores(mixture, means, covariances, _confusion.PRECISE)


def is_slow(mixture: Mixture) -> bool:
    """Whether the ridge prediction for this mixture takes over about two seconds."""
    return len(mixture.shares) * len(mixture.classes) ** 2 > 1200


def unsolved(n: int, lam: float) -> NoPrediction:
    return NoPrediction(
        f"The ridge equations could not be solved at lam={lam:g}, n={n}. "
        "A larger lam, or features on a smaller scale, makes them better conditioned."
    )


class _Equations:
    """The equations that predict ridge logistic regression's scores, as a fixed-point map."""

    def __init__(self, mixture: Mixture, n: int, lam: float, lam_b: float) -> None:
        classes = len(mixture.classes)
        self.basis = np.array([[0.0], [1.0]]) if classes == 2 else helmert(classes).T
        self._wanted, self._rows = self.basis[mixture._labels, None], n * mixture._shares
        self._blocks, self._eye = Blocks.of(mixture), np.eye(classes - 1)
        hessians, weights = len(self._rows) * classes**2, len(self._blocks.counts) * classes
        if hessians > _MOST_HESSIANS or weights > _MOST_WEIGHTS:
            raise NoPrediction("The ridge theory would take minutes for so many classes or blocks.")
        self._penalties = np.append(np.full(len(self._blocks.counts) - 1, lam), lam_b)

    def use(self, points: int) -> None:
        """Set the number of quasi-random points over which the equations' averages are taken."""
        self._normals = normal_points(points, len(self._eye)).T
        self._fitted: Floats | None = None

    def first_guess(self) -> State:
        """A starting `State` for the iteration: one Newton step from weights of zero."""
        zeros = np.zeros_like(self._wanted)
        _, pulls, hessians = self._derivatives(zeros, self._wanted)
        return self._imply(zeros[:, 0], pulls, hessians[:, 0])

    def __call__(self, state: State) -> State:
        root = apply_to_eigenvalues(np.sqrt, state.covariances)
        left_out = state.means[:, None] + self._normals @ root
        inverse: np.ndarray = np.linalg.inv(state.responses)
        self._fitted = self._fit_rows(left_out, inverse)
        _, pulls, hessians = self._derivatives(self._fitted, self._wanted)
        yielded = np.linalg.solve(self._eye + hessians @ state.responses[:, None], hessians)
        return self._imply(state.means, pulls, yielded.mean(axis=1))

    def _imply(self, means: Floats, pulls: Floats, curvature: Floats) -> State:
        """Compute the next iterate of the ridge fit's score means, covariances and responses.

        It uses sampled rows' gradients and Hessians; the means take a Newton step.
        """
        (counts, centers, variances), rows = self._blocks, self._rows[:, None, None]
        force, curvature = rows[:, 0] * pulls.mean(axis=1), rows * curvature
        squares = rows * (pulls.mT @ pulls) / pulls.shape[1]
        stiffness = self._penalties[:, None, None] * self._eye + mix(variances, curvature)
        scaled, noise = centers * np.sqrt(counts)[:, None], mix(variances, squares)
        inverse: np.ndarray = np.linalg.inv(self._blocks.couple(scaled, curvature, stiffness))
        pushes = scaled @ (force + np.vecdot(curvature, means[:, None]))
        weights = (inverse @ pushes.ravel()).reshape(pushes.shape)

        # The equations ignore how the mean scores differ between runs, so that must be small.
        total = (scaled @ force).ravel()
        spread = self._blocks.couple(scaled, squares, noise) - np.outer(total, total) / rows.sum()
        reach = mix(scaled.T, inverse.reshape(len(counts), len(self._eye), -1))
        self.between_runs = reach @ spread @ reach.mT

        compliance = np.linalg.inv(stiffness[:-1])
        scatter = counts[:-1, None, None] * compliance @ noise[:-1] @ compliance
        scatter += weights[:-1, :, None] * weights[:-1, None]
        covariances = mix(variances[:-1].T, scatter)
        responses = mix(variances[:-1].T * counts[:-1], compliance)
        return State(scaled.T @ weights, covariances, responses)

    def _derivatives(self, scores: Floats, wanted: Floats) -> tuple[Floats, Floats, Floats]:
        """Compute the cross-entropy, its negative gradient and its Hessian in each row's scores."""
        loss, chances = self._loss(scores, wanted)
        mean = chances @ self.basis
        products = (self.basis[:, :, None] * self.basis[:, None]).reshape(len(self.basis), -1)
        second = (chances @ products).reshape(*mean.shape, -1)
        return loss, wanted - mean, second - mean[..., None] * mean[..., None, :]

    def _loss(self, scores: Floats, wanted: Floats) -> tuple[Floats, Floats]:
        """The cross-entropy, and each class's probability."""
        logits = scores @ self.basis.T
        highest = logits.max(axis=-1)
        odds = np.exp(np.maximum(logits - highest[..., None], -100))
        total = odds.sum(axis=-1)
        return np.log(total) + highest - np.vecdot(scores, wanted), odds / total[..., None]

    def _fit_rows(self, left_out: Floats, inverse: Floats) -> Floats:
        """Each sampled row's scores once the fit includes it: the loss's proximal point.

        Newton's method with backtracking, from the last solution, on the rows not yet settled.
        """
        fitted = left_out.copy() if self._fitted is None else self._fitted
        for scores, start, wanted, spring in zip(
            fitted, left_out, self._wanted, inverse, strict=True
        ):
            moving = np.arange(len(scores))
            for _ in range(100):
                here, moved = scores[moving], scores[moving] - start[moving]
                loss, pulls, hessians = self._derivatives(here, wanted)
                descent = pulls - moved @ spring
                step = np.linalg.solve(hessians + spring, descent[..., None])[..., 0]
                long = np.flatnonzero(np.abs(step).max(axis=1) > 0.5)
                while len(long):
                    cost = np.vecdot((moved[long] + step[long] / 2) @ spring, step[long])
                    gain = loss[long] - self._loss(here[long] + step[long], wanted)[0] - cost
                    long = long[gain < 0.1 * np.vecdot(descent[long], step[long])]
                    step[long] /= 3
                    long = long[np.abs(step[long]).max(axis=1) > 0.5]
                scores[moving] += step
                if not len(moving := moving[np.abs(step).max(axis=1) > 0.02]):
                    break
        return fitted


def _find_fixed_point(equations: _Equations, state: State, tolerance: float) -> State:
    """Solve `state = equations(state)` by fixed-point iteration with Anderson's acceleration."""
    outputs: list[Floats] = []
    misses: list[Floats] = []
    here = _pack(state)
    for _ in range(_MOST_ROUNDS):
        implied = equations(state)
        miss = _pack(implied) - here
        if not np.isfinite(miss).all():
            break
        if np.abs(miss).max() < tolerance:
            return implied
        if misses and np.linalg.norm(miss) > 2 * np.linalg.norm(misses[-1]):
            outputs, misses = [], []
        outputs, misses = [*outputs[-_REMEMBERED:], here + miss], [*misses[-_REMEMBERED:], miss]
        step = miss / 2
        if len(misses) > 1:
            shares = np.linalg.lstsq(np.diff(misses, axis=0).T, miss, rcond=1e-4)[0]
            step = miss - shares @ np.diff(outputs, axis=0)
        here = here + step / max(1, np.abs(step).max())
        state = _unpack(here, *state.means.shape)
    raise np.linalg.LinAlgError


def _pack(state: State) -> Floats:
    """Flatten the ridge solver's unknowns to a vector: scaled score means, and matrix logs."""
    logs = apply_to_eigenvalues(np.log, np.array(state[1:]))
    return np.concatenate([np.arcsinh(state.means / _spread(logs[0])).ravel(), logs.ravel()])


def _unpack(packed: Floats, components: int, size: int) -> State:
    logs = packed[components * size :].reshape(2, components, size, size)
    means = np.sinh(packed[: components * size]).reshape(components, size) * _spread(logs[0])
    return State(means, *apply_to_eigenvalues(np.exp, logs))


def _spread(logs: Floats) -> float:
    return float(np.exp(np.diagonal(logs, axis1=1, axis2=2).mean() / 2))

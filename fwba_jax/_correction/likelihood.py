"""Refine calibrated probabilities until they are good enough to estimate a prior from.

That estimate is biased by errors too small to matter for one row: a mean probability a little off
its class's share, or two classes confused more often than their scores say.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import log_softmax, softmax

from fwba_jax._inputs.labels import ByRow, Codes, effective_rows
from fwba_jax._inputs.scores import ByClass, Scores

FEW_CLASSES = 12
_PENALTY, _MOST_ROWS, _BALANCING_STEPS = 10, 30_000, 30


class Refinement(NamedTuple):
    """A second stage of calibration, which makes probabilities fit for estimating a class prior.

    It adds `intercepts` to the log-probabilities and, with few classes, a linear map of them.
    """

    intercepts: ByClass
    matrix: Float[np.ndarray, "classes classes"] | None = None

    def likelihood(self, chances: Scores) -> Scores:
        """Turn calibrated probabilities into p(scores | class), up to a factor for each row.

        It overwrites `chances`.
        """
        np.maximum(chances, 1e-15, out=chances)  # numbers near underflow are slow
        if self.matrix is not None:
            chances *= softmax(_features(chances) @ self.matrix, axis=1) + 1e-10
        chances *= np.exp(self.intercepts)
        chances /= chances.sum(axis=1, keepdims=True)
        return chances


def refine(chances: Scores, codes: Codes, weight: ByRow) -> Refinement:
    """Fit a recalibration under which each class's mean probability equals its share of labels.

    `chances` are the calibrated probabilities of labeled rows, and are overwritten.
    """
    classes, share = chances.shape[1], weight / weight.sum()
    found = Refinement(np.zeros(classes))
    if classes <= FEW_CLASSES:
        rows = np.random.default_rng(0).permutation(len(codes))[:_MOST_ROWS]
        found = _matrix_scaling(chances[rows].astype(float), codes[rows], weight[rows])
    chances, shares = found.likelihood(chances), np.bincount(codes, share, classes)
    factor = np.ones(classes, chances.dtype)
    for _ in range(_BALANCING_STEPS):  # until each class's mean probability is its share
        factor[:] = shares / ((share / (chances @ factor)).astype(chances.dtype) @ chances)
    intercepts = found.intercepts + np.log(factor / shares)
    return found._replace(intercepts=intercepts - intercepts.max())


def _features(chances: Scores) -> Scores:
    logs = np.log(chances + 1e-6)
    return logs - logs.mean(axis=1, keepdims=True)


def _matrix_scaling(chances: Scores, codes: Codes, weight: ByRow) -> Refinement:
    """Recalibrate by ridge logistic regression on log-probabilities, shrunk toward no change."""
    from scipy.optimize import minimize

    classes, features = chances.shape[1], _features(chances)
    share, start = weight / weight.sum(), np.log(np.maximum(chances, 1e-15)).T
    mean = share @ features
    spread = np.sqrt(share @ (features - mean).var(axis=1)) or 1.0
    design = np.vstack([(features - mean).T / spread, np.ones(len(codes))])
    wanted = share * (codes == np.arange(classes)[:, None])
    penalty = np.append(np.full(classes, _PENALTY), 0.01)[:, None] / effective_rows(weight)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        # einsum keeps NumPy's BLAS threads asleep, which would fight with those of SciPy's solver.
        terms = flat.reshape(-1, classes)
        logs = log_softmax(start + np.einsum("jk,jn->kn", terms, design), axis=0)
        gradient = np.einsum("jn,kn->jk", design, share * np.exp(logs) - wanted) + penalty * terms
        return (penalty * terms**2).sum() / 2 - (wanted * logs).sum(), gradient.ravel()

    zeros = np.zeros((classes + 1) * classes)
    fit = minimize(loss, zeros, jac=True, method="L-BFGS-B", options={"maxiter": 60})
    terms = fit.x.reshape(-1, classes)
    return Refinement(terms[-1] - mean @ terms[:-1] / spread, terms[:-1] / spread)

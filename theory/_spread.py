"""How the converged ridge fit on a Gaussian mixture differs between runs, to first order.

The equations of `_ridge`, whose notation this follows, replace sums over the rows and over the
features by their means. In one run each sum is off by a normal error, and the solution responds
linearly. A block of features enters through its count, so the cost does not grow with its width.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit

from theory._distribution import Blocks, Mixture, Moments
from theory._numerics import Floats, margin_quadrature, mix, normal_points

_POINTS = 251  # that stand for a block's features


def covariance_of_means(
    moments: Moments, sums: Sequence[Floats], n: int, lam: float, lam_b: float
) -> Floats:
    """Estimate the covariance between runs of all the mean scores m, with q and V held fixed.

    Over all components, let S = sum_j kron(mu_j mu_j', K_j^-1), with the intercept as a feature,
    and let T be the same sum of K_j^-1 (sum_c var_cj Q_c) K_j^-1. To first order the covariance is
    (I + S U)^-1 (S (Q - M M' / n) S + T) (I + U S)^-1.
    """
    (counts, means, variances), (residuals, squares, curvatures) = moments, sums
    size = residuals.shape[1]
    inverses = np.linalg.inv(lam * np.eye(size) + mix(variances.T, curvatures))
    noise = inverses @ mix(variances.T, squares) @ inverses
    s, t = (
        np.einsum("cb,db,bkl->ckdl", means * counts, means, a, optimize=True)
        for a in (inverses, noise)
    )
    # A free intercept is given a negligible penalty, so that its Hessian has an inverse.
    s += np.linalg.inv(lam_b * np.eye(size) + 1e-6 * curvatures.sum(axis=0))[:, None]
    s, t = (a.reshape(residuals.size, -1) for a in (s, t))
    damping = np.linalg.inv(np.eye(len(s)) + s @ block_diag(*curvatures))
    sampling, gain = block_diag(*squares) - np.outer(residuals, residuals) / n, damping @ s
    return gain @ sampling @ gain.T + damping @ t @ damping.T


def covariance_of_margins(
    mixture: Mixture,
    solution: Sequence[Sequence[Floats]],
    n: int,
    lam: float,
    lam_b: float,
    row_weights: Floats,
    fixed_totals: bool,
) -> Floats:
    """Estimate the covariance between runs of the components' m / sqrt(q), times their sqrt(q).

    `solution` is m, q, V and then M, Q, U. With `fixed_totals`, each component has the same total
    of `row_weights` in every run, as after balancing.

    It is for two classes, where those ratios decide a run's table. Unlike `covariance_of_means` it
    lets q and V vary too, which matters with few features or a penalized intercept.
    """
    scores, sums = np.array([[part.ravel() for part in half] for half in solution])
    m, q, _ = scores
    sums[1] += 1e-12 * sums[1].max()  # a component may have no row with a residual
    counts, means, variances = Blocks.of(mixture, rotate=True)
    signs, eye = 2.0 * mixture._labels[:, None] - 1, np.eye(len(m))
    # A free intercept is given a negligible penalty, so that its Hessian has an inverse.
    penalties = np.append(np.full(len(counts) - 1, lam), lam_b + 1e-6 * sums[2].sum())
    normals = np.kron([1, -1], normal_points(_POINTS, len(m)))  # each component's gradient noise

    def by_feature(sums: Floats) -> Floats:
        """The terms that sampled features of each block add to m, q and V."""
        gradients = means @ sums[0, :, None] + np.sqrt(variances * sums[1]) @ normals
        weights = gradients / (penalties + variances @ sums[2])[:, None]
        noise = np.sqrt(variances / sums[1]).T[..., None] * normals[:, None]
        of_q = variances.T[..., None] * weights**2
        return np.vstack([means.T[..., None] * weights, of_q, noise * weights])

    def by_row(scores: Floats) -> tuple[Floats, Floats]:
        """The terms that rows add to M, Q and U, and those rows' shares."""
        m, q, v = scores[..., None]
        margins, shares = margin_quadrature(
            (signs * m)[:, 0], np.sqrt(scores[1]), row_weights * scores[2]
        )
        f = row_weights[:, None] * expit(-margins)
        # The mean of the last is U's, by Stein's lemma.
        terms = np.array([signs * f, f**2, f * (signs * m + v * f - margins) / q])
        terms = (terms[:, None] * eye[..., None]).reshape(scores.size, -1)
        return terms, (mixture._shares[:, None] * shares).ravel()

    sizes = np.abs(sums).max(axis=1, keepdims=True) + 0 * sums
    to_scores = _jacobian(lambda at: by_feature(at).mean(axis=-1) @ counts, sums, sizes)
    to_sums = n * _jacobian(lambda at: np.dot(*by_row(at)), scores, np.vstack([q**0.5, scores[1:]]))

    (terms, shares), features = by_row(scores), by_feature(sums)
    features = (features - features.mean(axis=-1, keepdims=True)) * np.sqrt(counts)[:, None]
    features = features.reshape(scores.size, -1)
    noise = features @ features.T / normals.shape[1]
    of_rows, totals = (terms * shares) @ terms.T, terms @ shares
    # What is left of each sum's mean square, once the number of rows is fixed, or each component's.
    of_rows -= np.outer(totals, totals) * (
        np.tile(eye / mixture._shares, (3, 3)) if fixed_totals else 1
    )
    noise += n * to_scores @ of_rows @ to_scores.T
    # The data's noise along both the residuals and the weights is in both sums. Count it once.
    ratios = np.sqrt(sums[1] / q)
    twice = to_scores[:, -len(m) :] * ratios - np.vstack([0 * eye, 0 * eye, eye / ratios])
    gain = np.hstack([eye, -eye * m / q / 2, 0 * eye])
    gain = gain @ np.linalg.inv(np.eye(scores.size) - to_scores @ to_sums)
    return gain @ (noise - twice @ twice.T) @ gain.T


def _jacobian(function: Callable[[Floats], Floats], at: Floats, scales: Floats) -> Floats:
    """Differentiate by forward differences, of a millionth of each entry's scale."""
    nudges = 1e-6 * scales.ravel()
    values = np.array([function(at + nudge.reshape(at.shape)) for nudge in np.diag(nudges)])
    return (values - function(at)).T / nudges

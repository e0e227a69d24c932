"""A prior that moves: notice it, estimate the new one, and check the assumption behind that.

Predicted shares move for two reasons, which call for different answers.

- Under label shift, each class's scores are distributed as they were, and only the classes' shares
  change. EM on calibrated probabilities estimates them (Saerens et al. 2002; Alexandari et al.
  2020), and the offsets should follow.
- If the population changes instead, a score still means the probability that it did. Then the mean
  probability is the new share, EM overshoots, and the old offsets still serve.

So we give both readings, and follow EM only if the new scores look like a mix of the old classes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import chdtrc, log_softmax, softmax

from fwba_jax._correction.calibration import Calibration
from fwba_jax._correction.offsets import best_class, shares_of, top_margins
from fwba_jax._inputs.labels import ByRow, Codes, effective_rows
from fwba_jax._inputs.scores import ByClass, Scores
from fwba_jax.metrics._table import Z95, total_variation

Intervals = Float[np.ndarray, "classes 2"]

_MARGIN_QUANTILES = (0.03, 0.15, 0.35, 0.6, 0.85, 0.97)
_LEVEL_TO_WARN, _LEVEL_OF_MISFIT = 1e-4, 0.01
_LEVEL_TO_FOLLOW = 0.1  # lenient, since following a false move costs little
_MOST_STEPS, _BALANCING_STEPS = 500, 30
_FEW_CLASSES, _FEWEST_TO_COMPARE = 12, 50
_PENALTY, _MOST_ROWS = 10, 30_000  # of matrix scaling


class Calibrated(NamedTuple):
    """A fitted map from logits plus `offsets` to class probabilities, under the prior `shares`."""

    calibration: Calibration
    offsets: ByClass
    shares: ByClass

    def probabilities(self, logits: Scores, prior: ByClass) -> Scores:
        """Each row's calibrated class probabilities, reweighted to the class prior `prior`."""
        chances = self.calibration.probabilities(logits, self.offsets)
        chances *= prior / self.shares
        chances /= chances.sum(axis=1, keepdims=True)
        return chances


class Refinement(NamedTuple):
    """A second stage of calibration, which makes probabilities fit for estimating a class prior.

    That estimate is biased by errors too small to matter for one row: a mean probability a little
    off its class's share, or two classes confused more often than their scores say.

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
            chances *= softmax(_centered_logs(chances) @ self.matrix, axis=1) + 1e-10
        chances *= np.exp(self.intercepts)
        chances /= chances.sum(axis=1, keepdims=True)
        return chances


class Reference(NamedTuple):
    """A summary of the labeled rows, kept to estimate a new class prior and test for label shift.

    `rows` counts each class. `histograms` holds each class's distribution over the bins of
    `_cells`, whose margins are cut at `edges`. `ties` is how many rows share the average row's
    scores.
    """

    refinement: Refinement
    rows: ByClass
    edges: Float[np.ndarray, "6"]
    histograms: Float[np.ndarray, "classes cells"]
    ties: float


class Readings(NamedTuple):
    """Two estimates of the class shares of unlabeled rows, with 95% intervals.

    Attributes:
        em: Right if only the classes' shares have changed.
        mean_probability: Right if the population has changed, and a score means what it did.
        has_moved: Whether the predicted shares differ from the fitted ones by more than chance.
        is_label_shift: Whether the scores look like a mix of the old classes, as EM assumes.
    """

    em: ByClass
    em_interval: Intervals
    mean_probability: ByClass
    mean_probability_interval: Intervals
    has_moved: bool
    is_label_shift: bool

    def describe(self, classes: Sequence[Any]) -> str:
        """Give both readings, for the class on which they differ most, and what each assumes."""
        code = 1 if len(classes) == 2 else np.abs(self.em - self.mean_probability).argmax()
        return (
            f"The share of {classes[code]!r} is {self.em[code]:.1%} by EM, which assumes that "
            f"only the classes' shares have changed. It is {self.mean_probability[code]:.1%} by "
            "the mean calibrated probability, which assumes that a score still stands for the "
            "same probability."
        )


def histogram_cells(classes: int) -> int:
    return (len(_MARGIN_QUANTILES) + 1) * (classes if classes <= _FEW_CLASSES else 1)


def fit_reference(calibrated: Calibrated, logits: Scores, codes: Codes, weight: ByRow) -> Reference:
    """Compute labeled rows' class counts, per-class histograms of margins, and a recalibration.

    They are kept to estimate the class prior of unlabeled rows, and to test for label shift.
    """
    offsets, classes = calibrated.offsets, logits.shape[1]
    totals, cells = np.bincount(codes, weight, classes), histogram_cells(classes)
    edges = np.quantile(margins := top_margins(logits, offsets), _MARGIN_QUANTILES)
    counts = np.bincount(codes * cells + _cells(logits, offsets, edges), weight, classes * cells)
    return Reference(
        _refine(calibrated.probabilities(logits, calibrated.shares), codes, weight),
        totals**2 / np.bincount(codes, weight**2, classes),
        edges,
        counts.reshape(classes, cells) / totals[:, None],
        _ties(margins),
    )


def shares_moved(predicted: Codes, expected: ByClass, fitted_rows: float) -> str:
    """A sentence, if the predicted classes' shares differ from `expected` clearly and by much."""
    if (rows := len(predicted)) < _FEWEST_TO_COMPARE:
        return ""
    found = shares_of(predicted, np.ones(rows), len(expected))
    p_value, distance = _compare_shares(found, expected, rows, fitted_rows)
    if p_value > _LEVEL_TO_WARN or distance < 0.01:  # 5 points at a half, or 1 at 1%
        return ""
    return (
        f"The classes' shares have moved: the predictions are "
        f"{100 * total_variation(found - expected):.1f} points, in total variation, from those "
        "that the offsets were fitted for."
    )


def _compare_shares(a: ByClass, b: ByClass, rows_a: float, rows_b: float) -> tuple[float, float]:
    """Test that two samples have equal class shares: the p-value, and the chi-squared distance."""
    distance, noise = np.sum((a - b) ** 2 / np.maximum((a + b) / 2, 1e-12)), 1 / rows_a + 1 / rows_b
    return float(chdtrc(len(a) - 1, distance / noise)), distance - (len(a) - 1) * noise


def read_shift(
    calibrated: Calibrated, reference: Reference, logits: Scores, weight: ByRow
) -> Readings:
    """Estimate the class shares of unlabeled rows from their finite logits, in both ways."""
    old, weight, rows = calibrated.shares, weight / weight.sum(), effective_rows(weight)
    if reference.ties < 1.1:  # then equal scores mean repeated rows, which are no new evidence
        rows /= _ties(top_margins(logits, calibrated.offsets))
    likelihood = reference.refinement.likelihood(calibrated.probabilities(logits, old))
    shares = _most_likely_shares(likelihood, weight, old, rows)
    variance = _variance(likelihood, weight, shares, rows, reference.rows)
    chances = np.multiply(likelihood, old, out=likelihood)
    chances /= chances.sum(axis=1, keepdims=True)
    mean, square = weight @ chances, weight @ chances**2
    # The new rows' probabilities vary, and the labels behind the calibration had noise p (1 - p).
    mean_variance = (square - mean**2) / rows + (mean - square) / reference.rows.sum()
    predicted = shares_of(best_class(logits, calibrated.offsets), weight, len(old))
    cells = _cells(logits, calibrated.offsets, reference.edges)
    return Readings(
        shares,
        _intervals(shares, variance),
        mean,
        _intervals(mean, mean_variance),
        _compare_shares(predicted, old, rows, reference.rows.sum())[0] < _LEVEL_TO_FOLLOW,
        _is_a_mix(reference, cells, weight, rows, shares),
    )


def _intervals(shares: ByClass, variance: ByClass) -> Intervals:
    reach = Z95 * np.sqrt(variance.clip(0))
    # A small share is nearly normal on the scale of its square root, which raises the upper end.
    high = shares + reach + np.minimum(reach**2 / (4 * shares), reach)
    return np.column_stack([shares - reach, high]).clip(0, 1)


def _extra_rows(classes: int) -> float:
    """The pseudo-count that EM for the prior adds to each class: a half, but at most 15 in all."""
    return min(0.5, 15 / classes)


def _most_likely_shares(likelihood: Scores, weight: ByRow, start: ByClass, rows: float) -> ByClass:
    """Estimate class shares by EM from each row's class likelihoods, with a small pseudo-count."""
    shares, extra, dtype = start, _extra_rows(len(start)) / rows, likelihood.dtype
    for _ in range(_MOST_STEPS):
        density = likelihood @ shares.astype(dtype)
        counts = shares * ((weight / density).astype(dtype) @ likelihood)
        before, shares = shares, (counts + extra) / (counts + extra).sum()
        if (np.abs(shares - before) < 1e-3 * np.sqrt(shares / rows)).all():
            break
    return shares


def _variance(
    likelihood: Scores, weight: ByRow, shares: ByClass, rows: float, labeled: ByClass
) -> Any:
    """The variance of each estimated class share, from sampling both new and labeled rows.

    With g = likelihood / (likelihood @ shares), the estimate solves mean(g) = 1, and the Fisher
    information is I = mean(g g'). A class's density is g_k times the mixture's, so the new rows
    also show how g varies within each class, which is the noise that the labeled rows bring.
    """
    step = 1 + likelihood.size // 20_000_000
    likelihood, weight = likelihood[::step], weight[::step] / weight[::step].sum()
    g = likelihood / (likelihood @ shares)[:, None]
    # The extra rows of `_most_likely_shares` keep it invertible when two classes look alike.
    inverse = np.linalg.inv(
        (weight * g.T) @ g + np.diag(_extra_rows(len(shares)) / rows / shares**2)
    )
    noise = shares**2 / labeled
    from_labeled = inverse @ ((weight * (g @ noise) * g.T) @ g) @ inverse - np.diag(noise)
    center = np.eye(len(shares)) - shares[:, None]  # the shares sum to 1
    parts = (np.diag(center @ part @ center.T) for part in (inverse / rows, from_labeled))
    return sum(np.maximum(part, 0) for part in parts)


def _ties(margins: ByRow) -> float:
    """Measure ties in the margins `margins`: the mean number of rows that have a row's exact value.

    Only the first 5,000 rows are used, and a row counts itself.
    """
    counts = np.unique(margins[:5000], return_counts=True)[1]
    return float(counts @ counts / counts.sum())


def _cells(logits: Scores, offsets: ByClass, edges: np.ndarray) -> Codes:
    """Each row's histogram bin: by its top-two margin, and with few classes its predicted class."""
    size = np.searchsorted(edges * (1 + 1e-5), top_margins(logits, offsets))  # ties stay together
    return size + (len(edges) + 1) * best_class(logits, offsets) * (len(offsets) <= _FEW_CLASSES)


def _is_a_mix(
    reference: Reference, cells: Codes, weight: ByRow, rows: float, shares: ByClass
) -> bool:
    """Test label shift: whether the new scores' histogram is close to a mix of the old classes'."""
    old = reference.histograms
    found = np.bincount(cells, weight, old.shape[1])
    if few := len(shares) <= _FEW_CLASSES:
        shares = _most_likely_shares(old.T + 1e-12, found, shares, rows)
    expected, noise = shares @ old, shares**2 / reference.rows
    middle = (found + expected) / 2
    variance = middle / rows + noise @ (old + middle) / 2
    used = middle > 0
    statistic = np.sum((found - expected)[used] ** 2 / variance[used])
    freedom = max(used.sum() - (len(shares) if few else 1), 1)
    is_close = total_variation(found - expected) < 0.05
    return bool(is_close or chdtrc(freedom, statistic) > _LEVEL_OF_MISFIT)


def _refine(chances: Scores, codes: Codes, weight: ByRow) -> Refinement:
    """Fit a recalibration under which each class's mean probability equals its share of labels.

    `chances` are the calibrated probabilities of labeled rows, and are overwritten.
    """
    classes, share = chances.shape[1], weight / weight.sum()
    found = Refinement(np.zeros(classes))
    if classes <= _FEW_CLASSES:
        rows = np.random.default_rng(0).permutation(len(codes))[:_MOST_ROWS]
        found = _matrix_scaling(chances[rows].astype(float), codes[rows], weight[rows])
    chances, shares = found.likelihood(chances), np.bincount(codes, share, classes)
    factor = np.ones(classes, chances.dtype)
    for _ in range(_BALANCING_STEPS):  # until each class's mean probability is its share
        factor[:] = shares / ((share / (chances @ factor)).astype(chances.dtype) @ chances)
    intercepts = found.intercepts + np.log(factor / shares)
    return found._replace(intercepts=intercepts - intercepts.max())


def _centered_logs(chances: Scores) -> Scores:
    logs = np.log(chances + 1e-6)
    return logs - logs.mean(axis=1, keepdims=True)


def _matrix_scaling(chances: Scores, codes: Codes, weight: ByRow) -> Refinement:
    """Recalibrate by ridge logistic regression on log-probabilities, shrunk toward no change."""
    from scipy.optimize import minimize

    classes, features = chances.shape[1], _centered_logs(chances)
    share, start = weight / weight.sum(), np.log(np.maximum(chances, 1e-15)).T
    mean = share @ features
    # Scores with no skill give nearly constant features, whose noise must not be magnified.
    spread = max(np.sqrt(share @ (features - mean).var(axis=1)), 0.01)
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

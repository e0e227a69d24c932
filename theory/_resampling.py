"""The converged ridge logistic fit of two classes on any rows, which are taken as the population.

Nothing is assumed of the features. Over training sets the weights are nearly normal, N(a, C), and
each row acts on them as a quadratic term of curvature k, whose linear part has the mean r and the
variance s. With x a row and a 1, times its class's sign, and L the penalties:

    K = L + sum_i k_i x_i x_i'      a = K^-1 sum_i r_i x_i
    C = K^-1 (sum_i s_i x_i x_i' - sum_c u_c u_c') K^-1

where u_c allows for stratum c having a fixed number of drawn rows. `_solve_mean_run` finds k, r and
s by expectation propagation, averaged over resampling. `_imagine_runs` then draws training sets,
and gives each its own linear terms. docs/reference/theory.md has the derivation. Without that
second step, 23 of the 324 cases that the limits below were tuned on are over a point off.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit

from theory._checks import SKIPPED, NoPrediction
from theory._confusion import Performance, from_confusion
from theory._numerics import Floats, fit_margins, margin_quadrature
from theory._ridge import UNSOLVED

_FEWEST_ROWS, _FEWEST_CLASS_ROWS = 30, 3
_QUICK_SECONDS, _MOST_SECONDS, _MOST_ENTRIES = 4, 100, 1e8  # on one core
_TOLERANCE, _MOST_ROUNDS = 0.01, 300
# Runs are imagined in batches, until their mean has this standard error or there are too many.
_ERROR, _FEWEST_RUNS, _MOST_RUNS, _ENTRIES_AT_ONCE = 0.0025, 1000, 10_000, 250_000
_DAMPING = 0.6  # the share of its step that a correction takes after two; full ones would oscillate
# Numbers of corrections to try. With each: how far their second half may move the bias or the
# accuracy, and by what share the spread.
# The first limits are the tighter, since a few corrections show only a part of a slow drift.
_ATTEMPTS = ((6, 0.0015, 0.04), (32, 0.004, 0.1))
_MOST_SWING = 0.4  # how far that half may move single runs, as a share of the spread
_NO_SPREAD = 0.001  # is added to a spread, since it may be 0
_LEAST_MARGIN = 1e-3  # in a run with none larger, the error of the corrections decides their signs
_MOST_SAMPLING_ERROR = 0.01


class Population(NamedTuple):
    """The rows from which training sets are drawn, without replacement, and how they are drawn.

    A model is measured on the rows whose unit has no drawn row, with the classes weighted to
    `prior`. All codes are whole numbers from 0.
    """

    X: Any  # dense or sparse
    y: np.ndarray
    prior: Floats
    chances: Floats  # of each row's being drawn; their sum is n
    strata: np.ndarray  # the number of rows drawn from each stratum is fixed, up to rounding
    units: np.ndarray
    groups: np.ndarray  # protected groups
    group_count: int
    is_sample: bool = False  # whether the rows only stand for a distribution


class _MeanRun(NamedTuple):
    """The solution of the equations, by row."""

    rows: np.ndarray  # in coordinates where K = I
    curvatures: Floats  # k
    responses: Floats  # V, by which a row's own residual moves its margin
    means: Floats  # m, of its margin in the runs that lack it
    deviations: Floats  # the root of q, which is that margin's variance


def sample_size(features: int, n: int) -> int:
    """Choose how many rows stand for a distribution: as many as a few seconds allow."""
    return max(int(np.clip(1.5e9 // features**2, 10_000, 25_000)), 10 * n)


def check_cost(rows: int, features: int, *, slow: bool) -> None:
    """Refuse a population that is too large, before anything draws or copies it.

    Unless `slow`, that is one which takes over about two seconds on two cores.
    """
    seconds = rows * (2e-4 + 2e-9 * min(rows, features) ** 2)
    if seconds > _MOST_SECONDS or rows * features > _MOST_ENTRIES:
        raise NoPrediction(
            f"The ridge theory would take minutes or gigabytes for {rows:,} rows of {features:,} "
            "features. Simulate it, or use fewer rows or features."
        )
    if seconds > _QUICK_SECONDS and not slow:
        raise NoPrediction(SKIPPED)


def predict_population(
    population: Population, weights: Floats, lam: float, lam_b: float
) -> Performance:
    """Predict the ridge fit's mean table and its runs, when row i's loss counts `weights[i]` times.

    Raises:
        NoPrediction: if the training sets are too small, or the imagined runs do not settle.
    """
    chances, y = population.chances, population.y
    drawn = np.bincount(y, chances * (weights > 0), 2) + 1e-6
    if drawn.sum() < _FEWEST_ROWS or drawn.min() < _FEWEST_CLASS_ROWS:
        raise NoPrediction(
            f"The ridge prediction on these data needs {_FEWEST_ROWS} training rows, and about "
            f"{_FEWEST_CLASS_ROWS} of each class."
        )
    with np.errstate(all="ignore"):  # what overflows is NaN, and fails the checks
        try:
            solution = _solve_mean_run(population, weights, lam, lam_b)
        except np.linalg.LinAlgError as error:
            raise NoPrediction(UNSOLVED.format(lam)) from error
        runs = _settle_runs(partial(_imagine_runs, population, weights, solution), len(y))
    predicted = from_confusion(runs.mean(axis=0), runs=runs)
    # The sample is itself like a training set, and shifts the answer as one of its size would.
    if population.is_sample and predicted.spread * chances.mean() ** 0.5 > _MOST_SAMPLING_ERROR:
        raise NoPrediction("Runs differ too much for a sample of this distribution to predict.")
    return predicted


def _settle_runs(imagine: Callable[..., Floats], rows: int) -> Floats:
    """Imagine enough runs for their mean, with enough corrections that more would not move it."""
    rng = np.random.default_rng(0)
    count = int(np.clip(_ENTRIES_AT_ONCE // rows, 50, _FEWEST_RUNS))
    for corrections, most_moved, most_spread_moved in _ATTEMPTS:
        batches, wanted = list[Floats](), _FEWEST_RUNS
        while count * len(batches) < wanted:
            batches.append(imagine(count, corrections, rng))
            tables = np.concatenate(batches, axis=1)
            measures = np.array(from_confusion(tables))  # by measure, halfway or last, and run
            halfway, spread = measures[0].std(axis=1) + _NO_SPREAD
            wanted = np.clip((spread / _ERROR) ** 2, _FEWEST_RUNS, _MOST_RUNS)
        moved = np.abs(np.diff(measures.mean(axis=2))).max()
        # Runs that swing for ever can have a steady mean and spread, and both be wrong.
        steady = np.std(measures[0, 1] - measures[0, 0]) <= _MOST_SWING * spread
        if steady and moved <= most_moved and abs(halfway / spread - 1) <= most_spread_moved:
            return tables[1]
    raise NoPrediction(
        "So few rows decide this fit, or are left to measure it on, that runs differ too much for "
        "the theory. Standardized features or a larger lam may help."
    )


def _solve_mean_run(population: Population, weights: Floats, lam: float, lam_b: float) -> _MeanRun:
    """Iterate the equations to a fixed point."""
    chances, count = population.chances, len(weights)
    # A stratum's u_c is the sum of its rows, each times its `betas` and its entry here.
    strata = population.strata == np.unique(population.strata)[:, None]
    strata = strata / np.sqrt(strata @ (chances * (1 - chances)) + 1e-300)[:, None]
    X = population.X.toarray() if sparse.issparse(population.X) else population.X
    # The start is at margins near zero, and with the responses that the penalty alone would give.
    alone = 1 + np.vecdot(X, X, dtype=float) / lam
    terms = _average_terms(alone, 0 * alone, np.ones(count), chances, weights)
    stacked = _stack_rows(X, population.y, terms[0], lam, lam_b)
    for done in range(_MOST_ROUNDS):
        curvatures, linear, noise, betas = terms
        rows = (stacked := _whiten(stacked, curvatures))[:count]
        leverages = np.vecdot(rows, rows).astype(float)
        without = 1 / (1 - curvatures * leverages)  # the factor that takes a row's own term out
        fixed = np.float32(strata * betas) @ rows
        covariance = _sum_squares(rows, noise) - fixed.T @ fixed
        means = (rows @ (np.float32(linear) @ rows) - leverages * linear) * without
        variances = (np.vecdot(rows @ covariance, rows) - leverages**2 * noise) * without**2
        variances = np.maximum(variances, 1e-8 * (means**2 + 1e-8))
        solution = _MeanRun(rows, curvatures, leverages * without, means, np.sqrt(variances))
        change = _average_terms(*solution[2:], chances, weights) - terms
        # Times the leverages, k and r are on one scale for long rows and short ones.
        if (np.abs(change[:2]) @ leverages <= _TOLERANCE * np.abs(terms[:2]) @ leverages).all():
            return solution
        if not np.isfinite(change).all():
            break
        terms += change * (0.8 if done < _MOST_ROUNDS / 2 else 0.4)
    raise np.linalg.LinAlgError


def _stack_rows(
    X: np.ndarray, y: np.ndarray, curvatures: Floats, lam: float, lam_b: float
) -> np.ndarray:
    """Stack the signed rows over the root of L, in coordinates where K = I for these `curvatures`.

    Rows keep their products through K^-1, which are all that the equations use. It is a QR
    factorization, since forming K would lose the small columns beside very large ones. After it,
    single precision is enough.
    """
    if X.shape[1] > len(X):  # the weights lie in the span of the rows
        X = np.transpose(np.linalg.qr(X.T.astype(float), mode="r"))
    signs = np.where(y, 1.0, -1.0)[:, None]
    penalties = np.diag(np.sqrt([lam] * X.shape[1] + [lam_b]))
    stacked = np.block([[signs * X, signs], [penalties]])
    root = np.linalg.qr(_scale_rows(stacked, curvatures), mode="r")
    return linalg.solve_triangular(root, stacked.T, "T", check_finite=False).T.astype(np.float32)


def _whiten(stacked: np.ndarray, curvatures: Floats) -> np.ndarray:
    """Change coordinates so that K = I again. It nearly is, so this loses no precision."""
    root = linalg.cholesky(_sum_squares(stacked, curvatures), check_finite=False)
    return linalg.solve_triangular(root, stacked.T, "T", check_finite=False).T


def _scale_rows(rows: np.ndarray, factors: Floats) -> np.ndarray:
    """Multiply the first rows by the roots of `factors`. Any further ones are the penalty's."""
    roots = np.ones((len(rows), 1), rows.dtype)
    roots[: len(factors), 0] = np.sqrt(factors)
    return roots * rows


def _sum_squares(rows: np.ndarray, factors: Floats) -> np.ndarray:
    scaled = _scale_rows(rows, factors)
    return scaled.T @ scaled


def _average_terms(
    responses: Floats, means: Floats, deviations: Floats, chances: Floats, weights: Floats
) -> Floats:
    """Compute each row's k, r, s and beta, by averaging over its margin and its being drawn."""
    margins, shares = margin_quadrature(means, deviations, weights * responses, coarseness=2)
    residuals = weights[:, None] * expit(-margins)
    hessians = residuals * expit(margins)
    curvature, residual, square = (
        chances * np.vecdot(shares, each)
        for each in (hessians / (1 + hessians * responses[:, None]), residuals, residuals**2)
    )
    gain = 1 / (1 - responses * curvature)
    # By Stein's lemma, the residual's covariance with the margin is minus the curvature times q.
    noise = np.maximum(square - residual**2 - (curvature * deviations) ** 2, 0)
    return gain * [curvature, residual + curvature * means, noise * gain, (1 - chances) * residual]


def _imagine_runs(
    population: Population,
    weights: Floats,
    solution: _MeanRun,
    count: int,
    corrections: int,
    rng: np.random.Generator,
) -> Floats:
    """Compute the tables of `count` runs, halfway through their `corrections` and after them.

    A run draws a training set, and for each row a margin h ~ N(m, q). From those follow its linear
    terms, and so through the mean run's K its weights and new margins. Each repeat of that is a
    correction toward the exact fit, for what normal weights leave out: a rare class's count, say,
    or near copies of a drawn row.
    """
    rows, curvatures, responses, means, deviations = (np.asarray(a, np.float32) for a in solution)
    without, units = 1 + curvatures * responses, population.units
    runs, drawn = _draw_training_sets(population, count, rng)
    margins = means + deviations * rng.standard_normal((count, len(means)), np.float32)
    positive = []
    for done in range(1, corrections + 1):
        linear = curvatures * margins
        fitted = fit_margins(margins[runs, drawn], (weights * responses)[drawn])
        linear[runs, drawn] += (weights * without)[drawn] * expit(-fitted)
        following = linear @ rows @ rows.T * without - responses * linear
        margins += (following - margins) * (1 if done <= 2 else _DAMPING)
        if done in (corrections // 2, corrections):
            positive.append((margins > 0) == population.y)

    left = np.ones((count, units.max() + 1), bool)
    left[runs, units[drawn]] = False
    left, pairs = left[:, units], 2 * population.groups + population.y
    left[np.abs(left * margins).max(axis=1) < _LEAST_MARGIN] = False  # a table of NaN is refused
    members = np.float32(pairs[:, None] == np.arange(2 * population.group_count))
    predictions = np.stack([np.logical_not(positive), positive], axis=2)
    tables = ((left[:, None] & predictions) @ members).mT.astype(float).reshape(2, count, -1, 2, 2)
    return tables * population.prior[:, None] / tables.sum(axis=(2, 4), keepdims=True)


def _draw_training_sets(
    population: Population, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw `count` training sets by systematic sampling; return each drawn row's run and index.

    The rows are laid end to end in a random order, stratum by stratum, each as long as its chance.
    Those that cover a whole number are drawn. The runs' starting points are spread evenly.
    """
    strata = (np.flatnonzero(population.strata == each) for each in np.unique(population.strata))
    order = np.hstack([rng.permuted(np.tile(own, (count, 1)), axis=1) for own in strata])
    starts = (np.arange(count)[:, None] + rng.random()) / count
    ends = (starts + population.chances[order].cumsum(axis=1)).astype(np.int32)
    runs, places = np.nonzero(np.diff(ends, prepend=0))
    return runs, order[runs, places]

"""An offset for each class's score, so that the predicted shares are the wanted ones.

With the choice of class softened by a temperature T, the offsets o minimize the convex
T mean(logsumexp((scores + o) / T)) - shares.o, the dual of an entropic transport problem. Damped
Newton steps solve it, at ever lower T. Some softness stays, since it steadies a rare class.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fwba_jax._inputs.scores import ByClass, Codes, Scores
from fwba_jax._inputs.weights import ByRow
from fwba_jax.metrics._table import total_variation

_ENTRIES_AT_ONCE, _ROWS_TO_START = 1 << 17, 30_000
_COOLING, _MOST_STAGES, _MOST_STEPS = 3, 20, 40


class _Problem(NamedTuple):
    scores: Scores
    weight: ByRow  # sums to 1
    shares: ByClass
    rows: float


def balancing_offsets(scores: Scores, shares: ByClass, weight: ByRow, rows: float) -> ByClass:
    """Offsets under which finite scores predict `shares`. The weights stand for `rows` rows."""
    whole = some = _Problem(scores, weight / weight.sum(), shares, rows)
    if len(scores) > (count := max(_ROWS_TO_START, 20 * len(shares))):
        chosen = np.random.default_rng(0).choice(len(scores), count, p=whole.weight)
        some = _Problem(scores[chosen], np.full(count, 1 / count), shares, count)

    centered = some.scores - some.scores.mean(axis=1, keepdims=True)
    offsets = -some.weight @ centered
    temperature = some.weight @ np.ptp(centered + offsets, axis=1)
    if temperature <= 1e-13 * np.abs(some.scores).max():  # every row is alike
        return offsets + shares
    cold_stages = 0
    for _ in range(_MOST_STAGES):
        offsets = _minimize(some, offsets, temperature)
        enough = typical_lead(some.scores + offsets, some.weight) * some.rows ** (-1 / 3)
        if temperature <= 1.2 * enough:
            # On skewed scores the argmax can still miss the shares, so cool a little further.
            cold_stages += 1
            predicted = np.bincount(best_class(some.scores, offsets), some.weight, len(shares))
            miss = total_variation(predicted - shares)
            if cold_stages > 3 or miss < 0.2 * np.sqrt(len(shares) / some.rows):
                break
        temperature = max(temperature / _COOLING, 0 if cold_stages else enough)
    return offsets if some is whole else _minimize(whole, offsets, temperature / 2)


def best_class(scores: Scores, offsets: ByClass) -> Codes:
    """Each row's argmax of scores plus offsets."""
    return np.concatenate([(scores[rows] + offsets).argmax(axis=1) for rows in row_blocks(scores)])


def row_blocks(scores: Scores) -> list[slice]:
    """Slices of rows that fit the processor's cache, so that no step copies the whole matrix."""
    size = max(1024, _ENTRIES_AT_ONCE // scores.shape[1])
    return [slice(first, first + size) for first in range(0, len(scores), size)]


def typical_lead(scores: Scores, weight: ByRow) -> float:
    """The median distance from a row's best score to its second, or the mean if that is zero."""
    second, best = np.partition(scores, -2, axis=1)[:, -2:].T
    median = np.quantile(best - second, 0.5 + 1e-9, weights=weight, method="inverted_cdf")
    return float(median or np.average(best - second, weights=weight))


def _minimize(problem: _Problem, offsets: ByClass, temperature: float) -> ByClass:
    tolerance = 0.02 * np.sqrt(problem.shares / problem.rows)  # 2% of a share's standard error
    value, excess, curvature = _dual(problem, offsets, temperature)
    damping = 0.01
    for _ in range(_MOST_STEPS):
        if (np.abs(excess) < tolerance).all():
            break
        damped = curvature + damping * np.diag(2 * problem.shares + excess)
        trial = offsets - temperature * np.linalg.solve(damped, excess)
        found = _dual(problem, trial, temperature)
        if found[0] <= value:
            offsets, (value, excess, curvature), damping = trial, found, max(damping / 6, 1e-9)
        else:
            damping *= 8
    return offsets


def _dual(
    problem: _Problem, offsets: ByClass, temperature: float
) -> tuple[float, ByClass, Float[np.ndarray, "classes classes"]]:
    """The objective, its gradient, and its Hessian times the temperature."""
    value, predicted, together = -problem.shares @ offsets, 0 * offsets, np.zeros(2 * offsets.shape)
    for rows in row_blocks(problem.scores):
        z, weight = problem.scores[rows] + offsets, problem.weight[rows]
        best = z.max(axis=1, keepdims=True)
        z -= best
        z /= temperature
        np.exp(np.maximum(z, -50, out=z), out=z)  # numbers near underflow are slow
        total = z.sum(axis=1)
        value += weight @ (best[:, 0] + temperature * np.log(total))
        z *= (np.sqrt(weight) / total)[:, None]
        predicted += np.sqrt(weight) @ z
        together += z.T @ z
    return value, predicted - problem.shares, np.diag(predicted) - together

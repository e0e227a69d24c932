"""An offset for each class's score, so that the predicted shares are the wanted ones.

With the choice of class softened by a temperature T, the offsets o minimize the convex

    T mean(logsumexp((scores + o) / T)) - shares . o,

the dual of an entropic transport problem. Damped Newton steps solve it, at ever lower T. Some
softness stays, since it steadies a rare class. With many classes the Hessian would cost
rows x classes^2. But few classes are likely in any one row, so it is built from those alone, as a
sparse matrix.

Two classes with labels need only the threshold at which false positives and negatives balance.
"""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import sparse
from scipy.special import log_ndtr

from fwba_jax._inputs.checks import Mistake, check_share, listing
from fwba_jax._inputs.labels import ByRow, Codes, effective_rows, rows_stood_for
from fwba_jax._inputs.scores import ByClass, Scores
from fwba_jax.metrics._table import total_variation

log = logging.getLogger(__name__)

MANY_CLASSES, _MOST_CLASSES = 100, 5000
SHARES_ROUNDING = 0.0101  # how far shares may sum from 1, as three times 0.33 does
SLOW_SCORES = 2_000_000  # entries, from which a fit logs its progress
_DOMINANT = 0.8
_LIKELY = 0.02  # the least probability that enters the sparse Hessian
_ENTRIES_AT_ONCE, _ROWS_TO_START = 1 << 17, 30_000
_COOLING, _MOST_STAGES, _MOST_STEPS, _MOST_THRESHOLD_STEPS = 3, 20, 40, 60


def matching_offsets(
    logits: Scores,
    codes: Codes | None,
    shares: ByClass,
    weight: ByRow,
    rows: float,
    start: ByClass | None = None,
) -> ByClass:
    """Fit class offsets, the first of them 0, so that finite logits predict the class `shares`.

    `codes` are the true classes, if known, and `rows` is the sample size that the weights stand
    for. `start`, offsets that are nearly right, skips the high temperatures.
    """
    if len(shares) > _MOST_CLASSES:
        raise Mistake(f"There are {len(shares):,} classes; the limit is {_MOST_CLASSES:,}.")
    if codes is not None and len(shares) == 2:
        threshold = balancing_threshold(logits[:, 1] - logits[:, 0], codes == 1, weight, _rows=rows)
        if not np.isnan(threshold):
            return np.array([0, -threshold])
    offsets = _anneal(_Transport(logits, weight / weight.sum(), shares, rows), start)
    return offsets - offsets[0]


def too_few_rows(rows: int, classes: int) -> str:
    """A message, if there are too few unlabeled rows to force a class prior on them; else ""."""
    if rows >= (least := max(20, 3 * classes)):
        return ""
    return (
        f"The predicted shares cannot be forced on too few rows: there are {rows:,}, and "
        f"{classes:,} classes need at least {least:,}. A small sample can differ from the prior "
        "by chance, so matching it would overrule scores that are right. Fit to more rows, and "
        "apply those offsets."
    )


def shares_of(codes: Codes, weight: ByRow, classes: int) -> ByClass:
    return np.bincount(codes, weight, classes) / weight.sum()


def shortfall(predicted: ByClass, shares: ByClass, weight: ByRow, of: str = "") -> tuple[str, ...]:
    """A warning, if the predicted class shares miss the target `shares` by more than chance."""
    miss = total_variation(predicted - shares)
    if miss <= 0.01 + 0.5 * np.sqrt(len(shares) / effective_rows(weight)):
        return ()
    return (
        f"The predicted shares{of} are still {100 * miss:.1f} points from the prior, in total "
        "variation. Offsets cannot separate rows whose scores are tied, or lift a probability of "
        "zero.",
    )


def weighted_to(shares: ByClass, codes: Codes, weight: ByRow) -> tuple[ByRow, ByClass]:
    """Reweight rows so that their labels have the class `shares`, as far as they have the classes.

    Returns the weights, and the shares that they give.
    """
    found = shares_of(codes, weight, len(shares))
    shares = shares * (found > 0) / shares[found > 0].sum()
    return weight * shares[codes] / found[codes], shares


def class_shares(prior: Any, classes: Sequence[Any], name: str) -> ByClass:
    """Parse a prior ("uniform", a list, a mapping or class 1's share) into a share per class."""
    if isinstance(prior, str) and prior.strip().lower() == "uniform":
        return np.full(len(classes), 1 / len(classes))
    if isinstance(prior, Mapping | pd.Series):
        if set(prior.keys()) != set(classes):
            raise Mistake(
                f"{name} must have a share for each of {listing(classes)}; it has "
                f"{listing(prior.keys())}. In a command, put spaces between them, and no commas."
            )
        prior = [prior[label] for label in classes]
    check_share(name, prior)
    shares = np.asarray(prior, float)
    if shares.size == 1 and len(classes) == 2:
        return np.array([1 - shares.item(), shares.item()])
    if shares.shape != (len(classes),):
        raise Mistake(
            f"{name} must be 'uniform', or a share for each of the {len(classes):,} classes; "
            f"got {shares.size:,}."
        )
    if abs(shares.sum() - 1) > SHARES_ROUNDING:
        raise Mistake(f"The shares in {name} must add up to 1; they add up to {shares.sum():.4g}.")
    return shares / shares.sum()


def best_class(scores: Scores, offsets: ByClass) -> Codes:
    """Each row's argmax of scores plus offsets."""
    return np.concatenate([(scores[rows] + offsets).argmax(axis=1) for rows in row_blocks(scores)])


def row_blocks(scores: Scores) -> list[slice]:
    """Slices of rows that fit the processor's cache, so that no step copies the whole matrix."""
    size = max(64, _ENTRIES_AT_ONCE // scores.shape[1])
    return [slice(first, first + size) for first in range(0, len(scores), size)]


def top_margins(scores: Scores, offsets: ByClass | float = 0) -> ByRow:
    """Each row's margin: its best score less its second best, after adding the offsets."""
    shift = np.asarray(offsets, scores.dtype if scores.shape[1] > MANY_CLASSES else float)

    def of_block(block: Scores) -> ByRow:
        top = np.arange(len(block)), block.argmax(axis=1)
        best, block[top] = block[top], -np.inf
        return best - block[top[0], block.argmax(axis=1)]

    return np.concatenate([of_block(scores[rows] + shift) for rows in row_blocks(scores)])


def typical_margin(scores: Scores, weight: ByRow, offsets: ByClass | float = 0) -> float:
    """The median margin between a row's two best scores, or the mean if the median is zero.

    It serves as the natural unit of the scores.
    """
    margin = top_margins(scores, offsets)
    median = np.quantile(margin, 0.5 + 1e-9, weights=weight, method="inverted_cdf")
    return float(median or np.average(margin, weights=weight))


def balancing_threshold(
    scores: Float[np.ndarray, "*runs n"],
    y: Bool[np.ndarray, "*runs n"],
    scored: np.ndarray | bool = True,
    *,
    _rows: float | None = None,
) -> Float[np.ndarray, "*runs"]:
    """The threshold at which false positives and false negatives balance; NaN if there is none.

    Each score is blurred by a narrow Gaussian. That lowers the threshold's variance, and puts it
    in the middle of any gap between the classes. The blur may move the rate of class 1 by no more
    than half the root of the number of errors, in rows, which is less than chance does.

    `scored` marks the rows that count, or gives their weights.
    """
    scores, y, weight = np.broadcast_arrays(scores, np.asarray(y, bool), np.asarray(scored, float))
    order = np.argsort(scores, axis=-1)
    scores, y, weight = (np.take_along_axis(part, order, -1) for part in (scores, y, weight))
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        rows = np.asarray(_rows or rows_stood_for(weight))[..., None]
        return _threshold_of_sorted(scores.astype(float), y, weight / _total(weight), rows)[..., 0]


def _total(values: np.ndarray) -> np.ndarray:
    return values.sum(axis=-1, keepdims=True)


def _threshold_of_sorted(
    scores: np.ndarray, y: np.ndarray, share: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    below, zeros = share.cumsum(axis=-1), _total(share * ~y)

    def window(slack: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """The range of thresholds that predict class 1 at its true share, to within `slack`."""
        levels = np.clip([zeros - slack - 1e-10, zeros + slack + 1e-10], 1e-11, 1 - 1e-11)
        places = np.minimum(_total(below < levels), scores.shape[-1] - 1)
        low, high = np.take_along_axis(scores[None], places, -1)
        return low, high

    threshold = sum(window(0)) / 2
    spread = np.sqrt(_total(share * (scores - _total(share * scores)) ** 2))
    defined = (spread > 1e-14 * np.abs(threshold)) & (zeros > 0) & (_total(share * y) > 0)
    # Extreme scores, as naive Bayes gives, inflate the spread; the nearer quartile is robust.
    nearby = 2 * np.abs(np.array(window(0.25)) - threshold).min(axis=0)
    blur = np.where((nearby > 0) & (nearby < spread), nearby, spread) * rows ** (-1 / 3)
    errors = rows * _total(share * ((scores > threshold) != y))
    low, high = window(np.sqrt(errors) / (2 * rows))
    low, high = low - 1e-6 * blur, high + 1e-6 * blur  # so that it can take a side of tied scores

    under, over = np.full_like(low, -np.inf), np.full_like(high, np.inf)
    moving = defined
    for _ in range(_MOST_THRESHOLD_STEPS):  # Newton's method, or bisection outside the bracket
        excess, slope = _log_ratio_of_errors((threshold - scores) / blur, y, share)
        under, over = np.where(excess < 0, threshold, under), np.where(excess > 0, threshold, over)
        guess = np.clip(threshold - blur * excess / slope, low, high)
        moving = moving & (np.abs(guess - threshold) > 1e-9 * blur)
        if not moving.any():
            break
        guess = np.where((under < guess) & (guess < over), guess, (under + over) / 2)
        threshold = np.where(moving, guess, threshold)
    return np.where(defined, threshold, np.nan)


def _log_ratio_of_errors(
    z: np.ndarray, y: np.ndarray, share: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute log(false negatives / false positives) for Gaussian-blurred scores, and its slope.

    `z` is (threshold - score) / blur. The sums are taken in logs, so that neither underflows.
    """
    log_share = np.log(share)
    error, density = log_ndtr(np.where(y, z, -z)) + log_share, log_share - z**2 / 2
    logs, slopes = [], []
    for own in (y, ~y):
        most = np.where(own, error, -np.inf).max(axis=-1, keepdims=True)
        total = _total(np.exp(np.where(own, error - most, -np.inf)))
        logs.append(most + np.log(total))
        slopes.append(_total(np.exp(np.where(own, density - most, -np.inf))) / total)
    return logs[0] - logs[1], (slopes[0] + slopes[1]) / np.sqrt(2 * np.pi)


class _Transport(NamedTuple):
    """The problem of sending rows of these weights to classes with these shares."""

    scores: Scores
    weight: ByRow  # sums to 1
    shares: ByClass
    rows: float


def _anneal(whole: _Transport, start: ByClass | None) -> ByClass:
    """Minimize the dual at ever lower temperatures; on a sample first, if the rows are many."""
    scores, _, shares, _ = some = whole
    if start is None and len(scores) > (count := max(_ROWS_TO_START, 20 * len(shares))):
        chosen = np.random.default_rng(0).choice(len(scores), count, p=whole.weight)
        some = _Transport(scores[chosen], np.full(count, 1 / count), shares, count)

    def coldest(offsets: ByClass) -> float:
        # With many classes it is the rows of each that are few, so more softness stays.
        count = some.rows * (10 / len(shares) if len(shares) > MANY_CLASSES else 1)
        return typical_margin(some.scores, some.weight, offsets) * count ** (-1 / 3)

    offsets, temperature = _hot_start(some) if start is None else (start, coldest(start))
    if temperature <= 1e-13 * max(some.scores.max(), -some.scores.min()):  # every row is alike
        return offsets + shares
    cold_stages = 0
    for stage in range(_MOST_STAGES):
        if scores.size > SLOW_SCORES:
            log.info("Matching the shares of %d classes, stage %d", len(shares), stage + 1)
        offsets = _minimize(some, offsets, temperature)
        if temperature <= 1.2 * (enough := coldest(offsets)):
            # On skewed scores the argmax can still miss the shares, so cool a little further.
            cold_stages += 1
            predicted = shares_of(best_class(some.scores, offsets), some.weight, len(shares))
            if cold_stages > 3 or _is_matched(predicted, shares, some.rows):
                break
        temperature = max(temperature / _COOLING, 0 if cold_stages else enough)
    return offsets if some is whole else _minimize(whole, offsets, temperature / 2)


def _is_matched(predicted: ByClass, shares: ByClass, rows: float) -> bool:
    """Whether the `predicted` shares miss the wanted ones by much less than chance would."""
    miss = predicted - shares
    # Where one class has most rows, softness takes from all the others, and it is their size that
    # the miss must be measured against.
    largest = shares.argmax()
    allowed = max(0.3 * np.sqrt((1 - shares[largest]) / rows), 1 / rows)
    if shares[largest] > _DOMINANT and abs(miss[largest]) > allowed:
        return False
    return total_variation(miss) < 0.2 * np.sqrt(len(shares) / rows)


def _hot_start(problem: _Transport) -> tuple[ByClass, float]:
    """Start the annealing: offsets that equalize the classes' mean scores, and a high temperature.

    The temperature is the mean spread of a row's scores.
    """
    scores, weight, blocks = problem.scores, problem.weight, row_blocks(problem.scores)
    means = np.sum([weight[rows] @ scores[rows] for rows in blocks], axis=0)
    offsets = means.mean() - means
    spread = sum(weight[rows] @ np.ptp(scores[rows] + offsets, axis=1) for rows in blocks)
    return offsets, spread / (6 if len(offsets) > MANY_CLASSES else 1)  # about a deviation


def _minimize(problem: _Transport, offsets: ByClass, temperature: float) -> ByClass:
    """Improve the class offsets by damped Newton steps, at one softmax temperature.

    It stops when each predicted share misses its target by a small part of its standard error.
    """
    many = len(offsets) > MANY_CLASSES
    error = np.sqrt(problem.shares / problem.rows)
    value, predicted, overlap = _dual(problem, offsets, temperature)
    damping, least = 0.01, 1e-5 if many else 1e-9  # float32 sums need more
    for _ in range(_MOST_STEPS):
        miss = np.abs(gradient := predicted - problem.shares) / error
        if miss.max() < 0.02 or (many and np.mean(miss**2) < 0.15**2):
            break
        diagonal = predicted + damping * (predicted + problem.shares)
        if many:
            step = _solve_sparse(sparse.diags_array(diagonal) - overlap, gradient)
        else:
            step = np.linalg.solve(np.diag(diagonal) - overlap, gradient)
        found = _dual(problem, trial := offsets - temperature * step, temperature)
        if found[0] <= value:
            offsets, (value, predicted, overlap), damping = trial, found, max(damping / 6, least)
        else:
            damping *= 8
    return offsets


def _solve_sparse(matrix: Any, vector: ByClass) -> ByClass:
    from scipy.sparse.linalg import cg

    return cg(matrix, vector, rtol=1e-3, M=sparse.diags_array(1 / matrix.diagonal()))[0]


def _dual(problem: _Transport, offsets: ByClass, temperature: float) -> tuple[float, ByClass, Any]:
    """Evaluate the offsets' convex objective, and the row means of p and p p' that Newton needs.

    p is softmax((scores + offsets) / T). The gradient is mean(p) - shares, and the Hessian is
    (diag(mean(p)) - mean(p p')) / T.
    """
    many = len(offsets) > MANY_CLASSES
    value, predicted = -problem.shares @ offsets, np.zeros(len(offsets))
    parts: list[Any] = []
    offsets = offsets.astype(problem.scores.dtype) if many else offsets
    for rows in row_blocks(problem.scores):
        z, weight = problem.scores[rows] + offsets, problem.weight[rows]
        best = z.max(axis=1, keepdims=True)
        z -= best
        z = z.astype(np.float32 if many else float, copy=False)
        z /= float(temperature)
        np.exp(np.maximum(z, -50, out=z), out=z)  # numbers near underflow are slow
        total = (z @ np.ones(len(offsets), z.dtype)).astype(float)
        value += weight @ (best[:, 0] + temperature * np.log(total))
        predicted += (weight / total).astype(z.dtype) @ z
        scale = np.sqrt(weight) / total
        if many:
            likely = np.flatnonzero(z > (_LIKELY * total).astype(z.dtype)[:, None])
            row, column = np.divmod(likely, len(offsets))
            parts.append((z.ravel()[likely] * scale[row], row + rows.start, column))
        else:
            z *= scale[:, None]
            parts.append(z.T @ z)
    if not many:
        return value, predicted, sum(parts)
    entries, *places = map(np.concatenate, zip(*parts, strict=True))
    chances = sparse.csr_array((entries, places), problem.scores.shape)
    return value, predicted, chances.T @ chances

"""Decide what a user's scores are. Guess only where the numbers leave no doubt; else refuse."""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import Caution, Mistake, look_up, typed_flag
from fwba_jax._inputs.labels import Codes
from fwba_jax._inputs.scores import Columns, Kind

_ASK = (
    "Say what they are with --kind (kind= in Python): probabilities, logits, log-probabilities, "
    "or losses, where lower is better."
)
PERCENTAGES = "The scores were read as percentages."
_ROUNDING = 1e-3  # how far a printed probability may lie outside 0 to 1
_SUM_ROUNDING = 0.05  # and how far a row of them may sum from 1
_FEW = 0.05  # the share of rows that may be placeholders among probabilities
_EVIDENCE = 10  # the rows that it takes to make a pattern
_ROWS_TO_RANK, _CLASSES_TO_RANK = 4000, 30


class Reading(NamedTuple):
    """A model's checked scores, their kind, and notes of assumptions."""

    values: Columns
    kind: Kind
    notes: list[str]


def read_scores(
    values: Columns,
    kind: Kind | None = None,
    *,
    truth: Codes | None = None,
    predicted: Codes | None = None,
    multilabel: bool = False,
    classes: Sequence[Any] = (0, 1),
    top_label: bool = False,
    strict: bool = False,
) -> Reading:
    """Check that scores are of `kind` (probabilities, logits, ...), or guess their kind.

    Rounding errors are mended, and the blanks of top-k output are filled. A row that lacks scores
    keeps its NaN.

    Args:
        truth, predicted: Indexes into `classes`, with -1 for a missing label. One column scores the
            last of two classes. With `multilabel` each column stands alone, and these are matrices
            of 0 and 1.
        top_label: The one column is known to be the confidence in the `predicted` class. It is
            spread into a column for each class, as is one that is found to be so.
        strict: Refuse scores that do worse than chance, even if their kind is given.
    """
    if np.isnan(values).all():
        raise Mistake("No row has all of its scores.")
    alone, notes = multilabel or values.shape[1] == 1, list[str]()
    kind = "probabilities" if top_label else kind
    guessed = kind is None
    if kind is None:
        kind = _guess_kind(values, alone, predicted if alone or truth is None else truth, notes)
    kind = look_up("kind of scores", kind, {each: each for each in get_args(Kind)})
    values = _within_range(values, kind, alone, notes)
    if alone and not multilabel and kind == "probabilities":
        top_label = top_label or _is_confidence(values, predicted, guessed, notes)
    if top_label and predicted is not None:
        values, alone = _spread_confidence(values, predicted, len(classes)), False
        notes.append("The scores were read as the confidence in the predicted label.")
    if not alone:
        values = _fill_blanks(values, kind, notes)
    if worse := worse_than_chance(values, kind, truth, multilabel):
        worse += " Lower may be better, or the columns may be for other classes; see --classes."
        if alone and not multilabel:
            worse += (
                f" This one was taken to score {classes[1]!r}. If it scores {classes[0]!r}, name "
                f"it p_{classes[0]}, or pass {typed_flag('positive', classes[0])} (in Python, "
                f"classes={list(classes)[::-1]})."
            )
    if doubt := worse or _disagreement(values, kind, predicted, multilabel):
        if guessed or (worse and strict):
            raise Mistake(f"{doubt} {_ASK}")
        notes.append(Caution(doubt))
    return Reading(values, kind, notes)


def check_are_logits(values: Columns) -> None:
    """Refuse scores that were passed as logits, and are plainly something else."""
    rows = values[:_ROWS_TO_RANK]
    if resemble_probabilities(values):
        raise Mistake(
            "These are probabilities, and offsets are added to logits. Take their log; or pass "
            "kind='probabilities', and add the offsets to their log; or use Correction.fit. If "
            "they are logits after all, pass kind='logits'."
        )
    if len(rows) >= _EVIDENCE and rows.min() >= 0 and not _miss_sum(np.exp(-rows), 1).any():
        raise Mistake(f"These are losses, where lower is better, and not logits. {_ASK}")


def resemble_probabilities(values: Columns) -> bool:
    """Whether scores that are said to be logits look too much like probabilities to be so."""
    rows = values[:_ROWS_TO_RANK]
    rows = rows[~np.isnan(rows).any(axis=1)]
    if len(rows) < 5 or _outside(rows, 0, 1).any() or rows.max() < 0.1:
        return False
    return len(rows) >= 50 or (rows.shape[1] > 1 and not _miss_sum(rows, 1).any())


def worse_than_chance(
    values: Columns, kind: Kind, truth: Codes | None, multilabel: bool = False
) -> str:
    """A sentence, if the scores clearly rank the true classes worse than chance does; else ""."""
    area, error = roc_area(values, kind, truth, multilabel)
    sentence = f"Read as {kind}, the scores do worse than chance (ROC area {area:.2f})."
    return sentence if area < 0.5 - max(3 * error, 0.05) else ""


def _disagreement(values: Columns, kind: Kind, predicted: Codes | None, multilabel: bool) -> str:
    """A sentence, if the scores clearly contradict the predictions; else ""."""
    area, error = roc_area(values, kind, predicted, multilabel)
    sentence = (
        f"Read as {kind}, the scores disagree with the predictions beside them (ROC area "
        f"{area:.2f}, where a model's own scores have about 1)."
    )
    return sentence if area < 0.8 - 2 * error else ""


def roc_area(
    values: Columns, kind: Kind, labels: Codes | None, multilabel: bool = False
) -> tuple[float, float]:
    """The classes' mean one-against-the-rest ROC area, and its standard error under chance.

    It ignores offsets between the classes, so a biased model is not mistaken for a useless one.
    """
    if labels is None:
        return 0.5, np.inf
    step = 1 + len(values) // _ROWS_TO_RANK
    # A fixed stride could meet only one class, if the rows take turns.
    rows = np.random.default_rng(0).permutation(len(values))[::step]
    own, labels = values[rows], labels[rows]
    own = np.log(np.maximum(own, 1e-300, dtype=float)) if kind == "probabilities" else own
    own = (-own if kind == "losses" else own).clip(-1e30, 1e30)
    if not multilabel and own.shape[1] > 1:
        counts = np.bincount(labels[labels >= 0], minlength=own.shape[1])[: own.shape[1]]
        common = np.argsort(-counts, stable=True)[:_CLASSES_TO_RANK]
        second, best = np.partition(own, -2, axis=1)[:, -2:].T[..., None]
        own = own[:, common] - np.where(own[:, common] == best, second, best)  # over the best other
        labels = np.where(labels[:, None] < 0, -1, labels[:, None] == common)
    labels = labels.reshape(own.shape)
    known = (labels >= 0) & ~np.isnan(own)
    ranks = pd.DataFrame(np.where(known, own, np.nan)).rank().to_numpy()
    ones, total = (known & (labels == 1)).sum(axis=0), known.sum(axis=0)
    pairs = ones * (total - ones)
    if not pairs.any():
        return 0.5, np.inf
    wins = np.nansum(ranks * (labels == 1), axis=0) - ones * (ones + 1) / 2
    precision = 12 * pairs / (total + 1)
    area = np.average(wins / np.maximum(pairs, 1), weights=precision)
    # The classes' areas share their rows; with two classes they are the same number.
    return float(area), float(np.sqrt(min(2, own.shape[1]) / precision.sum()))


def _guess_kind(values: Columns, alone: bool, labels: Codes | None, notes: list[str]) -> Kind:
    """Guess what scores are, or raise. If `alone`, each column is one class against the rest.

    Scores between 0 and 1 are probabilities, and those of both signs are logits. Those of one sign
    need more evidence: their rows' sums, or `labels` (which for columns alone are predicted ones).
    """
    low, high = np.nanmin(values), np.nanmax(values)
    if -10 * _ROUNDING < low < 0 < high < 10 * _ROUNDING:  # too small to allow for rounding
        return "logits"
    if not _outside(values, 0, 1).any():
        if not alone:
            _check_sums(values, labels, notes)
        return "probabilities"
    if high > _ROUNDING:
        _refuse_placeholders(values)
    if not alone and _are_percentages(values):
        return "probabilities"
    if (negative := low < -_ROUNDING) and high > _ROUNDING:
        return "logits"
    if negative and not alone:
        totals = np.nansum(np.exp(values[:_ROWS_TO_RANK]), axis=1)
        return "log-probabilities" if totals.max() <= 1 + _SUM_ROUNDING else "logits"
    if not alone:
        area, error = roc_area(values, "logits", labels)
        if area > 0.5 + 2 * error:
            return "logits"
    elif labels is not None and (cut := _threshold_between(values, labels)):
        # The predictions show where one half lies, which tells logs and percentages from the rest.
        if high <= 100 and cut[0] - 0.01 <= (-np.log(2) if negative else 50) <= cut[1] + 0.01:
            return "log-probabilities" if negative else "probabilities"
        return "logits"
    raise Mistake(
        f"The scores run from {low:.4g} to {high:.4g}. They are not probabilities, and all have "
        f"one sign, so they may be losses, logarithms or distances, and not logits. {_ASK} Or "
        "give the predicted labels too."
    )


def _check_sums(values: Columns, labels: Codes | None, notes: list[str]) -> None:
    """Note if rows of class probabilities do not sum to 1; with no `labels`, refuse many such."""
    if not (stray := _miss_sum(values, 1)).any():
        return
    totals = values[stray].sum(axis=1)
    sums = f"{len(totals):,} rows sum to between {totals.min():.2f} and {totals.max():.2f}"
    if labels is None and not _are_few(stray):
        raise Mistake(
            f"{sums}, not to 1. If a row can have several labels, name their columns with "
            "--targets (a matrix y in Python). If it has one class, --kind probabilities (kind= "
            "in Python) divides each row by its sum."
        )
    notes.append(Caution(f"{sums}; each was divided by its sum. See also --targets."))


def _are_percentages(values: Columns) -> bool:
    """Whether each row of class scores shares out 100. Raises if all but a few rows do."""
    totals = np.nansum(values[:_ROWS_TO_RANK], axis=1)
    # The top few of a row's percentages hold most of its 100; a few positive logits do not.
    if not totals.any() or not 50 <= np.median(totals[totals != 0]) <= 105:
        return False
    stray = _outside(values, 0, 100) | _miss_sum(values, 100)
    if stray.any() and _are_few(stray):
        _refuse_row(values, stray)
    return not stray.any()


def _outside(values: Columns, low: float, high: float) -> np.ndarray:
    """The rows that have a score outside this range, by more than rounding."""
    least, most = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    return (least < low - _ROUNDING) | (most > high + _ROUNDING)


def _miss_sum(values: Columns, whole: float) -> np.ndarray:
    """The rows that do not sum to `whole`. Those with blanks, or of zeros, say nothing."""
    return (np.abs(values.sum(axis=1) / whole - 1) > _SUM_ROUNDING) & values.any(axis=1)


def _are_few(stray: np.ndarray) -> bool:
    return bool((~stray).sum() >= _EVIDENCE and stray.sum() <= max(1, _FEW * len(stray)))


def _refuse_placeholders(values: Columns) -> None:
    """Raise if the scores look like probabilities with placeholders, such as -1, in some rows.

    That is so if those rows are few, or all hold the same out-of-range value.
    """
    if (~(stray := _outside(values, 0, 1))).sum() >= _EVIDENCE:
        odd = values[(values < -_ROUNDING) | (values > 1 + _ROUNDING)]
        repeated = odd.min() == odd.max() and len(np.unique(values[~stray])) > 2
        if repeated or _are_few(stray):
            _refuse_row(values, stray)


def _refuse_row(values: Columns, stray: np.ndarray, kind: str = "probabilities") -> None:
    row, others = stray.argmax(), stray.sum() - 1
    shown = ", ".join(f"{value:g}" for value in values[row, :6])
    raise Mistake(
        f"The scores are taken for {kind}, but data row {row + 1:,} holds {shown}"
        + (f", and {others:,} more rows do not fit either" if others else "")
        + ". If that is a placeholder or a total, leave it blank or remove the row. "
        + f"Otherwise they are of another kind. {_ASK}"
    )


def _within_range(values: Columns, kind: Kind, alone: bool, notes: list[str]) -> Columns:
    """Raise for scores outside the range of `kind`; rescale percentages, clip rounding errors."""
    if kind == "logits" or (kind == "losses" and not alone):
        return values
    low, high = {"probabilities": (0, 1), "losses": (0, np.inf)}.get(kind, (-np.inf, 0))
    if kind == "probabilities" and not _outside(values, 0, 100).any():
        over = _outside(values, 0, 1)
        percent = np.nanmax(values) > 10 if alone else not _miss_sum(values, 100).any()
        if over.any() and percent and not _are_few(over):
            values = values / 100
            notes.append(PERCENTAGES)
    if (stray := _outside(values, low, high)).any():
        _refuse_row(values, stray, kind)
    inside = np.nanmin(values) >= low and np.nanmax(values) <= high
    return values if inside else values.clip(low, high)


def _fill_blanks(values: Columns, kind: Kind, notes: list[str]) -> Columns:
    """Where a model listed only its top few classes, give the others a lower score."""
    blank = np.isnan(values)
    partial = np.flatnonzero(blank.any(axis=1) & ~blank.all(axis=1))
    usual = len(partial) >= max(2 * _EVIDENCE, len(values) / 2)
    if not len(partial) or (kind in ("logits", "losses") and not usual):
        return values
    rows, blank = values[partial], blank[partial]
    if kind in ("logits", "losses"):
        fill = np.nanmin(rows, axis=1) - 1 if kind == "logits" else np.nanmax(rows, axis=1) + 1
    else:
        chances = rows if kind == "probabilities" else np.exp(rows, dtype=float)
        least = np.nanmin(chances, axis=1)
        rest = np.maximum((1 - np.nansum(chances, axis=1)) / blank.sum(axis=1), least / 1000)
        # A blank probability that must have been large is a missing value.
        small = np.mean(rest <= least + _ROUNDING) > 0.9 and len(partial) >= len(values) / 10
        if kind == "probabilities" and not (usual or small):
            return values
        fill = np.where(rest <= least, rest, least / 2)
        fill = fill if kind == "probabilities" else np.log(np.maximum(fill, 1e-300))
    values = values.copy()
    values[partial] = np.where(blank, fill[:, None], rows)
    notes.append(
        f"{len(partial):,} rows have scores for only some classes. A blank was read as less "
        "likely than those, as in a model's top few answers."
    )
    return values


def _is_confidence(
    values: Columns, predicted: Codes | None, guessed: bool, notes: list[str]
) -> bool:
    """Whether one column of probabilities is the confidence in the predicted one of two classes.

    It may be if it is never under a half. Without the predictions, that is a doubt to raise.
    """
    if np.nanmin(values) < 0.5 - _ROUNDING:
        return False
    if predicted is not None:
        cut = _threshold_between(values, predicted)
        is_threshold = cut and cut[0] < cut[1] and len(values) >= _EVIDENCE
        return not is_threshold and 0 in predicted
    doubt = (
        "The scores are never under 0.5, so they may be the confidence in the predicted "
        "label, and not one class's probability. If so, give that label with --predictions."
    )
    if np.isfinite(values).sum() >= _EVIDENCE:
        if guessed:
            raise Mistake(f"{doubt} If not, say --kind probabilities (kind= in Python).")
        notes.append(Caution(doubt))
    return False


def _spread_confidence(confidence: Columns, predicted: Codes, count: int) -> Columns:
    """Give each of `count` classes a column, from the probability of each row's predicted class.

    Of more than two classes, the others' probabilities are unknown, and left as NaN.
    """
    if (confidence < 1 / count - 0.01).any():
        raise Mistake(
            f"The scores need a column for each of the {count:,} classes, or one with the "
            f"probability of the predicted class, which is between 1/{count} and 1."
        )
    rest = np.where((count == 2) & (predicted[:, None] >= 0), 1 - confidence, np.nan)
    return np.where(predicted[:, None] == np.arange(count), confidence, rest)


def _threshold_between(values: Columns, predicted: Codes) -> tuple[float, float] | None:
    """The highest score predicted 0 and the lowest predicted 1, if a threshold separates them."""
    known = ~np.isnan(values)
    zeros, ones = (values[known & (predicted.reshape(values.shape) == code)] for code in (0, 1))
    if not len(zeros) or not len(ones) or zeros.max() > ones.min():
        return None
    return zeros.max(), ones.min()

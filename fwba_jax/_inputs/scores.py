"""A model's scores as a matrix, and then as a logit for each class.

Scores may also come packed, as one value for each row: a list of numbers, labels with their scores
as a Hugging Face pipeline gives them, or the text of either.
"""

import ast
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

from fwba_jax._inputs.checks import Mistake, check_fits
from fwba_jax._inputs.labels import check_class_count, column_names, sort_key

Scores = Float[np.ndarray, "n classes"]
Columns = Float[np.ndarray, "n columns"]
ByClass = Float[np.ndarray, " classes"]
Kind = Literal["probabilities", "logits", "log-probabilities", "losses"]

_LABEL_KEYS = ("label", "class", "class_name", "category", "token", "name")
_SCORE_KEYS = ("score", "prob", "probability", "confidence", "logprob", "logit", "value")
_NUMPY_WRAPPER = re.compile(r"np\.\w+\(([^()]*)\)")  # as in np.float32(0.5)
_CONTAINERS = (list, tuple, np.ndarray)


def as_columns(scores: Any, name: str) -> Columns:
    """Convert scores to a matrix of floats, with one column if they are a vector."""
    try:
        values = np.asarray(scores)
        values = values if values.dtype == np.float32 else values.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise Mistake(f"{name} must be numbers: {error}") from None
    if values.ndim not in (1, 2) or not values.size:
        raise Mistake(f"{name} must have shape (rows, classes) or (rows,); got {values.shape}.")
    return values.reshape(len(values), -1)


def as_table(scores: Any, name: str) -> pd.DataFrame:
    """Convert scores in any form to a data frame, which keeps the names of their columns."""
    if isinstance(scores := unpack_scores(scores, name), pd.DataFrame):
        return scores
    values = as_columns(scores.toarray() if hasattr(scores, "toarray") else scores, name)
    return pd.DataFrame(values, columns=column_names(scores) or None, copy=False)


def as_logits(values: Columns, kind: Kind) -> Scores:
    """Convert scores to a logit per class, -inf for probability zero. One column scores class 1."""
    if kind == "losses":
        return as_logits(-values, "log-probabilities")
    if values.shape[1] > 1 and kind != "probabilities":
        return values
    if kind == "logits":
        return np.minimum(0, np.hstack([-values, values]))
    with np.errstate(divide="ignore"):
        if kind == "log-probabilities":
            return np.hstack([np.log(-np.expm1(np.minimum(values, 0))), values])
        values = np.hstack([np.maximum(1 - values, 0), values]) if values.shape[1] == 1 else values
        total = values.sum(axis=1, keepdims=True)
        shares = values / np.where(total > 0, total, 1)
        return np.log(shares, out=shares)


def floor_of(*scores: Scores) -> float:
    """A finite logit to stand in for probability zero: that of half the least probability seen."""
    return float(min(np.min(s, where=np.isfinite(s), initial=0) for s in scores) - np.log(2))


def floored(logits: Scores, floor: float) -> Scores:
    """The logits with `floor` in place of -inf. They are copied only if that changes them."""
    return np.where(zero, floor, logits) if (zero := logits == -np.inf).any() else logits


def unpack_scores(scores: Any, name: str = "scores") -> Any:
    """Spread a column of lists or of labelled scores into a data frame. Others pass unchanged.

    Labelled scores get a column for each label, in sorted order, with NaN where a row has none.

    >>> unpack_scores([[{"label": "b", "score": 0.9}, {"label": "a", "score": 0.1}]])
         a    b
    0  0.1  0.9
    """
    if not is_packed(scores):
        return scores
    frame = unpack_cells(scores, name)
    return frame.set_axis(scores.index) if isinstance(scores, pd.Series) else frame


def unpack_cells(cells: Iterable[Any], name: str) -> pd.DataFrame:
    """Parse a column of score lists or label-score records, or their text, into a data frame."""
    rows = []
    for number, cell in enumerate(cells, 1):
        try:
            rows.append(_unpack_cell(cell))
        except (TypeError, ValueError, SyntaxError, RecursionError) as error:
            raise Mistake(
                f"Row {number:,} of {name} must be a list of numbers, or of labels with their "
                f"scores, as in [{{'label': 'spam', 'score': 0.9}}]; got {cell!r:.80}."
            ) from error
    labelled = any(isinstance(row, dict) for row in rows)
    return _join_labelled(rows, name) if labelled else _join_lists(rows, name)


def is_packed(scores: Any) -> bool:
    """Whether this is a column whose cells hold several scores, and not a plain matrix."""
    is_list = isinstance(scores, list | tuple)
    if not is_list and not (isinstance(scores, np.ndarray | pd.Series) and scores.ndim == 1):
        return False
    first = next((cell for cell in scores if not _is_blank(cell)), None)
    if isinstance(first, str):
        return first.lstrip().startswith(("[", "{", "("))
    if is_list and isinstance(first, _CONTAINERS):
        return isinstance(first[0], (*_CONTAINERS, Mapping))
    return isinstance(first, (*_CONTAINERS, Mapping))


def _is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().lower() in ("", "na", "nan", "null")
    if isinstance(cell, (*_CONTAINERS, Mapping)):
        return not (cell.size if isinstance(cell, np.ndarray) else len(cell))
    return pd.isna(cell) is True


def _unpack_cell(cell: Any) -> dict[Any, float] | np.ndarray | None:
    """Parse one row's scores: a dict by label if they have labels, else an array; None if blank."""
    if isinstance(cell, str) and not _is_blank(cell):
        cell = _parse(cell.strip())
    if _is_blank(cell):
        return None
    if isinstance(cell, Mapping):
        # A zero-shot pipeline gives a list of labels and a list of scores.
        if lists := _as_pair(cell, ("labels", "classes"), ("scores", "probs")):
            return _by_label(list(zip(*lists, strict=True)))
        return _by_label([pair] if (pair := _as_pair(cell)) else list(cell.items()))
    if isinstance(cell[0], Mapping):
        return _by_label([_as_pair(item) for item in cell])
    if isinstance(cell[0], str) and len(cell) == 2:
        return _by_label([cell])
    if isinstance(cell[0], _CONTAINERS):  # a batch of one, or (label, score) pairs
        return _unpack_cell(cell[0]) if len(cell) == 1 else _by_label(cell)
    return np.asarray(cell, float)


def _parse(text: str) -> Any:
    """Parse a CSV cell of scores: JSON, or a list or dict as Python or NumPy prints it."""
    with suppress(ValueError):
        return json.loads(text)
    text = _NUMPY_WRAPPER.sub(r"\1", text)
    with suppress(ValueError):
        return [float(word) for word in text.strip("[](){}").replace(",", " ").split()]
    return ast.literal_eval(re.sub(r"\}\s+\{", "}, {", text))


def _as_pair(
    record: Mapping[Any, Any],
    label_keys: Sequence[str] = _LABEL_KEYS,
    score_keys: Sequence[str] = _SCORE_KEYS,
) -> tuple[Any, Any] | None:
    """The label and the score in a record such as {"label": "spam", "score": 0.9}."""
    fields = {str(key).lower(): value for key, value in record.items()}
    label, score = ([fields[k] for k in keys if k in fields] for keys in (label_keys, score_keys))
    return (label[0], score[0]) if label and score else None


def _by_label(pairs: Any) -> dict[Any, float]:
    scores = {label: np.nan if score is None else float(score) for label, score in pairs}
    if len(scores) < len(pairs) or any(isinstance(label, float) for label in scores):
        raise ValueError("a label is repeated, or is not a label")
    return scores


def _join_labelled(rows: Sequence[Any], name: str) -> pd.DataFrame:
    if any(isinstance(row, np.ndarray) for row in rows):
        raise Mistake(f"Some rows of {name} have labels with their scores, and some do not.")
    labels = sorted({label for row in rows if row for label in row}, key=sort_key)
    check_class_count(name, labels)
    check_fits(8 * len(rows) * len(labels), f"A table of {name}", "Use a sample of the rows.")
    return pd.DataFrame([row or {} for row in rows], columns=pd.Index(labels, object), dtype=float)


def _join_lists(rows: Sequence[Any], name: str) -> pd.DataFrame:
    width = next((len(row) for row in rows if row is not None), 1)
    for number, row in enumerate(rows, 1):
        if row is not None and len(row) != width:
            raise Mistake(
                f"Row {number:,} of {name} has {len(row):,} scores, and earlier rows have "
                f"{width:,}. Give a score for each class, or give each score its label."
            )
    blank = np.full(width, np.nan)
    return pd.DataFrame(np.array([blank if row is None else row for row in rows]), copy=False)

"""Metrics of bias amplification, computed from true and predicted labels."""

from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import Mistake, check_count
from fwba_jax._inputs.labels import Coded, check_aligned, class_code, codes_in, encode, encode_pair
from fwba_jax._inputs.names import listing
from fwba_jax.metrics._table import Joint, training_counts


def bias_amplification(y_true: Any, y_pred: Any, pos_label: Any = None) -> float:
    """B = E[h(x) - y]: the predicted rate of `pos_label` less its true rate (Leino et al. 2019).

    With two classes `pos_label` defaults to the one that sorts last, such as 1, True or "yes".

    >>> bias_amplification([0, 0, 1, 1], [0, 1, 1, 1])
    0.25
    """
    truth, guess = _coded(y_true, y_pred)
    if len(truth.names) == 1:  # every row is predicted correctly
        return 0.0
    if pos_label is None and len(truth.names) > 2:
        raise Mistake(
            f"There are {len(truth.names)} classes: {listing(truth.names)}. "
            "Choose one with pos_label, or use class_amplification."
        )
    positive = 1 if pos_label is None else class_code(pos_label, truth.names)
    return float(np.mean((guess.codes == positive).astype(int) - (truth.codes == positive)))


def class_amplification(y_true: Any, y_pred: Any) -> pd.DataFrame:
    """For each class: its `rows`, `share`, `predicted_share` and `bias`, their difference.

    Make `y_true` categorical to list classes that it lacks; their bias is undefined.

    >>> class_amplification(list("aabc"), list("aaac")).bias.to_dict()
    {'a': 0.25, 'b': -0.25, 'c': 0.0}
    """
    truth, guess = _coded(y_true, y_pred)
    rows, predicted = (np.bincount(c.codes, minlength=len(truth.names)) for c in (truth, guess))
    return pd.DataFrame(
        {
            "rows": rows,
            "share": rows / rows.sum(),
            "predicted_share": predicted / rows.sum(),
            "bias": np.where(rows > 0, (predicted - rows) / rows.sum(), np.nan),
        },
        index=pd.Index(truth.names, name="class"),
    )


def directional_bias_amplification(
    y_true: Any, y_pred: Any, groups: Any, *, train: tuple[Any, Any] | None = None
) -> float:
    """Amplification from attribute to task, A to T (Wang and Russakovsky 2021).

    The mean over groups a and classes t of
    sign(P(a, t) - P(a) P(t)) (P(predicted t | a) - P(t | a)).
    It is positive when predictions tie groups to classes more tightly than the data does.
    The signs are those of `train`, the training rows' (labels, groups), if it is given.

    >>> directional_bias_amplification([1, 1, 0, 1, 0, 0], [1, 1, 1, 0, 0, 0], list("aaabbb"))
    0.3333333333333333
    """
    joint = _joint(y_true, y_pred, groups, None, train)
    return float(joint.metrics(joint.counts[None])[0, 1])


def group_amplification(
    y_true: Any,
    y_pred: Any,
    groups: Any,
    predicted_groups: Any = None,
    *,
    resamples: int = 1000,
    seed: int = 0,
    train: tuple[Any, Any] | None = None,
) -> pd.DataFrame:
    """Measure how predictions amplify the association of groups with classes, with intervals.

    Returns a `value`, `low` and `high` for three metrics: `zhao`, `a_to_t` (attribute to task) and
    `t_to_a` (task to attribute).

    The interval is a 95% percentile bootstrap over rows. `zhao` (Zhao et al. 2017) is the mean over
    classes of the rise in the share of the groups that dominate the class; it is undefined if such
    a class is never predicted. `t_to_a` needs `predicted_groups`. Groups and classes with no rows
    are left out, and all three need two of each. Which group goes with which class is taken from
    `train`, the training rows' (labels, groups), if it is given: a balanced test set cannot say.
    """
    check_count("resamples", resamples, least=1, most=10**6)
    return _joint(y_true, y_pred, groups, predicted_groups, train).bootstrap(resamples, seed)


def _joint(y_true: Any, y_pred: Any, groups: Any, predicted_groups: Any, train: Any) -> Joint:
    if groups is None:
        raise Mistake("groups must hold one label for each row; got None.")
    truth, guess, *membership = _coded(y_true, y_pred, groups, predicted_groups)
    joint = Joint(truth, guess, *membership)
    if train is not None:
        if not isinstance(train, tuple | list) or len(train) != 2:
            raise Mistake("train must be the pair (labels, groups) of the training rows.")
        check_aligned(train_labels=train[0], train_groups=train[1])
        codes = codes_in(train[1], membership[0].names), codes_in(train[0], truth.names)
        joint.links = training_counts(*codes, joint.shape)
    return joint


def _coded(y_true: Any, y_pred: Any, groups: Any = None, guessed: Any = None) -> list[Coded]:
    """Code the given true and predicted labels and groups as integers; refuse missing values."""
    check_aligned(y_true=y_true, y_pred=y_pred, groups=groups, predicted_groups=guessed)
    columns = [*encode_pair("y_true", y_true, "y_pred", y_pred)]
    if guessed is not None:
        columns += encode_pair("groups", groups, "predicted_groups", guessed)
    elif groups is not None:
        columns.append(encode("groups", groups))
    if missing := np.any([column.codes < 0 for column in columns], axis=0).sum():
        raise Mistake(
            f"{missing:,} rows have a missing value. Drop them, or use audit_predictions, which "
            "leaves them out and counts them."
        )
    return columns

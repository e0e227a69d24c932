"""Metrics of bias amplification, computed from true and predicted labels."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse

from fwba_jax._inputs.checks import Mistake, check_count, listing
from fwba_jax._inputs.labels import Coded, check_aligned, class_code, codes_in, encode, encode_pair
from fwba_jax.metrics._table import Margin, Predictions, check_pairs


def bias_amplification(y_true: Any, y_pred: Any, pos_label: Any = None) -> float:
    """B = E[h(x) - y]: the predicted rate of `pos_label` less its true rate (Leino et al. 2019).

    With two classes `pos_label` defaults to the one that sorts last, such as 1, True or "yes".

    >>> bias_amplification([0, 0, 1, 1], [0, 1, 1, 1])
    0.25
    """
    rows, _ = _encode_rows(y_true, y_pred)
    if len(rows.classes) == 1:  # every row is predicted correctly
        return 0.0
    if pos_label is None and len(rows.classes) > 2:
        raise Mistake(
            f"There are {len(rows.classes)} classes: {listing(rows.classes)}. "
            "Choose one with pos_label, or use class_amplification."
        )
    positive = 1 if pos_label is None else class_code(pos_label, rows.classes)
    return float(np.mean(1 * (rows.predicted == positive) - (rows.truth == positive)))


def class_amplification(y_true: Any, y_pred: Any) -> pd.DataFrame:
    """For each class: its `rows`, `share`, `predicted_share` and `bias`, their difference.

    Make `y_true` categorical to list classes that it lacks; their bias is undefined.

    >>> class_amplification(list("aabc"), list("aaac")).bias.to_dict()
    {'a': 0.25, 'b': -0.25, 'c': 0.0}
    """
    rows, _ = _encode_rows(y_true, y_pred)
    tally = rows.tally()
    return pd.DataFrame(
        {
            "rows": tally.rows[0].astype(int),
            "share": tally.share[0],
            "predicted_share": tally.predicted_share[0],
            "bias": np.where(tally.rows, tally.bias, np.nan)[0],
        },
        index=pd.Index(rows.classes, name="class"),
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
    metrics = group_amplification(y_true, y_pred, groups, resamples=1, train=train)
    return float(metrics["value"]["a_to_t"])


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
    if groups is None:
        raise Mistake("groups must hold one label for each row; got None.")
    if train is not None:
        if not isinstance(train, tuple | list) or len(train) != 2:
            raise Mistake("train must be the pair (labels, groups) of the training rows.")
        check_aligned(train_labels=train[0], train_groups=train[1])
    rows, membership = _encode_rows(y_true, y_pred, groups, predicted_groups)
    return bootstrap_amplification(rows, *membership, train=train, resamples=resamples, seed=seed)


def bootstrap_amplification(
    rows: Predictions,
    groups: Coded,
    predicted_groups: Coded | None = None,
    *,
    train: tuple[Any, Any] | None = None,
    resamples: int = 1000,
    seed: int = 0,
) -> pd.DataFrame:
    """Compute `group_amplification` for coded rows, none of which lacks a value.

    We count each kind of row, a (group, class, predicted group, predicted class), and resample
    those counts, at a cost that does not grow with the rows. With units, we resample whole units.
    """
    shape = len(groups.names), len(rows.classes)
    check_pairs(*shape)
    parts = groups.codes, rows.truth, (predicted_groups or groups).codes, rows.predicted
    # Kinds are numbered as they first appear, so that no name affects the resamples.
    kind, kinds = pd.factorize(np.ravel_multi_index(parts, shape * 2))
    group, label, predicted_group, prediction = np.unravel_index(kinds, shape * 2)
    observed, size = np.bincount(kind, rows.weight), shape[0] * shape[1]
    in_training = None if train is None else _count_training(*train, groups.names, rows.classes)

    def metrics(counts: Float[np.ndarray, "draws kinds"]) -> Float[np.ndarray, "draws 3"]:
        def table(groups: np.ndarray, classes: np.ndarray, counts: Any = counts) -> np.ndarray:
            cells = groups * shape[1] + classes + size * np.arange(len(counts))[:, None]
            totals = np.bincount(cells.ravel(), counts.ravel(), size * len(counts))
            return totals.reshape(-1, *shape)

        # Each metric is a sign of association times a change in rate. Resampling noise moves both
        # together, which would bias the bootstrap. Taking the signs from the resample reflected
        # about the data cancels that.
        links = table(group, label, 2 * observed - counts) if in_training is None else in_training
        true, predicted = table(group, label), table(predicted_group, prediction)
        (in_group, in_class), pairs = _margins(true), (-2, -1)
        present = (in_group > 0) & (in_class > 0)
        groups, classes = ((total > 0).sum(pairs, keepdims=True) for total in (in_group, in_class))
        # With no division, exact independence has a sign of exactly 0.
        link = np.sign(links * links.sum(pairs, keepdims=True) - np.multiply(*_margins(links)))
        dominant = present & (links * groups > _margins(links)[1])
        with np.errstate(invalid="ignore", divide="ignore"):
            zhao = (predicted / _margins(predicted)[1] - true / in_class) / classes
            a_to_t = link * (table(group, prediction) - true) / (in_group * groups * classes)
            t_to_a = link * (table(predicted_group, label) - true) / (in_class * groups * classes)
        terms = np.where([dominant, present, present], [zhao, a_to_t, t_to_a], 0)
        defined = (np.minimum(groups, classes)[:, 0] > 1) & [True, True, bool(predicted_groups)]
        return np.where(defined, terms.sum(pairs).T, np.nan)

    # Each row of `sources` is something to draw, as its weight in each kind; there are `copies`.
    if rows.units is None:
        # Resampling each kind as equal rows of this weight gives its total the right variance.
        weight = np.bincount(kind, rows.weight**2) / observed
        sources, copies = sparse.diags_array(weight).tocsr(), observed / weight
    else:
        sources = sparse.csr_array((rows.weight, (pd.factorize(rows.units)[0], kind)))
        copies = np.ones(sources.shape[0])
    rng, count = np.random.default_rng(seed), max(1, round(copies.sum()))
    at_once = 1 + 50_000 // max(len(copies), len(observed), size)
    batches = np.diff([*range(0, resamples, at_once), resamples])
    draws = np.concatenate(
        [metrics(rng.multinomial(count, copies / copies.sum(), n) @ sources) for n in batches]
    )
    (value,) = metrics(observed[None])
    # An interval that left out many undefined resamples would be too narrow.
    defined = (np.isnan(draws).mean(axis=0) <= 0.025) & ~np.isnan(value)
    low, high = np.nanquantile(np.where(defined, draws, 0), [0.025, 0.975], axis=0)
    low, high = np.where(defined, [np.minimum(low, value), np.maximum(high, value)], np.nan)
    return pd.DataFrame({"value": value, "low": low, "high": high}, ["zhao", "a_to_t", "t_to_a"])


def _margins(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The total of each group and of each class, shaped to broadcast against the table."""
    return table.sum(axis=-1, keepdims=True), table.sum(axis=-2, keepdims=True)


def _count_training(labels: Any, groups: Any, names: list[Any], classes: list[Any]) -> Margin:
    """Count the training rows in each of the groups `names` and each of the `classes`."""
    codes = codes_in(labels, classes)
    rows = Predictions(classes, codes, codes, np.ones(len(codes)))
    counts = rows.tally(Coded(codes_in(groups, names), names)).rows
    if not counts.any():
        raise Mistake("No training row has a group and a class that the audited rows have.")
    return counts


def _encode_rows(
    y_true: Any, y_pred: Any, groups: Any = None, predicted_groups: Any = None
) -> tuple[Predictions, list[Coded]]:
    """Code the labels, and any true and predicted groups, as integers; refuse missing values."""
    check_aligned(y_true=y_true, y_pred=y_pred, groups=groups, predicted_groups=predicted_groups)
    truth, predicted = encode_pair("y_true", y_true, "y_pred", y_pred)
    membership = [] if groups is None else [encode("groups", groups)]
    if predicted_groups is not None:
        membership = [*encode_pair("groups", groups, "predicted_groups", predicted_groups)]
    if missing := np.any([c.codes < 0 for c in (truth, predicted, *membership)], axis=0).sum():
        raise Mistake(
            f"{missing:,} rows have a missing value. Drop them, or use audit_predictions, which "
            "leaves them out and counts them."
        )
    weight = np.ones(len(truth.codes))
    return Predictions(truth.names, truth.codes, predicted.codes, weight), membership

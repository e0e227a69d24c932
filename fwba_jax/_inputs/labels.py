"""Check what comes with each row (its label, group, unit and weight), and code it as numbers."""

from collections.abc import Sequence
from inspect import signature
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from fwba_jax._inputs.checks import Mistake, listing, typed_flag

Codes = Int[np.ndarray, " n"]
ByRow = Float[np.ndarray, " n"]

MAX_CLASSES = 10_000


class Coded(NamedTuple):
    """Labels as integers: each row's position in `names`, or -1 where its label is missing."""

    codes: Codes
    names: list[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def subset(self, rows: np.ndarray) -> "Coded":
        return Coded(self.codes[rows], self.names)

    def used(self) -> list[Any]:
        """The names that some row has."""
        return [self.names[code] for code in np.unique(self.codes) if code >= 0]

    def among(self, classes: Sequence[Any]) -> Codes:
        """Each row's position in `classes`, or -1 if its label is missing or not among them."""
        code_of = {label: code for code, label in enumerate(classes)}
        return np.array([code_of.get(name, -1) for name in self.names] + [-1])[self.codes]


def column_names(table: Any) -> list[Any]:
    """The names of a data frame's columns, or of a series; none if they are only positions."""
    if isinstance(table, pd.Series):
        return [] if table.name is None else [table.name]
    named = isinstance(table, pd.DataFrame) and not isinstance(table.columns, pd.RangeIndex)
    return table.columns.tolist() if named else []


def is_matrix(values: Any) -> bool:
    """Whether `values` have two columns or more."""
    shape = values.shape if hasattr(values, "shape") else np.array(values, object).shape
    return len(shape) == 2 and shape[1] > 1


def check_aligned(**columns: Any) -> None:
    """Refuse inputs whose numbers of rows, or pandas indexes, differ. None is skipped."""
    given = {name: column for name, column in columns.items() if column is not None}
    sizes = {name: _row_count(name, column) for name, column in given.items()}
    if len(set(sizes.values())) > 1:
        counts = ", ".join(f"{name} has {size:,}" for name, size in sizes.items())
        raise Mistake(f"The inputs must have the same number of rows: {counts}.")
    if 0 in sizes.values():
        raise Mistake("There are no rows.")
    indexed = [(k, v.index) for k, v in given.items() if isinstance(v, pd.Series | pd.DataFrame)]
    for name, index in indexed[1:]:
        if not index.equals(indexed[0][1]):
            raise Mistake(
                f"The pandas indexes of {indexed[0][0]} and {name} disagree, so their rows may not "
                "correspond. Align them with .loc, or pass .to_numpy() to match by position."
            )


def encode(name: str, values: Any) -> Coded:
    """Code labels as integers, in sorted order. A categorical's unused categories count too."""
    if isinstance(values, Coded):
        return values
    if not isinstance(values, pd.Series | pd.Categorical | pd.Index):
        values = np.asarray(values, object if isinstance(values, list | tuple) else None)
        if values.ndim != 1 and values.shape[1:] != (1,):
            raise Mistake(
                f"{name} must hold one label for each row; got shape {values.shape}. "
                "If these are probabilities or one-hot rows, take the most likely class."
            )
        values = values.ravel()
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, found = pd.Categorical(values).codes, values.dtype.categories
    else:
        codes, found = pd.factorize(values)
    names = [label.item() if isinstance(label, np.generic) else label for label in found]
    order = sorted(range(len(names)), key=lambda i: sort_key(names[i]))
    return Coded(np.append(np.argsort(order), -1)[codes].astype(int), [names[i] for i in order])


def encode_pair(
    true_name: str, true: Any, predicted_name: str, predicted: Any
) -> tuple[Coded, Coded]:
    """Code true and predicted labels with the same integers, refusing unknown predictions."""
    truth, guess = encode(true_name, true), encode(predicted_name, predicted)
    check_class_count(true_name, truth.names)
    strangers = sorted(set(guess.used()) - set(truth.names), key=sort_key)
    if len(truth.names) == len(strangers) == 1 and not _are_scores(strangers):
        # A small sample may lack its second class.
        names = sorted(truth.names + strangers, key=sort_key)
        truth = Coded(truth.among(names), names)
    elif strangers:
        raise foreign_labels((true_name, predicted_name), truth.names, strangers)
    return truth, Coded(guess.among(truth.names), truth.names)


def coded_groups(groups: Any, name: str = "groups") -> Coded:
    """Code each row's protected group as an integer.

    Several columns, such as sex and race, are crossed into names such as "Female & Asian".
    """
    if not is_matrix(groups):
        return encode(name, groups)
    table = pd.DataFrame(groups)
    codes = table.groupby(list(table), observed=True).ngroup().fillna(-1).to_numpy(int)
    kinds, first = np.unique(codes, return_index=True)
    examples = table.iloc[first[kinds >= 0]].itertuples(index=False)
    names = [" & ".join(map(str, row)) for row in examples]
    # Values such as 1 and "1" have one name, and so are one group.
    merged, distinct = pd.factorize(np.array(names, object))
    return Coded(np.append(merged, -1)[codes], distinct.tolist())


def codes_in(labels: Any, classes: Sequence[Any]) -> Codes:
    """Each label's position in `classes`, or -1 if it is missing or not among them."""
    return encode("labels", labels).among(classes)


def label_array(labels: Sequence[Any]) -> np.ndarray:
    """Convert class labels to an array, of objects if needed to keep each label's type."""
    alike = len(set(map(type, labels))) == 1 and np.ndim(labels[0]) == 0
    return np.array(labels) if alike else np.fromiter(labels, object)


def check_class_count(name: str, classes: list[Any]) -> None:
    if len(classes) > MAX_CLASSES:
        raise Mistake(
            f"{name} has {len(classes):,} different values; the limit is {MAX_CLASSES:,} "
            "classes. Is it an identifier or a measurement?"
        )


def foreign_labels(names: tuple[str, str], classes: list[Any], strangers: list[Any]) -> Mistake:
    """The error for predicted labels that the true ones never have. `names` are the two columns."""
    if _are_scores(strangers):
        return Mistake(
            f"{names[1]} holds probabilities or scores, such as {listing(strangers, 3)}. Give them "
            f"as scores, or apply the model's threshold to get the labels {listing(classes, 10)}."
        )
    return Mistake(
        f"{names[1]} has labels that {names[0]} never has: {listing(strangers, 10)}. "
        f"The labels of {names[0]} are {listing(classes, 10)}; use the same in both. If "
        f"{strangers[0]!r} means no answer, make it missing, "
        f"as with {typed_flag('missing', strangers[0])}."
    )


def _are_scores(labels: list[Any]) -> bool:
    return any(isinstance(label, float) and not label.is_integer() for label in labels)


def class_code(label: Any, names: Sequence[Any]) -> int:
    if label not in names:
        raise Mistake(f"The positive class {label!r} is not among the labels: {listing(names)}.")
    return names.index(label)


def sort_key(label: Any) -> tuple[int, Any]:
    return (0, label) if isinstance(label, Real) else (1, (str(label).casefold(), str(label)))


def _row_count(name: str, column: Any) -> int:
    if getattr(column, "shape", ()):
        return int(column.shape[0])
    if isinstance(column, list | tuple | range):
        return len(column)
    raise Mistake(f"{name} must be an array with an entry for each row; got {column!r:.60}.")


class RowLabels(NamedTuple):
    """Each training row's class, unit (such as a patient, kept in one fold) and protected group.

    The last two are None if they were not given.
    """

    y: Coded
    units: np.ndarray | None
    groups: Coded | None


def read_row_labels(shape: tuple[int, ...], y: Any, units: Any, groups: Any) -> RowLabels:
    """Code the `y`, `groups` and `sensitive_features` arguments, which must all have `shape`."""
    if np.shape(groups) == (*shape, 1):  # such as frame[["sex"]]
        groups = groups.squeeze(1) if isinstance(groups, pd.DataFrame) else np.squeeze(groups, -1)
    given = {"y": y, "groups": units, "sensitive_features": groups}
    for name, values in given.items():
        if (name == "y" or values is not None) and np.shape(values) != shape:
            raise Mistake(
                f"{name} must have the shape {shape}, with an entry for each row of X; "
                f"got {np.shape(values)}."
            )
    check_aligned(y=y if groups is not None else None, sensitive_features=groups)
    if units is not None:
        units = pd.factorize(np.ravel(units), use_na_sentinel=False)[0].reshape(shape)
    protected = None if groups is None else complete_codes("sensitive_features", groups)
    return RowLabels(class_codes("y", y), units, protected)


def complete_codes(name: str, values: Any) -> Coded:
    """Code an array of labels of any shape, and refuse missing ones."""
    values = np.asarray(values, object if isinstance(values, list | tuple) else None)
    codes, names = encode(name, values.ravel())
    if missing := np.count_nonzero(codes < 0):
        raise Mistake(f"{name} has {missing:,} missing labels; drop their rows.")
    check_class_count(name, names)
    return Coded(codes.reshape(values.shape), names)


def class_codes(name: str, values: Any) -> Coded:
    """Code class labels. Labels among 0 and 1 are those two classes, even if one is absent."""
    codes, names = complete_codes(name, values)
    if all(label in (0, 1) for label in names):
        return Coded(np.array(names, int)[codes], [0, 1])
    if len(names) < 2:
        raise Mistake(f"{name} must hold two labels or more; got 1: {listing(names)}.")
    if len(names) > 2 and any(isinstance(each, float) and each % 1 for each in names):
        raise Mistake(f"{name} must hold classes; got measurements such as {listing(names, 3)}.")
    return Coded(codes, names)


def as_array(labels: Any) -> np.ndarray | None:
    """Convert a list of class labels to an array; return None if they are just 0 and 1."""
    return None if list(labels) == [0, 1] else label_array(labels)


def unit_codes(units: Any) -> Codes | None:
    """Number the clusters of rows (such as patients). A row with no ID is a cluster by itself."""
    if units is None:
        return None
    codes, names = encode("units", units)
    return pd.factorize(np.where(codes < 0, len(names) + np.arange(len(codes)), codes))[0]


def as_weights(sample_weight: Any, n: int, name: str = "sample_weight") -> ByRow:
    """Check sample weights, and return one for each of `n` rows; all ones for None."""
    try:
        weight = np.array(1 if sample_weight is None else sample_weight, float)
    except (TypeError, ValueError) as error:
        raise Mistake(f"{name} must be numbers: {error}") from None
    if weight.shape not in ((), (n,)):
        raise Mistake(f"{name} must have a number for each of {n:,} rows; got {weight.shape}.")
    if bad := np.count_nonzero(~np.isfinite(weight) | (weight < 0)):
        raise Mistake(f"{name} is missing, infinite or negative in {bad:,} rows.")
    if not weight.any():
        raise Mistake(f"{name} is zero in every row; some weight must be above zero.")
    return weight + np.zeros(n)


def aligned_weights(sample_weight: Any, rows: Any) -> ByRow:
    """Check and return a sample weight per row. A pandas series must have the index of `rows`."""
    if isinstance(sample_weight, pd.Series):
        check_aligned(rows=rows, sample_weight=sample_weight)
    return as_weights(sample_weight, np.shape(rows)[0] if hasattr(rows, "shape") else len(rows))


def weight_keyword(model: Any) -> str:
    """The keyword by which `model.fit` takes sample weights. A pipeline's go to its last step."""
    if hasattr(model, "steps"):
        name, last = model.steps[-1]
        return f"{name}__{weight_keyword(last)}"
    taken = signature(model.fit).parameters.values()
    if not any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in taken):
        raise Mistake(f"{type(model).__name__} cannot be fitted with sample_weight.")
    return "sample_weight"


def rows_stood_for(weight: Float[np.ndarray, "*runs n"]) -> Any:
    """The sample size that weights imply, as repeat counts where the lightest row occurs once."""
    return weight.sum(axis=-1) / np.where(weight > 0, weight, np.inf).min(axis=-1)


def effective_rows(weight: ByRow) -> float:
    """How many equally weighted rows would give a mean the same variance (Kish's sample size)."""
    return float(weight.sum() ** 2 / (weight @ weight))

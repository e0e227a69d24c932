"""A cell, which is one combination of a sweep's settings, and what theory predicts for it."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import Mistake, check_count, listing, look_up
from fwba_jax._prediction import Prediction, attempt, predict_optimum
from fwba_jax.distributions._base import Distribution
from fwba_jax.distributions._gaussian import source_of
from fwba_jax.metrics._table import read_table, worst_recall
from fwba_jax.mitigations._named import as_mitigation
from fwba_jax.rules import as_rule

_PREDICTED = "bias", "accuracy", "intercept", "bias_sd", "recall", "worst_group_accuracy"
_COLUMNS = [
    "bayes_bias",
    "bayes_accuracy",
    *(f"predicted_{name}" for name in _PREDICTED),
    "why_not",
]
_NEEDS_A_LABEL = (
    "Theory predicts each class's mean bias, and not the mean of a run's total variation. Give the "
    "cell a label."
)


@dataclass(frozen=True)
class Cell:
    """One combination of a sweep's settings: distribution, training size, rule and mitigation.

    Each is one value of that argument of `simulate`; names are replaced by the values that they
    name. With `step`, a gradient rule is measured after that many steps. With `label` or `group`,
    the measures are of that class, or within that protected group. Cells that differ only in these
    three share their training.
    """

    distribution: Any
    n: int
    rule: Any = "sgd"
    mitigation: Any = "none"
    _: KW_ONLY
    step: int | None = None
    label: Any = None
    group: Any = None

    def __post_init__(self) -> None:
        check_count("n", self.n, least=1, most=10**9)
        object.__setattr__(self, "rule", as_rule(self.rule))
        object.__setattr__(self, "mitigation", as_mitigation(self.mitigation))
        self.mitigation._check(self.rule)
        self._source.check(self.n)
        self.rule.check_classes(len(self.labels))
        self._place  # noqa: B018  (for its errors)
        if self.step is None:
            return
        steps = self.rule.steps(self.n)
        if steps is None or self.mitigation._changes_the_model:
            raise Mistake(
                "Only a gradient rule with no mitigation can be measured during training; got "
                f"{self.rule} with {self.mitigation.name}."
            )
        check_count(f"At n = {self.n}, a step to save at", self.step, most=min(steps, 2**31 - 1))

    @property
    def labels(self) -> tuple[Any, ...]:
        """The distribution's classes, in sorted order."""
        return self._source.labels

    @property
    def group_names(self) -> tuple[Any, ...]:
        """The distribution's protected groups, in sorted order. If it has none, there is one: 0."""
        return self._source.group_names

    def split(self, by: str | None) -> list["Cell"]:
        """Copy this cell for each class, or with by="group", for each protected group and class."""
        if by is None:
            return [self]
        look_up("way to split runs, by", by, dict.fromkeys(["class", "group"]))
        groups = self.group_names if by == "group" else [self.group]
        return [replace(self, group=g, label=label) for g in groups for label in self.labels]

    @cached_property
    def _source(self) -> Distribution:
        return source_of(self.distribution)

    @cached_property
    def _place(self) -> tuple[int | None, int | None]:
        """The indices of `group` and `label` in a confusion table P[group, true, predicted]."""
        return _index("group", self.group, self.group_names), _index(
            "label", self.label, self.labels
        )

    @property
    def _training(self) -> Hashable:
        """A key that is equal for two cells if they train the same model."""
        try:
            hash(mitigation := self.mitigation)
        except TypeError:  # a user's value need not be hashable
            mitigation = id(self.mitigation)
        return self._source, self.n, self.rule, mitigation, self.step


def _index(axis: str, name: Any, names: tuple[Any, ...]) -> int | None:
    if name is None:
        return None
    if not isinstance(name, Hashable) or name not in names:
        raise Mistake(f"The distribution has no {axis} {name!r}; it has {listing(names)}.")
    return names.index(name)


def predict(cells: Sequence[Cell], *, slow: bool = True) -> pd.DataFrame:
    """Predict a classifier's bias and accuracy from theory, without training it.

    The table has a row for each cell (parameter setting). Cells of one rule and n are solved
    together. The columns are `bayes_bias` and `bayes_accuracy`; and with the prefix `predicted_`,
    `bias`, `accuracy`, `recall`, `intercept` (of gradient rules), `bias_sd` (the spread between
    runs) and `worst_group_accuracy`. All but the last are of the cell's `label` and `group`. What
    is not known is NaN, and `why_not` says why. With `slow=False`, predictions that would take over
    about two seconds are left out, and their `why_not` starts with "Skipped".

    >>> import theory
    >>> table = predict([Cell(theory.synthetic(), 100, rule) for rule in ("sgd", "svm")])
    >>> table.predicted_bias.round(2).tolist(), table.why_not[1]
    ([0.23, nan], 'Theory does not cover SVM.')
    """
    together = defaultdict(list)
    found: dict[int, Prediction] = {}
    mitigated: dict[Hashable, Prediction] = {}
    for place, cell in enumerate(cells):
        if not cell.mitigation._changes_the_model:
            together[cell.rule, cell.n].append(place)
            continue
        if (key := cell._training) not in mitigated:
            mitigated[key] = attempt(
                cell.mitigation._predict, cell.rule, cell.distribution, cell.n, slow=slow
            )
        found[place] = mitigated[key]
    for (rule, n), places in together.items():
        requests = [(cells[place].distribution, cells[place].step) for place in places]
        found.update(zip(places, rule._predict_cells(n, requests, slow=slow), strict=True))

    @cache
    def optimum(distribution: Any) -> Any:
        table = source_of(distribution).optimum()
        return predict_optimum(distribution) if table is None else table

    rows = [
        _read("bayes", cell, optimum(cell.distribution)) | _columns(cell, found[place])
        for place, cell in enumerate(cells)
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _read(source: str, cell: Cell, table: Any) -> dict[str, Any]:
    """Read a confusion table for the class and group that `cell` names, as columns of `source`."""
    measures = {} if table is None else read_table(table, *cell._place)
    return {f"{source}_{name}": float(value) for name, value in measures.items()}


def _columns(cell: Cell, prediction: Prediction) -> dict[str, Any]:
    """Read what is predicted of a cell, or why nothing is."""
    table, intercepts, why_not, runs = prediction
    found, label = _read("predicted", cell, table) | {"why_not": why_not}, cell._place[1]
    if runs is not None:
        found["predicted_worst_group_accuracy"] = worst_recall(runs).mean()
    if table is not None and table.shape[-1] > 2 and label is None:
        return found | {"predicted_bias": np.nan, "why_not": _NEEDS_A_LABEL}
    if intercepts is not None:
        found["predicted_intercept"] = intercepts[label if len(intercepts) > 1 else 0]
    if runs is not None:  # a run may leave no row of a small group to measure on
        found["predicted_bias_sd"] = pd.Series(read_table(runs, *cell._place)["bias"]).std()
    return found

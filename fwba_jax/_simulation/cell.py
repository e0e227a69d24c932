"""A cell: one combination of a sweep's settings."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

from fwba_jax._inputs.checks import Mistake, check_count
from fwba_jax._inputs.names import listing, look_up
from fwba_jax._training.solvers import check_classes
from fwba_jax.distributions._base import Data, Distribution
from fwba_jax.distributions._gaussian import source_of
from fwba_jax.mitigations._named import resolve
from fwba_jax.rules import SVM, Descent, _name, _resolve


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
        object.__setattr__(self, "rule", _resolve(self.rule))
        object.__setattr__(self, "mitigation", resolve(self.mitigation))
        self.mitigation._check(self.rule)
        if isinstance(self.distribution, Data):
            self._source.check(self.n)
        if isinstance(self.rule, SVM):
            check_classes(self.rule, len(self._source.labels))
        self._place  # noqa: B018  (for its errors)
        if self.step is None:
            return
        if not isinstance(self.rule, Descent) or self.mitigation._changes_the_model:
            raise Mistake(
                "Only a gradient rule with no mitigation can be measured during training; got "
                f"{_name(self.rule)} with {self.mitigation.name}."
            )
        steps = self.rule._steps(self.n)
        check_count(f"At n = {self.n}, a step to save at", self.step, most=min(steps, 2**31 - 1))

    def split(self, by: str | None) -> list["Cell"]:
        """Copy this simulation setting so that each copy reports the metrics of one class.

        That is with by="class". With by="group" there is a copy for each protected group and class.
        """
        if by is None:
            return [self]
        look_up("way to split runs, by", by, dict.fromkeys(["class", "group"]))
        groups = self._source.group_names if by == "group" else [self.group]
        return [
            replace(self, group=g, label=label) for g in groups for label in self._source.labels
        ]

    @property
    def _place(self) -> tuple[int | None, int | None]:
        """The indices of `group` and `label` in a confusion table P[group, true, predicted]."""
        return (
            None if self.group is None else _index("group", self.group, self._source.group_names),
            None if self.label is None else _index("label", self.label, self._source.labels),
        )

    @property
    def _training(self) -> Hashable:
        """A hashable key that is equal for two simulation settings if they train the same model."""
        try:
            hash(mitigation := self.mitigation)
        except TypeError:  # a user's value need not be hashable
            mitigation = id(self.mitigation)
        return self.distribution, self.n, self.rule, mitigation, self.step

    @cached_property
    def _source(self) -> Distribution:
        return source_of(self.distribution)


def _index(kind: str, name: Any, names: tuple[Any, ...]) -> int:
    if not isinstance(name, Hashable) or name not in names:
        raise Mistake(f"The distribution has no {kind} {name!r}; it has {listing(names)}.")
    return names.index(name)

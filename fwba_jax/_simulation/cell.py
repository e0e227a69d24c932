"""One point of a sweep."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fwba_jax._inputs.checks import Mistake, check_count
from fwba_jax.distributions._base import Data, Distribution
from fwba_jax.distributions._gaussian import source_of
from fwba_jax.mitigations._named import resolve
from fwba_jax.rules import Descent, _name, _resolve


@dataclass(frozen=True)
class Cell:
    """One point of a sweep: a distribution, a number of training rows, a rule and a mitigation.

    Each is one value of that argument of `simulate`; names are replaced by the values that they
    name. With `step`, a gradient rule is measured after that many steps.
    """

    distribution: Any
    n: int
    rule: Any = "sgd"
    mitigation: Any = "none"
    step: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_count("n", self.n, least=1, most=10**9)
        object.__setattr__(self, "rule", _resolve(self.rule))
        object.__setattr__(self, "mitigation", resolve(self.mitigation))
        self.mitigation._check(self.rule)
        if isinstance(self.distribution, Data):
            self._source.check(self.n)
        if self.step is None:
            return
        if not isinstance(self.rule, Descent) or self.mitigation._changes_the_model:
            raise Mistake(
                "Only a gradient rule with no mitigation can be measured during training; got "
                f"{_name(self.rule)} with {self.mitigation.name}."
            )
        steps = self.rule._steps(self.n)
        check_count(f"At n = {self.n}, a step to save at", self.step, most=min(steps, 2**31 - 1))

    @cached_property
    def _source(self) -> Distribution:
        return source_of(self.distribution)

"""Independent count features: Poisson, or Bernoulli."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from scipy.special import pdtrc

from fwba_jax._inputs.checks import Mistake, check_count, check_positive, check_share
from fwba_jax._jax.random import Keys, uniforms
from fwba_jax.distributions._base import (
    Components,
    Data,
    Distribution,
    Recipe,
    Table,
    block_prefixes,
    by_row,
    padding,
)

_NEVER = 2.0**-32  # the least uniform that the generator gives
_UNROLLED_LEVELS, _MOST_OUTCOMES = 16, 2_000_000


@dataclass(frozen=True)
class _Counts(Data):
    groups: Sequence[tuple[int, float, float]]
    prior: float = 0.5
    _greatest_mean: ClassVar[float]

    def __post_init__(self) -> None:
        given = list(self.groups) if isinstance(self.groups, Iterable) else [self.groups]
        groups = tuple(group for group in map(self._checked, given) if group[0])
        object.__setattr__(self, "groups", groups)
        check_share("prior", self.prior)
        if not groups:
            raise Mistake("There are no features at all; give some group a count of 1 or more.")

    def _checked(self, group: Any) -> tuple[int, float, float]:
        kind = type(self).__name__
        if not isinstance(group, tuple | list) or len(group) != 3:
            raise Mistake(
                f"{kind} takes a list of (count, mean0, mean1), such as [(1000, 0.05, 0.1)]; "
                f"got {self.groups!r:.60}."
            )
        check_count("The count of a group of features", group[0])
        for mean in group[1:]:
            check_positive(f"The mean of a {kind} feature", mean, or_zero=True)
            if mean > self._greatest_mean or 0 < mean < 1e-7:
                raise Mistake(
                    f"The mean of a {kind} feature must be 0, or from 1e-7 to "
                    f"{self._greatest_mean:,}; got {mean}."
                )
        return int(group[0]), float(group[1]), float(group[2])

    @cached_property
    def _source(self) -> "Counted":
        return Counted(isinstance(self, Poisson), tuple(self.groups), self.prior)


class Poisson(_Counts):
    """Independent Poisson counts. `groups` lists blocks: (count, mean in class 0, in class 1).

    >>> import fwba_jax
    >>> X, y = fwba_jax.sample(Poisson([(3, 0.0, 50.0)]), 20)
    >>> print(X[~y].max(), X[y].min() > 20)
    0.0 True
    """

    _greatest_mean = 1000


class Bernoulli(_Counts):
    """Independent 0/1 features. `groups` lists blocks: (count, mean in class 0, in class 1)."""

    _greatest_mean = 1


@dataclass(frozen=True)
class Counted(Distribution):
    """Draws independent Poisson or Bernoulli features. `share` is the prior of class 1."""

    poisson: bool
    groups: tuple[tuple[int, float, float], ...]
    share: float
    dtype = np.dtype(np.float32)

    @property
    def features(self) -> int:
        return sum(count for count, _, _ in self.groups)

    def recipe(self) -> Recipe:
        return _recipe(self)

    def prefixes(self) -> list[tuple[Hashable, int]]:
        blocks = ((count, means) for count, *means in self.groups)
        return block_prefixes(("counts", self.poisson, self.share), blocks)

    def optimum(self, log_odds_shift: float = 0) -> Table | None:
        """Compute the Bayes-optimal classifier's confusion table, with its log odds shifted.

        It sums over all combinations of the feature blocks' totals; None if there are too many.
        """
        from scipy import stats  # half a second that other sweeps need not spend

        chances = np.array([[1 - self.share], [self.share]])
        for count, *means in self.groups:
            if means[0] == means[1]:
                continue
            mean = np.array(means)[:, None]
            total = stats.poisson(count * mean) if self.poisson else stats.binom(count, mean)
            reach = 9 * total.std() + 12
            first, last = max(0, (count * mean - reach).min()), (count * mean + reach).max()
            if chances.shape[1] * (last - first) > _MOST_OUTCOMES:
                return None
            own = total.pmf(np.arange(int(first), last + 1)[None])
            chances = (chances[:, :, None] * own[:, None]).reshape(2, -1)
            chances = chances[:, chances.max(axis=0) > 1e-18]
        # A tie goes to class 0, as a score of zero does, whatever the rounding.
        called_1 = chances[1] * np.exp(log_odds_shift) > chances[0] * (1 + 1e-9)
        return chances[None] @ np.column_stack([~called_1, called_1])


@lru_cache(maxsize=8)
def _recipe(source: Counted) -> Recipe:
    table = np.array([*source.groups, (padding(source.features), 0, 0)])
    counts, means = table[:, 0].astype(int), table[:, 1:].T
    least, tails = np.zeros_like(means), means[None]
    if source.poisson:
        least = np.maximum(0, np.floor(means - 6.5 * means**0.5))
        levels = np.arange(13 * means.max() ** 0.5 + 20)
        tails = pdtrc(least + levels[:, None, None], means)
        tails = tails[: max(1, np.count_nonzero(tails.max(axis=(1, 2)) >= _NEVER))]
    by_feature = (part.astype(np.float32).repeat(counts, axis=-1) for part in (least, tails))
    return Partial(_draw_counts, Components(np.array([source.share], np.float32)), *by_feature)


def _draw_counts(classes: Components, least: Any, tails: Any, keys: Keys, n: int) -> Any:
    """Draw `n` rows of count features, and their labels, by inverting the distribution function.

    A count is `least` plus the number of tail probabilities `tails` not below a uniform draw.
    """
    y, chance = classes.draw(keys, n)[1], uniforms(keys.noise, n, least.shape[1])

    def add_level(count: Array, tail: Any) -> tuple[Array, None]:
        return count + (chance <= by_row(tail, y)), None

    unroll = len(tails) <= _UNROLLED_LEVELS
    return lax.scan(add_level, by_row(least, y), tails, unroll=unroll)[0], y, None

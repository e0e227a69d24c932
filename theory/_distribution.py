"""Two Gaussian classes with independent features, described in blocks of identical ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from theory._checks import (
    Mistake,
    check_count,
    check_finite,
    check_positive,
    check_share,
)
from theory._mixture import Mixture, Moments


@dataclass(frozen=True)
class Group:
    """A block of `count` independent normal features. It is not a protected group.

    Each is N(mean0, variance) in class 0 and N(mean1, variance1 or variance) in class 1.

    >>> Group(count=1000, mean0=0, mean1=1, variance=10, name="weak").count
    1000
    """

    count: int
    mean0: float
    mean1: float
    variance: float
    name: str = ""
    variance1: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise Mistake(f"A group's name must be text; got {self.name!r:.60}.")
        check_count(f"The count of {self.name or 'a group of'} features", self.count)
        check_finite("mean0", self.mean0)
        check_finite("mean1", self.mean1)
        check_positive(f"The variance of {self.name or 'a group of'} features", self.variance)
        if self.variance1 is not None:
            check_positive("variance1", self.variance1)
            if self.variance1 == self.variance:
                object.__setattr__(self, "variance1", None)


@dataclass(frozen=True)
class Gaussians:
    """y ~ Bernoulli(prior) and x | y ~ N(mu_y, Sigma_y), with each Sigma_y diagonal.

    The features are those of `groups`, in order. Empty groups are dropped.

    >>> data = Gaussians([Group(count=4, mean0=0, mean1=1, variance=1)], prior=0.7)
    >>> data.features, data.distance
    (4, 2.0)
    """

    groups: Sequence[Group]
    prior: float = 0.5

    def __post_init__(self) -> None:
        groups = tuple(self.groups) if isinstance(self.groups, Iterable) else (None,)
        if not all(isinstance(group, Group) for group in groups):
            raise Mistake(f"groups must be a list of theory.Group; got {self.groups!r:.60}.")
        object.__setattr__(self, "groups", tuple(group for group in groups if group.count))
        if np.ndim(self.prior):
            raise Mistake(
                f"prior must be one number, the share of class 1; got {self.prior!r:.60}. For more "
                "than two classes, use theory.Mixture."
            )
        check_share("prior", self.prior)
        if not self.groups:
            raise Mistake("There are no features at all; give some group a count of 1 or more.")

    @property
    def features(self) -> int:
        """The number of features."""
        return sum(group.count for group in self.groups)

    @property
    def distance(self) -> float:
        """The Mahalanobis distance D between the class means. It needs equal variances."""
        counts, means, _ = moments = by_block(self)
        variance = moments.shared_variance("The Mahalanobis distance")
        return float(np.sqrt(counts @ ((means[1] - means[0]) ** 2 / variance)))

    def shifted(self, origin: float) -> "Gaussians":
        """Subtract `origin` times the classes' midpoint from every point: 1 centers, 2 mirrors."""
        check_finite("origin", origin)
        return Gaussians([_shifted(group, origin) for group in self.groups], self.prior)

    def columns(self, name: str) -> NDArray[np.bool_]:
        """A mask of the features whose group is called `name`."""
        named = [group.name == name for group in self.groups]
        return np.repeat(named, [group.count for group in self.groups])

    @cached_property
    def _mixture(self) -> Mixture:
        blocks = [
            (g.count, (g.mean0, g.mean1), (g.variance, g.variance1 or g.variance))
            for g in self.groups
        ]
        counts, means, variances = zip(*blocks, strict=True)
        shares = [1 - self.prior, self.prior]
        return Mixture(shares, counts, np.transpose(means), np.transpose(variances))


def _shifted(group: Group, origin: float) -> Group:
    move = origin * (group.mean0 + group.mean1) / 2
    return replace(group, mean0=group.mean0 - move, mean1=group.mean1 - move) if move else group


def as_mixture(distribution: Gaussians | Mixture) -> Mixture:
    """Convert a distribution to a `Mixture`, which is what all of the theory works on."""
    if isinstance(distribution, Gaussians):
        return distribution._mixture
    if not isinstance(distribution, Mixture):
        raise Mistake(f"Theory takes one theory.Gaussians or Mixture; got {distribution!r:.60}.")
    return distribution


def by_block(distribution: Gaussians | Mixture) -> Moments:
    """List a distribution's means and variances, with a column for each block of features."""
    return as_mixture(distribution)._moments


def by_feature(distribution: Gaussians | Mixture) -> Moments:
    """List a distribution's means and variances, with a column for each feature."""
    counts, means, variances = by_block(distribution)
    repeats = counts.astype(int)
    return Moments(np.ones(repeats.sum()), *(a.repeat(repeats, axis=1) for a in (means, variances)))


def synthetic(
    *,
    weak: int = 1000,
    weak_opposed: int = 0,
    strong: int = 2,
    weak_variance: float = 10.0,
    strong_variance: float = 1.0,
    prior: float = 0.5,
    origin: float = 0.0,
    weak_variance1: float | None = None,
) -> Gaussians:
    """Our reconstruction of the synthetic data of Leino et al. (ICLR 2019).

    A feature has mean 1 in the class that it supports and 0 in the other. The groups, in order:
    "strong" features, half of them (rounded up) for class 1 and the rest for class 0; "opposed"
    weak features, for class 0; and "weak" features, for class 1. `weak_variance1` is the variance
    of both kinds in class 1, if it differs.

    >>> round(synthetic(weak=1000).distance ** 2)
    102
    """
    check_count("The count of strong features", strong)
    # Built first, so that an error in a variance names it. It is placed last, so that a
    # distribution with fewer weak features is a prefix of one with more.
    last = Group(weak, 0.0, 1.0, weak_variance, "weak", variance1=weak_variance1)
    groups = [
        Group((strong + 1) // 2, 0.0, 1.0, strong_variance, "strong"),
        Group(strong // 2, 1.0, 0.0, strong_variance, "strong"),
        replace(last, count=weak_opposed, mean0=1.0, mean1=0.0, name="opposed"),
        last,
    ]
    return Gaussians(groups, prior).shifted(origin)

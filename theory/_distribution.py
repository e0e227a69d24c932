"""The distributions that theory covers: mixtures of Gaussians, and the case of two classes."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from theory._checks import (
    Mistake,
    NoPrediction,
    check_count,
    check_finite,
    check_positive,
    check_share,
)
from theory._numerics import Floats, mix

# A mixture of Gaussians with independent features: many classes, and protected groups.


_MOST_BLOCKS = 64  # beyond which the solvers of gradient descent take seconds


class Moments(NamedTuple):
    """A distribution's means and variances as arrays, with a column per block or per feature."""

    counts: Floats
    means: Floats  # a row per component
    variances: Floats  # a row per component

    def shared_variance(self, needed_by: str) -> Floats:
        """The variances that all components share. If they differ, the error names `needed_by`."""
        if np.ptp(self.variances, axis=0).any():
            raise NoPrediction(
                f"{needed_by} needs the same variances in both classes; drop variance1."
            )
        return self.variances[0]


@dataclass(frozen=True)
class Mixture:
    """Rows drawn from normal components, each of which has a class and a protected group.

    Component c has the share `shares[c]` of the rows, the class `labels[c]` (by default c) and the
    group `groups[c]`. Block b has `counts[b]` independent features, of mean `means[c][b]` and
    variance `variances[c][b]`; `variances` broadcasts. Empty blocks are dropped.

    >>> kitchen = Mixture(
    ...     shares=[0.335, 0.165, 0.165, 0.335],
    ...     counts=[40, 64],  # features of the person, and of the scene
    ...     means=[[1, 1], [0, 1], [1, 0], [0, 0]],
    ...     variances=[10, 1],
    ...     labels=["woman", "man", "woman", "man"],
    ...     groups=["kitchen", "kitchen", "other", "other"],
    ... )
    >>> kitchen.features, kitchen.classes, kitchen.group_names, kitchen.prior
    (104, ('man', 'woman'), ('kitchen', 'other'), array([0.5, 0.5]))
    """

    shares: Any
    counts: Any
    means: Any
    variances: Any
    _: KW_ONLY
    labels: Any = None
    groups: Any = None

    def __post_init__(self) -> None:
        shares, counts = _checked_shares(self.shares), _checked_counts(self.counts)
        shape = (len(shares), len(counts))
        means, variances = _numbers("means", self.means), _numbers("variances", self.variances)
        expected = f"a row for each of {shape[0]} components and a column for each of {shape[1]}"
        if means.shape != shape:
            raise Mistake(f"means must have {expected} blocks; got shape {means.shape}.")
        try:
            variances = np.broadcast_to(variances, shape)
        except ValueError:
            raise Mistake(
                f"variances must be one number, one for each block, or have {expected} blocks; "
                f"got shape {variances.shape}."
            ) from None
        if not (variances > 0).all():
            raise Mistake(f"variances must be above 0; got {variances.min():g}.")
        labels = range(len(shares)) if self.labels is None else self.labels
        kept = counts > 0
        fields = {
            "shares": tuple(shares.tolist()),
            "counts": tuple(counts[kept].tolist()),
            "means": tuple(map(tuple, means[:, kept].tolist())),
            "variances": tuple(map(tuple, variances[:, kept].tolist())),
            "labels": _names("labels", labels, len(shares)),
            "groups": None if self.groups is None else _names("groups", self.groups, len(shares)),
        }
        for name, value in fields.items():
            object.__setattr__(self, name, value)
        if len(self.classes) < 2:
            raise Mistake(f"labels must name two classes or more; got only {self.classes[0]!r}.")

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        # A sweep hashes its mixture for every cell. Names are left out because the hash of text
        # differs between processes, and this value is pickled with the mixture.
        return hash((self.shares, self.counts, self.means, self.variances))

    @property
    def features(self) -> int:
        """The number of features."""
        return sum(self.counts)

    @cached_property
    def classes(self) -> tuple[Any, ...]:
        """The distinct labels, sorted as the axes of a confusion table are."""
        return tuple(sorted(set(self.labels)))

    @cached_property
    def group_names(self) -> tuple[Any, ...]:
        """The distinct groups, sorted. Without groups there is one, called 0."""
        return tuple(sorted(set(self.groups or [0])))

    @property
    def prior(self) -> Floats:
        """Each class's share of the rows."""
        return np.bincount(self._labels, self._shares).astype(float)

    def shifted(self, origin: float) -> "Mixture":
        """Subtract `origin` times the midpoint of the components' means from every point."""
        check_finite("origin", origin)
        means = self._moments.means
        return replace(self, means=means - origin * means.mean(axis=0))

    @cached_property
    def _moments(self) -> Moments:
        return Moments(*(np.array(a, float) for a in (self.counts, self.means, self.variances)))

    @property
    def _class_moments(self) -> Moments:
        """The moments with the components in the order of their classes."""
        (counts, means, variances), order = self._moments, self._labels.argsort()
        return Moments(counts, means[order], variances[order])

    @cached_property
    def _shares(self) -> Floats:
        return np.divide(self.shares, sum(self.shares))

    @cached_property
    def _labels(self) -> np.ndarray:
        """Each mixture component's class, as an index into `classes`."""
        return np.unique(self.labels, return_inverse=True)[1]

    @cached_property
    def _groups(self) -> np.ndarray:
        """Each mixture component's protected group, as an index into `group_names`."""
        return np.unique(self.groups or [0] * len(self.shares), return_inverse=True)[1]

    @property
    def _outputs(self) -> int:
        """The number of scores of a linear classifier: two classes need only one."""
        return 1 if len(self.classes) == 2 else len(self.classes)


class Blocks(NamedTuple):
    """A mixture's distinct blocks of identical features, as the solvers take them.

    The intercept is a last block: one feature that is always 1.
    """

    counts: Floats
    means: Floats  # by block and component
    variances: Floats  # by block and component

    @classmethod
    def of(cls, mixture: Mixture, *, rotate: bool) -> Self:
        """Find the blocks. With `rotate`, for a rule that commutes with rotations, find fewer."""
        counts, means, variances = mixture._moments
        distinct, block = np.unique(np.vstack([means, variances]).T, axis=0, return_inverse=True)
        counts = np.bincount(block, counts).astype(float)
        if rotate and len(counts) > _MOST_BLOCKS:
            counts, distinct = _rotate_blocks(counts, distinct)
        with_intercept = np.vstack([distinct, np.repeat([1, 0], len(means))])
        return cls(np.append(counts, 1), *np.hsplit(with_intercept, 2))

    @staticmethod
    def couple(means: Floats, by_component: Floats, by_block: Floats) -> Floats:
        """Assemble a Hessian over all blocks and all outputs of the classifier.

        It is sum_c kron(mu_c mu_c', by_component[c]), plus `by_block` on the diagonal.
        """
        *lead, count, size, _ = by_block.shape
        products = means[..., None, :] * means[..., None, :, :]
        pairs = mix(products.reshape(*lead, count**2, -1), by_component)
        pairs[..., :: count + 1, :, :] += by_block
        pairs = pairs.reshape(*lead, count, count, size, size).swapaxes(-3, -2)
        return pairs.reshape(*lead, count * size, -1)


def _rotate_blocks(counts: Floats, moments: Floats) -> tuple[Floats, Floats]:
    """Replace many blocks, whose `moments` are their means and then variances, by a few like them.

    Features of equal variances matter only through their number and the dot products of their
    components' means. So they rotate into at most one feature for each component, which hold the
    means, and a block of pure noise. If that leaves too many, variances within 10%, 20% or at most
    35% of each other are merged. The features that hold the means keep the variances along their
    own directions, so the error of merging is of the second order.
    """
    means, variances = np.hsplit(moments, 2)
    for width in (1e-9, 0.1, 0.2, 0.3):
        bins, kind = np.unique(np.log(variances) // width, axis=0, return_inverse=True)
        if len(bins) * (means.shape[1] + 1) <= _MOST_BLOCKS:
            break
    blocks = []
    for own in kind == np.arange(len(bins))[:, None]:
        axes = np.linalg.qr(scaled := np.sqrt(counts[own, None]) * means[own]).Q
        axes = axes @ np.linalg.eigh(axes.T * variances[own, 0] @ axes).eigenvectors
        blocks += [[1, *row] for row in np.hstack([axes.T @ scaled, axes.T**2 @ variances[own]])]
        if rest := counts[own].sum() - axes.shape[1]:
            blocks.append([rest, *0 * means[0], *np.average(variances[own], 0, counts[own])])
    table = np.array(blocks)
    return (table[:, 0], table[:, 1:]) if len(table) < len(counts) else (counts, moments)


def _numbers(name: str, values: Any) -> Floats:
    try:
        found = np.array(values, float)
    except (TypeError, ValueError, OverflowError):
        found = np.array(np.nan)
    if not np.isfinite(found).all():
        raise Mistake(f"{name} must be finite numbers, in rows of one length; got {values!r:.80}.")
    return found + 0.0  # -0.0 would give an equal value another digest


def _checked_shares(given: Any) -> Floats:
    shares = _numbers("shares", given)
    if shares.ndim != 1 or not (shares > 0).all() or abs(shares.sum() - 1) > 1e-6:
        raise Mistake(
            "shares must be a list of numbers above 0 that sum to 1, one for each component; "
            f"got {given!r:.80}, which sum to {shares.sum():.7g}."
        )
    return shares


def _checked_counts(given: Any) -> np.ndarray:
    if _numbers("counts", given).ndim != 1:
        raise Mistake(f"counts must list the number of features in each block; got {given!r:.60}.")
    for count in given:
        check_count("A block's count of features", count)
    if not any(given):
        raise Mistake("There are no features at all; give some block a count of 1 or more.")
    return np.array(given, np.int64)


def _names(name: str, given: Any, components: int) -> tuple[Any, ...]:
    values = np.array(given, object)
    names = tuple(v.item() if isinstance(v, np.generic) else v for v in values.flat)
    numbers = all(isinstance(v, int | float) and v == v for v in names)
    if values.shape != (components,) or not (numbers or all(isinstance(v, str) for v in names)):
        raise Mistake(
            f"{name} must give each of the {components} components a name, all of them numbers or "
            f"all text; got {given!r:.80}."
        )
    return names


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

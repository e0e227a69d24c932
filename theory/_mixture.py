"""A mixture of Gaussians with independent features: many classes, and protected groups."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from theory._checks import Mistake, NoPrediction, check_count, check_finite
from theory._numerics import Floats, mix

_MOST_BLOCKS = 200  # beyond which the solvers take seconds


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
    components' means, so one block for each component can stand for them all. If that leaves too
    many, variances within 5%, 10% or at most 20% of each other are taken as equal.
    """
    means, variances = np.hsplit(moments, 2)
    for width in (1e-9, 0.05, 0.1, 0.2):
        bins, kind = np.unique(np.log(variances) // width, axis=0, return_inverse=True)
        if len(bins) * means.shape[1] <= _MOST_BLOCKS:
            break
    else:
        return counts, moments
    blocks = []
    for own in kind == np.arange(len(bins))[:, None]:
        factor = np.linalg.qr(np.sqrt(counts[own, None]) * means[own], mode="r")
        count, variance = (
            counts[own].sum() / len(factor),
            np.average(variances[own], 0, counts[own]),
        )
        blocks += [[count, *row, *variance] for row in factor / np.sqrt(count)]
    table = np.array(blocks)
    return table[:, 0], table[:, 1:]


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

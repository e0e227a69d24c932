"""The arithmetic of a `Correction`, on logits and codes that are already checked."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from fwba_jax._correction import arguments
from fwba_jax._correction.calibration import calibrate
from fwba_jax._correction.groups import (
    GroupOffsets,
    calibration_intercepts,
    fit_groups,
    membership,
)
from fwba_jax._correction.inferred_groups import ByGroup, Chances
from fwba_jax._correction.offsets import (
    Progress,
    best_class,
    matching_offsets,
    shares_of,
    shortfall,
    too_few_rows,
    weighted_to,
)
from fwba_jax._correction.shift import (
    Calibrated,
    Reference,
    estimate_prior,
    fit_reference,
    shares_moved,
)
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import ByRow, Coded, Codes, effective_rows, rows_stood_for
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.score_kinds import resemble_probabilities
from fwba_jax._inputs.scores import ByClass, Kind, Scores, floor_of, floored


@dataclass(frozen=True, eq=False)
class LogitCorrection:
    """The base class of `Correction`: its fields, and its arithmetic on already checked logits.

    `Correction` documents the fields. These methods return warnings, or keep them in `caveats`.
    """

    columns: list[str]
    kind: Kind
    classes: list[Any]
    prior: ByClass
    offsets: ByClass
    floor: float
    caveats: tuple[str, ...] = ()
    prior_interval: np.ndarray | None = None
    per_label: tuple[Self, ...] = field(default=(), repr=False)
    group_columns: list[str] = field(default_factory=list)
    _by_group: GroupOffsets | None = field(default=None, repr=False)
    _calibrated: Calibrated | None = field(default=None, repr=False)
    _reference: Reference | None = field(default=None, repr=False)
    # The shares predicted when it was fitted, and on how many rows. Format 1 saved neither.
    _predicted: ByClass | None = field(default=None, repr=False)
    _rows: float = field(default=300, repr=False)
    # Whether it was fitted to logits that lie between 0 and 1, such as similarities.
    _in_unit_range: bool = field(default=False, repr=False)
    # Whether it was fitted to percentages, which a few later rows could not show.
    _percentages: bool = field(default=False, repr=False)

    @property
    def groups(self) -> list[Any]:
        """The names of the protected groups; empty if the correction was fitted without any."""
        by_group = (self.per_label or (self,))[0]._by_group
        return by_group.names if by_group else []

    @property
    def group_offsets(self) -> ByGroup:
        """What is added to each class's logit in each protected group, on top of `offsets`."""
        if self.per_label:
            return np.column_stack([part.group_offsets[:, 1] for part in self.per_label])
        return self._by_group.known if self._by_group else np.zeros((0, len(self.classes)))

    @property
    def infers_groups(self) -> bool:
        """Whether the correction accepts group probabilities (`group_scores`) for new rows."""
        by_group = (self.per_label or (self,))[0]._by_group
        return by_group is not None and by_group.inferred is not None

    @classmethod
    def _from_logits(
        cls,
        logits: Scores,
        classes: Sequence[Any],
        *,
        codes: Codes | None = None,
        shares: ByClass | None = None,
        weight: ByRow | None = None,
        groups: Coded | None = None,
        group_scores: Chances | None = None,
        kind: Kind = "logits",
        columns: Sequence[str] = (),
        calibrated: bool = False,
        any_size: bool = False,
        start: ByClass | None = None,
        progress: Progress = None,
    ) -> Self:
        """Fit a correction to checked logits, so that the predicted class shares match `shares`.

        `codes` are the true classes, with -1 for no label; their shares are the default. `start` is
        a guess at the offsets. Unless `any_size`, a prior is not forced on a few unlabeled rows.
        """
        floor, weight = floor_of(logits), np.ones(len(logits)) if weight is None else weight
        used = (weight > 0) if codes is None else (weight > 0) & (codes >= 0)
        if codes is None and not any_size and (few := too_few_rows(used.sum(), len(classes))):
            raise Mistake(few)
        if codes is None and groups:
            raise Mistake("To predict each group at its own rates, give the true labels too.")
        if not used.all():
            logits, codes, weight, group_scores = _rows_of(
                used, logits, codes, weight, group_scores
            )
            groups = groups and Coded(groups.codes[used], groups.names)
        rows = rows_stood_for(weight)
        weight, shares = weighted_to(shares, codes, weight, classes)
        logits = floored(logits, floor)
        offsets = matching_offsets(
            logits, codes, shares, weight, rows, start=start, progress=progress
        )
        predicted = shares_of(best_class(logits, offsets), weight, len(classes))
        margins = np.diff(logits[:1000]) if len(classes) == 2 else logits
        fitted = cls(
            *(list(columns), kind, list(classes), shares, offsets, floor),
            caveats=shortfall(predicted, shares, weight),
            _predicted=predicted,
            _rows=effective_rows(weight),
            _in_unit_range=any(map(resemble_probabilities, (logits, margins))),
        )
        if codes is None:
            return fitted
        if calibrated:
            fitted = fitted._calibrate(logits, codes, weight, rows)
            assert fitted._calibrated
            fitted = replace(
                fitted, _reference=fit_reference(fitted._calibrated, logits, codes, weight)
            )
        return fitted._add_groups(logits, codes, weight, groups, group_scores, progress)

    def _calibrate(self, logits: Scores, codes: Codes, weight: ByRow, rows: float) -> Self:
        """Copy the correction, adding a calibration fitted to finite logits and their labels."""
        calibration = calibrate(logits, codes, weight, rows, self.offsets)
        return replace(self, _calibrated=Calibrated(calibration, self.offsets, self.prior))

    def _add_groups(
        self,
        logits: Scores,
        codes: Codes,
        weight: ByRow,
        groups: Coded | None,
        chances: Chances | None,
        progress: Progress = None,
    ) -> Self:
        """Copy the correction, adding fitted class offsets for each of the protected `groups`."""
        if groups is None:
            return self
        found, caveats = fit_groups(logits, self.offsets, codes, weight, groups, chances, progress)
        if self._calibrated:
            member = membership(groups.codes, len(found.names))
            intercepts = calibration_intercepts(self._probabilities(logits), codes, weight, member)
            found = found._replace(intercepts=intercepts)
        return replace(self, _by_group=found, caveats=self.caveats + caveats)

    def _unseen_groups(self, groups: Coded) -> str:
        """A warning, if some rows' groups are missing or were not fitted; else ""."""
        unseen = arguments.group_codes(groups, self.groups) < 0
        if not unseen.any():
            return ""
        names = [(*groups.names, None)[code] for code in np.unique(groups.codes[unseen])]
        return (
            f"{unseen.sum():,} rows have a group that is missing, or was not seen in fitting: "
            f"{listing(names, 10)}. They get the offsets that are common to all rows."
        )

    def _membership(self, groups: Coded | None, group_scores: Chances | None) -> Any:
        """Each row's probability of each protected group (one-hot if known), or None."""
        if self._by_group is None or groups is None:
            return self._by_group and group_scores
        return membership(arguments.group_codes(groups, self.groups), len(self.groups))

    def _with_groups(
        self, logits: Scores, groups: Coded | None = None, group_scores: Chances | None = None
    ) -> Scores:
        """Make logits finite, and add each row's protected-group offsets, not the common ones."""
        logits, member = floored(logits, self.floor), self._membership(groups, group_scores)
        if member is None or self._by_group is None:
            return logits
        table = self._by_group.known if groups else self._by_group.inferred
        return logits + member.astype(logits.dtype) @ np.asarray(table, logits.dtype)

    def _choose(
        self, logits: Scores, groups: Coded | None = None, group_scores: Chances | None = None
    ) -> Codes:
        """Predict each row's class after adding the offsets, as an index into `classes`."""
        return best_class(self._with_groups(logits, groups, group_scores), self.offsets)

    def _probabilities(
        self, logits: Scores, groups: Coded | None = None, group_scores: Chances | None = None
    ) -> Scores:
        if self._calibrated is None:
            return softmax(self._with_groups(logits, groups, group_scores) + self.offsets, axis=1)
        chances = self._calibrated.probabilities(floored(logits, self.floor), self.prior)
        member = self._membership(groups, group_scores)
        # Inferred groups usually come from the model's own features, so they add little to these.
        if groups and self._by_group and self._by_group.intercepts is not None:
            chances *= np.exp(member @ self._by_group.intercepts)
            chances /= chances.sum(axis=1, keepdims=True)
        return chances

    def _shares_moved(
        self,
        logits: Scores,
        groups: Coded | None = None,
        group_scores: Chances | None = None,
        *,
        chosen: Codes | None = None,
    ) -> str:
        """A warning, if the predicted class shares clearly differ from the fitted ones; else ""."""
        expected, rows = self.prior if self._predicted is None else self._predicted, self._rows
        if len(logits) < 50 or not self.prior.all():
            return ""
        if (member := self._membership(groups, group_scores)) is not None and self._by_group:
            mix = member.mean(axis=0)  # another mix of the groups is no change within any
            expected = mix @ self._by_group.predicted + (1 - mix.sum()) * expected
            rows = 1 / (mix**2 @ (1 / self._by_group.rows) + (1 - mix.sum()) ** 2 / rows)
        chosen = self._choose(logits, groups, group_scores) if chosen is None else chosen
        found = np.bincount(chosen, minlength=len(expected)) / len(chosen)
        return shares_moved(found, expected, len(chosen), rows)

    def _adapt(
        self,
        logits: Scores,
        groups: Coded | None = None,
        group_scores: Chances | None = None,
        weight: ByRow | None = None,
    ) -> Self:
        if self._reference is None and not self.prior.all():  # a label that no fitted row had
            return replace(self, prior_interval=np.array([[0.0, 1.0]] * 2))
        if self._calibrated is None or self._reference is None:
            raise Mistake(
                "Estimating a new prior needs calibrated scores, and these offsets were fitted "
                "without labels, or saved by an earlier release. Fit them again, with the labels."
            )
        weight = np.ones(len(logits)) if weight is None else weight
        if few := too_few_rows(int(np.count_nonzero(weight)), len(self.classes)):
            raise Mistake(few)
        rows, old = effective_rows(weight), self._calibrated
        logits = floored(logits, self.floor)
        shares, interval, moved, caveats = estimate_prior(old, self._reference, logits, weight)
        scores, offsets = self._with_groups(logits, groups, group_scores), old.offsets
        if moved:  # following a move that is within chance would only add noise
            offsets = matching_offsets(scores, None, shares, weight, rows)
        chosen = best_class(scores, offsets)
        predicted, by_group = shares_of(chosen, weight, len(shares)), self._by_group
        if by_group and (member := self._membership(groups, group_scores)) is not None:
            counts = member.T @ (weight[:, None] * (chosen[:, None] == np.arange(len(shares))))
            counts += 1e-9 * predicted  # for a group that these rows lack
            sizes = counts.sum(axis=1)
            by_group = by_group._replace(
                predicted=counts / sizes[:, None], rows=np.maximum(rows * sizes / weight.sum(), 1)
            )
        return replace(
            self,
            prior=shares,
            prior_interval=interval,
            offsets=offsets,
            caveats=caveats + (shortfall(predicted, shares, weight) if moved else ()),
            _by_group=by_group,
            _predicted=predicted,
            _rows=rows,
        )


def _rows_of(rows: np.ndarray, *arrays: Any) -> list[Any]:
    return [None if array is None else array[rows] for array in arrays]

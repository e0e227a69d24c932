"""`Correction`: a fitted fix, which turns a model's scores into decisions and probabilities."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from fwba_jax._correction import arguments, storage
from fwba_jax._correction.groups import GroupOffsets
from fwba_jax._correction.logit_correction import LogitCorrection
from fwba_jax._correction.offsets import class_shares
from fwba_jax._inputs.checks import Caution, Mistake
from fwba_jax._inputs.labels import Codes, check_aligned, label_array
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.score_kinds import read_scores, resemble_probabilities
from fwba_jax._inputs.scores import (
    Columns,
    Kind,
    Scores,
    as_columns,
    complete_logits,
    floor_of,
    unpack_scores,
)
from fwba_jax._io.files import write_atomically


class Correction(LogitCorrection):
    """An offset for each class's logit, so that each class is predicted as often as it occurs.

    Make one with `fit`, `load` or `adapt`.

    Attributes:
        columns, kind: The names of the score columns, and what they hold.
        classes, prior, offsets: Each class's label, its wanted share, and its offset.
        floor: The logit that a probability of zero counts as.
        caveats: Warnings from the fit, such as that ties kept the shares from matching.
        prior_interval: After `adapt`, a 95% interval for each class's share.
        per_label: With several labels a row, a correction of two classes for each label. Then
            `classes` are the labels, and `prior` is each one's rate.
        group_columns: The columns that `fwba fix` took the groups from.

    >>> rng = np.random.default_rng(0)
    >>> y = np.arange(1000) % 2
    >>> scores = 2 * y + rng.normal(size=1000)  # logits that favor class 1
    >>> correction = Correction.fit(scores, y=y)
    >>> float(np.mean(scores > 0).round(1)), float(correction.predict(scores).mean().round(1))
    (0.7, 0.5)
    """

    @classmethod
    def fit(
        cls,
        scores: Any,
        *,
        y: Any = None,
        prior: Any = None,
        groups: Any = None,
        group_scores: Any = None,
        sample_weight: Any = None,
        kind: Kind | None = None,
    ) -> Self:
        """Fit class offsets, and with `y` a calibration, to a model's scores on held-out rows.

        Args:
            scores: A column for each class, or one for the second of two. A data frame's columns
                are named after the classes; others follow the sorted labels.
            y: The true labels. A matrix of 0 and 1 means several labels a row.
            prior: The classes' shares: a list, a mapping, "uniform", or the second class's. Without
                `y` it is your claim about these very rows. With `y`, they are weighted to it.
            groups: Each row's protected group, in one column or several. Each group is then
                predicted at its own rates; a small one leans on the common offsets.
            group_scores: Each row's chance of being in each group, for when new rows will come
                without their group. They are given beside `groups`.
            sample_weight: How many cases each row stands for.
            kind: "probabilities", "logits", "log-probabilities" or "losses". It is guessed only
                where the numbers leave no doubt.
        """
        if prior is None and y is None:
            raise Mistake("Give the prior to match, such as prior='uniform', or the true labels y.")
        scores = unpack_scores(scores)
        check_aligned(scores=scores, y=y, groups=groups, group_scores=group_scores)
        values, names = as_columns(scores, "scores"), arguments.column_names(scores)
        given = arguments.fitting_groups(groups, group_scores)
        given["weight"] = arguments.aligned_weights(sample_weight, scores)
        several = arguments.label_matrix(y, names, values.shape[1])
        classes, codes = several or arguments.classes_and_codes(names, values.shape[1], y)
        reading = read_scores(values, kind, truth=codes, multilabel=bool(several))
        values, kind, notes, _ = reading
        columns = [str(name) for name in names or classes[-values.shape[1] :]]
        given |= {"kind": kind, "calibrated": True}
        if several:
            rates = arguments.label_rates(prior, classes)
            parts = [
                cls._of_one_label(complete_logits(values[:, [j]], kind), own, rates[j], **given)
                for j, own in enumerate(several[1].T)
            ]
            fitted = cls._of_labels(parts, classes, kind, columns)
        else:
            logits = complete_logits(values, kind)
            shares = None if prior is None else class_shares(prior, classes, "prior")
            fitted = cls._from_logits(
                logits, classes, codes=codes, shares=shares, columns=columns, **given
            )
        _warn([*(note for note in notes if isinstance(note, Caution)), *fitted.caveats])
        return replace(fitted, _percentages=reading.were_percentages)

    def predict(self, scores: Any, *, groups: Any = None, group_scores: Any = None) -> np.ndarray:
        """Predict each row's class from its corrected scores; for multi-label data, a 0/1 matrix.

        It warns of a group that it has not seen, and if the classes' shares have clearly moved.
        """
        parts, given, notes = self._new_rows(scores, groups, group_scores)
        chosen = [part._choose(logits, **given) for part, logits in parts]
        moved = (
            part._shares_moved(logits, **given, chosen=own)
            for (part, logits), own in zip(parts, chosen, strict=True)
        )
        _warn([*notes, next(filter(None, moved), "")])
        if self.per_label:
            return np.column_stack(chosen)
        return label_array(self.classes)[chosen[0]]

    def predict_proba(self, scores: Any, *, groups: Any = None, group_scores: Any = None) -> Scores:
        """Each row's probability of each class, or label, calibrated for `prior`.

        Their argmax would bring the bias back, so it may differ from `predict`. A correction that
        was fitted without labels has no calibration: it warns, and applies only its offsets.
        """
        parts, given, notes = self._new_rows(scores, groups, group_scores)
        _warn([*notes, _UNCALIBRATED * any(part._calibrated is None for part, _ in parts)])
        chances = [part._probabilities(logits, **given) for part, logits in parts]
        return np.column_stack([each[:, 1] for each in chances]) if self.per_label else chances[0]

    def adapt(
        self,
        scores: Any,
        *,
        groups: Any = None,
        group_scores: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Estimate the class prior of these unlabeled rows, and return a new correction for it.

        It assumes that each class's scores are distributed as they were, and warns if they cannot
        be. The estimate is in `prior`, and its 95% interval in `prior_interval`. If it is within
        chance of the old prior, the offsets stay as they were fitted.
        """
        parts, given, notes = self._new_rows(scores, groups, group_scores, need_groups=False)
        given["weight"] = arguments.aligned_weights(sample_weight, scores)
        new = [part._adapt(logits, **given) for part, logits in parts]
        if self.per_label:
            new = [self._with_labels(new)]
        _warn([*notes, *new[0].caveats])
        return new[0]

    def to_json(self) -> str:
        """Serialize the correction as the JSON text that `save` writes."""
        return storage.to_json(self)

    def save(self, path: str | Path) -> None:
        """Write the correction to a JSON file, which `load` and `fwba fix --offsets` read."""
        write_atomically(Path(path), self.to_json())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a correction written by `save` or `fwba fix`, of this release or an earlier one."""
        fields = storage.read_fields(Path(path))
        parts = tuple(cls(**part) for part in fields.pop("per_label", ()))
        return cls(**fields, per_label=parts)

    @classmethod
    def _of_one_label(cls, logits: Scores, codes: Codes, rate: float | None, **given: Any) -> Self:
        """Fit the binary correction for one label of multi-label data, to the positive `rate`.

        It changes nothing if no row has the label, or all do.
        """
        weight = given.get("weight")
        counted = (codes >= 0) & (weight is None or weight > 0)
        if len(found := np.unique(codes[counted])) == 2:
            shares = None if rate is None else np.array([1 - rate, rate])
            return cls._from_logits(logits, (0, 1), codes=codes, shares=shares, **given)
        by_group = None
        if groups := given.get("groups"):
            zeros = np.zeros((len(groups.names), 2))
            inferred = None if given.get("group_scores") is None else zeros
            by_group = GroupOffsets(groups.names, zeros, zeros, np.ones(len(zeros)), inferred)
        always = float(found.any())
        caveat = f"{'Every' if always else 'No'} labeled row has it, so its scores are left alone."
        fields = [0, 1], np.array([1 - always, always]), np.zeros(2), floor_of(logits), (caveat,)
        return cls([], given.get("kind", "logits"), *fields, _by_group=by_group)

    @classmethod
    def _of_labels(
        cls, parts: Sequence[Self], labels: Sequence[Any], kind: Kind, columns: Sequence[str]
    ) -> Self:
        """Combine binary corrections, one for each label, into a single multi-label correction."""
        by_caveat: dict[str, list[Any]] = {}
        for label, part in zip(labels, parts, strict=True):
            for caveat in part.caveats:
                by_caveat.setdefault(caveat, []).append(label)
        intervals = [part.prior_interval for part in parts if part.prior_interval is not None]
        return cls(
            *(list(columns), kind, list(labels)),
            prior=np.array([part.prior[1] for part in parts]),
            offsets=np.array([part.offsets[1] for part in parts]),
            floor=min(part.floor for part in parts),
            caveats=tuple(f"Label {listing(own, 10)}: {text}" for text, own in by_caveat.items()),
            prior_interval=np.array(intervals)[:, 1] if len(intervals) == len(parts) else None,
            per_label=tuple(parts),
            _in_unit_range=all(part._in_unit_range for part in parts),
        )

    def _with_labels(self, parts: Sequence[Self]) -> Self:
        """Copy this multi-label correction, with `parts` as its labels' binary corrections."""
        joined = self._of_labels(parts, self.classes, self.kind, self.columns)
        return replace(joined, group_columns=self.group_columns, _percentages=self._percentages)

    def _rescale(self, values: Columns) -> Columns:
        """Divide new scores by 100, if the correction was fitted to percentages."""
        if self._percentages and resemble_probabilities(values):
            raise Mistake("The offsets are for percentages, and these scores are at most 1.")
        return values / 100 if self._percentages else values

    def _read(self, values: Columns) -> Columns:
        """Check that new scores are of the fitted kind, such as logits, and return them."""
        if self.kind == "logits" and not self._in_unit_range and resemble_probabilities(values):
            raise Mistake("The offsets are for logits, and these scores are probabilities.")
        return read_scores(values, self.kind, multilabel=bool(self.per_label)).values

    def _new_rows(
        self, scores: Any, groups: Any, group_scores: Any, *, need_groups: bool = True
    ) -> tuple[list[tuple[Any, Scores]], dict[str, Any], list[str]]:
        """Check the scores and groups of new rows, as given to `predict` or `adapt`.

        Returns (correction, logits) pairs, one for each label of multi-label data or else just one;
        the groups as keyword arguments; and warnings.
        """
        scores = unpack_scores(scores)
        check_aligned(scores=scores, groups=groups, group_scores=group_scores)
        values, notes = arguments.fitted_columns(scores, [self.columns, self.classes], "scores")
        given = arguments.later_groups(groups, group_scores, self.groups, self.infers_groups)
        if need_groups and self.groups and groups is None and group_scores is None:
            raise Mistake(
                f"This correction has offsets for the groups {listing(self.groups, 10)}, so it "
                f"needs each row's group{', or group_scores' * self.infers_groups}."
            )
        if given["groups"]:
            notes.append(self._unseen_groups(given["groups"]))
        values = self._read(self._rescale(values))
        if self.per_label and values.shape[1] != len(self.per_label):
            raise Mistake(f"scores must have a column for each of {listing(self.classes)}.")
        columns = np.hsplit(values, len(self.per_label) or 1)
        logits = [complete_logits(each, self.kind) for each in columns]
        return list(zip(self.per_label or (self,), logits, strict=True)), given, notes


_UNCALIBRATED = (
    "These probabilities are not calibrated: the correction was fitted without labels, or saved by "
    "an earlier release. Fit it again with y to calibrate them."
)


def _warn(messages: Iterable[str]) -> None:
    for message in filter(None, messages):
        warnings.warn(message, stacklevel=3)

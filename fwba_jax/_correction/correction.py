"""`Correction`: a fitted fix, which turns a model's scores into decisions and probabilities."""

import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from fwba_jax._correction import arguments, groups, shift, storage
from fwba_jax._correction.arguments import FittingRows, NewRows
from fwba_jax._correction.groups import ByGroup, GroupOffsets
from fwba_jax._correction.matching import fit_classes, fit_labels
from fwba_jax._correction.offsets import (
    best_class,
    matching_offsets,
    shares_of,
    shortfall,
    too_few_rows,
)
from fwba_jax._inputs.checks import Caution, Mistake
from fwba_jax._inputs.labels import ByRow, check_aligned, effective_rows, label_array
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.score_kinds import read_scores, resemble_probabilities
from fwba_jax._inputs.scores import (
    ByClass,
    Columns,
    Kind,
    Scores,
    as_columns,
    as_logits,
    check_complete,
    floored,
    unpack_scores,
)
from fwba_jax._io.files import write_atomically

Warn = Callable[[str], Any] | None

# Pickles name the classes that they hold by these modules.
sys.modules["fwba_jax._correction.inferred_groups"] = groups
sys.modules["fwba_jax._correction.likelihood"] = shift


@dataclass(frozen=True, eq=False)
class Correction:
    """An offset for each class's logit, so that each class is predicted as often as it occurs.

    Make one with `fit`, `load` or `adapt`. Its fields are the keys of the file that `save` writes.

    The methods that take new scores share these arguments:

    - `groups` or `group_scores`, as in `fit`, if the correction was fitted with them.
    - `kind` says what these scores are. By default they must be what the fitted ones were.
    - `warn` is called with the text of each warning, in place of `warnings.warn`.

    Attributes:
        columns, kind: The names of the score columns, and what they hold.
        classes, prior, offsets: Each class's label, its wanted share, and its offset.
        floor: The logit that a probability of zero counts as.
        caveats: Warnings from the fit, such as that ties kept the shares from matching.
        prior_interval: After `adapt`, a 95% interval for each class's share.
        per_label: With several labels a row, a correction of two classes for each label. Then
            `classes` are the labels, and `prior` is each one's rate.
        group_columns: The names of the columns that the protected groups came from.
        by_group, calibrated, reference: What was fitted for each protected group, for
            `predict_proba`, and for `adapt`.
        predicted, rows: The class shares that it predicted when it was fitted, and on how many
            rows. New rows are compared with these.
        in_unit_range, percentages: Whether the fitted scores were logits between 0 and 1, such as
            similarities; or percentages. A few new rows could not show either.

    >>> rng = np.random.default_rng(0)
    >>> y = np.arange(1000) % 2
    >>> scores = 2 * y + rng.normal(size=1000)  # logits that favor class 1
    >>> correction = Correction.fit(scores, y=y)
    >>> float(np.mean(scores > 0).round(1)), float(correction.predict(scores).mean().round(1))
    (0.7, 0.5)
    """

    columns: list[str]
    kind: Kind
    classes: list[Any]
    prior: ByClass
    offsets: ByClass
    floor: float
    caveats: tuple[str, ...] = ()
    prior_interval: shift.Intervals | None = None
    per_label: tuple["Correction", ...] = field(default=(), repr=False)
    group_columns: list[str] = field(default_factory=list)
    by_group: GroupOffsets | None = field(default=None, repr=False)
    calibrated: shift.Calibrated | None = field(default=None, repr=False)
    reference: shift.Reference | None = field(default=None, repr=False)
    predicted: ByClass | None = field(default=None, repr=False)
    rows: float = 300
    in_unit_range: bool = False
    percentages: bool = False

    @staticmethod
    def fit(
        scores: Any,
        *,
        y: Any = None,
        prior: Any = None,
        groups: Any = None,
        group_scores: Any = None,
        sample_weight: Any = None,
        kind: Kind | None = None,
        classes: Sequence[Any] | None = None,
        offsets: Any = None,
        warn: Warn = None,
    ) -> "Correction":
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
            classes: The class of each column, whatever its name. For a single column, give both
                classes, with the one that it scores last.
            offsets: An offset of your own for each class. They are kept, and only the calibration
                and the groups' offsets are fitted.
            warn: Called with the text of each warning, in place of `warnings.warn`.
        """
        scores = unpack_scores(scores)
        check_aligned(scores=scores, y=y, groups=groups, group_scores=group_scores)
        values, names = as_columns(scores, "scores"), arguments.column_names(scores)
        classes, codes = arguments.read_classes(names, values.shape[1], y, prior, classes)
        multilabel = codes is not None and codes.ndim == 2
        reading = read_scores(values, kind, truth=codes, multilabel=multilabel)
        family = MultiLabelCorrection if multilabel else Correction
        rows = FittingRows(
            check_complete(family._as_logits(reading.values, reading.kind)),
            codes,
            arguments.aligned_weights(sample_weight, scores),
            *arguments.fitting_groups(groups, group_scores),
        )
        offsets = None if offsets is None else arguments.read_offsets(offsets, classes)
        fitted = replace(
            family._fit(rows, reading.kind, classes, prior, offsets),
            columns=list(map(str, names or classes[-values.shape[1] :])),
            group_columns=list(map(str, arguments.column_names(groups))),
            percentages=reading.were_percentages,
        )
        cautions = [note for note in reading.notes if isinstance(note, Caution)]
        _issue([*cautions, *fitted.caveats], warn)
        return fitted

    def logits(self, scores: Any, *, kind: Kind | None = None, warn: Warn = None) -> np.ndarray:
        """Convert new scores to a logit for each class, before any offset.

        The shape is (rows, classes), or with several labels a row, (labels, rows, 2). A row that
        lacks scores has no finite maximum.
        """
        known = [self.columns, self.classes]
        values, notes = arguments.fitted_columns(unpack_scores(scores), known, "scores")
        if self.per_label and values.shape[1] != len(self.classes):
            raise Mistake(f"scores must have a column for each of {listing(self.classes)}.")
        if kind is None and resemble_probabilities(values):
            if self.percentages:
                raise Mistake("The offsets are for percentages, and these scores are at most 1.")
            if self.kind == "logits" and not self.in_unit_range:
                raise Mistake("The offsets are for logits, and these scores are probabilities.")
        if kind is None and self.percentages:
            values = values / 100
        reading = read_scores(values, kind or self.kind, multilabel=bool(self.per_label))
        _issue(notes, warn)
        return self._as_logits(reading.values, reading.kind)

    def decision_function(
        self,
        scores: Any,
        *,
        groups: Any = None,
        group_scores: Any = None,
        kind: Kind | None = None,
        warn: Warn = None,
    ) -> np.ndarray:
        """Each row's corrected logit for each class. `predict` takes the largest.

        With two classes it is one number, positive where the second class is predicted; with
        several labels a row, one such number for each label.
        """
        rows = self._new_rows(scores, groups, group_scores, kind)
        _issue(rows.notes, warn)
        return self._decision_function(rows)

    def predict(
        self,
        scores: Any,
        *,
        groups: Any = None,
        group_scores: Any = None,
        kind: Kind | None = None,
        warn: Warn = None,
    ) -> np.ndarray:
        """Predict each row's class from its corrected scores; for multi-label data, a 0/1 matrix.

        It warns of a group that it has not seen, and if the classes' shares have clearly moved.
        """
        predicted = self._predict(rows := self._new_rows(scores, groups, group_scores, kind))
        _issue(rows.notes, warn)
        return predicted

    def predict_proba(
        self,
        scores: Any,
        *,
        groups: Any = None,
        group_scores: Any = None,
        kind: Kind | None = None,
        warn: Warn = None,
    ) -> Scores:
        """Each row's probability of each class, or label, calibrated for `prior`.

        Their argmax would bring the bias back, so it may differ from `predict`. A correction that
        was fitted without labels has no calibration: it warns, and applies only its offsets.
        """
        chances = self._predict_proba(rows := self._new_rows(scores, groups, group_scores, kind))
        _issue(rows.notes, warn)
        return chances

    def adapt(
        self,
        scores: Any,
        *,
        groups: Any = None,
        group_scores: Any = None,
        sample_weight: Any = None,
        kind: Kind | None = None,
        warn: Warn = None,
    ) -> "Correction":
        """Estimate the class prior of these unlabeled rows, and return a new correction for it.

        It assumes that each class's scores are distributed as they were, and warns if they cannot
        be. The estimate is in `prior`, and its 95% interval in `prior_interval`. If it is within
        chance of the old prior, the offsets stay as they were fitted.
        """
        rows = self._new_rows(scores, groups, group_scores, kind, need_groups=False)
        adapted = self._adapt(rows, arguments.aligned_weights(sample_weight, scores))
        _issue([*rows.notes, *adapted.caveats], warn)
        return adapted

    @property
    def groups(self) -> list[Any]:
        """The names of the protected groups; empty if the correction was fitted without any."""
        by_group = (self.per_label or [self])[0].by_group
        return by_group.names if by_group else []

    @property
    def group_offsets(self) -> ByGroup:
        """What is added to each class's logit in each protected group, on top of `offsets`."""
        return self.by_group.known if self.by_group else np.zeros((0, len(self.classes)))

    @property
    def infers_groups(self) -> bool:
        """Whether the correction accepts group probabilities (`group_scores`) for new rows."""
        by_group = (self.per_label or [self])[0].by_group
        return by_group is not None and by_group.inferred is not None

    def to_json(self) -> str:
        """Serialize the correction as the JSON text that `save` writes."""
        return storage.to_json(self)

    def save(self, path: str | Path) -> None:
        """Write the correction to a JSON file, which `load` and `fwba fix --offsets` read."""
        write_atomically(Path(path), self.to_json())

    @staticmethod
    def load(path: str | Path) -> "Correction":
        """Read a correction written by `save` or `fwba fix`, of this release or an earlier one."""
        fields, labels = storage.read_fields(Path(path), Correction)
        parts = tuple(Correction(**label) for label in labels)
        return (MultiLabelCorrection if parts else Correction)(**fields, per_label=parts)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An earlier release's pickles have underscores before some fields, and only this class.
        vars(self).update({name.lstrip("_"): value for name, value in state.items()})
        if self.per_label:
            object.__setattr__(self, "__class__", MultiLabelCorrection)

    def _new_rows(
        self, scores: Any, groups: Any, chances: Any, kind: Kind | None, need_groups: bool = True
    ) -> NewRows:
        """Check the scores, and the groups or group probabilities, of new rows."""
        scores, notes = unpack_scores(scores), list[str]()
        check_aligned(scores=scores, groups=groups, group_scores=chances)
        logits = check_complete(self.logits(scores, kind=kind, warn=notes.append))
        if need_groups and self.groups and groups is None and chances is None:
            raise Mistake(
                f"This correction has offsets for the groups {listing(self.groups, 10)}, so it "
                f"needs each row's group{', or group_scores' * self.infers_groups}."
            )
        if not self.groups and (groups is not None or chances is not None):
            raise Mistake("This correction was fitted without groups; leave them out.")
        member = None
        if groups is not None:
            member = arguments.known_membership(groups, self.groups, self.group_columns, notes)
        elif chances is not None:
            if not self.infers_groups:
                raise Mistake("This correction was fitted without group_scores; give the groups.")
            values, _ = arguments.fitted_columns(chances, [self.groups], "group_scores")
            member = arguments.group_chances(values)
        return NewRows(logits, member, notes)

    # The arithmetic, on checked rows. `MultiLabelCorrection` repeats each step for every label.

    _as_logits = staticmethod(as_logits)

    @classmethod
    def _fit(
        cls, rows: FittingRows, kind: Kind, classes: list[Any], prior: Any, offsets: Any
    ) -> "Correction":
        return cls([], kind, classes, **fit_classes(rows, classes, prior, offsets))

    def _with_groups(self, rows: NewRows) -> Scores:
        """Make the logits finite, and add each row's group's offsets, but not the common ones."""
        logits = floored(rows.logits, self.floor)
        if self.by_group is None or rows.member is None:
            return logits
        return self.by_group.add_to(logits, rows.member)

    def _decision_function(self, rows: NewRows) -> np.ndarray:
        scores = self._with_groups(rows) + self.offsets
        return scores[:, 1] - scores[:, 0] if len(self.classes) == 2 else scores

    def _predict(self, rows: NewRows) -> np.ndarray:
        chosen = best_class(self._with_groups(rows), self.offsets)
        expected, size = self.prior if self.predicted is None else self.predicted, self.rows
        if self.by_group and rows.member is not None:
            expected, size = self.by_group.expected_shares(rows.member, expected, size)
        if self.prior.all():
            rows.notes.append(shift.shares_moved(chosen, expected, size))
        return label_array(self.classes)[chosen]

    def _predict_proba(self, rows: NewRows) -> Scores:
        if self.calibrated is None:
            rows.notes.append(f"These probabilities are not calibrated: {_NO_CALIBRATION}")
            return softmax(self._with_groups(rows) + self.offsets, axis=1)
        chances = self.calibrated.probabilities(floored(rows.logits, self.floor), self.prior)
        return self.by_group.recalibrate(chances, rows.member) if self.by_group else chances

    def _adapt(self, rows: NewRows, weight: ByRow) -> "Correction":
        if self.reference is None and not self.prior.all():  # a label that no fitted row had
            return replace(self, prior_interval=np.array([[0.0, 1.0]] * 2))
        if self.calibrated is None or self.reference is None:
            raise Mistake(f"Estimating a new prior needs calibrated scores, but {_NO_CALIBRATION}")
        if few := too_few_rows(int(np.count_nonzero(weight)), len(self.classes)):
            raise Mistake(few)
        shares, interval, moved, caveats = shift.estimate_prior(
            self.calibrated, self.reference, floored(rows.logits, self.floor), weight
        )
        scores, offsets = self._with_groups(rows), self.calibrated.offsets
        size, by_group = effective_rows(weight), self.by_group
        if moved:  # following a move that is within chance would only add noise
            offsets = matching_offsets(scores, None, shares, weight, size)
        predicted = shares_of(chosen := best_class(scores, offsets), weight, len(shares))
        if by_group and rows.member is not None:
            by_group = by_group.recount(rows.member, chosen, weight, predicted)
        return replace(
            self,
            prior=shares,
            prior_interval=interval,
            offsets=offsets,
            caveats=caveats + (shortfall(predicted, shares, weight) if moved else ()),
            by_group=by_group,
            predicted=predicted,
            rows=size,
        )


class MultiLabelCorrection(Correction):
    """A correction of several labels a row, each of which is a problem of two classes.

    The work is done by `per_label`. The other fields sum those up, with an entry for each label.
    """

    @property
    def group_offsets(self) -> ByGroup:
        return np.column_stack([part.group_offsets[:, 1] for part in self.per_label])

    @staticmethod
    def _as_logits(values: Columns, kind: Kind) -> np.ndarray:
        return np.array([as_logits(column[:, None], kind) for column in values.T])

    @classmethod
    def _fit(
        cls, rows: FittingRows, kind: Kind, classes: list[Any], prior: Any, offsets: Any
    ) -> Correction:
        parts = [
            Correction([], kind, [0, 1], **own) for own in fit_labels(rows, classes, prior, offsets)
        ]
        return cls([], kind, classes, **_summarize(parts, classes))

    def _decision_function(self, rows: NewRows) -> np.ndarray:
        return np.stack(self._for_each_label(Correction._decision_function, rows), axis=1)

    def _predict(self, rows: NewRows) -> np.ndarray:
        return np.stack(self._for_each_label(Correction._predict, rows), axis=1)

    def _predict_proba(self, rows: NewRows) -> Scores:
        return np.stack(self._for_each_label(Correction._predict_proba, rows), axis=1)[..., 1]

    def _adapt(self, rows: NewRows, weight: ByRow) -> Correction:
        parts = self._for_each_label(Correction._adapt, rows, weight)
        intervals = np.array([part.prior_interval[1] for part in parts])
        return replace(self, prior_interval=intervals, **_summarize(parts, self.classes))

    def _for_each_label(self, step: Callable[..., Any], rows: NewRows, *more: Any) -> list[Any]:
        """Call `step` with each label's correction and rows, and note which labels it warns of."""
        results, warned = [], {}
        for label, part, logits in zip(self.classes, self.per_label, rows.logits, strict=True):
            results.append(step(part, own := NewRows(logits, rows.member, []), *more))
            if any(own.notes):
                warned[label] = own.notes[0]
        if warned:
            rows.notes.append(f"Label {listing(warned, 10)}: {next(iter(warned.values()))}")
        return results


def _summarize(parts: list[Correction], labels: list[Any]) -> dict[str, Any]:
    """The fields of a multi-label correction that follow from those of its labels."""
    by_caveat: dict[str, list[Any]] = {}
    for label, part in zip(labels, parts, strict=True):
        for caveat in part.caveats:
            by_caveat.setdefault(caveat, []).append(label)
    return {
        "prior": np.array([part.prior[1] for part in parts]),
        "offsets": np.array([part.offsets[1] for part in parts]),
        "floor": min(part.floor for part in parts),
        "caveats": tuple(f"Label {listing(own, 10)}: {text}" for text, own in by_caveat.items()),
        "per_label": tuple(parts),
        "in_unit_range": all(part.in_unit_range for part in parts),
    }


_NO_CALIBRATION = (
    "these offsets were fitted without labels, or saved by an earlier release. Fit them again, "
    "with the labels."
)


def _issue(messages: Iterable[str], warn: Warn) -> None:
    for message in filter(None, messages):
        if warn:
            warn(message)
        else:
            warnings.warn(message, stacklevel=3)

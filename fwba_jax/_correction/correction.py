"""`Correction`: a fitted fix, which turns a model's scores into decisions and probabilities."""

import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from fwba_jax._correction import groups, shift, storage
from fwba_jax._correction.groups import ByGroup, GroupOffsets, Membership, one_hot
from fwba_jax._correction.matching import (
    FittingRows,
    fit_classes,
    fit_labels,
    fitting_groups,
    fitting_logits,
    group_chances,
    read_offsets,
)
from fwba_jax._correction.offsets import (
    best_class,
    matching_offsets,
    shares_of,
    shortfall,
    too_few_rows,
)
from fwba_jax._inputs.checks import Mistake, listing
from fwba_jax._inputs.class_names import (
    classes_in_names,
    label_key,
    match_labels,
    plain,
    select_classes,
)
from fwba_jax._inputs.labels import (
    ByRow,
    Coded,
    aligned_weights,
    check_aligned,
    coded_groups,
    column_names,
    effective_rows,
    label_array,
    unit_codes,
)
from fwba_jax._inputs.logits import Clues, LabeledLogits, code_labels, lone_score_classes, to_logits
from fwba_jax._inputs.score_kinds import PERCENTAGES, resemble_probabilities
from fwba_jax._inputs.scores import (
    ByClass,
    Kind,
    Scores,
    as_columns,
    as_table,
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
        readings: After `adapt`, both of its estimates of the shares, and the result of its check.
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
    readings: shift.Readings | None = field(default=None, repr=False)

    @staticmethod
    def fit(
        scores: Any,
        *,
        y: Any = None,
        prior: Any = None,
        groups: Any = None,
        group_scores: Any = None,
        sample_weight: Any = None,
        units: Any = None,
        kind: Kind | None = None,
        classes: Sequence[Any] | None = None,
        offsets: Any = None,
        warn: Warn = None,
    ) -> "Correction":
        """Fit class offsets, and with `y` a calibration, to a model's scores on held-out rows.

        With `y`, only as much bias is removed as the rows show: a model that may be unbiased is
        left as it is.

        Args:
            scores: A column for each class, or one for the second of two. A data frame's columns
                have the classes in their names, as in p_spam; others follow the sorted labels.
            y: The true labels. A matrix of 0 and 1 means several labels a row.
            prior: The classes' shares: a list, a mapping, "uniform", or the second class's. Without
                `y` it is your claim about these very rows. With `y`, they are weighted to it.
            groups: Each row's protected group, in one column or several. Each group is then
                predicted at its own rates, as far as its rows show a bias.
            group_scores: Each row's chance of being in each group, for when new rows will come
                without their group. They are given beside `groups`.
            sample_weight: How many cases each row stands for.
            units: What each row belongs to, such as a patient, if rows of one are not independent.
            kind: "probabilities", "logits", "log-probabilities" or "losses". It is guessed only
                where the numbers leave no doubt.
            classes: The class of each column, whatever its name. For a single column, give both
                classes, with the one that it scores last.
            offsets: An offset of your own for each class. They are kept, and only the calibration
                and the groups' offsets are fitted. The result cannot `adapt`.
            warn: Called with the text of each warning, in place of `warnings.warn`.
        """
        scores = unpack_scores(scores)
        check_aligned(scores=scores, y=y, groups=groups, group_scores=group_scores, units=units)
        clues = Clues(kind, () if classes is None else list(classes), strict=offsets is None)
        logits = fitting_logits(scores, y, prior, clues)
        logits.check_complete()
        if (
            offsets is None
            and logits.shape[0] > 1
            and all((each == each[0]).all() for each in logits.values)
        ):
            raise Mistake("These scores tell no rows apart: they are the same in every row.")
        rows = FittingRows(
            logits.values[0],
            code_labels(y, classes := logits.classes),
            aligned_weights(sample_weight, scores),
            unit_codes(units),
            *fitting_groups(groups, group_scores),
        )
        offsets = None if offsets is None else read_offsets(offsets, classes)
        if logits.multilabel:
            each = fit_labels(rows, logits, prior, offsets)
            fields = _summarize([Correction([], logits.kind, [0, 1], **f) for f in each], classes)
        else:
            fields = fit_classes(rows, classes, prior, offsets)
        fitted = Correction(
            list(logits.columns),
            logits.kind,
            classes,
            **fields,
            group_columns=list(map(str, column_names(groups))),
            percentages=PERCENTAGES in logits.notes,
        )
        _issue([*logits.cautions, *fitted.caveats], warn)
        return fitted

    def read(self, scores: Any, clues: Clues) -> LabeledLogits:
        """Match new scores to the fitted ones, and convert them to logits.

        `fwba fix` calls it with what its flags say. The other methods take the result as `scores`.
        """
        if isinstance(scores, LabeledLogits):
            return scores
        table, notes = as_table(scores, "scores"), list[str]()
        if not clues.top_label:
            table = self._select_columns(table, clues, notes)
        if clues.kind is None and resemble_probabilities(as_columns(table, "scores")):
            if self.percentages:
                raise Mistake("The offsets are for percentages, and these scores are at most 1.")
            if self.kind == "logits" and not self.in_unit_range:
                raise Mistake("The offsets are for logits, and these scores are probabilities.")
        if clues.kind is None and self.percentages:
            table = table / 100
        clues = clues._replace(kind=clues.kind or self.kind)
        logits = to_logits(table, self.classes, clues, bool(self.per_label))
        # What would be a doubt about fitted scores, such as that none is low, is none in a batch.
        return replace(logits, notes=notes + [n for n in logits.notes if n not in logits.cautions])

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
        found = self._apply(Correction._decide, scores, groups, group_scores, kind, warn)
        return np.stack(found, axis=1) if self.per_label else found[0]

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
        found = self._apply(Correction._predict, scores, groups, group_scores, kind, warn)
        return np.stack(found, axis=1) if self.per_label else found[0]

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
        found = self._apply(Correction._predict_proba, scores, groups, group_scores, kind, warn)
        return np.stack(found, axis=1)[..., 1] if self.per_label else found[0]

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

        The estimate, by EM, is in `prior`, and its 95% interval in `prior_interval`. If it is
        within chance of the old prior, the offsets stay as they were fitted.

        EM assumes that each class's scores are distributed as they were. If they are not, as when
        the population has changed, this warns and keeps the offsets and the `prior`, whose interval
        is then from 0 to 1. Either way, `readings` has EM's estimate beside the mean probability.
        """
        step = partial(Correction._adapt, weight=aligned_weights(sample_weight, scores))
        parts = self._apply(step, scores, groups, group_scores, kind, warn, need_groups=False)
        adapted = parts[0]
        if self.per_label:
            # A label's rate is the share of the second class in its own problem.
            *estimates, moved, fits = map(np.array, zip(*(p.readings for p in parts), strict=True))
            adapted = replace(
                self,
                prior_interval=np.array([part.prior_interval[1] for part in parts]),
                readings=shift.Readings._make(
                    [*(e[:, 1] for e in estimates), any(moved), all(fits)]
                ),
                **_summarize(parts, self.classes),
            )
        _issue(adapted.caveats, warn)
        return adapted

    @property
    def groups(self) -> list[Any]:
        """The names of the protected groups; empty if the correction was fitted without any."""
        by_group = (self.per_label or [self])[0].by_group
        return by_group.names if by_group else []

    @property
    def group_offsets(self) -> ByGroup:
        """What is added to each class's logit in each protected group, on top of `offsets`."""
        if self.per_label:
            return np.column_stack([part.group_offsets[:, 1] for part in self.per_label])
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
        return Correction(**fields, per_label=tuple(Correction(**label) for label in labels))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An earlier release's pickles have underscores before some fields.
        vars(self).update({name.lstrip("_"): value for name, value in state.items()})

    def _select_columns(self, table: pd.DataFrame, clues: Clues, notes: list[str]) -> pd.DataFrame:
        """Put new scores in the fitted order, and refuse one column that is not what was fitted.

        A column with a fitted name has that column's class. Others are read as in fitting.
        """
        classes, names, given = self.classes, column_names(table), clues.classes
        if names and not given:
            class_of = dict(zip(map(plain, self.columns[::-1]), classes[::-1], strict=False))
            if class_of.keys() & (keys := list(map(plain, names))):
                given = list(map(class_of.get, keys, classes_in_names(names, classes)))
        if table.shape[1] == 1 and not self.per_label:
            own = lone_score_classes(table, classes, clues._replace(classes=given), notes)[1]
            # One of two logits is not their difference.
            if own != classes[1] or (names and self.columns[1:]):
                raise Mistake(
                    f"{listing(names)} is the score of {own!r} alone, and the offsets are for "
                    f"{listing(self.columns or classes[1:], 10)}. Give the same scores, or fit the "
                    "offsets again."
                )
            return table
        in_order = clues.in_order
        if len(self.columns) == 1 < len(classes):
            if given and classes[0] not in given:  # the fitted column is among unrelated ones
                classes = classes[1:]
            # If it scored the class that sorts first, two columns' order is in doubt.
            in_order &= classes == sorted(classes, key=str)
        return select_classes(table, classes, "scores", notes, given, in_order)

    def _apply(
        self,
        step: Callable[..., tuple[Any, str]],
        scores: Any,
        groups: Any,
        chances: Any,
        kind: Kind | None,
        warn: Warn,
        need_groups: bool = True,
    ) -> list[Any]:
        """Check new rows, and list the results of a `step`: for each label, or for the one target.

        A step takes a correction of one class a row, its finite logits, and the rows' groups. It
        returns its result, and a warning or "".
        """
        scores = unpack_scores(scores)
        check_aligned(scores=scores, groups=groups, group_scores=chances)
        logits = self.read(scores, Clues(kind, in_order=True))
        logits.check_complete()
        if need_groups and self.groups and groups is None and chances is None:
            raise Mistake(
                f"This correction has offsets for the groups {listing(self.groups, 10)}, so it "
                f"needs each row's group (--group){', or group_scores' * self.infers_groups}."
            )
        notes, member = logits.cautions, None
        if groups is not None:
            member = self._membership(groups, notes)
        elif chances is not None:
            if not self.infers_groups:
                raise Mistake("This correction was fitted without group_scores; leave them out.")
            member = group_chances(chances, self.groups)
        parts = zip(self.per_label or [self], logits.values, strict=True)
        found = [step(part, floored(values, part.floor), member) for part, values in parts]
        if any(said := [warning for _, warning in found]):
            labels = f"Label {listing(compress(self.classes, said), 10)}: " * bool(self.per_label)
            notes.append(labels + next(filter(None, said)))
        _issue(notes, warn, stacklevel=4)
        return [result for result, _ in found]

    def _membership(self, groups: Any, notes: list[str]) -> Membership:
        """Mark each new row's group among the fitted ones, and add a note if some have none.

        Several columns go by their names, if they have any. A value may be spelled
        otherwise than it was, such as 1.0 for 1.
        """

        def values_of(name: Any) -> tuple[Any, ...]:
            return tuple(map(label_key, str(name).split(" & ")))

        if not (fitted := self.groups):
            raise Mistake("This correction was fitted without groups; leave them out.")
        given = {plain(column): column for column in column_names(groups)}
        if len(given) > 1 and (wanted := list(map(plain, self.group_columns))):
            if not given.keys() >= set(wanted):
                raise Mistake(
                    f"The groups were fitted on the columns {listing(self.group_columns)}; got "
                    f"{listing(given.values())}. Give them the same names."
                )
            groups = groups[[given[name] for name in wanted]]
        codes, names = coded_groups(groups)
        places = Coded(codes, match_labels(names, fitted, values_of)).among(fitted)
        if (unseen := places < 0).any():
            strangers = [(*names, None)[code] for code in np.unique(codes[unseen])]
            notes.append(
                f"{unseen.sum():,} rows have a group that is missing, or was not seen in fitting: "
                f"{listing(strangers, 10)}. They get the offsets that are common to all rows."
            )
        return one_hot(places, len(fitted))

    def _with_groups(self, logits: Scores, member: Membership) -> Scores:
        """Add each row's group's offsets to its logits, but not the common ones."""
        if self.by_group is None or member is None:
            return logits
        return self.by_group.add_to(logits, member)

    def _decide(self, logits: Scores, member: Membership) -> tuple[np.ndarray, str]:
        scores = self._with_groups(logits, member) + self.offsets
        return scores[:, 1] - scores[:, 0] if len(self.classes) == 2 else scores, ""

    def _predict(self, logits: Scores, member: Membership) -> tuple[np.ndarray, str]:
        chosen = best_class(self._with_groups(logits, member), self.offsets)
        expected, size = self.prior if self.predicted is None else self.predicted, self.rows
        if self.by_group:
            expected, size = self.by_group.expected_shares(member, expected, size)
        moved = shift.shares_moved(chosen, expected, size) if self.prior.all() else ""
        if moved and self.calibrated and self.reference:
            found = shift.read_shift(self.calibrated, self.reference, logits, np.ones(len(logits)))
            moved += f" {found.describe(self.classes)} {_ADAPT if found.is_label_shift else _KEEP}"
        elif moved:
            moved += " Label some of these rows, to see whether the offsets still serve."
        return label_array(self.classes)[chosen], moved

    def _predict_proba(self, logits: Scores, member: Membership) -> tuple[Scores, str]:
        if self.calibrated is None:
            chances = softmax(self._with_groups(logits, member) + self.offsets, axis=1)
            return chances, f"These probabilities are not calibrated: {_NO_CALIBRATION}."
        chances = self.calibrated.probabilities(logits, self.prior)
        return self.by_group.recalibrate(chances, member) if self.by_group else chances, ""

    def _adapt(self, logits: Scores, member: Membership, weight: ByRow) -> tuple["Correction", str]:
        unknown = np.tile([0.0, 1.0], (len(self.classes), 1))
        if self.calibrated is None and not self.prior.all():  # a label that no fitted row had
            nothing = shift.Readings(self.prior, unknown, self.prior, unknown, False, True)
            return replace(self, prior_interval=unknown, readings=nothing), ""
        if self.calibrated is None or self.reference is None:
            raise Mistake(f"The new shares cannot be estimated: {_NO_CALIBRATION} of every class.")
        if few := too_few_rows(int(np.count_nonzero(weight)), len(self.classes)):
            raise Mistake(few)
        readings = shift.read_shift(self.calibrated, self.reference, logits, weight)
        shares, interval, *_, moved, is_label_shift = readings
        if not is_label_shift:
            caveat = f"{_KEEP} {readings.describe(self.classes)}"
            return replace(self, prior_interval=unknown, readings=readings, caveats=(caveat,)), ""
        caveats: tuple[str, ...] = ()
        if (reach := np.ptp(interval, axis=1).max() / 2) > _WIDE:
            caveats = (
                f"The new shares are uncertain by up to {100 * reach:.0f} points: the scores "
                "separate the classes poorly, or the rows, old or new, are few.",
            )
        scores, offsets = self._with_groups(logits, member), self.calibrated.offsets
        size, by_group = effective_rows(weight), self.by_group
        if moved:  # following a move that is within chance would only add noise
            offsets = matching_offsets(scores, None, shares, weight, size)
        predicted = shares_of(chosen := best_class(scores, offsets), weight, len(shares))
        if by_group and member is not None:
            by_group = by_group.recount(member, chosen, weight, predicted)
        adapted = replace(
            self,
            prior=shares,
            prior_interval=interval,
            readings=readings,
            offsets=offsets,
            caveats=caveats + (shortfall(predicted, shares, weight) if moved else ()),
            by_group=by_group,
            predicted=predicted,
            rows=size,
        )
        return adapted, ""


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
    "these offsets were fitted without the labels that it needs, or saved by an earlier release. "
    "Fit them again, with labeled rows"
)
_ADAPT = (
    "The scores look like a mix of the old classes. If only the shares have changed, follow EM, "
    "with --prior estimate (adapt in Python). A new population can look the same, so if in doubt, "
    "label some rows."
)
_KEEP = (
    "The new scores do not look like any mix of the old classes, so EM cannot be trusted, and the "
    "offsets are kept. They usually still serve when the population changes, but not if the model "
    "did, or there is a new class: label some new rows to check."
)
_WIDE = 0.15  # half the width of an interval for a share


def _issue(messages: Iterable[str], warn: Warn, stacklevel: int = 3) -> None:
    for message in messages:
        if warn:
            warn(message)
        else:
            warnings.warn(message, stacklevel=stacklevel)

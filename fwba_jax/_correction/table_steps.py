"""The steps of a `Correction` that `table/` calls one by one."""

# mypy: ignore-errors
from dataclasses import replace

import numpy as np

from fwba_jax._correction.arguments import FittingRows, NewRows, known_membership
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.score_kinds import read_scores, resemble_probabilities


class TableSteps:
    def __post_init__(self, percentages):
        if percentages:
            object.__setattr__(self, "percentages", True)

    @classmethod
    def _from_logits(cls, logits, classes, *, codes, shares, weight, groups, group_scores, **more):
        rows = FittingRows(logits, codes, weight, groups, group_scores)
        return replace(cls._fit(rows, more["kind"], classes, shares, None), columns=more["columns"])

    @classmethod
    def _of_one_label(cls, logits, codes, rate, *, weight, groups, group_scores, kind, **_):
        rows = FittingRows(logits[None], codes[:, None], weight, groups, group_scores)
        return cls.__subclasses__()[0]._fit(rows, kind, [0], rate and [rate], None).per_label[0]

    @classmethod
    def _of_labels(cls, parts, labels, kind, columns):
        from fwba_jax._correction.correction import _summarize

        return cls.__subclasses__()[0](list(columns), kind, labels, **_summarize(parts, labels))

    def _with_labels(self, parts):
        from fwba_jax._correction.correction import _summarize

        intervals = np.array([part.prior_interval[1] for part in parts])
        return replace(self, prior_interval=intervals, **_summarize(parts, self.classes))

    def _rescale(self, values):
        if self.percentages and resemble_probabilities(values):
            raise Mistake("The offsets are for percentages, and these scores are at most 1.")
        return values / 100 if self.percentages else values

    def _read(self, values):
        if self.kind == "logits" and not self.in_unit_range and resemble_probabilities(values):
            raise Mistake("The offsets are for logits, and these scores are probabilities.")
        return read_scores(values, self.kind, multilabel=bool(self.per_label)).values

    def _rows(self, logits, groups=None, group_scores=None):
        notes = []
        member = known_membership(groups, self.groups, [], notes) if groups else group_scores
        return NewRows(logits, member, notes)

    def _unseen_groups(self, groups):
        return "".join(self._rows(None, groups).notes)

    def _choose(self, logits, **given):
        return (self._with_groups(self._rows(logits, **given)) + self.offsets).argmax(axis=1)

    def _adapt(self, logits, weight, **given):
        return self._adapt_to(self._rows(logits, **given), weight)

    def _shares_moved(self, logits, chosen, **given):
        self._predict(rows := self._rows(logits, **given)._replace(notes=[]))
        return "".join(rows.notes)

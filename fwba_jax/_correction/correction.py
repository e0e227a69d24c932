"""`Correction`: a fitted fix, which turns a model's scores into decisions and probabilities."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from fwba_jax._correction.calibration import Calibration, calibrate
from fwba_jax._correction.offsets import best_class
from fwba_jax._correction.shares import fitting_inputs, matching_offsets, shortfall, weighted_to
from fwba_jax._correction.storage import FORMAT, read_fields
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.scores import ByClass, Codes, Kind, Scores, complete_logits, floor_of, floored
from fwba_jax._inputs.weights import ByRow, rows_stood_for
from fwba_jax._io.files import write_atomically


@dataclass(frozen=True, eq=False)
class Correction:
    """An offset for each class's logit, so that each class is predicted as often as it occurs.

    Attributes:
        columns, kind: The names of the score columns, and what they hold.
        classes, prior, offsets: Each class's label, its wanted share, and its offset.
        floor: The logit that a probability of zero counts as.
        caveats: Warnings from the fit, such as that ties kept the shares from matching.
    """

    columns: list[str]
    kind: Kind
    classes: list[Any]
    prior: ByClass
    offsets: ByClass
    floor: float
    caveats: tuple[str, ...] = ()
    _calibration: Calibration | None = None

    @classmethod
    def fit(
        cls,
        scores: Any,
        *,
        y: Any = None,
        prior: Any = None,
        sample_weight: Any = None,
        kind: Kind | None = None,
    ) -> Self:
        """Fit to rows that the model was not trained on. `match_prior` explains `y` and `prior`."""
        logits, kind = complete_logits(scores, kind)
        classes, given = fitting_inputs(scores, logits.shape[1], y, prior, sample_weight)
        columns = [str(label) for label in classes[-np.size(scores) // len(logits) :]]
        fitted = cls._from_logits(
            logits, classes, **given, kind=kind, columns=columns, calibrated=True
        )
        for caveat in fitted.caveats:
            warnings.warn(caveat, stacklevel=2)
        return fitted

    def predict(self, scores: Any) -> np.ndarray:
        """Each row's class."""
        return np.array(self.classes)[self._choose(complete_logits(scores, self.kind)[0])]

    def predict_proba(self, scores: Any) -> Scores:
        """Each row's calibrated probability of each class. The argmax may differ from `predict`."""
        return self._probabilities(complete_logits(scores, self.kind)[0])

    def to_json(self) -> str:
        """The text of the file that `save` writes."""
        saved = {"format": FORMAT, **dict(list(vars(self).items())[:6])}
        return json.dumps(saved, indent=2, allow_nan=False, default=np.ndarray.tolist) + "\n"

    def save(self, path: str | Path) -> None:
        """Write a JSON file, which `load` and `fwba fix --offsets` read."""
        write_atomically(Path(path), self.to_json())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a file from `save` or from `fwba fix`."""
        return cls(**read_fields(Path(path)))

    @classmethod
    def _from_logits(
        cls,
        logits: Scores,
        classes: Sequence[Any],
        *,
        codes: Codes | None = None,
        shares: ByClass | None = None,
        weight: ByRow | None = None,
        kind: Kind = "logits",
        columns: Sequence[str] = (),
        calibrated: bool = False,
    ) -> Self:
        """`fit`, for inputs that are already checked. A code of -1 is a row without a label."""
        floor, weight = floor_of(logits), np.ones(len(logits)) if weight is None else weight
        if codes is not None and not (known := codes >= 0).all():
            logits, codes, weight = logits[known], codes[known], weight[known]
        logits, rows = floored(logits, floor), rows_stood_for(weight)
        weight, shares = weighted_to(shares, codes, weight, classes)
        offsets = matching_offsets(logits, codes, shares, weight, rows)
        caveats = shortfall(best_class(logits, offsets), shares, weight)
        fitted = cls(list(columns), kind, list(classes), shares, offsets, floor, caveats)
        if calibrated and codes is not None:
            return replace(fitted, _calibration=calibrate(logits + offsets, codes, weight, rows))
        return fitted

    def _choose(self, logits: Scores) -> Codes:
        """Each row's class, as an index into `classes`."""
        return best_class(floored(logits, self.floor), self.offsets)

    def _probabilities(self, logits: Scores) -> Scores:
        if self._calibration is None:
            raise Mistake("This correction has no calibration; fit it again, with the labels y.")
        return self._calibration.probabilities(floored(logits, self.floor) + self.offsets)


def match_prior(logits: Any, *, prior: Any = None, y: Any = None) -> ByClass:
    """An offset for each class, so that `(logits + offsets).argmax(1)` has the prior's shares.

    Args:
        logits: A column for each class, of rows that the model was not trained on; or for two
            classes, class 1's log-odds. Take the log of probabilities first: -inf is allowed.
        prior: The classes' shares: a list, a mapping from the columns, "uniform", or class 1's.
            Without `y`, it is your claim about these very rows.
        y: The true classes, as positions or as a data frame's column names. Alone, they give the
            prior. With `prior`, the rows are first weighted to it.

    The first offset is 0. A warning says if ties, or zero probabilities, keep the shares off.

    >>> logits = np.array([[3.0, 0.0], [2.0, 0.0], [1.0, 0.0], [0.5, 0.0]])
    >>> (logits + match_prior(logits, prior="uniform")).argmax(axis=1).tolist()
    [0, 0, 1, 1]
    """
    scores = complete_logits(logits, "logits", "logits")[0]
    classes, given = fitting_inputs(logits, scores.shape[1], y, prior, None)
    offsets = Correction._from_logits(scores, classes, **given).offsets
    weight, shares = weighted_to(**given, classes=classes)
    # The caller adds the offsets to logits without a floor, so the shares are checked on those.
    for caveat in shortfall(best_class(scores, offsets), shares, weight):
        warnings.warn(caveat, stacklevel=2)
    return offsets

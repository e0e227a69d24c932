"""Compare a model's scores with calibrated ones: are they too extreme, too timid, or shifted?"""

from typing import NamedTuple

import numpy as np

from fwba_jax._audit.data import AuditData
from fwba_jax._correction.calibration import calibrate
from fwba_jax._inputs.labels import Codes

_ROWS_TO_COMPARE, _ROWS_OF_A_CLASS = 2000, 5000
_ALWAYS_FIT_INTERCEPTS = (
    1e6  # as if there were this many rows, so that any intercept is significant
)


class CalibrationCheck(NamedTuple):
    """How a model's scores compare with the same scores calibrated on the audited rows.

    Attributes:
        best: Each row's likeliest class by the calibrated probabilities.
        tempered: Each row's likeliest class if only the scores' scale is corrected, with no shift.
        excess: How many times as far apart the scores are as calibrated log-probabilities.
        is_off: Whether `excess` differs from 1 by a wide margin, and by more than chance.
    """

    best: Codes
    tempered: Codes
    excess: float
    is_off: bool


def check_calibration(data: AuditData) -> CalibrationCheck:
    assert data.scores is not None
    present, codes = np.unique(data.truth, return_inverse=True)
    scores = data.scores if len(present) == len(data.classes) else data.scores[:, present]
    # A sample of the common classes, weighted back up, fits as well and far sooner.
    rng, kept = (
        np.random.default_rng(0),
        np.minimum(_ROWS_OF_A_CLASS / np.bincount(codes), 1)[codes],
    )
    some = rng.random(len(codes)) < kept if kept.min() < 1 else slice(None)
    fitted = calibrate(
        scores[some], codes[some], (data.weight / kept)[some], _ALWAYS_FIT_INTERCEPTS
    )
    chances = fitted.probabilities(scores)
    best = chances.argmax(axis=1)

    # Compare the spread of the margin between each row's two likeliest classes, raw and calibrated.
    rows = rng.permutation(len(scores))[:_ROWS_TO_COMPARE, None]
    pair = np.sort(np.argpartition(chances[rows[:, 0]], -2, axis=1)[:, -2:], axis=1)
    calibrated = np.log(chances[rows, pair].astype(float) + 1e-300) - fitted.intercepts[pair]
    margins = np.diff([scores[rows, pair], calibrated])[..., 0]
    raw, wanted = np.ptp(np.quantile(margins, [0.2, 0.8], axis=1), axis=0)
    excess = float(raw / wanted) if raw > 0 and wanted > 0 else 1.0

    # Dividing the log-likelihood by `excess` picks the same class as multiplying the log-prior.
    shift = ((excess - 1) * np.log(data.prior[present])).astype(scores.dtype)
    errors = data.independent_rows * max(np.mean(best != codes), 1e-9)
    is_off = abs(np.log(excess)) > max(np.log(1.4), 4 / np.sqrt(errors))
    return CalibrationCheck(
        present[best], present[(scores + shift).argmax(1)], excess, bool(is_off)
    )

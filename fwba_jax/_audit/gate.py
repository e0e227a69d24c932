"""The check of `--max-bias`: is any bias over the limit, or could one be without being seen?"""

from collections.abc import Sequence

import numpy as np

from fwba_jax._audit.data import AuditData
from fwba_jax._audit.findings import BlindSpot, Findings
from fwba_jax._audit.formatting import percent, points, quoted
from fwba_jax._audit.groups import Grouping
from fwba_jax._audit.intervals import Interval, difference_interval, least_size, z_for
from fwba_jax._audit.tally import Tally

_FEWEST_UNITS = 4  # fewer cannot give a significant bias, even if every row is wrong


def blind_spots(
    data: AuditData, overall: Tally, tallies: Sequence[tuple[Grouping, Tally]], positive: int
) -> list[BlindSpot]:
    """Find the worst bias that rows without a prediction could hide, overall and in each group."""
    rows, truth, weight = data.unpredicted
    found: list[BlindSpot] = []
    for grouping, tally in [(None, overall), *tallies] if len(rows) else ():
        group = 0 * rows if grouping is None else grouping.actual.codes[rows]
        unseen, z = np.zeros(tally.true.shape), z_for(max(tally.tested.sum(), 1))
        np.add.at(unseen, (group[group >= 0], truth[group >= 0]), weight[group >= 0])
        for place in np.flatnonzero(unseen.any(axis=1)).tolist():
            code, bias, interval = _worst_case(tally, place, unseen[place], z, positive)
            name, by = (grouping.actual.names[place], grouping.by) if grouping else (None, None)
            share = unseen[place].sum() / (unseen[place].sum() + tally.total[place, 0])
            found.append(BlindSpot(data.classes[code], name, by, float(share), bias, interval))
    return found


def gate_failures(audit: Findings, max_bias: float) -> tuple[list[str], list[str]]:
    """Describe the biases significantly over `max_bias`, and the gaps in data that may hide one."""
    if audit.no_verdict:
        return [], ["there is no verdict until --missing says how to read the labels"]
    over = [
        f"{quoted(flag.label)}{_among(flag.by, flag.group)}, at {100 * flag.bias:+.1f} points"
        for flag in map(audit.toward_positive, audit.flags)
        if least_size(flag.bias_interval) > max_bias
    ]
    unseen = [
        f"{percent(spot.share)} of the rows{_among(spot.by, spot.group)} have no usable "
        f"prediction, and could hide a bias of {points(spot.bias)}"
        for spot in audit.blind_spots
        if least_size(spot.bias_interval) > max_bias
        or (spot.by is None and min(spot.share, abs(spot.bias)) > max_bias)
    ]
    if audit.units is not None and audit.units < _FEWEST_UNITS:
        unseen.append(f"{audit.units} units are too few to show any bias")
    return over, unseen


def _worst_case(
    tally: Tally, group: int, unseen: np.ndarray, z: float, positive: int
) -> tuple[int, float, Interval]:
    """Find the class whose bias in a group could be largest, given the rows with no prediction.

    `unseen` is those rows' weight by true class; the class is predicted for all of them or for
    none. Returns the class, its bias and the interval.
    """
    moves = np.array([unseen.sum() - unseen, -unseen])
    sizes = np.abs(tally.said[group] - tally.true[group] + moves)
    code = positive if len(unseen) == 2 else int(sizes.max(axis=0).argmax())
    seen = tally.total[group, code]
    gained, lost, rows = (float(part[group, code]) if seen else 0.0 for part in tally.errors)
    rows_per_weight = rows / seen if seen else 1
    added = float(moves[sizes[:, code].argmax(), code] * rows_per_weight)
    gained, lost = gained + max(added, 0), lost + max(-added, 0)
    rows += float(unseen.sum() * rows_per_weight)
    return code, (gained - lost) / rows, difference_interval(gained, lost, rows, z)


def _among(by: str | None, group: object) -> str:
    return f" among {quoted(group)}" if by else ""

"""The check of `--max-bias`: is any bias over the limit, or could one be without being seen?"""

from collections.abc import Sequence

import numpy as np

from fwba_jax._audit.data import AuditData
from fwba_jax._audit.findings import BlindSpot, Findings
from fwba_jax._audit.formatting import percent, points, quoted
from fwba_jax._audit.groups import Grouping
from fwba_jax._audit.intervals import difference_interval, least_size, z_for
from fwba_jax._audit.tally import Tally

_FEWEST_UNITS = 4  # fewer cannot give a significant bias, even if every row is wrong


def blind_spots(
    data: AuditData, overall: Tally, tallies: Sequence[tuple[Grouping, Tally]], positive: int
) -> list[BlindSpot]:
    """The worst bias that the rows without a prediction allow, over all rows and in each group."""
    rows, truth, weight = data.unpredicted
    found: list[BlindSpot] = []
    for grouping, tally in [(None, overall), *tallies] if len(rows) else ():
        group = 0 * rows if grouping is None else grouping.actual.codes[rows]
        unseen, z = np.zeros(tally.true.shape), z_for(max(tally.tested.sum(), 1))
        np.add.at(unseen, (group[group >= 0], truth[group >= 0]), weight[group >= 0])
        for place in np.flatnonzero(unseen.any(axis=1)).tolist():
            # For each class, either all these rows are given to it, or none is.
            hidden, seen = unseen[place].sum(), tally.total[place, 0]
            moves = np.array([hidden - unseen[place], -unseen[place]])
            worst = np.abs(tally.said[place] - tally.true[place] + moves)
            side, code = np.unravel_index(worst.argmax(), worst.shape)
            code = positive if len(data.classes) == 2 else code
            side = int(worst[:, code].argmax())
            gained, lost, count = (part[place, code] if seen else 0 for part in tally.errors)
            size = seen / count if seen else 1
            added = moves[side, code] / size
            filled = gained + max(added, 0), lost + max(-added, 0), count + hidden / size
            name, by = (grouping.actual.names[place], grouping.by) if grouping else (None, None)
            part, bias = hidden / (seen + hidden), (filled[0] - filled[1]) / filled[2]
            interval = difference_interval(*map(float, filled), z)  # type: ignore[call-arg]
            found.append(BlindSpot(data.classes[code], name, by, part, float(bias), interval))
    return found


def gate_failures(audit: Findings, max_bias: float) -> tuple[list[str], list[str]]:
    """Phrases for each bias that is significantly over the limit, and for what may hide one."""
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


def _among(by: str | None, group: object) -> str:
    return f" among {quoted(group)}" if by else ""

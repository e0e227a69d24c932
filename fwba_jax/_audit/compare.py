"""Several models' predictions of the same rows, compared in pairs."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import ndtri

from fwba_jax._audit.case import Case
from fwba_jax._audit.intervals import Interval, change
from fwba_jax._audit.sections import Section
from fwba_jax._audit.wording import quoted, shown, signed
from fwba_jax._inputs.checks import Mistake


@dataclass(frozen=True)
class Pair:
    """The `second` less the `first`, on the `rows` that both predict. Bias is toward `label`."""

    first: str
    second: str
    rows: int
    label: object
    bias_change: float
    bias_change_interval: Interval
    accuracy_change: float
    accuracy_change_interval: Interval


def pairs(cases: Mapping[str, Case], positive: object) -> list[Pair]:
    """The intervals of each kind hold for all the pairs at once."""
    couples, found = list(combinations(cases, 2)), []
    z = float(-ndtri(0.025 / len(couples)))
    for names in couples:
        first, second = both = [cases[name] for name in names]
        shared = first.keep & second.keep
        if not shared.any():
            raise Mistake(f"No row has a prediction in both {names[0]!r} and {names[1]!r}.")
        right = [(case.guess == case.truth)[shared[case.keep]] for case in both]
        said = [(case.guess == case.classes.index(positive))[shared[case.keep]] for case in both]
        weight = first.weight[shared[first.keep]]
        changes = (*change(said[1], said[0], weight, z), *change(right[1], right[0], weight, z))
        found.append(Pair(*names, int(np.sum(shared)), positive, *changes))
    return found


def section(found: list[Pair]) -> Section:
    return Section(
        "pairs",
        "How do the models compare?",
        [f"Changes are in points, on the same rows. The bias is toward {quoted(found[0].label)}."],
        ("from", "to", "rows", "change in bias", "change in accuracy"),
        tuple(
            (
                shown(pair.first),
                shown(pair.second),
                f"{pair.rows:,}",
                signed(pair.bias_change, pair.bias_change_interval),
                signed(pair.accuracy_change, pair.accuracy_change_interval),
            )
            for pair in found
        ),
    )

"""The values that a flag may take, and the flags that all experiments have.

A field declares its range in its annotation, as in `epochs: Annotated[int, Count(least=1)]`. The
runner checks each value before any work.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from fwba_jax._inputs.checks import check_count, check_finite, check_positive, check_share
from fwba_jax._inputs.names import look_up, respelled, without_addresses

# Field metadata for a flag that cannot change a result, such as where the data is kept.
INCIDENTAL = {"incidental": True}


class Allowed(partial[None]):
    """A validator for a command-line flag: given the flag's name and a bad value, it raises."""


Count = partial(Allowed, check_count)  # takes `least` and `most`
Positive = partial(Allowed, check_positive)  # takes `or_zero`
Share = partial(Allowed, check_share)
Finite = partial(Allowed, check_finite)


class OneOf:
    """A validator that accepts only the names in `choices`, and looks up the value of each.

    `kind` says in error messages what is being named, such as "rule".
    """

    def __init__(self, kind: str, choices: Mapping[str, Any] | Iterable[str]) -> None:
        self.kind = kind
        self.choices = choices if isinstance(choices, Mapping) else {c: c for c in choices}

    def __call__(self, name: str, value: Any) -> None:
        self.pick(value)

    def pick(self, name: object) -> Any:
        """Return the value of the choice `name`, or raise an error suggesting the nearest name."""
        return look_up(self.kind, name, self.choices)

    def respell(self, name: str) -> str:
        """Return the choice that matches `name` ignoring case and punctuation, or else `name`."""
        return respelled(name, self.choices)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_flags(settings: Any) -> None:
    """Check each value of a dataclass's fields against what the field's annotation allows."""
    hints = get_type_hints(type(settings), include_extras=True)
    for field in fields(settings):
        given = getattr(settings, field.name)
        for allowed in getattr(hints[field.name], "__metadata__", ()):
            for value in given if isinstance(given, tuple) else [given]:
                if isinstance(allowed, Allowed | OneOf) and value is not None:
                    allowed(flag(field.name), value)


def as_saved(experiment: Any) -> dict[str, Any]:
    """Return an experiment's flags that can affect results, as JSON values; 10.0 becomes 10."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    values = asdict(experiment)
    kept = {f.name: values[f.name] for f in fields(experiment) if "incidental" not in f.metadata}
    text = json.dumps(kept, default=lambda value: without_addresses(str(value)))
    return json.loads(text, parse_float=number)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Options common to all experiments: the output folder, the runs and where to compute them."""

    out: Path | None = None
    """The results folder; by default results/NAME-HASH. Running again resumes it."""
    seeds: Annotated[int | None, Count(least=1, most=10**9)] = None
    """Runs per parameter setting; each experiment has a default. More extends a finished run."""
    seed: Annotated[int, Count(most=2**63)] = 0
    """The base seed."""
    target_se: Annotated[float | None, Share()] = None
    """Run each setting until its bias has this standard error (a fraction), up to --seeds runs."""
    scheduler: str | None = None
    """The address of a Dask scheduler to send the work to."""
    slow_theory: bool = False
    """Also compute theory's slow predictions (seconds each), which a sweep otherwise skips."""
    overwrite: bool = False
    """Discard the results that the folder holds. Other files stay."""
    dry_run: bool = False
    """Print the parameter settings, the number of runs and the memory needed, and stop."""

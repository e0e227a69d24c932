"""The line that a user would type to apply each fix of the scores, in a shell or in Python."""

import shlex
from collections.abc import Iterable

from fwba_jax._inputs.scores import Kind


def shell_commands(words: list[str], groups: Iterable[str]) -> dict[str, str]:
    """Write the `fwba fix` command line for each score correction, by the correction's name.

    `words` is the start of the command: "fwba", "fix", the audited file, and the flags to read it.
    """
    out = "fixed-again.csv" if words[2].endswith("fixed.csv") else "fixed.csv"
    extra = {"match-prior": [], "match-groups": ["--group", *groups]}
    return {name: shlex.join([*words, *more, "--out", out]) for name, more in extra.items()}


def python_commands(scores: str, y: str, kind: Kind | None, is_weighted: bool) -> dict[str, str]:
    """Write, for a report, the Python `Correction.fit` calls that remove a model's class bias.

    One call is for all rows, and one is per group. `scores` and `y` are Python expressions.
    """
    rest = ", sample_weight=sample_weight" * is_weighted + f', kind="{kind}"' * bool(kind)
    extra = {"match-prior": "", "match-groups": ", groups=groups"}
    call = f"correction = fwba_jax.Correction.fit({scores}, y={y}"
    return {name: f"{call}{more}{rest})" for name, more in extra.items()}

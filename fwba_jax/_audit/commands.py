"""The line that a user would type to apply each fix of the scores, in a shell or in Python."""

import shlex
from collections.abc import Iterable

from fwba_jax._inputs.scores import Kind


def shell_commands(words: list[str], groups: Iterable[str]) -> dict[str, str]:
    """From the `words` of a `fwba fix` that reads the audited file, which is the third of them."""
    out = "fixed-again.csv" if words[2].endswith("fixed.csv") else "fixed.csv"
    extra = {"match-prior": [], "match-groups": ["--group", *groups]}
    return {name: shlex.join([*words, *more, "--out", out]) for name, more in extra.items()}


def python_commands(scores: str, y: str, kind: Kind | None, is_weighted: bool) -> dict[str, str]:
    """`Correction.fit` on the audit's own arguments. `scores` and `y` are expressions for them."""
    rest = ", sample_weight=sample_weight" * is_weighted + f', kind="{kind}"' * bool(kind)
    extra = {"match-prior": "", "match-groups": ", groups=groups"}
    call = f"correction = fwba_jax.Correction.fit({scores}, y={y}"
    return {name: f"{call}{more}{rest})" for name, more in extra.items()}

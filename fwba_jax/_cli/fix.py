"""The flags of `fwba fix`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import tyro

from fwba_jax._audit.fix_table import fix_table
from fwba_jax._cli.flags import parse_flags
from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.options import Columns, Layout


@dataclass(frozen=True, kw_only=True)
class _Request(Layout):
    """Add an offset to each class's score, so that each class is predicted as often as it occurs.

    Give --target, --prior or both, to find the offsets; or --offsets, to apply earlier ones.
    """

    file: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="FILE")]
    """Scores of rows that the model was not trained on, in any format of fwba audit."""
    out: Path
    """A .csv, .tsv or .parquet file for the same table with the column "corrected". The offsets go
    beside it, as NAME.offsets.json."""
    scores: tuple[str, ...] = ()
    """Probabilities or logits: a column for each class, or one for two classes."""
    classes: tuple[str, ...] = ()
    """The class of each score column, if their names do not say. With one column, give both
    classes, with the column's own last."""
    target: str | None = None
    """The column of true labels. Some rows may lack one."""
    prior: tuple[str, ...] = ()
    """The classes' shares: uniform; a number for each class; or CLASS=SHARE for each."""
    offsets: Path | None = None
    """A file of offsets from an earlier run, to apply as they are."""


def main(flags: Sequence[str]) -> None:
    asked = parse_flags(_Request, flags, prog="fwba fix")
    if asked.offsets and (asked.prior or asked.classes):
        raise Mistake("--offsets are applied as they are; leave out --prior and --classes.")
    if not asked.offsets and not asked.scores:
        raise Mistake("Name the columns of scores, with --scores.")
    if not asked.offsets and not asked.prior and not asked.target:
        raise Mistake("Give the true labels with --target, or their shares with --prior, or both.")
    given = asdict(asked)
    own = {name: given.pop(name) for name in ("file", "out", "prior", "offsets")}
    print(fix_table(Columns(**given), **own))

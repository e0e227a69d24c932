"""The flags of `fwba fix`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from fwba_jax._cli.command import find_file, parse_flags
from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.options import Columns


@dataclass(frozen=True, kw_only=True)
class _Request(Columns):
    """Add an offset to each class's score, so that each class is predicted as often as it occurs.

    Give --target, --prior or both, to find the offsets; or --offsets, to apply earlier ones. With
    --group, each group is predicted at its own rates.
    """

    file: Annotated[tyro.conf.Positional[Path | None], tyro.conf.arg(metavar="FILE")] = None
    """Scores of rows that the model was not trained on, in any format of fwba audit."""
    out: Path
    """A .csv, .tsv or .parquet file for the same table with the column "corrected". The offsets go
    beside it, as NAME.offsets.json."""
    prior: tuple[str, ...] = ()
    """The classes' shares where the model will be used: uniform; a number for each class; or
    CLASS=SHARE for each. With --offsets, estimate finds them from these rows' scores."""
    offsets: Path | None = None
    """A file of offsets from an earlier run, to apply to these rows."""
    positive: tyro.conf.Suppress[str | None] = None
    train: tyro.conf.Suppress[Path | None] = None


def main(flags: Sequence[str]) -> None:
    asked, path = find_file(parse_flags(_Request, flags, prog="fwba fix"))
    _check_flags(asked, path)

    # Imported only now, so that --help and a mistyped flag are answered at once.
    from fwba_jax._audit.fix_report import report
    from fwba_jax._correction.table.run import fix_file

    print(report(fix_file(path, asked, asked.out, asked.prior, asked.offsets)))


def _check_flags(asked: _Request, path: Path) -> None:
    estimates = [word.lower() for word in asked.prior] == ["estimate"]
    if asked.offsets:
        if asked.classes or (asked.prior and not estimates):
            raise Mistake(
                "--offsets are applied as they are, or with --prior estimate; leave out --classes "
                "and any other --prior."
            )
        return
    if estimates:
        raise Mistake(
            "--prior estimate needs --offsets, from an earlier fwba fix with --target: labelled "
            "rows show what each class's scores look like."
        )
    if not asked.scores and path.suffix.lower() != ".npy":
        raise Mistake("Name the columns of scores, with --scores.")
    if not (asked.prior or asked.target or asked.targets):
        raise Mistake("Give the true labels with --target, or their shares with --prior, or both.")
    if asked.group and not (asked.target or asked.targets):
        raise Mistake("--group needs --target, since the labels give each group's own rates.")
    if asked.group_scores and not asked.group:
        raise Mistake("--group-scores needs --group too, with the true groups of these rows.")

"""The `fwba` command, and the flags of `fwba audit` and `fwba fix`.

A subcommand's module is imported only once its flags are parsed, so that --help and a mistyped flag
are answered at once.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro import conf

from fwba_jax._cli.command import command, parse_flags
from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.options import ColumnFlags

_USAGE = """usage: fwba audit FILE --target COLUMN [options]   find a bias and its cause
       fwba fix FILE --scores COLUMN ... [options]   remove it, from the scores alone
Add --help to either for its options."""
_File = Annotated[conf.Positional[Path | None], conf.arg(metavar="FILE")]


@dataclass(frozen=True, kw_only=True)
class _SharedFlags(ColumnFlags):
    json: bool = False
    """Print the result as one JSON object."""
    overwrite: bool = False
    """Replace files that the command did not write, or that have been changed since."""


@dataclass(frozen=True, kw_only=True)
class AuditFlags(_SharedFlags):
    """Does a model predict one class too often? Why, and what would each fix cost?

    With --predictions or --scores this audits those columns. With neither, it trains and
    cross-validates a linear model on the other columns.
    """

    file: _File = None
    """CSV, TSV or JSON Lines (also gzipped), Parquet (also a folder), xlsx, .npy, .npz, .mat."""
    max_bias: float | None = None
    """Exit with status 1 if the bias of a class, a group or all classes together is significantly
    over this, as in 0.05; or if the labels are swapped, or a class is hardly ever predicted."""
    out: Path | None = None
    """A folder for report.html and audit.json, and after training, coefficients.csv."""
    model: Literal["lbfgs-penalized-intercept", "lbfgs", "sgd"] = "lbfgs-penalized-intercept"
    """What to train: logistic regression by this solver. sgd is the paper's."""
    ignore: tuple[str, ...] = ()
    """Columns not to train on."""
    group_scores: conf.Suppress[tuple[str, ...]] = ()


@dataclass(frozen=True, kw_only=True)
class FixFlags(_SharedFlags):
    """Add an offset to each class's score, so that each class is predicted as often as it occurs.

    Give --target, --prior or both, to find the offsets; or --offsets, to apply earlier ones. With
    --group, each group is predicted at its own rates.
    """

    file: _File = None
    """Scores of rows that the model was not trained on, in any format of fwba audit."""
    out: Path
    """A .csv, .tsv or .parquet file for the same table with the column "corrected". The offsets go
    beside it, as NAME.offsets.json."""
    prior: tuple[str, ...] = ()
    """The classes' shares where the model will be used: uniform; a number for each class; or
    CLASS=SHARE for each. With --offsets, estimate finds them from these rows' scores."""
    offsets: Path | None = None
    """A file of offsets from an earlier run, to apply to these rows."""
    train: conf.Suppress[Path | None] = None


def main(argv: Sequence[str] | None = None) -> None:
    name, *words = (sys.argv[1:] if argv is None else argv) or [""]
    with command():
        if name in ("-h", "--help"):
            print(_USAGE)
        elif kind := {"audit": AuditFlags, "fix": FixFlags}.get(name):
            path, flags = _find_file(parse_flags(kind, words, prog=f"fwba {name}"))
            import_module(f"{__name__}.{name}_command").run(path, flags)
        else:
            raise Mistake(_USAGE)


def _find_file(flags: Any) -> tuple[Path, Any]:
    """Return the path of the input file, and the other flags.

    A path typed last is parsed as one more value of the flag before it, so is taken back out.
    """
    if flags.file:
        return flags.file, flags
    for name, values in vars(flags).items():
        if isinstance(values, tuple) and len(values) > 1 and Path(values[-1]).exists():
            return Path(values[-1]), replace(flags, **{name: values[:-1]})
    raise Mistake("Name the file to read, right after the command: fwba audit FILE, fwba fix FILE.")

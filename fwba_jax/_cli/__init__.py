"""The `fwba` command, and the flags of `fwba audit` and `fwba fix`.

A subcommand's module is imported only once its flags are parsed, so that --help and a mistyped flag
are answered at once.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal

from fwba_jax._cli.command import command, parse_flags
from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.options import ColumnFlags

_USAGE = """usage: fwba audit FILE --target COLUMN [FLAGS]
           Find out whether a classifier predicts some class too often, and why.
       fwba fix FILE --scores COLUMN ... --out FILE [FLAGS]
           Correct its predictions, from its scores alone.
Add --help to either for its flags."""


@dataclass(frozen=True)
class _SharedFlags(ColumnFlags):
    """How the result is given:"""

    json: bool = False
    """Print the result as one JSON object, for another program to read."""
    overwrite: bool = False
    """Replace an output file even if this command did not write it, or you have edited it since."""


@dataclass(frozen=True)
class AuditFlags(_SharedFlags):
    """Find out whether a classifier predicts some class too often, why, and what
    each fix would cost. For example:

        fwba audit scored.csv --target label --scores ham spam --out audit

    FILE has a row for each example, none of which the model was trained on. It may
    be CSV, TSV, JSON Lines, Parquet, xlsx, .npy, .npz or .mat. Name the true labels
    with --target, and the model's output with --scores or --predictions. With
    neither, the command trains a logistic regression on the other columns, and
    audits that by cross-validation.
    """

    out: Path | None = None
    """A folder for report.html and audit.json. If the command trains a model, its weights go there
    too, as coefficients.csv."""
    max_bias: float | None = None
    """Use the audit as a check in CI. With --max-bias 0.05 it exits with status 1 if a class is
    significantly over 5 percentage points too common or too rare in the predictions, overall or in
    a group. It also fails a total bias over that limit, swapped labels, and a class that is hardly
    ever predicted."""
    model: Literal["lbfgs-penalized-intercept", "lbfgs", "sgd"] = "lbfgs-penalized-intercept"
    """How to fit the logistic regression, if the command trains one: lbfgs runs to convergence,
    lbfgs-penalized-intercept also penalizes the intercept, and sgd takes five epochs."""
    ignore: tuple[str, ...] = ()
    """Columns to leave out of that training."""
    group_scores: Annotated[tuple[str, ...], "no flag"] = ()


@dataclass(frozen=True, kw_only=True)
class FixFlags(_SharedFlags):
    """Correct a classifier's predictions. The command adds a number, or offset, to
    each class's logit or log-probability, so that each class is predicted as often
    as it occurs.

        fwba fix scored.csv --target label --scores ham spam --out fixed.csv
        fwba fix later.csv --offsets fixed.offsets.json --out later-fixed.csv

    The first line finds the offsets, from rows that the model was not trained on,
    and saves them. It needs --target, --prior or both. The second applies them to
    new rows. FILE may be CSV, TSV, JSON Lines, Parquet, xlsx, .npy, .npz or .mat.
    """

    out: Path
    """The file to write: your table with the new column "corrected", as .csv, .tsv or .parquet. The
    offsets are saved beside it, as NAME.offsets.json. This flag is required."""
    prior: tuple[str, ...] = ()
    """How common each class is where the model will be used, if not as in FILE. Write, for example,
    --prior ham=0.9 spam=0.1, or a share for each score column, or --prior uniform. With --offsets,
    write --prior estimate to estimate the shares from FILE's scores."""
    offsets: Path | None = None
    """Apply the offsets in this file, which an earlier run saved, and do not fit new ones."""
    train: Annotated[Path | None, "no flag"] = None


def main(argv: Sequence[str] | None = None) -> None:
    name, *words = (sys.argv[1:] if argv is None else argv) or [""]
    with command():
        if name in ("-h", "--help"):
            print(_USAGE)
        elif kind := {"audit": AuditFlags, "fix": FixFlags}.get(name):
            values, loose = parse_flags(words, f"fwba {name} FILE [FLAGS]", kind, most_loose=1)
            path = Path(loose[0] if loose else _take_file(values))
            if name == "fix" and "out" not in values:
                raise Mistake("Name the file to write, as in --out fixed.csv.")
            import_module(f"{__name__}.{name}_command").run(path, kind(**values))
        else:
            raise Mistake(f"The first word must be audit or fix.\n{_USAGE}")


def _take_file(values: dict[str, Any]) -> str:
    """Take the input's path out of the flags: typed last, it is one more value of the last flag."""
    for name, given in values.items():
        if isinstance(given, tuple) and len(given) > 1 and Path(given[-1]).exists():
            values[name] = given[:-1]
            return given[-1]
    raise Mistake("Name the file to read, right after the command: fwba audit FILE, fwba fix FILE.")

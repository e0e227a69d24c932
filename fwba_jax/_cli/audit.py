"""The flags of `fwba audit`, and the files that it writes."""

import logging
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from fwba_jax._cli.command import find_file, parse_flags
from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.files import make_folder, write_atomically
from fwba_jax._io.options import Columns

log = logging.getLogger(__name__)

# Each file that is written, and text by which to recognize one from an earlier audit.
_OUTPUTS = {
    "report.html": "Made by fwba-jax",
    "audit.json": '"bias_interval"',
    "coefficients.csv": "class,feature,coefficient,if_missing",
}


@dataclass(frozen=True, kw_only=True)
class _Request(Columns):
    """Does a model predict one class too often? Why, and what would each fix cost?

    With --predictions or --scores this audits those columns. With neither, it trains and
    cross-validates a linear model on the other columns.
    """

    file: Annotated[tyro.conf.Positional[Path | None], tyro.conf.arg(metavar="FILE")] = None
    """CSV, TSV or JSON Lines (also gzipped), Parquet (also a folder), xlsx, .npy, .npz, .mat."""
    max_bias: float | None = None
    """Exit with status 1 if any class or group is significantly over this, as in 0.05."""
    out: Path | None = None
    """A folder for report.html and audit.json, and after training, coefficients.csv."""
    json: bool = False
    """Print the result as one JSON object."""
    model: Literal["lbfgs-penalized-intercept", "lbfgs", "sgd"] = "lbfgs-penalized-intercept"
    """What to train: logistic regression by this solver. sgd is the paper's."""
    ignore: tuple[str, ...] = ()
    """Columns not to train on."""
    group_scores: tyro.conf.Suppress[tuple[str, ...]] = ()


def main(flags: Sequence[str]) -> None:
    request, path = find_file(parse_flags(_Request, flags, prog="fwba audit"))
    if not (request.target or request.targets):
        raise Mistake("Name the column of true labels, with --target; or several, with --targets.")
    if request.max_bias is not None and not 0 <= request.max_bias < 1:
        raise Mistake(f"--max-bias is a share, as 0.05 is for 5 points; got {request.max_bias:g}.")

    # Imported only now, so that --help and a mistyped flag are answered at once.
    from fwba_jax._audit.table import audit_table
    from fwba_jax._io.audit_inputs import must_train, read_inputs

    if request.out:
        _check_overwrites(request.out, path, list(_OUTPUTS)[: 2 + must_train(path, request)])
    inputs, saves = read_inputs(path, request), bool(request.out)
    report = audit_table(inputs, model=request.model, ignore=request.ignore, coefficients=saves)
    if request.out:
        contents = report.page(), report.json(), report.coefficients
        _save(request.out, dict(zip(_OUTPUTS, contents, strict=True)))
    print(report.json() if request.json else report.text())
    if request.max_bias is not None and (failure := report.gate_failure(request.max_bias)):
        print(failure, file=sys.stderr)
        sys.exit(1)


def _check_overwrites(folder: Path, source: Path, names: list[str]) -> None:
    make_folder(folder)
    for path in filter(Path.exists, (folder / name for name in names)):
        is_ours = path.is_file() and _OUTPUTS[path.name].encode() in path.read_bytes()
        if not is_ours or path.resolve() == source.resolve():
            raise Mistake(
                f"--out would overwrite {path}, which is not from an audit. Choose another folder."
            )


def _save(folder: Path, contents: Mapping[str, str | None]) -> None:
    files = {name: text for name, text in contents.items() if text}
    for name, text in files.items():
        write_atomically(folder / name, text)
    log.info("Wrote %s in %s.", ", ".join(files), folder)
    for name in _OUTPUTS:
        if name not in files and (folder / name).exists():
            log.warning("%s is from an earlier audit, not from this one.", folder / name)

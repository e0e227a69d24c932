"""`fwba audit`."""

import json
import logging
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import tyro

from fwba_jax._audit import compare, report
from fwba_jax._audit.assemble import Known, assemble
from fwba_jax._audit.case import Case, prepare
from fwba_jax._audit.intervals import least_size
from fwba_jax._audit.result import FORMAT, Audit
from fwba_jax._audit.wording import points, quoted
from fwba_jax._cli.flags import parse_flags
from fwba_jax._cli.inputs import Columns, Inputs, read_inputs
from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.files import make_folder, write_atomically

log = logging.getLogger(__name__)

# Each file that is written, and what marks one as ours.
_OUTPUTS = {
    "report.html": report.SIGNATURE,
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
    """CSV, TSV or JSON Lines (also gzipped), Parquet or a folder of it, xlsx, .npz or .mat."""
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


def main(flags: Sequence[str]) -> None:
    request, path = _with_file(parse_flags(_Request, flags, prog="fwba audit"))
    if request.max_bias is not None and not 0 <= request.max_bias < 1:
        raise Mistake(f"--max-bias is a share, as 0.05 is for 5 points; got {request.max_bias:g}.")
    trains = not (request.predictions or request.scores)
    if request.out:
        _prepare(request.out, path, list(_OUTPUTS)[: 2 + trains])
    inputs = read_inputs(path, request)
    if trains:
        from fwba_jax._cli.cross_validation import audit_by_training  # slow to import

        audit, coefficients = audit_by_training(
            inputs, request, request.model, request.ignore, saves=bool(request.out)
        )
        audits, pairs = {"": audit}, list[compare.Pair]()
    else:
        (audits, pairs), coefficients = _audit_columns(inputs), None

    comparison = compare.section(pairs) if pairs else None
    if request.out:
        page = report.page(audits, comparison)
        _save(
            request.out,
            dict(zip(_OUTPUTS, (page, _json(audits, pairs), coefficients), strict=True)),
        )
    if request.json:
        print(_json(audits, pairs))
    elif comparison:
        each = [f"===== {quoted(name)} =====\n\n{audit}" for name, audit in audits.items()]
        print(*each, report.section_text(comparison), sep="\n\n")
    else:
        print(audits[""])
    if request.max_bias is not None:
        _gate(audits, request.max_bias)


def _with_file(request: _Request) -> tuple[_Request, Path]:
    """A file that is typed after a flag of several values is taken for one more of them."""
    if request.file is not None:
        return request, request.file
    for flag in ("predictions", "group", "scores"):
        *names, last = getattr(request, flag) or [""]
        if names and Path(last).exists():
            return replace(request, **{flag: tuple(names)}), Path(last)  # type: ignore[arg-type]
    raise Mistake("Name the file to audit: fwba audit FILE --target COLUMN.")


def _audit_columns(inputs: Inputs) -> tuple[dict[str, Audit], list[compare.Pair]]:
    audits, cases, positive = dict[str, Audit](), dict[str, Case](), inputs.positive
    known = Known(inputs.train_labels, inputs.train_groups, notes=inputs.table.notes)
    for name, predicted in inputs.predictions.items() or [("the scores", None)]:
        cases[name] = prepare(
            inputs.y,
            predicted,
            logits=inputs.logits,
            sample_weight=inputs.weight,
            names=(f"the column {inputs.target!r}", f"the column {name!r}"),
        )
        audits[name] = assemble(cases[name], known, groups=inputs.groups, pos_label=positive)
        positive = audits[name].positive
    if len(audits) == 1:
        return {"": audits[name]}, []
    return audits, compare.pairs(cases, positive)


def _json(audits: Mapping[str, Audit], pairs: list[compare.Pair]) -> str:
    if not pairs:
        return audits[""].to_json()
    each = {name: audit.to_dict() for name, audit in audits.items()}
    whole = {"format": FORMAT, "audits": each, "pairs": list(map(asdict, pairs))}
    return json.dumps(whole, indent=2, default=str, allow_nan=False)


def _gate(audits: Mapping[str, Audit], level: float) -> None:
    over = [
        f"{f'{quoted(name)} on ' * bool(name)}{quoted(flag.label)}"
        f"{f' among {quoted(flag.group)}' * bool(flag.by)}, at {points(flag.bias)}"
        for name, audit in audits.items()
        for flag in audit.flags
        if least_size(flag.bias_interval) > level
    ]
    if over:
        print(f"Significantly over --max-bias: {'; '.join(over[:10])}.", file=sys.stderr)
        sys.exit(1)


def _prepare(folder: Path, source: Path, names: list[str]) -> None:
    make_folder(folder)
    for path in (folder / name for name in names):
        if path.exists() and (
            path.resolve() == source.resolve()
            or path.is_dir()
            or _OUTPUTS[path.name].encode() not in path.read_bytes()
        ):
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

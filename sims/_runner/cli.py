"""An experiment as a command: its fields and the common options are its flags."""

import argparse
import tomllib
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import tyro

from fwba_jax._command import command, parse_flags
from fwba_jax._files.arrays import reading
from fwba_jax._names import look_up
from sims._runner import display
from sims._runner.compilation import cache_compilations
from sims._runner.experiment import Experiment
from sims._runner.options import Options
from sims._runner.run import Results, run

_MAX_REMARKS = 20
_CONFIG_HELP = "A TOML file of these same settings. Flags override it."


def main(kind: type[Experiment], argv: Sequence[str] | None = None) -> None:
    """Run the experiment that the command line, or `argv`, describes."""
    with command():
        experiment, options = _parse(kind, argv)
        cache_compilations()
        if results := run(experiment, options):
            print_results(results)


def print_results(results: Results) -> None:
    display.print_table(results.table)
    if results.table.map(lambda cell: "±" in cell).any(axis=None):
        print("± is one standard error.")
    for remark in results.remarks[:_MAX_REMARKS]:
        print(remark)
    if len(results.remarks) > _MAX_REMARKS:
        print(f"... and {len(results.remarks) - _MAX_REMARKS} more; see runs.parquet.")
    print(f"Wrote {results.folder / 'figure.png'}, and the tables beside it.")


def _parse(kind: Any, argv: Sequence[str] | None) -> tuple[Experiment, Options]:
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--config", type=Path)
    path = finder.parse_known_args(argv)[0].config
    experiment, options = _read_config(path, kind) if path else (kind(), Options())

    def flags(
        experiment: Annotated[kind, tyro.conf.arg(name="")] = experiment,
        options: Annotated[Options, tyro.conf.arg(name="")] = options,
        config: Annotated[Path | None, tyro.conf.arg(help=_CONFIG_HELP)] = None,
    ) -> tuple[Experiment, Options]:
        return experiment, options

    return parse_flags(flags, argv, prog=f"python -m sims.{kind.name}", description=kind.__doc__)


def _read_config(path: Path, kind: Any) -> tuple[Any, Options]:
    with reading(path):
        written = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    owners = {field.name: owner for owner in (kind, Options) for field in fields(owner)}
    settings: dict[type, dict[str, Any]] = {kind: {}, Options: {}}
    for key, value in written.items():
        name = key.lower().replace("-", "_")
        with reading(path):
            owner = look_up("setting", name, owners)
        settings[owner][name] = _convert(value, get_type_hints(owner)[name], f"{key} in {path}")
    return kind(**settings[kind]), Options(**settings[Options])


def _convert(value: Any, hint: Any, where: str) -> Any:
    """A TOML value as the field's type. One value will do for a list of them."""
    if isinstance(hint, UnionType):
        return _convert(value, next(arg for arg in get_args(hint) if arg is not NoneType), where)
    if get_origin(hint) is tuple:
        values = value if isinstance(value, list) else [value]
        return tuple(_convert(item, get_args(hint)[0], where) for item in values)
    kind = get_origin(hint) or hint
    if kind is int and isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) not in {float: (int, float), Path: (str,)}.get(kind, (kind,)):
        raise ValueError(f"{where} must be of type {kind.__name__}; got {value!r}.")
    return kind(value)

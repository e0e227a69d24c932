"""Run an experiment from the command line, with a flag for each field and common option."""

import argparse
import sys
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import msgspec
import tyro

from figures._results import Unusable
from fwba_jax._cli.command import command, parse_flags
from sims._runner.display import print_results
from sims._runner.experiment import Experiment, Mistake, OneOf, Options
from sims._runner.identity import is_ours

_CONFIG_HELP = "A TOML file of these same settings. Flags override it."


def main(kind: type[Experiment], argv: Sequence[str] | None = None) -> None:
    """Run the experiment that the command line, or `argv`, describes."""
    if not is_dataclass(kind):
        kind = dataclass(frozen=True)(kind)
    if not hasattr(kind, "name"):
        kind.name = kind.__name__.lower()
    with experiment_command():
        experiment, options = _parse(kind, argv)
        # Imported only now, so that --help and a mistyped flag do not wait for JAX.
        from sims._runner.compilation import cache_compilations
        from sims._runner.run import run

        cache_compilations()
        if results := run(experiment, options):
            print_results(results.table, results.remarks, results.folder)


@contextmanager
def experiment_command() -> Iterator[None]:
    """Run the body of a command of experiments, in which bad input exits with a message."""
    with command():
        try:
            yield
        except Unusable as error:  # `figures` does not know of `Mistake`
            raise Mistake(str(error)) from error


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

    program = f"python -m sims.{kind.name}" if is_ours(kind) else f"python {Path(sys.argv[0]).name}"
    return parse_flags(
        flags, argv, fields_of=(kind, Options), prog=program, description=kind.__doc__
    )


def _read_config(path: Path, kind: Any) -> tuple[Any, Options]:
    """Read an experiment and its options from a TOML file, whose keys are the flags' names."""
    homes = {field.name: home for home in (kind, Options) for field in fields(home)}
    settings: dict[type, dict[str, Any]] = {kind: {}, Options: {}}
    try:
        for key, value in tomllib.loads(path.read_text(encoding="utf-8-sig")).items():
            home = OneOf("setting", homes).pick(name := key.lower().replace("-", "_"))
            if name in settings[home]:
                raise Mistake(f"It sets {name} twice, in two spellings; keep one.")
            settings[home][name] = _convert(key, value, get_type_hints(home)[name])
    except (OSError, ValueError, RecursionError) as error:
        raise Mistake(f"{path} cannot be read: {error}") from error
    return kind(**settings[kind]), Options(**settings[Options])


def _convert(key: str, value: Any, hint: Any) -> Any:
    """Convert a TOML value to the type `hint`. A single value is accepted in place of a list."""
    takes_several = any(get_origin(each) is tuple for each in (hint, *get_args(hint)))
    value = [value] if takes_several and not isinstance(value, list) else value
    try:  # not strictly, so that 1e6 is a whole number
        return msgspec.convert(value, hint, strict=False, dec_hook=lambda kind, text: kind(text))
    except msgspec.ValidationError as error:
        raise Mistake(f"{key} = {value!r:.60} is not allowed. {error}.") from None

"""Run an experiment from the command line, with a flag for each field and common option."""

import argparse
import gc
import sys
import tomllib
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import tyro

from fwba_jax._cli.command import command, parse_flags
from fwba_jax._inputs.checks import Mistake, check_finite
from sims._runner.display import print_results
from sims._runner.experiment import Experiment, OneOf, Options, check_flags
from sims._runner.owners import owner

_PLANNING = ("__post_init__", "resolved", "points", "jobs", "inputs")
_OURS = ("sims.", "figures.")
_CONFIG_HELP = "A TOML file of these same settings. Flags override it."


def main(kind: type[Experiment], argv: Sequence[str] | None = None) -> None:
    """Run the experiment that the command line, or `argv`, describes."""
    if not is_dataclass(kind):
        kind = dataclass(frozen=True)(kind)
    if not hasattr(kind, "name"):
        kind.name = kind.__name__.lower()
    with command(), _refusals(kind), _rare_garbage_collection():
        experiment, options = _parse(kind, argv)
        # Imported only now, so that --help and a mistyped flag do not wait for JAX.
        from sims._runner.compilation import cache_compilations
        from sims._runner.run import run

        cache_compilations()
        if results := run(experiment, options):
            print_results(results.table, results.remarks, results.folder)


@contextmanager
def command_line(kind: type, argv: Sequence[str] | None, program: str) -> Iterator[Any]:
    """Parse `argv` into the dataclass `kind` and yield it, for a command of several experiments.

    Bad input, in the flags or within the `with` block, exits with a message and no traceback.
    """
    with command(), _refusals(kind), _rare_garbage_collection():
        check_flags(flags := parse_flags(kind, argv, prog=program))
        from sims._runner.compilation import cache_compilations

        cache_compilations()
        yield flags


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Run the garbage collector less often, which saves half a second of imports and tracing."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextmanager
def _refusals(kind: type) -> Iterator[None]:
    """Report a `raise ValueError` in an experiment as bad input, without a traceback.

    In a user's experiment class `kind`, only errors raised while setting up the runs count as bad
    input. A ValueError from a library is a bug, and keeps its traceback.
    """
    try:
        yield
    except ValueError as error:
        frames = traceback.extract_tb(error.__traceback__)
        module = [*traceback.walk_tb(error.__traceback__)][-1][0].f_globals.get("__name__", "")
        own = module in {base.__module__ for base in kind.__mro__}
        ours = module.startswith(_OURS) or (own and owner(module) == "us")
        planning = any(frame.name in _PLANNING for frame in frames)
        if (ours or (own and planning)) and "raise" in str(frames[-1].line).split():
            raise Mistake(str(error)) from error
        raise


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

    ours = owner(kind.__module__) == "us"
    program = f"python -m sims.{kind.name}" if ours else f"python {Path(sys.argv[0]).name}"
    return parse_flags(
        flags, argv, fields_of=(kind, Options), prog=program, description=kind.__doc__
    )


def _read_config(path: Path, kind: Any) -> tuple[Any, Options]:
    try:
        written = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise Mistake(f"{path} cannot be read: {error}") from error
    homes = {field.name: home for home in (kind, Options) for field in fields(home)}
    settings: dict[type, dict[str, Any]] = {kind: {}, Options: {}}
    for key, value in written.items():
        name = key.lower().replace("-", "_")
        try:
            home = OneOf("setting", homes).pick(name)
        except ValueError as error:
            raise Mistake(f"{path}: {error}") from None
        if name in settings[home]:
            raise Mistake(f"{path} sets {name} twice, in two spellings; keep one.")
        settings[home][name] = _convert(value, get_type_hints(home)[name], f"{key} in {path}")
    return kind(**settings[kind]), Options(**settings[Options])


def _convert(value: Any, hint: Any, where: str) -> Any:
    """Convert a TOML value to the type `hint`. A single value is accepted in place of a list."""
    if get_origin(hint) is Literal:
        if value not in get_args(hint):
            raise Mistake(f"{where} must be one of {list(get_args(hint))}; got {value!r:.60}.")
        return value
    if get_origin(hint) in (UnionType, Union):
        return _convert(value, next(arg for arg in get_args(hint) if arg is not NoneType), where)
    if get_origin(hint) is tuple:
        values = value if isinstance(value, list) else [value]
        kinds = get_args(hint)[:1] * len(values) if ... in get_args(hint) else get_args(hint)
        if len(kinds) != len(values):
            raise Mistake(f"{where} must have {len(kinds)} values; got {value!r:.60}.")
        return tuple(_convert(item, kind, where) for item, kind in zip(values, kinds, strict=True))
    kind = get_origin(hint) or hint
    if kind is int and isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) not in {float: (int, float), Path: (str,)}.get(kind, (kind,)):
        raise Mistake(f"{where} must be of type {kind.__name__}; got {value!r:.60}.")
    if kind is float:
        check_finite(where, value)
    return kind(value)

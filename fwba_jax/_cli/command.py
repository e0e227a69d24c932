"""What every command shares: parsing its flags, logging, error messages and exit statuses."""

import atexit
import gc
import io
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, get_args, get_origin, get_type_hints

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from fwba_jax._inputs.checks import Mistake

# Put before a value that starts with a dash, such as -ve, so that the parser takes it for no flag.
_GUARD = " \t"


@contextmanager
def command() -> Iterator[None]:
    """Run a command's body. A user's mistake exits with status 2 and one line, not a traceback."""
    logging.basicConfig(format="%(message)s")
    for package in ("fwba_jax", "sims"):
        logging.getLogger(package).setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack a label's letters
    atexit.register(gc.freeze)  # collecting the imported libraries' objects takes a second
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`; Python would try to flush again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (Mistake, OSError, MemoryError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, Mistake) else 1)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr, flush=True)
        os._exit(130)  # a plain exit would wait for the work that is under way


def parse_flags(
    target: Any, argv: Sequence[str] | None, *, fields_of: Iterable[type] = (), **about: Any
) -> Any:
    """Call `target` with the command line as its arguments.

    It is a dataclass, or a function whose flags are the `fields_of` some dataclasses. A flag of
    several values may be repeated, and a whole number may be written as 1e6.
    """
    hints = {k: v for kind in fields_of or [target] for k, v in get_type_hints(kind).items()}
    words = _merge_repeated_flags(sys.argv[1:] if argv is None else argv, hints)
    registry = ConstructorRegistry()
    registry.primitive_rule(_words_and_whole_numbers)
    config = (tyro.conf.FlagCreatePairsOff,)
    return tyro.cli(target, args=words, config=config, registry=registry, **about)


def _merge_repeated_flags(words: Sequence[str], hints: dict[str, Any]) -> list[str]:
    """Turn `--n 1 --n 2` into `--n 1 2`. A flag that takes one value may not be given two."""
    given: dict[str, list[list[str]]] = {}
    leading: list[str] = []
    current = leading
    for place, word in enumerate(words):
        if word == "--":
            given[word] = [list(words[place:])]
            break
        if word.startswith("--"):
            current = []
            given.setdefault(word[2:].partition("=")[0].replace("-", "_"), []).append(current)
        current.append(word)

    for name, (first, *later) in given.items():
        values = [[*each[0].split("=", 1)[1:], *each[1:]] for each in (first, *later)]
        flag, hint = first[0].partition("=")[0], hints.get(name)
        several = {tuple, list, Sequence} & set(map(get_origin, (hint, *get_args(hint))))
        if several or hint is bool:  # what follows a switch is not its value
            leading += [flag, *(re.sub("^(?=-(?!h$))", _GUARD, v) for each in values for v in each)]
        elif not later:
            leading += first
        elif any(each[:1] != values[0][:1] for each in values):
            choices = " and as ".join(" ".join(each[:1]) or "nothing" for each in values)
            raise Mistake(f"{flag} takes one value, and is given as {choices}. Keep one.")
        else:
            leading += [flag, *values[0], *(value for each in values[1:] for value in each[1:])]
    return leading


def _words_and_whole_numbers(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec | None:
    if (kind := info.type) not in (int, str):
        return None
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar=kind.__name__.upper(),
        instance_from_str=lambda w: (
            _whole_number(w[0]) if kind is int else w[0].removeprefix(_GUARD)
        ),
        is_instance=lambda value: isinstance(value, kind),
        str_from_instance=lambda value: [str(value)],
    )


def _whole_number(word: str) -> int:
    """Parse 1000000, 1_000_000 or 1e6. Refuse 1.000 and 1,000, which are ambiguous."""
    if re.fullmatch(r"\s*[+-]?\d+(_\d+)*(\.\d*e[+-]?\d\d?|e[+-]?\d\d?|\.0?)?\s*", word, re.I):
        number = Decimal(word)
        if number == int(number):
            return int(number)
    raise Mistake(f"{word!r:.60} is not a whole number such as 1000 or 1e3.")

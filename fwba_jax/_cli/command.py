"""What every command shares: its flags and their help, logging, errors and exit statuses.

A command's flags are the fields of dataclasses, and their docstrings are its help. We split the
command line ourselves, since argparse takes a class called -ve, or the number -1e3, for a flag.
"""

import atexit
import gc
import inspect
import io
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from decimal import Decimal
from textwrap import fill, indent
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec
from docstring_parser import parse_from_object

from fwba_jax._inputs.checks import Mistake, look_up, typed_flag


@contextmanager
def command(other: type[ValueError] = Mistake) -> Iterator[None]:
    """Run a command's body. A user's mistake exits with status 2 and one line, not a traceback.

    A mistake is a `Mistake`, or the `other` error of a package that cannot import that class.
    """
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
    except (Mistake, other, OSError, MemoryError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ValueError) else 1)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr, flush=True)
        os._exit(130)  # a plain exit would wait for the work that is under way


def parse_flags(
    argv: Sequence[str] | None, usage: str, *kinds: Any, most_loose: int = 0
) -> tuple[dict[str, Any], list[str]]:
    """Read a command line whose flags are the fields of the dataclasses `kinds`.

    Return the value of each flag that was given, by its field's name, and the words that belong to
    no flag, of which there may be `most_loose`. With --help, print the help and exit.
    """
    words = iter(sys.argv[1:] if argv is None else argv)
    flags = {flag: each for kind in kinds for flag, each in _flags_of(kind).items()}
    loose = current = list[str]()
    given: dict[str, list[list[str]]] = {}
    for word in words:
        if word in ("-h", "--help"):
            print(f"usage: {usage}", *(line for kind in kinds for line in _help(kind)), sep="\n")
            sys.exit(0)
        if word == "--":
            loose += words
        elif word.startswith("--"):
            flag, *current = word.split("=", 1)
            given.setdefault(flag.replace("_", "-"), []).append(current)
        else:
            current.append(word)

    values: dict[str, Any] = {}
    for flag, repeats in given.items():
        name, hint, default = look_up("flag", flag, flags)
        if takes_several(hint):
            values[name] = convert(flag, [_read(flag, w, hint) for r in repeats for w in r], hint)
        elif isinstance(default, bool):  # what follows a switch is not its value
            values[name] = not default
            loose += [word for each in repeats for word in each]
        elif all(repeats) and len({each[0] for each in repeats}) == 1:
            values[name] = convert(flag, _read(flag, repeats[0][0], hint), hint)
            loose += [word for each in repeats for word in each[1:]]
        else:
            choices = " and as ".join(" ".join(each[:1]) or "nothing" for each in repeats)
            raise Mistake(f"{flag} takes one value, and is given as {choices}. Give exactly one.")
    if len(loose) > most_loose:
        raise Mistake(
            f"{loose[most_loose]!r:.60} belongs to no flag. Flags start with two dashes, and "
            "--help says which take several values."
        )
    return values, loose


def _flags_of(kind: Any) -> dict[str, tuple[str, Any, Any]]:
    """Map each flag of a dataclass to its field's name, type and default.

    A switch that is on by default is spelled --no-NAME. A field annotated "no flag" has none.
    """
    hints = get_type_hints(kind, include_extras=True)
    return {
        typed_flag("no-" * (f.default is True) + f.name): (f.name, hints[f.name], f.default)
        for f in fields(kind)
        if "no flag" not in _parts_of(hints[f.name])
    }


def _help(kind: Any) -> Iterator[str]:
    """Yield the docstring of a dataclass and of each of its bases, with their flags under each."""
    for base in filter(is_dataclass, kind.__mro__):
        yield f"\n{inspect.getdoc(base)}\n"
        texts = {each.arg_name: each.description for each in parse_from_object(base).params}
        for flag, (name, hint, default) in _flags_of(kind).items():
            if name in inspect.get_annotations(base):  # type: ignore[arg-type]
                yield f"  {flag}{' VALUE' * (hint is not bool)}{' ...' * takes_several(hint)}"
                text = " ".join((texts.get(name) or "").split())
                shown = re.sub(r"^(None|True|False|<.*)$|[(',)]", "", str(default))
                text += f" Default: {shown}" * bool(shown)
                yield indent(fill(text, 74, break_on_hyphens=False), " " * 6)


def _parts_of(hint: Any) -> list[Any]:
    """List what a type is made of: for `tuple[int, ...] | None`, tuple, int and None among them."""
    return [get_origin(hint) or hint, *(part for arg in get_args(hint) for part in _parts_of(arg))]


def takes_several(hint: Any) -> bool:
    return any(part in (tuple, list, Sequence) for part in _parts_of(hint))


def _read(flag: str, word: str, hint: Any) -> Any:
    """Read one word of a flag as the number or the choice that its type asks for, or as text."""
    parts = _parts_of(hint)
    if Literal in parts:
        return look_up(flag, word, {str(part): part for part in parts if type(part) in (str, int)})
    if word == "None" and type(None) in parts and str not in parts:
        return None
    try:
        return float(word) if float in parts else _whole_number(word) if int in parts else word
    except ValueError:
        number = "a number such as 0.05" if float in parts else "a whole number such as 1000 or 1e3"
        raise Mistake(f"{flag}: {word!r:.60} is not {number}.") from None


def convert(name: str, value: Any, hint: Any) -> Any:
    """Convert the value of a flag, or of a key in a file of settings, to the type `hint`."""
    try:  # not strictly, so that 1e6 is a whole number
        return msgspec.convert(value, hint, strict=False, dec_hook=lambda kind, text: kind(text))
    except msgspec.ValidationError as error:
        raise Mistake(f"{name} = {value!r:.60} is not allowed. {error}.") from None


def _whole_number(word: str) -> int:
    """Parse 1000000, 1_000_000 or 1e6. Refuse 1.000 and 1,000, which are ambiguous."""
    if re.fullmatch(r"\s*[+-]?\d+(_\d+)*(\.\d*e[+-]?\d\d?|e[+-]?\d\d?|\.0?)?\s*", word, re.I):
        number = Decimal(word)
        if number == int(number):
            return int(number)
    raise ValueError(word)

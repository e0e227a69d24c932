"""python -m figures DIR ...: draw results folders, or write them as a table."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path


def _label(text: str) -> tuple[str, str]:
    """Split NAME=TEXT. A name such as Stretch(factor=2) may hold an equals sign in brackets."""
    for place, character in enumerate(text):
        if character == "=" and text.count("(", 0, place) == text.count(")", 0, place):
            return text[:place], text[place + 1 :]
    raise argparse.ArgumentTypeError(f"expected NAME=TEXT, such as n='sample size'; got {text!r}")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m figures", description="Draw results folders, or write them as a table."
    )
    add = parser.add_argument
    add("folder", type=Path, nargs="+", help="folders that experiments wrote; several are joined")
    add("--x", metavar="AXIS", help="the axis that runs across")
    add("--y", metavar="COLUMN", action="extend", nargs="+", help="in place of bias and accuracy")
    add("--series", metavar="AXIS", help="the axis that gives the colors, or a table's columns")
    add("--log", action=argparse.BooleanOptionalAction, help="a logarithmic scale across")
    add("--title", help="in place of the figure's own")
    add(
        "--labels",
        metavar="NAME=TEXT",
        type=_label,
        action="extend",
        nargs="+",
        help="what to call a column, or a name in one",
    )
    add(
        "--out",
        metavar="FILE",
        action="append",
        help="a .png, .pdf or .svg figure, or a .tex or .md table; may be repeated. By default the "
        "folder's own figure is replaced",
    )
    add("--overwrite", action="store_true", help="also replace a file that we did not write")
    given = vars(parser.parse_args())
    first, *more = folders = given.pop("folder")
    if more and not given["out"]:
        parser.error("several folders need --out FILE")
    given["labels"] = given["labels"] and dict(given["labels"])

    # Imported only now, so that --help does not wait for matplotlib.
    from figures._redraw import redraw
    from figures._results import Unusable

    try:
        redraw(folders if more else first, **given)
    except (Unusable, OSError) as error:
        parser.exit(2, f"error: {error}\n")
    written = given["out"] or [first / "figure.png", first / "figure.pdf"]
    with suppress(BrokenPipeError), sys.stdout:
        print(f"Wrote {' and '.join(map(str, written))}.")


if __name__ == "__main__":
    main()

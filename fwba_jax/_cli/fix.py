"""`fwba fix`."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import tyro

from fwba_jax._audit.intervals import change
from fwba_jax._audit.report import section_text
from fwba_jax._audit.sections import Section
from fwba_jax._audit.wording import percent, shown, signed
from fwba_jax._cli.flags import parse_flags
from fwba_jax._correction.file import Offsets
from fwba_jax._correction.prior import class_shares, held_out_choices, matched, weighted_to
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import codes_in, encode
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.scores import Scores, as_logits, floor_of, kind_of
from fwba_jax._io.files import make_folder, to_csv, write_atomically
from fwba_jax._io.labels import label_key, match_label, read_labels
from fwba_jax._io.options import Layout
from fwba_jax._io.scores import class_in_name, classes_of, numbers
from fwba_jax._io.table import Table, column_name, read_table

_NO_LABELS = (
    "With no labels, the prior is your claim, and nothing here can check it. If it is wrong by 10 "
    "points, the predictions have a bias of 10 points, and may lose as much accuracy."
)


@dataclass(frozen=True, kw_only=True)
class _Request(Layout):
    """Add an offset to each class's score, so that each class is predicted as often as it occurs.

    Give --target, --prior or both, to find the offsets; or --offsets, to apply earlier ones.
    """

    file: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="FILE")]
    """Scores of rows that the model was not trained on, in any format of fwba audit."""
    out: Path
    """A .csv, .tsv or .parquet file for the same table with the column "corrected". The offsets go
    beside it, as NAME.offsets.json."""
    scores: tuple[str, ...] = ()
    """Probabilities or logits: a column for each class, or one for two classes."""
    classes: tuple[str, ...] = ()
    """The class of each score column, if their names do not say. With one column, give both
    classes, with the column's own last."""
    target: str | None = None
    """The column of true labels. Some rows may lack one."""
    prior: tuple[str, ...] = ()
    """The classes' shares: uniform; a number for each class; or CLASS=SHARE for each."""
    offsets: Path | None = None
    """A file of offsets from an earlier run, to apply as they are."""


def main(flags: Sequence[str]) -> None:
    asked = parse_flags(_Request, flags, prog="fwba fix")
    saved = asked.offsets and Offsets.load(asked.offsets)
    _check(asked, saved)
    beside = _prepare(asked)
    wanted = [*(asked.scores or saved.columns), *filter(None, [asked.target])]
    table = read_table(asked.file, asked, wanted)
    if table.matrix is not None:
        raise Mistake(f"{asked.file} holds a matrix X, which a table cannot keep. Leave it out.")
    names = [column_name(name, list(table.columns)) for name in asked.scores or saved.columns]
    y = None
    if asked.target:
        target = column_name(asked.target, list(table.columns))
        (y,) = read_labels({target: table.columns[target]}, asked, table.notes)

    values = numbers(table, names, asked)
    kind = saved.kind if saved else kind_of(values)
    if kind == "probabilities" and kind_of(values) != kind:
        raise Mistake(f"The offsets are for probabilities, and {asked.file} holds other numbers.")
    if saved and kind == "logits" and len(values) >= 50 and kind_of(values) != kind:
        raise Mistake(f"The offsets are for logits, and {asked.file} holds probabilities.")
    logits = as_logits(values, kind)
    scored = np.isfinite(logits.max(axis=1))
    if not scored.any():
        raise Mistake("No row has all of its scores.")
    if not scored.all():
        logits = logits[scored]
        table.notes.append(f"Rows that lack a score get no prediction: {np.sum(~scored):,}.")
    classes = _saved_classes(saved, names) if saved else _classes(asked, names, y, table.notes)
    codes = None if y is None else _codes(y, classes)[scored]

    before, said = logits.argmax(axis=1), [f"The scores were read as {kind}."]
    offsets = saved or _fitted(asked, names, kind, classes, logits, codes, said)
    after = offsets.choose(logits)
    if saved and codes is not None and (known := codes >= 0).any():
        said.append(_accuracy(codes[known], before[known], after[known], np.ones(known.sum())))
    corrected = np.full(len(scored), None)
    corrected[scored] = np.array(offsets.classes, object)[after]
    column = _write(asked.out, table, corrected)
    if not (saved and beside.exists() and beside.samefile(asked.offsets)):
        write_atomically(beside, offsets.to_json())
    said.append(f"Wrote {asked.out}, with the column {column!r}, and {beside}.")
    print(section_text(_shares(offsets, before, after, table.notes)), end="\n\n")
    print(
        *(
            textwrap.fill(shown(each), 88, break_on_hyphens=False, break_long_words=False)
            for each in said
        ),
        sep="\n",
    )


def _check(asked: _Request, saved: Offsets | None) -> None:
    if saved and (asked.prior or asked.classes):
        raise Mistake("--offsets are applied as they are; leave out --prior and --classes.")
    if not saved and not asked.scores:
        raise Mistake("Name the columns of scores, with --scores.")
    if not saved and not asked.prior and not asked.target:
        raise Mistake("Give the true labels with --target, or their shares with --prior, or both.")
    if asked.out.suffix.lower() not in (".csv", ".tsv", ".parquet"):
        raise Mistake(f"--out must be a .csv, .tsv or .parquet file; got {asked.out}.")


def _prepare(asked: _Request) -> Path:
    """Where the offsets go. Only what an earlier run wrote is overwritten."""
    beside = asked.out.with_suffix(".offsets.json")
    if asked.out.exists() and asked.file.exists() and asked.out.samefile(asked.file):
        raise Mistake(f"--out is the input, {asked.file}. Choose another file.")
    if asked.file.is_dir() and asked.file.resolve() in asked.out.resolve().parents:
        raise Mistake(f"--out is inside the input, {asked.file}. Choose another folder.")
    if beside.exists():
        Offsets.load(beside)
    elif asked.out.exists():
        raise Mistake(f"{asked.out} exists, and is not from fwba fix. Choose another --out.")
    make_folder(asked.out.parent)
    return beside


def _classes(asked: _Request, names: list[str], y: Any, notes: list[str]) -> list[Any]:
    """In the order of the logits."""
    known = [] if y is None else encode("the target", y).names
    if not known and any("=" in share for share in asked.prior):
        known = [match_label(share.rpartition("=")[0], names) for share in asked.prior]
    if len(names) > 1:
        return classes_of(names, asked.classes, known)
    if len(asked.classes) == 2 or not known:
        classes = [match_label(label, known) for label in asked.classes] or [0, 1]
    else:
        own = class_in_name(names[0], asked.classes, known)
        classes = known[::-1] if own == known[0] else known
    if len(set(classes)) != 2:
        raise Mistake(f"One column of scores is for two classes; got {listing(classes, 10)}.")
    notes.append(f"{names[0]!r} was read as the score of {classes[1]!r}; see --classes.")
    return classes


def _saved_classes(saved: Offsets, names: list[str]) -> list[Any]:
    own, keys = list(map(label_key, saved.columns)), list(map(label_key, names))
    if len(own) != len(keys) or (own != keys and set(own) & set(keys)):
        raise Mistake(f"The offsets are for the columns {listing(saved.columns)}, in that order.")
    return saved.classes


def _codes(y: np.ndarray, classes: list[Any]) -> np.ndarray:
    codes, names = encode("the target", y)
    places = codes_in([match_label(str(name), classes) for name in names], classes)
    if (places < 0).any():
        strangers = [name for name, place in zip(names, places, strict=True) if place < 0]
        raise Mistake(f"There are no scores for the class {listing(strangers, 10)}.")
    return np.append(places, -1)[codes]


def _prior(words: Sequence[str], classes: list[Any]) -> np.ndarray:
    def share(word: str) -> float:
        number = label_key(word.removesuffix("%"))
        if isinstance(number, str):
            raise Mistake(
                f"--prior takes uniform, shares such as 0.2, or CLASS=SHARE; got {word!r}."
            )
        return number / 100 if word.endswith("%") else number

    if [word.lower() for word in words] == ["uniform"]:
        return class_shares("uniform", classes, "--prior")
    pairs = [word.rpartition("=") for word in words]
    if all(equals for _, equals, _ in pairs):
        named = {match_label(label, classes): share(number) for label, _, number in pairs}
        if len(named) == 1 and len(classes) == 2:
            named |= {label: 1 - sum(named.values()) for label in classes if label not in named}
        return class_shares(named, classes, "--prior")
    return class_shares([share(word) for word in words], classes, "--prior")


def _fitted(
    asked: _Request,
    names: list[str],
    kind: Any,
    classes: list[Any],
    logits: Scores,
    codes: np.ndarray | None,
    said: list[str],
) -> Offsets:
    floor, shares = floor_of(logits), _prior(asked.prior, classes) if asked.prior else None
    np.maximum(logits, floor, out=logits)
    if codes is None:
        found, missed = matched(logits, None, shares, classes)
        said.append(_NO_LABELS)
    else:
        rows = logits if (codes >= 0).all() else logits[codes >= 0]
        codes = codes[codes >= 0]
        weight, shares = weighted_to(shares, codes, np.ones(len(codes)), classes)
        found, missed = matched(rows, codes, shares, classes)
        crossed = held_out_choices(rows, codes, np.ones(len(codes)), shares)
        said.append(_accuracy(codes, rows.argmax(axis=1), crossed, weight))
        said[-1] += (
            " That is cross-validated" + ", at the prior that you gave" * bool(asked.prior) + "."
        )
    said += filter(None, [missed])
    assert shares is not None
    return Offsets(names, kind, classes, shares.tolist(), found.tolist(), floor)


def _accuracy(codes: np.ndarray, before: np.ndarray, after: np.ndarray, weight: np.ndarray) -> str:
    was, now = (np.average(chosen == codes, weights=weight) for chosen in (before, after))
    gain = signed(*change(after == codes, before == codes, weight))
    return f"Accuracy goes from {percent(was)} to {percent(now)}: {gain} points, at 95%."


def _shares(offsets: Offsets, before: np.ndarray, after: np.ndarray, notes: list[str]) -> Section:
    shares = [np.bincount(c, minlength=len(offsets.classes)) / len(c) for c in (before, after)]
    rows = zip(offsets.classes, offsets.prior, *shares, offsets.offsets, strict=True)
    return Section(
        "shares",
        f"The classes' shares of {len(after):,} rows",
        list(map(shown, notes)),
        ("class", "prior", "predicted", "corrected", "offset"),
        tuple((shown(c), *map(percent, own), f"{offset:+.3f}") for c, *own, offset in rows),
    )


def _write(path: Path, table: Table, corrected: np.ndarray) -> str:
    """Every column as it was read, and one more, whose name this returns."""
    name = "corrected"
    while name in table.columns:
        name += "_again"
    frame = pd.DataFrame(table.columns | {name: pd.Series(corrected).convert_dtypes()}, copy=False)
    if path.suffix.lower() == ".parquet":
        frame.to_parquet(content := BytesIO(), index=False)
        write_atomically(path, content.getbuffer())
    else:
        separator = (
            "\t" if path.suffix.lower() == ".tsv" else ";" if table.separator == ";" else ","
        )
        write_atomically(path, to_csv(frame, separator))
    return name

"""Match what users write to their classes: a label's spellings, and the names of columns.

Every table with a column for each class, label or protected group is matched here, for the commands
and for Python alike.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from os.path import commonprefix
from typing import Any

import pandas as pd

from fwba_jax._inputs.checks import Caution, Mistake, listing
from fwba_jax._inputs.labels import class_code, column_names, sort_key

_WORD = re.compile(r"\d+(?:\.\d+)*[^\W\d_]*|[^\W\d_]+")
_NEGATIONS = ("not", "non", "no")
# In a column's name, a number after one of these words is not a class.
_BEFORE_A_COUNT = re.compile(
    r"v|ver|version|k?fold|cv|split|run|seed|model|epoch|step|iter|round|trial|rep|exp|top|\d.*"
)


def plain(text: object) -> str:
    """Normalize text for comparison, so that case, spacing and Unicode form do not matter."""
    return unicodedata.normalize("NFC", " ".join(str(text).split())).casefold()


def label_key(value: Any) -> Any:
    """Normalize a label for comparison: "Yes " and "yes." give "yes"; "1.0" and "TRUE" give 1."""
    text = plain(value)
    if text in ("true", "false"):
        return text == "true"
    if whole := re.fullmatch(r"([+-]?\d+)([.,]0*)?", text):
        return int(whole[1])
    is_decimal = re.fullmatch(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?", text)
    if is_decimal and math.isfinite(number := float(text.replace(",", "."))):
        return int(number) if number.is_integer() else number
    return unicodedata.normalize("NFKC", text).removesuffix(".") or text


def exact_key(value: Any) -> str:
    """Normalize only what a reader cannot see: the spaces around a label, and its Unicode form."""
    return unicodedata.normalize("NFC", str(value).strip())


def match_labels(
    texts: Iterable[Any], classes: Iterable[Any], key: Callable[[Any], Any] = label_key
) -> list[Any]:
    """Replace each text by the one class that it is a spelling of; leave any other as it is."""
    exact, loose = {}, defaultdict(set)
    for label in classes:
        exact[exact_key(label)] = label
        loose[key(label)].add(label)
    only = {spelling: same.pop() for spelling, same in loose.items() if len(same) == 1}
    return [exact.get(exact_key(text), only.get(key(text), text)) for text in texts]


def match_label(text: Any, classes: Iterable[Any]) -> Any:
    return match_labels([text], classes)[0]


def match_columns(
    table: pd.DataFrame,
    known: list[Any],
    what: str,
    notes: list[str],
    given: Sequence[Any] = (),
    in_order: bool = True,
) -> list[Any]:
    """Find the class of each column of the table `what`. Each `known` class must have exactly one.

    It is the class `given` for the column, or else the one in its name. If no name mentions a
    class, and the caller allows it, the columns are taken `in_order`.
    """
    names, width = list(given) or column_names(table), table.shape[1]
    if given and len(given) != width:
        raise Mistake(
            f"--classes (classes= in Python) needs a label for each of the {width:,} columns of "
            f"{what}: {listing(table, 10)}."
        )
    may_be_in_order = in_order and not given and width == len(known)
    if may_be_in_order and not names:
        return known
    found, words = classes_in_names(names, known), _WORD.findall(" ".join(map(str, names)))
    if may_be_in_order and set(known).isdisjoint(found + match_labels(words, known)):
        notes.append(
            f"The {what} were matched in order: {listing(names, 5)} for {listing(known, 5)}."
        )
        return known
    if lacking := sorted(set(known) - set(found), key=sort_key):
        raise Mistake(
            f"The {what} need a column for each class, and have none for the label "
            f"{listing(lacking, 10)}; got {listing(names, 10) or f'{width:,} unnamed columns'}. "
            "Give a column named after each (in Python, a data frame), or for scores, give their "
            "classes in order with --classes (classes=)."
        )
    if len(set(found)) < width:
        raise Mistake(f"Each of the {width:,} columns of {what} must be for a different class.")
    return found


def select_classes(
    table: pd.DataFrame,
    known: list[Any],
    what: str,
    notes: list[str],
    given: Sequence[Any] = (),
    in_order: bool = True,
) -> pd.DataFrame:
    """Take the column of each `known` class, as `match_columns` finds it, and warn of others."""
    if (found := match_columns(table, known, what, notes, given, in_order)) == known:
        return table
    if extra := [name for name, label in zip(table, found, strict=True) if label not in known]:
        note = f"Among the {what}, {listing(extra, 10)} is ignored: it is for no known class."
        notes.append(Caution(note))
    return table.iloc[:, list(map(found.index, known))]


def match_lone_column(
    table: pd.DataFrame,
    known: list[Any],
    notes: list[str],
    given: Sequence[Any] = (),
    likely: Any = None,
) -> list[Any]:
    """Order the two classes of a table of one column, so that the one that it scores is last.

    That is the last one `given`; else the one in its name; else the `likely` one; else the last of
    the `known` ones.
    """
    # pandas numbers a column that has no name, so a number is none.
    name = "".join(name for name in column_names(table) if isinstance(name, str))
    given = match_labels(given, known)
    if len(known) < 2 and len(given) != 1:  # nothing else shows the classes
        known = given = given or known or [0, 1]
    if len(set(known)) != 2:
        raise Mistake(
            f"One column of scores is for two classes; got {listing(known or given, 10)}. Give a "
            "column for each class."
        )
    own = known[class_code(given[-1], known)] if given else class_in_name(name, known)
    classes = known[::-1] if known[0] == (likely if own is None else own) else known
    notes.append(f"{repr(name) if name else 'The column'} was read as the score of {classes[1]!r}.")
    return classes


def classes_in_names(names: Sequence[Any], known: Sequence[Any]) -> list[Any]:
    """Find the class in each of several columns' names, as in p_spam.

    Of the names' shared prefix and suffix, we cut off as much as matches the most `known` classes.
    A column that matches none keeps what is left of its name.
    """
    # Where every class has a column of exactly its name, "A" is not another spelling of "a".
    key = exact_key if set(map(str, known)) <= set(map(str, names)) else label_key
    best, most = list[Any](), -1
    for option in _trimmed_names(names):
        classes = match_labels(option, known, key)
        if (found := len(set(classes) & set(known))) > most:
            best, most = classes, found
        if most == len(known):
            break
    if all(isinstance(label, int) for label in known):
        return [int(c) if re.fullmatch(r"0|-?[1-9]\d{0,9}", str(c)) else c for c in best]
    return best


def class_in_name(name: str, classes: Sequence[Any]) -> Any:
    """Return the class that a lone column's name says it scores, or None.

    p_spam is for spam, and p_not_spam for the other class. fold0_prob names none. A class that the
    name ends in comes before one that is only a word of it. "No" before another word negates
    that word, so no_show_prob is not for the class "no", though no_prob is.
    """
    words = [(word.start(), word[0]) for word in _WORD.finditer(name)]
    words = [w for w in words if not re.fullmatch(r"(?i)prob[a-z]*|score|logit", w[1])]
    words = [w for w in words if w[1].lower() not in _NEGATIONS or w == words[-1]]
    endings = [(start.end(), name[start.end() :]) for start in re.finditer(r"^|[\W_]", name)]
    found = set()
    for start, text in endings + words:
        before = ["", *_WORD.findall(name[:start].lower())][-1]
        label, has_letters = match_label(text, classes), re.search(r"[^\W\d_]", text)
        is_count = not has_letters and _BEFORE_A_COUNT.fullmatch(before)
        if label not in classes or before == "vs" or is_count:
            continue
        if before in _NEGATIONS:
            label = next((other for other in classes if other != label), None)
        if (start, text) in endings:
            return label
        found.add(label)
    if len(found) > 1:
        raise Mistake(
            f"Which class does the column {name!r} score? Both appear in its name. Rename it "
            "p_CLASS; or give both classes with --classes (classes= in Python), naming last the "
            "one that it scores."
        )
    return found.pop() if found else None


def without_common_words(names: Sequence[str]) -> list[str]:
    """Strip the words that all names start or end with: is_spam and is_sale lose is_."""
    start, end = (len(re.sub(r"[^\W_]+$", "", text)) for text in _shared_ends(names))
    cut = [name[start : len(name) - end] for name in names]
    return cut if len(names) > 1 and all(cut) else list(names)


def _trimmed_names(names: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Yield the names, then each way to cut part of their shared prefix and suffix off them."""
    yield names
    prefix, suffix = _shared_ends(texts := list(map(str, names)))
    cuts = [(start, end) for start in range(len(prefix) + 1) for end in range(len(suffix) + 1)]
    for start, end in cuts[1:500]:
        yield [text[start : len(text) - end] for text in texts]


def _shared_ends(names: Sequence[str]) -> tuple[str, str]:
    """Return the prefix that all names share, and their shared suffix written backward."""
    return commonprefix(names), commonprefix([name[::-1] for name in names])  # noqa: RUF071

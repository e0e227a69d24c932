"""Find the columns that each flag names: by name, by pattern, or as an .npy file."""

from collections.abc import Collection, Iterable
from pathlib import Path

from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.options import Columns
from fwba_jax._io.readers import as_column, read_npy, read_table
from fwba_jax._io.table import Others, Table, select_columns

_FLAGS = ("target", "targets", "predictions", "group", "weights", "unit", "group_scores", "scores")
Chosen = dict[str, dict[str, str | None]]  # for each flag, what `select_columns` gives


def read_chosen(path: Path, asked: Columns, others: Others) -> tuple[Table, Chosen]:
    """Read a table and find the columns that each flag names; an .npy file becomes a column."""
    typed = {flag: getattr(asked, flag) or [] for flag in _FLAGS}
    given = {flag: [v] if isinstance(v, str) else list(v) for flag, v in typed.items()}
    if scores_itself(path, asked):
        given["scores"] = ["*"]
    files = {name: Path(name) for names in given.values() for name in names if _is_npy(name)}
    needed = [name for names in given.values() for name in names if name not in files]
    table = read_table(path, asked, needed, others if needed else "keep")
    rows, own = len(next(iter(table.columns.values()))), list(table.columns)
    stems = [*own, *(file.stem for file in files.values())]
    added = {name: name if stems.count(f.stem) > 1 else f.stem for name, f in files.items()}
    for name, file in files.items():
        if len(array := read_npy(file)) != rows:
            raise Mistake(f"{file} has {len(array):,} rows, and {path} has {rows:,}.")
        table.columns[added[name]] = as_column(array)

    return table, _resolve(given, own, added)


def _resolve(given: dict[str, list[str]], own: list[str], added: dict[str, str]) -> Chosen:
    """Expand the names and patterns `given` to each command-line flag into a table's columns.

    `own` lists the table's columns; `added` maps each .npy path to the column loaded from it.
    """
    chosen, taken = Chosen(), set[str]()
    for flag, names in given.items():
        chosen[flag] = {}
        for name in names:
            found = {added[name]: None} if name in added else select_columns([name], own)
            if flag == "scores" and (twice := chosen[flag].keys() & found):
                raise Mistake(f"--scores names the column {twice.pop()!r} twice.")
            # A pattern leaves out the columns that other flags name.
            chosen[flag] |= {c: stem for c, stem in found.items() if not (stem and c in taken)}
        taken |= set(chosen[flag])
        flag_name = f"--{flag.replace('_', '-')}"
        if names and not chosen[flag]:
            raise Mistake(f"{flag_name} matches only columns that other flags name.")
        if flag in ("target", "weights", "unit") and len(chosen[flag]) > 1:
            raise Mistake(f"{flag_name} takes one column, and {names[0]!r} matches several.")
    truth = {*chosen["target"], *chosen["targets"]}
    if shared := [name for flag in _FLAGS[2:] for name in chosen[flag] if name in truth]:
        raise Mistake(f"--target is {shared[0]!r}; the other flags must name other columns.")
    return chosen


def as_typed(columns: Collection[str], typed: Iterable[str]) -> list[str]:
    """List `columns` as a command line names them: by .npy path, if loaded from one in `typed`."""
    paths = {Path(name).stem: name for name in typed if _is_npy(name) and name not in columns}
    return [paths.get(name, name) for name in columns]


def _is_npy(name: str) -> bool:
    return name.lower().endswith(".npy")


def scores_itself(path: Path, asked: Columns) -> bool:
    """Whether the input file is itself an .npy matrix of scores, so that --scores is not needed."""
    is_matrix = _is_npy(path.name) and (bool(asked.scores) or all(map(_is_npy, asked.predictions)))
    return is_matrix and asked.scores in ((), (path.stem,), (path.name,), (str(path),))

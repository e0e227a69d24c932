"""A results folder: which one a command uses, what `run.json` says of it, and its files.

It is locked while in use, written atomically, and checked when read.
"""

import glob
import hashlib
import json
import logging
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, fields
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from io import BytesIO
from pathlib import Path
from typing import Any

import jax
import pandas as pd
import pyarrow as pa
from filelock import FileLock, Timeout
from pyarrow import parquet

import figures
from figures._files import check_replaceable, signature
from figures._results import FORMAT, Record, lists_an_axis, read_record
from fwba_jax._inputs.names import without_addresses
from fwba_jax._io.files import clear_unfinished, make_folder, to_csv, write_atomically
from sims._runner.experiment import Mistake, Options, digest_inputs
from sims._runner.identity import Recipe, is_default

log = logging.getLogger(__name__)

OUTPUTS = ("summary.csv", "runs.parquet", "figure.png", "figure.pdf")
_CHUNK = re.compile(r"[0-9a-f]{24}\.parquet")
_LIBRARIES = ("fwba-jax", "jax", "jaxlib", "optax", "numpy", "scipy", "scikit-learn")


class _Request:
    """The `run.json` that a command would write, and how far a stored one may differ from it."""

    def __init__(self, experiment: Any, options: Options, grid: pd.DataFrame) -> None:
        flags = {f: getattr(experiment, f.name) for f in fields(experiment)}
        # A folder may lack a flag that was added since, if that is left at its default.
        self._defaults = {f.name for f, value in flags.items() if is_default(value, f.default)}
        # A flag that lists an axis's values may list more or fewer.
        self._lists = {f.name for f, value in flags.items() if lists_an_axis(f.name, value, grid)}
        self.record: Record = {
            "format": FORMAT,
            "experiment": experiment.name,
            "figure": experiment.figure,
            "config": _config(experiment) | {"seed": options.seed, "target_se": options.target_se},
            "inputs": digest_inputs(experiment.inputs()),
            "seeds": None,  # until it has finished
            "files": [],
            "versions": library_versions(),
            "device": jax.devices()[0].device_kind,
        }

    def default_folder(self) -> Path:
        """Choose the folder when --out is not given.

        One under results/ is reused if it holds this configuration or part of its grid. Otherwise
        the name is the experiment's, with a hash of the configuration.
        """
        config = {name: v for name, v in self.record["config"].items() if v not in (None, [])}
        code = hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()
        stem = f"{self.record['experiment']}-"
        own = Path("results", stem + code[:8])
        # A folder keeps the name that it got before a flag was added or a list grew.
        fitting = {}
        for folder in sorted(own.parent.glob(glob.escape(stem) + "[0-9a-f]" * 8)):
            with suppress(ValueError, OSError):
                stored = read_record(folder)
                if stored and not self._differences(stored):
                    sizes = [(_length(stored, n), _length(self.record, n)) for n in self._lists]
                    if folder == own or all(there <= here for there, here in sizes):
                        fitting[folder] = folder == own, sum(there for there, _ in sizes)
                elif stored and folder == own:  # it is in format 1, or its lists have changed
                    code = code[8:]
        return max(fitting, key=fitting.__getitem__, default=own.with_name(stem + code[:8]))

    def continued(self, path: Path, stored: Record) -> Record:
        """Return the record with which to go on from `stored`, or refuse the folder at `path`."""
        changed = [
            f"the data of {name} has changed"
            for name, code in self.record["inputs"].items()
            if stored["inputs"].get(name, code) != code
        ]
        if found := self._differences(stored) + changed:
            raise Mistake(
                f"{path} cannot be continued: {'; '.join(found)}. "
                "Choose another folder with --out, or pass --overwrite to discard its results."
            )
        if any(stored.get(entry) != self.record[entry] for entry in ("versions", "device")):
            log.warning(
                f"warning: {path} was begun on another device or with other library versions. New "
                "runs are as valid, but may differ in rounding from those of an uninterrupted run."
            )
        now = {entry: self.record[entry] for entry in ("figure", "config")}
        return self.record | stored | now | {"inputs": stored["inputs"] | self.record["inputs"]}

    def _differences(self, stored: Record) -> list[str]:
        """Say in words how a folder's configuration differs, beyond what is allowed."""
        if stored["experiment"] != self.record["experiment"]:
            return [f"it holds {stored['experiment']}, not {self.record['experiment']}"]
        if stored["format"] == 1:
            return ["it is in format 1, which can be loaded and drawn but not added to"]
        there, here = stored["config"], self.record["config"]
        return [
            f"{name} is {there.get(name)} there and {here.get(name)} here"
            for name in there | here
            if not self._may_differ(name, there.get(name), here.get(name))
            and (name in there or name not in self._defaults)
        ]

    def _may_differ(self, name: str, one: Any, other: Any) -> bool:
        if name in self._lists and all(isinstance(each, list) and each for each in (one, other)):
            return all(value in other for value in one) or all(value in one for value in other)
        return one == other or (one in (None, []) and other in (None, []))


@dataclass
class Folder:
    """An open results folder, which saves runs in Parquet files called chunks.

    Attributes:
        digests: For each cell, the name under which its runs are saved.
        recipes: For each cell whose code is known or vouched for, the digests that show which
            cells of other folders it may be pooled with.
    """

    path: Path
    record: Record
    digests: Mapping[int, str]
    recipes: Mapping[int, list[str]]
    overwrite: bool

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Yield the experiment's saved runs, a table per file. A damaged file is deleted."""
        cells, unused = pd.Index(self.digests.values()), 0
        positions = pd.Index(self.digests).to_numpy()
        for file in _chunk_files(self.path):
            content = file.read_bytes()
            if _chunk_name(content) != file.name:
                log.warning("warning: %s is damaged; its runs will be recomputed.", file)
                file.unlink()
            elif "made_by" in (rows := pd.read_parquet(BytesIO(content))):
                places = cells.get_indexer(rows.pop("made_by"))
                unused += (places < 0).sum()
                if (places >= 0).any():
                    yield rows.assign(cell=positions[places])[places >= 0]
        if unused:
            log.info(
                f"{self.path} holds {unused:,} runs that were made with other settings, code or "
                "versions of a method. They are kept, but not used."
            )

    def save_chunk(self, rows: pd.DataFrame) -> None:
        codes, cells = pd.factorize(rows["cell"])
        made_by = pd.Categorical.from_codes(codes, [self.digests[cell] for cell in cells])
        content = rows.assign(made_by=made_by).to_parquet(
            index=False, use_dictionary=["made_by"], write_statistics=False
        )
        # No need to wait for the disk: a chunk that a power cut tears no longer matches its name.
        write_atomically(self.path / "chunks" / _chunk_name(content), content, durable=False)

    def update(self, **entries: object) -> None:
        self.record |= entries
        write_atomically(self.path / "run.json", json.dumps(self.record, indent=2) + "\n")

    def finish(
        self,
        grid: pd.DataFrame,
        summary: pd.DataFrame,
        runs: pd.DataFrame,
        documents: Mapping[str, Any],
        seeds: int,
    ) -> None:
        """Write the tables, the experiment's own `documents` and the figure.

        The folder counts as unfinished until all the tables are written.
        """
        if not self.overwrite:  # again, since an experiment need not declare its documents
            _check_files(self.path, [*OUTPUTS, *documents], self.record)
        self.update(seeds=None, files=sorted({*self.record["files"], *documents}))
        tables = {"runs.parquet": _with_axes(grid, runs), "summary.csv": summary}
        for name, content in {**tables, **documents}.items():
            content = to_csv(content) if isinstance(content, pd.DataFrame) else content
            content = content.encode() if isinstance(content, str) else content
            write_atomically(path := self.path / name, content + signature(path, content))
        made_by, recipes = ([*map(each.get, grid.index)] for each in (self.digests, self.recipes))
        self.update(seeds=seeds, made_by=made_by, recipes=recipes)
        if self.record["figure"]:
            figures.redraw(self.path, overwrite=True)
        self.update(signed=True)  # only now is that so of a folder from an earlier release


@contextmanager
def open_folder(
    experiment: Any, options: Options, grid: pd.DataFrame, recipes: Mapping[int, Recipe]
) -> Iterator[Folder]:
    """Lock and yield an experiment's results folder, which is created or continued.

    One that holds another configuration is refused, unless --overwrite discards its results.
    """
    request = _Request(experiment, options, grid)
    path = options.out or request.default_folder()
    make_folder(path)
    with _lock(path):
        stored, record = read_record(path), dict(request.record, signed=True)
        names = [*OUTPUTS, *experiment.document_names]
        if options.overwrite:
            _clear(path, names, stored["files"] if stored else [])
        elif stored:
            record = request.continued(path, stored)
        elif _chunk_files(path) or (path / "run.json").exists():
            raise Mistake(
                f"{path} holds results, but no readable run.json to say whose. "
                "Choose another folder with --out, or pass --overwrite to discard them."
            )
        _check_files(path, names, stored)
        # Unseen code begins afresh under a new name, which is recorded before any run is saved.
        # So --resume continues the latest start alone, and never mixes runs from before an edit.
        starts: Any = record.setdefault("starts", [])
        if not all(recipe.seen for recipe in recipes.values()) and not (options.resume and starts):
            starts.append(secrets.token_hex(8))
        start = "".join(starts[-1:])
        digests = {cell: recipe.digest(options.seed, start) for cell, recipe in recipes.items()}
        vouched = {cell: r.ways for cell, r in recipes.items() if r.seen or options.resume}
        folder = Folder(path, record, digests, vouched, options.overwrite)
        folder.update()
        (path / "chunks").mkdir(exist_ok=True)
        clear_unfinished(path)
        clear_unfinished(path / "chunks")
        yield folder


@cache
def library_versions() -> dict[str, str | None]:
    versions: dict[str, str | None] = dict.fromkeys(_LIBRARIES)
    for name in versions:
        with suppress(PackageNotFoundError):  # run from a checkout that was not installed
            versions[name] = version(name)
    return versions


def _config(experiment: Any) -> dict[str, Any]:
    """An experiment's flags that can affect results, as JSON values; 10.0 becomes 10."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    values = asdict(experiment)
    kept = {f.name: values[f.name] for f in fields(experiment) if "incidental" not in f.metadata}
    text = json.dumps(kept, default=lambda value: without_addresses(str(value)))
    return json.loads(text, parse_float=number)


def _length(record: Record, name: str) -> int:
    values = record["config"].get(name)
    return len(values) if isinstance(values, list) else 0


def _lock(path: Path) -> AbstractContextManager[object]:
    try:
        return FileLock(path / ".lock").acquire(blocking=False)
    except Timeout:
        raise Mistake(
            f"Another run is writing to {path}. Wait for it, or choose another folder with --out."
        ) from None
    except (OSError, NotImplementedError) as error:  # as on NFS without its lock service
        log.warning(
            f"warning: {path} cannot be locked ({error}). Going on without; see that no other run "
            "uses it, or choose a folder on a local disk with --out."
        )
        return nullcontext()


def _check_files(path: Path, names: Iterable[str], stored: Record | None) -> None:
    """Refuse to replace any of these files, unless the run that `stored` records wrote it."""
    for name in names:
        is_listed = stored is not None and name in (*OUTPUTS, *stored["files"])
        # An earlier release's files have no signature.
        if not is_listed or "signed" in (stored or ()):
            check_replaceable(path / name, is_listed=is_listed)


def _clear(path: Path, names: list[str], documents: list[str]) -> None:
    """Delete a folder's runs and `documents`. Files to be written again keep their permissions."""
    for file in _chunk_files(path):
        file.unlink()
    for name in {*names, *documents}:
        if Path(name).name == name and (file := path / name).is_file():
            write_atomically(file, b"") if name in names else file.unlink()


def _chunk_files(path: Path) -> list[Path]:
    files = sorted((path / "chunks").glob("*.parquet"))
    return [file for file in files if _CHUNK.match(file.name)]


def _chunk_name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24] + ".parquet"


def _with_axes(grid: pd.DataFrame, runs: pd.DataFrame) -> bytes:
    """A Parquet file of `runs`, each after its cell's axes."""
    axes, measures = (pa.Table.from_pandas(t, preserve_index=False) for t in (grid, runs))
    columns = [*axes.take(measures["cell"]).columns, *measures.columns]
    parquet.write_table(pa.table(columns, [*grid, *runs]), file := BytesIO())
    return file.getvalue()

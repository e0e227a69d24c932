"""The commands on large files: python -m benchmarks.files [parquet npy lists csv refusals].

Each format holds 50,000 rows of 1,000 logits. The peer only reads the file and writes it again.
"""

import contextlib
import gzip
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks._measure import Usage, in_new_process

ROWS, CLASSES = 50_000, 1_000
_FILES = {
    "parquet": ("t.parquet", "--target label --scores p_*", "out.parquet"),
    "npy": ("t.npy", "--target labels.npy", "out.parquet"),
    "lists": ("lists.parquet", "--target label --scores logits", "out.parquet"),
    "csv": ("t.csv", "--target label --scores p_*", "out.csv"),
}
_COPY = {
    ".parquet": "pd.read_parquet(path).to_parquet('copy')",
    ".npy": "pd.DataFrame(np.load(path)).rename(columns=str).to_parquet('copy')",
    ".csv": "csv.write_csv(csv.read_csv(path), 'copy')",
}
_PEER = "import sys, numpy as np, pandas as pd; from pyarrow import csv; path = sys.argv[1]; "


def write_logits(name: str) -> None:
    rng, labels = np.random.default_rng(0), np.arange(ROWS) % CLASSES
    logits = rng.standard_normal((ROWS, CLASSES), np.float32)
    logits += rng.standard_normal(CLASSES, np.float32) / 2
    logits[np.arange(ROWS), labels] += 4
    if name.endswith(".npy"):
        np.save(name, logits)
        np.save("labels.npy", labels)
        return
    columns = {f"p_{place}": column for place, column in enumerate(logits.T)}
    table = pa.table({"label": labels} | ({"logits": list(logits)} if "lists" in name else columns))
    (csv.write_csv if name.endswith(".csv") else parquet.write_table)(table, name)


def write_too_large() -> None:
    """Small files that unpack to 5 GB of short or long lines, or to over 200 million cells."""
    lines = {
        "rows.csv.gz": b"0,1\n",
        "long.csv.gz": b"0," + b"1" * 1021 + b"\n",
        "line.csv.gz": b"0,",
        "rows.jsonl.gz": b'{"y": 0, "p": 1}\n',
    }
    for name, line in lines.items():
        header = gzip.compress(b"y,p\n" * ("csv" in name))
        Path(name).write_bytes(header + gzip.compress(line * (10**7 // len(line))) * 500)
    zeros = pa.chunked_array([np.zeros(10**6, np.int8)] * 101)
    parquet.write_table(pa.table({"y": zeros, "p": zeros}), "rows.parquet")
    with zipfile.ZipFile("rows.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in ("y.npy", "p.npy"):
            with archive.open(name, "w") as file:
                np.save(file, np.zeros(101_000_000, np.int8))


def fwba(line: str, status: int = 0) -> Usage:
    program = (
        "import sys; from fwba_jax._cli import main\n"
        f"try: sys.exit(main())\nexcept SystemExit as end: sys.exit((end.code or 0) != {status})"
    )
    return in_new_process("-c", program, *line.split())


def shown(usage: Usage) -> str:
    return f"{usage.seconds:.1f} s, {usage.gigabytes:.2f} GB"


def measure(kind: str) -> None:
    name, flags, out = _FILES.get(kind, ("", "", ""))
    # In a process of its own, since a child's peak memory starts from its parent's.
    call = f"write_logits({name!r})" if name else "write_too_large()"
    root = Path(__file__).parents[1]
    program = f"import sys; sys.path.append({str(root)!r}); from benchmarks.files import *; {call}"
    subprocess.run([sys.executable, "-c", program], check=True)
    if not name:
        for path in sorted(Path().iterdir()):
            print(f"{path} refused: {shown(fwba(f'audit {path} --target y --predictions p', 2))}")
        return
    peer = in_new_process("-c", _PEER + _COPY[Path(name).suffix], name)
    print(f"{kind}: a copy takes {shown(peer)}")
    for command, more in (("fix", f"--out {out}"), ("audit", "")):
        usage = fwba(f"{command} {name} {flags} {more}")
        print(f"  {command}: {shown(usage)}; {usage.seconds / peer.seconds:.1f} times the copy")


if __name__ == "__main__":
    for kind in sys.argv[1:] or ["parquet", "refusals"]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            measure(kind)

"""Banking77 (Casanueva et al. 2020, PolyAI, CC BY 4.0), and a file of a model's scores."""

from pathlib import Path

import pandas as pd

from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.downloads import File, MissingData, data_folder, locate
from fwba_jax._io.files import reading

_URL = (
    "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/"
    "57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data/"
)
_CHECKSUMS = {
    "train.csv": "sha256:b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b",
    "test.csv": "sha256:d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d",
}


def load_banking(data_dir: Path | None = None, *, download: bool = False) -> list[pd.DataFrame]:
    """The official training and test rows, as `text` and `category`."""
    tables = []
    for name, checksum in _CHECKSUMS.items():
        path = locate(File(f"banking77/{name}", _URL + name, checksum), data_dir, download=download)
        with reading(path):
            tables.append(pd.read_csv(path, keep_default_na=False)[["text", "category"]])
    return tables


def load_scores(data_dir: Path | None = None) -> list[pd.DataFrame]:
    """The true `label`, and a column of logits for each class."""
    path = data_folder(data_dir) / "scores" / "news_zero_shot.csv"
    if not path.is_file():
        raise MissingData(
            f"There is no {path}, and --download cannot fetch it. Save a model's logits there: a "
            "column named after each class, and the true class in the column label."
        )
    with reading(path):
        table = pd.read_csv(path, keep_default_na=False)
        if not table["label"].isin(table.columns.drop("label")).all():
            raise Mistake("each label must be the name of a column of logits.")
        return [table.astype(dict.fromkeys(table.columns.drop("label"), float))]

"""Adult, Banking77 and a file of a model's scores, each as a list of data frames.

Adult is Becker and Kohavi's (1996, UCI Machine Learning Repository), and Banking77 is Casanueva et
al.'s (2020, PolyAI). Both are under CC BY 4.0.
"""

from pathlib import Path

import pandas as pd

from fwba_jax._io.downloads import File, MissingData, data_folder, locate
from fwba_jax._io.files import reading

_ADULT_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/adult/"
_ADULT_SHA256 = {
    "adult.data": "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
    "adult.test": "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
}
_ADULT_COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week"),
    *("native-country", "income"),
]
_BANKING_URL = (
    "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/"
    "57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data/"
)
_BANKING_SHA256 = {
    "train.csv": "b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b",
    "test.csv": "d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d",
}


def load_adult(data_dir: Path | None = None, *, download: bool = False) -> list[pd.DataFrame]:
    """The official training and test rows. `income` is True above 50K; "?" stays a category."""
    tables = []
    for file in _files("adult", _ADULT_URL, _ADULT_SHA256):
        with reading(path := locate(file, data_dir, download=download)):
            table = pd.read_csv(path, names=_ADULT_COLUMNS, skipinitialspace=True, comment="|")
            income = table["income"].astype(str).str.rstrip(".")
            if table.empty or not income.isin(["<=50K", ">50K"]).all():
                raise ValueError("it is truncated, or is not the Adult data.")
        tables.append(table.assign(income=income == ">50K"))
    return tables


def load_banking(data_dir: Path | None = None, *, download: bool = False) -> list[pd.DataFrame]:
    """The official training and test rows, as `text` and `category`."""
    tables = []
    for file in _files("banking77", _BANKING_URL, _BANKING_SHA256):
        with reading(path := locate(file, data_dir, download=download)):
            tables.append(pd.read_csv(path, keep_default_na=False)[["text", "category"]])
    return tables


def load_scores(data_dir: Path | None = None, *, download: bool = False) -> list[pd.DataFrame]:
    """One table: the true `label`, and a column of logits for each class. It has no download."""
    path = data_folder(data_dir) / "scores" / "news_zero_shot.csv"
    if not path.is_file():
        raise MissingData(
            f"There is no {path}, and --download cannot fetch it. Save a model's logits there: a "
            "column named after each class, and the true class in the column label."
        )
    with reading(path):
        table = pd.read_csv(path, keep_default_na=False)
        if not table["label"].isin(table.columns.drop("label")).all():
            raise ValueError("each label must be the name of a column of logits.")
        return [table.astype(dict.fromkeys(table.columns.drop("label"), float))]


def _files(folder: str, url: str, sha256: dict[str, str]) -> list[File]:
    return [File(f"{folder}/{name}", url + name, f"sha256:{sha256[name]}") for name in sha256]

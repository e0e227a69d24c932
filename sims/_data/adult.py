"""Adult (Becker and Kohavi 1996, UCI Machine Learning Repository, CC BY 4.0)."""

from pathlib import Path

import pandas as pd

from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.downloads import File, locate
from fwba_jax._io.files import reading

_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/"
_CHECKSUMS = {
    "adult/adult.data": "sha256:5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
    "adult/adult.test": "sha256:a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
}
_COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week"),
    *("native-country", "income"),
]


def load_adult(data_dir: Path | None = None, *, download: bool = False) -> list[pd.DataFrame]:
    """The official training and test rows. `income` is True above 50K; "?" stays a category."""
    tables = []
    for name, checksum in _CHECKSUMS.items():
        path = locate(File(name, _URL + name, checksum), data_dir, download=download)
        with reading(path):
            table = pd.read_csv(path, names=_COLUMNS, skipinitialspace=True, comment="|")
            income = table["income"].astype(str).str.rstrip(".")
            if table.empty or not income.isin(["<=50K", ">50K"]).all():
                raise Mistake("it is truncated, or is not the Adult data.")
        tables.append(table.assign(income=income == ">50K"))
    return tables

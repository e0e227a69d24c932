"""The SMS Spam Collection, as word counts."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.downloads import File
from fwba_jax._io.files import reading

FILE = File(
    "sms-spam/sms.tsv",
    "https://raw.githubusercontent.com/justmarkham/pycon-2016-tutorial/"
    "5339710562cc46c4a32a369d63f1e8751a18a54e/data/sms.tsv",
    "sha256:7d039a24a6083ed9ef0f806ebad56bbb976e3aeb8de05669173bfdc4996c239d",
)


def read(path: Path) -> tuple[Any, np.ndarray, np.ndarray]:
    """Load the SMS spam file: word counts, whether each message is spam, and duplicates' IDs."""
    from sklearn.feature_extraction.text import CountVectorizer

    with reading(path):
        labels, texts = [], []
        for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
            label, _, text = line.strip().partition("\t")
            if label and label.strip().lower() not in ("ham", "spam"):
                raise Mistake(f"line {number} must be ham or spam, a tab and the message.")
            if label:
                labels.append(label.strip().lower() == "spam")
                texts.append(text)
        counts = sparse.csr_array(CountVectorizer(dtype=np.float32).fit_transform(texts))
    return counts, np.array(labels), pd.factorize(np.array(texts, object))[0]

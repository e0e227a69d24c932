"""Several labels a row on GoEmotions, beside per-label F1 tuning: python -m benchmarks.labels.

A logistic regression for each label is trained on the training split, the thresholds are fitted on
the development split, and all is measured on the test split, with bootstrap standard errors.
"""

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve

from fwba_jax import Correction
from sims._data.tables import load_goemotions


def best_f1_threshold(y: np.ndarray, scores: np.ndarray) -> float:
    precision, recall, thresholds = precision_recall_curve(y, scores)
    return thresholds[np.argmax((precision * recall / (precision + recall + 1e-12))[:-1])]


def measures(y: np.ndarray, said: np.ndarray) -> dict[str, float]:
    f1 = 2 * (y & said).sum(axis=0) / np.maximum(y.sum(axis=0) + said.sum(axis=0), 1)
    return {
        "labels a row": said.sum(axis=1).mean(),
        "sum of |B|": 100 * np.abs(said.mean(axis=0) - y.mean(axis=0)).sum(),
        "macro F1": 100 * f1.mean(),
        "accuracy per cell": 100 * np.mean(y == said),
    }


if __name__ == "__main__":
    tables = load_goemotions()
    words = TfidfVectorizer(min_df=2).fit(tables[0].text)
    X, X_dev, X_test = (words.transform(table.text) for table in tables)
    y, y_dev, y_test = (table.drop(columns="text").to_numpy(bool) for table in tables)
    models = [LogisticRegression(solver="liblinear").fit(X, label) for label in y.T]
    dev, test = (
        np.column_stack([model.predict_proba(rows)[:, 1] for model in models])
        for rows in (X_dev, X_test)
    )
    methods = {
        "one half": test > 0.5,
        "tuned for F1": test >= list(map(best_f1_threshold, y_dev.T, dev.T)),
        "Correction": Correction.fit(dev, y=y_dev).predict(test) == 1,
    }
    resamples = np.random.default_rng(0).integers(len(test), size=(100, len(test)))
    for name, said in methods.items():
        errors = pd.DataFrame([measures(y_test[rows], said[rows]) for rows in resamples]).std()
        found = measures(y_test, said).items()
        print(f"{name}:", ", ".join(f"{key} {x:.2f} ± {errors[key]:.2f}" for key, x in found))

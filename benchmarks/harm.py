"""Does DebiasedClassifier harm a model? python -m benchmarks.harm [SPLITS [SET ...]].

Its rival is the same model with only its threshold moved to the prior, by cross-validated scores.
Moving it by the training scores is shown too, though that often leaves a bias. `bias` is that of
the class whose mean bias is largest, and `before` is the model's own largest.
"""

import sys
import warnings
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import sparse
from sklearn import datasets
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from fwba_jax import match_prior
from fwba_jax.datasets import load
from fwba_jax.estimators import DebiasedClassifier
from fwba_jax.estimators._scores import raw_scores
from sims._data.tables import load_adult

SETS = (
    *("adult", "breast-cancer", "colon", "prostate", "micromass", "pc/mac", "sms-spam"),
    *("fashion-mnist:shirt,coat", "wine", "digits"),
)
MODELS = {
    "logistic": LogisticRegression(max_iter=200),
    "sgd": SGDClassifier("log_loss", max_iter=5, tol=None, random_state=0),
    "naive Bayes": GaussianNB(),
    "forest": RandomForestClassifier(20, random_state=0),
    "neighbors": KNeighborsClassifier(),
}
_MOST_ROWS, _MOST_WORDS = 1000, 1000


def data(name: str) -> tuple[np.ndarray, np.ndarray]:
    if name == "adult":
        table = load_adult()[0][:4000]
        return pd.get_dummies(table.drop(columns="income")).to_numpy(float), table["income"].array
    if name in ("wine", "digits"):
        return getattr(datasets, f"load_{name}")(return_X_y=True)
    loaded = load(name)
    rows = np.random.default_rng(0).permutation(len(loaded.y))[:_MOST_ROWS]
    X = loaded.X[rows].toarray() if sparse.issparse(loaded.X) else loaded.X[rows]
    if name in ("pc/mac", "sms-spam"):
        X = X[:, np.argsort(-np.count_nonzero(X, axis=0))[:_MOST_WORDS]]
    return X.astype(float), loaded.y[rows]


def moved(scores: np.ndarray, y: np.ndarray, test_scores: np.ndarray) -> np.ndarray:
    scores, test_scores = (np.where(np.isinf(s), -9, s) for s in (scores, test_scores))
    if scores.shape[1] > 2:
        return (test_scores + match_prior(scores, y=y)).argmax(axis=1)
    return np.diff(test_scores)[:, 0] > np.quantile(np.diff(scores), 1 - y.mean())


def one_split(name: str, X: Any, y: Any, scaled: bool, kind: str, split: int) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    y, model = np.asarray(y, int), MODELS[kind]
    X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=split)
    if scaled:
        X, X_test = map(StandardScaler().fit(X).transform, (X, X_test))
    whole = clone(model).fit(X, y)
    own, test_scores = raw_scores(whole, X), raw_scores(whole, X_test)
    held_out = np.empty_like(own)
    for train, test in StratifiedKFold(shuffle=True, random_state=0).split(X, y):
        held_out[test] = raw_scores(clone(model).fit(X[train], y[train]), X[test])
    with warnings.catch_warnings(record=True, action="always") as caught:
        ours = DebiasedClassifier(model).fit(X, y)
    said = {
        "in sample": moved(own, y, test_scores),
        "held out": moved(held_out, y, test_scores),
        "ours": ours.predict(X_test),
        "raw": whole.predict(X_test),
    }
    if hasattr(ours, "coef_") and not scaled:
        stretch = np.where(np.arange(X.shape[1]) == X.std(axis=0).argmax(), 1e4, 1)
        said["stretched"] = clone(ours).fit(X * stretch, y).predict(X_test * stretch)
        if np.mean(X == 0) > 0.5:
            said["sparse"] = clone(ours).fit(sparse.csr_array(X), y).predict(X_test)
    bias, raw = (
        (np.bincount(said[method], minlength=y.max() + 1) - np.bincount(y_test)) / len(y_test)
        for method in ("ours", "raw")
    )
    return {
        **{"set": name, "scaled": scaled, "model": kind, "centered": ours.method_ == "centered"},
        "warned": any("from the prior" in str(each.message) for each in caught),
        **{method: 100 * np.mean(labels == y_test) for method, labels in said.items()},
        **{
            f"bias {label}": 100 * value
            for label, value in enumerate(bias)
            if label or len(bias) > 2
        },
        **{f"before {label}": 100 * value for label, value in enumerate(raw)},
    }


def main(splits: str = "10", *sets: str) -> None:
    found = []
    for name in sets or SETS:
        print(name, file=sys.stderr)
        rows = data(name)
        cases = product((False, True), MODELS, range(int(splits)))
        found += Parallel(-1)(delayed(one_split)(name, *rows, *case) for case in cases)
    runs = pd.DataFrame(found)
    runs["gain"], runs["in sample"] = (runs["ours"] - runs[r] for r in ("held out", "in sample"))
    cells = runs.groupby(["set", "model", "scaled"], sort=False)
    mean, error = cells.mean(), cells.sem()
    worst = mean.filter(like="bias").abs().idxmax(axis=1)
    table = mean[["centered", "warned", "ours", "gain"]].assign(
        gain_error=error["gain"],
        gain_on_in_sample=mean["in sample"],
        bias=[mean.loc[cell, column] for cell, column in worst.items()],
        bias_error=[error.loc[cell, column] for cell, column in worst.items()],
        before=mean.filter(like="before").abs().max(axis=1),
        **{name: mean[name] - mean["ours"] for name in ("stretched", "sparse") if name in mean},
    )
    print(table.round(1).to_string(na_rep=""))
    loses = table["gain"] < -1 - 2 * table["gain_error"]
    worsens = table["bias"].abs() - table["before"] > 1 + 2 * table["bias_error"]
    print(table[loses | worsens].round(1).to_string(na_rep="") if any(loses | worsens) else "")
    print(
        f"Of {len(table)} cells, by over a point and two standard errors, {loses.sum()} lose "
        f"accuracy and {worsens.sum()} are more biased than before. The gain is "
        f"{table['gain'].mean():.1f} on average, and at worst {table['gain'].min():.1f}."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])

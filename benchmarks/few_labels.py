"""Does a correction fitted to few labels harm a model? python -m benchmarks.few_labels.

Each set of scores is split 20 times into labelled rows and new rows. `Correction.fit` is set beside
the model as it is, and beside offsets that match the labelled rows exactly. A line is marked if the
fix adds 0.7 points of total variation or loses half a point of accuracy; or if the model's total
variation is over 10, and the fix keeps under 95% of what exact matching gains.
"""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.svm import LinearSVC

from fwba_jax import Correction
from fwba_jax._correction.offsets import matching_offsets
from fwba_jax._inputs.scores import as_logits, floor_of, floored
from fwba_jax.datasets import data_folder, load
from fwba_jax.estimators._scores import raw_scores
from fwba_jax.metrics import total_variation
from sims._data.tables import load_adult, load_banking

SPLITS, LABELLED, FEWEST_NEW = 20, (100, 400, 1000), 100
Case = tuple[str, np.ndarray, np.ndarray]  # a name, logits and labels


def saved_scores() -> Iterator[Case]:
    folder = data_folder(None) / "scores"
    for path in sorted(folder.glob("*/scores.npy")):
        yield path.parent.name, np.load(path), np.load(path.with_name("targets.npy"))
    for name in ("news_zero_shot", "reviews_zero_shot"):
        logits = pd.read_csv(folder / f"{name}.csv")
        y = logits.pop("label")
        yield name, logits.to_numpy(), logits.columns.get_indexer(y)
    two, bank, ecg = (
        pd.read_csv(folder / name)
        for name in ("two_class_example.csv", "bank_scores.csv.gz", "ecg_scores.csv")
    )
    lone = {"two_class_example": (two.Class2, two.truth == "Class2"), "bank": (bank.score, bank.y)}
    lone |= {f"ecg, {label}": (ecg[f"p_{label}"], ecg[label]) for label in ecg.columns[:6]}
    for name, (chance, y) in lone.items():
        yield name, as_logits(chance.to_numpy()[:, None], "probabilities"), y.to_numpy(int)


def trained_models() -> Iterator[Case]:
    train, test = load_banking()
    words, (y, classes) = TfidfVectorizer().fit(train.text), pd.factorize(train.category, sort=True)
    for name, model in {"SVM": LinearSVC(), "naive Bayes": MultinomialNB()}.items():
        logits = raw_scores(model.fit(words.transform(train.text), y), words.transform(test.text))
        yield f"Banking77, {name}", logits, classes.get_indexer(test.category)
    adult = load_adult()[0][:12_000]
    shirts = load("fashion-mnist:shirt,coat")
    tables = {
        "Adult": (pd.get_dummies(adult.drop(columns="income")).to_numpy(float), adult.income),
        "shirts": (shirts.X[:, ::4], shirts.y),
        "digits": load_digits(return_X_y=True),
    }
    models = {
        "logistic": LogisticRegression(),
        "boosted trees": HistGradientBoostingClassifier(max_iter=30, random_state=0),
        "forest": RandomForestClassifier(50, random_state=0),
        "naive Bayes": GaussianNB(),
    }
    for data, (X, y) in tables.items():
        X, y = (X - X.mean(axis=0)) / (X.std(axis=0) + 0.01), np.asarray(y, int)
        seen = np.arange(len(y)) % 4 == 0
        for name, model in models.items():
            yield f"{data}, {name}", raw_scores(model.fit(X[seen], y[seen]), X[~seen]), y[~seen]


def simulated() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for classes, signal in ((2, 1), (5, 1.5), (100, 3)):
        y = rng.integers(classes, size=10_000)
        logits = signal * (rng.normal(size=(len(y), classes)) + signal * np.eye(classes)[y])
        yield f"{classes} classes, no bias", logits, y
    yield "100 classes, one far off", logits + 9 * np.eye(100)[0], y
    yield "100 classes, all off", logits + 2 * rng.normal(size=100), y


def trial(logits: np.ndarray, y: np.ndarray, labelled: int, split: int) -> dict[str, float]:
    order = np.random.default_rng(split).permutation(len(y))
    old, new = order[:labelled], order[labelled:]
    present, codes = np.unique(y[old], return_inverse=True)
    if len(present) < 2:
        return {}
    shares, exact = np.bincount(codes) / labelled, np.zeros(logits.shape[1])
    found = matching_offsets(logits[old][:, present], codes, shares, np.ones(labelled), labelled)
    exact[present] = found - np.median(found)
    fitted = Correction.fit(logits[old], y=y[old], kind="logits", classes=range(len(exact)))
    measures = {}
    for name, offsets in {"raw": 0, "exact": exact, "ours": fitted.offsets}.items():
        said = (logits[new] + offsets).argmax(axis=1)
        bias = np.bincount(said, None, len(exact)) - np.bincount(y[new], None, len(exact))
        measures[f"{name} variation"] = 100 * total_variation(bias) / len(new)
        measures[f"{name} accuracy"] = 100 * np.mean(said == y[new])
    return measures


def report(name: str, logits: np.ndarray, y: np.ndarray) -> None:
    logits = floored(logits, floor_of(logits))
    for labelled in (count for count in LABELLED if count + FEWEST_NEW <= len(y)):
        runs = pd.DataFrame([trial(logits, y, labelled, split) for split in range(SPLITS)])
        mean, error = runs.mean(), runs.sem()
        raw, exact, ours = mean.filter(like="variation")
        harms = ours - raw >= 0.7 or mean["raw accuracy"] - mean["ours accuracy"] >= 0.5
        falls_short = raw > 10 and raw - ours < 0.95 * (raw - exact)
        verdict = "harms" if harms else "falls short" if falls_short else ""
        cells = (f"{a:5.1f} / {b:4.1f}" for a, b in mean.to_numpy().reshape(3, 2))
        errors = f"± {error['ours variation']:.1f} / {error['ours accuracy']:.1f}"
        print(f"{name:26}{labelled:6}", *cells, errors, verdict)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("Total variation / accuracy on new rows: raw, matched exactly, and ours with its errors.")
    for cases in (saved_scores, trained_models, simulated):
        for case in cases():
            report(*case)

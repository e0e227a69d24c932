"""Copy results into the manual: python -m benchmarks.manual FOLDER, as `make figures` does.

FOLDER holds a results folder for each experiment; what has none is left as it is. A page's table
stands between the lines `<!-- table: NAME -->` and `<!-- end -->`, and is written by the function
of that name here.
"""

import re
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from figures._typeset import markdown
from sims.kitchen import Kitchen
from sims.prior_matching import PriorMatching

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MARKED = re.compile(r"^(<!-- table: (\w+) -->\n).*?^(<!-- end -->)", re.M | re.S)
_TUNED_ON = ["arcene", "colon", "pc/mac", "prostate"]
_CURVE_KEYS = ["rule", "dataset", "n"]
_TOTAL_BIAS = "bias: total bias as half the sum of the classes' absolute biases"
_HEADINGS = {
    "n": "training rows",
    "weak": "weak features",
    "noise": "noise features",
    "intercept_rate": "factor on the intercept's learning rate",
    "dataset": "data set",
    "mitigation": "fix",
    "rule": "training",
    "prior": "class shares",
    "layer": "layer that the fix acts on",
}
_KINDS_OF_DATA = {
    "normal": "the paper's normal features",
    "correlated": "correlated normal features",
    "noisy-labels": "normal features, with 10% of the labels flipped",
    "unequal-variances": "normal features, with four times the variance in class 1",
    "rectified": "normal features after a ReLU",
    "poisson": "Poisson counts",
    "bernoulli": "features of 0 and 1",
    "poisson-from-zero": "Poisson counts that are always 0 in class 0",
    "fashion-mnist": "images of sandals and ankle boots",
}

Read = Callable[..., pd.DataFrame]


def percent(value: float, error: float = np.nan, digits: int = 1) -> str:
    text = f"{100 * value:z.{digits}f}" + f" ± {100 * error:.{digits}f}" * bool(np.isfinite(error))
    return text.replace("-", "−") if np.isfinite(value) else ""


def shown(rows: pd.DataFrame, name: str, digits: int = 1) -> list[str]:
    errors = rows.get(f"{name}_se", np.full(len(rows), np.nan))
    return [percent(*pair, digits) for pair in zip(rows[name], errors, strict=True)]


def table(rows: pd.DataFrame, keys: Iterable[str], measures: str, digits: int = 1) -> pd.DataFrame:
    """`measures` is a list such as "bias, accuracy_change: change in accuracy"."""
    rows, columns = rows.dropna(subset="bias"), {}
    for key in keys:
        values = [f"{v:,.10g}" if isinstance(v, float | int) else v for v in rows[key]]
        columns[_HEADINGS.get(key, key)] = values
    for name, _, title in (each.partition(": ") for each in measures.split(", ")):
        unit = "%" if name.endswith("accuracy") else "points"
        columns[f"{title or name.replace('_', ' ')} ({unit})"] = shown(rows, name, digits)
    return pd.DataFrame(columns)


def headline(read: Read) -> pd.DataFrame:
    real, matching = read("real_data"), read("prior_matching").set_index(["case", "method"])
    synthetic = real[real["dataset"] == "synthetic"].set_index("mitigation")
    sets = real[real["dataset"].isin(_TUNED_ON)].groupby("mitigation")
    means = sets[["abs_bias", "accuracy"]].mean()
    for name in list(means):
        means[f"{name}_se"] = sets[f"{name}_se"].agg(np.linalg.norm) / len(_TUNED_ON)
    cases = [
        ("The paper's synthetic data, SGD", "debiased", synthetic, "abs_bias"),
        *(
            ("Four of the paper's real data sets (their mean), SGD", m, means, "abs_bias")
            for m in ("experts", "standardized-lbfgs", "debiased")
        ),
        (
            "Banking questions in 77 classes, naive Bayes",
            "debiased",
            matching.loc["banking77-naive-bayes"],
            "bias",
        ),
        (
            "News topics, a zero-shot language model",
            "match-prior",
            matching.loc["zero-shot"],
            "bias",
        ),
    ]
    return pd.DataFrame(
        [
            [
                data,
                fix,
                *(
                    text
                    for name in (bias, "accuracy")
                    for text in shown(rows.loc[["none", fix]], name)
                ),
            ]
            for data, fix, rows, bias in cases
        ],
        columns=[
            "data and model",
            "fix",
            "bias before (points)",
            "bias after (points)",
            "accuracy before (%)",
            "accuracy after (%)",
        ],
    )


def asymmetry(read: Read) -> pd.DataFrame:
    rows = read("asymmetry_sweep").query("n in (100, 1000) and weak in (0, 16, 64, 256, 1000)")
    return table(rows, ["n", "weak"], "bias, predicted_bias, accuracy", 2)


def dynamics(read: Read) -> pd.DataFrame:
    rows = read("dynamics").query("step == step.max()")
    measures = "bias, predicted_bias, abs_bias: absolute bias, accuracy, predicted_accuracy"
    return table(rows, ["intercept_rate"], measures, 2)


def mechanisms(read: Read) -> pd.DataFrame:
    rows = read("mechanisms")
    cells = rows.assign(text=shown(rows, "bias")).pivot(
        index="data", columns="method", values="text"
    )
    ridge = rows[rows["method"] == "lbfgs"].set_index("data")
    cells["lbfgs, predicted"] = ridge["predicted_bias"].map(percent)
    methods = {
        "sgd": "bias of SGD (points)",
        "centered": "bias of SGD on centered data",
        "lbfgs": "bias of the converged fit",
        "lbfgs, predicted": "theory's prediction of that",
        "equal-lbfgs": "bias of the converged fit, if spreads are made equal",
        "debiased": "bias of SGD with our fix",
    }
    cells = cells.loc[rows["data"].unique(), [*methods]]
    return cells.rename(index=_KINDS_OF_DATA, columns=methods).reset_index()


def learning_curve(read: Read) -> pd.DataFrame:
    rows = read("learning_curve")
    rows = rows[~rows["dataset"].str.contains(r":\d")]
    measures = (
        "bias: mean bias, predicted_bias: predicted mean bias, bias_sd: standard deviation of "
        "the bias"
    )
    measures += ", predicted_bias_sd: predicted standard deviation, accuracy"
    return table(rows.sort_values("rule", ascending=False, kind="stable"), _CURVE_KEYS, measures)


def real_data(read: Read) -> pd.DataFrame:
    measures = (
        "bias, abs_bias: absolute bias, abs_bias_floor: absolute bias from test-set noise alone, "
        "accuracy"
    )
    measures += ", reported_bias: the paper's bias, reported_accuracy: the paper's accuracy"
    found = table(read("real_data"), ["dataset", "mitigation"], measures)
    floor = "absolute bias from test-set noise alone (points)"
    found[floor] = found[floor].str.partition(" ±")[0]
    return found


def splits(read: Read) -> pd.DataFrame:
    rows = read("real_data").dropna(subset=["bias_low", "reported_bias"])
    measures = "bias_low: low end of our bias over splits, bias_high: high end"
    return table(rows, ["dataset"], f"{measures}, reported_bias: size of the paper's bias")


def networks(read: Read) -> pd.DataFrame:
    rows = read("learning_rules").dropna(subset="width").query("origin == 0")
    cells = rows.assign(text=shown(rows, "bias"), depth=rows["depth"].map("{:g}".format))
    found = cells.pivot(index=["rule", "depth"], columns="width", values="text")
    return found.rename(columns="bias with {:g} units a layer (points)".format).reset_index(
        names=["training", "hidden layers"]
    )


def spurious_features(read: Read) -> pd.DataFrame:
    rows = read("spurious_features").query("noise in (10, 100, 1000, 6000)")
    measures = "worst_group_accuracy: the worst group's accuracy"
    measures += ", predicted_worst_group_accuracy: predicted by theory, accuracy: overall accuracy"
    return table(rows.sort_values("mitigation", kind="stable"), ["mitigation", "noise"], measures)


def prior_matching(read: Read) -> pd.DataFrame:
    measures = f"{_TOTAL_BIAS}, accuracy, accuracy_change: change in accuracy"
    rows = read("prior_matching")
    return table(rows[rows["case"].isin(PriorMatching.cases)], ["case", "method"], measures)


def deep_experts(read: Read, folder: str = "deep_experts") -> pd.DataFrame:
    measures = "bias: bias toward frogs after the fix, abs_bias_change: change in the absolute bias"
    measures += ", accuracy_change: change in accuracy"
    return table(read(folder).query("mitigation != 'none'"), ["layer", "mitigation"], measures)


def backbone(read: Read) -> pd.DataFrame:
    return deep_experts(read, "backbone").drop(columns=_HEADINGS["layer"])


def class_priors(read: Read) -> pd.DataFrame:
    measures = f"{_TOTAL_BIAS}, bias_change: change in the total bias, accuracy"
    return table(read("class_priors"), ["prior", "mitigation"], measures)


def kitchen(read: Read) -> pd.DataFrame:
    rows = read("kitchen").query("group == 'kitchen'")
    learned = (rows["part"] == "distance") & (rows["distance"] == Kitchen.distance[0])
    rows = rows[learned | (rows["mitigation"] != "none")]
    measures = "bias: bias toward women in kitchens, predicted_bias, accuracy"
    return table(rows, ["rule", "mitigation"], measures)


def many_classes(read: Read) -> pd.DataFrame:
    rows = read("many_classes")
    measures = f"{_TOTAL_BIAS}, accuracy"
    return table(rows.query("label.isna() and prior == 'skewed'"), ["mitigation"], measures)


def adult(read: Read) -> pd.DataFrame:
    rows = read("protected_attribute").query("data == 'adult' and mitigation != 'parity'")
    found = table(
        rows, ["mitigation"], "bias_women: bias for women, bias_men: bias for men, accuracy"
    )
    values = rows[["a_to_t", "a_to_t_low", "a_to_t_high"]].map(percent).to_numpy()
    found["widening of the gap between the sexes (points; 95% interval)"] = [
        "{} ({} to {})".format(*each) for each in values
    ]
    return found


def verdicts(read: Read) -> pd.DataFrame:
    rows = read("claims", "claims.csv")
    claims = rows["claim"].astype(str) + ". " + rows["statement"]
    return pd.DataFrame({"claim": claims, "verdict": rows["verdict"]})


TABLES: dict[str, Callable[[Read], pd.DataFrame]] = {
    make.__name__: make
    for make in (
        *(headline, asymmetry, dynamics, mechanisms, learning_curve, real_data, prior_matching),
        *(deep_experts, backbone, class_priors, kitchen, many_classes, adult),
        *(splits, networks, spurious_features, verdicts),
    )
}


def main(results: Path) -> None:
    def read(name: str, file: str = "summary.csv") -> pd.DataFrame:
        return pd.read_csv(results / name / file)

    def refreshed(marked: re.Match[str]) -> str:
        try:
            return f"{marked[1]}\n{markdown(TABLES[marked[2]](read))}\n{marked[3]}"
        except FileNotFoundError as error:
            print(f"Kept the table {marked[2]}: there is no {error.filename}.")
            return marked[0]

    if not (figures := list(results.glob("*/figure.png"))):
        sys.exit(f"{results} holds no results folder. Give the one that sims.paper wrote.")
    for figure in figures:
        shutil.copy(figure, ROOT / "docs" / "figures" / f"{figure.parent.name}.png")
    for page in results.glob("claims/claims.md"):
        shutil.copy(page, ROOT / "docs" / "findings")
    for page in PAGES:
        text = MARKED.sub(refreshed, page.read_text(encoding="utf-8"))
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Bias amplification within a group: 67% of people in kitchens are women, and a model says 84%."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import pandas as pd
import scipy

import fwba_jax
import theory
from fwba_jax.datasets import Dataset
from sims import Sweep, grid, main
from sims._data import Available, DataFlags
from sims._data.derived import mark_images
from sims._data.tables import load_zhao
from sims._runner.display import readable
from sims._runner.experiment import Count, Mistake, Point, Positive, Share

_PERSON_FEATURES, _PERSON_VARIANCE = 40, 10.0
_SCENES = ("kitchen", "elsewhere")
_FASHION, _CLASSES, _MARKS = "fashion-mnist", "shirt,coat", "t-shirt,dress"
_IMAGE_ROWS = 400


@dataclass(frozen=True)
class NoContext:
    """A mitigation: train as usual, then hold the scene's features at their training means.

    The model then decides from the person's features alone, as a lecture on the paper proposes.
    """

    name = "no-context"

    def __call__(self, train: Callable[..., Any], X: np.ndarray, y: np.ndarray) -> Any:
        model = train(X, y)
        if not isinstance(model, fwba_jax.LinearModel):
            raise Mistake("no-context needs a linear rule. Drop it from --mitigation.")
        kept = np.where(np.arange(X.shape[1]) < _PERSON_FEATURES, model.coef, 0)
        return replace(
            model, coef=kept, intercept=model.intercept + X.mean(0) @ (model.coef - kept)
        )


@dataclass(frozen=True)
class Kitchen(Sweep, DataFlags):
    """Simulate how models over-predict "woman" in kitchen scenes, and compare mitigations.

    The class is woman or man, and the group is the scene. Features of the person depend only on the
    class, and context features only on the scene. The bias is set beside the Bayes-optimal
    classifier's; the rest is what learning adds. The same is then tried on real images,
    and Proposition 1 on the shares that Zhao et al. published.
    """

    name = figure = "kitchen"
    document_names = "images.csv", "zhao.csv"
    default_seeds = 96
    baseline = ("mitigation", "none")
    shown = ("bayes_bias", "predicted_bias")
    _slow_theory = True

    distance: Annotated[tuple[float, ...], Positive()] = (0.762, 0.25, 0.5, 1, 1.5, 2, 3)
    """How visible the person is: the Mahalanobis distance between women and men. Panels that vary
    something else use the first value. At 0.762 the optimal classifier says woman in 84% of
    kitchens, as the published model did."""
    context: Annotated[tuple[int, ...], Count()] = (64, 0, 1, 4, 16, 256)
    """The number of features that show the scene. Panels that vary something else use the first."""
    share: Annotated[float, Share()] = 0.67
    """The share of women in kitchens, and of men elsewhere. Half of the scenes are kitchens."""
    n: int = 1000
    """Training scenes."""
    origin: float = 1.0
    """1 centers the data. At 0 the features are 0 for men and outside kitchens."""
    rule: tuple[str, ...] = ("sgd-small-step", "sgd", "lbfgs")
    """Any rules of sims.asymmetry_sweep, or sgd-small-step, which is sgd at a step of 0.001. The
    fixes and the images use the first."""
    mitigation: tuple[str, ...] = ("none", "no-context", "experts", "debiased", "debiased-by-group")
    """The fixes to compare. no-context keeps the context features from counting."""
    blend: Annotated[tuple[float, ...], Share()] = (0.05, 0.2, 0.35, 0.5, 0.7, 0.9)
    """On Fashion-MNIST, we blend each image with a second one that shows its group. These are the
    weights to give that second image. Give
    the flag with no value to skip the images."""

    def points(self) -> list[Point]:
        # Each flag's first value; going through `grid` refuses a flag that has none.
        usual = grid(distance=self.distance, context=self.context, rule=self.rule)[0]
        common = {"part": None, **usual, "blend": None, "n": self.n, "mitigation": "none"}
        common |= {"group": _SCENES, "label": "woman"}
        parts: dict[str, Point] = {
            "distance": {"distance": sorted(self.distance), "rule": self.rule},
            "context": {"context": sorted(self.context), "rule": self.rule},
            "fixes": {"mitigation": self.mitigation},
        }
        if self._images:
            images: Point = dict.fromkeys(("distance", "context", "group", "label"))
            images |= {"blend": [*sorted(self.blend), None], "n": _IMAGE_ROWS}
            parts["images"] = images | {"group": ("marked", "other"), "label": "coat"}
            parts |= dict.fromkeys(("class alone", "group alone"), images)
        return [p for name, axes in parts.items() for p in grid(**common | axes | {"part": name})]

    def distribution(self, point: Point) -> Any:
        if point["distance"] is None:
            return self._resampled[point["part"], point["blend"]]
        mean = point["distance"] * (_PERSON_VARIANCE / _PERSON_FEATURES) ** 0.5
        return theory.Mixture(
            shares=np.array([self.share, 1 - self.share, 1 - self.share, self.share]) / 2,
            counts=[_PERSON_FEATURES, point["context"]],
            means=[[mean, 1], [0, 1], [mean, 0], [0, 0]],
            variances=[_PERSON_VARIANCE, 1],
            labels=["woman", "man"] * 2,
            groups=np.repeat(_SCENES, 2),
        ).shifted(self.origin)

    def rule_at(self, point: Point) -> Any:
        small_step = point["rule"] == "sgd-small-step"
        return super().rule_at({"rule": "sgd", "learning_rate": 0.001} if small_step else point)

    def inputs(self) -> dict[str, Any]:
        return {name: (a.X, a.y, b.X, b.y) for name, (a, b) in self._images.items()}

    def annotate(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        summary = super().annotate(summary, runs)
        # Amplification (A to T) is half the gap between the groups' biases; a common bias cancels.
        bias = runs.pivot(index="run", columns="cell", values="bias")
        linked = summary.index[summary["group"].isin(["kitchen", "marked"])]
        gaps = (bias[linked] - bias[linked + 1].to_numpy()) / 2
        return summary.assign(amplification=gaps.mean(), amplification_se=gaps.sem())

    def table(self, summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        kitchens = summary[summary["group"].isin(["kitchen"])]
        return readable(kitchens.drop(columns="abs_bias"), self.shown)

    def documents(self, summary: pd.DataFrame, runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Tabulate amplification on the images, and how well their class and group can be seen."""
        marked = summary[summary["group"].isin(["marked"])]
        table = marked[["blend", "amplification", "amplification_se", "seeds", "failed"]]
        for target in ("class", "group"):
            alone = summary[summary["part"] == f"{target} alone"]
            table = table.assign(**{f"{target}_accuracy": alone["accuracy"].to_numpy()})
        return dict(zip(self.document_names, [table, *self._zhao.values()], strict=False))

    def remarks(self, summary: pd.DataFrame) -> list[str]:
        note = (
            f"The bias is the share of kitchens where a model says woman, less {self.share:.0%}, "
            "and the accuracy is within kitchens. summary.csv has the other scenes too."
        )
        notes = [*self._images.notes, *self._zhao.notes]
        for name, own in (part for table in self._zhao.values() for part in table.groupby("data")):
            squares = own[["share", "line", "optimal"]].sub(own["said"], axis=0) ** 2
            errors = 100 * squares.mean() ** 0.5
            doubt = 100**2 * (squares["line"] - squares["optimal"]).sem() / errors.iloc[1:].sum()
            notes.append(
                f"On Zhao et al.'s {name}, the root mean square error is {errors.share:.1f} points "
                f"with no amplification. Fitted to the other set, a line has {errors.line:.1f} and "
                f"Proposition 1 has {errors.optimal:.1f}. Their difference has a standard error of "
                f"{doubt:.1f}."
            )
        return [note, *notes, *super().remarks(summary)]

    def _cell(self, point: Point) -> Any:
        own = {"mitigation": NoContext()} if point["mitigation"] == NoContext.name else {}
        return super()._cell(point | own)

    @cached_property
    def _images(self) -> Available[list[Dataset]]:
        """Two pairs of Fashion-MNIST's classes: one to classify, and one to overlay as a mark."""
        return Available(
            lambda name: [self.read_set(f"{name}:{pair}") for pair in (_CLASSES, _MARKS)],
            [_FASHION] if self.blend else [],
        )

    @cached_property
    def _zhao(self) -> Available[pd.DataFrame]:
        """Zhao et al.'s two sets of shares, each beside the curves fitted to the other."""

        def cross_fit(_: str) -> pd.DataFrame:
            first, second = load_zhao(self)
            return pd.concat([_fit_curves(second, first), _fit_curves(first, second)])

        return Available(cross_fit, ["zhao2017"])

    @cached_property
    def _resampled(self) -> dict[tuple[str, float | None], Any]:
        """Build distributions of images overlaid with a mark that shows their protected group.

        They are keyed by the part of the experiment and the mark's blending weight. The parts
        "class alone" and "group alone" measure how well each of the two can be predicted, so there
        the class and the group are independent.
        """
        from fwba_jax.distributions import Resampled

        (images, marks), found = self._images[_FASHION], {}
        for blend in (*self.blend, None):
            X, y, in_group = mark_images(images, marks, blend, self.share)
            labels, groups = np.where(y, "coat", "shirt"), np.where(in_group, "marked", "other")
            found["images", blend] = Resampled(X, labels, sensitive_features=groups)
            X, y, in_group = mark_images(images, marks, blend, 0.5)
            found["class alone", blend] = Resampled(X, y)
            found["group alone", blend] = Resampled(X, in_group)
        return found


def _fit_curves(train: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    """Add to `test` what a straight line and Proposition 1 say, each fitted to `train`."""

    def optimal(share: Any, distance: float) -> Any:
        return share + theory.bayes_bias(np.clip(share, 1e-9, 1 - 1e-9), distance)

    (distance,), _ = scipy.optimize.curve_fit(optimal, train["share"], train["said"], bounds=(0, 9))
    line = np.polyval(np.polyfit(train["share"], train["said"], 1), test["share"]).clip(0, 1)
    return test.assign(line=line, optimal=optimal(test["share"], distance), distance=distance)


if __name__ == "__main__":
    main(Kitchen)

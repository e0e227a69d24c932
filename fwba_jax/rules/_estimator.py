"""A scikit-learn classifier as a learning rule."""

import threading
import traceback
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import weight_keyword
from fwba_jax.rules._rule import Rule, TrainingSet

# liblinear and libsvm each keep one random generator for the whole process.
_ONE_AT_A_TIME = threading.RLock()


@dataclass(frozen=True, eq=False)
class _Estimator(Rule):
    """Fits a clone of `estimator` to the class codes. The run seeds any unset `random_state`."""

    estimator: Any
    path = "scikit-learn"
    _option_fields = MappingProxyType({})  # its options are set on the estimator itself

    def __str__(self) -> str:
        return type(self.estimator).__name__

    name = property(__str__)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Estimator) and other.estimator is self.estimator

    def __hash__(self) -> int:
        return hash(str(self))  # an id would not survive the trip to a cluster

    @property
    def may_be_linear(self) -> bool:
        """Whether a fit might be linear. scikit-learn's docstrings list any `coef_`."""
        kind = type(self.estimator)
        if not kind.__module__.startswith("sklearn.") or kind.__name__ == "FrozenEstimator":
            return True
        return (
            "coef_" in (kind.__doc__ or "coef_")
            and getattr(self.estimator, "kernel", "linear") == "linear"
            and not hasattr(self.estimator, "steps")
        )

    def cost(self, *, nested: bool) -> float:
        return 5000  # unknown, and it may be a forest; too high a guess only shrinks batches

    def fit(self, data: TrainingSet) -> Any:
        model, rng = self._clone(), np.random.default_rng(data.seed)
        for part in _parts(model):
            if getattr(part, "random_state", 0) is None:
                part.random_state = int(rng.integers(2**31))
        weights = {} if data.weights is None else {weight_keyword(model): data.weights}
        try:
            with _ONE_AT_A_TIME if any(map(_uses_global_seed, _parts(model))) else nullcontext():
                model.fit(data.X.copy(), data.y.astype(int), **weights)  # it may scale X in place
        except ValueError as error:
            if "under-/overflow" in str(error):  # how scikit-learn's SGD says that it diverged
                return data.diverged_model()
            if not _raised_by_scikit_learn(error):  # a fault in a user's own class
                raise
            raise Mistake(f"{self} cannot be fitted to {len(data.X):,} rows: {error}") from error
        return model

    def _for_data(self, labels: np.ndarray | None, columns: Any = None) -> Rule:
        """Rekey each `class_weight` from the user's `labels` to their indices.

        An estimator that selects `columns` by name gets its rows as a data frame again.
        """
        estimator = self.estimator
        if labels is not None:
            codes = {label: code for code, label in enumerate(labels.tolist())}
            # A key that is no label becomes text, so that scikit-learn cannot take it for an index.
            weights = {
                name: {codes.get(label, repr(label)): weight for label, weight in value.items()}
                for name, value in estimator.get_params().items()
                if name.rpartition("__")[2] == "class_weight" and isinstance(value, dict)
            }
            estimator = self._clone().set_params(**weights) if weights else estimator
        # A ColumnTransformer lists (name, transformer, columns).
        selectors = [t[-1] for part in _parts(estimator) for t in getattr(part, "transformers", ())]
        if columns and any(
            np.asarray(s).dtype.kind in "UO" and not isinstance(s, slice) for s in selectors
        ):
            from sklearn.pipeline import make_pipeline
            from sklearn.preprocessing import FunctionTransformer

            as_frame = FunctionTransformer(partial(pd.DataFrame, columns=columns))
            estimator = make_pipeline(as_frame, estimator)
        return _Estimator(estimator)

    def _clone(self) -> Any:
        from sklearn.base import clone  # slow to import, and most sweeps do without

        return clone(self.estimator)


def _parts(part: Any) -> Iterator[Any]:
    """Yield an estimator and all its settings, down to inner estimators, splitters and grids."""
    if type(part).__name__ == "FrozenEstimator" or isinstance(part, type):  # they are not cloned
        return
    yield part
    inner = part.get_params(deep=False) if hasattr(part, "get_params") else part
    if isinstance(inner, dict | list | tuple):
        for each in inner.values() if isinstance(inner, dict) else inner:
            yield from _parts(each)


def _uses_global_seed(part: Any) -> bool:
    of_svm = any(kind.__module__.startswith("sklearn.svm") for kind in type(part).__mro__)
    uses_seed = of_svm and (hasattr(part, "dual") or getattr(part, "probability", False) is True)
    return uses_seed or (isinstance(part, str) and part == "liblinear")


def _raised_by_scikit_learn(error: Exception) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals.get("__name__", "").startswith("sklearn.")

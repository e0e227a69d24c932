"""Influence, feature parity and experts inside a network, or in a last layer that was saved."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from fwba_jax._correction.pruning import Mask, Scorer, expert_mask, expert_masks, parity_mask
from fwba_jax._inputs.checks import Mistake, check_count, look_up
from fwba_jax._io.arrays import contents, find, read_arrays

__all__ = ["Cut", "load_saved"]

Masks = Bool[np.ndarray, "*classes units"]


class Cut:
    """A network split at a layer as g(h(x)), to rank that layer's units and prune them.

    `g` and `h` are JAX functions of one example.

    `g` returns a score per class, or for two classes perhaps one score, positive for class 1. The
    units are the entries of h(x) along `unit_axis`: in a convolutional layer, its channels. With
    `h` left out, the inputs are the activations themselves.

    With two classes a mask has an entry per unit. With more it has a row per class, and each class
    is scored through its own row.

    >>> cut = Cut(g=lambda units: jnp.array([2.0, -1.0, 0.5]) @ units, h=jax.nn.relu)
    >>> cut.influence(np.ones((8, 3)))
    array([ 2. , -1. ,  0.5])
    >>> cut.parity(np.ones((8, 3)))
    array([ True,  True, False])
    """

    def __init__(
        self,
        g: Callable[[Array], Array],
        h: Callable[[Array], Array] | None = None,
        *,
        unit_axis: int = -1,
        batch_size: int = 256,
    ) -> None:
        check_count("batch_size", batch_size, least=1)
        self._unit_axis, self._batch_size = unit_axis, batch_size

        def masked(mask: Array, units: Array) -> Array:
            return g(units * jnp.moveaxis(mask.reshape(-1, *[1] * (units.ndim - 1)), 0, unit_axis))

        def gradient(units: Array) -> Array:
            """Each class score's gradient in each unit, summed over a channel's positions."""
            each = jax.jacrev(g)(units)
            first = each.ndim - units.ndim
            each = jnp.moveaxis(each, first + unit_axis % units.ndim, first)
            return each.sum(axis=range(first + 1, each.ndim))

        self._h = jax.jit(jax.vmap(lambda x: h(x))) if h else np.asarray
        self._g = jax.jit(jax.vmap(masked, (None, 0)))
        self._gradient = jax.jit(jax.vmap(gradient))

    def activations(self, x: Any) -> Float[np.ndarray, "n ..."]:
        """Compute the hidden layer h(x) of each example. `x` is an array, or slices into arrays."""
        return self._in_batches(self._h, x)

    def influence(self, x: Any) -> Float[np.ndarray, "*classes units"]:
        """Compute each hidden unit's influence: the mean over `x` of a score's gradient in it.

        The measure is that of Leino et al. (2018).
        """
        return self._influence(self.activations(x))

    def scores(self, x: Any, mask: Masks | None = None) -> Float[np.ndarray, "n classes"]:
        """Each example's logit for each class, to which a `Correction` can be fitted."""
        scores = self._scores(self.activations(x), mask)
        if np.isnan(scores).any():
            raise Mistake("Some scores are not numbers; check the inputs and the weights.")
        return scores

    def predict(self, x: Any, mask: Masks | None = None) -> Int[np.ndarray, " n"]:
        """Predict each example's class index, keeping only the hidden units in `mask` if given."""
        return self.scores(x, mask).argmax(axis=1)

    def parity(self, x: Any) -> Masks:
        """Mask the weakest hidden units, until as many have positive influence as negative."""
        return _as_mask(parity_mask(_by_class(self.influence(x))))

    def experts(self, x: Any, y: Any, *, pairs: int = 36) -> Masks:
        """Find the mask of hidden units with the least bias on `x` and `y`, at no cost in accuracy.

        A mask keeps the alpha units of most positive influence and the beta of most negative. If
        `g` is linear on these training rows, the search is that of a linear model. Otherwise each
        (alpha, beta) costs a pass through `g`, and grids of `pairs` pairs are refined around the
        best one.
        """
        check_count("pairs", pairs, least=1)
        units, labels = self.activations(x), np.asarray(y)
        influence, scores = _by_class(self._influence(units)), self._scores(units)
        if labels.shape != (len(units),) or not np.isin(labels, range(scores.shape[1])).all():
            raise Mistake(
                f"y must hold a class index from 0 to {scores.shape[1] - 1} for each of the "
                f"{len(units)} examples; got shape {labels.shape} and values {np.unique(labels)}."
            )
        labels = labels.astype(int)
        if units.ndim == 2:
            rest = scores - units @ influence.T
            if np.ptp(rest, axis=0).max() <= 1e-4 * np.abs(scores).max():
                return _as_mask(expert_mask(influence, rest.mean(axis=0), units, labels))

        def score(label: int, mask: Mask) -> np.ndarray:
            return self._scores(units, mask)[:, label]

        scorer = Scorer(score, labels, np.ones(len(labels), int), pairs)
        return _as_mask(expert_masks(scorer, influence, scores))

    def _influence(self, units: np.ndarray) -> np.ndarray:
        def total(batch: np.ndarray) -> np.ndarray:
            return np.asarray(self._gradient(batch)).sum(axis=0, keepdims=True, dtype=float)

        influence = self._in_batches(total, units).sum(axis=0) / len(units)
        if not np.isfinite(influence).all():
            raise Mistake("Some gradients are not finite; check the inputs and the weights.")
        return influence

    def _scores(self, units: np.ndarray, mask: Masks | None = None) -> np.ndarray:
        """Compute class scores from masked hidden units; with two classes, class 0's is zero."""
        count = units[0].shape[self._unit_axis]
        mask = np.ones(count, bool) if mask is None else np.asarray(mask)
        if mask.shape[-1:] != (count,):
            raise Mistake(f"The mask must have {count} units; got shape {mask.shape}.")
        if mask.ndim == 1:
            return _by_class(self._in_batches(partial(self._g, mask), units).T).T
        columns = [self._scores(units, row) for row in mask]
        if len(mask) != columns[0].shape[1]:
            raise Mistake(f"The mask must have a row for each of {columns[0].shape[1]} classes.")
        return np.stack([scores[:, label] for label, scores in enumerate(columns)], axis=1)

    def _in_batches(self, function: Callable[[Any], Any], x: Any) -> np.ndarray:
        if not len(x):
            raise Mistake("There are no examples.")
        batches = (
            x[first : first + self._batch_size] for first in range(0, len(x), self._batch_size)
        )
        return np.concatenate([np.asarray(function(np.asarray(batch))) for batch in batches])


def _by_class(values: np.ndarray) -> np.ndarray:
    """Arrange scores or influences as a row per class.

    With two classes, the first row is zero and the second is class 1's values less class 0's.
    """
    values = np.atleast_2d(values)
    if len(values) > 2:
        return values
    difference = values[1] - values[0] if len(values) == 2 else values[0]
    return np.stack([np.zeros_like(difference), difference])


def _as_mask(by_class: np.ndarray) -> Masks:
    return by_class[1] if len(by_class) == 2 else by_class


def load_saved(
    *paths: str | Path,
    activations: str = "activations",
    labels: str = "labels",
    weight: str = "weight|kernel",
    bias: str | None = "bias",
    layout: Literal["pytorch", "keras"] | None = None,
) -> tuple[Cut, np.ndarray, np.ndarray]:
    """Load a linear last layer as a `Cut`, with its activations and labels (.npz or safetensors).

    The keywords name the arrays; "|" separates alternatives, and the last part of a name such as
    "fc.weight" or "dense/kernel:0" is enough if only one array has it. Pass `bias=None` for a head
    that has none.

    The weight is turned to fit the activations. A square one fits both ways, so it goes by its
    name: a "weight" is (classes, units), as PyTorch saves it, and a "kernel" is (units, classes),
    as in Keras and Flax. Under any other name it needs `layout`.
    """
    arrays = {name: array for path in paths for name, array in read_arrays(Path(path)).items()}
    where = " and ".join(map(str, paths))

    def named(keyword: str, wanted: str) -> tuple[str, Any]:
        endings = wanted.lower().split("|")
        names = [name for name in arrays if _last_part(name) in endings]
        names = [wanted] if wanted in arrays else names
        if len(names) != 1:
            raise Mistake(
                f"Expected one array called {wanted} in {where}, and found {len(names)}. Name it "
                f"with {keyword}=. There are: {contents(arrays)}."
            )
        return names[0], find(arrays, names[0], where)

    units = np.asarray(named("activations", activations)[1], np.float32)
    name, matrix = named("weight", weight)
    matrix = np.atleast_2d(np.asarray(matrix, np.float32))
    if _is_units_first(name, matrix, units.shape[-1], layout):
        matrix = matrix.T
    offset = np.ravel(named("bias", bias)[1] if bias else np.zeros(len(matrix))).astype(np.float32)
    classes = np.ravel(named("labels", labels)[1])
    if matrix.shape != (len(offset), *units.shape[1:2]) or units.shape[:-1] != classes.shape:
        raise Mistake(
            f"The arrays in {where} do not fit together: expected activations (examples, units), "
            f"labels (examples), a weight (classes, units) and a bias (classes). "
            f"There are: {contents(arrays)}."
        )
    return Cut(lambda x: jnp.matmul(matrix, x, precision="highest") + offset), units, classes


def _last_part(name: str) -> str:
    """An array's name without its layer or TensorFlow's suffix: dense/kernel:0 gives kernel."""
    return re.split("[./]", re.sub(r":\d+$", "", name.lower()))[-1]


def _is_units_first(name: str, matrix: np.ndarray, units: int, layout: str | None) -> bool:
    if layout is not None:
        return look_up("layout", layout, {"pytorch": False, "keras": True})
    if matrix.shape != (units, units) or np.array_equal(matrix, matrix.T):
        return matrix.shape[1] != units
    if not _last_part(name).endswith(("weight", "kernel")):
        raise Mistake(
            f"The weight {name} is square, so its shape cannot say which axis has the classes. "
            'Pass layout="pytorch" for (classes, units), or layout="keras" for (units, classes).'
        )
    return _last_part(name).endswith("kernel")

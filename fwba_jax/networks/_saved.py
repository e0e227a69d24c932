"""Load a network's last layer and its inputs, as saved by any framework."""

import re
from pathlib import Path
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import look_up
from fwba_jax._io.arrays import contents, find, read_arrays
from fwba_jax.networks._cut import Cut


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

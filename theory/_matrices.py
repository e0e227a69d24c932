"""Linear algebra that the solvers share. Leading axes hold separate problems."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Extension(NamedTuple):
    """The new rows of a Cholesky factor, when a normal vector is appended to earlier ones."""

    line: Floats  # its coefficients on the earlier normals
    own: Floats  # its coefficients on new normals
    own_inverse: Floats
    regression: Floats  # its coefficients on the earlier vectors

    @property
    def inverse_line(self) -> Floats:
        """The new rows of the Cholesky factor's inverse."""
        return np.concatenate([-self.own_inverse @ self.regression, self.own_inverse], axis=-1)


def extend_factor(inverse: Floats, cross: Floats, covariance: Floats, jitter: float) -> Extension:
    """One step of a block Cholesky factorization, given the `inverse` of the factor so far.

    The new vector has `covariance`, and `cross` with the earlier ones. The share `jitter` of its
    variance is added as independent noise, so that the factor can always be inverted.
    """
    line = cross @ inverse.mT
    variances, axes = _clipped_eigen(covariance - line @ line.mT)
    floor = jitter * np.diagonal(covariance, axis1=-2, axis2=-1).mean(axis=-1, keepdims=True)
    deviations = np.sqrt(variances + floor)[..., None, :]
    inverses = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
    return Extension(line, axes * deviations, (axes * inverses).mT, line @ inverse)


def relax(decay: Floats, steps: float) -> tuple[Floats, Floats]:
    """Two matrices with which one large gradient step imitates `steps` small ones.

    `decay` is the Hessian times the steps' total size. `gain` is the share that is left of a
    gradient spread over the steps. `boost` scales the noise in that gradient so that it leaves as
    much variance as the small steps' own noise does.
    """
    total, axes = _clipped_eigen(decay)
    each = np.clip(total / steps, 1e-13, 1 - 1e-9)
    lost = -np.expm1(steps * np.log1p(-each))
    gain = lost / np.maximum(total, steps * each)
    boost = np.sqrt((2 - lost) / (2 - each) * steps * each / lost)
    return (axes * gain[..., None, :]) @ axes.mT, (axes * boost[..., None, :]) @ axes.mT


def _clipped_eigen(matrices: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and axes of the nearest symmetric matrices that have no negative eigenvalue."""
    if matrices.shape[-1] == 1:
        return np.maximum(matrices[..., 0], 0), np.ones_like(matrices)
    values, axes = np.linalg.eigh((matrices + matrices.mT) / 2)
    return np.maximum(values, 0), axes


def apply_to_eigenvalues(function: Callable[[Floats], Floats], matrices: Floats) -> Floats:
    """A function of symmetric matrices, such as their square roots or logarithms."""
    values, axes = np.linalg.eigh(matrices)
    return (axes * function(values)[..., None, :]) @ axes.mT


def mix(coefficients: Floats, arrays: Floats) -> Floats:
    """Linear combinations of `arrays` along their first axis, one for each row of coefficients."""
    return (coefficients @ arrays.reshape(len(arrays), -1)).reshape(-1, *arrays.shape[1:])

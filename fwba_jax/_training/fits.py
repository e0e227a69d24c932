"""What a trainer is asked for, and how that is cut into shapes that compiled programs share."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Bool, Float

from fwba_jax._jax.device import on_cpu
from fwba_jax._jax.keys import Key, Keys, cut
from fwba_jax._jax.scratch import scratch
from fwba_jax._model import Frame, LinearModel
from fwba_jax.distributions._base import Distribution, Samples

_ENTRIES_A_CALL, _MOST_RUNS_A_CALL = 1 << 20, 32


class Draws(Protocol):
    """Some runs' training sets, not yet drawn. The runs past the first `wanted` are padding."""

    @property
    def source(self) -> Distribution: ...
    @property
    def n(self) -> int: ...
    @property
    def wanted(self) -> int: ...
    @property
    def keys(self) -> Keys: ...
    @property
    def samples(self) -> Samples: ...


class Fits(NamedTuple):
    """For each run, a fit to each subset of its rows that `use` marks."""

    X: Float[np.ndarray, "runs n d"]
    y: Bool[np.ndarray, "runs n"]
    key: Key
    use: Bool[np.ndarray, "runs fits n"]
    alphas: Float[np.ndarray, "runs fits"] | None = None  # in place of a `Descent`'s own
    frames: Frame | None = None  # the coordinates to train in
    shuffle: bool = True
    stops: tuple[int, ...] | None = None  # one `Descent` after so many steps, in place of the fits
    once: bool = False  # whether no more of this shape will follow, so compiling would not pay

    @classmethod
    def whole(cls, X: np.ndarray, y: np.ndarray, key: Key, **settings: Any) -> "Fits":
        return cls(X, y, key, np.ones(y[:, None].shape, bool), **settings)

    def rows(self, run: int, fit: int) -> tuple[np.ndarray, np.ndarray]:
        """One fit's rows, in its frame, and their labels."""
        X, y = self.X[run, self.use[run, fit]], self.y[run, self.use[run, fit]]
        return self.frames[run, fit].enter(X) if self.frames else X, y


def in_common_shapes(train: Callable[[Fits, int], LinearModel], fits: Fits) -> LinearModel:
    """Call `train` on padded parts, with how many of their runs are wanted, and join its models.

    Unused rows and zero columns change nothing. On a CPU a part's size does not depend on how many
    runs there are, so few runs cost little and need no other program.
    """
    runs, n, d = fits.X.shape
    n, width = round_up(n), round_up(d)
    most = np.clip(_ENTRIES_A_CALL // (n * width), 1, _MOST_RUNS_A_CALL)
    size = 1 << (int(most).bit_length() - 1 if on_cpu() else (runs - 1).bit_length())
    count, parts = fits.use.shape[1], []
    for own in cut(range(runs), size):
        padded = partial(_padded, slice(own.start, own.stop), size)
        part = fits._replace(
            X=padded("X", fits.X, n, width),
            y=padded("y", fits.y, n),
            key=padded("key", fits.key, 2),
            use=padded("use", fits.use, count, n),
            alphas=None if fits.alphas is None else padded("alphas", fits.alphas, count),
        )
        if fits.frames:
            frame = (padded(*named, count, width) for named in vars(fits.frames).items())
            part = part._replace(frames=Frame(*frame))
        models = train(part, len(own))[: len(own)]
        parts.append((models.coef[..., :d], models.intercept, models.converged))
    return LinearModel(*(map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]))


def _padded(runs: slice, size: int, name: str, array: np.ndarray, *shape: int) -> np.ndarray:
    own, padded = array[runs], scratch(name, (size, *shape), array.dtype)
    padded[tuple(map(slice, own.shape))] = own
    for axis, length in enumerate(own.shape):
        padded[(slice(None),) * axis + (slice(length, None),)] = 0
    return padded


def round_up(size: int) -> int:
    """The next of 8, 12, 16, 24, 32, 48, 64; and from there, where waste costs more, by eighths."""
    bits = (size - 1).bit_length()
    unit = max(4, 1 << bits >> 2) if size <= 64 else max(16, 1 << bits >> 4)
    return max(8, -(-size // unit) * unit)


jax.tree_util.register_dataclass(Frame)

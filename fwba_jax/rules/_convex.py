"""Solve many two-class ridge or SVM fits in one compiled call.

The solvers touch the rows only through products, which come in two forms: from the Gram matrix if
the rows are few, and by passes over them if they are many. In both, the rows are centered and
divided by the root of the penalty, which is then 1, and a vector of weights has its own
coordinates, `a`. Newton's method takes all rows at once. Coordinate descent takes one at a time,
and keeps the weights as `running`, in the form that scores a row fastest.

When a sample is fitted at many widths, each fit starts from the solution at the width before.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from fwba_jax._jax.device import (
    VECTOR,
    Program,
    aligned_zeros,
    cut,
    dot,
    on_cpu,
    pad_to,
    round_up,
    unsigned,
    vector_sums,
)
from fwba_jax._model import Frame, LinearModel, Models
from fwba_jax.distributions._base import Batch
from fwba_jax.rules._rule import Fits, Rule, Widths, all_rows

ByRow = Float[Array, " n"]
Coordinates = Float[Array, " size"]

# Which training sets the compiled solvers are faster on, and which of those by passes over rows.
_FEWEST_ROWS, _MOST_ROWS, _MOST_ROWS_A_FEATURE = 33, 2048, 8
_FEWEST_ROWS_FOR_PASSES, _MOST_FEATURES_A_ROW = 256, 3
_CPU_ENTRIES, _ACCELERATOR_ENTRIES = 1 << 18, 1 << 26  # of the data of one compiled call
_ROWS_AT_ONCE, _MOST_SPANS, _ROUNDING = 4, 4, 1e-15


class Iterate(NamedTuple):
    """A compiled solver's start or result. Only the SVM's solver uses the `dual` variables."""

    weights: Coordinates
    dual: ByRow
    intercept: Array
    converged: Array


class Convex(Rule):
    """A rule that minimizes a convex loss + lam/2 |w|^2 + lam_b/2 b^2.

    Its compiled solver is used where that is faster, and `fit` everywhere else, including for any
    fit that the compiled solver cannot prove optimal.

    Attributes:
        _solver: A JAX function of (products, signs, lam_b, start) that returns an `Iterate`. The
            signs are the labels as 1 or -1, and 0 for rows that only pad.
    """

    lam: float
    lam_b: float = 0.0
    commutes_with_rotations = True
    path = "gram"
    _solver: Any

    def working_bytes(self, n: int) -> float:
        return 600 * n**2 * (n <= _MOST_ROWS)  # a Gram matrix at each width, and their copies

    def train(self, fits: Fits) -> Models:
        _, n, d = fits.X.shape
        if fits.once or fits.weights is not None or not _suits(n, d, fits.classes):
            return super().train(fits)
        return self._train_at_widths(fits, (d,))[:, :, 0]

    def _train_nested(self, batch: Batch, widths: Widths, stops: Any) -> LinearModel | None:
        if len(widths) == 1 or not _suits(batch.n, widths[-1], len(batch.source.labels)):
            return None
        X, y, _ = batch.samples
        fits = Fits(X[..., : widths[-1]], y, batch.keys.order, all_rows(*y.shape))
        return self._train_at_widths(fits, widths)[:, 0]

    def _train_at_widths(self, fits: Fits, widths: Widths) -> LinearModel:
        with np.errstate(invalid="ignore", over="ignore"):
            models = solve_compiled(self, fits, widths)
        for run, fit, lane in np.argwhere(~models.converged):
            data, width, at = fits.training_set(run, fit), widths[lane], (run, fit, lane)
            model: Any = self._fit_checked(data._replace(X=data.X[:, :width]))
            models.coef[at] = pad_to(model.coef, widths[-1])
            models.intercept[at], models.converged[at] = model.intercept, model.converged
        return models


def _suits(n: int, features: int, classes: int) -> bool:
    return classes == 2 and _FEWEST_ROWS <= n <= min(_MOST_ROWS, _MOST_ROWS_A_FEATURE * features)


def solve_compiled(rule: Convex, fits: Fits, widths: Widths) -> LinearModel:
    """Fit a model for each run, subset of rows and width, in the coordinates of `fits.frames`.

    A fit whose rows are all of one class is skipped, and so is not `converged`.
    """
    (_, all_n, d), counts = fits.X.shape, fits.use.sum(axis=-1)
    n = round_up(int(counts.max()))
    n += 8 * (n % 128 == 0)  # a stride of a power of two would cause cache conflicts
    narrow = np.mean(widths) <= _MOST_FEATURES_A_ROW * all_n
    if on_cpu() and all_n >= _FEWEST_ROWS_FOR_PASSES and narrow:
        prepare, entries = RowPasses.of, n * _span(d)
    else:  # the rows stay outside the call, but they too must fit in memory
        prepare, entries = GramMatrix.of, n * max(n * len(widths), d // 8)
    size = np.clip((_CPU_ENTRIES if on_cpu() else _ACCELERATOR_ENTRIES) // entries, 1, 1024)

    shape, root = (*counts.shape, len(widths)), rule.lam**0.5
    models = LinearModel(np.zeros((*shape, d)), np.zeros(shape), np.zeros(shape, bool))
    used_first, ones = np.argsort(~fits.use, stable=True), (fits.use & fits.y[:, None]).sum(axis=-1)
    for places in cut(np.argwhere((ones > 0) & (ones < counts)), size):
        runs, _ = at = tuple(places.T)
        # Each fit's rows are repeated until there are n of them, and the repeats get a sign of 0.
        repeat, place = np.divmod(np.arange(n), counts[at][:, None])
        index = runs[:, None], np.take_along_axis(used_first[at], place, axis=1)
        rows, signs = fits.X[index], np.where(fits.y[index], 1.0, -1.0) * (repeat == 0)
        zeros = np.zeros((len(runs), d))
        frame = fits.frames[at] if fits.frames else Frame(zeros, zeros + 1)
        # A free intercept makes the origin ours to choose, and the mean keeps the products small.
        center = frame.origin.astype(float) if rule.lam_b else rows.mean(axis=1, dtype=float)
        products, to_weights = prepare(rows, center, frame.stretch.astype(float) / root, widths)
        shared = np.array(widths), float(rule.lam_b)
        weights, _, intercept, converged = _program(
            rule._solver, shared, products, signs, size=size, dtype=np.float64
        )
        coef = to_weights(weights) / root * (np.arange(d) < np.array(widths)[:, None])
        shift = (center - frame.origin) * frame.stretch
        models.coef[at], models.converged[at] = coef, converged
        models.intercept[at] = intercept - np.vecdot(coef, shift[:, None])
    return models


def _solve_along_widths(solver: Any, shared: Any, products: "Products", sign: ByRow) -> Iterate:
    """Solve one problem at each width, starting from the solution at the width before."""
    widths, lam_b = shared
    zero = Iterate(jnp.zeros(products.size), 0 * sign, jnp.zeros(()), jnp.array(False))

    def at_width(start: Iterate, lane: Array) -> tuple[Iterate, Iterate]:
        found = solver(products.at_width(lane, widths[lane]), sign, lam_b, start)
        return jax.tree.map(partial(jnp.where, found.converged), found, zero), found

    return lax.scan(at_width, zero, jnp.arange(len(widths)))[1]


_program = Program(_solve_along_widths)


class GramMatrix(NamedTuple):
    """Products for data of few rows: the weights are X'a, and only K = XX' is needed."""

    K: Float[Any, "*widths n n"]

    @classmethod
    def of(cls, rows: Any, center: Any, stretch: Any, widths: Widths) -> tuple[Any, Callable]:
        """Prepare the products of (rows - center) * stretch, for a batch of training sets.

        Also returns a function from coordinates `a` to weights. This runs in NumPy, since BLAS
        exploits the symmetry of K as XLA does not.
        """
        X, (count, n, _) = rows - center[:, None], rows.shape
        X *= stretch[:, None]
        K = aligned_zeros((count, len(widths), n, n), float)
        for lane, (first, last) in enumerate(pairwise((0, *widths))):
            np.matmul(X[..., first:last], X[..., first:last].mT, out=K[:, lane])
            if lane:
                K[:, lane] += K[:, lane - 1]
        return cls(K), lambda a: a @ X

    @property
    def size(self) -> int:
        """The number of coordinates of a vector of weights."""
        return self.K.shape[-1]

    def at_width(self, lane: Array, width: Array) -> "GramMatrix":
        """Keep the first `width` features, which is entry `lane` of the widths."""
        return GramMatrix(self.K[lane])

    def narrowed(self, work: Callable[[Any], Any]) -> Any:
        """Call `work` on these products, in the form that is fastest at their width."""
        return work(self)

    def combine(self, factors: Float[Array, "sums n"]) -> Float[Array, "sums size"]:
        """Add up the rows, each times its factor."""
        return factors

    def image(self, a: Coordinates) -> Coordinates:
        """Return a vector such that `image(a) @ c` is the inner product of weights `a` and `c`."""
        return dot(a, self.K)  # K is symmetric, and XLA multiplies by it faster from the left

    def score(self, image: Coordinates, factors: ByRow) -> tuple[ByRow, Coordinates]:
        """Score the rows by weights, given as an `image`; and `combine` by scores * `factors`."""
        return image, factors * image

    def variance_and_rounding(self, used: ByRow) -> tuple[Array, Array]:
        """Return the rows' total variance, and the rounding in `image(a) @ a` over `a @ a`."""
        trace = jnp.diagonal(self.K) @ used
        return (trace - used @ dot(used, self.K) / used.sum()) / used.sum(), _ROUNDING * trace

    def squared_lengths(self) -> ByRow:
        return jnp.diagonal(self.K)

    def running(self, a: Coordinates) -> Any:
        return self.image(a)

    def score_row(self, running: Any, row: Array) -> Array:
        return running[row]

    def add_row(self, running: Any, row: Array, factor: Array) -> Any:
        return running + factor * self.K[row]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RowPasses:
    """Products for data of many rows, on a CPU: `a` is the weights, and each product reads X once.

    The rows are (X - origin) * stretch, and X's columns have the given `variances`. Only X is
    stored, so it can stay in float32, and in a cache, while all the arithmetic is in float64.
    `stretch` is zero past the first `width` columns, and a pass reads the least of `spans` that
    covers those. The methods are those of `GramMatrix`.
    """

    X: Float[Any, "n d"]
    origin: Float[Any, " d"]
    stretch: Float[Any, " d"]
    variances: Float[Any, " d"]
    spans: tuple[int, ...] = field(metadata={"static": True})
    width: Any = None

    @classmethod
    def of(cls, rows: Any, center: Any, stretch: Any, widths: Widths) -> tuple[Any, Callable]:
        spans, (count, n, d) = tuple(sorted({*map(_span, widths)})[-_MOST_SPANS:]), rows.shape
        X = aligned_zeros((count, n, spans[-1]), rows.dtype)
        around = np.subtract(rows, rows[:, :1], out=X[..., :d])
        square = np.einsum("fnd,fnd->fd", around, around) / n
        variances = (square - around.mean(axis=1) ** 2).clip(0)
        # Rounding would swamp a column that lies far from zero, so it is stored around its first
        # value. Its values are within a factor of two, which makes that subtraction exact.
        moved = rows[:, 0] * (np.abs(rows[:, 0]) > 2 * np.sqrt(n * square))
        np.subtract(rows, moved[:, None], out=around)
        origin, stretch, variances = pad_to(
            np.array([center - moved, stretch, variances]), spans[-1]
        )
        return cls(X, origin, stretch, variances, spans), lambda w: w[..., :d]

    @property
    def size(self) -> int:
        return len(self.origin)

    def at_width(self, lane: Array, width: Array) -> "RowPasses":
        stretch = jnp.where(jnp.arange(self.size) < width, self.stretch, 0)
        return replace(self, stretch=stretch, width=width)

    def combine(self, factors: Float[Array, "sums n"]) -> Float[Array, "sums size"]:
        def factors_of(nothing: None, _rows: list[Array], first: Array) -> tuple[None, Array]:
            return nothing, _part(factors, first)

        return self._pass(factors_of, None, len(factors))[1]

    def image(self, a: Coordinates) -> Coordinates:
        return a

    def score(self, image: Coordinates, factors: ByRow) -> tuple[ByRow, Coordinates]:
        w = image * self.stretch
        at_origin = self.origin @ w

        def factors_of(scores: ByRow, rows: list[Array], first: Array) -> tuple[ByRow, Array]:
            own = vector_sums([row * w[: len(row)] for row in rows]) - at_origin
            scores = lax.dynamic_update_slice(scores, own, (first,))
            return scores, (_part(scores, first) * _part(factors, first))[None]

        scores, sums = self._pass(factors_of, jnp.zeros_like(factors), 1)
        return scores, sums[0]

    def variance_and_rounding(self, used: ByRow) -> tuple[Array, Array]:
        return self.variances @ self.stretch**2, jnp.zeros(())

    def squared_lengths(self) -> ByRow:
        return lax.map(lambda row: vector_sums([self._row(row) ** 2])[0], jnp.arange(len(self.X)))

    def running(self, a: Coordinates) -> Any:
        w = a * self.stretch
        return w, vector_sums([self.origin * w])[0]

    def score_row(self, running: Any, row: Array) -> Array:
        w, at_origin = running
        return vector_sums([self.X[row, : len(w)].astype(float) * w])[0] - at_origin

    def add_row(self, running: Any, row: Array, factor: Array) -> Any:
        w = running[0] + factor * self._row(row) * self.stretch
        return w, vector_sums([self.origin * w])[0]

    def narrowed(self, work: Callable[["RowPasses"], Any]) -> Any:
        def within(span: int) -> Any:
            origin, stretch = self.origin[:span], self.stretch[:span]
            return work(replace(self, origin=origin, stretch=stretch, spans=(span,)))

        choice = (np.array(self.spans) < self.width).sum()
        return lax.switch(choice, [partial(within, span) for span in self.spans])

    def _row(self, row: Array) -> Coordinates:
        return (self.X[row, : self.size].astype(float) - self.origin) * self.stretch

    def _pass(self, factors_of: Callable[..., Any], kept: Any, count: int) -> tuple[Any, Array]:
        """Make `count` weighted sums of the rows, a few rows at a time.

        `factors_of(kept, rows, first row)` returns a new `kept`, and those rows' factors.
        """

        def add(span: int, i: Array, state: Any) -> Any:
            (kept, sums, total), first = state, _ROWS_AT_ONCE * unsigned(i)
            rows = [self.X[first + k, :span].astype(float) for k in range(_ROWS_AT_ONCE)]
            kept, factors = factors_of(kept, rows, first)
            sums += sum(factors[:, k, None] * row[None] for k, row in enumerate(rows))
            return kept, sums, total + factors

        def over(narrow: RowPasses) -> Any:
            span = narrow.size
            start = kept, jnp.zeros((count, span)), jnp.zeros((count, _ROWS_AT_ONCE))
            end, sums, total = lax.fori_loop(0, n // _ROWS_AT_ONCE, partial(add, span), start)
            return end, jnp.pad(sums, [(0, 0), (0, d - span)]), total.sum(axis=1, keepdims=True)

        n, d = len(self.X), self.size
        kept, sums, total = self.narrowed(over)
        return kept, (sums - total * self.origin[None]) * self.stretch[None]


Products = GramMatrix | RowPasses


def _part(by_row: Array, first: Array) -> Array:
    return lax.dynamic_slice_in_dim(by_row, first, _ROWS_AT_ONCE, by_row.ndim - 1)


def _span(width: int) -> int:
    """Round a feature count up to one of few sizes, since each size is compiled on its own.

    They are a power of two and one vector more, as a power of two would cause cache conflicts.
    """
    return VECTOR + (4 * VECTOR << (max(width - VECTOR - 1, 0) // (4 * VECTOR)).bit_length())

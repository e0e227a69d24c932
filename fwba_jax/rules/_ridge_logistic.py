"""Ridge logistic regression, solved to convergence in float64: in SciPy, and in compiled code."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float
from scipy.special import expit, log_expit, log_softmax

import theory
from fwba_jax._inputs.checks import check_count, check_positive
from fwba_jax._inputs.labels import as_weights
from fwba_jax._model import LinearModel
from fwba_jax.distributions._gaussian import source_of
from fwba_jax.rules._convex import ByRow, Convex, Coordinates, Iterate, Products
from fwba_jax.rules._rule import TrainingSet
from theory._checks import SKIPPED
from theory._resampling import check_cost, predict_population
from theory._ridge import balanced, is_slow, predict_mixture

Scores = Float[np.ndarray, "outputs n"]
Vector = Float[np.ndarray, " size"]
# The summed loss, its gradient in the scores, and a function that multiplies by its Hessian.
Loss = tuple[float, Scores, Callable[[Scores], Scores]]

_TOLERANCE, _WEIGHT_TOLERANCE = 1e-6, 1e-4
_MOST_STEPS, _MOST_PRODUCTS, _MOST_TRIALS = 60, 60, 40


@dataclass(frozen=True, kw_only=True)
class Ridge(Convex):
    """Converged logistic regression: it minimizes the summed loss + lam/2 |w|^2 + lam_b/2 b^2.

    With more than two classes it is multinomial. The option `alpha` sets `lam`, and scales `lam_b`
    with it; `intercept_penalty` sets `lam_b`.
    """

    lam: float = 1.0
    lam_b: float = 0.0

    _option_fields = MappingProxyType({"alpha": "lam", "intercept_penalty": "lam_b"})

    def __post_init__(self) -> None:
        check_positive("The ridge strength lam", self.lam)
        check_positive("lam_b", self.lam_b, or_zero=True)

    @property
    def _solver(self) -> Any:
        return _solve_newton

    def with_options(self, **options: Any) -> Self:
        if "alpha" in options:
            options.setdefault("intercept_penalty", options["alpha"] * self.lam_b / self.lam)
        return super().with_options(**options)

    def predict(
        self, distribution: Any, n: int, *, sample_weight: Any = None
    ) -> theory.Performance:
        """Predict from theory the mean bias and accuracy on `n` rows, and their `spread`.

        It covers any data of two classes, and normal features of any classes.

        Args:
            sample_weight: A factor on each row's loss: one for each row of a `Resampled`, or a
                function of the rows' classes and protected groups, which are numbered from 0.

        Raises:
            theory.NoPrediction: where the theory does not hold, or would take minutes.
        """
        return self._predict(distribution, n, sample_weight, slow=True)

    def _predict_quickly(self, distribution: Any, n: int) -> theory.Performance:
        if type(self).predict is not Ridge.predict:  # a subclass has a theory of its own
            return self.predict(distribution, n)
        return self._predict(distribution, n, None, slow=False)

    def _predict_balanced(
        self, distribution: Any, n: int, balance: str, *, slow: bool
    ) -> theory.Performance:
        return self._predict(distribution, n, None, slow=slow, balance=balance)

    def _predict(
        self, distribution: Any, n: int, sample_weight: Any, *, slow: bool, balance: str = ""
    ) -> theory.Performance:
        check_count("n", n, least=1)
        (source := source_of(distribution)).check(n)
        if sample_weight is None and (mixture := source.mixture(rotate=True)):
            if not slow and is_slow(mixture):
                raise theory.NoPrediction(SKIPPED)
            try:
                return predict_mixture(mixture, n, self.lam, self.lam_b, balance)
            except theory.NoPrediction:
                # The solver for any rows also covers few rows of a class, but takes seconds.
                if (source.mixture(rotate=False) and not balance) or len(source.labels) > 2:
                    raise
        if len(source.labels) > 2:
            raise theory.NoPrediction(
                "With over two classes, theory needs normal features and no weights on rows."
            )
        check_cost(source.population_size(n), source.features, slow=slow)
        population = source.population(n)
        if callable(sample_weight):
            sample_weight = sample_weight(population.y, population.groups)
        if balance:
            pairs = 2 * population.groups + population.y
            sample_weight, chances = balanced(population.chances, pairs, balance)
            population = population._replace(chances=chances, strata=pairs)
        weights = as_weights(sample_weight, len(population.y))
        return predict_population(population, weights, self.lam, self.lam_b)

    def fit(self, data: TrainingSet) -> LinearModel:
        return data.solve(partial(_fit_scipy, self.lam, self.lam_b))

    def _constant_model(self, data: TrainingSet) -> LinearModel | None:
        # On rows of one class a free intercept runs off to infinity, but a penalized one does not.
        has_optimum = self.lam_b and data.classes == 2 and len(data.y)
        return None if has_optimum else super()._constant_model(data)


def _fit_scipy(lam: float, lam_b: float, X: np.ndarray, y: np.ndarray, weights: Vector) -> Any:
    """Minimize sum_i weights_i loss_i + lam/2 |w|^2 + lam_b/2 b^2 by L-BFGS and Newton's method.

    Returns w, b, and whether the relative gradient fell to 1e-6.

    The unknowns are the weights on the features' scale, and the scores at the mean row: the raw
    problem is so ill conditioned that L-BFGS stops early and shows a bias that the optimum lacks.
    A penalty on the intercept gives one axis a large curvature, so they are squeezed along it.
    """
    from scipy import optimize  # slow to import, and most sweeps do without
    from scipy.sparse.linalg import LinearOperator, cg

    outputs, total = 1 if y.max() < 2 else int(y.max()) + 1, weights.sum()
    loss = partial(_binary if outputs == 1 else _multinomial, y, weights)
    center = X.mean(axis=0, dtype=float)
    scale = _scales(np.mean((X - center) ** 2, axis=0) + lam / total, len(X))
    to_intercept = np.append(-center / scale, 1)
    length = np.linalg.norm(to_intercept)
    axis, squeeze = to_intercept / length, (1 + lam_b * length**2 / total) ** -0.5
    to_intercept, strength = squeeze * to_intercept, np.append(lam / scale**2, 0)

    def squeezed(vectors: np.ndarray) -> np.ndarray:
        return vectors - (1 - squeeze) * (vectors @ axis)[..., None] * axis if lam_b else vectors

    design = squeezed(np.column_stack([(X - center) / scale, np.ones(len(X))]))

    def scores(theta: Vector) -> Scores:
        return theta.reshape(outputs, -1) @ design.T

    def penalty_gradient(theta: Vector) -> Vector:
        rows = theta.reshape(outputs, -1)
        of_intercepts = lam_b * np.outer(rows @ to_intercept, to_intercept)
        return (squeezed(strength * squeezed(rows)) + of_intercepts).ravel()

    def objective(theta: Vector) -> tuple[float, Vector]:
        (value, slopes, _), of_penalty = loss(scores(theta)), penalty_gradient(theta)
        return theta @ of_penalty / 2 + value, of_penalty + (slopes @ design).ravel()

    def relative_gradient(theta: Vector) -> float:
        size = np.linalg.norm(loss(scores(theta))[1]) * np.sqrt(design.shape[1])
        return float(np.linalg.norm(objective(theta)[1]) / max(float(size), 1e-290))

    def newton_direction(theta: Vector, rtol: float) -> Vector:
        times_hessian = loss(scores(theta))[2]
        hessian = LinearOperator(
            (len(theta),) * 2,
            lambda v: penalty_gradient(v) + (times_hessian(scores(v)) @ design).ravel(),
        )
        return cg(hessian, objective(theta)[1], rtol=rtol)[0]

    theta = np.zeros(outputs * len(strength))
    if outputs == 1:  # with many unknowns, SciPy's own steps cost more than Newton's method
        options = {"ftol": 1e-15, "gtol": 0, "maxiter": 2000}
        theta = optimize.minimize(objective, theta, jac=True, method="L-BFGS-B", options=options).x
    for _ in range(200):
        if (left := relative_gradient(theta)) <= _TOLERANCE:
            break
        direction = newton_direction(theta, 1e-4 if outputs == 1 else min(0.2, left**0.5))
        trials = (theta - direction / 2**halvings for halvings in range(20))
        ceiling = objective(theta)[0] * (1 + 1e-12)
        theta = next((trial for trial in trials if objective(trial)[0] <= ceiling), theta)
    rows = theta if outputs == 1 else theta.reshape(outputs, -1)
    converged = relative_gradient(theta) <= _TOLERANCE
    return squeezed(rows)[..., :-1] / scale, rows @ to_intercept, converged


def _binary(y: np.ndarray, weights: Vector, scores: Scores) -> Loss:
    sign = np.where(y, 1, -1)
    errors = weights * expit(-sign * scores)
    value = -weights @ log_expit(sign * scores[0])
    return value, -sign * errors, partial(np.multiply, errors * expit(sign * scores))


def _multinomial(y: np.ndarray, weights: Vector, scores: Scores) -> Loss:
    target, probabilities = (
        y == np.arange(len(scores))[:, None],
        np.exp(logs := log_softmax(scores, 0)),
    )
    # Summing the other classes' probabilities is accurate where one minus the true class's is not.
    errors = np.where(target, 0, probabilities).sum(axis=0)
    losses = np.where(errors < 1e-8, errors, -logs[y, np.arange(len(y))])

    def times_hessian(change: Scores) -> Scores:
        change = change - change[y, np.arange(len(y))]
        return weights * probabilities * (change - (probabilities * change).sum(axis=0))

    return weights @ losses, weights * np.where(target, -errors, probabilities), times_hessian


def _scales(variance: Vector, n: int) -> Vector:
    """Choose each feature's scale for the solver: one for all, unless they differ a thousandfold.

    Only the `n` largest variances count: those features can fit any labels of `n` rows, and the
    penalty sets the other weights.
    """
    least = np.sort(variance)[-min(n, len(variance))]
    if variance.max() < 1e6 * least:
        return np.full(len(variance), np.sqrt(variance.mean()))
    return np.sqrt(np.where(variance > 100 * least, variance, least))


class _Point(NamedTuple):
    """Weights `a` and an intercept `b`, or a step in them, with the products that follow."""

    a: Coordinates
    image: Coordinates
    scores: ByRow
    b: Array


def _solve_newton(rows: Products, sign: ByRow, lam_b: Array, start: Iterate) -> Iterate:
    """Minimize sum_i log(1 + exp(-sign_i (w.x_i + b))) + |w|^2 / 2 + lam_b/2 b^2 from `start`.

    It takes Newton steps, each by conjugate gradients. Nothing is factored, so it needs only
    products with the rows, and compiles into one routine. The intercept is eliminated from each
    step, which centers the rows at their mean weighted by the loss's curvature.

    It has converged when the gradient is a millionth of the terms that it sums, and bounds the
    relative error of the weights by 1e-4.
    """
    used = jnp.abs(sign)
    variance, rounding = rows.variance_and_rounding(used)

    def step(state: Any) -> Any:
        point, count, _ = state
        errors = used * jax.nn.sigmoid(-sign * (point.scores + point.b))
        curvature, squared_error = errors * (1 - errors), errors @ errors
        # The residuals are minus the gradients: in the intercept, and then in the weights.
        hessian_b, residual_b = curvature.sum() + lam_b, sign @ errors - lam_b * point.b
        of_loss, center = rows.combine(jnp.stack([sign * errors, curvature / hessian_b]))
        residual = of_loss - center * residual_b - point.a
        image = rows.image(residual)
        size, terms = residual @ image, squared_error * variance
        goal = jnp.minimum(_TOLERANCE**2 * terms, _WEIGHT_TOLERANCE**2 * (point.a @ point.image))
        converged = (jnp.abs(size) + rounding * (residual @ residual) <= goal) & (
            residual_b**2 <= _TOLERANCE**2 * squared_error
        )

        def advance() -> _Point:
            # Far from the optimum, a rough direction is as good as an exact one.
            enough = jnp.maximum(size * jnp.clip((size / terms) ** 0.5, 1e-4, 0.05), goal / 10)
            move = _conjugate_gradients(rows, curvature, center, residual, image, enough)
            along = _Point(*move, (residual_b - curvature @ move[2]) / hessian_b)
            return _line_search(sign, lam_b, point, along)

        return lax.cond(converged, lambda: point, advance), count + 1, converged

    # What solved a narrower problem is too large for this one, so first find its best multiple.
    image = rows.image(start.weights)
    along = _Point(start.weights, image, rows.score(image, used)[0], start.intercept)
    first = _line_search(sign, lam_b, jax.tree.map(jnp.zeros_like, along), along)
    point, _, converged = lax.while_loop(
        lambda state: ~state[2] & (state[1] < _MOST_STEPS), step, (first, 0, jnp.array(False))
    )
    return Iterate(point.a, start.dual, point.b, converged)


def _conjugate_gradients(
    rows: Products, curvature: ByRow, center: Array, residual: Array, image: Array, enough: Array
) -> tuple[Coordinates, Coordinates, ByRow]:
    """Solve H step = `residual`; return the step, its image and its scores.

    The Hessian is H = I + sum_i curvature_i (x_i - center)(x_i - center)'. It stops once the
    squared length of what remains of the residual falls to `enough`.
    """

    def iterate(state: Any) -> Any:
        step, (direction, direction_image), residual, size, count = state
        scores, product = rows.score(direction_image, curvature)
        product += direction - center * (curvature @ scores)
        length = size / (direction_image @ product)
        residual = residual - length * product
        image = rows.image(residual)
        left = residual @ image
        step = _add(step, length, (direction, direction_image, scores))
        conjugate = _add((residual, image), left / size, (direction, direction_image))
        return step, conjugate, residual, left, count + 1

    zero = jax.tree.map(jnp.zeros_like, (residual, image, curvature))
    start = zero, (residual, image), residual, residual @ image, 0
    return lax.while_loop(lambda s: (s[3] > enough) & (s[4] < _MOST_PRODUCTS), iterate, start)[0]


def _line_search(sign: ByRow, lam_b: Array, point: _Point, along: _Point) -> _Point:
    """Move `point` in the direction `along` to about the least loss, by bracketed Newton steps.

    The loss is nearly exponential, on which a full step gains only one unit of margin.
    """
    margin, change = sign * (point.scores + point.b), sign * (along.scores + along.b)
    linear = along.a @ point.image + lam_b * along.b * point.b
    quadratic = along.a @ along.image + lam_b * along.b**2

    def trial(state: Any) -> Any:
        t, low, high, _, count = state
        errors = jax.nn.sigmoid(-(margin + t * change))
        slope = linear + t * quadratic - errors @ change
        low, high = jnp.where(slope < 0, t, low), jnp.where(slope < 0, high, t)
        guess = t - slope / (quadratic + (errors * (1 - errors)) @ change**2)
        inside = (low <= guess) & (guess <= high)
        guess = jnp.where(inside, guess, jnp.minimum((low + high) / 2, 2 * t))
        return guess, low, high, jnp.abs(guess - t) > 0.01 * t, count + 1

    one = jnp.ones((), margin.dtype)
    start = one, 0 * one, jnp.inf * one, quadratic > 0, 0
    t = lax.while_loop(lambda state: state[3] & (state[4] < _MOST_TRIALS), trial, start)[0]
    return _add(point, t, along)


def _add(here: Any, times: Array, step: Any) -> Any:
    return jax.tree.map(lambda one, other: one + times * other, here, step)

"""Fit ridge logistic regression, the SVM and naive Bayes, one model at a time in float64."""

import numpy as np

from fwba_jax._inputs.checks import Mistake
from fwba_jax._model import LinearModel
from fwba_jax._training import naive_bayes, ridge
from fwba_jax._training.fits import TrainingSet
from fwba_jax._training.models import among_all_classes, diverged, linear, one_class
from fwba_jax.rules import SVM, NaiveBayes, Ridge

SVM_TOLERANCE, _MARGIN_TOLERANCE = 1e-4, 0.05
_MAX_SVM_ITERATIONS = 20_000_000


def check_classes(rule: object, classes: int) -> None:
    if isinstance(rule, SVM) and classes > 2:
        raise Mistake(
            f"The rule svm takes two classes; got {classes:,}. For more, use sgd-hinge, or "
            "scikit-learn's LinearSVC() or SVC(kernel='linear')."
        )


def solve(rule: Ridge | SVM | NaiveBayes, data: TrainingSet) -> LinearModel:
    """Fit ridge logistic regression, an SVM or naive Bayes to one training set.

    As in scikit-learn, a class that the rows lack is never predicted.
    """
    check_classes(rule, data.classes)
    if not np.isfinite(data.X).all():
        return diverged(data)
    penalized = isinstance(rule, Ridge) and rule.lam_b and data.classes == 2 and len(data.y)
    if not penalized and (constant := one_class(data)):
        return constant  # a free intercept would run off to infinity
    present, y = (
        (np.arange(2), data.y) if data.classes == 2 else np.unique(data.y, return_inverse=True)
    )
    weights = np.ones(len(y)) if data.weights is None else data.weights
    if isinstance(rule, NaiveBayes):
        model = naive_bayes.fit(data.X, y, weights)
    elif isinstance(rule, Ridge):
        model = ridge.fit(data.X.astype(float), y, weights, lam=rule.lam, lam_b=rule.lam_b)
    else:
        model = _svm(data.X.astype(float), y, weights, lam=rule.lam)
    return among_all_classes(model, present, data.classes)


def _svm(X: np.ndarray, y: np.ndarray, weights: np.ndarray, *, lam: float) -> LinearModel:
    from sklearn.svm import SVC  # half a second that most sweeps need not spend

    # Centering leaves the answer alone and keeps the kernel small; libsvm caches it in float32.
    center = X.mean(axis=0)
    X = X - center
    kernel = X @ X.T
    # Scaling the kernel one way and C the other leaves it alone too, and within float32's range.
    size = np.trace(kernel) / len(X)
    size = size if size > 1e12 or 0 < size < 1e-12 else 1.0
    extreme = size / lam > 1e10  # quick if the classes separate, and else hopeless
    most = 1000 * len(X) if extreme else _MAX_SVM_ITERATIONS
    solver = SVC(kernel="precomputed", C=size / lam, tol=SVM_TOLERANCE, max_iter=most).fit(
        kernel / size, y, weights
    )
    pull = np.zeros(len(X))
    pull[solver.support_] = solver.dual_coef_[0] / size
    coef, intercept = pull @ X, solver.intercept_[0]

    # libsvm judges itself by its rounded kernel, in which small features may have vanished.
    excess = np.where(y, 1, -1) * (X @ coef + intercept) - 1
    violation = np.maximum(
        excess * (pull != 0), -excess * (np.abs(pull) * lam / weights < 1 - 1e-9)
    )
    converged = solver.fit_status_ == 0 and violation.max() <= _MARGIN_TOLERANCE
    if extreme and not converged:
        raise Mistake(
            "The SVM cannot be solved on overlapping classes whose rows have a squared length of "
            f"over 1e12 and 1e10 lam; here it is {size:.2g}. Rescale the features, or use lbfgs."
        )
    return linear(coef, intercept - coef @ center, converged=converged)

"""Work on several threads."""

import threading
import warnings

import numpy as np
import sklearn
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_info, threadpool_limits

import theory
from fwba_jax import fit, sample
from fwba_jax._jax.threads import as_finished
from fwba_jax._simulation import simulate as fitting


def test_threads_get_the_callers_settings_and_leave_its_warning_filters_alone():
    both, first_done, seen = threading.Barrier(2), threading.Event(), []

    def work(index):
        seen.append(
            (sklearn.get_config()["assume_finite"], *(p["num_threads"] for p in threadpool_info()))
        )
        if index:
            both.wait()
        with warnings.catch_warnings(action="ignore"):  # the first to enter is the first to leave
            if not index:
                both.wait()
            both.wait()
            if index:
                first_done.wait()
        first_done.set()

    filters = list(warnings.filters)
    with sklearn.config_context(assume_finite=True), threadpool_limits(3):
        list(as_finished(work, range(2), 2))
    assert warnings.filters == filters
    assert {value for own in seen for value in own} == {1}


def test_liblinear_gives_the_same_runs_on_any_number_of_threads(monkeypatch):
    rule = make_pipeline(LinearSVC(dual=True, tol=0.1, C=0.01))
    X, y = sample(theory.synthetic(weak=22), 40)
    X, y = np.tile(X, (16, 30, 1)), np.tile(y, (16, 30))

    def weights(workers):
        monkeypatch.setattr(fitting, "worker_count", lambda memory: workers)
        return [model.estimator[0].coef_.tolist() for model in fit(X, y, rule=rule).each]

    assert weights(4) == weights(1)

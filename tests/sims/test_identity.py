"""Which values are known by their digest, and which hold code that only a user can vouch for."""

import pkgutil
from pathlib import Path

import pytest

import sims
from fwba_jax.mitigations import MITIGATIONS
from fwba_jax.rules import RULES, Descent
from sims._runner.identity import EXPERIMENTS, identify
from tests.helpers import typed

PRELUDE = """
import functools, jax, jax.scipy.stats, numpy as np, optax, pandas as pd, threading
from dataclasses import dataclass
from scipy import sparse, stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from fwba_jax import losses
from fwba_jax.estimators import DebiasedClassifier
from fwba_jax.rules import Descent
"""
# Each defines `value`, which depends on the constant K: 0 or 1.
SEEN = [
    "value = Descent(alpha=K)",
    "value = Descent(loss=[losses.hinge, losses.logistic][K])",
    "value = Descent(optimizer=[optax.adam, optax.rmsprop][K])",
    "value = Descent(optimizer=functools.partial(optax.sgd, momentum=K / 2))",
    "value = Descent(loss=[jax.scipy.stats.norm.sf, jax.scipy.stats.cauchy.sf][K])",
    "value = [jax.nn.softplus, jax.numpy.exp][K]",
    "value = {'a': [np.arange(9) * K]}",
    "value = pd.DataFrame({'a': ['x', str(K)]})",
    "value = sparse.eye_array(3) * K",
    "value = {'a', 'b', 'c', str(K)}",
    "value = make_pipeline(SVC(C=1 + K))",
    "value = make_pipeline(FunctionTransformer([np.log1p, np.sqrt][K]), SVC())",
    "value = RandomForestClassifier(max_features=[1, 1.0][K])",
    "value = RandomForestClassifier(random_state=np.random.RandomState(K))",
    "value = SVC(C=1 + K).fit(np.eye(4), [0, 1, 0, 1])",
    "value = DebiasedClassifier(SVC(), cv=2 + K)",
]
# With --resume a user vouches for the code, but not for the settings that it holds.
UNSEEN = [
    "value = lambda t, first=K: first / t",
    "value = lambda t, *, first=K: first / t",
    "value = (lambda first: lambda t: first / t)(K)",
    "value = functools.partial(lambda first: first, [1, 1.0][K])",
    "value = optax.linear_schedule(K, 0, 10)",
    "value = jax.jit(lambda t, first=K: first * t)",
    "value = functools.cache(lambda first=K: first)",
    "value = functools.wraps(losses.hinge)(lambda m, first=K: first * m)",
    "value = functools.wraps(optax.adam)(lambda rate, first=K: optax.sgd(first))",
    "class Own:\n    def step(self): pass\nown = Own()\nown.first = K\nvalue = own.step",
    "@dataclass(slots=True)\nclass Own:\n    first: float\nvalue = Own(K)",
    "class Own(Descent): pass\nvalue = Own(alpha=K)",
    "class Own(SVC): pass\nvalue = Own(C=1 + K)",
    "value = make_pipeline(FunctionTransformer(lambda X: X), SVC(C=1 + K))",
    "value = [threading.Lock(), K]",
    "value = (lambda law: lambda rng: law.rvs(random_state=rng))(stats.t(3 + K))",
    "value = (lambda draw, first: lambda: draw(first))(np.random.choice, K)",
]


def identity(source, constant=0, module=__name__):
    namespace = {"__name__": module}
    exec(PRELUDE + source.replace("K", str(constant)), namespace)
    return identify(namespace["value"])


@pytest.mark.parametrize("source", SEEN + UNSEEN)
def test_settings_count_and_other_code_is_noticed(source):
    first, again, other = (identity(source, constant) for constant in "001")
    assert first.digest == again.digest != other.digest
    assert bool(first.unseen) == (source in UNSEEN)


def test_another_process_finds_the_same_digests():
    """Else no run of a user's script would resume. Sets are ordered differently in each."""
    program = f"from {__name__} import *; print(*(identity(s).digest for s in SEEN + UNSEEN))"
    done = typed(f"python -c '{program}'", Path(__file__).parents[2], PYTHONHASHSEED="1")
    assert done.stdout.split() == [identity(source).digest for source in SEEN + UNSEEN]


def test_another_release_of_scikit_learn_is_another_estimator(monkeypatch):
    before = identity("value = SVC()").digest
    monkeypatch.setattr("sklearn.base.__version__", "0.1")
    assert identity("value = SVC()").digest != before


def test_what_is_nested_too_deeply_to_hash_is_unseen():
    assert identity("value = []\nfor _ in range(5000): value = [value]").unseen


def test_a_users_script_among_our_experiments_is_theirs():
    assert identity("def value(): pass", module="sims.mine").unseen
    assert not identity("def value(): pass", module="sims.kitchen").unseen
    modules = {module.name for module in pkgutil.iter_modules(sims.__path__)}
    assert {name for name in modules if name[0] != "_"} == {*EXPERIMENTS, "paper"}


def test_our_methods_are_told_apart_and_keep_their_digests():
    """If a digest changes, users' saved runs are lost. Change one only with a method's version."""
    found = [identify(value) for value in (*RULES.values(), *MITIGATIONS.values())]
    assert len({each.digest for each in found}) == len(found)
    assert not any(each.unseen for each in found)
    assert identify(Descent(alpha=1)).digest == identify(Descent(alpha=1.0)).digest
    assert " ".join(each.digest[:4] for each in found).startswith(
        "d608 ad09 e7da 9d8e 38e5 a5a4 91b3 85fe 201d abc6 44e0 a8ab ab76 1c00 018b "
        "8334 581b c90c e95d dba6 20e1 ddef a21f a22b 17af"
    )

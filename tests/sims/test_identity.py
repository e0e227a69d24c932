import threading
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import theory
from fwba_jax import Cell, distributions, plan
from fwba_jax.mitigations import MITIGATIONS
from fwba_jax.rules import RULES, Descent
from sims._runner import identity as hashing
from sims._runner.identity import identify
from sims._runner.owners import OURS
from sims.mechanisms import Mechanisms
from sims.overestimation import Overestimation
from sims.protected_attribute import ProtectedAttribute
from tests.helpers import typed
from tests.released.surface import MODULES

PRELUDE = """
import enum, functools, jax, numpy as np, optax, pandas as pd, types
from dataclasses import dataclass
from typing import NamedTuple
from scipy import sparse, stats
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
"""
# Each defines `value`, which depends on the constant K.
SOURCES = [
    "value = lambda t, first=K: first / t",
    "value = (lambda first: lambda t: first / t)(K)",
    "value = functools.partial(np.multiply, K)",
    "value = optax.linear_schedule(K, 0, 10)",
    "value = jax.jit(lambda t: K * t)",
    "inner = functools.cache(lambda: K)\nvalue = lambda: [inner() for _ in range(2)]",
    "def value(t):\n    return K if t else value(1)",
    "table = {'a': [np.arange(9) * K]}\nvalue = lambda: table",
    "table = pd.DataFrame({'a': ['x', str(K)]})\nvalue = lambda: table",
    "table = sparse.eye_array(3) * K\nvalue = lambda: table",
    "law = stats.t(K)\nvalue = lambda rng: law.rvs(random_state=rng)",
    "class Own:\n    first = K\n    def step(self): return self.first\nvalue = Own().step",
    "class Own:\n    @property\n    def first(self): return K\nvalue = Own()",
    "@dataclass(slots=True)\nclass Own:\n    first: float\nvalue = Own(K)",
    "own = types.ModuleType('own')\nown.first = K\nvalue = lambda: own.first",
    "own = types.ModuleType('own')\nown.first = K\nvalue = lambda: print(own)",
    "own = types.ModuleType('own')\nown.first = K\nvalue = functools.partial(print, own)",
    "class Own(enum.Enum):\n    A = 1\n    def first(self): return K\nvalue = Own.A",
    "value = make_pipeline(SVC(C=K))",
    "value = jax.custom_vjp(abs)\nvalue.defvjp(lambda x: (x, x), lambda x, g: (K * g,))",
    "value = jax.custom_jvp(abs)\nvalue.defjvp(lambda x, t: (x, K * t))",
    "value = jax.jit(lambda *a: a, static_argnums=K)",
    "value = jax.grad(lambda t: K * t)",
    "value = jax.tree_util.Partial(np.add, K)",
    "value = np.vectorize(abs, excluded={K})",
    "value = functools.update_wrapper(functools.partial(np.add, K), lambda: 0)",
    "class Own:\n    __wrapped__, __name__, first = abs, 'own', K\nvalue = Own()",
    "class Own:\n    __call__ = staticmethod(lambda: K)\nvalue = Own()",
    "class Own:\n    def __getstate__(self): return {}\nvalue = Own()\nvalue.first = K",
    "class Meta(type):\n    first = K\nclass value(metaclass=Meta): pass",
    "class Own(NamedTuple):\n    first: int = K\nvalue = Own()",
    "def value(): return value.first\nvalue.first = K",
    "value = functools.cache(abs)\nvalue.first = K",
    "table = pd.Series(pd.Categorical([3, 4], [K, 7 - K]))\nvalue = lambda: table",
    "table = pd.DataFrame({'a': pd.Categorical([1], ordered=K == 3)})\nvalue = lambda: table",
    "table = pd.DataFrame({'a': [1]})\ntable.attrs['first'] = K\nvalue = lambda: table",
    "table = pd.Series([1], pd.Index([0], name=K))\nvalue = lambda: table",
    "table = np.ma.masked_equal([3, 4], K)\nvalue = lambda: table",
    "first = [np.float32, np.float64][K - 3](1)\nvalue = lambda: first",
    "value = SVC(C=[1, 1.0][K - 3])",
    "value = functools.partial(lambda first: first, [1, 1.0][K - 3])",
    "names = {'a', 'b', 'c', str(K)}\nvalue = lambda name: name in names or name in {'d', 'e'}",
    "rng = np.random.default_rng(K)\nvalue = lambda: rng",
]


def identity(source, constant=None):
    namespace = {"__name__": __name__}
    exec(PRELUDE + source.replace("K", str(constant)), namespace)
    return identify(namespace["value"])


@pytest.mark.parametrize("source", SOURCES)
def test_a_constant_counts_wherever_it_is_kept(source):
    first, again, other = (identity(source, constant) for constant in "334")
    assert first.digest == again.digest != other.digest
    assert not first.doubt


@pytest.mark.parametrize(
    "body",
    ["np.load('a')", "pd.read_csv('a')", "list(open('data'))", "os.environ['A']", "eval('a')"],
)
def test_what_is_read_from_outside_is_unknown(body):
    assert identity(f"value = lambda: ({body},\n'w')").doubt


def test_a_reader_is_known_under_another_name():
    assert "`load`" in identity("from numpy import load as get\nvalue = lambda: get('a')").doubt


def test_another_process_finds_the_same_digests():
    """Else no run of a user's script would resume. Sets are ordered differently in each."""
    program = f"from {__name__} import *; print(*(identity(s, 3).digest for s in SOURCES))"
    done = typed(f"python -c '{program}'", Path(__file__).parents[2], PYTHONHASHSEED="1")
    assert done.stdout.split() == [identity(source, 3).digest for source in SOURCES]


def test_writing_a_log_is_harmless_and_hidden_state_is_not():
    def logs():
        print(1, file=open("log", "a"))  # noqa: PTH123, SIM115

    def logs_and_reads():
        print(*open("data"), file=open("log", "a"))  # noqa: PTH123, SIM115

    assert not identify(logs).doubt
    assert "open" in identify(logs_and_reads).doubt
    assert "lock" in identify([threading.Lock()]).doubt


def test_our_methods_are_told_apart_and_keep_their_digests():
    """If a digest changes, users' saved runs are lost. Change one only with a method's version."""
    digests = [identify(value).digest for value in (*RULES.values(), *MITIGATIONS.values())]
    assert len(set(digests)) == len(digests)
    assert identify(Descent(alpha=1)).digest == identify(Descent(alpha=1.0)).digest
    assert " ".join(digest[:4] for digest in digests).startswith(
        "d608 ad09 e7da 9d8e 38e5 a5a4 91b3 85fe 201d abc6 44e0 a8ab ab76 1c00 "
        "8334 581b c90c 1aa8 dba6 be64 ddef"
    )


def test_no_private_name_enters_a_digest(monkeypatch):
    """Else renaming a private class or function would lose users' runs."""
    normals, groups = theory.synthetic(weak=4), [(4, 0.2, 0.4)]
    data = [
        *(normals, theory.synthetic(weak=10**6), distributions.Rectified(normals)),
        *(distributions.Poisson(groups), distributions.Bernoulli(groups)),
        distributions.Correlated(normals, 0.3),
        distributions.Correlated(normals, covariance=np.eye(6)),
        distributions.LabelNoise(normals, 0.1),
        distributions.Resampled(np.eye(100), np.arange(100) % 2),
    ]
    cells = [Cell(each, 20) for each in data] + [Cell(normals, 20, rule) for rule in RULES]
    cells += [Cell(normals, 20, mitigation=name) for name in MITIGATIONS]
    named, saved_name = set(), hashing._saved_name
    monkeypatch.setattr(hashing, "_saved_name", lambda value: named.add(value) or saved_name(value))
    for family in plan(dict(enumerate(cells))):
        for cell in family.cells:
            identify(family.made_by(cell))
    mechanisms = Mechanisms(data=("poisson",), method=("equal-sgd",))
    for experiment in (mechanisms, Overestimation(), ProtectedAttribute()):
        for job in experiment.jobs(dict(enumerate(experiment.points()))):
            identify(job.work.made_by(job.cells[0]))
    public = [getattr(m, name) for m in map(import_module, MODULES) for name in m.__all__]
    ours = [value for value in named if value.__module__.startswith(OURS)]
    assert len(ours) > 20
    assert [value for value in ours if value not in public and "_saved_as" not in vars(value)] == []

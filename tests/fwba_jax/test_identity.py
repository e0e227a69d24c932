import threading

import pytest

from fwba_jax.mitigations import MITIGATIONS
from fwba_jax.rules import RULES, Descent
from sims._runner.identity import identify

PRELUDE = """
import enum, functools, jax, numpy as np, optax, pandas as pd, types
from dataclasses import dataclass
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
]


def identity(source):
    namespace = {"__name__": __name__}
    exec(PRELUDE + source, namespace)
    return identify(namespace["value"])


@pytest.mark.parametrize("source", SOURCES)
def test_a_constant_counts_wherever_it_is_kept(source):
    first, again, other = (identity(source.replace("K", constant)) for constant in "334")
    assert first.digest == again.digest != other.digest
    assert not first.unknown


@pytest.mark.parametrize(
    "body",
    ["np.load('a')", "pd.read_csv('a')", "list(open('data'))", "os.environ['A']", "eval('a')"],
)
def test_what_is_read_from_outside_is_unknown(body):
    assert identity(f"value = lambda: ({body},\n'w')").unknown


def test_writing_a_log_is_harmless_and_hidden_state_is_not():
    assert not identity("value = lambda: print(1, file=open('log', 'a'))").unknown
    assert "lock" in identify([threading.Lock()]).unknown


def test_our_methods_are_told_apart_and_keep_their_digests():
    """If a digest changes, users' saved runs are lost. Change one only with a method's version."""
    digests = [identify(value).digest for value in (*RULES.values(), *MITIGATIONS.values())]
    assert len(set(digests)) == len(digests)
    assert identify(Descent(alpha=1)).digest == identify(Descent(alpha=1.0)).digest
    assert " ".join(digest[:4] for digest in digests) == (
        "d608 ad09 e7da 9d8e 38e5 a5a4 91b3 85fe 201d abc6 44e0 a8ab ab76 1c00 "
        "8334 581b c90c 1aa8 dba6 be64 ddef"
    )

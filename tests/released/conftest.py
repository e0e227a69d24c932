import pytest

from fwba_jax.mitigations._debias import Debiased, DebiasedByGroup
from fwba_jax.mitigations._named import L1


@pytest.fixture
def _released_versions(monkeypatch):
    """Take back each version that was raised since 340de30, to see that nothing else differs.

    Raising one is meant to keep a method's saved runs from being reused.
    """
    for method, version in {Debiased: 2, DebiasedByGroup: 1, L1: 1}.items():
        monkeypatch.setattr(method, "version", version)

"""Every public name, signature and flag of each release is still there."""

import json
from pathlib import Path

import pytest

from tests.released import surface

RELEASES = [
    json.loads((Path(__file__).parent / path).read_text())
    for path in ("surface.json", "ad95c48/surface.json")
]


@pytest.mark.parametrize("released", RELEASES, ids=["0409837", "ad95c48"])
def test_every_name_and_signature_is_kept(released):
    now = surface.names()
    assert [name for name in released["names"] if name not in now] == []
    assert [name for name, old in released["names"].items() if surface.breaks(old, now[name])] == []


def test_a_lost_or_moved_parameter_counts_as_a_break():
    old = RELEASES[0]["names"]["fwba_jax.simulate"]
    assert surface.breaks(old, old[:-1])
    assert surface.breaks(old, [old[1], old[0], *old[2:]])


def test_every_flag_is_kept():
    now = surface.flags()
    flags = [
        (name, flag) for each in RELEASES for name, old in each["flags"].items() for flag in old
    ]
    assert [(name, flag) for name, flag in flags if flag not in now[name]] == []

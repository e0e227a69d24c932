"""The names, signatures and flags that the manual of the last release, 340de30, shows are kept."""

import json
from pathlib import Path

from tests.released import surface

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text())
# How many of its first parameters the manual shows, where that is not all of them.
SHOWN = {
    "fwba_jax.Audit": 0,
    "fwba_jax.Correction": 0,
    "fwba_jax.mitigations.balancing_threshold": 2,
}


def test_every_name_and_signature_is_kept():
    now = surface.names()
    released = {name: old for name, old in RELEASED["names"].items() if "._" not in name}
    assert [name for name in released if name not in now] == []
    shown = {
        name: [each for each in old[: SHOWN.get(name)] if not each[0].startswith("_")]
        for name, old in released.items()
        if old
    }
    assert [name for name, old in shown.items() if old and surface.breaks(old, now[name])] == []


def test_a_lost_or_moved_parameter_counts_as_a_break():
    old = RELEASED["names"]["fwba_jax.simulate"]
    assert surface.breaks(old, old[:-1])
    assert surface.breaks(old, [old[1], old[0], *old[2:]])


def test_every_flag_is_kept():
    now = surface.flags()
    flags = [(name, flag) for name, old in RELEASED["flags"].items() for flag in old]
    assert [(name, flag) for name, flag in flags if flag not in now[name]] == []

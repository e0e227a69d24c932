"""Random keys for each run, and random numbers addressed by position.

A run's keys depend only on the base seed and the run's index. A number depends only on its key,
row and column, so a sample with fewer rows or features is a corner of a larger one. The generator
is JAX's own, Threefry-2x32 (Salmon et al. 2011), unrolled so that it can be compiled into the
training loop's own routine.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Complex, Float, Int

from fwba_jax._jax.device import map_batch, unsigned

Key = Any  # two uint32 words, on the last axis

_INTERLEAVED = 6  # keys that `spawned_keys` takes from one stream; saved test rows depend on it


class Keys(NamedTuple):
    """An independent random key for each use in a run. Add new fields last, to keep old streams."""

    labels: Key
    noise: Key
    lengths: Key
    order: Key
    folds: Key
    test: Key
    mitigation: Key

    def of(self, runs: Any) -> "Keys":
        return Keys(*(key[runs] for key in self))


def run_keys(seed: int | list[int], runs: Iterable[int]) -> Keys:
    """Derive the keys of each of the `runs` from the base `seed`, by NumPy's `SeedSequence`."""
    sequences = (np.random.SeedSequence(seed, spawn_key=(int(run),)) for run in runs)
    state = np.array([sequence.generate_state(2 * len(Keys._fields)) for sequence in sequences])
    return Keys(*np.split(state, len(Keys._fields), axis=1))


def spawned_keys(key: Key, count: int) -> Keys:
    """Derive `count` sets of random keys from `key`. A smaller `count` gives a prefix of them."""
    first = np.random.SeedSequence(key.tolist())
    streams = [first.generate_state(2 * _INTERLEAVED * count)]
    streams += [s.generate_state(2 * count) for s in first.spawn(len(Keys._fields) - _INTERLEAVED)]
    state = np.hstack([stream.reshape(count, -1) for stream in streams])
    return Keys(*np.split(state, len(Keys._fields), axis=1))


@jax.jit  # so that its hundred operations are traced once
def words(key: Key, row: Array, column: Array) -> tuple[Array, Array]:
    """Hash each (row, column) position into two random 32-bit words, by Threefry-2x32."""
    schedule = (key[0], key[1], key[0] ^ key[1] ^ jnp.uint32(0x1BD11BDA))
    a, b = jnp.broadcast_arrays(row.astype(jnp.uint32), column.astype(jnp.uint32))
    a, b = a + schedule[0], b + schedule[1]
    for cycle in range(1, 6):
        for rotation in (13, 15, 26, 6) if cycle % 2 else (17, 29, 16, 24):
            a = a + b
            b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        a, b = a + schedule[cycle % 3], b + schedule[(cycle + 1) % 3] + jnp.uint32(cycle)
    return a, b


def uniform(key: Key, row: Array, column: Array) -> Array:
    """A uniform random number in (0, 1] for each (row, column) position."""
    return _unit(words(key, row, column)[0])


def uniforms(key: Key, rows: int, columns: int) -> Float[Array, "rows columns"]:
    """A matrix of uniform random numbers in (0, 1]. Each call of the generator serves two rows."""
    both, first = _row_pairs(key, rows, columns), np.array([[[True], [False]]])
    return jnp.where(first, both.real, both.imag).reshape(-1, columns)[:rows]


def normals(key: Key, rows: int, columns: int) -> Float[Array, "rows columns"]:
    """A matrix of standard normals. Each pair of rows is the cosine and sine of Box-Muller."""
    both = _row_pairs(key, rows, columns)
    turns = both.imag - np.array([[[0], [0.25]]], np.float32)
    return _box_muller(both.real, turns).reshape(-1, columns)[:rows]


def _row_pairs(key: Key, rows: int, columns: int) -> Complex[Array, "pairs 2 columns"]:
    """Draw two uniform numbers for each column of each pair of rows, packed as a complex number."""

    def two(pair: Array) -> Array:
        # XLA would run the generator once for each output, and for each use outside a loop.
        return lax.complex(*map(_unit, words(key, pair, jnp.arange(columns))))

    pairs = -(-rows // 2)
    return jnp.broadcast_to(map_batch(two, jnp.arange(pairs))[:, None], (pairs, 2, columns))


def chi(key: Key, freedom: Float[Array, " d"]) -> Float[Array, " d"]:
    """Chi variables with `freedom` >= 2 degrees, by Marsaglia and Tsang's gamma sampler."""
    shape, column = freedom / 2 - 1 / 3, jnp.arange(len(freedom))

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        tries, gamma = state
        z = _box_muller(*map(_unit, words(key, 2 * tries, column)))
        t = z / jnp.sqrt(9 * shape)
        log_chance = 3 * shape * (jnp.log1p(t) - t + t**2 / 2 - t**3 / 3)
        accept = (t > -1) & (jnp.log(uniform(key, 2 * tries + 1, column)) < log_chance)
        return tries + 1, jnp.where((gamma == 0) & accept, shape * (1 + t) ** 3, gamma)

    start = (jnp.int32(0), jnp.zeros_like(freedom))
    return jnp.sqrt(2 * lax.while_loop(lambda state: (state[1] == 0).any(), attempt, start)[1])


def shuffled(key: Key, epoch: Array, rows: Int[Array, " n"], count: Array) -> Int[Array, " n"]:
    """`rows` with its first `count` entries in random order (Fisher-Yates; sorting is slower)."""
    place = jnp.arange(len(rows), dtype=jnp.uint32)
    partner = words(key, epoch, place)[0] % (place + 1)

    def swap(i: Array, order: Array) -> Array:
        i = unsigned(i)
        order = lax.dynamic_update_index_in_dim(order, order[partner[i]], i, 0)
        return lax.dynamic_update_index_in_dim(order, rows[i], partner[i], 0)

    return lax.fori_loop(1, count, swap, rows)


def _box_muller(unit: Array, turns: Array) -> Array:
    """Turn two uniforms into a normal: sqrt(-2 log(unit)) cos(2 pi turns), for |turns| <= 1."""
    angle = 2 * math.pi * (jnp.abs(jnp.abs(turns) - 0.5) - 0.25)
    # On half a turn this series is exact in float32, and unlike XLA's sine it is vectorized.
    series = jnp.zeros_like(angle)
    for k in reversed(range(6)):
        series = series * angle**2 + (-1) ** k / math.factorial(2 * k + 1)
    return jnp.sqrt(-2 * jnp.log(unit)) * series * angle


def _unit(word: Array) -> Array:
    return ((word >> 1).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-31

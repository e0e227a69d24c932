"""Compile and batch JAX functions in the way that suits a CPU, or an accelerator.

An accelerator wants many runs side by side. A CPU wants one run at a time on each core, so that
its data stays in cache, and each training loop compiled whole.
"""

import logging
import math
from collections.abc import Callable, Hashable
from functools import partial
from operator import call
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

log = logging.getLogger(__name__)

VECTOR = 16  # float32 values in a cache line; rows that start on one load faster
_ENTRIES_A_CALL, _MOST_RUNS_A_CALL = 1 << 20, 16

# These options are experimental, so only programs that have a fallback without them may use them.
_FUSING_OPTIONS = {
    # XLA leaves 512-bit vectors unused unless asked. Processors without them ignore the request.
    "xla_cpu_prefer_vector_width": 512,
    # XLA would hand long sums to a library, which `one_kernel` cannot call.
    "xla_cpu_experimental_ynn_fusion_type": "",
    # And would add up the parts of a long sum one number at a time.
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
}

# Accelerators would otherwise round float32 products to 10 bits.
dot = partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def cut(items: Any, size: int) -> list[Any]:
    """Cut a sequence into consecutive slices of `size` items. The last may be shorter."""
    return [items[first : first + size] for first in range(0, len(items), size)]


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Make an array of zeros that starts on a cache line, so that JAX need not copy it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def pad_to(array: Any, *shape: int) -> np.ndarray:
    """Copy `array` into the corner of aligned zeros, whose last axes have the lengths `shape`."""
    padded = aligned_zeros(array.shape[: -len(shape)] + shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def round_up(size: int) -> int:
    """Round an array length up to 8, 12, 16, 24, 32, 48, 64, and then eight sizes a doubling."""
    bits = (size - 1).bit_length()
    unit = max(4, 1 << bits >> 2) if size <= 64 else max(16, 1 << bits >> 4)
    return max(8, -(-size // unit) * unit)


def runs_per_call(runs: int, entries_each: int) -> int:
    """Choose how many training runs to batch in a compiled call: a power of two.

    On a CPU it ignores `runs`, so that one compiled program serves any number of them.
    """
    most = min(max(_ENTRIES_A_CALL // entries_each, 1), _MOST_RUNS_A_CALL)
    return 1 << (most.bit_length() - 1 if on_cpu() else (runs - 1).bit_length())


def map_batch(function: Callable[..., Any], *batched: Any) -> Any:
    """Apply `function` along the leading axis of its arguments."""
    if on_cpu():
        return jax.lax.map(lambda arguments: function(*arguments), batched)
    return jax.vmap(function)(*batched)


def unsigned(index: jax.Array) -> jax.Array:
    """Mark an array index as never negative, which spares a loop the instructions that wrap it."""
    return index.astype(jnp.uint32)


def vector_sums(vectors: list[jax.Array]) -> jax.Array:
    """Sum each of `vectors`, in one loop that computes their entries and never stores them."""
    zeros = [jnp.zeros((), vector.dtype) for vector in vectors]
    return jnp.stack(jax.lax.reduce(vectors, zeros, lambda a, b: [*map(jax.lax.add, a, b)], (0,)))


class Program:
    """Compiles `function(kind, shared, *problem)`, which solves one problem, for batches of them.

    `kind` is static, so each value of it is compiled on its own. `shared` is any pytree that all
    the problems use. On a CPU the function is fused into `one_kernel`, unless XLA refuses.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        def solve(kernel: Any, kind: Hashable, shared: Any, is_real: Any, *batch: Any) -> Any:
            one = partial(kernel, partial(function, kind, shared))
            return map_batch(partial(_unless_padding, one), is_real, *batch)

        jit = partial(jax.jit, static_argnums=0)
        self._fused = jit(partial(solve, one_kernel), compiler_options=_FUSING_OPTIONS)
        self._unfused = jit(partial(solve, call))
        self._unfusable: set[Hashable] = set()

    def __call__(
        self, kind: Hashable, shared: Any, *batch: Any, size: int, dtype: Any, fuse: bool = True
    ) -> Any:
        """Solve the problems on the leading axis of the arrays in `batch`; return NumPy arrays.

        Each call takes `size` problems, and the last is padded, so that one program serves any
        number. `dtype` is the precision to compute in.
        """
        count, parts = len(jax.tree.leaves(batch)[0]), []
        for first in range(0, count, size):
            part = jax.tree.map(partial(_take_padded, first, size), batch)
            with jax.enable_x64(dtype == np.float64):
                parts.append(self._run(fuse, kind, shared, np.arange(size) < count - first, *part))
        found = jax.tree.map(lambda *each: np.concatenate(each), *parts) if parts[1:] else parts[0]
        return jax.tree.map(lambda array: array[:count], found)

    def _run(self, fuse: bool, kind: Hashable, *arguments: Any) -> Any:
        if fuse and on_cpu() and kind not in self._unfusable:
            try:
                return jax.device_get(self._fused(kind, *arguments))
            except (jax.errors.JaxRuntimeError, ImportError) as error:
                # A user's loss may sort, and a later XLA may drop what fusing relies on.
                log.warning("Running more slowly, since XLA cannot fuse this loop: %.80s", error)
                self._unfusable.add(kind)
        return jax.device_get(self._unfused(kind, *arguments))


def _take_padded(first: int, size: int, batch: np.ndarray) -> np.ndarray:
    part, shape = batch[first : first + size], (size, *batch.shape[1:])
    if len(part) == size:
        return part
    # An accelerator solves the padding too, and would never converge on a problem of zeros.
    return pad_to(part, *shape) if on_cpu() else np.resize(part, shape)


def _unless_padding(function: Callable[..., Any], is_real: Any, *arguments: Any) -> Any:
    # With a loop over the real problems alone, XLA would pass `one_kernel` constants and abort.
    zeros = partial(jax.tree.map, jnp.zeros_like, jax.eval_shape(function, *arguments))
    return jax.lax.cond(is_real, partial(function, *arguments), zeros)


def one_kernel(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` as one native CPU routine, on one thread.

    XLA's CPU runtime otherwise dispatches each operation of each iteration on its own, which costs
    more than an SGD step does. The attribute is the one that XLA gives to tiny loops. The routine
    cannot call libraries: no sorting, scattering or matrix-matrix products.
    """
    from jax.experimental.xla_metadata import set_xla_metadata

    result = jax.jit(function)(*arguments)
    return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")

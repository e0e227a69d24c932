"""Working arrays that a thread reuses, since fresh pages can cost more than the arithmetic."""

import math
import threading
from typing import Any

import numpy as np

_MOST_BYTES_KEPT, _CACHE_LINE = 1 << 26, 64
_kept = threading.local()


def scratch(name: str, shape: tuple[int, ...], dtype: Any = float) -> np.ndarray:
    """Unset, and valid until this thread next asks for `name`. Aligned, so JAX does not copy it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = getattr(_kept, name, None)
    if memory is None or len(memory) < size:
        memory = np.empty(size + _CACHE_LINE, np.uint8)
        memory = memory[-memory.ctypes.data % _CACHE_LINE :]
        if size <= _MOST_BYTES_KEPT:
            setattr(_kept, name, memory)
    return memory[:size].view(dtype).reshape(shape)

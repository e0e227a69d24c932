"""Working arrays that are reused, since fresh pages of memory can cost more than the arithmetic."""

import math
import threading
from typing import Any

import numpy as np

_MOST_BYTES_KEPT, _CACHE_LINE = 1 << 26, 64


class Scratch(threading.local):
    """A reusable memory buffer, one for each thread. It is aligned, so JAX does not copy it."""

    _memory = np.empty(0, np.uint8)

    def array(self, shape: tuple[int, ...], dtype: Any = float) -> np.ndarray:
        """An uninitialized array in the buffer. This thread's next call overwrites it."""
        size, memory = math.prod(shape) * np.dtype(dtype).itemsize, self._memory
        if len(memory) < size:
            memory = np.empty(size + _CACHE_LINE, np.uint8)
            memory = memory[-memory.ctypes.data % _CACHE_LINE :]
            if size <= _MOST_BYTES_KEPT:
                self._memory = memory
        return memory[:size].view(dtype).reshape(shape)

"""Files that lie in memory. conda-forge builds Python without os.memfd_create."""

from __future__ import annotations

import ctypes
import os

_CLOSE_ON_EXEC = 1
_create = ctypes.CDLL(None, use_errno=True).memfd_create


def memory_file(name: str) -> int:
    descriptor: int = _create(name.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor

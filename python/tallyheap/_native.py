"""libtallyheap_stack, and the calls that tell a recording about blocks. All keep the GIL, which a
busy thread might otherwise not give back for milliseconds."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_char_p, c_int32, c_uint32, c_uint64, c_void_p
from typing import Any

from tallyheap._library import PACKAGE, library

record_label = ctypes.PYFUNCTYPE(c_int32, c_void_p, c_uint32, c_char_p, c_uint64, c_char_p)(
    ("tally_record_label", library)
)
record_keeper = ctypes.PYFUNCTYPE(c_int32, c_void_p, c_char_p)(("tally_record_keeper", library))


@functools.cache
def _module() -> ctypes.PyDLL:
    return ctypes.PyDLL(str(PACKAGE / "lib" / "libtallyheap_stack.so"))


def native(name: str, result: Any = None, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, _module()))


def encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")

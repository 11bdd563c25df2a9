"""Importing this before CuPy puts CuPy on the stand-in runtime, which must be preloaded.

CuPy's wheels hold a private copy of NVIDIA's runtime, which accepts only NVIDIA's own driver and
which no preload can hide. So each of its functions that the stand-in has is made to start with a
jump there, in this process's memory. CuPy's own code runs unchanged.
"""

import ctypes
import importlib.util
import mmap
import os
import struct
import subprocess
from pathlib import Path

JUMP_TO_NEXT_WORD = b"\xff\x25\0\0\0\0"  # x86-64


def overwrite_code(address, code):
    pages = address - address % mmap.PAGESIZE
    span = ctypes.c_void_p(pages), ctypes.c_size_t(address + len(code) - pages)
    protect = ctypes.CDLL(None).mprotect
    assert protect(*span, mmap.PROT_READ | mmap.PROT_WRITE) == 0
    ctypes.memmove(address, code, len(code))
    assert protect(*span, mmap.PROT_READ | mmap.PROT_EXEC) == 0


def address_of(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def redirect():
    [package] = importlib.util.find_spec("cupy_backends").submodule_search_locations
    [path] = Path(package, "cuda", "api").glob("runtime.*.so")
    # nm has no use for the preload.
    listing = subprocess.check_output(
        ["nm", "--defined-only", path], text=True, env=os.environ | {"LD_PRELOAD": ""}
    )
    offsets = {name: int(at, 16) for at, _, name in map(str.split, listing.splitlines())}
    base = address_of(ctypes.CDLL(str(path)).PyInit_runtime) - offsets["PyInit_runtime"]
    [runtime] = (each for each in os.environ["LD_PRELOAD"].split(":") if "cudart" in each)
    standin = ctypes.CDLL(runtime)
    for name, offset in offsets.items():
        if name.startswith("cuda") and hasattr(standin, name):
            target = struct.pack("<Q", address_of(getattr(standin, name)))
            overwrite_code(base + offset, JUMP_TO_NEXT_WORD + target)


redirect()

"""Puts the data of NumPy's arrays on tallyheap, or watches it where it is."""

import ctypes
import importlib
from ctypes import c_char_p, c_int, c_void_p, py_object
from types import BuiltinFunctionType, ModuleType

from tallyheap import _run_report
from tallyheap._library import PACKAGE, Error, cpu_observer, default_allocator

__all__ = ["install", "observe"]

_OLDEST_NUMPY = (1, 23)
_DEFAULT_HANDLER_SLOT = 306  # PyDataMem_DefaultHandler in NumPy's C API table
_is_followed = False

# Prototypes of our own, since those on ctypes.pythonapi are shared with every other package.
_get_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_set_pointer = ctypes.PYFUNCTYPE(c_int, py_object, c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)
_get_function = ctypes.PYFUNCTYPE(c_void_p, py_object)(
    ("PyCFunction_GetFunction", ctypes.pythonapi)
)


def _core() -> ModuleType:
    import numpy

    version = tuple(int(part) for part in numpy.__version__.split(".")[:2])
    if version < _OLDEST_NUMPY:
        oldest = ".".join(map(str, _OLDEST_NUMPY))
        raise Error(f"NumPy {numpy.__version__} is too old: tallyheap needs {oldest} or newer")
    core = "numpy._core" if version >= (2, 0) else "numpy.core"
    return importlib.import_module(f"{core}._multiarray_umath")


def _default_handler_capsule(core: ModuleType) -> object:
    table = ctypes.cast(_get_pointer(core._ARRAY_API, None), ctypes.POINTER(c_void_p))
    return py_object.from_address(table[_DEFAULT_HANDLER_SLOT]).value


def _huge_page_switch(core: ModuleType) -> "ctypes.Array[c_void_p]":
    """The handler's `huge_page_switch`. NumPy sets its switch from NUMPY_MADVISE_HUGEPAGE too."""
    getter = getattr(core, "_get_madvise_hugepage", None)
    get = _get_function(getter) if isinstance(getter, BuiltinFunctionType) else None
    return (c_void_p * 3)(get, ctypes.cast(ctypes.pythonapi.Py_DecRef, c_void_p), id(True))


def _replace_handler(maker: str, argument: object) -> None:
    global _is_followed
    # PyDataMem_SetHandler reaches only the calling context. Every other context, and so every other
    # thread, falls back on the default capsule, so that is the one to point at our handler.
    capsule = _default_handler_capsule(_core())
    native = ctypes.PyDLL(str(PACKAGE / "lib" / "libtallyheap_numpy.so"))
    handler_for = ctypes.PYFUNCTYPE(c_void_p, c_void_p, c_void_p)((maker, native))
    _set_pointer(capsule, handler_for(_get_pointer(capsule, b"mem_handler"), argument))
    _is_followed = True


def install() -> None:
    """Makes tallyheap NumPy's default data handler, in all threads. A second call does nothing."""
    default_allocator("cpu")
    _replace_handler("th_numpy_handler", _huge_page_switch(_core()))
    _run_report.is_cpu_served = True


def observe() -> None:
    """Counts and records new arrays, which stay on NumPy's own allocator.

    It does nothing after `install`, or a second time.
    """
    _core()
    if not _is_followed:
        _replace_handler("th_numpy_observer", cpu_observer("numpy"))

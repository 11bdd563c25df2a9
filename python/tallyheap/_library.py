"""The one shared library of the process, its structs, and its statuses as exceptions."""

from __future__ import annotations

import ctypes
import operator
import os
import sys
from collections.abc import Iterable, Mapping
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Any

PACKAGE = Path(__file__).resolve().parent
LIBRARY_PATH = PACKAGE / "lib" / "libtallyheap.so.0"

UNSET = -(1 << 63)
BYTE_QUANTITIES = ("requested", "allocated", "pending", "cached", "committed")
COUNTS = (
    "num_allocs",
    "num_frees",
    "num_cache_hits",
    "num_driver_allocs",
    "num_driver_frees",
    "num_retries",
    "num_ooms",
)


class Error(RuntimeError):
    """A call failed and changed nothing. `status` is a fixed name, such as "bad_option"."""

    __module__ = "tallyheap"

    def __init__(self, message: str, status: str = "unsupported") -> None:
        super().__init__(message)
        self.status = status


class Reading(dict[str, int]):
    """Figures whose keys are also attributes. An unknown one has no key, and reads as None."""

    __slots__ = ()

    def __init__(self, figures: Mapping[str, int] | Iterable[tuple[str, int]] = ()) -> None:
        super().__init__((key, value) for key, value in dict(figures).items() if value != UNSET)

    # Hidden from type checkers, so that they still catch a misspelt name.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> int:
            if name in self or name in type(self).__annotations__:
                return self.get(name)
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


class Gauge(ctypes.Structure):
    """tally_gauge."""

    _fields_ = tuple((name, c_int64) for name in ("current", "peak", "added", "removed"))


class Quantity(ctypes.Structure):
    """tally_quantity."""

    _fields_ = tuple((name, Gauge) for name in ("all", "small", "large"))


class Books(ctypes.Structure):
    """tally_stats."""

    _fields_ = (
        ("struct_size", c_uint64),
        *((name, Quantity) for name in ("blocks", *BYTE_QUANTITIES)),
        *((name, c_int64) for name in COUNTS),
    )


_TEXT_CALLS: dict[str, list[type]] = {
    "tally_version": [],
    "tally_status_name": [c_int32],
    "tally_last_error": [],
}
_STATUS_CALLS: dict[str, list[type]] = {
    "tally_device_find": [c_char_p, POINTER(c_uint64)],
    "tally_default_allocator": [c_uint64, POINTER(c_void_p)],
    "tally_configure": [c_void_p, c_char_p],
    "tally_trim": [c_void_p],
    "tally_get_stats": [c_void_p, POINTER(Books)],
    "tally_reset_peaks": [c_void_p],
    "tally_reset_cumulative": [c_void_p],
    "tally_observer_create": [c_uint64, c_char_p, POINTER(c_void_p)],
    "tally_observer_destroy": [c_void_p],
}


def _check(status: int) -> None:
    if status != 0:
        message = library.tally_last_error().decode(errors="replace")
        raise Error(message, library.tally_status_name(status).decode())


def _load() -> ctypes.CDLL:
    try:
        # By soname first: a runtime that embeds tallyheap may have loaded its own copy already.
        loaded = ctypes.CDLL(LIBRARY_PATH.name, mode=os.RTLD_NOLOAD)
    except OSError:
        try:
            loaded = ctypes.CDLL(str(LIBRARY_PATH))
        except OSError as error:
            raise ImportError(
                f"cannot load tallyheap's library ({error}). Install the package with pip, "
                "or import it from the python/ folder of a CMake build."
            ) from error
    for calls, result in ((_TEXT_CALLS, c_char_p), (_STATUS_CALLS, _check)):
        for name, parameters in calls.items():
            function = getattr(loaded, name)
            function.argtypes = parameters
            function.restype = result
    return loaded


library = _load()


def status_call(function: Any, parameters: list[type]) -> Any:
    function.argtypes = parameters
    function.restype = _check
    return function


def declare(**status_calls: list[type]) -> None:
    """Gives the parameters of further calls, which then raise Error when they fail."""
    for name, parameters in status_calls.items():
        status_call(getattr(library, name), parameters)


def warn(text: str) -> None:
    """Unlike a Python warning, no filter of the program's can turn this into an exception."""
    if sys.stderr is not None:
        sys.stderr.write(f"tallyheap: {text}\n")


def c_string(text: str, what: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    if "\0" in text:
        raise ValueError(f"{what} must not contain a NUL character")
    return text.encode()


def from_c_string(name: bytes) -> str:
    """C code may have chosen the name, and then it can be any bytes."""
    return name.decode(errors="backslashreplace")


def natural(number: int, what: str, lowest: int = 0) -> int:
    """ctypes would wrap a number that is out of range."""
    number = operator.index(number)
    if not lowest <= number < 1 << 63:
        raise ValueError(f"{what} must be from {lowest} to 2**63 - 1, not {number}")
    return number


def find_device(device: str) -> int:
    """Opens the device if need be, which is also when a bad TALLYHEAP_CONF shows."""
    number = c_uint64()
    library.tally_device_find(c_string(device, "device"), number)
    return number.value


def cpu_observer(name: str) -> c_void_p:
    observer = c_void_p()
    library.tally_observer_create(find_device("cpu"), name.encode(), observer)
    return observer


def default_allocator(device: str) -> c_void_p:
    allocator = c_void_p()
    library.tally_default_allocator(find_device(device), allocator)
    return allocator

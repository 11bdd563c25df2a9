"""Puts the CPU memory of ONNX Runtime's sessions on tallyheap."""

from __future__ import annotations

from typing import Any

from tallyheap import _run_report
from tallyheap._library import PACKAGE, Error, default_allocator

__all__ = ["install"]

# Before this release, the Python module had an environment that its own C API could not reach.
_OLDEST = (1, 23)
_is_installed = False


def _check_version() -> None:
    from onnxruntime import __version__ as version

    if tuple(int(part) for part in version.split(".")[:2]) < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        raise Error(f"ONNX Runtime {version} is too old: tallyheap needs {oldest} or newer")


def install(session_options: Any) -> None:
    """Sessions that are made from these `onnxruntime.SessionOptions` allocate from tallyheap.

    It takes the place of any shared CPU allocator, and turns the options' memory patterns off.
    """
    global _is_installed
    from onnxruntime import SessionOptions

    if not isinstance(session_options, SessionOptions):
        given = type(session_options).__name__
        raise TypeError(f"session_options must be an onnxruntime.SessionOptions, not {given}")
    _check_version()
    default_allocator("cpu")
    entry = PACKAGE / "lib" / "libtallyheap_onnxruntime.so"
    try:
        session_options.register_custom_ops_library(str(entry))
    except Exception as error:  # its own errors have no other common base
        raise Error(str(error)) from error
    _is_installed = _run_report.is_cpu_served = True

"""Recording to a trace file, and step marks."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import operator
import os
import sys
import weakref
from ctypes import c_char_p, c_uint32
from typing import Any, ClassVar

from tallyheap._exits import before_abrupt_exit
from tallyheap._library import PACKAGE, Error, declare, library

declare(tally_record_start=[c_char_p, c_char_p], tally_record_stop=[], tally_step=[c_uint32])

_IS_AUTOMATIC = 1 << 3
_STACKS = {"python": "auto", "native": "native", "none": "none"}


class _Steps:
    """Marks a step after each update by one optimizer, until the program marks its own."""

    are_wanted = False
    are_explicit = False
    _hook: Any = None
    _leader: weakref.ref[object] | None = None
    _others: ClassVar[weakref.WeakSet[object]] = weakref.WeakSet()

    @classmethod
    def follow(cls) -> None:
        optimizers = sys.modules.get("torch.optim.optimizer")
        if cls.are_wanted and cls._hook is None and optimizers is not None:
            cls._hook = optimizers.register_optimizer_step_post_hook(cls._after_update)

    @classmethod
    def _after_update(cls, optimizer: object, *_: object) -> None:
        # A loop may have several optimizers. One that comes round twice with no update by the
        # leader in between belongs to a new loop, or to the inner one.
        leader = cls._leader and cls._leader()
        if leader is not None and leader is not optimizer and optimizer not in cls._others:
            cls._others.add(optimizer)
            return
        cls._leader = weakref.ref(optimizer)
        cls._others.clear()
        if not cls.are_explicit:
            library.tally_step(_IS_AUTOMATIC)


follow_optimizers = _Steps.follow


def step() -> None:
    """Marks the end of one step of the main loop. Optimizers then mark no more steps."""
    _Steps.are_explicit = True
    library.tally_step(0)


def _finish_file() -> None:
    with contextlib.suppress(Error):
        library.tally_record_stop()


@functools.cache
def _prepare() -> None:
    native = ctypes.PyDLL(str(PACKAGE / "lib" / "libtallyheap_stack.so"))
    ctypes.PYFUNCTYPE(None)(("th_python_stack_install", native))()
    atexit.register(ctypes.PYFUNCTYPE(None)(("th_python_stack_end", native)))
    before_abrupt_exit(_finish_file)
    _Steps.are_wanted = True


class Recording:
    """A recording in progress. As a context manager, it stops when the block ends."""

    __module__ = "tallyheap"
    _is_stopped = False

    def stop(self) -> None:
        """Completes the file. Raises Error if it could not all be written."""
        if not self._is_stopped:
            self._is_stopped = True
            library.tally_record_stop()

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *_: object) -> None:
        # A full disk has had its warning, and must not end the program.
        with contextlib.suppress(Error):
            self.stop()


def record(path: str | os.PathLike[str], *, stacks: str = "python", last: int = 0) -> Recording:
    """Records this process's events to `path`, until it exits or the recording is stopped.

    `stacks` is "python", "native" or "none". With `last`, only so many events are kept, and they
    are written when memory runs out, or else at the end.
    """
    if stacks not in _STACKS:
        raise ValueError(f"stacks must be 'python', 'native' or 'none', not {stacks!r}")
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError("path must not contain a NUL character")
    _prepare()
    options = f"stacks:{_STACKS[stacks]},last:{operator.index(last)}"
    library.tally_record_start(encoded, options.encode())
    _Steps.are_explicit = False
    follow_optimizers()
    return Recording()


# Under `tallyheap run --record`, the library starts by itself.
if "_TALLYHEAP_RECORD" in os.environ:
    _prepare()

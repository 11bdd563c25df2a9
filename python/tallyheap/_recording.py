"""Recording to a trace file, and step marks."""

from __future__ import annotations

import atexit
import contextlib
import functools
import operator
import os
import sys
import time
import weakref
from collections.abc import Callable
from ctypes import c_char_p, c_uint32
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from tallyheap._allocator import stats
from tallyheap._devices import UNOBSERVED, accelerator_in_use, why_gpu_is_unseen
from tallyheap._exits import before_abrupt_exit
from tallyheap._keepers import find_keepers
from tallyheap._library import Error, declare, library, warn
from tallyheap._native import native
from tallyheap._trace_file import TraceFile

if TYPE_CHECKING:
    from tallyheap.answers import Report

declare(tally_record_start=[c_char_p, c_char_p], tally_record_stop=[], tally_step=[c_uint32])

_IS_AUTOMATIC = 1 << 3
_STACKS = {"python": "auto", "native": "native", "none": "none"}
# The search for keepers first runs at the fourth pass. Its processor time is a share of the time
# since the recording began, between two bounds in seconds.
_FIRST_SEARCH, _SHORTEST_SEARCH, _LONGEST_SEARCH, _SEARCH_SHARE = 4, 0.03, 1.0, 0.005

_update_followers: list[Callable[[object, bool], None]] = []


def follow_updates(follower: Callable[[object, bool], None]) -> None:
    """While there is a recording, tells of each update: its optimizer, and if it ends a step."""
    _update_followers.append(follower)


class _Steps:
    """Marks a step after each update by one optimizer, until the program marks its own."""

    are_explicit = False
    _leader: weakref.ref[object] | None = None
    # By id, since an optimizer need not be hashable.
    _others: ClassVar[weakref.WeakValueDictionary[int, object]] = weakref.WeakValueDictionary()

    @classmethod
    def after_update(cls, optimizer: object, *_: object) -> None:
        ends_step = cls._leads(optimizer)
        if ends_step and not cls.are_explicit:
            library.tally_step(_IS_AUTOMATIC)
        for follower in _update_followers:
            follower(optimizer, ends_step)

    @classmethod
    def _leads(cls, optimizer: object) -> bool:
        # A loop may have several optimizers. One that comes round twice with no update by the
        # leader in between belongs to a new loop, or to the inner one.
        leader = cls._leader and cls._leader()
        if leader is not None and leader is not optimizer and id(optimizer) not in cls._others:
            cls._others[id(optimizer)] = optimizer
            return False
        cls._leader = weakref.ref(optimizer)
        cls._others.clear()
        return True


class _Watch:
    """All that Python does for one recording."""

    current: ClassVar[_Watch | None] = None

    def __init__(self) -> None:
        self._labels: Any = None
        self._step_hook: Any = None
        self._began = time.monotonic()
        self._pid = os.getpid()
        self._passes = 0
        self.count_step: Callable[[], None] = self._count_pass

    def follow_pytorch(self) -> None:
        optimizers = sys.modules.get("torch.optim.optimizer")
        if optimizers is None or self._labels or self._step_hook:
            return
        try:
            from tallyheap._tensors import unobserved
            from tallyheap._torch_labels import Labels

            self.count_step = unobserved(self._count_pass)
            self._labels = Labels(self._count_pass, _Steps.after_update)
        except Exception as error:
            warn(f"the recording lacks kinds of memory: {error!r}")
            self._step_hook = optimizers.register_optimizer_step_post_hook(_Steps.after_update)

    def _count_pass(self) -> None:
        """A function's variables are gone by the end, so keepers are also sought on the way."""
        self._pid = os.getpid()
        self._passes += 1
        if self._passes >= _FIRST_SEARCH and self._passes & (self._passes - 1) == 0:
            share = _SEARCH_SHARE * (time.monotonic() - self._began)
            find_keepers(min(max(share, _SHORTEST_SEARCH), _LONGEST_SEARCH), in_packages=False)

    def take_stock(self) -> None:
        # A forked loader of data would copy all of its parent's pages by looking at them.
        if self._pid == os.getpid():
            if self._labels is not None:
                self._labels.count_all()
            find_keepers(_LONGEST_SEARCH, in_packages=True)

    def remove_hooks(self) -> None:
        if self._step_hook is not None:
            self._step_hook.remove()
        if self._labels is not None:
            self._labels.stop()


def follow_pytorch() -> None:
    """For an adapter to call, since a recording may have begun before PyTorch was imported."""
    if _Watch.current is not None:
        _Watch.current.follow_pytorch()


def step() -> None:
    """Marks the end of one step of the main loop. Optimizers then mark no more steps."""
    _Steps.are_explicit = True
    library.tally_step(0)
    if _Watch.current is not None:
        _Watch.current.count_step()


def _end_watch() -> None:
    watch, _Watch.current = _Watch.current, None
    if watch is not None:
        try:
            watch.take_stock()
        finally:
            watch.remove_hooks()


def stop_or_raise() -> None:
    try:
        _end_watch()
    finally:
        library.tally_record_stop()


def finish_file() -> None:
    with contextlib.suppress(Error):
        stop_or_raise()


def _at_exit() -> None:
    # After Ctrl-C, Python ends by sending itself the signal, so the library hears of no exit.
    # Nothing here may import a module: an eval() makes Python forget the signal, and exit with 1.
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        finish_file()
    else:
        _end_watch()


@functools.cache
def _prepare() -> None:
    native("th_python_stack_install")()
    atexit.register(native("th_python_stack_end"))
    atexit.register(_at_exit)
    before_abrupt_exit(finish_file)


def options_for(stacks: str, last: int) -> str:
    if stacks not in _STACKS:
        raise ValueError(f"stacks must be 'python', 'native' or 'none', not {stacks!r}")
    return f"stacks:{_STACKS[stacks]},last:{operator.index(last)}"


def begin(path: bytes, options: str) -> None:
    _prepare()
    library.tally_record_start(path, options.encode())
    _Steps.are_explicit = False
    _Watch.current = _Watch()
    follow_pytorch()


def is_running() -> bool:
    return _Watch.current is not None


def abandon() -> None:
    """Stops without the search for what holds the tensors."""
    watch, _Watch.current = _Watch.current, None
    if watch is not None:
        watch.remove_hooks()
    with contextlib.suppress(Error):
        library.tally_record_stop()


class _StandbyHooks:
    """A process makes one recording at a time, so that of `observe` gives way to the program's."""

    pause: ClassVar[Callable[[], None]] = lambda: None
    resume: ClassVar[Callable[[], None]] = lambda: None


def give_way(pause: Callable[[], None], resume: Callable[[], None]) -> None:
    _StandbyHooks.pause, _StandbyHooks.resume = pause, resume


def _warn_of_unseen_pytorch() -> None:
    torch: Any = sys.modules.get("torch")
    if not hasattr(torch, "cuda"):
        return
    if accelerator_in_use():
        cause = why_gpu_is_unseen()
    else:
        is_seen = sys.modules["tallyheap.torch"]._followed or stats("cpu").num_allocs
        cause = None if is_seen else UNOBSERVED
    if cause is not None:
        warn(f"the recording lacks PyTorch's tensors: {cause}")


class Recording:
    """A recording. As a context manager, it stops when the block ends."""

    __module__ = "tallyheap"
    _is_stopped = False

    def __init__(self) -> None:
        self._file = TraceFile()

    @property
    def path(self) -> Path:
        """This process's file: the one that was named, or PATH.PID beside it.

        Raises Error in a forked child that has had no event, and so has no file.
        """
        return self._file.path

    def report(self, *, device: str | int | None = None, top: int | None = None) -> Report:
        """As `tallyheap.report`, once the recording has stopped."""
        from tallyheap._analysis import report

        return report(self, device=device, top=top)

    def stop(self) -> None:
        """Completes the file. Raises Error if it could not all be written."""
        if not self._is_stopped:
            self._is_stopped = True
            try:
                stop_or_raise()
            finally:
                self._file.finish()
                _StandbyHooks.resume()
            _warn_of_unseen_pytorch()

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
    options, encoded = options_for(stacks, last), os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError("path must not contain a NUL character")
    _StandbyHooks.pause()
    try:
        begin(encoded, options)
    except Error:
        _StandbyHooks.resume()
        raise
    return Recording()


# Under `tallyheap run --record`, the library starts by itself.
if "_TALLYHEAP_RECORD" in os.environ:
    _prepare()
    _Watch.current = _Watch()

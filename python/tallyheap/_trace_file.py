"""Which file a recording goes to, and whether that file still holds it."""

from __future__ import annotations

import contextlib
import itertools
import os
import weakref
from pathlib import Path

from tallyheap._library import Error

# A trace starts with its process and the nanosecond at which it began.
_OPENING_SIZE = 256
_running: weakref.WeakSet[TraceFile] = weakref.WeakSet()


def _free_name_beside(named: Path) -> Path:
    """The name that the library takes in a forked child, or if another process has `named`."""
    first = f"{named}.{os.getpid()}"
    names = itertools.chain([first], (f"{first}.{number}" for number in itertools.count(2)))
    return Path(next(itertools.filterfalse(os.path.lexists, names)))


def _opening(path: Path) -> bytes:
    """Empty unless it is a plain file: to open a pipe would wait for a writer."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_OPENING_SIZE)
    return b""


class TraceFile:
    """As a context manager, it surrounds the start of the recording."""

    def __init__(self, named: str | os.PathLike[str]) -> None:
        self._named = Path(os.fsdecode(named))
        # In a folder that was deleted, the library gives the error.
        with contextlib.suppress(OSError):
            self._named = self._named.absolute()
        self.path = self._named
        self._opening = b""

    def __enter__(self) -> TraceFile:
        self._beside = _free_name_beside(self._named)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            _running.add(self)
            if os.path.lexists(self._beside):
                self.path = self._beside

    def follow_fork(self) -> None:
        self.path = _free_name_beside(self._named)

    def finish(self) -> None:
        _running.discard(self)
        self._opening = _opening(self.path)

    def check(self) -> None:
        """Raises Error unless the file is this recording, complete."""
        if self in _running:
            raise Error(f"{self.path}: the recording is still running; stop it first", "in_use")
        if not self._opening:
            raise Error(
                f"{self.path}: the recording left no file to read. A forked child has one only "
                "once it allocates or frees, and a pipe cannot be read again",
                "file",
            )
        if _opening(self.path) != self._opening:
            raise Error(
                f"{self.path}: the file was replaced or deleted since it was recorded", "file"
            )


def _follow_fork() -> None:
    for file in _running:
        file.follow_fork()


os.register_at_fork(after_in_child=_follow_fork)

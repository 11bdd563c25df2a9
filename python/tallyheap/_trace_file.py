"""Which file a recording goes to, and whether that file still holds it."""

from __future__ import annotations

import contextlib
import ctypes
import os
from pathlib import Path

from tallyheap._library import Error, declare, library

# These first bytes tell one trace from another: they hold its process and its starting time.
_OPENING_SIZE = 256

declare(tally_record_get_path=[ctypes.c_char_p, ctypes.c_uint64])


def current_path() -> Path | None:
    """The file of the running recording or the latest, if this process has written one."""
    text = ctypes.create_string_buffer(8192)
    with contextlib.suppress(Error):
        library.tally_record_get_path(text, len(text))
    return Path(os.fsdecode(text.value)) if text.value else None


def _opening(path: Path) -> bytes:
    """Empty unless it is a plain file: to open a pipe would wait for a writer."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_OPENING_SIZE)
    return b""


class TraceFile:
    """The file of one recording. Make it just after that has begun."""

    def __init__(self) -> None:
        self._is_running = True
        self._path: Path | None = None
        self._opening = b""

    @property
    def path(self) -> Path:
        path = current_path() if self._is_running else self._path
        if path is None:
            raise Error("a forked child has no file until it allocates or frees", "file")
        return path

    def finish(self) -> None:
        self._is_running = False
        self._path = current_path()
        self._opening = _opening(self._path) if self._path else b""

    def check(self) -> None:
        """Raises Error unless the file is this recording, complete."""
        if self._is_running:
            raise Error("the recording is still running; stop it first", "in_use")
        path = self.path
        if not self._opening:
            raise Error(f"{path}: the recording left no file to read, as a pipe does", "file")
        if _opening(path) != self._opening:
            raise Error(f"{path}: the file was replaced or deleted since it was recorded", "file")

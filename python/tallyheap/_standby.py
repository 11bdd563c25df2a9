"""The flight recorder that runs under `observe` whenever the program records nothing itself.

Its file lies in memory, so a job that ends well, or is killed, leaves nothing behind.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from tallyheap import _recording
from tallyheap._library import Error, warn
from tallyheap._memory_file import memory_file


class Standby:
    def __init__(self, options: str) -> None:
        self._options = options
        self._descriptor: int | None = None
        self._inode = 0
        self.is_running = False

    def _file(self) -> str | None:
        """The program may have closed the descriptor, and opened a file of its own under it."""
        path = f"/proc/self/fd/{self._descriptor}"
        return path if os.path.exists(path) and os.stat(path).st_ino == self._inode else None

    def start(self) -> None:
        if self.is_running or _recording.is_running():
            return
        try:
            if self._descriptor is not None and self._file() is not None:
                os.close(self._descriptor)
            self._descriptor = memory_file("tallyheap")
            self._inode = os.fstat(self._descriptor).st_ino
            _recording.begin(f"/proc/self/fd/{self._descriptor}".encode(), self._options)
            self.is_running = True
        except (Error, OSError) as error:
            warn(f"a failure will leave no trace: {error}")

    def stop(self) -> None:
        if self.is_running:
            self.is_running = False
            _recording.abandon()

    def copy_to(self, path: Path) -> None:
        """The library writes the file at a failure, and when the recording stops."""
        shutil.copyfile(self._file() or os.devnull, path)

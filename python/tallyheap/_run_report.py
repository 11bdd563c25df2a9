"""Sends this process's books to `tallyheap run`, as src/cli/run_summary.h describes."""

import atexit
import contextlib
import functools
import os
import sys

from tallyheap._allocator import stats
from tallyheap._exits import before_abrupt_exit

_PEAKS = ("peak_requested_bytes", "peak_committed_bytes")
_COUNTS = ("num_allocs", "num_cache_hits", "num_ooms")


def _cuda_devices() -> list[str]:
    adapter = sys.modules.get("tallyheap._torch_cuda")
    return adapter.devices_in_use() if adapter is not None else []


def _whole_run(device: str) -> dict[str, int]:
    """Training loops often reset PyTorch's statistics at each step."""
    books = stats(device)
    erased = sys.modules["tallyheap._torch_cuda"].erased_by_resets(device)
    peaks = {name: max(books.get(name, 0), erased[name]) for name in _PEAKS}
    return peaks | {name: books.get(name, 0) + erased[name] for name in _COUNTS}


class _Report:
    def __init__(self, path: str) -> None:
        self._path = path
        self._inherited = dict.fromkeys(_COUNTS, 0)
        self._parents_devices: list[str] = []
        self._ended = False

    def begin(self) -> None:
        self._ended = False
        self._append(f"begin {os.getpid()}")

    def begin_after_fork(self) -> None:
        self._inherited = stats()
        self._parents_devices = _cuda_devices()
        self.begin()

    def end(self) -> None:
        if self._ended:
            return
        self._ended = True
        for device in _cuda_devices():
            if device not in self._parents_devices:
                self._append_books("cuda", _whole_run(device), {})
        self._append_books("cpu", stats(), self._inherited)

    def _append_books(self, kind: str, books: dict[str, int], inherited: dict[str, int]) -> None:
        peaks = [books.get(name, 0) for name in _PEAKS]
        counts = [max(0, books.get(name, 0) - inherited.get(name, 0)) for name in _COUNTS]
        self._append(" ".join(["adapter", str(os.getpid()), kind, *map(str, peaks + counts)]))

    def _append(self, line: str) -> None:
        # The file is gone if this process has outlived `tallyheap run`.
        with contextlib.suppress(OSError):
            descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(descriptor, f"{line}\n".encode())
            finally:
                os.close(descriptor)


@functools.cache
def start(path: str) -> None:
    """Arranges for this process, and each one forked from it, to report when it exits."""
    report = _Report(path)
    report.begin()
    atexit.register(report.end)
    os.register_at_fork(after_in_child=report.begin_after_fork)
    before_abrupt_exit(report.end)

"""Sends this process's books to `tallyheap run`, as src/cli/run_summary.h describes."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
from collections.abc import Callable

from tallyheap._allocator import stats
from tallyheap._exits import before_abrupt_exit
from tallyheap._torch_resets import COUNTS, PEAKS, whole_run

_GPU_ADAPTERS = ("tallyheap._torch_cuda", "tallyheap._torch_observer", "tallyheap._torch_npu")

# `observe` sets these three.
is_observing = False
before_end: Callable[[], None] | None = None
replays: dict[str, tuple[int, int]] = {}  # by device: a replay's peaks, committed and requested
# An adapter sets this, and the CPU's figures are then not those of the program's own allocator.
is_cpu_served = False


def _gpus() -> dict[str, str]:
    """The module that serves or observes each one."""
    loaded = filter(sys.modules.get, _GPU_ADAPTERS)
    return {device: name for name in loaded for device in sys.modules[name].devices_in_use()}


def observed_gpus() -> list[str]:
    return [device for device, name in _gpus().items() if sys.modules[name].ROLE == "observer"]


def peak_requested(device: str) -> int:
    return whole_run(device)["peak_requested_bytes"]


def allocations(device: str) -> int:
    return whole_run(device)["num_allocs"]


def is_wanted() -> bool:
    return start.cache_info().currsize > 0


class _Report:
    def __init__(self, path: str) -> None:
        self._path = path
        self._inherited = dict.fromkeys(COUNTS, 0)
        self._parents_devices: list[str] = []
        self._ended = False

    def begin(self) -> None:
        self._ended = False
        self._append(f"begin {os.getpid()}")

    def begin_after_fork(self) -> None:
        self._inherited = stats("cpu")
        self._parents_devices = list(_gpus())
        self.begin()

    def end(self) -> None:
        if self._ended:
            return
        self._ended = True
        if before_end is not None:
            before_end()
        for device, adapter in _gpus().items():
            if device not in self._parents_devices:
                self._append_books(sys.modules[adapter].ROLE, device, {})
        source = "observer" if is_observing and not is_cpu_served else "adapter"
        self._append_books(source, "cpu", self._inherited)

    def _append_books(self, source: str, device: str, inherited: dict[str, int]) -> None:
        books = whole_run(device)
        peaks = [books[name] for name in PEAKS]
        counts = [max(0, books[name] - inherited.get(name, 0)) for name in COUNTS]
        kind = device.partition(":")[0]
        fields = [source, os.getpid(), kind, *peaks, *counts, *replays.get(device, ())]
        self._append(" ".join(map(str, fields)))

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

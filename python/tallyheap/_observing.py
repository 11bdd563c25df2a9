"""`observe`, and `tallyheap run --observe`: what happens at the start, a failure and the end."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tallyheap import _onnxruntime_sessions, _recording, _run_report
from tallyheap._allocator import stats
from tallyheap._analysis import run_program
from tallyheap._exits import before_abrupt_exit
from tallyheap._library import Error, warn
from tallyheap._standby import Standby
from tallyheap._trace_file import current_path

_EVENTS_KEPT = 100_000
# The job waits while its trace is read, and this much takes a few seconds.
_LARGEST_READ = 64 << 20
# For each observer's module: its device type, and the package that has that device.
_OBSERVERS = {
    "tallyheap._torch_observer": ("cuda", "torch"),
    "tallyheap._torch_npu": ("npu", "torch_npu"),
}


@contextlib.contextmanager
def _or_warn(consequence: str) -> Iterator[None]:
    """Turns an error into a warning, since the observed program must go on as it would have."""
    try:
        yield
    except Exception as error:
        warn(f"{consequence}: {error}")


def _ask(*arguments: object) -> str:
    return run_program([str(argument) for argument in arguments])[0]


def _new_file(name: str, suffix: str) -> Path:
    import tempfile

    folder = os.curdir if os.access(os.curdir, os.W_OK) else None
    descriptor, path = tempfile.mkstemp(suffix, f"{name}-{os.getpid()}-", folder)
    os.close(descriptor)
    return Path(path).absolute()


def _dump_snapshot(memory: Any, path: Path) -> None:
    """torch_npu's own function for this would also start its profiler."""
    import pickle

    path.write_bytes(pickle.dumps(memory._snapshot()))


def _is_from_a_shortage(error: BaseException | None) -> bool:
    """On the CPU, PyTorch raises a plain RuntimeError."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, MemoryError) or (
            isinstance(error, RuntimeError) and "memory" in str(error.args[:1]).lower()
        ):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


class _Session:
    def __init__(self, options: str, last: int) -> None:
        self._last = last
        self._standby = Standby(options)
        self._is_forked = False
        self._followed: set[str] = set()
        self._dump_history: Callable[[Path], None] | None = None
        self._reset()
        _recording.give_way(self._standby.stop, self._resume)
        self._resume()
        os.register_at_fork(after_in_child=self._after_fork)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._own_file: Path | None = None
        self._failure_file: Path | None = None
        self._failed_devices: list[str] = []  # the latest is last
        self._failures = 0
        self._has_gpu = self._has_ended = False
        self._allocations_before: dict[str, int] = {}

    def _resume(self) -> None:
        # A loader's workers are many, and each recorder would grow to tens of megabytes.
        if self._has_ended or self._standby.is_running or (self._is_forked and not self._has_gpu):
            return
        devices = ("cpu", *_run_report.observed_gpus())
        with contextlib.suppress(Error):  # an override may keep no books
            self._allocations_before = {each: _run_report.allocations(each) for each in devices}
        self._standby.start()

    def _after_fork(self) -> None:
        self._is_forked = True
        self._reset()
        self._standby.stop()

    def follow(self, framework: str) -> None:
        import tallyheap

        if framework == "numpy":
            with _or_warn("NumPy is not observed"):
                tallyheap.numpy.observe()
            return
        if framework == "onnxruntime":
            with _or_warn("ONNX Runtime is not observed"):
                _onnxruntime_sessions.admit_to_not_observing()
            return
        with _or_warn("PyTorch's CPU memory is not observed"):
            try:
                tallyheap.torch.observe()
            finally:
                self._follow_gpu()

    def _follow_gpu(self) -> None:
        for name in _OBSERVERS.keys() & sys.modules.keys() - self._followed:
            self._followed.add(name)
            sys.modules[name].once_started(functools.partial(self._start_gpu, name))

    def _start_gpu(self, observer: str, problem: Exception | None) -> None:
        device_type, package = _OBSERVERS[observer]
        self._has_gpu = True
        self._resume()
        with _or_warn("GPU memory is not observed"):
            memory: Any = getattr(sys.modules[package], device_type).memory
            extension = sys.modules[package]._C
            if problem is not None:
                cause = str(problem).partition("\n")[0]
                warn(f"GPU memory goes to PyTorch's own history and a snapshot instead: {cause}")
                if not getattr(extension, f"_{device_type}_isHistoryEnabled")():
                    memory._record_memory_history(stacks="python", max_entries=self._last)
                self._dump_history = functools.partial(_dump_snapshot, memory)
            kind = sys.modules[observer].KIND
            attach = getattr(extension, f"_{device_type}_attach_out_of_memory_observer")
            attach(lambda index, *_: self._note_failure(f"{kind}:{index}"))

    def _keep_trace(self, name: str) -> Path | None:
        """A file with the events up to now, which outlasts the process."""
        recorded = None if self._standby.is_running else current_path()
        if self._dump_history is not None:
            beside = recorded and recorded.with_name(f"{recorded.name}.{os.getpid()}.pickle")
            self._own_file = self._own_file or beside or _new_file(name, ".pickle")
            self._dump_history(self._own_file)
            return self._own_file
        if self._standby.is_running:
            self._own_file = self._own_file or _new_file(name, ".tally")
            self._standby.copy_to(self._own_file)
            return self._own_file
        return recorded

    def _note_failure(self, device: str) -> None:
        with self._lock, _or_warn("no verdict on the failure"):
            self._failures += 1
            self._failed_devices = [*(d for d in self._failed_devices if d != device), device]
            self._failure_file = self._keep_trace("tallyheap-oom")
            # A search for the batch size fails many times, so later verdicts wait for the end.
            if self._failures == 1:
                self._print_verdict("memory ran out")

    def _choice_of_device(self) -> list[str]:
        """Of several devices that failed, a report would take the busiest, and not the last."""
        last = self._failed_devices[-1]
        if self._dump_history is not None:
            return [f"--device={last.partition(':')[2]}"] if len(self._failed_devices) > 1 else []
        failed = {*self._failed_devices, *(["cpu"] if stats("cpu").num_ooms else [])}
        return [f"--device={last}"] if len(failed) > 1 else []

    def _print_verdict(self, heading: str) -> None:
        import json
        import shlex

        path = self._failure_file
        if path is None:
            return
        lines = [f"{heading} in process {os.getpid()}"]
        arguments = ["report", *self._choice_of_device(), str(path)]
        try:
            if path.is_file() and path.stat().st_size <= _LARGEST_READ:
                lines += json.loads(_ask(*arguments, "--json"))["summary"]
        finally:
            lines.append(f"For the whole report: tallyheap {shlex.join(arguments)}")
            warn("\n  ".join(lines))

    @contextlib.contextmanager
    def _final_trace(self) -> Iterator[Path | None]:
        import tempfile

        if self._dump_history is not None:
            path = self._failure_file or self._keep_trace("tallyheap")
            warn(f"PyTorch's snapshot is in {path}")
            yield path
        elif self._standby.is_running:
            self._standby.stop()
            with tempfile.NamedTemporaryFile(prefix="tallyheap-") as copy:
                self._standby.copy_to(Path(copy.name))
                yield Path(copy.name)
        else:
            _recording.finish_file()
            yield current_path()

    def _replay(self) -> None:
        import json

        gpus = _run_report.observed_gpus()
        device = max(gpus, key=_run_report.peak_requested, default="cpu")
        is_snapshot = self._dump_history is not None
        # A watchdog may be ending a job that is stuck under the lock which a snapshot needs.
        if is_snapshot and threading.current_thread() is not threading.main_thread():
            return
        before = self._allocations_before.get(device, 0) if self._standby.is_running else 0
        is_served = device == "cpu" and _run_report.is_cpu_served
        if not is_snapshot and (is_served or _run_report.allocations(device) == before):
            return
        is_kept = is_snapshot or not self._standby.is_running
        with self._final_trace() as path:
            if path is None or not path.is_file():
                return
            if path.stat().st_size > _LARGEST_READ:
                remedy = f"run: tallyheap replay {path}" if is_kept else "use --record, then replay"
                warn(f"the trace is long, so for what tallyheap would have held, {remedy}")
            elif is_snapshot or not _run_report.is_wanted():
                text = _ask("replay", path, *([] if is_snapshot else [f"--device={device}"]))
                warn("\n  ".join(text.partition("\n\nPass ")[0].splitlines()))
            else:
                answer = json.loads(_ask("replay", "--json", f"--device={device}", path))
                figures = answer["peak_committed_bytes"], answer["peak_requested_bytes"]
                _run_report.replays[device] = figures

    def end(self) -> None:
        with self._lock:
            if self._has_ended or (self._is_forked and not self._has_gpu):
                return
            self._has_ended = True
            error = getattr(sys, "last_value", None)
            # Python ends by sending itself SIGINT again, and an import now would make it forget to.
            if isinstance(error, KeyboardInterrupt):
                return
            if self._failures > 1:
                with _or_warn("no verdict on the failure"):
                    self._print_verdict(f"memory ran out {self._failures} times, last")
            elif not self._failures and _is_from_a_shortage(error) and stats("cpu").num_ooms:
                self._note_failure("cpu")
            with _or_warn("cannot tell what tallyheap would have held"):
                self._replay()


_session: _Session | None = None


def session(stacks: str = "python", last: int = _EVENTS_KEPT) -> _Session:
    global _session
    if _session is None:
        options = _recording.options_for(stacks, last)
        _session = _Session(options, last)
        _run_report.is_observing = True
        _run_report.before_end = _session.end
        atexit.register(_session.end)
        before_abrupt_exit(_session.end)
    return _session


def follow_for_run(framework: str, order: str) -> None:
    """`order` is what `tallyheap run` says of the flight recorder, as in src/cli/run_record.c."""
    stacks, last = order.split(";")
    session(stacks, int(last) or _EVENTS_KEPT).follow(framework)


@functools.cache
def _follow_imports() -> None:
    from tallyheap._boot import _tallyheap_hooks

    _tallyheap_hooks.on_import(session().follow)


def observe(*, stacks: str = "python", last: int = _EVENTS_KEPT) -> None:
    """Watches NumPy and PyTorch on their own allocators, as `tallyheap run --observe` does.

    Call it before or after importing them. If memory runs out, the verdict goes to standard error
    and the `last` events to a file in the working directory. A second call does nothing.
    """
    if last < 1:
        raise ValueError(f"last must be 1 or more, not {last}")
    session(stacks, last)
    _follow_imports()

"""Sets a process up for a dry run once it has imported PyTorch, and ends its part."""

from __future__ import annotations

import atexit
import functools
import os
import sys
from importlib import metadata
from typing import Any

import torch

import tallyheap
from tallyheap import _recording, _torch_observer
from tallyheap._dry_run import host_tensors, notes, ranks, values
from tallyheap._dry_run.steps import Steps
from tallyheap._exits import tell_of_abrupt_exit
from tallyheap._library import Error
from tallyheap._tensors import never_compiled

_C: Any = torch._C
_TRACES = notes.FOLDER / "traces"
_OLDEST = (2, 10)
_CHOOSES_OLDEST_BLOCK = (2, 16)
# Each chooses kernels or layouts, and so changes the answer.
_PACKAGES = ("transformers", "accelerate", "peft", "diffusers", "torchvision", "lightning")


class _Process:
    def __init__(self) -> None:
        self._gpu_user: int | None = None  # a forked child inherits the object
        self._has_history = False
        self._steps = Steps()
        self._steps.follow_optimizers()
        _recording.follow_updates(self._count_update)

    def start_gpu(self, problem: Exception | None) -> None:
        self._gpu_user = os.getpid()
        notes.note("begin", "")
        if problem is not None:
            memory: Any = torch.cuda.memory
            memory._record_memory_history(context="alloc", stacks="python")
            self._has_history = True
            cause = str(problem).partition("\n")[0]
            notes.caveat(f"Kinds are inferred from PyTorch's own history, because {cause}")

    def _count_update(self, optimizer: object, ends_step: bool) -> None:
        self._steps.count_update(optimizer)
        if ends_step and self._gpu_user in (None, os.getpid()) and self._steps.is_last():
            _cut_short()

    def follow_backward(self) -> None:
        run = torch.autograd.backward

        @functools.wraps(run)
        @never_compiled
        def backward(*arguments: Any, **options: Any) -> None:
            run(*arguments, **options)
            is_outermost = _C._current_graph_task_id() == -1  # checkpointing nests passes
            if is_outermost and self._gpu_user == os.getpid() and self._steps.is_last_pass():
                _cut_short()

        torch.autograd.backward = backward

    def end_abruptly(self, status: int) -> None:
        if status % 256:
            notes.note("exit", str(status % 256))
        self.end()

    def end(self) -> None:
        if self._gpu_user != os.getpid():
            return
        self._gpu_user = None
        loaded = [name for name in _PACKAGES if name in sys.modules]
        versions = [f"PyTorch {torch.__version__}", *map(_version, loaded)]
        notes.caveat(f"The answer belongs to {', '.join(versions)}. Other versions may differ.")
        self._steps.explain()
        values.finish()
        ranks.finish()
        if self._has_history:
            memory: Any = torch.cuda.memory
            memory._dump_snapshot(str(_TRACES / f"{os.getpid()}.pickle"))
        try:
            _recording.stop_or_raise()
        except Error as error:
            notes.stop(f"its trace is not whole: {error}")
        notes.note("end", "")


def _cut_short() -> None:
    notes.note("last_step", "")
    for stream in sys.stdout, sys.stderr:
        if stream is not None and not stream.closed:
            stream.flush()
    os._exit(0)


def _version(package: str) -> str:
    version = getattr(sys.modules[package], "__version__", None) or metadata.version(package)
    return f"{package} {version}"


def _check_pytorch() -> None:
    release = tuple(int(part) for part in torch.__version__.split(".")[:2])
    if torch.version.cuda is None or release < _OLDEST:
        notes.stop(
            f"a dry run needs PyTorch's CUDA build, 2.10 or later, and {sys.executable} has "
            f"{torch.__version__}. The build on PyPI for Linux on x86-64 installs without a GPU"
        )
    if release >= _CHOOSES_OLDEST_BLOCK:
        notes.note("oldest_first", "")


def _check_allocator() -> None:
    if obstacle := _torch_observer.obstacle():
        notes.stop(f"{obstacle}, so a dry run cannot follow it")


def start() -> None:
    notes.note("torch", "")
    _check_pytorch()
    process = _Process()
    tallyheap.record(_TRACES / f"{os.getpid()}.tally")
    if "_TALLYHEAP_TAKES_OVER" in os.environ:
        tallyheap.torch.install("cuda")
    torch.cuda._lazy_call(_check_allocator)  # type: ignore[no-untyped-call]
    tallyheap.torch._observe_gpu()
    _torch_observer.once_started(process.start_gpu)
    process.follow_backward()
    values.install()
    host_tensors.install()
    ranks.install()
    atexit.register(process.end)
    tell_of_abrupt_exit(process.end_abruptly)

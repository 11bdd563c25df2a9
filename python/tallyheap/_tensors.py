"""Finds a tensor's memory, and leaves no mark on the tensor. PyTorch is imported already."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from tallyheap._faults import Ignoring, is_from_a_signal

_Result = TypeVar("_Result")
_FRAMES: Any = torch._C._dynamo.eval_frame
_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__

# A backward pass releases saved tensors without the GIL. It begins only once this lock is free.
graph_lock: Any = threading.RLock()
os.register_at_fork(after_in_child=graph_lock._at_fork_reinit)


def address_of(tensor: torch.Tensor) -> int:
    """Where its storage starts, or 0. Unlike data_ptr(), this never makes a lazy copy."""
    if type(tensor).__torch_dispatch__ is not _PLAIN_DISPATCH:
        return 0
    try:
        return int(torch._C._data_address(tensor))  # type: ignore[attr-defined]
    except RuntimeError as error:
        if is_from_a_signal(error):
            raise
        return 0


def parts_of(tensor: Any) -> Iterator[tuple[int, torch.Tensor]]:
    """The address of each plain tensor in it: a sharded, quantized or sparse one wraps others."""
    if address := address_of(tensor):
        yield address, tensor
    elif type(tensor).__torch_dispatch__ is not _PLAIN_DISPATCH:
        for inner in vars(tensor).values() if not is_sharded(tensor) else [tensor._local_tensor]:
            if issubclass(type(inner), torch.Tensor):
                yield from parts_of(inner)
    elif tensor.layout is torch.sparse_coo:
        with torch._C._DisableTorchDispatch():
            parts = tensor._indices(), tensor._values()
        for inner in parts:
            yield from parts_of(inner)


def is_sharded(tensor: torch.Tensor) -> bool:
    return type(tensor).__name__ == "DTensor"


def nodes_of(waiting: list[Any], seen: dict[int, Any]) -> Iterator[Any]:
    """The nodes of an autograd graph from these down. It skips those in `seen`, and adds to it."""
    while waiting:
        node = waiting.pop()
        if node is not None and id(node) not in seen:
            seen[id(node)] = node
            waiting += [parent for parent, _ in node.next_functions]
            yield node


@functools.lru_cache(maxsize=1024)
def _saved_names(node_type: type) -> list[str]:
    """Only the raw attributes: the others unpack a saved tensor, which runs a checkpoint again."""
    names = (name for base in node_type.__mro__ for name in vars(base))
    return [name for name in names if name.startswith("_raw_saved_")]


def saved_by(node: Any) -> Iterator[torch.Tensor]:
    node_type: Any = type(node)
    for name in _saved_names(node_type):
        # Those that a backward pass has released refuse, or are None.
        with Ignoring(RuntimeError):
            saved = getattr(node, name)
            for each in saved if type(saved) is tuple else (saved,):
                data: Any = getattr(each, "data", None)
                if issubclass(type(data), torch.Tensor):
                    yield data


def unobserved(work: Callable[..., _Result]) -> Callable[..., _Result]:
    """Keeps `work` from torch.compile, and from the program's tensor subclasses and modes."""

    def run(*arguments: Any) -> _Result:
        compiler = _FRAMES.set_eval_frame(None)
        try:
            with torch._C.DisableTorchFunction():
                return work(*arguments)
        finally:
            _FRAMES.set_eval_frame(compiler)

    run._torchdynamo_disable = True  # type: ignore[attr-defined]
    return never_compiled(run)


def never_compiled(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """torch.compile takes up each function that runs beneath a compiled one, unless told not to."""
    if hasattr(_FRAMES, "skip_code"):  # until PyTorch 2.6
        _FRAMES.skip_code(function.__code__)
    else:
        skip = _FRAMES._FrameAction.SKIP
        _FRAMES.set_code_exec_strategy(function.__code__, _FRAMES._FrameExecStrategy(skip, skip))
    return function

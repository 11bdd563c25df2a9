"""Tells a recording what PyTorch's memory is. native/pytorch_calls.c labels each allocation with
its thread's phase and module, and the census labels again what turns out to be state."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from ctypes import c_bool, c_uint32, py_object
from types import FrameType, FunctionType
from typing import Any

import torch
from torch.nn import Module

from tallyheap._faults import is_from_a_signal
from tallyheap._library import Error, warn
from tallyheap._native import encoded, native
from tallyheap._pace import Pace
from tallyheap._tensors import graph_lock, unobserved
from tallyheap._torch_census import (
    ACTIVATIONS,
    OTHER,
    Census,
    Known,
    first_address,
    is_compiled_graph,
)

_NO_PHASE, _FORWARD, _BACKWARD, _OPTIMIZER = range(4)
_NO_KIND = 0  # for a module whose call changes nothing
_MOST_UPDATES_PER_PASS = 2  # a GAN's two optimizers may share a forward pass

_watch = native("th_pytorch_watch", None, py_object, py_object, py_object, py_object)
_unwatch = native("th_pytorch_unwatch", None, py_object)
_wrap_backward = native("th_pytorch_wrap_backward", py_object, py_object)
_set_phase = native("th_pytorch_set_phase", c_uint32, c_uint32)
_set_updating = native("th_pytorch_set_updating", c_bool, c_bool)

_Description = tuple[bytes, int]


@functools.cache  # keeps each name alive, since C points to it
def _describe(name: str, kind: int = ACTIVATIONS) -> _Description:
    return encoded(name), kind


def _replace_entry(old: object, new: object) -> None:
    """Replaces _engine_run_backward in both of its modules, since PyTorch's tracers restore the
    first from the second."""
    for members in vars(torch.autograd), vars(torch.autograd.graph):
        if members.get("_engine_run_backward") is old:
            members["_engine_run_backward"] = new


class _Update(threading.local):
    """The optimizer step that this thread is in."""

    frame_id = 0
    former_phase = _NO_PHASE

    def is_over(self) -> bool:
        """A step that raises an exception does not run its last hook."""
        frame: FrameType | None = sys._getframe()
        while frame is not None and id(frame) != self.frame_id:
            frame = frame.f_back
        return frame is None or frame.f_code.co_name != "wrapper"


class Labels:
    """The hooks of one recording."""

    # C has no reference of its own to what it calls, and may be calling it on another thread.
    _lent: Any = None

    def __init__(self, on_pass: Callable[[], None], on_update: Callable[[object], None]) -> None:
        self._on_pass, self._on_update = on_pass, on_update
        self._descriptions: dict[int, _Description] = {}
        self._census = Census(self._on_name, functools.partial(_forget, self._descriptions))
        self._search = Pace(free_turns=4)
        self._update = _Update()
        self._is_counting = threading.Lock()
        self._is_stopped = self._has_warned = self._has_searched = False
        self._updates_since_model = _MOST_UPDATES_PER_PASS
        self._idle_phase = _NO_PHASE
        self._install()

    def _install(self) -> None:
        self._call = vars(Module)["_wrapped_call_impl"]
        if type(self._call) is not FunctionType:
            raise Error("torch.nn.Module.__call__ is no Python function")
        self._run_backward = vars(torch.autograd)["_engine_run_backward"]
        hooks = sys.modules["torch.optim.optimizer"]
        # There is one hook of each kind, since a step that is going through its hooks allows only
        # the last to be removed.
        self._handles = [
            hooks.register_optimizer_step_pre_hook(unobserved(self._before_update)),
            hooks.register_optimizer_step_post_hook(unobserved(self._after_update)),
        ]
        self._our_backward = _wrap_backward(self._run_backward)
        _replace_entry(self._run_backward, self._our_backward)
        Labels._lent = self._descriptions, unobserved(self._meet), unobserved(self._before_backward)
        _watch(self._call, *Labels._lent)

    def stop(self) -> None:
        _unwatch(self._call)
        _replace_entry(self._our_backward, self._run_backward)
        for handle in self._handles:
            handle.remove()
        self._is_stopped = True
        # The wait has a limit, since the lock's holder may be the code that a signal has
        # interrupted, or a thread that was lost in a fork.
        self._is_counting.acquire(timeout=1)
        self._census.remove_hooks()

    def count_all(self) -> None:
        unobserved(self._count)(self._search_for, None)

    def _count(self, work: Callable[..., object], *arguments: object) -> None:
        """No fault in here may reach the program, and no thread waits for another's census."""
        if self._is_stopped or torch.compiler.is_compiling():
            return
        if self._is_counting.acquire(blocking=False):
            try:
                work(*arguments)
            except Exception as error:
                if is_from_a_signal(error):
                    raise
                if not self._has_warned:
                    warn(f"the recording lacks some labels: {error!r}")
                self._has_warned = True
            finally:
                self._is_counting.release()

    def _search_for(self, running: Module | None) -> None:
        self._has_searched = True
        with self._search:
            self._census.count_all(running)

    # ---- Modules ----

    def _on_name(self, key: int, module: Module, known: Known) -> None:
        # What DDP itself allocates is its buckets. C asks anew at each call of a sharded module.
        is_ddp = type(module).__name__ == "DistributedDataParallel"
        if known.is_sharded:
            self._descriptions.pop(key, None)
        else:
            self._descriptions[key] = _describe(known.name, OTHER if is_ddp else ACTIVATIONS)

    def _review(self, module: Module, is_nested: bool) -> None:
        known = self._census.known.get(id(module))
        if is_nested and known is not None:
            if known.is_sharded:
                self._census.count_shards(module, known.name)
            return
        address = first_address(module)
        if is_nested and address is None:
            return
        if known is None and address and not is_nested and self._search.is_due():
            self._search_for(module)
            known = self._census.known.get(id(module))
        if known is None or known.first_address != address or known.pace.is_due():
            known = self._census.count_model(module)
        if address and not is_nested:
            self._on_pass()
        # The loss is often computed after the model has returned.
        if known.is_trained and not is_nested and torch.is_grad_enabled():
            self._updates_since_model = 0
            _set_phase(_FORWARD)

    def _meet(self, module: Module, is_nested: bool) -> _Description:
        """Runs before each outermost call of a module, and of any that C has no name for."""
        if not is_nested and self._update.frame_id and self._update.is_over():
            self._end_update()
        if not issubclass(type(module), Module) or is_compiled_graph(module):
            return _describe("", _NO_KIND)
        self._count(self._review, module, is_nested)
        known = self._census.known.get(id(module))
        # A module that is made during the pass, as a loss may be, counts under its caller's name.
        return self._descriptions.get(id(module)) or _describe(known.name if known else "")

    def _before_backward(self, arguments: tuple[Any, ...]) -> int:
        """A program may have no modules, and a compiled function runs its own without calling
        them. Its first forward pass is known by what it saved, and later ones by when they come.

        Returns the phase that follows this pass.
        """
        with graph_lock:
            if not self._has_searched:
                self._count(self._census.count_graph, *arguments[:1])
        if not self._has_searched:
            self._count(self._search_for, None)
        calls_models = self._updates_since_model < _MOST_UPDATES_PER_PASS
        self._idle_phase = _NO_PHASE if calls_models else _FORWARD
        return self._idle_phase

    # ---- Optimizers ----

    def _before_update(self, optimizer: Any, *_: object) -> None:
        self._count(self._census.count_gradients, optimizer)
        _set_updating(True)
        former = _set_phase(_OPTIMIZER)
        if not self._update.frame_id or self._update.is_over():
            self._update.frame_id, self._update.former_phase = id(sys._getframe(2)), former

    def _after_update(self, optimizer: Any, *_: object) -> None:
        # One optimizer may wrap another.
        if self._update.frame_id == id(sys._getframe(2)):
            self._end_update()
        self._count(self._census.count_optimizer_if_due, optimizer)
        self._on_update(optimizer)

    def _end_update(self) -> None:
        is_nested = _set_updating(False)
        _set_phase(self._update.former_phase if is_nested else self._idle_phase)
        self._update.frame_id = 0
        self._updates_since_model += 1


def _forget(descriptions: dict[int, _Description], key: int) -> None:
    descriptions.pop(key, None)

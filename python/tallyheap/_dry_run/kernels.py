"""Puts a Python function around an operator's own kernel for one device.

That is beneath autograd, autocast and the program's modes, and on every thread. A dispatch mode
would not serve: under one, PyTorch takes other paths, which allocate differently.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from tallyheap._tensors import never_compiled

LIBTORCH = ctypes.PyDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_python.so"))
_C: Any = torch._C
_GUARD = "_ZN5torch3jit29ToIValueAllowNumbersAsTensors"
_libraries: list[Any] = []  # one that is collected withdraws its kernels


class Operator:
    """What an operator's schema says of its arguments."""

    def __init__(self, namespace: str, full_name: str) -> None:
        self.name, _, overload = full_name.partition(".")
        self.overload = getattr(
            getattr(getattr(torch.ops, namespace), self.name), overload or "default"
        )
        arguments = self.overload._schema.arguments
        self.names = [each.name for each in arguments]
        self.defaults = {each.name: each.default_value for each in arguments}
        self.tensors = [each.name for each in arguments if "Tensor" in str(each.type)]
        self.written = [
            each.name for each in arguments if each.alias_info and each.alias_info.is_write
        ]
        self.outs = [each.name for each in arguments if each.is_out]
        self.tags = {tag.name for tag in self.overload.tags}


Arguments = dict[str, Any]
Kernel = Callable[[], Any]
# A handler is given the operator, its arguments by name, and a call of the operator's own kernel.
Handler = Callable[[Operator, Arguments, Kernel], Any]


class _Thread(threading.local):
    outermost: Operator | None = None


_thread = _Thread()


def outermost() -> Operator | None:
    """The first of the operators whose own kernels this thread is in: one may call others."""
    return _thread.outermost


@functools.cache
def _number_guard() -> tuple[Any, Any]:
    return LIBTORCH[f"{_GUARD}C1Eb"], LIBTORCH[f"{_GUARD}D1Ev"]


def _wrap(namespace: str, full_name: str, key: str, handler: Handler) -> Callable[..., Any]:
    own_kernel = _C._dispatch_get_computed_kernel_for_dispatch_key(
        f"{namespace}::{full_name}", getattr(_C.DispatchKey, key)
    )
    describe = functools.cache(functools.partial(Operator, namespace, full_name))
    allow_numbers, forbid_numbers = _number_guard()
    set_compiler = _C._dynamo.eval_frame.set_eval_frame

    def kernel(keys: Any, /, *positional: Any, **keywords: Any) -> Any:
        compiler = set_compiler(None)
        try:
            operator = describe()
            arguments = dict(zip(operator.names, positional), **keywords)

            def call() -> Any:
                outer = _thread.outermost
                _thread.outermost = outer or operator
                # The 2 of `x * 2` comes as a number, and only this guard makes it a tensor again.
                guard = ctypes.byref(ctypes.c_uint64())
                allow_numbers(guard, True)
                try:
                    return own_kernel.call_boxed(keys, *positional, **keywords)
                finally:
                    forbid_numbers(guard)
                    _thread.outermost = outer

            with _C.DisableTorchFunction():
                return handler(operator, arguments, call)
        finally:
            set_compiler(compiler)

    return kernel


def names_with_kernel(key: str) -> list[str]:
    """Those of ATen, as "add.Tensor". The others are made of these."""
    names = _C._dispatch_get_registrations_for_dispatch_key(key)
    return [name[len("aten::") :] for name in names if name.startswith("aten::")]


@contextlib.contextmanager
def overriding(namespace: str) -> Iterator[Any]:
    """Gives a library whose kernels replace PyTorch's own for good."""
    _libraries.append(torch.library.Library(namespace, "IMPL"))  # type: ignore[no-untyped-call]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is overridden
        yield _libraries[-1]


def surround(key: str, handlers: Mapping[str, Handler], namespace: str = "aten") -> None:
    kernels = {name: _wrap(namespace, name, key, handler) for name, handler in handlers.items()}
    never_compiled(next(iter(kernels.values())))  # they share their code
    with overriding(namespace) as library:
        for name, kernel in kernels.items():
            # Library.impl() would refuse the program's own override of the same kernel later.
            library.m.impl(name, key, kernel, True)

"""Collects what the library shows to a visitor.

ctypes prints and drops an exception in a callback, and a signal's handler may raise one as soon as
a Python function is entered, before any `try`. Ctrl-C would be lost, and the answer would lack an
item. So the visitor is a generator's `send`, which resumes within a `try`.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Generator
from types import GeneratorType
from typing import Any, TypeVar

_Item = TypeVar("_Item")


def visitor_type(struct: type[ctypes.Structure]) -> Any:
    return ctypes.CFUNCTYPE(None, ctypes.py_object, ctypes.POINTER(struct))


def _receive(
    keep: Callable[[Any], None], errors: list[BaseException]
) -> Generator[None, Any, None]:
    try:
        pointer = yield
        while True:
            keep(pointer.contents)
            pointer = yield
    except GeneratorExit:
        return
    except BaseException as error:
        errors.append(error)
    while True:
        yield


def visit(call: Any, argument: object, read: Callable[[Any], _Item]) -> list[_Item]:
    """`call` takes that argument, a visitor and its context. `read` copies from one struct."""
    items: list[_Item] = []
    errors: list[BaseException] = []
    receiver = _receive(lambda struct: items.append(read(struct)), errors)
    try:
        next(receiver)
        call(argument, call.argtypes[1](GeneratorType.send), receiver)
    finally:
        receiver.close()
        if errors:
            raise errors.pop()
    return items

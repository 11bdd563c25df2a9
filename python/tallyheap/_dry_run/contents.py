"""What each storage on the stand-in card holds. Its address is a host address."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tallyheap._dry_run.kernels import LIBTORCH

# In rising order of doubt. The bytes of the first two can be read.
REAL = 0
GUESSED = 1  # computed, from something invented
BLANK = 2  # allocated, and written by no operator
UNIFORM = 3  # never written: every element counts as `fill`

MOST_FLOATS = 1 << 16
MOST_INTEGERS = 1 << 22
_MOST_BYTES_CLEARED = 1 << 20


class Content(NamedTuple):
    state: int
    nbytes: int
    fill: int = 1


_ON_HOST = Content(REAL, 0)
# By a storage's address. A reference to the storage would keep PyTorch from reusing it in place.
_contents: dict[int, Content] = {}
# What the CUDA graphs that are being captured have written.
captures: list[dict[int, Content]] = []

address_of: Any = torch._C._data_address  # type: ignore[attr-defined]
_get_storage_size = LIBTORCH.aoti_torch_get_storage_size


def is_float(tensor: Tensor) -> bool:
    return tensor.dtype.is_floating_point or tensor.dtype.is_complex


def is_small(tensor: Tensor, count: int | None = None) -> bool:
    count = tensor.numel() if count is None else count
    return count <= (MOST_FLOATS if is_float(tensor) else MOST_INTEGERS)


def _storage_size(tensor: Tensor) -> int:
    """untyped_storage() would leave such a reference behind."""
    size = ctypes.c_int64()
    _get_storage_size(ctypes.byref(ctypes.c_void_p(tensor._cdata)), ctypes.byref(size))
    return size.value


def _find(tensor: Tensor) -> Content:
    """A storage that no operator made may lie where another one was."""
    content, nbytes = _contents.get(address_of(tensor)), _storage_size(tensor)
    return content if content and content.nbytes == nbytes else Content(UNIFORM, nbytes)


def _memory(address: int, nbytes: int, dtype: torch.dtype) -> Tensor:
    buffer = (ctypes.c_char * (nbytes - nbytes % dtype.itemsize)).from_address(address)
    return torch.frombuffer(buffer, dtype=dtype)


def on_host(tensor: Tensor) -> Tensor:
    """A CPU tensor over the same bytes."""
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    memory = _memory(address_of(tensor), _storage_size(tensor), tensor.dtype)
    view = memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    view = view.conj() if tensor.is_conj() else view
    return torch._neg_view(view) if tensor.is_neg() else view


def content_of(tensor: Tensor) -> Content:
    """For reading, and so never BLANK."""
    if not tensor.is_cuda or not tensor.numel():
        return _ON_HOST
    content = _find(tensor)
    if content.state != BLANK:
        return content
    # A collective may have written the integers since they were cleared.
    is_readable = not is_float(tensor) and content.nbytes <= _MOST_BYTES_CLEARED
    return Content(GUESSED if is_readable else UNIFORM, content.nbytes)


def _set(address: int, content: Content) -> None:
    if captures:
        content = content._replace(state=max(content.state, GUESSED))
        captures[-1][address] = content
    _contents[address] = content


def replay(capture: dict[int, Content]) -> None:
    _contents.update(capture)


def declare(tensor: Tensor, state: int, fill: int = 1) -> None:
    """The storage is new, or all that it held is gone."""
    if tensor.numel():
        address, nbytes = address_of(tensor), _storage_size(tensor)
        if state == BLANK and nbytes <= _MOST_BYTES_CLEARED and not is_float(tensor):
            ctypes.memset(address, 0, nbytes)
        _set(address, Content(state, nbytes, fill))


def _former(tensor: Tensor, is_new: bool) -> Content | None:
    """What the rest of the storage holds, or None if that does not matter."""
    if is_new and not tensor.storage_offset():
        return None
    content = _find(tensor)
    return None if tensor.nbytes >= content.nbytes else content


def write(tensor: Tensor, values: Tensor, state: int, is_new: bool) -> None:
    rest = _former(tensor, is_new)
    if rest is None:
        on_host(tensor).copy_(values)
        declare(tensor, state)
        return
    address = address_of(tensor)
    if rest.state >= BLANK:
        is_blank = rest.state == BLANK
        if not is_small(tensor, rest.nbytes // tensor.element_size()) or (
            is_float(tensor) and not is_blank
        ):
            _set(address, rest._replace(state=UNIFORM))
            return
        if is_float(tensor) or not is_blank or rest.nbytes > _MOST_BYTES_CLEARED:
            _memory(address, rest.nbytes, tensor.dtype).fill_(0 if is_blank else rest.fill)
        rest = rest._replace(state=REAL if is_blank else GUESSED)
    on_host(tensor).copy_(values)
    _set(address, rest._replace(state=max(state, rest.state)))


def invent(tensor: Tensor, fill: int, is_new: bool) -> None:
    """Floats always count as 1, which is finite and can be divided by."""
    rest = _former(tensor, is_new)
    if rest is None:
        declare(tensor, UNIFORM, 1 if is_float(tensor) else fill)
    elif is_float(tensor) or not is_small(tensor):
        _set(address_of(tensor), Content(UNIFORM, rest.nbytes))
    else:
        write(tensor, torch.tensor(fill, device="cpu"), GUESSED, is_new)


def doubt(tensor: Tensor) -> None:
    """A kernel that is no operator may have written it. Integers are more likely its input."""
    content = content_of(tensor)
    if is_float(tensor) or content.state == UNIFORM:
        invent(tensor, content.fill, is_new=False)
    else:
        _set(address_of(tensor), content._replace(state=GUESSED))

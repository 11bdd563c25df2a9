"""The CuPy adapter. Importing this imports CuPy.

Finalizers can run between any two lines, on any thread, so the state here takes no lock: each
change is one operation on a dict or a deque.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_int64, c_uint64, c_void_p
from typing import Any

import cupy

from tallyheap import _memory_kind
from tallyheap._library import UNSET, Error, declare, find_device, library
from tallyheap._tags import has_open_tag

_TAG = b"cupy"
_LAST_DEFAULT_STREAM = 2  # null, legacy and per-thread: never destroyed
_PASSING_FAILURES = ("driver", "host_memory", "out_of_memory", "in_use")


class _Verdict(ctypes.Structure):
    """tally_oom."""

    _fields_ = (
        ("struct_size", c_uint64),
        ("verdict", c_int64),
        *((f"{name}_bytes", c_int64) for name in ("request", "allocated", "pending", "cached")),
        *((f"{name}_bytes", c_int64) for name in ("committed", "largest_free", "limit")),
        *((f"{name}_bytes", c_int64) for name in ("device_free", "device_total")),
    )


declare(
    tally_alloc=[c_void_p, c_uint64, c_uint64, c_void_p, POINTER(c_void_p)],
    tally_free=[c_void_p, c_void_p],
    tally_declare_use=[c_void_p, c_void_p, c_void_p],
    tally_retire_stream=[c_void_p, c_void_p],
    tally_last_oom=[POINTER(_Verdict)],
    tally_private_pool_create=[c_void_p, POINTER(c_uint64)],
    tally_private_pool_release=[c_void_p, c_uint64],
    tally_private_pool_alloc=[c_void_p, c_uint64, c_uint64, c_uint64, c_void_p, POINTER(c_void_p)],
    tally_capture_begin=[c_void_p],
    tally_capture_end=[c_void_p],
)


@functools.cache
def _device_number(device: int) -> int:
    return find_device(f"cuda:{device}")


def _default(device: int) -> int:
    """Asked anew each time, since an override with no live block may be destroyed."""
    allocator = c_void_p()
    library.tally_default_allocator(_device_number(device), allocator)
    return allocator.value or 0


@contextlib.contextmanager
def _if_supported() -> Iterator[None]:
    """A foreign allocator, set as an override, may lack tags and streams."""
    try:
        yield
    except Error as error:
        if error.status != "unsupported":
            raise


_latest: dict[int, int] = {}  # for each device, the default allocator that has our options


def _set_options(device: int, allocator: int) -> None:
    options = b"undeclared_uses:True"
    if _memory_kind.users_choice() is None and _memory_kind.nccl_registers_in_graphs():
        options += b",virtual_memory:False"
    with _if_supported():
        library.tally_configure(allocator, options)
    _latest[device] = allocator


# ---- Frees and retirements that the driver failed ----

_put_off: deque[Callable[[], None]] = deque()


def _attempt(step: Callable[[], None], *, is_retry: bool = False) -> None:
    try:
        step()
    except Error as error:
        if error.status not in _PASSING_FAILURES:
            raise
        _put_off.append(step)
        if not is_retry:
            warnings.warn(f"tallyheap will try again later: {error}", RuntimeWarning, stacklevel=3)


def _catch_up() -> None:
    for _ in range(len(_put_off)):
        try:
            step = _put_off.popleft()
        except IndexError:
            return
        _attempt(step, is_retry=True)


# ---- Streams ----
#
# A pool records events on a stream long after its last free, so it must hear of the stream's end.

_users: dict[int, dict[int, None]] = {}  # for each handle, the devices that have seen it
_owners: dict[int, int] = {}  # for each handle, the id of the object whose end destroys it
_kept_alive: dict[int, object] = {}  # streams whose end we would not hear of


def _current_stream(device: int) -> Any:
    stream = cupy.cuda.get_current_stream(device)
    if stream.ptr > _LAST_DEFAULT_STREAM:
        _users.setdefault(stream.ptr, {})[device] = None
        if stream.ptr not in _owners:
            _kept_alive.setdefault(stream.ptr, stream)
    return stream


def _retire(handle: int) -> None:
    for device in list(_users.get(handle, ())):
        with _if_supported():
            library.tally_retire_stream(_default(device), handle)
    _users.pop(handle, None)


def retire_stream(stream: Any) -> None:
    _catch_up()
    _retire(stream.ptr)
    _kept_alive.pop(stream.ptr, None)


@functools.cache
def _watch_streams() -> None:
    """CuPy has no hook for a stream's end, and a weak reference fires only after it."""
    kind = cupy.cuda.Stream
    create, destroy = kind.__init__, kind.__del__

    @functools.wraps(create)
    def create_and_mark(self: Any, *arguments: Any, **options: Any) -> None:
        create(self, *arguments, **options)
        if self.ptr > _LAST_DEFAULT_STREAM:
            _owners[self.ptr] = id(self)

    def retire_and_destroy(stream: Any) -> None:
        _retire(stream.ptr)
        del _owners[stream.ptr]
        destroy(stream)

    def finalize(self: Any, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing() or not hasattr(self, "ptr"):
            return
        # A Stream can also wrap a handle that lives on without it, and that must not be retired.
        if _owners.get(self.ptr) == id(self):
            _attempt(functools.partial(retire_and_destroy, self))
        else:
            destroy(self)

    kind.__init__, kind.__del__ = create_and_mark, finalize


# ---- Graphs ----

_graph_pools: dict[int, int] = {}  # by device


def _graph_pool(device: int) -> int:
    if device not in _graph_pools:
        created = c_uint64()
        library.tally_private_pool_create(_default(device), created)
        if _graph_pools.setdefault(device, created.value) != created.value:
            library.tally_private_pool_release(_default(device), created)
    return _graph_pools[device]


def release_graph_memory() -> None:
    while _graph_pools:
        device, pool = _graph_pools.popitem()
        library.tally_private_pool_release(_default(device), pool)


# ---- Blocks ----


class _Block:
    """Owns the memory behind an UnownedMemory."""

    __slots__ = ("address", "allocator", "device")

    def __init__(self, device: int) -> None:
        self.address = c_void_p()
        self.device = device
        self.allocator = _default(device)

    def fill(self, size: int) -> None:
        allocator = self.allocator
        if _latest.get(self.device) != allocator:
            _set_options(self.device, allocator)
        stream = _current_stream(self.device)
        # The null stream cannot capture, and asking it during another's capture is an error.
        if stream.ptr < _LAST_DEFAULT_STREAM or not stream.is_capturing():
            library.tally_alloc(allocator, size, 0, stream.ptr, self.address)
            return
        pool = _graph_pool(self.device)
        library.tally_capture_begin(allocator)
        try:
            library.tally_private_pool_alloc(allocator, pool, size, 0, stream.ptr, self.address)
        finally:
            library.tally_capture_end(allocator)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not self.address or is_finalizing():
            return
        # CuPy has no record_stream. The stream that is current now is the likeliest other user.
        stream = _current_stream(self.device)
        _attempt(functools.partial(_free, self.allocator, self.address, stream))


def _free(allocator: int, address: c_void_p, last_user: Any) -> None:
    with _if_supported():
        library.tally_declare_use(allocator, address, last_user.ptr)
    library.tally_free(allocator, address)


def _fill_or_explain(block: _Block, size: int, *, may_retry: bool = True) -> None:
    try:
        block.fill(size)
    except Error as error:
        if error.status not in ("out_of_memory", "size_overflow"):
            raise
        verdict = _Verdict(struct_size=ctypes.sizeof(_Verdict))
        if error.status == "out_of_memory":
            library.tally_last_oom(verdict)
        if not (may_retry and _reclaim()):
            figures = (
                0 if n == UNSET else n for n in (verdict.committed_bytes, verdict.limit_bytes)
            )
            raise cupy.cuda.memory.OutOfMemoryError(size, *figures) from error
        _fill_or_explain(block, size, may_retry=False)


def _reclaim() -> bool:
    """Frees arrays that only a cycle holds, and what earlier arrays left in CuPy's own pool."""
    found = gc.collect()
    own_pool = cupy.get_default_memory_pool()
    cached = own_pool.free_bytes()
    if cached:
        own_pool.free_all_blocks()
    return bool(found or cached)


def _allocate(size: int) -> Any:
    device = cupy.cuda.runtime.getDevice()
    if size == 0:
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(0), 0)
    _catch_up()
    block = _Block(device)
    _fill_or_explain(block, size)
    if not has_open_tag(block.allocator):
        with _if_supported():
            library.tally_set_block_tag(block.allocator, block.address, _TAG)
    memory = cupy.cuda.UnownedMemory(block.address.value, size, block, device)
    return cupy.cuda.MemoryPointer(memory, 0)


def install() -> None:
    if cupy.cuda.runtime.is_hip:
        raise Error("the CuPy adapter supports CuPy's CUDA builds only, and this one is for ROCm")
    _memory_kind.protect_nccl()
    _watch_streams()
    cupy.cuda.set_allocator(_allocate)

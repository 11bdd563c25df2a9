"""What the scenarios share. It is imported where torch_npu runs, on an NPU or on the stand-in."""

import ctypes
import functools
import os
from ctypes import c_size_t, c_void_p
from pathlib import Path

import torch

from tallyheap import _torch_npu
from tallyheap._torch_shim import load_shim

MIB = 1 << 20
IS_STANDIN = "TALLYHEAP_STANDIN" in os.environ
SOURCE = Path(__file__).with_name("tasks.cpp")
tasks = load_shim(_torch_npu.SHIM._replace(name="npu-tasks", sources=(SOURCE,)))
_callbacks = []


class Skip(Exception):
    pass


def standin():
    if not IS_STANDIN:
        raise Skip("only the stand-in can do this")
    driver = ctypes.CDLL("libacl_rt.so")
    driver.standin_get.restype = ctypes.c_int64
    driver.standin_first_violation.restype = ctypes.c_char_p
    return driver


def empty(size, device="npu"):
    return torch.empty(size, dtype=torch.uint8, device=device)


@functools.cache
def _room():
    torch.npu.current_stream()
    return torch.npu.mem_get_info()[0]


def percent(share):
    """Of what the device had free at first."""
    return _room() * share // 100 // (2 * MIB) * 2 * MIB


def handle(stream=None):
    """Asking for it drains the task queue, so ask first."""
    return c_void_p((stream or torch.npu.current_stream()).npu_stream)


def fill(tensor, byte, stream):
    """Queues a write to the tensor's first page."""
    size = c_size_t(min(tensor.numel(), 4096))
    tasks.queue_fill(c_void_p(tensor.data_ptr()), size, byte, stream)


def first_byte(tensor):
    torch.npu.synchronize()
    byte, one = ctypes.c_uint8(), c_size_t(1)
    copy = ctypes.CDLL("libascendcl.so").aclrtMemcpy
    assert copy(ctypes.byref(byte), one, c_void_p(tensor.data_ptr()), one, 2) == 0
    return byte.value


def on_queue_thread(function):
    """The task takes Python's lock, as one that compiles an operator does."""
    _callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int)(lambda: function() or 0))
    tasks.queue_call(_callbacks[-1])


def figures(*names):
    stats = torch.npu.memory_stats()
    return {key: value for key, value in stats.items() if key.partition(".")[0] in names}

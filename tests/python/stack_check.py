"""Checks recorded stacks against Python's own. It needs no packages, so any Python can run it."""

import ctypes
import sys
import threading
import traceback

from trace_reader import Trace

import tallyheap
from tallyheap._library import library

expected = []
alloc = library["tally_default_alloc"]
alloc.argtypes = [*[ctypes.c_uint64] * 3, ctypes.c_void_p, ctypes.c_void_p]


def here():
    frames = traceback.walk_stack(sys._getframe(1))
    expected.append([(f.f_code.co_filename, f.f_code.co_name, line) for f, line in frames])
    return 7001


def allocate():
    alloc(0, here(), 0, None, ctypes.byref(ctypes.c_void_p()))


class Built:
    def __init__(self):
        allocate()


def generate():
    yield sorted([0], key=lambda _: allocate())


def in_many_kinds_of_frame():
    # Often enough for the interpreter to specialise the calls.
    for _ in range(100):
        Built()
        next(generate())
    exec(compile("def größe():\n  allocate()\ngröße()", "/naïve/数据/🙂.py", "exec"), globals())
    # Each of these is likely to get the addresses of the one before, and has other lines.
    for gap in range(1, 20):
        exec("def again():\n" + "  len('')\n" * 9 + "\n" * gap + "  allocate()\nagain()", globals())
    thread = threading.Thread(target=allocate)
    thread.start()
    thread.join()


with tallyheap.record("t"):
    in_many_kinds_of_frame()
stacks = [block.stack for block in Trace("t").of("ALLOC", requested=7001)]
assert [[(f.file, f.function, f.line) for f in stack] for stack in stacks] == expected

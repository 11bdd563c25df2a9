"""Runs a function on one allocator in a forked process, which starts from a clean device."""

import ctypes
import functools
import json
import os
import signal
import tempfile
import traceback

import torch
from scenarios import rig

SECONDS_ALLOWED = 300


def _check_books():
    import tallyheap
    from tallyheap import _library

    assert tallyheap.stats("cuda:0").num_allocs > 0, "tallyheap served nothing"
    _library.declare(tally_verify=[ctypes.c_void_p])
    _library.library.tally_verify(_library.default_allocator("cuda:0"))


def _install(allocator):
    import tallyheap

    if allocator == "adapter":
        tallyheap.torch.install("cuda")
    else:
        torch.cuda.memory.change_current_allocator(tallyheap.pluggable.cuda_allocator())


def _attempt(allocator, function):
    try:
        if allocator != "pytorch":
            _install(allocator)
        seen = function()
        torch.cuda.synchronize()
        rig.check_driver_rules()
        if allocator != "pytorch":
            _check_books()
        return {"seen": seen}
    except rig.Unavailable as reason:
        return {"skipped": str(reason)}
    except Exception as error:
        return {"failure": type(error).__name__, "details": traceback.format_exc(limit=-3)}


def isolated(allocator, function, *arguments):
    """Gives {"seen": result}, {"skipped": reason} or {"failure": kind, "details": text}."""
    with tempfile.TemporaryFile("w+") as answer, tempfile.TemporaryFile("w+") as messages:
        child = os.fork()
        if child == 0:
            try:
                os.dup2(messages.fileno(), 2)
                signal.alarm(SECONDS_ALLOWED)
                json.dump(_attempt(allocator, functools.partial(function, *arguments)), answer)
                answer.flush()
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        answer.seek(0), messages.seek(0)
        if status == 0:
            result = json.load(answer)
        else:
            kind = "Hang" if status == -signal.SIGALRM else "Crash"
            result = {"failure": kind, "details": f"the process ended with status {status}\n"}
        if "failure" in result:
            result["details"] += messages.read(2000)
        return result

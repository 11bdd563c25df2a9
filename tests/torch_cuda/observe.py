"""Runs scenarios on one allocator, and writes what each of them saw as JSON.

Usage: observe.py pytorch|observed|tallyheap OUTPUT [SCENARIO...]

Each scenario gets a forked process, so all start from a clean device and share one import.
"""

import ctypes
import json
import multiprocessing
import sys
import traceback
from pathlib import Path

import torch
from scenarios import SCENARIOS, rig

SECONDS_ALLOWED = 300


def check_books():
    from tallyheap import _library, _torch_cuda

    _library.declare(tally_verify=[ctypes.c_void_p])
    assert torch.cuda.get_allocator_backend() == "tallyheap"
    for device in _torch_cuda.devices_in_use():
        _library.library.tally_verify(_library.default_allocator(device))


def check_observed_books(device):
    import tallyheap
    from tallyheap import _library

    _library.declare(tally_verify=[ctypes.c_void_p])
    _library.library.tally_verify(_library.default_allocator(device))
    ours, theirs = tallyheap.torch_stats(device), torch.cuda.memory_stats(device)
    assert len(ours) >= 75
    assert ours == {key: theirs[key] for key in ours}, {
        key: (n, theirs[key]) for key, n in ours.items() if n != theirs[key]
    }
    assert tallyheap.totals(device).committed_bytes == theirs["reserved_bytes.all.current"]


def run(name, allocator, results):
    try:
        seen = json.loads(json.dumps(dict(SCENARIOS[name]())))
        assert seen, "the scenario saw nothing"
        torch.cuda.synchronize()
        rig.check_driver_rules()
        if allocator == "tallyheap":
            check_books()
        elif allocator == "observed":
            for device in sys.modules["tallyheap._torch_observer"].devices_in_use():
                check_observed_books(device)
        results.send({"seen": seen})
    except rig.Unavailable as reason:
        results.send({"skipped": str(reason)})
    except Exception:
        results.send({"failed": traceback.format_exc()})


def run_apart(job, *arguments):
    """Gives what the job sends through its last parameter."""
    forking = multiprocessing.get_context("fork")
    receiver, sender = forking.Pipe(duplex=False)
    child = forking.Process(target=job, args=(*arguments, sender))
    child.start()
    sender.close()
    try:
        result = receiver.recv() if receiver.poll(SECONDS_ALLOWED) else {"failed": "it hung"}
    except EOFError:
        result = {"failed": "it crashed"}
    child.join(timeout=10)
    child.kill()
    return result


def main(allocator, output, *names):
    if allocator != "pytorch":
        import tallyheap

        (tallyheap.torch.install if allocator == "tallyheap" else tallyheap.torch.observe)()
    results = {name: run_apart(run, name, allocator) for name in names or SCENARIOS}
    Path(output).write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Runs PyTorch's own allocator tests on its allocator and on ours, and compares the outcomes.

Usage: upstream.py FOLDER PATTERN, as scripts/check-torch-upstream calls it

The tests may be older than the installed PyTorch, and the stand-in's kernels compute nothing, so
some fail on PyTorch's allocator too. On ours, those must pass or fail at the same line.
"""

import importlib
import json
import os
import re
import sys
import tempfile
import unittest
from pathlib import Path

import standin

MODULES = ("test_cuda", "test_cuda_multigpu", "test_cuda_trace")
ABOUT_MEMORY = re.compile(
    r"TestCudaMallocAsync|TestBlockStateAbsorption|TestMemPool|\.test_graph_(?!optims|scal|grad)"
    r"|\.test_\w*(memory|mem_get|alloc|record_stream)"
)
LEFT_OUT = re.compile(
    r"\.test_memory_snapshot$"  # downloads a script
    r"|nvml|amdsmi|uuid|temperature|power_draw|clock_speed|device_memory_used"  # ask NVML
    r"|test_graph_(error|warn)$|test_no_triton"  # start another Python, which has no adapter
)
# The tests that must fail on ours, with part of the failure. docs/testing.md has the reasons.
DIFFERENCES = {
    "test_record_stream": "allocation not re-used",
    "test_allocator_settings": "power2_div(nbytes, 4)",
}
RUNS = {
    "pytorch": ("pytorch", ""),
    "virtual-memory": ("tallyheap", ""),
    "segments": ("tallyheap", "virtual_memory:False"),
}
# The tests' tensors are too large for its usual size.
STANDIN_CAPACITY = 4 << 30


def cases_of(module):
    """Class by class, since the module's own load_tests serves PyTorch's CI."""
    found = vars(importlib.import_module(module)).values()
    kinds = [each for each in found if isinstance(each, type) and each.__module__ == module]
    suites = map(unittest.TestLoader().loadTestsFromTestCase, kinds)
    return {case.id(): case for suite in suites for case in suite}


def list_tests(pattern, results):
    names = (name for module in MODULES for name in cases_of(module))
    chosen = (name for name in names if ABOUT_MEMORY.search(name) and not LEFT_OUT.search(name))
    results.send([name for name in chosen if re.search(pattern, name)])


def run_test(name, is_mapped, results):
    from scenarios import rig

    module = name.partition(".")[0]
    # A run of mapped memory counts as one segment, as it does with expandable segments.
    importlib.import_module(module).EXPANDABLE_SEGMENTS = is_mapped
    result = unittest.TestResult()
    unittest.TestSuite([cases_of(module)[name]]).run(result)
    faults = [text for _, text in result.errors + result.failures]
    outcome = {"skipped": result.skipped[0][1]} if result.skipped else {}
    if faults:
        outcome = {
            "failed": faults[0],
            "lines": re.findall(r'/test_cuda\w*\.py", line (\d+)', faults[0]),
        }
    try:
        rig.check_driver_rules()
    except AssertionError as broken:
        outcome["broken_rule"] = str(broken)
    results.send(outcome)


def run_all(folder, pattern, allocator, output):
    """Each test gets a forked process, so that one failure cannot cause the next."""
    import torch._dynamo  # noqa: F401 (slow to import, and it does not start CUDA)
    from observe import run_apart

    if allocator == "tallyheap":
        import tallyheap

        tallyheap.torch.install("cuda")
    sys.path.append(folder)
    os.chdir(Path(output).parent)
    names = run_apart(list_tests, pattern)
    assert isinstance(names, list), f"cannot load PyTorch's tests from {folder}"
    is_mapped = allocator == "tallyheap" and not os.environ["TALLYHEAP_CONF"]
    outcomes = {name: run_apart(run_test, name, is_mapped) for name in names}
    Path(output).write_text(json.dumps(outcomes))


def complaint(name, theirs, ours):
    """What is wrong with a test's outcome on our allocator, if anything."""
    if "broken_rule" in ours and "broken_rule" not in theirs:
        return ours["broken_rule"]
    expected = DIFFERENCES.get(name.rpartition(".")[2])
    if expected is not None:
        is_as_documented = expected in ours.get("failed", "")
        return None if is_as_documented else f"expected to fail with {expected!r}, but gave {ours}"
    if "lines" in theirs and theirs["lines"] == ours.get("lines"):
        return None
    if "failed" in theirs and "lines" not in theirs:  # it crashed, so there is nothing to match
        return None
    return ours.get("failed") or (ours.get("skipped") if ours != theirs else None)


def compare(folder, pattern):
    from machines import HAS_GPU, Machine

    with tempfile.TemporaryDirectory() as scratch:
        # Each test has its own time limit.
        machine = Machine({} if HAS_GPU else standin.environment(), seconds_allowed=None)

        def outcomes(run):
            allocator, options = RUNS[run]
            output = Path(scratch, run)
            command = (sys.executable, Path(__file__).resolve(), folder, pattern, allocator, output)
            capacity = f"capacity:{STANDIN_CAPACITY}"
            machine.run(*command, TALLYHEAP_CONF=options, TALLYHEAP_STANDIN=capacity)
            return json.loads(output.read_text())

        print(f"On {'a GPU' if HAS_GPU else 'the stand-in'}:", flush=True)
        results, is_fine = {}, True
        for run in RUNS:
            results[run] = outcomes(run)
            passing = sum(not each for each in results[run].values())
            print(f"{run}: {passing} of {len(results[run])} pass", flush=True)
            for name, theirs in results["pytorch"].items() if run != "pytorch" else ():
                if text := complaint(name, theirs, results[run][name]):
                    print(f"FAILED {name}\n{text}")
                    is_fine = False
                elif name.rpartition(".")[2] in DIFFERENCES:
                    print(f"  differs as documented: {name}")
        return is_fine and not all(results["pytorch"].values())


if __name__ == "__main__":
    if len(sys.argv) > 3:
        run_all(*sys.argv[1:])
    else:
        sys.exit(not compare(Path(sys.argv[1]).resolve(), sys.argv[2]))

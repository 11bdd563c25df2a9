"""Watching NumPy and PyTorch on the CPU, on their own allocators."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest


def test_arrays_and_tensors_are_counted_where_they_are(python):
    python("""
        import copy, numpy, torch
        older = numpy.ones(1000), torch.ones(1000)
        name = numpy._core.multiarray.get_handler_name(older[0])
        tallyheap.observe()
        tallyheap.observe()

        with tallyheap.Scope("cpu") as scope:
            array, tensor = numpy.zeros(5000), torch.empty(3000)
            twin = copy.deepcopy(tensor)
            array.resize(7000, refcheck=False)
            del older
        assert scope.stats().net_requested_bytes == 56000 + 2 * 12000
        assert numpy._core.multiarray.get_handler_name(array) == name
        terms = {term.name: term.bytes for term in tallyheap.totals("cpu").terms}
        assert terms["pools"] == 0 and terms["numpy"] >= 56000 and terms["pytorch"] == 24000

        # The allocators can still be taken over, and then the books have both.
        tallyheap.numpy.install()
        tallyheap.torch.install("cpu")
        with tallyheap.Scope("cpu") as scope:
            new = numpy.empty(100), torch.empty(100)
            del array, tensor
        assert scope.stats().net_requested_bytes == 800 + 400 - 56000 - 12000
        assert tallyheap.totals("cpu").terms[0].bytes > 0
    """)
    assert list(Path().iterdir()) == []


def test_a_trace_does_not_claim_to_know_what_malloc_holds(python):
    python("""
        tallyheap.observe()
        import numpy
        with tallyheap.record("part.tally") as recording:
            kept = numpy.empty(1 << 20, "u1")
        report = recording.report()
        assert report.peak_requested_bytes >= 1 << 20 and report.peak_committed_bytes is None
        assert "own allocator" in report.description and not report.warnings
    """)


def run_observed(build, code, *flags):
    command = [
        build / "bin/tallyheap",
        "run",
        "--observe",
        *flags,
        "--",
        sys.executable,
        "-c",
        code,
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize(
    ("handler", "status", "is_caught"),
    [("raise", 1, False), ("raise OSError", 1, False), ("pass", 0, True), ("pass\n1/0", 1, True)],
)
def test_a_memory_error_gets_a_trace_if_it_ends_the_program(build, handler, status, is_caught):
    code = f"import numpy\ntry: numpy.empty(1 << 55, 'u1')\nexcept MemoryError: {handler}"
    finished = run_observed(build, code)
    assert finished.returncode == status
    assert "out of memory   1" in finished.stderr
    assert len(list(Path().glob("tallyheap-oom-*"))) == (not is_caught)
    assert ("memory ran out" in finished.stderr) != is_caught


def test_a_failed_tensor_gets_a_trace(build):
    finished = run_observed(build, "import torch; torch.empty(1 << 49, dtype=torch.uint8)")
    assert "a request for 512.00 TiB failed" in finished.stderr


def test_memory_on_tallyheap_is_not_called_observed(build):
    code = "import numpy, tallyheap; tallyheap.numpy.install(); numpy.empty(1 << 20)"
    summary = run_observed(build, code).stderr
    assert "peak committed" in summary
    assert "observed" not in summary and "replay" not in summary


def test_a_program_that_recorded_all_by_itself_gets_no_complaint(build):
    code = "import numpy, tallyheap\nwith tallyheap.record('own.tally'): numpy.empty(1 << 20)"
    summary = run_observed(build, code).stderr
    assert "peak requested  8.00 MiB" in summary and "cannot tell" not in summary


def test_the_summary_says_when_the_replay_missed_the_peak(build):
    code = "import numpy\nnumpy.empty(64 << 20, 'u1')\nfor _ in range(500): numpy.empty(9000)"
    assert "of only the part of the job" in run_observed(build, code, "--last=100").stderr
    assert "on tallyheap    6" in run_observed(build, code).stderr


def test_ctrl_c_still_ends_the_program_by_its_signal(build):
    # A test run in the background inherits the signal as ignored.
    code = "import numpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    finished = run_observed(build, f"{code}; signal.raise_signal(signal.SIGINT)")
    assert finished.returncode == -signal.SIGINT
    assert "peak requested" in finished.stderr


def test_bad_arguments(python):
    python("""
        with raises(ValueError, match="stacks must be"):
            tallyheap.observe(stacks="all")
        with raises(ValueError, match="last must be"):
            tallyheap.observe(last=0)
    """)


def test_a_trace_too_long_to_replay_is_not_named_once_it_is_deleted(python):
    done = python("""
        import numpy
        from tallyheap import _observing
        _observing._LARGEST_READ = 0
        tallyheap.observe()
        kept = numpy.ones(1000)
    """)
    assert "tallyheap replay" not in done.stderr and "--record" in done.stderr

"""Calls that name no device, in a program that uses more than the CPU."""

import textwrap

import pytest

PRELUDE = """
import ctypes, threading, warnings
from ctypes import POINTER, c_char_p, c_uint64, c_void_p
from tallyheap import Scope, _library, overrides, tag, tag_stats
from tallyheap.testing import *
warnings.simplefilter("error")
MIB = 1 << 20
_library.declare(
    tally_sim_open=[c_char_p, POINTER(c_uint64)],
    tally_device_close=[c_uint64],
    tally_pool_create=[c_uint64, c_char_p, POINTER(c_void_p)],
    tally_default_alloc=[c_uint64, c_uint64, c_uint64, c_void_p, POINTER(c_void_p)],
    tally_default_free=[c_void_p],
)
c, number_of = _library.library, _library.find_device
free = c.tally_default_free
def open_sim(options=""):
    number = c_uint64()
    c.tally_sim_open(options.encode(), number)
    return f"sim:{number.value & 0xFF}"
def block(device, size):
    pointer = c_void_p()
    c.tally_default_alloc(number_of(device), size, 0, None, pointer)
    return pointer.value
def by_tag(device):
    return {name: each.requested_bytes for name, each in tag_stats(device).items() if each.blocks}
def on_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start(), thread.join()
"""


@pytest.fixture
def with_devices(python, tmp_path):
    return lambda code: python(PRELUDE + textwrap.dedent(code), TALLYHEAP_BOARD=tmp_path)


def test_assertions_cover_every_device_from_its_first_block(with_devices):
    with_devices("""
        free(block("cpu", 1))
        with raises(AssertionError, match="on sim:0 peaked 1,000 bytes"), assert_peak(999):
            free(block(open_sim(), 1000))
            tallyheap.reset_peak_stats("sim:0")
            c.tally_device_close(number_of("sim:0"))

        older = block(open_sim(), 5000)
        with raises(AssertionError, match=r"^leak on sim:1: .*\\+10,"), assert_no_leak():
            free(older)
            on_a_thread(open_sim)
            block("sim:1", 10)

        with assert_peak(100) as scope, assert_allocations(3), assert_allocations(1, device="cpu"):
            for each in [block(device, 100) for device in ("cpu", "sim:0", "sim:1")]:
                free(each)
        assert isinstance(scope, Scope) and scope.stats().num_allocs == 1
        with assert_no_leak("cpu"), assert_peak(0, "cpu"):
            block("sim:0", 1)
        with raises(AssertionError, match="on sim:0 and sim:1: expected at most 1, got 2"):
            with assert_allocations(at_most=1):
                block("sim:0", 1), block("sim:1", 1)

        # A wrapper has the books of its pool, and another pool has its own.
        pool = c_void_p()
        c.tally_pool_create(number_of("sim:0"), None, pool)
        with assert_allocations(2), tag("other"):
            with overrides.override(overrides.counting(overrides.default("sim:0")), "sim:0"):
                free(block("sim:0", 1))
            with overrides.override(overrides.from_handle(pool.value), "sim:0"):
                block("sim:0", 7)
                assert by_tag("sim:0") == {"other": 7}
    """)


def test_a_tag_covers_every_device_and_the_innermost_wins(with_devices):
    with_devices("""
        with tag("all"):
            on_a_thread(lambda: block(open_sim(), 1))
            block("sim:0", 20), block("cpu", 20)
            with tag("own", "sim:0"):
                block("sim:0", 300), block("cpu", 300)
                with tag("inner"):
                    block("sim:0", 4000)
                block("sim:0", 300)
            with tag("untagged", "sim:0"):
                block("sim:0", 1)
            raises(tallyheap.Error, tag("").__enter__)
            block("sim:0", 20)
            c.tally_device_close(number_of(open_sim()))
        with tag("host", "cpu"):
            block("sim:0", 1)
        assert by_tag("sim:0") == {"untagged": 3, "all": 40, "own": 600, "inner": 4000}
        assert by_tag("cpu") == {"all": 320}

        device, first, second = open_sim(), tag("first"), tag("second")
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        block(device, 5)
        second.__exit__(None, None, None)
        address = block(device, 60)
        assert by_tag(device) == {"untagged": 60, "second": 5}

        tallyheap.tag_block(address, "found")
        assert by_tag(device) == {"found": 60, "second": 5}
        for arguments in ((address, "x", "cpu"), (address + 1, "x")):
            error = raises(tallyheap.Error, tallyheap.tag_block, *arguments).value
            assert error.status == "unknown_pointer"
        raises(tallyheap.Error, tallyheap.tag_block, address, "").match("1 to 255 bytes")
    """)


def test_each_call_on_one_device_warns_once_if_the_cpu_is_idle(with_devices):
    with_devices("""
        import inspect, os
        special = {
            "Scope": lambda **device: Scope(**device).stats(),
            "configure": lambda **device: tallyheap.configure("", **device),
            "declare_external": lambda **device: tallyheap.declare_external("x", 0, **device),
            "commit_arena": lambda **device: tallyheap.commit_arena("new", 1, **device),
            "release_arena": lambda **device: tallyheap.release_arena("new", **device),
        }
        public = {name: getattr(tallyheap, name) for name in tallyheap.__all__}
        calls = {
            name: call
            for name, call in public.items()
            if inspect.isfunction(call) and "device" in inspect.signature(call).parameters
            and name not in ("tag", "tag_block", "worker_totals", "report", "leaks", "diff")
        } | special
        assert {"stats", "totals", "budget", "xla_stats", "empty_cache"} < set(calls)

        open_sim()
        for call in calls.values():
            call()  # both are idle
        block("sim:0", 1)
        for call in calls.values():
            call(device="cpu")
        busy = block("cpu", 1)
        for name, call in calls.items():
            name == "Scope" or call()
        free(busy)

        for name, call in calls.items():
            if os.fork() == 0:
                block("sim:0", 64 * MIB)
                warning = raises(RuntimeWarning, call).value
                os._exit(0 if "while sim:0 is in use" in str(warning) else 1)
            assert os.wait()[1] == 0, name
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            assert tallyheap.stats().requested_bytes == 0
            tallyheap.totals(), tallyheap.stats()
        assert [warning.filename for warning in seen] == ["<string>"]
    """)


def test_a_parent_that_opens_nothing_gets_each_chip_and_their_sum(with_devices):
    with_devices("""
        import multiprocessing
        assert raises(tallyheap.Error, tallyheap.worker_chip_totals).value.status == "no_workers"
        fork = multiprocessing.get_context("fork")
        meeting = fork.Barrier(3, timeout=60)
        def work(chip, size):
            tallyheap.commit_arena("weights", size, open_sim(f"identity:{chip}"))
            meeting.wait(), meeting.wait()
        for job in (("B", 210 * MIB), ("A", 110 * MIB)):
            fork.Process(target=work, args=job, daemon=True).start()
        meeting.wait()
        found = tallyheap.worker_chip_totals()
        sizes = [(chip, each.committed_bytes >> 20) for chip, each in found.chips.items()]
        assert sizes == [("A", 110), ("B", 210)]
        assert (found.sum.committed_bytes, found.sum.process_count) == (320 * MIB, 2)
        assert found.chips["A"] == tallyheap.worker_totals(identity="A")
        assert tallyheap.processes("self")[0].devices == ()

        assert tallyheap.worker_totals(device="cpu").committed_bytes == 0
        raises(RuntimeWarning, tallyheap.worker_totals).match("A, B is in use.*worker_chip_totals")
        meeting.wait()
    """)

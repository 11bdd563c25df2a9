"""Scopes, tags, and the assertions built on them."""

import sys
import textwrap

import pytest

PRELUDE = """
import numpy as np
from tallyheap import Scope, tag, tag_stats
from tallyheap.testing import *
tallyheap.numpy.install()
def block(size): return np.empty(size, np.uint8)
def by_tag(): return {name: stats.requested_bytes for name, stats in tag_stats().items()}
"""


@pytest.fixture
def on_numpy(python):
    return lambda code: python(PRELUDE + textwrap.dedent(code))


def test_overlapping_scopes_keep_their_peaks_through_a_reset(on_numpy):
    on_numpy("""
        x = Scope()
        block(100 << 20)
        with Scope() as y:
            first = block(10 << 20)
            tallyheap.reset_peak_stats()
            tallyheap.reset_cumulative_stats()
            x.close()
            assert y.stats().net_allocated_bytes == 10 << 20
            second = block(5 << 20)
        block(200 << 20)
        y.close()
        assert (x.stats().peak_allocated_bytes, x.stats().num_allocs) == (100 << 20, 2)
        assert (y.stats().peak_allocated_bytes, y.stats().num_allocs) == (15 << 20, 2)
        assert set(y.stats()) == set(tallyheap.ScopeStats.__annotations__)
    """)


def test_a_scope_closes_on_an_exception_and_cannot_be_copied(on_numpy):
    on_numpy("""
        import copy, pickle
        with raises(KeyError), Scope() as scope:
            block(1)
            raises(TypeError, copy.copy, scope)
            Scope()
            raise KeyError
        block(1)
        assert pickle.loads(pickle.dumps(scope.stats())).num_allocs == 1
    """)


def test_tags_nest_and_add_up(on_numpy):
    on_numpy("""
        kept = [block(1)]
        with tag("weights"):
            kept.append(block(20))
            with raises(KeyError), tag("caché"):
                kept.append(block(300))
                raise KeyError
            kept.append(block(4000))
        kept.append(block(50000))
        assert by_tag() == {"untagged": 50001, "weights": 4020, "caché": 300}
        tallyheap.tag_block(kept[0].ctypes.data, "weights")
        assert by_tag()["weights"] == 4021
        del kept
        assert tag_stats()["weights"].peak_requested_bytes == 4021
        assert tag_stats()["untagged"].peak_requested_bytes is None
        raises(AttributeError, getattr, tag_stats()["untagged"], "peak_bytes")
        assert tag_stats()["untagged"] == {"blocks": 0, "requested_bytes": 0, "allocated_bytes": 0}
    """)


def test_many_tags_and_bad_ones(on_numpy):
    on_numpy("""
        kept = [tag(str(size))(block)(size) for size in range(1, 50)]
        assert by_tag() == {"untagged": 0} | {str(size): size for size in range(1, 50)}
        for name, error in (("", tallyheap.Error), ("a\\0", ValueError), (None, TypeError)):
            raises(error, tag(name).__enter__)
        raises(ValueError, tallyheap.tag_block, kept[9].ctypes.data + (1 << 64), "a")
        failure = raises(tallyheap.Error, tallyheap.tag_block, kept[9].ctypes.data + 1, "a")
        assert failure.value.status == "unknown_pointer"
    """)


@pytest.mark.parametrize("override", ["None", "counting()"])
def test_tags_that_end_out_of_order_leave_none_set(on_numpy, override):
    on_numpy(f"""
        from tallyheap.overrides import counting, set_override
        a, b = tag("a"), tag("b")
        a.__enter__(), set_override({override}), b.__enter__(), a.__exit__(None, None, None)
        kept = [block(1)]
        b.__exit__(None, None, None)
        kept.append(block(20))
        assert by_tag() == dict(untagged=20, a=0, b=1)
    """)


def test_a_resized_array_is_tagged_as_a_new_one(on_numpy):
    on_numpy("""
        array = block(4 << 20)
        with tag("a"):
            array.resize(6 << 20, refcheck=False)
        assert by_tag() == {"untagged": 0, "a": 6 << 20}
        array.resize(8 << 20, refcheck=False)
        assert by_tag() == {"untagged": 8 << 20, "a": 0}
    """)


def test_the_assertions_pass_at_their_bounds_and_fail_beyond(on_numpy):
    on_numpy("""
        older = block(1 << 20)
        with assert_peak(1000), assert_allocations(2), assert_no_leak():
            with assert_allocations(at_most=1), assert_allocations(at_most=2):
                block(1000)
            cycle = [block(1000)]
            cycle.append(cycle)
            del cycle
        for assertion, message in [
            (assert_peak(999), "peaked 1,000 bytes above its start, and the limit is 999"),
            (assert_allocations(2), "expected exactly 2, got 1"),
            (assert_allocations(0), "expected exactly 0, got 1"),
            (assert_allocations(at_most=0), "expected at most 0, got 1"),
            (assert_no_leak(), r"live bytes changed by \\+1,000, and live blocks by \\+1"),
        ]:
            with raises(AssertionError, match=message), assertion:
                kept = block(1000)
            del kept
        with raises(KeyError), assert_peak(0):
            block(1)
            raise KeyError
        raises(TypeError, assert_allocations().__enter__)
        raises(TypeError, assert_allocations(1, at_most=1).__enter__)
        raises(TypeError, assert_peak("1MiB").__enter__)
        raises(ValueError, assert_peak(-1).__enter__)
    """)


def test_older_garbage_does_not_hide_a_leak(on_numpy):
    on_numpy("""
        cycle = [block(1000)]
        cycle.append(cycle)
        del cycle
        with raises(AssertionError), assert_no_leak():
            kept = block(1000)
    """)


def test_an_assertion_warns_when_no_adapter_is_installed(python):
    python("""
        import numpy as np, pytest, tallyheap.testing
        with pytest.warns(RuntimeWarning, match="adapter"), tallyheap.testing.assert_peak(0):
            np.ones(1000)
    """)


def test_the_assertions_decorate_pytest_tests(python, tmp_path):
    (tmp_path / "test_memory.py").write_text(
        "import tallyheap\n"
        + PRELUDE
        + textwrap.dedent("""
        import pytest
        @pytest.mark.parametrize("size", [100, 101])
        @assert_peak(100)
        def test_peak(size):
            block(size)
        """)
    )
    printed = python("import pytest; pytest.main(['-q', 'test_memory.py'])").stdout
    assert "FAILED test_memory.py::test_peak[101] - AssertionError" in printed
    assert "1 failed, 1 passed" in printed


def test_the_example_runs(succeed, build, checkout):
    finished = succeed(sys.executable, checkout / "examples/scopes.py", PYTHONPATH=build / "python")
    assert finished.stdout.splitlines() == [
        "prefill needs 1,048,576 bytes, and keeps 0",
        "untagged: 0 bytes",
        "weights: 4,194,304 bytes",
        "kv_cache: 2,097,152 bytes",
    ]

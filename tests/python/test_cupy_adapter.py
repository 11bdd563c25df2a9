"""Real CuPy on the stand-in. Copies and fills move bytes, late; CuPy's kernels cannot run."""

import platform

import pytest

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="CuPy is put on the stand-in by x86-64 jumps"
)

IMPORT = """
import gc, threading, warnings
import cupy_standin, cupy, numpy
from cupy.cuda import Stream
standin.standin_set(b"stalled", 1)

def array(mib):
    return cupy.empty(mib * MIB, cupy.uint8)

def fill(target, byte):
    target.data.memset_async(byte, target.nbytes)

def copy_of(source):
    target = cupy.empty_like(source)
    target.data.copy_from_device_async(source.data, source.nbytes)
    return target

def holds_only(source, byte):
    return bool((source.get() == byte).all())
"""
INSTALL = IMPORT + "tallyheap.cupy.install()"


def test_arrays_are_counted_tagged_and_reused(on_standin):
    on_standin(
        IMPORT,
        """
        earlier = array(2)
        tallyheap.cupy.install()
        tallyheap.cupy.install()
        del earlier
        assert stats().num_allocs == stats().num_frees == 0

        first, nothing = array(4), array(0)
        with tallyheap.tag("cache", "cuda:0"):
            second = array(2)
        with cupy.cuda.Device(1):
            elsewhere = array(6)
        tags = {name: t.requested_bytes for name, t in tallyheap.tag_stats("cuda:0").items()}
        assert tags == {"untagged": 0, "cupy": 4 * MIB, "cache": 2 * MIB}
        assert (elsewhere.device.id, stats("cuda:1").requested_bytes) == (1, 6 * MIB)
        assert cupy.asarray(numpy.arange(5)).get().tolist() == [0, 1, 2, 3, 4]

        address, view = first.data.ptr, first[1:]
        del first, elsewhere
        assert (stats().requested_bytes, stats("cuda:1").requested_bytes) == (6 * MIB, 0)
        del view
        made = []
        thread = threading.Thread(target=lambda: made.append(array(4)))
        thread.start(), thread.join()
        assert made[0].data.ptr == address
        """,
    )


@pytest.mark.parametrize(("setting", "is_plain"), [("", False), ("1", True)])
def test_nccl_does_not_register_mapped_memory_in_graphs(on_standin, setting, is_plain):
    on_standin(
        INSTALL,
        f"""
        import os
        assert os.environ["NCCL_GRAPH_REGISTER"] == {setting or "0"!r}
        assert standin.standin_is_plain(ctypes.c_void_p(array(4).data.ptr)) == {is_plain}
        """,
        NCCL_GRAPH_REGISTER=setting,
    )


def test_out_of_memory_is_cupys_own_error_after_every_remedy(on_standin):
    on_standin(
        IMPORT,
        """
        array(768)  # stays in CuPy's own cache
        tallyheap.cupy.install()
        array(512)

        tallyheap.configure("limit:64MiB", "cuda:0")
        with raises(cupy.cuda.memory.OutOfMemoryError, match="limit set to: 67,108,864") as caught:
            array(128)
        assert "over_limit" in str(caught.value.__cause__)
        with raises(cupy.cuda.memory.OutOfMemoryError):
            cupy.cuda.alloc(2**63)
        del caught

        gc.disable()
        cycle = [array(48)]
        cycle.append(cycle)
        del cycle
        kept = array(32)
        assert stats().requested_bytes == 32 * MIB
        """,
    )


def test_memory_follows_the_current_stream(on_standin):
    on_standin(
        INSTALL,
        """
        one, two = Stream(non_blocking=True), Stream(non_blocking=True)
        with one:
            source = array(4)
            fill(source, 1)
            one.synchronize()
            result = copy_of(source)
            address = source.data.ptr
            del source
        with two:
            fill(array(4), 2)
            two.synchronize()
        with one:
            assert array(4).data.ptr == address
            assert holds_only(result, 1)
        """,
    )


def test_an_array_that_is_dropped_under_another_stream_waits_for_it(on_standin):
    on_standin(
        INSTALL,
        """
        maker = Stream(non_blocking=True)
        with maker:
            source = array(4)
            fill(source, 1)
        maker.synchronize()
        result = copy_of(source)
        del source
        with maker:
            fill(array(4), 2)
        maker.synchronize()
        assert holds_only(result, 1)
        """,
    )


@pytest.mark.parametrize("limit", ["none", "8MiB"])
def test_an_undeclared_reader_needs_only_a_later_wait(on_standin, limit):
    on_standin(
        INSTALL,
        """
        owner, reader, third = (Stream(non_blocking=True) for _ in range(3))
        with owner:
            source = array(4)
            fill(source, 1)
            owner.synchronize()
            with reader:
                result = copy_of(source)
            del source
        with third:
            fill(array(4), 2)
            third.synchronize()
        reader.synchronize()
        assert holds_only(result, 1)
        """,
        TALLYHEAP_CONF=f"limit:{limit}",
    )


def test_streams_may_die_with_work_queued_and_their_handles_return(on_standin):
    on_standin(
        INSTALL,
        """
        handles, results = set(), []
        for byte in range(1, 9):
            with Stream(non_blocking=True) as stream:
                handles.add(stream.ptr)
                source = array(4)
                fill(source, byte)
                stream.synchronize()
                results.append(copy_of(source))
                del source
            del stream
        assert len(handles) == 1
        tallyheap.empty_cache("cuda:0")
        cupy.cuda.runtime.deviceSynchronize()
        assert all(holds_only(result, byte) for byte, result in enumerate(results, 1))
        results.clear()
        tallyheap.empty_cache("cuda:0")
        assert stats().committed_bytes == 0
        """,
    )


def test_streams_whose_end_is_not_seen_are_kept_until_retired(on_standin):
    on_standin(
        IMPORT,
        """
        import weakref
        earlier = Stream(non_blocking=True)
        tallyheap.cupy.install()
        with earlier:
            fill(array(4), 1)
        alive = weakref.ref(earlier)
        del earlier
        tallyheap.empty_cache("cuda:0")
        with alive():
            fill(array(4), 1)
        tallyheap.cupy.retire_stream(alive())
        assert alive() is None
        tallyheap.empty_cache("cuda:0")
        assert stats().committed_bytes == 0

        # The end of a mere wrapper must not retire the stream, whose later work still counts.
        owner = Stream(non_blocking=True)
        with Stream.from_external(owner):
            source = array(4)
        with owner:
            fill(source, 1)
            del source
        tallyheap.empty_cache("cuda:0")
        """,
    )


def test_a_stream_and_a_graph_may_outlive_a_wrapper(on_standin):
    on_standin(
        INSTALL,
        """
        from tallyheap import overrides
        counting = overrides.counting(overrides.default("cuda:0"))
        with overrides.override(counting, "cuda:0"), Stream(non_blocking=True) as stream:
            kept = array(4)
            fill(kept, 1)
            stream.begin_capture()
            array(2)
            stream.end_capture()
        with stream:
            del kept
        assert (counting.counts().num_allocs, counting.counts().num_frees) == (2, 2)
        counting.close()
        del stream
        tallyheap.cupy.release_graph_memory()
        tallyheap.empty_cache("cuda:0")
        assert stats().committed_bytes == 0
        """,
    )


def test_what_the_driver_fails_is_made_up_for(on_standin):
    on_standin(
        INSTALL,
        """
        from pytest import warns
        with Stream.ptds:
            doomed = array(4)
        stream = Stream(non_blocking=True)
        handle = stream.ptr
        with stream:
            fill(array(2), 1)

        with Stream.ptds, warns(RuntimeWarning, match="try again later") as caught:
            standin.standin_fail(1, 1, 0)
            del doomed
            standin.standin_fail(1, 1, 0)
            del stream
        assert len(caught) == 2
        del caught
        assert stats().requested_bytes == 4 * MIB
        other = Stream()
        assert other.ptr != handle

        array(1)
        assert stats().requested_bytes == 0
        assert Stream().ptr == handle
        tallyheap.empty_cache("cuda:0")
        assert stats().committed_bytes == 0
        """,
    )


def test_a_graph_keeps_its_temporaries_until_they_are_released(on_standin):
    on_standin(
        INSTALL,
        """
        with Stream(non_blocking=True) as stream:
            stream.begin_capture()
            fill(array(4), 1)
            graph = stream.end_capture()
            tallyheap.empty_cache("cuda:0")
            later = array(4)
            fill(later, 2)
            graph.launch()
            assert holds_only(later, 2)
            del later
        tallyheap.cupy.release_graph_memory()
        tallyheap.empty_cache("cuda:0")
        assert stats().committed_bytes == 0
        """,
    )


def test_pytorch_and_cupy_draw_on_one_pool_under_separate_tags(on_standin):
    on_standin(
        INSTALL,
        """
        import torch
        tallyheap.torch.install("cuda")
        tallyheap.configure("limit:100MiB", "cuda:0")
        def live():
            tags = tallyheap.tag_stats("cuda:0")
            return [tags[name].requested_bytes // MIB for name in ("torch", "cupy")]

        with tallyheap.tag("torch", "cuda:0"):
            tensor = torch.empty(80 * MIB, dtype=torch.uint8, device="cuda")
        seen = torch.empty(MIB, dtype=torch.uint8, pin_memory=True)
        standin.cuMemsetD8Async(ctypes.c_void_p(tensor.data_ptr()), 1, ctypes.c_size_t(MIB), None)
        seen.copy_(tensor[:MIB], non_blocking=True)
        del tensor

        with Stream(non_blocking=True) as stream:
            taken = array(80)
            fill(taken, 2)
            stream.synchronize()
        torch.cuda.synchronize()
        assert bool((seen == 1).all())
        assert live() == [0, 80]
        assert stats().peak_committed_bytes <= 100 * MIB
        assert torch.cuda.memory_allocated() == 80 * MIB
        assert sum(part["allocated_size"] for part in torch.cuda.memory_snapshot()) == 80 * MIB
        """,
    )

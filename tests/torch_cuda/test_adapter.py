"""Installing the adapter, and what it does that PyTorch's own allocator does not."""

import sys

import pytest
import standin
import torch

trims_inside_pools = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="no cache goes back inside use_mem_pool"
)


def test_pytorch_and_another_client_draw_on_one_pool(cuda_python):
    cuda_python("""
        from tallyheap import _library
        tallyheap.torch.install()
        cap(100 * MIB)
        first, second, result = torch.cuda.Stream(), torch.cuda.Stream(), block(MIB)
        pointer, number = ctypes.c_void_p, ctypes.c_uint64
        _library.declare(tally_alloc=[pointer, number, number, pointer, ctypes.POINTER(pointer)])
        with held_up(first):
            with torch.cuda.stream(first), tallyheap.tag("x", device="cuda:0"):
                tensor = filled(80 * MIB, 1)
                result.copy_(tensor[:MIB])
                del tensor
            theirs, pool = pointer(), _library.default_allocator("cuda:0")
            with tallyheap.tag("y", device="cuda:0"):
                _library.library.tally_alloc(pool, 80 * MIB, 0, second.cuda_stream, theirs)
            process.cudaMemsetAsync(theirs, 2, number(80 * MIB), pointer(second.cuda_stream))
            second.synchronize()
        first.synchronize()
        assert contents(result) == [1]
        tags = tallyheap.tag_stats("cuda:0")
        assert (tags["x"].requested_bytes, tags["y"].requested_bytes) == (0, 80 * MIB)
        assert torch.cuda.max_memory_reserved() <= 100 * MIB
        check_driver_rules()
    """)


@pytest.mark.parametrize("start", ["install", "observe"])
def test_assertions_and_tags_that_name_no_device_see_the_gpus(cuda_python, start):
    cuda_python(f"""
        from tallyheap.testing import assert_no_leak, assert_peak
        tallyheap.torch.{start}()
        kept = []
        # CUDA starts inside the first block, and the second GPU opens inside the second.
        for device in ("cuda:0", "cuda:1"):
            with tallyheap.tag("kv"), raises(AssertionError, match=f"on {{device}} peaked"):
                with assert_peak(MIB), raises(AssertionError, match=f"leak on {{device}}"):
                    with assert_no_leak(), assert_no_leak("cpu"):
                        kept.append(torch.empty(256 * MIB, dtype=torch.uint8, device=device))
            assert tallyheap.tag_stats(device)["kv"].requested_bytes == 256 * MIB
        tallyheap.tag_block(kept[1].data_ptr(), "moved")
        assert tallyheap.tag_stats("cuda:1")["moved"].requested_bytes == 256 * MIB
    """)


def test_what_goes_beyond_pytorchs_allocator(cuda_python):
    cuda_python(
        """
        tallyheap.torch.install()
        with raises(torch.OutOfMemoryError, match=r"tallyheap: .* on cuda:0 .over_limit."):
            block(128 * MIB)

        # Holes are stitched together.
        kept = [filled(16 * MIB, byte) for byte in range(4)]
        del kept[::2]
        kept.append(filled(32 * MIB, 4))
        assert [contents(each) for each in kept] == [[1], [3], [4]]
        assert torch.cuda.memory_reserved() == tallyheap.stats("cuda:0").committed_bytes == 64 * MIB

        # Another device's default stream has the same handle as this one's.
        with held_up(torch.cuda.default_stream(1)):
            kept.pop().record_stream(torch.cuda.default_stream(1))
            block(16 * MIB, "cuda:1")
            assert stat("active.all.current") == 3
            process.standin_get.restype = ctypes.c_int64
            waits = process.standin_get(b"host_waits")
            torch.cuda.set_per_process_memory_fraction(1.0)
            block(32 * MIB)
            assert (stat("active.all.current"), process.standin_get(b"host_waits")) == (3, waits)

        with raises(RuntimeError, match="invalid device pointer"):
            torch.cuda.caching_allocator_delete(block(512).data_ptr())
        check_driver_rules()
        """,
        PYTORCH_ALLOC_CONF="per_process_memory_fraction:0.0625",
    )


def test_a_fraction_takes_no_context_and_waits_for_the_devices_first_use(cuda_python):
    cuda_python(
        """
        import os
        has_context = torch._C._cuda_hasPrimaryContext
        if os.fork() == 0:
            torch.cuda.set_per_process_memory_fraction(0.5, 1)
            os._exit(has_context(1))
        pytorch_takes_one = os.wait()[1] != 0

        tallyheap.torch.install()
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(32 * MIB / total, 0)
        torch.cuda.set_per_process_memory_fraction(1.0, 1)
        assert has_context(1) == pytorch_takes_one
        assert torch.cuda.get_per_process_memory_fraction(0) == 32 * MIB / total

        block(128 * MIB, "cuda:1")
        assert has_context(0) == pytorch_takes_one
        with raises(torch.OutOfMemoryError):
            block(48 * MIB, "cuda:0")
        """,
        TALLYHEAP_CONF="limit:64MiB",
    )


def test_pytorchs_resets_hide_nothing_from_the_summary(on_standin):
    program = """if True:
        import contextlib, torch
        for size in (10, 100, 2000, 20):
            with contextlib.suppress(torch.OutOfMemoryError):
                torch.empty(size << 20, dtype=torch.uint8, device="cuda")
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
            torch.cuda.reset_accumulated_memory_stats()
        torch.empty(1, device="cuda")
        assert torch.cuda.max_memory_allocated() == 512
    """
    command = (standin.build_folder() / "bin/tallyheap", "run", "--", sys.executable, "-c", program)
    summary = on_standin.run(*command).stderr.partition("cuda memory")[2]
    for line in ("requested  100.00 MiB", "committed  100.00 MiB", "of 4 alloc", "memory   1"):
        assert line in summary


def test_a_wrapper_sees_the_requests_of_graphs(cuda_python):
    cuda_python("""
        from tallyheap import overrides
        tallyheap.torch.install("cuda")
        counter = overrides.counting(overrides.default("cuda:0"))
        with overrides.override(counter, device="cuda:0"):
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                before = counter.counts().requested_bytes
                output = block(3000).zero_()
                assert counter.counts().requested_bytes - before == 3000
            assert blocks_in(segments_of(graph.pool())) == [3000]
    """)


def test_each_refusal_says_what_to_do_and_changes_nothing(cuda_python, tmp_path):
    cuda_python(
        """
        import os
        def refused(message, *arguments):
            with raises(tallyheap.Error, match=message):
                tallyheap.torch.install(*arguments)

        version, cuda = torch.__version__, torch.version.cuda
        os.environ["CXX"] = "no-such-c++"
        refused("needs a C.. compiler .* Install one")
        os.environ["CXX"] = "false"
        torch.__version__ = "2.9.1+cu128"
        refused("2.9.1.cu128 is too old: upgrade it to 2.10 or newer")
        torch.__version__ = "99.0.0"
        refused(r"for PyTorch 99.0.0. It is known to build up to 2.\\d+: use that, or upgrade")
        torch.__version__, torch.version.cuda = version, None
        refused("is not built for NVIDIA's CUDA", "cuda")
        torch.version.cuda = cuda
        with raises(ValueError, match="must be 'cpu', 'cuda', 'npu' or None"):
            tallyheap.torch.install("gpu")
        tensor = filled(100, 1)
        refused("too late .* right after `import torch`")
        assert torch.cuda.get_allocator_backend() == "native"
        assert contents(tensor) == [1] and tallyheap.stats().num_allocs == 0
        """,
        XDG_CACHE_HOME=tmp_path,
    )


def test_an_allocator_that_the_user_chose_stays(cuda_python):
    cuda_python("""
        torch._C._cuda_changeCurrentAllocator(torch._C._cuda_customAllocator(1, 1))
        with raises(tallyheap.Error, match="change_current_allocator has replaced"):
            tallyheap.torch.install()
    """)


def test_an_allocator_that_the_user_chooses_later_takes_over_wholly(cuda_python):
    """As under `tallyheap run`, which installs the adapter before the script's first line."""
    script = """
        import os
        if os.environ["FIRST"] == "adapter":
            tallyheap.torch.install("cuda")
        torch.cuda.memory.change_current_allocator(tallyheap.pluggable.cuda_allocator())
        block(4 * MIB)
        torch.accelerator.empty_cache()
        print(tallyheap.stats("cuda:0").committed_bytes, outcome(torch.accelerator.memory_stats))
    """
    assert cuda_python(script, FIRST="adapter").stdout == cuda_python(script, FIRST="").stdout


def test_the_backend_key_of_pytorchs_settings_does_not_stop_the_program(on_standin):
    finished = run_program(on_standin, PYTORCH_ALLOC_CONF="backend:native")
    assert finished.stdout == "tallyheap\n"
    program = "import torch; torch.cuda.init(); print(torch.cuda.get_allocator_backend())"
    finished = run_program(on_standin, program, PYTORCH_ALLOC_CONF="backend:cudaMallocAsync")
    assert finished.stdout == "cudaMallocAsync\n"
    assert "Remove its `backend` key" in finished.stderr


def test_a_mempool_may_get_its_segments_from_tallyheap(cuda_python):
    cuda_python("""
        tallyheap.torch.install("cuda")
        source = tallyheap.pluggable.cuda_allocator()
        pool = torch.cuda.MemPool(source.allocator())
        with torch.cuda.use_mem_pool(pool):
            first, second = filled(4 * MIB, 1), filled(4 * MIB, 2)
        assert (torch.cuda.max_memory_allocated(), stat("allocation.all.peak")) == (8 * MIB, 2)
        assert torch.cuda.max_memory_reserved() == tallyheap.stats("cuda:0").committed_bytes
        cap(60 * MIB)
        assert outcome(lambda: block(40 * MIB)) is None
        assert outcome(lambda: block(42 * MIB)) == "OutOfMemoryError"
        first.record_stream(torch.cuda.Stream())
        del first  # which has the segment's address
        assert tallyheap.stats("cuda:0").num_frees == 1
        torch.cuda.empty_cache()
        assert contents(second) == [2]
        del second, pool
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == 0
        check_driver_rules()
    """)


def test_a_mempool_that_carves_up_a_tensor_counts_as_in_pytorch(cuda_python):
    script = """
        import os, sys
        if not hasattr(torch.cuda.MemPool, "from_py_allocator"):
            sys.exit()
        if os.environ["ADAPTER"]:
            tallyheap.torch.install("cuda")
        arena = block(100 * MIB)
        addresses = iter(range(arena.data_ptr() + 20 * MIB, 1 << 63, 20 * MIB))
        pool = torch.cuda.MemPool.from_py_allocator(lambda *_: next(addresses), lambda *_: None)
        with torch.cuda.use_mem_pool(pool):
            kept = [block(20 * MIB) for _ in range(3)]
        print(requests())
        kept.clear()
        print(requests(), torch.cuda.memory_allocated())
        del pool
    """
    assert cuda_python(script, ADAPTER="1").stdout == cuda_python(script, ADAPTER="").stdout


def test_a_limit_among_our_options_covers_native_pools_too(cuda_python):
    cuda_python(
        """
        from scenarios.native_pools import block_in, custom_pool
        tallyheap.torch.install("cuda")
        pool, ours = custom_pool(), block(40 * MIB)
        with raises(torch.OutOfMemoryError, match="hold 0 bytes of the 40.00 MiB .* 100.00 MiB"):
            block_in(pool, 80 * MIB)
        theirs = block_in(pool, 40 * MIB)
        with raises(torch.OutOfMemoryError, match="over_limit.* hold another 40.00 MiB"):
            block(40 * MIB)

        tallyheap.configure("limit:200MiB", "cuda:0")
        more = block_in(pool, 80 * MIB)
        assert [outcome(lambda: block(n * MIB)) for n in (60, 40)] == ["OutOfMemoryError", None]
        del theirs, more, pool
        assert tallyheap.xla_stats("cuda:0")["bytes_limit"] == 200 * MIB
        """,
        TALLYHEAP_CONF="limit:100MiB",
    )


def test_threads_in_both_allocators_leave_the_limit_whole(cuda_python):
    cuda_python("""
        import random
        from concurrent.futures import ThreadPoolExecutor
        from scenarios.native_pools import block_in, unsplit_pool
        tallyheap.torch.install("cuda")
        cap(200 * MIB)

        def churn(seed):
            chooser, kept = random.Random(seed), {}
            for step in range(200):
                pool = unsplit_pool() if step % 20 == 0 else pool
                size = chooser.randrange(1, 40 * MIB)
                with contextlib.suppress(torch.OutOfMemoryError):
                    kept[step % 3] = block_in(pool, size) if chooser.random() < 0.5 else block(size)
                if chooser.random() < 0.05:
                    torch.cuda.empty_cache()

        # Before 2.13, PyTorch cannot end a pool while another thread is inside one.
        with ThreadPoolExecutor(4 if torch.__version__ >= "2.13" else 1) as threads:
            list(threads.map(churn, range(4)))
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == stat("allocation.all.current") == 0
        assert [outcome(lambda: block(n * MIB)) for n in (202, 200)] == ["OutOfMemoryError", None]
        check_driver_rules()
    """)


@trims_inside_pools
def test_a_native_pool_gets_the_cache_that_another_thread_fills_again(cuda_python):
    cuda_python("""
        from concurrent.futures import ThreadPoolExecutor
        from scenarios import native_pools as native
        tallyheap.torch.install("cuda")
        size, other = native.most_of_the_device(), ThreadPoolExecutor(1)

        @type(native._allocate)
        def allocate(*request):
            global refills
            if refills > 0 and tallyheap.stats("cuda:0").committed_bytes == 0:
                refills -= 1
                other.submit(lambda: block(size).nbytes).result()
            return native._allocate(*request)

        hooks = (ctypes.cast(each, ctypes.c_void_p).value for each in (allocate, native._free))
        source = torch._C._cuda_customAllocator(*hooks)
        for refills, expected in ((3, None), (float("inf"), "OutOfMemoryError")):
            pool = torch.cuda.MemPool(source)
            assert outcome(lambda: native.block_in(pool, size)) == expected
            del pool
        assert stat("num_ooms") == 1
        check_driver_rules()
    """)


@trims_inside_pools
def test_threads_that_fit_together_do_not_run_out_between_the_allocators(cuda_python):
    cuda_python("""
        import sys
        from concurrent.futures import ThreadPoolExecutor
        from scenarios.native_pools import block_in, unsplit_pool
        tallyheap.torch.install("cuda")
        sys.setswitchinterval(1e-5)
        streams = [torch.cuda.Stream() for _ in range(8)]
        size = torch.cuda.mem_get_info()[0] // 4 // (2 * MIB) * (2 * MIB)

        def churn(is_native):
            for step in range(1000):
                with torch.cuda.stream(streams[step % 8]):
                    block_in(unsplit_pool(), size) if is_native else block(size)

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(churn, (True, True, False, False)))
        assert torch.cuda.max_memory_reserved() <= torch.cuda.mem_get_info()[1]
        check_driver_rules()
    """)


def test_a_pool_that_overrides_later_keeps_the_stream_rule(cuda_python):
    cuda_python("""
        from tallyheap import _library, overrides
        tallyheap.torch.install("cuda")
        block(100)
        device, pool = ctypes.c_uint64(_library.find_device("cuda:0")), ctypes.c_void_p()
        assert _library.library.tally_pool_create(device, b"limit:64MiB", ctypes.byref(pool)) == 0
        overrides.set_override(overrides.from_handle(pool.value), "cuda:0")
        reader, third = torch.cuda.Stream(), torch.cuda.Stream()
        source, result = filled(32 * MIB, 1), block(32 * MIB)
        with held_up(reader), torch.cuda.stream(reader):
            result.copy_(source)
            del source
            with torch.cuda.stream(third):
                filled(32 * MIB, 2)
        reader.synchronize()
        assert contents(result) == [1]
        check_driver_rules()
    """)


def test_a_wrappers_limit_ends_with_the_wrapper(cuda_python):
    cuda_python("""
        from scenarios.native_pools import block_in, custom_pool
        from tallyheap import overrides
        tallyheap.torch.install("cuda")
        pool = custom_pool()
        with overrides.override(overrides.limit(50 * MIB, overrides.default("cuda:0")), "cuda:0"):
            block_in(pool, 20 * MIB)
        block(200 * MIB)
    """)


def test_a_receiver_needs_the_adapter_only_for_mapped_memory(cuda_python):
    """Servers take the arguments apart, or unpickle with a list of allowed names."""
    cuda_python("""
        import pickle
        from torch.multiprocessing import reductions

        def receive(parent):
            tensor = reductions.rebuild_cuda_tensor(*pickle.loads(parent.recv()))
            parent.send((torch.cuda.get_allocator_backend(), contents(tensor)))

        def send(byte):
            spawning = torch.multiprocessing.get_context("spawn")
            to_child, to_parent = spawning.Pipe()
            spawning.Process(target=receive, args=(to_parent,), daemon=True).start()
            to_parent.close()
            neighbour, tensor = filled(1000, 0), filled(1000, byte)
            rebuild, arguments = reductions.reduce_tensor(tensor)
            assert rebuild.__module__ == reductions.__name__
            to_child.send(pickle.dumps(arguments))
            return to_child.recv()

        if __name__ == "__main__":
            tallyheap.torch.install("cuda")
            torch._C._accelerator_setAllocatorSettings("expandable_segments:False")
            assert send(3) == ("native", [3])
            torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
            assert send(4) == ("tallyheap", [4])
    """)


def test_a_tensor_of_a_process_without_tallyheap_can_be_received(cuda_python):
    cuda_python("""
        def lend(parent):
            parent.send((torch.cuda.get_allocator_backend(), filled(MIB, 3)))
            parent.recv()

        if __name__ == "__main__":
            tallyheap.torch.install()
            spawning = torch.multiprocessing.get_context("spawn")
            to_child, to_parent = spawning.Pipe()
            spawning.Process(target=lend, args=(to_parent,), daemon=True).start()
            to_parent.close()
            backend, tensor = to_child.recv()
            assert (backend, contents(tensor)) == ("native", [3])
            del tensor
            to_child.send("done")
    """)


def test_one_thread_shares_tensors_while_another_allocates(cuda_python):
    """As a queue's feeder does. PyTorch 2.10 can crash if the two are not kept apart."""
    cuda_python("""
        import threading, time
        tallyheap.torch.install("cuda")
        kept, done = torch.empty(10, device="cuda"), threading.Event()

        def allocate():
            while not done.is_set():
                torch._foreach_neg([kept] * 2000)  # which lets go of Python's lock

        worker = threading.Thread(target=allocate, daemon=True)
        worker.start()
        for _ in range(3000):
            counter = block(10).untyped_storage()._share_cuda_()[4:6]
            torch.UntypedStorage._release_ipc_counter_cuda(*counter)
            time.sleep(0.0005)
        done.set()
        worker.join()
        block(10)
        assert stat("allocation.all.current") == 1
    """)


PROGRAM = """
import torch
tensors = [torch.empty(size << 20, dtype=torch.uint8, device=n) for n, size in enumerate((6, 8))]
print(torch.cuda.get_allocator_backend())
"""


def run_program(on_standin, program=PROGRAM, **variables):
    command = (standin.build_folder() / "bin/tallyheap", "run", "--", sys.executable, "-c", program)
    return on_standin.run(*command, **variables)


def test_run_takes_over_cuda_and_sums_it_up(on_standin):
    finished = run_program(on_standin)
    assert finished.stdout == "tallyheap\n"
    heading = "tallyheap: cuda memory of 2 devices (peaks of the largest)\n"
    assert f"{heading}  peak requested  8.00 MiB\n" in finished.stderr


def test_run_says_what_it_could_not_take_over(on_standin, tmp_path):
    finished = run_program(on_standin, XDG_CACHE_HOME=tmp_path, CXX="no-such-c++")
    assert finished.stdout == "native\n"
    assert "PyTorch's CUDA memory stays on its own allocator: " in finished.stderr
    assert "cuda memory" not in finished.stderr

"""The pluggable entry points in real PyTorch on the stand-in, and against a model of torch_npu."""

PLUG_IN = """
import torch
torch.cuda.memory.change_current_allocator(tallyheap.pluggable.cuda_allocator())
def tensor(mib, device="cuda"):
    return torch.empty(mib * MIB, dtype=torch.uint8, device=device)
"""


def test_tensors_are_cached_counted_and_given_back(on_standin):
    on_standin(
        PLUG_IN,
        """
        first, empty, other = tensor(4), tensor(0), tensor(6, "cuda:1")
        assert [stats(f"cuda:{i}").requested_bytes for i in (0, 1)] == [4 * MIB, 6 * MIB]
        assert torch.arange(5).cuda().cpu().tolist() == [0, 1, 2, 3, 4]
        address = first.data_ptr()
        del first, empty, other
        assert tensor(4).data_ptr() == address
        torch.cuda.empty_cache()
        assert standin.standin_get(b"used_bytes") == 0

        standin.standin_set(b"stalled", 1)
        used = tensor(4)
        side = torch.cuda.Stream()
        with torch.cuda.stream(side):
            used.fill_(1)
        used.record_stream(side)
        address = used.data_ptr()
        del used
        assert stats().pending_bytes == 4 * MIB
        assert tensor(4).data_ptr() != address

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            address = tensor(8).fill_(1).data_ptr()
        torch.cuda.empty_cache()
        assert stats().committed_bytes >= 8 * MIB
        assert tensor(8).data_ptr() != address

        with raises(RuntimeError, match="getDeviceStats"):
            torch.cuda.memory_allocated()
        """,
    )


def test_running_out_gives_a_null_tensor_and_a_reason(on_standin):
    done = on_standin(
        PLUG_IN,
        """
        torch.cuda.set_per_process_memory_fraction(1 / 16)
        assert tensor(128).data_ptr() == 0
        kept = tensor(32)
        assert stats().requested_bytes == 32 * MIB
        """,
    )
    assert "tallyheap: cannot allocate: out of memory on cuda:0 (over_limit)" in done.stderr


def test_under_a_mem_pool_pytorch_keeps_its_statistics_and_errors(on_standin):
    on_standin("""
        import torch
        allocator = tallyheap.pluggable.cuda_allocator()
        pool = torch.cuda.MemPool(allocator.allocator())
        with torch.cuda.use_mem_pool(pool):
            kept = torch.empty(32 * MIB, dtype=torch.uint8, device="cuda")
            with raises(torch.OutOfMemoryError):
                torch.empty(2048 * MIB, dtype=torch.uint8, device="cuda")
        assert torch.cuda.memory_allocated() == stats().requested_bytes == 32 * MIB
        del kept, pool
        torch.cuda.empty_cache()
        assert stats().requested_bytes == 0
        """)


# tests/torch_npu has the real package. This one has only the oldest hooks, and no headers.
TORCH_NPU = """
import sys, types
from ctypes import CFUNCTYPE, c_bool, c_double, c_int, c_size_t, c_void_p

class NPUPluggableAllocator:
    def __init__(self, path, alloc, free):
        library = ctypes.CDLL(path)
        self.alloc = CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)((alloc, library))
        self.free = CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)((free, library))
    def allocator(self):
        return self
    def set_reset_fn(self, address):
        self.empty_cache = CFUNCTYPE(None, c_bool)(address)
    def set_memory_fraction_fn(self, address):
        self.set_fraction = CFUNCTYPE(None, c_double, c_int)(address)

space = types.SimpleNamespace
memory = space(NPUPluggableAllocator=NPUPluggableAllocator)
sys.modules["torch_npu"] = space(npu=space(memory=memory))

def held_after_emptying(allocator):
    allocator.free(allocator.alloc(4 * MIB - 32, 1, None), 4 * MIB - 32, 1, None)
    allocator.empty_cache(True)
    return stats("ascend:1").committed_bytes
"""


def test_npu_memory_goes_back_only_after_a_drain_that_succeeds(on_standin):
    done = on_standin(
        TORCH_NPU,
        """
        from tallyheap.pluggable import npu_allocator
        assert held_after_emptying(npu_allocator()) == 4 * MIB
        assert held_after_emptying(npu_allocator(drain=lambda device: 1 / 0)) == 4 * MIB
        drained = []
        allocator = npu_allocator(drain=drained.append)
        assert held_after_emptying(allocator) == 0
        assert drained == [1]

        allocator.set_fraction(1 / 16, 1)
        assert allocator.alloc(128 * MIB, 1, None) is None
        with raises(TypeError, match="drain must be callable"):
            npu_allocator(drain=True)
        """,
    )
    assert "record_stream is dropped on the NPU" in done.stderr
    assert "cannot drain the task queue: ZeroDivisionError" in done.stderr
    assert "out of memory on ascend:1 (over_limit)" in done.stderr


def test_a_drain_that_a_signal_cuts_off_at_its_entry_is_no_drain(on_standin):
    on_standin(
        TORCH_NPU,
        """
        from tallyheap import pluggable
        def interrupt(frame, event, argument):
            if event == "call" and frame.f_code.co_filename == pluggable.__file__:
                raise KeyboardInterrupt
        allocator = pluggable.npu_allocator(drain=lambda device: None)
        for _ in range(20):
            assert held_after_emptying(allocator) == 0
            sys.setprofile(interrupt)
            assert held_after_emptying(allocator) == 4 * MIB
        """,
    )

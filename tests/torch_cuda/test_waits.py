"""While one thread waits for the device, the adapter holds up no other."""

import pytest

PRELUDE = """
import threading
from concurrent.futures import ThreadPoolExecutor

tallyheap.torch.install("cuda")
is_waiting, may_go_on = threading.Event(), threading.Event()

@ctypes.CFUNCTYPE(None)
def wait_once():
    if not is_waiting.is_set():
        is_waiting.set()
        may_go_on.wait()

@contextlib.contextmanager
def while_waiting(action):
    hook = ctypes.c_void_p.in_dll(process, "standin_before_synchronize")
    hook.value = ctypes.cast(wait_once, ctypes.c_void_p).value
    with ThreadPoolExecutor(1) as thread:
        waiter = thread.submit(action)
        assert is_waiting.wait(60)
        try:
            yield
        finally:
            may_go_on.set()
        waiter.result()

# A thread that is held up may hold Python's lock, so Python cannot time it.
import faulthandler
faulthandler.dump_traceback_later(60, exit=True)

with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    block(60 * MIB)
dead_pool = graph.pool()
del graph
"""


@pytest.mark.parametrize("action", ["torch.cuda.empty_cache", "lambda: block(60 * MIB)"])
def test_other_threads_allocate_free_and_read_the_books(cuda_python, action):
    cuda_python(f"""{PRELUDE}
cap(100 * MIB)
pool = torch.cuda.MemPool()
# Older releases do not tell this from a capture, which has to wait.
inside = torch.cuda.use_mem_pool(pool) if torch.__version__ >= "2.13" else contextlib.nullcontext()
with while_waiting({action}):
    block(1000)
    with inside:
        kept = block(2000)
    assert stat("requested_bytes.all.current") == 2000
    assert blocks_in(torch.cuda.memory_snapshot()) == [2000]
    torch.cuda.reset_peak_memory_stats()
    assert reserved_by(dead_pool) > 0
assert reserved_by(dead_pool) == 0
check_driver_rules()
""")


def test_two_threads_drain_one_dead_pool(cuda_python):
    cuda_python(f"""{PRELUDE}
with while_waiting(torch.cuda.empty_cache):
    torch.cuda.empty_cache()
    assert reserved_by(dead_pool) == 0
with raises(RuntimeError, match="Could not find pool"):
    torch._C._cuda_releasePool(0, dead_pool)
""")


def test_a_capture_begins_only_once_the_wait_is_over(cuda_python):
    """A synchronize would ruin it."""
    cuda_python(f"""{PRELUDE}
graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
with while_waiting(torch.cuda.empty_cache), torch.cuda.stream(stream):
    threading.Timer(0.5, may_go_on.set).start()
    graph.capture_begin()
    assert may_go_on.is_set()
    block(10 * MIB)
    graph.capture_end()
assert reserved_by(dead_pool) == 0 < reserved_by(graph.pool())
check_driver_rules()
""")


# An extension keeps Python's lock by default, and before PyTorch 2.13 so does use_mem_pool.
ROUTE = """
#include <c10/cuda/CUDACachingAllocator.h>
namespace caching = c10::cuda::CUDACachingAllocator;
extern "C" C10_EXPORT void route_as_for_a_capture() {
    const c10::MempoolId_t id{1000, 0};
    caching::beginAllocateToPool(0, id, [](cudaStream_t) { return false; });
    caching::endAllocateToPool(0, id);
    caching::releasePool(0, id);
}
"""


def test_a_capture_that_keeps_pythons_lock_waits_for_no_stack(cuda_python, tmp_path):
    (tmp_path / "route.cpp").write_text(ROUTE)
    cuda_python(f"""{PRELUDE}
import sys, time
from pathlib import Path
from tallyheap import _torch_cuda, _torch_shim

faulthandler.cancel_dump_traceback_later()
source = Path(__file__).with_name("route.cpp")
helper = _torch_shim.load_shim(_torch_cuda._SHIM._replace(name="route", sources=(source,)))
route = ctypes.PYFUNCTYPE(None)(("route_as_for_a_capture", helper))
faulthandler.dump_traceback_later(60, exit=True)

torch.cuda.memory._record_memory_history(stacks="python")
sys.setswitchinterval(1e-5)
end = time.monotonic() + 2

def repeat(action):
    while time.monotonic() < end:
        action()

with ThreadPoolExecutor(1) as thread:
    emptier = thread.submit(repeat, torch.cuda.empty_cache)
    repeat(route)
    emptier.result()
""")

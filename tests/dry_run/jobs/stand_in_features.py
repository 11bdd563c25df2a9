"""Runs each argument in a fork: a check of this file, or a job with its arguments."""

import os
import runpy
import sys
import traceback
import warnings
from pathlib import Path

import torch
from torch import nn


def card():
    found = torch.cuda.get_device_properties(0)
    assert (found.name, found.major, found.minor) == ("NVIDIA L40S", 8, 9)
    assert (found.multi_processor_count, found.max_threads_per_multi_processor) == (142, 1536)
    assert (found.shared_memory_per_block_optin, found.L2_cache_size) == (99 << 10, 96 << 20)
    assert torch.cuda.mem_get_info() == (found.total_memory, found.total_memory)
    assert torch.cuda._raw_device_uuid_nvml() == [f"GPU-{found.uuid}"]
    # This sorts with CUB, which must be told an architecture that the wheel was built for.
    nn.Embedding(9999, 8).cuda()(torch.zeros(5000, dtype=torch.long).cuda()).sum().backward()


def chosen_card():
    os.environ["CUDA_VISIBLE_DEVICES"] = "3"
    assert torch.cuda.device_count() == 1
    assert torch.arange(3).cuda().tolist() == [0, 1, 2]


def hidden_cards():
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    assert not torch.cuda.is_available()


def expandable_segments():
    warnings.simplefilter("error", UserWarning)
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    kept = torch.arange(5).cuda()
    assert torch.cuda.memory_snapshot()[0]["is_expandable"]
    try:
        torch.empty(1 << 40, device="cuda")
    except torch.OutOfMemoryError as error:
        assert "this process has 2.00 MiB memory in use" in str(error)
    else:
        raise AssertionError("it fitted")
    assert kept.tolist() == [0, 1, 2, 3, 4]


def loader():
    kept = torch.arange(3).cuda()
    rows = torch.utils.data.DataLoader(range(4), 2, num_workers=1, pin_memory=True)
    found = [(batch.is_pinned(), batch.cuda(non_blocking=True).tolist()) for batch in rows]
    assert found == [(True, [0, 1]), (True, [2, 3])]
    assert kept.tolist() == [0, 1, 2]
    plain = torch.ones(4096)
    assert not plain.is_pinned()
    torch.cuda.check_error(torch.cuda.cudart().cudaHostRegister(plain.data_ptr(), plain.nbytes, 0))
    assert plain.is_pinned()
    torch.cuda.check_error(torch.cuda.cudart().cudaHostUnregister(plain.data_ptr()))
    assert not plain.is_pinned()


def streams_and_graphs():
    side = torch.cuda.Stream(priority=-1)
    assert side.priority == -1 and side.query()
    start, end = (side.record_event(torch.cuda.Event(enable_timing=True)) for _ in range(2))
    assert start.elapsed_time(end) > 0
    source, target = torch.tensor([1]).cuda(), torch.tensor([0]).cuda()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            assert torch.cuda.is_current_stream_capturing()
            target.copy_(source)
        torch.cuda.current_stream().wait_stream(side)
    assert target.item() == 0
    source.copy_(torch.tensor([7]))
    graph.replay()
    assert target.item() == 7


def graphed_callables():
    layer, rows = nn.Linear(64, 64).cuda(), torch.ones(8, 64, device="cuda", requires_grad=True)
    torch.cuda.make_graphed_callables(layer, (rows,))(rows).sum().backward()
    assert any(any(each["segment_pool_id"]) for each in torch.cuda.memory_snapshot())


def jitted_operator():
    assert torch.special.i0e(torch.ones(3, device="cuda")).shape == (3,)
    assert "libnvrtc" in Path("/proc/self/maps").read_text()


def precompiled_kernels():
    rows = torch.ones(4096, 4096, device="cuda")
    assert [rows.topk(k).values.shape[1] for k in (8, 64, 512)] == [8, 64, 512]


def profiler():
    with torch.profiler.profile() as profile:
        torch.ones(3, device="cuda").neg()
    assert "aten::neg" in {event.key for event in profile.key_averages()}


def compiled():
    from torch._dynamo.utils import counters

    layers = nn.Sequential(nn.Linear(64, 64), nn.GELU()).cuda()
    fast = torch.compile(layers, mode="reduce-overhead")
    for _ in range(4):
        fast(torch.ones(8, 64, device="cuda")).sum().backward()
        layers.zero_grad()
    assert not counters["inductor"]["cudagraph_skips"]
    assert any(any(each["segment_pool_id"]) for each in torch.cuda.memory_snapshot())


def unknown_import():
    torch._C._gds_deregister_buffer(torch.ones(1, device="cuda").untyped_storage())


def run(name):
    if name in globals():
        globals()[name]()
    else:
        sys.argv = name.split()
        runpy.run_path(str(Path(__file__).with_name(sys.argv[0])))


for name in sys.argv[1:]:
    if (child := os.fork()) == 0:
        try:
            run(name)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        sys.stdout.flush()
        os._exit(0)
    print(f"{name}: status {os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}", flush=True)

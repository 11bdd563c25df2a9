"""PyTorch's allocator settings, changed while the program runs."""

import torch

from .rig import MIB, block, contents, filled, is_plain, outcome, scenario

configure = torch._C._accelerator_setAllocatorSettings


@scenario
def the_native_backend_may_be_named_at_any_time():
    for moment in ("before", "after"):
        configure("backend:native,max_split_size_mb:128")
        yield moment, block(MIB).nbytes
    for text in ("backend:cudaMallocAsync", "backend:other", "no_such_key:1"):
        yield text, outcome(lambda text=text: configure(text))


@scenario
def expandable_segments_off_gives_plain_memory():
    configure("expandable_segments:False")
    kinds = [is_plain(block(size)) for size in (100, 4 * MIB, 50 * MIB)]
    assert all(kinds)
    yield "plain", kinds


@scenario
def expandable_segments_go_off_beside_live_tensors():
    earlier = [filled(size, 1) for size in (100, 4 * MIB)]
    block(50 * MIB)
    configure("expandable_segments:False")
    later = [filled(size, 2) for size in (100, 4 * MIB, 50 * MIB)]
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        captured = block(4 * MIB)
    assert all(map(is_plain, [*later, captured]))
    yield "contents", [contents(each) for each in earlier + later]

"""CUDA graphs, and the checkpoints of their pools."""

import torch

from .rig import (
    MIB,
    block,
    blocks_in,
    cap,
    contents,
    filled,
    held_up,
    outcome,
    requests,
    reserved_by,
    scenario,
    segments_of,
    stat,
)


def capture_copy(source, **options):
    """The copy passes through a block that is freed within the capture."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        output = source.clone().clone()
    return graph, output


@scenario
def graphs_share_a_pool_that_nothing_else_touches():
    source = filled(16 * MIB, 1)
    first, first_output = capture_copy(source)
    pool = first.pool()
    second, second_output = capture_copy(first_output, pool=pool)
    yield "live", blocks_in(segments_of(pool))
    yield "reserved", reserved_by(pool)
    assert reserved_by(pool) == 48 * MIB

    torch.cuda.empty_cache()
    bystanders = [filled(16 * MIB, 9) for _ in range(3)]
    source.copy_(filled(16 * MIB, 2))
    first.replay(), second.replay()
    assert contents(second_output) == [2]
    assert all(contents(each) == [9] for each in bystanders)

    del first, first_output
    torch.cuda.empty_cache()
    yield "one graph left", reserved_by(pool)
    del second
    torch.cuda.empty_cache()
    yield "one output left", [reserved_by(pool), contents(second_output)]
    del second_output
    torch.cuda.empty_cache()
    yield "nothing left", reserved_by(pool)
    statistics = torch.cuda.memory_stats()
    yield (
        "by pool",
        {key: n for key, n in statistics.items() if "private_pools" in key and "large" in key},
    )
    yield "statistics", requests()


@scenario
def a_dead_graph_makes_way_only_after_its_last_replay():
    cap(100 * MIB)
    source, result = filled(20 * MIB, 1), block(20 * MIB)
    graph, output = capture_copy(source)
    side = torch.cuda.Stream()
    with held_up(side):
        with torch.cuda.stream(side):
            graph.replay()
            result.copy_(output)
        del graph, output
        successor = filled(50 * MIB, 2)
    side.synchronize()
    assert (contents(result), contents(successor)) == ([1], [2])
    yield "errors", stat("num_ooms")


@scenario
def a_capture_may_fork_to_another_stream():
    source, side, graph = filled(4 * MIB, 5), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        staged = source.clone()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            output = staged.clone()
        staged.record_stream(side)
        del staged
        block(4 * MIB).zero_()
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()
    assert contents(output) == [5]
    yield "live", blocks_in(segments_of(graph.pool()))


@scenario
def running_out_of_memory_does_not_ruin_a_capture():
    cap(64 * MIB)
    source, graph = filled(MIB, 6), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        yield "too much", outcome(lambda: block(128 * MIB))
        output = source.clone()
    graph.replay()
    assert contents(output) == [6]


@scenario
def a_checkpoint_brings_blocks_back_at_their_addresses():
    yield from restore_a_checkpoint()


@scenario
def a_checkpoint_works_in_a_pool_with_no_split():
    pool = torch.cuda.MemPool(no_split=True)
    yield from restore_a_checkpoint(pool=pool.id)


def restore_a_checkpoint(**options):
    graph, sizes = torch.cuda.CUDAGraph(), [100, 3 * MIB, 5120, 30 * MIB]
    with torch.cuda.graph(graph, **options):
        outputs = [block(size).zero_() for size in sizes]
        del outputs[0]
    pool, addresses = graph.pool(), [each.data_ptr() for each in outputs]
    checkpoint = torch._C._cuda_getCheckpointState(0, pool)
    del outputs

    branch = torch.cuda.CUDAGraph()
    with torch.cuda.graph(branch, pool=pool):
        stale = block(2 * MIB).zero_().untyped_storage()
    yield "on the branch", blocks_in(segments_of(pool))

    device = torch.device("cuda", 0)
    revived = torch._C._construct_storage_from_data_pointer(addresses[0], device, sizes[1])
    torch._C._cuda_setCheckpointPoolState(0, checkpoint, [stale._cdata], [revived._cdata])
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, set(addresses))
    assert not torch._C._cuda_checkPoolLiveAllocations(0, pool, set(addresses[1:]))
    yield "restored", blocks_in(segments_of(pool))
    yield "owners", [torch._C._has_Standard_Deleter(each._cdata) for each in (stale, revived)]
    del stale, revived
    for address in addresses[1:]:
        torch._C._cuda_cudaCachingAllocator_raw_delete(address)
    yield "emptied", [blocks_in(segments_of(pool)), stat("requested_bytes.all.current")]
    yield "no such pool", outcome(lambda: torch._C._cuda_getCheckpointState(0, (77, 77)))


@scenario
def a_capture_finds_the_room_that_an_earlier_shortage_made():
    """PyTorch empties its whole cache when it is short, and a capture can empty nothing."""
    cap(200 * MIB)
    cached = [block(24 * MIB) for _ in range(8)]
    del cached
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        kept = filled(24 * MIB, 1)
        graph.capture_begin()
        output = block(120 * MIB).zero_()
        graph.capture_end()
        graph.replay()
        yield "bytes", [contents(kept), contents(output[:MIB])]
